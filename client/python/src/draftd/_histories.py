"""The client's copy of each request's tokens, from which a lost request is opened again."""

import numpy as np

from draftd._wire import Int32s, Int64s

_TAIL = 1024


def _ranges(starts: Int64s, counts: Int32s | Int64s) -> Int64s:
    """The runs start, start + 1, ... of each count, end to end."""
    ends = counts.cumsum()
    indices: Int64s = (starts - ends + counts).repeat(counts)
    indices += np.arange(len(indices))
    return indices


class Histories:
    """Each slot's newest tokens are a row of one matrix, so a batch is appended with no loop."""

    def __init__(self) -> None:
        self.lengths = np.zeros(0, np.int64)
        self._heads: list[bytearray] = []
        self._head_lengths = np.zeros(0, np.int64)
        self._tails = np.zeros(0, np.int32)

    def grow(self, slots: int) -> None:
        more = slots - len(self._heads)
        self._heads += [bytearray() for _ in range(more)]
        self.lengths = np.pad(self.lengths, (0, more))
        self._head_lengths = np.pad(self._head_lengths, (0, more))
        self._tails = np.pad(self._tails, (0, more * _TAIL))

    def set(self, slot: int, tokens: bytes) -> None:
        self._heads[slot] = bytearray(tokens)
        self.lengths[slot] = self._head_lengths[slot] = len(tokens) // 4

    def truncate(self, slot: int, length: int) -> None:
        del self._heads[slot][4 * length :]
        self._head_lengths[slot] = min(length, self._head_lengths[slot])
        self.lengths[slot] = length

    def append(self, slots: Int64s, counts: Int32s, tokens: Int32s) -> None:
        """No slot may be there twice."""
        lengths = self.lengths[slots]
        filled = lengths - self._head_lengths[slots]
        full = (filled + counts > _TAIL).nonzero()[0]
        for row in full.tolist():
            self._spill(slots[row])
        if len(full) > 0 and counts.max() > _TAIL:
            for slot, part in zip(slots, np.split(tokens, counts.cumsum()[:-1]), strict=True):
                self._spill(slot, part.tobytes())
            return
        filled[full] = 0
        self._tails[_ranges(slots * _TAIL + filled, counts)] = tokens
        self.lengths[slots] = lengths + counts

    def read(self, slot: int, start: int = 0) -> bytes:
        head = self._head_lengths[slot]
        tail = self._tails[slot * _TAIL :][max(0, start - head) : self.lengths[slot] - head]
        return b"".join([memoryview(self._heads[slot])[4 * start :], tail.data])

    def read_ends(self, slots: Int64s, starts: Int64s, counts: Int64s) -> bytes:
        """The last `counts` tokens of each slot, which begin at `starts`."""
        skipped = starts - self._head_lengths[slots]
        if skipped.min() < 0:
            return b"".join(map(self.read, slots.tolist(), starts.tolist()))
        return self._tails[_ranges(slots * _TAIL + skipped, counts)].tobytes()

    def _spill(self, slot: int, more: bytes = b"") -> None:
        self._heads[slot] += self.read(slot, self._head_lengths[slot]) + more
        self.lengths[slot] = self._head_lengths[slot] = len(self._heads[slot]) // 4
