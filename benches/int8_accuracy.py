"""Trains GraphSAGE on float32 features and on `feature_dtype: int8`, and prints both accuracies.

python benches/int8_accuracy.py GRAPH...    # Parquet folders with id, feat, label and split

Each graph is also tried with dense features: its own, projected on their first principal components.
"""

import argparse
import shutil
import statistics
import sys
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import torch
from torch_geometric.nn import GraphSAGE

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "python"))
import graphfeed

DENSE_WIDTH, STEPS, SEEDS = 128, 60, 3
MOST_POINTS_APART = 0.5


def write_dense_copy(graph: Path, copy: Path) -> Path:
    nodes = pq.read_table(graph / "nodes.parquet")
    feat = torch.from_numpy(np.stack(nodes["feat"].to_numpy(zero_copy_only=False)))
    torch.manual_seed(0)
    dense = (feat - feat.mean(0)) @ torch.pca_lowrank(feat, DENSE_WIDTH)[2]
    copy.mkdir()
    column = pa.FixedSizeListArray.from_arrays(dense.numpy().reshape(-1), DENSE_WIDTH)
    pq.write_table(nodes.drop_columns("feat").append_column("feat", column), copy / "nodes.parquet")
    shutil.copyfile(graph / "edges.parquet", copy / "edges.parquet")
    return copy


def open_loader(graph: Path, dtype: str, **keys: object) -> graphfeed.Loader:
    stream = {"sources": [str(graph)], "names": ["graph"], "feature_dtype": dtype, "global_batch_size": 120}
    return graphfeed.Loader.from_config(stream | {"fanouts": [10, 10]} | keys)


def largest_error(graph: Path) -> float:
    every_node = {"mode": "eval", "split": "all", "fanouts": []}
    with open_loader(graph, "float32", **every_node) as exact, open_loader(graph, "int8", **every_node) as coded:
        return max(float((a.to_pyg().x - b.to_pyg().x).abs().max()) for a, b in zip(exact, coded, strict=True))


def accuracy_percent(graph: Path, dtype: str, seed: int) -> float:
    torch.manual_seed(seed)
    with open_loader(graph, dtype, seed=seed, total_steps=STEPS) as train:
        source = train.info["sources"]["graph"]
        width = source["node_types"]["node"]["columns"]["feat"]["shape"][1]
        model = GraphSAGE(width, 64, 2, source["label_range"][1] + 1, dropout=0.5)
        optimizer = torch.optim.Adam(model.parameters(), lr=0.01, weight_decay=5e-4)
        for data in (batch.to_pyg() for batch in train):
            optimizer.zero_grad()
            seeds = slice(data.batch_size)
            torch.nn.functional.cross_entropy(model(data.x, data.edge_index)[seeds], data.y[seeds]).backward()
            optimizer.step()
        model.eval()
        with train.derive(split="test", mode="eval", fanouts=[-1, -1]) as test, torch.no_grad():
            batches = (batch.to_pyg() for batch in test)
            hits = [(model(data.x, data.edge_index).argmax(1) == data.y)[: data.batch_size] for data in batches]
    return 100 * float(torch.cat(hits).float().mean())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("graphs", type=Path, nargs="+")
    gaps = []
    print("| Graph | Largest error of its own features | Of the dense ones | Accuracy on those, float32 | int8 |")
    print("|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch:
        for graph in (path.resolve() for path in parser.parse_args().graphs):
            dense = write_dense_copy(graph, Path(scratch) / graph.name)
            errors = {features: largest_error(features) for features in (graph, dense)}
            # Equal batches need no training to give equal accuracies.
            for features in [features for features, error in errors.items() if error > 0 or features == dense]:
                exact, coded = (
                    statistics.mean(accuracy_percent(features, dtype, seed) for seed in range(SEEDS))
                    for dtype in ("float32", "int8")
                )
                gaps.append(abs(exact - coded))
            print(
                f"| {graph.name} | {errors[graph]:.2g} | {errors[dense]:.2g} | {exact:.1f}% | {coded:.1f}% |",
                flush=True,
            )
    if max(gaps) > MOST_POINTS_APART:
        sys.exit(f"the accuracies are up to {max(gaps):.2f} points apart")


if __name__ == "__main__":
    main()
