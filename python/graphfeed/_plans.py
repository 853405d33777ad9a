"""Ranks compare their plans through the process group's store, since their daemons do not talk to each other.

No rank waits for another, so one of them may look at a batch alone. Each adds a token, made of its step and plan, to a
counter. While all agree, the counter is that token times the number of ranks that have come. A rank that was early
looks again later, and the last to come removes the counter.
"""

import hashlib

from graphfeed import _group
from graphfeed._errors import RunError
from graphfeed._steering import Call

_COUNT_BITS = 21  # A token's lowest bits hold 1, so the counter's hold the number of ranks.
_COUNTER_BITS = 62
_GOING_ON = "going on"


class PlanCheck:
    """`name` is the same for the loaders of one run, of which there are `loader_count`. It starts at `state`."""

    def __init__(self, name: str, rank: int, loader_count: int, state: bytes) -> None:
        self._name = name
        self._rank = rank
        self._loader_count = loader_count
        self._load_count = 0
        self._origin = state  # of the start or the last load
        self._first_key: str | None = "load 0"  # until the first batch since the start or a load has been compared
        self._has_gone_on = False
        self._batches_in_a_row = 0
        self._open: dict[str, int] = {}  # this rank's token in each counter that not all ranks have reached
        self._call_count = 0  # of set_weights, since the last load
        self._calls_due: dict[str, Call] = {}
        self._complaint: str | None = None

    def note_load(self, step: int, state: bytes) -> None:
        if state == self._origin and self._complaint is None:
            # A rank that puts back the batches it looked at must not count a load that the others lack.
            return self.note_seek(step)
        self._take_back_going_on()
        self._load_count, self._origin = self._load_count + 1, state
        self._first_key, self._batches_in_a_row = f"load {self._load_count}", 0
        self._open, self._complaint = {}, None
        self._call_count, self._calls_due = 0, {}

    def note_seek(self, step: int) -> None:
        self._take_back_going_on()
        self._first_key, self._batches_in_a_row = self._first_key and f"load {self._load_count}, seek {step}", 0

    def _take_back_going_on(self) -> None:
        """This rank may only have looked at several batches, and the others will go on from elsewhere."""
        if token := self._open.pop(_GOING_ON, None):
            key = f"{self._name}/{_GOING_ON}"
            if (_group.use_store("add", key, -token) or 0) <= 0:
                _group.use_store("delete_key", key)

    def note_batch(self) -> None:
        self._batches_in_a_row += 1

    def note_call(self, call: Call) -> None:
        """Ranks that steer by their own losses differ from the first call on, so ever fewer are compared."""
        self._call_count += 1
        if self._call_count.bit_count() == 1:
            self._calls_due[f"load {self._load_count}, call {self._call_count}"] = call

    @property
    def is_due(self) -> bool:
        """At the first two batches, and then ever more rarely while some rank has not been heard from."""
        if self._first_key or self._complaint or self._calls_due or not self._has_gone_on:
            return True
        return bool(self._open) and self._batches_in_a_row.bit_count() <= 1

    def compare(self, step: int, plan: str) -> None:
        """Call it with the batch that is about to be taken, when `is_due`."""
        if self._complaint is None:
            additions = dict.fromkeys(self._open, 0)
            if self._first_key:
                key, self._first_key = self._first_key, None
                additions[key] = self._open[key] = self._token(step, plan)
            elif self._batches_in_a_row > 0 and not self._has_gone_on:
                # If only some ranks found a checkpoint, their first keys differ. It shows once they all go on.
                self._has_gone_on = True
                additions[_GOING_ON] = self._open[_GOING_ON] = self._token(step, plan)
            for key, call in self._calls_due.items():
                additions[key] = self._open[key] = self._token(*call)
            self._calls_due = {}
            differences = [key for key, amount in additions.items() if not self._add(key, amount)]
            if any(", call " in key for key in differences):
                self._complaint = (
                    f"rank {self._rank} has called set_weights with other weights or at another step than another "
                    "rank; average what the call depends on over the ranks first"
                )
            elif differences:
                self._complaint = (
                    f"the ranks follow different plans; rank {self._rank} is at step {step} with plan {plan}. Give "
                    "every host the same stream file and data, and every rank the same overrides and checkpoint"
                )
        if self._complaint is not None:
            raise RunError(self._complaint)

    def _token(self, step: int, plan: str) -> int:
        hash_bits = _COUNTER_BITS - _COUNT_BITS - int(_group.current().get_world_size()).bit_length()
        digest = int.from_bytes(hashlib.sha256(f"{step} {plan}".encode()).digest(), "little")
        return (digest % (1 << hash_bits)) << _COUNT_BITS | 1

    def _add(self, key: str, amount: int) -> bool:
        """Says whether the ranks that have come so far agree."""
        # It is below 0 for a moment if a rank takes its token back from a counter that is gone.
        counter: int = max(_group.use_store("add", f"{self._name}/{key}", amount) or 0, 0)
        rank_count = counter % (1 << _COUNT_BITS)
        if counter != rank_count * self._open[key]:
            return False
        # Looking at a counter that is gone makes it anew, at 0. One that stayed could mislead a restarted job.
        if rank_count == 0 or rank_count >= self._loader_count:
            _group.use_store("delete_key", f"{self._name}/{key}")
            del self._open[key]
        return True
