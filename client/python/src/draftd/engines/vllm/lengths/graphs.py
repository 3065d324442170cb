"""What vLLM's warm-up spends on the longest draft, though most steps have shorter ones."""

import contextlib
from collections.abc import Callable, Sequence
from typing import Any

from vllm.config import CUDAGraphMode

from draftd.engines.common.boundary import wrapped
from draftd.engines.vllm.plan import own_plan


def add_graphs_for_short_drafts(manager: Any, lengths: Sequence[int]) -> None:
    """vLLM captures each graph of adaptive verification for the longest draft. So even a step with
    no drafts would run attention on wide tiles, or in the kernels for trees. This adds a set of
    graphs for each of the descending `lengths`, and vLLM takes the shortest that fits."""
    from vllm.v1.worker.gpu.cudagraph_utils import CudaGraphManager

    to_capture = manager._capture_descs.get(CUDAGraphMode.FULL)
    if not (to_capture and manager.varlen_decode):
        return
    for length in lengths:
        if length + 1 >= min(graph.max_query_len or 0 for graph in to_capture):
            continue
        shorter = CudaGraphManager(
            manager.vllm_config,
            manager.device,
            CUDAGraphMode.FULL_DECODE_ONLY,
            decode_query_lens={length + 1: manager.max_num_reqs},
            varlen_decode=True,
        )
        to_capture += shorter._capture_descs[CUDAGraphMode.FULL]
        for key, graphs in shorter._candidates.items():
            manager._candidates[key] = [*graphs, *manager._candidates.get(key, ())]
    # The smaller ones then fit into the memory of the larger.
    to_capture.sort(key=lambda graph: graph.num_tokens, reverse=True)


def warm_up_within_ceilings(config: Any) -> contextlib.AbstractContextManager[None]:
    """vLLM warms up with the longest draft for a full batch, and keeps the memory that this took
    out of its cache. Meanwhile it takes only as many rows of logits as a real step can have."""
    from vllm.v1.worker.gpu import warmup

    plan, most_requests = own_plan(config.speculative_config), config.scheduler_config.max_num_seqs
    ceilings = plan.ceiling_by_batch(most_requests)
    rows = max(batch * (ceiling + 1) for batch, ceiling in enumerate(ceilings))
    width = config.num_speculative_tokens

    def cap(usual: Callable[..., int], runner: Any, requests: int, tokens: int) -> int:
        enough = -(-rows // (width + 1)) if tokens > width else requests
        return usual(runner, min(requests, enough), tokens)

    return wrapped(warmup, "_cap_num_warmup_reqs", cap)
