"""Runs the real binary for tests, and writes small graphs and stream files for it."""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import graphfeed

ROOT = Path(__file__).resolve().parent.parent
BINARY = Path(os.environ.get("GRAPHFEED_BIN") or ROOT / "target" / "debug" / "graphfeed").absolute()
DEADLINE_S = 120  # Only a failing test waits this long.


def require(present, what):
    """Skips the test, saying why, when `what` is missing. CI has everything, so there it fails."""
    if present:
        return
    if os.environ.get("CI") == "true":
        pytest.fail(f"this test needs {what}")
    pytest.skip(f"NOT TESTED: needs {what}")


def short_temp_folder():
    """A folder for sockets, whose paths may have 107 bytes: pytest's own folders are too deep."""
    return Path(tempfile.mkdtemp(prefix="gf-", dir="/tmp"))


def environment(changes=None):
    """This process's variables with `changes` applied; None removes one."""
    return {name: str(value) for name, value in {**os.environ, **(changes or {})}.items() if value is not None}


def run_command(*command, check=True, env=None, timeout=DEADLINE_S, **options):
    """Runs any program to its end, with its output captured as text. `env` holds changes only."""
    words = [str(word) for word in command]
    done = subprocess.run(words, capture_output=True, text=True, env=environment(env), timeout=timeout, **options)
    assert not check or done.returncode == 0, f"{words} exited with {done.returncode}:\n{done.stdout}\n{done.stderr}"
    return done


def run(*args, **options):
    """Runs `graphfeed ARGS`."""
    return run_command(BINARY, *args, **options)


def run_python(code, *args, **options):
    """Runs `code` in a new interpreter, which can import graphfeed and this module."""
    return run_command(sys.executable, "-c", code, *args, **options)


def wait_until(condition, what, timeout=DEADLINE_S):
    """Returns the first true value of `condition()`. `what` is a phrase, or a function that gives one."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what() if callable(what) else what}"
        time.sleep(0.01)
    return value


def write_table(path, **columns):
    """Writes a Parquet file. A numpy matrix becomes a column of fixed-size lists."""

    def to_arrow(values):
        if isinstance(values, np.ndarray) and values.ndim == 2:
            return pa.FixedSizeListArray.from_arrays(values.reshape(-1), values.shape[1])
        return values

    Path(path).parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table({name: to_arrow(values) for name, values in columns.items()}), path)


def write_random_graph(folder, nodes=200, edges=1000, features=4, classes=3, seed=0, split=True):
    """Writes a graph with ids 0..nodes-1, and returns its columns by name. The split is 60/20/20, shuffled."""
    random = np.random.default_rng(seed)
    node_columns = {
        "id": np.arange(nodes),
        "feat": random.standard_normal((nodes, features), dtype=np.float32),
        "label": random.integers(classes, size=nodes),
    }
    if split:
        node_columns["split"] = random.permutation(np.resize(["train", "train", "train", "val", "test"], nodes))
    edge_columns = {"src": random.integers(nodes, size=edges), "dst": random.integers(nodes, size=edges)}
    write_table(Path(folder) / "nodes.parquet", **node_columns)
    write_table(Path(folder) / "edges.parquet", **edge_columns)
    return node_columns | edge_columns


def write_stream(path, **keys):
    """Saves a stream file by rename, so that a daemon never sees half of it. Values may hold `Path`s."""
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.draft")
    draft.write_text("".join(f"{key}: {json.dumps(value, default=str)}\n" for key, value in keys.items()))
    return draft.replace(path)


class Daemon:
    """`graphfeed serve STREAMS FLAGS` with a socket, state folder and cache of its own, which restarts keep.

    `events` collects its JSON log lines, over all restarts. Use it in a `with`, or through the `serve` fixture.
    """

    def __init__(self, streams, *flags, env=None, cache_dir=None):
        self.streams = streams
        self.flags = flags
        self.env = env
        self.home = short_temp_folder()
        self.socket = self.home / "graphfeed.sock"
        self.state_dir = self.home / "state"
        self.cache_dir = Path(cache_dir or self.home / "cache")
        self.process = None
        self.events = []
        self.log = []

    def start(self, wait=True):
        """Starts the process and, with `wait`, returns once its socket accepts."""
        command = [BINARY, "serve", self.streams, "--socket", self.socket, "--state-dir", self.state_dir]
        command += ["--cache-dir", self.cache_dir, "--log-format", "json", *self.flags]
        self.process = subprocess.Popen(
            [str(word) for word in command],
            stdin=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            text=True,
            env=environment(self.env),
        )
        self._log_reader = threading.Thread(target=self._collect, args=(self.process.stderr,), daemon=True)
        self._log_reader.start()
        if wait:
            wait_until(self._accepts, lambda: f"the daemon's socket; its log:\n{self.log_tail()}")
        return self

    def _collect(self, stderr):
        with stderr:
            for line in stderr:
                self.log.append(line)
                if line.startswith("{") and line.endswith("}\n"):  # SIGKILL may cut the last line.
                    self.events.append(json.loads(line))

    def _accepts(self):
        if self.process.poll() is not None:
            pytest.fail(f"the daemon exited with {self.stop()}:\n{self.log_tail()}")
        with socket.socket(socket.AF_UNIX) as probe:
            return probe.connect_ex(str(self.socket)) == 0

    def log_tail(self):
        return "".join(self.log[-30:])

    def find_events(self, event, since=0, **fields):
        """The events of that name and with those field values, from index `since` of `events` on."""
        wanted = {"event": event, **fields}
        return [found for found in self.events[since:] if all(found.get(key) == wanted[key] for key in wanted)]

    def wait_for_event(self, event, since=0, timeout=DEADLINE_S, **fields):
        """The first such event. To wait for a new one, pass the `len(daemon.events)` from before its cause."""
        return wait_until(
            lambda: self.find_events(event, since, **fields),
            lambda: f"`{event}` with {fields}; the log:\n{self.log_tail()}",
            timeout,
        )[0]

    def command(self, *args, **options):
        """Runs `graphfeed ARGS` against this daemon."""
        return run(*args, "--socket", self.socket, **options)

    def status(self):
        return json.loads(self.command("status", "--json").stdout)

    def loader(self, stream, **options):
        return graphfeed.Loader(stream, socket=self.socket, **options)

    def stop(self, with_signal=signal.SIGTERM):
        """Ends the process, reads the rest of its log, and returns its exit status."""
        self.process.send_signal(with_signal)
        status = self.process.wait(DEADLINE_S)
        self._log_reader.join(DEADLINE_S)
        return status

    def kill(self):
        return self.stop(signal.SIGKILL)

    def restart(self, wait=True):
        """SIGKILL, then a new process on the same socket, state folder and cache."""
        self.kill()
        return self.start(wait)

    def close(self):
        if self.process:
            self.kill()
        shutil.rmtree(self.home, ignore_errors=True)

    def __enter__(self):
        try:
            return self.start()
        except BaseException:
            self.close()
            raise

    def __exit__(self, *_):
        self.close()
