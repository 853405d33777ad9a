"""Edits under running trainers, and the ways in which files get saved."""

import contextlib
import json
import random
import shutil
import signal
import time
from collections import Counter
from pathlib import Path

import pytest

import graphfeed
import mixes
import support
from mixes import SEEDS, close_all, digest, has_weights, ranks, runs_of, seeds_of, take_until_weights, text

BEFORE, AFTER = {"a": 1, "b": 1}, {"a": 1, "b": 3}


@pytest.fixture
def training(serve, mix):
    """A daemon, and a loader that has taken a batch with the weights BEFORE."""
    mix(BEFORE)
    daemon = serve(mix.folder)
    with daemon.loader("mix") as loader:
        assert has_weights(next(loader), BEFORE)
        yield daemon, loader


def test_ranks_at_different_speeds_switch_at_one_step_and_no_seed_is_skipped_or_repeated(serve, mix):
    edits = [{"a": 1, "b": 5}, {"a": 1, "b": 1, "c": 2}, {"c": 1, "a": 3}, {"d": 1, "b": 2, "c": 1, "a": 1}]
    mix(BEFORE)
    daemon = serve(mix.folder)
    loaders, batches, dice = ranks(daemon, "mix", 3, "uneven"), [[], [], []], random.Random(0)

    def take(rank, count):
        batches[rank] += [graphfeed.Batch.decode(bytes(next(loaders[rank]).frame)) for _ in range(count)]

    switches = [(0, BEFORE)]
    for weights in edits:
        for rank in range(3):
            take(rank, dice.randrange(8, 12) if rank == 0 else dice.randrange(10))
        since = len(daemon.events)
        mix(weights)
        applied = daemon.wait_for_event("reload_applied", since)
        assert applied["runs"] == [{"run": "uneven", "step": applied["step"]}]
        switches.append((applied["step"], weights))
    for rank in range(3):
        take(rank, 80 - len(batches[rank]))

    drawn = Counter()
    for step, of_step in enumerate(zip(*batches, strict=True)):
        weights = [weights for first_step, weights in switches if first_step <= step][-1]
        assert all(has_weights(batch, weights) for batch in of_step), step
        drawn.update(seeds_of(*of_step))
        for name, seeds in SEEDS.items():
            times = [count for (source, _), count in drawn.items() if source == name]
            assert max(times, default=0) - min(times + [0] * (seeds - len(times))) <= 1, (step, name)
    changes = " ".join(event["changes"] for event in daemon.find_events("reload_applied"))
    assert "added source `c`" in changes and "removed source `b`" in changes

    loaders[1].seek(switches[2][0] - 1)
    assert [digest(next(loaders[1])) for _ in range(2)] == [digest(b) for b in batches[1][switches[2][0] - 1 :][:2]]
    close_all(loaders)


@pytest.mark.parametrize(
    ("broken", "words"),
    [
        ("names_weights: {a: 1\n", "cannot be read as YAML"),
        ("", "empty"),
        ("names_weights: {a: -1}\n", "names_weights"),
        ("names_weights: {nowhere: 1}\n", "source `nowhere`"),
    ],
)
def test_a_broken_file_is_logged_and_refuses_new_runs_only(training, mix, broken, words):
    daemon, loader = training
    mix.file.write_text(broken)
    assert words in daemon.wait_for_event("reload_refused")["message"]
    refused = daemon.command("reload", check=False)
    assert refused.returncode == 1 and words in refused.stdout and "mix.yaml" in refused.stdout
    assert words in daemon.status()["streams"][0]["last_error"]
    assert all(has_weights(next(loader), BEFORE) for _ in range(30))
    with pytest.raises(graphfeed.StreamError, match=words):
        daemon.loader("mix")
    assert daemon.status()["streams"][0]["state"] == "broken"
    mix(AFTER)
    assert json.loads(daemon.command("reload", "--json").stdout)["taken"]
    take_until_weights(loader, AFTER)


def test_a_late_rank_joins_its_run_though_the_file_is_broken(serve, mix):
    mix(BEFORE)
    daemon = serve(mix.folder)
    with daemon.loader("mix", rank=0, world_size=2, run="job") as first:
        mix.file.write_text("{{{")
        daemon.restart()
        with daemon.loader("mix", rank=1, world_size=2, run="job") as late:
            assert next(late).plan == next(first).plan


def test_a_new_run_tries_a_refused_file_again_on_the_data_as_it_is_now(training, mix, tmp_path):
    daemon, loader = training
    weights = {"a": 1, str(tmp_path / "later"): 1}
    mix(weights)
    with pytest.raises(graphfeed.StreamError, match="later"):
        daemon.loader("mix")
    support.write_random_graph(tmp_path / "later")
    with daemon.loader("mix") as new:
        assert has_weights(next(new), weights)
    take_until_weights(loader, weights)
    support.write_random_graph(tmp_path / "later", features=9)
    with pytest.raises(graphfeed.StreamError, match="feat"):
        daemon.loader("mix")


def test_a_new_run_does_not_start_on_a_file_that_is_being_written(training, mix, small_graphs):
    daemon, _ = training
    with mix.file.open("w") as out:
        out.write(text(small_graphs, AFTER))
        out.flush()
        with pytest.raises(graphfeed.StreamError, match="still being written"):
            daemon.loader("mix")
    with daemon.loader("mix") as new:
        assert has_weights(next(new), AFTER)


def test_what_is_saved_while_a_new_run_waits_for_its_graphs_counts(serve, mix, tmp_path):
    support.write_random_graph(tmp_path / "large", nodes=100_000, edges=2_000_000)
    mix({str(tmp_path / "large"): 1})
    daemon = serve(mix.folder)
    with mixes.raw_connection(daemon) as connection, connection.makefile() as lines:
        connection.sendall(mixes.hello("mix"))
        assert json.loads(next(lines))["type"] == "waiting"
        mix.file.write_text("{{{")
        answer = next(message for message in map(json.loads, lines) if message["type"] != "waiting")
    assert "cannot be read as YAML" in answer["message"]


@pytest.mark.filterwarnings("error:graphfeed")
def test_a_file_that_is_right_only_with_a_loaders_overrides_serves_that_loader(serve, mix):
    mix(BEFORE, split="nowhere")
    daemon = serve(mix.folder)
    with pytest.raises(graphfeed.StreamError, match="nowhere"):
        daemon.loader("mix")
    with daemon.loader("mix", split="val") as loader:
        assert has_weights(next(loader), BEFORE)
        mix(AFTER, split="nowhere")
        assert "mix: in force\nmix: only loaders with overrides can use it" in daemon.command("reload").stdout
        take_until_weights(loader, AFTER)
        (stream,) = daemon.status()["streams"]
        assert (stream["state"], stream["last_error"], stream["sources"]) == ("ready", None, ["a", "b"])
        assert "nowhere" in stream["needs_overrides"]

        mix(BEFORE, split="nowhere", node_column=[])
        assert daemon.command("reload", check=False).returncode == 1
        daemon.restart()
        assert all(has_weights(next(loader), AFTER) for _ in range(30))


def test_a_file_that_one_of_its_runs_cannot_use_is_refused(training, mix):
    daemon, loader = training
    with daemon.loader("mix", split="val") as overriding:
        mix(AFTER, split="nowhere")
        assert daemon.command("reload", check=False).returncode == 1
        take_until_weights(overriding, AFTER)
        assert all(has_weights(next(loader), BEFORE) for _ in range(30))


def test_an_edit_of_another_key_reaches_new_runs_only(training, mix):
    daemon, loader = training
    mix(AFTER, seed=8)
    assert "`seed` changed from 0 to 8" in daemon.command("reload", check=False).stdout
    with pytest.warns(UserWarning, match="new runs only.*`seed` changed from 0 to 8"):
        assert all(has_weights(next(loader), BEFORE) for _ in range(30))
    with daemon.loader("mix") as new:
        assert has_weights(next(new), AFTER) and new.info["seed"] == 8
    assert "`seed`" in runs_of(daemon)[0]["edit"]


def test_new_sources_must_have_matching_columns(training, mix, tmp_path):
    daemon, loader = training
    support.write_random_graph(tmp_path / "wide", features=9)
    mix({"a": 1, str(tmp_path / "wide"): 1})
    assert "feat" in daemon.wait_for_event("reload_refused")["message"]
    mix({str(tmp_path / "wide"): 1})
    daemon.wait_for_event("reload_skipped")
    with pytest.warns(UserWarning, match="new runs only.*feat"):
        assert all(has_weights(next(loader), BEFORE) for _ in range(30))


def test_total_steps_is_live(serve, mix):
    mix(BEFORE, total_steps=3)
    daemon = serve(mix.folder)
    with daemon.loader("mix") as loader:
        assert [batch.step for batch in loader] == [0, 1, 2]
        mix(BEFORE, total_steps=5)
        daemon.command("reload")
        assert [batch.step for batch in loader] == [3, 4] and len(loader) == 5


def test_the_old_mix_flows_while_a_new_source_compiles(training, mix, tmp_path):
    daemon, loader = training
    support.write_random_graph(tmp_path / "large", nodes=100_000, edges=2_000_000)
    weights = {"a": 1, str(tmp_path / "large"): 1}
    mix(weights)
    steps_while_compiling = 0
    while not daemon.find_events("reload_applied"):
        was_compiling = daemon.status()["compiling"]
        batches = [has_weights(next(loader), BEFORE) for _ in range(10)]
        steps_while_compiling += sum(batches) if was_compiling and daemon.status()["compiling"] else 0
    assert steps_while_compiling > 0
    take_until_weights(loader, weights)


def save_in_place(file, content):
    file.write_text(content)


def save_as_vim_does(file, content):
    file.with_name(".mix.yaml.swp").write_bytes(b"b0VIM\0")
    file.rename(file.with_name("mix.yaml~"))
    file.write_text(content)


def save_after_a_while_deleted(file, content):
    file.unlink()
    time.sleep(0.5)
    file.write_text(content)


def save_in_a_new_folder(file, content):
    shutil.rmtree(file.parent)
    time.sleep(0.3)
    file.parent.mkdir()
    file.write_text(content)


def save_slowly(file, content):
    with file.open("w") as out:
        for line in content.splitlines(keepends=True):  # From the second line on, what is there is a valid stream.
            out.write(line)
            out.flush()
            file.with_name("neighbour.txt").write_text("makes the daemon look")
            time.sleep(0.4)


@pytest.mark.parametrize(
    "save", [save_in_place, save_as_vim_does, save_after_a_while_deleted, save_in_a_new_folder, save_slowly]
)
def test_a_save_is_one_edit(training, mix, small_graphs, save):
    daemon, loader = training
    save(mix.file, text(small_graphs, AFTER))
    applied = daemon.wait_for_event("reload_applied")
    assert take_until_weights(loader, AFTER).step == applied["step"]
    daemon.command("reload")
    assert len(daemon.find_events("reload_applied")) == 1 and not daemon.find_events("reload_refused")


def test_a_configmap_swap(serve, mix, small_graphs, tmp_path):
    def publish(version, weights):
        (mix.folder / version).mkdir(parents=True)
        (mix.folder / version / "mix.yaml").write_text(text(small_graphs, weights))
        (mix.folder / "..data_tmp").symlink_to(version)
        (mix.folder / "..data_tmp").rename(mix.folder / "..data")

    publish("..2026_01", BEFORE)
    mix.file.symlink_to("..data/mix.yaml")
    (tmp_path / "daemon.yaml").write_text("poll_interval: 1h\n")
    daemon = serve(mix.folder, "--config", tmp_path / "daemon.yaml")
    with daemon.loader("mix") as loader:
        next(loader)
        publish("..2026_02", AFTER)
        shutil.rmtree(mix.folder / "..2026_01")
        daemon.wait_for_event("reload_applied")
        take_until_weights(loader, AFTER)
    assert [stream["name"] for stream in daemon.status()["streams"]] == ["mix"]


def test_sighup_finds_an_edit_that_no_event_tells_of(serve, mix, small_graphs, tmp_path):
    (tmp_path / "other-name").hardlink_to(mix(BEFORE))  # inotify reports a write under the name that was opened.
    (tmp_path / "daemon.yaml").write_text("poll_interval: 1h\n")
    daemon = serve(mix.folder, "--config", tmp_path / "daemon.yaml")
    with daemon.loader("mix") as loader:
        next(loader)
        (tmp_path / "other-name").write_text(text(small_graphs, AFTER))
        daemon.process.send_signal(signal.SIGHUP)
        daemon.wait_for_event("reload_applied")
        take_until_weights(loader, AFTER)


def test_editors_files_are_no_streams(training, mix):
    daemon, _ = training
    for name in [".mix.yaml.swp", "mix.yaml~", "#mix.yaml#", "mix.yaml.bak", "mix.yaml.tmp", "4913", ".hidden.yaml"]:
        (mix.folder / name).write_text("{{{")
    (mix.folder / ".#mix.yaml").symlink_to("user@host.1234")
    assert [stream["name"] for stream in json.loads(daemon.command("reload", "--json").stdout)["streams"]] == ["mix"]


def test_deleting_a_file_stops_new_runs_only(training, mix):
    daemon, loader = training
    mix.file.unlink()
    with pytest.raises(graphfeed.StreamError, match="no stream `mix`"):
        daemon.loader("mix")
    daemon.restart()
    assert [next(loader).step for _ in range(30)] == list(range(1, 31))


def test_a_file_that_returns_after_its_graphs_were_closed_is_an_edit(serve, mix):
    mix(BEFORE)
    daemon = serve(mix.folder)
    daemon.wait_for_event("stream_loaded")
    mix.file.unlink()
    daemon.wait_for_event("stream_removed")
    maps = Path(f"/proc/{daemon.process.pid}/maps")
    support.wait_until(lambda: str(daemon.cache_dir) not in maps.read_text(), "the graphs to be closed")
    mix(AFTER)
    daemon.wait_for_event("reload_applied")
    assert len(daemon.find_events("stream_loaded")) == 1


def test_a_new_loader_takes_the_file_as_it_is_now(training, mix, small_graphs):
    daemon, loader = training
    mix(AFTER)
    (mix.folder / "new.yml").write_text(text(small_graphs, {"c": 1}))
    with contextlib.ExitStack() as stack:
        resumed, new = (stack.enter_context(daemon.loader(name)) for name in ("mix", "new"))
        resumed.load_state_dict(loader.state_dict())
        assert has_weights(next(resumed), AFTER) and has_weights(next(new), {"c": 1})


def test_an_edit_waits_while_the_state_folder_cannot_be_written(serve, mix):
    mix(BEFORE)
    daemon = serve(mix.folder)
    with daemon.loader("mix") as loader:
        next(loader)
        runs = daemon.state_dir / "runs"
        runs.rename(runs.with_name("away"))
        runs.touch()
        mix(AFTER)
        assert "an edit is waiting: the state folder cannot be written" in daemon.command("reload").stdout
        with pytest.warns(UserWarning, match="is held up"):
            assert all(has_weights(next(loader), BEFORE) for _ in range(30))
        runs.unlink()
        runs.with_name("away").rename(runs)
        assert daemon.wait_for_event("run_switched")["step"] == take_until_weights(loader, AFTER).step


def test_ranks_that_were_told_of_the_end_take_more_steps_only_after_going_back(serve, mix):
    mix(BEFORE, total_steps=5)
    daemon = serve(mix.folder)
    loaders = ranks(daemon, "mix", 2, "job")
    assert [len(list(loader)) for loader in loaders] == [5, 5]
    mix(BEFORE, total_steps=10)
    assert "have been told that the stream has ended" in daemon.command("reload").stdout
    for loader in loaders:
        loader.seek(5)
    assert [len(list(loader)) for loader in loaders] == [5, 5]
    close_all(loaders)


def test_a_rank_that_joins_an_edited_run_again_is_warned(serve, mix):
    mix(BEFORE)
    daemon = serve(mix.folder)
    first, second = ranks(daemon, "mix", 2, "job")
    next(first)
    mix(AFTER)
    daemon.wait_for_event("reload_applied")
    first.close()
    with (
        pytest.warns(UserWarning, match="use another `run`"),
        second,
        daemon.loader("mix", rank=0, world_size=2, run="job") as again,
    ):
        assert has_weights(next(again), BEFORE)


def test_each_of_a_files_warnings_reaches_a_trainer_once_and_the_log(serve, mix, recwarn):
    def warned_of():
        messages = [str(warning.message) for warning in recwarn if "graphfeed: " in str(warning.message)]
        return [message.split("`")[1] for message in messages]

    mix(BEFORE, source_names=["a", "b"])
    daemon = serve(mix.folder)
    with daemon.loader("mix", global_batch_size=100, run="job") as loader:
        assert warned_of() == ["source_names", "global_batch_size"]
        mix(BEFORE, source_names=["a", "b"], upstream_sharded=True)  # It changes no batch.
        daemon.command("reload")
        assert [next(loader).step for _ in range(30)] == list(range(30))
        support.wait_until(lambda: "upstream_sharded" in daemon.log_tail(), "the log")
        logged = [(event["message"].split("`")[1], event.get("run")) for event in daemon.find_events("stream_warning")]
        assert set(logged) == {("source_names", None), ("global_batch_size", "job"), ("upstream_sharded", None)}
        daemon.restart()
        assert [next(loader).step for _ in range(30)] == list(range(30, 60))
    assert warned_of() == ["source_names", "global_batch_size", "upstream_sharded"]
    pulled = daemon.command("pull", "mix").stderr
    assert (pulled.count("`source_names`"), pulled.count("`upstream_sharded`")) == (1, 1)
