"""Holds the daemon's warnings until they are safe to show, and shows each once for a loader."""

import warnings
from collections import deque

_MAX_REMEMBERED = 4096  # More than the daemon keeps for a run, and sends again on each new connection.


class Warnings:
    def __init__(self) -> None:
        self._known: dict[str, None] = {}
        self.unshown: deque[str] = deque(maxlen=_MAX_REMEMBERED)

    def add(self, message: str) -> None:
        if message not in self._known:
            self.unshown.append(message)
            self._known[message] = None
            if len(self._known) > _MAX_REMEMBERED:
                del self._known[next(iter(self._known))]

    def show(self) -> None:
        """With warnings as errors this raises, so it must not be called in the middle of an exchange."""
        while self.unshown:
            # `warn` would keep it from the next loader, as when a notebook's cell is run again.
            warnings.warn_explicit(f"graphfeed: {self.unshown.popleft()}", UserWarning, __file__, 0, __name__)
