"""A loader that comes back gets the very same batches or an error, and an undo always gets a run going again."""

import shutil

import numpy as np
import pytest

import graphfeed
import mixes
import support
from mixes import close_all, digest, ranks, runs_of, take_until_weights

BEFORE, AFTER = {"a": 1, "b": 1}, {"a": 1, "b": 3}


def lose_state(daemon):
    daemon.kill()
    shutil.rmtree(daemon.state_dir)
    daemon.start()


def take_many(loader):
    """More than it may have prefetched."""
    return [digest(next(loader)) for _ in range(30)]


@pytest.mark.parametrize("steps", [0, 3])
@pytest.mark.parametrize("change", ["weights", "fanouts", "data"])
def test_without_the_state_folder_a_changed_stream_is_an_error(serve, small_graphs, tmp_path, change, steps):
    graphs = shutil.copytree(small_graphs, tmp_path / "graphs")
    support.write_stream(tmp_path / "mix.yaml", **mixes.keys(graphs, BEFORE))
    daemon = serve(tmp_path)
    with daemon.loader("mix") as loader, daemon.loader("mix") as twin:
        expected = take_many(twin)
        found = [digest(next(loader)) for _ in range(steps)]
        daemon.kill()
        if change == "data":
            support.write_table(graphs / "a/edges.parquet", src=np.arange(50), dst=np.arange(50))
        changes = {"fanouts": [1]} if change == "fanouts" else {}
        support.write_stream(
            tmp_path / "mix.yaml", **mixes.keys(graphs, AFTER if change == "weights" else BEFORE, **changes)
        )
        shutil.rmtree(daemon.state_dir)
        daemon.start()
        for _ in range(2):
            with pytest.raises(graphfeed.RunError, match="lost its record"):
                found.extend(map(digest, loader))
        assert found == expected[: len(found)] and loader.state_dict()["step"] == len(found)


def test_ranks_that_are_past_the_last_edit_go_on_and_one_that_is_not_is_told(serve, mix):
    mix(BEFORE)
    daemon = serve(mix.folder)
    loaders = first, second, late = ranks(daemon, "mix", 3, "job", global_batch_size=3)
    take_many(first)
    mix(AFTER)
    daemon.command("reload")
    step = take_until_weights(first, AFTER).step
    take_until_weights(second, AFTER)
    plans = [next(first).plan for _ in range(30)]
    lose_state(daemon)
    with pytest.warns(UserWarning, match="no record of run"):
        assert [next(second).plan for _ in range(30)] == plans
    with pytest.raises(graphfeed.RunError, match="lost its record"):
        take_many(late)
    with pytest.raises(graphfeed.LimitError, match="no longer has"):
        second.seek(step - 1)
    close_all(loaders)


@pytest.mark.parametrize("has_joined", [True, False])
@pytest.mark.parametrize("is_first_back", [True, False])
@pytest.mark.parametrize("change", ["edit", "edit while down", "data"])
def test_a_rank_that_had_taken_no_batch_agrees_with_the_others(
    serve, small_graphs, tmp_path, change, is_first_back, has_joined
):
    def join(rank):
        return daemon.loader("mix", rank=rank, world_size=2, run="job")

    graphs = shutil.copytree(small_graphs, tmp_path / "graphs")
    support.write_stream(tmp_path / "mix.yaml", **mixes.keys(graphs, BEFORE))
    daemon = serve(tmp_path)
    busy, idle = join(0), join(1) if has_joined else None
    plans = [next(busy).plan for _ in range(7)]
    if change == "edit while down":
        daemon.kill()
    if change == "data":
        support.write_table(graphs / "a/edges.parquet", src=np.arange(50), dst=np.arange(50))
    else:
        support.write_stream(tmp_path / "mix.yaml", **mixes.keys(graphs, AFTER))
    if change == "edit":
        daemon.command("reload")
    daemon.restart()
    if not is_first_back:
        plans += [next(busy).plan for _ in range(42)]
    idle = idle or join(1)
    found = [next(idle).plan for _ in range(49)]
    assert found == plans + [next(busy).plan for _ in range(49 - len(plans))]
    close_all([busy, idle])


def test_so_does_one_that_was_welcomed_before_an_edit_of_step_0(serve, mix):
    mix(BEFORE)
    daemon = serve(mix.folder)
    with daemon.loader("mix", rank=1, world_size=2, run="job") as idle:
        mix({"c": 1, "a": 1})
        daemon.command("reload")
        with daemon.loader("mix", rank=0, world_size=2, run="job") as busy:
            expected = [(batch.plan, batch.state) for batch in (next(busy) for _ in range(49))]
            daemon.restart()
            assert [(batch.plan, batch.state) for batch in (next(idle) for _ in range(49))] == expected


@pytest.fixture
def cramped(serve, tmp_path):
    """A daemon, and a function that edits the weights. Every frame of `wide` is too large, and a rare one of `hub`."""
    feat = np.zeros((3000, 512), np.float32)
    ring = {"src": np.arange(3000), "dst": np.roll(np.arange(3000), 1)}
    others = np.arange(100, 3000)
    graphs = {"ring": ring, "hub": {"src": others, "dst": np.full(2900, 1)}}
    graphs["wide"] = {"src": np.tile(others, 100), "dst": np.repeat(np.arange(100), 2900)}
    for name, edges in graphs.items():
        split = ["train"] * 100 + ["test"] * 2900
        support.write_table(tmp_path / name / "nodes.parquet", id=np.arange(3000), feat=feat, split=split)
        support.write_table(tmp_path / name / "edges.parquet", **edges)

    def save(weights):
        keys = {"names_weights": weights, "global_batch_size": 2, "fanouts": [-1], "level": "batch"}
        support.write_stream(tmp_path / "streams/mix.yaml", data_root=tmp_path, **keys)

    save({"ring": 1})
    (tmp_path / "daemon.yaml").write_text("shared_memory_limit: 8MiB\n")
    daemon = serve(tmp_path / "streams", "--config", tmp_path / "daemon.yaml")

    def edit(weights):
        save(weights)
        daemon.command("reload", check=False)

    return daemon, edit


def test_an_edit_whose_frames_are_too_large_is_not_taken(cramped):
    daemon, edit = cramped
    with daemon.loader("mix") as loader:
        next(loader)
        edit({"ring": 9, "wide": 1})
        assert "shared_memory_limit" in runs_of(daemon)[0]["edit"]
        with pytest.warns(UserWarning, match="its batches would be over"):
            assert [next(loader).sources for _ in range(50)] == [["ring"]] * 50


@pytest.mark.parametrize("restarts", [False, True])
def test_an_undo_reaches_a_step_that_was_too_large(cramped, restarts):
    daemon, edit = cramped
    with daemon.loader("mix") as loader:
        next(loader)
        edit({"hub": 1})
        for _ in range(2):
            with pytest.raises(graphfeed.LimitError):
                for _ in range(100):
                    next(loader)
        step = loader.state_dict()["step"]
        if restarts:
            daemon.restart()
        edit({"ring": 1})
        assert [(batch.step, batch.sources) for batch in (next(loader), next(loader))] == [
            (step, ["ring"]),
            (step + 1, ["ring"]),
        ]


@pytest.mark.parametrize("order", [1, -1])
def test_ranks_of_which_one_had_that_step_go_back_to_it_together(cramped, order):
    daemon, edit = cramped
    loaders = ranks(daemon, "mix", 2, "job")
    edit({"hub": 1})
    with pytest.raises(graphfeed.LimitError):
        for _ in range(100):
            state = loaders[0].state_dict()
            [next(loader) for loader in loaders]
    edit({"ring": 1})
    for loader in loaders[::order]:
        loader.load_state_dict(state)
        daemon.status()  # Time enough to prefetch.
    batches = [next(loader) for loader in loaders]
    assert [(batch.step, batch.sources) for batch in batches] == [(state["step"], ["ring"])] * 2
    close_all(loaders)


def test_a_restart_evicts_no_graph_that_a_run_will_come_back_to(serve, tmp_path):
    support.write_random_graph(tmp_path / "a")
    support.write_stream(tmp_path / "mix.yaml", **mixes.keys(tmp_path, {"a": 1}, feature_dtype="float16"))
    daemon = serve(tmp_path, "--cache-limit", "1KiB")
    with daemon.loader("mix") as loader:
        expected = take_many(loader)
        loader.seek(0)
        daemon.kill()
        support.write_random_graph(tmp_path / "a", seed=1)
        daemon.start().command("reload")
        assert take_many(loader) == expected
