"""A cache that is damaged while its graphs are open gives no wrong batch, and leaves the daemon alive."""

import os
import shutil
import threading

import numpy as np
import pytest

import graphfeed
import mixes
import support

NODES = 4200
# With this many features the column has a file of its own. With few it is packed with the other arrays.
WIDE, NARROW = 1024, 8


def overwrite(file):
    with file.open("r+b") as stream:
        stream.write(b"\x7f" * file.stat().st_size)


def overwrite_and_keep_the_time(file):
    before = file.stat()
    overwrite(file)
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))


def overwrite_unseen_and_remove(file):
    overwrite_and_keep_the_time(file)
    file.unlink()


def truncate(file):
    os.truncate(file, 0)


def truncate_and_extend(file):
    size_bytes = file.stat().st_size
    os.truncate(file, 0)
    os.truncate(file, size_bytes)


def replace(file):
    draft = file.with_name("draft")
    draft.write_bytes(b"\x7f" * file.stat().st_size)
    draft.replace(file)


class Served:
    def __init__(self, serve, folder, features, **keys):
        self.graph = folder / "graph"
        self.feat = support.write_random_graph(self.graph, nodes=NODES, edges=20_000, features=features)["feat"]
        self.feat = self.feat.astype(keys.get("feature_dtype", "float32"))
        self.keys = {"sources": [self.graph], "names": ["a"], "global_batch_size": 32, "fanouts": [3, 3], **keys}
        self.stream = support.write_stream(folder / "streams" / "a.yaml", **self.keys)
        self.daemon = serve(self.stream)

    def damage(self, how, pattern="*"):
        """Of the file that holds the features, in the entries whose names match."""
        files = [file for file in self.daemon.cache_dir.glob(f"*/{pattern}/*") if file.is_file()]
        file = max(files, key=lambda file: file.stat().st_size)
        file.chmod(0o644)
        how(file)

    def take(self, loader, count=40):
        for _ in range(count):
            batch = next(loader)
            assert np.array_equal(batch.nodes["feat"], self.feat[np.asarray(batch.node_ids)])


@pytest.mark.parametrize("features", [NARROW, WIDE])
@pytest.mark.parametrize(
    "how", [overwrite, overwrite_and_keep_the_time, overwrite_unseen_and_remove, truncate, truncate_and_extend]
)
def test_damage_reaches_neither_the_run_nor_one_after_the_rebuild(how, features, serve, tmp_path):
    served = Served(serve, tmp_path, features)
    with served.daemon.loader("a", run="old") as old:
        served.take(old, 1)
        served.damage(how)
        support.run("compile", served.graph, "--cache-dir", served.daemon.cache_dir)
        served.take(old)
        with served.daemon.loader("a", run="new") as new:
            served.take(new)
    assert served.daemon.process.poll() is None and not served.daemon.find_events("panic")


@pytest.mark.parametrize("pattern", ["*", "*.*"])
def test_a_new_run_rebuilds_a_damaged_graph_or_what_is_derived_from_it(pattern, serve, tmp_path):
    served = Served(serve, tmp_path, NARROW, feature_dtype="float16")
    with served.daemon.loader("a", run="old") as old:
        served.take(old, 1)
        served.damage(overwrite, pattern)
        with served.daemon.loader("a", run="new") as new:
            served.take(new)
    served.daemon.wait_for_event("cache_damaged")


@pytest.mark.parametrize("features", [NARROW, WIDE])
@pytest.mark.parametrize("how", [replace, os.remove, lambda file: None], ids=["replace", "remove", "chmod"])
def test_what_leaves_the_mapped_bytes_alone_does_not_stop_a_run(how, features, serve, tmp_path):
    served = Served(serve, tmp_path, features)
    with served.daemon.loader("a") as loader:
        served.take(loader, 1)
        shutil.rmtree(served.graph)
        served.damage(how)
        served.take(loader)


def test_an_edit_after_the_damage_gets_a_sound_graph(serve, tmp_path):
    served = Served(serve, tmp_path, NARROW)
    served.daemon.wait_for_event("stream_loaded")
    served.damage(overwrite_and_keep_the_time)
    support.write_stream(served.stream, **served.keys | {"global_batch_size": 16})
    served.daemon.wait_for_event("reload_applied")
    assert served.daemon.find_events("cache_damaged")


@pytest.mark.parametrize("how", [overwrite, truncate])
def test_damage_in_the_middle_of_a_job_gives_no_wrong_batch(how, serve, tmp_path):
    served = Served(serve, tmp_path, WIDE, global_batch_size=512)
    for round_number in range(8):
        with served.daemon.loader("a", run=f"round-{round_number}") as loader:
            next(loader)
            damaging = threading.Thread(target=served.damage, args=(how,))
            # The jobs that this starts are under way as the damage begins.
            loader.seek(100)
            next(loader)
            damaging.start()
            served.take(loader, 8)
            damaging.join(support.DEADLINE_S)
    assert served.daemon.process.poll() is None


def test_a_damaged_resident_column_reaches_no_new_run_and_no_batch_made_afterwards(serve, tmp_path):
    served = Served(serve, tmp_path, WIDE)
    with served.daemon.loader("a", run="old", device="cpu", resident_features=True) as old:
        served.take(old, 1)
        served.damage(overwrite)
        with served.daemon.loader("a", run="new", device="cpu", resident_features=True) as new:
            served.take(new)
        # Those that were prefetched are gathered from the damaged file.
        old.seek(100)
        served.take(old)


def test_ids_that_a_client_has_outlast_damage_and_it_gets_no_damaged_ones(serve, tmp_path):
    served = Served(serve, tmp_path, NARROW)
    with served.daemon.loader("a") as loader:
        ids = loader.original_ids("a")
        for file in served.daemon.cache_dir.glob("*/*/*"):
            if file.is_file():
                file.chmod(0o644)
                overwrite(file)
        assert ids.to_pylist() == list(range(NODES))
        with served.daemon.loader("a") as other:
            assert other.original_ids("a").to_pylist() == list(range(NODES))


def test_small_resident_columns_outlast_damage_in_batches_that_were_made_before_it(serve, tmp_path):
    served = Served(serve, tmp_path, NARROW)
    with served.daemon.loader("a", device="cpu", resident_features=True) as loader:
        served.take(loader, 4)
        served.damage(overwrite)
        served.take(loader)


def test_a_rank_leaves_its_resident_column_when_another_has_the_graph_rebuilt(serve, tmp_path):
    served = Served(serve, tmp_path, WIDE)
    first, second = mixes.ranks(served.daemon, "a", 2, "job", device="cpu", resident_features=True)
    for rank in (first, second):
        served.take(rank, 1)
    served.damage(overwrite)
    first.seek(1)
    served.take(first)
    for _ in range(20):  # Those that were prefetched are gathered from the damaged file.
        next(second)
    served.take(second)
    mixes.close_all([first, second])


def test_a_run_whose_tables_have_changed_too_is_told(serve, tmp_path):
    served = Served(serve, tmp_path, NARROW)
    with served.daemon.loader("a") as loader:
        served.take(loader, 1)
        served.damage(overwrite)
        support.write_random_graph(served.graph, seed=1)
        with pytest.raises(graphfeed.StreamError, match="no longer in the cache"):
            served.take(loader)


def test_many_ids_outlast_damage_too(serve, tmp_path):
    ids = [f"{number:0>4000}" for number in range(NODES)]
    support.write_table(tmp_path / "a/edges.parquet", src=ids, dst=ids)
    daemon = serve(support.write_stream(tmp_path / "mix.yaml", names_weights={"a": 1}, global_batch_size=4))
    with daemon.loader("mix") as loader:
        batch = next(loader)
        assert batch.original_ids().to_pylist() == (expected := [ids[number] for number in batch.node_ids])
        largest = max(daemon.cache_dir.glob("*/*/*"), key=lambda file: file.stat().st_size)
        largest.chmod(0o644)
        overwrite(largest)
        assert batch.original_ids().to_pylist() == expected


def test_requests_are_made_of_the_rebuilt_graph_too(serve, tmp_path):
    served = Served(serve, tmp_path, NARROW)
    with served.daemon.loader("a") as loader:
        for index, batch in enumerate(loader.sample_each(graphfeed.Seeds([node]) for node in range(60))):
            assert np.array_equal(batch.nodes["feat"], served.feat[batch.node_ids]) and batch.node_ids[0] == index
            if index == 5:
                served.damage(overwrite)
