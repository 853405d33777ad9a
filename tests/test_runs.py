"""Ranks, seeking and checkpoints, through a real daemon."""

import json
import shutil
from collections import Counter

import pytest

import graphfeed
import support
from mixes import close_all, digest, positions, ranks, runs_of, seeds_of

SCHEDULE = [
    {"schedule_type": "const", "weights": [9, 1, 0], "steps": 5},
    {"schedule_type": "changing", "init_weights": [9, 1, 0], "end_weights": [1, 1, 1], "steps": 20},
]


@pytest.fixture(scope="module")
def daemon(tmp_path_factory, small_graphs):
    streams = tmp_path_factory.mktemp("streams")
    keys = {"data_root": small_graphs, "sources": list("abc"), "names": list("abc"), "schedule": SCHEDULE}
    support.write_stream(streams / "mix.yaml", **keys, global_batch_size=13, fanouts=[3, 2], total_steps=30)
    support.write_random_graph(streams / "large", nodes=4097, split=False)
    support.write_stream(streams / "large.yaml", names_weights={"large": 1}, fanouts=[2])
    with support.Daemon(streams) as daemon:
        yield daemon


@pytest.fixture(scope="module")
def unbroken(daemon):
    with daemon.loader("mix") as loader:
        return [(seeds_of(batch), digest(batch), loader.state_dict()) for batch in loader]


@pytest.mark.parametrize("world_size", [2, 5, 16])
def test_a_steps_seeds_are_the_same_for_any_world_size(daemon, unbroken, world_size):
    loaders = ranks(daemon, "mix", world_size, f"world-{world_size}")
    steps = list(zip(*loaders, strict=True))
    assert [seeds_of(*batches) for batches in steps] == [seeds for seeds, _, _ in unbroken]
    assert all(len({(batch.step, batch.plan) for batch in batches}) == 1 for batches in steps)
    close_all(loaders)


def test_every_rank_sees_every_source(daemon):
    loaders = ranks(daemon, "mix", 4, "sees-all")
    assert [{source for source, _ in seeds_of(*loader)} for loader in loaders] == [set("abc")] * 4
    close_all(loaders)


def test_eval_gives_4097_seeds_on_4_ranks_once_each_in_equal_steps(daemon):
    loaders = ranks(daemon, "large", 4, "eval", mode="eval")
    for _ in range(2):
        passes = [list(loader) for loader in loaders]
        assert [len(batches) for batches in passes] == [len(loaders[0])] * 4 == [5] * 4
        assert seeds_of(*sum(passes, [])) == [("large", node) for node in range(4097)]
        assert sorted(batches[-1].num_seeds for batches in passes) == [0, 0, 0, 1]
    close_all(loaders)


def test_overrides_total_steps_and_info(daemon):
    with daemon.loader("mix", split="val", global_batch_size=4, fanouts=[1], seed=9) as loader:
        assert len(loader) == 30 == sum(batch.num_seeds == 4 and len(batch.hops) == 1 for batch in loader)
        assert {name: source["seeds"] for name, source in loader.info["sources"].items()} == {"a": 10, "b": 15, "c": 20}
    with pytest.raises(graphfeed.StreamError, match="fanouts"):
        daemon.loader("mix", fanouts=[-2])
    with pytest.raises(graphfeed.StreamError, match="no stream `mixx`.*`large`, `mix`"):
        daemon.loader("mixx")


def test_seek_and_restore_at_every_step(daemon, unbroken):
    with daemon.loader("mix") as loader:
        for step in reversed(range(1, 30)):
            loader.seek(step)
            assert loader.state_dict() == unbroken[step - 1][2]
            assert digest(next(loader)) == unbroken[step][1]
        with pytest.raises(graphfeed.StreamError, match="step 31.*30 steps"):
            loader.seek(31)
        assert digest(next(loader)) == unbroken[2][1]
    for step in range(1, 31):
        with daemon.loader("mix") as loader:
            loader.load_state_dict(json.loads(json.dumps(unbroken[step - 1][2])))
            assert [digest(batch) for batch in loader] == [frame for _, frame, _ in unbroken[step:]]


def test_resuming_from_8_to_3_to_6_ranks(daemon, unbroken):
    state, seeds = None, []
    for world_size in (8, 3, 6):
        loaders = ranks(daemon, "mix", world_size, "elastic")
        for loader in loaders if state else []:
            loader.load_state_dict(state)
        seeds += [seeds_of(*map(next, loaders)) for _ in range(10)]
        state = loaders[-1].state_dict()
        close_all(loaders)
    assert seeds == [step_seeds for step_seeds, _, _ in unbroken]


def test_each_bad_checkpoint_has_its_own_error(daemon, unbroken):
    good = unbroken[3][2]
    bad = [
        (good | {"type": "optimizer"}, graphfeed.CheckpointTypeError, "optimizer"),
        ({key: good[key] for key in good if key != "sources"}, graphfeed.CheckpointKeyError, "`sources`"),
        (good | {"version": 3}, graphfeed.CheckpointVersionError, "version 3.*versions 1 to 2"),
    ]
    with daemon.loader("mix") as loader:
        for step, (state, error, words) in enumerate(bad):
            with pytest.raises(error, match=words):
                loader.load_state_dict(state)
            assert digest(next(loader)) == unbroken[step][1]


def test_a_checkpoint_brings_its_seed(daemon, unbroken):
    with daemon.loader("mix", seed=5) as loader, pytest.warns(UserWarning, match="checkpoint's `seed`, 0"):
        loader.load_state_dict(unbroken[9][2])
        assert seeds_of(next(loader)) == unbroken[10][0]


def test_a_run_keeps_its_data_and_a_new_run_gets_the_changed_data(serve, tmp_path, small_graphs):
    shutil.copytree(small_graphs, tmp_path / "data")
    keys = {"data_root": "data", "global_batch_size": 10}
    daemon = serve(support.write_stream(tmp_path / "mix.yaml", names_weights={"a": 1, "b": 1}, **keys))
    with daemon.loader("mix") as running:
        next(running)
        state = running.state_dict()
        support.write_random_graph(tmp_path / "data" / "a", nodes=500)
        support.write_stream(tmp_path / "mix.yaml", names_weights={"a": 1, "b": 0}, **keys)
        daemon.command("reload")
        daemon.restart()
        counts = Counter(node for _ in range(60) for source, node in seeds_of(next(running)) if source == "a")
        assert len(counts) == 30 and running.info["sources"]["a"]["seeds"] == 30
    with daemon.loader("mix") as new:
        assert new.info["sources"]["a"]["seeds"] == 300
        with pytest.raises(graphfeed.CheckpointDataError, match="source `a`.*strict=False"):
            new.load_state_dict(state)
        new.load_state_dict(state, strict=False)
        assert positions(new.state_dict()) == {"a": 0, "b": 5}


def test_ranks_that_disagree_are_refused_and_a_closed_run_ends(daemon):
    with daemon.loader("mix", rank=0, world_size=2, run="strict"):
        for options, words in [
            ({"rank": 0, "world_size": 2}, "rank 0 is already connected"),
            ({"rank": 1, "world_size": 3}, "`world_size` 3, but the other ranks have 2"),
            ({"rank": 1, "world_size": 2, "seed": 1}, "overrides"),
        ]:
            with pytest.raises(graphfeed.RunError, match=words):
                daemon.loader("mix", run="strict", **options)
    support.wait_until(lambda: "strict" not in [run["name"] for run in runs_of(daemon)], "the run to end")


def test_the_thread_count_changes_no_byte(daemon, serve, unbroken):
    for threads in (1, 7):
        with serve(daemon.streams, "--threads", threads).loader("mix") as loader:
            assert [digest(batch) for batch in loader] == [frame for _, frame, _ in unbroken]


def test_a_seek_keeps_the_seed_of_a_loaded_checkpoint(serve, mix):
    mix({"a": 1, "b": 1})
    own = serve(mix.folder)
    with own.loader("mix", seed=5) as first, own.loader("mix") as second:
        expected = [seeds_of(next(first)) for _ in range(5)]
        with pytest.warns(UserWarning, match="the checkpoint's `seed`"):
            second.load_state_dict(first.state_dict())
        own.restart()
        second.seek(2)
        assert seeds_of(next(second)) == expected[2]
