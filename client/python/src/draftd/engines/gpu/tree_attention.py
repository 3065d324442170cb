"""Attention over a paged cache for requests that bring few rows, which may be a tree's."""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from triton import next_power_of_2

from draftd.engines.gpu.kernels import attention as kernels
from draftd.engines.gpu.launcher import Launcher
from draftd.engines.gpu.tiling import Tiling
from draftd.engines.gpu.tree_batch import MOST_NODES, TreeBatch

MOST_ROWS = MOST_NODES + 1
_LOG2_E = math.log2(math.e)


class Scoring(NamedTuple):
    scale: float
    window: int = 0  # If not zero, a token sees only so many: itself and the last of its path.
    cap: float = 0.0  # If not zero, a score becomes cap * tanh(score / cap).


class Layer(NamedTuple):
    """One layer's tensors in a step."""

    # By row, head and feature.
    queries: torch.Tensor
    output: torch.Tensor
    cache: torch.Tensor  # As in CacheMover.
    sinks: torch.Tensor | None = None  # A score for each head, which takes weight from its keys.
    # For a cache in FP8 (e4m3), whatever its type says: the scales of queries, keys and values.
    # Each is one number, or one for each head of the cache. Only queries in FP8 use theirs.
    scales: tuple[torch.Tensor, ...] = ()

    def layout(self) -> tuple[object, ...]:
        queries, output, cache, sinks, scales = self
        strides = queries.stride(), output.stride(), cache.stride()
        types = queries.dtype, cache.dtype, sinks is not None and sinks.dtype
        return queries.shape, cache.shape, *strides, *types, *map(torch.Tensor.numel, scales)


class TreeAttention:
    """For the layers of one forward pass, and the trees that `batch` has laid out last. The layers
    take turns with its memory, and a CUDA graph needs memory of its own."""

    def __init__(self, batch: TreeBatch, tiling: Tiling | None = None) -> None:
        self._trees, self._tiling = (batch.sizes, batch.ancestors), tiling
        self._limits = batch.ancestors.shape[1], MOST_ROWS, next_power_of_2(len(batch.sizes))
        self._scratch: dict[tuple[int, ...], tuple[torch.Tensor, ...]] = {}

    def bind(
        self,
        layer: Layer,
        scoring: Scoring,
        block_table: torch.Tensor,
        row_starts: torch.Tensor,
        key_counts: torch.Tensor,
    ) -> Callable[[Layer], None]:
        """Returns the attention of this step, for any layer with the same `layout`. A step with a
        prefill has no graph, so the host pays for each layer's call.

        It fills the output for each request of up to MOST_ROWS rows, and leaves the other rows as
        they are. A node sees the history and its own path, and any other row all that is before it.

        `key_counts` include the step's own keys, which must be in the cache. Keys that no row sees
        are not read. A CUDA graph can capture this for any lengths and trees.
        """
        queries, output, cache, sinks, scales = layer
        (rows, heads, head_size), (_, cache_heads, page_size, _) = queries.shape, cache.shape
        tiling = self._tiling or Tiling.best_for(cache.device, head_size, cache.itemsize)
        requests, group = row_starts.shape[0] - 1, heads // cache_heads
        programs = max(tiling.programs // cache_heads, 1)
        tile_block = max(tiling.queries, next_power_of_2(group))
        tile_rows, rows = tile_block // group, min(rows, requests * MOST_ROWS)
        cells = (programs * tile_rows + rows) * heads
        if (results := self._scratch.get((rows, cells, head_size))) is None:
            results = self._scratch[rows, cells, head_size] = (
                row_starts.new_empty(1 + 3 * rows),
                output.new_empty(cells * head_size),
                output.new_empty(cells, dtype=torch.float32),
            )

        counts = [scale.numel() for scale in scales] or [0, 0, 0]
        counts[0] *= queries.itemsize == 1
        scores = scoring.scale * _LOG2_E, scoring.cap * _LOG2_E, scoring.window, *counts
        lengths = row_starts, key_counts, requests
        strides = *queries.stride()[:2], block_table.stride(0), *cache.stride()[:3]
        tiles = tiling.set_up, tiling.keys, group, tile_block
        shape = tile_rows, heads, head_size, next_power_of_2(head_size)
        unread = results[-1:] * 3

        def attended(layer: Layer) -> tuple[torch.Tensor, ...]:
            return layer.queries, layer.cache, *(layer.scales or unread)

        def merged(layer: Layer) -> tuple[torch.Tensor, ...]:
            return layer.output, unread[0] if layer.sinks is None else layer.sinks

        attender, merger = _launchers(tiling)
        attend = attender.bind(
            (cache_heads, programs, 1),
            attended(layer),
            (block_table, *lengths, *self._trees, *results),
            (*scores, *strides, page_size, *self._limits, *tiles, *shape),
        )
        merges = tiling.merged_cells, tiling.merged_shares
        merge = merger.bind(
            (min(-(-rows * heads // tiling.merged_cells), tiling.merging_programs), 1, 1),
            merged(layer),
            results,
            (sinks is not None, *output.stride()[:2], *merges, *shape),
        )

        def attend_layer(layer: Layer) -> None:
            attend(*attended(layer))
            merge(*merged(layer))

        return attend_layer


@functools.cache
def _launchers(tiling: Tiling) -> tuple[Launcher, Launcher]:
    return (
        Launcher(kernels.attend_shares, num_warps=tiling.warps, num_stages=tiling.stages),
        Launcher(kernels.merge_shares, num_warps=tiling.merging_warps, num_stages=1),
    )
