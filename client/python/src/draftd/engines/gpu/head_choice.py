"""Chooses, for each request, between a neural head's draft and draftd's.

It works on the engine's device and never waits for it.
"""

import torch

# The weight that a step's evidence keeps for each later draft that is scored.
_MEMORY = 1 - 1 / 1024


class HeadChoice:
    """A head gives no probabilities, so it is taken to promise what its recent drafts gained."""

    def __init__(self, slots: int, head_tokens: int, device: torch.device) -> None:
        # Each request's last draft from the head, or -1 where there was none.
        self._last = torch.full((slots, head_tokens), -1, device=device)
        self._depths = torch.arange(head_tokens, device=device)
        # By depth: how often the head's token was right, out of the times that this could be seen.
        # The head starts with a perfect record, so that it loses no request before it is known.
        self._hits = torch.full((head_tokens,), 4.0, device=device)
        self._trials = self._hits.clone()

    def forget(self, slot: int) -> None:
        self._last[slot].fill_(-1)

    def promise(self) -> torch.Tensor:
        """The tokens that a draft of the head's is expected to gain."""
        return (self._hits / self._trials).cumprod(0).sum()

    def score(
        self, slots: torch.Tensor, histories: torch.Tensor, ends: torch.Tensor, counts: torch.Tensor
    ) -> None:
        """Compares the head's last drafts with the `counts` tokens that have come since, and that
        end at `ends`. Drafts that lost to draftd's count too, or only hard text would."""
        places = ((ends - counts)[:, None] + self._depths).clamp_(0, histories.shape[1] - 1)
        last = self._last[slots]
        seen = (self._depths < counts[:, None]) & (last >= 0)
        right = seen & (histories[slots[:, None], places] == last)
        hits = right.cumprod(1)
        trials = seen & (hits.sum(1, keepdim=True) >= self._depths)
        kept = _MEMORY ** trials.sum(0)
        self._hits = self._hits * kept + hits.sum(0)
        self._trials = self._trials * kept + trials.sum(0)

    def merge(
        self,
        slots: torch.Tensor,
        head: torch.Tensor,
        decoding: torch.Tensor,
        tokens: torch.Tensor,
        chances: torch.Tensor,
    ) -> None:
        """Changes draftd's `tokens` and `chances` into those to verify. It keeps a draft that
        promises more than the head's, or that goes on from it. The first places get a chance of 1,
        so that no request has fewer verified than with the head alone."""
        size = head.shape[1]
        self._last[slots] = torch.where(decoding[:, None], head, -1)
        probabilities = chances.cumprod(1)
        agrees = (tokens[:, :size] == head).all(1)
        ours = (agrees | (probabilities.sum(1) > self.promise()))[:, None]
        # Where a short draft ends, the head's goes on, in case they have agreed so far.
        from_us = ours & (probabilities[:, :size] > 0)
        tokens[:, :size] = torch.where(from_us, tokens[:, :size], head)
        if size < chances.shape[1]:
            chances[:, size] = probabilities[:, size] * ours[:, 0]
        chances[:, :size] = 1
