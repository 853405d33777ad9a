"""Calls of `set_weights` on their way to the daemon. A trainer may make one for each of many small batches."""

import functools
import json
import math
from collections import deque
from typing import Any, TypeAlias

from graphfeed._errors import BadArgument

MAX_STEP = 2**53 - 1

# The step from which it holds, and the keys of its JSON object.
Call: TypeAlias = tuple[int, str]

_quoted = functools.lru_cache(maxsize=4096)(json.dumps)


def call_of(step: int, weights: Any, sources: dict[str, Any] | None = None) -> Call:
    """Raises `BadArgument`. With `sources`, as `info` has them, the names are checked too."""
    if type(step) is not int or step > MAX_STEP:
        raise BadArgument(f"`delay` leads past step {MAX_STEP}")
    if weights is None:
        return step, f'"step":{step},"weights":null'
    if not hasattr(weights, "items"):
        raise BadArgument(f"`weights` must be a dictionary of sources' names to numbers, or None, not {weights!r:.80}")
    entries = []
    for name, weight in weights.items():
        if sources is not None and name not in sources:
            raise BadArgument(f"the stream has no source {name!r}; it has {', '.join(map(repr, sources)):.300}")
        number = weight if type(weight) is float else _as_float(weight)
        if 0.0 < number < math.inf:
            if sources is not None and not sources[name]["seeds"]:
                raise BadArgument(f"source `{name}` has no seeds, so it cannot have weight")
            entries.append(f"{_quoted(name)}:{number!r}")
        elif number != 0.0:
            raise BadArgument(f"the weight of `{name}` must be a finite number of 0 or more, not {weight!r:.80}")
    if not entries:
        raise BadArgument("at least one weight must be above 0; None returns to the schedule")
    entries.sort()  # Ranks compare their calls as text.
    return step, f'"step":{step},"weights":{{{",".join(entries)}}}'


def _as_float(value: Any) -> float:
    """NaN if it is no number. Those of numpy and torch count, also a loss that still has its gradient."""
    try:
        return float((value.item() if hasattr(value, "item") else value).__float__())
    except (AttributeError, TypeError, ValueError, OverflowError, RuntimeError):
        return math.nan


class Unheard:
    """The calls of one flow of batches that the daemon has not been sent, or has not shown that it knows of."""

    def __init__(self) -> None:
        self.unsent: list[Call] = []
        self._sent_count = 0
        self._sent: deque[tuple[int, int]] = deque()  # each call's number and step, which both ascend

    def add(self, call: Call) -> None:
        while self.unsent and self.unsent[-1][0] >= call[0]:
            self.unsent.pop()
        self.unsent.append(call)

    def take_lines(self) -> str:
        lines, sent = "", self._sent
        for step, keys in self.unsent:
            while sent and sent[-1][1] >= step:
                sent.pop()
            self._sent_count += 1
            sent.append((self._sent_count, step))
            lines += f'{{"type":"steer",{keys}}}\n'
        self.unsent.clear()
        return lines

    def makes_stale(self, answer: dict[str, Any]) -> bool:
        """Whether a call that the daemon's answer does not know of changes it. Answers must come in their order."""
        sent, step, heard_count = self._sent, answer["step"], answer.get("calls", 0)
        while sent and sent[0][0] <= heard_count:
            sent.popleft()
        return bool((sent and sent[0][1] <= step) or (self.unsent and self.unsent[0][0] <= step))
