"""`to_pyg()` against PyG's own loader, and `to_dgl()` inside DGL."""

import os
from collections import Counter

import numpy as np
import pytest
import torch
from torch_geometric.data import Data, HeteroData
from torch_geometric.loader import NeighborLoader
from torch_geometric.nn import GraphSAGE, to_hetero

import support
from client_support import expected_column


def edges_by_number(data):
    return Counter(zip(data.e_id.tolist(), *data.n_id[data.edge_index].tolist(), strict=True))


def test_whole_neighbourhoods_equal_pygs(pyg_samplers, daemon):
    table = {name: torch.from_numpy(daemon.tables["a"][name]) for name in ("feat", "label", "src", "dst")}
    graph = Data(x=table["feat"], y=table["label"], edge_index=torch.stack([table["src"], table["dst"]]))
    with daemon.loader("single", fanouts=[-1, -1], mode="eval", split="train") as loader:
        batches = [batch.to_pyg() for batch in loader]
    assert len(batches) == 8
    for ours in batches:
        seeds = ours.n_id[: ours.batch_size]
        (theirs,) = NeighborLoader(graph, [-1, -1], input_nodes=seeds, batch_size=len(seeds))
        assert set(theirs.keys()) - set(ours.keys()) == {"input_id"}
        assert edges_by_number(ours) == edges_by_number(theirs)
        for name in ("batch_size", "num_nodes", "num_sampled_nodes", "num_sampled_edges"):
            assert ours[name] == getattr(theirs, name)
        for name in ("n_id", "x", "y"):
            torch.testing.assert_close(ours[name][ours.n_id.argsort()], theirs[name][theirs.n_id.argsort()])


@pytest.mark.parametrize("stream", ["mix", "disjoint"])
def test_trimming_layers_changes_no_seeds_output(daemon, stream):
    with daemon.loader(stream) as loader:
        data = next(loader).to_pyg()
    model = GraphSAGE(4, 8, num_layers=2)
    hops = {"num_sampled_nodes_per_hop": data.num_sampled_nodes, "num_sampled_edges_per_hop": data.num_sampled_edges}
    trimmed, whole = model(data.x, data.edge_index, **hops), model(data.x, data.edge_index)
    assert len(trimmed) < len(whole)
    torch.testing.assert_close(trimmed[: data.batch_size], whole[: data.batch_size])
    assert ("batch" in data) == (stream == "disjoint")


@pytest.mark.parametrize(
    ("stream", "dtype"), [("mix", torch.float32), ("float16", torch.float16), ("bfloat16", torch.bfloat16)]
)
def test_features_arrive_uncopied_in_their_dtype(daemon, stream, dtype):
    with daemon.loader(stream) as loader:
        batch = next(loader)
    data = batch.to_pyg()
    expected = torch.from_numpy(expected_column(daemon.tables, batch, "feat")).to(dtype)
    torch.testing.assert_close(data.x, expected, rtol=0, atol=0)
    assert data.x.data_ptr() == batch.nodes["feat"].ctypes.data
    assert data.edge_index.data_ptr() == batch.edge_index.ctypes.data and data.edge_index.is_contiguous()


def test_node_and_edge_columns_of_one_name_both_arrive(daemon):
    with daemon.loader("odd") as loader:
        data = next(loader).to_pyg()
    flag = daemon.tables["odd"]["flag"]
    assert (data.flag.tolist(), data.edge_flag.tolist()) == (flag[data.n_id].tolist(), flag[data.e_id].tolist())
    assert data.seen.tolist() == (data.n_id * 10**9).tolist()


def test_a_rank_without_seeds_gets_an_empty_graph(daemon):
    options = {"mode": "eval", "split": "val", "global_batch_size": 39, "world_size": 2}  # There are 40 seeds.
    with daemon.loader("single", rank=0, **options) as zero, daemon.loader("single", rank=1, **options) as one:
        data = min((list(loader)[-1].to_pyg() for loader in (zero, one)), key=lambda data: data.batch_size)
    assert (data.batch_size, data.x.shape, data.edge_index.shape) == (0, (0, 4), (2, 0))


def test_link_fields(daemon):
    with daemon.loader("link") as loader:
        data = next(loader).to_pyg()
    assert data.batch_size == 16 and data.edge_label.tolist() == [1] * 16 + [0] * 16
    for src, dst in data.edge_label_index[:, :16].T:
        table = daemon.tables["ab"[data.node_source[src]]]
        assert np.any((table["src"] == int(data.n_id[src])) & (table["dst"] == int(data.n_id[dst])))


def test_a_typed_graph_gives_hetero_data(daemon):
    with daemon.loader("typed") as loader:
        data = next(loader).to_pyg()
    item, buys = daemon.tables["shop"]["item"], daemon.tables["shop"]["buys"]
    assert isinstance(data, HeteroData) and data.validate()
    assert data["user"].batch_size == 8 and "x" not in data["user"] and "y" not in data["item"]
    np.testing.assert_array_equal(data["item"].x, item["feat"][data["item"].n_id])
    assert data["returns"].edge_index.shape == (2, 0)
    for name, (sender, receiver) in {"buys": ("src", "dst"), "bought_by": ("dst", "src")}.items():
        edges = data[name]
        assert edges.num_edges > 0
        np.testing.assert_array_equal(data[edges._key[0]].n_id[edges.edge_index[0]], buys[sender][edges.e_id])
        np.testing.assert_array_equal(data[edges._key[2]].n_id[edges.edge_index[1]], buys[receiver][edges.e_id])
    np.testing.assert_array_equal(data["buys"].price, buys["price"][data["buys"].e_id])

    model = to_hetero(GraphSAGE(5, 8, num_layers=2), data.metadata())
    inputs = {"user": torch.ones(data["user"].num_nodes, 5), "item": data["item"].x}
    assert model(inputs, data.edge_index_dict)["user"].shape == (data["user"].num_nodes, 8)


def test_typed_temporal_link_fields_are_on_the_seed_edge_type(daemon):
    with daemon.loader("typed_link") as loader:
        data = next(loader).to_pyg()
    seeds, buys = data["buys"], daemon.tables["shop"]["buys"]
    users, items = data["user"].n_id[seeds.edge_label_index[0]], data["item"].n_id[seeds.edge_label_index[1]]
    positives = list(zip(users.tolist(), items.tolist(), seeds.edge_label_time.tolist(), strict=True))[:8]
    assert set(positives) <= set(zip(buys["src"], buys["dst"], buys["time"], strict=True))
    assert data["user"].batch[seeds.edge_label_index[0]].tolist() == list(range(16))
    assert "edge_label" not in data["bought_by"]


IN_DGL = """
import sys
import dgl, torch
import pyarrow.parquet as pq
from dgl.nn import HeteroGraphConv, SAGEConv
import graphfeed

def blocks_of(stream, **options):
    with graphfeed.Loader(stream, socket=sys.argv[1], **options) as loader:
        blocks = next(loader).to_dgl()
        for _ in range(50):  # Would overwrite the slot if DGL's arrays did not hold it.
            next(loader)
    return blocks

# With whole neighbourhoods, the blocks of either layout must give what the model gives on the whole graph.
tables = [pq.read_table(f"{sys.argv[2]}/a/{name}.parquet") for name in ("nodes", "edges")]
features = torch.tensor(tables[0]["feat"].to_pylist())
graph = dgl.graph((tables[1]["src"].to_pylist(), tables[1]["dst"].to_pylist()), num_nodes=len(features))
first, second = SAGEConv(4, 8, "mean"), SAGEConv(8, 3, "mean")
expected = second(graph, first(graph, features))
for stream, options in [("blocks", {}), ("single", {}), ("blocks", {"resident_features": True})]:
    blocks = blocks_of(stream, fanouts=[-1, -1], **options)
    seeds = blocks[1].dstdata
    found = second(blocks[1], first(blocks[0], blocks[0].srcdata["feat"]))
    from_a = seeds["node_source"] == 0
    assert len(found) == len(seeds["label"]) == 16 and from_a.sum() >= 12
    torch.testing.assert_close(found[from_a], expected[seeds[dgl.NID][from_a]])
    src, dst = blocks[1].edges()
    of_a = from_a[dst]
    assert blocks[1].srcdata[dgl.NID][src[of_a]].equal(graph.find_edges(blocks[1].edata[dgl.EID][of_a])[0])

# This environment has the oldest numpy and ml_dtypes.
with graphfeed.Loader("bfloat16", socket=sys.argv[1]) as loader:
    batch = next(loader)
feat, tensor = batch.nodes["feat"], batch.to_dgl()[0].srcdata["feat"]
assert (tensor.dtype, tensor.data_ptr()) == (torch.bfloat16, feat.ctypes.data)
assert feat.astype("float32").tolist() == tensor.tolist()

blocks = blocks_of("typed")
hidden = {"user": torch.ones(blocks[0].num_src_nodes("user"), 5), "item": blocks[0].srcnodes["item"].data["feat"]}
for block in blocks:
    hidden = HeteroGraphConv({name: SAGEConv(5, 5, "mean") for name in block.etypes})(block, hidden)
assert hidden["user"].shape == (8, 5) and blocks[0].num_edges("returns") == 0
"""


def test_to_dgl_feeds_sageconv(daemon, tmp_path):
    python = os.environ.get("GRAPHFEED_DGL_PYTHON")
    support.require(python, "GRAPHFEED_DGL_PYTHON, an interpreter that has DGL")
    env = {"DGLBACKEND": "pytorch", "DGLDEFAULTDIR": tmp_path}
    support.run_command(python, "-c", IN_DGL, daemon.socket, daemon.streams, env=env)


def test_to_pyg_gives_objects_that_pyg_could_have_made_itself(daemon):
    with daemon.loader("single") as loader:
        first, second = next(loader).to_pyg(), next(loader).to_pyg()
    own = type(first)(**first.to_dict())
    assert vars(first).keys() == vars(own).keys() and vars(first._store).keys() == vars(own._store).keys()
    assert first._store._parent() is first and first.validate()
    first.mark = 1
    assert "mark" not in second and first.clone().mark == 1
