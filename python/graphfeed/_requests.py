"""Asks the daemon for batches of the trainer's own seeds, several at a time."""

import ctypes
import fcntl
import itertools
import json
import os
import weakref
from collections import deque
from collections.abc import Iterable, Sequence

from graphfeed import _libc
from graphfeed._connection import Connection, Message
from graphfeed._errors import LimitError, error_from
from graphfeed._feed import Delivery, Feed, Ticket
from graphfeed._frame import Array
from graphfeed._seeds import Seeds, packed

# More come in a file, so that all that is under way fits in the socket's buffer.
_MAX_INLINE_VALUES = 64
_MAX_AHEAD = 48  # Of all of a loader's loops together. The daemon takes 64.


class Request:
    """One `Seeds` on its way to being a batch."""

    __slots__ = ("has_key", "keys", "stamp", "ticket", "values")

    def __init__(self, seeds: Seeds) -> None:
        self.keys, self.values = packed(seeds)
        self.has_key = seeds.key is not None
        self.ticket: Ticket | None = None
        # All beside the seeds that the ticket's batch depends on: the step, the count of moves, and the ordinal.
        self.stamp = (-1, 0, 0)

    @property
    def delivery(self) -> Delivery | None:
        answer = self.ticket.answer if self.ticket else None
        return answer if isinstance(answer, Delivery) else None


class Requester:
    """Callers hold the feed's lock."""

    def __init__(self, feed: Feed) -> None:
        self.feed = feed
        self._ids = itertools.count()
        self._place = (-1, 0)
        self._ordinal = 0  # How many batches it has given at that place.
        # The checkpoint that was read last, with its random seed and its codes of text.
        self._read: tuple[bytes, int, str] = (b"", 0, "{}")
        self._told_codes: tuple[weakref.ref[Connection], str] | None = None

    def next_stamp(self) -> tuple[int, int, int]:
        place = self.feed.step, self.feed.move_count
        return *place, self._ordinal if place == self._place else 0

    def fetch(self, requests: Sequence[Request]) -> Delivery:
        """Waits for the batch of the first, and has the others made as if they were to follow at once."""
        answer = self.feed.with_connection(lambda connection: self._exchange(connection, requests))
        if isinstance(answer, dict) and answer["kind"] == "limit" and self.feed.garbage_held_slots():
            requests[0].ticket = None
            answer = self.feed.with_connection(lambda connection: self._exchange(connection, requests))
        if self.feed.warnings.unshown:
            self.feed.warnings.show()
        if isinstance(answer, dict):
            raise error_from(answer)
        return answer

    def advance(self, fetched: Delivery) -> None:
        """Counts a batch as taken."""
        # Codes that the trainer has seen must hold from here on, though no step may follow.
        if fetched.codes and fetched.codes != self._seed_and_codes()[1]:
            self.feed.take_codes(fetched.codes)
        step, move_count, ordinal = self.next_stamp()
        self._place, self._ordinal, self.feed.info = (step, move_count), ordinal + 1, fetched.info

    def _seed_and_codes(self) -> tuple[int, str]:
        if self._read[0] is not self.feed.state:
            state = json.loads(self.feed.state)
            self._read = self.feed.state, int(state["seed"]), state.get("categories") or "{}"
        return self._read[1:]

    def _exchange(self, connection: Connection, requests: Sequence[Request]) -> Delivery | Message:
        feed, (step, move_count, first_ordinal) = self.feed, self.next_stamp()
        unsent = []
        for ordinal, request in enumerate(requests, first_ordinal):
            stamp, ticket = (step, move_count, 0 if request.has_key else ordinal), request.ticket
            if request.stamp != stamp or ticket is None or not (ticket.answer or ticket.id in feed.tickets):
                request.stamp, request.ticket = stamp, None
                unsent.append(request)
        lines = self._cancel_abandoned()
        for request in unsent:
            if request is requests[0] or len(feed.tickets) < _MAX_AHEAD:
                lines = self._send(connection, lines, request)
        ticket = requests[0].ticket
        assert ticket is not None
        connection.send_take(ticket.id, lines)
        while ticket.answer is None:
            feed.note(connection, connection.receive())
            if ticket.answer is None and connection.has_slots_to_release():
                connection.send_take(ticket.id)  # The daemon may need an abandoned batch's slot.
        return ticket.answer

    def _cancel_abandoned(self) -> str:
        tickets = self.feed.tickets
        if not (abandoned := [number for number, ticket in tickets.items() if ticket() is None]):
            return ""
        for number in abandoned:
            del tickets[number]
        return f'{{"type":"cancel","ids":{abandoned}}}\n'

    def _send(self, connection: Connection, lines: str, request: Request) -> str:
        """Returns what is left to send, of `lines` and this request."""
        feed, (step, _, ordinal) = self.feed, request.stamp
        keys, (seed, codes) = request.keys, self._seed_and_codes()
        if self._told_codes != (told := (weakref.ref(connection), codes)):
            keys, self._told_codes = f'{keys},"categories":{json.dumps(codes, ensure_ascii=False)}', told
        ticket = request.ticket = Ticket(next(self._ids))
        feed.tickets[ticket.id], feed.sampled_step = weakref.ref(ticket), step
        lines += f'{{"type":"sample","id":{ticket.id},"step":{step},"seed":{seed},"ordinal":{ordinal},'
        if len(request.values) <= _MAX_INLINE_VALUES:
            return f'{lines}{keys},"values":{request.values.tolist()}}}\n'
        descriptor = _sealed(request.values)
        try:
            connection.send_with(f"{lines}{keys}}}\n".encode(), descriptor)
        finally:
            os.close(descriptor)
        return ""


def _sealed(values: Array) -> int:
    descriptor, rest = -1, values.data.cast("B")
    try:
        descriptor = _libc.libc.memfd_create(b"graphfeed-seeds", _libc.MFD_CLOEXEC | _libc.MFD_ALLOW_SEALING)
        if descriptor < 0:
            raise OSError(os.strerror(ctypes.get_errno()))
        while rest:
            rest = rest[os.write(descriptor, rest) :]
        fcntl.fcntl(descriptor, _libc.F_ADD_SEALS, _libc.F_SEAL_SHRINK | _libc.F_SEAL_GROW | _libc.F_SEAL_WRITE)
    except OSError as error:
        if descriptor >= 0:
            os.close(descriptor)
        raise LimitError(f"the host refused a file of {values.nbytes} bytes for the seeds: {error}") from None
    return int(descriptor)


class Lookahead:
    """The requests of one loop. What is made ahead is a guess, and is made again if the loader has moved meanwhile."""

    def __init__(self, requester: Requester, all_seeds: Iterable[Seeds]) -> None:
        self.requests: deque[Request] = deque()
        self._requester = requester
        self._all_seeds = iter(all_seeds)
        self._failure: Exception | None = None  # of the seeds that follow `requests`, and raised in its turn
        self._length = _MAX_AHEAD
        self._expected_stamp: tuple[int, int, int] | None = None

    def coming(self) -> list[Request]:
        """The next request and those that are worth making ahead. Raises StopIteration after the last."""
        length = min(self._length, self._requester.feed.request_window)
        while len(self.requests) < length and self._failure is None:
            try:
                self.requests.append(Request(next(self._all_seeds)))
            except StopIteration:
                break
            except Exception as failure:
                self._failure = failure
        if not self.requests:
            try:
                raise self._failure or StopIteration
            finally:
                self._failure = None
        stamp, expected = self._requester.next_stamp(), self._expected_stamp
        parts = 2 if self.requests[0].has_key else 3
        has_guessed_wrong = expected is not None and stamp[:parts] != expected[:parts]
        self._length = 1 if has_guessed_wrong else min(2 * self._length, _MAX_AHEAD)
        return list(itertools.islice(self.requests, min(length, self._length)))

    def pass_first(self) -> None:
        # A failure's traceback may hold the request, and must not hold its slot.
        self.requests.popleft().ticket = None
        self._expected_stamp = self._requester.next_stamp()
