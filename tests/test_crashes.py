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
from concurrent.futures import ThreadPoolExecutor

import pytest

import graphfeed
import mixes
import molecules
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


# The streams that train side by side through the kills, each with the keys that set it apart.
KINDS = {
    "plain": {},
    "table": {"layout": "induced", "pad": {"nodes": 16, "edges": 32}, "feature_dtype": "int8"},
    "whole": {
        "task": "graph",
        "global_batch_nodes": 80,
        "level": "node",
        "pad": {"nodes": 16, "edges": 32, "graphs": 4},
    },
}


class Chaos:
    """Edits the streams and kills the daemon at random moments, from a thread, while ranks train at random speeds."""

    def __init__(self, small_graphs, folder, kills, seed):
        self.folder, self.streams = folder, folder / "streams"
        self.roots = {"plain": small_graphs, "table": small_graphs, "whole": folder / "whole"}
        for number, name in enumerate(mixes.SEEDS):
            molecules.write(self.roots["whole"] / name, seed=number)
        self.seed_table = folder / "seeds.parquet"
        support.write_table(self.seed_table, id=[row * row % 35 for row in range(50)], label=list(range(50)))
        self.dice, self.versions = random.Random(seed), []  # Each version's weights, and limits on passes.
        self.save_version(BEFORE, {})
        self.thread = threading.Thread(target=self.disturb, args=(kills,))
        self.kills = 0

    def start(self, daemon):
        self.daemon = daemon
        self.thread.start()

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
            for kind in KINDS:
                (self.streams / f"{kind}.yaml").write_text("names_weights: [broken")
            return
        weights = {name: self.dice.random() + 0.01 for name in self.dice.sample("abcd", self.dice.randint(2, 4))}
        if roll < 0.5:  # Graphs that have to be compiled, so that kills fall inside compiles too.
            name, seed = f"graph-{len(self.versions)}", len(self.versions)
            support.write_random_graph(self.folder / name, nodes=20_000, edges=200_000, seed=seed)
            molecules.write(self.roots["whole"] / name, seed=seed)
            weights[name] = 0.5
        limits = {name: self.dice.uniform(1, 3 * len(self.versions)) for name in weights if self.dice.random() < 0.5}
        self.save_version(weights, limits)

    def save_version(self, weights, limits):
        self.versions.append((weights, limits))
        for kind in KINDS:
            support.write_stream(self.streams / f"{kind}.yaml", **self.stream_keys(kind, len(self.versions) - 1))

    def stream_keys(self, kind, version):
        """The first source has a name of its own, by which batches show their version."""
        weights, limits = self.versions[version]
        all_weights = {f"v{version}": 0, "always": 0.1} | weights
        paths = [self.folder / name if name not in mixes.SEEDS and kind != "whole" else name for name in weights]
        sources = [{"path": "d"}, {"path": "d"}]
        sources += [{"path": path, "max_passes": limits.get(name)} for name, path in zip(weights, paths, strict=True)]
        if kind == "table":
            sources = [source | {"seeds": self.seed_table} for source in sources]
        keys = mixes.keys(self.roots[kind], all_weights, sources=sources, names=list(all_weights), **KINDS[kind])
        if kind == "whole":
            del keys["global_batch_size"], keys["fanouts"]
        return keys


def steer(loader, batch):
    """Calls that follow from the batch alone. The source that has no limit keeps the stream from ending."""
    dice = random.Random(batch.step)
    if dice.random() < 0.3:
        weights = {name: dice.random() + 0.01 for name in batch.sources if name in "abcd" and dice.random() < 0.7}
        weights["always"] = 0.2
        loader.set_weights(weights if dice.random() < 0.8 else None, delay=dice.choice([0, 1, 5, 20]))


def take_step(loader, kind, step):
    """The step's batch, and the digests of all its frames. Any requests follow from the step alone."""
    frames, dice = [], random.Random(f"requests {step}")
    if kind == "table" and dice.random() < 0.3:
        requests = [graphfeed.Seeds(nodes=dice.choices(range(35), k=5), source="always") for _ in range(3)]
        frames += map(digest, loader.sample_each(requests))
    batch = next(loader)
    assert batch.step == step
    steer(loader, batch)
    return batch, (*frames, digest(batch))


def start_job(chaos, kind, world_size, run):
    """None if the file is broken and will stay so."""
    while chaos.thread.is_alive():
        try:
            return ranks(chaos.daemon, kind, world_size, run)
        except graphfeed.StreamError as error:
            assert "cannot be read as YAML" in str(error)
            time.sleep(0.05)
    return None


def train_through(chaos, kind):
    """Each job resumes the one before. Returns for each step its version, and each rank's frames."""
    dice, steps, state = random.Random(kind), [], None
    for job in itertools.count():
        if not (loaders := start_job(chaos, kind, dice.randint(1, 4), f"{kind}-{job}")):
            print(f"{kind}: {job} jobs")
            return steps
        for loader in loaders if state else []:
            loader.load_state_dict(state)
        taken, length = [[] for _ in loaders], dice.randint(20, 60)
        while behind := [rank for rank in range(len(loaders)) if len(taken[rank]) < length]:
            rank = dice.choice(behind)
            for _ in range(min(dice.randint(1, 12), length - len(taken[rank]))):
                batch, frames = take_step(loaders[rank], kind, len(steps) + len(taken[rank]))
                taken[rank].append((int(batch.sources[0].removeprefix("v")), frames))
            time.sleep(0.03)
        state = dice.choice(loaders).state_dict()
        close_all(loaders)
        for of_step in zip(*taken, strict=True):
            versions, frames = zip(*of_step, strict=True)
            assert len(set(versions)) == 1, f"the ranks of {kind} disagree at step {len(steps)}"
            steps.append((versions[0], frames))


def replay(model, kind, steps):
    """Compares the steps with the model's, and counts what was among them."""
    tally, state, numbers = collections.Counter(), None, itertools.count()
    for (version, world_size), stretch in itertools.groupby(steps, lambda step: (step[0], len(step[1]))):
        loaders = ranks(model, f"{kind}-v{version}", world_size, f"model-{kind}")
        for loader in loaders if state else []:
            loader.load_state_dict(state)
        for _, frames in stretch:
            step = next(numbers)
            batches, expected = zip(*(take_step(loader, kind, step) for loader in loaders), strict=True)
            assert frames == expected, f"{kind} differs at step {step}"
            is_steered = batches[0].state["sources"]["weight"] is not None
            has_stopped_source = not is_steered and 0 in [*batches[0].weights.values()][1:]
            tally.update(steered=is_steered, with_a_stopped_source=has_stopped_source, with_requests=len(frames[0]) > 1)
        state = loaders[0].state_dict()
        close_all(loaders)
    return tally


def for_each_kind(function):
    with ThreadPoolExecutor(len(KINDS)) as threads:
        return dict(zip(KINDS, threads.map(function, KINDS), strict=True))


@pytest.mark.parametrize("kills", [10, pytest.param(200, marks=pytest.mark.long)])
def test_training_through_sigkills_equals_an_undisturbed_daemon(serve, small_graphs, tmp_path, kills):
    chaos = Chaos(small_graphs, tmp_path, kills, seed=1)
    daemon = serve(chaos.streams)
    for kind in KINDS:
        daemon.wait_for_event("stream_loaded", stream=kind)
    chaos.start(daemon)
    try:
        steps = for_each_kind(lambda kind: train_through(chaos, kind))
    finally:
        chaos.thread.join()
    assert chaos.kills == kills
    assert not daemon.find_events("panic") and not daemon.find_events("state_failed")

    # The model: one thread, no edit, no prefetch that matters and no crash; each version is a stream of its own.
    used = {kind: [version for version, _ in steps[kind]] for kind in KINDS}
    for kind, versions in used.items():
        assert versions == sorted(versions)
        for version in set(versions):
            support.write_stream(tmp_path / "model" / f"{kind}-v{version}.yaml", **chaos.stream_keys(kind, version))
    model = serve(tmp_path / "model", "--threads", 1)
    for kind, tally in for_each_kind(lambda kind: replay(model, kind, steps[kind])).items():
        print(f"{kind}: {kills} kills, {len(steps[kind])} steps, {len(set(used[kind]))} versions, steps {dict(tally)}")
        assert tally["steered"] > 0 and (kills < 100 or tally["with_a_stopped_source"] > 0)
        assert kind != "table" or tally["with_requests"] > 0
