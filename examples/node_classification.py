"""Trains GraphSAGE on one graph or an equal mix of several, with train, validation and test loops.

python examples/node_classification.py                                    # on a toy graph
python examples/node_classification.py GRAPH... --classes 7 --batch-size 140
"""

import argparse
import json
import tempfile
from pathlib import Path

import torch
import torch.nn.functional as F
from torch_geometric.nn import GraphSAGE

import graphfeed
from toy_graph import CLASSES, write_toy_graph


def train_epoch(model: GraphSAGE, optimizer: torch.optim.Optimizer, loader: graphfeed.Loader) -> None:
    model.train()
    for batch in loader:
        data = batch.to_pyg()
        loss = F.cross_entropy(model(data.x, data.edge_index)[: data.batch_size], data.y[: data.batch_size])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()


@torch.no_grad()
def accuracy_by_source(model: GraphSAGE, loader: graphfeed.Loader) -> dict[str, float]:
    model.eval()
    sources = loader.info["sources"]
    correct = dict.fromkeys(sources, 0)
    for batch in loader:  # An `eval` stream gives each seed once, and starts again for each loop.
        data = batch.to_pyg()
        is_right = (model(data.x, data.edge_index).argmax(dim=1) == data.y)[: data.batch_size]
        for index, name in enumerate(batch.sources):
            correct[name] += int(is_right[data.node_source[: data.batch_size] == index].sum())
    return {name: round(correct[name] / source["seeds"], 4) for name, source in sources.items()}


def train_and_test(stream_file: Path, classes: int, epochs: int, steps_per_epoch: int, seed: int) -> dict[str, float]:
    torch.manual_seed(seed)
    # One file serves all three loops. Evaluation uses whole neighbourhoods.
    evaluation = {"mode": "eval", "fanouts": [-1, -1], "global_batch_size": 512}
    with (
        graphfeed.Loader.from_file(stream_file, seed=seed, steps_per_epoch=steps_per_epoch) as train,
        train.derive(split="val", **evaluation) as val,
        train.derive(split="test", **evaluation) as test,
    ):
        first_source = next(iter(train.info["sources"].values()))
        _, features = first_source["node_types"]["node"]["columns"]["feat"]["shape"]
        model = GraphSAGE(features, hidden_channels=64, num_layers=2, out_channels=classes, dropout=0.5)
        optimizer = torch.optim.Adam(model.parameters(), lr=0.01, weight_decay=5e-4)
        for epoch in range(epochs):
            train_epoch(model, optimizer, train)
            print(f"epoch {epoch}, validation accuracy: {json.dumps(accuracy_by_source(model, val))}")
        return accuracy_by_source(model, test)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("graphs", nargs="*", type=Path, help="folders with the columns feat, label and split")
    parser.add_argument("--classes", type=int, default=CLASSES)
    parser.add_argument("--batch-size", type=int, default=128)
    parser.add_argument("--epochs", type=int, default=2)
    parser.add_argument("--steps-per-epoch", type=int, default=50)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()

    with tempfile.TemporaryDirectory() as folder:
        graphs = args.graphs or [write_toy_graph(Path(folder) / "toy")]
        stream = {
            "sources": [str(graph.resolve()) for graph in graphs],
            "names": [graph.name for graph in graphs],
            "schedule": [{"schedule_type": "const", "weights": [1] * len(graphs)}],
            "global_batch_size": args.batch_size,
            "fanouts": [10, 10],
        }
        stream_file = Path(folder) / "stream.yaml"
        stream_file.write_text(json.dumps(stream))  # JSON is YAML too.
        accuracy = train_and_test(stream_file, args.classes, args.epochs, args.steps_per_epoch, args.seed)
    print(f"test accuracy: {json.dumps(accuracy)}")


if __name__ == "__main__":
    main()
