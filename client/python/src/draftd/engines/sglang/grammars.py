"""The grammar of an SGLang request. Its server has turned a tool's schema into one by then."""

from typing import Any

from sglang.srt.parser.reasoning_parser import ReasoningParser
from sglang.srt.runtime_context import get_serving

from draftd.engines.common.grammars import EngineGrammars
from draftd.grammar import Grammar

_ANY_JSON = "$$ANY$$"


class SglangGrammars:
    def __init__(self, model_config: Any, tokenizer: Any) -> None:
        serving = get_serving()
        self._grammars = EngineGrammars(
            tokenizer,
            model_config.hf_eos_token_id or (),
            model_config.vocab_size,
            "spaces" if serving.constrained_json_disable_any_whitespace else "any",
        )
        self._reasoning_end: list[int] = []
        if serving.reasoning_parser and tokenizer is not None:
            parser = ReasoningParser(
                model_type=serving.reasoning_parser, stream_reasoning=False, tokenizer=tokenizer
            )
            self._reasoning_end = parser.detector.get_think_end_token_ids(tokenizer) or []

    def of(self, req: Any) -> Grammar | None:
        asked = req.sampling_params
        reasons = req.require_reasoning and not asked.ebnf_full_assistant
        return self._grammars.of(
            self._reasoning_end if reasons else (),
            json_schema={} if asked.json_schema == _ANY_JSON else asked.json_schema,
            regex=asked.regex,
            ebnf=asked.ebnf,
            structural_tag=asked.structural_tag,
        )
