"""Predicts from a table of (film, date, label) whether a film will be rated in the next half year.

python examples/task_table.py MOVIELENS

Each film has a row for many dates, and each row sees only the ratings from before its own. movielens.py describes the
folder.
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
from torch_geometric.nn import GINEConv

import graphfeed
from movielens import RATED_BY, RATES, area_under_curve, write_graph_file

DAY_S = 86_400
HORIZON_S = 182 * DAY_S
DATES, TEST_DATES = 24, 4
FANOUTS, BATCH_SIZE, HIDDEN = [16, 4], 256, 32


def task_table(tables: Path) -> pa.Table:
    """A row for each date and each film that had a rating by then. The last dates are the test."""
    ratings = pq.read_table(tables / "user_rates_movie.parquet")
    films, times = ratings["dst"].to_numpy(), ratings["time"].to_numpy()
    parts = []
    for dates_left in range(DATES, 0, -1):
        date = times.max() - dates_left * HORIZON_S
        known = np.unique(films[times < date])
        is_rated = np.isin(known.astype(str), films[(times >= date) & (times < date + HORIZON_S)].astype(str))
        split = "test" if dates_left <= TEST_DATES else "train"
        columns = {"id": known, "time": np.full(len(known), date), "label": is_rated, "split": [split] * len(known)}
        parts.append(pa.table(columns))
    return pa.concat_tables(parts)


def write_stream_file(folder: Path) -> Path:
    stream = {
        "sources": [{"path": ".", "type": "movie", "seeds": "task.parquet"}],
        "names": ["films"],
        "temporal": True,
        "sampler": "recent",
        "fanouts": FANOUTS,
        "edge_columns": ["rating", "time"],
        "global_batch_size": BATCH_SIZE,
    }
    (folder / "stream.yaml").write_text(json.dumps(stream))
    return folder / "stream.yaml"


class Model(torch.nn.Module):
    """Ratings carry their stars and their age at the row's date: first to users, and then on to the row's film."""

    def __init__(self, movie_features: int) -> None:
        super().__init__()
        self.movies = torch.nn.Linear(movie_features, HIDDEN)
        self.to_users, self.to_movies = (GINEConv(layers(HIDDEN), edge_dim=2) for _ in range(2))
        self.score = layers(1)

    def forward(self, data: HeteroData) -> torch.Tensor:
        def messages(edge_type: tuple[str, str, str]) -> tuple[torch.Tensor, torch.Tensor]:
            edges = data[edge_type]
            dates = data["movie"].seed_time[data[edge_type[2]].batch[edges.edge_index[1]]]
            ages = torch.log1p((dates - edges.time) / DAY_S)
            return edges.edge_index, torch.stack([ages / 3 - 2, edges.rating - 3.5], dim=1)

        movies, users = self.movies(data["movie"].x), torch.zeros(data["user"].num_nodes, HIDDEN)
        users = self.to_users((movies, users), *messages(RATED_BY))
        movies = self.to_movies((users, movies), *messages(RATES))
        return self.score(movies[: data["movie"].batch_size].relu()).squeeze(1)


def layers(outputs: int) -> torch.nn.Module:
    return torch.nn.Sequential(torch.nn.Linear(HIDDEN, HIDDEN), torch.nn.ReLU(), torch.nn.Linear(HIDDEN, outputs))


def train(model: Model, batches: Iterable[HeteroData]) -> None:
    optimizer = torch.optim.Adam(model.parameters(), lr=0.003)
    for step, data in enumerate(batches):
        loss = F.binary_cross_entropy_with_logits(model(data), data["movie"].y.float())
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if step % 100 == 0:
            print(f"step {step}: loss {loss.item():.3f}")


@torch.no_grad()
def test(model: Model, batches: Iterable[HeteroData]) -> float:
    scores, labels = zip(*((model(data), data["movie"].y.clone()) for data in batches), strict=True)
    return area_under_curve(torch.cat(scores), torch.cat(labels))


def train_and_test(tables: Path, steps: int, seed: int) -> float:
    torch.manual_seed(seed)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_graph_file(tables, folder)
        pq.write_table(task_table(tables), folder / "task.parquet")
        with graphfeed.Loader.from_file(write_stream_file(folder), seed=seed, steps_per_epoch=steps) as loader:
            model = Model(loader.info["sources"]["films"]["node_types"]["movie"]["columns"]["feat"]["shape"][1])
            train(model, (batch.to_pyg() for batch in loader))
            with loader.derive(split="test", mode="eval") as held_out:
                return test(model, (batch.to_pyg() for batch in held_out))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("tables", metavar="MOVIELENS", type=Path)
    parser.add_argument("--steps", type=int, default=400)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    print(f"test AUC: {train_and_test(args.tables, args.steps, args.seed):.4f}")


if __name__ == "__main__":
    main()
