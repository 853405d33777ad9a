"""Ranks compare their plans through the process group's store, since their daemons do not talk to each other.

No rank waits for another, so one of them may look at a batch alone. The first to get to a comparison leaves its plan
under a key. One that differs puts its complaint there, which the first finds when it looks again. The last to agree
removes the key.
"""

from graphfeed import _group
from graphfeed._errors import RunError

_COMPLAINT = "!"
_ABSENT = "?"


class PlanCheck:
    """`name` is the same for the loaders of one run, of which there are `loader_count`."""

    def __init__(self, name: str, rank: int, loader_count: int) -> None:
        self._name = name
        self._rank = rank
        self._loader_count = loader_count
        self._load_count = 0
        self._first_key: str | None = "load 0"  # until the first batch since the start or a load has been compared
        self._has_gone_on = False
        self._batches_in_a_row = 0
        self._open_keys: list[str] = []
        self._complaint: str | None = None

    def note_load(self) -> None:
        self._load_count += 1
        self._first_key, self._batches_in_a_row = f"load {self._load_count}", 0
        self._open_keys, self._complaint = [], None

    def note_seek(self, step: int) -> None:
        self._first_key, self._batches_in_a_row = self._first_key and f"load {self._load_count}, seek {step}", 0

    def note_batch(self) -> None:
        self._batches_in_a_row += 1

    @property
    def is_due(self) -> bool:
        """At the first two batches, and then ever more rarely while some rank has not been heard from."""
        if self._first_key or self._complaint or not self._has_gone_on:
            return True
        return bool(self._open_keys) and self._batches_in_a_row.bit_count() <= 1

    def compare(self, step: int, plan: str) -> None:
        """Call it with the batch that is about to be taken, when `is_due`."""
        if self._complaint is None:
            self._open_keys = [key for key in self._open_keys if self._is_still_open(key)]
            if self._first_key:
                self._publish(f"{self._name}/{self._first_key}", step, plan)
                self._first_key = None
            elif self._batches_in_a_row > 0 and not self._has_gone_on:
                # If only some ranks found a checkpoint, their first keys differ. It shows once they all go on.
                self._publish(f"{self._name}/going on", step, plan)
                self._has_gone_on = True
        if self._complaint is not None:
            raise RunError(self._complaint)

    def _publish(self, key: str, step: int, plan: str) -> None:
        own = f"plan {plan} at step {step}"
        first = _group.set_once(key, f"rank {self._rank} has {own}")
        if first is None:
            return
        if first.startswith(_COMPLAINT):
            self._complaint = first[1:]
        elif not first.endswith(f" has {own}"):
            self._complaint = (
                f"the ranks follow different plans: {first}, and rank {self._rank} has {own}. Give every host the same "
                "stream file and data, and every rank the same overrides and checkpoint"
            )
            _group.use_store("set", key, _COMPLAINT + self._complaint)
        elif _group.use_store("add", f"{key}/agreed", 1) == self._loader_count:
            _group.use_store("delete_key", key)
            _group.use_store("delete_key", f"{key}/agreed")
        else:
            self._open_keys.append(key)

    def _is_still_open(self, key: str) -> bool:
        # Unlike `get`, this does not wait for a key that is gone: it gives the expected value back.
        found = (_group.use_store("compare_set", key, _ABSENT, _ABSENT) or _ABSENT.encode()).decode()
        if found.startswith(_COMPLAINT):
            self._complaint = found[1:]
        return bool(found != _ABSENT)
