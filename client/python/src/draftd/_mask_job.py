"""What to mask a matrix of logits with. mask.proto gives the meaning of each part."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from draftd import _dlpack, _native, _wire
from draftd.positions import Positions


class MaskJob:
    """Raises ValueError for what the daemon would refuse, by the daemon's own checks. Strides are
    in elements. With positions only the daemon has the masks, so there is nothing to fall back on.
    """

    def __init__(
        self,
        dtype: str,
        shape: tuple[int, ...],
        strides: tuple[int, ...],
        masks: _dlpack.Tensor | Positions,
        vocab_size: int,
        mask_of_row: ArrayLike | None,
        d2t: ArrayLike | None,
    ) -> None:
        self.rows, self.columns = shape
        self.positions = masks if isinstance(masks, Positions) else None
        offsets = _exactly(d2t, "d2t")
        self._fields = {
            "dtype": f"DTYPE_{dtype}".upper(),
            "columns": self.columns,
            "vocab_size": vocab_size,
            "d2t": b"" if offsets is None else offsets.tobytes(),
        }
        words = layout = None
        if not isinstance(masks, Positions):
            # DLPack would not hand over an array that is read-only.
            masks = np.require(masks, requirements="W") if isinstance(masks, np.ndarray) else masks
            words, words_type = _dlpack.matrix_of(masks, "masks")
            words = np.require(words, requirements=["C", "A"])
            count, width = words.shape
            layout, self._fields["mask_words"] = (words_type, count, width, width, 1), width
        elif mask_of_row is not None or len(masks) != self.rows:
            raise ValueError(f"{self.rows} rows need as many positions, and no mask_of_row")
        logits = dtype, self.rows, self.columns, strides[0], strides[1]
        row_map = _exactly(mask_of_row, "mask_of_row")
        self._core = _native.MaskJob(logits, layout, words, vocab_size, row_map, offsets)

    def to_wire(self, rows: slice) -> Any:
        """For those rows, with only the masks that they use."""
        part = range(self.rows)[rows]
        job = _wire.message("MaskJob")(rows=len(part), **self._fields)
        if self.positions is None:
            job.masks, job.mask_of_row = self._core.used_masks(part.start, len(part))
        else:
            job.positions.CopyFrom(self.positions.to_wire(rows))
        return job

    def apply(self, bits: NDArray[Any]) -> _wire.Int32s:
        """Masks logits on the host, in place, and returns the rows with nothing allowed."""
        dense = np.require(bits, requirements=["C", "A"])
        has_allowed = np.frombuffer(self._core.apply(dense), np.bool_)
        if dense is not bits:
            bits[...] = dense
        return np.flatnonzero(~has_allowed).astype(np.int32)


def _exactly(values: ArrayLike | None, name: str) -> _wire.Int32s | None:
    """`_wire.integers` would turn a value that does not fit into -1, which means something here."""
    if values is None:
        return None
    array = np.asarray(values).ravel()
    if (array.size > 0 and array.dtype.kind not in "iu") or (array.astype(np.int32) != array).any():
        raise ValueError(f"{name} must be integers of 32 bits")
    return array.astype(np.int32)
