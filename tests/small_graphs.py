"""Random data sets of small graphs, with every kind of attribute that PyG collates."""

import random

import numpy as np
import torch
from torch_geometric import EdgeIndex
from torch_geometric.data import Data, HeteroData, InMemoryDataset


class InMemory(InMemoryDataset):
    def __init__(self, graphs, transform=None):
        super().__init__(transform=transform)
        self.data, self.slices = self.collate(graphs)


class Molecule(Data):
    """A subclass that changes nothing about collating."""


def random_edges(senders, receivers, count):
    return torch.stack([torch.randint(senders, (count,)), torch.randint(receivers, (count,))])


def as_edge_index(pairs, senders, receivers):
    edges = EdgeIndex(pairs, sparse_size=random.choice([(senders, receivers), (senders, receivers), (senders, None)]))
    order = random.choice(["row", "row", "row", "col", None])
    return edges.sort_by(order).values if order and pairs.numel() else edges


# Each takes the numbers of nodes and of edges.
ATTRIBUTES = {
    "pos": lambda nodes, _: torch.randn(nodes, 3, dtype=torch.float64),
    "node_kind": lambda nodes, _: torch.randint(5, (nodes,), dtype=torch.uint8),
    "wide": lambda nodes, _: torch.randn(nodes, 4, 2).bfloat16(),
    "turned": lambda nodes, _: torch.randn(2, nodes).t(),
    "mask": lambda nodes, _: torch.rand(nodes) < 0.5,
    "edge_attr": lambda _, edges: torch.randn(edges, 2),
    "y": lambda *_: torch.tensor([[random.random(), float("nan")]]),
    "energy": lambda *_: torch.tensor(random.random()),
    "count": lambda *_: random.randrange(9),
    "ratio": lambda *_: random.choice([random.random(), 1]),
    "is_odd": lambda *_: random.random() < 0.5,
    "name": lambda *_: f"graph {random.randrange(99)}",
    "array": lambda nodes, _: np.arange(nodes),
    "words": lambda nodes, _: ["word"] * nodes,
    "face": lambda nodes, _: torch.randint(nodes, (3, random.randrange(3))),
    "ring_index": lambda nodes, _: torch.randint(nodes, (random.randrange(4),), dtype=torch.int32),
    "root_index": lambda nodes, _: random.randrange(nodes),
    "centre_index": lambda nodes, _: torch.tensor(random.randrange(nodes)),
    "cube_index": lambda nodes, _: torch.randint(nodes, (2, 2, random.randrange(3))),
    "float_index": lambda nodes, _: torch.randint(nodes, (2,)).float(),
    "batch": lambda nodes, _: torch.randint(3, (nodes,)),
    "part_batch": lambda *_: torch.randint(4, (2,)),
    "ptr": lambda nodes, _: torch.tensor([0, nodes]),
    "levels": lambda nodes, _: [torch.randn(nodes), torch.randn(2, 2)],
    "extras": lambda nodes, _: {"x": torch.randn(nodes), "hub_index": torch.randint(nodes, (1,)), "note": "text"},
}


def random_graphs(seed, is_typed):
    random.seed(seed)
    torch.manual_seed(seed)
    # A node type's attributes are all joined along their first dimension.
    names = random.sample(sorted(ATTRIBUTES.keys() - ({"face", "cube_index"} if is_typed else set())), seed % 8)
    counted_by = random.choice(["x", "x", "num_nodes"])
    edge_form = random.choice(["int64", "int64", "int32", "EdgeIndex"])
    least_edges = 2 if edge_form == "EdgeIndex" else 0  # PyG fails on a sorted `EdgeIndex` with fewer.
    graph_class = random.choice([Data, Data, Molecule])

    def fill_nodes(store, nodes, edges):
        store[counted_by] = torch.randn(nodes, 3) if counted_by == "x" else nodes
        for name in names:
            store[name] = ATTRIBUTES[name](nodes, edges)
        if is_typed:  # PyG cannot store a type that has nothing else.
            store["z"] = torch.randn(nodes)

    def edge_index(senders, receivers, edges):
        pairs = random_edges(senders, receivers, edges)
        return (
            as_edge_index(pairs, senders, receivers)
            if edge_form == "EdgeIndex"
            else pairs.to(getattr(torch, edge_form))
        )

    def plain():
        nodes, edges = random.randint(1, 5), random.randint(least_edges, 5)
        graph = graph_class(edge_index=edge_index(nodes, nodes, edges))
        fill_nodes(graph, nodes, edges)
        return graph

    def typed():
        graph, counts = HeteroData(y=torch.randn(1), title="text"), {name: random.randint(1, 4) for name in "ab"}
        for name, nodes in counts.items():
            fill_nodes(graph[name], nodes, 2)
        for sender, receiver in ("ab", "ba", "aa"):
            edges, store = random.randint(least_edges, 4), graph[sender, "to", receiver]
            store.edge_index = edge_index(counts[sender], counts[receiver], edges)
            store.edge_attr = torch.randn(edges, 2)
            store.edge_label_index = random_edges(counts[sender], counts[receiver], 1)
        return graph

    return [(typed if is_typed else plain)() for _ in range(random.choice([1, 7, 12, 12]))]


def molecules(count=12, seed=0):
    torch.manual_seed(seed)
    sizes = torch.randint(2, 7, (count,)).tolist()
    return [
        Data(x=torch.randn(nodes, 3), edge_index=random_edges(nodes, nodes, 2 * nodes), y=torch.tensor([number]))
        for number, nodes in enumerate(sizes)
    ]


def assert_same(found, expected, path="batch"):
    """Down to classes, dtypes, the order of keys, and what PyG notes for taking a batch apart."""
    assert type(found) is type(expected), path
    if isinstance(expected, Data | HeteroData):
        assert [store._key for store in found.stores] == [store._key for store in expected.stores], path
        for one, other in zip(found.stores, expected.stores, strict=True):
            assert one._parent() is found, path
            notes = [
                {key: vars(store)[key] for key in sorted(vars(store).keys() - {"_parent"})} for store in (one, other)
            ]
            assert_same(*notes, f"{path}[{other._key}]")
    elif isinstance(expected, dict):
        assert list(found) == list(expected), path
        for key in expected:
            assert_same(found[key], expected[key], f"{path}.{key}")
    elif isinstance(expected, list | tuple):
        assert len(found) == len(expected), path
        for at, pair in enumerate(zip(found, expected, strict=True)):
            assert_same(*pair, f"{path}[{at}]")
    elif isinstance(expected, EdgeIndex):
        for fact in ("_data", "_sparse_size", "_sort_order", "_is_undirected", "_cat_metadata"):
            assert_same(getattr(found, fact), getattr(expected, fact), f"{path}.{fact}")
    elif isinstance(expected, torch.Tensor):
        forms = [(side.dtype, side.shape, side.layout, side.requires_grad) for side in (found, expected)]
        assert forms[0] == forms[1], path
        assert repr(found.to_dense().tolist()) == repr(expected.to_dense().tolist()), path  # So NaN equals NaN.
    else:
        assert np.array_equal(found, expected), path
