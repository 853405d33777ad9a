"""A small shop with string ids and times, and a way to ask for streams over it."""

import json

import numpy as np

import graphfeed
import support

USERS, ITEMS = [f"u{number:02}" for number in range(12)], [f"i{number:02}" for number in range(9)]


def write_shop(folder, purchases=150, seed=0):
    """Returns the purchases' columns, with node numbers for ends. Times have many ties."""
    random = np.random.default_rng(seed)
    buys = {
        "src": random.integers(len(USERS), size=purchases),
        "dst": random.integers(len(ITEMS), size=purchases),
        "time": random.integers(20, size=purchases),
    }
    support.write_table(folder / "user.parquet", id=USERS, label=np.arange(len(USERS)) + 100)
    support.write_table(folder / "item.parquet", id=ITEMS)
    with_ids = {"src": np.take(USERS, buys["src"]), "dst": np.take(ITEMS, buys["dst"])}
    support.write_table(folder / "buys.parquet", **buys | with_ids)
    edges = [{"type": "buys", "from": "user", "to": "item", "reverse": "bought_by"}]
    (folder / "graph.yaml").write_text(json.dumps({"nodes": [{"type": "user"}, {"type": "item"}], "edges": edges}))
    return buys


def write_stream(folder, source, name="s", **keys):
    """A stream of one source, `shop`, on the graph in `folder`/graph."""
    keys = {"sources": [{"path": "graph"} | source], "names": ["shop"], "fanouts": [-1]} | keys
    return support.write_stream(folder / f"{name}.yaml", **keys)


def whole_pass(file, **options):
    """All of an `eval` pass as one batch."""
    with graphfeed.Loader.from_file(file, mode="eval", global_batch_size=100_000, **options) as loader:
        [batch] = loader
        return batch


def refusal(file):
    done = support.run("validate", "--data", file, check=False)
    assert done.returncode == 1, done.stdout
    return done.stderr


def pairs(batch):
    """Node numbers as [rounds, seeds, 2], the positives first."""
    return batch.node_ids[batch.edge_label_index].T.reshape(-1, sum(batch.counts.values()), 2)
