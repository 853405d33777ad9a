"""What the examples on MovieLens share.

Its folder has the Parquet tables user, movie (with `feat`) and genre, each with an `id`, and the edge tables
user_rates_movie (with `rating` and `time`) and movie_has_genre, each with `src` and `dst`. It is only read.
"""

import json
from pathlib import Path

import torch

RATES, RATED_BY = ("user", "rates", "movie"), ("movie", "rated_by", "user")


def write_graph_file(tables: Path, folder: Path, ratings: Path | None = None, has_genres: bool = False) -> None:
    """Describes the tables, which stay where they are. JSON is YAML too."""
    tables = tables.resolve()
    nodes = ["user", "movie"]
    rates = {"type": "rates", "from": "user", "to": "movie", "reverse": "rated_by"}
    edges = [rates | {"files": str(ratings or tables / "user_rates_movie.parquet")}]
    if has_genres:
        nodes.append("genre")
        has = {"type": "has", "from": "movie", "to": "genre", "reverse": "of"}
        edges.append(has | {"files": f"{tables}/movie_has_genre.parquet"})
    graph = {"nodes": [{"type": name, "files": f"{tables / name}.parquet"} for name in nodes], "edges": edges}
    (folder / "graph.yaml").write_text(json.dumps(graph))


def area_under_curve(scores: torch.Tensor, labels: torch.Tensor) -> float:
    """The chance that a row with the label 1 scores above one with 0. Ties count half."""
    ones, zeros = scores[labels == 1], scores[labels == 0].sort().values
    beaten = torch.searchsorted(zeros, ones) + torch.searchsorted(zeros, ones, right=True)
    return beaten.double().mean().item() / (2 * len(zeros))
