"""The package's logger. A fault can repeat at every step, so warnings are rationed."""

import logging
import time

logger = logging.getLogger("draftd")
_QUIET_SECONDS = 30.0
_quiet_until: dict[str, float] = {}


def warn(what: str, cause: object) -> None:
    """`what` is fixed text. The cause may hold a caller's, so it is escaped."""
    if (now := time.monotonic()) >= _quiet_until.get(what, 0.0):
        _quiet_until[what] = now + _QUIET_SECONDS
        logger.warning("draftd: %s: %r", what, str(cause))
