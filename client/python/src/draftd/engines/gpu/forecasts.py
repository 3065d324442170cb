"""Takes a step's forecasts from the logits of the model and of its head."""

from dataclasses import dataclass
from functools import cache, partial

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

    def fill(self, logits: torch.Tensor, step: Verified) -> None:
        """With one kernel, which it does not wait for. Each row of logits must be contiguous."""
        trees = self.arrays[1] if step.parents is None else step.parents
        width = 0 if step.parents is None else trees.shape[1]
        _launcher("post_forecasts")(
            (len(logits), 1, 1),
            (logits, step.inputs, step.input_rows, step.slots, step.nodes, trees, *self.arrays),
            (width, *_tiling(logits)),
        )

    def fill_and_wait(self, logits: torch.Tensor, step: Verified) -> None:
        """The same on any device."""
        nodes = step.nodes.long() - 1
        parents = nodes - 1
        if step.parents is not None:
            parents = step.parents[step.slots.long(), nodes].where(nodes >= 0, parents)
        top = _top(logits)
        filled = step.inputs[step.input_rows], parents, top.indices, top.values
        for array, values in zip(self.arrays, filled, strict=True):
            array[: len(logits)] = values


class HeadForecasts:
    """A head's, on its device: by request of the step, by pass, and the likeliest token first."""

    def __init__(self, requests: int, passes: int, device: torch.device) -> None:
        shape = requests, passes, FORECAST_TOKENS
        self.tokens = torch.zeros(shape, dtype=torch.int32, device=device)
        self.logits = torch.full(shape, -torch.inf, dtype=torch.float32, device=device)

    def keep(self, logits: torch.Tensor, passes: torch.Tensor, at_once: int) -> torch.Tensor:
        """Each request has `at_once` rows of logits, and the first so many `passes` say which those
        are. Returns each row's likeliest token. It may be in a CUDA graph."""
        if logits.is_cuda:
            return self._launch(logits, passes, at_once)
        top = _top(logits)
        self._put(top.indices, top.values, passes, at_once)
        return top.indices[:, 0].contiguous()

    def keep_tokens(self, tokens: torch.Tensor, passes: torch.Tensor, at_once: int) -> None:
        """The same for a head that never gives its logits."""
        self._put(tokens[:, None], self.logits.new_zeros(len(tokens), 1), passes, at_once)

    def _launch(self, logits: torch.Tensor, passes: torch.Tensor, at_once: int) -> torch.Tensor:
        drafted = logits.new_empty(len(logits), dtype=torch.int64)
        _launcher("keep_head_forecasts")(
            (len(logits), 1, 1),
            (logits, passes, drafted, self.tokens, self.logits),
            (at_once, self.tokens.shape[1], *_tiling(logits)),
        )
        return drafted

    def _put(
        self, tokens: torch.Tensor, logits: torch.Tensor, passes: torch.Tensor, at_once: int
    ) -> None:
        requests, width = len(tokens) // at_once, tokens.shape[1]
        for table, values in (self.tokens, tokens), (self.logits, logits):
            rows = values.to(table.dtype).reshape(requests, at_once, width)
            table[:requests, :, :width].index_copy_(1, passes.ravel()[:at_once].long(), rows)


@cache
def _launcher(kernel: str) -> Launcher:
    """An engine with no GPU may have no Triton."""
    from draftd.engines.gpu.kernels import forecasts

    return Launcher(getattr(forecasts, kernel), num_warps=_WARPS)


def _tiling(logits: torch.Tensor) -> tuple[int, ...]:
    vocabulary = logits.shape[1]
    lines = max(1 << ((vocabulary - 1) // _COLUMNS).bit_length(), 2)
    return logits.stride(0), vocabulary, FORECAST_TOKENS, _COLUMNS, lines


def _top(logits: torch.Tensor) -> torch.return_types.topk:
    return logits.nan_to_num(-torch.inf, -torch.inf, -torch.inf).topk(FORECAST_TOKENS)
