"""Data sets in the layouts that they are published in, with no conversion."""

import gzip
import io
import math

import numpy as np
import pytest

import support
from tables import compile_error, inspect, write

NAN = math.nan
MATRIX = "%%MatrixMarket matrix coordinate {}\n% a note\n\n{}"
FRAUD = {"nodes.csv": "id,feat_0\n73,2.5\n71,0.5\n72,1.5\n", "edges.csv": "src,dst\n71,72\n72,73\n"}
FRAUD_FEATURES = [[0.5], [1.5], [2.5]]


def npy(array):
    np.save(saved := io.BytesIO(), array)
    return saved.getvalue()


def seeds_of(read_graph, folder, split):
    batch, ids = read_graph.batch(folder, split=split, node_columns=[])
    return sorted(ids[number] for number in batch.node_ids[: batch.num_seeds])


@pytest.mark.parametrize("description", [None, "edges: [{files: edges.mtx, header: false, comment: '%', weight: 2}]"])
def test_matrix_market_is_known_by_its_banner(description, tmp_path, read_graph):
    write(tmp_path, {"edges.mtx": MATRIX.format("real general", "4 4 2\n1 2 0.5\n2  3\t1.5\n")})
    write(tmp_path, {"graph.yaml": description} if description else {})
    graph = read_graph(tmp_path, edge_columns=["weight"])
    assert graph == ([1, 2, 3, 4], {}, [(1, 2), (2, 3)], {"weight": [0.5, 1.5]})


def test_a_symmetric_matrix_has_each_edge_both_ways(tmp_path, read_graph):
    write(tmp_path, {"edges.mtx.gz": gzip.compress(MATRIX.format("pattern symmetric", "3 3 2\n2 1\n3 3\n").encode())})
    assert sorted(read_graph(tmp_path).edges) == [(1, 2), (2, 1), (3, 3)]


@pytest.mark.parametrize(
    ("contents", "expected"),
    [
        (MATRIX.format("real general", "3 3 2\n1 2 0.5\n"), "it says that it has 2 entries, but has 1"),
        (MATRIX.format("real general", "3 4 1\n1 2 0.5\n"), "give the edges two node types"),
        (MATRIX.format("complex general", "3 3 1\n1 2 1 1\n"), "edges are a `coordinate` matrix of `real`"),
        (MATRIX.format("real general", "1 2 0.5\n"), "expected the numbers of rows, columns"),
        (MATRIX.format("real general", ""), "it ends after its Matrix Market banner"),
        ("% sym unweighted\n1 2\n", "`undirected: true`, or `directed: true`"),
        ("% bip unweighted\n1 1\n", "give the edges two node types"),
    ],
)
def test_a_list_is_held_to_its_first_lines(contents, expected, tmp_path):
    write(tmp_path, {"out": contents, "graph.yaml": "edges: [{files: out, header: false, comment: '%'}]"})
    assert expected in compile_error(tmp_path)


def test_a_konect_list_of_two_kinds_of_node(tmp_path):
    description = "edges: [{files: out.x, from: user, to: item, header: false, comment: '%', weight: 2, time: 3}]"
    write(tmp_path, {"out.x": "% bip positive\n% 2 1 2\n1 1  1 100 \n1 2 3\t200\n", "graph.yaml": description})
    assert {name: found["count"] for name, found in inspect(tmp_path)["node_types"].items()} == {"user": 1, "item": 2}


@pytest.mark.parametrize("delimiter", [" ", "\t", ","])
def test_adjacency_lines_keep_a_node_with_no_edge(delimiter, tmp_path, read_graph):
    lines = "9\n0 4 5 6 \n1 5\n".replace(" ", delimiter)
    write(tmp_path, {"edges.txt": lines, "graph.yaml": "edges: [{adjacency: true}]"})
    assert read_graph(tmp_path) == ([0, 1, 4, 5, 6, 9], {}, [(0, 4), (0, 5), (0, 6), (1, 5)], {})


def test_a_map_of_files_gives_edges_their_splits(tmp_path, read_graph):
    files = {"a.txt": "0 1 2\n", "b/1.txt": "0 3\n", "b/2.txt": "1 3\n"}
    write(tmp_path, files | {"graph.yaml": "edges: [{files: {train: a.txt, test: 'b/*'}, adjacency: true}]"})
    assert read_graph(tmp_path).edges == [(0, 1), (0, 2)]
    assert inspect(tmp_path)["edge_types"]["edge"]["splits"] == {"test": 2, "train": 2}


def test_a_header_that_does_not_fit_its_rows(tmp_path, read_graph):
    description = "edges: [{header: false, skip_lines: 1, time: 2, feat: '*'}]"
    write(tmp_path, {"edges.csv": "a,b,when,all\n0,1,5.0,1,2,3\n", "graph.yaml": description})
    assert read_graph(tmp_path, edge_columns=["feat"]).edge_columns == {"feat": [[1, 2, 3]]}


def test_events_with_a_flag_are_all_links(tmp_path, read_graph):
    write(tmp_path, {"edges.csv": "src,dst,time,flag\n0,1,5,0\n1,0,6,1\n", "graph.yaml": "edges: [{label: flag}]"})
    assert read_graph.batch(tmp_path, task="link", temporal=True, negatives=0)[0].edge_label.tolist() == [1, 1]
    assert "`label_column: label`" in read_graph.error(tmp_path, task="link")


OGB = """
nodes:
  - files: raw/node-feat.csv.gz
    header: false
    id_from_row: 0
    feat: "*"
    join:
      - {files: raw/node-label.csv.gz, header: false, label: 0}
      - {files: raw/node_year.csv.gz, header: false, time: 0}
      - {files: {train: split/train.csv.gz, val: split/valid.csv.gz}, header: false}
edges: [{files: raw/edge.csv.gz, header: false}]"""


def test_ogbs_raw_folder(tmp_path, read_graph):
    files = {"raw/node-feat": "0.5,1\n1.5,2\n2.5,3\n3.5,4\n", "raw/node-label": "1\n0\n3\n2\n", "raw/edge": "0,1\n"}
    files |= {"raw/node_year": "2001\n2002\n2003\n2004\n", "split/train": "2\n0\n", "split/valid": "1\n"}
    write(tmp_path, {f"{name}.csv.gz": gzip.compress(text.encode()) for name, text in files.items()})
    write(tmp_path, {"graph.yaml": OGB})
    assert read_graph(tmp_path, node_columns=["feat", "label", "time"]).nodes == {
        "feat": [[0.5, 1], [1.5, 2], [2.5, 3], [3.5, 4]],
        "label": [1, 0, 3, 2],
        "time": [2001, 2002, 2003, 2004],
    }
    write(tmp_path, {"raw/edge.csv.gz": gzip.compress(b"0,1\n1,0\n")})
    assert [seeds_of(read_graph, tmp_path, split) for split in ("train", "val")] == [[0, 2], [1]]


def test_dgls_csv_set(tmp_path, read_graph):
    nodes = 'node_id,label,train_mask,feat\n0,1,True,"0.5, 1.5"\n1,0,False,"2.5,3.5"\n'
    description = "nodes: [{id: node_id}]\nedges: [{src: src_id, dst: dst_id}]"
    write(tmp_path, {"nodes.csv": nodes, "edges.csv": "src_id,dst_id\n1,0\n", "graph.yaml": description})
    assert read_graph(tmp_path).nodes == {"feat": [[0.5, 1.5], [2.5, 3.5]], "label": [1, 0]}
    assert seeds_of(read_graph, tmp_path, "train") == [0]


def test_rows_are_counted_through_the_parts(tmp_path, read_graph):
    files = {"nodes/0.csv": "a,b\n1,2\n,\n\n", "nodes/1.pq": {"a": [5], "b": [6]}, "edges.csv": "src,dst\n1,3\n"}
    write(tmp_path, files | {"graph.yaml": "nodes: [{id_from_row: 1, feat: '*', nulls: fill}]"})
    np.testing.assert_equal(read_graph(tmp_path)[:2], ([1, 2, 3], {"feat": [[1, 2], [NAN, NAN], [5, 6]]}))


@pytest.mark.parametrize(
    ("files", "keys", "expected"),
    [
        (
            {"nodes.csv": "0.5,1\n1.5,1\n"},
            "header: false",
            "its first column holds fractions, and not ids; if a node's",
        ),
        ({"nodes.csv": "1\n1\n"}, "header: false", "or if a node's id is its row, set `id_from_row`"),
        ({"nodes.csv": "a\n1\n"}, "label: a", "If a node's id is its row, set `id_from_row`"),
        ({"nodes.csv": "0.5\n1.5\n"}, "id_from_row: 0, feat: '*'", "may be a row or a header; set `header`"),
        ({"nodes.csv": "a\n1\n\n2\n"}, "id_from_row: 0", "nodes.csv, line 3: it is blank, and with `id_from_row`"),
        ({"nodes.csv": "id\n1\n0\n"}, "id_from_row: 0", "it has a column `id`, so remove `id_from_row`"),
        ({"nodes/p9": "a\n1\n", "nodes/p10": "a\n2\n"}, "id_from_row: 0", "nodes/p9: by name it follows `p10`"),
    ],
)
def test_ids_that_are_rows_leave_no_doubt(files, keys, expected, tmp_path):
    write(tmp_path, files | {"edges.csv": "src,dst\n0,1\n", "graph.yaml": f"nodes: [{{{keys}}}]"})
    assert expected in compile_error(tmp_path)


@pytest.mark.parametrize(
    ("more", "keys", "labels"),
    [
        ("id,label\n72,1\n73,2\n71,0\n", "join: [more]", [0, 1, 2]),
        (
            "id,class\n73,2\n71,?\n72,1\n",
            "join: [{files: more, label: class, null_values: '?', nulls: fill}]",
            [-1, 1, 2],
        ),
        ("id,class\n73,2\n71,?\n", "label: class, null_values: '?', nulls: fill, join: [more]", [-1, -1, 2]),
        ("id,label\n73,0.5\n71,NA\n", "nulls: fill, join: [more]", [NAN, NAN, 0.5]),
        ({"id": [73], "label": np.array([7], np.uint8)}, "nulls: fill, join: [more]", [-1, -1, 7]),
        ({"id": [73, 71], "label": [[1, 0], None]}, "nulls: fill, join: [more]", [[-1, -1], [-1, -1], [1, 0]]),
        ("id,label\n9,\n72,1\n73,2\n71,0\n", "join: [{files: more, dangling: drop}]", [0, 1, 2]),
        ("72 1\n73 2\n71 0\n", "join: [{files: more, header: false, label: 1}]", [0, 1, 2]),
        ("label\n2\n0\n1\n", "join: [more]", [0, 1, 2]),
        ("tx,label\n73,2\n71,0\n72,1\n", "join: [more]", [0, 1, 2]),
        (npy(np.array([2, 0, 1])), "join: [{files: more, label: 0}]", [0, 1, 2]),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_labels_may_be_in_a_file_of_their_own(more, keys, labels, tmp_path, read_graph):
    write(tmp_path, FRAUD | {"more": more, "graph.yaml": f"nodes: [{{{keys}}}]"})
    np.testing.assert_equal(read_graph(tmp_path).nodes, {"feat": FRAUD_FEATURES, "label": labels})


def test_a_joined_table_has_the_ids_under_the_same_name(tmp_path, read_graph):
    files = {"nodes.csv": "tx\n71\n72\n73\n", "more": "tx,label\n73,2\n72,1\n71,0\n"}
    write(tmp_path, FRAUD | files | {"graph.yaml": "nodes: [{id: tx, join: [more]}]"})
    assert read_graph(tmp_path).nodes == {"label": [0, 1, 2]}


def test_nodes_with_no_table_may_have_labels(tmp_path, read_graph):
    description = "nodes: [{label: class, nulls: fill, join: [more]}]"
    write(tmp_path, {"edges.csv": "src,dst\nb,a\n", "more": "id,class\nb,4\n", "graph.yaml": description})
    assert read_graph(tmp_path).nodes == {"label": [-1, 4]}


def test_a_missing_label_stops_only_streams_that_want_it(tmp_path, read_graph):
    write(tmp_path, FRAUD | {"more": "id,label\n73,2\n", "graph.yaml": "nodes: [{join: [more]}]"})
    assert read_graph(tmp_path, node_columns=["feat"]).nodes == {"feat": FRAUD_FEATURES}
    refusal = read_graph.error(tmp_path)
    assert "more: it has rows for 1 of the 3 nodes" in refusal
    assert "`nulls: fill`" in refusal


@pytest.mark.parametrize(
    ("more", "keys", "expected"),
    [
        ("id,label\n73,2\n9,1\n", "join: [more]", "more, line 3: the id is `9`, which no node has; mend the row, or"),
        ("id,label\n73,2\n73,1\n", "join: [more]", "more, line 3: the id `73` is a duplicate of that in more, line 2"),
        (
            "73\n",
            "join: [{files: {a: more, b: edges.csv}, header: false}]",
            "edges.csv, line 1: it looks like a header",
        ),
        ("label\n1\n2\n", "join: [more]", "more: it has no `id` and 2 rows, but nodes.csv has 3"),
        ("tx,label\n71,0\n72,1\n73,2\n", "join: [more]", "its column `tx` holds ids of nodes in another order"),
        ("71,5\n72,6\n73,7\n", "join: [{files: more, header: false, feat: '*'}]", "holds ids of nodes in another"),
        ("id,feat_1\n73,2\n", "join: [more]", "it has rows for 1 of the 3 nodes, so `feat` is null for the others"),
        ("label\n1\n2\n3\n", "join: [more, more]", "have a `label`; in graph.yaml, write `label` for just one"),
        ("a\n1\n2\n3\n", "feat: [a, feat_0], join: [more]", "list them in the tables' order"),
        (npy(np.zeros((3, 2)))[:-1], "join: [more]", "more: cannot be read as a numpy array: it has 175 bytes"),
        (npy(np.zeros((3, 2, 2))), "join: [more]", "save a vector or matrix of numbers"),
        (npy(np.array([{}] * 3)), "join: [more]", "save a vector or matrix of numbers"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_join_that_does_not_fit_is_refused(more, keys, expected, tmp_path):
    assert expected in compile_error(write(tmp_path, FRAUD | {"more": more, "graph.yaml": f"nodes: [{{{keys}}}]"}))


@pytest.mark.parametrize("dtype", ["<f2", "<f4", ">f8", "u1", ">i4", "?"])
@pytest.mark.parametrize("order", ["C", "F"])
def test_a_numpy_matrix_is_a_table_of_features(dtype, order, tmp_path, read_graph):
    # It is large enough to be read in several pieces.
    matrix = np.random.default_rng(0).integers(100, size=(600, 1000)).astype(dtype, order=order)
    write(
        tmp_path, {"nodes.npy": npy(matrix), "edges.csv": "src,dst\n0,1\n", "graph.yaml": "nodes: [{id_from_row: 0}]"}
    )
    batch, _ = read_graph.batch(tmp_path)
    assert np.array_equal(batch.nodes["feat"], matrix[batch.node_ids])


def test_features_of_several_tables_stand_side_by_side(tmp_path, read_graph):
    files = {"ids.npy": npy(np.array(["é", "ab"])), "x.npy": npy(np.eye(2)), "more": "id,feat\nab,7\né,8\n"}
    files |= {"train.npy": npy(np.array(["ab"], "S5")), "edges.csv": "src,dst\né,ab\n"}
    description = "nodes: [{files: ids.npy, id: 0, join: [x.npy, more, {files: {train: train.npy}}]}]"
    write(tmp_path, files | {"graph.yaml": description})
    assert read_graph(tmp_path)[:2] == (["ab", "é"], {"feat": [[0, 1, 7], [1, 0, 8]]})
    assert seeds_of(read_graph, tmp_path, "train") == ["ab"]


@pytest.mark.parametrize(
    ("nodes", "keys", "ends"),
    [
        ("key,boss\n1,\n2,1\n3,1\n", "id: key", "src: key, dst: boss"),
        ("key,boss\n1,\n2,1\n3,1\n", "id: key", "dst: boss"),
        ("key,boss\n1,\n2,1\n3,1\n", "id: key", "src: id, dst: boss"),
        ("name,boss\na,\nb,1\nc,1\n", "id_from_row: 1", "src: id, dst: boss"),
        ("a,\nb,1\nc,1\n", "id_from_row: 1, header: false", "dst: 1, header: false"),
    ],
)
def test_a_foreign_key_needs_no_table_of_its_own(nodes, keys, ends, tmp_path, read_graph):
    description = f"nodes: [{{files: staff, {keys}}}]\nedges: [{{files: staff, dangling: drop, {ends}}}]"
    assert read_graph(write(tmp_path, {"staff": nodes, "graph.yaml": description})).edges == [(2, 1), (3, 1)]


def test_the_split_of_nodes_is_not_taken_for_that_of_their_foreign_key(tmp_path, read_graph):
    description = "edges: [{{files: nodes.csv, dst: boss{}}}]"
    write(tmp_path, {"nodes.csv": "id,boss,split\n1,2,train\n2,1,test\n", "graph.yaml": description.format("")})
    assert "give the edges `split: false`" in read_graph.error(tmp_path)
    write(tmp_path, {"graph.yaml": description.format(", split: false")})
    assert read_graph(tmp_path).edges == [(1, 2), (2, 1)]


DOCUMENTED = {
    "snap": {"as20graph.txt": "# Nodes: 2\r\n1\t3\r\n"},
    "konect": {"out.ratings": "% bip positive\n1 1 4\t900\n"},
    "likes": {"train.txt": "0 4\n", "test.txt": "0\n"},
    "arxiv": {
        f"{name}.csv.gz": gzip.compress(text)
        for name, text in {
            **{"raw/node-feat": b"0.5\n1.5\n", "raw/node-label": b"1\n0\n", "raw/edge": b"0,1\n"},
            **{"split/time/train": b"0\n", "split/time/valid": b"1\n", "split/time/test": b""},
        }.items()
    },
    "dgl": {"nodes.csv": "node_id\n0\n1\n", "edges.csv": "src_id,dst_id\n0,1\n"},
    "fraud": {
        **{"nodes.csv": "id\n0\n1\n", "edges.csv": "src,dst\n0,1\n"},
        **{"features.npy": npy(np.eye(2)), "classes.csv": "id,class\n1,unknown\n"},
    },
    "music": {"Album.parquet": {"AlbumId": [1], "ArtistId": [7]}, "Artist.parquet": {"ArtistId": [7]}},
}


@pytest.mark.parametrize("name", DOCUMENTED)
def test_each_description_in_the_manual_loads_its_layout(name, tmp_path):
    page = (support.ROOT / "docs" / "data.md").read_text()
    description = page.partition(f"<!-- file: {name}/graph.yaml -->\n```yaml\n")[2].partition("```")[0]
    summary = inspect(write(tmp_path, DOCUMENTED[name] | {"graph.yaml": description}))
    assert (summary["nodes"], {edges["count"] for edges in summary["edge_types"].values()}) == (2, {1})
