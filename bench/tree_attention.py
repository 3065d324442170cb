"""Times one layer's attention for trees on a Hopper GPU, beside vLLM's FlashAttention 3 for chains
of the same sizes. It prints a line of JSON for each step, with the microseconds for each shape."""

import json
from collections.abc import Callable
from typing import NamedTuple

import torch
from triton.testing import do_bench
from vllm.vllm_flash_attn import flash_attn_varlen_func, get_scheduler_metadata

from draftd.engines.gpu.tree_attention import Layer, Scoring, TreeAttention
from draftd.engines.gpu.tree_batch import MOST_NODES, TreeBatch

PAGE = 16
SPLITS = 32  # What vLLM gives FlashAttention in a CUDA graph.
LAYERS, CACHE_BYTES = 16, 1 << 30  # Each has a cache of its own, so that none is read from L2.
# Requests, the rows of each, and the keys of each.
STEPS = [
    (1, 32, 1500),
    (1, 64, 1500),
    (16, 8, 1500),
    (128, 2, 1500),
    (1, 32, 16000),
    (4, 16, 25000),
    (1, 32, 100000),
    (1, 64, 100000),
]


class Shape(NamedTuple):
    heads: int
    cache_heads: int
    head_size: int
    window: int = 0
    dtype: torch.dtype = torch.bfloat16


SHAPES = {
    "llama": Shape(32, 8, 128),
    "llama_fp8": Shape(32, 8, 128, dtype=torch.float8_e4m3fn),
    "gemma": Shape(16, 8, 256),
    "gemma_window": Shape(16, 8, 256, window=1024),
    "gpt_oss": Shape(64, 8, 64),
}


class Step:
    def __init__(self, shape: Shape, requests: int, rows: int, keys: int) -> None:
        self._shape, self._sizes = shape, (requests, rows, keys)
        pages = -(-keys // PAGE)
        cache = torch.randn(requests * pages, PAGE, shape.cache_heads, 2 * shape.head_size)
        cache = cache.to(shape.dtype)
        self._caches = [cache.clone() for _ in range(min(LAYERS, 2 + CACHE_BYTES // cache.nbytes))]
        self._table = torch.randperm(requests * pages, dtype=torch.int32).view(requests, pages)
        self._starts = starts = torch.arange(requests + 1, dtype=torch.int32) * rows
        self._counts = torch.full([requests], keys, dtype=torch.int32)
        self._queries = torch.randn(requests * rows, shape.heads, shape.head_size).to(shape.dtype)
        self._output = torch.empty_like(self._queries, dtype=torch.bfloat16)
        self._scales = (torch.ones(1),) * 3 if shape.dtype.itemsize == 1 else ()
        self._batch = batch = TreeBatch(128, MOST_NODES, cache.device)
        batch.allowed[:], batch.parents[:] = 1, torch.arange(MOST_NODES) // 2 - 1
        positions = torch.arange(keys - rows, keys).repeat(requests)
        batch.lay_out(torch.arange(requests), starts, starts, 0 * self._counts, positions)

    def time_trees(self) -> float:
        scoring = Scoring(self._shape.head_size**-0.5, self._shape.window)
        attention = TreeAttention(self._batch)

        def attend(cache: torch.Tensor) -> None:
            layer = Layer(self._queries, self._output, cache.transpose(1, 2), None, self._scales)
            attention.bind(layer, scoring, self._table, self._starts, self._counts)(layer)

        return self._microseconds(attend)

    def time_chains(self) -> float:
        shape, (requests, rows, keys) = self._shape, self._sizes
        window = (shape.window - 1, 0) if shape.window else (-1, -1)
        common = {"cu_seqlens_q": self._starts, "causal": True, "num_splits": SPLITS}
        sizes = *self._sizes, *shape[:3], self._counts, shape.dtype
        schedule = get_scheduler_metadata(*sizes, page_size=PAGE, window_size=window, **common)
        scales = (scale.expand(requests, shape.cache_heads) for scale in self._scales)
        descales = dict(zip(("q_descale", "k_descale", "v_descale"), scales, strict=False))

        def attend(cache: torch.Tensor) -> None:
            flash_attn_varlen_func(
                self._queries,
                *cache.chunk(2, -1),
                out=self._output,
                max_seqlen_q=rows,
                max_seqlen_k=keys,
                seqused_k=self._counts,
                block_table=self._table,
                window_size=list(window),
                scheduler_metadata=schedule,
                fa_version=3,
                **common,
                **descales,
            )

        return self._microseconds(attend)

    def _microseconds(self, attend: Callable[[torch.Tensor], None]) -> float:
        attend(self._caches[0])
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            for cache in self._caches:
                attend(cache)
        milliseconds = float(do_bench(graph.replay, warmup=3, rep=15, return_mode="median"))
        return round(1e3 * milliseconds / len(self._caches), 1)


if __name__ == "__main__":
    torch.set_default_device("cuda")
    for sizes in STEPS:
        line: dict[str, object] = dict(zip(("requests", "rows", "keys"), sizes, strict=True))
        for name, shape in SHAPES.items():
            step = Step(shape, *sizes)
            line[name] = {"trees": step.time_trees(), "flash": step.time_chains()}
        print(json.dumps(line))
