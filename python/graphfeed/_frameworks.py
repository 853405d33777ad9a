"""Where a framework that counts epochs by itself meets the loaders. It imports nothing of graphfeed."""

import weakref
from typing import Any, NamedTuple, Protocol


class Progress(NamedTuple):
    """How far a framework is in the epoch for which it has just placed a loader."""

    steps_taken: int
    steps_left: float


class Framework(Protocol):
    def begin_epoch(self, loader: Any) -> Progress | None:
        """Called before the first batch of each loop over any loader. None leaves the epoch to the loader."""


running: weakref.WeakSet[Framework] = weakref.WeakSet()


def begin_epoch(loader: Any) -> Progress | None:
    return next(filter(None, (framework.begin_epoch(loader) for framework in list(running))), None)
