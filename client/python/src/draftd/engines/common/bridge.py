"""What every adapter does between its engine and a Drafter."""

import dataclasses
import itertools
import time
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from draftd import _native, _wire
from draftd._log import logger, warn
from draftd.drafter import Drafter
from draftd.drafts import Drafts
from draftd.engines.common.private_daemon import connection_for, private_to
from draftd.engines.common.settings import Bounds, Settings, hint_of
from draftd.engines.common.summary import Tally
from draftd.options import Encoding, Options, Tokenizer, fingerprint

_CONNECT_SECONDS = 1.0
_REPORT_SECONDS = 1.0
_DENIED = (
    "draftd: requests that name another tenant or corpus get no corpus. If only a gateway that you"
    " trust can set draftd_tenant and draftd_corpus, set DRAFTD_REQUEST_CORPUS=allow"
)


def tokenizer_id(tokenizer: Tokenizer | Encoding | None) -> str:
    """The fingerprint, if it can be had. An engine must start without it."""
    try:
        return "" if tokenizer is None else fingerprint(tokenizer)
    except Exception as error:
        warn("the tokenizer has no fingerprint, so corpora cannot tell it from others", repr(error))
        return ""


class Bridge:
    """Applies the settings. Nothing that it is given, even by the engine's users, makes it raise.

    Ids come from `new_id`, which alone is thread-safe.
    """

    def __init__(
        self,
        engine: str,
        settings: Settings,
        options: Options,
        report: Callable[[Mapping[str, int]], None] | None = None,
    ) -> None:
        self.settings = settings
        self.new_id = itertools.count(1).__next__
        self.connection = connection_for(settings)
        self.drafter = Drafter(self.connection, deadline=settings.deadline_ms / 1000, name=engine)
        self._options = options
        self.shadow = _native.Shadow() if settings.mode == "shadow" else None
        self._report = report
        self._next_report = 0.0
        self._has_denied = False
        self._is_placed = False
        self._last_step: float | None = None
        # What the engine has done. A relay and the adapters add to these.
        self.tally = Tally()
        self.drafter.wait_ready(_CONNECT_SECONDS)

    def place_daemon(self, ordinal: int, why_gpu: str | None) -> None:
        """Moves it to that GPU, if there is a reason to. It leaves its corpora behind. So only the
        first call counts, and only a daemon that is this bridge's alone moves."""
        is_first, self._is_placed = not self._is_placed, True
        if is_first and why_gpu and (daemon := private_to(self.connection)):
            self.drafter._core.hang_up()
            daemon.move_to_gpu(ordinal, why_gpu)
            self.drafter.wait_ready(_CONNECT_SECONDS)

    def open(
        self,
        id: int,
        tokens: ArrayLike,
        request: Mapping[str, Any] | None,
        *,
        output_length: int = 0,
        name: str = "",
        bounds: Bounds = Bounds(),  # noqa: B008  It is frozen.
        through: _native.Relay | None = None,
        **options: Any,
    ) -> None:
        """`request` holds the user's choices. `options` replace fields of the bridge's own."""
        try:
            request = request or {}
            base = dataclasses.replace(self._options, **options)
            tokens = _wire.integers(tokens)
            prompt = tokens[: len(tokens) - output_length]
            chosen = self.settings.options_for(base, request, prompt, bounds)
            if not self._has_denied and self.settings.denies(request):
                self._has_denied = True
                logger.warning(_DENIED)
            hint = hint_of(request, bounds.context)
            opening = self.drafter._opening(tokens, chosen, output_length, hint, name)
            (through or self.drafter._core).open(id, *opening)
        except Exception as error:
            warn("a request goes without drafts", error)
            self.tally.refused_requests += 1

    def truncate(self, id: int, length: int) -> None:
        """Takes back any tokens beyond that length."""
        self.drafter._core.truncate(id, length)

    def close(self, id: int, last_tokens: ArrayLike = ()) -> None:
        if np.size(last_tokens) > 0:
            self.drafter.append([id], [np.size(last_tokens)], last_tokens)
        self.drafter.close(id)

    def flush(self, opening: ArrayLike = ()) -> None:
        """Sends what is queued, and opens those requests, with no wait for a reply."""
        self.note_pause()
        self.drafter.submit(opening, max_draft=0)
        self.report(at_once=np.size(opening) == 0)

    def step(self, ids: ArrayLike, counts: ArrayLike, tokens: ArrayLike, **options: Any) -> Drafts:
        try:
            self.note_step()
            self.tally.request_steps += int(np.count_nonzero(counts))
            self.tally.generated_tokens += int(np.size(tokens))
            if self.shadow is None:
                return self.drafter.step(ids, counts, tokens, **options)
            columns = _wire.ids(ids), _wire.integers(counts), _wire.integers(tokens)
            self.shadow.step(self.drafter._core, *columns, self.drafter.deadline)
        except Exception as error:
            warn("a step goes without drafts", error)
        finally:
            self.report()
        return Drafts.empty(np.size(ids))

    def forecast(self, *columns: ArrayLike) -> None:
        """As Drafter.forecast."""
        try:
            self.drafter.forecast(*columns)
        except Exception as error:
            warn("a step goes without forecasts", error)

    def note_step(self) -> None:
        """Times the engine's step, from the call before."""
        now = time.monotonic()
        if self._last_step is not None:
            self.tally.timed_steps += 1
            self.tally.step_microseconds += round(1e6 * (now - self._last_step))
        self._last_step = now

    def note_pause(self) -> None:
        """The time until the next step is not a step's."""
        self._last_step = None

    def report(self, at_once: bool = False) -> None:
        """Logs what the client has to tell and passes on its counts. That is done once a second,
        or `at_once` for an engine that may now be idle for long."""
        if at_once or time.monotonic() >= self._next_report:
            self._next_report = time.monotonic() + _REPORT_SECONDS
            totals = self.totals()
            if self._report:
                self._report(totals)

    def totals(self) -> dict[str, int]:
        """The Drafter's stats and the tally. In shadow mode, shadow_tokens / shadow_steps is the
        tokens per step that drafts would give."""
        self.drafter._core.report()  # A relay's thread leaves that to the engine's.
        totals = dataclasses.asdict(self.drafter.stats) | dataclasses.asdict(self.tally)
        if self.shadow:
            totals["shadow_tokens"], totals["shadow_steps"] = self.shadow.totals(self.drafter._core)
        return totals
