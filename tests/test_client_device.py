"""`device=` and `resident_features=` give what the plain loader gives."""

import contextlib
import ctypes
import gc
import itertools
import os
import pickle
from types import SimpleNamespace

import pytest
import torch

import graphfeed
import support
from client_support import MIX, STREAMS, expected_column
from graphfeed import _device

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="NOT TESTED: the CUDA path needs a GPU")


class LateCopier(_device.Copier):
    """Acts as a GPU may: it reads the slot only when something waits for the copy."""

    def __init__(self):
        super().__init__(torch.device("cpu"))
        self.queued = []
        self.begun = 0

    def copy(self, tensor):
        # By address, as the hardware does, so that this does not itself keep the slot.
        target = torch.zeros_like(tensor)
        self.queued.append((target, tensor.data_ptr()))
        return target

    def mark(self):
        event, self.queued = self.queued, []
        self.begun += 1
        return event

    def wait(self, event):
        while event:
            target, address = event.pop()
            ctypes.memmove(target.data_ptr(), address, target.nbytes)


class CudaCalls:
    """Stands for `torch.cuda` in a new thread, and notes each call with the GPU that was current."""

    def __init__(self):
        self.current_gpu = 0
        self.calls = []
        self.trainers_steps = 0

    def note(self, name, argument=None):
        self.calls.append(SimpleNamespace(name=name, argument=argument, gpu=self.current_gpu))
        return 0

    def arguments_of(self, name):
        return [call.argument for call in self.calls if call.name == name]

    @contextlib.contextmanager
    def device(self, device):
        before, self.current_gpu = self.current_gpu, device.index
        yield
        self.current_gpu = before

    @contextlib.contextmanager
    def stream(self, stream):
        yield
        self.note("set_stream")

    def Stream(self, device, name="side"):
        def record_event(event):
            self.note("record_event")
            steps = self.trainers_steps
            event.synchronize = lambda: self.note(f"wait for {name}", steps)
            return event

        return SimpleNamespace(record_event=record_event, wait_event=lambda event: None)

    def current_stream(self, device):
        return self.Stream(device, "trainer")

    def Event(self, blocking):
        return SimpleNamespace()

    def cudart(self):
        return SimpleNamespace(
            cudaHostRegister=lambda address, size_bytes, flags: self.note("register", address),
            cudaHostUnregister=lambda address: self.note("unregister", address),
        )


def assert_same(batch, expected, device="cpu"):
    assert (batch.step, batch.counts, batch.state) == (expected.step, expected.counts, expected.state)
    for found, wanted in zip(batch.to_pyg().stores, expected.to_pyg().stores, strict=True):
        assert set(found) == set(wanted)
        for key, value in wanted.items():
            if torch.is_tensor(value):
                assert found[key].device.type == device
                assert (found[key].dtype, found[key].shape) == (value.dtype, value.shape)
                assert found[key].tolist() == value.tolist(), key
            else:
                assert found[key] == value
    assert [hop.indices.tolist() for hop in batch.hops] == [hop.indices.tolist() for hop in expected.hops]


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_gpu)])
def test_every_kind_of_stream_arrives_the_same_on_each_route(daemon, device):
    for stream in STREAMS:
        with (
            daemon.loader(stream) as plain,
            daemon.loader(stream, device=device) as copied,
            daemon.loader(stream, device=device, resident_features=True) as resident,
        ):
            for expected, batch, gathered in itertools.islice(zip(plain, copied, resident, strict=True), 4):
                assert_same(batch, expected, device)
                assert batch.frame == expected.frame
                assert_same(gathered, expected, device)
                if stream != "odd":  # torch cannot unpickle its own uint64.
                    assert_same(pickle.loads(pickle.dumps(gathered)), expected, device)
                assert not any(nodes.nodes for nodes in graphfeed.Batch.decode(gathered.frame).node_types.values())


def test_a_slot_is_kept_until_its_copy_has_ended(daemon, monkeypatch):
    copier = LateCopier()
    monkeypatch.setattr(_device, "copier_for", lambda device: copier)
    with daemon.loader("mix", device="late") as loader, daemon.loader("mix") as plain:
        kept = list(itertools.islice(loader, 100))
        support.wait_until(lambda: kept.append(next(loader)) or copier.begun == len(kept) + 1, "a copy made ahead")
        loader.close()
        for batch in kept:
            assert_same(batch, next(plain))


def test_cuda_is_called_on_the_loaders_gpu_and_the_trainer_stays_one_step_ahead(daemon, monkeypatch):
    cuda = CudaCalls()
    for name in ("device", "stream", "Stream", "current_stream", "Event", "cudart"):
        monkeypatch.setattr(torch.cuda, name, getattr(cuda, name))
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.Tensor, "record_stream", lambda tensor, stream: None)
    monkeypatch.setattr(_device.CudaCopier, "copy", lambda copier, tensor: tensor.clone())
    with daemon.loader("finite", device="cuda:1") as loader:
        for _ in loader:
            cuda.trainers_steps += 1
    gc.collect()
    assert {call.gpu for call in cuda.calls} == {1}
    assert cuda.arguments_of("wait for trainer") == list(range(11))
    assert sorted(cuda.arguments_of("unregister")) == sorted(cuda.arguments_of("register")) != []


@needs_gpu
def test_a_trainer_that_queues_steps_faster_than_they_run_holds_few_batches(daemon):
    def memory_blocks():  # Those that wait for `record_stream` count too.
        return torch.cuda.memory_stats()["active.all.current"]

    matrix = torch.zeros(8192, 8192, device="cuda")
    product = matrix @ matrix
    blocks_before, most_blocks = memory_blocks(), 0
    with daemon.loader("mix", device="cuda") as loader:
        for batch in itertools.islice(loader, 100):
            most_blocks = max(most_blocks, memory_blocks())
            torch.mm(matrix, matrix, out=product)
            blocks_of_a_batch = len({tensor.untyped_storage().data_ptr() for tensor in batch._columns.tensors.values()})
    assert most_blocks - blocks_before <= 4 * blocks_of_a_batch


IN_DGL = """
import sys
from unittest import mock
import torch
import graphfeed

for stream in ("blocks", "typed"):
    expected = next(graphfeed.Loader(stream, socket=sys.argv[1])).to_dgl()
    batch = next(graphfeed.Loader(stream, socket=sys.argv[1], device="cpu"))
    with mock.patch.object(torch.Tensor, "item", side_effect=AssertionError("this would wait for a GPU")):
        blocks = batch.to_dgl()
    for block, wanted in zip(blocks, expected, strict=True):
        assert str(block) == str(wanted)
        for name in block.etypes:
            assert torch.stack(block.edges(etype=name)).equal(torch.stack(wanted.edges(etype=name)))
"""


def test_to_dgl_reads_nothing_back_from_the_device(daemon, tmp_path):
    support.require(python := os.environ.get("GRAPHFEED_DGL_PYTHON"), "an interpreter that has DGL")
    support.run_command(python, "-c", IN_DGL, daemon.socket, env={"DGLBACKEND": "pytorch", "DGLDEFAULTDIR": tmp_path})


def test_running_out_of_device_memory_skips_no_batch(daemon, monkeypatch):
    def refuse(self, tensor):
        raise torch.cuda.OutOfMemoryError

    with daemon.loader("finite", device="cpu") as loader:
        seen = [next(loader).step]
        with monkeypatch.context() as patch, pytest.raises(torch.cuda.OutOfMemoryError):
            patch.setattr(_device.Copier, "copy", refuse)
            seen.extend(batch.step for batch in loader)
        assert seen + [batch.step for batch in loader] == list(range(12))


def test_the_batch_copied_ahead_is_not_counted_and_a_seek_drops_it(daemon):
    with daemon.loader("finite", device="cpu") as loader, daemon.loader("finite") as plain:
        expected = list(plain)
        for step in (0, 7, 2, 10):
            loader.seek(step)
            assert_same(next(loader), expected[step])
            assert loader.state_dict() == expected[step].state
        assert [batch.step for batch in loader] == [11]


def test_resident_tables_follow_edits_and_restarts(serve, tmp_path):
    tables = {name: support.write_random_graph(tmp_path / name, seed=seed) for seed, name in enumerate("abc")}
    support.write_stream(tmp_path / "mix.yaml", **MIX)
    own = serve(tmp_path)

    def take_checked():
        batch = next(loader)
        assert batch.nodes["feat"].tolist() == expected_column(tables, batch, "feat").tolist()
        batch.nodes["feat"].zero_()  # Must not reach the table.
        return batch

    with own.loader("mix", resident_features=True) as loader:
        take_checked()
        support.write_stream(tmp_path / "mix.yaml", **MIX | {"sources": ["c", "a"], "names": ["c", "a"]})
        support.wait_until(lambda: take_checked().sources == ["c", "a"], "the edit")
        own.restart()
        assert all(take_checked().sources == ["c", "a"] for _ in range(30))


@pytest.mark.parametrize(
    ("stacked_bytes", "further_calls"), [(1 << 20, 0), (20_000, 40), (0, 14 * 2)], ids=["all", "some", "none"]
)
def test_a_further_graph_costs_resident_features_at_most_a_call_for_each_column(
    serve, tmp_path, monkeypatch, stacked_bytes, further_calls
):
    class Calls(torch.overrides.TorchFunctionMode):
        count = 0

        def __torch_function__(self, function, types, args=(), kwargs=None):
            self.count += function.__name__ != "dim"  # torch asks that itself.
            return function(*args, **kwargs or {})

    for index in range(16):
        support.write_random_graph(tmp_path / f"g{index}", nodes=200 - index, seed=index)
    for graph_count, source_count in [(2, 2), (2, 64), (16, 64)]:
        support.write_stream(
            tmp_path / f"streams/{graph_count}-{source_count}.yaml",
            sources=[tmp_path / f"g{index % graph_count}" for index in range(source_count)],
            names=[f"s{index}" for index in range(source_count)],
            schedule=[{"schedule_type": "const", "weights": [1] * source_count}],
            concat_sources=[index % 3 > 0 for index in range(source_count)],
            global_batch_size=128,
            total_steps=3,
        )
    own = serve(tmp_path / "streams")

    def counted(*arguments):
        with Calls() as calls:
            columns = gather(*arguments)
        counts.append(calls.count)
        return columns

    monkeypatch.setattr("graphfeed._resident._MAX_STACKED_BYTES", stacked_bytes)
    counts, gather = [], _device.ResidentTables.gather
    monkeypatch.setattr(_device.ResidentTables, "gather", counted)

    def calls_of_a_batch(stream):
        with own.loader(stream) as plain, own.loader(stream, resident_features=True) as resident:
            for expected in plain:
                assert_same(next(resident), expected)
        return counts[-1]

    assert calls_of_a_batch("2-64") == calls_of_a_batch("2-2")
    assert calls_of_a_batch("16-64") - calls_of_a_batch("2-64") <= further_calls


def test_a_rank_with_no_seeds_has_the_columns_of_its_steps_source(serve, tmp_path):
    for name, width in {"a": 3, "b": 16}.items():
        support.write_random_graph(tmp_path / name, features=width)
    support.write_stream(tmp_path / "mix.yaml", names_weights={"a": 1, "b": 1}, level="batch", global_batch_size=1)
    own = serve(tmp_path)
    with (
        own.loader("mix", rank=0, world_size=2, run="r", resident_features=True) as resident,
        own.loader("mix", rank=0, world_size=2, run="p") as plain,
    ):
        pairs = [(next(resident), next(plain)) for _ in range(20)]
    assert {expected.nodes["feat"].shape for _, expected in pairs} >= {(0, 3), (0, 16)}
    for batch, expected in pairs:
        assert_same(batch, expected)


def test_batches_are_fit_for_training_though_one_was_taken_in_inference_mode(daemon):
    with daemon.loader("mix", device="cpu") as loader, torch.inference_mode():
        assert not next(loader).nodes["feat"].is_inference()
