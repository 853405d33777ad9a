"""Who holds a slot, and for how long: views, forks, interrupts and crashes."""

import contextlib
import ctypes
import gc
import itertools
import mmap
import os
import signal
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
import torch

import graphfeed
import support
from client_support import MIX, expected_column


def slot_of(batch):
    return np.frombuffer(batch.frame, np.uint8).ctypes.data


def skip(loader, count):
    for _ in range(count):
        next(loader)


def mapped_slots():
    return Path("/proc/self/maps").read_text().count("/memfd:")


@pytest.mark.parametrize(
    "keep",
    [
        lambda batch: batch.nodes["feat"],
        lambda batch: batch.edge_index[1][::2],
        lambda batch: batch.hops[0].indices,
        lambda batch: memoryview(batch.node_ids[1:]),
        lambda batch: batch.frame,
        lambda batch: torch.from_numpy(batch.node_ids)[2:],
        lambda batch: batch.to_pyg().x.detach(),
    ],
    ids=["column", "slice", "hop", "memoryview", "frame", "tensor", "to_pyg"],
)
def test_any_view_keeps_its_slot(daemon, keep):
    with daemon.loader("mix") as loader:
        kept = keep(next(loader))
        expected = kept.tolist()
        skip(loader, 60)
    del loader
    gc.collect()
    assert kept.tolist() == expected


def slot_bytes_in_memory():
    """The pages that exist in this process's slots, whether or not it has touched them."""
    libc, total = ctypes.CDLL(None), 0
    for line in Path("/proc/self/maps").read_text().splitlines():
        if "graphfeed-slot" in line:
            start, end = (int(address, 16) for address in line.split()[0].split("-"))
            pages = np.zeros((end - start) // mmap.PAGESIZE, np.uint8)
            assert not libc.mincore(ctypes.c_void_p(start), ctypes.c_size_t(end - start), pages.ctypes)
            total += int((pages & 1).sum()) * mmap.PAGESIZE
    return total


@pytest.fixture
def wide(serve, tmp_path):
    """A daemon whose stream `wide` has frames of about 2 MB, nearly all of it features."""
    support.write_random_graph(tmp_path / "wide", nodes=2000, edges=10_000, features=2000)
    support.write_stream(tmp_path / "wide.yaml", sources=["wide"], names=["wide"], global_batch_size=64, fanouts=[3])
    gc.collect()
    return serve(tmp_path)


@pytest.mark.parametrize(
    ("options", "keep"),
    [
        ({}, lambda batch: batch.nodes["label"][: batch.num_seeds]),
        ({}, lambda batch: memoryview(batch.edge_index[1])),
        ({}, lambda batch: batch.to_pyg().y.detach()),
        ({"device": "cpu"}, lambda batch: batch.hops[0].indices),
        ({"global_batch_size": 400}, lambda batch: batch.nodes["label"]),
    ],
    ids=["slice", "memoryview", "to_pyg", "device", "huge pages"],
)
def test_an_array_of_a_closed_loader_holds_only_its_own_pages(wide, options, keep):
    before = slot_bytes_in_memory()
    with wide.loader("wide", **options) as loader:
        batches = list(itertools.islice(loader, 10))
        kept, last = list(map(keep, batches)), batches[-1]
        expected, last_frame = [array.tolist() for array in kept], bytes(last.frame)
        del batches
    few_pages = 3 * len(kept) * mmap.PAGESIZE
    assert slot_bytes_in_memory() - before <= len(last_frame) + few_pages
    assert last.frame == last_frame
    features = last.nodes["feat"]
    expected_features = features.tolist()
    del last
    assert features.tolist() == expected_features
    del features
    assert 0 < slot_bytes_in_memory() - before <= few_pages
    assert [array.tolist() for array in kept] == expected


def test_an_array_of_a_small_batch_holds_its_frame_and_not_the_rest_of_the_slot(wide):
    before = slot_bytes_in_memory()
    with wide.loader("wide", global_batch_size=1) as loader:
        batch = next(loader)
        kept, expected, frame_bytes = batch.nodes["feat"], batch.nodes["feat"].tolist(), len(batch.frame)
        del batch
    assert slot_bytes_in_memory() - before < frame_bytes + mmap.PAGESIZE < 64 << 10
    assert kept.tolist() == expected


def test_arrays_kept_through_a_restart_hold_only_their_own_pages(wide):
    before = slot_bytes_in_memory()
    with wide.loader("wide") as loader:
        kept = [next(loader).node_ids for _ in range(40)]
        expected, frame_bytes = [array.tolist() for array in kept], len(next(loader).frame)
        wide.restart()
        skip(loader, 30)
        assert slot_bytes_in_memory() - before < wide.status()["shared_memory"]["used_bytes"] + 2 * frame_bytes
    assert [array.tolist() for array in kept] == expected


FORK_AFTER_CLOSE = """
import os, sys
import graphfeed
from test_client_lifetimes import slot_bytes_in_memory

with graphfeed.Loader("wide", socket=sys.argv[1]) as loader:
    batch = next(loader)
    labels, features = batch.nodes["label"], batch.nodes["feat"]
    expected = labels.tolist(), features.tolist()
    del batch
for survivor in 1, 0:
    held = slot_bytes_in_memory()
    if os.fork() == 0:
        is_same = labels.tolist() == expected[0]
        features = None
        os._exit(0 if is_same and labels.tolist() == expected[0] else 1)
    assert os.wait()[1] == 0 and slot_bytes_in_memory() == held
    assert (features if survivor else labels).tolist() == expected[survivor]
    features = None
"""


def test_a_fork_neither_frees_nor_brings_back_pages_of_a_closed_loader(wide):
    support.run_python(FORK_AFTER_CLOSE, wide.socket)


def test_dropped_batches_free_their_slots_without_the_collector(daemon):
    gc.collect()
    before = mapped_slots()
    gc.disable()
    try:
        with daemon.loader("mix") as loader:
            slots = {slot_of(batch) for batch in itertools.islice(loader, 300) if batch.to_pyg() and batch.hops}
        assert len(slots) < 50
        assert mapped_slots() == before
    finally:
        gc.enable()


def test_kept_batches_cost_no_descriptors(daemon):
    with daemon.loader("mix") as loader:
        before = len(os.listdir("/proc/self/fd"))
        kept = list(itertools.islice(loader, 200))
        assert len(os.listdir("/proc/self/fd")) < before + 50
    assert len(set(map(slot_of, kept))) == 200


def test_scribbling_on_a_batch_changes_no_other(daemon):
    with daemon.loader("mix") as loader, daemon.loader("mix") as untouched:
        for batch, expected in itertools.islice(zip(loader, untouched, strict=True), 60):
            assert batch.frame == expected.frame
            data = batch.to_pyg()
            data.x.mul_(-1)
            data.edge_index.fill_(-1)


def test_keeping_too_many_batches_is_an_error_until_they_are_dropped(serve, tmp_path):
    support.write_random_graph(tmp_path / "wide", features=2000)
    support.write_stream(tmp_path / "wide.yaml", sources=["wide"], names=["wide"], global_batch_size=64, fanouts=[3])
    with serve(tmp_path, "--shared-memory-limit", "32MiB").loader("wide") as loader:
        kept, batches = [], iter(loader)
        with pytest.raises(graphfeed.LimitError):
            kept.extend(itertools.islice(batches, 100))
        count = len(kept)
        kept.append(kept)  # Only the collector can free these now.
        del kept
        assert next(batches).step == count > 2


def test_batches_outlive_the_daemon(daemon, serve):
    own = serve(daemon.streams, cache_dir=daemon.cache_dir)
    with own.loader("mix") as loader:
        kept = [next(loader) for _ in range(3)]
        own.restart()
        assert [next(loader).step for _ in range(40)] == list(range(3, 43))
    for batch in kept:
        np.testing.assert_array_equal(batch.nodes["feat"], expected_column(daemon.tables, batch, "feat"))


FORK = """
import gc, os, sys
import graphfeed

def sockets():
    return sum(os.path.realpath(f"/proc/self/fd/{fd}").count("socket:") for fd in os.listdir("/proc/self/fd"))

loader = graphfeed.Loader("mix", socket=sys.argv[1])
batch = next(loader)
expected, sockets_before = bytes(batch.frame), sockets()
if os.fork() == 0:
    assert sockets() == sockets_before - 1
    assert batch.frame == expected
    del batch
    try:
        next(loader)
    except graphfeed.Error as error:
        print(error)
    with graphfeed.Loader("mix", socket=sys.argv[1]) as own:
        assert next(own).frame == expected
    sys.exit()  # Runs the exit handlers, which must not close the parent's connection.
assert os.wait()[1] == 0
connection = loader._feed._connection
assert [next(loader).step for _ in range(60)] == list(range(1, 61))
assert batch.frame == expected and loader._feed._connection is connection
"""


def test_a_forked_child_leaves_its_parents_loader_alone(daemon):
    assert "make a new Loader" in support.run_python(FORK, daemon.socket).stdout


def test_ctrl_c_interrupts_a_wait_and_loses_no_batch(daemon, serve):
    own = serve(daemon.streams, cache_dir=daemon.cache_dir)
    with own.loader("mix") as loader:
        batches = iter(loader)
        seen = [next(batches).step]
        own.process.send_signal(signal.SIGSTOP)
        previous = signal.signal(signal.SIGINT, signal.default_int_handler)
        try:
            with pytest.raises(KeyboardInterrupt):
                threading.Timer(0.5, signal.pthread_kill, [threading.get_ident(), signal.SIGINT]).start()
                seen.extend(batch.step for batch in batches)
        finally:
            signal.signal(signal.SIGINT, previous)
        own.process.send_signal(signal.SIGCONT)
        seen.extend(next(batches).step for _ in range(30))
    assert seen == list(range(len(seen)))


@pytest.mark.parametrize("options", [{}, {"resident_features": True}], ids=["plain", "device"])
def test_an_interrupt_at_any_call_leaves_the_loader_usable(daemon, options):
    def interrupt_at(call_count):
        """Stands in for a signal handler, which Python runs around calls."""
        calls = itertools.count()

        def hook(frame, event, _):
            if "graphfeed" in Path(frame.f_code.co_filename).parts[-2:] and next(calls) == call_count:
                raise KeyboardInterrupt

        return hook

    with daemon.loader("mix", timeout=20, **options) as loader, daemon.loader("mix") as untouched:
        expected = {}
        for call_count in range(0, 1000, 17) if options else range(150):
            step = next(loader).step + 1
            with contextlib.suppress(KeyboardInterrupt):
                try:
                    sys.setprofile(interrupt_at(call_count))
                    next(loader)
                finally:
                    sys.setprofile(None)
            assert loader.state_dict()["step"] in (step, step + 1)  # The latter if it came as `next` returned.
            batch = next(loader)
            while batch.step not in expected:
                expected = {(found := next(untouched)).step: found}
            assert batch.nodes["feat"].tolist() == expected[batch.step].nodes["feat"].tolist()


FROM_FILE = """
import os, signal, sys
import psutil
import graphfeed

with graphfeed.Loader.from_file(sys.argv[1]) as loader, graphfeed.Loader.from_file(sys.argv[1], seed=1):
    next(loader)
    (daemon,) = psutil.Process().children()
    assert os.getsid(daemon.pid) != os.getsid(0)
    assert "torch" not in sys.modules
    print(daemon.pid, os.path.dirname(daemon.cmdline()[2]), flush=True)
    if sys.argv[2] == "killed":
        os.kill(os.getpid(), signal.SIGKILL)
"""


def has_ended(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rsplit(") ", 1)[1].startswith("Z")
    except OSError:
        return True


def test_the_private_daemon_and_its_folder_go_with_their_process(daemon):
    temp = support.short_temp_folder()
    for ending, folders_left in [("killed", 1), ("exits", 0)]:  # The second process clears up after the first.
        done = support.run_python(FROM_FILE, daemon.streams / "mix.yaml", ending, check=False, env={"TMPDIR": temp})
        assert done.stdout, done.stderr
        pid, folder = done.stdout.split()
        support.wait_until(lambda pid=pid: has_ended(pid), "the private daemon to end")
        assert Path(folder).parent == temp and len(list(temp.iterdir())) == folders_left
    temp.rmdir()


def test_from_file_follows_edits_and_tells_files_of_one_name_apart(daemon, tmp_path, monkeypatch):
    keys = MIX | {"data_root": daemon.streams}
    support.write_stream(tmp_path / "one" / "my mix.yaml", **keys)
    support.write_stream(tmp_path / "two" / "my mix.yaml", **keys | {"global_batch_size": 4})
    monkeypatch.chdir(tmp_path)
    with graphfeed.Loader.from_file("one/my mix.yaml") as one, graphfeed.Loader.from_file("two/my mix.yaml") as two:
        assert (next(one).counts, next(two).counts) == ({"a": 12, "b": 4}, {"a": 3, "b": 1})
        only_b = [{"schedule_type": "const", "weights": [0, 1]}]
        support.write_stream(tmp_path / "one" / "my mix.yaml", **keys | {"schedule": only_b})
        support.wait_until(lambda: next(one).counts == {"a": 0, "b": 16}, "the edit")


def test_from_file_serves_several_ranks_in_one_process(daemon):
    loaders = [graphfeed.Loader.from_file(daemon.streams / "mix.yaml", rank=rank, world_size=2) for rank in (0, 1)]
    for rank, loader in enumerate(loaders):
        with loader, daemon.loader("mix", rank=rank, world_size=2, run=f"alone-{rank}") as served:
            assert next(loader).frame == next(served).frame


def test_from_file_names_a_missing_or_broken_file(tmp_path):
    with pytest.raises(graphfeed.StreamError, match="missing.yaml"):
        graphfeed.Loader.from_file(tmp_path / "missing.yaml")
    with pytest.raises(graphfeed.StreamError, match=r"broken\.yaml.*fanout"):
        graphfeed.Loader.from_file(support.write_stream(tmp_path / "broken.yaml", **MIX, fanout=[1]))


REVIVAL = """
import sys, threading
import psutil
import graphfeed

made = []
thread = threading.Thread(target=lambda: made.append(graphfeed.Loader.from_file(sys.argv[1])))
thread.start()
thread.join()
expected = [bytes(next(made[0]).frame) for _ in range(200)]
(daemon,) = psutil.Process().children()
assert daemon.status() != psutil.STATUS_ZOMBIE and made[0]._feed._connection

made[0].seek(0)
daemon.kill()
assert [bytes(next(made[0]).frame) for _ in range(200)] == expected
"""


def test_a_private_daemon_that_dies_is_started_again(daemon):
    support.run_python(REVIVAL, daemon.streams / "mix.yaml")


MANY_FILES = """
import psutil
import graphfeed, support

def open_stream(number):
    support.write_random_graph(f"graph-{number}", seed=number)
    return graphfeed.Loader.from_file(support.write_stream(f"{number}.yaml", names_weights={f"graph-{number}": 1}))

with open_stream(0) as kept:
    (daemon,) = psutil.Process().children()
    for number in range(1, 21):
        open_stream(number).close()
        if number == 5:
            limit = daemon.num_fds()
    support.wait_until(lambda: daemon.num_fds() <= limit, "the closed loaders' graphs to be closed")
    assert next(graphfeed.Loader.from_file("1.yaml")).step == next(kept).step == 0
    support.write_stream("0.yaml", names_weights={"graph-0": 1, "graph-1": 1})
    support.wait_until(lambda: len(next(kept).sources) == 2, "the edit")
"""


def test_closed_from_file_loaders_leave_no_descriptors(tmp_path):
    support.run_python(MANY_FILES, cwd=tmp_path, env={"PYTHONWARNINGS": "ignore"})


KEPT_THROUGH_A_FORK = """
import os, sys
import numpy as np, psutil
import graphfeed

def own_bytes():
    memory = psutil.Process().memory_info()
    return memory.rss - memory.shared

with graphfeed.Loader("wide", socket=sys.argv[1]) as loader:
    batch = next(loader)
    raw, frame, frame_bytes = np.ndarray(len(batch.frame), "u1", batch.frame), bytes(batch.frame), len(batch.frame)
    labels = [batch.nodes["label"], *(next(loader).nodes["label"] for _ in range(30))]
    expected = [label.copy() for label in labels]
    del batch
assert raw.tobytes() == frame
before = own_bytes()
if (child := os.fork()) == 0:
    os._exit(not all(map(np.array_equal, labels, expected)) or raw.tobytes() != frame)
assert os.waitpid(child, 0)[1] == 0
assert own_bytes() - before < 10 * frame_bytes
"""


def test_a_fork_copies_only_what_is_kept_of_a_closed_loaders_batches(serve, tmp_path):
    support.write_random_graph(tmp_path / "a", nodes=2000, features=512)
    daemon = serve(support.write_stream(tmp_path / "wide.yaml", names_weights={"a": 1}, global_batch_size=512))
    support.run_python(KEPT_THROUGH_A_FORK, daemon.socket)
