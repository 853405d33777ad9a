"""graphfeed's batches beside those that PyG's loaders make of the same seeds, wherever they leave nothing to chance."""

from collections import Counter

import numpy as np
import pytest
import torch
from torch_geometric.data import Data, HeteroData
from torch_geometric.loader import LinkNeighborLoader, NeighborLoader

import shop
import support
from shop import BUYS, FOLLOWS

ALL = [-1, -1]
NEWEST = {"buys": [2, 3], "bought_by": [3, 1], "follows": ALL, "returns": [2, 2]}
HEAVIEST = {"buys": [2, 2], "bought_by": [0, 0], "follows": ALL, "returns": [2, 2]}
LINK = {"task": "link", "negatives": 2, "exclude": False}
BY_EDGE_TIMES = {"temporal": {"nodes": False}}  # PyG cannot go by the times of both nodes and edges.

# name: (the graph, its seeds' type, the stream's keys)
CASES = {
    "plain": ("plain", None, {}),
    "plain-disjoint": ("plain", None, {"concat_sources": [False]}),
    "plain-weighted": ("plain", None, {"sampler": "weighted", "fanouts": [2, 2, 2]}),
    "plain-temporal": ("plain", None, {"temporal": True}),
    "plain-temporal-recent": ("plain", None, {"temporal": True, "sampler": "recent", "fanouts": [3, 2]}),
    "plain-link": ("plain", None, LINK),
    "plain-link-excluded": ("plain", None, LINK | {"exclude": True}),
    "plain-link-temporal": ("plain", None, LINK | BY_EDGE_TIMES),
    "typed-users": ("typed", "user", {}),
    "typed-items": ("typed", "item", {"fanouts": [-1, -1, -1]}),
    "typed-disjoint": ("typed", "user", {"concat_sources": [False]}),
    "typed-fanouts": (
        "typed",
        "user",
        {"fanouts": {"buys": [0, -1], "bought_by": ALL, "follows": [-1, 0], "returns": ALL}},
    ),
    "typed-weighted": ("typed", "item", {"sampler": "weighted", "fanouts": HEAVIEST}),
    "typed-temporal": ("typed", "user", BY_EDGE_TIMES),
    "typed-temporal-recent": ("typed", "user", BY_EDGE_TIMES | {"sampler": "recent", "fanouts": NEWEST}),
    "typed-recent": ("typed", "user", {"sampler": "recent", "fanouts": NEWEST, "concat_sources": [False]}),
    "typed-link": ("typed", "buys", LINK),
    "typed-link-held-out": ("typed", "buys", LINK | {"split": "test", "label_column": "stars"}),
    "typed-link-excluded": ("typed", "buys", LINK | {"exclude": True}),
    "typed-link-disjoint": ("typed", "buys", LINK | {"exclude": True, "concat_sources": [False]}),
    "typed-link-one-node-type": ("typed", "follows", LINK | {"exclude": True}),
    "typed-link-recent": ("typed", "buys", LINK | BY_EDGE_TIMES | {"sampler": "recent", "fanouts": NEWEST}),
}
# 10 divides the users and the items, so no batch has a seed twice. pyg-lib 0.4 misnumbers the nodes of one that does.
COMMON = {"global_batch_size": 10, "fanouts": ALL, "edge_ids": True, "edge_columns": ["stars", "time"]}


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    """A daemon with a stream for each case, and the graphs."""
    folder = tmp_path_factory.mktemp("shop")
    graphs = {"plain": shop.write_plain(folder / "plain"), "typed": shop.write_typed(folder / "typed")}
    for name, (graph, seed_type, keys) in CASES.items():
        source = {"path": graph} | ({"type": seed_type} if seed_type else {})
        support.write_stream(folder / f"{name}.yaml", sources=[source], names=[graph], **COMMON | keys)
    with support.Daemon(folder) as daemon:
        yield daemon, graphs


def stores(data):
    """Each type's store. A plain graph's types have the names that `shop` gives them."""
    if isinstance(data, HeteroData):
        return dict(data.node_items()) | dict(data.edge_items())
    return {"node": data, ("node", "edge", "node"): data}


def messages_only(graph, hidden_pairs):
    """`graph` without its held-out edges, and without those between the given (type, node) pairs."""
    kept = {}
    for (sender, name, receiver), store in graph.edge_items():
        ends = [frozenset([(sender, a), (receiver, b)]) for a, b in store.edge_index.T.tolist()]
        is_hidden = torch.tensor([pair in hidden_pairs for pair in ends], dtype=torch.bool)
        kept[sender, name, receiver] = (store.is_train & ~is_hidden).nonzero().flatten()
    return graph.edge_subgraph(kept)


def sampled_by_pyg(graph, seed_type, keys, ours):
    """PyG's batch around the seeds, and the negatives, of `ours`."""
    is_typed, mine, sampler = len(graph.edge_types) > 1, stores(ours), keys.get("sampler")
    options = {"disjoint": keys.get("concat_sources") == [False], "batch_size": 1000}
    if keys.get("temporal") or sampler == "recent":
        options |= {"time_attr": "time", "temporal_strategy": "last" if sampler == "recent" else "uniform"}
    if sampler == "weighted":
        options |= {"weight_attr": "weight"}
    fanouts = keys["fanouts"]
    if isinstance(fanouts, dict):
        fanouts = {edge_type: fanouts[edge_type[1]] for edge_type in graph.edge_types}

    # PyG lets an edge at exactly the seed's time through, so it is given the moment before.
    hidden_pairs = set()
    if keys.get("task") == "link":
        sender, _, receiver = seed_type = next(found for found in graph.edge_types if found[1] == (seed_type or "edge"))
        store = mine[seed_type]
        seeds = torch.stack(
            [mine[sender].n_id[store.edge_label_index[0]], mine[receiver].n_id[store.edge_label_index[1]]]
        )
        if keys["exclude"]:
            hidden_pairs = {frozenset([(sender, a), (receiver, b)]) for a, b in seeds.T[: store.batch_size].tolist()}
        loader, options["edge_label_index"] = LinkNeighborLoader, (seed_type, seeds) if is_typed else seeds
        if keys.get("temporal"):
            options["edge_label_time"] = store.edge_label_time - 1
    else:
        seed_type = seed_type or "node"
        seeds = mine[seed_type].n_id[: mine[seed_type].batch_size]
        loader, options["input_nodes"] = NeighborLoader, (seed_type, seeds) if is_typed else seeds
        if keys.get("temporal"):
            assert torch.equal(mine[seed_type].seed_time, graph[seed_type].joined[seeds])
            options["input_time"] = graph[seed_type].joined[seeds] - 1
        elif sampler == "recent":
            options["input_time"] = torch.full_like(seeds, shop.PURCHASES)

    visible = messages_only(graph, hidden_pairs)
    data = visible if is_typed else Data(**visible.node_stores[0], **visible.edge_stores[0])
    return next(iter(loader(data, fanouts, **options)))


def contents(data, edge_number):
    """Each type's nodes or edges, with their hops and columns, in no order. The samplers order a hop differently."""

    def rows(store, per_hop, *columns):
        hops = np.repeat(np.arange(len(store[per_hop])), store[per_hop])
        return sorted(zip(hops.tolist(), *(column.tolist() for column in columns), strict=True))

    def present(store, *names):
        return [store[name] for name in names if name in store]

    found, by_type = {}, stores(data)
    for name, store in by_type.items():
        if isinstance(name, str):
            found[name] = rows(store, "num_sampled_nodes", *present(store, "n_id", "batch", "x", "y"))
            continue
        ends = [
            column[positions]
            for node_type, positions in zip(name[::2], store.edge_index, strict=True)
            for column in present(by_type[node_type], "n_id", "batch")
        ]
        found[name] = rows(store, "num_sampled_edges", store[edge_number], *ends, *present(store, "stars", "time"))
        if "edge_label_index" in store:
            found["label positions"] = store.edge_label_index.tolist()
    return found


@pytest.mark.parametrize("case", CASES)
def test_batches_equal_pygs(pyg_samplers, served, case):
    (daemon, graphs), (graph, seed_type, keys) = served, CASES[case]
    with daemon.loader(case, steps_per_epoch=4) as loader:
        for batch in loader:
            ours = batch.to_pyg()
            theirs = sampled_by_pyg(graphs[graph], seed_type, COMMON | keys, ours)
            assert type(ours) is type(theirs)
            assert ours.num_edges > 0
            assert contents(ours, "e_id") == contents(theirs, "row")


@pytest.mark.parametrize("case", ["typed-users", "typed-temporal", "typed-link", "typed-link-recent"])
def test_hetero_data_has_pygs_fields(pyg_samplers, served, case):
    (daemon, graphs), (graph, seed_type, keys) = served, CASES[case]
    with daemon.loader(case) as loader:
        ours = next(loader).to_pyg()
    theirs = sampled_by_pyg(graphs[graph], seed_type, COMMON | keys, ours)
    not_asked_for = {"row", "is_train", "joined", "weight", "input_id"}
    assert ours.metadata() == theirs.metadata()
    assert ours.validate()
    for name, store in stores(theirs).items():
        for key in set(store.keys()) - not_asked_for:
            value, expected = ours[name][key], store[key]
            assert type(value) is type(expected), (name, key)
            if torch.is_tensor(expected):
                assert (value.dtype, value.shape) == (expected.dtype, expected.shape), (name, key)


@pytest.mark.parametrize("case", ["typed-link-held-out", "typed-link-recent", "typed-link-one-node-type"])
def test_an_evaluation_has_each_seed_edge_once_with_its_label_and_negatives(served, case):
    (daemon, graphs), (_, seed_type, keys) = served, CASES[case]
    edge_type = BUYS if seed_type == "buys" else FOLLOWS
    edges, positives = graphs["typed"][edge_type], []
    with daemon.loader(case, mode="eval", split=keys.get("split", "train" if edge_type == BUYS else "all")) as loader:
        for batch in loader:
            data = batch.to_pyg()
            store, count = data[edge_type], data[edge_type].batch_size
            src, dst = (data[edge_type[2 * end]].n_id[store.edge_label_index[end]] for end in (0, 1))
            times = store.get("edge_label_time", torch.zeros_like(src))
            assert torch.equal(src, src[:count].repeat(3)) and torch.equal(times, times[:count].repeat(3))
            assert store.edge_label[count:].tolist() == [0] * (2 * count)
            positives += zip(*(column[:count].tolist() for column in (src, dst, store.edge_label, times)), strict=True)
    labels = edges.stars if "label_column" in keys else torch.ones_like(edges.row)
    times = edges.time if "temporal" in keys else torch.zeros_like(edges.row)
    is_seed = ~edges.is_train if keys.get("split") == "test" else edges.is_train
    expected = torch.stack([*edges.edge_index, labels, times], dim=1)[is_seed]
    assert sorted(positives) == sorted(map(tuple, expected.tolist()))


@pytest.mark.parametrize("replace", [False, True])
def test_weighted_draws_are_as_likely_as_pygs(pyg_samplers, tmp_path, serve, replace):
    """Each seed has one edge of each weight, from a sender of that weight's own."""
    weights, seeds = torch.tensor([1.0, 2, 3, 4, 10]), 20_000
    src, dst, weight = torch.arange(5).repeat(seeds), torch.arange(seeds).repeat_interleave(5), weights.repeat(seeds)
    support.write_table(tmp_path / "g" / "edges.parquet", src=src.numpy(), dst=dst.numpy(), weight=weight.numpy())
    keys = {"sampler": "weighted", "replace": replace, "fanouts": [2], "global_batch_size": seeds}
    with serve(support.write_stream(tmp_path / "s.yaml", names_weights={"g": 1}, **keys)).loader("s") as loader:
        ours = next(loader).to_pyg()
    torch.manual_seed(0)
    data = Data(edge_index=torch.stack([src, dst]), weight=weight, num_nodes=seeds)
    theirs = next(iter(NeighborLoader(data, [2], weight_attr="weight", replace=replace, batch_size=seeds)))

    def shares(batch):
        counts = Counter(batch.n_id[batch.edge_index[0]].tolist())
        return [counts[sender] / seeds for sender in range(5)]

    assert shares(ours) == pytest.approx(shares(theirs), abs=0.03)  # over 4 standard deviations
