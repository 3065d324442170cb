"""The drafts of one step."""

import enum
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from draftd._wire import Int32s

_T = TypeVar("_T", bound=np.generic)


class Source(enum.IntEnum):
    NONE = 0
    NOT_READY = 1
    HINT = 2
    PROMPT = 3
    OUTPUT = 4
    CORPUS = 5


@dataclass(frozen=True)
class Drafts:
    """Read-only columns. `drafts[row]` is one row's tokens."""

    # One for each row. A source is that of the draft's first token.
    counts: Int32s
    match_lengths: Int32s
    sources: Int32s
    # One for each token, with the rows end to end. A parent is an index within its own draft, or -1
    # for the history. A probability includes its ancestors', and is 0 under the exact policies.
    tokens: Int32s
    parents: Int32s
    probabilities: NDArray[np.float32]
    # The rows whose draft leads to a mask that allows nothing.
    dead_ends: Int32s

    @classmethod
    def empty(cls, rows: int) -> "Drafts":
        zeros, none = np.zeros(rows, np.int32), np.zeros(0, np.int32)
        return cls(zeros, zeros, zeros, none, none, np.zeros(0, np.float32), none)

    @classmethod
    def from_wire(cls, wire: Any, rows: int) -> "Drafts":
        """Raises ValueError if the columns do not fit together."""
        counts, tokens = np.frombuffer(wire.counts, np.int32), np.frombuffer(wire.tokens, np.int32)
        parents = np.frombuffer(wire.parents, np.int32)
        probabilities = np.frombuffer(wire.probabilities, np.float32)
        # As unsigned, so that a negative count cannot make up for another.
        if len(counts) != rows or counts.view(np.uint32).sum() != len(tokens):
            raise ValueError("the columns of the daemon's reply do not fit the step")
        if len(parents) != len(tokens) or len(probabilities) != len(tokens):
            parents = (
                np.arange(len(tokens)) - (counts.cumsum() - counts + 1).repeat(counts)
            ).astype(np.int32)
            probabilities = np.zeros(len(tokens), np.float32)
        match_lengths = np.frombuffer(wire.match_lengths, np.int32)
        sources = np.frombuffer(wire.sources, np.int32)
        return cls(
            counts,
            match_lengths,
            sources,
            tokens,
            parents,
            probabilities,
            np.frombuffer(wire.dead_ends, np.int32),
        )

    def __len__(self) -> int:
        return len(self.counts)

    def __getitem__(self, row: int) -> Int32s:
        return self.tokens[self.span(row)]

    def span(self, row: int) -> slice:
        """Where a row lies in the columns of tokens."""
        return slice(self._ends[row] - self.counts[row], self._ends[row])

    def padded(self, column: NDArray[_T], width: int, fill: float) -> NDArray[_T]:
        """A column of tokens as a matrix with a row for each draft. None may be past `width`."""
        matrix = np.full((len(self), width), fill, column.dtype)
        matrix[np.arange(width) < self.counts[:, None]] = column
        return matrix

    @cached_property
    def _ends(self) -> NDArray[np.int64]:
        return self.counts.cumsum()
