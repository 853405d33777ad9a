"""graphfeed.spark.write_graph, with real PySpark in local mode writing to a real HDFS."""

import itertools
import re
import uuid

import numpy as np
import pyarrow.parquet as pq
import pytest
from pyspark.sql import SparkSession

import molecules
import support
from graphfeed._write import hadoop
from graphfeed.spark import write_graph


@pytest.fixture(scope="module")
def spark(hdfs, tmp_path_factory):
    settings = {
        "spark.master": "local[2]",
        "spark.driver.host": "127.0.0.1",
        "spark.driver.extraJavaOptions": "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC",
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
        "spark.sql.warehouse.dir": str(tmp_path_factory.mktemp("warehouse")),
        # Small tables are shuffled and cut into several parts, as large ones would be.
        "spark.sql.shuffle.partitions": 3,
        "spark.sql.adaptive.enabled": "false",
        "spark.sql.autoBroadcastJoinThreshold": -1,
    }
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SPARK_LOCAL_IP", "127.0.0.1")
        with SparkSession.builder.config(map=settings).getOrCreate() as session:
            yield session


def contents(batch):
    """All of a batch but its edge numbers, which follow the rows' order."""
    found = {}
    for name, nodes in batch.node_types.items():
        found[name] = nodes.node_ids.tolist(), {column: values.tolist() for column, values in nodes.nodes.items()}
    for name, edges in batch.edge_types.items():
        rows = zip(*edges.edge_index.tolist(), *(values.tolist() for values in edges.edges.values()), strict=True)
        found[name] = sorted(rows)
    return found


def assert_same_batches(serve, tmp_path, raw, written, seed_type=None, **keys):
    """Returns the daemon."""
    for name, path in {"raw": raw, "written": written}.items():
        source = {"path": path, "type": seed_type} if seed_type else path
        support.write_stream(tmp_path / f"streams/{name}.yaml", sources=[source], names=["graph"], **keys)
    daemon = serve(tmp_path / "streams")
    with daemon.loader("raw") as expected, daemon.loader("written") as found:
        for _ in range(20):
            batch = next(expected)
            assert batch.edge_index.size
            assert contents(next(found)) == contents(batch)
        # The edges have other numbers, but the seeds are the same, so a run can move from one form to the other.
        state = found.state_dict()
        found.load_state_dict(expected.state_dict(), strict=False)
        assert found.state_dict() == state
    return daemon


@pytest.mark.parametrize("kind", ["integers", "strings"])
def test_batches_are_those_of_the_raw_tables(spark, hdfs, serve, tmp_path, kind):
    random = np.random.default_rng(0)
    ids = random.choice(2**40, 500, replace=False) - 2**39
    if kind == "strings":
        # UTF-16, which Java's own strings use, would put the last two in the other order.
        ids = np.char.add(random.choice(["", "a", "Z", "é", "\uff21", "\U0001f600"], len(ids)), ids.astype(str))
    raw = tmp_path / "raw"
    feat, split = random.standard_normal((500, 8), dtype=np.float32), random.choice(["train", "val"], 500)
    support.write_table(raw / "nodes.parquet", id=ids, feat=feat, label=np.arange(500), split=split)
    pairs = np.divmod(random.choice(450 * 450, 5000, replace=False), 450)
    support.write_table(raw / "edges.parquet", src=ids[pairs[0]], dst=ids[pairs[1]], weight=random.random(5000))

    url = hdfs.new_folder()
    nodes, edges = (spark.read.parquet(str(raw / f"{name}.parquet")) for name in ("nodes", "edges"))
    assert write_graph(nodes, edges, url) == 0
    assert_same_batches(serve, tmp_path, raw, url, global_batch_size=16, fanouts=[4, 3], edge_columns=["weight"])

    # These are what spare a host the id map and the sort. It refuses parts that break the promise.
    hdfs.command("get", url, tmp_path / "copy")
    assert "numbered: true" in (tmp_path / "copy/graph.yaml").read_text()
    parts = sorted((tmp_path / "copy/edges-0").glob("part-*"))
    numbers = pq.read_table(parts, columns=["dst", "src"]).to_pylist()
    ranks = np.argsort(np.argsort(ids))
    assert [(row["dst"], row["src"]) for row in numbers] == sorted(zip(ranks[pairs[1]], ranks[pairs[0]], strict=True))
    parts[0].rename(parts[0].with_name("part-last.parquet"))
    refused = support.run("compile", tmp_path / "copy", check=False)
    assert refused.returncode == 1 and "part-last.parquet, row 0: it is out of order" in refused.stderr


def test_several_types_with_a_reverse_and_a_type_without_a_table(spark, hdfs, serve, tmp_path, shared_data):
    folder = shared_data / "movielens-small"
    rates, genres = folder / "user_rates_movie.parquet", folder / "movie_has_genre.parquet"
    support.write_stream(
        tmp_path / "raw/graph.yaml",
        nodes=[{"type": "movie", "files": folder / "movie.parquet"}],
        edges=[
            {"type": "rates", "from": "user", "to": "movie", "files": rates, "reverse": "rated_by"},
            {"type": "has", "from": "movie", "to": "genre", "files": genres, "reverse": "of"},
        ],
    )
    url = hdfs.new_folder()
    write_graph(
        {"movie": spark.read.parquet(str(folder / "movie.parquet"))},
        {
            ("user", "rates", "movie"): spark.read.parquet(str(rates)),
            ("movie", "has", "genre"): spark.read.parquet(str(genres)),
        },
        url,
        reverse={"rates": "rated_by", "has": "of"},
    )
    keys = {"global_batch_size": 8, "fanouts": [4, 3], "edge_columns": ["rating", "time"]}
    assert_same_batches(serve, tmp_path, tmp_path / "raw", url, seed_type="movie", **keys)


@pytest.mark.parametrize("replaces", [False, pytest.param(True, marks=pytest.mark.long)])
def test_many_small_graphs_give_the_batches_of_their_raw_tables(replaces, spark, hdfs, serve, tmp_path):
    raw, url = tmp_path / "raw", f"{hdfs.new_folder()}/g"
    molecules.write(raw, is_grouped=False)
    nodes, edges, graphs = (spark.read.parquet(str(raw / f"{name}.parquet")) for name in ("nodes", "edges", "graphs"))
    if replaces:
        write_graph(nodes, edges, url, graphs=graphs.drop("label"))
    write_graph(nodes, edges, url, graphs=graphs)
    assert len(hadoop._names(*hadoop._hadoop_path(spark, url))) == 4
    keys = {"task": "graph", "global_batch_size": 8, "graph_columns": ["label", "energy"]}
    daemon = assert_same_batches(serve, tmp_path, raw, url, **keys)
    with daemon.loader("raw") as expected, daemon.loader("written") as found:
        np.testing.assert_equal(dict(next(found).graphs), dict(next(expected).graphs))


def test_nodes_and_edges_must_lie_in_one_of_the_graphs(spark, tmp_path):
    nodes, edges = spark.range(2).selectExpr("id", "id as graph"), spark.sql("values (0, 1) as edges(src, dst)")
    for own_nodes, graphs, message in [
        (None, spark.range(2), "beside `graphs`, the table of 'node' needs one column `graph`"),
        (nodes, spark.range(2).selectExpr("string(id) as id"), "is bigint, but `id` of `graphs` is string"),
        (nodes, spark.range(1), "node 1 of 'node' has the `graph` 1, which is no `id`"),
        (nodes, spark.range(2), "from 0 to 1 joins the graphs 0 and 1"),
    ]:
        with pytest.raises(ValueError, match=message):
            write_graph(own_nodes, edges, tmp_path / "g", graphs=graphs)
    assert not list(tmp_path.iterdir())


def test_a_graph_is_replaced_whole_or_not_at_all(spark, tmp_path):
    def summary():
        return support.run("compile", folder).stdout

    folder = tmp_path / "graphs" / "a [b] 100%"
    nodes, edges = spark.range(3), spark.sql("values (0, 1), (1, 7), (null, 2) as edges(SRC, dst)")
    assert write_graph(nodes, edges, folder, dangling="drop") == 2
    assert "3 nodes, 1 edges" in summary()

    with pytest.raises(ValueError, match="2 edges of 'edge' have an end that is null or no node's id"):
        write_graph(nodes, edges, folder)
    with pytest.raises(ValueError, match="has the id 0 in 2 rows"):
        write_graph(nodes.union(spark.range(1)), edges, folder)
    assert "already in the cache" in summary()

    write_graph(None, edges.dropna(), folder)
    assert "3 nodes, 2 edges" in summary()
    assert list(folder.parent.iterdir()) == [folder]


def test_the_users_changes_to_a_folder_are_never_lost(spark, tmp_path):
    def assert_refused_and_kept():
        before = {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()}
        with pytest.raises(ValueError, match="did not write, or its graph.yaml or parts were changed"):
            write_graph(None, edges, folder)
        assert {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()} == before

    folder, edges = tmp_path / "g", spark.sql("values (0, 1) as edges(src, dst)")
    write_graph(None, edges, folder, reverse={"edge": "back"})
    description = folder / "graph.yaml"
    written = description.read_text()
    description.write_text(written.replace("back", "home"))
    assert_refused_and_kept()
    (folder / ".graph.yaml.crc").unlink()  # HDFS has no such file to give an edit away.
    assert_refused_and_kept()

    without_checksum = "# Written by graphfeed.spark.write_graph.\n" + written.partition("\n")[2]
    for text in (written, without_checksum):
        description.write_text(text.replace('"back"', '"back", "dangling": "drop"'))
        assert_refused_and_kept()
        description.write_text(text)
        for added in ("notes.txt", f"edges-0/part-00000-{uuid.uuid4()}-c000.snappy.parquet"):
            (folder / added).write_text("mine")
            assert_refused_and_kept()
            (folder / added).unlink()
    write_graph(None, edges, folder)
    assert "back" not in description.read_text()


def test_mistakes_are_named_before_anything_is_written(spark, tmp_path):
    nodes, edges = spark.range(2), spark.sql("values (0, 1) as edges(src, dst)")
    (tmp_path / "notes.txt").write_text("not a graph")
    for arguments, options, message in [
        ((nodes, edges), {}, "holds files that write_graph did not write"),
        ((nodes, edges.drop("dst")), {}, "needs one column `dst`"),
        ((nodes.selectExpr("string(id) as id"), edges), {}, "`src` of 'edge' is bigint, but ids of 'node' are string"),
        ((nodes.selectExpr("double(id) as id"), edges), {}, "is double; cast it"),
        ((nodes, {"edge": edges}), {}, r"must be \(from, name, to\)"),
        ((nodes, edges), {"reverse": {"cites": "cited_by"}}, "`reverse` has 'cites'"),
        ((nodes, edges), {"dangling": "keep"}, "`dangling` must be"),
    ]:
        with pytest.raises(ValueError, match=message):
            write_graph(*arguments, tmp_path, **options)
    assert [file.name for file in tmp_path.iterdir()] == ["notes.txt"]


def test_hdfs_holds_the_old_graph_or_the_new_wherever_a_write_stops(spark, hdfs, tmp_path, monkeypatch):
    def write(edge_count):
        write_graph(spark.range(9), spark.range(edge_count).selectExpr("id as src", "id as dst"), url)

    def edge_count():
        return int(re.search(r"(\d+) edges", support.run("compile", url).stdout)[1])

    def stop_after_renames(count):
        def stopping(*arguments):
            rename(*arguments)
            if next(renames) == count:
                raise KeyboardInterrupt

        renames = itertools.count(1)
        monkeypatch.setattr(hadoop, "_rename", stopping)

    parent, rename = hdfs.new_folder(), hadoop._rename
    url = f"{parent}/g"
    files, path = hadoop._hadoop_path(spark, url)
    write(1)
    # Two tables move in, and then graph.yaml.
    for count, expected in [(1, 1), (2, 1), (3, 4)]:
        stop_after_renames(count)
        with pytest.raises(KeyboardInterrupt):
            write(count + 1)
        assert edge_count() == expected
        assert len(hadoop._names(files, path)) <= 5
    monkeypatch.undo()
    files.mkdirs(path.suffix(f".draft-{uuid.uuid4().hex}/nodes-0"))  # As SIGKILL leaves it.
    write(5)
    assert edge_count() == 5
    assert hadoop._names(files, path.getParent()) == ["g"] and len(hadoop._names(files, path)) == 3

    hadoop._write_text(spark, f"{url}/edges-0/part-00000-{uuid.uuid4()}-c000.snappy.parquet", "mine")
    with pytest.raises(ValueError, match="did not write"):
        write(6)


def test_of_two_writers_to_one_path_on_hdfs_the_later_wins(spark, hdfs):
    def overtaken(draft):
        write_graph(None, spark.sql("values (0, 1) as edges(src, dst)"), url)
        return "edges: []\n"

    url = f"{hdfs.new_folder()}/g"
    with pytest.raises(OSError, match="another write_graph to this path began"):
        hadoop.replace_folder(spark, url, overtaken)
    assert "2 nodes, 1 edges" in support.run("compile", url).stdout


def test_s3_is_refused_by_name_before_anything_is_written(spark):
    with pytest.raises(ValueError, match="cannot write to s3a://, where a folder cannot be renamed"):
        write_graph(None, spark.sql("values (0, 1) as edges(src, dst)"), "s3a://bucket/g")
