"""The grammar of a vLLM request. Its server has turned a tool's schema into one by then."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from draftd.engines.common.grammars import EngineGrammars, choice_as_ebnf
from draftd.grammar import Grammar


class VllmGrammars:
    def __init__(self, vllm_config: Any, tokenizer: Any) -> None:
        model, structured = vllm_config.model_config, vllm_config.structured_outputs_config
        ends = model.try_get_generation_config().get("eos_token_id")
        self._grammars = EngineGrammars(
            tokenizer,
            ends if isinstance(ends, list) else [ends],
            model.get_vocab_size(),
            "none" if structured.disable_any_whitespace else "any",
        )
        self._reasons = bool(structured.reasoning_parser) and not structured.enable_in_reasoning
        reasoning = vllm_config.reasoning_config
        self._start: list[int] = (reasoning and reasoning.reasoning_start_token_ids) or []
        self._end: list[int] = (reasoning and reasoning.natural_reasoning_end_token_ids) or []

    def of(self, sampling: Any, tokens: Sequence[int], prompt_length: int) -> Grammar | None:
        asked = sampling and sampling.structured_outputs
        if not asked or (self._reasons and not self._end):
            return None
        reasons = self._reasons and not self._has_reasoned(tokens[:prompt_length])
        return self._grammars.of(
            self._end if reasons else (),
            json_schema={"type": "object"} if asked.json_object else asked.json,
            regex=asked.regex,
            ebnf=choice_as_ebnf(asked.choice) if asked.choice else asked.grammar,
            structural_tag=asked.structural_tag,
        )

    def _has_reasoned(self, prompt: Sequence[int]) -> bool:
        """A template turns reasoning off by ending it in the prompt's last few tokens."""
        tail = np.asarray(prompt[-16:], np.int32).tobytes()
        start, end = (
            tail.rfind(np.asarray(part, np.int32).tobytes()) for part in (self._start, self._end)
        )
        return end > start
