"""The cache of compiled graphs, shared by real processes."""

import fcntl
import os
import resource
import shutil
import signal
import subprocess
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest

import graphfeed
import support


class Cache:
    def __init__(self, folder):
        self.folder = folder
        self.building = folder / "graphs-v2" / "building"
        self.keys = folder / "graphs-v2" / "keys"

    def compile(self, graph, *flags):
        """Whether it had to be compiled."""
        return "compiled in" in support.run("compile", graph, "--cache-dir", self.folder, *flags).stdout

    def entries(self):
        return {path for path in self.building.parent.iterdir() if path.name not in ("building", "keys")}

    def is_empty(self):
        return not self.entries() and not any(self.building.iterdir())

    @contextmanager
    def compiles_held_back(self, graph, count):
        """Starts compiles that list the graph's files, and then wait until the block ends."""
        self.compile(graph)
        (entry,) = self.entries()
        (key,) = self.keys.iterdir()
        claim = os.open(entry.rename(self.building / key.name), os.O_RDONLY)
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
    support.require(shutil.which("strace"), "strace")
    killed_at_first_rename = ["strace", "--follow-forks", "--trace=/^rename", "--inject=/^rename:error=EIO:signal=KILL"]
    command = [*killed_at_first_rename, support.BINARY, "compile", graph, "--cache-dir", cache.folder]
    assert support.run_command(*command, check=False).returncode < 0
    assert not cache.entries() and any(cache.building.iterdir())
    support.write_random_graph(tmp_path / "other")
    assert cache.compile(tmp_path / "other") and not any(cache.building.iterdir())


def run_on_a_disk_of(disk_kib, cache, script, *args):
    """Runs a shell script that has the binary as $0, the cache on a disk of its own as $1, and then `args`."""
    private_mounts = ["unshare", "--map-root-user", "--mount"]
    support.require(support.run_command(*private_mounts, "true", check=False).returncode == 0, "user namespaces")
    cache.folder.mkdir()
    script = f'mount -t tmpfs -o size={disk_kib}k none "$1" || exit; {script}'
    return support.run_command(*private_mounts, "sh", "-c", script, support.BINARY, cache.folder, *args)


@pytest.mark.parametrize("disk_kib", [64, 512])
def test_a_full_disk_is_an_error_that_leaves_nothing_behind(disk_kib, cache, tmp_path):
    support.write_random_graph(tmp_path / "graph", edges=40_000)
    script = '"$0" compile "$2" --cache-dir "$1"; echo $?; find "$1"'
    done = run_on_a_disk_of(disk_kib, cache, script, tmp_path / "graph")
    assert f"cannot use the graph cache {cache.building.parent}: No space left on device" in done.stderr
    folders = [cache.folder, cache.building.parent, cache.building, cache.keys]
    assert set(done.stdout.splitlines()) == {"1", *map(str, folders)}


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
        support.write_random_graph(graphs[name], seed=ord(name))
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


def test_by_default_the_cache_leaves_half_of_its_disk_free(cache, tmp_path):
    graphs = [tmp_path / str(seed) for seed in range(16)]
    for seed, graph in enumerate(graphs):
        support.write_random_graph(graph, edges=20_000, seed=seed)
    script = (
        'cache=$1; shift; for graph; do "$0" compile "$graph" --cache-dir "$cache" >&2 || exit; done; du -sk "$cache"'
    )
    used_kib = int(run_on_a_disk_of(4096, cache, script, *graphs).stdout.split()[0])
    assert 1500 < used_kib <= 2048


def test_entries_of_an_earlier_format_count_and_are_evicted(cache, graph, tmp_path):
    old = cache.folder / "graphs-v1" / "0123456789abcdef-0123456789abcdef"
    old.mkdir(parents=True)
    (old / "edges0.src").write_bytes(bytes(1 << 20))
    cache.compile(graph, "--config", support.write_stream(tmp_path / "daemon.yaml", cache_limit="1MiB"))
    assert not old.exists() and len(cache.entries()) == 1


def test_the_same_data_is_kept_once_however_often_and_wherever_it_is_written(cache, tmp_path):
    for name in "aaab":
        support.write_random_graph(tmp_path / name)
        keys = {"sources": [tmp_path / name], "names": ["g"], "feature_dtype": "float16"}
        stream = support.write_stream(tmp_path / "half.yaml", **keys)
        assert [cache.compile(stream), cache.compile(stream)] == [True, False]
    assert len(cache.entries()) == 2 and len(list(cache.keys.iterdir())) == 2
    stream = support.write_stream(tmp_path / "text.yaml", **keys, node_columns=["split"])
    refusal = support.run("validate", "--data", stream, "--cache-dir", cache.folder, check=False).stderr
    assert str(tmp_path / "b" / "nodes.parquet") in refusal
    support.write_random_graph(tmp_path / "a", seed=1)
    assert cache.compile(tmp_path / "a") and len(cache.entries()) == 3


@pytest.mark.parametrize("deleted", ["the cache", "its files"])
def test_deleting_the_cache_during_a_compile_does_not_fail_it(deleted, cache, tmp_path):
    support.write_random_graph(tmp_path / "graph", nodes=50_000, edges=2_000_000)
    command = [support.BINARY, "compile", tmp_path / "graph", "--cache-dir", cache.folder]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        support.wait_until(lambda: any(cache.folder.glob("*/building/*/edges0.src")), "the compile to reach the edges")
        process.send_signal(signal.SIGSTOP)
        try:
            written = list(cache.folder.glob("*/building/*/*"))
            for file in written:
                file.unlink(missing_ok=True)
            if deleted == "the cache":
                shutil.rmtree(cache.folder, ignore_errors=True)
        finally:
            process.send_signal(signal.SIGCONT)
        output, errors = process.communicate(timeout=support.DEADLINE_S)
    assert written and "2000000 edges" in output, errors
    assert not cache.compile(tmp_path / "graph")


def write_graph_of_many_types(folder, seed, type_count=30):
    random = np.random.default_rng(seed)
    support.write_table(folder / "nodes.parquet", id=np.arange(20), feat=random.random((20, 2), dtype=np.float32))
    for index in range(type_count):
        rows = {"src": np.arange(10), "dst": random.integers(10, 20, size=10), "weight": random.random(10)}
        support.write_table(folder / f"e{index}.parquet", **rows, time=np.arange(10))
    types = [f"{{type: e{index}, reverse: r{index}}}" for index in range(type_count)]
    (folder / "graph.yaml").write_text(f"edges: [{', '.join(types)}]")
    return folder


@pytest.mark.parametrize("sampler", ["weighted", "recent"])
def test_a_graph_of_many_types_takes_few_mappings_and_descriptors(sampler, cache, tmp_path, serve):
    graph = write_graph_of_many_types(tmp_path / "graph", seed=0)
    keys = {"sources": [graph], "names": ["a"], "sampler": sampler, "feature_dtype": "float16", "split": "all"}
    daemon = serve(support.write_stream(tmp_path / "streams" / "a.yaml", **keys), cache_dir=cache.folder)
    with daemon.loader("a") as loader:
        next(loader)
        process = Path(f"/proc/{daemon.process.pid}")
        descriptors = [os.path.realpath(link) for link in (process / "fd").iterdir()]
        assert (process / "maps").read_text().count(str(cache.folder)) == 3
        assert sum(str(cache.folder) in path for path in descriptors) == 6


def test_graphs_past_the_descriptor_limit_are_refused_by_name_and_other_runs_go_on(tmp_path, serve):
    graphs = [tmp_path / f"g{seed}" for seed in range(60)]
    for seed, graph in enumerate(graphs):
        support.write_random_graph(graph, nodes=10, edges=10, seed=seed)
    streams = tmp_path / "streams"
    support.write_stream(streams / "one.yaml", sources=graphs[:1], names=["a"])
    daemon = serve(streams)
    resource.prlimit(daemon.process.pid, resource.RLIMIT_NOFILE, (128, 128))
    weights = [[graph.name, 1] for graph in graphs]
    support.write_stream(
        streams / "all.yaml", sources=graphs, names=[name for name, _ in weights], names_weights=weights
    )
    daemon.wait_for_event("reload_refused", stream="all")
    with pytest.raises(graphfeed.LimitError, match="a limit of 128 open files; raise it"):
        daemon.loader("all")
    with daemon.loader("one") as loader:
        assert next(loader).step == 0
