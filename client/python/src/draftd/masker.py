"""Masking logits that are on the host, by streaming them through the daemon."""

import time
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from draftd import _dlpack, _wire
from draftd._mask_job import MaskJob
from draftd._mask_streams import Stream, read_reply
from draftd.connection import Connection, DraftdError, connect
from draftd.positions import Positions

_T = TypeVar("_T", bound=_dlpack.Tensor)
_CHUNK_BYTES = 1 << 20
_CHUNKS_IN_FLIGHT = 8


@dataclass(frozen=True)
class Masked(Generic[_T]):
    logits: _T  # The ones to sample from.
    empty_rows: _wire.Int32s  # Rows with nothing allowed. They must not be sampled from.
    daemon_error: DraftdError | None  # Why this process did the masking, if it did.


class Masker:
    """It fails closed: if `mask` returns, every row is masked. Not thread-safe.

    When the daemon is late or gone it masks in this process; or, without `fall_back`, raises
    DraftdError, and the logits must not be sampled from. Its connection is its own.
    """

    def __init__(
        self,
        connection: Connection | str | None = None,
        *,
        timeout: float = 1.0,
        fall_back: bool = True,
    ) -> None:
        self.timeout = timeout
        self.fall_back = fall_back
        self._connection = connect(connection)
        self._stream: Stream | None = None

    def mask(
        self,
        logits: _T,
        masks: _dlpack.Tensor | Positions,
        *,
        vocab_size: int = 0,
        mask_of_row: ArrayLike | None = None,
        d2t: ArrayLike | None = None,
    ) -> Masked[_T]:
        """In place, on any DLPack tensors. A wrong argument raises ValueError, with no change.

        With positions there are no masks here to fall back on.
        """
        bits, dtype = _dlpack.matrix_of(logits, "logits")
        strides = tuple(stride // bits.itemsize for stride in bits.strides)
        job = MaskJob(dtype, bits.shape, strides, masks, vocab_size, mask_of_row, d2t)
        try:
            return Masked(logits, self._transfer(bits, job), None)
        except BaseException as error:
            # Whatever broke the transfer off, its replies must not be taken for the next one's.
            self.close()
            if not (self.fall_back and isinstance(error, DraftdError) and job.positions is None):
                raise
            # Masking twice is masking once, so it does not matter which rows came back.
            return Masked(logits, job.apply(bits), error)

    def close(self) -> None:
        if self._stream is not None:
            self._stream.close()
            self._stream = None

    def _transfer(self, bits: NDArray[Any], job: MaskJob) -> _wire.Int32s:
        deadline = time.monotonic() + self.timeout
        if self._stream is None:
            self._stream = Stream(self._connection, "Masker/Mask", owner=self)
        step = max(1, _CHUNK_BYTES // (job.columns * bits.itemsize))
        chunks = [slice(first, first + step) for first in range(0, job.rows, step)]
        empty = np.zeros(job.rows, np.bool_)
        sent = 0
        for received, rows in enumerate(chunks):
            for ahead in chunks[sent : received + _CHUNKS_IN_FLIGHT]:
                request = _wire.message("MaskRequest")(
                    job=job.to_wire(ahead), logits=bits[ahead].tobytes()
                )
                self._stream.send(request.SerializeToString())
                sent += 1
            reply = read_reply(self._stream.receive(deadline))
            if len(masked := reply.logits) != bits[rows].nbytes:
                raise DraftdError("INTERNAL", "the daemon's reply does not fit the logits")
            bits[rows] = np.frombuffer(masked, bits.dtype).reshape(-1, job.columns)
            empty[rows][np.frombuffer(reply.empty_rows, np.int32)] = True
        return np.flatnonzero(empty).astype(np.int32)
