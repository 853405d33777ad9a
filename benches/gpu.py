"""Checks that each route to a device gives the CPU's batches, and times GraphSAGE steps on each. See docs/gpu.md.

python benches/gpu.py                  # needs torch, PyG, pyarrow and a release binary, and 10 GB of temporary disk
python benches/gpu.py --device cpu     # the same code with no GPU, on a smaller graph
"""

import argparse
import itertools
import json
import os
import signal
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
import torch_geometric
from torch_geometric.nn import GraphSAGE

ROOT = Path(__file__).resolve().parent.parent
sys.path[:0] = [str(ROOT / "benches" / "compare"), str(ROOT / "python")]

from graphs import CLASSES, FEATURES, SMALLEST_SCALE, Graphs  # noqa: E402
from lab import CORES  # noqa: E402
from processes import Daemon  # noqa: E402
from workload import Workload  # noqa: E402

import graphfeed  # noqa: E402

TIME_LIMIT_S = 470
HIDDEN_CHANNELS = 256
# More than a loader has slots, so that each slot has been made, page-locked and used again.
SETTLING_STEPS = 24
FEATURE_DTYPES = ("float32", "bfloat16", "int8")
ROUTES = {
    "`.to(device)`": lambda device: {},
    "`device=`": lambda device: {"device": device},
    "`resident_features=True`": lambda device: {"device": device, "resident_features": True},
}


class Bench:
    """The graphs and stream files, in a folder that lasts as long as the run."""

    def __init__(self, arguments: argparse.Namespace, folder: Path) -> None:
        self.device: torch.device = arguments.device
        self.seconds: float = arguments.seconds
        self.repeats: int = arguments.repeats
        self._binary, self._folder, self._streams = arguments.graphfeed, folder, folder / "streams"
        os.environ.update(GRAPHFEED_BIN=str(self._binary), GRAPHFEED_CACHE_DIR=str(folder / "cache"))

        reference = Graphs(folder / "graphs", arguments.scale).tables("reference")
        small = Graphs(folder / "small-graphs", SMALLEST_SCALE)
        nodes = Workload(features="float32", batch_size=arguments.batch_size)
        streams = {dtype: replace(nodes, features=dtype).stream_keys(reference) for dtype in FEATURE_DTYPES}
        streams["two-graphs"] = replace(nodes, sources=2).stream_keys(reference)
        streams["two-graphs"]["sources"][1] = str(small.tables("reference"))
        streams["typed-links"] = Workload(task="link", fanouts=(10, 5)).stream_keys(small.tables("typed"))
        self.stream_names = list(streams)
        self._streams.mkdir()
        for name, keys in streams.items():
            (self._streams / f"{name}.yaml").write_text(json.dumps(keys))

    @contextmanager
    def batches(self, stream: str, route: str, **options: Any) -> Iterator[Iterator[Any]]:
        """PyG's batches on the device, from this process's private daemon."""
        with self.loader(stream, **ROUTES[route](self.device), **options) as loader:
            on_device = (batch.to_pyg() for batch in loader)
            yield on_device if ROUTES[route](self.device) else (data.to(self.device) for data in on_device)

    def loader(self, stream: str, **options: Any) -> graphfeed.Loader:
        return graphfeed.Loader.from_file(self._streams / f"{stream}.yaml", **options)

    def serve(self, threads: int) -> Daemon:
        home = Path(tempfile.mkdtemp(dir=self._folder))
        return Daemon(self._binary, self._streams, self._folder / "cache", home, threads)

    def synchronize(self) -> None:
        if self.device.type == "cuda":
            torch.cuda.synchronize(self.device)

    def seconds_for_each(self, action: Callable[[], object]) -> float:
        """The mean time of `action` over one measurement, with all the work that it leaves the device."""
        self.synchronize()
        start, count = time.perf_counter(), 0
        while count == 0 or time.perf_counter() - start < self.seconds:
            action()
            count += 1
        self.synchronize()
        return (time.perf_counter() - start) / count


def print_row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def print_heading(*cells: str) -> None:
    print()
    print_row(*cells)
    print_row(*["---"] * len(cells))


def copy_fields(data: Any) -> dict[tuple[int, str], Any]:
    fields = {(index, key): value for index, store in enumerate(data.stores) for key, value in store.items()}
    return {name: value.clone() if torch.is_tensor(value) else value for name, value in fields.items()}


def is_same(found: Any, expected: Any, device: torch.device) -> bool:
    if not (torch.is_tensor(found) and torch.is_tensor(expected)):
        return type(found) is type(expected) and found == expected
    return (found.device.type, found.dtype) == (device.type, expected.dtype) and found.cpu().equal(expected)


def first_difference(bench: Bench, stream: str, route: str, expected: list[dict], **options: Any) -> str | None:
    matrix = torch.ones((4096, 4096) if bench.device.type == "cuda" else (1, 1), device=bench.device)
    found = []
    with bench.batches(stream, route, **options) as batches:
        for step, data in enumerate(itertools.islice(batches, len(expected))):
            # Odd batches are read late, behind other work, which shows memory that is reused too early. Even ones are
            # read at once, which shows a copy that was not waited for. Nothing is compared until all are taken.
            for _ in range(8 * (step % 2)):
                torch.mm(matrix, matrix)
            found.append(copy_fields(data))
    for step, (fields, wanted) in enumerate(zip(found, expected, strict=True)):
        for name in sorted(fields.keys() | wanted.keys()):
            if not is_same(fields.get(name), wanted.get(name), bench.device):
                return f"**`{name[1]}` differs at step {step}**"
    return None


def check_routes(bench: Bench) -> bool:
    options = {"global_batch_size": 64}
    print_heading(f"{2 * SETTLING_STEPS} batches beside the CPU's", *ROUTES)
    differences = []
    for stream in bench.stream_names:
        with bench.loader(stream, **options) as loader:
            expected = [copy_fields(next(loader).to_pyg()) for _ in range(2 * SETTLING_STEPS)]
        row = [first_difference(bench, stream, route, expected, **options) for route in ROUTES]
        print_row(stream, *(difference or "same" for difference in row))
        differences += row
    return not any(differences)


def new_trainer(device: torch.device) -> Callable[[Any], None]:
    model = GraphSAGE(FEATURES, HIDDEN_CHANNELS, num_layers=len(Workload().fanouts), out_channels=CLASSES).to(device)
    optimizer = torch.optim.Adam(model.parameters())

    def train_on(data: Any) -> None:
        optimizer.zero_grad()
        logits = model(
            data.x.float(),
            data.edge_index,
            num_sampled_nodes_per_hop=data.num_sampled_nodes,
            num_sampled_edges_per_hop=data.num_sampled_edges,
        )
        torch.nn.functional.cross_entropy(logits[: data.batch_size], data.y[: data.batch_size]).backward()
        optimizer.step()

    return train_on


def seconds_a_step(bench: Bench, train_on: Callable[[Any], None], batches: Iterator[Any]) -> float:
    # On the CPU nothing is page-locked, and a step is slow.
    for data in itertools.islice(batches, SETTLING_STEPS if bench.device.type == "cuda" else 1):
        train_on(data)
    return bench.seconds_for_each(lambda: train_on(next(batches)))


def time_steps(bench: Bench) -> None:
    train_on, baseline = new_trainer(bench.device), "A batch that is already there"
    print_heading("GraphSAGE", "Features", "ms a step (range)", "Over the first row")
    for dtype in FEATURE_DTYPES:
        with bench.loader(dtype) as loader:
            already_there = next(loader).to_pyg().clone().to(bench.device)
        seconds: dict[str, list[float]] = {name: [] for name in (baseline, *ROUTES)}
        for _ in range(bench.repeats):
            seconds[baseline].append(seconds_a_step(bench, train_on, itertools.repeat(already_there)))
            for route in ROUTES:
                with bench.batches(dtype, route) as batches:
                    seconds[route].append(seconds_a_step(bench, train_on, batches))
        for name, times in seconds.items():
            median = statistics.median(times)
            spread = f"{1000 * median:.1f} ({1000 * min(times):.1f} to {1000 * max(times):.1f})"
            print_row(name, dtype, spread, f"{median / statistics.median(seconds[baseline]):.2f}")
    print(f"\nThat batch has {already_there.num_nodes:,} nodes and {already_there.num_edges:,} edges.")


def batches_a_second(bench: Bench, daemon: Daemon, options: dict[str, Any]) -> float:
    with graphfeed.Loader("float32", socket=daemon.socket, **options) as loader:
        for _ in range(SETTLING_STEPS):
            next(loader)
        return 1 / bench.seconds_for_each(lambda: next(loader))


def time_threads(bench: Bench) -> None:
    print_heading("Threads", "float32 batches a second: on the host", *list(ROUTES)[1:])
    for threads in sorted({min(2**power, CORES) for power in range(CORES.bit_length() + 1)}):
        with bench.serve(threads) as daemon:
            rates = [batches_a_second(bench, daemon, options(bench.device)) for options in ROUTES.values()]
        print_row(threads, *(f"{rate:.1f}" for rate in rates))


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add = parser.add_argument
    binary = os.environ.get("GRAPHFEED_BIN") or ROOT / "target" / "release" / "graphfeed"
    add("--device", type=torch.device, default="cuda", help="default: cuda")
    add("--graphfeed", type=Path, default=binary, help="the binary (default: GRAPHFEED_BIN, else the release build)")
    add("--scale", type=float, help="as a share of the reference graph (default: 1, or 0.05 on the CPU)")
    add("--batch-size", type=int, default=Workload().batch_size, help="the seeds in a timed batch")
    add("--seconds", type=float, default=2.0, help="the least time of a measurement")
    add("--repeats", type=int, default=3, help="the measurements of each route's steps")
    arguments = parser.parse_args()
    if arguments.device.type == "cuda" and not torch.cuda.is_available():
        parser.error("torch finds no CUDA device; pass --device cpu to run without one")
    if not arguments.graphfeed.is_file():
        parser.error(f"{arguments.graphfeed} is missing; run `cargo build --release`, or set GRAPHFEED_BIN")
    if arguments.scale is None:
        arguments.scale = 0.05 if arguments.device.type == "cpu" else 1.0
    if arguments.scale < SMALLEST_SCALE or min(arguments.repeats, arguments.batch_size) < 1:
        parser.error(f"--scale must be at least {SMALLEST_SCALE}, and --repeats and --batch-size at least 1")
    arguments.graphfeed = arguments.graphfeed.resolve()
    return arguments


def main() -> None:
    arguments, start = parse_arguments(), time.monotonic()
    signal.signal(signal.SIGALRM, lambda *_: sys.exit(f"stopped after {TIME_LIMIT_S} s; try a smaller --scale"))
    signal.alarm(TIME_LIMIT_S)
    device = torch.cuda.get_device_name(arguments.device) if arguments.device.type == "cuda" else arguments.device
    versions = f"torch {torch.__version__}, PyG {torch_geometric.__version__}"
    print(f"Device: {device}. {CORES} cores, {versions}, scale {arguments.scale:g}.", flush=True)
    with tempfile.TemporaryDirectory(prefix="graphfeed-gpu-") as folder:
        bench = Bench(arguments, Path(folder))
        if not check_routes(bench):
            sys.exit("a route gave other batches than the CPU, so nothing was timed")
        time_steps(bench)
        time_threads(bench)
    print(f"\nThis took {time.monotonic() - start:.0f} s.")


if __name__ == "__main__":
    main()
