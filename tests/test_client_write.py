"""What `write_graph` writes comes back from the daemon unchanged."""

import ml_dtypes
import numpy as np
import pyarrow.parquet as pq
import pytest
import torch
from torch_geometric import EdgeIndex
from torch_geometric.data import Data, HeteroData

import graphfeed
import support

RING = torch.tensor([[0, 1, 2, 3], [1, 2, 3, 0]])


def whole_graph(folder, source=None, **keys):
    """Every seed with all its in-edges, in one batch."""
    stream = {"sources": [{"path": folder, **(source or {})}], "names": ["g"], "fanouts": [-1], "edge_ids": True}
    file = support.write_stream(folder.with_suffix(".yaml"), mode="eval", global_batch_size=4, **stream, **keys)
    with graphfeed.Loader.from_file(file) as loader:
        (batch,) = loader
    return batch.to_pyg()


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_data_comes_back(tmp_path, dtype):
    # There are as many edges as nodes, so only their names tell the columns apart.
    data = Data(
        x=torch.randn(3, 4, requires_grad=True).T.to(dtype),
        y=torch.tensor([[3], [1], [4], [1]]),
        edge_index=RING,
        edge_attr=torch.randn(4, 2),
        edge_weight=torch.rand(4),
        year=torch.arange(4),
    )
    graphfeed.write_graph(data, tmp_path / "g")
    back = whole_graph(tmp_path / "g", node_columns=["feat", "label", "year"], edge_columns=["feat", "weight"])
    assert back.n_id[back.edge_index].equal(RING[:, back.e_id]) and len(back.e_id) == 4
    for name in ("x", "y", "year", "edge_attr", "edge_weight"):
        torch.testing.assert_close(back[name], data[name][back.e_id if "edge" in name else back.n_id], rtol=0, atol=0)


def test_masks_become_the_split_and_isolated_nodes_stay(tmp_path):
    masks = {f"{name}_mask": np.arange(6) == at for at, name in enumerate(["val", "train", "test"])}
    graphfeed.write_graph({"edge_index": RING.numpy(), **masks}, tmp_path / "g")
    split = pq.read_table(tmp_path / "g" / "nodes.parquet")["split"].to_pylist()
    assert split == ["val", "train", "test", "none", "none", "none"]
    assert whole_graph(tmp_path / "g", split="train").n_id.tolist() == [1, 0]


def test_hetero_data_comes_back(tmp_path):
    data = HeteroData()
    data["user"].num_nodes = 4
    data["no: item"].x = torch.randn(5, 2)
    data["no: item", "to", "user"].edge_index = RING
    data["no: item", "to", "user"].rating = torch.rand(4)
    data["user", "to", "no: item"].edge_index = RING.flip(0)
    data["user", "blocks", "user"].edge_index = RING[:, :0]
    graphfeed.write_graph(data, tmp_path / "g")
    back = whole_graph(tmp_path / "g", {"type": "user"}, edge_columns={"no: item__to__user": ["rating"]})
    assert back.metadata() == data.metadata()
    edges = back["no: item", "to", "user"]
    assert back["no: item"].x.equal(data["no: item"].x[back["no: item"].n_id])
    assert back["no: item"].n_id[edges.edge_index[0]].equal(RING[0, edges.e_id])
    assert edges.rating.equal(data["no: item", "to", "user"].rating[edges.e_id]) and len(edges.rating) == 4
    assert back["blocks"].num_edges == 0

    fanouts = dict(zip(data.edge_types, ([0, 0], [1, 1], [1, 1]), strict=True))  # keyed as PyG keys them
    with graphfeed.Loader.from_file(tmp_path / "g.yaml", fanouts=fanouts) as loader:
        assert next(loader).num_sampled_edges == [0, 0]


@pytest.mark.parametrize(
    ("arrays", "words"),
    [
        ({"edge_index": RING.T}, r"shape \[2, edges\]"),
        ({"edge_index": None, "x": np.ones((4, 1))}, "no `edge_index`"),
        ({"x": np.ones((3, 1))}, "edge 3 names node 3, and there are 3 nodes"),
        ({"x": np.ones((5, 1)), "y": np.ones(4)}, "`y` has 4 rows, and needs 5"),
        ({"x": np.ones((4, 1, 1))}, "two dimensions"),
        ({"x": np.ones((4, 0))}, "some width"),
        ({"y": [[1], [1, 2], [], [3]]}, "`y` cannot be written"),
        ({"x": np.ones((4, 1)), "feat": np.ones((4, 1))}, "taken"),
        ({"train_mask": np.ones(4, bool), "val_mask": np.arange(4) == 2}, "row 2 is in both"),
        ({"train_mask": np.ones((4, 10), bool)}, "one boolean for each row.*choose one of its splits"),
        ({"y": np.ma.masked_equal([1, 2, 0, 1], 0)}, "masked values"),
        ({"y": [1, None, "a", {}]}, "`label` cannot be written"),
    ],
)
def test_a_bad_graph_is_refused_and_nothing_is_left(tmp_path, arrays, words):
    with pytest.raises(graphfeed.Error, match=words):
        graphfeed.write_graph({"edge_index": RING, **arrays}, tmp_path / "g")
    assert not list(tmp_path.iterdir())


def test_what_is_left_out_is_named(tmp_path):
    data = Data(edge_index=RING, num_nodes=5, knn_edge_index=RING, words=[[1], [1, 2]])
    data.update({"name": "ring", "num_labels": 2, "label_names": ["a", "b"]})
    data.adj_t = torch.eye(5).to_sparse()
    with pytest.warns(UserWarning) as warned:
        graphfeed.write_graph(data, tmp_path / "g")
    names = {str(warning.message).split("`")[1] for warning in warned}
    assert names == {"knn_edge_index", "name", "num_labels", "label_names", "words", "adj_t"}


def test_bfloat16_arrays_come_back_as_numbers(tmp_path):
    x = (np.arange(12).reshape(3, 4).T - 2.5).astype(ml_dtypes.bfloat16)
    edges = {"edge_index": EdgeIndex(RING), "edge_attr": x[:, 1]}
    graphfeed.write_graph({"a": {"x": x, "y": x[:, 0]}, "b": {"num_nodes": 4}, ("b", "to", "a"): edges}, tmp_path / "g")
    back = whole_graph(tmp_path / "g", {"type": "a"}, edge_columns=["feat"])
    assert back["a"].x.dtype == back["a"].y.dtype == back["to"].edge_attr.dtype == torch.bfloat16
    with graphfeed.Loader.from_file(tmp_path / "g.yaml") as loader:
        batch = next(loader)
    nodes, edges = batch.node_types["a"], batch.edge_types["b", "to", "a"]
    for found, expected in [
        (nodes.nodes["feat"], x[nodes.node_ids]),
        (nodes.nodes["label"], x[nodes.node_ids, 0]),
        (edges.edges["feat"], x[edges.edge_ids, 1]),
    ]:
        assert found.dtype == ml_dtypes.bfloat16 and found.astype(float).tolist() == expected.astype(float).tolist()
