"""What to mask a matrix of logits with. mask.proto gives the meaning of each part."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from draftd import _dlpack, _wire
from draftd.positions import Positions

MINUS_INFINITY = {"float32": 0xFF800000, "float16": 0xFC00, "bfloat16": 0xFF80}
_SKIP = -1


class MaskJob:
    """Raises ValueError for whatever the daemon would refuse. Strides are in any one unit."""

    def __init__(
        self,
        dtype: str,
        shape: tuple[int, ...],
        strides: tuple[int, ...],
        masks: _dlpack.Tensor,
        vocab_size: int,
        mask_of_row: ArrayLike | None,
        d2t: ArrayLike | None,
    ) -> None:
        self.dtype = dtype
        self.rows, self.columns = shape
        # DLPack would not hand over an array that is read-only.
        masks = np.require(masks, requirements="W") if isinstance(masks, np.ndarray) else masks
        self._masks, masks_type = _dlpack.matrix_of(masks, "masks")
        count, words = self._masks.shape
        self._vocab_size = vocab_size
        self._map = np.arange(count) if mask_of_row is None else np.asarray(mask_of_row).ravel()
        self._d2t = None if d2t is None else np.asarray(d2t).ravel()
        if dtype not in MINUS_INFINITY or masks_type != "int32":
            raise ValueError(f"cannot mask logits of {dtype} with masks of {masks_type}")
        if self.columns == 0 or words == 0 or _overlaps(shape, strides):
            raise ValueError(f"logits of {shape} overlap, or they or the masks have no columns")
        if len(self._map) != self.rows:
            raise ValueError(f"there are masks for {len(self._map)} rows, not {self.rows}")
        if self._map.dtype.kind not in "iu" or ((self._map < _SKIP) | (self._map >= count)).any():
            raise ValueError(f"mask_of_row names a mask that is not among the {count}")
        if self._d2t is not None and (
            len(self._d2t) != self.columns or (_wire.integers(self._d2t) != self._d2t).any()
        ):
            raise ValueError(f"d2t must be {self.columns} integers of 32 bits")
        if not 0 <= vocab_size <= 32 * words or (d2t is None and vocab_size > self.columns):
            raise ValueError(
                f"{self.columns} columns and {words} words do not cover {vocab_size} tokens"
            )
        for tokens in (vocab_size, self.columns if d2t is None else 0):
            if tokens >= 8 and (words == tokens or words > max(64, tokens // 2)):
                raise ValueError(
                    f"masks of {words} integers for {tokens} tokens are not bitmasks: a mask has "
                    f"one bit for each token, so it should have {-(-tokens // 32)}"
                )

    def to_wire(self, rows: slice) -> Any:
        """For those rows, with only the masks that they use."""
        indices = self._map[rows]
        used = np.unique(indices[indices != _SKIP])
        return _wire.message("MaskJob")(
            dtype=f"DTYPE_{self.dtype}".upper(),
            rows=len(indices),
            columns=self.columns,
            vocab_size=self._vocab_size,
            mask_words=self._masks.shape[1],
            masks=self._masks[used].tobytes(),
            mask_of_row=_wire.column(np.where(indices == _SKIP, _SKIP, used.searchsorted(indices))),
            d2t=b"" if self._d2t is None else _wire.column(self._d2t),
        )

    def banned(self) -> NDArray[np.bool_]:
        """For each logit, whether it becomes -inf."""
        tokens = self._vocab_size or 32 * self._masks.shape[1]
        masked = self._map != _SKIP
        bits = np.unpackbits(
            np.ascontiguousarray(self._masks[self._map[masked]]).view(np.uint8),
            axis=1,
            count=tokens,
            bitorder="little",
        )
        banned = np.zeros((self.rows, self.columns), np.bool_)
        if self._d2t is None:
            banned[masked, :tokens] = bits[:, : self.columns] == 0
            banned[masked, tokens:] = True
        else:
            wanted = np.arange(self.columns) + self._d2t.astype(np.int64)
            banned[masked] = (
                (bits.take(wanted, axis=1, mode="clip") == 0) | (wanted < 0) | (wanted >= tokens)
            )
        return banned


class PositionsJob:
    """As MaskJob, with masks that only the daemon has. It checks what is left to check."""

    def __init__(
        self,
        dtype: str,
        shape: tuple[int, ...],
        positions: Positions,
        vocab_size: int,
        d2t: ArrayLike | None,
    ) -> None:
        self.rows, self.columns = shape
        if dtype not in MINUS_INFINITY or self.columns == 0 or self.rows != len(positions):
            raise ValueError(f"cannot mask {shape} logits of {dtype} at {len(positions)} positions")
        self._positions = positions
        self._fields = {
            "dtype": f"DTYPE_{dtype}".upper(),
            "columns": self.columns,
            "vocab_size": vocab_size,
            "d2t": b"" if d2t is None else _wire.column(d2t),
        }

    def to_wire(self, rows: slice) -> Any:
        count = len(range(self.rows)[rows])
        return _wire.message("MaskJob")(
            rows=count, positions=self._positions.to_wire(rows), **self._fields
        )


def make_job(
    dtype: str,
    shape: tuple[int, ...],
    strides: tuple[int, ...],
    masks: _dlpack.Tensor | Positions,
    vocab_size: int,
    mask_of_row: ArrayLike | None,
    d2t: ArrayLike | None,
) -> MaskJob | PositionsJob:
    if not isinstance(masks, Positions):
        return MaskJob(dtype, shape, strides, masks, vocab_size, mask_of_row, d2t)
    if mask_of_row is not None or _overlaps(shape, strides):
        raise ValueError("positions take no mask_of_row, and no logits that overlap")
    return PositionsJob(dtype, shape, masks, vocab_size, d2t)


def _overlaps(shape: tuple[int, ...], strides: tuple[int, ...]) -> bool:
    reach = 0
    for stride, size in sorted(zip(map(abs, strides), shape, strict=True)):
        if size > 1 and stride <= reach:
            return True
        reach += stride * (size - 1)
    return False
