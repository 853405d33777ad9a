"""Wherever `write_graph` is stopped, its path holds the old graph or the new, and the next call clears up."""

import errno
import fcntl
import os
import signal

import pyarrow.parquet as pq
import pytest

import graphfeed
import support
from graphfeed._write import swap

# Forks a writer for each line that runs in the code that touches the folders, and has it signal itself there.
STOP_AT_EACH_LINE = """
import itertools, os, shutil, sys
from pathlib import Path
import pyarrow.parquet as pq
import graphfeed
from graphfeed._write import folder as folder_module, swap

folder, stop, can_exchange = Path(sys.argv[1]), int(sys.argv[2]), sys.argv[3] == "True"
if not can_exchange:
    swap._exchange = lambda left, right: False

def write(count):
    graphfeed.write_graph({"src": range(count), "dst": range(count)}, folder)

def found():
    if not folder.exists():
        return None
    [count] = {pq.read_metadata(folder / name).num_rows for name in ("nodes.parquet", "edges.parquet")}
    return count

def trace(frame, event, argument):
    code = frame.f_code
    if code.co_filename != swap.__file__ and code.co_name not in ("draft_folder", "write_graph", "_rmtree_safe_fd"):
        return None
    if event == "line" and next(lines) == stop_line:
        os.kill(os.getpid(), stop)
    return trace

seen = set()
for stop_line in itertools.count():
    write(1)
    assert os.listdir(folder.parent) == [folder.name]
    if not (child := os.fork()):
        lines = itertools.count()
        sys.settrace(trace)
        try:
            write(2)
        except BaseException as error:
            os._exit(1 if isinstance(error, KeyboardInterrupt) else 2)
        os._exit(0)
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    assert status in (0, 1, -stop)
    seen.add(found())
    swap.clear_abandoned(folder)
    assert found() in (1, 2)
    if status == 0:
        break
print(*sorted(map(str, seen)))
"""


@pytest.mark.parametrize(
    ("stop", "can_exchange", "seen"),
    [
        (signal.SIGKILL, True, "1 2"),
        (signal.SIGINT, True, "1 2"),
        (signal.SIGINT, False, "1 2"),
        (signal.SIGKILL, False, "1 2 None"),  # As on NFS, where the next writer puts the old graph back.
    ],
)
def test_a_writer_may_be_stopped_at_any_line(tmp_path, stop, can_exchange, seen):
    assert support.run_python(STOP_AT_EACH_LINE, tmp_path / "g", int(stop), can_exchange).stdout.strip() == seen


def test_a_live_writers_draft_is_left_alone(tmp_path):
    with swap.replacing(tmp_path / "g") as draft:
        graphfeed.write_graph({"src": [0, 1], "dst": [1, 0]}, draft)
        graphfeed.write_graph({"src": [0], "dst": [1]}, tmp_path / "g")
    assert pq.read_metadata(tmp_path / "g/edges.parquet").num_rows == 2
    assert os.listdir(tmp_path) == ["g"]


def test_without_locks_only_old_drafts_are_cleared(tmp_path, monkeypatch):
    def refuse(file, operation):
        raise OSError(errno.ENOLCK, "No locks available")

    monkeypatch.setattr(fcntl, "flock", refuse)
    old, recent = (tmp_path / f".g.write_graph-{digit * 32}" for digit in "01")
    for workspace in (old, recent):
        workspace.mkdir()
        (workspace / "lock").touch()
    os.utime(old / "lock", (0, 0))
    graphfeed.write_graph({"src": [0], "dst": [1]}, tmp_path / "g")
    assert sorted(tmp_path.iterdir()) == [recent, tmp_path / "g"]
