"""Arrow IPC and Parquet as pyarrow writes them: cut, damaged, large and wide."""

import datetime
import io

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import tables

EDGES = pa.table({"src": [0, 1, 2, 3], "dst": [1, 2, 3, 0]})
FAR_TIME = datetime.datetime(9999, 12, 31)


def ipc(batches, new_writer=pa.ipc.new_stream, **options):
    sink = io.BytesIO()
    with new_writer(sink, batches[0].schema, options=pa.ipc.IpcWriteOptions(**options)) as writer:
        for batch in batches:
            writer.write(batch)
    return sink.getvalue()


def parquet(table, **options):
    return tables.as_bytes(lambda sink: pq.write_table(table, sink, **options))


FIRST_HALF, WHOLE = ipc([EDGES[:2]]), ipc([EDGES[:2], EDGES[2:]])
END_MARKER_BYTES = 8


@pytest.mark.parametrize(
    "contents, problem",
    [
        (WHOLE[: len(FIRST_HALF) - END_MARKER_BYTES], "it is cut short, or its writer was not closed"),
        (WHOLE[:-20], "it is cut short at byte"),
        (WHOLE[: len(FIRST_HALF) - END_MARKER_BYTES].ljust(len(WHOLE), b"\0"), "the message at byte"),
        (FIRST_HALF + FIRST_HALF, f"{len(FIRST_HALF)} bytes follow its end marker"),
        (ipc([EDGES], pa.ipc.new_file)[:-1], "it is cut short"),
    ],
    ids=["between messages", "within a body", "ending in zeros", "joined", "file"],
)
def test_an_arrow_part_that_is_not_whole_is_refused(tmp_path, contents, problem):
    error = tables.compile_error(tables.write(tmp_path, {"edges/0.arrow": WHOLE, "edges/1.arrow": contents}))
    assert f"edges/1.arrow: cannot be read as Arrow IPC: {problem}" in error
    assert "copy or write the file again" in error


@pytest.mark.parametrize("compression", [None, "lz4", "zstd"])
def test_one_large_batch_is_read_past_columns_of_every_layout(read_graph, tmp_path, compression):
    count = 20_000
    numbers, texts = pa.array(np.arange(count)), pa.array([f"a-rather-long-id-{row:06}" for row in range(count)])
    feat = np.random.default_rng(0).integers(9, size=(count, 100)).astype(np.float32)
    offsets, kinds = np.arange(count + 1, dtype=np.int32), pa.array(np.zeros(count, np.int8))
    nodes = {
        "nothing": pa.nulls(count),
        "union": pa.UnionArray.from_dense(kinds, pa.array(offsets[:-1]), [numbers]),
        "map": pa.MapArray.from_arrays(offsets, texts, numbers),
        "runs": pa.RunEndEncodedArray.from_arrays([count], ["x"]),
        "struct": pa.StructArray.from_arrays([texts.cast(pa.string_view()), texts.dictionary_encode()], ["a", "b"]),
        "id": texts.cast(pa.string_view()),
        "feat": pa.ListArray.from_arrays(offsets * 100, feat.reshape(-1)),
        "label": pa.ListArray.from_arrays(offsets, pa.array(np.arange(count) % 3).dictionary_encode()),
    }
    files = {"nodes.arrow": ipc([pa.table(nodes)], compression=compression)}
    found = read_graph(tables.write(tmp_path, files | {"edges.parquet": {"src": texts[:1], "dst": texts[1:2]}}))
    assert found.ids == texts.to_pylist()
    assert found.nodes["feat"] == feat.tolist()
    assert np.array_equal(np.ravel(found.nodes["label"]), np.arange(count) % 3)


@pytest.mark.parametrize(
    "new_writer, dictionaries, options",
    [
        (pa.ipc.new_stream, ["ab", "cd", "ef"], {}),
        (pa.ipc.new_stream, ["ab", "abc", "abcde"], {"emit_dictionary_deltas": True}),
        (pa.ipc.new_file, ["ab", "abc", "abcde"], {"emit_dictionary_deltas": True, "compression": "zstd"}),
        (pa.ipc.new_file, ["ab"], {"use_legacy_format": True, "metadata_version": pa.ipc.MetadataVersion.V4}),
    ],
    ids=["replaced", "extended", "extended in a file", "before Arrow 0.15"],
)
def test_each_batch_has_the_dictionary_of_its_time(read_graph, tmp_path, new_writer, dictionaries, options):
    def batch(ids):
        ends = {"src": 0, "dst": len(ids) - 1}
        return pa.record_batch({end: pa.DictionaryArray.from_arrays([key], list(ids)) for end, key in ends.items()})

    contents = ipc([batch(ids) for ids in dictionaries], new_writer, **options)
    found = read_graph(tables.write(tmp_path, {"edges.arrow": contents}))
    assert found.edges == [(ids[0], ids[-1]) for ids in dictionaries]


def test_a_parquet_page_that_fails_its_checksum_is_refused(read_graph, tmp_path):
    edges = pa.table({"src": [0x1122334455], "dst": [7]})
    sound = parquet(edges, compression="none", write_statistics=False, write_page_checksum=True)
    assert read_graph(tables.write(tmp_path / "sound", {"edges.parquet": sound})).edges == [(0x1122334455, 7)]
    damaged = sound.replace(b"\x55\x44\x33\x22\x11", b"\x56\x44\x33\x22\x11")
    error = tables.compile_error(tables.write(tmp_path / "damaged", {"edges.parquet": damaged}))
    assert "edges.parquet: cannot be read as Parquet: Page CRC checksum mismatch; copy or write" in error


@pytest.mark.parametrize("store_schema", [False, True])
def test_int96_times_in_lists_do_not_wrap_around(read_graph, tmp_path, store_schema):
    def graph(name, time):
        nodes = pa.table({"id": [0], "other": [{"a": 1, "b": time}], "seen": [[time, time]]})
        contents = parquet(nodes, use_deprecated_int96_timestamps=True, store_schema=store_schema)
        return tables.write(tmp_path / name, {"nodes.parquet": contents, "edges.csv": "src,dst\n0,0\n"})

    time = datetime.datetime(2024, 1, 31, 12, 0, 0, 5)
    batch, _ = read_graph.batch(graph("near", time), node_columns=["seen"])
    assert batch.nodes["seen"].astype("datetime64[ns]").astype("datetime64[us]").tolist() == [[time, time]]
    error = read_graph.error(graph("far", FAR_TIME), node_columns=["seen"])
    assert "nodes.parquet, row 0" in error and "9999-12-31" in error


@pytest.mark.parametrize("compression", ["snappy", "zstd"])
def test_a_part_with_500_columns_keeps_its_rows_together(read_graph, tmp_path, compression):
    feat = np.random.default_rng(0).random((3000, 500), np.float32)
    ids = [f"{row:04}".ljust(2000, "x") for row in range(len(feat))]
    nodes = pa.table({"id": pa.array(ids).dictionary_encode(), **{f"feat_{at}": feat[:, at] for at in range(500)}})
    files = {"nodes.parquet": parquet(nodes, compression=compression), "edges.parquet": {"src": ids, "dst": ids}}
    found = read_graph(tables.write(tmp_path, files))
    assert (found.ids, found.nodes["feat"]) == (ids, feat.tolist())


@pytest.mark.parametrize("page_bytes", [1 << 20, 1 << 30])
@pytest.mark.parametrize("version", ["1.0", "2.0"])
@pytest.mark.parametrize("compression", ["none", "snappy", "gzip", "zstd", "lz4"])
def test_pages_and_dictionaries_of_any_size_are_read(read_graph, tmp_path, compression, version, page_bytes):
    feat = np.random.default_rng(0).integers(4, size=(2000, 250)).astype(np.float64)
    ids = [f"{row:04}".ljust(2000, "x") for row in range(len(feat))]
    nodes = pa.table({"id": pa.array(ids).dictionary_encode(), "feat": list(feat)})
    options = {"compression": compression, "data_page_version": version, "data_page_size": page_bytes}
    contents = parquet(nodes, use_dictionary=["id"], write_page_checksum=True, **options)
    found = read_graph(tables.write(tmp_path, {"nodes.parquet": contents, "edges.parquet": {"src": ids, "dst": ids}}))
    assert (found.ids, found.nodes["feat"]) == (ids, feat.tolist())
