"""What every adapter does between its engine and a Drafter."""

import dataclasses
import itertools
import time
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from draftd import _wire
from draftd._log import warn
from draftd.connection import Connection
from draftd.drafter import Drafter
from draftd.drafts import Drafts
from draftd.engines.settings import Settings
from draftd.engines.shadow import Shadow
from draftd.options import Options

_CONNECT_SECONDS = 1.0
_REPORT_SECONDS = 1.0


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
        connection = Connection(settings.server, routing_key=settings.routing_key)
        self.drafter = Drafter(connection, deadline=settings.deadline_ms / 1000, name=engine)
        self._options = options
        self._shadow = Shadow(self.drafter) if settings.mode == "shadow" else None
        self._report = report
        self._next_report = 0.0
        self.drafter.wait_ready(_CONNECT_SECONDS)

    def open(
        self,
        id: int,
        tokens: ArrayLike,
        request: Mapping[str, Any] | None,
        *,
        output_length: int = 0,
        **options: Any,
    ) -> None:
        """`request` holds the user's choices. `options` replace fields of the bridge's own."""
        try:
            request = request or {}
            base = dataclasses.replace(self._options, **options)
            hint = request.get("draftd_hint") or ()
            self.drafter.open(
                id,
                tokens,
                self.settings.options_for(base, request),
                output_length=output_length,
                hint=hint,
            )
        except Exception as error:
            warn("a request goes without drafts", type(error).__name__ + " in its draftd settings")

    def close(self, id: int, last_tokens: ArrayLike = ()) -> None:
        if np.size(last_tokens) > 0:
            self.drafter.append([id], [np.size(last_tokens)], last_tokens)
        if self._shadow:
            self._shadow.forget(id)
        self.drafter.close(id)

    def flush(self, opening: ArrayLike = ()) -> None:
        """Sends what is queued, and opens those requests, with no wait for a reply."""
        if self._shadow:
            self._shadow.collect()
        self.drafter.submit(opening, max_draft=0)

    def step(self, ids: ArrayLike, counts: ArrayLike, tokens: ArrayLike, **options: Any) -> Drafts:
        try:
            if self._shadow is None:
                return self.drafter.step(ids, counts, tokens, **options)
            self._shadow.step(
                np.asarray(ids, np.int64), _wire.integers(counts), _wire.integers(tokens)
            )
        except Exception as error:
            warn("a step goes without drafts", error)
        finally:
            if self._report and time.monotonic() >= self._next_report:
                self._next_report = time.monotonic() + _REPORT_SECONDS
                self._report(self.totals())
        return Drafts.empty(np.size(ids))

    def totals(self) -> dict[str, int]:
        """The Drafter's stats. In shadow mode, shadow_tokens / shadow_steps is tokens per step."""
        totals = dataclasses.asdict(self.drafter.stats)
        if self._shadow:
            totals |= {"shadow_tokens": self._shadow.tokens, "shadow_steps": self._shadow.steps}
        return totals
