"""graphfeed.pyg.DataLoader gives the very batches of PyG's."""

import copy
import multiprocessing
import pickle
import random
import warnings

import pytest
import torch
import torch_geometric.loader as pyg
from torch.utils.data import ConcatDataset, DistributedSampler, IterableDataset, Subset, get_worker_info
from torch_geometric import Index
from torch_geometric.data import Batch, Data, Dataset, TemporalData

from graphfeed.pyg import DataLoader
from small_graphs import ATTRIBUTES, InMemory, assert_same, molecules, random_graphs

# So each test that expects no warning also proves that PyG's own code did not make the batches.
pytestmark = [pytest.mark.filterwarnings("error:graphfeed"), pytest.mark.filterwarnings("ignore:This DataLoader")]


def two_epochs(loader_class, dataset, **arguments):
    torch.manual_seed(5)
    loader = loader_class(dataset, **arguments)
    return len(loader), list(loader), list(loader), torch.rand(1)


def compare(dataset, **arguments):
    """Ours goes first, since PyG's fills the data set's cache."""
    found, expected = (two_epochs(loader_class, dataset, **arguments) for loader_class in (DataLoader, pyg.DataLoader))
    assert_same(found, expected)
    return found[1], expected[1]


def some_cached(graphs):
    dataset = InMemory(graphs)
    list(dataset[::3]), dataset[0], dataset[-1]
    return dataset


def all_cached(graphs):
    dataset = InMemory(graphs)
    list(dataset)
    return dataset


HOLDERS = {
    "list": list,
    "stored": InMemory,
    "some cached": some_cached,
    "all cached": all_cached,
    "selected": lambda graphs: InMemory(graphs).shuffle()[:0.8].index_select([0, -1, 0]),
    "subsets": lambda graphs: Subset(Subset(InMemory(graphs), torch.randperm(len(graphs))), [-1, 0, 0]),
    "subset of a tuple": lambda graphs: Subset(tuple(graphs), range(0, len(graphs), 2)),
}


@pytest.mark.parametrize("is_typed", [False, True], ids=["plain", "typed"])
@pytest.mark.parametrize("holder", HOLDERS)
def test_random_data_sets_give_pygs_batches(holder, is_typed):
    first_seed = 100 * list(HOLDERS).index(holder)
    for seed in range(first_seed, first_seed + (8 if is_typed else 30)):
        dataset = HOLDERS[holder](random_graphs(seed, is_typed))
        names = [*ATTRIBUTES, "x", "edge_index", "num_nodes"]
        arguments = {"follow_batch": random.sample(names, 9), "exclude_keys": random.sample(names, 4)}
        found, expected = compare(dataset, batch_size=random.randint(1, 9), shuffle=True, **arguments)
        if not is_typed and not {"root_index", "centre_index"} & set(expected[0].keys()):
            assert_same(found[0].to_data_list(), expected[0].to_data_list())


@pytest.mark.parametrize("holder", [list, InMemory])
def test_a_typed_batch_comes_apart_and_survives_pickling(holder):
    graphs = [graph.to_heterogeneous(torch.arange(graph.num_nodes) % 1) for graph in molecules()]
    (found, *_), (expected, *_) = compare(holder(graphs), batch_size=5)
    assert_same(pickle.loads(pickle.dumps(found))[3], expected[3])
    assert_same(found[1:3], expected[1:3])


def test_large_batches_keep_their_values_while_memory_is_reused():
    graphs = [graph.update({"x": torch.randn(graph.num_nodes, 4096)}) for graph in molecules()]
    loader = DataLoader(InMemory(graphs), batch_size=4)
    kept = next(iter(loader))
    for _ in range(3):
        assert torch.equal(torch.cat([batch.x for batch in loader]), torch.cat([graph.x for graph in graphs]))
    assert torch.equal(kept.x, torch.cat([graph.x for graph in graphs[:4]]))


@pytest.mark.parametrize(
    "arguments",
    [
        {"batch_size": 5, "drop_last": True, "shuffle": True},
        {"batch_size": 5, "shuffle": True, "num_workers": 1},
        {"batch_size": 5, "shuffle": True, "num_workers": 1, "persistent_workers": True, "prefetch_factor": 1},
        {"batch_size": 2, "sampler": DistributedSampler(range(12), num_replicas=3, rank=1)},
        {"batch_sampler": [[3, 1], torch.tensor([0, 0, -1])]},
        {"batch_size": 4, "collate_fn": print},
    ],
    ids=str,
)
def test_torchs_arguments_mean_the_same(arguments):
    compare(InMemory(molecules()), **arguments)


def test_a_generator_decides_the_order_and_no_worker_starts():
    def orders(loader_class, **arguments):
        loader = loader_class(molecules(), 5, True, generator=torch.Generator().manual_seed(1), **arguments)
        return [(batch.y.tolist(), multiprocessing.active_children()) for _ in range(2) for batch in loader]

    assert orders(DataLoader, num_workers=4, pin_memory=True) == orders(pyg.DataLoader)
    assert isinstance(DataLoader([]), pyg.DataLoader) and list(DataLoader([])) == []


def test_lightning_gives_it_a_distributed_sampler():
    import lightning

    seen = []

    class Model(lightning.LightningModule):
        def validation_step(self, batch, _):
            seen.append((batch.y.tolist(), "x_batch" in batch))

    @lightning.pytorch.strategies.ParallelStrategy.register
    class SecondOfTwo(lightning.pytorch.strategies.SingleDeviceStrategy):
        is_distributed = True
        parallel_devices = [torch.device("cpu")]
        distributed_sampler_kwargs = {"num_replicas": 2, "rank": 1}

    quiet = {"logger": False, "enable_progress_bar": False, "enable_checkpointing": False}
    loader = DataLoader(InMemory(molecules()), batch_size=4, follow_batch=["x"])
    lightning.Trainer(strategy=SecondOfTwo(), accelerator="cpu", **quiet).validate(Model(), loader, verbose=False)
    assert seen == [([1, 3, 5, 7], True), ([9, 11], True)]


def test_changes_to_a_list_show_in_the_next_batch():
    graphs = molecules()
    batches = iter(DataLoader(graphs, batch_size=4, num_workers=2))
    next(batches).x.zero_()
    graphs[4].x.numpy()[:] = 7
    graphs[5].y = torch.tensor([0.5])
    graphs[6] = molecules(seed=1)[0]
    graphs[7].num_nodes = 20
    assert_same(next(batches), Batch.from_data_list(graphs[4:8]))
    assert graphs[0].x.any()


def replace_labels(dataset):
    dataset._data.y = dataset._data.y + 100


def replace_storage(dataset):
    dataset.data, dataset.slices = dataset.collate(molecules(seed=1))


def edit_cached_graph(dataset):
    dataset[5]
    dataset._data_list[5].y = torch.tensor([-1])


def grow_cached_graph(dataset):
    dataset[5], dataset[6]
    dataset._data_list[6].num_nodes = 20


def replace_cache(dataset):
    dataset._data_list = molecules(seed=2)


def reorder(dataset):
    dataset._indices = range(11, -1, -1)


def edit_through_a_graph(dataset):
    dataset[5].x.mul_(2)


@pytest.mark.parametrize("holder", [InMemory, some_cached, all_cached])
@pytest.mark.parametrize(
    "change",
    [
        replace_labels,
        replace_storage,
        edit_cached_graph,
        grow_cached_graph,
        replace_cache,
        reorder,
        edit_through_a_graph,
    ],
)
def test_a_batch_has_what_the_data_set_gives_at_that_moment(holder, change):
    dataset = holder(molecules())
    loader = DataLoader(dataset, batch_size=4)
    before = list(loader)
    batches = iter(loader)
    next(batches)
    change(dataset)
    cache = copy.copy(dataset._data_list)
    found = list(batches)
    assert dataset._data_list == cache
    assert_same(found, [Batch.from_data_list([dataset[at] for at in range(first, first + 4)]) for first in (4, 8)])
    if (holder, change) != (all_cached, replace_labels):  # There the data set itself goes on giving the old ones.
        with pytest.raises(AssertionError):
            assert_same(found, before[1:])


@pytest.mark.parametrize("holder", [list, InMemory])
def test_gradients_reach_the_data_set(holder):
    scale = torch.ones(3, requires_grad=True)
    graphs = [graph.update({"x": graph.x * scale}) for graph in molecules()]
    (batch, *_), _ = compare(holder(graphs), batch_size=12)
    batch.x.sum().backward()
    torch.testing.assert_close(scale.grad, batch.x.sum(0))


class Pair(Data):
    def __inc__(self, key, value, *args, **kwargs):
        return 100 if key == "y" else super().__inc__(key, value, *args, **kwargs)


class Stacked(Data):
    def __cat_dim__(self, key, value, *args, **kwargs):
        return None if key == "y" else super().__cat_dim__(key, value, *args, **kwargs)


class OwnGet(InMemory):
    def get(self, number):
        return super().get(number).update({"number": number})


class Lazy(Dataset):
    def len(self):
        return 5

    def get(self, number):
        return Data(x=torch.ones(number + 1, 1))


class Streamed(IterableDataset):
    def __len__(self):
        return 12

    def __iter__(self):
        return (Data(x=torch.ones(number + 1, 1)) for number in range(12))


def jitter(graph):
    return graph.update({"x": graph.x + torch.rand(1), "is_from_worker": get_worker_info() is not None})


def each_with(**makers):
    return [graph.update({name: make(graph) for name, make in makers.items()}) for graph in molecules()]


def adjacency(graph):
    return torch.eye(graph.num_nodes).to_sparse()


SLOW = {
    "has a `transform`": lambda: InMemory(molecules(), jitter),
    "Pair has its own `__inc__`": lambda: [Pair(**graph.to_dict()) for graph in molecules()],
    "Stacked has its own `__cat_dim__`": lambda: InMemory([Stacked(**graph.to_dict()) for graph in molecules()]),
    "OwnGet has its own `get`": lambda: OwnGet(molecules()),
    "Lazy is neither": Lazy,
    "ConcatDataset is neither": lambda: ConcatDataset([molecules(), InMemory(molecules())]),
    "iterable": Streamed,
    "class tuple": lambda: [(graph, 0.5, {"name": "text"}) for graph in molecules()],
    "class Tensor": lambda: list(torch.eye(7)),
    "class DataBatch": lambda: [Batch.from_data_list(molecules(2))] * 6,
    "several classes": lambda: [*molecules(), Pair(**molecules()[0].to_dict())],
    "`adj` is not a plain dense": lambda: each_with(adj=adjacency),
    "`ring_index` is not a plain dense": lambda: each_with(ring_index=lambda _: Index([0, 1])),
    "`is_index` is named as an index": lambda: each_with(is_index=lambda _: torch.tensor([True])),
    "`batch_norm` is named as a `batch`": lambda: each_with(batch_norm=lambda _: torch.rand(2)),
    "neither `num_nodes`": lambda: InMemory([Data(edge_index=graph.edge_index) for graph in molecules()]),
}


@pytest.mark.filterwarnings("ignore:Unable to accurately infer")
@pytest.mark.parametrize("reason", SLOW)
def test_other_data_sets_give_pygs_batches_and_say_once_why_they_are_slower(reason):
    with warnings.catch_warnings(record=True) as caught:
        warnings.filterwarnings("always", "graphfeed")
        compare(SLOW[reason](), batch_size=5)
    (ours,) = [warning for warning in caught if "graphfeed" in str(warning.message)]
    assert reason in str(ours.message) and ours.filename == __file__


def test_items_that_are_no_graphs_to_it_are_left_to_pyg():
    events = [TemporalData(src=torch.tensor([0]), dst=torch.tensor([1]), t=torch.tensor([at])) for at in range(3)]
    with pytest.warns(UserWarning, match="class TemporalData"):
        (batch,) = DataLoader(events, batch_size=3)
    assert batch.src.tolist() == Batch.from_data_list(events).src.tolist() == [0, 2, 4]


def test_a_slow_data_set_gets_its_workers():
    with pytest.warns(UserWarning, match="transform"):
        found, _ = compare(InMemory(molecules(), jitter), batch_size=5, shuffle=True, num_workers=2)
    assert all(batch.is_from_worker.all() for batch in found)


def test_a_transform_that_is_set_during_a_loop_is_used():
    dataset = InMemory(molecules())
    batches = iter(DataLoader(dataset, batch_size=4))
    assert "is_from_worker" not in next(batches)
    dataset.transform = jitter
    with pytest.warns(UserWarning, match="transform"):
        assert "is_from_worker" in next(batches)


@pytest.mark.parametrize(
    ("name", "value", "error"), [("y", None, KeyError), ("x", torch.ones(2, 9), RuntimeError), ("y", "text", Exception)]
)
def test_graphs_that_do_not_fit_together_raise_pygs_error_and_the_loop_goes_on(name, value, error):
    graphs = molecules()
    graphs[2][name] = value
    with pytest.raises(error) as expected:
        next(iter(pyg.DataLoader(graphs, batch_size=4)))
    batches = iter(DataLoader(graphs, batch_size=4))
    with pytest.raises(expected.type) as found:
        next(batches)
    assert str(found.value) == str(expected.value)
    assert next(batches).y.tolist() == [4, 5, 6, 7]
