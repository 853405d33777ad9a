"""A forked child keeps the batches that it inherits, whatever its parent does with them."""

import pytest

import support

# Each script runs in an interpreter of its own, since pytest's has threads.
START = """
import multiprocessing, os, subprocess, sys
import numpy as np
import graphfeed

def slot_of(batch):
    return np.frombuffer(batch.frame, np.uint8).ctypes.data

def overwrite(loader, slot):
    assert any(slot_of(next(loader)) == slot for _ in range(1000)), "the slot was never used again"

def fork(check):
    '''Returns a function that lets the child run `check`, and gives its exit code.'''
    wait, go = os.pipe()
    if (pid := os.fork()) == 0:
        os.close(go)
        os.read(wait, 1)
        os._exit(0 if check() else 1)
    def finish():
        os.write(go, b"!")
        return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    return finish
"""


def run(script, *args):
    assert support.run_python(f"{START}{script}\nprint('done')", *args).stdout == "done\n"


EVERY_VIEW = """
loader = graphfeed.Loader("bfloat16", socket=sys.argv[1])
batch = next(loader)
kept = [batch.nodes["feat"], batch.edge_index[1][::2], batch.frame, batch.to_pyg().x, batch.to_pyg().n_id[2:]]
expected, slot = [view.tolist() for view in kept], slot_of(batch)
del batch

def is_whole():
    return [view.tolist() for view in kept] == expected

def check_after(event):
    assert event.wait(120) and is_whole()
    assert fork(is_whole)() == 0

finish = fork(is_whole)
context = multiprocessing.get_context("fork")
overwritten = context.Event()
child = context.Process(target=check_after, args=[overwritten], daemon=True)
child.start()
del kept
overwrite(loader, slot)
overwritten.set()
child.join()
assert (finish(), child.exitcode) == (0, 0)
"""


def test_every_view_stays_whole_after_the_slot_is_used_again(daemon):
    run(EVERY_VIEW, daemon.socket)


DATA_LOADER = """
import torch

loader = graphfeed.Loader("mix", socket=sys.argv[1], device="cpu")
x = next(loader).to_pyg().x
expected, overwritten = x.clone(), multiprocessing.Event()

class Rows(torch.utils.data.Dataset):
    def __len__(self):
        return len(expected)

    def __getitem__(self, row):
        assert overwritten.wait(120)
        return x[row]

rows = iter(torch.utils.data.DataLoader(Rows(), batch_size=16, num_workers=2, multiprocessing_context="fork"))
address = x.data_ptr()
del x
assert any(abs(next(loader).nodes["feat"].data_ptr() - address) < 8192 for _ in range(1000))
overwritten.set()
assert torch.cat(list(rows)).equal(expected)
"""


def test_data_loader_workers_keep_tensors(daemon):
    run(DATA_LOADER, daemon.socket)


CHANGES = """
loader = graphfeed.Loader("mix", socket=sys.argv[1])
feat = next(loader).nodes["feat"]

def has_then_scribbles(value):
    is_right = (feat == value).all()
    feat[:] = -1
    return is_right

finishes = []
for value in (1, 1, 2):
    feat[:] = value
    finishes.append(fork(lambda: has_then_scribbles(value)))
feat[:] = 3
assert [finish() for finish in finishes] == [0, 0, 0] and (feat == 3).all()
"""


def test_changes_in_place_reach_only_later_children(daemon):
    run(CHANGES, daemon.socket)


MANY_CHILDREN = """
loader = graphfeed.Loader("wide", socket=sys.argv[1])
finishes = []
for _ in range(60):
    batch = next(loader)
    expected = bytes(batch.frame)
    finishes.append(fork(lambda: batch.frame == expected))
    subprocess.run(["true"], check=True, preexec_fn=os.getpid)
assert 60 * len(expected) > 32 << 20
assert [finish() for finish in finishes] == [0] * 60
"""


def test_living_children_hold_no_slots(serve, tmp_path):
    support.write_random_graph(tmp_path / "wide", features=2000)
    support.write_stream(tmp_path / "wide.yaml", sources=["wide"], names=["wide"], global_batch_size=64, fanouts=[3])
    run(MANY_CHILDREN, serve(tmp_path, "--shared-memory-limit", "32MiB").socket)


THREAD = """
import threading, zlib

loader = graphfeed.Loader("mix", socket=sys.argv[1])
latest, stop = None, threading.Event()

def take():
    global latest
    batch = next(loader)
    latest = batch, zlib.crc32(batch.frame)

def keep_taking():
    while not stop.is_set():
        take()

take()
sys.setswitchinterval(1e-5)
thread = threading.Thread(target=keep_taking)
thread.start()
finishes = [fork(lambda: zlib.crc32(latest[0].frame) == latest[1]) for _ in range(100)]
stop.set()
thread.join()
assert [finish() for finish in finishes] == [0] * 100
"""

NO_MEMORY = """
import resource, signal, warnings
from graphfeed import _fork

resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
loader = graphfeed.Loader("mix", socket=sys.argv[1])
batch = next(loader)
expected = bytes(batch.frame)
_fork.libc.mmap = lambda *_: _fork.MAP_FAILED
with warnings.catch_warnings(record=True) as warned:
    reads, ignores = fork(lambda: batch.frame == expected), fork(lambda: True)
assert "cannot copy the batches" in str(warned[0].message)
assert (reads(), ignores()) == (-signal.SIGSEGV, 0) and batch.frame == expected
"""


@pytest.mark.parametrize("script", [THREAD, NO_MEMORY], ids=["another thread takes batches", "no memory for a copy"])
def test_a_child_never_reads_another_steps_values(daemon, script):
    run(script, daemon.socket)
