"""Drafts for a library that generates one sequence at a time, and takes a draft of any length."""

import dataclasses
import logging
import threading
from collections.abc import Mapping, Sequence
from typing import Any

from numpy.typing import ArrayLike

from draftd._log import logger
from draftd._native import Lengths
from draftd.engines.common.bridge import Bridge
from draftd.engines.common.draft_tree import DraftTree
from draftd.engines.common.settings import Settings
from draftd.engines.common.summary import Summary
from draftd.options import Options

_USUAL_DRAFT, _LONGEST_DRAFT = 8, 32


class SequenceDrafts:
    """Thread-safe. It learns from the times of the passes, and drafts only the tokens that pay."""

    def __init__(
        self,
        engine: str,
        settings: Settings,
        options: Options,
        engine_log: logging.Logger,
    ) -> None:
        """Without a `max_draft` in the options, a likely draft may run to 32 tokens."""
        by_cost = settings.lengths != "fixed" and settings.may_blend and settings.mode == "on"
        longest = _LONGEST_DRAFT if by_cost else _USUAL_DRAFT
        self.max_draft = longest if options.max_draft is None else options.max_draft
        cuts = by_cost and not settings.draft_cost and self.max_draft > 0
        self._lengths = Lengths(self.max_draft, [], []) if cuts else None
        self._causes_told: set[str] = set()
        self.lock = threading.Lock()
        options = dataclasses.replace(options, max_draft=self.max_draft)
        self.bridge = Bridge(engine, settings, options, Summary(engine_log))

    def open(self, tokens: Sequence[int], request: Mapping[str, Any], **options: Any) -> int:
        """As Bridge.open. Returns the sequence's id."""
        id = self.bridge.new_id()
        with self.lock:
            self.bridge.open(id, tokens, request, **options)
        return id

    def draft(self, id: int, added: Sequence[int], tokens_left: int) -> DraftTree:
        with self.lock:
            cost = self._lengths.draft_cost if self._lengths else None
            drafts = self.bridge.step(
                [id], [len(added)], added, tokens_left=max(0, tokens_left), draft_cost=cost
            )
            length = len(drafts.tokens)
            if self._lengths:
                length = self._lengths.cut(length, drafts.probabilities.tolist())
        return DraftTree(drafts.tokens[:length].tolist(), drafts.parents[:length].tolist())

    def forecast(
        self, id: int, verified: DraftTree, top_tokens: ArrayLike, top_logits: ArrayLike
    ) -> None:
        """As Drafter.forecast, before the `draft` that adds the tokens of that pass."""
        draft = len(verified), verified.tokens, verified.parents
        with self.lock:
            self.bridge.forecast(id, *draft, top_tokens, top_logits)

    def note_time(self, draft_tokens: int, seconds: float) -> None:
        """Of a forward pass that verified that many."""
        if self._lengths:
            self._lengths.learn(draft_tokens, seconds)

    def tell_why_none(self, cause: str) -> None:
        self._tell_once(f"no drafts for {cause}; they could change the output")

    def tell_why_chains(self, cause: str) -> None:
        self._tell_once(f"chains in place of trees for {cause}")

    def close(self, id: int, last_tokens: Sequence[int] = ()) -> None:
        with self.lock:
            self.bridge.close(id, last_tokens)
            self.bridge.flush()

    def _tell_once(self, text: str) -> None:
        with self.lock:
            if text not in self._causes_told:
                self._causes_told.add(text)
                logger.warning("draftd: %s", text)
