"""graphfeed.pyg's batches beside those of PyG's own loaders, given the same arguments."""

import importlib.util
import itertools
from collections import Counter

import pytest
import torch
import torch_geometric.loader
from torch_geometric.data import Data, HeteroData
from torch_geometric.sampler import NeighborSampler
from torch_geometric.testing import MyFeatureStore, MyGraphStore
from torch_geometric.transforms import ToSparseTensor

import graphfeed.pyg
import support
from pyg_cases import (
    assert_same,
    both_loaders,
    call,
    random_arguments,
    random_graph,
    with_first_joining_edges,
    with_plain_edges,
)

pytestmark = pytest.mark.usefixtures("pyg_samplers")

GRAPHS_AND_TASKS = list(itertools.product(["plain", "typed"], ["nodes", "links"]))
KINDS = [(*pair, times) for pair in GRAPHS_AND_TASKS for times in (None, "born", "edge_time")]


@pytest.mark.parametrize("seeds", [range(6), pytest.param(range(6, 80), marks=pytest.mark.long)], ids=["few", "many"])
@pytest.mark.parametrize(("graph", "task", "times"), KINDS)
def test_batches_are_equal_where_nothing_is_left_to_chance(graph, task, times, seeds):
    edge_count = 0
    for seed in (1000 * KINDS.index((graph, task, times)) + seed for seed in seeds):
        data = random_graph(seed, graph == "typed", times)
        arguments = random_arguments(seed, data, task == "links", times)
        theirs, ours = both_loaders(data, task == "links", **arguments)
        assert len(ours) == len(theirs)
        for index in itertools.islice(theirs.batch_sampler, 3):
            batches = [call(loader, index, seed) for loader in (theirs, ours)]
            if arguments["subgraph_type"] == "bidirectional":
                batches = [with_first_joining_edges(batch, data) for batch in batches]
            assert_same(*batches, (seed, arguments))
            edge_count += batches[0].num_edges
    assert edge_count > 0


@pytest.mark.parametrize("is_link", [False, True])
def test_one_random_seed_shuffles_as_it_does_in_pyg(is_link):
    epochs = []
    for loader in both_loaders(random_graph(1, False), is_link, num_neighbors=[-1, -1], batch_size=4, shuffle=True):
        torch.manual_seed(5)
        epochs.append(list(loader))
    assert len(epochs[0]) > 1
    for theirs, ours in zip(*epochs, strict=True):
        assert_same(theirs, ours)


def with_induced_edges(data):
    """PyG needs torch-sparse for this, so here it is worked out from the nodes that its sampler finds."""

    def induce(senders, receivers, edge_index):
        places = [{node: at for at, node in enumerate(nodes.tolist())} for nodes in (senders, receivers)]
        pairs = enumerate(edge_index.t().tolist())
        kept = [(places[0][a], places[1][b], edge) for edge, (a, b) in pairs if a in places[0] and b in places[1]]
        row, col, edge = torch.tensor(kept, dtype=torch.int64).reshape(-1, 3).t()
        return row.to(edge_index.dtype), col.to(edge_index.dtype), edge

    def transform(out):
        out.num_sampled_nodes = out.num_sampled_edges = None
        if isinstance(data, Data):
            out.row, out.col, out.edge = induce(out.node, out.node, data.edge_index)
            out.edge = transform.places[out.edge]
        for name in data.edge_types if isinstance(data, HeteroData) else []:
            out.row[name], out.col[name], edges = induce(out.node[name[0]], out.node[name[2]], data[name].edge_index)
            out.edge[name] = transform.places[name][edges]
        return out

    return transform


def induced_cases(graph, task):
    for seed in range(4):
        data = random_graph(seed, graph == "typed")
        arguments = random_arguments(seed + 50, data, task == "links", None)
        yield data, arguments | {"disjoint": False, "replace": False, "weight_attr": None, "subgraph_type": "induced"}


@pytest.mark.parametrize(("graph", "task"), GRAPHS_AND_TASKS)
def test_an_induced_subgraph_has_every_edge_among_the_nodes_that_pyg_finds(graph, task):
    name = "LinkNeighborLoader" if task == "links" else "NeighborLoader"
    for data, arguments in induced_cases(graph, task):
        ours, transform = getattr(graphfeed.pyg, name)(data, **arguments), with_induced_edges(data)
        arguments |= {"subgraph_type": "directional", "transform_sampler_output": transform}
        theirs = getattr(torch_geometric.loader, name)(with_plain_edges(data), **arguments)
        order = (theirs.link_sampler if task == "links" else theirs.node_sampler).edge_permutation
        transform.places = {key: own.argsort() for key, own in order.items()} if graph == "typed" else order.argsort()
        assert_same(call(theirs, [0, 1], 0), call(ours, [0, 1], 0), arguments)


def test_disjoint_induced_subgraphs_have_the_nodes_and_numbers_of_directional_ones():
    """PyG refuses these. With a ratio of a half, the two ends of a pair differ in their `batch`."""
    data, found = random_graph(5, True), []
    arguments = {"edge_label_index": ("user", "buys", "item"), "disjoint": True, "neg_sampling_ratio": 0.5}
    for module, kind in [(torch_geometric.loader, "directional"), (graphfeed.pyg, "induced")]:
        loader = module.LinkNeighborLoader(with_plain_edges(data), [-1] * 3, subgraph_type=kind, **arguments)
        batch = call(loader, [0, 1, 2, 3], 0)
        found.append([sorted(zip(it.batch.tolist(), it.n_id.tolist(), strict=True)) for it in batch.node_stores])
    assert found[0] == found[1]


@pytest.mark.long
@pytest.mark.parametrize(("graph", "task"), GRAPHS_AND_TASKS)
def test_induced_subgraphs_and_sparse_tensors_are_those_of_torch_sparse(graph, task):
    support.require(importlib.util.find_spec("torch_sparse"), "torch-sparse")
    for data, arguments in induced_cases(graph, task):
        for store in data.edge_stores:
            store.edge_index = torch.stack(list(store.edge_index)).long()
        if task == "nodes":
            arguments["input_nodes"] = "user" if graph == "typed" else None
        theirs, ours = both_loaders(data, task == "links", **arguments)
        assert_same(call(theirs, [0, 1], 0), call(ours, [0, 1], 0), arguments)

    data = ToSparseTensor()(with_plain_edges(random_graph(0, graph == "typed")))
    seeds = "user" if graph == "typed" else None
    theirs, ours = (it([0, 1]) for it in both_loaders(data, num_neighbors=[-1, -1], input_nodes=seeds))
    assert entries(theirs) == entries(ours) != []


def entries(batch):
    """Of each `adj_t`, in the graph's own numbers."""
    found = []
    for store in batch.edge_stores:
        senders, receivers = (batch[store._key[end]].n_id if store._key else batch.n_id for end in (0, -1))
        matrix = store.adj_t.to_dense()
        assert matrix.shape == (len(receivers), len(senders))
        found += [(store._key, int(receivers[a]), int(senders[b]), float(matrix[a, b])) for a, b in matrix.nonzero()]
    return sorted(found)


@pytest.mark.filterwarnings("ignore:Sparse CSR")
def test_torchs_own_sparse_tensor_gives_the_edges_that_edge_index_does():
    data = random_graph(3, False).coalesce()
    data = Data(edge_index=data.edge_index.long(), edge_weight=torch.rand(data.num_edges) + 1, num_nodes=data.num_nodes)
    to_sparse = ToSparseTensor(layout=torch.sparse_csr)
    theirs = torch_geometric.loader.NeighborLoader(data, [-1, -1], transform=to_sparse)([2, 0])
    ours = graphfeed.pyg.NeighborLoader(to_sparse(data), [-1, -1])([2, 0])
    assert ours.adj_t.layout == torch.sparse_csr and entries(ours) == entries(theirs) != []


# Node 0 has the senders 1 to 5, of which 1 comes twice.
STAR = Data(
    edge_index=torch.tensor([[3, 1, 5, 1, 2, 4], [0, 0, 0, 0, 0, 0]]),
    edge_weight=torch.tensor([4.0, 1.0, 0.0, 2.0, 1.0, 0.0]),
    edge_time=torch.tensor([5, 7, 5, 9, 1, 5]),
    num_nodes=7,
)
DRAWS = 1500
AT_SEVEN = {"time_attr": "edge_time", "input_time": torch.full((DRAWS,), 7)}


def assert_alike(theirs, ours):
    """Two samples of one distribution pass a chi-squared test, which about one pair in 100,000 would fail."""
    assert ours.total() == theirs.total() and len(theirs) > 1
    outcomes = theirs.keys() | ours.keys()
    statistic = sum((theirs[it] - ours[it]) ** 2 / (theirs[it] + ours[it]) for it in outcomes)
    assert statistic < len(outcomes) + 6 * (2 * len(outcomes)) ** 0.5 + 6, (theirs, ours)


@pytest.mark.parametrize(
    ("fanout", "arguments"),
    [
        (2, {}),
        (2, {"replace": True}),
        (2, {"weight_attr": "edge_weight"}),
        (2, {"weight_attr": "edge_weight", "replace": True}),
        (2, AT_SEVEN),
        (2, AT_SEVEN | {"replace": True}),
        (3, AT_SEVEN | {"replace": True, "temporal_strategy": "last"}),
    ],
    ids=lambda value: "-".join(value) if isinstance(value, dict) else None,
)
def test_neighbours_have_the_distribution_that_they_have_in_pyg(fanout, arguments):
    torch.manual_seed(0)
    seeds = {"input_nodes": torch.zeros(DRAWS, dtype=torch.int64), "disjoint": True, "batch_size": 100}
    samples = []
    for loader in both_loaders(STAR, num_neighbors=[fanout], **seeds, **arguments):
        # Both list edges by receiver.
        picks = torch.cat([batch.e_id.view(-1, fanout).sort().values for batch in loader])
        samples.append(Counter(map(tuple, picks.tolist())))
    assert_alike(*samples)


def test_edges_of_weight_0_fill_a_fanout_last():
    loader = graphfeed.pyg.NeighborLoader(STAR, [5], weight_attr="edge_weight")
    assert {frozenset(call(loader, [0], seed).e_id.tolist()) - {0, 1, 3, 4} for seed in range(20)} == {
        frozenset([2]),
        frozenset([5]),
    }


@pytest.mark.parametrize("mode", ["binary", "triplet"])
@pytest.mark.parametrize("extra", ["none", "weights", "times"])
def test_a_loops_negatives_have_the_distribution_that_they_have_in_pyg(mode, extra):
    torch.manual_seed(0)
    data, negatives = Data(edge_index=STAR.edge_index, born=torch.arange(7), num_nodes=7), {"mode": mode, "amount": 2}
    arguments = {"edge_label_index": torch.zeros(2, DRAWS, dtype=torch.int64), "batch_size": 100}
    if extra == "weights":
        negatives |= {"src_weight": torch.arange(7.0), "dst_weight": torch.arange(7.0).flip(0) ** 2}
    if extra == "times":
        arguments |= {"time_attr": "born", "edge_label_time": torch.full((DRAWS,), 3)}
    samples = []
    for loader in both_loaders(data, True, num_neighbors=[1], neg_sampling=negatives, **arguments):
        pairs = [it.n_id[it.dst_neg_index if mode == "triplet" else it.edge_label_index[:, 100:].t()] for it in loader]
        samples.append(Counter(map(tuple, torch.cat(pairs).tolist())))
    assert_alike(*samples)


@pytest.mark.parametrize(
    ("data", "is_link", "arguments"),
    [
        (Data(x=torch.randn(4, 2)), False, {"num_neighbors": [3, 3]}),
        (Data(num_nodes=4), True, {"num_neighbors": [], "edge_label_index": torch.tensor([[0, 3], [3, 1]])}),
        (Data(edge_index=torch.empty(2, 0, dtype=torch.int64), num_nodes=2), False, {"num_neighbors": [2]}),
        (HeteroData(a={"num_nodes": 3}, b={"num_nodes": 0}), False, {"num_neighbors": [2], "input_nodes": "a"}),
        (
            HeteroData(a={"num_nodes": 3}, b={"num_nodes": 1}),
            True,
            {
                "num_neighbors": [],
                "edge_label_index": (("a", "b"), torch.tensor([[0, 2], [0, 0]])),
                "neg_sampling": "triplet",
                "disjoint": True,
            },
        ),
        (
            Data(edge_index=STAR.edge_index, n_id=torch.arange(7) * 10, e_id=torch.arange(6) + 50, num_nodes=7),
            False,
            {"num_neighbors": [2_000_000], "input_nodes": [0, 6], "input_id": torch.tensor([70, 71])},
        ),
        (
            HeteroData(
                {
                    "a": {"num_nodes": 7},
                    "b": {"num_nodes": 7, "born": torch.arange(7)},
                    ("a", "b"): {"edge_index": STAR.edge_index},
                }
            ),
            False,
            {"num_neighbors": [-1], "input_nodes": "b", "time_attr": "born"},
        ),
    ],
    ids=["no edges", "no hops", "empty", "no edge types", "one destination", "own ids", "no sender has a time"],
)
def test_so_are_those_of_odd_graphs(data, is_link, arguments):
    assert_same(*(call(loader, [0, 1], 0) for loader in both_loaders(data, is_link, **arguments)))


@pytest.mark.parametrize(
    "seeds",
    [
        {"input_nodes": (torch.arange(7) % 3 == 0).nonzero()},
        {"input_nodes": torch.Tensor([6, 0])},
        {"edge_label_index": torch.Tensor([[6, 2], [0, 1]])},
    ],
    ids=["column", "floats", "pairs of floats"],
)
def test_seeds_may_have_the_loose_forms_that_pyg_takes(seeds):
    loaders = both_loaders(STAR, "edge_label_index" in seeds, num_neighbors=[-1], batch_size=3, **seeds)
    assert_same(*(next(iter(loader)) for loader in loaders))


def test_no_seeds_give_an_empty_batch():
    assert_same(*(loader([]) for loader in both_loaders(STAR, num_neighbors=[2])))


@pytest.mark.parametrize("is_hetero", [False, True])
def test_pygs_own_sampler_stands_for_its_graph_and_settings(is_hetero):
    data = random_graph(2, is_hetero, "edge_time")
    sampler = NeighborSampler(with_plain_edges(data), [-1, -1], time_attr="edge_time")
    arguments = {"input_nodes": "item" if is_hetero else None, "time_attr": "edge_time", "input_time": torch.arange(3)}
    assert_same(*(it([0, 2]) for it in both_loaders(data, num_neighbors=[1], neighbor_sampler=sampler, **arguments)))


def test_a_feature_store_and_a_graph_store_are_read():
    data, features, graph = random_graph(4, True), MyFeatureStore(), MyGraphStore()
    for name, nodes in data.node_items():
        features.put_tensor(nodes.x, group_name=name, attr_name="x", index=None)
    for name, edges in data.edge_items():
        ends = tuple(torch.stack(list(edges.edge_index)).long())
        graph.put_edge_index(ends, edge_type=name, layout="coo", size=edges.size())
    loaders = both_loaders((features, graph), num_neighbors=[-1, -1], input_nodes="item", batch_size=3)
    for theirs, ours in zip(*loaders, strict=True):
        assert_same(theirs, ours)
