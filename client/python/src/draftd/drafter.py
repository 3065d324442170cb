"""Drafts for a decode loop, from a daemon that cannot hurt it."""

import random
import time
import uuid
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError
from numpy.typing import ArrayLike

from draftd import _wire
from draftd._breaker import Breaker
from draftd._log import warn
from draftd._requests import Requests
from draftd._stream import Stream
from draftd.connection import Connection, DraftdError, connect
from draftd.drafts import Drafts
from draftd.options import Options, Recovery
from draftd.stats import Stats

_StepRequest = _wire.message("StepRequest")
_StepReply = _wire.message("StepReply")
_RowError = _wire.message("RowError")
_NO_SLOTS = np.zeros(0, np.int64)
_SENDING_SECONDS = 250e-6


@dataclass
class _Flight:
    """A step that has been sent."""

    step: Any
    slots: _wire.Int64s
    deadline: float
    drafts: Drafts | None = None


class PendingDrafts:
    """A step that was submitted. Collect it before submitting the next."""

    def __init__(self, drafter: "Drafter", flight: _Flight | None, rows: int) -> None:
        self._drafter, self._flight, self._rows = drafter, flight, rows
        self._drafts: Drafts | None = None

    def result(self) -> Drafts:
        """Waits no later than the step's deadline, which began when it was submitted."""
        if self._drafts is None:
            drafts = self._drafter._collect(self._flight)
            self._drafts = Drafts.empty(self._rows) if drafts is None else drafts
        return self._drafts


class Drafter:
    """One engine's requests, which it names by integers of its own. Not thread-safe.

    Whatever the daemon does, a step returns by its deadline (in seconds), at worst with empty
    drafts. Only a wrong argument raises. At most one step is ever unanswered: while it is, later
    ones return at once, and their tokens go with the next that is sent. Requests that the daemon
    has lost are opened again.
    """

    def __init__(
        self,
        connection: Connection | str | None = None,
        options: Options | None = None,
        *,
        deadline: float = 0.005,
        recovery: Recovery | None = None,
        name: str = "python",
    ) -> None:
        self.deadline = deadline
        self.client_id = f"{name}-{uuid.uuid4().hex[:16]}"
        self.stats = Stats()
        self._connection = connect(connection)
        self._settings = (options or Options()).to_wire()
        self._recovery = recovery or Recovery()
        self._requests = Requests(self._recovery, self.stats)
        self._breaker = Breaker(self._recovery.misses)
        self._sequence = 0
        self._stream: Stream | None = None
        self._flight: _Flight | None = None
        self._connect_after = 0.0
        self._connect()

    def wait_ready(self, timeout: float) -> bool:
        """Waits until the daemon has answered all that it was sent. False if it is not there."""
        return self._ready(time.monotonic() + timeout)

    def open(
        self,
        id: int,
        tokens: ArrayLike,
        options: Options | None = None,
        *,
        output_length: int = 0,
        hint: ArrayLike = (),
    ) -> None:
        """Starts a request, in place of any with this id. It goes out with its first step.

        The last `output_length` tokens were generated. `hint` is more text to copy from.
        """
        history = _wire.integers(tokens)
        if not 0 <= output_length <= len(history):
            raise ValueError(f"output_length is {output_length}, for {len(history)} tokens")
        settings = _wire.message("Open")(hint=_wire.column(hint))
        settings.MergeFrom(self._settings if options is None else options.to_wire())
        self._requests.open(id, settings, history, output_length)

    def close(self, id: int) -> None:
        """Ends a request, if it is open. That goes out with the next step."""
        self._requests.close(id)

    def truncate(self, id: int, length: int) -> None:
        self._requests.truncate(id, length)

    def lengths(self, ids: ArrayLike) -> _wire.Int64s:
        """The tokens in each history; 0 for an id that is not open."""
        return self._requests.lengths(np.asarray(ids, np.int64))

    def append(self, ids: ArrayLike, counts: ArrayLike, tokens: ArrayLike) -> None:
        """Adds `counts[i]` of the tokens, which lie end to end, to request `ids[i]`."""
        rows = np.asarray(ids, np.int64)
        counts, tokens = _wire.integers(counts), _wire.integers(tokens)
        if rows.shape != counts.shape or _wire.total(counts) != len(tokens):
            raise ValueError(
                f"{counts.size} counts do not share {tokens.size} tokens among {rows.size} ids"
            )
        self._requests.append(rows, counts, tokens)

    def submit(
        self,
        ids: ArrayLike = (),
        *,
        max_draft: ArrayLike | None = None,
        tokens_left: ArrayLike | None = None,
        draft_cost: ArrayLike | None = None,
        token_budget: int | None = None,
        threshold: int | None = None,
        provisional: Sequence[ArrayLike] | None = None,
        masks: Sequence[ArrayLike | None] | None = None,
        draft_past_masks: bool = False,
        wait_for_index: bool = False,
    ) -> PendingDrafts:
        """Sends all changes, and asks for drafts. An id that is not open gets an empty one.

        The first three options are one value or one for each id. `masks` has for each id a matrix
        of 32-bit words, with a row for each depth, or None. draftd.proto has the rules.
        """
        slots = self._requests.lookup(np.asarray(ids, np.int64))[0]
        step = _StepRequest(wait=wait_for_index)
        asks = step.drafts
        if max_draft is not None:
            asks.max_draft = _wire.column(np.broadcast_to(max_draft, slots.shape))
        if tokens_left is not None:
            asks.tokens_left = _wire.column(np.broadcast_to(tokens_left, slots.shape))
        if draft_cost is not None:
            asks.draft_cost = np.full(slots.shape, draft_cost, np.float32).tobytes()
        if token_budget is not None:
            asks.token_budget = max(0, token_budget)
        if threshold is not None:
            asks.threshold = max(0, threshold)
        if provisional is not None:
            _write_provisional(asks, provisional, len(slots))
        if masks is not None:
            _write_masks(asks, masks, len(slots))
            asks.draft_past_masks = draft_past_masks

        self.stats.steps += 1
        deadline = time.monotonic() + self.deadline
        # A step that nobody collected has until its own deadline.
        ready = self._ready(
            self._flight.deadline if self._flight and not self._breaker.tripped else 0.0
        )
        return PendingDrafts(self, self._send(step, slots, deadline) if ready else None, len(slots))

    def step(self, ids: ArrayLike, counts: ArrayLike, tokens: ArrayLike, **options: Any) -> Drafts:
        """Appends, submits and collects."""
        self.append(ids, counts, tokens)
        return self.submit(ids, **options).result()

    def shutdown(self, timeout: float = 0.2) -> None:
        """Sends the last changes, and ends the lease, if the daemon answers promptly."""
        deadline = time.monotonic() + timeout
        if self._stream and self._ready(deadline):
            self._send(_StepRequest(last=True), _NO_SLOTS, deadline)
            self._settle(deadline)
        self._disconnect()
        self._connect_after = np.inf

    def __enter__(self) -> "Drafter":
        return self

    def __exit__(self, *_: object) -> None:
        self.shutdown()

    def _ready(self, deadline: float) -> bool:
        if self._stream is None and time.monotonic() >= self._connect_after:
            self._connect()
        self._settle(deadline)
        return self._stream is not None and self._flight is None

    def _connect(self) -> None:
        """Nothing that matters is sent until this empty step has been answered."""
        self._stream = Stream(self._connection, "Drafter/StepStream", owner=self)
        self._launch(_Flight(_StepRequest(), _NO_SLOTS, time.monotonic()))

    def _disconnect(self) -> None:
        if self._stream is not None:
            self._stream.close()
        self._stream = self._flight = None

    def _send(self, step: Any, slots: _wire.Int64s, deadline: float) -> _Flight:
        self._requests.write(step, slots)
        return self._launch(_Flight(step, slots, deadline))

    def _launch(self, flight: _Flight) -> _Flight:
        assert self._stream is not None
        self._sequence += 1
        flight.step.client_id, flight.step.sequence = self.client_id, self._sequence
        self._stream.send(flight.step.SerializeToString())
        self._flight = flight
        return flight

    def _collect(self, flight: _Flight | None) -> Drafts | None:
        waits = flight is not None and not self._breaker.tripped
        if flight is not None and flight is self._flight:
            deadline = flight.deadline if waits else 0.0
            # The sending thread needs the interpreter lock first. Then there is time to spare.
            self._settle(min(deadline, time.monotonic() + _SENDING_SECONDS))
            self._requests.store_batch()
            self._settle(deadline)
        if flight is None or flight.drafts is None:
            self.stats.skipped += not waits
            self.stats.timeouts += waits and flight is self._flight
            return None
        self._requests.store_batch()
        self._requests.drafted[flight.slots] = flight.drafts.counts
        self.stats.drafted_tokens += len(flight.drafts.tokens)
        return flight.drafts

    def _settle(self, deadline: float) -> None:
        """Takes in the reply that is owed, if it comes by the deadline."""
        flight = self._flight
        if flight is None or self._stream is None:
            return
        try:
            arrival = self._stream.receive(deadline)
            if arrival is None:
                if time.monotonic() < flight.deadline + self._recovery.patience:
                    return
                raise DraftdError("DEADLINE_EXCEEDED", "the daemon has stopped answering")
            reply = _StepReply.FromString(arrival.reply)
            if reply.HasField("refusal"):
                raise DraftdError.from_wire(reply.refusal)
            flight.drafts = Drafts(reply.drafts, len(flight.slots))
        except (DraftdError, DecodeError, ValueError) as error:
            self._fail(flight, error)
            return
        self._flight = None
        if len(flight.slots) > 0:
            self._breaker.note(arrival.time <= flight.deadline)
        if reply.errors:
            self._mend(reply.errors)

    def _fail(self, flight: _Flight, cause: Exception) -> None:
        warn("going on without drafts", cause)
        self.stats.faults += 1
        if isinstance(cause, DraftdError) and cause.code == "RESOURCE_EXHAUSTED":
            for opened in flight.step.opens:  # They may be what made the step too large.
                self._requests.refuse_open(opened.id, cause.code)
        self._requests.lose_all(flight.step)
        self._disconnect()
        pause = self._recovery.reconnect * random.SystemRandom().uniform(1, 2)
        self._connect_after = time.monotonic() + pause

    def _mend(self, rows: Sequence[Any]) -> None:
        for row in rows:
            if row.section == _RowError.SECTION_CLOSES:
                continue
            error = DraftdError.from_wire(row.error)
            self.stats.row_errors += 1
            warn("a request got no draft", error)
            if row.section == _RowError.SECTION_OPENS:
                self._requests.refuse_open(row.id, error.code)
            elif row.section != _RowError.SECTION_DRAFTS or error.code == "NOT_FOUND":
                self._requests.lose(row.id)


def _check_rows(name: str, values: Sequence[object], rows: int) -> None:
    if len(values) != rows:
        raise ValueError(f"{name} has {len(values)} rows for {rows} ids")


def _write_provisional(asks: Any, provisional: Sequence[ArrayLike], rows: int) -> None:
    _check_rows("provisional", provisional, rows)
    parts = [_wire.column(tokens) for tokens in provisional]
    asks.provisional_counts = _wire.column([len(part) // 4 for part in parts])
    asks.provisional_tokens = b"".join(parts)


def _write_masks(asks: Any, masks: Sequence[ArrayLike | None], rows: int) -> None:
    _check_rows("masks", masks, rows)
    matrices = [
        np.zeros((0, 0), np.int32) if mask is None else np.atleast_2d(mask) for mask in masks
    ]
    if any(matrix.ndim != 2 or matrix.dtype not in (np.int32, np.uint32) for matrix in matrices):
        raise ValueError("masks must be matrices of 32-bit integers")
    asks.mask_counts = _wire.column([len(matrix) for matrix in matrices])
    asks.mask_words = _wire.column([matrix.shape[1] for matrix in matrices])
    asks.masks = b"".join(matrix.tobytes() for matrix in matrices)
