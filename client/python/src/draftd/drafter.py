"""Drafts for a decode loop, from a daemon that cannot hurt it."""

import logging
from collections.abc import Sequence, Sized
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from draftd import _native, _wire
from draftd._grpcio import start_carrier
from draftd._log import logger
from draftd.connection import Connection, DraftdError, connect
from draftd.drafts import Drafts
from draftd.options import Options, Recovery
from draftd.positions import Positions
from draftd.stats import Stats

_INT32_MAX = 2**31 - 1


class PendingDrafts:
    """A step that was submitted. Collect it before submitting the next."""

    def __init__(self, core: _native.Drafter, step: _native.PendingStep) -> None:
        self._core, self._step = core, step
        self._drafts: Drafts | None = None

    def result(self) -> Drafts:
        """Waits no later than the step's deadline, which began when it was submitted."""
        if self._drafts is None:
            self._drafts = Drafts._from_core(self._core.collect(self._step))
        return self._drafts


class Drafter:
    """One engine's requests, which it names by integers of its own. Not thread-safe.

    Whatever the daemon does, a step returns by its deadline (in seconds), at worst with empty
    drafts. Only a wrong argument raises. At most one step is ever unanswered: while it is, later
    ones return at once, and their tokens go with the next that is sent. Requests that the daemon
    has lost are opened again.

    In a forked child it becomes a new client, with copies of the parent's requests.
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
        self.stats = Stats()
        self._options = options or Options()
        self._settings: bytes = self._options.to_wire().SerializeToString()
        self._vocabularies: set[str] = set()  # That the core has.
        daemon = connect(connection)
        self._core = _native.Drafter(
            name,
            recovery or Recovery(),
            daemon.transport,
            daemon.address,
            partial(start_carrier, daemon),
            self.stats,
            _log,
        )

    @property
    def client_id(self) -> str:
        return self._core.client_id()

    @property
    def on_lane(self) -> bool:
        """Whether steps go through shared memory at present."""
        return self._core.on_lane()

    @property
    def last_error(self) -> DraftdError | None:
        """The cause of the last fault or row error."""
        return _error(*self._core.last_error())

    def error(self, id: int) -> DraftdError | None:
        """The last thing that went wrong for a request, since it was opened or truncated."""
        return _error(*self._core.error(id))

    def wait_ready(self, timeout: float) -> bool:
        """Waits until the daemon is there, and has answered all that it was sent.

        False after the timeout, or as soon as the daemon has turned this client away.
        """
        return self._core.wait_ready(timeout)

    def open(
        self,
        id: int,
        tokens: ArrayLike,
        options: Options | None = None,
        *,
        output_length: int = 0,
        hint: ArrayLike = (),
        name: str = "",
    ) -> None:
        """Starts a request, in place of any with this id. It goes out with its first step.

        The last `output_length` tokens were generated. `hint` is more text to copy from.
        `draftctl request` finds the request by the first 256 bytes of `name`, or else by `id`.
        """
        self._core.open(id, *self._opening(tokens, options, output_length, hint, name))

    def close(self, id: int) -> None:
        """Ends a request, if it is open. That goes out with the next step."""
        self._core.close(id)

    def truncate(self, id: int, length: int) -> None:
        if not self._core.truncate(id, length):
            raise ValueError(f"request {id} is not open, or cannot be cut to {length} tokens")

    def lengths(self, ids: ArrayLike) -> _wire.Int64s:
        """The tokens in each history; 0 for an id that is not open."""
        return np.frombuffer(self._core.lengths(_wire.ids(ids)), np.int64).copy()

    def wire_ids(self, ids: ArrayLike) -> _wire.Int64s:
        """What the daemon calls each request, as for `Connection.read_history`. It is 0 until the
        daemon has been sent all the request's tokens."""
        return np.frombuffer(self._core.wire_ids(_wire.ids(ids)), np.int64).copy()

    def append(self, ids: ArrayLike, counts: ArrayLike, tokens: ArrayLike) -> None:
        """Adds `counts[i]` of the tokens, which lie end to end, to request `ids[i]`.

        A row with a token outside the vocabulary is left out whole, and its request goes on. That
        is logged, counted as a row error, and shown by `error`.
        """
        self._core.append(_wire.ids(ids), _wire.integers(counts), _wire.integers(tokens))

    def forecast(
        self,
        ids: ArrayLike,
        counts: ArrayLike,
        tokens: ArrayLike,
        parents: ArrayLike,
        top_tokens: ArrayLike,
        top_logits: ArrayLike,
        *,
        head: bool = False,
    ) -> None:
        """Lets drafts learn from a forward pass. Call it before appending what the pass gave.

        `counts`, `tokens` and `parents` are the drafts that it verified, as in Drafts. The last two
        are `logits.topk(8)`, before any temperature, penalty or mask. For each id they have a row
        for its history, and then one for each token of its draft.

        With `head` they are those of the engine's own drafter, along the chain that it has just
        drafted. Call it after the append then, with that chain but for its last token.

        They go out with each request's next draft. A row that is wrong costs only its forecasts.
        """
        self._core.forecast(
            _wire.ids(ids),
            _wire.integers(counts),
            _wire.integers(tokens),
            _wire.integers(parents),
            _wire.integers(top_tokens),
            np.asarray(top_logits, np.float32).ravel(),
            head,
        )

    def expect_step(self) -> None:
        """Has a daemon on this host keep its threads awake until the next step, for at most 0.1 s.
        Call it about a millisecond before that step."""
        self._core.expect_step()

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
        want_masks: bool = False,
    ) -> PendingDrafts:
        """Sends all changes, and asks for drafts. An id that is not open gets an empty one.

        The first three options are one value or one for each id. `masks` has for each id a matrix
        of 32-bit words, with a row for each depth, or None. `wait_for_index` waits for grammars
        too. draftd.proto has the rules.
        """
        rows = _wire.ids(ids)
        asked: dict[str, Any] = {}
        if max_draft is not None:
            asked["max_draft"] = _wire.integers(np.broadcast_to(max_draft, rows.shape))
        if tokens_left is not None:
            asked["tokens_left"] = _wire.integers(np.broadcast_to(tokens_left, rows.shape))
        if draft_cost is not None:
            asked["draft_cost"] = np.full(rows.shape, draft_cost, np.float32)
        if token_budget is not None:
            asked["token_budget"] = min(max(0, token_budget), _INT32_MAX)
        if threshold is not None:
            asked["threshold"] = min(max(0, threshold), _INT32_MAX)
        if provisional is not None:
            asked |= _provisional_columns(provisional, len(rows))
        if masks is not None:
            asked |= _mask_columns(masks, len(rows))
        if draft_past_masks:
            asked["draft_past_masks"] = True
        if wait_for_index:
            asked["wait_for_index"] = True
        if want_masks:
            asked["want_masks"] = True
        return PendingDrafts(self._core, self._core.submit(rows, self.deadline, asked))

    def step(self, ids: ArrayLike, counts: ArrayLike, tokens: ArrayLike, **options: Any) -> Drafts:
        """Appends, submits and collects."""
        rows = _wire.ids(ids)
        self.append(rows, counts, tokens)
        return self.submit(rows, **options).result()

    def positions(
        self, ids: ArrayLike, drafts: Drafts, provisional: Sequence[ArrayLike] | None = None
    ) -> Positions:
        """The places that the last step's rows of logits are for: for each id its history, each
        provisional token and each token of its draft. Call it before any other change."""
        rows = _wire.ids(ids)
        _check_rows("drafts", drafts, len(rows))
        paths, counts = [], []
        for row in range(len(rows)):
            given = [] if provisional is None else _wire.integers(provisional[row]).tolist()
            own = [given[:count] for count in range(len(given) + 1)]
            for token, parent in zip(drafts[row], drafts.parents[drafts.span(row)], strict=True):
                own.append([*own[len(given) + parent + 1], int(token)])
            paths += own
            counts.append(len(own))
        each = rows.repeat(counts)
        return Positions(
            self.client_id, self._core.sequence(), self.wire_ids(each), self.lengths(each), paths
        )

    def shutdown(self, timeout: float = 0.2) -> None:
        """Sends the last changes, and ends the lease, if the daemon answers promptly."""
        self._core.shutdown(timeout)

    def __enter__(self) -> "Drafter":
        return self

    def __exit__(self, *_: object) -> None:
        self.shutdown()

    def _opening(
        self,
        tokens: ArrayLike,
        options: Options | None,
        output_length: int,
        hint: ArrayLike,
        name: str,
    ) -> tuple[bytes, _wire.Int32s, int]:
        """Checks the arguments of `open`, and puts them as the core takes them."""
        history = _wire.integers(tokens)
        if not 0 <= output_length <= len(history):
            raise ValueError(f"output_length is {output_length}, for {len(history)} tokens")
        settings = self._settings if options is None else options.to_wire().SerializeToString()
        # An engine's users may choose the name, so no name is wrong.
        short_name = name.encode(errors="replace")[:256]
        settings += _wire.message("Open")(
            hint=_wire.column(hint), name=short_name
        ).SerializeToString()
        grammar = (options or self._options).grammar
        if grammar is not None and grammar.vocabulary.id not in self._vocabularies:
            self._vocabularies.add(grammar.vocabulary.id)
            settings += grammar.vocabulary._in_open
        return settings, history, output_length


def _error(code: int, message: bytes) -> DraftdError | None:
    return DraftdError.from_code(code, message.decode(errors="replace")) if code else None


def _log(is_warning: bool, headline: str, code: int, message: bytes) -> None:
    """The core has rationed the lines already. A message may hold the daemon's text."""
    detail = str(_error(code, message) or message.decode(errors="replace"))
    logger.log(logging.WARNING if is_warning else logging.INFO, "draftd: %s: %r", headline, detail)


def _check_rows(name: str, values: Sized, rows: int) -> None:
    if len(values) != rows:
        raise ValueError(f"{name} has {len(values)} rows for {rows} ids")


def _provisional_columns(provisional: Sequence[ArrayLike], rows: int) -> dict[str, bytes]:
    _check_rows("provisional", provisional, rows)
    parts = [_wire.column(tokens) for tokens in provisional]
    return {
        "provisional_counts": _wire.column([len(part) // 4 for part in parts]),
        "provisional_tokens": b"".join(parts),
    }


def _mask_columns(masks: Sequence[ArrayLike | None], rows: int) -> dict[str, bytes]:
    _check_rows("masks", masks, rows)
    matrices = [
        np.zeros((0, 0), np.int32) if mask is None else np.atleast_2d(mask) for mask in masks
    ]
    if any(matrix.ndim != 2 or matrix.dtype not in (np.int32, np.uint32) for matrix in matrices):
        raise ValueError("masks must be matrices of 32-bit integers")
    return {
        "mask_counts": _wire.column([len(matrix) for matrix in matrices]),
        "mask_words": _wire.column([matrix.shape[1] for matrix in matrices]),
        "masks": b"".join(matrix.tobytes() for matrix in matrices),
    }
