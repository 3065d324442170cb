"""Takes a step's forecasts from its logits, into memory that the relay's thread can read."""

from dataclasses import dataclass
from functools import partial

import torch

from draftd.drafts import FORECAST_TOKENS
from draftd.engines.gpu.launcher import Launcher

_COLUMNS, _WARPS = 8192, 16


@dataclass(frozen=True)
class Verified:
    """What a step's rows of logits are for. Each request has one for its root, and then one for
    each token of its draft."""

    inputs: torch.Tensor  # The step's tokens.
    # By row of logits: its token's place among those, its request's slot, and its place among that
    # request's rows.
    input_rows: torch.Tensor
    slots: torch.Tensor
    nodes: torch.Tensor
    parents: torch.Tensor | None  # By slot, as in TreeBatch. None if all drafts are chains.


class ForecastBoard:
    """The part of the relay's board that client/relay/relay.h calls ForecastBoard."""

    def __init__(self, rows: int, pinned: bool) -> None:
        shared = partial(torch.zeros, dtype=torch.int32, device="cpu", pin_memory=pinned)
        tops = shared(rows, FORECAST_TOKENS), shared(rows, FORECAST_TOKENS, dtype=torch.float32)
        self.rows, self.arrays = rows, (shared(rows), shared(rows), *tops)
        self._launchers: dict[torch.dtype, Launcher] = {}

    def fill(self, logits: torch.Tensor, step: Verified) -> None:
        """With one kernel, which it does not wait for. Each row of logits must be contiguous."""
        if logits.dtype not in self._launchers:
            from draftd.engines.gpu.kernels.forecasts import post_forecasts

            self._launchers[logits.dtype] = Launcher(post_forecasts, num_warps=_WARPS)
        rows, vocabulary = logits.shape
        trees = self.arrays[1] if step.parents is None else step.parents
        width = 0 if step.parents is None else trees.shape[1]
        lines = max(1 << ((vocabulary - 1) // _COLUMNS).bit_length(), 2)
        self._launchers[logits.dtype](
            (rows, 1, 1),
            (logits, step.inputs, step.input_rows, step.slots, step.nodes, trees, *self.arrays),
            (logits.stride(0), vocabulary, width, FORECAST_TOKENS, _COLUMNS, lines),
        )

    def fill_and_wait(self, logits: torch.Tensor, step: Verified) -> None:
        """The same on any device."""
        nodes = step.nodes.long() - 1
        parents = nodes - 1
        if step.parents is not None:
            parents = step.parents[step.slots.long(), nodes].where(nodes >= 0, parents)
        top = logits.nan_to_num(-torch.inf, -torch.inf, -torch.inf).topk(FORECAST_TOKENS)
        filled = step.inputs[step.input_rows], parents, top.indices, top.values
        for array, values in zip(self.arrays, filled, strict=True):
            array[: len(logits)] = values
