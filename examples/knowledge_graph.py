"""Completes a knowledge graph with ComplEx (Trouillon and others, ICML 2016), and gives the filtered MRR.

python examples/knowledge_graph.py CODEX

CODEX is a folder with train.txt, valid.txt and test.txt, whose lines have a head, a relation and a tail between tabs,
as CoDEx's have. It is only read.
"""

import argparse
import json
import tempfile
from collections.abc import Iterable
from pathlib import Path

import torch
import torch.nn.functional as F
from torch_geometric.data import Data

import graphfeed

SPLITS = ["train", "valid", "test"]
BATCH_SIZE, NEGATIVES, WIDTH = 512, 256, 64
LEARNING_RATE, PENALTY = 0.008, 0.002


def write_files(triples: Path, folder: Path) -> Path:
    """Returns the stream's. The model needs no neighbours, so nothing is sampled but negatives."""
    files = {split: str(triples.resolve() / f"{split}.txt") for split in SPLITS}
    edges = {"files": files, "header": False, "src": 0, "label": 1, "dst": 2, "directed": True}
    (folder / "graph.yaml").write_text(json.dumps({"edges": [edges]}))
    stream = {
        "sources": ["."],
        "names": ["facts"],
        "task": "link",
        "negatives": {"count": NEGATIVES, "side": "both"},
        "seed_columns": ["label"],
        "fanouts": [],
        "global_batch_size": BATCH_SIZE,
    }
    (folder / "stream.yaml").write_text(json.dumps(stream))
    return folder / "stream.yaml"


class Model(torch.nn.Module):
    """Each complex number is a pair of floats. A relation has one embedding to find heads, and one to find tails."""

    def __init__(self, entity_count: int, relation_count: int) -> None:
        super().__init__()
        self.entities = torch.nn.Parameter(0.1 * torch.randn(entity_count, WIDTH, 2))
        self.relations = torch.nn.Parameter(0.1 * torch.randn(relation_count, 2, WIDTH, 2))

    def forward(self, triples: torch.Tensor, candidates: torch.Tensor) -> torch.Tensor:
        """Scores as [triples, 2, candidates]: of each candidate as the head, and as the tail."""
        other_ends, relations = map(torch.view_as_complex, self.parts_of(triples))
        wanted = torch.view_as_real(other_ends * relations).flatten(2)
        return wanted @ self.entities.index_select(0, candidates).flatten(1).T

    def parts_of(self, triples: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        heads, relations, tails = triples
        other_ends = torch.stack([self.entities.index_select(0, end) for end in (tails, heads)], dim=1)
        return other_ends, self.relations.index_select(0, relations)


def triples_of(data: Data) -> torch.Tensor:
    heads, tails = data.n_id[data.edge_label_index[:, : len(data.y)]]
    return torch.stack([heads, data.y, tails])


def train(model: Model, batches: Iterable[Data]) -> None:
    optimizer = torch.optim.Adam(model.parameters(), lr=LEARNING_RATE)
    for step, data in enumerate(batches):
        triples = triples_of(data)
        # For each seed and end: its own node, then the negatives', of which those that replace the other end keep it.
        ends = data.edge_label_index.view(2, -1, len(data.y)).permute(2, 0, 1)
        is_kept = (ends == ends[:, :, :1]) & (torch.arange(ends.shape[2]) > 0)
        scores = model(triples, data.n_id).gather(2, ends).masked_fill(is_kept, -torch.inf)
        penalty = sum(part.square().sum() for part in model.parts_of(triples)) / len(data.y)
        loss = -F.log_softmax(scores, dim=2)[:, :, 0].mean() + PENALTY * penalty
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if step % 100 == 0:
            print(f"step {step}: loss {loss.item():.3f}")


@torch.no_grad()
def filtered_mrr(model: Model, test: torch.Tensor, every_triple: torch.Tensor) -> float:
    """Ranks each head and each tail among all entities that make no true triple in its place. Ties count half."""
    scores = model(test, torch.arange(len(model.entities)))
    ranks = []
    for side, (replaced, kept) in enumerate([(0, 2), (2, 0)]):
        own = scores[:, side].gather(1, test[replaced, :, None])
        rows, facts = ((test[1, :, None] == every_triple[1]) & (test[kept, :, None] == every_triple[kept])).nonzero().T
        others = scores[:, side].index_put((rows, every_triple[replaced, facts]), torch.tensor(-torch.inf))
        ranks.append(1 + (others > own).sum(dim=1) + (others == own).sum(dim=1) / 2)
    return torch.cat(ranks).reciprocal().mean().item()


def all_triples(loader: graphfeed.Loader, split: str) -> torch.Tensor:
    with loader.derive(split=split, mode="eval") as seeds:
        return torch.cat([triples_of(batch.to_pyg()) for batch in seeds], dim=1)


def train_and_test(triples: Path, steps: int, seed: int) -> float:
    torch.manual_seed(seed)
    with tempfile.TemporaryDirectory() as folder:
        file = write_files(triples, Path(folder))
        with graphfeed.Loader.from_file(file, seed=seed, steps_per_epoch=steps) as loader:
            model = Model(len(loader.original_ids("facts")), len(loader.categories("facts", "label")))
            train(model, (batch.to_pyg() for batch in loader))
            return filtered_mrr(model, all_triples(loader, "test"), all_triples(loader, "all"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("triples", metavar="CODEX", type=Path)
    parser.add_argument("--steps", type=int, default=800)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    print(f"test MRR: {train_and_test(args.triples, args.steps, args.seed):.4f}")


if __name__ == "__main__":
    main()
