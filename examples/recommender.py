"""Recommends films: trains with the BPR loss on triplets, and gives the recall@20 of each user's last ratings.

python examples/recommender.py MOVIELENS

movielens.py describes the folder.
"""

import argparse
import json
import tempfile
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import torch
import torch.nn.functional as F
from torch_geometric.data import HeteroData
from torch_geometric.nn import SimpleConv

import graphfeed
from movielens import RATED_BY, RATES, write_graph_file

TRAIN_SHARE, TOP = 0.8, 20
FANOUTS, BATCH_SIZE, WIDTH = [10], 1024, 64


def split_ratings(tables: Path) -> pa.Table:
    """The last fifth of each user's ratings is the test."""
    ratings = pq.read_table(tables / "user_rates_movie.parquet").sort_by([("src", "ascending"), ("time", "ascending")])
    _, firsts, counts = np.unique(ratings["src"].to_numpy(), return_index=True, return_counts=True)
    shares = (np.arange(len(ratings)) - firsts.repeat(counts)) / counts.repeat(counts)
    return ratings.append_column("split", pa.array(np.where(shares < TRAIN_SHARE, "train", "test")))


def write_stream_file(folder: Path) -> Path:
    stream = {
        "sources": [{"path": ".", "type": "rates"}],
        "names": ["films"],
        "task": "link",
        "negatives": {"count": 1, "filter": True, "triplet": True},
        "fanouts": FANOUTS,
        "node_columns": [],
        "global_batch_size": BATCH_SIZE,
    }
    (folder / "stream.yaml").write_text(json.dumps(stream))
    return folder / "stream.yaml"


class Model(torch.nn.Module):
    """A node is its own embedding plus the mean of its neighbours'."""

    def __init__(self, user_count: int, movie_count: int) -> None:
        super().__init__()
        self.users, self.movies = (torch.nn.Parameter(0.1 * torch.randn(n, WIDTH)) for n in (user_count, movie_count))
        self.mean = SimpleConv("mean", combine_root="sum")

    def forward(self, data: HeteroData) -> tuple[torch.Tensor, torch.Tensor]:
        users, movies = F.embedding(data["user"].n_id, self.users), F.embedding(data["movie"].n_id, self.movies)
        return self.mean((movies, users), data[RATED_BY].edge_index), self.mean((users, movies), data[RATES].edge_index)


def train(model: Model, batches: Iterable[HeteroData]) -> None:
    optimizer = torch.optim.Adam(model.parameters(), lr=0.005)
    for step, data in enumerate(batches):
        users, movies = model(data)
        user = users[data["user"].src_index]
        liked, other = movies[data["movie"].dst_pos_index], movies[data["movie"].dst_neg_index]
        loss = F.softplus((user * (other - liked)).sum(dim=1)).mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if step % 100 == 0:
            print(f"step {step}: loss {loss.item():.3f}")


@torch.no_grad()
def recall(model: Model, known: torch.Tensor, held_out: torch.Tensor) -> float:
    """Both are [2, ratings]. Every film is ranked for every user, from the whole graph of known ratings."""
    whole = HeteroData(
        {"user": {"n_id": torch.arange(len(model.users))}, "movie": {"n_id": torch.arange(len(model.movies))}}
    )
    whole[RATES].edge_index, whole[RATED_BY].edge_index = known, known.flip(0)
    users, movies = model(whole)
    scores = (users @ movies.T).index_put(tuple(known), torch.tensor(-torch.inf))
    is_wanted = torch.zeros_like(scores).index_put(tuple(held_out), torch.tensor(1.0))
    return (is_wanted.gather(1, scores.topk(TOP).indices).sum(dim=1) / is_wanted.sum(dim=1)).mean().item()


def ratings_of(loader: graphfeed.Loader, split: str) -> torch.Tensor:
    with loader.derive(split=split, mode="eval", fanouts=[]) as seeds:
        pairs = [batch.node_ids[batch.edge_label_index[:, : batch.counts["films"]]] for batch in seeds]
    return torch.from_numpy(np.concatenate(pairs, axis=1))


def train_and_test(tables: Path, steps: int, seed: int) -> float:
    torch.manual_seed(seed)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        pq.write_table(split_ratings(tables), folder / "ratings.parquet")
        write_graph_file(tables, folder, folder / "ratings.parquet")
        with graphfeed.Loader.from_file(write_stream_file(folder), seed=seed, steps_per_epoch=steps) as loader:
            node_types = loader.info["sources"]["films"]["node_types"]
            model = Model(node_types["user"]["count"], node_types["movie"]["count"])
            train(model, (batch.to_pyg() for batch in loader))
            return recall(model, ratings_of(loader, "train"), ratings_of(loader, "test"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("tables", metavar="MOVIELENS", type=Path)
    parser.add_argument("--steps", type=int, default=600)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    print(f"test recall@{TOP}: {train_and_test(args.tables, args.steps, args.seed):.4f}")


if __name__ == "__main__":
    main()
