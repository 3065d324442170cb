"""The line in an engine's log that says, once a minute, what draftd gives."""

import logging
import time
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass

_LOG_SECONDS = 60.0

# Why drafts were missing, by the count that shows it.
_CAUSES = {
    "timeouts": "{} steps waited out their deadline",
    "skipped": "the daemon was gone or behind in {} steps",
    "refused_requests": "{} requests had wrong draftd settings",
    "row_errors": "a request was refused {} times",
    "unprofitable_steps": "in {} steps no draft was likely enough to pay for verifying it",
}


@dataclass
class Tally:
    """What an adapter counts, beside its Drafter's stats."""

    request_steps: int = 0  # Requests that got new tokens, summed over the steps.
    generated_tokens: int = 0
    timed_steps: int = 0  # Those that followed another with no pause.
    step_microseconds: int = 0  # That those took.
    refused_requests: int = 0
    unprofitable_steps: int = 0


def describe(counts: Mapping[str, int]) -> str:
    """`counts` are a Bridge's totals, or their growth over some time."""
    counts = Counter(counts)
    text = f"{counts['generated_tokens'] / max(counts['request_steps'], 1):.2f} tokens per step"
    if counts["timed_steps"]:
        text += f" and {counts['step_microseconds'] / counts['timed_steps'] / 1000:.1f} ms per step"
    text += f", over {counts['generated_tokens']} tokens."
    if counts["shadow_steps"]:
        would = counts["shadow_tokens"] / counts["shadow_steps"]
        text += f" In shadow mode the engine gets no drafts; they would give {would:.2f}."
    causes = [cause.format(counts[name]) for name, cause in _CAUSES.items() if counts[name]]
    if not causes and not counts["drafted_tokens"]:
        causes = ["the daemon found nothing worth drafting"]
    return text + (f" Drafts were missing because {', and '.join(causes)}." if causes else "")


class Summary:
    """Call it with a Bridge's totals, as often as you like. A minute starts with its first token,
    so an engine that is starting or idle logs nothing."""

    def __init__(self, logger: logging.Logger) -> None:
        self._logger = logger
        self._logged: Mapping[str, int] = {}
        self._next_log: float | None = None

    def __call__(self, totals: Mapping[str, int]) -> None:
        if totals["generated_tokens"] == self._logged.get("generated_tokens", 0):
            return
        self._next_log = self._next_log or time.monotonic() + _LOG_SECONDS
        if time.monotonic() < self._next_log:
            return
        self._next_log = None
        growth = {name: total - self._logged.get(name, 0) for name, total in totals.items()}
        self._logged = dict(totals)
        self._logger.info("draftd: %s", describe(growth))
