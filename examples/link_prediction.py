"""Predicts which film a user rates next, from the graph as it was at that moment.

python examples/link_prediction.py MOVIELENS

movielens.py describes the folder.
"""

import argparse
import json
import tempfile
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import torch
import torch.nn.functional as F
from torch_geometric.data import HeteroData
from torch_geometric.nn import HeteroConv, SAGEConv

import graphfeed
from movielens import RATED_BY, RATES, area_under_curve, write_graph_file

EDGE_TYPES = [RATES, RATED_BY, ("movie", "has", "genre"), ("genre", "of", "movie")]
# A genre has thousands of films, which say little about any one of them.
FANOUTS = {"rates": [5, 5], "rated_by": [5, 5], "has": [0, 0], "of": [3, 0]}
BATCH_SIZE, HIDDEN, TRAIN_SHARE = 128, 32, 0.9


def write_stream_file(file: Path, graph: Path, time_range: list[int | None]) -> Path:
    stream = {
        "sources": [{"path": str(graph), "type": "rates", "time_range": time_range}],
        "names": ["movielens"],
        "task": "link",
        "negatives": 1,
        "temporal": True,
        "fanouts": FANOUTS,
        "global_batch_size": BATCH_SIZE,
    }
    file.write_text(json.dumps(stream))
    return file


def first_test_time(tables: Path) -> int:
    times = pq.read_table(tables / "user_rates_movie.parquet", columns=["time"])["time"]
    return int(np.quantile(times.to_numpy(), TRAIN_SHARE))


class Model(torch.nn.Module):
    """A user has no features and no embedding, and is known only by earlier ratings. So new users need no training."""

    def __init__(self, movie_count: int, movie_features: int, genre_count: int) -> None:
        super().__init__()
        self.movie_features = torch.nn.Linear(movie_features, HIDDEN)
        self.movies = torch.nn.Embedding(movie_count, HIDDEN)
        self.genres = torch.nn.Embedding(genre_count, HIDDEN)
        torch.nn.init.zeros_(self.movies.weight)  # A film that training never saw then adds no noise.
        self.layers = torch.nn.ModuleList(
            HeteroConv({edge_type: SAGEConv(HIDDEN, HIDDEN) for edge_type in EDGE_TYPES}) for _ in range(2)
        )
        self.pair = torch.nn.Linear(2 * HIDDEN, HIDDEN)
        self.score = torch.nn.Linear(HIDDEN, 1)

    def forward(self, data: HeteroData) -> torch.Tensor:
        hidden = {
            "user": torch.ones(data["user"].num_nodes, HIDDEN),
            "movie": self.movie_features(data["movie"].x) + self.movies(data["movie"].n_id),
            "genre": self.genres(data["genre"].n_id),
        }
        for layer in self.layers:
            hidden = {name: values.relu() for name, values in layer(hidden, data.edge_index_dict).items()}
        users, movies = data[RATES].edge_label_index
        pairs = torch.cat([hidden["user"][users], hidden["movie"][movies]], dim=1)
        return self.score(self.pair(pairs).relu()).squeeze(1)


def train(model: Model, batches: Iterable[HeteroData]) -> None:
    optimizer = torch.optim.Adam(model.parameters(), lr=0.005)
    for step, data in enumerate(batches):
        loss = F.binary_cross_entropy_with_logits(model(data), data[RATES].edge_label)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if step % 50 == 0:
            print(f"step {step}: loss {loss.item():.3f}")


@torch.no_grad()
def test(model: Model, batches: Iterable[HeteroData]) -> float:
    scores, labels = zip(*((model(data), data[RATES].edge_label.clone()) for data in batches), strict=True)
    return area_under_curve(torch.cat(scores), torch.cat(labels))


def train_and_test(tables: Path, steps: int, seed: int) -> float:
    torch.manual_seed(seed)
    with tempfile.TemporaryDirectory() as name:
        folder, cut = Path(name), first_test_time(tables)
        write_graph_file(tables, folder, has_genres=True)
        past = write_stream_file(folder / "past.yaml", folder, [None, cut])
        future = write_stream_file(folder / "future.yaml", folder, [cut, None])

        with graphfeed.Loader.from_file(past, seed=seed, steps_per_epoch=steps) as loader:
            node_types = loader.info["sources"]["movielens"]["node_types"]
            model = Model(*node_types["movie"]["columns"]["feat"]["shape"], node_types["genre"]["count"])
            train(model, (batch.to_pyg() for batch in loader))
        with graphfeed.Loader.from_file(future, seed=seed, mode="eval") as loader:
            return test(model, (batch.to_pyg() for batch in loader))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("tables", metavar="MOVIELENS", type=Path)
    parser.add_argument("--steps", type=int, default=300)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    print(f"test AUC: {train_and_test(args.tables, args.steps, args.seed):.4f}")


if __name__ == "__main__":
    main()
