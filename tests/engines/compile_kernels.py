"""Compiles the adapter's kernels for Hopper in place of launching them, which needs no GPU."""

import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource
from triton.runtime.jit import mangle_type

from draftd.engines.gpu.forecasts import ForecastBoard, Verified
from draftd.engines.gpu.kernels import attention, forecasts, places, trees
from draftd.engines.gpu.places import PlaceSharer, apply_masks
from draftd.engines.gpu.tree_attention import Tiling, TreeAttention
from draftd.engines.gpu.tree_batch import TreeBatch


class Compiler:
    def __init__(self, kernel):
        self._kernel = kernel

    def __getitem__(self, grid):
        return self._compile

    def _compile(self, *arguments, **options):
        types, constants = {}, {}
        for parameter, value in zip(self._kernel.params, arguments, strict=True):
            types[parameter.name] = "constexpr" if parameter.is_constexpr else mangle_type(value)
            if parameter.is_constexpr:
                constants[parameter.name] = value
        source = ASTSource(self._kernel, types, constants)
        print(triton.compile(source, GPUTarget("cuda", 90, 32), options).name)


for name in "lay_out", "walk", "move_paths":
    setattr(trees, name, Compiler(getattr(trees, name)))
for name in "attend_shares", "merge_shares":
    setattr(attention, name, Compiler(getattr(attention, name)))
for name in "share", "apply_masks":
    setattr(places, name, Compiler(getattr(places, name)))
forecasts.post_forecasts = Compiler(forecasts.post_forecasts)
batch = TreeBatch(4, 63, torch.device("cpu"))
words, longs = torch.zeros(4, dtype=torch.int32), torch.zeros(4, dtype=torch.int64)
queries = torch.zeros(4, 32, 128, dtype=torch.bfloat16)
cache = torch.zeros(2, 8, 16, 256, dtype=torch.bfloat16)
batch.use_caches([cache])
batch.lay_out(longs, words, words, words, longs)
layer = queries, queries, cache
TreeAttention(batch, Tiling(264, 2112)).bind(*layer, words[None], words, words, 0.1)(*layer)
batch.walk(longs, longs, longs, words, words, longs)
batch.move_paths(longs, words, longs, words)
ForecastBoard(4, False).fill(
    queries.new_zeros(4, 128_256), Verified(words, longs, words, words, batch.parents)
)
PlaceSharer(1024, 63, torch.device("cpu"))(longs, words, 3, words)
apply_masks(queries[0], words[None], words, longs, words, longs, words, longs[None], True)
