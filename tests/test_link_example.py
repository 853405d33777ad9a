"""The link-prediction example on MovieLens, alone and beside the same model on PyG's loader."""

import statistics
import sys
from itertools import chain, islice, repeat

import numpy as np
import pyarrow.parquet as pq
import pytest
import torch
from torch_geometric.data import HeteroData
from torch_geometric.loader import LinkNeighborLoader

import support

EXAMPLES = support.ROOT / "examples"


@pytest.fixture
def example(monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLES)
    import link_prediction

    return link_prediction


def test_the_example_learns(shared_data):
    command = [sys.executable, EXAMPLES / "link_prediction.py", shared_data / "movielens-small", "--steps", 60]
    assert float(support.run_command(*command).stdout.rsplit("test AUC: ", 1)[1]) > 0.65


def test_the_examples_auc_counts_pairs(example):
    data = HeteroData()
    data[example.RATES].edge_label = torch.tensor([1.0, 1, 0, 0, 0])
    scores = torch.tensor([0.9, 0.4, 0.4, 0.1, 0.5])
    assert example.area_under_curve(lambda _: scores, [data]) == (3 + 1.5) / 6


def movielens_in_pyg(tables, example):
    data, ids = HeteroData(), {}
    for name in ("user", "movie", "genre"):
        table = pq.read_table(tables / f"{name}.parquet").sort_by("id")
        ids[name], data[name].num_nodes = table["id"].to_numpy(), len(table)
        if name == "movie":
            data[name].x = torch.tensor(np.stack(table["feat"].to_numpy()))
    for file, forward, backward in zip(
        ["user_rates_movie", "movie_has_genre"], example.EDGE_TYPES[::2], example.EDGE_TYPES[1::2], strict=True
    ):
        table = pq.read_table(tables / f"{file}.parquet")
        ends = [np.searchsorted(ids[forward[at]], table[end].to_numpy()) for at, end in ((0, "src"), (2, "dst"))]
        data[forward].edge_index, data[backward].edge_index = (
            torch.tensor(np.array(ends)),
            torch.tensor(np.array(ends[::-1])),
        )
        if "time" in table.column_names:
            data[forward].time = data[backward].time = torch.tensor(table["time"].to_numpy())
    return data


def batches_from_pyg(data, example, is_seed):
    """One pass. PyG's own negatives would have random users too, so they are drawn here as graphfeed draws them."""
    ends, times = data[example.RATES].edge_index[:, is_seed], data[example.RATES].time[is_seed]
    order = torch.randperm(len(times))
    negatives = torch.stack([ends[0], torch.randint(data["movie"].num_nodes, times.shape)])
    return LinkNeighborLoader(
        data,
        {edge_type: example.FANOUTS[edge_type[1]] for edge_type in example.EDGE_TYPES},
        edge_label_index=(example.RATES, torch.stack([ends[:, order], negatives[:, order]], dim=2).flatten(1)),
        edge_label=torch.tensor([1.0, 0.0]).repeat(len(times)),
        edge_label_time=times[order].repeat_interleave(2) - 1,  # Else PyG would show a rating to itself.
        time_attr="time",
        batch_size=2 * example.BATCH_SIZE,
    )


def train_and_test_on_pyg(tables, example, steps, seed):
    torch.manual_seed(seed)
    data = movielens_in_pyg(tables, example)
    is_past = data[example.RATES].time < example.first_test_time(tables)
    model = example.Model(*data["movie"].x.shape, data["genre"].num_nodes)
    passes = (batches_from_pyg(data, example, is_past) for _ in repeat(None))
    example.train(model, islice(chain.from_iterable(passes), steps))
    return example.area_under_curve(model, batches_from_pyg(data, example, ~is_past))


@pytest.mark.long
def test_auc_matches_pygs_loader(pyg_samplers, shared_data, example):
    tables, steps, seeds = shared_data / "movielens-small", 300, range(3)
    ours = [example.train_and_test(tables, steps, seed) for seed in seeds]
    theirs = [train_and_test_on_pyg(tables, example, steps, seed) for seed in seeds]
    print(f"test AUC with graphfeed: {np.round(ours, 4)}; with PyG's loader: {np.round(theirs, 4)}")
    assert statistics.mean(ours) == pytest.approx(statistics.mean(theirs), abs=0.02)
