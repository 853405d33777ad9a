"""Measures the time from one file of 20 M edges to the first batch, beside pyarrow and PyG. See docs/cache.md.

Run it with an interpreter that has PyG and pyg-lib. Each try is a new process with an empty cache, and is timed after
its imports. It exits with 1 if graphfeed is the slower.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pyarrow.csv
import pyarrow.parquet
import torch
from torch_geometric.data import Data
from torch_geometric.loader import NeighborLoader

ROOT = Path(__file__).resolve().parent.parent
sys.path[:0] = [str(ROOT / "benches" / "compare"), str(ROOT / "python")]

from graphs import LINKS, Graphs  # noqa: E402

import graphfeed  # noqa: E402

SEEDS, FANOUTS = 1024, [15, 10, 5]
WRITERS = {"csv": pyarrow.csv.write_csv, "parquet": pyarrow.parquet.write_table}
READERS = {"csv": pyarrow.csv.read_csv, "parquet": pyarrow.parquet.read_table}


def with_pyg(file: Path) -> Data:
    edges = READERS[file.suffix[1:]](file)
    edge_index = torch.empty((2, len(edges)), dtype=torch.int64)
    for row, end in zip(edge_index.numpy(), ("src", "dst"), strict=True):
        row[:] = edges[end].to_numpy()
    data = Data(edge_index=edge_index, num_nodes=int(edge_index.max()) + 1)
    return next(iter(NeighborLoader(data, FANOUTS, batch_size=SEEDS, shuffle=True)))


def with_graphfeed(file: Path) -> Data:
    stream = Path(os.environ["GRAPHFEED_CACHE_DIR"]).with_name("stream.yaml")
    stream.write_text(f"sources: ['{file.parent}']\nnames: [graph]\nglobal_batch_size: {SEEDS}\nfanouts: {FANOUTS}\n")
    return next(graphfeed.Loader.from_file(stream)).to_pyg()


CONTENDERS = {"graphfeed": with_graphfeed, "pyarrow and PyG": with_pyg}


def seconds_in_new_process(contender: str, file: Path, binary: Path, work: Path) -> float:
    with tempfile.TemporaryDirectory(dir=work) as folder:
        variables = os.environ | {"GRAPHFEED_BIN": str(binary), "GRAPHFEED_CACHE_DIR": f"{folder}/cache"}
        return float(subprocess.check_output([sys.executable, __file__, "--try", contender, file], env=variables))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add = parser.add_argument
    add("--graphfeed", type=Path, default=ROOT / "target" / "release" / "graphfeed", help="the binary")
    add("--work", type=Path, default=ROOT / "target" / "compare", help="keeps the graph; on the disk to measure")
    add("--edges", type=int, default=20_000_000)
    add("--repeats", type=int, default=5)
    add("--try", nargs=2, dest="one_try", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.one_try:
        start = time.perf_counter()
        batch = CONTENDERS[arguments.one_try[0]](Path(arguments.one_try[1]))
        print(time.perf_counter() - start)
        sys.exit(0 if batch.batch_size == SEEDS and batch.num_edges > SEEDS else "the batch is not a whole one")

    work, scale = arguments.work.resolve(), arguments.edges / (2 * LINKS)
    tables, is_slower = Graphs(work / f"scale-{scale:g}", scale).tables("reference"), False
    for extension, write in WRITERS.items():
        with tempfile.TemporaryDirectory(dir=work) as folder:
            file = Path(folder) / f"edges.{extension}"
            write(pyarrow.parquet.read_table(tables / "edges"), file)
            os.sync()
            rounds = [
                [seconds_in_new_process(name, file, arguments.graphfeed.resolve(), work) for name in CONTENDERS]
                for _ in range(arguments.repeats)
            ]
        ours, theirs = map(statistics.median, zip(*rounds, strict=True))
        print(f"{extension}: graphfeed {ours:.2f} s, pyarrow and PyG {theirs:.2f} s", flush=True)
        is_slower |= ours > theirs
    sys.exit(int(is_slower))


if __name__ == "__main__":
    main()
