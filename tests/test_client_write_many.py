"""write_graph on a list or a data set of small graphs."""

import re
import weakref

import numpy as np
import pyarrow.parquet as pq
import pytest
import torch
from torch.utils.data import Subset
from torch_geometric import EdgeIndex
from torch_geometric.data import Batch, Data, HeteroData

import graphfeed
import support
from graphfeed._write.many import reading
from small_graphs import InMemory, Molecule, random_edges

COUNT = 40  # More than the first chunk.


def crystals(count=COUNT):
    """The first has one node and no edge, so it alone would not tell what belongs to the nodes."""
    torch.manual_seed(0)
    graphs = []
    for number in range(count):
        nodes, edges = (1, 0) if number % 20 == 0 else (int(torch.randint(1, 6, ())), int(torch.randint(7, ())))
        graph = Data(x=torch.randn(nodes, 3), edge_index=random_edges(nodes, nodes, edges), pos=torch.randn(nodes, 3))
        graph.update({"edge_attr": torch.randn(edges, 2), "force": torch.randn(nodes, 3), "bond": torch.arange(edges)})
        graphs.append(graph.update({"y": torch.randn(1, 2), "energy": number / 4, "name": f"crystal {number}"}))
    return graphs


def typed_graphs():
    torch.manual_seed(0)
    graphs = []
    for number in range(COUNT):
        graph, atoms, rings = HeteroData(y=torch.tensor([number])), 1 + number % 4, number % 3
        graph["atom"].x, graph["ring"].size_of = torch.randn(atoms, 2), torch.arange(rings)
        graph["ring"].num_nodes = rings
        graph["atom", "to", "atom"].edge_index = random_edges(atoms, atoms, number % 5)
        graph["atom", "to", "atom"].edge_attr = torch.randn(number % 5, 2)
        graph["atom", "to", "ring"].edge_index = random_edges(atoms, rings or 1, 2 * rings)
        graph["ring", "rev_to", "atom"].edge_index = graph["atom", "to", "ring"].edge_index.flip(0)
        graphs.append(graph)
    return graphs


def written(graphs, folder, **arguments):
    graphfeed.write_graph(graphs, folder, **arguments)
    return {file.stem: pq.read_table(file).to_pydict() for file in folder.glob("*.parquet")}


def as_dictionaries(graphs):
    return [{name: value.numpy() if torch.is_tensor(value) else value for name, value in graph} for graph in graphs]


HOLDERS = {
    "list": list,
    "generator": iter,
    "stored": InMemory,
    "transformed": lambda graphs: InMemory(graphs, lambda graph: graph),
    "subset": lambda graphs: Subset(InMemory(graphs[::-1]), range(COUNT - 1, -1, -1)),
    "subclass": lambda graphs: [Molecule(**graph.to_dict()) for graph in graphs],
    "EdgeIndex": lambda graphs: InMemory([it.update({"edge_index": EdgeIndex(it.edge_index)}) for it in graphs]),
    "dictionaries": as_dictionaries,
}


@pytest.mark.parametrize("holder", HOLDERS)
def test_the_tables_are_pygs_batch_of_all_graphs(holder, tmp_path):
    whole, dataset = Batch.from_data_list(crystals()), HOLDERS[holder](crystals())
    graphs = {"id": torch.arange(COUNT), "label": whole.y, "energy": whole.energy}
    nodes = {"id": torch.arange(whole.num_nodes), "graph": whole.batch, "feat": whole.x}
    nodes |= {"pos": whole.pos, "force": whole.force}
    edges = {"src": whole.edge_index[0], "dst": whole.edge_index[1], "feat": whole.edge_attr, "bond": whole.bond}
    expected = {"graphs": graphs, "nodes": nodes, "edges": edges}
    expected = {file: {name: values.tolist() for name, values in table.items()} for file, table in expected.items()}
    expected["graphs"]["name"] = whole.name
    assert written(dataset, tmp_path) == expected
    assert str(pq.read_schema(tmp_path / "graphs.parquet").field("energy").type) == "float"
    assert getattr(dataset, "_data_list", None) is None


@pytest.mark.parametrize("holder", [list, InMemory])
def test_typed_graphs_number_each_types_nodes_throughout(holder, tmp_path):
    whole, tables = Batch.from_data_list(typed_graphs()), written(holder(typed_graphs()), tmp_path)
    assert tables["graphs"] == {"id": list(range(COUNT)), "label": list(range(COUNT))}
    assert [tables[f"nodes-{at}"]["graph"] for at in range(2)] == [store.batch.tolist() for store in whole.node_stores]
    assert tables["nodes-1"]["size_of"] == whole["ring"].size_of.tolist()
    for at, store in enumerate(whole.edge_stores):
        assert [tables[f"edges-{at}"][end] for end in ("src", "dst")] == store.edge_index.tolist()
    assert '"type": "atom__to__ring", "from": "atom", "to": "ring"' in (tmp_path / "graph.yaml").read_text()


def test_a_graph_may_lack_what_it_has_no_rows_for(tmp_path):
    lone = [Data(num_nodes=1, y=1)] * 20 + [Data(num_nodes=2, y=1, edge_index=torch.empty(0), edge_attr=torch.empty(0))]
    pair = Data(num_nodes=2, y=0.5, edge_index=torch.tensor([[0], [1]]), edge_attr=torch.tensor([[2**40 + 1, 8]]))
    tables = written([*lone, pair, *lone * 4], tmp_path / "plain")
    assert tables["edges"] == {"src": [22], "dst": [23], "feat": [[2**40 + 1, 8]]}
    assert tables["graphs"]["label"][20:23] == [1, 0.5, 1]
    assert written(lone[:20], tmp_path / "points")["edges"] == {"src": [], "dst": []}

    atom = HeteroData(atom={"x": torch.ones(1, 2)}, y=torch.tensor([0]))
    tables = written([*[atom] * 20, typed_graphs()[1], atom], tmp_path / "typed")
    assert tables["nodes-1"] == {"id": [0], "graph": [20], "size_of": [0]}
    assert set(tables["edges-1"]["src"]) <= {20, 21} and tables["edges-1"]["dst"] == [0, 0]


@pytest.mark.parametrize("holder", [list, InMemory])
@pytest.mark.parametrize(
    ("make", "levels"),
    [
        (lambda nodes: Data(edge_index=torch.tensor([[0], [nodes - 1]])), {}),
        (lambda nodes: Data(edge_index=EdgeIndex([[0], [0]], sparse_size=(nodes, nodes))), {}),
        (lambda nodes: Data(per_node=torch.ones(nodes)), {}),
        (lambda nodes: Data(x=torch.ones(nodes, 1)), {"x": None}),
        (lambda nodes: Data(x=torch.ones(nodes, 1).to_sparse()), {}),
    ],
)
def test_nodes_are_counted_as_in_pyg(holder, make, levels, tmp_path):
    assert written(holder([make(3), make(2)]), tmp_path, levels=levels)["nodes"]["graph"] == [0, 0, 0, 1, 1]


def test_the_last_graph_can_decide_a_level(tmp_path):
    graphs = [Data(x=torch.ones(nodes, 1), y=torch.arange(nodes)) for nodes in [1] * COUNT + [2]]
    tables = written(graphs, tmp_path)
    assert list(tables["graphs"]) == ["id"] and tables["nodes"]["label"] == [0] * COUNT + [0, 1]


def ring(nodes, **attributes):
    edge_index = torch.stack([torch.arange(nodes), torch.arange(nodes).roll(1)])
    return Data(x=torch.ones(nodes, 1), edge_index=edge_index, edge_attr=torch.ones(nodes, 1), **attributes)


@pytest.mark.parametrize("holder", [list, InMemory])
@pytest.mark.parametrize(
    ("graphs", "choices"),
    [
        ([Data(x=torch.ones(1, 1), y=torch.tensor([7]))] * 3, ["graph", "node"]),
        ([ring(nodes, y=torch.arange(nodes)) for nodes in (2, 3)], ["node", "edge"]),
    ],
    ids=["one node each", "as many edges as nodes"],
)
def test_what_could_mean_two_things_is_refused_until_levels_says_which(holder, graphs, choices, tmp_path):
    with pytest.raises(ValueError, match=" or ".join(f'levels={{"y": "{level}"}}' for level in choices)):
        graphfeed.write_graph(holder(graphs), tmp_path / "graphs")
    assert not list(tmp_path.iterdir())
    for level in choices:
        tables = written(holder(graphs), tmp_path / "graphs", levels={"y": level})
        assert [name for name, table in tables.items() if {"label", "y"} & set(table)] == [f"{level}s"]


@pytest.mark.parametrize("holder", [list, InMemory])
def test_a_graphs_vector_is_one_row_and_levels_flattens_or_leaves_out(holder, tmp_path):
    extras = {"y": torch.arange(9), "cell": torch.eye(2)[None], "mol_index": torch.tensor([5]), "notes": {"a": "b"}}
    graphs = [ring(nodes, half_x=torch.ones(nodes, 2).bfloat16(), **extras) for nodes in (2, 3)]
    levels = {"cell": "graph", "mol_index": "graph", "notes": None, "x": None, "half_x": "node"}
    tables = written(holder(graphs), tmp_path, levels=levels)
    expected = {"id": [0, 1], "label": [list(range(9))] * 2, "cell": [[1, 0, 0, 1]] * 2, "mol_index": [5, 5]}
    assert tables["graphs"] == expected and list(tables["nodes"]) == ["id", "graph", "half_x"]
    assert pq.read_schema(tmp_path / "nodes.parquet").field("half_x").metadata == {b"graphfeed.dtype": b"bfloat16"}


class Paired(Data):
    def __inc__(self, key, value, *args, **kwargs):
        return self.num_nodes if key == "partner" else super().__inc__(key, value, *args, **kwargs)

    def __cat_dim__(self, key, value, *args, **kwargs):
        return None if key == "y" else super().__cat_dim__(key, value, *args, **kwargs)


def test_a_subclasss_own_rules_count(tmp_path):
    graphs = [Paired(x=torch.ones(3, 1), y=torch.arange(3), partner=torch.arange(3))] * 2
    with pytest.raises(ValueError, match=r"`partner` .* `__inc__` of Paired"):
        graphfeed.write_graph(InMemory(graphs), tmp_path)
    assert written(graphs, tmp_path, levels={"partner": None})["graphs"]["label"] == [[0, 1, 2]] * 2


@pytest.mark.parametrize("holder", [list, InMemory])
@pytest.mark.parametrize(
    ("name", "make", "problem"),
    [
        ("face", lambda _: torch.zeros(3, 1, dtype=torch.int64), "renumbers only"),
        ("ring_edge_index", lambda _: torch.zeros(2, 1, dtype=torch.int64), "renumbers only"),
        ("root_index", lambda _: 0, "renumbers only"),
        ("batch", lambda graph: torch.zeros(graph.num_nodes, dtype=torch.int64), "renumbers only"),
        ("train_idx", lambda _: torch.tensor([0]), "renumbers only"),
        ("adj_t", lambda graph: torch.eye(graph.num_nodes).to_sparse(), "sparse"),
        ("extras", lambda _: {"hub_index": torch.tensor([0])}, "dictionary"),
        ("molecule", lambda _: object(), "neither real numbers nor text"),
        ("cell", lambda _: torch.ones(1, 3, 3), 'flattened with levels={"cell": "graph"}'),
        ("angles", lambda graph: torch.ones(graph.num_nodes + 1), "graph 0 has 2 rows of it and 1 nodes"),
    ],
)
def test_what_cannot_be_stored_rightly_is_refused(holder, name, make, problem, tmp_path):
    graphs = holder([graph.update({name: make(graph)}) for graph in crystals(6)])
    with pytest.raises(ValueError, match=f"`{name}` cannot be written: .*{re.escape(problem)}"):
        graphfeed.write_graph(graphs, tmp_path)
    if (name, holder) != ("adj_t", InMemory):
        assert written(graphs, tmp_path, levels={name: None}) == written(crystals(6), tmp_path)


@pytest.mark.parametrize("number", [3, 30])
@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"y": None}, "`y` cannot be written.*graph {} has 0 rows"),
        ({"rare": 1}, "`rare` cannot be written.*graph 0 has 0 rows"),
        ({"y": torch.ones(1, 5)}, r"`y` cannot be written: its rows have the shapes \[\(2,\), \(5,\)\]"),
        ({"name": 7}, "`name` cannot be written: it is of the types"),
        ({"edge_index": torch.tensor([[0], [99]])}, "names node 99 in graph {}"),
        ({"edge_index": torch.ones(2, 1)}, "`edge_index` must be integers"),
        ({"num_nodes": 99}, "`x` cannot be written.*graph {} has . rows of it and 99 nodes"),
        ({"num_nodes": 1.5}, "`num_nodes` must be a whole number"),
    ],
)
def test_one_graph_that_differs_is_refused(number, changes, message, tmp_path):
    graphs = crystals()
    graphs[number].update(changes)
    with pytest.raises(ValueError, match=message.format(number)):
        graphfeed.write_graph(graphs, tmp_path)


def test_the_graphs_split_is_an_argument_or_their_own(tmp_path):
    names = ["train"] * 20 + ["val"] * 10 + ["none"] * 5 + ["test"] * 5
    numbers = {"train": range(20), "valid": torch.arange(20, 30), "test": np.arange(COUNT) >= 35}
    named = [graph.update({"split": name}) for graph, name in zip(crystals(), names, strict=True)]
    masked = [
        graph.update({f"{split}_mask": name == split for split in ("train", "val", "test")})
        for graph, name in zip(crystals(), names, strict=True)
    ]
    for graphs, split in [(crystals(), numbers), (crystals(), names), (named, None), (InMemory(masked), None)]:
        assert written(graphs, tmp_path, split=split)["graphs"]["split"] == names


@pytest.mark.parametrize(
    ("data", "arguments", "message"),
    [
        ([], {}, "has no graphs"),
        ("text", {}, "or a list or a data set"),
        ([ring(2), 7], {}, "item 1 is a <class 'int'>"),
        ([Data(y=1)], {}, "how many nodes graph 0 has"),
        ([ring(2)] * 16 + typed_graphs(), {}, "with types and graphs without"),
        ([ring(2), typed_graphs()[1]], {}, "with types and graphs without"),
        ([ring(2, id=5)], {}, "column `id`, which is taken"),
        (ring(2), {"split": ["train"]}, "for a list of graphs"),
        ([ring(2)], {"split": {"train": [1]}}, "names graph 1, and there are 1"),
        ([ring(2)], {"split": {"train": [0], "test": [0]}}, "in both `train` and `test`"),
        ([ring(2)], {"split": {"holdout": [0]}}, "the keys of `split`"),
        ([ring(2)], {"split": [0]}, "a name for each of the 1 graphs"),
        ([ring(2, split="val")], {"split": ["val"]}, "a split of their own"),
        ([ring(2)], {"levels": {"x": "nodes"}}, "takes only"),
        ([ring(2)], {"levels": {"z": "node"}}, "`levels` has `z`"),
        ([ring(2)], {"levels": {"edge_index": None, "edge_attr": "edge"}}, "2 rows of it and 0 edges"),
        (typed_graphs(), {"levels": {"y": "node"}}, "belongs where it is set"),
    ],
)
def test_bad_arguments_are_refused(data, arguments, message, tmp_path):
    with pytest.raises(graphfeed.Error, match=message):
        graphfeed.write_graph(data, tmp_path, **arguments)


def test_only_a_chunk_of_graphs_is_alive_at_a_time(tmp_path, monkeypatch):
    monkeypatch.setattr(reading, "_CHUNK_BYTES", 20 * 4000)
    alive, most = weakref.WeakValueDictionary(), []

    def graphs():
        for number in range(300):
            alive[number] = features = np.ones((10, 100), np.float32)
            most.append(len(alive))
            yield {"x": features}

    assert len(written(graphs(), tmp_path)["graphs"]["id"]) == 300 and max(most) <= 41


def test_dictionaries_need_no_torch(tmp_path):
    code = (
        "import sys, graphfeed; graphfeed.write_graph([{'num_nodes': 2}], sys.argv[1]); print('torch' in sys.modules)"
    )
    assert support.run_python(code, tmp_path / "graphs").stdout.strip() == "False"


def in_order_of_receivers(store):
    """As a stream gives each graph's edges."""
    order = (store.edge_index[1] * 100 + store.edge_index[0]).argsort(stable=True)
    store.edge_index = store.edge_index[:, order]
    for name in {"edge_attr", "bond"} & set(store.keys()):
        store[name] = store[name][order]


@pytest.mark.parametrize(
    ("make", "columns"),
    [
        (
            crystals,
            {
                "node_columns": ["feat", "pos", "force"],
                "edge_columns": ["feat", "bond"],
                "graph_columns": ["label", "energy"],
            },
        ),
        (typed_graphs, {"node_columns": ["feat", "size_of"], "edge_columns": ["feat"]}),
        (lambda: [Data(x=graph.x, y=graph.force) for graph in crystals()], {}),
        (lambda: [HeteroData(a={"x": graph.x}, b={"x": graph.edge_attr}, y=graph.y) for graph in crystals()], {}),
    ],
    ids=["plain", "typed", "points", "typed points"],
)
def test_a_stream_gives_the_graphs_back_as_pyg_batches_them(make, columns, tmp_path):
    graphs, seen = make(), []
    graphfeed.write_graph(InMemory(graphs), tmp_path / "graphs", split={"train": range(30), "val": range(30, COUNT)})
    for store in (store for graph in graphs for store in graph.stores if "edge_index" in store):
        in_order_of_receivers(store)
    stream = {"sources": [str(tmp_path / "graphs")], "names": ["graphs"], "task": "graph", "global_batch_size": 10}
    with graphfeed.Loader.from_config(stream | columns, steps_per_epoch=3) as loader:
        for batch in loader:
            seen += batch.graph_ids.tolist()
            found = {store._key: store for store in batch.to_pyg().stores}
            expected = Batch.from_data_list([graphs[number] for number in batch.graph_ids], exclude_keys=["name"])
            for store in expected.stores:
                torch.testing.assert_close({key: found[store._key][key] for key in store}, dict(store), rtol=0, atol=0)
    assert sorted(seen) == list(range(30))
