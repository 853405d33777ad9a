"""What graph.yaml describes: types, directions, weights and times; and `graphfeed inspect` on real data."""

import datetime
import json
import math

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import support
from tables import compile_error, inspect, link_files, write

GOLDEN = support.ROOT / "tests" / "golden"


def typed_edges(batch, ids):
    """Each edge type's (edge number, src id, dst id), in order."""
    found = {}
    for (src_type, name, dst_type), edges in batch.edge_types.items():
        src, dst = (
            [ids[end][number] for number in batch.node_types[end].node_ids[positions]]
            for end, positions in zip((src_type, dst_type), edges.edge_index, strict=True)
        )
        found[name] = sorted(zip(edges.edge_ids.tolist(), src, dst, strict=True))
    return found


def test_the_golden_graph_reads_as_it_did_when_it_was_published(read_graph):
    source, types = {"path": GOLDEN / "graph-v1", "type": "movie"}, ["user", "movie", "tag"]
    keys = {"fanouts": [-1] * 3, "edge_columns": ["time", "weight"]}
    batch, *ids = read_graph.batch(source, types, **keys)
    assert ids == [["007", "7", "åsa"], [5, 20, 2**40], []]
    rates = [(0, "7", 20), (2, "åsa", 5), (3, "007", 2**40), (4, "7", 5)]
    assert typed_edges(batch, dict(zip(types, ids, strict=True))) == {
        "rates": rates,
        "rated_by": [(number, movie, user) for number, user, movie in rates],
        "knows": [(0, "007", "7"), (0, "7", "007"), (1, "åsa", "åsa")],
        "marks": [],
    }

    def by_number(numbers, columns):
        return {name: values[np.argsort(numbers)].tolist() for name, values in columns.items()}

    users, movies, ratings = (
        batch.node_types["user"],
        batch.node_types["movie"],
        batch.edge_types["user", "rates", "movie"],
    )
    assert by_number(users.node_ids, users.nodes) == {"feat": [[41, 0.5], [23, 1.5], [35, 2.5]]}
    assert by_number(movies.node_ids, movies.nodes) == {"feat": [[0, 1], [2, 3], [4, 5]], "label": [1, 0, 2]}
    assert by_number(ratings.edge_ids, ratings.edges) == {"time": [300, 100, 400, 200], "weight": [4.5, 1, 3, 5]}
    assert sorted(read_graph.batch(source, [], split="train", fanouts=[0])[0].node_types["movie"].node_ids) == [0, 2]


def test_inspect_shows_types_counts_columns_splits_and_degrees():
    lines = [" ".join(line.split()) for line in support.run("inspect", GOLDEN / "graph-v1").stdout.splitlines()]
    for expected in [
        "node type movie: 3 nodes, int64 ids",
        "column feat: float32 [2]",
        "split train: 2",
        "edge type rates (user -> movie): 4 edges, after dropping 1 dangling",
        "edge type rated_by (movie -> user): 4 edges, the reverse of rates",
        "in-degree min 1, median 1, mean 1.3, max 2; 0 nodes have none",
    ]:
        assert expected in lines


def test_numbered_tables_give_the_graph_of_the_raw_ones(tmp_path, read_graph):
    files = {"graph.yaml": "numbered: true", "nodes.csv": "id\na\nb\nc\n", "edges.csv": "src,dst\n2,0\n0,1\n1,1\n"}
    assert read_graph(write(tmp_path, files)).edges == [("c", "a"), ("a", "b"), ("b", "b")]
    for change, expected in [
        ({"nodes.csv": "id\na\nc\nb\n"}, "nodes.csv, line 4: the id `b` is not above the one before it"),
        ({"edges.csv": "src,dst\n1,1\n0,1\n"}, "edges.csv, line 3: it is out of order"),
        (
            {"edges.csv": "src,dst\n3,1\n"},
            "edges.csv, line 2: `src` is `3`, which is not the number of one of the nodes",
        ),
    ]:
        assert expected in compile_error(write(tmp_path, files | change))


@pytest.mark.parametrize(("weight", "shown"), [(-1.0, "-1"), (math.nan, "NaN"), (math.inf, "inf"), (None, "null")])
def test_a_bad_weight_stops_weighted_sampling_and_names_its_row(weight, shown, tmp_path, read_graph):
    edges = {"src": [0, 1, 2], "dst": [1, 2, 0], "strength": [0.0, 1.0, weight]}
    write(tmp_path, {"edges.parquet": edges, "graph.yaml": "edges: [{weight: strength}]"})
    assert f"edges.parquet, row 2: `strength` is {shown}" in read_graph.error(tmp_path, sampler="weighted")
    assert len(read_graph(tmp_path).edges) == 3


@pytest.mark.parametrize(
    "times",
    [
        [5, -7, 9, 8],
        [0.5, -math.inf, 0.75, 0.625],
        pa.array([5, 2, 9, 8], pa.timestamp("s", "UTC")),
        [datetime.date(2024, 1, day) for day in (5, 2, 9, 8)],
    ],
)
def test_times_of_any_type_order_the_edges(times, tmp_path, read_graph):
    write(tmp_path, {"edges.parquet": {"src": [1, 2, 3, 4], "dst": [0] * 4, "time": times}})
    assert read_graph(tmp_path, sampler="recent", fanouts=[2]).edges == [(3, 0), (4, 0)]


@pytest.mark.parametrize("empty", ["src,dst,time\n", {"src": pa.array([], pa.string()), "dst": [], "time": []}])
def test_an_empty_edge_type_has_no_say_in_the_types_of_ids_and_times(empty, tmp_path, read_graph):
    edges = {"src": [9, 10], "dst": [0, 0], "time": pa.array([2, 1], pa.timestamp("s"))}
    write(tmp_path, {"graph.yaml": "edges: [{type: a}, {type: b}]", "a.parquet": edges, "b": empty})
    batch, ids = read_graph.batch(tmp_path, sampler="recent", fanouts=[1])
    assert typed_edges(batch, {"node": ids}) == {"a": [(0, 9, 0)], "b": []}


@pytest.mark.parametrize(
    ("columns", "keys", "expected"),
    [
        ({}, {"sampler": "weighted"}, "`sampler: weighted` needs a `weight` column on the edges"),
        ({}, {"sampler": "recent"}, "need a `time` column on the edges"),
        ({"time": [1.0, math.nan]}, {"sampler": "recent"}, "edges.parquet, row 1: `time` is NaN"),
        ({"time": [1, None]}, {"sampler": "recent"}, "edges.parquet, row 1: `time` is null"),
        ({"time": pa.array([1, 2], pa.timestamp("s"))}, {"temporal": True}, "hold timestamps and others numbers"),
        ({"split": ["val", "test"]}, {}, "`message_splits` has `train`, but the edges have `test`, `val`"),
        ({}, {"split": "val"}, "the nodes have no `split` column, so there is no split `val`"),
        (
            {"feat": [[1.0], [1e9]]},
            {"feature_dtype": "float16"},
            "1000000000 in `feat` at number 1, which is too large",
        ),
    ],
)
def test_a_stream_is_told_what_its_graph_lacks(columns, keys, expected, tmp_path, read_graph):
    edges = {"src": [0, 1], "dst": [1, 1], **columns}
    write(tmp_path, {"nodes.parquet": {"id": [0, 1], "time": [5, 5]}, "edges.parquet": edges})
    assert expected in read_graph.error(tmp_path, **keys)


RAW = {
    "snap-as20": ("edges: [{files: as20graph.txt, header: false, comment: '#'}]", 6_474, 26_467),
    "openflights": (
        "nodes: [{files: airports.dat, header: false, feat: [6, 7]}]\n"
        "edges: [{files: routes.dat, header: false, src: 3, dst: 5, dangling: drop}]",
        7_698,
        66_771,
    ),
    "codex-s": (
        "edges: [{files: {train: train.txt, val: valid.txt, test: test.txt}, header: false, dst: 2, directed: true}]",
        2_034,
        32_888 + 1_827 + 1_828,
    ),
    "tu-mutag": (
        "nodes: [{files: MUTAG_node_labels.txt, header: false, id_from_row: 1, label: 0}]\n"
        "edges: [{files: MUTAG_A.txt, header: false}]",
        3_371,
        7_442,
    ),
    "tu-cuneiform": (
        "nodes: [{files: Cuneiform_node_attributes.txt, header: false, id_from_row: 1, feat: '*',\n"
        "         join: [{files: Cuneiform_node_labels.txt, header: false, label: 0}]}]\n"
        "edges: [{files: Cuneiform_A.txt, header: false}]",
        5_680,
        23_922,
    ),
    "spark-flights": (
        "edges: [{files: 2010-summary.parquet, src: ORIGIN_COUNTRY_NAME, dst: DEST_COUNTRY_NAME, weight: count}]",
        135,
        255,
    ),
}


@pytest.mark.parametrize("name", RAW)
def test_raw_public_data_loads_with_a_short_description(name, shared_data, tmp_path, read_graph):
    description, node_count, edge_count = RAW[name]
    summary = inspect(link_files(shared_data / "raw" / name, tmp_path, description))
    graph = read_graph(tmp_path, **({"message_splits": ["train", "val", "test"]} if name == "codex-s" else {}))
    assert (summary["nodes"], summary["edges"]) == (len(graph.ids), len(graph.edges)) == (node_count, edge_count)


def test_a_citation_graph_has_the_edges_and_features_of_its_tables(shared_data, read_graph):
    nodes, edges = (pq.read_table(shared_data / "cora" / f"{name}.parquet") for name in ("nodes", "edges"))
    batch, _ = read_graph.batch(shared_data / "cora")
    features = nodes["feat"].combine_chunks().flatten().to_numpy().reshape(len(nodes), -1)
    assert np.array_equal(batch.nodes["feat"], features[batch.node_ids])
    assert np.array_equal(batch.node_ids[batch.edge_index][:, np.argsort(batch.edge_ids)], [edges["src"], edges["dst"]])


def test_tables_are_found_by_the_names_of_their_types(shared_data, tmp_path):
    description = """
edges:
  - {type: user_rates_movie, from: user, to: movie, reverse: rated_by}
  - {type: user_tags_movie, from: user, to: movie}
  - {type: movie_has_genre, from: movie, to: genre}"""
    summary = inspect(link_files(shared_data / "movielens-small", tmp_path, description))
    assert {name: found["count"] for name, found in (summary["node_types"] | summary["edge_types"]).items()} == {
        **{"user": 610, "movie": 9_742, "genre": 19},
        **{"user_rates_movie": 100_836, "rated_by": 100_836, "user_tags_movie": 3_683, "movie_has_genre": 22_050},
    }


def test_a_relational_database_loads_by_its_foreign_keys(shared_data, tmp_path):
    rows = {"Artist": 275, "Album": 347, "Genre": 25, "Track": 3_503, "Customer": 59, "Invoice": 412}
    rows["InvoiceLine"] = 2_240
    keys = {"Album": ["Artist"], "Track": ["Album", "Genre"], "Invoice": ["Customer"]}
    keys["InvoiceLine"] = ["Invoice", "Track"]
    edges = [
        {"type": f"{table}_{to}", "from": table, "to": to, "files": f"{table}.parquet", "dst": f"{to}Id"}
        for table, targets in keys.items()
        for to in targets
    ]
    description = {"nodes": [{"type": table, "id": f"{table}Id"} for table in rows], "edges": edges}
    summary = inspect(link_files(shared_data / "chinook", tmp_path, json.dumps(description)))
    assert {name: found["count"] for name, found in summary["node_types"].items()} == rows
    counts = {name: found["count"] for name, found in summary["edge_types"].items()}
    assert counts == {edge["type"]: rows[edge["from"]] for edge in edges}
