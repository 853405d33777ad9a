"""A daemon that says only what a test tells it to, and the two clients behind one interface."""

import ctypes
import fcntl
import json
import os
import queue
import socket
import subprocess
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor

import graphfeed
import support
from graphfeed import _errors, _group

MFD_CLOEXEC, MFD_ALLOW_SEALING = 1, 2
F_ADD_SEALS, F_SEAL_SHRINK = 1033, 2
KINDS = {error: kind for kind, error in _errors._BY_KIND.items()}
KINDS |= {graphfeed.DaemonUnavailable: "unavailable", graphfeed.FrameError: "frame", graphfeed.Error: "internal"}
KINDS |= {_errors.BadArgument: "argument"}


class Peer:
    """The daemon's end of one connection."""

    def __init__(self, connection):
        connection.settimeout(support.DEADLINE_S)
        self._connection, self._lines = connection, connection.makefile("rb")

    def expect(self, kind, **keys):
        message = json.loads(self._lines.readline() or '{"type": "a closed connection"}')
        wanted = {"type": kind, **keys}
        assert {key: message.get(key) for key in wanted} == wanted
        return message

    def send(self, kind, /, **keys):
        self.send_bytes(json.dumps({"type": kind, **keys}).encode() + b"\n")

    def send_bytes(self, data):
        self._connection.sendall(data)

    def send_batch(self, step, frame, slot, **keys):
        """In a new slot."""
        # conda-forge builds Python for a C library that has neither this call nor the seals' names.
        descriptor = ctypes.CDLL(None).memfd_create(b"slot", MFD_CLOEXEC | MFD_ALLOW_SEALING)
        os.write(descriptor, frame)
        fcntl.fcntl(descriptor, F_ADD_SEALS, F_SEAL_SHRINK)
        line = json.dumps({"type": "slot", "slot": slot, "bytes": len(frame)}).encode() + b"\n"
        socket.send_fds(self._connection, [line], [descriptor])
        os.close(descriptor)
        self.send("batch", step=step, slot=slot, bytes=len(frame), **keys)

    def hang_up(self):
        self._lines.close()
        self._connection.close()


class ScriptedDaemon:
    def __init__(self, path):
        self.path, self._peers = str(path), []
        self._listener = socket.socket(socket.AF_UNIX)
        self._listener.settimeout(support.DEADLINE_S)
        self._listener.bind(self.path)
        self._listener.listen()

    def accept(self):
        self._peers.append(Peer(self._listener.accept()[0]))
        return self._peers[-1]

    def close(self):
        self._listener.close()
        for peer in self._peers:
            peer.hang_up()


class Client:
    """`begin` starts a command, so that the test can play the daemon; `end` gives its `value`, or `kind` and `error`.

    `warnings` has those shown so far, and `gathered` what the client has brought to the collectives of `sync`.
    """

    def __init__(self):
        self.warnings, self.gathered = [], []

    def call(self, command, argument=None):
        self.begin(command, argument)
        return self.end()


class RustClient(Client):
    def __init__(self, driver):
        super().__init__()
        self._process = subprocess.Popen([driver], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        self._lines = queue.SimpleQueue()
        threading.Thread(target=lambda: [self._lines.put(line) for line in self._process.stdout], daemon=True).start()

    def begin(self, command, argument=None):
        print(json.dumps([command, argument]), file=self._process.stdin, flush=True)

    def end(self):
        while True:
            line = self._lines.get(timeout=support.DEADLINE_S)
            if not line.startswith("{"):
                self.warnings.append(line.strip())
            elif "gathered" in (outcome := json.loads(line)):
                self.gathered.append(outcome["gathered"])
            else:
                return outcome

    def close(self):
        self._process.kill()
        self._process.wait()
        self._process.stdin.close()


class PythonClient(Client):
    """It stands in for torch.distributed with a group of two, as the Rust driver does."""

    def __init__(self, monkeypatch):
        super().__init__()
        self._monkeypatch, self._pool, self._loader = monkeypatch, ThreadPoolExecutor(1), None

    def begin(self, command, argument=None):
        self._outcome = self._pool.submit(self._perform, command, argument)

    def end(self):
        return self._outcome.result(support.DEADLINE_S)

    def _perform(self, command, argument):
        with warnings.catch_warnings(record=True) as shown:
            warnings.simplefilter("always")
            try:
                outcome = {"value": getattr(self, f"_{command}")(argument)}
            except graphfeed.Error as error:
                outcome = {"kind": KINDS[type(error)], "error": str(error)}
        messages = [str(warning.message) for warning in shown]
        self.warnings += [text.removeprefix("graphfeed: ") for text in messages if text.startswith("graphfeed: ")]
        return outcome

    def _open(self, options):
        self._loader = graphfeed.Loader("mix", **{"run": "job", "world_size": 1} | options)

    def _next(self, _):
        return getattr(next(self._loader, None), "step", None)

    def _state(self, _):
        return self._loader.state_dict()

    def _info(self, _):
        return self._loader.info

    def _steer(self, call):
        self._loader.set_weights(**call)

    def _seek(self, step):
        self._loader.seek(step)

    def _load(self, state):
        self._loader.load_state_dict(state)

    def _close(self, _):
        self._loader.close()

    def _sync(self, other):
        def all_gather(own, *_):
            self.gathered.append(own._asdict())
            return [own, own._replace(**other)]

        with self._monkeypatch.context() as patch:
            patch.setattr(_group, "current", lambda: self)
            patch.setattr(_group, "all_gather", all_gather)
            return self._loader.sync()

    def get_world_size(self, group):
        return 2

    def close(self):
        if self._loader:
            self._loader.close()
        self._pool.shutdown()
