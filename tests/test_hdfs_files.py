"""Files on a real HDFS that are still open for writing, or erasure-coded."""

import numpy as np
import pytest

import support
from hdfs.cluster import Cluster
from tables import compile_error, inspect, write

POLICY = "XOR-2-1-1024k"
BLOCK_BYTES = 4 << 20
ROW_BYTES = 64


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("three"), "--datanodes", "3") as cluster:
        yield cluster


def rows(size_bytes):
    """Edges with no header. Blocks end where rows do, so that a file that lacks a block still looks whole."""
    return ("0,1".ljust(ROW_BYTES - 1) + "\n") * (size_bytes // ROW_BYTES)


def edge_count(url):
    return inspect(url)["edges"]


@pytest.mark.parametrize(
    ("policy", "closed_bytes", "open_bytes", "flush"),
    [
        (None, 0, BLOCK_BYTES // 4, "keep"),
        (None, 0, 5 * BLOCK_BYTES // 2, "keep"),
        (None, 0, 640, "flush"),
        (None, 640, 640, "flush"),
        (POLICY, 0, BLOCK_BYTES + 640, "keep"),
        (POLICY, 0, 3 * BLOCK_BYTES + 640, "keep"),
    ],
)
def test_a_part_is_refused_until_its_writer_closes_it(cluster, tmp_path, policy, closed_bytes, open_bytes, flush):
    url = cluster.new_folder()
    if policy:
        cluster.command("erasure-code", url, policy)
    files = {"edges/0.csv": rows(640), "edges/empty.csv": "", "more": rows(open_bytes)}
    write(tmp_path, files | ({"edges/1.csv": rows(closed_bytes)} if closed_bytes else {}))
    cluster.put(tmp_path / "edges", f"{url}/edges")
    cluster.write(f"{url}/graph.yaml", "edges: [{header: false}]")

    cluster.command("write-open", tmp_path / "more", f"{url}/edges/1.csv", flush)
    assert "edges/1.csv: the file is still open for writing" in compile_error(url)
    cluster.command("close", f"{url}/edges/1.csv")
    assert edge_count(url) == (640 + closed_bytes + open_bytes) // ROW_BYTES


def test_a_closed_part_of_whole_blocks_is_read(cluster, tmp_path):
    write(tmp_path, {"edges.csv": rows(BLOCK_BYTES), "graph.yaml": "edges: [{header: false}]"})
    assert edge_count(cluster.put(tmp_path, cluster.new_folder())) == BLOCK_BYTES // ROW_BYTES


def test_small_reads_of_an_erasure_coded_file_share_its_stripes(cluster, tmp_path, read_graph):
    random = np.random.default_rng(0)
    columns = {f"feat_{number}": random.standard_normal(15_000, dtype=np.float32) for number in range(40)}
    write(tmp_path, {"nodes.parquet": {"id": np.arange(15_000)} | columns, "edges.csv": "src,dst\n0,1\n"})
    folder = cluster.new_folder()
    cluster.command("erasure-code", folder, POLICY)
    url = cluster.put(tmp_path, f"{folder}/graph")

    before_bytes = int(*cluster.command("sent-bytes"))
    support.run("compile", url)
    sent_bytes = int(*cluster.command("sent-bytes")) - before_bytes
    # It is opened for its footer, its ids and its features. A stripe for each column would be 24 times its size.
    assert 1 <= sent_bytes / (tmp_path / "nodes.parquet").stat().st_size < 4
    np.testing.assert_array_equal(read_graph(url).nodes["feat"], np.stack(list(columns.values()), axis=1))
