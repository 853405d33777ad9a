"""Measures appending to the reference graph, beside compiling it at once. See docs/growth.md."""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

ROOT = Path(__file__).resolve().parent.parent
sys.path[:0] = [str(ROOT / "benches" / "compare"), str(ROOT / "python")]

from graphs import FEATURES, LINKS, NODES, Graphs  # noqa: E402
from lab import CORES  # noqa: E402
from processes import Daemon  # noqa: E402

import graphfeed  # noqa: E402


def add_part(graph: Path, day: int, first_id: int, node_count: int, edge_count: int) -> None:
    """Its edges join any nodes, old and new."""
    random = np.random.default_rng(day)
    feat = pa.FixedSizeListArray.from_arrays(random.standard_normal(node_count * FEATURES, np.float32), FEATURES)
    ids = np.arange(first_id, first_id + node_count)
    nodes = {"id": ids, "feat": feat, "label": ids % 47, "split": np.where(ids % 12, "test", "train")}
    edges = {end: random.integers(first_id + node_count, size=edge_count) for end in ("src", "dst")}
    for name, columns in (("nodes", nodes), ("edges", edges)):
        pq.write_table(pa.table(columns), graph / name / f"part-9{day:04}.parquet", use_dictionary=["split"])


def compile_seconds(binary: Path, graph: Path, cache: Path) -> float:
    start = time.perf_counter()
    subprocess.run([binary, "compile", graph, "--cache-dir", cache], capture_output=True, check=True)
    return time.perf_counter() - start


def files_of(cache: Path) -> dict[int, int]:
    """Their sizes, by inode."""
    return {file.stat().st_ino: file.stat().st_size for file in cache.glob("*/*/*")}


def serve(binary: Path, graph: Path, cache: Path) -> tuple[float, int]:
    """Batches a second with features, and the daemon's mappings of the cache."""
    with tempfile.TemporaryDirectory() as name:
        (Path(name) / "streams").mkdir()
        (Path(name) / "streams" / "grown.yaml").write_text(
            f"sources: ['{graph}']\nnames: [graph]\nfanouts: [15, 10, 5]\n"
        )
        daemon = Daemon(binary, Path(name) / "streams", cache, Path(name), CORES)
        with daemon, graphfeed.Loader("grown", socket=daemon.socket) as loader:
            for batch_count in (20, 100):
                start = time.perf_counter()
                for _ in range(batch_count):
                    next(loader)
            rate = batch_count / (time.perf_counter() - start)
            return rate, Path(f"/proc/{daemon.pid}/maps").read_text().count(str(cache))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--graphfeed", type=Path, default=ROOT / "target" / "release" / "graphfeed", help="the binary")
    add("--work", type=Path, default=ROOT / "target" / "compare", help="keeps the graph; on the disk to measure")
    add("--scale", type=float, default=1, help="as a share of the reference graph")
    add("--appends", type=int, default=100, help="each adds 1%% of the first size")
    arguments = parser.parse_args()
    binary, work, scale = arguments.graphfeed.resolve(), arguments.work.resolve(), arguments.scale
    node_count, added_nodes, added_edges = round(NODES * scale), round(NODES * scale / 100), round(LINKS * scale / 50)
    tables = Graphs(work / f"scale-{scale:g}", scale).tables("reference")
    with tempfile.TemporaryDirectory(dir=work) as name:
        graph, grown, at_once = (Path(name) / folder for folder in ("graph", "grown", "at-once"))
        shutil.copytree(tables, graph, copy_function=os.symlink)
        (graph / "graph.yaml").write_text("append: true\n")
        os.sync()
        print(f"A whole compile: {compile_seconds(binary, graph, grown):.2f} s")
        for day in range(arguments.appends):
            add_part(graph, day, node_count + day * added_nodes, added_nodes, added_edges)
            before = files_of(grown)
            if day < 3:
                os.sync()
            seconds = compile_seconds(binary, graph, grown)
            if day < 3:
                written = sum(size - before.get(inode, 0) for inode, size in files_of(grown).items())
                print(f"Adding 1%: {seconds:.2f} s, {written / 1e9:.2f} GB written", flush=True)
        compile_seconds(binary, graph, at_once)
        os.sync()
        rounds = [[serve(binary, graph, cache) for cache in (grown, at_once)] for _ in range(3)]
        titles = (f"After {arguments.appends} appends", "Compiled at once")
        for title, cache, (rate, mappings) in zip(titles, (grown, at_once), np.median(rounds, axis=0), strict=True):
            size_gb = sum(files_of(cache).values()) / 1e9
            print(f"{title}: {rate:.1f} batches a second, {size_gb:.2f} GB in the cache, {mappings:.0f} mappings")


if __name__ == "__main__":
    main()
