"""One connection to the daemon (docs/socket-protocol.md): its messages, descriptors and slots."""

import array
import contextlib
import json
import os
import select
import socket
import struct
import time
import weakref
from collections import deque
from typing import Any, TypeAlias

from graphfeed._errors import DaemonUnavailable, LimitError, ProtocolError
from graphfeed._frame import Array, Parts
from graphfeed._kept import KeptSlot
from graphfeed._mapping import Mapping

Message: TypeAlias = dict[str, Any]

PROTOCOL = 1
_MAX_MESSAGE_BYTES = 1 << 20
_RECEIVE_BYTES = 1 << 16
# A kept array holds all of such a frame: following its parts would slow the smallest batches for a few pages.
_MAX_WHOLE_FRAME_BYTES = 1 << 16
_DESCRIPTOR_SPACE = socket.CMSG_SPACE(253 * 4)  # The most that Linux passes in one message.
# As plain integers, since arithmetic on the flag enums is slow.
_RECEIVE_FLAGS = int(socket.MSG_CMSG_CLOEXEC | socket.MSG_DONTWAIT)
_SEND_FLAGS = int(socket.MSG_NOSIGNAL)
_CONTROL_TRUNCATED = int(socket.MSG_CTRUNC)
_decode_json = json.JSONDecoder().raw_decode


def socket_paths(given: str | os.PathLike[str] | None) -> list[str]:
    """Where to look for the daemon. A path that the user chose is the only one."""
    if chosen := given or os.environ.get("GRAPHFEED_SOCKET"):
        return [os.path.abspath(chosen)]
    system = "/run/graphfeed/graphfeed.sock"
    if runtime := os.environ.get("XDG_RUNTIME_DIR"):
        return [f"{runtime}/graphfeed/graphfeed.sock", system]
    # Anyone can make this folder, and a stranger's daemon must not feed this user's trainer.
    fallback = f"/tmp/graphfeed-{os.getuid()}"
    with contextlib.suppress(OSError):
        if os.lstat(fallback).st_uid == os.getuid():
            return [f"{fallback}/graphfeed.sock", system]
    return [system]


def encode(message: Message) -> bytes:
    """Raises TypeError or ValueError for what JSON cannot hold. numpy and torch numbers count as plain ones."""
    return json.dumps(message, allow_nan=False, default=_plain_value).encode() + b"\n"


def encode_request(message: Message) -> bytes:
    """The daemon hangs up on a longer message, which would look like a restart and be tried until the timeout."""
    line = encode(message)
    if len(line) > _MAX_MESSAGE_BYTES:
        raise LimitError(
            f"a checkpoint or other message to the daemon may have {_MAX_MESSAGE_BYTES} bytes, and this one has "
            f"{len(line)}; pass only what state_dict() gave"
        )
    return line


def _plain_value(value: Any) -> Any:
    if not hasattr(value, "tolist"):
        raise TypeError(f"{value!r} is not a plain JSON value")
    return value.tolist()


class _Lease(weakref.ref[Array]):
    """Watches the array that all views of one batch are based on."""

    __slots__ = ("parts", "slot")
    slot: int
    parts: Parts | None


class Connection:
    """Raises `ConnectionError` when the daemon has gone, and `DaemonUnavailable` when it is silent."""

    def __init__(self, path: str, timeout_s: float) -> None:
        self.path = path
        self.tables: dict[int, Mapping] = {}
        self.last_waiting_message_at = 0.0
        self.was_waiting = False  # Left true by an interrupt inside a wait, where it loses nothing.
        self._timeout_s = timeout_s
        self._owner_pid = os.getpid()
        self._slots: dict[int, Mapping] = {}
        self._leases: dict[int, _Lease] = {}
        self._ended_leases: deque[_Lease] = deque()
        self._descriptors: deque[int] = deque()
        self._lines: deque[bytes] = deque()
        self._partial_line = b""
        self._socket = socket.socket(socket.AF_UNIX, socket.SOCK_STREAM)
        try:
            # The kernel's own timeout, since Python's costs another system call for each send.
            self._socket.setblocking(True)
            limit = struct.pack("ll", *divmod(max(int(timeout_s * 1e6), 1), 1_000_000))
            self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_SNDTIMEO, limit)
            self._socket.connect(path)
        except BaseException:
            self._socket.close()
            raise
        self._poll = select.poll()
        self._poll.register(self._socket, select.POLLIN)

    def send(self, line: bytes) -> None:
        try:
            self._socket.sendall(line, _SEND_FLAGS)
        except BlockingIOError:
            raise self._silence() from None

    def send_with(self, line: bytes, descriptor: int) -> None:
        control = [(socket.SOL_SOCKET, socket.SCM_RIGHTS, struct.pack("i", descriptor))]
        try:
            sent_bytes = self._socket.sendmsg([line], control, _SEND_FLAGS)
        except BlockingIOError:
            raise self._silence() from None
        if sent_bytes < len(line):
            self.send(line[sent_bytes:])

    def send_next(self, step: int, first_lines: str = "") -> None:
        """Asks for a step, and gives back the slots whose batches are gone."""
        self.send(f'{first_lines}{{"type":"next","step":{step},"released":{self._end_leases()}}}\n'.encode())

    def send_take(self, request_id: int, first_lines: str = "") -> None:
        """Likewise for the answer to a `sample`."""
        self.send(f'{first_lines}{{"type":"take","id":{request_id},"released":{self._end_leases()}}}\n'.encode())

    def _end_leases(self) -> list[int]:
        released = []
        while self._ended_leases:
            slot = self._ended_leases.popleft().slot
            del self._leases[slot]
            released.append(slot)
        return released

    def has_slots_to_release(self) -> bool:
        return bool(self._ended_leases)

    def lease(self, slot: int, size_bytes: int) -> tuple[Array, Parts | None, Mapping]:
        """A batch's bytes, and a list for its `Frame`. The slot is released once that array and its views are gone."""
        mapping = self._slots.get(slot)
        if mapping is None or mapping.size_bytes < size_bytes:
            raise ProtocolError(f"{self.path} sent a batch of {size_bytes} bytes, but no slot {slot} that holds it")
        data = mapping.view(size_bytes)
        # The callback is not Python code, so it is safe in any thread and cannot swallow a KeyboardInterrupt.
        lease = _Lease(data, self._ended_leases.append)
        lease.slot, lease.parts = slot, [] if size_bytes > _MAX_WHOLE_FRAME_BYTES else None
        self._leases[slot] = lease
        return data, lease.parts, mapping

    def receive(self, wait: bool = True) -> Message | None:
        """The next message that is not the connection's own business. None only if not `wait`."""
        while True:
            while not self._lines:
                if not self._read(wait):
                    return None
            line = self._lines.popleft()
            try:
                message: Message = _decode_json(line.decode())[0]
                kind = message["type"]
            except (ValueError, TypeError, KeyError):
                raise ProtocolError(f"{self.path} is not a graphfeed daemon: it sent {line[:80]!r}") from None
            if kind == "batch" or kind == "sampled":
                return message
            if kind == "slot":
                self._slots[message["slot"]] = self._map_descriptor(writable=True)
            elif kind == "retire":
                self._slots.pop(message["slot"], None)
            elif kind == "table":
                self.tables[message["table"]] = self._map_descriptor(writable=False)
            elif kind == "ids":
                return message | {"mapping": self._map_descriptor(writable=False)}
            elif kind == "waiting":
                self.last_waiting_message_at = time.monotonic()
                if message.get("progress"):
                    return message
            else:
                return message

    def _read(self, wait: bool) -> bool:
        self.was_waiting = True
        ready = self._poll.poll(self._timeout_s * 1000 if wait else 0)
        self.was_waiting = False
        if not ready:
            if wait:
                raise self._silence()
            return False
        data, control, flags, _ = self._socket.recvmsg(_RECEIVE_BYTES, _DESCRIPTOR_SPACE, _RECEIVE_FLAGS)
        for _, kind, packed in control:
            if kind == socket.SCM_RIGHTS:
                self._descriptors.extend(array.array("i", packed))
        if flags & _CONTROL_TRUNCATED:
            raise LimitError("this process has no descriptor to spare for a slot; raise `ulimit -n`")
        if not data:
            raise ConnectionResetError("the daemon closed the connection")
        *lines, self._partial_line = (self._partial_line + data).split(b"\n")
        self._lines.extend(lines)
        return True

    def _map_descriptor(self, writable: bool) -> Mapping:
        if not self._descriptors:
            raise ProtocolError(f"a message from {self.path} came without its descriptor")
        return Mapping(self._descriptors.popleft(), writable)

    def _silence(self) -> DaemonUnavailable:
        return DaemonUnavailable(f"the daemon at {self.path} was silent for {self._timeout_s:g} s (the `timeout`)")

    def say_goodbye(self) -> bool:
        """Leaves the run, without waiting for the daemon. False if the daemon was not there to hear it."""
        with contextlib.suppress(OSError):
            self._socket.send(encode({"type": "close"}), _SEND_FLAGS | socket.MSG_DONTWAIT)
            self._socket.shutdown(socket.SHUT_RDWR)  # Wakes any thread that waits for a batch.
            return True
        return False

    def close(self) -> None:
        """Closes this process's copy of the socket. Of its slots there stays only what arrays point into."""
        self._socket.close()
        while self._descriptors:
            os.close(self._descriptors.popleft())
        slots, self._slots = self._slots, {}
        if os.getpid() == self._owner_pid:
            for number, lease in list(self._leases.items()):
                # A slot with `before_unmap` is page-locked, and goes once its copy to the device has ended.
                if lease() is not None and (slot := slots.get(number)) and not slot.before_unmap:
                    KeptSlot(slot, [lease] if lease.parts is None else lease.parts)
        self.tables.clear()
