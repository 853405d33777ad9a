"""What a trainer shows while it waits for a compile, on a real terminal."""

import contextlib
import fcntl
import json
import os
import pty
import re
import select
import signal
import subprocess
import sys
import termios
import time

import pytest

import mixes
import support
from graphfeed import _progress
from scripted_daemon import ScriptedDaemon

COLUMNS = 72
PROGRESS = {"graph": "/data/pap\x1b[2Jers", "activity": "reading the {edges}\n", "percent": 40}
JOIN = """
import multiprocessing, sys, threading, graphfeed
try:
    graphfeed.Loader("mix", socket=sys.argv[1], run="job", rank=int(sys.argv[2]), world_size=2)
except (graphfeed.Error, KeyboardInterrupt) as error:
    print(type(error).__name__, end="", file=sys.stderr)
assert threading.active_count() == 1
multiprocessing.set_start_method("spawn")
"""


class Terminal:
    """A program whose standard error is a pseudo-terminal, or else a pipe."""

    def __init__(self, *command, columns=COLUMNS, is_pipe=False, env=None):
        self._ours, theirs = os.pipe() if is_pipe else pty.openpty()
        if not is_pipe:
            fcntl.ioctl(theirs, termios.TIOCSWINSZ, bytes([24, 0, columns, 0, 0, 0, 0, 0]))
        words = [str(word) for word in command]
        self.process = subprocess.Popen(words, stdout=subprocess.DEVNULL, stderr=theirs, env=support.environment(env))
        os.close(theirs)
        self._written = b""

    def text(self):
        with contextlib.suppress(OSError):  # A terminal fails once the program has closed it.
            while select.select([self._ours], [], [], 0)[0] and (data := os.read(self._ours, 1 << 16)):
                self._written += data
        return self._written.decode(errors="replace")

    def wait_for(self, text):
        support.wait_until(lambda: text in self.text(), lambda: f"{text!r} in {self.text()!r}")

    def screen_at_end(self):
        """What a user is left with."""
        support.wait_until(lambda: (self.text(), self.process.poll())[1] is not None, "the program's end")
        assert self.process.returncode == 0, self.text()
        shown = ""
        for drawn in self.text().split("\r"):
            shown = drawn + shown[len(drawn) :]
        return shown.strip()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        os.close(self._ours)


@pytest.fixture
def scripted():
    folder = support.short_temp_folder()
    with contextlib.closing(ScriptedDaemon(folder / "socket")) as daemon:
        yield daemon
    (folder / "socket").unlink()
    folder.rmdir()


def keep_waiting(daemon, **keys):
    """Keeps a client waiting for longer than a quick start takes."""
    peer = daemon.accept()
    peer.expect("hello")
    time.sleep(1.2)
    peer.send("waiting", reason="waiting for the stream's graphs", **keys)
    return peer


@pytest.mark.parametrize("columns", [COLUMNS, 0])
@pytest.mark.parametrize("ending", ["StreamError", "KeyboardInterrupt"])
def test_the_bar_fits_is_escaped_and_is_wiped_off(scripted, ending, columns):
    with Terminal(sys.executable, "-c", JOIN, scripted.path, 0, columns=columns) as terminal:
        peer = keep_waiting(scripted, progress=PROGRESS)
        terminal.wait_for(r"graphfeed: pap\x1b[2Jers: reading the {edges}\n  40%|")
        peer.send("waiting", reason="", progress=PROGRESS | {"activity": "long " * 50 + "end", "percent": None})
        terminal.wait_for("long end 00:")
        if ending == "StreamError":
            peer.send("error", kind="stream", message="broken")
        else:
            terminal.process.send_signal(signal.SIGINT)
        assert terminal.screen_at_end() == ending
        assert not re.search("[\x1b\n]", terminal.text())
        assert max(map(len, terminal.text().split("\r"))) < (columns or 80)


@pytest.mark.parametrize(
    "rank, options, keys",
    [
        (0, {"is_pipe": True}, {"progress": PROGRESS}),
        (1, {}, {"progress": PROGRESS}),
        (0, {"env": {"LOCAL_RANK": 1}}, {"progress": PROGRESS}),
        (0, {"env": {"TQDM_DISABLE": 1}}, {"progress": PROGRESS}),
        (0, {}, {}),
    ],
    ids=["pipe", "other rank", "other process", "turned off", "no compile"],
)
def test_nothing_is_drawn(scripted, rank, options, keys):
    with Terminal(sys.executable, "-c", JOIN, scripted.path, rank, **options) as terminal:
        keep_waiting(scripted, **keys).send("error", kind="stream", message="broken")
        assert terminal.screen_at_end() == terminal.text() == "StreamError"


def test_a_quick_start_draws_nothing(monkeypatch):
    ours, theirs = pty.openpty()
    with open(ours, "rb", buffering=0) as screen, open(theirs, "w") as stderr, monkeypatch.context() as patch:
        patch.setattr(sys, "stderr", stderr)
        patch.setattr(time, "monotonic", iter([0.0, 0.9]).__next__)
        _progress.CompileBar(0).show(PROGRESS)
        print("nothing", end="", file=stderr, flush=True)
        assert screen.read(100) == b"nothing"


@contextlib.contextmanager
def held_back(cache, is_derived, *compile_args):
    """Compiles, and then makes it look as if another process were 40% through one of the entries."""
    support.run("compile", *compile_args, "--cache-dir", cache)
    (building,) = cache.glob("*/building")
    (entry,) = building.parent.glob("*.*" if is_derived else "?" * 32)
    (key,) = (building.parent / "keys").iterdir()
    claim = os.open(entry.rename(building / (entry if is_derived else key).name), os.O_RDONLY)
    try:
        fcntl.flock(claim, fcntl.LOCK_EX)
        os.setxattr(claim, "user.graphfeed.progress", b'{"activity": "sorting", "percent": 40}')
        yield
    finally:
        os.close(claim)


@pytest.fixture
def stream(tmp_path):
    support.write_random_graph(tmp_path / "papers")
    keys = {"sources": [tmp_path / "papers"], "names": ["papers"], "feature_dtype": "float16", "global_batch_size": 8}
    return support.write_stream(tmp_path / "streams" / "mix.yaml", **keys)


@pytest.mark.parametrize("is_derived", [False, True])
def test_a_private_daemons_trainer_sees_a_compile_in_another_process(stream, tmp_path, is_derived):
    code = "import sys, graphfeed; next(graphfeed.Loader.from_file(sys.argv[1]))"
    with contextlib.ExitStack() as stack:
        with held_back(tmp_path / "cache", is_derived, stream):
            env = {"GRAPHFEED_CACHE_DIR": tmp_path / "cache"}
            terminal = stack.enter_context(Terminal(sys.executable, "-c", code, stream, columns=120, env=env))
            terminal.wait_for("graphfeed: papers: waiting for a compile of the same graph: sorting  40%|")
        assert terminal.screen_at_end() == ""


def test_a_client_hears_of_its_own_graph_only(serve, stream, tmp_path):
    support.write_random_graph(tmp_path / "other", seed=1)
    support.write_stream(stream.with_name("other.yaml"), sources=[tmp_path / "other"], names=["other"])
    with held_back(tmp_path / "cache", False, stream):
        daemon = serve(stream.parent, cache_dir=tmp_path / "cache")
        heard = {}
        for name, last in (("mix", "40"), ("other", '"welcome"')):
            with mixes.raw_connection(daemon) as connection, connection.makefile() as lines:
                connection.sendall(mixes.hello(name))
                heard[name] = [json.loads(next(lines))]
                while last not in (json.dumps(heard[name][-1]["type"]), str(progress_of(heard[name][-1], "percent"))):
                    heard[name].append(json.loads(next(lines)))
    assert progress_of(heard["mix"][-1], "graph") == str(tmp_path / "papers")
    assert {progress_of(message, "graph") for message in heard["other"]} <= {None, str(tmp_path / "other")}


def progress_of(message, key):
    return message.get("progress", {}).get(key)


def test_the_compile_command_redraws_one_line(tmp_path):
    support.write_random_graph(graph := tmp_path / "pap\x07ers")
    with contextlib.ExitStack() as stack:
        with held_back(tmp_path / "cache", False, graph):
            command = [support.BINARY, "compile", graph, "--cache-dir", tmp_path / "cache"]
            terminal = stack.enter_context(Terminal(*command))
            terminal.wait_for(r"pap\u0007ers: waiting for a compile of the same graph: sorting, 40%")
        terminal.screen_at_end()
        assert terminal.text().endswith("\r\x1b[K") and not re.search("[\x07\n]", terminal.text())
