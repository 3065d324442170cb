"""Shows an adapter's counts among the engine's own Prometheus metrics, and in its log."""

import functools
import logging
from collections.abc import Mapping

from prometheus_client import Counter

from draftd.engines.common.summary import Summary


@functools.cache
def _counter(name: str) -> Counter:
    return Counter(f"draftd_client_{name}", f"draftd's client: {name.replace('_', ' ')}")


class Reporter:
    """Counters, not a collector, since only those cross from a worker to the serving process."""

    def __init__(self, logger: logging.Logger) -> None:
        self._summary = Summary(logger)
        self._reported: dict[str, int] = {}

    def __call__(self, totals: Mapping[str, int]) -> None:
        for name, total in totals.items():
            _counter(name).inc(total - self._reported.get(name, 0))
        self._reported = dict(totals)
        self._summary(totals)
