"""`write_graph` places each array that defines a split, labels or times, or refuses it."""

import numpy as np
import pyarrow.parquet as pq
import pytest
import torch
from torch_geometric.data import Data, HeteroData, TemporalData
from torch_geometric.transforms import RandomLinkSplit, RandomNodeSplit

import graphfeed
import support

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

EDGES = torch.tensor([[0, 1, 2, 3, 0, 1], [1, 2, 3, 0, 2, 3]])
GRAPH = {"edge_index": EDGES, "x": torch.ones(4, 2)}
RING = {"edge_index": EDGES[:, :4], "x": torch.ones(4, 2)}  # as many edges as nodes


def mask(rows, *chosen):
    return np.isin(np.arange(rows), chosen)


def written(data, tmp_path):
    """The columns of the nodes and of the edges."""
    graphfeed.write_graph(data, tmp_path / "g")
    return [pq.read_table(tmp_path / "g" / f"{name}.parquet").to_pydict() for name in ("nodes", "edges")]


@pytest.mark.parametrize(
    "names",
    [
        "train_idx val_idx test_idx",
        "train_index valid_index test_index",
        "idx_train idx_val idx_test",
        "train_nid validation_indices testIds",
        "train_nodes dev_node_ids test_id",
        "train valid test",
    ],
)
def test_index_arrays_become_the_split(tmp_path, names):
    arrays = dict(zip(names.split(), (torch.tensor([3, 0]), [], np.array([[1]], np.uint8)), strict=True))
    nodes, edges = written(GRAPH | arrays, tmp_path)
    assert nodes["split"] == ["train", "test", "none", "train"] and list(edges) == ["src", "dst"]


@pytest.mark.parametrize(
    "arrays",
    [
        {"train_mask": mask(4, 0, 3), "valid_mask": mask(4, 1).astype(np.uint8)},
        {"train_mask": mask(4, 0, 3)[:, None], "val_idx": [1]},
        {"train_mask": mask(4, 0, 3), "train_idx": [0, 3], "val_idx": mask(4, 1)},
        {"is_train": mask(4, 0, 3), "is_val": mask(4, 1)},
        {"split_idx": {"train": [0, 3], "valid": [1]}},
        {"node_split": ["train", "val", "none", "train"], "train_idx": [0, 3]},
    ],
)
def test_other_ways_to_give_a_split(tmp_path, arrays):
    assert written(GRAPH | arrays, tmp_path)[0]["split"] == ["train", "val", "none", "train"]


def test_an_index_as_long_as_a_table_is_still_an_index(tmp_path):
    nodes, edges = written({"edge_index": EDGES[:, :2], "num_nodes": 4, "train_idx": [3, 0]}, tmp_path)
    assert nodes["split"] == ["train", "none", "none", "train"] and list(edges) == ["src", "dst"]
    assert written(GRAPH | {"test_idx": [3, 0, 1, 2]}, tmp_path)[0]["split"] == ["test"] * 4


def test_columns_that_only_sound_like_splits_stay_columns(tmp_path):
    per_node = {"val": [0.5] * 4, "valid": [True] * 4, "dev_id": [7] * 4, "test_score": [1] * 4, "hedge": [2] * 4}
    per_edge = {"edge_label": [5] * 6, "edge_type": [1] * 6, "time": [9] * 6}
    nodes, edges = written(GRAPH | per_node | per_edge, tmp_path)
    assert nodes == {"id": nodes["id"], "feat": nodes["feat"], **per_node}
    assert edges == {"src": edges["src"], "dst": edges["dst"], **per_edge}


@pytest.mark.parametrize(
    "arrays",
    [
        GRAPH | {"train_mask": mask(6, 0, 1, 2, 3), "test_mask": mask(6, 5)},
        {"edge_index": EDGES, "train_mask": mask(6, 0, 1, 2, 3), "test_mask": mask(6, 5)},
        {"edge_index": EDGES, "split": ["train"] * 4 + ["none", "test"]},
        GRAPH | {"train_edge_idx": [0, 1, 2, 3], "edge_test_mask": mask(6, 5)},
    ],
)
def test_a_plain_graphs_held_out_edges_carry_no_messages(tmp_path, arrays):
    nodes, edges = written(Data(**arrays), tmp_path)
    assert edges["split"] == ["train"] * 4 + ["none", "test"] and "split" not in nodes and len(nodes["id"]) == 4
    keys = {"names": ["g"], "mode": "eval", "task": "link", "split": "test", "fanouts": [-1], "edge_ids": True}
    with graphfeed.Loader.from_file(support.write_stream(tmp_path / "s.yaml", sources=["g"], **keys)) as loader:
        (batch,) = loader
    assert batch.node_ids[batch.edge_label_index[:, 0]].tolist() == [1, 3]
    assert {0, 2} <= set(batch.edge_ids.tolist()) <= {0, 1, 2, 3}


def test_with_as_many_edges_as_nodes_names_and_labels_decide(tmp_path):
    arrays = {"y": [0, 1, 0, 1], "train_mask": mask(4, 0), "edge_train_mask": mask(4, 1), "edge_type": [0] * 4}
    nodes, edges = written(RING | arrays | {"node_time": [1] * 4, "edge_time": [2] * 4}, tmp_path)
    assert (nodes["split"].index("train"), nodes["time"]) == (0, [1] * 4)
    assert (edges["split"].index("train"), edges["time"], edges["edge_type"]) == (1, [2] * 4, [0] * 4)
    with pytest.warns(UserWarning, match="goes to the nodes; call it `node_split` or `edge_split`"):
        assert "split" in written(RING | {"split": ["train"] * 4}, tmp_path)[0]


def test_types_have_their_own_index_arrays(tmp_path):
    data = HeteroData(a={"num_nodes": 4, "train_idx": torch.tensor([2])})
    data["a", "to", "a"].update({"edge_index": EDGES, "val_idx": torch.tensor([5])})
    graphfeed.write_graph(data, tmp_path / "g")
    nodes, edges = (pq.read_table(tmp_path / f"g/{name}-0.parquet")["split"].to_pylist() for name in ("nodes", "edges"))
    assert (nodes, edges) == (["none", "none", "train", "none"], ["none"] * 5 + ["val"])

    data.test_idx = torch.tensor([1])
    typed = {("a", "to", "a"): {"edge_index": EDGES}}
    for loose in (data, typed | {"test_idx": [1]}, typed | {"split_idx": {"test": {"a": [1]}}}):
        with pytest.raises(graphfeed.Error, match="_idx` seems to define a split.*no node or edge type"):
            graphfeed.write_graph(loose, tmp_path / "g")


@pytest.mark.parametrize(
    ("arrays", "words"),
    [
        (GRAPH | {"train_idx": [4]}, "names node 4, and there are 4; give `num_nodes`"),
        (GRAPH | {"train_idx": [-1]}, "names node -1"),
        (GRAPH | {"train_idx": [0, 1, 1, 0]}, "names node 0 2 times"),
        (GRAPH | {"train_idx": [0.0]}, "must be a list of node numbers"),
        (GRAPH | {"train_idx": [[0, 1], [2, 3]]}, "Of several splits, choose one"),
        (GRAPH | {"train_idx": [[0, 1], [2]]}, "`train_idx` seems to define a split"),
        (GRAPH | {"train_idx": [0], "test_idx": [0]}, "row 0 is in both"),
        (GRAPH | {"train_idx": [0], "train_mask": mask(4, 1)}, "disagree on row 0"),
        (GRAPH | {"train_idx": [0], "split": ["test"] * 4}, "disagrees with the array `split`"),
        (GRAPH | {"valid_mask": mask(5, 0)}, "has 5 rows, and needs 4"),
        (GRAPH | {"train_mask": [0, 2]}, "end its name in `_idx`"),
        (GRAPH | {"train_mask_0": mask(4, 0)}, "does not say which to use"),
        (GRAPH | {"unlabeled_idx": [0]}, "`unlabeled_idx` seems to define a split"),
        (GRAPH | {"labels": [0, 1]}, "`labels` seems to define a split or labels"),
        (GRAPH | {"train_y": [0] * 6}, "`train_y` seems to define a split or labels"),
        (GRAPH | {"edge_label": [0] * 4}, "`edge_label` seems to define a split or labels"),
        (GRAPH | {"test_edge_index": EDGES[:, :2]}, "Put held-out pairs into `edge_index`"),
        (GRAPH | {"test_pos_edge_index": EDGES}, "`test_pos_edge_index` cannot be written"),
        (GRAPH | {"split_edge": {"train": {"edge": EDGES.T}}}, "it is a dictionary"),
        (GRAPH | {"time": [0] * 5}, "`time` cannot be written: it has 5 rows"),
        (GRAPH | {"edge_type": [0] * 4}, "`edge_type` cannot be written: it has 4 rows"),
        (RING | {"time": [0] * 4}, "call it `node_time` or `edge_time`"),
        (RING | {"train_mask": mask(4, 0)}, "call it `node_train_mask` or `edge_train_mask`"),
        (TemporalData(src=EDGES[0], dst=EDGES[1], y=torch.ones(6)), "call it `edge_label`"),
        (RandomNodeSplit(num_splits=3, num_val=1, num_test=1)(Data(**GRAPH, y=torch.ones(4))), "choose one of its"),
    ],
)
def test_what_cannot_be_placed_is_refused(tmp_path, arrays, words):
    with pytest.raises(graphfeed.Error, match=words):
        graphfeed.write_graph(arrays, tmp_path / "g")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("is_typed", [False, True])
@pytest.mark.parametrize(
    "options", [{}, {"add_negative_train_samples": False}, {"split_labels": True}, {"key": "rating"}], ids=str
)
def test_random_link_splits_are_refused(tmp_path, is_typed, options):
    """Without negatives, the training part has exactly as many labels as message edges."""
    torch.manual_seed(0)
    data = Data(edge_index=torch.stack([torch.arange(20), torch.arange(20) + 5]), num_nodes=25)
    types = {"edge_types": ("0", "0", "0")} if is_typed else {}
    for part in RandomLinkSplit(**options, **types)(data.to_heterogeneous() if is_typed else data):
        with pytest.raises(graphfeed.Error, match="Write the graph from before the split"):
            graphfeed.write_graph(part, tmp_path / "g")
