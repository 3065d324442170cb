"""Attention over a paged cache for requests that bring few rows, which may be a tree's."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from triton import next_power_of_2

from draftd.engines.gpu.kernels import attention as kernels
from draftd.engines.gpu.launcher import Launcher
from draftd.engines.gpu.tree_batch import MOST_NODES, TreeBatch

MOST_ROWS = MOST_NODES + 1


@dataclass(frozen=True)
class Tiling:
    """How the kernels divide their work, which changes their result only by rounding."""

    programs: int  # For all heads of the cache together.
    merging_programs: int
    queries: int = 64  # In a tile: its rows times their heads.
    keys: int = 64
    set_up: int = 2  # Beginning a tile takes as long as this many blocks of keys.
    stages: int = 5
    warps: int = 4
    merged_cells: int = 8
    merged_shares: int = 16
    merging_warps: int = 4

    @classmethod
    def best_on(cls, device: torch.device) -> "Tiling":
        if device.type != "cuda":  # Triton's interpreter takes its time by the number of tiles.
            return cls(1, 1, queries=128, keys=256, merged_cells=512, merged_shares=1)
        cores = torch.cuda.get_device_properties(device).multi_processor_count
        return cls(2 * cores, 8 * cores)


class TreeAttention:
    """For the layers of one model, and the trees that `batch` has laid out last."""

    def __init__(self, batch: TreeBatch, tiling: Tiling | None = None) -> None:
        self._trees = batch.sizes, batch.ancestors
        self._tiling = tiling = tiling or Tiling.best_on(batch.sizes.device)
        self._limits = batch.ancestors.shape[1], MOST_ROWS, next_power_of_2(len(batch.sizes))
        self._plan = batch.sizes.new_zeros(1 + 3 * MOST_ROWS * len(batch.sizes))
        self._attend = Launcher(
            kernels.attend_shares, num_warps=tiling.warps, num_stages=tiling.stages
        )
        self._merge = Launcher(kernels.merge_shares, num_warps=tiling.merging_warps, num_stages=1)

    def bind(
        self,
        queries: torch.Tensor,
        output: torch.Tensor,
        cache: torch.Tensor,
        block_table: torch.Tensor,
        row_starts: torch.Tensor,
        key_counts: torch.Tensor,
        scale: float,
    ) -> Callable[[torch.Tensor, torch.Tensor, torch.Tensor], None]:
        """Returns the attention of this step, for any queries, output and cache that are laid out
        like these. A step with a prefill has no graph, so the host pays for each layer's call.

        It fills `output` for each request of up to MOST_ROWS rows, and leaves the other rows as
        they are. A node sees the history and its own path, and any other row all that is before it.

        `queries` and `output` are by row, head and feature. `key_counts` include the step's own
        keys, which must be in the cache. A CUDA graph can capture this for any lengths and trees.
        """
        tiling, requests = self._tiling, row_starts.shape[0] - 1
        (rows, heads, head_size), (_, cache_heads, page_size, _) = queries.shape, cache.shape
        group, programs = heads // cache_heads, max(tiling.programs // cache_heads, 1)
        tile_block = max(tiling.queries, 1 << (group - 1).bit_length())
        tile_rows, rows = tile_block // group, min(rows, requests * MOST_ROWS)
        cells = (programs * tile_rows + rows) * heads
        partials = queries.new_empty(cells * head_size)
        log_sums = queries.new_empty(cells, dtype=torch.float32)

        lengths, results = (row_starts, key_counts, requests), (self._plan, partials, log_sums)
        strides = *queries.stride()[:2], block_table.stride(0), *cache.stride()[:3]
        tiles = tiling.set_up, tiling.keys, group, tile_block
        shape = tile_rows, heads, head_size, 1 << (head_size - 1).bit_length()
        attend = self._attend.bind(
            (cache_heads, programs, 1),
            (block_table, *lengths, *self._trees, *results),
            (scale * math.log2(math.e), *strides, page_size, *self._limits, *tiles, *shape),
        )
        merge = self._merge.bind(
            (min(-(-rows * heads // tiling.merged_cells), tiling.merging_programs), 1, 1),
            results,
            (*output.stride()[:2], tiling.merged_cells, tiling.merged_shares, *shape),
        )

        def attend_layer(queries: torch.Tensor, output: torch.Tensor, cache: torch.Tensor) -> None:
            attend(queries, cache)
            merge(output)

        return attend_layer
