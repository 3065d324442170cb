"""Decides whether the daemon is worth waiting for."""


class Breaker:
    """Trips after `limit` late steps in a row, and resets after as many on time."""

    def __init__(self, limit: int) -> None:
        self.tripped = False
        self._limit = limit
        self._contrary = 0

    def note(self, on_time: bool) -> None:
        self._contrary = self._contrary + 1 if on_time == self.tripped else 0
        if self._contrary >= self._limit:
            self.tripped, self._contrary = not self.tripped, 0
