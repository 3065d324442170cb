"""Speculation for transformers: `model.generate(..., custom_generate=Speculator(tokenizer))`."""

import copy
import threading
from collections.abc import Sequence
from typing import Any

import torch
from transformers.generation.candidate_generator import CandidateGenerator

from draftd.engines.bridge import Bridge
from draftd.engines.settings import Settings
from draftd.options import Options, Tokenizer, fingerprint

_PLACEHOLDERS = ("image_token_id", "video_token_id", "audio_token_id")


class _Candidates(CandidateGenerator):  # type: ignore[misc]
    """One generation's drafts."""

    def __init__(
        self, speculator: "Speculator", bridge: Bridge, prompt: torch.Tensor, max_length: int
    ) -> None:
        self.id = bridge.new_id()
        self.num_drafting_tokens = speculator.max_draft
        self._lock = speculator.lock
        self._bridge = bridge
        self._text = prompt
        self._sent = prompt.shape[1]
        self._max_length = max_length

    def get_candidates(self, input_ids: torch.Tensor, **_: Any) -> tuple[torch.Tensor, None]:
        added = self.take_unsent()
        with self._lock:
            drafts = self._bridge.step(
                [self.id], [len(added)], added, tokens_left=max(0, self._max_length - self._sent)
            )
        draft = input_ids.new_tensor([drafts.tokens.tolist()])
        # With no logits, transformers samples as usual, and keeps the draft where it agrees.
        return torch.cat([input_ids, draft], dim=1), None

    def update_candidate_strategy(self, input_ids: torch.Tensor, *_: Any) -> None:
        self._text = input_ids

    def take_unsent(self) -> list[int]:
        added = self._text[0, self._sent :].tolist()
        self._sent += len(added)
        return added


class Speculator:
    """Make one, and pass it to each `generate`, from any thread. `settings` are those of Settings.

    A batch of several sequences is generated without speculation, since transformers has none.
    """

    def __init__(
        self, tokenizer: Tokenizer | None = None, max_draft: int = 8, **settings: Any
    ) -> None:
        self.max_draft = max_draft
        self.lock = threading.Lock()
        chosen = Settings.load(settings)
        options = Options(
            max_draft=max_draft, tokenizer_id="" if tokenizer is None else fingerprint(tokenizer)
        )
        self.bridge = None if chosen.mode == "off" else Bridge("transformers", chosen, options)

    def __call__(
        self,
        model: Any,
        input_ids: torch.Tensor,
        *,
        generation_config: Any,
        draftd_tenant: str | None = None,
        draftd_corpus: str | None = None,
        draftd_publish: str | None = None,
        draftd_hint: Sequence[int] | None = None,
        draftd_streamer: Any = None,
        **kwargs: Any,
    ) -> Any:
        """transformers keeps `streamer` from a custom method, so it has another name here."""
        if generation_config.num_beams not in (None, 1):
            raise ValueError("draftd cannot speculate in a beam search")
        kwargs |= {"generation_config": generation_config, "streamer": draftd_streamer}
        if self.bridge is None or len(input_ids) > 1 or not generation_config.use_cache:
            return model._sample(input_ids, **kwargs)
        choices = {
            "draftd_tenant": draftd_tenant,
            "draftd_corpus": draftd_corpus,
            "draftd_publish": draftd_publish,
            "draftd_hint": draftd_hint,
        }
        ends = generation_config._eos_token_tensor
        placeholders = (getattr(model.config, name, None) for name in _PLACEHOLDERS)
        candidates = _Candidates(self, self.bridge, input_ids, generation_config.max_length)
        with self.lock:
            self.bridge.open(
                candidates.id,
                input_ids[0].tolist(),
                {name: value for name, value in choices.items() if value is not None},
                vocab_size=model.config.get_text_config(decoder=True).vocab_size,
                stop_tokens=[] if ends is None else ends.tolist(),
                banned_tokens=[token for token in placeholders if token is not None],
            )
        # A shallow copy shares the weights, and leaves the model as it is for other threads.
        assisted = copy.copy(model)
        assisted._get_candidate_generator = lambda **_: candidates
        try:
            return assisted._assisted_decoding(input_ids, **kwargs)
        finally:
            with self.lock:
                self.bridge.close(candidates.id, candidates.take_unsent())
                self.bridge.flush()
