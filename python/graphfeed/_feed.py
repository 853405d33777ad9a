"""A rank's frames in step order, from whichever connection to the daemon is alive."""

import contextlib
import gc
import json
import os
import threading
import time
import uuid
import weakref
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

from graphfeed._connection import PROTOCOL, Connection, Message, encode_request
from graphfeed._errors import DaemonUnavailable, Error, error_from
from graphfeed._frame import Frame
from graphfeed._mapping import Mapping
from graphfeed._progress import CompileBar
from graphfeed._route import Route, step_of, take_pending
from graphfeed._steering import Call, Unheard
from graphfeed._warnings import Warnings

_FIRST_CONNECT_S = 5.0  # Enough for a daemon started a moment ago; a wrong path should not take minutes to show.
_RETRY_PAUSE_S = 0.02
_CLOSE_PATIENCE_S = 5.0
_Result = TypeVar("_Result")


@dataclass(slots=True)
class Delivery:
    frame: Frame
    slot: Mapping
    info: Message
    tables: dict[int, Mapping]
    switch_id: Message | None
    codes: str | None = None  # of a requested batch, whose frame has no checkpoint


class Ticket:
    """Where the answer to a `sample` is put. Once nobody holds it, the answer is dropped."""

    __slots__ = ("__weakref__", "answer", "id")

    def __init__(self, request_id: int) -> None:
        self.id = request_id
        self.answer: Delivery | Message | None = None


class Feed:
    """`find_sockets` gives the paths to try, and is asked again before each attempt to connect.

    Callers hold `lock` around everything but `close`.
    """

    def __init__(self, find_sockets: Callable[[], list[str]], hello: Message, timeout_s: float) -> None:
        self.step = 0  # the next to be taken
        self.state = b""  # the checkpoint at `step`, as JSON
        self.plan: bytes | None = None  # of the last frame taken
        self.earlier_states: deque[bytes] = deque(maxlen=2)  # before each of the last frames taken
        self.info: Message = {}
        self.switch_id: Message | None = None  # by which the run came to the version before `step`
        self.route = Route()
        self.move_count = 0  # of the loads, seeks and changes of run or version
        self.sampled_step: int | None = None  # the last at which the trainer asked for its own seeds
        self.tickets: dict[int, weakref.ref[Ticket]] = {}  # of this connection's requests that have no answer yet
        self.request_window = 1  # how many requests the daemon wants under way
        self.lock = threading.RLock()
        self.warnings = Warnings()
        self._find_sockets = find_sockets
        self._hello = hello | {"loader": uuid.uuid4().hex}
        self._timeout_s = timeout_s
        self._connection: Connection | None = None
        self._joined_path: str | None = None
        self._is_in_run = False
        self._has_moved = False
        self._is_welcomed = False
        self._is_flowing = False
        self._coming_info: Message = {}
        self._coming_switch_id: Message | None = None
        self._coming_tables: dict[int, Mapping] = {}
        self._sample_info: Message = {}
        self._sample_codes: str | None = None
        self._sample_tables: dict[int, Mapping] = {}
        self._arrived: dict[int, Delivery | Message] = {}
        self._unheard: Unheard | None = None  # None until the first call since the batches began to flow
        self._why_unusable: str | None = None
        _feeds.add(self)
        self.with_connection(lambda _: None)

    @property
    def run(self) -> str:
        return str(self._hello["run"])

    @property
    def codes(self) -> str | None:
        """The `categories` of its checkpoint."""
        codes: str | None = json.loads(self.state or b"{}").get("categories")
        return codes

    def take_codes(self, codes: str | None) -> None:
        """Before its first batch, or as a requested batch has extended them."""
        if codes:
            self.state = json.dumps(json.loads(self.state) | {"categories": codes}).encode()

    @property
    def is_open(self) -> bool:
        return not self._why_unusable

    def fetch(self) -> Delivery | None:
        """Waits for the frame of `step`. None at the end of the stream."""
        answer = self.with_connection(self._ask_for_next)
        if isinstance(answer, dict) and answer.get("kind") == "limit" and self.garbage_held_slots():
            answer = self.with_connection(self._ask_for_next)
        if self.warnings.unshown:
            self.warnings.show()
        if isinstance(answer, dict):
            if answer["type"] == "end":
                return None
            raise error_from(answer)
        return answer

    def advance(self, fetched: Delivery) -> None:
        """Counts a frame as taken. Callers do it last, so that an error or an interrupt before it skips no batch."""
        state, plan = fetched.frame.copy_bytes("state"), fetched.frame.copy_bytes("plan")
        self.earlier_states.append(self.state)
        self.step, self.state, self.plan, self.info = self.step + 1, state, plan, fetched.info
        self.switch_id, self._has_moved = fetched.switch_id, True

    def peek(self, step: int) -> Delivery | None:
        """The frame of a later step, if it has arrived."""
        connection = self._connection
        try:
            while connection and step not in self._arrived and (message := connection.receive(wait=False)):
                self.note(connection, message)
        except BaseException as error:
            self._replace_connection()
            if not isinstance(error, (ConnectionError, Error)):  # `fetch` will meet these again, and report them.
                raise
        answer = self._arrived.get(step)
        return answer if isinstance(answer, Delivery) else None

    def is_coming(self, delivery: Delivery) -> bool:
        return self._arrived.get(self.step) is delivery

    def be_in_run(self) -> None:
        """Connects again if the daemon has restarted."""
        self.peek(-1)
        self.with_connection(lambda _: None)

    def steer(self, call: Call) -> None:
        """The daemon hears of it with the next request for a batch."""
        if self._why_unusable:
            raise Error(self._why_unusable)
        # After an interrupt in between, the next batch begins with a start from what the route has.
        was_flowing, self._is_flowing = self._is_flowing, False
        self.route.add(call, self.step, self.state)
        self._unheard = self._unheard or Unheard()
        self._unheard.add(call)
        while self._arrived and (last_step := max(self._arrived)) >= call[0]:
            del self._arrived[last_step]
        self._is_flowing = was_flowing

    def load(self, state: dict[str, Any], strict: bool) -> None:
        """If the daemon refuses, the feed stays where it was. So it does in `seek`."""
        pending, lap = take_pending(state), self.route.next_lap(self.step, step_of(state))
        self._move(_start_lines(pending, state=state, strict=strict, lap=lap))
        self.route.note_load(self.step, self.state, pending, lap)

    def seek(self, step: int, codes: str | None) -> None:
        """`codes` are the `categories` of a checkpoint."""
        # A checkpoint holds a seed of 2**53 or more as a string.
        route, seed = self.route, int(json.loads(self.state)["seed"])
        lap = route.next_lap(self.step, step)
        place = {"step": step, "seed": seed, "origin": route.origin_for(step), "categories": codes, "lap": lap}
        self._move(_start_lines(route.calls_from(0), **place))
        route.note_seek(step, lap)

    def _move(self, lines: bytes) -> None:
        self.with_connection(lambda connection: self._start(connection, lines))
        self.plan, self._has_moved, self.move_count = None, True, self.move_count + 1

    def _start_here(self, strict: bool) -> bytes:
        pending = self.route.calls_from(self.step)
        return _start_lines(pending, state=json.loads(self.state), strict=strict, lap=self.route.lap)

    def switch(self, version: str) -> None:
        """Takes an offered version from `step` on."""
        self._is_flowing = False  # What was prefetched is stale from here on, even if the answer is lost.
        self._arrived.clear()
        self.request({"type": "switch", "version": version, "step": self.step}, "switched")
        # The edit may have given a source other data or seeds.
        self._move(self._start_here(strict=False))

    def request(self, message: Message, answer_type: str) -> Message:
        line = encode_request(message)
        return self.with_connection(lambda connection: self._request(connection, line, answer_type))

    def rejoin(self, changes: Message) -> None:
        """Leaves the run for the one that `changes` to the greeting name, and goes on there from the same place."""
        if self._why_unusable:
            raise Error(self._why_unusable)
        self._leave(self._connection is not None and self._connection.say_goodbye())
        self._hello |= changes
        self.move_count, self.sampled_step = self.move_count + 1, None
        self.with_connection(lambda _: None)

    def close(self) -> None:
        was_usable, self._why_unusable = not self._why_unusable, self._why_unusable or "the loader is closed"
        # The goodbye wakes a thread that waits for a batch. One that waits in a collective must not hold up an exit.
        connection = self._connection
        is_heard = not was_usable or (connection is not None and connection.say_goodbye())
        is_locked = self.lock.acquire(timeout=_CLOSE_PATIENCE_S)
        try:
            self._leave(is_heard)
        finally:
            if is_locked:
                self.lock.release()

    def _leave(self, is_goodbye_heard: bool) -> None:
        if not is_goodbye_heard:
            # A daemon that has restarted would wait for this rank for as long as its process lives.
            self._replace_connection()
        self._disconnect()
        self._is_in_run = False

    def abandon_in_child(self) -> None:
        self._why_unusable = "this loader belongs to the process that forked this one; make a new Loader here"
        self.lock = threading.RLock()  # The thread that held it is not in this process.
        self._disconnect()

    def _ask_for_next(self, connection: Connection) -> Delivery | Message:
        if not self._is_flowing:
            # At step 0 nothing has been read, so an edit since the welcome does no harm.
            self._start(connection, self._start_here(strict=self.step > 0))
        # Only now: had `advance` dropped it and been interrupted, the daemon would not send it again.
        self._arrived.pop(self.step - 1, None)
        unheard = self._unheard
        connection.send_next(self.step, unheard.take_lines() if unheard else "")
        while self.step not in self._arrived:
            self.note(connection, connection.receive())
            if unheard and self.step not in self._arrived and connection.has_slots_to_release():
                connection.send_next(self.step)  # The daemon may need a stale batch's slot to make the step anew.
        answer = self._arrived[self.step]
        return answer if isinstance(answer, Delivery) else self._arrived.pop(self.step)

    def garbage_held_slots(self) -> bool:
        """Batches caught in reference cycles hold their slots until Python's collector happens to run."""
        gc.collect()
        return self._connection is not None and self._connection.has_slots_to_release()

    def _start(self, connection: Connection, line: bytes) -> None:
        self._is_flowing, self._unheard = False, None
        self._arrived.clear()
        self._move_to(self._request(connection, line, "started"))
        self._is_flowing = True

    def _move_to(self, answer: Message) -> None:
        state = answer["state"]
        self.step, self.state, self.switch_id = state["step"], json.dumps(state).encode(), answer.get("switch")

    def _request(self, connection: Connection, line: bytes, answer_type: str) -> Message:
        bar = CompileBar(int(self._hello["rank"]))
        try:
            if line:
                connection.send(line)
            while (message := connection.receive()) and message["type"] not in (answer_type, "error"):
                if message["type"] == "waiting":
                    bar.show(message["progress"])
                self.note(connection, message)
        except BaseException:
            connection.was_waiting = False  # The answer may yet come, and would be taken for the next request's.
            raise
        finally:
            bar.close()
        assert message is not None
        if message["type"] == "error":
            raise _Refused(message)
        return message

    def note(self, connection: Connection, message: Any) -> None:
        """Files a message that the daemon sent of its own accord. A stale batch's slot is released by dropping it."""
        kind = message["type"]
        if kind == "batch":
            data, parts, slot = connection.lease(message["slot"], message["bytes"])
            if self._is_flowing and not (self._unheard and self._unheard.makes_stale(message)):
                frame = Frame(data, parts, is_from_daemon=True)
                self._arrived[message["step"]] = Delivery(
                    frame, slot, self._coming_info, self._coming_tables, self._coming_switch_id
                )
        elif kind == "sampled":
            data, parts, slot = connection.lease(message["slot"], message["bytes"])
            frame, self.request_window = Frame(data, parts, is_from_daemon=True), message["window"]
            delivery = Delivery(frame, slot, self._sample_info, self._sample_tables, None, self._sample_codes)
            self._answer(message["id"], delivery)
        elif kind == "sample_error":
            self._answer(message["id"], message)
        elif kind == "sample_info":
            # Resident tables are looked up anew whenever `info` is another object.
            self._sample_info = self._coming_info if message["info"] == self._coming_info else message["info"]
            self._sample_tables, self._sample_codes = dict(connection.tables), message["categories"]
        elif kind == "info":
            self._coming_info = self._sample_info if message["info"] == self._sample_info else message["info"]
            self._coming_tables = dict(connection.tables)
            self._coming_switch_id = message.get("switch")
        elif kind in ("end", "batch_error"):
            is_stale = message["step"] < self.step or (self._unheard and self._unheard.makes_stale(message))
            if self._is_flowing and not is_stale:
                self._arrived.setdefault(message["step"], message)
        elif kind == "warning":
            self.warnings.add(message["message"])
        elif kind == "error":
            raise error_from(message)

    def _answer(self, request_id: int, answer: Delivery | Message) -> None:
        if (reference := self.tickets.pop(request_id, None)) and (ticket := reference()):
            ticket.answer = answer

    def with_connection(self, action: Callable[[Connection], _Result]) -> _Result:
        """Runs `action`, again on a new connection each time the daemon goes away, until the timeout."""
        away_since = None
        while True:
            if self._why_unusable:
                raise Error(self._why_unusable)
            connection = self._connection
            try:
                if connection and not self._is_welcomed:
                    try:
                        self._await_welcome(connection)
                    except _Refused:  # It may have overtaken the connection that it replaces.
                        connection = None
                if connection is None:
                    connection = self._connection = self._connect()
                    self._greet(connection)
                    self._await_welcome(connection)
                return action(connection)
            except _Refused as refusal:
                raise error_from(refusal.args[0]) from None
            except OSError as error:
                if connection is not None and not isinstance(error, ConnectionError) and not self._why_unusable:
                    self._disconnect()
                    raise
                self._disconnect()
                now = time.monotonic()
                away_since = max(away_since or now, connection.last_waiting_message_at if connection else 0)
                limit_s = self._timeout_s if self._joined_path else min(self._timeout_s, _FIRST_CONNECT_S)
                if now - away_since >= limit_s:
                    raise self._unavailable(error, limit_s) from None
                time.sleep(_RETRY_PAUSE_S)
            except BaseException:
                # An interrupt anywhere but in a wait may have lost part of a message.
                if connection is not None and connection.was_waiting:
                    connection.was_waiting = False
                elif not self._why_unusable:
                    self._replace_connection()
                raise

    def _connect(self) -> Connection:
        failures = []
        for path in self._find_sockets():
            if self._joined_path in (None, path):  # Another daemon knows nothing of this run.
                try:
                    return Connection(path, self._timeout_s)
                except OSError as error:
                    failures.append(f"{path} ({error.strerror or error})")
        raise ConnectionError("tried " + ", ".join(failures))

    def _greet(self, connection: Connection) -> None:
        place = {"resume": self._is_in_run, "step": self.step, "switch": self.switch_id}
        if self.sampled_step == self.step:
            place["has_sampled"] = True
        line = encode_request({"type": "hello", "protocol": PROTOCOL, **self._hello, **place})
        # A daemon that turns a connection away says why and closes, and that is worth more than the broken pipe.
        with contextlib.suppress(BrokenPipeError):
            connection.send(line)

    def _await_welcome(self, connection: Connection) -> None:
        try:
            welcome = self._request(connection, b"", "welcome")
        except _Refused:
            self._disconnect()
            raise
        self._coming_info, self._is_welcomed = welcome["info"], True
        if not self._is_in_run:
            if not self._has_moved:
                codes = self.codes
                self._move_to(welcome)
                self.take_codes(codes)
            self.switch_id = welcome.get("switch")
            self.info, self._joined_path, self._is_in_run = welcome["info"], connection.path, True

    def _replace_connection(self) -> None:
        """Greets the daemon anew, without waiting for it: a run that has no connection soon ends."""
        self._disconnect()
        if self._joined_path and self._is_in_run:
            with contextlib.suppress(OSError, Error):
                connection = Connection(self._joined_path, self._timeout_s)
                self._greet(connection)
                self._connection = connection

    def _unavailable(self, error: OSError, waited_s: float) -> DaemonUnavailable:
        if self._joined_path:
            return DaemonUnavailable(
                f"the daemon went away and was not back in {waited_s:g} s (the `timeout`): {error}"
            )
        return DaemonUnavailable(
            f"no graphfeed daemon answers: {error}. Start one with `graphfeed serve`, point `socket=` or "
            "GRAPHFEED_SOCKET at one, or use Loader.from_file"
        )

    def _disconnect(self) -> None:
        connection, self._connection, self._is_welcomed, self._is_flowing = self._connection, None, False, False
        self._arrived.clear()
        self.tickets.clear()
        self._coming_tables, self._sample_info, self._sample_tables = {}, {}, {}
        if connection:
            connection.close()


def _start_lines(calls: list[Call], **place: Any) -> bytes:
    recalls = "".join(f'{{"type":"recall",{keys}}}\n' for _, keys in calls)
    return recalls.encode() + encode_request({"type": "start", **place})


class _Refused(Exception):
    """The daemon answered a request with an error, and the connection is still good."""


_feeds: weakref.WeakSet[Feed] = weakref.WeakSet()


def _abandon_feeds() -> None:
    # A child that kept the socket open would hide the trainer's death from the daemon.
    for feed in list(_feeds):
        feed.abandon_in_child()


os.register_at_fork(after_in_child=_abandon_feeds)
