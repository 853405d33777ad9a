"""What batches of the trainer's own seeds cost: `sample_each` beside a stream, and one seed's `sample` beside PyG.

Fails if `sample_each` is under 90% of the stream's rate. Needs PyG, pyg-lib and pytest, and a release build or
GRAPHFEED_BIN.
"""

import argparse
import itertools
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
# This folder comes off the path, or PyG would import this file as the package `requests`.
sys.path[:1] = [str(ROOT / "python"), str(ROOT / "tests"), str(ROOT / "benches" / "compare")]
os.environ.setdefault("GRAPHFEED_BIN", str(ROOT / "target" / "release" / "graphfeed"))

import numpy as np  # noqa: E402
from graphs import Graphs  # noqa: E402
from workload import Workload  # noqa: E402

import graphfeed  # noqa: E402
import support  # noqa: E402

STRUCTURE, FEATURES = Workload(), Workload(features="float32")
WORKLOADS = {
    "Structure only": STRUCTURE,
    "With features": FEATURES,
    "Small: 32 seeds, fanouts [5, 5]": Workload(batch_size=32, fanouts=(5, 5)),
}
JUDGED = (STRUCTURE, FEATURES)
LEAST_SHARE = 0.9
WARM_UP_BATCHES = 30


def batches_per_second(batches: Iterator[graphfeed.Batch], seconds: float) -> float:
    """The first batches are left out, since they were made while the other side had its turn."""
    for _ in itertools.islice(batches, WARM_UP_BATCHES):
        pass
    start = time.perf_counter()
    for count, batch in enumerate(batches, 1):
        assert len(batch.node_ids) and batch.edge_index.size
        if (elapsed := time.perf_counter() - start) > seconds:
            return count / elapsed
    raise AssertionError("the batches have ended")


def shuffled_seeds(seeds: np.ndarray, batch_size: int) -> Iterator[graphfeed.Seeds]:
    random = np.random.default_rng(0)
    while True:
        order = random.permutation(seeds)
        for first in range(0, len(order) - batch_size + 1, batch_size):
            yield graphfeed.Seeds(order[first : first + batch_size])


def compare_rates(daemon: support.Daemon, seeds: np.ndarray, rounds: int, seconds: float) -> bool:
    """Says whether the target is met."""
    print("| Batches a second | Stream | `sample_each` | Share |\n|---|---|---|---|")
    is_met = True
    for name, workload in WORKLOADS.items():
        with daemon.loader(workload.stream_name) as loader:
            sides = loader, loader.sample_each(shuffled_seeds(seeds, workload.batch_size))
            rates = [[batches_per_second(side, seconds) for side in sides] for _ in range(rounds)]
        stream, requested = (statistics.median(side) for side in zip(*rates, strict=True))
        share = statistics.median(requested / stream for stream, requested in rates)
        print(f"| {name} | {stream:,.0f} | {requested:,.0f} | {share:.0%} |", flush=True)
        is_met &= share >= LEAST_SHARE or workload not in JUDGED
    return is_met


def print_latencies(name: str, sample: Callable[[int], int], indexes: list[int]) -> None:
    """`sample` gives the number of nodes."""
    times_us, node_counts = [], []
    for index in indexes[:WARM_UP_BATCHES] + indexes:
        start = time.perf_counter()
        node_counts.append(sample(index))
        times_us.append(1e6 * (time.perf_counter() - start))
    median, tail = np.percentile(times_us[WARM_UP_BATCHES:], [50, 99])
    print(f"| {name} | {median:,.0f} | {tail:,.0f} | {np.mean(node_counts):,.0f} |", flush=True)


def pyg_loader(arrays: Path) -> Callable[[list[int]], object]:
    import torch
    from torch_geometric.data import Data
    from torch_geometric.loader import NeighborLoader

    indptr, senders, feat, label, seeds = (
        torch.from_numpy(np.load(arrays / f"{name}.npy")) for name in ("indptr", "indices", "feat", "label", "seeds")
    )
    data = Data(x=feat, y=label, edge_index=torch.stack([senders, torch.repeat_interleave(indptr.diff())]))
    return NeighborLoader(data, list(FEATURES.fanouts), input_nodes=seeds, is_sorted=True)


def compare_latencies(daemon: support.Daemon, arrays: Path, seeds: np.ndarray, calls: int) -> None:
    print("\n| One seed, with features | Median, µs | 99th percentile, µs | Nodes |\n|---|---|---|---|")
    indexes = np.random.default_rng(0).integers(len(seeds), size=calls).tolist()
    with daemon.loader(FEATURES.stream_name) as loader:

        def sample(index: int) -> graphfeed.Batch:
            return loader.sample(graphfeed.Seeds(seeds[index : index + 1]))

        print_latencies("`sample`", lambda index: len(sample(index).nodes["feat"]), indexes)
        print_latencies("`sample` and `to_pyg()`", lambda index: len(sample(index).to_pyg().x), indexes)
    peer = pyg_loader(arrays)
    print_latencies("PyG's `loader([i])`", lambda index: len(peer([index]).x), indexes)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--work", type=Path, default=ROOT / "target" / "compare", help="as for benches/compare")
    parser.add_argument("--scale", type=float, default=1.0, help="of the reference graph")
    parser.add_argument("--rounds", type=int, default=7, help="in which the stream and `sample_each` take turns")
    parser.add_argument("--seconds", type=float, default=1.0, help="of each turn")
    parser.add_argument("--calls", type=int, default=3000, help="for one seed")
    args = parser.parse_args()
    graphs = Graphs(args.work / f"scale-{args.scale:g}", args.scale)
    tables, arrays = graphs.tables("reference").absolute(), graphs.arrays("reference")
    seeds = np.load(arrays / "seeds.npy")
    with tempfile.TemporaryDirectory() as folder:
        for workload in WORKLOADS.values():
            support.write_stream(Path(folder) / f"{workload.stream_name}.yaml", **workload.stream_keys(tables))
        with support.Daemon(folder) as daemon:
            is_met = compare_rates(daemon, seeds, args.rounds, args.seconds)
            compare_latencies(daemon, arrays, seeds, args.calls)
    sys.exit(None if is_met else f"`sample_each` is under {LEAST_SHARE:.0%} of a stream's rate")


if __name__ == "__main__":
    main()
