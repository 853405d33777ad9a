"""`task: graph`: each batch against the files, and with the rest of the product."""

import itertools
import json
import os
import pickle

import numpy as np
import pytest
import torch
from torch_geometric.data import Batch, Data

import graphfeed
import molecules
import support

MIX = {"sources": ["small", "large"], "names": ["small", "large"], "task": "graph"}
EVEN = MIX | {"names_weights": {"small": 1, "large": 1}}


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    """A daemon with `tables` by source, `typed` and `stream(**keys)`, which saves a new stream and gives its name."""
    folder, names = tmp_path_factory.mktemp("molecules"), (f"s{number}" for number in itertools.count())
    with support.Daemon(folder) as daemon:
        daemon.tables = {
            "small": molecules.write(folder / "small", 400, seed=1),
            "large": molecules.write(folder / "large", 200, seed=2, largest=40, is_grouped=False),
        }
        daemon.typed = molecules.write_typed(folder / "typed")
        daemon.stream = lambda **keys: support.write_stream(folder / f"{next(names)}.yaml", **keys).stem
        yield daemon


def take(loader, count):
    return list(itertools.islice(loader, count))


def as_pyg(written, graph):
    nodes, edges = molecules.nodes_of(written, graph), written["edges"]
    own = np.flatnonzero(np.isin(edges["dst"], nodes))
    own = own[np.lexsort((own, edges["src"][own], edges["dst"][own]))]
    arrays = {
        "x": written["nodes"]["feat"][nodes],
        "pos": written["nodes"]["pos"][nodes],
        "node_y": written["nodes"]["label"][nodes],
        "n_id": nodes,
        "edge_index": np.searchsorted(nodes, np.stack([edges["src"][own], edges["dst"][own]])),
        "edge_weight": edges["weight"][own],
        "e_id": own,
        "y": written["graphs"]["label"][[graph]],
        "energy": written["graphs"]["energy"][[graph]],
    }
    return Data(**{key: torch.from_numpy(array) for key, array in arrays.items()})


@pytest.mark.parametrize("options", [{}, {"device": "cpu", "resident_features": True}])
def test_a_batch_is_what_pyg_collates_from_the_files(lab, options):
    columns = {
        "node_columns": ["feat", "pos", "label"],
        "edge_columns": ["weight"],
        "graph_columns": ["label", "energy"],
    }
    with lab.loader(lab.stream(**EVEN, **columns, edge_ids=True, global_batch_size=50), **options) as loader:
        for batch in take(loader, 12):
            listed = [as_pyg(lab.tables[source], graph) for source, graph in molecules.graphs_in(batch)]
            ours, theirs = batch.to_pyg(), Batch.from_data_list(listed)
            assert isinstance(ours, Batch) and ours.num_graphs == len(ours) == 50
            assert all(torch.equal(ours[key], value) for key, value in theirs)
            for copy in (ours, pickle.loads(pickle.dumps(ours)), ours.clone()):
                for own, wanted in zip(copy.to_data_list(), listed, strict=True):
                    assert type(own) is Data and all(torch.equal(own[key], value) for key, value in wanted)
            assert batch.original_ids("graph").to_pylist() == (100 + 2 * batch.graph_ids).tolist()


def test_typed_graphs_come_whole(lab):
    members, pairs = lab.typed
    pairs = {"in": pairs["in"], "has": pairs["in"][::-1], "bond": np.hstack([pairs["bond"], pairs["bond"][::-1]])}
    with lab.loader(lab.stream(sources=["typed"], names=["typed"], task="graph", global_batch_size=16)) as loader:
        for batch in take(loader, 5):
            data = batch.to_pyg()
            assert data.y.tolist() == (batch.graph_ids % 3).tolist() and data.num_graphs == 16
            assert batch.ptr.tolist() == (data["atom"].ptr + data["ring"].ptr).tolist()
            for number, graph in zip(batch.graph_ids, data.to_data_list(), strict=True):
                for name, graphs in members.items():
                    assert graph[name].n_id.tolist() == np.flatnonzero(graphs == number).tolist()
                for (src, name, dst), ends in graph.edge_index_dict.items():
                    found = zip(graph[src].n_id[ends[0]].tolist(), graph[dst].n_id[ends[1]].tolist(), strict=True)
                    assert set(found) == {tuple(pair) for pair in pairs[name].T if members[src][pair[0]] == number}


def test_eval_gives_each_graph_once_on_any_ranks_and_knows_its_length(lab):
    stream = lab.stream(**EVEN, global_batch_nodes=300)
    wanted = [(name, graph) for name, count in [("small", 400), ("large", 200)] for graph in range(3, count, 4)]
    for world_size in (1, 3):
        found = []
        for rank in range(world_size):
            with lab.loader(
                stream, mode="eval", split="val", rank=rank, world_size=world_size, run=f"r{world_size}"
            ) as loader:
                batches = list(loader)
                assert len(batches) == len(loader)
                found += [graph for batch in batches for graph in molecules.graphs_in(batch)]
        assert found == wanted if world_size == 1 else sorted(found) == sorted(wanted)


@pytest.mark.parametrize("size", [{"global_batch_nodes": 2500}, {"global_batch_size": 256}])
def test_a_resume_on_other_ranks_has_the_same_graphs_evenly_dealt(lab, size):
    stream = lab.stream(**EVEN, **size, level="node")
    with lab.loader(stream) as loader:
        take(loader, 3)
        state, whole = json.loads(json.dumps(loader.state_dict())), take(loader, 4)
    hands = []
    for rank in range(3):
        with lab.loader(stream, rank=rank, world_size=3, run="resumed") as loader:
            loader.load_state_dict(state)
            hands.append(take(loader, 4))
    for batch, *parts in zip(whole, *hands, strict=True):
        assert sorted(graph for part in parts for graph in molecules.graphs_in(part)) == sorted(
            molecules.graphs_in(batch)
        )
        assert max(len(part.node_ids) for part in parts) <= 1.03 * len(batch.node_ids) / 3


@pytest.mark.parametrize("level", ["node", "token"])
def test_weights_share_the_nodes_as_planned_and_as_steered(lab, level):
    stream = lab.stream(**MIX, names_weights={"small": 3, "large": 1}, global_batch_nodes=200, level=level, seed=5)
    planned = support.run("plan", lab.streams / f"{stream}.yaml", "--json", "--steps", 50).stdout.splitlines()
    with lab.loader(stream) as loader:
        nodes = np.array([np.bincount(batch.node_source, minlength=2) for batch in take(loader, 50)])
        assert [[json.loads(line)["nodes"][name] for name in MIX["names"]] for line in planned] == nodes.tolist()
        assert (nodes.sum(1) > 160).all() and (nodes.sum(1) <= 200).all()
        assert np.abs(np.cumsum(nodes[:, 0] - 0.75 * nodes.sum(1))).max() <= 40
        runs = [run for listed in lab.status()["streams"] if listed["name"] == stream for run in listed["runs"]]
        assert runs[0]["mix"][0]["delivered"] == pytest.approx(0.75, abs=0.01)
        loader.set_weights({"small": 1, "large": 4})
        steered = sum(np.bincount(batch.node_source, minlength=2) for batch in take(loader, 50))
        assert abs(steered[0] - 0.2 * steered.sum()) <= 80


def test_edits_survive_a_crash_and_a_seek_replays_them(lab, serve, tmp_path):
    keys = MIX | {"data_root": lab.streams, "global_batch_nodes": 150, "level": "node"}
    support.write_stream(tmp_path / "mix.yaml", **keys, names_weights={"small": 1, "large": 0})
    daemon = serve(tmp_path)
    with daemon.loader("mix") as loader:
        seen = [molecules.graphs_in(batch) for batch in take(loader, 5)]
        support.write_stream(tmp_path / "mix.yaml", **keys, names_weights={"small": 1, "large": 2})
        support.wait_until(
            lambda: seen.append(molecules.graphs_in(next(loader))) or seen[-1][-1][0] == "large", "the edit"
        )
        seen += [molecules.graphs_in(batch) for batch in take(loader, 20)]
        daemon.restart()
        seen += [molecules.graphs_in(batch) for batch in take(loader, 20)]
        loader.seek(3)
        assert [molecules.graphs_in(batch) for batch in take(loader, len(seen) - 3)] == seen[3:]


def test_new_graphs_join_a_live_run_at_the_next_pass(serve, tmp_path):
    def add_part(name, written):
        for table in ("graphs", "nodes", "edges"):
            support.write_table(tmp_path / "draft", **written[table])
            (tmp_path / "set" / table).mkdir(parents=True, exist_ok=True)
            (tmp_path / "draft").rename(tmp_path / "set" / table / f"{name}.parquet")

    first = molecules.tables(20, 0, 9, True)
    add_part("0", first)
    (tmp_path / "set/graph.yaml").write_text("append: true\n")
    keys = {"task": "graph", "split": "all", "follow": True, "global_batch_nodes": 30}
    support.write_stream(tmp_path / "daily.yaml", sources=["set"], names=["set"], **keys)
    daemon = serve(tmp_path)
    with daemon.loader("daily") as loader:
        graphs, state = next(loader).graph_ids.tolist(), loader.state_dict()
        add_part("1", molecules.tables(10, 1, 9, True, first_graph=20, first_node=len(first["nodes"]["id"])))
        support.wait_until(lambda: graphs.extend(next(loader).graph_ids.tolist()) or max(graphs) >= 20, "new graphs")
        for batch in take(loader, 20):
            graphs += ((batch.original_ids("graph").to_numpy() - 100) // 2).tolist()
        old_count = next(at for at, graph in enumerate(graphs) if graph >= 20) // 20 * 20
        assert all(sorted(graphs[at : at + 20]) == list(range(20)) for at in range(0, old_count, 20))
        assert sorted(graphs[old_count : old_count + 30]) == list(range(30))
    with daemon.loader("daily", run="resumed") as loader:
        loader.load_state_dict(state)
        assert next(loader).step == 1


def test_graphs_are_chosen_by_time_and_have_text(lab):
    source = {"path": "small", "time_range": [10, 14], "split": "all"}
    keys = {"task": "graph", "mode": "eval", "graph_columns": ["family"]}
    with lab.loader(lab.stream(sources=[source], names=["small"], **keys)) as loader:
        (batch,) = loader
        families = np.array(loader.categories("small", "family"))[batch.graphs["family"]]
        assert (batch.graph_ids.tolist(), families.tolist()) == ([10, 11, 12, 13], ["base", "salt", "acid", "base"])


def test_a_loaders_count_replaces_the_files_budget(lab):
    with (
        lab.loader(lab.stream(**EVEN, global_batch_nodes=100)) as loader,
        loader.derive(global_batch_size=7) as counted,
    ):
        assert len(next(counted).graph_ids) == 7
        with pytest.raises(graphfeed.Error, match="`task: graph` takes no `Seeds`"):
            loader.sample(graphfeed.Seeds(nodes=[0], source="small"))


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"global_batch_nodes": 39}, r"source `large`: its graph .\d+. has 40 nodes, and `global_batch_nodes` is 39"),
        ({"global_batch_nodes": 99, "global_batch_size": 4}, "cannot go with `global_batch_nodes`"),
        ({"fanouts": [2]}, "`fanouts`: cannot go with `task: graph`"),
        ({"temporal": True}, "`temporal`: cannot go with `task: graph`"),
        ({"negatives": 1}, "applies to `task: link` only"),
        ({"sources": [{"path": "small", "seeds": "a.csv"}, "large"]}, "seeds`: cannot go with `task: graph`"),
        ({"graph_columns": ["mass"]}, "`graph_columns`.*mass"),
        ({"task": "node"}, "held-out graphs would be trained on"),
        ({"task": "link"}, "held-out graphs would be trained on"),
        ({"task": "node", "level": "node"}, "`node` applies to `task: graph` only"),
        ({"task": "node", "global_batch_nodes": 9}, "applies to `task: graph` only"),
        ({"sources": ["small", "one"]}, "needs a folder of many graphs"),
    ],
)
def test_what_cannot_be_served_is_refused_by_name(lab, keys, message):
    if not (lab.streams / "one").exists():
        support.write_random_graph(lab.streams / "one")
    with pytest.raises(graphfeed.StreamError, match=message):
        lab.loader(lab.stream(**EVEN | keys))


def test_the_nci_sets_mix_as_they_are(shared_data):
    keys = {"data_root": str(shared_data), "names_weights": {"nci1": 1, "nci109": 1}, "node_columns": ["tag"]}
    with graphfeed.Loader.from_config(keys | {"task": "graph", "mode": "eval", "split": "all"}) as loader:
        counts = np.sum([(len(it.graph_ids), len(it.node_ids), it.edge_index.shape[1]) for it in loader], axis=0)
    assert counts.tolist() == [4110 + 4127, 122_747 + 122_494, 265_506 + 265_208]


IN_DGL = """
import sys, dgl, graphfeed
for stream in sys.argv[2:]:
    with graphfeed.Loader(stream, socket=sys.argv[1]) as loader:
        batch = next(loader)
    graphs = dgl.unbatch(batch.to_dgl())
    assert len(graphs) == 12 and sum(graph.num_edges() for graph in graphs) == batch.num_sampled_edges[0]
    for at, graph in enumerate(graphs):
        for name, nodes in batch.node_types.items():
            rows = slice(*nodes.ptr[at : at + 2])
            found = graph.nodes[name if name in graph.ntypes else "_N"].data["feat"]
            assert found.tolist() == nodes.nodes["feat"][rows].tolist()
"""


def test_to_dgl_gives_a_batched_graph(lab, tmp_path):
    python = os.environ.get("GRAPHFEED_DGL_PYTHON")
    support.require(python, "GRAPHFEED_DGL_PYTHON, an interpreter that has DGL")
    typed = {"sources": ["typed"], "names": ["typed"], "task": "graph", "pad": {"nodes": 64, "edges": 64}}
    streams = [lab.stream(**keys, global_batch_size=12) for keys in (EVEN, typed)]
    env = {"DGLBACKEND": "pytorch", "DGLDEFAULTDIR": tmp_path}
    support.run_command(python, "-c", IN_DGL, lab.socket, *streams, env=env)


def test_a_data_sets_usual_attributes_come_by_default_and_its_node_masks_on_request(tmp_path):
    def path(size):
        ends, mask = torch.stack([torch.arange(size - 1), torch.arange(1, size)]), torch.arange(size) > 0
        rows = {"x": torch.rand(size, 2), "pos": torch.rand(size, 3), "train_mask": mask, "test_mask": ~mask}
        return Data(edge_index=ends, edge_attr=torch.rand(size - 1, 2), **rows)

    listed, keys = (
        [path(3), path(4)],
        {"task": "graph", "mode": "eval", "sources": [str(tmp_path / "g")], "names": ["g"]},
    )
    graphfeed.write_graph(listed, tmp_path / "g")
    with pytest.raises(graphfeed.StreamError, match="held-out nodes would be trained on"):
        graphfeed.Loader.from_config(keys)
    wanted = Batch.from_data_list(listed)
    for more, found in [({}, ["x", "pos", "edge_attr"]), ({"node_columns": ["train_mask"]}, ["train_mask"])]:
        with graphfeed.Loader.from_config(keys | more, split="all") as loader:
            data = next(loader).to_pyg()
        assert all(torch.equal(data[key], wanted[key]) for key in found)
