"""What scripts do with graphfeed.pyg's loaders beyond taking batches, and what those leave behind."""

import copy
import gc
import multiprocessing
import os
import pickle
import shutil
import signal
import subprocess
import sys
import weakref

import numpy as np
import psutil
import pytest
import torch
from torch.utils.data import BatchSampler, DataLoader, DistributedSampler
from torch_geometric.data import Data, HeteroData
from torch_geometric.loader import ImbalancedSampler, PrefetchLoader, ZipLoader
from torch_geometric.sampler import BaseSampler

import graphfeed
import support
from graphfeed.pyg import LinkNeighborLoader, NeighborLoader, _served
from graphfeed.pyg._memory import ReusedMemory


def make_graph(nodes=200, features=4, seed=0):
    random = torch.Generator().manual_seed(seed)
    return Data(
        x=torch.randn(nodes, features, generator=random),
        y=torch.arange(nodes) % 3,
        edge_index=torch.randint(nodes, (2, 10 * nodes), generator=random),
    )


def ids(loader):
    return [(batch.input_id.tolist(), batch.n_id.tolist(), batch.e_id.tolist()) for batch in loader]


def own_daemon():
    return _served._by_process[os.getpid()]._daemon


def graph_folders():
    return {folder for folder in own_daemon().folder.glob("graph-*") if folder.is_dir()}


def test_torchs_random_seed_or_a_generator_decides_every_draw():
    def run(seed, draws_between=0, **arguments):
        torch.manual_seed(seed)
        loader = LinkNeighborLoader(make_graph(), [3], batch_size=256, shuffle=True, neg_sampling="binary", **arguments)
        return ids(batch for batch in loader if torch.rand(draws_between) is not None), ids(loader)

    first, second = run(1)
    assert run(1) == (first, second) and first != second and run(2)[0] != first
    assert run(1, draws_between=5)[0] == first
    assert run(1, generator=torch.Generator().manual_seed(3)) == run(2, generator=torch.Generator().manual_seed(3))


def test_it_is_a_dataloader_with_samplers_and_hints_about_workers():
    data = make_graph(nodes=10)

    def seeds(**arguments):
        loader = NeighborLoader(data, [2], **arguments)
        assert isinstance(loader, DataLoader) and str(loader) == "NeighborLoader()"
        found = [batch.n_id[: batch.batch_size].tolist() for batch in loader]
        assert len(loader) == len(iter(loader)) == len(found)
        return found

    assert seeds(batch_size=4) == [[0, 1, 2, 3], [4, 5, 6, 7], [8, 9]]
    assert seeds(batch_size=4, drop_last=True, input_nodes=[9, 8, 7, 6, 5]) == [[9, 8, 7, 6]]
    assert seeds(batch_sampler=BatchSampler([5, 5, 1], 2, False)) == [[5, 5], [1]]
    assert seeds(batch_sampler=[torch.tensor([3, 2]), np.array([1])]) == [[3, 2], [1]]
    assert seeds(batch_size=9, sampler=DistributedSampler(range(10), 2, 1, shuffle=False)) == [[1, 3, 5, 7, 9]]
    assert len(seeds(batch_size=5, sampler=ImbalancedSampler(data, num_samples=15))) == 3
    assert seeds(input_nodes=torch.zeros(10, dtype=torch.bool)) == []
    children = psutil.Process().children()
    hints = {"num_workers": 64, "persistent_workers": True, "prefetch_factor": 3, "pin_memory": True, "timeout": 9}
    assert seeds(batch_size=10, filter_per_worker=False, is_sorted=False, **hints) == [list(range(10))]
    assert psutil.Process().children() == children


def test_a_repeated_seed_keeps_both_rows_and_every_edge_is_one_of_the_graph():
    data = make_graph()
    batch = NeighborLoader(data, [-1, -1], input_nodes=[7, 7, 3])([0, 1, 2])
    assert batch.n_id[:3].tolist() == [7, 7, 3] and {0, 1, 2} <= set(batch.edge_index[1].tolist())
    assert torch.equal(batch.n_id[batch.edge_index], data.edge_index[:, batch.e_id])


def test_attributes_are_those_that_the_graph_has_when_the_batch_is_taken(tmp_path):
    data = make_graph(features=1000)
    loader = NeighborLoader(data, [5, 5], batch_size=20)
    batches = iter(loader)
    next(batches)
    data.x.numpy()[:] += 1
    batch = next(batches)
    assert torch.equal(batch.x, data.x[batch.n_id])

    del loader.data.y
    np.save(tmp_path / "table.npy", data.x.numpy())
    loader.data.table, loader.data.x = np.load(tmp_path / "table.npy", mmap_mode="r"), data.x.clone().requires_grad_()
    loader.data.learnt, loader.data.wide = torch.nn.Parameter(torch.ones(200)), torch.randn(900, 200).bfloat16().t()
    batch = next(batches)
    assert "y" not in batch and torch.equal(batch.table, batch.x) and torch.equal(batch.wide, data.wide[batch.n_id])
    (batch.x.sum() + batch.learnt.sum()).backward()
    assert data.x.grad[:, 0].nonzero().flatten().tolist() == sorted(batch.n_id.tolist())
    assert data.learnt.grad.sum() == batch.num_nodes


def test_memory_is_reused_only_once_nothing_refers_to_it():
    def slots():
        return {line.addr for line in psutil.Process().memory_maps(grouped=False) if "graphfeed-slot" in line.path}

    data, earlier_slots = make_graph(nodes=3000, features=64), slots()
    loader = NeighborLoader(data, [-1, -1], batch_size=60)
    kept = [
        (batch.x[5:].numpy(), batch.n_id[5:], batch.edge_index[:, 1:], batch.n_id.clone(), batch.e_id)
        for batch in loader
    ]
    assert len({batch.x.data_ptr() for batch in loader}) < 6 < len(kept)
    for x, later_nodes, edge_index, nodes, edges in kept:
        assert len(edges) > 4096 and torch.equal(later_nodes, nodes[5:])
        assert np.array_equal(x, data.x[later_nodes]) and torch.equal(nodes[edge_index], data.edge_index[:, edges[1:]])
    assert len(slots() - earlier_slots) < len(kept) and slots()


def test_memory_comes_back_without_python_code_that_could_swallow_an_interrupt():
    memory, values, calls = ReusedMemory(), torch.ones(300, 200), []
    kept = [memory.select(values, 0, torch.arange(300)) for _ in range(40)]
    blocks = [weakref.ref(loan.block) for loan in memory._open_loans.values()]
    gc.collect()
    sys.setprofile(lambda frame, event, _: event == "call" and calls.append(frame.f_code))
    del kept
    sys.setprofile(None)
    assert not calls and not memory._open_loans
    assert sum(block() is not None for block in blocks) == len(memory._spare) == 16


def test_loops_can_be_nested_zipped_abandoned_and_wrapped():
    loader = NeighborLoader(make_graph(), [-1], batch_size=25)
    expected = ids(loader)
    assert [ids([next(iter(loader))]) for _ in range(70)] == [expected[:1]] * 70
    for step, (one, other) in enumerate(zip(loader, loader, strict=True)):
        assert ids([one, other, loader(one.input_id)]) == [expected[step]] * 3
    assert ids(PrefetchLoader(loader, "cpu")) == expected
    assert ids(first for first, _ in ZipLoader([loader, loader], batch_size=25)) == expected


def test_transforms_and_a_subclasss_methods_are_called():
    def reverse(out):
        out.row, out.col = out.col, out.row
        return out

    def fail_on_first(batch):
        return 1 / int(batch.input_id[0]) and batch

    data = make_graph()
    batches = iter(NeighborLoader(data, [-1], transform=fail_on_first, transform_sampler_output=reverse))
    with pytest.raises(ZeroDivisionError):
        next(batches)
    batch = next(batches)
    assert torch.equal(batch.n_id[batch.edge_index], data.edge_index[:, batch.e_id].flip(0)) and batch.n_id[0] == 1

    class Shifted(NeighborLoader):
        def collate_fn(self, index):
            return super().collate_fn([at + 1 for at in index])

    assert next(iter(Shifted(data, [2]))).n_id[0] == 1


def test_a_loop_that_fails_in_sampling_does_not_pass_for_a_finished_one():
    batches = iter(NeighborLoader(make_graph(), [1], batch_sampler=[[0], [200], [1]]))
    assert next(batches).n_id[0] == 0
    with pytest.raises(IndexError):
        next(batches)
    with pytest.raises(RuntimeError, match="earlier error"):
        next(batches)


def test_a_samplers_settings_can_be_changed_between_loops():
    loader = NeighborLoader(make_graph(), [1], batch_size=200)
    assert next(iter(loader)).num_edges <= 200
    loader.node_sampler.num_neighbors = [-1]
    assert next(iter(loader)).num_edges == 2000
    assert loader.node_sampler.num_neighbors.values == [-1] and loader.node_sampler.num_neighbors.num_hops == 1


def test_loaders_share_a_structure_while_it_is_equal_and_it_goes_with_the_last():
    NeighborLoader(make_graph(seed=1), [1])
    data, before = make_graph(seed=2), graph_folders()
    loaders = [
        NeighborLoader(data, [-1], batch_size=200),
        NeighborLoader(copy.copy(data), [5, 5], disjoint=True),
        LinkNeighborLoader(data.clone(), [3], neg_sampling="triplet"),
    ]
    assert all(loader([0]).num_nodes for loader in loaders)
    (first,) = graph_folders() - before

    old_senders = data.edge_index[0].clone()
    data.edge_index.numpy()[0] = 0
    changed, unchanged = next(iter(NeighborLoader(data, [-1], batch_size=200))), next(iter(loaders[0]))
    assert not changed.edge_index[0].any() and torch.equal(unchanged.edge_index[0], old_senders[unchanged.e_id])
    del loaders
    gc.collect()
    assert not first.exists()


def test_more_types_than_the_daemon_takes_are_refused():
    with pytest.raises(NotImplementedError, match="`data` has 257 node or edge types"):
        NeighborLoader(HeteroData({f"type{index}": {"num_nodes": 1} for index in range(257)}), [1], "type0")


def test_a_loop_goes_on_through_a_crash_of_the_daemon():
    loader = NeighborLoader(make_graph(), [3, 3], batch_size=2)
    torch.manual_seed(0)
    expected = ids(loader)
    torch.manual_seed(0)
    batches = iter(loader)
    first = next(batches)
    own_daemon()._process.kill()
    assert ids([first, *batches]) == expected


def test_a_loader_works_when_pickled_and_in_a_forked_child():
    loader = NeighborLoader(make_graph(), [-1], batch_size=50)
    expected = ids(loader)
    assert ids(pickle.loads(pickle.dumps(loader))) == expected
    receiver, sender = multiprocessing.Pipe(duplex=False)
    child = multiprocessing.get_context("fork").Process(target=lambda: sender.send((ids(loader), own_daemon().folder)))
    child.start()
    assert receiver.poll(support.DEADLINE_S)
    found, folder = receiver.recv()
    child.join()
    assert found == expected == ids(loader)
    support.wait_until(lambda: not folder.exists(), "the child's folder to go")


@pytest.mark.filterwarnings("ignore")
def test_lightning_gives_a_loader_its_distributed_sampler():
    import lightning

    seen = []

    class Model(lightning.LightningModule):
        def validation_step(self, batch, _):
            seen.append((batch.input_id.tolist(), batch.edge_label.tolist(), batch.num_sampled_edges))

    @lightning.pytorch.strategies.ParallelStrategy.register
    class SecondOfTwo(lightning.pytorch.strategies.SingleDeviceStrategy):
        is_distributed = True
        parallel_devices = [torch.device("cpu")]
        distributed_sampler_kwargs = {"num_replicas": 2, "rank": 1}

    data = make_graph()
    arguments = {"edge_label": torch.arange(6), "input_id": torch.arange(6) * 10, "neg_sampling_ratio": 0.3}
    loader = LinkNeighborLoader(data, [0, 0], data.edge_index[:, :6], batch_size=3, **arguments)
    quiet = {"logger": False, "enable_progress_bar": False, "enable_checkpointing": False}
    lightning.Trainer(strategy=SecondOfTwo(), accelerator="cpu", **quiet).validate(Model(), loader, verbose=False)
    assert seen == [([10, 30, 50], [2, 4, 6, 0], [0, 0])]


def test_what_a_stream_file_would_refuse_is_sampled():
    """Mirror edges whose times differ, splits that overlap, labels of 0 and 1, and seeds that nothing leads to."""
    data, pairs = HeteroData(), torch.tensor([[0, 1, 2], [1, 2, 0]])
    data["user"].num_nodes = data["User"].num_nodes = data["lone"].num_nodes = 3
    data["user", "buys", "User"].update(
        {"edge_index": pairs, "time": torch.tensor([0.5, 1.5, 2.5]), "label": pairs[0] % 2}
    )
    data["User", "rev_buys", "user"].update({"edge_index": pairs.flip(0), "time": torch.tensor([9.0, 1.5, 0.0])})
    data["User", "rev_rev_buys", "user"].update({"edge_index": pairs.flip(0), "train_mask": pairs[0] > 0})
    arguments = {"time_attr": "time", "batch_size": 3}
    links = LinkNeighborLoader(data, [-1], ("user", "buys", "User"), edge_label_time=torch.full((3,), 1.5), **arguments)
    assert [sorted(store.e_id.tolist()) for store in next(iter(links)).edge_stores] == [[0, 1], [1, 2], [0, 1, 2]]
    assert next(iter(NeighborLoader(data, [-1], "lone", torch.zeros(3), **arguments))).num_edges == 0


def test_a_stream_file_gives_the_same_induced_subgraph_and_no_layers(tmp_path):
    data = make_graph()
    graphfeed.write_graph(data, tmp_path / "graph")
    keys = {"sources": [str(tmp_path / "graph")], "names": ["graph"], "layout": "induced", "fanouts": [-1]}
    with graphfeed.Loader.from_config(keys | {"mode": "eval", "global_batch_size": 3}) as loader:
        batch = next(loader)
    expected, found = NeighborLoader(data, [-1], subgraph_type="induced")([0, 1, 2]), batch.to_pyg()
    assert torch.equal(found.edge_index, expected.edge_index) and torch.equal(found.x, expected.x)
    assert found.num_nodes == expected.num_nodes and not {"num_sampled_nodes", "num_sampled_edges"} & set(found.keys())
    with pytest.raises(graphfeed.Error, match="`layout: induced` has no layers"):
        batch.to_dgl()


class OtherSampler(BaseSampler):
    sample_from_nodes = sample_from_edges = None


@pytest.mark.parametrize(
    ("changes", "arguments", "error", "words"),
    [
        ({}, {"neighbor_sampler": OtherSampler()}, NotImplementedError, "`neighbor_sampler`"),
        ({}, {"num_neighbors": [1] * 17}, NotImplementedError, "`num_neighbors` has 17 hops"),
        ({}, {"num_neighbors": [2_000_000], "replace": True}, NotImplementedError, "`num_neighbors` has 2000000"),
        ({}, {"batch_size": None}, NotImplementedError, "`batch_size=None`"),
        ({"adj": torch.eye(200)}, {}, NotImplementedError, "`adj`"),
        ({"adj_t": torch.eye(200).to_sparse()}, {}, NotImplementedError, "`adj_t` in torch.sparse_coo"),
        (
            {"t": torch.ones(200), "w": torch.ones(2000)},
            {"time_attr": "t", "weight_attr": "w", "temporal_strategy": "last"},
            NotImplementedError,
            "`weight_attr`",
        ),
        ({}, {"input_nodes": [3, 200]}, IndexError, "`input_nodes` have the node 200"),
        ({}, {"input_nodes": torch.tensor([1.5])}, TypeError, "`input_nodes` must have integers"),
        ({}, {"input_nodes": [[1, 2]]}, ValueError, "`input_nodes` must have one node for each seed"),
        ({"edge_index": torch.tensor([[2**32], [0]])}, {}, IndexError, "the edges have the node 4294967296"),
        ({}, {"temporal_strategy": "first"}, ValueError, "`temporal_strategy`"),
        ({}, {"time_attr": "t"}, ValueError, "`time_attr`: 't' is neither"),
        ({"t": torch.ones(2000)}, {"time_attr": "t"}, ValueError, "`input_time` is needed"),
        ({"t": torch.full((200,), torch.nan)}, {"time_attr": "t"}, ValueError, "must not be NaN"),
        ({"w": -torch.ones(2000)}, {"weight_attr": "w"}, ValueError, "not negative"),
        ({"w": torch.ones(3)}, {"weight_attr": "w"}, ValueError, "`weight_attr` must have 2000 values"),
        ({}, {"weight_attr": "w"}, KeyError, "`weight_attr`"),
    ],
)
def test_what_cannot_be_served_is_refused_by_name(changes, arguments, error, words):
    with pytest.raises(error, match=words):
        next(iter(NeighborLoader(make_graph().update(changes), **{"num_neighbors": [2]} | arguments)))


SCRIPT = """
import sys
sys.modules["pyg_lib"] = sys.modules["torch_sparse"] = None
import torch
from torch_geometric.data import Data
from graphfeed.pyg import NeighborLoader

data = Data(edge_index=torch.tensor([[1, 2], [0, 0]]), edge_time=torch.tensor([1, 2]), num_nodes=3)
print(NeighborLoader(data, [2], time_attr="edge_time", input_time=torch.ones(3))([0]).n_id.tolist(), flush=True)
sys.stdin.read()
"""


def test_it_needs_no_pyg_lib_and_leaves_nothing_on_disk_even_when_killed(tmp_path):
    folder = support.short_temp_folder()
    env = support.environment({"TMPDIR": folder, "GRAPHFEED_CACHE_DIR": tmp_path, "XDG_STATE_HOME": tmp_path})
    options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "env": env}
    with subprocess.Popen([sys.executable, "-W", "error::UserWarning:graphfeed", "-c", SCRIPT], **options) as script:
        assert script.stdout.readline() == "[0, 1]\n"
        assert list(folder.glob("graphfeed-*/graph-*/*.arrow")) and list(folder.glob("graphfeed-*/cache/*/*"))
        script.send_signal(signal.SIGKILL)
    support.wait_until(lambda: not list(folder.glob("graphfeed*")), "the daemon to remove its folder")
    assert not list(tmp_path.iterdir())
    shutil.rmtree(folder)
