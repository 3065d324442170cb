"""The engine's requests, and what the daemon must be told to catch up with them."""

import itertools
import random
import time
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from draftd._histories import Histories
from draftd._wire import Int32s, Int64s
from draftd.options import Recovery
from draftd.stats import Stats

# The slot of every unknown id. It is never open.
_NOBODY = 0
_NOT_OPEN = -1
_CLOSES_PER_STEP = 4096
_EMPTY_LOOKUP = (b"", np.zeros(0, np.int64), True)
_FINAL_CODES = ("INVALID_ARGUMENT", "FAILED_PRECONDITION", "PERMISSION_DENIED")


@dataclass
class _Request:
    settings: Any  # An Open with no id or tokens.
    prompt_length: int
    opened_before: bool = False
    refusals: int = 0
    closed: bool = False


class _Batch(NamedTuple):
    slots: Int64s
    counts: bytes
    tokens: bytes
    sent: bool = False


class Requests:
    """A step is taken to have been applied once it is written. Whatever proves otherwise has one
    cure: the request is opened again under a new id on the wire, and its old id is closed.

    All that is queued belongs to a request that the daemon was sent, and none is sent while the
    daemon is away. So nothing grows without bound.
    """

    def __init__(self, recovery: Recovery, stats: Stats) -> None:
        self._histories = Histories()
        self._recovery = recovery
        self._stats = stats
        self._random = random.Random()  # Engines seed the shared one, alike on every replica.
        self._slots: dict[int, int] = {}
        self._requests: dict[int, _Request] = {}  # By slot.
        self._free: list[int] = []
        self._last_lookup = _EMPTY_LOOKUP
        self._next_wire_id = itertools.count(1)
        self._truncations: dict[int, int] = {}
        self._closing: list[int] = []  # Slots that are kept until their last tokens have gone.
        self._closes: list[int] = []  # Wire ids.
        # The last append. Most steps send just that, so it is stored only once it is on its way.
        self._batch: _Batch | None = None
        self._behind = False  # Whether any stored token may be unsent.
        # By slot.
        self.wire_ids = np.zeros(1, np.uint64)
        self.drafted = np.zeros(1, np.int32)
        self._sent = np.full(1, _NOT_OPEN, np.int64)
        self._open_after = np.full(1, np.inf)
        self._grow()

    def open(self, id: int, settings: Any, tokens: Int32s, output_length: int) -> None:
        self.close(id)
        if not self._free:
            self._grow()
        slot = self._slots[id] = self._free.pop()
        self._requests[slot] = _Request(settings, len(tokens) - output_length)
        self._histories.set(slot, tokens.tobytes())
        self._open_after[slot] = self.drafted[slot] = 0

    def close(self, id: int) -> None:
        self.store_batch()
        self._last_lookup = _EMPTY_LOOKUP
        if (slot := self._slots.pop(id, _NOBODY)) == _NOBODY:
            return
        self._requests[slot].closed = True
        if self._sent[slot] == _NOT_OPEN:
            self._release(slot)
        else:
            self._closing.append(slot)

    def truncate(self, id: int, length: int) -> None:
        self.store_batch()
        slot = self._slots.get(id, _NOBODY)
        if slot == _NOBODY or not 0 <= length <= self._histories.lengths[slot]:
            raise ValueError(f"request {id} is not open, or cannot be cut to {length} tokens")
        self._histories.truncate(slot, length)
        self._requests[slot].prompt_length = min(length, self._requests[slot].prompt_length)
        if length < self._sent[slot]:
            self._sent[slot] = self._truncations[slot] = length

    def lookup(self, ids: Int64s) -> tuple[Int64s, bool]:
        """Their slots, and whether all are known. Most steps have the ids of the last."""
        if (key := ids.tobytes()) != self._last_lookup[0]:
            listed = ids.tolist()
            if len(set(listed)) != len(listed):
                raise ValueError("a request is in the batch twice")
            slots = [self._slots.get(id, _NOBODY) for id in listed]
            self._last_lookup = (key, np.array(slots, np.int64), _NOBODY not in slots)
        return self._last_lookup[1:]

    def append(self, ids: Int64s, counts: Int32s, tokens: Int32s) -> None:
        slots, all_known = self.lookup(ids)
        if not all_known:
            known = slots != _NOBODY
            self._stats.row_errors += len(slots) - int(known.sum())
            slots, counts, tokens = slots[known], counts[known], tokens[known.repeat(counts)]
        self.store_batch()
        self._batch = _Batch(slots, counts.tobytes(), tokens.tobytes())

    def store_batch(self) -> None:
        if (batch := self._batch) is None:
            return
        slots, counts, self._batch = batch.slots, np.frombuffer(batch.counts, np.int32), None
        self._histories.append(slots, counts, np.frombuffer(batch.tokens, np.int32))
        if batch.sent:
            self._sent[slots] += counts
        self._behind = not batch.sent
        accepted = np.minimum(counts, self.drafted[slots] + 1)
        self._stats.accepted_tokens += int(accepted.sum() - np.count_nonzero(accepted))
        self.drafted[slots] = 0

    def lengths(self, ids: Int64s) -> Int64s:
        self.store_batch()
        return self._histories.lengths[self.lookup(ids)[0]]

    def write(self, step: Any, slots: Int64s) -> None:
        """Writes every change, and the ids of the drafts. One that is not open gets wire id 0."""
        if self._batch is not None and self._batch.sent:
            self.store_batch()
        wire_ids = self.wire_ids[slots]
        all_open = np.count_nonzero(wire_ids) == len(slots)
        batch = self._batch
        if batch is not None and batch.slots is slots and all_open and not self._behind:
            appends = step.appends
            appends.ids = step.drafts.ids = wire_ids.tobytes()
            appends.offsets = self._sent[slots].astype(np.int32).tobytes()
            appends.counts, appends.tokens = batch.counts, batch.tokens
            self._batch = _Batch(slots, batch.counts, batch.tokens, sent=True)
        else:
            self.store_batch()
            self._write_opens(step, slots[wire_ids == 0])
            self._write_appends(step.appends)
            step.drafts.ids = self.wire_ids[slots].tobytes()
            step.drafts.blank_id = 0
        if self._truncations:
            step.truncates.ids = self.wire_ids[list(self._truncations)].tobytes()
            step.truncates.lengths = np.array(list(self._truncations.values()), np.int32).tobytes()
            self._truncations.clear()
        for slot in self._closing:
            self._closes.append(int(self.wire_ids[slot]))
            self._release(slot)
        self._closing.clear()
        if self._closes:
            step.closes = np.array(self._closes[:_CLOSES_PER_STEP], np.uint64).tobytes()
            del self._closes[:_CLOSES_PER_STEP]

    def refuse_open(self, wire_id: int, code: str) -> None:
        """Puts off the next attempt: for good, or for twice as long as the last time."""
        for slot in (self.wire_ids == wire_id).nonzero()[0].tolist():
            request = self._requests[slot]
            delay = np.inf if code in _FINAL_CODES else 2.0 ** min(request.refusals, 8)
            request.refusals += 1
            self._lose(slot, delay)

    def lose(self, wire_id: int) -> None:
        for slot in (self.wire_ids == wire_id).nonzero()[0].tolist():
            self._lose(slot)

    def lose_all(self, step: Any) -> None:
        """For when there is no telling whether `step` was applied."""
        self._closes += np.frombuffer(step.closes, np.uint64).tolist()
        for slot in self.wire_ids.nonzero()[0].tolist():
            self._lose(slot)

    def _write_opens(self, step: Any, waiting: Int64s) -> None:
        tokens_left = self._recovery.open_tokens_per_step
        reopens_left = self._recovery.reopens_per_step
        for slot in waiting[self._open_after[waiting] <= time.monotonic()].tolist():
            request = self._requests[slot]
            if tokens_left <= 0 or (request.opened_before and reopens_left == 0):
                continue
            reopens_left -= request.opened_before
            self._stats.reopens += request.opened_before
            request.opened_before = True
            length = self._sent[slot] = int(self._histories.lengths[slot])
            tokens_left -= length + len(request.settings.hint) // 4
            step.opens.append(request.settings)
            message = step.opens[-1]
            message.id = self.wire_ids[slot] = next(self._next_wire_id)
            message.tokens = self._histories.read(slot)
            message.output_length = length - request.prompt_length

    def _write_appends(self, appends: Any) -> None:
        self._behind = False
        # As unsigned, _NOT_OPEN is past every length.
        slots = (self._sent.view(np.uint64) < self._histories.lengths.view(np.uint64)).nonzero()[0]
        if len(slots) == 0:
            return
        offsets, lengths = self._sent[slots], self._histories.lengths[slots]
        counts = lengths - offsets
        appends.ids = self.wire_ids[slots].tobytes()
        appends.offsets = offsets.astype(np.int32).tobytes()
        appends.counts = counts.astype(np.int32).tobytes()
        appends.tokens = self._histories.read_ends(slots, offsets, counts)
        self._sent[slots] = lengths

    def _lose(self, slot: int, delay: float = 0.0) -> None:
        self.store_batch()
        self._closes.append(int(self.wire_ids[slot]))
        self._truncations.pop(slot, None)
        self._sent[slot], self.wire_ids[slot] = _NOT_OPEN, 0
        delay += self._random.uniform(0, self._recovery.jitter)
        self._open_after[slot] = time.monotonic() + delay
        if self._requests[slot].closed:
            self._closing.remove(slot)
            self._release(slot)

    def _release(self, slot: int) -> None:
        del self._requests[slot]
        self._histories.set(slot, b"")
        self._sent[slot], self.wire_ids[slot], self._open_after[slot] = _NOT_OPEN, 0, np.inf
        self._free.append(slot)

    def _grow(self) -> None:
        old = len(self._sent)
        more = (0, max(old // 2, 15))
        self.wire_ids, self.drafted = np.pad(self.wire_ids, more), np.pad(self.drafted, more)
        self._sent = np.pad(self._sent, more, constant_values=_NOT_OPEN)
        self._open_after = np.pad(self._open_after, more, constant_values=np.inf)
        self._histories.grow(len(self._sent))
        self._free += reversed(range(old, len(self._sent)))
