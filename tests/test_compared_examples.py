"""The examples on MovieLens, CoDEx and molecules, alone and beside the same models on PyG's loaders."""

import statistics
import sys
from itertools import chain, islice, repeat

import numpy as np
import pyarrow.parquet as pq
import pytest
import torch
from torch_geometric.data import Data, HeteroData
from torch_geometric.loader import DataLoader, LinkNeighborLoader, NeighborLoader

import graph_classification
import knowledge_graph
import link_prediction
import recommender
import support
import task_table
from movielens import RATED_BY, RATES, area_under_curve


@pytest.mark.parametrize(
    ("example", "data", "steps", "least"),
    [
        ("link_prediction", "movielens-small", 60, 0.65),
        ("task_table", "movielens-small", 40, 0.75),
        ("recommender", "movielens-small", 60, 0.03),
        ("knowledge_graph", "raw/codex-s", 80, 0.15),
    ],
)
def test_the_example_learns(example, data, steps, least, shared_data):
    command = [sys.executable, support.ROOT / "examples" / f"{example}.py", shared_data / data, "--steps", steps]
    assert float(support.run_command(*command).stdout.split()[-1]) > least


def test_both_heads_learn_a_mix_of_toy_molecules():
    accuracies = graph_classification.train_and_test([], steps=120, seed=0)
    assert list(accuracies) == ["toy0", "toy1"] and min(accuracies.values()) > 0.9


def test_the_auc_counts_pairs():
    assert area_under_curve(torch.tensor([0.9, 0.4, 0.4, 0.1, 0.5]), torch.tensor([1, 1, 0, 0, 0])) == (3 + 1.5) / 6


def test_the_mrr_passes_over_other_true_triples():
    def model(triples, candidates):
        return torch.tensor([[[1.0, 3, 2, 0], [9, 2, 5, 2]]])

    model.entities = range(4)
    every_triple = torch.tensor([[0, 0, 1], [1, 0, 1], [0, 0, 0], [0, 1, 2]]).T
    assert knowledge_graph.filtered_mrr(model, every_triple[:, :1], every_triple) == pytest.approx(
        (1 / 2 + 1 / 2.5) / 2
    )


def movielens_in_pyg(tables, ratings=None, has_genres=False):
    """Also returns each type's ids, by node number."""
    data, ids = HeteroData(), {}
    for name in ["user", "movie", "genre"][: 2 + has_genres]:
        table = pq.read_table(tables / f"{name}.parquet").sort_by("id")
        ids[name], data[name].num_nodes = table["id"].to_numpy(), len(table)
        if name == "movie":
            data[name].x = torch.tensor(np.stack(table["feat"].to_numpy()))
    edges = [(ratings or pq.read_table(tables / "user_rates_movie.parquet"), RATES, RATED_BY)]
    edges += [(pq.read_table(tables / "movie_has_genre.parquet"), *link_prediction.EDGE_TYPES[2:])] * has_genres
    for table, forward, backward in edges:
        ends = [np.searchsorted(ids[forward[at]], table[end].to_numpy()) for at, end in ((0, "src"), (2, "dst"))]
        data[forward].edge_index = torch.tensor(np.array(ends))
        data[backward].edge_index = data[forward].edge_index.flip(0)
        for name in {"time", "rating"} & set(table.column_names):
            data[forward][name] = data[backward][name] = torch.tensor(table[name].to_numpy())
    return data, ids


def first_steps(make_pass, steps):
    return islice(chain.from_iterable(make_pass() for _ in repeat(None)), steps)


def timed_links(data, is_seed):
    """One pass. PyG's own negatives would have random users too, so they are drawn here as graphfeed draws them."""
    ends, times = data[RATES].edge_index[:, is_seed], data[RATES].time[is_seed]
    order = torch.randperm(len(times))
    negatives = torch.stack([ends[0], torch.randint(data["movie"].num_nodes, times.shape)])
    return LinkNeighborLoader(
        data,
        {edge_type: link_prediction.FANOUTS[edge_type[1]] for edge_type in link_prediction.EDGE_TYPES},
        edge_label_index=(RATES, torch.stack([ends[:, order], negatives[:, order]], dim=2).flatten(1)),
        edge_label=torch.tensor([1.0, 0.0]).repeat(len(times)),
        edge_label_time=times[order].repeat_interleave(2) - 1,  # Else PyG would show a rating to itself.
        time_attr="time",
        batch_size=2 * link_prediction.BATCH_SIZE,
    )


def link_prediction_on_pyg(tables, steps):
    data, _ = movielens_in_pyg(tables, has_genres=True)
    is_past = data[RATES].time < link_prediction.first_test_time(tables)
    model = link_prediction.Model(*data["movie"].x.shape, data["genre"].num_nodes)
    link_prediction.train(model, first_steps(lambda: timed_links(data, is_past), steps))
    return link_prediction.test(model, timed_links(data, ~is_past))


def task_table_on_pyg(tables, steps):
    (data, ids), task = movielens_in_pyg(tables), task_table.task_table(tables)

    def batches(split):
        rows = task.filter(task["split"].to_numpy() == split)
        films = torch.tensor(np.searchsorted(ids["movie"], rows["id"].to_numpy()))
        times, labels = (torch.tensor(rows[name].to_numpy()) for name in ("time", "label"))
        options = {"time_attr": "time", "temporal_strategy": "last", "batch_size": task_table.BATCH_SIZE}
        for batch in NeighborLoader(data, task_table.FANOUTS, ("movie", films), times - 1, shuffle=True, **options):
            batch["movie"].y, batch["movie"].seed_time = (it[batch["movie"].input_id] for it in (labels, times))
            yield batch

    model = task_table.Model(data["movie"].x.shape[1])
    task_table.train(model, first_steps(lambda: batches("train"), steps))
    return task_table.test(model, batches("test"))


def recommender_on_pyg(tables, steps):
    ratings = recommender.split_ratings(tables)
    data, held_out = (
        movielens_in_pyg(tables, ratings.filter(ratings["split"].to_numpy() == split))[0] for split in ("train", "test")
    )
    options = {"neg_sampling": "triplet", "batch_size": recommender.BATCH_SIZE, "shuffle": True}
    loader = LinkNeighborLoader(data, recommender.FANOUTS, edge_label_index=RATES, **options)
    model = recommender.Model(data["user"].num_nodes, data["movie"].num_nodes)
    recommender.train(model, first_steps(lambda: loader, steps))
    return recommender.recall(model, data[RATES].edge_index, held_out[RATES].edge_index)


def knowledge_graph_on_pyg(folder, steps):
    """PyG's own negatives replace only the tail, or both ends at once, so these are drawn here."""
    lines = [np.loadtxt(folder / f"{split}.txt", str) for split in knowledge_graph.SPLITS]
    entities, relations = (np.unique(np.concatenate(lines)[:, columns]) for columns in ([0, 2], [1]))
    train, valid, test = (
        torch.tensor(np.array([*map(np.searchsorted, (entities, relations, entities), rows.T)])) for rows in lines
    )
    rounds = 1 + knowledge_graph.NEGATIVES

    def batches():
        seeds = train[:, torch.randperm(train.shape[1])].split(knowledge_graph.BATCH_SIZE, dim=1)
        pairs = [triples[::2, None].repeat(1, rounds, 1) for triples in seeds]
        for ends in pairs:
            ends[0, 1::2].random_(len(entities))
            ends[1, 2::2].random_(len(entities))
        loader = LinkNeighborLoader(
            Data(edge_index=train[::2], num_nodes=len(entities)),
            [0],
            edge_label_index=torch.cat([ends.flatten(1) for ends in pairs], dim=1),
            batch_size=rounds * knowledge_graph.BATCH_SIZE,
        )
        for triples, batch in zip(seeds, loader, strict=True):
            batch.y = triples[1]
            yield batch

    model = knowledge_graph.Model(len(entities), len(relations))
    knowledge_graph.train(model, first_steps(batches, steps))
    return knowledge_graph.filtered_mrr(model, test, torch.cat([train, valid, test], dim=1))


@pytest.mark.long
@pytest.mark.parametrize(
    ("example", "on_pyg", "data", "steps", "tolerance"),
    [
        (link_prediction, link_prediction_on_pyg, "movielens-small", 300, 0.02),
        (task_table, task_table_on_pyg, "movielens-small", 400, 0.01),
        (recommender, recommender_on_pyg, "movielens-small", 600, 0.01),
        (knowledge_graph, knowledge_graph_on_pyg, "raw/codex-s", 800, 0.015),
    ],
    ids=lambda value: getattr(value, "__name__", ""),
)
def test_the_figure_matches_that_on_pygs_loader(example, on_pyg, data, steps, tolerance, pyg_samplers, shared_data):
    ours, theirs = [], []
    for seed in range(3):
        ours.append(example.train_and_test(shared_data / data, steps, seed))
        torch.manual_seed(seed)
        theirs.append(on_pyg(shared_data / data, steps))
    print(f"{example.__name__} with graphfeed: {np.round(ours, 4)}; with PyG's loader: {np.round(theirs, 4)}")
    assert statistics.mean(ours) == pytest.approx(statistics.mean(theirs), abs=tolerance)


def molecules_in_pyg(folder, source):
    """By split."""
    graphs, nodes, edges = (pq.read_table(folder / f"{name}.parquet") for name in ("graphs", "nodes", "edges"))
    owners, tags = (torch.tensor(nodes[name].to_numpy()).long() for name in ("graph", "tag"))
    ends = torch.tensor(np.array([edges["src"], edges["dst"]])).long()
    edge_owners, by_split = owners[ends[0]], {"train": [], "val": [], "test": []}
    for row in graphs.to_pylist():
        (own,) = torch.nonzero(owners == row["id"], as_tuple=True)
        graph = Data(edge_index=torch.searchsorted(own, ends[:, edge_owners == row["id"]]), tag=tags[own])
        graph.update({"node_source": torch.full_like(own, source), "graph_source": source, "y": row["label"]})
        by_split[row["split"]].append(graph)
    return by_split


def graph_classification_on_pyg(sets, steps):
    """The last of `sets` gets its scheduled share of each batch."""
    size, last_weight = graph_classification.BATCH_SIZE, graph_classification.LAST_WEIGHT_OF_OTHERS
    graphs, orders = [], []
    for splits in sets:
        passes = [torch.randperm(len(splits["train"])) for _ in range(1 + steps * size // len(splits["train"]))]
        orders.append(iter((len(graphs) + torch.cat(passes)).tolist()))
        graphs += splits["train"]
    counts = np.rint(size * np.linspace(1 / 2, last_weight / (1 + last_weight), steps)).astype(int)
    batches = [[*islice(orders[0], size - count), *islice(orders[-1], count)] for count in counts]
    model = graph_classification.Model(len(sets))
    graph_classification.train(model, DataLoader(graphs, batch_sampler=batches), steps)
    return graph_classification.test(model, DataLoader([graph for it in sets for graph in it["test"]], size))


@pytest.mark.long
@pytest.mark.parametrize("names", [["nci1"], ["nci1", "nci109"]], ids="+".join)
def test_the_accuracy_on_molecules_matches_that_on_pygs_loader(names, shared_data):
    folders, ours, theirs, steps = [shared_data / name for name in names], [], [], 1200
    sets = [molecules_in_pyg(folder, source) for source, folder in enumerate(folders)]
    for seed in range(3):
        ours.append(list(graph_classification.train_and_test(folders, steps, seed).values()))
        torch.manual_seed(seed)
        theirs.append(graph_classification_on_pyg(sets, steps))
    print(f"{names} with graphfeed: {np.round(ours, 4).T}; with PyG's loader: {np.round(theirs, 4).T}")
    assert np.mean(ours, axis=0) == pytest.approx(np.mean(theirs, axis=0), abs=0.025)
