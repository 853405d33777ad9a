"""Trains a GIN to classify molecules: on one set, or on a scheduled mix of several with a head for each.

python examples/graph_classification.py                 two toy sets
python examples/graph_classification.py NCI1
python examples/graph_classification.py NCI1 NCI109     moves from an even mix to mostly the first

A folder has graphs.parquet (`id`, a `label` of 0 or 1, `split`), nodes.parquet (`id`, `graph`, and the atom's kind as
`tag`) and edges.parquet (`src`, `dst`).
"""

import argparse
import json
import tempfile
from collections.abc import Iterable
from pathlib import Path

import torch
import torch.nn.functional as F
from torch_geometric.data import Batch, Data
from torch_geometric.nn import MLP, GINConv, global_add_pool

import graphfeed

BATCH_SIZE, HIDDEN, LAYERS, MOST_TAGS = 64, 48, 3, 64
LAST_WEIGHT_OF_OTHERS = 0.1


def write_toy_molecules(folder: Path, wanted_tag: int) -> Path:
    """Rings, whose label says whether two neighbours both have the wanted tag."""
    rings = []
    for size in torch.randint(4, 12, (1000,)).tolist():
        atoms, tags = torch.arange(size), torch.randint(3, (size,))
        bonds = torch.stack([atoms.repeat(2), torch.cat([atoms.roll(1), atoms.roll(-1)])])
        rings.append(Data(edge_index=bonds, tag=tags, y=int((tags[bonds] == wanted_tag).all(0).any()), num_nodes=size))
    graphfeed.write_graph(rings, folder, split={"train": range(800), "test": range(800, 1000)})
    return folder


def write_stream_file(folder: Path, sets: list[Path], steps: int) -> Path:
    first_weights, last_weights = [1] * len(sets), [1] + [LAST_WEIGHT_OF_OTHERS] * (len(sets) - 1)
    stream = {
        "sources": [str(path.absolute()) for path in sets],
        "names": [path.name for path in sets],
        "schedule": [
            {"schedule_type": "changing", "init_weights": first_weights, "end_weights": last_weights, "steps": steps}
        ],
        "task": "graph",
        "node_columns": ["tag"],
        "global_batch_size": BATCH_SIZE,
    }
    (folder / "stream.yaml").write_text(json.dumps(stream))
    return folder / "stream.yaml"


class Model(torch.nn.Module):
    """The sets share the layers. Each numbers its tags in its own way, and has its own labels."""

    def __init__(self, set_count: int) -> None:
        super().__init__()
        self.atoms = torch.nn.Embedding(set_count * MOST_TAGS, HIDDEN)
        self.layers = torch.nn.ModuleList(GINConv(MLP([HIDDEN] * 3)) for _ in range(LAYERS))
        self.heads = MLP([HIDDEN, HIDDEN, set_count])

    def forward(self, data: Batch) -> torch.Tensor:
        atoms = self.atoms(data.node_source.long() * MOST_TAGS + data.tag)
        for layer in self.layers:
            atoms = layer(atoms, data.edge_index).relu()
        scores = self.heads(global_add_pool(atoms, data.batch, data.num_graphs))
        return scores[torch.arange(data.num_graphs), data.graph_source.long()]


def train(model: Model, batches: Iterable[Batch], steps: int) -> None:
    optimizer = torch.optim.Adam(model.parameters(), lr=0.005)
    rates = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)
    for step, data in enumerate(batches):
        loss = F.binary_cross_entropy_with_logits(model(data), data.y.float())
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        rates.step()
        if step % 200 == 0:
            print(f"step {step}: loss {loss.item():.3f}")


@torch.no_grad()
def test(model: Model, batches: Iterable[Batch]) -> list[float]:
    """Each set's accuracy."""
    model.eval()
    results = [((model(data) > 0) == data.y, data.graph_source.long().clone()) for data in batches]
    is_right, sources = map(torch.cat, zip(*results, strict=True))
    return (sources.bincount(is_right.float()) / sources.bincount()).tolist()


def train_and_test(sets: list[Path], steps: int, seed: int) -> dict[str, float]:
    torch.manual_seed(seed)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        sets = sets or [write_toy_molecules(folder / f"toy{tag}", tag) for tag in range(2)]
        model = Model(len(sets))
        with graphfeed.Loader.from_file(
            write_stream_file(folder, sets, steps), seed=seed, steps_per_epoch=steps
        ) as loader:
            train(model, (batch.to_pyg() for batch in loader), steps)
            with loader.derive(split="test", mode="eval") as held_out:
                accuracies = test(model, (batch.to_pyg() for batch in held_out))
    return {path.name: accuracy for path, accuracy in zip(sets, accuracies, strict=True)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("sets", metavar="FOLDER", type=Path, nargs="*")
    parser.add_argument("--steps", type=int, default=1200)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    for name, accuracy in train_and_test(args.sets, args.steps, args.seed).items():
        print(f"test accuracy on {name}: {accuracy:.4f}")


if __name__ == "__main__":
    main()
