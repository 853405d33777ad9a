"""Where ranks are and when they take edits, with all of them in this process."""

import contextlib
import sys
import types

import pytest
import torch

import graphfeed
from graphfeed import _group
from mixes import close_all, digest, has_weights, runs_of, take_until_weights

BEFORE, AFTER = {"a": 1, "b": 1}, {"a": 1, "b": 3}


@pytest.mark.parametrize("local_world_size", [None, 1, 2, 3, 9])
def test_hosts_with_uneven_numbers_of_ranks_take_no_edit_by_themselves(serve, mix, local_world_size):
    mix(BEFORE)
    hosts = [serve(mix.folder), serve(mix.folder)]
    options = {"world_size": 3, "run": "job", "local_world_size": local_world_size}
    loaders = [hosts[rank // 2].loader("mix", rank=rank, **options) for rank in range(3)]
    mix(AFTER)
    for host, joined in zip(hosts, (2, 1), strict=True):
        assert f"waiting for loader.sync(): only {joined} of its 3 loaders" in host.command("reload").stdout
    assert all(has_weights(next(loader), BEFORE) for loader in loaders for _ in range(30))
    close_all(loaders)


def test_an_edit_waits_for_the_last_rank_whatever_each_says_of_its_host(serve, mix):
    mix(BEFORE)
    daemon = serve(mix.folder)
    options = {"world_size": 3, "run": "job"}
    loaders = [daemon.loader("mix", rank=rank, local_world_size=3 - rank, **options) for rank in range(2)]
    mix(AFTER)
    daemon.command("reload")
    assert all(has_weights(next(loaders[0]), BEFORE) for _ in range(30))
    with pytest.warns(UserWarning, match="an edit is waiting.*init_process_group"):
        assert loaders[0].sync() is False
    loaders.append(daemon.loader("mix", rank=2, local_world_size=1, **options))
    assert len({take_until_weights(loader, AFTER).step for loader in loaders}) == 1
    assert [loader.sync() for loader in loaders] == [False] * 3
    close_all(loaders)


def test_replicas_get_the_same_batches_through_an_edit_and_a_crash(serve, mix):
    mix(BEFORE)
    daemon = serve(mix.folder)
    options = {"world_size": 2, "replicas": 2, "run": "job"}
    loaders = [daemon.loader("mix", rank=rank, **options) for rank in (0, 0, 1)]
    frames = [[digest(next(loader)) for _ in range(count)] for loader, count in zip(loaders, (1, 20, 5), strict=True)]
    mix(AFTER)
    assert "only 3 of its 4 loaders" in daemon.command("reload").stdout
    with pytest.raises(graphfeed.RunError, match="rank 0 is already connected 2 times"):
        daemon.loader("mix", rank=0, **options)
    with pytest.raises(graphfeed.RunError, match="`replicas` 1, but the other ranks have 2"):
        daemon.loader("mix", rank=1, world_size=2, run="job")
    daemon.restart()
    loaders, frames = [*loaders, daemon.loader("mix", rank=1, **options)], [*frames, []]
    for loader, own in zip(loaders, frames, strict=True):
        loader.seek(len(own))  # It reconnects even if it has batches left from before the crash.
    switch = daemon.wait_for_event("run_switched")["step"]
    for loader, own in zip(loaders, frames, strict=True):
        own.extend(digest(next(loader)) for _ in range(switch + 5 - len(own)))
    assert frames[0] == frames[1] != frames[2] == frames[3]
    assert has_weights(next(loaders[0]), AFTER)
    assert [rank["rank"] for rank in runs_of(daemon)[0]["ranks"]] == [0, 0, 1, 1]
    assert "4 loaders here, of 2 ranks with 2 each" in daemon.command("status").stdout
    close_all(loaders)


def test_replicas_divide_the_launchers_processes(daemon, monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "4")
    monkeypatch.setenv("RANK", "3")
    with daemon.loader("mix", rank=1, replicas=2) as loader:
        assert next(loader).num_seeds == 8
    with pytest.raises(ValueError, match="`replicas` is 2; pass `rank`"):
        daemon.loader("mix", replicas=2)
    with pytest.raises(ValueError, match="pass `world_size`"):
        daemon.loader("mix", rank=0, replicas=3)


@pytest.mark.parametrize(
    ("variables", "is_refused"),
    [
        ({"SLURM_PROCID": 1, "SLURM_NTASKS": 2, "SLURM_STEP_NUM_TASKS": 2}, True),
        ({"PMI_RANK": 0, "PMI_SIZE": 2}, True),
        ({"LOCAL_RANK": 1, "WORLD_SIZE": 2}, True),
        ({"SLURM_PROCID": 0, "SLURM_NTASKS": 8}, False),
        ({"SLURM_STEP_NUM_TASKS": 2, "OMPI_COMM_WORLD_SIZE": 1}, False),
        ({"SLURM_STEP_NUM_TASKS": 2, "RANK": 0, "WORLD_SIZE": 1}, False),
    ],
    ids=["srun", "MPICH", "Lightning's child", "sbatch", "one task of mpirun under Slurm", "torchrun under srun"],
)
def test_several_tasks_with_no_process_group_must_say_what_they_are(daemon, monkeypatch, variables, is_refused):
    for name, value in variables.items():
        monkeypatch.setenv(name, str(value))
    with daemon.loader("mix") as loader, daemon.loader("mix", world_size=1) as alone:
        assert loader.info["stream"] == "mix" and next(alone).num_seeds == 16
        with pytest.raises(graphfeed.RunError, match="`world_size=1`") if is_refused else contextlib.nullcontext():
            assert next(iter(loader)).num_seeds == 16


@pytest.mark.parametrize(
    ("backends", "bound", "loaders", "current", "chosen"),
    [
        (["cuda"], None, None, 0, 2),
        (["cuda"], None, None, 1, 1),
        (["cuda"], None, torch.device("cuda:3"), 0, torch.device("cuda:3")),
        (["cuda"], torch.device("cuda:1"), torch.device("cuda:3"), 0, torch.device("cuda:1")),
        (["cpu", "cuda"], None, None, 0, None),
    ],
    ids=["the model's", "set_device", "the loader's", "the group's", "gloo"],
)
def test_sync_over_nccl_uses_the_ranks_own_gpu(monkeypatch, backends, bound, loaders, current, chosen):
    """CUDA is a stand-in here, with the model on the third of four GPUs."""
    cuda = types.SimpleNamespace(
        is_available=lambda: True,
        current_device=lambda: current,
        device_count=lambda: 4,
        memory_reserved=[0, 0, 1 << 30, 0].__getitem__,
        device=contextlib.nullcontext,
    )
    monkeypatch.setattr(sys.modules["torch"], "cuda", cuda)
    group = types.SimpleNamespace(_device_types=list(map(torch.device, backends)), bound_device_id=bound)
    with _group._on_own_gpu(group, loaders) as device:
        assert device == chosen
