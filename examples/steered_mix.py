"""Trains on several graphs, and steers the mix toward the one with the worst validation loss.

torchrun --standalone --nproc-per-node 2 examples/steered_mix.py                       # on three toy graphs
torchrun --standalone --nproc-per-node 2 examples/steered_mix.py GRAPH... --classes 5

`--mix size` and `--mix equal` train on fixed weights, for comparison.
"""

import argparse
import json
import tempfile
from pathlib import Path

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch.nn.parallel import DistributedDataParallel
from torch_geometric.nn import GraphSAGE

import graphfeed
from toy_graph import CLASSES, write_toy_graph

STEER_EVERY_STEPS = 25
STEERING_RATE = 2.0
# The share of the weight that stays spread over all sources, so that none is forgotten.
EVEN_SHARE = 0.15


def steered(weights: dict[str, float], losses: dict[str, float]) -> dict[str, float]:
    """The policy: each weight grows exponentially with its source's loss."""
    grown = torch.tensor([weights[name] for name in losses]).log() + STEERING_RATE * torch.tensor([*losses.values()])
    shares = (1 - EVEN_SHARE) * grown.softmax(dim=0) + EVEN_SHARE / len(losses)
    return dict(zip(losses, shares.tolist(), strict=True))


@torch.no_grad()
def evaluate(model: torch.nn.Module, loader: graphfeed.Loader) -> tuple[dict[str, float], dict[str, float]]:
    """Each source's loss and accuracy. They are the same on all ranks, as the calls of `set_weights` must be."""
    model.eval()
    sources = loader.info["sources"]
    sums = torch.zeros(len(sources), 2)
    for batch in loader:
        data = batch.to_pyg()
        scores, labels = model(data.x, data.edge_index)[: data.batch_size], data.y[: data.batch_size]
        of_seeds = torch.stack([F.cross_entropy(scores, labels, reduction="none"), scores.argmax(dim=1) == labels], 1)
        sums.index_add_(0, data.node_source[: data.batch_size].long(), of_seeds)
    dist.all_reduce(sums)
    losses, accuracies = (sums.T / torch.tensor([source["seeds"] for source in sources.values()])).tolist()
    return dict(zip(sources, losses, strict=True)), dict(zip(sources, accuracies, strict=True))


def train_and_test(stream_file: Path, args: argparse.Namespace) -> dict[str, float]:
    torch.manual_seed(args.seed)
    with (
        graphfeed.Loader.from_file(stream_file, seed=args.seed) as train,
        train.derive(split="val", mode="eval", global_batch_size=512) as val,
        train.derive(split="test", mode="eval", global_batch_size=512, fanouts=[-1, -1]) as test,
    ):
        sources = train.info["sources"]
        _, features = next(iter(sources.values()))["node_types"]["node"]["columns"]["feat"]["shape"]
        model = GraphSAGE(features, hidden_channels=64, num_layers=2, out_channels=args.classes, dropout=0.5)
        shared_model = DistributedDataParallel(model)
        optimizer = torch.optim.Adam(model.parameters(), lr=0.01, weight_decay=5e-4)
        weights = dict.fromkeys(sources, 1.0)
        for batch in train:
            model.train()
            data = batch.to_pyg()
            scores = shared_model(data.x, data.edge_index)[: data.batch_size]
            optimizer.zero_grad()
            F.cross_entropy(scores, data.y[: data.batch_size]).backward()
            optimizer.step()

            if args.mix == "steered" and (batch.step + 1) % STEER_EVERY_STEPS == 0:
                losses, _ = evaluate(model, val)
                weights = steered(weights, losses)
                train.set_weights(weights)
                if dist.get_rank() == 0:
                    print(json.dumps({"step": batch.step, "had": batch.weights, "losses": losses, "next": weights}))
        return evaluate(model, test)[1]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("graphs", nargs="*", type=Path, help="folders with the columns feat, label and split")
    parser.add_argument("--mix", choices=["steered", "size", "equal"], default="steered")
    parser.add_argument("--classes", type=int, default=CLASSES)
    parser.add_argument("--steps", type=int, default=150)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()

    dist.init_process_group("gloo")
    with tempfile.TemporaryDirectory() as folder:
        toy_sizes = {"large": 2000, "medium": 1000, "small": 200}
        graphs = args.graphs or [
            write_toy_graph(Path(folder) / name, nodes, seed) for seed, (name, nodes) in enumerate(toy_sizes.items())
        ]
        weights = {"temperature": 1} if args.mix == "size" else [1] * len(graphs)
        stream = {
            "sources": [str(graph.resolve()) for graph in graphs],
            "names": [graph.name for graph in graphs],
            "schedule": [{"schedule_type": "const", "weights": weights}],
            "total_steps": args.steps,
            "global_batch_size": 128,
            "fanouts": [10, 10],
        }
        stream_file = Path(folder) / "stream.yaml"
        stream_file.write_text(json.dumps(stream))  # JSON is YAML too.
        accuracy = train_and_test(stream_file, args)
    if dist.get_rank() == 0:
        print(f"test accuracy: {json.dumps(accuracy)}")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
