"""A soak: trainers come and go while the stream's weights and paths are edited, and every batch is checked.

One trainer stays throughout, and the awkward ones of soak_loads.py and the other kinds of stream of soak_kinds.py take
turns. Prints what the daemon holds over time, how evenly runs were served, and how long edits took. Fails if the
daemon's holdings grow or the shares are uneven.
Needs numpy, pyarrow and pytest, and a release build or GRAPHFEED_BIN.
"""

import argparse
import collections
import contextlib
import itertools
import multiprocessing
import os
import random
import re
import signal
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from multiprocessing.synchronize import Event
from pathlib import Path
from typing import NamedTuple

import numpy as np

ROOT = Path(__file__).resolve().parent.parent
sys.path[:0] = [str(ROOT / "python"), str(ROOT / "tests")]
os.environ.setdefault("GRAPHFEED_BIN", str(ROOT / "target" / "release" / "graphfeed"))

from soak_kinds import Kinds  # noqa: E402
from soak_loads import HOARDER, Loads  # noqa: E402

import graphfeed  # noqa: E402
import support  # noqa: E402

NODES = {"a": 30_000, "b": 50_000, "c": 70_000, "d": 90_000}
DEGREE, STRIDE = 16, 997  # Node n's in-neighbours are n + STRIDE, n + 2 STRIDE and so on.
BATCH_SEEDS, FANOUTS = 512, [10, 5]
EDIT_INTERVAL_S, WINDOW_S, LIFETIME_S = 3, 10, (15, 60)
GROWTH_TOLERANCE, SHARE_TOLERANCE = 0.05, 0.25
PATH_COUNT = 8  # Source `a` moves between this many graphs, which differ in the order of their edges.
EDITS_PER_LOAD = 3
SHARED_MEMORY_LIMIT, MAX_STATE_MIB, SETTLING_S = "1GiB", 16, 30
MIB = 1 << 20


class Usage(NamedTuple):
    heap_mib: float
    slots_mib: float
    descriptors: float
    graph_mappings: float
    other_mappings: float
    state_mib: float
    cache_mib: float


def write_graphs(root: Path) -> None:
    for name, nodes in NODES.items():
        ids, hops = np.arange(nodes), np.tile(np.arange(1, DEGREE + 1), nodes)
        feat = np.stack([ids, np.full(nodes, nodes)], axis=1).astype(np.float32)
        dst = ids.repeat(DEGREE)
        src = (dst + hops * STRIDE) % nodes
        for turn, path in enumerate([f"a{turn}" for turn in range(PATH_COUNT)] if name == "a" else [name]):
            support.write_table(root / path / "nodes.parquet", id=ids, feat=feat)
            support.write_table(root / path / "edges.parquet", src=np.roll(src, turn), dst=np.roll(dst, turn))


def write_mix(root: Path, weights: dict[str, float], turn: int) -> None:
    support.write_stream(
        root / "streams" / "mix.yaml",
        data_root=root,
        sources=[f"a{turn % PATH_COUNT}" if name == "a" else name for name in weights],
        names=list(weights),
        schedule=[{"schedule_type": "const", "weights": list(weights.values())}],
        global_batch_size=BATCH_SEEDS,
        fanouts=FANOUTS,
    )


def check(batch: graphfeed.Batch, draws: dict[str, np.ndarray]) -> None:
    """`draws` counts how often this run has had each seed."""
    ids, sizes = batch.node_ids, np.array([NODES[name] for name in batch.sources])[batch.node_source]
    assert np.array_equal(batch.nodes["feat"], np.stack([ids, sizes], axis=1)), "wrong features"
    senders, receivers = batch.edge_index
    hops, rest = np.divmod((ids[senders] - ids[receivers]) % sizes[receivers], STRIDE)
    assert not rest.any() and 1 <= hops.min() <= hops.max() <= DEGREE, "an edge that the graph lacks"
    assert np.array_equal(sizes[senders], sizes[receivers]), "an edge between two graphs"
    assert batch.num_seeds == BATCH_SEEDS and len(batch.hops[0].indices) == BATCH_SEEDS * FANOUTS[0], "too few"
    for index, name in enumerate(batch.sources):
        assert abs(batch.counts[name] - batch.weights[name] * BATCH_SEEDS) < 3, "the mix is off"
        np.add.at(draws[name], ids[:BATCH_SEEDS][batch.node_source[:BATCH_SEEDS] == index], 1)
        assert np.ptp(draws[name]) <= 1, "a seed was skipped or repeated"


def train(socket: Path, seed: int, results: multiprocessing.SimpleQueue) -> None:
    """Reports its batches in each window that it saw whole. One trainer in four then dies without a goodbye."""
    ends_at = time.monotonic() + random.Random(seed).uniform(*LIFETIME_S)
    draws, windows = {name: np.zeros(nodes, np.int16) for name, nodes in NODES.items()}, collections.Counter()
    with graphfeed.Loader("mix", socket=socket, seed=seed) as loader:
        for step, batch in enumerate(loader):
            assert batch.step == step
            check(batch, draws)
            windows[int(time.monotonic() // WINDOW_S)] += 1
            if time.monotonic() > ends_at:
                break
        results.put((step + 1, dict(list(windows.items())[1:-1])))
        if seed % 4 == 0:
            os.kill(os.getpid(), signal.SIGKILL)


def stay(socket: Path, has_begun: Event, must_end: Event) -> None:
    """Trains through all the edits, since what a run gathers shows only in one that lasts."""
    draws = {name: np.zeros(nodes, np.int32) for name, nodes in NODES.items()}
    with graphfeed.Loader("mix", socket=socket) as loader:
        while not must_end.wait(0.02):
            check(next(loader), draws)
            has_begun.set()


def folder_mib(folder: Path) -> float:
    sizes = {}
    for parent, _, names in os.walk(folder):
        for name in names:
            with contextlib.suppress(FileNotFoundError):
                status = Path(parent, name).stat()
                sizes[status.st_ino] = status.st_size
    return sum(sizes.values()) / MIB


def usage(daemon: support.Daemon) -> Usage:
    process = Path(f"/proc/{daemon.process.pid}")
    kib = dict(re.findall(r"(\w+):\s+(\d+) kB", (process / "status").read_text()))
    mappings = (process / "maps").read_text()
    graph_mappings = mappings.count(str(daemon.cache_dir))
    return Usage(
        heap_mib=int(kib["RssAnon"]) / 1024,
        slots_mib=int(kib["RssShmem"]) / 1024,
        descriptors=len(os.listdir(process / "fd")),
        graph_mappings=graph_mappings,
        other_mappings=mappings.count("\n") - graph_mappings,
        state_mib=folder_mib(daemon.state_dir),
        cache_mib=folder_mib(daemon.cache_dir),
    )


def settled_usage(daemon: support.Daemon, first: Usage) -> Usage:
    """Gives the daemon time to close what no run needs any more."""
    deadline = time.monotonic() + SETTLING_S
    while leftovers(first, last := usage(daemon)) and time.monotonic() < deadline:
        time.sleep(0.5)
    return last


def soak(folder: Path, minutes: float, trainer_count: int) -> None:
    dice, even = random.Random(0), dict.fromkeys(NODES, 1.0)

    def edit(weights: dict[str, float], turn: int) -> float:
        since, saved_at = len(daemon.events), time.monotonic()
        write_mix(folder, weights, turn)
        daemon.wait_for_event("reload_applied", since, stream="mix")
        return time.monotonic() - saved_at

    def run_load(load: Callable[[support.Daemon], None]) -> None:
        try:
            load(daemon)
        except (AssertionError, graphfeed.Error) as error:
            faults.append(f"{load.__name__}: {error}")

    write_graphs(folder)
    write_mix(folder, even, 0)
    loads, kinds = Loads(folder, folder / "streams"), Kinds(folder, folder / "streams")
    coming_loads, coming_kinds = itertools.cycle(loads.all), itertools.cycle(kinds.all)
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["graphfeed", "support"])
    results, trainers, started_count = context.SimpleQueue(), [], 0
    samples, edit_seconds, batches, lives, faults = [], [], 0, [], []
    with support.Daemon(folder / "streams", "--shared-memory-limit", SHARED_MEMORY_LIMIT) as daemon:
        for name in "mix", "hub", "ring", *kinds.stream_names:
            daemon.wait_for_event("stream_loaded", stream=name)
        has_begun, must_end = context.Event(), context.Event()
        stayer = context.Process(target=stay, args=(daemon.socket, has_begun, must_end), daemon=True)
        stayer.start()
        assert has_begun.wait(support.DEADLINE_S), "the first trainer got no batch"
        first = usage(daemon)
        for turn in range(1, PATH_COUNT):
            edit(even, turn)
        first = first._replace(cache_mib=usage(daemon).cache_mib)  # Every graph has been compiled by now.
        for load in loads.all + kinds.all:  # What a first time costs is no growth.
            run_load(load)

        ends_at = time.monotonic() + minutes * 60
        while trainers or time.monotonic() < ends_at:
            turn_ends_at = time.monotonic() + EDIT_INTERVAL_S
            ended = [trainer for trainer in trainers if trainer.exitcode is not None]
            assert all(trainer.exitcode in (0, -signal.SIGKILL) for trainer in ended), "a trainer failed"
            trainers = [trainer for trainer in trainers if trainer not in ended]
            if time.monotonic() < ends_at:
                samples.append(usage(daemon))
                for _ in range(trainer_count - len(trainers)):
                    started_count += 1
                    arguments = daemon.socket, started_count, results
                    trainers.append(context.Process(target=train, args=arguments, daemon=True))
                    trainers[-1].start()
            names = dice.sample(sorted(NODES), dice.randint(2, 4))
            edit_seconds.append(edit({name: dice.random() + 0.01 for name in names}, len(edit_seconds)))
            if len(edit_seconds) % EDITS_PER_LOAD == 0:
                run_load(next(coming_loads))
            else:
                run_load(next(coming_kinds))
            time.sleep(max(0, turn_ends_at - time.monotonic()))
            while not results.empty():
                taken, windows = results.get()
                batches += taken
                lives.append(windows)

        edit(even, 0)
        last = settled_usage(daemon, first)
        must_end.set()
        stayer.join(support.DEADLINE_S)
        assert stayer.exitcode == 0, "the trainer that stayed has failed"
        support.wait_until(lambda: not any(stream["runs"] for stream in daemon.status()["streams"]), "the runs to end")
        idle, charged_bytes = usage(daemon), daemon.status()["shared_memory"]["used_bytes"]
        troubles = [event for event in daemon.events if event["level"].lower() == "error"]
        troubles = [event for event in troubles + daemon.find_events("reload_skipped") if event.get("run") != HOARDER]
        assert not troubles, troubles

    print(f"{started_count} trainers took {batches} batches, all of them right, through {len(edit_seconds)} edits")
    print(f"save to reload_applied: median {statistics.median(edit_seconds):.2f} s, most {max(edit_seconds):.2f} s")
    if idle.slots_mib > 0 or charged_bytes > 0:
        faults.append("slots outlived their runs")
    faults += judge_shares(lives) + judge_usage(samples, first, last) + leftovers(first, last)
    if faults:
        sys.exit("failed: " + "; ".join(dict.fromkeys(faults)))


def judge_shares(lives: list[dict[int, int]]) -> list[str]:
    """Each life has a run's batches by window. A run is compared with all that shared those windows."""
    means = {window: np.mean([life[window] for life in lives if window in life]) for window in set().union(*lives)}
    by_window = [count / means[window] for life in lives for window, count in life.items()]
    by_run = [sum(life.values()) / sum(means[window] for window in life) for life in lives if life]
    for name, shares in (f"in {WINDOW_S} s", by_window), ("over its life", by_run):
        low, high = np.percentile(shares, [1, 99])
        print(f"a run's batches {name}, over the mean: {low:.2f} to {high:.2f} (1st to 99th percentile)")
    is_even = np.all(abs(np.percentile(by_run, [1, 99]) - 1) <= SHARE_TOLERANCE)
    return [] if is_even else ["runs were served unevenly"]


def judge_usage(samples: list[Usage], first: Usage, last: Usage) -> list[str]:
    """The first fifth is for warming up."""
    fifths = [Usage(*np.median(part, axis=0)) for part in np.array_split(samples, 5)]
    rows = {"before": first} | {f"fifth {index + 1}": row for index, row in enumerate(fifths)} | {"afterwards": last}
    print(" " * 10, *(f"{field:>14}" for field in Usage._fields))
    for name, row in rows.items():
        print(f"{name:>10}", *(f"{value:14.1f}" for value in row))
    steady = "heap_mib", "slots_mib", "descriptors", "other_mappings"
    growths = {field: getattr(fifths[-1], field) / getattr(fifths[1], field) - 1 for field in steady}
    faults = [f"{field} grew by {growth:.0%}" for field, growth in growths.items() if growth > GROWTH_TOLERANCE]
    if (state_mib := max(sample.state_mib for sample in [*samples, last])) > MAX_STATE_MIB:
        faults.append(f"the state folder reached {state_mib:.1f} MiB")
    if last.cache_mib > first.cache_mib * (1 + GROWTH_TOLERANCE):
        faults.append(f"the cache grew from {first.cache_mib:.0f} to {last.cache_mib:.0f} MiB with no new data")
    return faults


def leftovers(first: Usage, last: Usage) -> list[str]:
    """Both are taken with the same stream file and only the trainer that stays."""
    counts = {field: (getattr(first, field), getattr(last, field)) for field in ("descriptors", "graph_mappings")}
    return [f"{field} went from {before} to {after}" for field, (before, after) in counts.items() if after > before]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=20)
    parser.add_argument("--trainers", type=int, default=32)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        soak(Path(temporary), arguments.minutes, arguments.trainers)
