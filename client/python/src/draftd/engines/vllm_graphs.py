"""More CUDA graphs for vLLM's adaptive verification, so that short drafts do not pay for long ones.

vLLM captures each of those graphs for the longest draft. So even a step that has no drafts would
run attention on wide tiles, or in the kernels for trees.
"""

from typing import Any

from vllm.config import CUDAGraphMode
from vllm.v1.worker.gpu.cudagraph_utils import CudaGraphManager

from draftd.engines.versions import require_hooks

_HOOKS = {
    "vllm.v1.worker.gpu.cudagraph_utils:CudaGraphManager": "decode_query_lens varlen_decode",
    "vllm.v1.worker.gpu.cudagraph_utils:BatchExecutionDescriptor": "num_tokens max_query_len",
}


def add_graphs_for_short_drafts(runner: Any, trees: bool) -> None:
    """Call it before the graphs are captured."""
    require_hooks("vllm", _HOOKS)
    manager = runner.cudagraph_manager
    to_capture = manager._capture_descs.get(CUDAGraphMode.FULL)
    if not (to_capture and manager.varlen_decode):
        return
    # The longest draft of each set. vLLM takes the first that fits, which is the last here. The
    # kernels for trees take the same time in any graph.
    for length in (0,) if trees else (8, 0):
        if length + 1 >= min(graph.max_query_len or 0 for graph in to_capture):
            continue
        shorter = CudaGraphManager(
            runner.vllm_config,
            runner.device,
            CUDAGraphMode.FULL_DECODE_ONLY,
            decode_query_lens={length + 1: runner.max_num_reqs},
            varlen_decode=True,
        )
        to_capture += shorter._capture_descs[CUDAGraphMode.FULL]
        for key, graphs in shorter._candidates.items():
            manager._candidates[key][:0] = graphs
    # The smaller ones then fit into the memory of the larger.
    to_capture.sort(key=lambda graph: graph.num_tokens, reverse=True)
