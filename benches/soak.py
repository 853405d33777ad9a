"""A soak: trainers come and go while the stream is edited, and every batch is checked.

Prints the daemon's memory and descriptors over time, how evenly runs were served, and how long edits took. Fails
if the first two grow or the shares are uneven. Needs numpy, pyarrow and pytest, and a release build or GRAPHFEED_BIN.
"""

import argparse
import collections
import multiprocessing
import os
import random
import re
import signal
import statistics
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

ROOT = Path(__file__).resolve().parent.parent
sys.path[:0] = [str(ROOT / "python"), str(ROOT / "tests")]
os.environ.setdefault("GRAPHFEED_BIN", str(ROOT / "target" / "release" / "graphfeed"))

import graphfeed  # noqa: E402
import support  # noqa: E402

NODES = {"a": 30_000, "b": 50_000, "c": 70_000, "d": 90_000}
DEGREE, STRIDE = 16, 997  # Node n's in-neighbours are n + STRIDE, n + 2 STRIDE and so on.
BATCH_SEEDS, FANOUTS = 512, [10, 5]
EDIT_INTERVAL_S, WINDOW_S, LIFETIME_S = 3, 10, (15, 60)
GROWTH_TOLERANCE, SHARE_TOLERANCE = 0.05, 0.25


def write_graphs(root: Path) -> None:
    for name, nodes in NODES.items():
        ids, hops = np.arange(nodes), np.tile(np.arange(1, DEGREE + 1), nodes)
        feat = np.stack([ids, np.full(nodes, nodes)], axis=1).astype(np.float32)
        support.write_table(root / name / "nodes.parquet", id=ids, feat=feat)
        dst = ids.repeat(DEGREE)
        support.write_table(root / name / "edges.parquet", src=(dst + hops * STRIDE) % nodes, dst=dst)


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


def usage(daemon: support.Daemon) -> tuple[float, float, int]:
    """Heap and slots in MiB, and open descriptors."""
    process = Path(f"/proc/{daemon.process.pid}")
    kib = dict(re.findall(r"(\w+):\s+(\d+) kB", (process / "status").read_text()))
    return int(kib["RssAnon"]) / 1024, int(kib["RssShmem"]) / 1024, len(os.listdir(process / "fd"))


def soak(folder: Path, minutes: float, trainer_count: int) -> None:
    dice, stream = random.Random(0), folder / "mix.yaml"

    def edit() -> None:
        weights = {name: dice.random() + 0.01 for name in dice.sample(sorted(NODES), dice.randint(2, 4))}
        support.write_stream(stream, names_weights=weights, global_batch_size=BATCH_SEEDS, fanouts=FANOUTS)

    write_graphs(folder)
    edit()
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["graphfeed", "support"])
    results, trainers, started_count = context.SimpleQueue(), [], 0
    samples, edit_seconds, batches, lives = [], [], 0, []
    with support.Daemon(stream) as daemon:
        daemon.wait_for_event("stream_loaded")
        ends_at = time.monotonic() + minutes * 60
        while trainers or time.monotonic() < ends_at:
            ended = [trainer for trainer in trainers if trainer.exitcode is not None]
            assert all(trainer.exitcode in (0, -signal.SIGKILL) for trainer in ended), "a trainer failed"
            trainers = [trainer for trainer in trainers if trainer not in ended]
            if time.monotonic() < ends_at:
                samples.append(usage(daemon))
                for _ in range(trainer_count - len(trainers)):
                    started_count += 1
                    trainers.append(context.Process(target=train, args=(daemon.socket, started_count, results)))
                    trainers[-1].start()
            since, saved_at = len(daemon.events), time.monotonic()
            edit()
            daemon.wait_for_event("reload_applied", since)
            edit_seconds.append(time.monotonic() - saved_at)
            time.sleep(max(0, EDIT_INTERVAL_S - edit_seconds[-1]))
            while not results.empty():
                taken, windows = results.get()
                batches += taken
                lives.append(windows)
        support.wait_until(lambda: not daemon.status()["streams"][0]["runs"], "the runs to end")
        idle = usage(daemon)
        errors = [event for event in daemon.events if event["level"].lower() == "error"]
        assert not errors, errors

    print(f"{started_count} trainers took {batches} batches, all of them right, through {len(edit_seconds)} edits")
    print(f"save to reload_applied: median {statistics.median(edit_seconds):.2f} s, most {max(edit_seconds):.2f} s")
    faults = judge_shares(lives) + judge_usage(samples, idle)
    if faults:
        sys.exit("failed: " + "; ".join(faults))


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


def judge_usage(samples: list[tuple[float, float, int]], idle: tuple[float, float, int]) -> list[str]:
    """The first fifth is for warming up."""
    fifths = [np.median(part, axis=0) for part in np.array_split(samples, 5)]
    rows = {f"fifth {index + 1}": row for index, row in enumerate(fifths)} | {"afterwards": idle}
    for name, (heap_mib, slots_mib, descriptors) in rows.items():
        print(f"{name:>10}: heap {heap_mib:.1f} MiB, slots {slots_mib:.1f} MiB, {descriptors:.0f} descriptors")
    growths = zip(["heap", "slots", "descriptors"], fifths[-1] / fifths[1] - 1, strict=True)
    faults = [f"{name} grew by {growth:.0%}" for name, growth in growths if growth > GROWTH_TOLERANCE]
    _, idle_slots_mib, _ = idle
    if idle_slots_mib > 0:
        faults.append("slots outlived their runs")
    return faults


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=20)
    parser.add_argument("--trainers", type=int, default=32)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        soak(Path(temporary), arguments.minutes, arguments.trainers)
