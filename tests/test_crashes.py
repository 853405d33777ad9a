"""Real processes, killed with SIGKILL."""

import collections
import itertools
import os
import random
import shutil
import signal
import subprocess
import sys
import threading
import time

import pytest

import graphfeed
import mixes
import support
from mixes import close_all, digest, has_weights, ranks, runs_of

BEFORE, AFTER = {"a": 1, "b": 1}, {"a": 1, "c": 3}

TRAINER = """
import os, sys, time, graphfeed
loader = graphfeed.Loader("mix", socket=sys.argv[1], run="victim")
kept = [next(loader) for _ in range(5)]
child = os.fork() if sys.argv[2] == "fork" else -1
if child == 0:
    time.sleep(120)
    os._exit(0)
print(child, flush=True)
for batch in loader:
    pass
"""

# Each save of a run begins by making sure of its folder. This holds it there for as long as the file $GATE exists.
SLOW_STATE_FOLDER = """
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>
int mkdir(const char *path, mode_t mode) {
  while (strstr(path, "/state/runs") && truncate(getenv("GATE"), 1) == 0) usleep(10000);
  return mkdirat(AT_FDCWD, path, mode);
}
"""


def start_trainer(daemon, how="plain"):
    trainer = subprocess.Popen([sys.executable, "-c", TRAINER, daemon.socket, how], stdout=subprocess.PIPE, text=True)
    with trainer.stdout:
        return trainer, int(trainer.stdout.readline())


def test_a_write_that_hangs_holds_up_no_earlier_step_and_a_crash_in_it_changes_none(serve, mix, tmp_path):
    gate, library = tmp_path / "gate", tmp_path / "slow.so"
    support.run_command("cc", "-shared", "-fPIC", "-xc", "-", "-o", library, input=SLOW_STATE_FOLDER)
    mix(BEFORE)
    daemon = serve(mix.folder, env={"LD_PRELOAD": str(library), "GATE": str(gate)})
    fast, slow = ranks(daemon, "mix", 2, "job")
    plans = [next(fast).plan for _ in range(60)]
    assert next(slow).plan == plans.pop(0)
    gate.touch()
    mix(AFTER)
    support.wait_until(lambda: gate.stat().st_size, "the write of the edit")
    assert [next(slow).plan for _ in range(30)] == plans[:30]
    assert len(runs_of(daemon)) == 1 and not daemon.find_events("reload_applied")

    daemon.kill()
    gate.unlink()
    daemon.start().command("reload")
    assert [next(slow).plan for _ in plans[30:]] == plans[30:]
    later = [(next(fast), next(slow).plan) for _ in range(30)]
    assert all(batch.plan == plan for batch, plan in later) and has_weights(later[-1][0], AFTER)
    close_all([fast, slow])


@pytest.mark.parametrize("stop", [signal.SIGKILL, signal.SIGTERM])
def test_loaders_go_on_with_the_very_batches_though_the_file_is_broken_and_the_cache_gone(serve, mix, stop):
    mix(BEFORE)
    daemon = serve(mix.folder)
    fast, slow = ranks(daemon, "mix", 2, "job")
    held = [next(fast) for _ in range(10)]
    mix(AFTER)
    switch = daemon.wait_for_event("reload_applied")["step"]
    held += [next(fast) for _ in range(30)]
    frames = [digest(batch) for batch in held]
    mix.file.write_text("names_weights: {{{")
    assert daemon.stop(stop) == (0 if stop == signal.SIGTERM else -signal.SIGKILL)
    shutil.rmtree(daemon.cache_dir)
    daemon.start()

    assert [has_weights(next(slow), AFTER) for _ in range(40)] == [step >= switch for step in range(40)]
    fast.seek(0)
    assert [digest(next(fast)) for _ in range(40)] == frames == [digest(batch) for batch in held]
    with pytest.raises(graphfeed.StreamError, match="cannot be read as YAML"):
        daemon.loader("mix")
    close_all([fast, slow])


def test_an_edit_made_while_the_daemon_was_down_waits_for_the_furthest_rank(serve, mix):
    mix(BEFORE)
    daemon = serve(mix.folder)
    fast, slow = ranks(daemon, "mix", 2, "job")
    next(slow)
    assert all(has_weights(next(fast), BEFORE) for _ in range(100))
    daemon.kill()
    mix(AFTER)
    daemon.start().wait_for_event("stream_loaded", len(daemon.events))
    assert all(has_weights(next(slow), BEFORE) for _ in range(50))
    assert "rank 0 has not come back" in runs_of(daemon)[0]["edit"]
    assert mixes.take_until_weights(fast, AFTER).step == mixes.take_until_weights(slow, AFTER).step >= 100
    close_all([fast, slow])


def test_a_loader_gives_up_at_its_timeout_and_is_warned_of_a_lost_state_folder(serve, mix):
    mix(BEFORE)
    daemon = serve(mix.folder)
    with daemon.loader("mix", timeout=2) as loader:
        steps = [next(loader).step]
        daemon.kill()
        with pytest.raises(graphfeed.DaemonUnavailable):
            steps.extend(batch.step for batch in loader)
        shutil.rmtree(daemon.state_dir)
        daemon.start().wait_for_event("stream_loaded", len(daemon.events))
        with pytest.warns(UserWarning, match="no record of run"):
            steps.append(next(loader).step)
    assert steps == list(range(len(steps)))


@pytest.mark.parametrize("version", [1, 2])
def test_a_state_folder_of_each_version_opens(serve, tmp_path, version):
    """The golden run had the weights {a: 1} until step 6, and {a: 1, b: 1} from there on."""
    for name, edges in {"a": "0,1\n1,2\n2,0\n", "b": "0,1\n1,0\n"}.items():
        (tmp_path / name).mkdir()
        (tmp_path / name / "edges.csv").write_text(f"src,dst\n{edges}")
    stream = support.write_stream(tmp_path / "mix.yaml", names_weights={"a": 1}, global_batch_size=2)
    daemon = serve(tmp_path)
    with daemon.loader("mix", run="job", fanouts=[1]) as loader:
        daemon.kill()
        stream.write_text("{{{")
        shutil.rmtree(daemon.state_dir)
        shutil.copytree(support.ROOT / f"tests/golden/state-v{version}", daemon.state_dir)
        for record in daemon.state_dir.rglob("*.json"):
            moved = record.read_text().replace("/srv/streams", str(tmp_path))
            record.write_text(moved.replace('"uid":0', f'"uid":{os.getuid()}'))
        daemon.start()
        assert [next(loader).sources for _ in range(8)] == [["a"]] * 6 + [["a", "b"]] * 2
    assert not daemon.find_events("state_failed")


@pytest.mark.parametrize("how", ["plain", "fork", "stop", "daemon-down"])
def test_a_killed_trainer_leaves_nothing_behind_and_the_others_go_on(serve, mix, how):
    mix(BEFORE)
    daemon = serve(mix.folder)
    daemon.wait_for_event("stream_loaded")
    daemon.command("reload")
    descriptors = mixes.descriptor_count(daemon)
    trainer, child = start_trainer(daemon, how)
    try:
        if how == "stop":
            trainer.send_signal(signal.SIGSTOP)
        with daemon.loader("mix") as other:
            assert [next(other).step for _ in range(50)] == list(range(50))
            if how == "daemon-down":
                daemon.kill()
            trainer.kill()
            trainer.wait()
            if how == "daemon-down":
                daemon.start()
            assert [next(other).step for _ in range(50)] == list(range(50, 100))
        support.wait_until(lambda: not runs_of(daemon), "the runs to end")
        support.wait_until(lambda: mixes.descriptor_count(daemon) <= descriptors, "the descriptors to be closed")
        assert daemon.status()["shared_memory"]["used_bytes"] == 0 == mixes.mapped_slots(daemon)
        assert list((daemon.state_dir / "runs").iterdir()) == []
    finally:
        trainer.kill()
        if child > 0:
            os.kill(child, signal.SIGKILL)


def test_a_loader_that_is_closed_before_it_has_reconnected_leaves_its_run(serve, mix):
    mix(BEFORE)
    daemon = serve(mix.folder)
    with daemon.loader("mix") as loader:
        next(loader)
        daemon.restart()
        assert len(runs_of(daemon)) == 1
    support.wait_until(lambda: not runs_of(daemon), "the run to end")


def test_an_interrupted_loader_stays_in_its_run(serve, mix):
    mix(BEFORE)
    daemon = serve(mix.folder)

    def interrupt_the_seek(thread):
        support.wait_until(lambda: "the plan to be replayed" in runs_of(daemon)[0]["verdict"], "status to say why")
        signal.pthread_kill(thread, signal.SIGINT)

    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    with daemon.loader("mix") as loader:
        next(loader)
        try:
            with pytest.raises(KeyboardInterrupt):
                threading.Thread(target=interrupt_the_seek, args=[threading.get_ident()]).start()
                loader.seek(10**12)
        finally:
            signal.signal(signal.SIGINT, previous)
        mix.file.unlink()
        daemon.wait_for_event("trainer_joined", resumed=True)
        assert next(loader).step == 1


def test_every_close_is_logged_as_one(serve, mix):
    mix(BEFORE)
    daemon = serve(mix.folder)
    for _ in range(40):
        with daemon.loader("mix") as loader:
            next(loader)
    support.wait_until(lambda: len(daemon.find_events("trainer_left")) == 40, "them to leave")
    assert {event["reason"] for event in daemon.find_events("trainer_left")} == {"it closed"}


class Chaos:
    """Edits the stream and kills the daemon at random moments, from a thread, while ranks train at random speeds."""

    def __init__(self, daemon, mix, small_graphs, tmp_path, kills, seed):
        self.daemon, self.mix, self.small_graphs, self.tmp_path = daemon, mix, small_graphs, tmp_path
        # Each version's stream keys. Its first source has a name of its own, by which batches show it.
        self.dice, self.versions = random.Random(seed), [version_keys(0, BEFORE, {})]
        self.thread = threading.Thread(target=self.disturb, args=(kills,))
        self.kills = 0

    def disturb(self, kills):
        while self.kills < kills:
            if self.dice.random() < 0.7:
                self.edit()
            time.sleep(self.dice.choice([0.0, 0.05, 0.12, 0.13, 0.15, 0.2, 0.3, 0.5]))
            self.daemon.restart(wait=False)
            self.kills += 1
            time.sleep(self.dice.choice([0.0, 0.01, 0.1, 0.2, 0.3]))

    def edit(self):
        roll = self.dice.random()
        if roll < 0.2:
            return self.mix.file.write_text("names_weights: [broken")
        weights = {name: self.dice.random() + 0.01 for name in self.dice.sample("abcd", self.dice.randint(2, 4))}
        if roll < 0.5:  # A graph that has to be compiled, so that kills fall inside compiles too.
            graph = self.tmp_path / f"graph-{len(self.versions)}"
            support.write_random_graph(graph, nodes=20_000, edges=200_000, seed=len(self.versions))
            weights[str(graph)] = 0.5
        limits = {name: self.dice.uniform(1, 3 * len(self.versions)) for name in weights if self.dice.random() < 0.5}
        self.versions.append(version_keys(len(self.versions), weights, limits))
        return self.mix(**self.versions[-1])


def version_keys(number, weights, limits):
    all_weights = {f"v{number}": 0, "always": 0.1} | weights
    sources = ["d", "d", *({"path": name, "max_passes": limits.get(name)} for name in weights)]
    return {"weights": all_weights, "sources": sources, "names": list(all_weights)}


def steer(loader, batch):
    """Calls that follow from the batch alone. The source that has no limit keeps the stream from ending."""
    dice = random.Random(batch.step)
    if dice.random() < 0.3:
        weights = {name: dice.random() + 0.01 for name in batch.sources if name in "abcd" and dice.random() < 0.7}
        weights["always"] = 0.2
        loader.set_weights(weights if dice.random() < 0.8 else None, delay=dice.choice([0, 1, 5, 20]))


def start_job(daemon, world_size, run, chaos):
    """None if the file is broken and will stay so."""
    while chaos.thread.is_alive():
        try:
            return ranks(daemon, "mix", world_size, run)
        except graphfeed.StreamError as error:
            assert "cannot be read as YAML" in str(error)
            time.sleep(0.05)
    return None


@pytest.mark.parametrize("kills", [15, pytest.param(200, marks=pytest.mark.long)])
def test_training_through_sigkills_equals_an_undisturbed_daemon(serve, mix, small_graphs, tmp_path, kills):
    mix(**version_keys(0, BEFORE, {}))
    daemon = serve(mix.folder)
    daemon.wait_for_event("stream_loaded")
    chaos, dice = Chaos(daemon, mix, small_graphs, tmp_path, kills, seed=1), random.Random(2)
    chaos.thread.start()
    steps, state = [], None  # For each step: its version, and each rank's frame.
    try:
        for job in itertools.takewhile(lambda _: chaos.thread.is_alive(), itertools.count()):
            if not (loaders := start_job(daemon, dice.randint(1, 4), f"job-{job}", chaos)):
                break
            for loader in loaders if state else []:
                loader.load_state_dict(state)
            taken, length = [[] for _ in loaders], dice.randint(30, 120)
            while behind := [rank for rank in range(len(loaders)) if len(taken[rank]) < length]:
                rank = dice.choice(behind)
                for batch in itertools.islice(loaders[rank], min(dice.randint(1, 12), length - len(taken[rank]))):
                    taken[rank].append((int(batch.sources[0].removeprefix("v")), digest(batch)))
                    steer(loaders[rank], batch)
                time.sleep(0.03)
            state = dice.choice(loaders).state_dict()
            close_all(loaders)
            for of_step in zip(*taken, strict=True):
                versions, frames = zip(*of_step, strict=True)
                assert len(set(versions)) == 1, f"the ranks disagree at step {len(steps)}"
                steps.append((versions[0], frames))
    finally:
        chaos.thread.join()
    used = [version for version, _ in steps]
    assert chaos.kills == kills and used == sorted(used)
    assert not daemon.find_events("panic") and not daemon.find_events("state_failed")

    # The model: one thread, no edit, no prefetch that matters and no crash; each version is a stream of its own.
    for version in set(used):
        keys = mixes.keys(small_graphs, **chaos.versions[version])
        support.write_stream(tmp_path / "model" / f"v{version}.yaml", **keys)
    model, state = serve(tmp_path / "model", "--threads", 1), None
    tally = collections.Counter()
    for (version, world_size), stretch in itertools.groupby(steps, lambda step: (step[0], len(step[1]))):
        loaders = ranks(model, f"v{version}", world_size, "model")
        for loader in loaders if state else []:
            loader.load_state_dict(state)
        for _, frames in stretch:
            batches = [next(loader) for loader in loaders]
            assert tuple(map(digest, batches)) == frames
            for loader, batch in zip(loaders, batches, strict=True):
                steer(loader, batch)
            is_steered = batch.state["sources"]["weight"] is not None
            tally.update(
                steered=is_steered, with_a_stopped_source=not is_steered and 0 in [*batch.weights.values()][1:]
            )
        state = loaders[0].state_dict()
        close_all(loaders)
    print(f"{kills} kills, {job + 1} jobs, {len(steps)} steps, {len(set(used))} versions in force, steps {dict(tally)}")
    assert tally["steered"] > 0 and (kills < 100 or tally["with_a_stopped_source"] > 0)
