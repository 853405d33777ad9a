"""What a call of `set_weights` at every step costs on small batches, and what a million calls leave behind.

Fails if memory, the history or the checkpoint grows with the calls. Needs numpy, pyarrow and pytest, and a release
build or GRAPHFEED_BIN.
"""

import argparse
import json
import os
import random
import re
import statistics
import sys
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
sys.path[:0] = [str(ROOT / "python"), str(ROOT / "tests")]
os.environ.setdefault("GRAPHFEED_BIN", str(ROOT / "target" / "release" / "graphfeed"))

import graphfeed  # noqa: E402
import support  # noqa: E402

SOURCES = ["a", "b", "c"]
COVERING_DELAY = 18  # No daemon prefetches more steps.
WINDOW_STEPS = 2000
MAX_GROWTH_MIB, MAX_HISTORY_MIB = 4, 8
MIB = 1 << 20

# With all their digits, as a trainer's would have. They are near the file's, so that batches are of one size.
WEIGHTS = [{name: 1 + random.Random(f"{number}{name}").random() / 100 for name in SOURCES} for number in range(1009)]


def steps_per_second(loader: graphfeed.Loader, delay: int | None, steps: int = WINDOW_STEPS) -> float:
    start = time.perf_counter()
    for step in range(steps):
        if delay is not None:
            loader.set_weights(WEIGHTS[step % len(WEIGHTS)], delay=delay)
        batch = next(loader)
        assert len(batch.node_ids) and batch.edge_index.size
    return steps / (time.perf_counter() - start)


def compare_rates(daemon: support.Daemon, rounds: int) -> None:
    delays = {"none": None, f"`delay={COVERING_DELAY}`": COVERING_DELAY, "`delay=0`": 0}
    loaders = {name: daemon.loader("mix") for name in delays}
    rates = [{name: steps_per_second(loaders[name], delay) for name, delay in delays.items()} for _ in range(rounds)]
    print("| Calls | Batches a second | Of the rate without | Microseconds more |\n|---|---|---|---|")
    for name, loader in loaders.items():
        rate = statistics.median(of_round[name] for of_round in rates)
        share = statistics.median(of_round[name] / of_round["none"] for of_round in rates)
        added_s = statistics.median(1 / of_round[name] - 1 / of_round["none"] for of_round in rates)
        print(f"| {name} | {rate:,.0f} | {share:.1%} | {1e6 * added_s:.1f} |")
        loader.close()


def heap_mib(pid: int) -> float:
    return int(re.findall(r"RssAnon:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[0]) / 1024


def follow_growth(daemon: support.Daemon, calls: int) -> bool:
    """Says whether all stayed bounded."""
    print("\n| Calls | Trainer, MiB | Daemon, MiB | History, MiB | Checkpoint, bytes |\n|---|---|---|---|---|")
    rows = []
    with daemon.loader("mix", run="long") as loader:
        (run,) = json.loads(daemon.command("history", "long", "--json").stdout)["runs"]
        for fifth in range(1, 6):
            steps_per_second(loader, COVERING_DELAY, calls // 5)
            segments = (daemon.state_dir / "history" / run["id"]).glob("*.jsonl")
            history_mib = sum(segment.stat().st_size for segment in segments) / MIB
            row = heap_mib(os.getpid()), heap_mib(daemon.process.pid), history_mib, len(json.dumps(loader.state_dict()))
            print("| {:,} | {:.1f} | {:.1f} | {:.2f} | {:,} |".format(calls // 5 * fifth, *row), flush=True)
            rows.append(row)
    first, last = rows[0], rows[-1]
    has_steady_memory = max(last[0] - first[0], last[1] - first[1]) < MAX_GROWTH_MIB
    return has_steady_memory and last[2] < MAX_HISTORY_MIB and last[3] < 1.1 * first[3]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rounds", type=int, default=60, help=f"of {WINDOW_STEPS} steps for each row")
    parser.add_argument("--calls", type=int, default=1_000_000)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        for seed, name in enumerate(SOURCES):
            support.write_random_graph(folder / name, nodes=200_000, edges=4_000_000, seed=seed)
        keys = {"global_batch_size": 32, "fanouts": [5, 5], "node_columns": []}
        support.write_stream(folder / "mix.yaml", names_weights=dict.fromkeys(SOURCES, 1), **keys)
        with support.Daemon(folder) as daemon:
            compare_rates(daemon, args.rounds)
            if args.calls and not follow_growth(daemon, args.calls):
                sys.exit("something grew with the calls")


if __name__ == "__main__":
    main()
