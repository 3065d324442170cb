"""Constrained generation in transformers, with masks from the daemon."""

import time

import numpy as np
import torch

from draftd.connection import Connection, DraftdError
from draftd.drafter import Drafter
from draftd.engines.common.settings import Settings
from draftd.grammar import Grammar
from draftd.options import Options, Recovery

# For a mask. It allows for compiling the grammar, or for a restart of the daemon.
_PATIENCE_SECONDS = 30.0


class GrammarMasks:
    """A logits processor for one call of `generate`, and a context manager.

    A lost draft costs speed, but a lost mask would change the output. So this has a client of its
    own, which waits for the daemon. It raises DraftdError if that does not come back, or cannot use
    the grammar.
    """

    def __init__(
        self, settings: Settings, tenant: str, grammar: Grammar, prompts: torch.Tensor
    ) -> None:
        self._drafter = Drafter(
            Connection(settings.server, routing_key=settings.routing_key),
            Options(policy="ngram", max_draft=0, tenant=tenant, grammar=grammar),
            deadline=_PATIENCE_SECONDS,
            recovery=Recovery(jitter=0),
            name="transformers-masks",
        )
        self._end_tokens = grammar.vocabulary.end_tokens
        self._running = list(range(len(prompts)))
        self._sent = prompts.shape[1]

    def __enter__(self) -> "GrammarMasks":
        """Returns once the grammar is compiled, so that even the first draft can use it."""
        try:
            for row in self._running:
                self._drafter.open(row, [])  # A grammar takes no notice of the prompt.
            self._masks()
        except BaseException:
            self._drafter.shutdown()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self._drafter.shutdown()

    def __call__(self, input_ids: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
        added = input_ids[:, self._sent :].cpu().numpy()
        self._sent = input_ids.shape[1]
        self._running = [
            row for row in self._running if not np.isin(added[row], self._end_tokens).any()
        ]
        rows = self._running
        if not rows:
            return scores
        self._drafter.append(rows, [added.shape[1]] * len(rows), added[rows])
        bits = np.unpackbits(self._masks().view(np.uint8), axis=1, bitorder="little")
        allowed = torch.ones(scores.shape, dtype=torch.bool)
        allowed[rows] = False
        width = min(scores.shape[1], bits.shape[1])
        allowed[rows, :width] = torch.from_numpy(bits[:, :width]).bool()
        return scores.masked_fill(~allowed.to(scores.device), -torch.inf)

    def _masks(self) -> np.ndarray:
        """One for each running row."""
        drafter, rows = self._drafter, self._running
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while drafter.wait_ready(max(0, deadline - time.monotonic())):
            drafts = drafter.submit(rows, wait_for_index=True, want_masks=True).result()
            masks = [drafts.masks(place) for place in range(len(rows))]
            if all(mask is not None for mask in masks):
                return np.stack([mask[0] for mask in masks if mask is not None])
            # NOT_FOUND is for a request that the daemon has lost, and is opened again.
            for error in filter(None, map(drafter.error, rows)):
                if error.code != "NOT_FOUND":
                    raise error
            if time.monotonic() > deadline:
                break
            time.sleep(0.01)
        raise drafter.last_error or DraftdError("UNAVAILABLE", "the daemon does not answer")
