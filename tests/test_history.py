"""`graphfeed history`, checked against the batches that trainers really got."""

import json
import shutil
import signal
import socket
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import mixes
import support
from mixes import close_all, ranks, take_until_weights

BEFORE, AFTER = {"a": 1, "b": 1}, {"a": 1, "b": 3}
GOLDEN = support.ROOT / "tests" / "golden" / "history-v1"


def history(daemon, *args):
    return json.loads(daemon.command("history", *args, "--json").stdout)["runs"]


def course(daemon, run="job"):
    """Each stretch of steps as its first and last, and each move as its cause and its two steps."""
    (found,) = history(daemon, run)
    keys = {"steps": ("first_step", "last_step"), "move": ("cause", "from_step", "step"), "gap": ("kind",)}
    return [tuple(entry[key] for key in keys[entry["kind"]]) for entry in found["entries"]]


def weights_at(daemon, step, run="job"):
    """For each time that the run took the step."""
    entries = history(daemon, run, "--step", step)[-1]["entries"]
    return [entry["weights"] for entry in entries if entry["last_step"] is not None]


def take(loader, count):
    return [next(loader).weights for _ in range(count)]


def wait_for_no_runs(daemon):
    support.wait_until(lambda: not mixes.runs_of(daemon), "the runs to end")


@pytest.fixture
def served(serve, mix):
    mix(BEFORE)
    return serve(mix.folder)


def test_each_step_has_its_exact_weights_through_edits_and_sigkills_and_after_the_end(served, mix, small_graphs):
    ramp = {"schedule_type": "changing", "init_weights": [7, 1], "end_weights": [1, 2], "steps": 61}
    with served.loader("mix", run="job", global_batch_size=6) as loader:
        got = take(loader, 5)
        support.write_stream(
            mix.file, data_root=small_graphs, sources=["a", "c"], names=["a", "c"], schedule=[ramp], fanouts=[3, 2]
        )
        served.command("reload")
        served.restart()
        got += take(loader, 30)
        sources = loader.info["sources"]
        mix(AFTER)
        served.command("reload")
        got += take(loader, 30)
    wait_for_no_runs(served)
    assert served.wait_for_event("run_ended")["next_step"] == 65
    served.stop()
    served.start()
    assert len({tuple(weights.values()) for weights in got}) > 10
    assert [weights_at(served, step) for step in range(65)] == [[weights] for weights in got]
    (run,) = history(served, "job")
    assert run["ended"] and (run["next_step"], run["may_be_further"]) == (65, False)
    assert [entry["kind"] for entry in run["entries"]] == ["steps"] * 3
    ramped = run["entries"][1]
    assert (ramped["settings"]["global_batch_size"], ramped["settings"]["fanouts"]) == (6, [3, 2])
    for source in ramped["sources"]:
        assert all(source[key] == sources[source["name"]][key] for key in ("path", "version", "numbering", "seeds"))

    beyond = served.command("history", "job", "--step", 65, check=False)
    assert beyond.returncode == 1 and "not known to have had step 65" in beyond.stdout
    shown = served.command("history", "job").stdout
    assert "weights: a 0.2500, b 0.7500" in shown and sources["c"]["version"] in shown and "changing to" in shown
    assert "no run `other`" in served.command("history", "other", check=False).stderr


def test_the_log_has_the_same_facts(served, mix):
    with served.loader("mix", run="job") as loader:
        next(loader)
        mix(AFTER)
        served.command("reload")
        step = take_until_weights(loader, AFTER).step
        loader.seek(1)
    ended = served.wait_for_event("run_ended", run="job")
    (run,) = history(served, "job")
    keys = ("file", "digest", "sources", "schedule", "settings")
    logged = [[event[key] for key in ("step", *keys)] for event in served.find_events("run_version", run_id=run["id"])]
    assert logged == [[entry[key] for key in ("first_step", *keys)] for entry in run["entries"][:2]]
    assert served.find_events("run_moved", cause="seek", from_step=step + 1, step=1) and ended["next_step"] == 1


@pytest.mark.parametrize("world_size", [1, 3])
def test_resumes_and_seeks_are_told_once_and_reconnects_never(served, world_size):
    with served.loader("mix", seed=5) as earlier:
        take(earlier, 40)
        checkpoint = earlier.state_dict()
    loaders = ranks(served, "mix", world_size, "job")
    with pytest.warns(UserWarning, match="checkpoint's `seed`"):
        for loader in loaders:
            loader.load_state_dict(checkpoint)
            take(loader, 1)
    served.restart()
    for action in (lambda it: take(it, 9), lambda it: it.seek(45), lambda it: take(it, 2)):
        list(map(action, loaders))
    served.restart()
    for action in (lambda it: take(it, 1), lambda it: it.seek(60), lambda it: take(it, 1)):
        list(map(action, loaders))
    assert course(served) == [("resume", 0, 40), (40, 49), ("seek", 50, 45), (45, 47), ("seek", 48, 60), (60, 60)]
    assert {entry["seed"] for entry in history(served, "job")[0]["entries"]} == {5}
    shown = served.command("history", "job").stdout
    assert "resumed from a checkpoint at step 40" in shown and "went back from step 50 to step 45" in shown
    close_all(loaders)


def test_a_step_that_was_taken_again_after_an_edit_has_both_its_weights(served, mix):
    with served.loader("mix", run="job") as loader:
        take(loader, 60)
        loader.seek(0)
        mix(AFTER)
        served.command("reload")
        step = take_until_weights(loader, AFTER).step
        assert step < 60 and weights_at(served, step) == [mixes.shares(BEFORE), mixes.shares(AFTER)]


def test_an_edit_in_sync_and_the_streams_end_are_no_moves(served, mix):
    with served.loader("mix", run="job", follow_edits=False) as loader:
        take(loader, 4)
        mix(AFTER, total_steps=9)
        served.command("reload")
        assert loader.sync() and len(list(loader)) == 5 and not loader.sync()
        assert course(served) == [(0, 3), (4, 8)]


def test_a_graph_that_moves_keeps_its_old_path_for_the_steps_that_are_past(served, mix, small_graphs, tmp_path):
    shutil.copytree(small_graphs, tmp_path / "moved")
    with served.loader("mix", run="job") as loader:
        take(loader, 4)
        support.write_stream(mix.file, **mixes.keys(tmp_path / "moved", BEFORE))
        served.command("reload")
        take(loader, 2)
        paths = [entry["sources"][0]["path"] for entry in history(served, "job")[0]["entries"]]
        assert (course(served), paths) == ([(0, 3), (4, 5)], [str(small_graphs / "a"), str(tmp_path / "moved" / "a")])


def test_steps_count_that_a_trainer_took_from_its_prefetch_just_before_it_closed(served):
    with served.loader("mix", run="job") as loader:
        take(loader, 5)
        support.wait_until(lambda: mixes.runs_of(served)[0]["totals"]["batches"] >= 8, "batches to be prefetched")
        served.process.send_signal(signal.SIGSTOP)
        take(loader, 3)
    served.process.send_signal(signal.SIGCONT)
    assert served.wait_for_event("run_ended")["next_step"] == 8


def test_runs_of_one_name_are_kept_apart(served, mix):
    for weights in (BEFORE, AFTER):
        mix(weights)
        with served.loader("mix", run="job") as loader:
            next(loader)
        wait_for_no_runs(served)
    first, second = history(served, "job")
    assert [weights_at(served, 0, run["id"]) for run in (first, second)] == [[mixes.shares(w)] for w in (BEFORE, AFTER)]


def test_eval_passes_add_nothing_and_a_derived_run_names_its_parent(served):
    with served.loader("mix", run="job") as train, train.derive(split="val", mode="eval") as val:
        lengths = [len(list(val)) for _ in range(3)]
        derived = history(served)[1]
        assert (derived["parent"], derived["mode"]) == ("job", "eval")
        assert course(served, derived["id"]) == [(0, lengths[0] - 1)]


def test_a_history_that_cannot_be_written_loses_no_batch_and_no_entry(served, mix):
    (served.state_dir / "history").touch()
    with served.loader("mix", run="job") as loader:
        take(loader, 3)
        mix(AFTER)
        served.command("reload")
        step = take_until_weights(loader, AFTER).step
        loader.seek(1)
        served.wait_for_event("state_failed")
        expected = [(0, step - 1), (step, step), ("seek", step + 1, 1)]
        assert course(served)[:3] == expected
        (served.state_dir / "history").unlink()
        support.wait_until(lambda: list(served.state_dir.glob("history/*/run.json")), "another try")
        served.restart()
        assert course(served)[:3] == expected


def test_a_full_disk_loses_no_batch(serve, mix, tmp_path, monkeypatch):
    private_mounts = ["unshare", "--map-root-user", "--mount"]
    support.require(support.run_command(*private_mounts, "true", check=False).returncode == 0, "user namespaces")
    script = f'mkdir "$6" && mount -t tmpfs -o size=256k none "$6" && exec {support.BINARY} "$@"'
    (tmp_path / "wrapper").write_text(f"#!/bin/sh\nexec {' '.join(private_mounts)} sh -c '{script}' sh \"$@\"\n")
    (tmp_path / "wrapper").chmod(0o755)
    mix(BEFORE)
    with monkeypatch.context() as patch:
        patch.setattr(support, "BINARY", tmp_path / "wrapper")
        daemon = serve(mix.folder)
    state_dir = Path(f"/proc/{daemon.process.pid}/root{daemon.state_dir}")
    with pytest.raises(OSError, match="No space"):
        (state_dir / "filler").write_bytes(bytes(1 << 20))
    with daemon.loader("mix", run="job") as loader:
        loader.seek(3)
        assert [next(loader).step for _ in range(30)] == list(range(3, 33))
    assert "No space" in daemon.wait_for_event("state_failed", file=str(daemon.state_dir / "history"))["message"]
    daemon.wait_for_event("run_ended")
    assert course(daemon) == [("seek", 0, 3), (3, 32)]
    (state_dir / "filler").unlink()
    support.wait_until(lambda: list(state_dir.glob("history/*/run.json")), "another try")
    assert course(daemon) == [("seek", 0, 3), (3, 32)]


def test_versions_that_a_crash_kept_from_the_history_are_noted_after_it(served, mix):
    with served.loader("mix", run="job") as loader:
        next(loader)
        shutil.copytree(served.state_dir / "history", served.home / "earlier")
        steps = []
        for weights in (AFTER, {"c": 1}):
            mix(weights)
            served.command("reload")
            steps.append(take_until_weights(loader, weights).step)
        served.kill()
        shutil.rmtree(served.state_dir / "history")
        (served.home / "earlier").rename(served.state_dir / "history")
        served.start()
        take(loader, 30)
        assert course(served) == [(0, steps[0] - 1), (steps[0], steps[1] - 1), (steps[1], steps[1] + 30)]


@pytest.mark.filterwarnings("ignore:.*no record of run")
def test_a_run_whose_state_was_lost_claims_no_earlier_step(served):
    with served.loader("mix", run="job") as loader:
        take(loader, 7)
        served.kill()
        shutil.rmtree(served.state_dir)
        served.start()
        take(loader, 30)
        ((cause, _, step), steps) = course(served)
        assert (cause, steps) == ("rebuild", (step, 36)) and step >= 7


def test_the_golden_history_is_read_as_it_was(serve, mix):
    mix(BEFORE)
    daemon = serve(mix.folder)
    daemon.kill()
    shutil.copytree(GOLDEN / "history", daemon.state_dir / "history")
    daemon.start()

    def has_all(found, expected):
        if isinstance(expected, dict):
            return all(has_all(found[key], value) for key, value in expected.items())
        if isinstance(expected, list):
            return len(found) == len(expected) and all(map(has_all, found, expected))
        return found == expected

    assert has_all(history(daemon, "job"), json.loads((GOLDEN / "answer.json").read_text())["runs"])


def test_a_job_with_a_private_daemon_has_a_history_while_it_lives(mix):
    job = "import graphfeed, support, sys, glob; loader = graphfeed.Loader.from_file(sys.argv[1]); next(loader)\n"
    job += "(socket,) = glob.glob(sys.argv[2] + '/graphfeed-private-*/graphfeed.sock')\n"
    job += "print(support.run('history', '--step', 0, '--socket', socket).stdout)"
    with tempfile.TemporaryDirectory(dir="/tmp") as temp:
        assert "weights: a 0.25, b 0.75" in support.run_python(job, mix(AFTER), temp, env={"TMPDIR": temp}).stdout


JOB = """
import graphfeed, sys, torch.distributed as distributed
if sys.argv[2] == "group first":
    distributed.init_process_group("gloo")
with graphfeed.Loader("mix", socket=sys.argv[1]) as loader:
    if sys.argv[2] == "loader first":
        distributed.init_process_group("gloo")
    next(loader)
    distributed.barrier()
distributed.destroy_process_group()
"""


@pytest.mark.parametrize(("launcher", "order"), [("torchrun", "loader first"), ("shell", "group first")])
def test_a_later_job_on_the_same_port_gets_another_name(served, tmp_path, launcher, order):
    (tmp_path / "job.py").write_text(JOB)
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    job = [tmp_path / "job.py", served.socket, order]
    env = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": port, "WORLD_SIZE": 2, "GLOO_SOCKET_IFNAME": "lo"}
    torchrun = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1", f"--master-port={port}"]
    for _ in range(2):
        if launcher == "torchrun":
            support.run_command(sys.executable, *torchrun, *job, env={"GLOO_SOCKET_IFNAME": "lo"})
        else:
            with ThreadPoolExecutor() as pool:
                list(pool.map(lambda rank: support.run_command(sys.executable, *job, env=env | {"RANK": rank}), [0, 1]))
    first, second = history(served)
    assert first["name"] != second["name"] and all(f":{port}/" in run["name"] for run in (first, second))


def test_a_step_that_was_answered_with_the_end_is_not_in_it(serve, mix):
    mix({"a": 1, "b": 1}, total_steps=5)
    daemon = serve(mix.folder)
    with daemon.loader("mix", run="job") as loader:
        assert len(list(loader)) == 5
        mix({"a": 3, "b": 1}, total_steps=9)
        daemon.command("reload")
    daemon.wait_for_event("run_ended")
    assert [daemon.command("history", "job", "--step", step, check=False).returncode for step in (4, 5)] == [0, 1]
