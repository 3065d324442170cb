"""The GPU's part in the relay: two kernels, and a stream's writes and waits on pinned memory."""

import ctypes
from typing import Any

import torch
import triton
import triton.language as tl

_driver = ctypes.CDLL("libcuda.so.1")
_ARGUMENTS = (ctypes.c_void_p, ctypes.c_uint64, ctypes.c_uint32, ctypes.c_uint)
_write_value = _driver.cuStreamWriteValue32_v2
_wait_value = _driver.cuStreamWaitValue32_v2
_write_value.argtypes = _wait_value.argtypes = _ARGUMENTS


def signal(stream: torch.cuda.Stream, address: int, number: int) -> None:
    _queue(_write_value, stream, address, number)


def wait(stream: torch.cuda.Stream, address: int, number: int) -> None:
    """Until the word there has reached `number`. A stream that waits so leaves the GPU to others.
    A kernel that spun would hold it."""
    _queue(_wait_value, stream, address, number)


def _queue(call: Any, stream: torch.cuda.Stream, address: int, number: int) -> None:
    if status := call(stream.cuda_stream, address, number, 0):
        raise RuntimeError(f"{call.__name__} failed with CUDA error {status}")


# Neither is specialised on what changes from step to step, so each is compiled once.
@triton.jit(do_not_specialize_on_alignment=["slots"])  # type: ignore[untyped-decorator]
def post_tails(
    slots: tl.tensor,
    lengths: tl.tensor,
    histories: tl.tensor,
    tails: tl.tensor,
    history_stride: tl.constexpr,
    columns: tl.constexpr,
    block: tl.constexpr,
) -> None:
    row, column = tl.program_id(0), tl.arange(0, block)
    slot = tl.load(slots + row).to(tl.int64)
    length = tl.load(lengths + slot)
    place = tl.maximum(length - columns + column, 0)
    token = tl.load(histories + slot * history_stride + place, column < columns)
    tl.store(tails + row * columns + column, tl.where(column == 0, length, token), column < columns)


@triton.jit(do_not_specialize=["count"])  # type: ignore[untyped-decorator]
def fetch_drafts(
    host_drafts: tl.tensor,
    host_chances: tl.tensor,
    host_parents: tl.tensor,
    drafts: tl.tensor,
    chances: tl.tensor,
    parents: tl.tensor,
    count: tl.tensor,
    block: tl.constexpr,
) -> None:
    at = tl.program_id(0) * block + tl.arange(0, block)
    tokens = tl.load(host_drafts + at, at < count, volatile=True)
    values = tl.load(host_chances + at, at < count, volatile=True)
    tl.store(parents + at, tl.load(host_parents + at, at < count, volatile=True), at < count)
    tl.store(drafts + at, tokens, at < count)
    tl.store(chances + at, values, at < count)
