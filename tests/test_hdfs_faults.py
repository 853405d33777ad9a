"""A real HA cluster that fails while a graph compiles and a trainer runs."""

import contextlib
import shutil

import pytest

import graphfeed
import mixes
import support
from hdfs import graphs
from hdfs.cluster import Cluster

# A trainer that is warned has noticed.
pytestmark = pytest.mark.filterwarnings("error:graphfeed")

WEIGHTS = {"a": 2, "b": 1}
THROTTLED_BYTES_PER_S = 150_000


@pytest.fixture(scope="module")
def cluster(tmp_path_factory, small_graphs):
    with Cluster(tmp_path_factory.mktemp("ha"), "--ha", "--datanodes", "2") as cluster:
        folder = tmp_path_factory.mktemp("parts")
        cluster.columns = graphs.write(folder)
        cluster.graph_url = cluster.put(folder, cluster.new_folder())
        cluster.small_graphs = cluster.put(small_graphs, cluster.new_folder())
        yield cluster


@pytest.fixture
def start(cluster, serve, tmp_path):
    """`start(streams, **hdfs)` serves with those keys under `hdfs`."""

    def start(streams, **hdfs):
        file = support.write_stream(tmp_path / "graphfeed.yaml", hdfs=hdfs, poll_interval="200ms")
        return serve(streams, "--config", file, env={"HADOOP_CONF_DIR": cluster.conf_dir})

    return start


@contextlib.contextmanager
def running_trainer(daemon):
    """Gives a function that takes more steps than were prefetched, and at the end checks them against a new run."""
    digests = []
    with daemon.loader("mix") as loader:

        def train():
            digests.extend(mixes.digest(next(loader)) for _ in range(30))

        train()
        yield train
        train()
    with daemon.loader("mix") as loader:
        assert [mixes.digest(next(loader)) for _ in digests] == digests


@pytest.fixture
def mid_compile(cluster, start, tmp_path):
    """`with mid_compile(**hdfs) as (daemon, train)` runs its body while the stream `whole` has read part of its graph.

    The DataNodes are slow until the body ends. A trainer runs throughout, and at the end the graph must be right.
    """
    with contextlib.ExitStack() as until_the_test_ends:

        @contextlib.contextmanager
        def mid_compile(**hdfs):
            support.write_stream(tmp_path / "streams/mix.yaml", **mixes.keys(cluster.small_graphs, WEIGHTS))
            daemon = start(tmp_path / "streams", **hdfs)
            train = until_the_test_ends.enter_context(running_trainer(daemon))
            cluster.command("throttle", THROTTLED_BYTES_PER_S)
            try:
                support.write_stream(tmp_path / "streams/whole.yaml", **graphs.stream(cluster.graph_url))
                support.wait_until(lambda: "reading the nodes" in str(daemon.status()["compiling"]), "the compile")
                yield daemon, train
                assert not daemon.find_events("stream_loaded", stream="whole")
            finally:
                cluster.command("throttle", 0)
            train()

        yield mid_compile


def assert_compiles(daemon, cluster):
    daemon.wait_for_event("stream_loaded", stream="whole")
    graphs.assert_whole(daemon.loader("whole"), cluster.columns)


def test_a_compile_outlives_a_datanode(cluster, mid_compile):
    with mid_compile() as (daemon, _):
        transfers = [int(count) for count in cluster.command("transfers")]
        cluster.command("stop-datanode", transfers.index(max(transfers)))
    try:
        assert_compiles(daemon, cluster)
    finally:
        cluster.command("restart-datanode")
    assert not daemon.find_events("reload_refused")


def test_a_compile_outlives_a_failover(cluster, mid_compile):
    with mid_compile() as (daemon, _):
        cluster.command("stop-namenode", 0)
        cluster.command("activate", 1)
    try:
        assert_compiles(daemon, cluster)
    finally:
        for command in [("restart-namenode", 0), ("standby", 1), ("activate", 0)]:
            cluster.command(*command)


@contextlib.contextmanager
def frozen_namenode(cluster):
    cluster.command("freeze-namenode", 0)
    try:
        yield
    finally:
        cluster.command("thaw-namenode", 0)


@pytest.mark.parametrize("freeze", [frozen_namenode, Cluster.frozen])
def test_a_freeze_fails_the_compile_which_is_retried_with_backoff(cluster, mid_compile, freeze):
    with mid_compile(timeout="2s") as (daemon, train), freeze(cluster):
        since = len(daemon.events)
        train()
        support.wait_until(lambda: len(daemon.find_events("reload_refused", since)) >= 2, daemon.log_tail)
        train()
    first, second, *_ = daemon.find_events("reload_refused", since)
    assert cluster.graph_url in first["message"] and "HDFS is unavailable: no answer in 2s" in first["message"]
    assert second["retry_seconds"] == 2 * first["retry_seconds"]
    assert_compiles(daemon, cluster)


def test_a_damaged_block_is_read_from_its_other_copy_or_not_at_all(cluster, start, tmp_path):
    def block_files():
        return {file for file in cluster.folder.rglob("blk_*") if not file.suffix}

    def damage(file):
        file.write_bytes(bytes(byte ^ 1 for byte in file.read_bytes()[:100]) + file.read_bytes()[100:])

    others = block_files()
    columns = graphs.write(tmp_path / "graph")
    url = cluster.put(tmp_path / "graph", cluster.new_folder())
    copies = sorted(block_files() - others, key=lambda file: (file.name, file))
    assert len(copies) == 2 * 2 * graphs.PARTS
    for file in copies[0::4] + copies[3::4]:
        damage(file)
    daemon = start(support.write_stream(tmp_path / "whole.yaml", **graphs.stream(url)))
    graphs.assert_whole(daemon.loader("whole"), columns)

    damage(copies[1])
    shutil.rmtree(daemon.cache_dir)
    with pytest.raises(graphfeed.StreamError, match=r"part-\d+\.parquet: .* no DataNode could give a sound copy"):
        daemon.restart().loader("whole")


@contextlib.contextmanager
def stopped(cluster):
    for namenode in (0, 1):
        cluster.command("stop-namenode", namenode)
    try:
        yield
    finally:
        for command in [("restart-namenode", 0), ("restart-namenode", 1), ("activate", 0)]:
            cluster.command(*command)


@pytest.mark.parametrize("outage", [stopped, Cluster.frozen])
def test_with_hdfs_down_a_warm_daemon_starts_and_serves(cluster, start, outage, tmp_path):
    file = cluster.write(f"{cluster.new_folder()}/mix.yaml", mixes.text(cluster.small_graphs, WEIGHTS))
    support.write_stream(tmp_path / "streams/local.yaml", **mixes.keys(cluster.small_graphs, WEIGHTS))
    (tmp_path / "streams/mix.link").write_text(file)
    daemon = start(tmp_path / "streams", timeout="2s")
    with running_trainer(daemon) as train:
        with daemon.loader("mix") as loader:
            first_batch = mixes.digest(next(loader))
        with outage(cluster):
            daemon.wait_for_event("watch_failed")
            train()
            daemon.restart()
            train()
            with pytest.raises(graphfeed.StreamError, match="its storage does not answer"):
                daemon.loader("mix")
            with pytest.warns(UserWarning, match="is served from the cache"), daemon.loader("local") as loader:
                assert mixes.digest(next(loader)) == first_batch
            for name in WEIGHTS:
                degraded = daemon.wait_for_event("source_degraded", graph=f"{cluster.small_graphs}/{name}")
                assert "HDFS is unavailable" in degraded["message"]
            assert set(daemon.status()["streams"][0]["degraded"]) == set(WEIGHTS)
        support.wait_until(lambda: not daemon.status()["streams"][1]["last_error"], daemon.log_tail)
    assert not daemon.status()["streams"][0]["degraded"]
