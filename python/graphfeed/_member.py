"""A loader as a member of its run: which run it joins as which rank, and what it agrees on with the other ranks."""

import time
import uuid
from collections import Counter
from collections.abc import Callable
from typing import Any

from graphfeed import _group, _ranks
from graphfeed._connection import Message
from graphfeed._errors import Error, RunError
from graphfeed._feed import Feed
from graphfeed._plans import PlanCheck
from graphfeed._sync import Offer, agreed_version

_NAME_PATIENCE_S = 30.0
_RETRY_PAUSE_S = 0.05

_derived_counts: Counter[tuple[str, str, str, int]] = Counter()


class Member:
    """`socket` tells this process's daemons apart. A private one has no other rank, so its runs need no common name."""

    def __init__(
        self, given: _ranks.Given, run: str | None, stream: str, socket: str, is_private: bool, parent: "Member | None"
    ) -> None:
        self.parent = parent
        self._parents_switch_id: Message | None = None
        self._code_loads: int = 0  # of checkpoints that have codes for text
        self._parents_code_loads: int = parent._code_loads if parent else 0
        self.place = _ranks.find_place(given)
        self._given = given
        self._run = run
        self._stream = stream
        self._socket = socket
        self._is_private = is_private
        self.plans: PlanCheck | None = None
        self._takes_edits_by_itself = False

    def join(self, open_feed: Callable[[Message], Feed]) -> None:
        """`open_feed` is given this rank's part of the greeting."""
        self._stem = self._run_name(self.place)
        self.feed = open_feed(self._greeting(self.place))
        self._note_joined(self.place)

    def _run_name(self, place: _ranks.Place) -> str:
        if self._is_private or place.doubt:
            return f"{self._run or ('private' if self._is_private else 'unplaced')}-{uuid.uuid4().hex[:12]}"
        if self._run is None:
            return _ranks.default_run(place, _ranks.loaders_made((self._socket, self._stream, None), place))
        return self._run

    def _greeting(self, place: _ranks.Place) -> Message:
        counts = {"world_size": place.world_size, "replicas": place.replicas}
        greeting = {"run": self._stem, "rank": place.rank, **counts, "local_world_size": place.local_world_size}
        if self.parent and (switch_id := self.parent.feed.switch_id):
            with self.parent.feed.lock:
                if self.parent.feed.is_open:
                    self.parent.feed.be_in_run()
            # Ranks begin their passes at different times, so each of the parent's versions gets a run of its own.
            greeting["run"] = f"{self._stem}@{switch_id['step']}-{switch_id['version']}"
            greeting["parent"] = {"run": self.parent.feed.run, "step": max(self.parent.feed.step - 1, 0)}
        return greeting

    def name_for_derived(self, world_size: int | None) -> str | None:
        """Ranks that name their run may have nothing else by which to tell their job from another."""
        if self._run is None or world_size == 1:
            return None
        kind = (self._socket, self._stream, self._run, self.place.rank)
        _derived_counts[kind] += 1
        return f"{self._run}/{_derived_counts[kind]}"

    @property
    def is_behind_parent(self) -> bool:
        """Whether the parent has taken an edit, or has loaded a checkpoint that may give text other codes."""
        parent = self.parent
        return parent is not None and (
            parent.feed.switch_id != self._parents_switch_id or parent._code_loads != self._parents_code_loads
        )

    def follow_parent(self) -> None:
        if self.parent:
            switch_id, code_loads = self.parent.feed.switch_id, self.parent._code_loads
            if switch_id != self._parents_switch_id:
                self.feed.rejoin(self._greeting(self.place))
            self._parents_switch_id, self._parents_code_loads = switch_id, code_loads

    def _note_joined(self, place: _ranks.Place) -> None:
        kind = (self._socket, self._stream, self._run)
        ordinal = _ranks.loaders_made((self._stream, self._run), place)
        name = f"{self._stream}/{self._run}/{place.world_size}x{place.replicas}/{ordinal}"
        self.plans = (
            PlanCheck(name, place.rank, place.loader_count, self.feed.state) if place.loader_count > 1 else None
        )
        _ranks.count_loader(kind, place)
        _ranks.count_loader((self._stream, self._run), place)
        self.place, self._parents_switch_id = place, self.parent.feed.switch_id if self.parent else None

    @property
    def has_found_other_ranks(self) -> bool:
        """Whether it has only a share of each step, though it was not told to."""
        return self.place.world_size > 1 and self._given.world_size is None

    def must_move(self) -> bool:
        """Whether a process group has been made since this loader, and gives it another place."""
        if self.place.is_final:
            return False
        if not _group.current():
            if self.place.doubt:
                raise RunError(self.place.doubt)
            return False
        found = _ranks.find_place(self._given)
        if (found.rank, found.world_size, None) == (self.place.rank, self.place.world_size, self.place.doubt):
            self.place = found
        return not self.place.is_final

    def move(self) -> None:
        """Goes on from the same step as the process group's rank."""
        place = _ranks.find_place(self._given)
        self._stem = self._run_name(place)
        greeting, deadline = self._greeting(place), time.monotonic() + _NAME_PATIENCE_S
        while True:
            try:
                self.feed.rejoin(greeting)
                return self._note_joined(place)
            except RunError:
                # A rank that is a little behind may still hold the run's name as a lone trainer.
                if self._run is None or time.monotonic() > deadline:
                    raise
                time.sleep(_RETRY_PAUSE_S)

    def check_plan(self) -> None:
        """Raises `RunError` if the coming batch shows that this rank follows another plan than the others."""
        if not (self.plans and self.plans.is_due and (distributed := _group.current())):
            return
        # A process group of another size may hold several runs, which only their names tell apart.
        if self._run is not None or distributed.get_world_size() == self.place.loader_count:
            coming = self.feed.fetch()
            self.plans.compare(self.feed.step, coming.frame.copy_bytes("plan")[::-1].hex() if coming else "none")

    def note_seek(self) -> None:
        if self.plans:
            self.plans.note_seek(self.feed.step)

    def note_load(self) -> None:
        self._code_loads += self.feed.codes is not None
        if self.plans:
            self.plans.note_load(self.feed.step, self.feed.state)

    def agree_on_edit(self, group: Any, device: Any, follows_edits: bool) -> str | None:
        """The version that all ranks switch to at this step, if there is one."""
        if self.parent or self._takes_edits_by_itself or (follows_edits and self.place.loader_count == 1):
            return None
        own, failure = Offer(self.feed.step, self.feed.plan), None
        try:
            offered = self.feed.request({"type": "offer"}, "offered")
            automatic = offered.get("automatic", False)
            own = own._replace(current=offered["current"], ready=offered["ready"], automatic=automatic)
        except (Error, OSError) as error:
            own, failure = own._replace(failure=str(error)), error  # Raising here would leave the other ranks waiting.
        needs_sync = self.place.local_world_size < self.place.loader_count or not follows_edits
        if self.place.loader_count == 1:
            if failure:
                raise failure
            return agreed_version([own])
        if lack := self._why_no_collective(group, needs_sync and not own.automatic):
            if failure:
                raise failure
            if needs_sync and not own.automatic:
                raise RunError(lack)
            # The launcher says that all ranks are on this host, so the others may only be late.
            if own.current != own.ready:
                self.feed.warnings.add(f"an edit is waiting, since not all ranks have joined this daemon; {lack}")
            return None
        offers = _group.all_gather(own, group, device)
        version = agreed_version(offers)
        self._takes_edits_by_itself = any(offer.automatic for offer in offers)
        return version

    def _why_no_collective(self, group: Any, is_surely_needed: bool) -> str | None:
        """Ranks must decide alike, though one that asks before the last has joined does not hear `automatic`."""
        if not (distributed := _group.current()):
            return "sync() on several ranks needs torch.distributed; call init_process_group first"
        size, count = distributed.get_world_size(group), self.place.loader_count
        # A larger group holds other runs, or processes with no loader that would never come.
        if size == count or (size > count and is_surely_needed):
            return None
        return f"sync() needs a `group` of the run's {count} processes, replicas included, and this one has {size}"
