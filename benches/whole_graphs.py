"""Measures batches of whole graphs: beside PyG's DataLoader on molecules, and on a huge set beside a small one.

It needs PyG, a release build or GRAPHFEED_BIN, and 10 GB of disk. It exits with 1 if a target is missed.
"""

import argparse
import gc
import os
import statistics
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
sys.path.insert(0, str(ROOT / "python"))
os.environ.setdefault("GRAPHFEED_BIN", str(ROOT / "target" / "release" / "graphfeed"))

import numpy as np  # noqa: E402
import pyarrow as pa  # noqa: E402
import pyarrow.parquet as pq  # noqa: E402
import torch  # noqa: E402
import torch_geometric.loader  # noqa: E402
from compile_memory import watch  # noqa: E402
from torch_geometric.data import Data, InMemoryDataset  # noqa: E402

import graphfeed  # noqa: E402
import graphfeed.pyg  # noqa: E402

LEAST_RATIOS = {256: 20, 32: 8}  # By batch size.
MOST_SLOWDOWN = 2
SMALL_SET_GRAPHS, PART_GRAPHS = 10_000, 250_000
CORES = len(os.sched_getaffinity(0))
ROUNDS = 3
MIB = 1 << 20


def read_molecules(tables: Path) -> list[Data]:
    """With each atom's `tag` as a one-hot `x`, as PyG's TUDataset has it."""
    nodes = pq.read_table(tables / "nodes.parquet").sort_by([("graph", "ascending"), ("id", "ascending")])
    edges, labels = pq.read_table(tables / "edges.parquet"), pq.read_table(tables / "graphs.parquet").sort_by("id")
    ids, (_, owners) = nodes["id"].to_numpy(), np.unique(nodes["graph"], return_inverse=True)
    by_id = ids.argsort()
    ends = by_id[np.searchsorted(ids, [edges["src"], edges["dst"]], sorter=by_id)]
    ends = ends[:, owners[ends[0]].argsort(kind="stable")]
    edge_owners = owners[ends[0]]
    local_ends = torch.tensor(ends - np.searchsorted(owners, edge_owners))
    features = torch.nn.functional.one_hot(torch.tensor(nodes["tag"].to_numpy()).long()).float()
    parts = zip(
        features.split(np.bincount(owners).tolist()),
        local_ends.split(np.bincount(edge_owners, minlength=len(labels)).tolist(), dim=1),
        labels["label"].to_pylist(),
        strict=True,
    )
    return [Data(x=x.clone(), edge_index=pairs.contiguous(), y=torch.tensor([y])) for x, pairs, y in parts]


def in_memory(graphs: list[Data]) -> InMemoryDataset:
    dataset = InMemoryDataset()
    dataset.data, dataset.slices = dataset.collate(graphs)
    return dataset


def write_rings(folder: Path, graph_count: int) -> None:
    """Rings of 4 to 12 nodes with 4 features, and each bond both ways."""
    random, first_node = np.random.default_rng(0), 0
    for first_graph in range(0, graph_count, PART_GRAPHS):
        ids = np.arange(first_graph, min(first_graph + PART_GRAPHS, graph_count))
        sizes = random.integers(4, 13, len(ids))
        nodes = first_node + np.arange(sizes.sum())
        following = nodes + 1
        following[sizes.cumsum() - 1] -= sizes
        feat = pa.FixedSizeListArray.from_arrays(random.integers(8, size=4 * len(nodes)).astype(np.float32), 4)
        tables = {
            "graphs": {"id": ids, "label": random.integers(2, size=len(ids))},
            "nodes": {"id": nodes, "graph": ids.repeat(sizes), "feat": feat},
            "edges": {"src": np.concatenate([nodes, following]), "dst": np.concatenate([following, nodes])},
        }
        for name, columns in tables.items():
            (folder / name).mkdir(parents=True, exist_ok=True)
            pq.write_table(pa.table(columns), folder / name / f"part-{first_graph:012}.parquet", compression="zstd")
        first_node += len(nodes)


def rate(batches: Iterator[Any], seconds: float, warm_up: int) -> float:
    """Batches a second, after those that were made ahead."""
    for _ in range(warm_up):
        next(batches)
    count, start = 0, time.perf_counter()
    while time.perf_counter() - start < seconds:
        for _ in range(CORES):  # Workers deliver in bursts.
            batch, count = next(batches), count + 1
            assert batch.x.shape[0] == batch.batch.shape[0] and batch.edge_index.shape[1] and batch.y.shape[0]
    return count / (time.perf_counter() - start)


def loader_rate(loader_class: Any, dataset: Any, batch_size: int, seconds: float, workers: int = 0) -> float:
    """In one endless epoch, so that no worker ever waits for the next, and once each has cached most graphs."""
    sampler = torch.utils.data.RandomSampler(dataset, num_samples=1 << 40)
    batches = iter(loader_class(dataset, batch_size, sampler=sampler, num_workers=workers))
    passes = 3 * max(workers, 1) if isinstance(dataset, InMemoryDataset) else 0
    measured = rate(batches, seconds, passes * len(dataset) // batch_size + 2 * workers + 1)
    del batches
    gc.collect()  # The workers end with their iterator.
    return measured


def stream_rate(folder: Path, batch_size: int, seconds: float) -> float:
    stream = {"sources": [str(folder)], "names": ["graphs"], "task": "graph", "global_batch_size": batch_size}
    with graphfeed.Loader.from_config(stream) as loader:
        batches = (batch.to_pyg() for batch in loader)
        rate(batches, seconds, 1)  # The daemon maps the set's pages as it first meets them.
        return rate(batches, seconds, 30)


def medians(sides: dict[str, Callable[[], float]], rounds: int) -> dict[str, float]:
    """The sides take turns, so that a slow spell of the host hits them all."""
    measured = [{name: measure() for name, measure in sides.items()} for _ in range(rounds)]
    return {name: statistics.median(rates[name] for rates in measured) for name in sides}


def verdict(is_met: bool, target: str) -> str:
    return target if is_met else f"{target}, **missed**"


def compare_with_pyg(args: argparse.Namespace, folder: Path, batch_size: int, graphs: list[Data]) -> bool:
    holders = {"a list": list, "an `InMemoryDataset`": in_memory}

    def side(loader_class: Any, holder: str, workers: int = 0) -> Callable[[], float]:
        return lambda: loader_rate(loader_class, holders[holder](graphs), batch_size, args.seconds, workers)

    theirs = {
        f"PyG's `DataLoader` on {holder}, {workers} workers": side(torch_geometric.loader.DataLoader, holder, workers)
        for holder in holders
        for workers in args.workers
    }
    tried = medians(theirs, 1)
    print(*(f"{batch_size}: {name}: {found:.0f}" for name, found in tried.items()), sep="\n", file=sys.stderr)
    best, stream = max(tried, key=tried.__getitem__), "`graphfeed.Loader` through `to_pyg()`"
    sides = {best: theirs[best], stream: lambda: stream_rate(folder, batch_size, args.seconds)}
    sides |= {f"`graphfeed.pyg.DataLoader` on {holder}": side(graphfeed.pyg.DataLoader, holder) for holder in holders}
    rates, least = medians(sides, args.rounds), LEAST_RATIOS[batch_size]
    is_met = rates[stream] >= least * rates[best]
    for name, found in rates.items():
        target = verdict(is_met, f"at least {least}") if name == stream else ""
        print(f"| {batch_size} | {name} | {found:,.0f} | {found / rates[best]:.1f} | {target} |")
    return is_met


def compare_sizes(args: argparse.Namespace, work: Path) -> bool:
    counts = {"small": min(SMALL_SET_GRAPHS, args.graphs), "huge": args.graphs}
    for name, count in counts.items():
        write_rings(work / name, count)
    command = [os.environ["GRAPHFEED_BIN"], "compile", work / "huge", "--memory-limit", f"{args.memory_limit_mib}MiB"]
    with subprocess.Popen(command, stdout=sys.stderr, text=True) as process:
        heap_bytes, compile_s = watch(process, lambda: process.poll() is not None)
    if process.returncode:
        sys.exit(f"the compile ended with status {process.returncode}")
    verdicts = [heap_bytes <= args.memory_limit_mib * MIB]
    heap = f"{heap_bytes / MIB:.0f} MiB of heap ({verdict(verdicts[0], f'the limit is {args.memory_limit_mib}')})"
    print(f"\n{args.graphs:,} rings compile in {compile_s:.0f} s, with {heap}.\n")

    print(f"| Graphs a batch | Batches a second of {counts['small']:,} | Of {args.graphs:,} | Slowdown | Target |")
    print("|---|---|---|---|---|")
    for size in LEAST_RATIOS:
        sides = {name: lambda name=name, size=size: stream_rate(work / name, size, args.seconds) for name in counts}
        small, huge = medians(sides, args.rounds).values()
        verdicts.append(small <= MOST_SLOWDOWN * huge)
        target = verdict(verdicts[-1], f"at most {MOST_SLOWDOWN}")
        print(f"| {size} | {small:,.0f} | {huge:,.0f} | {small / huge:.2f} | {target} |")
    return all(verdicts)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--only", choices=["molecules", "scale"])
    parser.add_argument("--molecules", type=Path, default=ROOT.parent / "shared" / "data" / "nci1", help="its tables")
    parser.add_argument("--workers", type=int, nargs="+", default=sorted({0, 1, CORES // 2, CORES, CORES + 1}))
    parser.add_argument("--graphs", type=int, default=10_000_000, help="in the huge set")
    parser.add_argument("--memory-limit-mib", type=int, default=512, help="of its compile")
    parser.add_argument("--seconds", type=float, default=2.0, help="of one measurement of a rate")
    parser.add_argument("--rounds", type=int, default=ROUNDS)
    parser.add_argument("--work", type=Path, default=ROOT / "target", help="where the sets lie meanwhile")
    args = parser.parse_args()
    if args.only != "scale" and not args.molecules.is_dir():
        parser.error(f"{args.molecules} is no folder; name nci1's tables with --molecules")
    warnings.filterwarnings("ignore", "This DataLoader will create")
    torch.set_num_threads(1)  # Both sides are quickest so, on tensors this small.

    verdicts = []
    args.work.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=args.work.absolute()) as name:
        work = Path(name)
        os.environ["GRAPHFEED_CACHE_DIR"] = str(work / "cache")
        if args.only != "scale":
            graphs = read_molecules(args.molecules)
            graphfeed.write_graph(graphs, work / "molecules")
            print("| Molecules a batch | Loader | Batches a second | Ratio | Target |\n|---|---|---|---|---|")
            verdicts += [compare_with_pyg(args, work / "molecules", size, graphs) for size in LEAST_RATIOS]
        if args.only != "molecules":
            verdicts.append(compare_sizes(args, work))
    sys.exit(0 if all(verdicts) else 1)


if __name__ == "__main__":
    main()
