"""Measures graphfeed.pyg's NeighborLoader beside PyG's on the reference graph. See docs/performance.md.

It needs an interpreter with PyG and pyg-lib, and 14 GiB of free memory. It exits with 1 if a target is missed.
"""

import argparse
import gc
import importlib
import itertools
import json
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
sys.path[:0] = [str(ROOT / "benches" / "compare"), str(ROOT / "python")]

import numpy as np  # noqa: E402
import psutil  # noqa: E402
import pyarrow.parquet as pq  # noqa: E402
import torch  # noqa: E402
from graphs import Graphs  # noqa: E402
from processes import memory_bytes  # noqa: E402
from races import FASTEST_ALLOCATOR  # noqa: E402
from torch_geometric.data import Data  # noqa: E402
from torch_geometric.nn import GraphSAGE  # noqa: E402

import graphfeed  # noqa: E402

MODULES = {"PyG": "torch_geometric.loader", "graphfeed": "graphfeed.pyg"}
SEEDS, FANOUTS = 1024, [15, 10, 5]
CORES = len(os.sched_getaffinity(0))
ROUNDS, CORA_ROUNDS, CORA_EPOCHS, LONE_SEEDS = 3, 5, 20, 1000
GIB = 1 << 30

Figures = dict[str, float]


def read_graph(tables: Path) -> Data:
    """With its edges in the tables' order, and no second copy of them on the way."""
    parts = sorted(tables.glob("edges/*")) or [tables / "edges.parquet"]
    edge_index, start = np.empty((2, sum(pq.read_metadata(part).num_rows for part in parts)), np.int64), 0
    for edges in map(pq.read_table, parts):
        edge_index[:, start : start + len(edges)] = edges["src"].to_numpy(), edges["dst"].to_numpy()
        start += len(edges)
    nodes = pq.read_table(tables / "nodes" if (tables / "nodes").exists() else tables / "nodes.parquet")
    x = np.concatenate([chunk.flatten().to_numpy() for chunk in nodes["feat"].chunks]).reshape(len(nodes), -1)
    masks = {f"{name}_mask": nodes["split"].to_numpy() == name for name in ("train", "val", "test")}
    arrays = {"edge_index": edge_index, "x": x, "y": nodes["label"].to_numpy().copy(), **masks}
    return Data(**{name: torch.from_numpy(values) for name, values in arrays.items()})


def loader_of(library: str, data: Data, **arguments: Any) -> Any:
    return importlib.import_module(MODULES[library]).NeighborLoader(data, **{"num_neighbors": FANOUTS} | arguments)


def training_loader(library: str, data: Data, seeds: Any, **arguments: Any) -> Any:
    return loader_of(library, data, input_nodes=seeds, batch_size=SEEDS, shuffle=True, drop_last=True, **arguments)


def endless(loader: Any) -> Iterator[Any]:
    return itertools.chain.from_iterable(itertools.repeat(loader))


def rate(batches: Iterator[Any], seconds: float, prefetched: int = 8) -> float:
    for _ in range(prefetched):
        next(batches)
    count, start = 0, time.perf_counter()
    while time.perf_counter() - start < seconds:
        for _ in range(CORES):  # Workers deliver in bursts.
            _held, count = next(batches), count + 1
    return count / (time.perf_counter() - start)


def lone_seed_times(name: str, sample: Callable[[int], object], node_count: int) -> Figures:
    seconds = []
    for node in np.random.default_rng(0).integers(node_count, size=LONE_SEEDS).tolist():
        start = time.perf_counter()
        sample(node)
        seconds.append(time.perf_counter() - start)
    return {f"{name}, median": np.median(seconds), f"{name}, 99th percentile": np.percentile(seconds, 99)}


def peak_bytes() -> int:
    """Each process's own peak, added up. So the slots, which the trainer and the daemon both map, count twice."""
    processes = [psutil.Process(), *psutil.Process().children()]
    return sum(memory_bytes(f"/proc/{process.pid}/status", "VmHWM") for process in processes)


def start_up(library: str, data: Data) -> tuple[Figures, Any]:
    gc.collect()
    Path("/proc/self/clear_refs").write_text("5")  # The peak so far is that of reading the tables.
    start = time.perf_counter()
    loader = training_loader(library, data, data.train_mask)
    batches = iter(loader)
    next(batches)
    figures = {"first batch": time.perf_counter() - start}
    for _ in itertools.islice(batches, 8):
        pass
    return figures | {"peak": peak_bytes()}, loader


def measure_pyg(args: argparse.Namespace) -> Figures:
    """As a script has it."""
    data = read_graph(args.tables)
    figures, loader = start_up("PyG", data)
    lone = loader_of("PyG", data, neighbor_sampler=loader.node_sampler)
    figures |= lone_seed_times("loader([i])", lambda node: lone([node]), data.num_nodes)
    return figures | {"with features": rate(endless(loader), args.seconds, 2)}


def measure_tuned_pyg(args: argparse.Namespace) -> Figures:
    """A sampler that is made beforehand stays on its huge pages."""
    data = read_graph(args.tables)
    shared, figures = {"neighbor_sampler": loader_of("PyG", data).node_sampler}, {}
    for workers, filter_per_worker in [(0, True), (CORES, True), (CORES, False)]:
        options = {"num_workers": workers, "filter_per_worker": filter_per_worker, "persistent_workers": workers > 0}
        batches = endless(training_loader("PyG", data, data.train_mask, **shared, **options))
        figures[f"{workers} workers, filter_per_worker={filter_per_worker}"] = rate(batches, 2 * args.seconds, 6)
        del batches
        gc.collect()  # The workers end with their loader.
    return figures


def measure_graphfeed(args: argparse.Namespace) -> Figures:
    data = read_graph(args.tables)
    figures, loader = start_up("graphfeed", data)
    start = time.perf_counter()
    others = [loader_of("graphfeed", data, input_nodes=data.test_mask, batch_size=SEEDS) for _ in ("val", "test")]
    for other in others:
        next(iter(other))
    figures |= {"further first batch": (time.perf_counter() - start) / len(others), "peak of three": peak_bytes()}
    lone = loader_of("graphfeed", data)
    figures |= lone_seed_times("loader([i])", lambda node: lone([node]), data.num_nodes)

    def stream(**keys: Any) -> Any:
        common = {"sources": [str(args.tables)], "names": ["graph"], "fanouts": FANOUTS, "global_batch_size": SEEDS}
        return graphfeed.Loader.from_config(common | {"node_columns": []} | keys)

    bare = training_loader("graphfeed", Data(edge_index=data.edge_index, num_nodes=data.num_nodes), data.train_mask)
    sides = {"with features": endless(loader), "structure": endless(bare)}
    sides |= {"stream": stream(), "stream with edge ids": stream(edge_ids=True)}
    rounds = [{name: rate(batches, args.seconds) for name, batches in sides.items()} for _ in range(ROUNDS)]
    figures |= {name: statistics.median(rates[name] for rates in rounds) for name in sides}
    own_seeds = stream(node_columns=["feat", "label"])
    return figures | lone_seed_times("sample", lambda node: own_seeds.sample(graphfeed.Seeds([node])), data.num_nodes)


def train_on_cora(args: argparse.Namespace) -> Figures:
    torch.manual_seed(0)
    data = read_graph(args.cora)
    train, val, test = (
        loader_of(args.library, data, num_neighbors=[10, 10], input_nodes=mask, batch_size=64, shuffle=True)
        for mask in (data.train_mask, data.val_mask, data.test_mask)
    )
    model = GraphSAGE(data.num_features, 64, num_layers=2, out_channels=int(data.y.max()) + 1)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)

    @torch.no_grad()
    def accuracy(loader: Any) -> float:
        right = ((model(it.x, it.edge_index).argmax(dim=1) == it.y)[: it.batch_size] for it in loader)
        return float(torch.cat(list(right)).float().mean())

    for _ in range(CORA_EPOCHS):
        for batch in train:
            out = model(batch.x, batch.edge_index)[: batch.batch_size]
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(out, batch.y[: batch.batch_size]).backward()
            optimizer.step()
        accuracy(val)
    return {"accuracy": accuracy(test)}


PARTS = {part.__name__: part for part in (measure_pyg, measure_tuned_pyg, measure_graphfeed, train_on_cora)}


def in_new_process(part: Callable[..., Figures], *flags: str, variables: dict[str, str] | None = None) -> Figures:
    print(f"{part.__name__} {' '.join(flags)}", file=sys.stderr)
    # A limit on threads that the caller happens to have set would hold both sides back.
    env = {name: value for name, value in os.environ.items() if not name.endswith("_NUM_THREADS")}
    env.pop("PYTHONDONTWRITEBYTECODE", None)  # An installed package has its bytecode, as PyG does.
    with tempfile.TemporaryDirectory() as cache:
        command = [sys.executable, __file__, *sys.argv[1:], "--part", part.__name__, *flags]
        start = time.perf_counter()
        output = subprocess.check_output(command, env=env | {"GRAPHFEED_CACHE_DIR": cache} | (variables or {}))
        return json.loads(output) | {"whole": time.perf_counter() - start}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--work", type=Path, default=ROOT / "target" / "compare", help="where the graphs are kept")
    parser.add_argument("--scale", type=float, default=1.0)
    parser.add_argument("--seconds", type=float, default=3.0, help="of one measurement of a rate")
    parser.add_argument("--cora", type=Path, default=ROOT.parent / "shared" / "data" / "cora", help="its tables")
    parser.add_argument("--part", choices=PARTS, help=argparse.SUPPRESS)
    parser.add_argument("--library", choices=MODULES, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if not args.cora.is_dir():
        parser.error(f"{args.cora} is no folder; name cora's tables with --cora")
    os.environ.setdefault("GRAPHFEED_BIN", str(ROOT / "target" / "release" / "graphfeed"))
    args.tables = Graphs(args.work.absolute() / f"scale-{args.scale:g}", args.scale).tables("reference")
    if args.part:
        warnings.filterwarnings("ignore", "This DataLoader will create")
        return print(json.dumps(PARTS[args.part](args)))

    theirs, ours = in_new_process(measure_pyg), in_new_process(measure_graphfeed)
    tuned = in_new_process(measure_tuned_pyg, variables=FASTEST_ALLOCATOR)
    del tuned["whole"]
    runs = [{it: in_new_process(train_on_cora, "--library", it) for it in MODULES} for _ in range(CORA_ROUNDS)]
    cora = {library: statistics.median(run[library]["whole"] for run in runs) for library in MODULES}
    structure_bytes = 16 * sum(pq.read_metadata(part).num_rows for part in args.tables.glob("edges/*"))
    sys.exit(0 if report(ours, theirs, tuned, cora, structure_bytes) else 1)


def report(ours: Figures, theirs: Figures, tuned: Figures, cora: Figures, structure_bytes: int) -> bool:
    """Prints a table for docs/performance.md, and returns whether all targets are met."""
    verdicts = []

    def row(name: str, own: float, other: float, baseline: str = "PyG", least: float = 0, most: float = 0) -> None:
        verdicts.append(least <= own / other <= (most or np.inf))
        target = f"at least {least:.3g}" if least else f"at most {most:.3g}" if most else ""
        missed = "" if verdicts[-1] else ", **missed**"
        print(f"| {name} | {own:.3g} | {other:.3g} | {baseline} | **{own / other:.3g}** | {target}{missed} |")

    print("| Figure | `graphfeed.pyg` | The baseline's | Baseline | Ratio | Target |\n|---|---|---|---|---|---|")
    row("Seconds from the constructor to the first batch", ours["first batch"], theirs["first batch"], most=1.5)
    row("The same for a further loader on that `Data`", ours["further first batch"], theirs["first batch"])
    best = max(tuned, key=tuned.__getitem__)
    row("Batches a second, with features", ours["with features"], tuned[best], f"PyG tuned, {best}", least=3)
    row("The same", ours["with features"], theirs["with features"])
    row("Batches a second, structure only", ours["structure"], ours["stream"], "`graphfeed.Loader`", least=0.8)
    row("The same", ours["structure"], ours["stream with edge ids"], "`graphfeed.Loader` with `edge_ids`")
    most = 1 + structure_bytes / theirs["peak"]
    row("Peak memory in GiB", ours["peak"] / GIB, theirs["peak"] / GIB, most=most)
    row("The same with three loaders", ours["peak of three"] / GIB, theirs["peak"] / GIB, "PyG with one", most=most)
    row("Seconds of a whole script on cora", cora["graphfeed"], cora["PyG"], most=1)
    for name, share in itertools.product(["loader([i])", "sample"], ["median", "99th percentile"]):
        times_ms = 1000 * ours[f"{name}, {share}"], 1000 * theirs[f"loader([i]), {share}"]
        row(f"Milliseconds of `{name}` for one seed, {share}", *times_ms, "PyG's `loader([i])`")
    return all(verdicts)


if __name__ == "__main__":
    main()
