"""Epochs, checkpoints, ranks and errors, as the Python loader handles them."""

import itertools
import json
import pickle
import signal
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import graphfeed
import mixes
import support
from client_support import MIX


def steps(batches):
    return [batch.step for batch in batches]


def frames(loader, count):
    return [bytes(next(loader).frame) for _ in range(count)]


def test_iterating_again_continues_a_training_stream(daemon):
    with daemon.loader("finite", steps_per_epoch=5) as loader:
        assert len(loader) == 5
        assert [steps(loader) for _ in range(3)] == [[0, 1, 2, 3, 4], [5, 6, 7, 8, 9], [10, 11]]


def test_a_loop_over_a_stream_that_has_ended_raises(daemon):
    with daemon.loader("finite") as loader:
        assert len(steps(loader)) == 12
        with pytest.raises(graphfeed.StreamError, match="ended at step 12.*`total_steps`"):
            steps(loader)
        assert next(loader, "the end") == "the end"
        # A job that was saved at its last batch finishes that loop.
        loader.load_state_dict(loader.state_dict())
        assert steps(loader) == []
        with pytest.raises(graphfeed.StreamError, match="ended at step 12"):
            steps(loader)
        loader.seek(10)
        assert steps(loader) == [10, 11]


def test_iterating_again_restarts_an_eval_stream(daemon):
    with daemon.loader("mix", mode="eval", split="val") as loader:
        assert len(loader) == 4  # 40 and 20 seeds, 16 at a time
        assert steps(itertools.islice(loader, 2)) == [0, 1]
        assert steps(loader) == steps(loader) == [0, 1, 2, 3]
        loader.seek(3)
        assert (steps(loader), steps(loader)) == ([3], [0, 1, 2, 3])


def test_an_endless_stream_has_no_length(daemon):
    with daemon.loader("mix") as loader:
        assert loader
        with pytest.raises(TypeError, match="steps_per_epoch"):
            len(loader)


def test_a_resumed_loader_finishes_its_epoch(daemon):
    with daemon.loader("mix") as first, daemon.loader("mix", steps_per_epoch=5) as second:
        frames(first, 7)
        made_too_early = iter(second)
        second.load_state_dict(json.loads(json.dumps(first.state_dict())))
        assert [bytes(batch.frame) for batch in made_too_early] == frames(first, 3)
        assert steps(second) == [10, 11, 12, 13, 14]


def test_seeking_back_drops_what_was_prefetched(daemon):
    with daemon.loader("mix") as loader:
        expected = frames(loader, 6)
        for step in (3, 0, 4, 4):
            loader.seek(np.int64(step))
            assert loader.state_dict()["step"] == step
            assert frames(loader, 2) == expected[step : step + 2]


def changed_fingerprint(state):
    _, of_b = state["sources"]["fingerprint"]
    return state | {"sources": state["sources"] | {"fingerprint": [of_b, of_b]}}


@pytest.mark.parametrize(
    ("spoil", "error", "words"),
    [
        (lambda state: [state], graphfeed.CheckpointTypeError, "list"),
        (lambda state: state | {"type": "optimizer"}, graphfeed.CheckpointTypeError, "optimizer"),
        (lambda state: state | {"version": 9}, graphfeed.CheckpointVersionError, "9"),
        (lambda state: {key: state[key] for key in state if key != "step"}, graphfeed.CheckpointKeyError, "step"),
        (lambda state: state | {"step": object()}, graphfeed.CheckpointKeyError, "plain JSON"),
        (changed_fingerprint, graphfeed.CheckpointDataError, "`a`"),
    ],
)
def test_after_a_refused_checkpoint_the_loader_goes_on(daemon, spoil, error, words):
    with daemon.loader("mix") as loader, daemon.loader("mix") as untouched:
        assert frames(loader, 3) == frames(untouched, 3)
        with pytest.raises(error, match=words):
            loader.load_state_dict(spoil(loader.state_dict()))
        assert frames(loader, 3) == frames(untouched, 3)


def test_changed_data_starts_afresh_unless_strict(daemon):
    with daemon.loader("mix") as loader:
        frames(loader, 3)
        loader.load_state_dict(changed_fingerprint(loader.state_dict()), strict=False)
        assert mixes.positions(loader.state_dict()) == {"a": 0, "b": 12}
        assert next(loader).step == 3


def test_info_and_original_ids(daemon):
    with daemon.loader("odd") as loader:
        next(loader)
        assert loader.original_ids("odd").to_pylist() == daemon.tables["odd"]["id"]
        assert loader.info["sources"]["odd"]["node_types"]["node"]["columns"]["half"]["shape"] == [20, 3]
        with pytest.raises(graphfeed.StreamError, match="even"):
            loader.original_ids("even")
        assert next(loader).step == 1
    with daemon.loader("typed") as loader:
        assert loader.original_ids("shop", "item").to_pylist() == list(range(30))


def test_ranks_come_from_the_launcher_and_pair_up_by_ordinal(daemon, monkeypatch):
    for name, value in {"WORLD_SIZE": "2", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": "1"}.items():
        monkeypatch.setenv(name, value)

    def make(rank, **options):
        monkeypatch.setenv("RANK", str(rank))
        return daemon.loader("mix", **options)

    with make(0) as train_0, make(0, seed=5), make(1) as train_1:
        with pytest.raises(graphfeed.RunError, match="seed"):
            make(1, seed=6)
        with make(1, seed=5), make(1, world_size=1) as alone:
            batches = [next(loader) for loader in (train_0, train_1, alone)]
        assert [batch.num_seeds for batch in batches] == [8, 8, 16]
        assert train_0.sync() is False


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"world_size": 2}, "pass `rank`"),
        ({"rank": 2, "world_size": 2}, "below `world_size`"),
        ({"steps_per_epoch": 0}, "steps_per_epoch"),
        ({"timeout": 0}, "timeout"),
        ({"timeout": None}, "timeout"),
        ({"seed": object()}, "`seed`"),
        ({"fanouts": [1.5]}, "fanouts"),
        ({"split": "nowhere"}, "nowhere"),
        ({"device": "abacus"}, "abacus"),
    ],
)
def test_a_bad_argument_is_named(daemon, options, words):
    with pytest.raises(graphfeed.Error, match=words):
        daemon.loader("mix", **options)


def test_an_unknown_stream_is_named(daemon):
    with pytest.raises(graphfeed.StreamError, match="nothing"):
        daemon.loader("nothing")


def test_a_loader_is_neither_pickled_nor_used_once_closed(daemon):
    with daemon.loader("mix") as loader, pytest.raises(TypeError, match="state_dict"):
        next(loader)
        pickle.dumps(loader)
    loader.close()
    assert loader.state_dict()["step"] == 1
    with pytest.raises(graphfeed.Error, match="closed"):
        next(loader)


def test_without_a_daemon_the_error_names_the_path(tmp_path):
    with pytest.raises(graphfeed.DaemonUnavailable, match="nobody-listens.sock"):
        graphfeed.Loader("mix", timeout=0.1)


def test_a_silent_or_absent_daemon_is_an_error_that_the_loader_outlives(daemon, serve):
    own = serve(daemon.streams, cache_dir=daemon.cache_dir)
    own.loader("mix").close()  # So that the short timeout below is not spent on loading the stream.
    with own.loader("mix", timeout=2) as loader, daemon.loader("mix") as untouched:
        assert frames(loader, 2) == frames(untouched, 2)
        own.process.send_signal(signal.SIGSTOP)
        with pytest.raises(graphfeed.DaemonUnavailable, match="silent for 2 s"):
            loader.seek(100)
        own.kill()
        with pytest.raises(graphfeed.DaemonUnavailable, match="not back in 2 s"):
            next(loader)
        own.start()
        assert frames(loader, 2) == frames(untouched, 2)


def test_the_daemons_warnings_reach_the_trainer(serve, tmp_path):
    for name in "ab":
        support.write_random_graph(tmp_path / name)
    support.write_stream(tmp_path / "mix.yaml", **MIX)
    own = serve(tmp_path)
    with own.loader("mix") as loader, pytest.warns(UserWarning, match="fanouts"):
        next(loader)
        support.write_stream(tmp_path / "mix.yaml", **MIX | {"fanouts": [1]})
        own.command("reload", check=False)
        assert all(len(next(loader).hops) == 2 for _ in range(100))


def test_a_warning_that_is_raised_as_an_error_costs_no_batch(serve, mix):
    mix({"a": 1})
    own = serve(mix.folder)
    with own.loader("mix") as loader, warnings.catch_warnings():
        warnings.simplefilter("error")
        mix({"a": 1}, seed=8)
        own.command("reload")
        taken, batches = [], iter(loader)
        with pytest.raises(UserWarning, match="new runs only"):
            for batch in batches:
                taken.append(batch.step)
        own.restart()
        assert taken + steps(itertools.islice(batches, 30)) == list(range(len(taken) + 30))


@pytest.mark.parametrize("seed", [2**53, 2**64 - 1])
def test_a_large_seed_serves_a_second_eval_pass(daemon, seed):
    with daemon.loader("mix", mode="eval", split="val", seed=seed) as loader:
        assert [bytes(batch.frame) for batch in loader] == [bytes(batch.frame) for batch in loader] != []


@pytest.mark.parametrize("options", [{}, {"device": "cpu"}], ids=["plain", "device"])
def test_threads_that_share_a_loader_get_each_batch_once(daemon, options):
    with daemon.loader("mix", steps_per_epoch=400, **options) as loader, ThreadPoolExecutor(4) as pool:
        batches = iter(loader)
        ids = pool.submit(lambda: {len(loader.original_ids("a")) for _ in range(50)})
        taken = [pool.submit(steps, batches) for _ in range(3)]
        assert sorted(step for own in taken for step in own.result()) == list(range(400))
        assert ids.result() == {200}


def test_closing_a_loader_ends_another_threads_wait(daemon, serve):
    own = serve(daemon.streams, cache_dir=daemon.cache_dir)
    loader, is_asking = own.loader("mix"), threading.Event()
    own.process.send_signal(signal.SIGSTOP)
    with ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(lambda: is_asking.set() or next(loader))
        is_asking.wait(support.DEADLINE_S)
        loader.close()
        with pytest.raises(graphfeed.Error, match="closed"):
            waiting.result(support.DEADLINE_S)
