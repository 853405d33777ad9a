"""Random small graphs and arguments for PyG's loaders, and batches in a form in which order plays no part."""

import copy
import random
import warnings

import numpy as np
import torch
import torch_geometric.loader
from torch_geometric import EdgeIndex
from torch_geometric.data import Data, HeteroData
from torch_geometric.sampler import NumNeighbors

import graphfeed.pyg

EDGE_TYPES = [
    ("user", "buys", "item"),
    ("item", "rev_buys", "user"),
    ("user", "follows", "user"),
    ("item", "to", "shop"),
    ("shop", "to", "item"),
    ("user", "views", "item"),
]
BY_NODE = {"x", "y", "table", "train_mask", "born", "n_id", "batch"}
BY_EDGE = {"edge_attr", "edge_label_of_graph", "edge_time", "edge_weight", "e_id"}
POSITIONS = {"edge_label_index", "src_index", "dst_pos_index", "dst_neg_index"}


def random_graph(seed, is_hetero, times=None):
    """With parallel edges, self loops, lone nodes, empty types, equal times and weights of 0."""
    choose = random.Random(seed)
    torch.manual_seed(seed)
    data = HeteroData() if is_hetero else Data()
    counts = {name: choose.randint(5, 12) for name in (["user", "item", "shop"] if is_hetero else [None])}
    for name, count in counts.items():
        nodes = data[name] if is_hetero else data
        nodes.x, nodes.y = torch.randn(count, 3).half(), torch.randint(4, (count,))
        nodes.table, nodes.train_mask = np.arange(2.0 * count).reshape(count, 2), torch.rand(count) < 0.5
        if times == "born" and (name != "shop" or choose.random() < 0.5):
            nodes.born = torch.randint(-3, 3, (count,))
    # pyg-lib takes no int32 with both types and times.
    dtype = choose.choice([torch.int64] if is_hetero and times else [torch.int64, torch.int64, torch.int32])
    # pyg-lib 0.4 reads out of bounds for seeds of a type that sends and never receives, so there is none.
    for index, name in enumerate(EDGE_TYPES[: choose.randint(2, 6)] if is_hetero else [None]):
        edges, count = data[name] if is_hetero else data, choose.choice([13, 20, 40] + [0] * (index > 0))
        ends = [torch.randint(counts[name and name[end]], (count,)) for end in (0, -1)]
        edges.edge_index = choose.choice([torch.clone, torch.clone, EdgeIndex])(torch.stack(ends).to(dtype))
        edges.edge_attr, edges.edge_label_of_graph = torch.randn(count, 2), torch.randint(2, (count,))
        if index == 0 or choose.random() < 0.7:
            edges.edge_weight = torch.rand(count) * (torch.rand(count) < 0.7)
            if times == "edge_time":
                edges.edge_time = torch.randint(-3, 3, (count,))
    data.title, data.scale = "a graph", torch.tensor(2.0)
    return data


def random_arguments(seed, data, is_link, times):
    """They leave no neighbour to chance."""
    choose, is_hetero = random.Random(seed), isinstance(data, HeteroData)
    torch.manual_seed(seed)
    arguments = {"time_attr": times, "disjoint": choose.random() < 0.4, "replace": choose.random() < 0.3}
    arguments["subgraph_type"] = choose.choice(["directional", "directional", "bidirectional"])
    arguments["temporal_strategy"] = choose.choice(["uniform", "last"])
    if not times and choose.random() < 0.3:
        arguments["weight_attr"] = "edge_weight"
    counts = [-1, -1, -1, 0] + [40] * (not arguments["replace"])
    hop_count = choose.choice([0, 1, 2, 2, 3])

    def fanouts(store):
        has_times = times in store or (times == "born" and times in data[store._key[0]]) if is_hetero else times
        takes_newest = has_times and arguments["temporal_strategy"] == "last" and not arguments["replace"]
        return [choose.choice([1, 2] if takes_newest else counts) for _ in range(hop_count)]

    if is_hetero:
        by_type = {name: fanouts(data[name]) for name in data.edge_types}
        with_default = NumNeighbors(dict(list(by_type.items())[1:]), default=[-1] * hop_count)
        arguments["num_neighbors"] = choose.choice([by_type, by_type, with_default, [-1] * hop_count])
    else:
        arguments["num_neighbors"] = fanouts(data)
    seeds = random_links if is_link else random_nodes
    return arguments | seeds(choose, data, times) | {"batch_size": choose.randint(1, 6)}


def random_nodes(choose, data, times):
    name = choose.choice(data.node_types) if isinstance(data, HeteroData) else None
    store = data[name] if name else data
    order = torch.randperm(store.num_nodes)[:5]
    nodes = choose.choice([None, store.y != store.y[0], order, order.int(), order.tolist()])
    arguments = {"input_nodes": (name, nodes) if name else nodes}
    if times and (times not in store or times == "edge_time" or choose.random() < 0.5):
        arguments["input_time"] = torch.randint(-4, 4, (store.num_nodes,))
    return arguments


def random_links(choose, data, times):
    name = choose.choice([*data.edge_types, ("shop", "new", "user")]) if isinstance(data, HeteroData) else None
    counts = [data[name[end]].num_nodes if name else data.num_nodes for end in (0, -1)]
    pairs = torch.stack([torch.randint(count, (9,)) for count in counts])
    if name in (None, EDGE_TYPES[0]) and choose.random() < 0.3:
        pairs = None
    count = 9 if pairs is not None else (data[name] if name else data).num_edges
    arguments = {"edge_label_index": (name, pairs) if name else pairs}
    if times:
        arguments["edge_label_time"] = torch.randint(-4, 4, (count,))
    weights = (
        {"src_weight": torch.rand(counts[0]), "dst_weight": torch.rand(counts[1])} if choose.random() < 0.3 else {}
    )
    mode = choose.choice([None, "ratio", "binary", "triplet", "triplet"])
    if mode == "ratio":
        arguments["neg_sampling_ratio"] = choose.choice([0.5, 1.0, 1.5])
    elif mode:
        amount = choose.choice([1, 2, 3] + [0.4] * (mode == "binary"))
        arguments["neg_sampling"] = {"mode": mode, "amount": amount, **weights}
    if mode != "triplet":
        arguments["edge_label"] = choose.choice([None, torch.randint(3, (count,)), torch.rand(count, 2)])
    return arguments


def both_loaders(data, is_link=False, **arguments):
    """PyG's and graphfeed's."""
    name = "LinkNeighborLoader" if is_link else "NeighborLoader"
    theirs = getattr(torch_geometric.loader, name)(with_plain_edges(data), **arguments)
    return theirs, getattr(graphfeed.pyg, name)(data, **arguments)


def with_plain_edges(data):
    """pyg-lib cannot read a `HeteroData` that has an `EdgeIndex`."""
    if isinstance(data, HeteroData):
        data = copy.copy(data)
        for store in data.edge_stores:
            store.edge_index = torch.tensor(store.edge_index.tolist(), dtype=store.edge_index.dtype)
    return data


def with_first_joining_edges(batch, data):
    """A bidirectional pair has the id and attributes of whichever of its edges an unstable sort leaves last."""
    if isinstance(batch, HeteroData) or batch.num_edges == 0:
        return batch
    pairs = [set(pair) for pair in data.edge_index.t().tolist()]
    joined = [set(pair) for pair in batch.n_id[batch.edge_index.long()].t().tolist()]
    assert joined == [pairs[edge] for edge in batch.e_id]
    first = torch.tensor([pairs.index(pair) for pair in joined])
    for key in BY_EDGE & set(data.keys()):
        assert torch.equal(batch[key], data[key][batch.e_id])
        batch[key] = data[key][first]
    batch.e_id = first.to(batch.e_id.dtype)
    return batch


def call(loader, index, seed):
    """Both libraries draw their negatives first, so one seed gives both the same."""
    torch.manual_seed(seed)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Cannot convert to bidirectional")
        return loader(index)


def stores_of(batch):
    if isinstance(batch, HeteroData):
        return dict(batch.node_items()), dict(batch.edge_items())
    return {None: batch.stores[0]}, {(None, None): batch.stores[0]}


def seed_counts(node_stores, edge_stores):
    counts = {name: store.get("batch_size", 0) for name, store in node_stores.items()}
    indexes = [(name, store[key]) for name, store in node_stores.items() for key in POSITIONS & set(store)]
    for name, store in edge_stores.items():
        indexes += zip((name[0], name[-1]), store.get("edge_label_index", ()), strict=False)
    for name, positions in indexes:
        counts[name] = max(counts[name], int(positions.max()) + 1)
    return counts


def seed_of_each_node(node_stores, edge_stores, counts):
    """In a disjoint batch, the one seed that each node is connected to."""
    seeds = {(name, at): (name or "", at) for name, count in counts.items() for at in range(count)}
    pairs = [
        ((name[0], sender), (name[-1], receiver))
        for name, store in edge_stores.items()
        if "edge_index" in store
        for sender, receiver in store.edge_index.t().tolist()
    ]
    while found := {one: seeds[other] for one, other in pairs if one not in seeds and other in seeds}:
        seeds |= found
    return seeds


def canonical(batch):
    """Every field with its type and dtype. Seeds keep their places, and the other nodes and the edges are sorted."""
    node_stores, edge_stores = stores_of(batch)
    counts = seed_counts(node_stores, edge_stores)
    is_disjoint = any("batch" in store for store in node_stores.values())
    seeds = seed_of_each_node(node_stores, edge_stores, counts) if is_disjoint else None
    node_orders, edge_orders, edge_indexes = {}, {}, {}
    for name, store in node_stores.items():
        keys = [(seeds and seeds[name, at], node) for at, node in enumerate(store.n_id.tolist())]
        others = sorted(range(counts[name], len(keys)), key=keys.__getitem__)
        node_orders[name] = torch.tensor([*range(counts[name]), *others], dtype=torch.int64)
    for name, store in edge_stores.items():
        if "edge_index" in store:
            ends = [node_orders[name[end]].argsort()[store.edge_index[end].long()] for end in (0, -1)]
            keys = torch.stack(ends + ([store.e_id] if "e_id" in store else [])).t().tolist()
            edge_orders[name] = torch.tensor(sorted(range(len(keys)), key=keys.__getitem__), dtype=torch.int64)
            edge_indexes[name] = torch.stack(ends)[:, edge_orders[name]].to(store.edge_index.dtype)

    def described(store, key, value):
        name, kind = store._key, type(value)
        if key in BY_NODE:
            value = value[node_orders[name]]
        elif key in BY_EDGE and len(value):
            value = value[edge_orders[name or (None, None)]]
        elif key == "edge_index":
            value = edge_indexes[name or (None, None)]
        return (kind, value.dtype, value.shape, value.tolist()) if torch.is_tensor(value) else (kind, value)

    fields = {(store._key, key): described(store, key, value) for store in batch.stores for key, value in store.items()}
    return fields | {"class": type(batch), "types": [store._key for store in batch.stores]}


def assert_same(theirs, ours, context=None):
    theirs, ours = canonical(theirs), canonical(ours)
    assert theirs.keys() == ours.keys(), context
    for key in theirs:
        assert ours[key] == theirs[key], (key, context)
