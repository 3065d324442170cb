"""Times vLLM's forward pass at start-up, to learn what a draft token costs on this engine."""

import math
import time
from typing import Any
from unittest import mock

import torch
from vllm.distributed.parallel_state import get_tp_group

from draftd._log import logger
from draftd._native import StepCosts
from draftd.engines.vllm.plan import even_lengths

# Once a step takes this many times as long as the smallest, its cost grows in a straight line.
_ENOUGH = 4
_CONTEXT_TOKENS = 2048


def measure_costs(runner: Any) -> StepCosts:
    """Every rank must call it, and all get the same result."""
    graph_sizes = _graph_sizes(runner)
    timings: dict[int, float] = {}
    for requests, each in _shapes(runner, graph_sizes):
        timings[requests * each] = seconds = _time(runner, requests, each, context=0)
        if seconds > _ENOUGH * min(timings.values()):
            break
    requests = min(runner.max_num_reqs, 16)
    each = min(even_lengths(runner.vllm_config)) + 1
    context = min(_CONTEXT_TOKENS, runner.max_model_len - each)
    reading = _time(runner, requests, each, context) - _time(runner, requests, each, 0)
    shown = ", ".join(f"{1e3 * seconds:.1f} ms for {size}" for size, seconds in timings.items())
    logger.info("draftd: by its tokens, a step takes %s", shown)
    return StepCosts(
        timings, runner.max_num_tokens, max(reading, 0) / (requests * context), graph_sizes
    )


def _graph_sizes(runner: Any) -> list[int]:
    """The token counts of the CUDA graphs that decode steps run in."""
    config = runner.vllm_config
    if not config.compilation_config.cudagraph_mode.has_full_cudagraphs():
        return []
    if runner.adaptive_verification is not None:
        return list(config.get_varlen_decode_cudagraph_token_sizes(runner.decode_query_len))
    # Each length has graphs of its own, so only their limit is the same for all.
    return list(range(1, config.compilation_config.max_cudagraph_capture_size + 1))


def _shapes(runner: Any, graph_sizes: list[int]) -> list[tuple[int, int]]:
    """Requests and the tokens of each, for two sizes in each doubling, and the largest graph. With
    adaptive verification it is every graph: matrix products go up in cost by steps, and a step's
    total can be set just below one."""
    shapes = {}
    for length, most in even_lengths(runner.vllm_config).items():
        for requests in (1 << power for power in range(most.bit_length())):
            tokens = requests * (length + 1)
            if tokens <= runner.max_num_tokens and length < runner.max_model_len:
                shapes[tokens] = requests, length + 1
    largest = max(graph_sizes, default=0)
    by_group = {(int(2 * math.log2(size)), size > largest): size for size in sorted(shapes)}
    if runner.adaptive_verification is None or not graph_sizes:
        return [shapes[size] for size in by_group.values()]
    in_graphs = [_with_shortest_drafts(runner, size) for size in graph_sizes]
    beyond = [shapes[size] for size in by_group.values() if size > largest]
    return [*filter(None, in_graphs), *beyond]


def _with_shortest_drafts(runner: Any, tokens: int) -> tuple[int, int] | None:
    """Every request has a draft, if there is room for one."""
    for each in range(min(2, tokens), min(runner.decode_query_len, runner.max_model_len) + 1):
        if tokens % each == 0 and tokens // each <= runner.max_num_reqs:
            return tokens // each, each
    return None


@torch.inference_mode()
def _time(runner: Any, requests: int, each: int, context: int) -> float:
    # An accelerator runs behind its host, so only several steps in a row show its own pace.
    in_a_row = 1 if runner.device.type == "cpu" else 4
    trials = []
    # A dummy run gives each request this many tokens.
    with mock.patch.object(runner, "decode_query_len", each):
        for _ in range(3):
            start = time.perf_counter()
            for _ in range(in_a_row):
                hidden, _ = runner._dummy_run(
                    requests * each,
                    uniform_decode=True,
                    context_len=context,
                    skip_eplb=True,
                    randomize_inputs=True,
                )
                runner.model.compute_logits(hidden)
            torch.accelerator.synchronize()
            trials.append((time.perf_counter() - start) / in_a_row)
    return float(get_tp_group().broadcast_object(min(trials), src=0))
