"""Times one layer's attention for trees on a Hopper GPU, beside vLLM's FlashAttention 3 for chains
of the same sizes. The heads are those of Llama 3 8B. It prints a line of JSON for each step."""

import json
from collections.abc import Callable

import torch
from triton.testing import do_bench
from vllm.vllm_flash_attn import flash_attn_varlen_func, get_scheduler_metadata

from draftd.engines.gpu.tree_attention import TreeAttention
from draftd.engines.gpu.tree_batch import TreeBatch

HEADS, CACHE_HEADS, HEAD_SIZE, PAGE, WIDTH = 32, 8, 128, 16, 32
SPLITS = 32  # What vLLM gives FlashAttention in a CUDA graph.
LAYERS = 16  # Each has a cache of its own, so that none is read from the GPU's L2.
# Requests, the rows of each, and the keys of each.
STEPS = [
    (1, 32, 1500),
    (4, 16, 1500),
    (16, 8, 1500),
    (128, 2, 1500),
    (1, 32, 16000),
    (1, 32, 100000),
    (4, 16, 25000),
]


def microseconds(attend: Callable[[torch.Tensor], object], caches: torch.Tensor) -> float:
    attend(caches[0])
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        for cache in caches:
            attend(cache)
    return round(1e3 * float(do_bench(graph.replay, return_mode="median")) / len(caches), 1)


def time_step(requests: int, rows: int, keys: int) -> dict[str, float]:
    pages = -(-keys // PAGE)
    shape = LAYERS, requests * pages, PAGE, CACHE_HEADS, 2 * HEAD_SIZE
    caches = torch.randn(shape, dtype=torch.bfloat16)
    table = torch.randperm(requests * pages, dtype=torch.int32).view(requests, pages)
    starts = torch.arange(requests + 1, dtype=torch.int32) * rows
    counts = torch.full([requests], keys, dtype=torch.int32)
    queries = torch.randn(requests * rows, HEADS, HEAD_SIZE, dtype=torch.bfloat16)
    output, scale = torch.empty_like(queries), HEAD_SIZE**-0.5

    batch = TreeBatch(128, WIDTH, queries.device)
    batch.allowed[:], batch.parents[:] = 1, torch.arange(WIDTH) // 2 - 1
    positions = torch.arange(keys - rows, keys).repeat(requests)
    batch.lay_out(torch.arange(requests), starts, starts, torch.zeros_like(counts), positions)
    attention = TreeAttention(batch)

    def trees(cache: torch.Tensor) -> None:
        layer = queries, output, cache.transpose(1, 2)
        attention.bind(*layer, table, starts, counts, scale)(*layer)

    common = {"cu_seqlens_q": starts, "causal": True, "num_splits": SPLITS}
    schedule = get_scheduler_metadata(
        requests, rows, keys, HEADS, CACHE_HEADS, HEAD_SIZE, counts, page_size=PAGE, **common
    )

    def chains(cache: torch.Tensor) -> None:
        flash_attn_varlen_func(
            queries,
            *cache.chunk(2, -1),
            out=output,
            max_seqlen_q=rows,
            max_seqlen_k=keys,
            seqused_k=counts,
            block_table=table,
            scheduler_metadata=schedule,
            fa_version=3,
            **common,
        )

    return {"trees_us": microseconds(trees, caches), "flash_us": microseconds(chains, caches)}


if __name__ == "__main__":
    torch.set_default_device("cuda")
    for step in STEPS:
        print(
            json.dumps(
                dict(zip(("requests", "rows", "keys"), step, strict=True)) | time_step(*step)
            )
        )
