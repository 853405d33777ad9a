"""`functools.cached_property` without its lock, which before Python 3.12 slows the smallest batches."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

__all__ = ["cached_property"]

if TYPE_CHECKING:
    from functools import cached_property
else:

    class cached_property:
        def __init__(self, compute: Callable[[Any], Any]) -> None:
            self._compute, self._name, self.__doc__ = compute, compute.__name__, compute.__doc__

        def __get__(self, instance: Any, owner: type | None = None) -> Any:
            # Of two threads that come at once, both get the first one's value.
            return self if instance is None else instance.__dict__.setdefault(self._name, self._compute(instance))
