"""Weights by temperature, `max_passes` and VeOmni's files, against a real daemon."""

import collections
import json
import xml.etree.ElementTree as ElementTree

import pytest

import graphfeed
import mixes
import support
from mixes import close_all, has_weights, ranks, seeds_of


@pytest.fixture
def limited(mix):
    """`limited(a=2, b=None)` saves an equal mix whose sources have these `max_passes`."""

    def save(level="sample", stopping_strategy=None, total_steps=None, **limits):
        sources = [{"path": name, "max_passes": limit} for name, limit in limits.items()]
        keys = {"level": level, "stopping_strategy": stopping_strategy, "total_steps": total_steps}
        return mix(dict.fromkeys(limits, 1), sources=sources, names=list(limits), **keys)

    return save


def times_given(batches):
    """By source: how many of its seeds came how often."""
    seeds = collections.Counter(seed for batch in batches for seed in seeds_of(batch))
    return {
        name: dict(collections.Counter(times for (source, _), times in seeds.items() if source == name))
        for name in {source for source, _ in seeds}
    }


def planned(file, *flags):
    return [json.loads(line) for line in support.run("plan", file, "--json", *flags).stdout.splitlines()]


@pytest.mark.parametrize("temperature", [0.5, 1, 3])
def test_a_temperature_weighs_by_size_in_batches_and_in_the_plan(serve, mix, temperature):
    file = mix({"temperature": temperature}, sources=["a", "c"], names=["a", "c"])
    with serve(mix.folder).loader("mix") as loader:
        batches = [next(loader) for _ in range(20)]
    assert has_weights(batches[0], {name: mixes.SEEDS[name] ** (1 / temperature) for name in "ac"})
    assert [step["counts"] for step in planned(file)] == [batch.counts for batch in batches]


def test_a_temperature_does_not_hide_a_source_with_no_seeds(mix):
    file = mix({"temperature": 2}, sources=["a", {"path": "c", "split": "trian"}], names=["a", "c"])
    assert "`c` has weight but no seeds" in support.run("validate", "--data", file, check=False).stderr


@pytest.mark.parametrize("level", ["sample", "batch"])
def test_each_source_gives_just_its_passes_and_all_ranks_end_at_the_planned_step(serve, mix, limited, level):
    file = limited(level, a=2, b=1, c=0.5)
    daemon = serve(mix.folder)
    loaders = ranks(daemon, "mix", 3, "job")
    first = [[next(loader) for _ in range(4)] for loader in loaders]
    with pytest.raises(TypeError, match="ends when its sources run out"):
        len(loaders[0])
    state = loaders[0].state_dict()
    close_all(loaders)
    loaders = ranks(daemon, "mix", 2, "resumed")
    for loader in loaders:
        loader.load_state_dict(state)
    rest = [list(loader) for loader in loaders]
    assert times_given(sum(first + rest, [])) == {"a": {2: 30}, "b": {1: 45}, "c": {1: 30}}
    plan = planned(file)
    assert [[batch.weights for batch in taken] for taken in rest] == [[step["weights"] for step in plan[4:]]] * 2
    assert f"the stream ends after {len(plan)} steps" in support.run("plan", file).stdout
    assert f"the stream ends after {len(plan)} steps" in support.run("validate", "--data", file).stdout
    with pytest.raises(graphfeed.StreamError, match=f"`mix` has {len(plan)} steps"):
        loaders[0].seek(len(plan) + 1)

    limited(level, a=3, b=1, c=0.5)
    assert "told that the stream has ended" in daemon.command("reload", check=False).stdout
    close_all(loaders)


def test_an_edit_of_max_passes_counts_the_passes_that_were_made(serve, mix, limited):
    limited(a=1, b=None)
    daemon = serve(mix.folder)
    with daemon.loader("mix") as loader:
        batches = [next(loader) for _ in range(10)]
        assert batches[-1].weights == {"a": 0, "b": 1}
        limited(a=3, b=0.5)
        daemon.command("reload")
        assert times_given(batches + list(loader))["a"] == {3: 30}


def test_steering_keeps_to_the_limits_and_may_go_on_after_an_end(serve, mix, limited):
    limited(a=1, b=None, total_steps=50)
    with serve(mix.folder).loader("mix") as loader:
        assert len(loader) == 50
        loader.set_weights({"a": 1})
        with pytest.raises(TypeError):
            len(loader)
        assert [batch.counts["a"] for batch in loader] == [12, 12, 6]
        loader.set_weights(None)
        assert [batch.counts for batch in loader] == [{"a": 0, "b": 12}] * 47


@pytest.mark.parametrize("stopping_strategy", [None, "first_exhausted"])
def test_a_limit_that_no_steering_can_reach_leaves_the_length(serve, mix, limited, stopping_strategy):
    limited(a=4, b=1000, total_steps=10, stopping_strategy=stopping_strategy)
    with serve(mix.folder).loader("mix") as loader:
        loader.set_weights({"a": 1})
        assert len(loader) == 10 == len([batch.step for batch in loader])


def test_an_eval_pass_ignores_the_limits(serve, mix, limited):
    limited(a=0.1, b=0.1, stopping_strategy="first_exhausted")
    with serve(mix.folder).loader("mix", mode="eval", split="train") as loader:
        assert (len(loader), times_given(loader)) == (7, {"a": {1: 30}, "b": {1: 45}})


def test_operators_see_the_passes_left(serve, mix, limited, tmp_path):
    limited(a=1, b=100, c=None)
    daemon = serve(mix.folder, "--config", support.write_stream(tmp_path / "daemon.yaml", report_interval="100ms"))
    with daemon.loader("mix", run="job") as loader:
        got = [next(loader).weights for _ in range(12)]
        left = {source["name"]: source["passes_left"] for source in mixes.runs_of(daemon)[0]["mix"]}
        assert left == {"a": 0, "b": pytest.approx(98, abs=1), "c": None}
        assert "passes     left  version" in daemon.command("status").stdout
        support.wait_until(
            lambda: any(event["sources"]["a"]["passes_left"] == 0 for event in daemon.find_events("mix_report")),
            "a report",
        )
    support.wait_until(lambda: not mixes.runs_of(daemon), "the run to end")
    for step in (6, 7, 8, 11):
        (run,) = json.loads(daemon.command("history", "job", "--step", step, "--json").stdout)["runs"]
        assert run["entries"][0]["weights"] == got[step]
    assert run["passes_left"] == {"a": 0, "b": (4500 - 57) / 45} and not run["steered"]
    assert "from step 8: the schedule; no pass is left of a" in daemon.command("history", "job").stdout


def test_the_chart_shows_a_source_that_stops(limited, tmp_path):
    support.run("plan", limited(a=1, b=2), "--svg", tmp_path / "plan.svg")
    texts = [element.text for element in ElementTree.parse(tmp_path / "plan.svg").iter() if element.text]
    assert {"25.0%", "75.0%"} <= set(texts)


VEOMNI = """\
sources:
- {root}/a
- {root}/c
names:
- first-set
- second_set
schedule:
- schedule_type: const
  weights: [0.5, 0.5]
level: token
stopping_strategy: {strategy}
upstream_sharded: true
x-team: search
"""


@pytest.mark.filterwarnings("ignore:graphfeed.*upstream_sharded")
@pytest.mark.parametrize(
    ("strategy", "expected"),
    [
        ("first_exhausted", {"first-set": {1: 30}, "second_set": {1: 30}}),
        ("all_exhausted", {"first-set": {2: 30}, "second_set": {1: 60}}),
        ("never_exhausted", {"first-set": {4: 30}, "second_set": {2: 60}}),
    ],
)
def test_a_file_for_veomni_loads_as_it_is(serve, tmp_path, small_graphs, strategy, expected):
    (tmp_path / "mix.yaml").write_text(VEOMNI.format(root=small_graphs, strategy=strategy))
    with serve(tmp_path).loader("mix", global_batch_size=12, steps_per_epoch=20) as loader:
        assert times_given(loader) == expected


@pytest.mark.parametrize("own_key", ["text_keys: [conversations]", "seeds: 3"])
def test_a_teams_own_key_gets_an_error_that_names_the_prefix(tmp_path, small_graphs, own_key):
    (tmp_path / "mix.yaml").write_text(VEOMNI.format(root=small_graphs, strategy="all_exhausted") + own_key)
    assert (
        "A key of your own must start with `x-`" in support.run("validate", tmp_path / "mix.yaml", check=False).stderr
    )
