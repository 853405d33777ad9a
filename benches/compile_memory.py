"""Measures the heap of compiles that are hard on memory, and exits with 1 if one is over the limit. See docs/cache.md.

python benches/compile_memory.py                      # everything; needs 10 GB of disk
python benches/compile_memory.py memory --only queued
"""

import argparse
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

ROOT = Path(__file__).resolve().parent.parent
sys.path.insert(0, str(ROOT / "python"))

import graphfeed  # noqa: E402

MIB = 1 << 20
LIMIT_BYTES = 128 * MIB
DEADLINE_S = 900
QUEUED_COUNT = 24
LONG_ID_COUNT = 200_000

# Given the binary and an empty folder, it gives a title, the largest heap in bytes and the seconds, for each variant.
Case = Callable[[Path, Path], Iterator[tuple[str, int, float]]]


def watch(process: subprocess.Popen[str], is_done: Callable[[], bool]) -> tuple[int, float]:
    """The largest `RssAnon` of the process in bytes until `is_done()`, and the seconds until then."""
    start, heap_bytes = time.monotonic(), 0
    while not is_done():
        if time.monotonic() - start > DEADLINE_S:
            process.kill()
            sys.exit(f"{process.args} took more than {DEADLINE_S} s")
        if found := re.search(r"^RssAnon:\s+(\d+) kB", Path(f"/proc/{process.pid}/status").read_text(), re.MULTILINE):
            heap_bytes = max(heap_bytes, 1024 * int(found[1]))
        time.sleep(0.002)
    return heap_bytes, time.monotonic() - start


def compile_and_remove(binary: Path, graph: Path, stream: Path | None = None) -> tuple[int, float]:
    with tempfile.TemporaryDirectory(dir=graph.parent) as cache, tempfile.TemporaryFile("w+") as log:
        command = [binary, "compile", stream or graph, "--cache-dir", cache, "--memory-limit", str(LIMIT_BYTES)]
        with subprocess.Popen(command, stdout=log, stderr=log, text=True) as process:
            figures = watch(process, lambda: process.poll() is not None)
        if process.returncode != 0:
            log.seek(0)
            sys.exit(f"the compile ended with status {process.returncode}:\n{log.read()[-2000:]}")
    shutil.rmtree(graph)
    return figures


def random_edges(node_count: int, edge_count: int, seed: int = 0) -> pa.Table:
    src, dst = np.random.default_rng(seed).integers(node_count, size=(2, edge_count))
    return pa.table({"src": src, "dst": dst})


def nodes_with_features(count: int, width: int) -> pa.Table:
    values = np.random.default_rng(0).integers(16, size=count * width, dtype=np.uint8).astype(np.float32)
    return pa.table({"id": np.arange(count), "feat": pa.FixedSizeListArray.from_arrays(values, width)})


def long_texts(count: int, size_bytes: int) -> pa.Array:
    return pa.array([f"{number:08}".ljust(size_bytes, "x") for number in range(count)])


def new_graph(folder: Path, node_count: int) -> Path:
    """A graph's folder, with a few edges."""
    (graph := folder / "graph").mkdir()
    pq.write_table(random_edges(node_count, 1000), graph / "edges.parquet")
    return graph


def write_one_batch(table: pa.Table, path: Path, compression: str | None) -> None:
    with pa.ipc.new_file(path, table.schema, options=pa.ipc.IpcWriteOptions(compression=compression)) as writer:
        writer.write_table(table)


def ipc(binary: Path, folder: Path) -> Iterator[tuple[str, int, float]]:
    nodes = nodes_with_features(1_000_000, 128)
    for compression in (None, "lz4", "zstd"):
        graph = new_graph(folder, len(nodes))
        write_one_batch(nodes, graph / "nodes.arrow", compression)
        yield f"One Arrow IPC batch of 500 MiB, {compression or 'plain'}", *compile_and_remove(binary, graph)

    graph, count = new_graph(folder, 1000), 200_000
    splits = pa.concat_arrays([pa.array(["train"]), long_texts(count, 2048)])
    nodes = pa.table({"id": np.arange(count), "split": pa.DictionaryArray.from_arrays(np.zeros(count, "i4"), splits)})
    write_one_batch(nodes, graph / "nodes.arrow", "zstd")
    yield "An Arrow IPC dictionary of 400 MiB", *compile_and_remove(binary, graph)


def pages(binary: Path, folder: Path) -> Iterator[tuple[str, int, float]]:
    nodes = nodes_with_features(100_000, 512)
    for compression in ("snappy", "zstd"):
        graph = new_graph(folder, len(nodes))
        options = {"use_dictionary": False, "data_page_size": 1 << 30, "max_rows_per_page": len(nodes)}
        pq.write_table(nodes, graph / "nodes.parquet", compression=compression, **options)
        yield f"One Parquet page of 200 MiB, {compression}", *compile_and_remove(binary, graph)


def wide(binary: Path, folder: Path) -> Iterator[tuple[str, int, float]]:
    def write(path: Path, first_id: int, row_count: int) -> None:
        values = np.random.default_rng(first_id).random((499, row_count), np.float32)
        features = {f"feat_{index}": column for index, column in enumerate(values)}
        pq.write_table(pa.table({"id": first_id + np.arange(row_count), **features}), path)

    graph = new_graph(folder, 1000)
    write(graph / "nodes.parquet", 0, 300_000)
    yield "One Parquet part of 500 columns and 300,000 rows", *compile_and_remove(binary, graph)

    graph = new_graph(folder, 1000)
    (graph / "nodes").mkdir()
    for part in range(1000):
        write(graph / "nodes" / f"part-{part}.parquet", 10 * part, 10)
    yield "1,000 Parquet parts of 500 columns", *compile_and_remove(binary, graph)


def long_ids(binary: Path, folder: Path) -> Iterator[tuple[str, int, float]]:
    ids = long_texts(LONG_ID_COUNT, 2048)
    variants = {
        "200,000 ids": (ids, False),
        "One dictionary of 200,000 ids": (ids.dictionary_encode(), True),
        "200,000 edges among 400 ids": (ids.take(np.arange(LONG_ID_COUNT) % 400), True),
    }
    for title, (ends, use_dictionary) in variants.items():
        (graph := folder / "graph").mkdir()
        edges = pa.table({"src": ends, "dst": ends[::-1]})
        pq.write_table(edges, graph / "edges.parquet", use_dictionary=use_dictionary)
        yield f"{title} of 2 KB in Parquet", *compile_and_remove(binary, graph)


def seeds(binary: Path, folder: Path) -> Iterator[tuple[str, int, float]]:
    node_count, part_rows = 1_000_000, 5_000_000
    for task, ends in {"node": ["id"], "link": ["src", "dst"]}.items():
        graph = new_graph(folder, node_count)
        pq.write_table(pa.table({"id": np.arange(node_count)}), graph / "nodes.parquet")
        (graph / "task").mkdir()
        random = np.random.default_rng(0)
        columns = {name: random.integers(node_count, size=part_rows) for name in [*ends, "time"]}
        labels = pa.DictionaryArray.from_arrays(random.integers(2, size=part_rows, dtype=np.int8), ["stays", "leaves"])
        pq.write_table(pa.table(columns | {"label": labels}), graph / "task" / "00.parquet")
        for part in range(1, 20):
            os.link(graph / "task" / "00.parquet", graph / "task" / f"{part:02}.parquet")
        (graph / "stream.yaml").write_text(f"sources: [{{path: ., seeds: task}}]\nnames: [task]\ntask: {task}\n")
        yield f"A seed table of 100 M rows, `task: {task}`", *compile_and_remove(binary, graph, graph / "stream.yaml")


def small_graphs(binary: Path, folder: Path) -> Iterator[tuple[str, int, float]]:
    graph_count, part_graphs = 10_000_000, 500_000
    for title, is_grouped in {"nodes graph by graph": True, "nodes mixed within each part": False}.items():
        graph, random, first_node = folder / "graph", np.random.default_rng(0), 0
        for part, first_graph in enumerate(range(0, graph_count, part_graphs)):
            ids = first_graph + np.arange(part_graphs)
            of_nodes = np.repeat(ids, random.integers(5, 16, size=part_graphs))
            of_nodes = of_nodes if is_grouped else random.permutation(of_nodes)
            # Each graph is a path, with an edge each way.
            order = np.argsort(of_nodes, kind="stable")
            pairs = first_node + np.stack([order[:-1], order[1:]])[:, np.diff(of_nodes[order]) == 0]
            node_ids = first_node + np.arange(len(of_nodes))
            tables = {
                "graphs": {"id": ids, "label": random.integers(2, size=part_graphs)},
                "nodes": {
                    "id": node_ids,
                    "graph": of_nodes,
                    "tag": random.integers(40, size=len(node_ids), dtype="i1"),
                },
                "edges": {"src": pairs.T.ravel(), "dst": pairs[::-1].T.ravel()},
            }
            for name, columns in tables.items():
                (graph / name).mkdir(parents=True, exist_ok=True)
                pq.write_table(pa.table(columns), graph / name / f"{part:02}.parquet", compression="zstd")
            first_node += len(of_nodes)
        yield f"10 M graphs of about 10 nodes, {title}", *compile_and_remove(binary, graph)


def queued(binary: Path, folder: Path) -> Iterator[tuple[str, int, float]]:
    (streams := folder / "streams").mkdir()
    pq.write_table(nodes_with_features(200_000, 32), folder / "nodes.parquet")
    pq.write_table(random_edges(200_000, 2_000_000), folder / "edges.parquet")
    for number in range(QUEUED_COUNT):
        (graph := folder / f"graph-{number}").mkdir()
        (graph / "edges").mkdir()
        os.link(folder / "nodes.parquet", graph / "nodes.parquet")
        os.link(folder / "edges.parquet", graph / "edges" / "0.parquet")
        # The cache keeps graphs with the same content only once.
        pq.write_table(random_edges(200_000, 10, number), graph / "edges" / "1.parquet")
        (streams / f"{number}.yaml").write_text(f"sources: ['{graph}']\nnames: [graph]\nsplit: all\nfanouts: [2]\n")

    # A socket's path must be short.
    with tempfile.TemporaryDirectory() as home, (folder / "log").open("w") as log:
        socket = Path(home) / "socket"
        command = [binary, "serve", streams, "--socket", socket, "--state-dir", folder / "state"]
        command += ["--cache-dir", folder / "cache", "--memory-limit", str(LIMIT_BYTES)]
        with subprocess.Popen(command, stderr=log, text=True) as daemon, ThreadPoolExecutor(QUEUED_COUNT) as threads:
            try:
                open_loader = partial(graphfeed.Loader, socket=socket)
                loaders = [threads.submit(open_loader, str(number)) for number in range(QUEUED_COUNT)]
                figures = watch(daemon, lambda: all(loader.done() for loader in loaders))
                for loader in loaders:
                    loader.result().close()
            finally:
                daemon.kill()
    yield f"A daemon with {QUEUED_COUNT} compiles queued", *figures


CASES: dict[str, Case] = {case.__name__: case for case in (ipc, pages, wide, long_ids, seeds, small_graphs, queued)}


def memory(binary: Path, work: Path, names: list[str]) -> bool:
    """Whether all kept within the limit."""
    holds = True
    for name in names:
        with tempfile.TemporaryDirectory(dir=work) as folder:
            for title, heap_bytes, seconds in CASES[name](binary, Path(folder)):
                verdict = "within" if heap_bytes <= LIMIT_BYTES else "OVER"
                figures = f"{seconds:.1f} s, {heap_bytes / MIB:.0f} MiB of heap"
                print(f"{title}: {figures}, {verdict} the limit of {LIMIT_BYTES // MIB} MiB", flush=True)
                holds &= heap_bytes <= LIMIT_BYTES
    return holds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add = parser.add_argument
    add("suite", nargs="?", choices=["memory"], default="memory", help="the only suite")
    add("--only", nargs="+", choices=CASES, default=list(CASES), help="some of its cases")
    add("--graphfeed", type=Path, default=ROOT / "target" / "release" / "graphfeed", help="the binary")
    add("--work", type=Path, default=ROOT / "target" / "compare", help="holds the tables while they are measured")
    arguments = parser.parse_args()
    arguments.work.mkdir(parents=True, exist_ok=True)
    sys.exit(0 if memory(arguments.graphfeed.resolve(), arguments.work.resolve(), arguments.only) else 1)


if __name__ == "__main__":
    main()
