"""PyG's `rev_*` edge types never show an edge that their own type hides."""

import pyarrow.parquet as pq
import pytest
import torch
from torch_geometric.data import HeteroData
from torch_geometric.transforms import RandomLinkSplit, ToUndirected

import graphfeed
import support

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

RATES, REV_RATES = ("user", "rates", "movie"), ("movie", "rev_rates", "user")
EDGES = torch.tensor([[0, 0, 1, 1, 2, 2, 0], [0, 1, 1, 2, 2, 0, 0]])  # The last is parallel to the first.
IS_TRAIN = torch.arange(7) < 4


def ratings(**columns):
    data = HeteroData(user={"num_nodes": 3}, movie={"num_nodes": 3})
    data[RATES].update({"edge_index": EDGES, **columns})
    return data


def served(data, tmp_path, **keys):
    """All that two hops from the users reach."""
    graphfeed.write_graph(data, tmp_path / "g")
    stream = {"sources": [{"path": "g", "type": "user"}], "names": ["g"], "fanouts": [-1, -1], "edge_ids": True}
    with graphfeed.Loader.from_file(support.write_stream(tmp_path / "s.yaml", mode="eval", **stream, **keys)) as loader:
        (batch,) = loader
    return batch.to_pyg()


def has_reverse(tmp_path):
    return '"reverse"' in (tmp_path / "g/graph.yaml").read_text()


@pytest.mark.parametrize("owner", [RATES, REV_RATES])
def test_masks_that_were_set_after_to_undirected_hold_both_ways(tmp_path, owner):
    data = ToUndirected()(ratings(edge_attr=torch.tensor([[float("nan")], *[[1.0]] * 6]), time=torch.arange(7)))
    data[owner].update({"train_mask": IS_TRAIN, "test_mask": ~IS_TRAIN})
    data[REV_RATES].own = torch.arange(7) * 10
    back = served(data, tmp_path, edge_columns={"rev_rates": ["own", "time"]})
    edges = back[REV_RATES]
    assert has_reverse(tmp_path) and back.metadata() == data.metadata()
    assert sorted(edges.e_id.tolist()) == sorted(back[RATES].e_id.tolist()) == [0, 1, 2, 3]
    assert edges.own.equal(edges.e_id * 10) and edges.time.equal(edges.e_id)
    assert back["movie"].n_id[edges.edge_index[0]].equal(EDGES[1, edges.e_id])


def test_types_keep_their_names_and_each_reverse_follows_its_own(tmp_path):
    data = HeteroData(user={"num_nodes": 3}, movie={"num_nodes": 3}, tag={"num_nodes": 3})
    for triple in [("user", "to", "movie"), ("user", "to", "user"), ("movie", "to", "tag")]:
        data[triple].edge_index = EDGES
    data = ToUndirected(merge=False)(data)
    assert served(data, tmp_path).edge_types == [data.edge_types[index] for index in (0, 3, 1, 4, 2, 5)]


def test_the_message_edges_of_a_random_link_split(tmp_path):
    torch.manual_seed(0)
    options = {"num_val": 1, "num_test": 1, "neg_sampling_ratio": 0, "edge_types": RATES}
    right, stale = (
        RandomLinkSplit(**options, rev_edge_types=rev)(ToUndirected()(ratings()))[0] for rev in (REV_RATES, None)
    )
    for data in (right, stale):
        del data[RATES].edge_label, data[RATES].edge_label_index
    assert len(served(right, tmp_path)[REV_RATES].e_id) == 5 and has_reverse(tmp_path)
    with pytest.raises(graphfeed.Error, match=r"is not the edges of .* backwards.*edge_index.flip\(0\)"):
        graphfeed.write_graph(stale, tmp_path / "g")


def test_a_reverse_in_another_order_keeps_its_values(tmp_path):
    data, order = ratings(time=torch.arange(7), train_mask=IS_TRAIN), torch.tensor([6, 2, 0, 5, 1, 4, 3])
    data[REV_RATES].update({"edge_index": EDGES.flip(0)[:, order], "time": order, "own": order * 10})
    with pytest.warns(UserWarning, match="in another order"):
        edges = served(data, tmp_path, edge_columns={"rev_rates": ["own"]})[REV_RATES]
    assert sorted(edges.e_id.tolist()) == [0, 1, 2, 3] and edges.own.equal(edges.e_id * 10)


@pytest.mark.parametrize(
    ("forward", "backward", "column"),
    [({"edge_attr": torch.zeros(7)}, "edge_attr", "feat"), ({}, "edge_weight", "weight")],
)
def test_a_reverse_with_other_values_stays_apart_and_is_hidden_alike(tmp_path, forward, backward, column):
    data = ratings(train_mask=IS_TRAIN, time=torch.arange(7), **forward)
    data[REV_RATES].update({"edge_index": EDGES.flip(0), backward: torch.ones(7)})
    with pytest.warns(UserWarning, match=f"its `{column}` differs; it stays a type of its own"):
        edges = served(data, tmp_path, edge_columns={"rev_rates": [column, "time"]})[REV_RATES]
    assert not has_reverse(tmp_path) and sorted(edges.e_id.tolist()) == [0, 1, 2, 3]
    assert edges[backward].tolist() == [1] * 4 and edges.time.equal(edges.e_id)


def test_a_reverse_of_a_reverse_is_hidden_alike(tmp_path):
    data = ToUndirected()(ToUndirected()(ratings()))
    data[RATES].train_mask = IS_TRAIN
    with pytest.warns(UserWarning, match="is a reverse itself"):
        graphfeed.write_graph(data, tmp_path / "g")
    assert pq.read_table(tmp_path / "g/edges-1.parquet")["split"].to_pylist() == ["train"] * 4 + ["none"] * 3


def test_a_reverse_of_the_training_edges_alone_stays_apart(tmp_path):
    data = ratings(train_mask=IS_TRAIN)
    data[REV_RATES].edge_index = EDGES.flip(0)[:, IS_TRAIN]
    with pytest.warns(UserWarning, match="only some of the edges"):
        assert len(served(data, tmp_path)[REV_RATES].e_id) == 4


@pytest.mark.parametrize(
    ("forward", "backward", "words"),
    [
        ({"train_mask": IS_TRAIN}, {"train_mask": ~IS_TRAIN}, "with another `split`"),
        ({"time": torch.arange(7)}, {"time": torch.zeros(7)}, "with another `time`"),
        ({"train_mask": IS_TRAIN}, {"edge_index": EDGES.flip(0)[:, :5]}, "its edge 4 mirrors one that .* held out"),
        ({"time": torch.arange(7)}, {"edge_index": EDGES.flip(0)[:, :5]}, "has no `time`"),
        ({}, {"edge_index": EDGES}, "its edge 1 mirrors one that is missing"),
    ],
)
def test_a_reverse_that_would_leak_is_refused(tmp_path, forward, backward, words):
    data = ratings(**forward)
    data[REV_RATES].update({"edge_index": EDGES.flip(0), **backward})
    with pytest.raises(graphfeed.Error, match=words):
        graphfeed.write_graph(data, tmp_path / "g")
