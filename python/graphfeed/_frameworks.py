"""Where a framework that counts epochs by itself meets the loaders. It imports nothing of graphfeed."""

import weakref
from typing import Any, NamedTuple, Protocol


class Progress(NamedTuple):
    """How far a framework is in the epoch for which it has just placed a loader."""

    steps_taken: int
    steps_left: float
    may_be_empty: bool


class Framework(Protocol):
    def begin_epoch(self, loader: Any) -> Progress | None:
        """Called before the first batch of each loop over any loader. None leaves the epoch to the loader."""

    def check_batch(self, loader: Any) -> None:
        """Called before each batch of any loader. Raises if the framework would make wrong use of it."""

    def note_call(self, loader: Any, weights: Any, delay: int) -> None:
        """Called after each `set_weights` of any loader, which the framework may have yet to place."""


running: weakref.WeakSet[Framework] = weakref.WeakSet()


def begin_epoch(loader: Any) -> Progress | None:
    return next(filter(None, (framework.begin_epoch(loader) for framework in list(running))), None)


def check_batch(loader: Any) -> None:
    for framework in list(running):
        framework.check_batch(loader)


def note_call(loader: Any, weights: Any, delay: int) -> None:
    for framework in list(running):
        framework.note_call(loader, weights, delay)
