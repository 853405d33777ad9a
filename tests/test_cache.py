"""The cache of compiled graphs, shared by real processes."""

import fcntl
import os
import shutil
import subprocess
from contextlib import contextmanager

import numpy as np
import pytest

import support


class Cache:
    def __init__(self, folder):
        self.folder = folder
        self.building = folder / "graphs-v1" / "building"

    def compile(self, graph, *flags):
        """Whether it had to be compiled."""
        return "compiled in" in support.run("compile", graph, "--cache-dir", self.folder, *flags).stdout

    def entries(self):
        return {path for path in self.building.parent.iterdir() if path != self.building}

    def is_empty(self):
        return not self.entries() and not any(self.building.iterdir())

    @contextmanager
    def compiles_held_back(self, graph, count):
        """Starts compiles that list the graph's files, and then wait until the block ends."""
        self.compile(graph)
        (entry,) = self.entries()
        claim = os.open(entry.rename(self.building / entry.name), os.O_RDONLY)
        fcntl.flock(claim, fcntl.LOCK_EX)
        command = [support.BINARY, "compile", graph, "--cache-dir", self.folder]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        processes = [subprocess.Popen(command, **pipes) for _ in range(count)]
        try:
            for process in processes:
                assert any("waiting for a compile of the same graph" in line for line in process.stderr)
            yield processes
        finally:
            os.close(claim)


@pytest.fixture
def cache(tmp_path):
    return Cache(tmp_path / "cache")


@pytest.fixture
def graph(tmp_path):
    support.write_random_graph(tmp_path / "graph")
    return tmp_path / "graph"


def contents(entry):
    return {file.name: file.read_bytes() for file in entry.iterdir() if file.name != "checked"}


def test_a_graph_is_compiled_again_only_when_its_files_change(cache, graph, tmp_path):
    (tmp_path / "link").symlink_to(graph)
    assert [cache.compile(path) for path in (graph, graph, tmp_path / "link")] == [True, False, False]
    for change in [
        lambda: os.utime(graph / "edges.parquet", ns=(1, 1)),
        lambda: (graph / "graph.yaml").write_text("edges: [{undirected: true}]"),
        lambda: shutil.rmtree(cache.folder),
    ]:
        change()
        assert [cache.compile(graph), cache.compile(graph)] == [True, False]


def test_compiling_a_stream_file_prepares_all_that_the_stream_needs(cache, graph, tmp_path, serve):
    stream = support.write_stream(
        tmp_path / "streams" / "half.yaml", sources=[graph], names=["a"], feature_dtype="float16"
    )
    assert [cache.compile(path) for path in (graph, stream, stream)] == [True, True, False]
    entries = cache.entries()
    with serve(stream, cache_dir=cache.folder).loader("half") as loader:
        assert next(loader).nodes["feat"].dtype == np.float16
    assert cache.entries() == entries


def test_processes_that_want_one_graph_compile_it_once(cache, graph):
    with cache.compiles_held_back(graph, 4) as processes:
        pass
    outputs = [process.communicate(timeout=support.DEADLINE_S)[0] for process in processes]
    assert sorted(output.split("; ")[-1].split()[0] for output in outputs) == ["already"] * 3 + ["compiled"]
    assert len(cache.entries()) == 1 and not any(cache.building.iterdir())


@pytest.mark.parametrize(
    "change",
    [lambda file: support.write_table(file, src=[0], dst=[1]), lambda file: file.write_bytes(b"PAR1"), os.remove],
)
def test_files_that_change_during_a_compile_publish_nothing(change, cache, graph):
    with cache.compiles_held_back(graph, 1) as (process,):
        change(graph / "edges.parquet")
    assert "its files changed while it was being compiled" in process.communicate(timeout=support.DEADLINE_S)[1]
    assert process.returncode == 1 and cache.is_empty()


def test_a_killed_compile_publishes_nothing_and_is_cleared_away(cache, graph, tmp_path):
    # Its first write past 1 KiB ends the process with SIGXFSZ.
    command = ["prlimit", "--fsize=1024", "--core=0", support.BINARY, "compile", graph, "--cache-dir", cache.folder]
    assert support.run_command(*command, check=False).returncode < 0
    assert not cache.entries() and any(cache.building.iterdir())
    support.write_random_graph(tmp_path / "other")
    assert cache.compile(tmp_path / "other") and not any(cache.building.iterdir())


@pytest.mark.parametrize("disk_kib", [64, 512])
def test_a_full_disk_is_an_error_that_leaves_nothing_behind(disk_kib, cache, tmp_path):
    private_mounts = ["unshare", "--map-root-user", "--mount"]
    support.require(support.run_command(*private_mounts, "true", check=False).returncode == 0, "user namespaces")
    support.write_random_graph(tmp_path / "graph", edges=40_000)
    cache.folder.mkdir()
    script = f'mount -t tmpfs -o size={disk_kib}k none "$2" && "$0" compile "$1" --cache-dir "$2"; echo $?; find "$2"'
    done = support.run_command(*private_mounts, "sh", "-c", script, support.BINARY, tmp_path / "graph", cache.folder)
    assert f"cannot use the graph cache {cache.building.parent}: No space left on device" in done.stderr
    assert done.stdout.splitlines() == ["1", str(cache.folder), str(cache.building.parent), str(cache.building)]


def flip_a_bit(file):
    data = bytearray(file.read_bytes())
    data[len(data) // 2] ^= 1
    before = file.stat()
    file.write_bytes(data)
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))


@pytest.mark.parametrize("damage", [flip_a_bit, lambda file: os.truncate(file, 8), os.remove])
def test_damage_to_any_file_is_found_and_rebuilt(damage, cache, graph):
    cache.compile(graph)
    (entry,) = cache.entries()
    sound = contents(entry)
    for name in sound:
        (entry / name).chmod(0o644)
        damage(entry / name)
        done = support.run("compile", graph, "--cache-dir", cache.folder)
        assert "cache_damaged" in done.stderr and name in done.stderr
        assert contents(entry) == sound


def test_a_sound_copy_of_the_cache_is_checked_and_kept(cache, graph, tmp_path):
    cache.compile(graph)
    assert not Cache(shutil.copytree(cache.folder, tmp_path / "copy")).compile(graph)


def test_the_size_limit_evicts_the_longest_unused_and_never_one_in_use(cache, tmp_path, serve):
    graphs, entries = {name: tmp_path / name for name in "abcd"}, {}

    def add(name, *flags):
        support.write_random_graph(graphs[name])
        before = cache.entries() if entries else set()
        cache.compile(graphs[name], *flags)
        (entries[name],) = cache.entries() - before

    add("a")
    stream = support.write_stream(tmp_path / "streams" / "a.yaml", sources=[graphs["a"]], names=["a"])
    entry_bytes = sum(file.stat().st_size for file in entries["a"].iterdir())
    config = support.write_stream(tmp_path / "daemon.yaml", cache_limit=int(3.5 * entry_bytes))
    with serve(stream, cache_dir=cache.folder).loader("a") as loader:
        next(loader)
        add("b")
        add("c")
        cache.compile(graphs["b"])
        add("d", "--config", config)
        assert cache.entries() == {entries[name] for name in "abd"}


def test_deleting_the_cache_harms_no_run(cache, graph, tmp_path, serve):
    daemon = serve(
        support.write_stream(tmp_path / "streams" / "a.yaml", sources=[graph], names=["a"]), cache_dir=cache.folder
    )
    with daemon.loader("a") as loader:
        first = bytes(next(loader).frame)
        shutil.rmtree(cache.folder)
        loader.seek(0)
        assert bytes(next(loader).frame) == first
        assert len(loader.original_ids("a")) == 200
    support.write_random_graph(graph, nodes=50)
    with daemon.loader("a") as loader:
        assert len(loader.original_ids("a")) == 50
