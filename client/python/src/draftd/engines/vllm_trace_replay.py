"""vLLM's trace replay for trees. It makes a request give its trace_decode_token_ids."""

from typing import Any

import torch
import triton
import triton.language as tl

_ROWS_AT_ONCE = 128


def replay_traces(
    replay: Any, samples: torch.Tensor, slot_of_row: torch.Tensor, positions: torch.Tensor
) -> None:
    """Overwrites the token that was sampled at each node with the recorded one for its depth.
    `replay` is vLLM's TraceReplayState."""
    traces = replay.trace_token_ids.gpu
    _replay[(-(-len(samples) // _ROWS_AT_ONCE),)](
        samples,
        slot_of_row,
        positions,
        replay.req_states.prompt_len.gpu,
        replay.trace_len.gpu,
        traces,
        traces.stride(0),
        len(samples),
        _ROWS_AT_ONCE,
    )


@triton.jit(  # type: ignore[untyped-decorator]
    do_not_specialize=["rows"],
    do_not_specialize_on_alignment=["samples", "slot_of_row", "positions"],
)
def _replay(
    samples: tl.tensor,
    slot_of_row: tl.tensor,
    positions: tl.tensor,
    prompt_lengths: tl.tensor,
    trace_lengths: tl.tensor,
    traces: tl.tensor,
    trace_stride: tl.tensor,
    rows: tl.tensor,
    block: tl.constexpr,
) -> None:
    row = tl.program_id(0) * block + tl.arange(0, block)
    real = row < rows
    slot = tl.load(slot_of_row + row, real, 0).to(tl.int64)
    index = tl.load(positions + row, real, 0) + 1 - tl.load(prompt_lengths + slot)
    recorded = real & (index >= 0) & (index < tl.load(trace_lengths + slot))
    tl.store(samples + row, tl.load(traces + slot * trace_stride + index, recorded), recorded)
