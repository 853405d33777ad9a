"""`set_weights`, against a real daemon."""

import itertools
import json
import random

import numpy as np
import pytest
import torch
import torch.distributed.checkpoint as distributed_checkpoint

import graphfeed
import mixes
import support
from mixes import close_all, digest, has_weights, ranks, seeds_of

SCHEDULE, ONLY_A, MOSTLY_C = {"a": 1, "b": 1, "c": 1}, {"a": 1, "b": 0, "c": 0}, {"a": 0, "b": 1, "c": 3}


@pytest.fixture
def served(serve, mix):
    mix(SCHEDULE)
    return serve(mix.folder)


def policy(step, calls_in_100=40):
    """The calls that a trainer makes when `step` is next."""
    dice = random.Random(step)
    weights = {name: dice.random() for name in dice.sample("abc", dice.randint(1, 3))}
    call = (weights if dice.random() < 0.9 else None, dice.choice([0, 0, 1, 3, 7, 30]))
    return [call] if dice.randrange(100) < calls_in_100 else []


def train(loaders, steps, **options):
    """Gives each step's seeds over all ranks."""
    taken = []
    for step in steps:
        for loader, call in itertools.product(loaders, policy(step, **options)):
            loader.set_weights(*call)
        batches = [next(loader) for loader in loaders]
        assert {(batch.step, batch.plan) for batch in batches} == {(step, batches[0].plan)}
        taken.append(seeds_of(*batches))
    return taken


@pytest.mark.parametrize("delay", [0, 1, 2, 5, 40])
@pytest.mark.parametrize("options", [{}, {"device": "cpu"}, {"resident_features": True}], ids=str)
def test_weights_hold_from_the_next_step_plus_the_delay_whatever_was_prefetched(served, delay, options):
    with served.loader("mix", **options) as loader:
        next(loader)
        support.wait_until(lambda: mixes.runs_of(served)[0]["totals"]["batches"] > 3, "batches to be prefetched")
        next(loader)
        loader.set_weights({"c": np.float32(3), "b": torch.tensor(1.0, requires_grad=True)}, delay=delay)
        assert all(has_weights(next(loader), SCHEDULE) for _ in range(delay))
        assert [next(loader).counts for _ in range(10)] == [{"a": 0, "b": 3, "c": 9}] * 10
        loader.set_weights(None)
        assert has_weights(next(loader), SCHEDULE)


def test_a_call_replaces_one_that_would_have_come_later(served):
    with served.loader("mix") as loader:
        loader.set_weights(MOSTLY_C, delay=5)
        next(loader)
        loader.set_weights(ONLY_A, delay=1)
        assert [has_weights(next(loader), ONLY_A) for _ in range(10)] == [False] + [True] * 9


@pytest.mark.parametrize("level", ["sample", "batch"])
def test_batches_follow_from_the_calls_alone_and_no_source_skips_or_repeats_a_seed(serve, mix, level):
    mix(SCHEDULE, level=level)
    with serve(mix.folder, "--threads", 1).loader("mix") as alone:
        unbroken = train([alone], range(300))
    daemon, state, taken = serve(mix.folder, "--threads", 8), None, []
    for world_size, first_step in [(3, 0), (1, 75), (4, 150), (2, 225)]:
        loaders = ranks(daemon, "mix", world_size, f"from-{first_step}")
        for loader in loaders if state else []:
            loader.load_state_dict(json.loads(state))
        taken += train(loaders, range(first_step, first_step + 40))
        daemon.restart()
        taken += train(loaders, range(first_step + 40, first_step + 75))
        state = json.dumps(loaders[-1].state_dict())
        close_all(loaders)
    assert taken == unbroken
    for name in SCHEDULE:
        _, times = np.unique([node for seeds in taken for source, node in seeds if source == name], return_counts=True)
        assert len(times) == mixes.SEEDS[name] and times.max() - times.min() <= 1


def test_it_works_with_room_for_only_two_batches(serve, mix):
    mix(SCHEDULE)
    with serve(mix.folder).loader("mix") as loader:
        unbroken = train([loader], range(100))
    with serve(mix.folder, "--shared-memory-limit", "160KiB").loader("mix") as loader:
        assert train([loader], range(100)) == unbroken


@pytest.mark.filterwarnings("ignore:torch.distributed is", "ignore::FutureWarning")
def test_a_checkpoint_has_the_pending_calls_and_a_frame_only_the_weights_in_force(served, tmp_path):
    with served.loader("mix") as loader:
        loader.set_weights(ONLY_A)
        loader.set_weights(MOSTLY_C, delay=3)
        in_frame = next(loader).state
        assert (in_frame["sources"]["weight"], in_frame["pending"]) == ([1, 0, 0], None)
        assert json.loads(loader.state_dict()["pending"]) == [{"step": 3, "weights": {"b": 1, "c": 3}}]
        distributed_checkpoint.save({"loader": loader}, checkpoint_id=tmp_path / "saved")
        frames = [digest(next(loader)) for _ in range(6)]
    with served.loader("mix") as loader:
        loader.set_weights({"b": 1}, delay=4)
        distributed_checkpoint.load({"loader": loader}, checkpoint_id=tmp_path / "saved")
        assert [digest(next(loader)) for _ in range(6)] == frames


def test_the_golden_checkpoint_of_a_steered_run_goes_on(served):
    with served.loader("mix") as loader:
        golden = json.loads((support.ROOT / "tests/golden/checkpoint-v2-steered.json").read_text())
        loader.load_state_dict(golden)
        assert loader.state_dict() == golden
        counts = [list(next(loader).counts.values()) for _ in range(5)]
    assert counts == [[12, 0, 0], [12, 0, 0], [0, 3, 9], [4, 4, 4], [4, 4, 4]]


def test_seek_goes_back_through_the_last_256_calls_also_after_a_crash(served):
    with served.loader("mix") as loader:
        states, frames = [], []
        for step in range(600):
            loader.set_weights({"a": 1 + step % 5, "b": 1 + step % 3}, delay=4)
            states.append(loader.state_dict())
            frames.append(digest(next(loader)))
            if step == 100:
                loader.seek(0)
                assert [digest(next(loader)) for _ in frames] == frames
        assert len(json.dumps(states[-1])) < 1.1 * len(json.dumps(states[10]))
        served.restart()
        for step in (590, 344, 500):
            loader.seek(step)
            assert [digest(next(loader)) for _ in range(10)] == frames[step : step + 10]
        for step in (343, 0):
            with pytest.raises(graphfeed.LimitError, match="last 256 calls of set_weights, which go back to step 344"):
                loader.seek(step)
        assert digest(next(loader)) == frames[510]
        loader.load_state_dict(states[7])
        loader.seek(9)
        assert digest(next(loader)) == frames[9]


def test_an_edit_leaves_the_steered_weights_but_those_of_a_source_that_it_removes(served, mix):
    with served.loader("mix") as loader:
        loader.set_weights(MOSTLY_C)
        next(loader)
        for written, expected in [
            ({"d": 9, "c": 1, "b": 1}, {"d": 0, "c": 3, "b": 1}),
            ({"a": 1, "b": 1}, {"a": 0, "b": 1}),
            ({"b": 1, "c": 1}, {"b": 1, "c": 0}),
            ({"a": 1, "c": 2}, {"a": 1, "c": 2}),
        ]:
            mix(written)
            served.command("reload")
            last = mixes.take_until_weights(loader, expected)
        assert last.state["sources"]["weight"] is None
        loader.seek(0)
        assert digest(next(batch for batch in loader if batch.step == last.step)) == digest(last)


@pytest.mark.parametrize(
    ("weights", "delay", "message"),
    [
        ({"z": 1}, 0, "no source 'z'; it has 'a', 'b', 'c'"),
        ({0: 1}, 0, "no source 0"),
        ({}, 0, "at least one weight must be above 0"),
        ({"a": 0.0, "b": -0.0}, 0, "at least one weight must be above 0"),
        *(({"a": 1, "b": bad}, 0, "of `b` must be") for bad in (-1, np.nan, np.inf, "3", None, 10**400, 1j, [1])),
        ({"a": torch.ones(2)}, 0, "of `a` must be"),
        ([1, 2, 3], 0, "must be a dictionary"),
        *((ONLY_A, bad, "`delay`") for bad in (-1, 1.5, None, 2**53)),
    ],
    ids=lambda value: str(value)[:24],
)
def test_a_bad_call_is_a_value_error_and_changes_nothing(served, weights, delay, message):
    with served.loader("mix") as loader:
        loader.set_weights(MOSTLY_C, delay=1)
        state = loader.state_dict()
        with pytest.raises(ValueError, match=message):
            loader.set_weights(weights, delay=delay)
        assert loader.state_dict() == state
        assert has_weights(next(loader), SCHEDULE) and has_weights(next(loader), MOSTLY_C)


def test_what_cannot_be_steered_is_refused_by_name(serve, mix, small_graphs):
    sources = ["a", {"path": "b", "split": "absent"}]
    mix({"a": 1, "empty": 0}, sources=sources, names=["a", "empty"])
    support.write_stream(mix.folder / "plain.yaml", **mixes.keys(small_graphs, SCHEDULE))
    daemon = serve(mix.folder)
    with daemon.loader("mix") as loader:
        with pytest.raises(ValueError, match="`empty` has no seeds"):
            loader.set_weights({"a": 1, "empty": 1})
        with pytest.raises(graphfeed.LimitError, match="256 calls of set_weights are pending"):
            for delay in range(257):
                loader.set_weights({"a": 1}, delay=delay)
    with pytest.raises(graphfeed.Error, match="closed"):
        loader.set_weights(None)
    with daemon.loader("plain") as loader, loader.derive(split="val", mode="eval") as validation:
        loader.set_weights(ONLY_A)
        next(loader)
        with pytest.raises(ValueError, match="an `eval` loader"):
            validation.set_weights(ONLY_A)
        assert {source for batch in validation for source, _ in seeds_of(batch)} == set(SCHEDULE)


@pytest.mark.parametrize("other_call", [(MOSTLY_C, 0), (ONLY_A, 1), None], ids=["weights", "delay", "no call"])
def test_ranks_that_differ_all_get_a_run_error_and_go_on_from_a_checkpoint(served, other_call):
    loaders = ranks(served, "mix", 2, "job")
    train(loaders, range(5), calls_in_100=0)
    state, refused = loaders[0].state_dict(), {}
    loaders[0].set_weights(ONLY_A)
    if other_call:
        loaders[1].set_weights(*other_call)
    for step, rank in itertools.product(range(5, 50), range(2)):
        try:
            next(loaders[rank])
        except graphfeed.RunError as error:
            assert "different weights at step 5" in str(error)
            refused.setdefault(rank, step)
    assert len(refused) == 2 and (other_call != (MOSTLY_C, 0) or refused[1] == 5)
    for loader in loaders:
        loader.load_state_dict(state)
    train(loaders, range(5, 50))
    close_all(loaders)


def test_ranks_may_go_back_and_steer_anew_at_their_own_pace(served):
    loaders, plans = ranks(served, "mix", 2, "job"), []
    for loader in loaders:
        for weights in (ONLY_A, MOSTLY_C, None):
            loader.seek(3)
            loader.set_weights(weights)
            plans.append([next(loader).plan for _ in range(20)])
    assert plans[:3] == plans[3:] and plans[0] != plans[1] != plans[2]
    close_all(loaders)


def test_operators_see_that_a_run_is_steered_and_history_has_each_steps_weights(serve, mix, tmp_path):
    mix(SCHEDULE)
    daemon = serve(mix.folder, "--config", support.write_stream(tmp_path / "daemon.yaml", report_interval="100ms"))
    with daemon.loader("mix", run="job") as loader:
        got = []
        for step in range(60):
            for call in policy(step) + [(MOSTLY_C, 0)] * (step == 59):
                loader.set_weights(*call)
            got.append(next(loader).weights)
            if step == 30:
                daemon.restart()
        (run,) = mixes.runs_of(daemon)
        assert run["steered"] and [source["weight"] for source in run["mix"]] == [0, 0.25, 0.75]
        assert "steered by its trainer" in daemon.command("status").stdout
        daemon.wait_for_event("mix_report", steered=True)
        loader.seek(50)
        loader.set_weights(None)
        next(loader)
    for step in range(51):
        (run,) = json.loads(daemon.command("history", "job", "--step", step, "--json").stdout)["runs"]
        entries = [entry for entry in run["entries"] if entry["last_step"] is not None]
        if any(change["step"] < step < change["step"] + change["spacing"] for change in entries[0]["mix_changes"]):
            assert step < 31 + 18, "only the steps around the crash may be in doubt"
        else:
            assert [entry["weights"] for entry in entries] == [got[step]] + [mixes.shares(SCHEDULE)] * (step == 50)
    assert run["steered"]
    assert "from step 59: steered to b 1, c 3" in daemon.command("history", "job").stdout


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("looked_at", [1, 2])
def test_a_rank_may_look_at_batches_alone_before_all_steer(served, looked_at, order):
    loaders = ranks(served, "mix", 2, "job")
    train(loaders[:1], range(looked_at), calls_in_100=0)
    loaders[0].seek(0)
    for weights in (ONLY_A, MOSTLY_C):
        plans = []
        for loader in loaders[::order]:
            if weights is MOSTLY_C:
                loader.seek(0)
            loader.set_weights(weights)
            plans.append([next(loader).plan for _ in range(20)])
        assert plans[0] == plans[1]
    close_all(loaders)
