"""The masks of one call of `generate`, from the daemon."""

import time

import numpy as np
import torch

from draftd.connection import DraftdError
from draftd.drafter import Drafter
from draftd.engines.common.private_daemon import connection_for
from draftd.engines.common.settings import Settings
from draftd.grammar import Grammar
from draftd.options import Options, Recovery

# For a mask. It allows for compiling the grammar, or for a restart of the daemon.
_PATIENCE_SECONDS = 30.0


class GrammarMasks:
    """Follows each row of a batch through a grammar, and is a context manager.

    A lost draft costs speed, but a lost mask would change the output. So this has a client of its
    own, which waits for the daemon. It raises DraftdError if that does not come back, or cannot use
    the grammar.
    """

    def __init__(
        self,
        settings: Settings,
        tenant: str,
        grammar: Grammar,
        prompts: torch.Tensor,
        stops: list[int],
    ) -> None:
        """`stops` are the tokens at which `generate` ends a row. They take the place of the
        vocabulary's end tokens, so that a row ends where it is complete, and only there."""
        self._drafter = Drafter(
            connection_for(settings),
            Options(policy="ngram", max_draft=0, tenant=tenant, grammar=grammar),
            deadline=_PATIENCE_SECONDS,
            recovery=Recovery(jitter=0),
            name="transformers-masks",
        )
        self._vocabulary, self._stops = grammar.vocabulary, stops
        self._running = list(range(len(prompts)))
        self._legal = np.zeros((len(prompts), max(grammar.vocabulary.size, max(stops) + 1)), bool)
        self.complete = np.zeros(len(prompts), bool)  # Whether each row may end where it is.

    def __enter__(self) -> "GrammarMasks":
        """Returns once the grammar is compiled, so that even the first draft can use it."""
        try:
            for row in self._running:
                self._drafter.open(row, [])  # A grammar takes no notice of the prompt.
            self._fetch()
        except BaseException:
            self._drafter.shutdown()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self._drafter.shutdown()

    def advance(self, text: torch.Tensor) -> None:
        """Takes the newest token of each running row."""
        newest = text[:, -1].cpu().numpy()
        self.stop(np.isin(newest, self._stops))
        if rows := self._running:
            self._drafter.append(rows, [1] * len(rows), newest[rows])
            self._fetch()

    def stop(self, rows: np.ndarray) -> None:
        """Those rows get only padding from here on, so anything is legal in them."""
        self._running = [row for row in self._running if not rows[row]]
        self._legal[rows] = self.complete[rows] = True

    def legal(self, scores: torch.Tensor) -> torch.Tensor:
        """For each of the scores, whether its token may come next."""
        legal = torch.zeros(scores.shape, dtype=torch.bool)
        legal[:, : self._legal.shape[1]] = torch.from_numpy(self._legal[:, : scores.shape[1]])
        return legal.to(scores.device)

    def _fetch(self) -> None:
        rows, size = self._running, self._vocabulary.size
        bits = np.unpackbits(self._masks().view(np.uint8), axis=1, count=size, bitorder="little")
        self.complete[rows] = bits[:, self._vocabulary.end_tokens[0]]
        bits[:, self._vocabulary.end_tokens] = 0
        self._legal[rows] = False
        self._legal[rows, :size] = bits
        self._legal[:, self._stops] = self.complete[:, None]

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
