"""Shows an adapter's counts among the engine's own Prometheus metrics, and in its log."""

import functools
import logging
import time
from collections.abc import Mapping

from prometheus_client import Counter

_LOG_SECONDS = 60.0


@functools.cache
def _counter(name: str) -> Counter:
    return Counter(f"draftd_client_{name}", f"draftd's client: {name.replace('_', ' ')}")


class Reporter:
    """Counters, not a collector, since only those cross from a worker to the serving process."""

    def __init__(self, logger: logging.Logger) -> None:
        self._logger = logger
        self._reported: dict[str, int] = {}
        self._next_log = time.monotonic() + _LOG_SECONDS

    def __call__(self, totals: Mapping[str, int]) -> None:
        for name, total in totals.items():
            _counter(name).inc(total - self._reported.get(name, 0))
        self._reported = dict(totals)
        if time.monotonic() >= self._next_log:
            self._next_log = time.monotonic() + _LOG_SECONDS
            self._logger.info("draftd: %s", ", ".join(f"{name} {n}" for name, n in totals.items()))
