"""The drafts of one step."""

import enum
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from draftd import _wire
from draftd._wire import Int32s

FORECAST_TOKENS = 8  # The most that the daemon takes in one forecast.

_T = TypeVar("_T", bound=np.generic)
_DraftResults = _wire.message("DraftResults")


class Source(enum.IntEnum):
    NONE = 0
    NOT_READY = 1
    HINT = 2
    PROMPT = 3
    OUTPUT = 4
    CORPUS = 5
    GRAMMAR = 6
    FORECAST = 7


class _Columns(NamedTuple):
    """Those of a DraftResults, in the order in which the core gives them."""

    counts: bytes
    match_lengths: bytes
    sources: bytes
    tokens: bytes
    parents: bytes
    probabilities: bytes
    dead_ends: bytes
    mask_counts: bytes
    mask_words: bytes
    masks: bytes


class Drafts:
    """Read-only columns. `drafts[row]` is one row's tokens.

    `counts`, `match_lengths` and `sources` have a value for each row. `tokens`, `parents` and
    `probabilities` have one for each token, with the rows end to end.
    """

    def __init__(self, wire: Any, rows: int) -> None:
        """From a DraftResults. Raises ValueError if it does not fit the step."""
        self._read(wire)
        # As unsigned numbers, so that a negative count cannot make up for another.
        if len(self.counts) != rows or self.counts.view(np.uint32).sum() != len(self.tokens):
            raise ValueError("the columns of the daemon's reply do not fit the step")

    @classmethod
    def _from_core(cls, columns: tuple[bytes, ...]) -> "Drafts":
        """The core has checked them."""
        drafts = cls.__new__(cls)
        drafts._read(_Columns._make(columns))
        return drafts

    def _read(self, wire: Any) -> None:
        self._wire = wire
        self.counts: Int32s = np.frombuffer(wire.counts, np.int32)
        self.tokens: Int32s = np.frombuffer(wire.tokens, np.int32)

    @classmethod
    def empty(cls, rows: int) -> "Drafts":
        zeros = bytes(4 * rows)
        return cls(_DraftResults(counts=zeros, match_lengths=zeros, sources=zeros), rows)

    @cached_property
    def match_lengths(self) -> Int32s:
        return np.frombuffer(self._wire.match_lengths, np.int32)

    @cached_property
    def sources(self) -> Int32s:
        """The Source of each draft's first token."""
        return np.frombuffer(self._wire.sources, np.int32)

    @cached_property
    def parents(self) -> Int32s:
        """An index within the token's own draft, or -1 for the history."""
        if len(sent := self._wire.parents) == self.tokens.nbytes:
            return np.frombuffer(sent, np.int32)
        starts = (self._ends - self.counts).repeat(self.counts)
        return (np.arange(len(self.tokens)) - starts - 1).astype(np.int32)

    @cached_property
    def probabilities(self) -> NDArray[np.float32]:
        """That the token and its ancestors are accepted. 0 under the exact policies."""
        return np.frombuffer(self._wire.probabilities or bytes(self.tokens.nbytes), np.float32)

    @cached_property
    def dead_ends(self) -> Int32s:
        """The rows whose draft leads to a mask that allows nothing."""
        return np.frombuffer(self._wire.dead_ends, np.int32)

    def masks(self, row: int) -> Int32s | None:
        """After `want_masks`: a mask for what may follow the history, each provisional token and
        each token of the draft. None unless the request's grammar is in use."""
        counts = np.frombuffer(self._wire.mask_counts, np.int32)
        if len(counts) == 0 or counts[row] == 0:
            return None
        sizes = counts * np.frombuffer(self._wire.mask_words, np.int32)
        words = np.frombuffer(self._wire.masks, np.int32, sizes[row], 4 * int(sizes[:row].sum()))
        return words.reshape(counts[row], -1)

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
