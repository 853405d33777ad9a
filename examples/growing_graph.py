"""Learns embeddings of users and films while their ratings arrive, one month after another.

python examples/growing_graph.py MOVIELENS WORK

MOVIELENS is a folder with user_rates_movie.parquet (`src`, `dst`, and `time` in seconds). The script stands in for a
daily job too, and adds a part to WORK/graph for each month. Stop it at any time and run it again: it goes on from a
checkpoint that is older than the graph.
"""

import argparse
import json
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import torch
import torch.nn.functional as F

import graphfeed

HIDDEN, STEPS_PER_MONTH = 32, 60
RATES = ("user", "rates", "movie")
GRAPH = {"append": True, "edges": [{"type": "rates", "from": "user", "to": "movie"}]}
STREAM = {"sources": ["graph"], "names": ["movielens"], "follow": True, "task": "link", "negatives": 1, "fanouts": [0]}


def by_month(file: Path) -> list[pa.Table]:
    ratings = pq.read_table(file, columns=["src", "dst", "time"])
    months = ratings["time"].to_numpy().astype("datetime64[s]").astype("datetime64[M]")
    return [ratings.filter(months == month) for month in np.unique(months)]


def publish(work: Path, month: int, ratings: pa.Table) -> None:
    """A part gets its name only once it is whole."""
    part = work / "graph" / "rates" / f"{month:04}.parquet"
    if not part.exists():
        part.parent.mkdir(parents=True, exist_ok=True)
        pq.write_table(ratings, work / "draft")
        (work / "draft").rename(part)


def grown(table: torch.Tensor, row_count: int) -> torch.Tensor:
    """New nodes get the next numbers, so the rows that a table has stay right."""
    added = 0.1 * torch.randn(row_count - len(table), HIDDEN)
    return torch.cat([table.detach(), added]).requires_grad_()


def train_on(batch: graphfeed.Batch, tables: dict[str, torch.Tensor]) -> float:
    data = batch.to_pyg()
    users, movies = data[RATES].edge_label_index
    scores = (tables["user"][data["user"].n_id[users]] * tables["movie"][data["movie"].n_id[movies]]).sum(1)
    loss = F.binary_cross_entropy_with_logits(scores, data[RATES].edge_label)
    loss.backward()
    with torch.no_grad():
        for table in tables.values():
            table -= 50 * table.grad
            table.grad = None
    return loss.item()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("tables", metavar="MOVIELENS", type=Path)
    parser.add_argument("work", metavar="WORK", type=Path)
    parser.add_argument("--months", type=int, default=12)
    args = parser.parse_args()
    months, work = by_month(args.tables / "user_rates_movie.parquet")[: args.months], args.work
    publish(work, 0, months[0])
    (work / "graph" / "graph.yaml").write_text(json.dumps(GRAPH))
    (work / "stream.yaml").write_text(json.dumps(STREAM))

    saved = torch.load(work / "checkpoint") if (work / "checkpoint").exists() else None
    tables = saved["tables"] if saved else {"user": torch.empty(0, HIDDEN), "movie": torch.empty(0, HIDDEN)}
    first_month = saved["month"] + 1 if saved else 0
    if first_month < len(months):
        publish(work, first_month, months[first_month])
    with graphfeed.Loader.from_file(work / "stream.yaml") as loader:
        if saved:
            loader.load_state_dict(saved["loader"])
            print(f"resumed at step {saved['loader']['step']}")
        for month in range(first_month, len(months)):
            publish(work, month, months[month])
            rating_count, steps_left = sum(map(len, months[: month + 1])), STEPS_PER_MONTH
            # Training goes on while the daemon finds the part. `info` is that of the batch just taken.
            while steps_left:
                batch, graph = next(loader), loader.info["sources"]["movielens"]
                sizes = {name: nodes["count"] for name, nodes in graph["node_types"].items()}
                tables = {name: grown(table, sizes[name]) for name, table in tables.items()}
                loss = train_on(batch, tables)
                steps_left -= graph["edge_types"]["rates"]["count"] >= rating_count
            print(f"month {month}: {sizes['user']} users, {sizes['movie']} films, loss {loss:.3f}")
            torch.save({"month": month, "tables": tables, "loader": loader.state_dict()}, work / "draft")
            (work / "draft").rename(work / "checkpoint")


if __name__ == "__main__":
    main()
