"""A loader as a member of its run: which run it joins as which rank, and what it agrees on with the other ranks."""

import time
import uuid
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


class Member:
    """`socket` tells this process's daemons apart. A private one has no other rank, so its runs need no common name."""

    def __init__(self, given: _ranks.Given, run: str | None, stream: str, socket: str, is_private: bool) -> None:
        self.place = _ranks.find_place(given)
        self._given = given
        self._run = run
        self._stream = stream
        self._socket = socket
        self._is_private = is_private
        self._plans: PlanCheck | None = None
        self._takes_edits_by_itself = False

    def join(self, open_feed: Callable[[Message], Feed]) -> None:
        """`open_feed` is given this rank's part of the greeting."""
        self.feed = open_feed(self._greeting(self.place))
        self._note_joined(self.place)

    def _greeting(self, place: _ranks.Place) -> Message:
        if self._is_private or place.doubt:
            run = f"{self._run or ('private' if self._is_private else 'unplaced')}-{uuid.uuid4().hex[:12]}"
        elif self._run is None:
            run = _ranks.default_run(place, _ranks.loaders_made((self._socket, self._stream, None), place))
        else:
            run = self._run
        counts = {"world_size": place.world_size, "replicas": place.replicas}
        return {"run": run, "rank": place.rank, **counts, "local_world_size": place.local_world_size}

    def _note_joined(self, place: _ranks.Place) -> None:
        kind = (self._socket, self._stream, self._run)
        ordinal = _ranks.loaders_made((self._stream, self._run), place)
        name = f"{self._stream}/{self._run}/{place.world_size}x{place.replicas}/{ordinal}"
        self._plans = PlanCheck(name, place.rank, place.loader_count, self.feed.state) if place.loader_count > 1 else None
        _ranks.count_loader(kind, place)
        _ranks.count_loader((self._stream, self._run), place)
        self.place = place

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
        if not (self._plans and self._plans.is_due and (distributed := _group.current())):
            return
        # A process group of another size may hold several runs, which only their names tell apart.
        if self._run is not None or distributed.get_world_size() == self.place.loader_count:
            coming = self.feed.fetch()
            self._plans.compare(self.feed.step, coming.frame.copy_bytes("plan")[::-1].hex() if coming else "none")

    def note_batch(self) -> None:
        if self._plans:
            self._plans.note_batch()

    def note_seek(self) -> None:
        if self._plans:
            self._plans.note_seek(self.feed.step)

    def note_load(self) -> None:
        if self._plans:
            self._plans.note_load(self.feed.step, self.feed.state)

    def agree_on_edit(self, group: Any, device: Any) -> str | None:
        """The version that all ranks switch to at this step, if there is one."""
        if self.place.loader_count == 1 or self._takes_edits_by_itself:
            return None
        own, failure = Offer(self.feed.step, self.feed.plan), None
        try:
            offered = self.feed.request({"type": "offer"}, "offered")
            automatic = offered.get("automatic", False)
            own = own._replace(current=offered["current"], ready=offered["ready"], automatic=automatic)
        except (Error, OSError) as error:
            own, failure = own._replace(failure=str(error)), error  # Raising here would leave the other ranks waiting.
        if lack := self._why_no_collective(group, own):
            if failure:
                raise failure
            self._do_without_collective(own, lack)
            return None
        offers = _group.all_gather(own, group, device)
        version = agreed_version(offers)
        self._takes_edits_by_itself = any(offer.automatic for offer in offers)
        return version

    @property
    def _spans_daemons(self) -> bool:
        """As far as the launcher says. A run that seems not to may do so all the same."""
        return self.place.local_world_size < self.place.loader_count

    def _why_no_collective(self, group: Any, own: Offer) -> str | None:
        """Ranks must decide alike, though one that asks before the last has joined does not hear `automatic`."""
        if not (distributed := _group.current()):
            return "sync() on a run that spans daemons needs torch.distributed; call init_process_group first"
        size, count = distributed.get_world_size(group), self.place.loader_count
        # A larger group holds other runs, or processes with no loader that would never come.
        if size == count or (size > count and self._spans_daemons and not own.automatic):
            return None
        return (
            f"sync() on a run that spans daemons needs a `group` of the run's {count} processes, replicas included, "
            f"and this one has {size}"
        )

    def _do_without_collective(self, own: Offer, lack: str) -> None:
        if self._spans_daemons and not own.automatic:
            raise RunError(lack)
        # The other ranks may only be late.
        if own.current != own.ready:
            self.feed.warnings.add(f"an edit is waiting, since not all ranks have joined this daemon; {lack}")
