"""Compiles the adapter's kernels for a GPU in place of launching them, which needs none.

compile_kernels.py A100|L40S|H100
"""

import sys

import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource
from triton.runtime.jit import mangle_type

from draftd.engines.gpu import penalties
from draftd.engines.gpu.cache_mover import CacheMover
from draftd.engines.gpu.forecasts import ForecastBoard, HeadForecasts, Verified
from draftd.engines.gpu.places import PlaceSharer, apply_masks
from draftd.engines.gpu.tiling import Tiling
from draftd.engines.gpu.tree_attention import Layer, Scoring, TreeAttention
from draftd.engines.gpu.tree_batch import TreeBatch

# Each one's architecture, and the KiB of shared memory that a program can have.
ARCHITECTURE, SHARED = {"A100": (80, 163), "L40S": (89, 99), "H100": (90, 227)}[sys.argv[1]]


def compile_only(kernel, *arguments, grid, warmup, **options):
    types, constants, hints = {}, {}, {}
    for index, (parameter, value) in enumerate(zip(kernel.params, arguments, strict=True)):
        types[parameter.name] = "constexpr" if parameter.is_constexpr else mangle_type(value)
        if parameter.is_constexpr:
            constants[parameter.name] = value
        elif torch.is_tensor(value) and not parameter.do_not_specialize_on_alignment:
            hints[index,] = [["tt.divisibility", 16]]  # Only then are loads staged.
    source = ASTSource(kernel, types, constants, hints)
    compiled = triton.compile(source, GPUTarget("cuda", ARCHITECTURE, 32), options)
    assert compiled.metadata.shared <= SHARED << 10, constants
    print(compiled.name)


def attend(head_size, scoring, in_fp8=False, sinks=None):
    output = torch.zeros(4, 16, head_size, dtype=torch.bfloat16)
    layer = Layer(output, output, output.new_zeros(2, 4, 16, 2 * head_size), sinks)
    if in_fp8:
        queries, cache = output.to(torch.float8_e4m3fn), layer.cache.byte()
        layer = layer._replace(queries=queries, cache=cache, scales=(floats[:1],) * 3)
    tiling = Tiling.for_gpu(132, head_size, layer.cache.itemsize)
    TreeAttention(batch, tiling).bind(layer, scoring, words[None], words, words)(layer)


triton.JITFunction.run = compile_only
batch = TreeBatch(4, 63, torch.device("cpu"))
words, longs = torch.zeros(4, dtype=torch.int32), torch.zeros(4, dtype=torch.int64)
floats, logits = torch.zeros(4), torch.zeros(4, 128_256, dtype=torch.bfloat16)
batch.lay_out(longs, words, words, words, longs)
attend(128, Scoring(0.1))
attend(64, Scoring(0.1, window=40), sinks=torch.zeros(16))
attend(256, Scoring(0.1, window=1024, cap=50))
attend(512, Scoring(0.1))
if ARCHITECTURE >= 89:
    attend(128, Scoring(0.1), in_fp8=True)
    attend(256, Scoring(0.1), in_fp8=True)
batch.walk(longs, longs, longs, words, words, longs)
batch.move_rows(logits, longs, words, words)
batch.straighten(words, longs, longs, words, words)
batch.tagged(longs, longs)
CacheMover(batch, [(logits.new_zeros(2, 8, 16, 256), 0)])(longs, words, longs[None], words)
paths = penalties.Paths(longs, words, longs[None], words[None])
penalties.penalize(logits.float(), paths, penalties.Penalties(*[floats] * 3, words, words))
penalties.ban_words(logits.float(), paths, penalties.BadWords(*[words] * 6), 2)
ForecastBoard(4, False).fill(logits, Verified(words, longs, words, words, batch.parents))
HeadForecasts(4, 5, torch.device("cpu"))._launch(logits, longs, 1)
PlaceSharer(1024, 63, torch.device("cpu"))(longs, words, 3, words)
apply_masks(logits, words[None], words, longs, words, longs, words, longs[None])
