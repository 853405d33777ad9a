"""What the daemon reads of a graph that is not in memory, and how trainers map huge pages."""

import os
import re
import tempfile
from pathlib import Path

import numpy as np
import pytest

import mixes
import support
from graphfeed._mapping import Mapping

HUGE_PAGE_BYTES = 2 << 20
NODE_COUNT, DEGREE = 200_000, 40
SENDER_BYTES = 4 * NODE_COUNT * DEGREE
FEW_SEEDS = {"global_batch_size": 2, "fanouts": [2, 2], "total_steps": 1}
STREAMS = {
    "uniform": FEW_SEEDS,
    "weighted": FEW_SEEDS | {"sampler": "weighted", "edge_ids": True, "concat_sources": [False]},
    "labor": FEW_SEEDS | {"sampler": "labor", "layout": "blocks"},
    "spread": {"global_batch_size": 8, "fanouts": [3, 2], "total_steps": 1},
    "large": {"global_batch_size": 256, "fanouts": [10, 5, 5], "total_steps": 1},
}


@pytest.fixture(scope="module")
def folder():
    # The temporary folder may be in memory itself.
    with tempfile.TemporaryDirectory(dir=support.BINARY.parent) as name:
        folder, receivers = Path(name), np.arange(NODE_COUNT, dtype=np.int32).repeat(DEGREE)
        senders = np.random.default_rng(0).integers(NODE_COUNT, size=len(receivers), dtype=np.int32)
        weights = np.ones(len(receivers), np.float32)
        support.write_table(folder / "g/edges.parquet", src=senders, dst=receivers, weight=weights)
        yield folder


def take_cold(folder, stream):
    """What the daemon read for a batch with its cache on disk: the bytes, and the page faults that waited for them."""

    def counters():
        process = Path(f"/proc/{daemon.process.pid}")
        read_bytes = re.search(r"^read_bytes: (\d+)", (process / "io").read_text(), re.MULTILINE)[1]
        return np.array([read_bytes, (process / "stat").read_text().rpartition(")")[2].split()[9]], int)

    file = support.write_stream(folder / f"{stream}.yaml", sources=["g"], names=["g"], **STREAMS[stream])
    with support.Daemon(file, cache_dir=folder / "cache") as daemon:
        with daemon.loader(stream) as loader:
            expected = mixes.digest(next(loader))
        daemon.stop()
        for cached in (folder / "cache").rglob("*"):
            if cached.is_file():
                with cached.open() as opened:
                    os.fsync(opened)
                    os.posix_fadvise(opened.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        since = len(daemon.events)
        daemon.start().wait_for_event("stream_loaded", since)
        before = counters()
        with daemon.loader(stream) as loader:
            assert mixes.digest(next(loader)) == expected
        return counters() - before


@pytest.mark.parametrize("stream", ["uniform", "weighted", "labor"])
def test_a_small_batch_reads_only_its_own_edges_from_disk(folder, stream):
    read_bytes, _ = take_cold(folder, stream)
    assert 0 < read_bytes < SENDER_BYTES / 8


@pytest.mark.parametrize("stream", ["large", "spread"])
def test_a_batch_that_touches_much_of_the_edges_or_most_of_their_huge_pages_reads_them_whole(folder, stream):
    read_bytes, fault_count = take_cold(folder, stream)
    # Reading ahead makes small pages. Only faults make huge ones.
    assert read_bytes >= SENDER_BYTES and fault_count > 0


@pytest.mark.parametrize("writable", [True, False])
def test_a_trainers_large_mappings_start_on_huge_pages_and_leave_nothing_behind(writable, tmp_path):
    def mapped(size_bytes):
        descriptor, _ = tempfile.mkstemp(dir=tmp_path)
        os.pwrite(descriptor, b"end", size_bytes - 3)
        return Mapping(descriptor, writable)

    def reserved_bytes():
        spans = re.findall(r"^(\w+)-(\w+) ---p", Path("/proc/self/maps").read_text(), re.MULTILINE)
        return sum(int(end, 16) - int(start, 16) for start, end in spans)

    before = reserved_bytes()
    mappings = [mapped(size_bytes) for size_bytes in [5, HUGE_PAGE_BYTES + 5, 4 * HUGE_PAGE_BYTES] * 4]
    for mapping in mappings:
        assert mapping.address % HUGE_PAGE_BYTES == 0 or mapping.size_bytes < HUGE_PAGE_BYTES
        assert mapping.view(mapping.size_bytes)[-3:].tobytes() == b"end"
    assert reserved_bytes() <= before
