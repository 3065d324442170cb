"""What depends on which request has how many of a step's places, when only the device knows that.

A *slot* is a request's row in the engine's tables, and `slots` lists those of a step. `row_starts`
says where each request's tokens begin among the step's, and `logit_starts` where its logits do.
"""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from triton import next_power_of_2

from draftd.engines.gpu.kernels import places as kernels
from draftd.engines.gpu.launcher import Launcher

_PLACES_AT_ONCE = 2048
_WORDS_AT_ONCE = 256


class PlaceSharer:
    """Gives a step's places to the likeliest draft tokens, in one launch."""

    def __init__(self, most_requests: int, width: int, device: torch.device) -> None:
        # By slot. The caller fills it.
        self.chances = torch.zeros(most_requests, width, dtype=torch.float32, device=device)
        self._logit_starts = torch.zeros(most_requests + 1, dtype=torch.int32, device=device)
        nodes = max(next_power_of_2(width), 2)
        requests = min(max(_PLACES_AT_ONCE // nodes, 2), max(next_power_of_2(most_requests), 16))
        self._constants = most_requests, width, nodes, requests
        self._share = Launcher(kernels.share, num_warps=8)

    def __call__(
        self, slots: torch.Tensor, counts: torch.Tensor, total: int, row_starts: torch.Tensor
    ) -> torch.Tensor:
        """`counts` has the most places for each request, which add up to at least the total, and
        then each one's other tokens. Probabilities within about 1% are not told apart.

        Fills `row_starts` after its first value, for the most requests that a step can have.
        Returns the `logit_starts`, which last until the next call.
        """
        requests = slots.shape[0]
        values = slots, self.chances, counts, self._logit_starts, row_starts, requests, total
        self._share((1, 1, 1), values, self._constants)
        return self._logit_starts[: requests + 1]


def owners_of(requests: Sequence[int] | NDArray[np.int64]) -> NDArray[np.int32]:
    """For masks of those requests of a step, with each one's together and its root's first. Each
    gets a row: its request, its place among that one's logits, and whether it is the last."""
    owners, index = np.empty((len(requests), 3), np.int32), np.arange(len(requests))
    owners[:, 0] = requests
    firsts = np.diff(owners[:, 0], prepend=-1) != 0
    owners[:, 1] = index - np.maximum.accumulate(index * firsts)
    owners[:, 2] = np.roll(firsts, -1)
    return owners


def apply_masks(
    logits: torch.Tensor,
    masks: torch.Tensor,
    owners: torch.Tensor,
    slots: torch.Tensor,
    logit_starts: torch.Tensor,
    logit_rows: torch.Tensor,
    inputs: torch.Tensor,
    drafts: torch.Tensor,
) -> None:
    """A request may have more masks than logits, or fewer. The draft tokens whose
    rows have no mask become -1 in `drafts`, which is by slot, so that no sampler accepts them. The
    first does so in the step's `inputs` too, where `logit_rows` finds it."""
    vocabulary, words = logits.shape[1], masks.shape[1]
    grid = masks.shape[0], -(-vocabulary // (32 * _WORDS_AT_ONCE))
    tables = masks, owners, slots, logit_starts, logit_rows, inputs, drafts
    kernels.apply_masks[grid](
        logits,
        *tables,
        logits.stride(0),
        vocabulary,
        words,
        drafts.shape[1],
        next_power_of_2(drafts.shape[1]),
        _WORDS_AT_ONCE,
    )
