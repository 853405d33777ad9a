"""Folders of many small graphs, in the layouts that they are published in, against what their files say."""

import gzip
import re

import numpy as np
import pyarrow.parquet as pq
import pytest

import support
from tables import compile_error, inspect, link_files, write

MOLECULES = {
    "graphs.csv": "id,label\nb,1\na,0\nc,2\n",
    "nodes.csv": "id,graph\n3,a\n0,b\n1,a\n2,b\n",
    "edges.csv": "src,dst\n3,1\n0,2\n",
}
LOCAL = {
    "graphs.csv": "id\n7\n8\n",
    "nodes.csv": "graph,id,tag\n8,1,81\n7,0,70\n8,0,80\n7,1,71\n",
    "edges.csv": "graph,src,dst\n8,1,0\n7,0,1\n",
}


def documented(name):
    page = (support.ROOT / "docs" / "data.md").read_text()
    return page.partition(f"<!-- file: {name}/graph.yaml -->\n```yaml\n")[2].partition("```")[0]


@pytest.fixture
def read_whole(read_graph):
    """`read_whole(folder, **keys)` gives one batch of all the graphs, then the ids of the nodes and of the graphs."""

    def read(folder, node_types=(None, "graph"), **keys):
        return read_graph.batch(folder, node_types, **{"task": "graph", "fanouts": None} | keys)

    return read


def by_graph(batch, node_ids, graph_ids):
    """Each graph's nodes and edges, as the files know them."""
    nodes = [node_ids[number] for number in batch.node_ids]
    found = {}
    for number, start, end in zip(batch.graph_ids, batch.ptr[:-1], batch.ptr[1:], strict=True):
        edges = [(nodes[src], nodes[dst]) for src, dst in batch.edge_index.T if start <= dst < end]
        found[graph_ids[number]] = (nodes[start:end], sorted(edges))
    return found


@pytest.mark.parametrize(
    ("name", "counts", "splits"),
    [
        ("nci1", (4110, 122_747, 265_506), {"train": 3288, "val": 411, "test": 411}),
        ("nci109", (4127, 122_494, 265_208), {"train": 3301, "val": 413, "test": 413}),
    ],
)
def test_the_nci_sets_load_as_they_are(shared_data, name, counts, splits):
    summary = inspect(shared_data / name)
    graphs = summary["graphs"]
    assert ((graphs["count"], summary["nodes"], summary["edges"]), graphs["splits"]) == (counts, splits)
    sizes = np.bincount(pq.read_table(shared_data / name / "nodes.parquet")["graph"])
    assert graphs["nodes_per_graph"] == {"min": sizes.min(), "mean": pytest.approx(sizes.mean()), "max": sizes.max()}


@pytest.mark.parametrize(("name", "counts"), [("tu-mutag", (188, 3371, 7442)), ("tu-cuneiform", (267, 5680, 23_922))])
def test_a_tu_set_gives_what_its_files_say(shared_data, tmp_path, read_whole, name, counts):
    files = {
        file.stem.partition("_")[2]: np.loadtxt(file, delimiter=",") for file in (shared_data / "raw" / name).iterdir()
    }
    description, columns = documented("tu"), {"label": "labels", "feat": "attributes"}
    if name == "tu-mutag":
        description, columns = re.sub(r",\s+\{[^{]*_attributes[^}]*\}", "", description), {"label": "labels"}
    folder = link_files(shared_data / "raw" / name, tmp_path, description)
    batch, _, graph_ids = read_whole(folder, node_columns=list(columns), edge_columns=list(columns))

    assert (len(set(batch.graph_ids)), len(set(batch.node_ids)), len(set(batch.edge_ids))) == counts
    graph_ids = np.array(graph_ids)[batch.graph_ids]
    assert np.array_equal(batch.graphs["label"], files["graph_labels"][graph_ids - 1])
    assert np.array_equal(np.repeat(graph_ids, np.diff(batch.ptr)), files["graph_indicator"][batch.node_ids])
    assert np.array_equal(batch.node_ids[batch.edge_index].T + 1, files["A"][batch.edge_ids])
    for column, file in columns.items():
        assert np.array_equal(batch.nodes[column], files[f"node_{file}"][batch.node_ids].astype(np.float32))
        assert np.array_equal(batch.edges[column], files[f"edge_{file}"][batch.edge_ids].astype(np.float32))


def ogb_files(**changes):
    """The first graph is the largest, so that all edges would fit in it. The third has one node."""
    texts = {
        "raw/num-node-list": "3\n2\n1\n2\n",
        "raw/num-edge-list": "2\n1\n0\n1\n",
        "raw/node-feat": "".join(f"{node},{10 * node}\n" for node in range(8)),
        "raw/edge": "0,1\n1,2\n0,1\n1,0\n",
        "raw/edge-feat": "0,5\n1,6\n2,7\n3,8\n",
        "raw/graph-label": ",,0.0\n,,\n1.0,,1.0\n,,\n",
        "split/scaffold/train": "3\n0\n",
        "split/scaffold/valid": "2\n",
        "split/scaffold/test": "1\n",
    } | {f"raw/{name.replace('_', '-')}": text for name, text in changes.items()}
    files = {f"{name}.csv.gz": gzip.compress(text.encode()) for name, text in texts.items()}
    return files | {"graph.yaml": documented("molpcba")}


OGB_GRAPHS = {
    0: ([0, 1, 2], [(0, 1), (1, 0), (1, 2), (2, 1)]),
    1: ([3, 4], [(3, 4), (4, 3)]),
    2: ([5], []),
    3: ([6, 7], [(6, 7), (7, 6)]),
}


def test_an_ogb_folder_of_many_graphs_gives_what_its_files_say(tmp_path, read_whole):
    batch, *ids = read_whole(write(tmp_path, ogb_files()), edge_columns=["feat"])
    assert by_graph(batch, *ids) == OGB_GRAPHS
    assert batch.nodes["feat"].tolist() == [[node, 10 * node] for node in batch.node_ids]
    assert batch.edges["feat"].tolist() == [[edge, edge + 5] for edge in batch.edge_ids]
    labels = np.array([[None, None, 0], [None] * 3, [1, None, 1], [None] * 3], np.float32)
    assert np.array_equal(batch.graphs["label"], labels[batch.graph_ids], equal_nan=True)
    assert sorted(read_whole(tmp_path, split="train")[0].graph_ids) == [0, 3]


def test_sizes_alone_make_the_nodes_and_the_graphs(tmp_path, read_whole):
    description = """
        local_ids: true
        nodes: [{graph_sizes: {files: sizes.csv, size: nodes}}]
        edges: [{files: raw/edge.csv.gz, header: false, undirected: true, graph_sizes: {files: sizes.csv, size: edges}}]
    """
    write(tmp_path, ogb_files() | {"graph.yaml": description, "sizes.csv": "nodes,edges\n3,2\n2,1\n1,0\n2,1\n"})
    assert by_graph(*read_whole(tmp_path)) == OGB_GRAPHS


def test_sizes_follow_the_rows_of_the_graphs_and_not_their_ids(tmp_path, read_whole):
    description = "local_ids: false\nnodes: [{graph_sizes: sizes.txt}]"
    files = {"nodes.csv": "id\n3\n1\n0\n2\n", "sizes.txt": "2\n0\n2\n", "graph.yaml": description}
    expected = {"a": ([], []), "b": ([1, 3], [(3, 1)]), "c": ([0, 2], [(0, 2)])}
    assert by_graph(*read_whole(write(tmp_path, MOLECULES | files))) == expected


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        (
            {"num_node_list": "3\n2\n1\n3\n"},
            "num-node-list.csv.gz: its sizes add up to 9, but raw/node-feat.csv.gz has 8",
        ),
        ({"num_edge_list": "2\n1\n1\n"}, "num-edge-list.csv.gz: it has 3 sizes, but there are 4 graphs"),
        ({"num_edge_list": "2\n3\n-1\n0\n"}, "line 3: the size is `-1`, but must be a whole number from 0"),
        (
            {"edge": "0,1\n1,2\n0,2\n1,0\n"},
            "line 3: `dst` is `2`, which is not the id of one of the nodes of the graph `1`",
        ),
        ({"edge_feat": "0,5\n"}, "edge-feat.csv.gz: it has 1 rows, but raw/edge.csv.gz has 4"),
    ],
)
def test_an_ogb_folder_whose_files_disagree_is_refused(tmp_path, changes, expected):
    assert expected in compile_error(write(tmp_path, ogb_files(**changes)))


@pytest.mark.parametrize(
    ("description", "expected"),
    [
        (
            documented("arxiv").partition("    join:")[0] + "edges: [{files: raw/edge.csv.gz, header: false}]",
            "those of 4 graphs",
        ),
        (documented("molpcba").replace("local_ids: true", ""), "write `local_ids: true` or `local_ids: false`"),
        (
            documented("molpcba").replace("true", "false", 1),
            "line 3: the edge is in the graph `1`, but its `src` `0` is",
        ),
        (documented("molpcba").replace("graph_sizes: raw/num-edge-list.csv.gz,", ""), "each edge must say which graph"),
    ],
    ids=["as one graph", "no local_ids", "not local", "no sizes of edges"],
)
def test_ogbs_edges_are_never_read_as_if_they_counted_all_nodes(tmp_path, description, expected):
    assert expected in compile_error(write(tmp_path, ogb_files() | {"graph.yaml": description}))


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"graph.yaml": "nodes: [{graph: mol}]", "nodes.csv": MOLECULES["nodes.csv"].replace("graph", "mol")},
        {"graph.yaml": "nodes: [{join: [of.csv]}]", "nodes.csv": "id\n2\n1\n0\n3\n", "of.csv": MOLECULES["nodes.csv"]},
        {
            "graph.yaml": "nodes: [{join: [{files: of.csv, header: true}]}]",
            "nodes.csv": "id\n2\n1\n0\n3\n",
            "of.csv": "graph\nb\na\nb\na\n",
        },
        {
            "graph.yaml": "numbered: true",
            "nodes.csv": "id,graph\n0,b\n1,a\n2,b\n3,a\n",
            "edges.csv": "src,dst,graph\n3,1,a\n0,2,b\n",
        },
        {"graph.yaml": "edges: [{dangling: drop, graph: false}]", "edges.csv": "src,dst,graph\n3,1,x\n9,0,x\n0,2,x\n"},
    ],
    ids=["plain", "named role", "joined by id", "joined by row", "numbered", "dangling"],
)
def test_nodes_may_name_their_graphs_in_any_order(tmp_path, read_whole, changes):
    batch, *ids = read_whole(write(tmp_path, MOLECULES | changes), node_columns=["graph"])
    assert by_graph(batch, *ids) == {"a": ([1, 3], [(3, 1)]), "b": ([0, 2], [(0, 2)]), "c": ([], [])}
    assert batch.graphs["label"].tolist() == batch.graph_ids.tolist()
    assert batch.nodes["graph"].tolist() == np.repeat(batch.graph_ids, np.diff(batch.ptr)).tolist()


def test_ids_may_start_anew_in_each_graph(tmp_path, read_whole):
    assert "set `local_ids: true` in graph.yaml" in compile_error(write(tmp_path, LOCAL))
    batch, *ids = read_whole(write(tmp_path, {"graph.yaml": "local_ids: true"}), node_columns=["tag"])
    assert by_graph(batch, *ids) == {7: ([1, 3], [(1, 3)]), 8: ([2, 0], [(0, 2)])}
    assert sorted(batch.nodes["tag"][batch.edge_index].T.tolist()) == [[70, 71], [81, 80]]

    description = "local_ids: true\nnodes: [{id_from_row: 1}]"
    files = {"nodes.csv": "graph\n8\n7\n8\n7\n", "edges.csv": "graph,src,dst\n7,2,1\n", "graph.yaml": description}
    assert by_graph(*read_whole(write(tmp_path, files))) == {7: ([2, 4], [(4, 2)]), 8: ([1, 3], [])}


def test_graphs_need_no_edges_and_no_table_of_their_own(tmp_path, read_whole):
    write(tmp_path, {"nodes.csv": MOLECULES["nodes.csv"], "graph.yaml": "graphs: true"})
    assert by_graph(*read_whole(tmp_path)) == {"a": ([1, 3], []), "b": ([0, 2], [])}
    write(tmp_path, {"graphs.csv": MOLECULES["graphs.csv"], "bonds.csv": MOLECULES["edges.csv"]})
    assert "bonds.csv: there is no table called `edges`" in compile_error(tmp_path)
    assert inspect(write(tmp_path, {"graph.yaml": "edges: []"}))["graphs"]["count"] == 3


@pytest.mark.parametrize("edges", ["[]", "[{type: in, from: atom, to: ring}]"])
def test_graphs_may_have_several_types(tmp_path, read_whole, edges):
    files = {"atom.csv": MOLECULES["nodes.csv"], "ring.csv": "id\nr\n", "in.csv": "src,dst\n2,r\n"}
    description = f"nodes: [{{type: atom}}, {{type: ring}}]\nedges: {edges}"
    write(tmp_path, files | {"graphs.csv": MOLECULES["graphs.csv"], "graph.yaml": description})
    assert "ring.csv: the `ring` nodes have no column `graph`" in compile_error(tmp_path)
    batch, ids = read_whole(write(tmp_path, {"ring.csv": "id,graph\nr,b\n"}), ["graph"])
    sizes = zip(*(np.diff(batch.node_types[name].ptr) for name in ("atom", "ring")), strict=True)
    assert dict(zip(np.array(ids)[batch.graph_ids], sizes, strict=True)) == {"a": (2, 0), "b": (2, 1), "c": (0, 0)}


def test_a_glob_of_features_leaves_out_the_graph_that_graph_yaml_speaks_of(tmp_path):
    files = {"nodes.csv": "id,graph,x,y\n0,1,2,3\n", "graph.yaml": "graphs: true\nnodes: [{feat: '*'}]"}
    columns = inspect(write(tmp_path, files))["node_types"]["node"]["columns"]
    assert (columns["feat"]["width"], sorted(columns)) == (2, ["feat", "graph"])


EQUAL_GRAPHS = {
    "graphs.csv": "id\n" + "".join(f"{graph}\n" for graph in range(8)),
    "nodes.csv": "id,graph\n" + "".join(f"{node},{node // 2}\n" for node in range(16)),
    "edges.csv": "src,dst\n" + "0,1\n" * 8,
}


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        (
            {"edges.csv": "src,dst\n3,1\n0,1\n"},
            "edges.csv, line 3: `src` `0` is in the graph `b`, and `dst` `1` in the graph `a`, but no edge may",
        ),
        (
            {"nodes.csv": "id,graph\n0,a\n1,z\n"},
            "nodes.csv, line 3: `graph` is `z`, which is not the id of one of the graphs",
        ),
        ({"nodes.csv": "id,graph\n0,a\n1,\n"}, "nodes.csv, line 3: `graph` is null; give every node a graph"),
        (
            {"graphs.csv": "id,label\na,1\na,1\n"},
            "give each graph one row. If the folder is one graph, write `graphs: false`",
        ),
        (
            {"edges.csv": "src,dst,graph\n3,1,b\n"},
            "line 2: the edge is in the graph `b`, but its `src` `3` is a node of the",
        ),
        (
            {"graph.yaml": "nodes: [{join: [of.csv]}]", "nodes.csv": "id\n0\n1\n", "of.csv": "id,graph\n1,a\n"},
            "for 1 of the 2 nodes",
        ),
        ({"graph.yaml": "edges: [{join: [w.csv]}]", "w.csv": "src,w\n0,1\n3,2\n"}, "matches edges by row alone"),
        ({"graph.yaml": "edges: [{join: [{files: w.csv, header: false}]}]", "w.csv": "1\n2\n"}, "has a name or a role"),
        (EQUAL_GRAPHS, "edges.csv: all its edges are in the graph `0`, and none in the other 7"),
        (
            LOCAL | {"graph.yaml": "local_ids: true", "nodes.csv": "graph,id\n7,0\n7,0\n"},
            "line 3: the id `0` is a duplicate",
        ),
        (
            LOCAL | {"graph.yaml": "local_ids: true", "nodes.csv": "graph,id\n7,C1\n"},
            "line 2: the id is `C1`, but with `local_ids`",
        ),
        (LOCAL | {"graph.yaml": "local_ids: true\nnodes: [{join: [x.csv]}]", "x.csv": "id,x\n0,1\n"}, "only by row"),
    ],
)
def test_a_fault_is_named_with_its_place(tmp_path, changes, expected):
    assert expected in compile_error(write(tmp_path, MOLECULES | changes))


@pytest.mark.parametrize(
    "others",
    [
        {},
        {"graphs.png": b"\x89PNG"},
        {"graphs.csv": "id\nz\n", "graph.yaml": "graphs: false"},
        {"graphs/loss.png": b"\x89PNG", "nodes.csv": "id\n0\n1\n"},
        {"graphs.csv": "title\nloss\n", "nodes.csv": "id\n0\n1\n"},
        {"graphs.csv": "id,graph\n0,a\n1,b\n", "graph.yaml": "nodes: [{files: graphs.csv}]"},
    ],
)
def test_one_graph_stays_one_whatever_its_files_and_columns_are_called(tmp_path, others):
    summary = inspect(write(tmp_path, {"nodes.csv": "id,graph\n0,a\n1,b\n", "edges.csv": "src,dst\n0,1\n"} | others))
    assert (summary["nodes"], summary["edges"], "graphs" in summary) == (2, 1, False)


FIRST_DAY = {
    "graph.yaml": "append: true",
    "graphs/1.csv": "id,label\nm,0\n",
    "nodes/1.csv": "id,graph\n8,m\n9,m\n",
    "edges/1.csv": "src,dst\n8,9\n",
}
SECOND_DAY = {"nodes/2.csv": "id,graph\n1,b\n2,a\n3,b\n", "edges/2.csv": "src,dst\n3,1\n"}


def test_new_parts_add_graphs_once_their_part_of_the_graphs_has_come(tmp_path, read_whole):
    assert by_graph(*read_whole(write(tmp_path, FIRST_DAY))) == {"m": ([8, 9], [(8, 9)])}
    assert "`graph` is `b`, which is not the id of one of the graphs" in compile_error(write(tmp_path, SECOND_DAY))
    batch, node_ids, graph_ids = read_whole(write(tmp_path, {"graphs/2.csv": "id,label\nb,2\na,1\n"}))
    assert by_graph(batch, node_ids, graph_ids) == {"m": ([8, 9], [(8, 9)]), "a": ([2], []), "b": ([1, 3], [(3, 1)])}
    assert (graph_ids, batch.graphs["label"].tolist()) == (["m", "a", "b"], batch.graph_ids.tolist())


def test_a_run_that_follows_gets_only_complete_graphs(tmp_path, serve):
    folder = write(tmp_path / "molecules", FIRST_DAY)
    keys = {"task": "graph", "follow": True, "global_batch_size": 1}
    daemon = serve(support.write_stream(tmp_path / "streams" / "s.yaml", sources=[folder], names=["m"], **keys).parent)
    seen = {}

    def take_more():
        batch = next(loader)
        nodes = batch.original_ids().to_pylist()
        found = [(nodes[src], nodes[dst]) for src, dst in batch.edge_index.T]
        assert seen.setdefault(batch.original_ids("graph")[0].as_py(), found) == found
        return len(seen)

    with daemon.loader("s") as loader:
        for name, text in SECOND_DAY.items():
            write(folder, {name: text})
            daemon.command("reload", check=False)
            assert {take_more() for _ in range(20)} == {1}
        write(folder, {"graphs/2.csv": "id,label\nb,2\na,1\n"})
        daemon.command("reload")
        support.wait_until(lambda: take_more() == 3, "the new graphs")
    assert seen == {"m": [(8, 9)], "a": [], "b": [(3, 1)]}


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        ({}, {"nodes/2.csv": "id,graph\n1,m\n"}, "nodes/2.csv, line 2: this new node is in the graph `m`, which an"),
        ({}, {"edges/2.csv": "src,dst\n9,8\n"}, "edges/2.csv, line 2: this new edge is in the graph `m`, which an"),
        ({"edges/1.csv": "src,dst\n"}, {"edges/2.csv": "src,dst\n9,8\n"}, "this new edge is in the graph `m`"),
        ({}, {"graphs/2.csv": "id,label\nn,1\n"}, "graphs/2.csv: none of its graphs has a node"),
        ({}, {"graphs/2.csv": "id,label\nm,1\n"}, "is a duplicate of one in an earlier part; give each graph one row"),
        ({"graphs/1.csv": None}, {"graphs/1.csv": "id\nm\n"}, "it has had no table `graphs` so far"),
        (
            {"graphs/1.csv": None},
            {"graph.yaml": "append: true\ngraphs: true"},
            "with `append`, the graphs need a table",
        ),
    ],
)
def test_a_graph_that_was_compiled_never_changes(tmp_path, first, second, expected):
    inspect(write(tmp_path, {name: text for name, text in (FIRST_DAY | first).items() if text}))
    assert expected in compile_error(write(tmp_path, second))


def test_inspect_and_compile_show_the_graphs(tmp_path):
    shown = support.run("inspect", write(tmp_path, MOLECULES)).stdout
    assert "graphs: 3 graphs, string ids\n  column      label: int64\n  nodes each  min 0, mean 1.3, max 2\n" in shown
    assert "3 graphs, 4 nodes, 2 edges" in support.run("compile", tmp_path).stdout
