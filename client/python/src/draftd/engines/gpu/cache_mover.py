"""Leaves a paged cache as if each accepted path had been drafted as a chain."""

from collections import defaultdict
from collections.abc import Iterable

import torch

from draftd.engines.gpu.kernels import trees as kernels
from draftd.engines.gpu.launcher import Launcher
from draftd.engines.gpu.tree_batch import TreeBatch

_MOVED_AT_ONCE = 2048


class CacheMover:
    """A layer's cache has the shape (blocks, heads, tokens of a block, a key and then a value), and
    its last dimension is contiguous. The layers of a *group* keep a token in the same place."""

    def __init__(self, batch: TreeBatch, caches: Iterable[tuple[torch.Tensor, int]]) -> None:
        """Each layer's cache, with its group. Layers that share one must list it once."""
        self._batch, self._layouts = batch, []
        by_layout = defaultdict(list)
        for cache, group in caches:
            by_layout[cache.dtype, cache.shape[1:], cache.stride()].append((cache, group))
        for layers in by_layout.values():
            first = layers[0][0]
            table = [
                ((cache.data_ptr() - first.data_ptr()) // first.itemsize, group)
                for cache, group in layers
            ]
            on_device = torch.tensor(table, device=first.device)
            self._layouts.append((Launcher(kernels.move_paths), first, on_device))

    def __call__(
        self,
        slots: torch.Tensor,
        row_starts: torch.Tensor,
        places: torch.Tensor,
        counts: torch.Tensor,
    ) -> None:
        """Moves the keys and values of the nodes that were walked, with one launch for all the
        layers that are laid out alike. `places` says, for each group, where each of the step's
        tokens is in its caches."""
        batch = self._batch
        step = slots, row_starts, places, places.stride(0), batch.sizes, counts, batch.paths
        for move, first, layers in self._layouts:
            _, heads, block_size, features = first.shape
            shape = batch.paths.shape[1], block_size, heads, features
            move(
                (len(slots), len(layers), -(-heads * features // _MOVED_AT_ONCE)),
                (first, layers, *step),
                (*first.stride()[:3], *shape, _MOVED_AT_ONCE),
            )
