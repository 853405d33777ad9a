"""Tables in every format and cut, with every form of id and column, give the same graph or a clear error."""

import datetime
import decimal
import gzip
import json
import math
import uuid

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest

import support
from tables import Contents, as_bytes, compile_error, inspect, write

NODES = {
    "id": [30, 10, 40, 20],
    "feat_0": [3.5, 1.5, 4.5, 2.5],
    "feat_1": [-3.0, -1.0, -4.0, -2.0],
    "label": [3, 1, 4, 2],
    "split": ["val", "train", "val", "train"],
}
EDGES = {"src": [10, 40, 20, 20, 10], "dst": [20, 10, 20, 30, 20]}
FEATURES = [[1.5, -1.0], [2.5, -2.0], [3.5, -3.0], [4.5, -4.0]]
EXPECTED = Contents(
    [10, 20, 30, 40], {"feat": FEATURES, "label": [1, 2, 3, 4]}, list(zip(*EDGES.values(), strict=True)), {}
)
ONE_EDGE = {"src": [0], "dst": [1]}


def rows(table, start, stop):
    return {name: values[start:stop] for name, values in table.items()}


def parquet(**options):
    return lambda table: as_bytes(lambda sink: pq.write_table(pa.table(table), sink, **options))


def ipc(new_writer, compression=None):
    def save(table, sink):
        with new_writer(sink, table.schema, options=pa.ipc.IpcWriteOptions(compression=compression)) as writer:
            writer.write_table(table, max_chunksize=3)

    return lambda table: as_bytes(lambda sink: save(pa.table(table), sink))


def text(delimiter=",", compress=bytes):
    options = pyarrow.csv.WriteOptions(delimiter=delimiter)
    return lambda table: compress(as_bytes(lambda sink: pyarrow.csv.write_csv(pa.table(table), sink, options)))


FORMATS = {
    **{f"{codec}.parquet": parquet(compression=codec) for codec in ["none", "snappy", "gzip", "brotli", "lz4", "zstd"]},
    "small-groups.parquet": parquet(row_group_size=1, data_page_version="2.0", use_dictionary=False),
    "old.parquet": parquet(version="1.0", store_schema=False),
    "plain.arrow": ipc(pa.ipc.new_file),
    "lz4.feather": ipc(pa.ipc.new_file, "lz4"),
    "zstd.arrows": ipc(pa.ipc.new_stream, "zstd"),
    "plain.csv": text(),
    "plain.tsv": text("\t"),
    "gzip.csv.gz": text(compress=lambda data: gzip.compress(data[:9]) + gzip.compress(data[9:])),
    "zstd.tsv.zst": text("\t", lambda data: pa.compress(data, "zstd", asbytes=True)),
}


@pytest.mark.parametrize("name", FORMATS)
def test_every_format_gives_the_same_graph(name, tmp_path, read_graph):
    extension, encode = name.partition(".")[2], FORMATS[name]
    write(tmp_path, {f"nodes.{extension}": encode(NODES), f"edges.{extension}": encode(EDGES)})
    assert read_graph(tmp_path) == EXPECTED


def without_split(table):
    return {name: values for name, values in table.items() if name != "split"}


TYPED_BY_HAND = NODES | {"split": ["VAL", "Train", "val", " train "]}
LAYOUTS = {
    "as Spark writes it": {
        "nodes.parquet/part-00000.snappy.parquet": rows(NODES, 0, 1),
        "nodes.parquet/part-00001.snappy.parquet": rows(NODES, 1, 4),
        "nodes.parquet/.part-00000.snappy.parquet.crc": b"crc\0",
        "nodes.parquet/_SUCCESS": b"",
        "edges/part-1": rows(EDGES, 2, 5),
        "edges/part-0": rows(EDGES, 0, 2),
        "edges/part-1._COPYING_": b"PAR1",
    },
    "as Hive partitions it": {
        "nodes/split=tr%61in/000000_0": without_split(pa.table(NODES).take([1, 3]).to_pydict()),
        "nodes/split=val/000000_0": without_split(pa.table(NODES).take([0, 2]).to_pydict()),
        "nodes/split=val/000001_0": b"",
        "edges/early/src=10/000000_0": {"dst": [20]},
        "edges/early/src=40/dst=10/000000_0": {"note": ["no other column"]},
        "edges/late/note=__HIVE_DEFAULT_PARTITION__/000000_0": rows(EDGES, 2, 5),
    },
    "by globs": {
        "graph.yaml": "nodes: [{files: [v/b.parquet, 'v/a*']}]\nedges: [{files: 'e/**/*.{pq,csv}'}]",
        "v/a.parquet": rows(NODES, 0, 2),
        "v/b.parquet": rows(NODES, 2, 4),
        "v/c.parquet": NODES,
        "e/1/deep/x.pq": rows(EDGES, 0, 3),
        "e/2.csv": text()(rows(EDGES, 3, 5)),
        "e/notes.md": "not a table",
    },
    "in mixed formats, types and column orders": {
        "nodes/0.arrow": ipc(pa.ipc.new_file)(rows(NODES, 0, 1) | {"id": pa.array([30], pa.int8())}),
        "nodes/1.csv": "SPLIT,label,feat_1,feat_0,id\ntrain,1,-1,1.5,10\n",
        "nodes/2.parquet": rows(NODES, 2, 4),
        "edges/0.parquet": {"dst": pa.array([20, 10], pa.uint16()), "src": [10.0, 40.0]},
        "edges/1.parquet": rows(EDGES, 2, 5),
    },
    "with empty parts of guessed types": {
        "nodes/0.parquet": {"id": pa.array([], pa.string()), "label": pa.array([], pa.float64())},
        "nodes/1.parquet": NODES,
        "nodes/2.arrow": ipc(pa.ipc.new_file)({"id": pa.array([], pa.string())}),
        "edges/0.csv": "",
        "edges/1.csv": "src,dst\n",
        "edges/2.parquet": EDGES,
        "edges/3.parquet": {"other": []},
    },
    "with names in any case and padding": {
        "Nodes.PARQUET": {f" {name.upper()} ": values for name, values in TYPED_BY_HAND.items()},
        "edges.parquet": {"Src": EDGES["src"], "DST\t": EDGES["dst"]},
    },
    "with dictionary columns": {
        "nodes.parquet": {name: pa.array(values).dictionary_encode() for name, values in NODES.items()},
        "edges.arrow": ipc(pa.ipc.new_file)({end: pa.array(ids).dictionary_encode() for end, ids in EDGES.items()}),
    },
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_how_a_table_is_cut_into_files_changes_no_batch(layout, tmp_path, read_graph):
    whole = write(tmp_path / "whole", {"nodes.parquet": NODES, "edges.parquet": EDGES})
    cut = write(tmp_path / "my [données] 1=2", LAYOUTS[layout])
    assert read_graph(cut) == EXPECTED
    keys = {"mode": "train", "split": "train", "fanouts": [1, 1], "global_batch_size": 8}
    found, wanted = (read_graph.batch(folder, **keys)[0] for folder in (cut, whole))
    assert (str(found.to_pyg().to_dict()), found.counts) == (str(wanted.to_pyg().to_dict()), wanted.counts)
    # Hive's has a column `note` more, and so another version.
    assert (bytes(found.frame) == bytes(wanted.frame)) == ("Hive" not in layout)


@pytest.mark.parametrize(
    "ids",
    [
        pa.array([2**40, -5, 2**63 - 1, -(2**63)]),
        pa.array([2**64 - 1, 0, 2**63, 7], pa.uint64()),
        pa.array([3, 1, 2, 4], pa.int8()),
        pa.array([2**62, 1, 3, 2], pa.decimal128(38, 0)),
        pa.array([2**64 - 1, 0, 2**63, 7], pa.decimal128(20, 0)),
        pa.array(["7", "007", "10", "7.0"]),
        pa.array(["é", "Z", "東京, 日本", "a b"], pa.large_string()),
        pa.array(["a/long/prefix/1234567890b", "a/long/prefix/1234567890a", "a/long/prefix/", "NA"], pa.string_view()),
        pa.array(["b", "a", "d", "c"]).dictionary_encode(),
    ],
    ids=lambda ids: str(ids.type),
)
@pytest.mark.parametrize("has_nodes", [True, False])
@pytest.mark.parametrize("name", ["none.parquet", "plain.csv"])
def test_a_nodes_number_is_the_rank_of_its_id(ids, has_nodes, name, tmp_path, read_graph):
    values = ids.to_pylist()
    if name == "plain.csv":
        ids = pa.array(map(str, values))
    write(tmp_path, {"edges": FORMATS[name]({"src": ids[:3], "dst": ids[1:]})})
    if has_nodes:
        write(tmp_path, {"nodes": FORMATS[name]({"id": ids, "label": range(4)})})
    labels = {"label": [values.index(value) for value in sorted(values)]} if has_nodes else {}
    assert read_graph(tmp_path) == (sorted(values), labels, list(zip(values[:3], values[1:], strict=True)), {})


UUIDS = [uuid.UUID(int=2**127 + number) for number in (1, 2)]
DAYS = [datetime.date(2024, 1, day) for day in (1, 2)]


@pytest.mark.parametrize(
    ("ids", "expected"),
    [
        (pa.array([10**30, 2 * 10**30], pa.decimal128(38, 0)), [str(10**30), str(2 * 10**30)]),
        (pa.array([1, 2], pa.decimal128(10, 2)), [1, 2]),
        (pa.array(np.array([1, 2], np.float16)), [1, 2]),
        (pa.array([1, 2], pa.duration("s")), [10**9, 2 * 10**9]),
        (pa.array([1, 2], pa.time32("s")), ["00:00:01", "00:00:02"]),
        (pa.array([value.bytes for value in UUIDS], pa.uuid()), list(map(str, UUIDS))),
        (pa.array([b"\xfe\0", b"\xff\1"]), ["0xfe00", "0xff01"]),
        (pa.array([b"ab", b"cd"], pa.binary(2)), ["ab", "cd"]),
        (pa.array([b"ab", b"cd"]).dictionary_encode(), ["ab", "cd"]),
        (pa.array([False, True]), ["false", "true"]),
        (pa.array(DAYS), ["2024-01-01", "2024-01-02"]),
        (pa.array(DAYS).cast(pa.timestamp("ms", "Asia/Tokyo")), ["2024-01-01T00:00:00", "2024-01-02T00:00:00"]),
    ],
    ids=lambda ids: str(getattr(ids, "type", "")),
)
@pytest.mark.parametrize("name", ["none.parquet", "plain.arrow"])
def test_ids_of_any_type_are_read(ids, expected, name, tmp_path, read_graph):
    write(tmp_path, {"nodes": FORMATS[name]({"id": ids}), "edges": FORMATS[name]({"src": ids[1:], "dst": ids[:1]})})
    assert read_graph(tmp_path) == (expected, {}, [(expected[1], expected[0])], {})


@pytest.mark.parametrize(("start", "step"), [(0, 1), (9, -3)])
def test_the_ids_may_be_an_index_that_pandas_saves_as_a_note(start, step, tmp_path, read_graph):
    ids = range(start, start + 3 * step, step)
    note = {"index_columns": [{"kind": "range", "name": "id", "start": ids.start, "stop": ids.stop, "step": step}]}
    nodes = pa.table({"label": ids}, metadata={"pandas": json.dumps(note)})
    write(tmp_path, {"nodes": parquet(row_group_size=2)(nodes), "edges.pq": {"src": [start], "dst": [start]}})
    assert read_graph(tmp_path)[:2] == (sorted(ids), {"label": sorted(ids)})
    write(tmp_path, {"nodes": parquet()(nodes.slice(1))})
    assert "there is no column `id`" in compile_error(tmp_path)


@pytest.mark.parametrize("header", [",id,a", "Unnamed: 0,id,a", "__index_level_0__,id,a"])
def test_a_glob_of_features_leaves_out_the_index_of_pandas(header, tmp_path, read_graph):
    files = {"nodes.csv": f"{header},\n0,1,0.5,\n1,0,1.5,\n", "graph.yaml": "nodes: [{feat: '*'}]"}
    assert read_graph(write(tmp_path, files | {"edges.pq": ONE_EDGE})).nodes == {"feat": [[1.5], [0.5]]}


def test_a_time_in_a_folders_name_needs_its_zone(tmp_path, read_graph):
    write(tmp_path, {"edges/time=1970-01-02 08%3A00%3A00/part": ONE_EDGE})
    assert "set `partition_timezone` in graph.yaml" in read_graph.error(tmp_path, sampler="recent", fanouts=[1])
    write(tmp_path, {"graph.yaml": "edges: [{partition_timezone: Asia/Shanghai}]"})
    assert read_graph(tmp_path, edge_columns=["time"]).edge_columns == {"time": [86_400 * 10**9]}
    write(tmp_path, {"edges/time=1991-09-15 01%3A30%3A00/part": ONE_EDGE})
    assert "show twice or never" in read_graph.error(tmp_path, edge_columns=["time"])


@pytest.mark.parametrize("level", ["sample", "batch"])
def test_sources_join_their_features_in_one_order(level, tmp_path, serve):
    def set_up(feat):
        for name, nodes in {"a": "id,f_age,f_pay\n0,30,5000\n", "b": "id,f_pay,f_age\n0,6000,40\n"}.items():
            files = {"nodes.csv": nodes, "edges.csv": "src,dst\n0,0\n", "graph.yaml": f"nodes: [{{feat: {feat}}}]"}
            write(tmp_path / name, files)

    keys = {"names": ["a", "b"], "global_batch_size": 2, "fanouts": [1], "level": level, "total_steps": 2}
    keys["names_weights"] = {"a": 1, "b": 1}
    stream = tmp_path / "streams/mix.yaml"
    support.write_stream(stream, sources=[tmp_path / "a", tmp_path / "b"], **keys)
    set_up("'f_*'")
    refusal = support.run("validate", "--data", stream, check=False)
    assert "feature 0 is `f_age` in one and `f_pay` in the other" in refusal.stdout + refusal.stderr
    set_up("[f_age, f_pay]")
    with serve(stream.parent).loader("mix") as loader:
        assert {tuple(row) for batch in loader for row in batch.nodes["feat"].tolist()} == {(30, 5000), (40, 6000)}


SPARK_VECTOR = pa.struct(
    {"type": pa.int8(), "size": pa.int32(), "indices": pa.list_(pa.int32()), "values": pa.list_(pa.float64())}
)
MATRIX = [[0, 1, 0], [2, 3, 4]]


@pytest.mark.parametrize(
    ("columns", "feat", "dtype"),
    [
        ({"feat": pa.array(MATRIX, pa.list_(pa.float32(), 3))}, "feat", "float32"),
        ({"feat": pa.array(MATRIX, pa.list_(pa.float64()))}, "feat", "float64"),
        ({"feat": pa.array(MATRIX, pa.large_list(pa.uint8()))}, "feat", "uint8"),
        ({"feat": np.array(MATRIX, np.float16)}, "feat", "float16"),
        ({"x": pa.FixedShapeTensorArray.from_numpy_ndarray(np.array(MATRIX, np.float32))}, "X", "float32"),
        ({"features": pa.array([(0, 3, [1], [1]), (1, None, None, [2, 3, 4])], SPARK_VECTOR)}, "features", "float64"),
        ({"feat10": [0, 4], "Feat 2": [1.0, 3.0], "feat1": [0, 2]}, None, "float32"),
        ({"c": [0, 4], "a": [0, 2], "b": [decimal.Decimal("1.0"), 3]}, "[a, 3, c]", "float32"),
        ({"w_x": [0, 2], "w_a": [1, 3], "other": [9, 9], "w_m": [0, 4]}, "'w_*'", "float32"),
        ({"a": [0, 2], "split": ["train", "val"], "b": [1, 3], "time": [8, 9], "c": [0, 4]}, "'*'", "float32"),
    ],
)
def test_features_come_in_many_forms(columns, feat, dtype, tmp_path, read_graph):
    write(tmp_path, {"nodes.parquet": {"id": [0, 1], **columns}, "edges.parquet": ONE_EDGE})
    if feat:
        write(tmp_path, {"graph.yaml": f"nodes: [{{feat: {feat}}}]"})
    assert read_graph(tmp_path).nodes == {"feat": MATRIX}
    assert inspect(tmp_path)["node_types"]["node"]["columns"]["feat"] == {"dtype": dtype, "width": 3}
    assert read_graph.batch(tmp_path, feature_dtype="float16")[0].nodes["feat"].dtype == np.float16
    assert read_graph(tmp_path, feature_dtype="float16").nodes == {"feat": MATRIX}


def test_one_numbered_feature_is_a_matrix_as_several_are(tmp_path, read_graph):
    write(tmp_path, {"nodes.csv": "id,feat_0\n0,3\n1,4\n", "edges.pq": ONE_EDGE})
    assert read_graph(tmp_path).nodes == {"feat": [[3], [4]]}
    assert inspect(tmp_path)["node_types"]["node"]["columns"]["feat"] == {"dtype": "float32", "width": 1}


def test_joined_features_keep_an_infinity_that_the_table_has(tmp_path, read_graph):
    write(tmp_path, {"nodes.csv": "id,feat_0,feat_1\n0,inf,1\n1,2,-inf\n", "edges.pq": ONE_EDGE})
    assert read_graph(tmp_path).nodes == {"feat": [[math.inf, 1], [2, -math.inf]]}


def test_a_glob_of_features_leaves_out_the_label(tmp_path, read_graph):
    nodes = {"id": [0, 1], "a": [1, 2], "y": [7, 8], "b": [3, 4]}
    write(tmp_path, {"nodes.pq": nodes, "edges.pq": ONE_EDGE, "graph.yaml": "nodes: [{feat: '*', label: y}]"})
    assert read_graph(tmp_path).nodes == {"feat": [[1, 3], [2, 4]], "label": [7, 8]}


@pytest.mark.parametrize(
    ("kind", "save"),
    [
        (pa.timestamp("us"), parquet(use_deprecated_int96_timestamps=True, store_schema=False)),
        (pa.timestamp("us", "UTC"), parquet(use_deprecated_int96_timestamps=True)),
        (pa.timestamp("ms"), parquet()),
        (pa.date32(), parquet()),
        (pa.date64(), ipc(pa.ipc.new_file)),
        (pa.date32(), text()),
    ],
)
def test_a_time_beyond_nanoseconds_is_refused_and_not_wrapped(kind, save, tmp_path, read_graph):
    near, far = (pa.array([datetime.date(year, 1, 2)] * 2).cast(kind) for year in (1970, 9999))
    write(tmp_path, {"nodes": save({"id": [0, 1], "near": near, "far": far}), "edges.parquet": ONE_EDGE})
    assert read_graph(tmp_path, node_columns=["near"]).nodes == {"near": [86_400 * 10**9] * 2}
    assert "`far` is `9999-01-02" in read_graph.error(tmp_path, node_columns=["far"])


def test_other_columns_keep_their_values(tmp_path, read_graph):
    day, day_ns = datetime.datetime(1970, 1, 2), 86_400 * 10**9
    columns = {
        "flag": [True, False],
        "flags": [[True, False], [False, False]],
        "score": [math.inf, math.nan],
        "zoned": pa.array([day, day], pa.timestamp("ms", "Europe/Paris")),
        "date": [day.date(), day.date()],
    }
    write(tmp_path, {"nodes.parquet": {"id": [0, 1], **columns}, "edges.parquet": ONE_EDGE})
    found = read_graph(tmp_path, node_columns=list(columns)).nodes
    np.testing.assert_equal(found, columns | {"zoned": [day_ns] * 2, "date": [day_ns] * 2})


def with_nodes(**columns):
    """Rows 0 and 1 are in one part, and the others in a second with a row group for each."""
    nodes = {"id": [0, 1, 2, 3]} | columns
    second = parquet(row_group_size=1)(rows(nodes, 2, 4))
    return {"nodes/a.parquet": rows(nodes, 0, 2), "nodes/b.parquet": second, "edges.parquet": ONE_EDGE}


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        (
            with_nodes(id=[0, 1, 2, 1]),
            "nodes/b.parquet, row 1: the id `1` is a duplicate of that in nodes/a.parquet, row 1",
        ),
        (with_nodes(id=["0", "1", "x", "x"]), "nodes/b.parquet, row 1: the id `x` is a duplicate"),
        (with_nodes(id=[0, 1, 2, None]), "nodes/b.parquet, row 1: the id is null"),
        (with_nodes(id=[0.0, 1.0, 2.5, 3.0]), "nodes/b.parquet, row 0: the id is `2.5`"),
        (with_nodes(id=[0.0, 1.0, 2.0, 2.0**60]), "nodes/b.parquet, row 1: the id is `1.15"),
        (with_nodes(id=[[0], [1], [2], [3]]), "`id` holds lists of int64, but ids are integers or strings"),
        (
            with_nodes(feat=[[1, 2], [1, 2], [1, 2], [1]]),
            "nodes/b.parquet, row 1: `feat` has 1 values, but another row has 2",
        ),
        (with_nodes(feat=[[1, 2], [1, 2], None, [1, 2]]), "nodes/b.parquet, row 0: `feat` is null"),
        (with_nodes(feat=[[1, 2], [1, None], [1, 2], [1, 2]]), "nodes/a.parquet, row 1: `feat` at position 1 is null"),
        (with_nodes(feat_0=[1, 2, 3, None], feat_1=[1, 2, None, 4]), "nodes/b.parquet, row 0: `feat_1` is null"),
        (
            with_nodes(feat_0=[1, 2, 3, 4], feat_1=[math.inf, 2, 3, -1e39]),
            "nodes/b.parquet, row 1: `feat_1` is `-1e39`, which is too large for float32; scale the column",
        ),
        (with_nodes(feat=list("abcd")), "nodes/a.parquet, row 0: `feat` holds text"),
        (with_nodes(feat=pa.array([(0, 2, [2], [1])] * 4, SPARK_VECTOR)), "row 0: `feat` is not a well-formed Spark"),
        (with_nodes(ID=[0, 1, 2, 3]), "the columns at positions 0 and 1 are both called `id`"),
        (
            with_nodes(id=[0, 2, 3, 4]),
            "edges.parquet, row 0: `dst` is `1`, which is not the id of one of the nodes; mend",
        ),
        (with_nodes(id=["00", "01", "02", "03"]), "(their ids are strings, and these are numbers)"),
        ({"edges.parquet": {"src": [0, None], "dst": [1, 1]}}, "edges.parquet, row 1: `src` is null"),
        ({"edges.parquet": {"from": [0], "to": [1]}}, "no column `src`; the columns are `from`, `to`. Set `src` in"),
        ({"edges/0": ONE_EDGE, "edges/1": {"src": [0]}}, "edges/1: it has no column `dst`, though other parts do"),
        ({"edges.parquet": parquet()(ONE_EDGE)[:-9]}, "edges.parquet: cannot be read as Parquet"),
        ({"edges.parquet": b""}, "edges.parquet: cannot be read as Parquet"),
        ({"edges.arrow": ipc(pa.ipc.new_file)(ONE_EDGE)[:-9]}, "edges.arrow: cannot be read as Arrow IPC"),
        ({"edges.csv.gz": gzip.compress(b"src,dst\n0,1\n")[:-9]}, "edges.csv.gz: cannot be read as text"),
        ({"edges.parquet": ONE_EDGE, "edges.csv": ""}, "`edges.csv`, `edges.parquet` could each be the table"),
        ({"edges.parquet": ONE_EDGE, "nodes.xlsx": b"PK"}, "nodes.xlsx: not a known kind of table"),
        (with_nodes(id=pa.array([0, 1, 2, decimal.Decimal(f"{2**52}.01")])), "nodes/b.parquet, row 1: the id is `4503"),
        ({"edges.csv.crdownload": "src,dst"}, "edges.csv.crdownload: this is an unfinished file"),
        ({"edges.parquet": ONE_EDGE, ".nodes.csv.Xb3kQz": "id"}, "there is no finished `nodes.csv`"),
        ({"edges.parquet": ONE_EDGE, "nodes (1).csv": "id\n0\n1"}, "nodes (1).csv: there is no table called `nodes`"),
        (
            {"edges.parquet": ONE_EDGE, "users.csv": "id\n0\n1", "graph.yaml": "edges: [{from: user, to: user}]"},
            "users.csv: there is no table called `user`; if this is it, rename it",
        ),
        ({"edges/_SUCCESS": ""}, "edges: the folder has no parts"),
        ({"edges/0": ONE_EDGE, "edges/_delta_log/0.json": "{}"}, "edges: a Delta or Hudi table"),
        (
            {"links.parquet": ONE_EDGE},
            "expected a table such as edges.parquet, edges.csv or a folder edges, found `links",
        ),
        ({"graph.yaml": "edges: [{files: '*.csv'}]"}, "`files` has `*.csv`, which matches no file"),
        ({"graph.yaml": "edges: [{files: [e, 'e*']}]", "e": ONE_EDGE}, "e: `files` matches it twice"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_table_is_refused_by_file_and_row(files, expected, tmp_path):
    assert expected in compile_error(write(tmp_path, files))


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        ([0, 1, 0, None], "nodes/b.parquet, row 1: `label` is null; give every row a value"),
        ([[0], [1], [0], [0, 1]], "nodes/b.parquet, row 1: `label` has"),
    ],
)
def test_a_column_that_cannot_be_gathered_stops_only_streams_that_want_it(labels, expected, tmp_path, read_graph):
    write(tmp_path, with_nodes(label=labels))
    assert read_graph(tmp_path, node_columns=[]).edges == [(0, 1)]
    assert expected in read_graph.error(tmp_path)
    assert expected in support.run("inspect", tmp_path).stdout


def test_a_graph_may_have_no_edges(tmp_path, read_graph):
    write(tmp_path, {"nodes.parquet": NODES, "edges.parquet": {"src": [], "dst": []}})
    assert read_graph(tmp_path) == EXPECTED._replace(edges=[])
    (tmp_path / "nodes.parquet").unlink()
    assert [inspect(tmp_path)[count] for count in ("nodes", "edges")] == [0, 0]
