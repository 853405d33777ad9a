"""Measures compiling graphs and opening them, and reading features from a cold page cache. See docs/cache.md.

python benches/compile.py                     # everything; needs 25 GB of disk
python benches/compile.py growth --scales 0.1 1
python benches/compile.py growth text --beside OTHER_BINARY
"""

import argparse
import mmap
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pyarrow.csv
import pyarrow.parquet

ROOT = Path(__file__).resolve().parent.parent
sys.path[:0] = [str(ROOT / "benches" / "compare"), str(ROOT / "python")]

from graphs import FEATURES, LINKS, Graphs  # noqa: E402
from lab import CORES  # noqa: E402
from processes import Daemon  # noqa: E402

import graphfeed  # noqa: E402

MIB = 1 << 20
HEAP_LIMIT_BYTES = 512 * MIB
STREAMS = {
    "structure": "node_columns: []",
    "features": "node_columns: [feat]",
    "small-structure": "node_columns: []\nfanouts: [5, 5]\ntotal_steps: 1",
    "small-features": "node_columns: [feat]\nfanouts: [5, 5]\ntotal_steps: 1",
}


def kib_fields(text: str, name: str) -> int:
    """The sum, in bytes, of the lines of that name in a file of /proc."""
    return 1024 * sum(map(int, re.findall(rf"^{name}:\s+(\d+) kB", text, re.MULTILINE)))


def drop_from_page_cache(file: Path) -> None:
    with file.open("rb") as opened:
        os.fsync(opened.fileno())
        os.posix_fadvise(opened.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


class Bench:
    def __init__(self, arguments: argparse.Namespace) -> None:
        self.binary: Path = arguments.graphfeed.resolve()
        self.other_binary: Path | None = arguments.beside and arguments.beside.resolve()
        self.work: Path = arguments.work.resolve()
        self.scales: list[float] = arguments.scales
        self.repeats: int = arguments.repeats

    def tables(self, scale: float) -> Path:
        return Graphs(self.work / f"scale-{scale:g}", scale).tables("reference")

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        with tempfile.TemporaryDirectory(dir=self.work) as folder:
            yield Path(folder)

    def compile(
        self, tables: Path, cache: Path, heap_limit_bytes: int | None = None, binary: Path | None = None
    ) -> tuple[float, int]:
        """Returns the seconds that it took and its largest heap. The kernel enforces a limit too."""
        command = [binary or self.binary, "compile", tables, "--cache-dir", cache]
        if heap_limit_bytes:
            command = ["prlimit", f"--data={heap_limit_bytes}", *command, "--memory-limit", str(heap_limit_bytes)]
        start, heap_bytes = time.perf_counter(), 0
        with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
            while process.poll() is None:
                heap_bytes = max(heap_bytes, kib_fields(Path(f"/proc/{process.pid}/status").read_text(), "RssAnon"))
                time.sleep(0.005)
        if process.returncode != 0:
            sys.exit(f"the compile ended with status {process.returncode}")
        return time.perf_counter() - start, heap_bytes

    def report_compile(self, title: str, tables: Path, scale: float, heap_limit_bytes: int | None = None) -> None:
        def measure(binary: Path) -> tuple[float, int, int]:
            # What an earlier step wrote would otherwise go to disk during this one.
            os.sync()
            with self.scratch() as cache:
                seconds, heap_bytes = self.compile(tables, cache, heap_limit_bytes, binary)
                return seconds, heap_bytes, sum(file.stat().st_size for file in cache.glob("*/*/*"))

        binaries = [self.binary, self.other_binary] if self.other_binary else [self.binary]
        rounds = [[measure(binary) for binary in binaries] for _ in range(self.repeats)]
        (seconds, heap_bytes, cache_bytes), *other = np.median(rounds, axis=0)
        print(
            f"{title}: {seconds:.2f} s, {1e9 * seconds / (2 * LINKS * scale):.0f} ns an edge, "
            f"{heap_bytes / MIB:.0f} MiB of heap, {cache_bytes / 1e9:.2f} GB in the cache"
            + "".join(f"; {times[0] / seconds:.1f} times the other binary's rate" for times in other),
            flush=True,
        )

    @contextmanager
    def serve(self, cache: Path) -> Iterator[Daemon]:
        with tempfile.TemporaryDirectory() as folder:
            streams = Path(folder) / "streams"
            streams.mkdir()
            for name, keys in STREAMS.items():
                (streams / f"{name}.yaml").write_text(f"sources: ['{self.tables(1)}']\nnames: [graph]\n{keys}\n")
            with Daemon(self.binary, streams, cache, Path(folder), CORES) as daemon:
                yield daemon


def growth(bench: Bench) -> None:
    for scale in bench.scales:
        bench.report_compile(f"Parquet at scale {scale:g}", bench.tables(scale), scale)


def limit(bench: Bench) -> None:
    bench.report_compile("Parquet at scale 1, within 512 MiB", bench.tables(1), 1, HEAP_LIMIT_BYTES)


def text(bench: Bench) -> None:
    edges = pyarrow.parquet.read_table(bench.tables(0.1) / "edges")
    with_text_ids = edges.from_pydict(
        {end: np.char.add("user-", edges[end].to_numpy().astype("U8")) for end in ("src", "dst")}
    )
    for kind, table in (("integer", edges), ("string", with_text_ids)):
        with bench.scratch() as folder:
            pyarrow.csv.write_csv(table, folder / "edges.csv")
            bench.report_compile(f"One CSV file of edges with {kind} ids at scale 0.1", folder, 0.1)


def first_batch(daemon: Daemon, stream: str) -> tuple[float, np.ndarray]:
    """Returns the seconds until it arrived, and its nodes."""
    start = time.perf_counter()
    with graphfeed.Loader(stream, socket=daemon.socket) as loader:
        batch = next(loader)
        return time.perf_counter() - start, batch.node_ids.copy()


def report_steady_state(title: str, daemon: Daemon, cache: Path) -> None:
    with graphfeed.Loader("features", socket=daemon.socket) as loader:
        for batches in (20, 60):
            start = time.perf_counter()
            for _ in range(batches):
                next(loader)
        rate = batches / (time.perf_counter() - start)
        mappings = re.split(r"\n(?=[0-9a-f]+-)", Path(f"/proc/{daemon.pid}/smaps").read_text())
    ours = "\n".join(mapping for mapping in mappings if str(cache) in mapping)
    share = kib_fields(ours, "FilePmdMapped") / kib_fields(ours, "Rss")
    print(f"{title}: {rate:.1f} batches a second with features, {share:.0%} of the graph on huge pages")


def disk_milliseconds(file: Path) -> np.ndarray:
    """For how long the file's disk has been busy, and the sum of its requests' times."""
    device = file.stat().st_dev
    return np.array(Path(f"/sys/dev/block/{os.major(device)}:{os.minor(device)}/stat").read_text().split()[9:11], int)


def serving(bench: Bench) -> None:
    with bench.scratch() as cache:
        bench.compile(bench.tables(1), cache)
        (features,) = cache.glob("*/*/nodes0.column0*")
        print(f"Opening the compiled graph: {1000 * bench.compile(bench.tables(1), cache)[0]:.0f} ms")
        start = time.perf_counter()
        with bench.serve(cache) as daemon:
            first_batch(daemon, "structure")
            print(f"From the daemon's start to its first batch: {time.perf_counter() - start:.2f} s")
            report_steady_state("Right after the compile", daemon, cache)

        with bench.serve(cache) as daemon:
            first_batch(daemon, "small-structure")
            drop_from_page_cache(features)
            before = disk_milliseconds(features)
            seconds, nodes = first_batch(daemon, "small-features")
            busy_ms, requests_ms = disk_milliseconds(features) - before
            print(f"{len(nodes):,} cold rows: {seconds:.2f} s, {requests_ms / busy_ms:.0f} reads in flight")

        for title, advice in (("small pages", mmap.MADV_RANDOM), ("huge pages", mmap.MADV_HUGEPAGE)):
            drop_from_page_cache(features)
            with features.open("rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as mapped:
                mapped.madvise(advice)
                start = time.perf_counter()
                np.frombuffer(mapped, np.float32).reshape(-1, FEATURES).take(nodes, axis=0)
                print(f"The same rows by page faults, with {title}: {time.perf_counter() - start:.2f} s")

        drop_from_page_cache(features)
        with bench.serve(cache) as daemon:
            first_batch(daemon, "structure")
            print(f"A whole batch from cold features: {first_batch(daemon, 'features')[0]:.2f} s")
            report_steady_state("After that batch", daemon, cache)

        # As after a reboot, the files are neither in memory nor known to be sound.
        (features.parent / "checked").unlink()
        for file in features.parent.iterdir():
            drop_from_page_cache(file)
        print(f"Checking the compiled graph from a cold page cache: {bench.compile(bench.tables(1), cache)[0]:.1f} s")
        with bench.serve(cache) as daemon:
            report_steady_state("After that check", daemon, cache)


SUITES = {suite.__name__: suite for suite in (growth, limit, text, serving)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add = parser.add_argument
    add("suites", nargs="*", metavar="SUITE", help=f"any of {', '.join(SUITES)} (default: all)")
    add("--graphfeed", type=Path, default=ROOT / "target" / "release" / "graphfeed", help="the binary")
    add("--beside", type=Path, metavar="BINARY", help="another binary, which takes turns with it")
    add("--repeats", type=int, default=3, help="how many compiles each median is of")
    add("--work", type=Path, default=ROOT / "target" / "compare", help="keeps the graphs; on the disk to measure")
    add("--scales", type=float, nargs="+", default=[0.1, 1, 3], help="for `growth`, as shares of the reference graph")
    arguments = parser.parse_args()
    if unknown := set(arguments.suites) - set(SUITES):
        parser.error(f"unknown suite {unknown.pop()}")
    arguments.work.mkdir(parents=True, exist_ok=True)
    bench = Bench(arguments)
    for name in arguments.suites or SUITES:
        SUITES[name](bench)


if __name__ == "__main__":
    main()
