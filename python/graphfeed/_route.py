"""What a loader remembers in order to go back: its calls of `set_weights`, and a checkpoint to replay them from.

src/client/route.rs has the same rules.
"""

import json
from bisect import bisect_left
from typing import Any, TypeAlias

from graphfeed._errors import CheckpointKeyError, LimitError
from graphfeed._steering import MAX_STEP, Call, call_of

_REMEMBERED_CALLS = 256  # How many a seek goes back through, and how many may be pending.
# Going back makes checkpoints stale. With this many calls, the present one serves in their place.
_MAX_CALLS = 3 * _REMEMBERED_CALLS

# How often a loader has moved, and the steps from and to which it went last.
Lap: TypeAlias = tuple[int, int, int]


class Route:
    def __init__(self) -> None:
        self.lap: Lap = (0, 0, 0)
        self._calls: list[Call] = []  # by ascending step
        self._made_at: list[tuple[int, bytes] | None] = []  # for each call, the loader's step and checkpoint then
        self._origin: tuple[int, bytes] | None = None  # from which a seek counts
        self._has_forgotten = False  # the calls before the origin

    def add(self, call: Call, step: int, state: bytes) -> None:
        """The loader is at `step`, and `state` is its checkpoint."""
        calls, made_at = self._calls, self._made_at
        kept_count = len(calls) if not calls or calls[-1][0] < call[0] else self._count_before(call[0])
        if kept_count >= _REMEMBERED_CALLS and calls[kept_count - _REMEMBERED_CALLS][0] >= step:
            raise LimitError(
                f"{_REMEMBERED_CALLS} calls of set_weights are pending already; call it less often, or with a shorter "
                "`delay`"
            )
        calls[kept_count:], made_at[kept_count:] = (call,), ((step, state),)
        if kept_count >= _REMEMBERED_CALLS:
            waypoint = made_at[-_REMEMBERED_CALLS if len(calls) < _MAX_CALLS else -1]
            if waypoint and calls[0][0] < waypoint[0]:
                self._origin, self._has_forgotten = waypoint, True
                while calls[0][0] < waypoint[0]:
                    del calls[0], made_at[0]

    def calls_from(self, step: int) -> list[Call]:
        return self._calls[self._count_before(step) :]

    def with_pending(self, state_json: bytes) -> dict[str, Any]:
        """The calls are in a string, since torch.distributed.checkpoint would make keys of a list's entries."""
        state = dict(json.loads(state_json))
        if self._calls and (pending := self.calls_from(state["step"])):
            state["pending"] = "[" + ",".join(f"{{{keys}}}" for _, keys in pending) + "]"
        return state

    def origin_for(self, step: int) -> Any:
        """The checkpoint from which a seek to `step` counts, or None."""
        if self._origin and self._has_forgotten and step < self._origin[0]:
            raise LimitError(
                f"cannot seek to step {step}: a loader remembers its last {_REMEMBERED_CALLS} calls of set_weights, "
                f"which go back to step {self._origin[0]}; load an earlier checkpoint, or open a new loader"
            )
        return self._origin and json.loads(self._origin[1])

    def next_lap(self, from_step: int, step: int) -> Lap:
        """The lap that such a move begins."""
        return self.lap[0] + 1, from_step, step

    def note_seek(self, step: int, lap: Lap) -> None:
        self.lap = lap
        if self._origin and step < max(self._origin[0], 1):
            self._origin = None
        # An edit may now reach those steps.
        self._made_at = [waypoint if waypoint and waypoint[0] <= step else None for waypoint in self._made_at]

    def note_load(self, step: int, state: bytes, pending: list[Call], lap: Lap) -> None:
        earlier = self._calls[: self._count_before(step)]
        if self._has_forgotten or len(earlier) + len(pending) > 2 * _REMEMBERED_CALLS:
            earlier, self._has_forgotten = [], step > 0
        self._calls, self._made_at = earlier + pending, [None] * (len(earlier) + len(pending))
        self.lap, self._origin = lap, (step, state)

    def _count_before(self, step: int) -> int:
        return bisect_left(self._calls, (step,))


def step_of(state: dict[str, Any]) -> int:
    """0 if it has none, since the daemon refuses such a checkpoint."""
    try:
        return min(max(int(state["step"]), 0), MAX_STEP)
    except (KeyError, TypeError, ValueError):
        return 0


def take_pending(state: dict[str, Any]) -> list[Call]:
    """Leaves the checkpoint as the daemon takes it."""
    if (stored := state.get("pending")) is None:
        return []
    state["pending"] = None
    try:
        calls = [call_of(call["step"], call["weights"]) for call in json.loads(stored)]
        steps = [step_of(state) - 1, *(step for step, _ in calls)]
        if len(calls) <= _MAX_CALLS and steps == sorted(set(steps)):
            return calls
    except (TypeError, ValueError, KeyError, RecursionError):
        pass
    raise CheckpointKeyError(
        "the checkpoint's `pending` should be null or a string of calls of set_weights; save what state_dict() gives "
        "without changing it"
    )
