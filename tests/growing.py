"""A graph that gains a part of nodes and a part of edges each day."""

import numpy as np

import support

NODES_PER_DAY = 10
STREAM = {"sources": ["graph"], "names": ["shop"], "follow": True, "global_batch_size": 4, "fanouts": [3, 2]}


def ids_of(day):
    """Each day's are lower than all before, so ranks of ids would change."""
    return 1000 - NODES_PER_DAY * day - np.arange(NODES_PER_DAY)


def add_day(folder, day, width=2):
    """A node's features are its id. Each part comes by a rename."""
    random, ids = np.random.default_rng(day), ids_of(day)
    known = np.concatenate([ids_of(earlier) for earlier in range(day + 1)])
    tables = {
        "nodes": {"id": ids, "feat": np.repeat(ids[:, None], width, axis=1).astype(np.float32)},
        "edges": {"src": random.choice(known, 40), "dst": random.choice(known, 40)},
    }
    for name, columns in tables.items():
        support.write_table(folder / "draft", **columns)
        (folder / "graph" / name).mkdir(parents=True, exist_ok=True)
        (folder / "draft").rename(folder / "graph" / name / f"{day:03}.parquet")


def begin(folder, width=2, **keys):
    """Writes the first day and the stream `daily`, and returns the folder."""
    add_day(folder, 0, width)
    (folder / "graph/graph.yaml").write_text("append: true\n")
    support.write_stream(folder / "daily.yaml", **STREAM | keys)
    return folder


def counts(loader):
    source = loader.info["sources"]["shop"]
    return source["node_types"]["node"]["count"], source["edge_types"]["edge"]["count"]


def take_until_day(loader, day):
    """The first batch of the graph with that day's parts."""

    def take():
        batch = next(loader)
        return batch if counts(loader) == (NODES_PER_DAY * (day + 1), 40 * (day + 1)) else None

    return support.wait_until(take, f"day {day}")
