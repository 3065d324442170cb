"""Masking logits where they lie, for an engine on the daemon's GPU. It needs PyTorch."""

import contextlib
import ctypes
import time
import uuid
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch.utils.dlpack import from_dlpack

from draftd import _dlpack
from draftd._mask_job import MaskJob
from draftd._mask_streams import InPlaceStream
from draftd.connection import Connection, DraftdError, connect
from draftd.masker import Masked
from draftd.positions import Positions


class _Buffer:
    """A tensor's memory. PyTorch carves tensors out of larger allocations, and IPC shares those."""

    def __init__(self, tensor: torch.Tensor) -> None:
        if not tensor.is_cuda or not tensor.is_contiguous():
            raise ValueError("a buffer must be a contiguous tensor on a GPU")
        self.tensor = tensor
        driver = ctypes.CDLL("libcuda.so.1")
        base, handle = ctypes.c_uint64(), ctypes.create_string_buffer(64)
        with torch.cuda.device(tensor.device):
            error = driver.cuMemGetAddressRange_v2(
                ctypes.byref(base), None, ctypes.c_uint64(tensor.data_ptr())
            ) or driver.cuIpcGetMemHandle(handle, base)
        if error != 0:
            raise ValueError(
                f"CUDA cannot share the buffer (error {error}); is it in an expandable segment?"
            )
        self.base, self.handle = base.value, handle.raw

    def holds(self, part: torch.Tensor) -> bool:
        last = sum(
            (size - 1) * stride for size, stride in zip(part.shape, part.stride(), strict=True)
        )
        offset = part.data_ptr() - self.tensor.data_ptr()
        return 0 <= offset <= self.tensor.nbytes - (last + 1) * part.element_size()


class InPlaceMasker:
    """It fails closed: every row of a result is masked, and nothing else will write to it.

    `buffers` are the DLPack tensors that logits will be put in. With two, one is left while a
    stalled daemon holds the other. While the daemon is stalled or gone, calls do not wait for it.
    They mask in this process or, without `fall_back`, raise DraftdError. Not thread-safe.
    """

    def __init__(
        self,
        connection: Connection | str | None,
        buffers: Sequence[Any],
        *,
        timeout: float = 1.0,
        fall_back: bool = True,
    ) -> None:
        connection = connect(connection)
        if not connection.address.startswith("unix:") or not buffers:
            raise ValueError("masking in place needs a Unix socket, and a buffer")
        self.timeout = timeout
        self.fall_back = fall_back
        self._buffers = [_Buffer(from_dlpack(buffer)) for buffer in buffers]
        self._device = self._buffers[0].tensor.device
        self._ready = torch.cuda.Event(interprocess=True)
        self._ready.record(torch.cuda.current_stream(self._device))
        registration = {
            "gpu_uuid": uuid.UUID(str(torch.cuda.get_device_properties(self._device).uuid)).bytes,
            "ready_event": self._ready.ipc_handle(),
            "buffers": [buffer.handle for buffer in self._buffers],
        }
        self._stream = InPlaceStream(connection, registration)
        with contextlib.suppress(DraftdError):  # Each call says why the daemon did not take it.
            self._stream.prepare(time.monotonic() + connection.timeout)

    def is_free(self, buffer: Any) -> bool:
        """False while the daemon may still write to it. Until then, do not use it or let it go."""
        return not self._stream.may_be_written(self._index_of(from_dlpack(buffer)))

    def mask(
        self,
        logits: Any,
        masks: _dlpack.Tensor | Positions,
        *,
        vocab_size: int = 0,
        mask_of_row: ArrayLike | None = None,
        d2t: ArrayLike | None = None,
    ) -> Masked[torch.Tensor]:
        """Masks part of a free buffer, after the work in the current stream, and waits.

        The masks are on the host. The timeout must allow for the stream's work. Sample from the
        result's logits: if the daemon may still write to the caller's, they are a copy. With
        positions there are no masks here to fall back on.
        """
        tensor = from_dlpack(logits)
        matrix = tensor[None] if tensor.ndim == 1 else tensor
        dtype = str(tensor.dtype).removeprefix("torch.")
        job = MaskJob(
            dtype, tuple(matrix.shape), matrix.stride(), masks, vocab_size, mask_of_row, d2t
        )
        index = self._index_of(matrix)
        if self._stream.may_be_written(index):
            raise DraftdError("FAILED_PRECONDITION", "the daemon may still write to this buffer")
        self._ready.record(torch.cuda.current_stream(self._device))
        call = {
            "job": job.to_wire(slice(None)),
            "buffer": index,
            "offset": matrix.data_ptr() - self._buffers[index].base,
            "row_stride": matrix.stride(0),
            "column_stride": matrix.stride(1),
        }
        try:
            reply = self._stream.call(call, time.monotonic() + self.timeout)
        except DraftdError as error:
            if not (self.fall_back and job.positions is None):
                raise
            # The daemon writes only what masking writes, so a copy made at any moment masks alike.
            tensor = tensor.clone() if self._stream.may_be_written(index) else tensor
            # Zeros that are masked on the host show which logits are banned.
            zeros = np.zeros(matrix.shape, f"u{matrix.element_size()}")
            empty_rows = job.apply(zeros)
            banned = torch.from_numpy(zeros != 0).to(self._device)
            tensor.masked_fill_(banned.view(tensor.shape), -np.inf)
            return Masked(tensor, empty_rows, error)
        return Masked(tensor, np.frombuffer(reply.empty_rows, np.int32), None)

    def _index_of(self, part: torch.Tensor) -> int:
        for index, buffer in enumerate(self._buffers):
            if buffer.holds(part):
                return index
        raise ValueError("the logits do not lie inside a registered buffer")
