"""Parquet as real Spark writes it, and large Arrow IPC batches, on a real HDFS."""

import datetime

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import tables
from test_binary_tables import ipc
from test_spark import spark  # noqa: F401


def write_nodes(session, folder, time):
    """Returns the one part."""
    tables.write(folder, {"edges.csv": "src,dst\n0,0\n"})
    nodes = session.sql(f"select 0 as id, 1234605616436508552 as label, array(timestamp'{time}Z') as seen")
    nodes.coalesce(1).write.parquet(str(folder / "nodes"), compression="none")
    (part,) = (folder / "nodes").glob("part-*")
    return part


def test_sparks_times_in_lists_and_its_page_checksums(spark, read_graph, tmp_path):  # noqa: F811
    part = write_nodes(spark, tmp_path / "near", "2024-01-31 12:00:00.000005")
    assert pq.ParquetFile(part).schema.column(2).physical_type == "INT96"
    batch, _ = read_graph.batch(tmp_path / "near", node_columns=["seen"])
    seen = batch.nodes["seen"].astype("datetime64[ns]").astype("datetime64[us]")
    assert seen.item() == datetime.datetime(2024, 1, 31, 12, 0, 0, 5)

    write_nodes(spark, tmp_path / "far", "9999-12-31 00:00:00")
    assert "9999-12-31" in read_graph.error(tmp_path / "far", node_columns=["seen"])

    label = (1234605616436508552).to_bytes(8, "little")
    part.write_bytes(part.read_bytes().replace(label, bytes(8)))
    assert f"{part.name}: cannot be read as Parquet: Page CRC" in tables.compile_error(tmp_path / "near")


def test_a_large_arrow_batch_is_read_and_a_cut_one_refused(hdfs, read_graph, tmp_path):
    feat = np.random.default_rng(0).random((20_000, 100), np.float32)
    nodes = pa.table({"id": np.arange(len(feat)), "feat": pa.FixedSizeListArray.from_arrays(feat.reshape(-1), 100)})
    contents, urls = ipc([nodes], compression="zstd"), {}
    for name, kept in {"whole": contents, "cut": contents[:-8]}.items():
        folder = tables.write(tmp_path / name, {"nodes.arrow": kept, "edges.csv": "src,dst\n0,1\n"})
        urls[name] = hdfs.put(folder, hdfs.new_folder())
    assert read_graph(urls["whole"]).nodes["feat"] == feat.tolist()
    assert "nodes.arrow: cannot be read as Arrow IPC: it is cut short" in read_graph.error(urls["cut"])
