"""Small graphs with all that the samplers read, as tables for graphfeed and as `HeteroData` for PyG."""

import json

import numpy as np
import torch
from torch_geometric.data import HeteroData

import support

BUYS, BOUGHT_BY = ("user", "buys", "item"), ("item", "bought_by", "user")
FOLLOWS, RETURNS = ("user", "follows", "user"), ("user", "returns", "item")
USERS, ITEMS, PURCHASES = 40, 30, 300


def write_typed(folder, seed=0):
    """Users have no features, `follows` has no times or weights, and nothing was ever returned."""
    random = np.random.default_rng(seed)
    buys = _purchases(random, USERS, ITEMS)
    follows = {"src": random.integers(USERS, size=50), "dst": random.integers(USERS, size=50)}
    tables = {
        "user": {"id": np.arange(USERS), "label": random.integers(3, size=USERS), "time": _seed_times(random)},
        "item": {"id": np.arange(ITEMS), "feat": random.standard_normal((ITEMS, 4), np.float32)},
        "buys": buys,
        "follows": follows,
        "returns": {"src": np.arange(0), "dst": np.arange(0)},
    }
    for name, columns in tables.items():
        support.write_table(folder / f"{name}.parquet", **columns)
    nodes = [{"type": name, "files": f"{name}.parquet"} for name in ("user", "item")]
    edges = [{"from": a, "type": name, "to": b, "files": f"{name}.parquet"} for a, name, b in (BUYS, FOLLOWS, RETURNS)]
    edges[0]["reverse"] = "bought_by"
    (folder / "graph.yaml").write_text(json.dumps({"nodes": nodes, "edges": edges}))

    tables["bought_by"] = buys | {"src": buys["dst"], "dst": buys["src"]}
    edge_tables = {edge_type: tables[edge_type[1]] for edge_type in (BUYS, BOUGHT_BY, FOLLOWS, RETURNS)}
    return _in_pyg({name: tables[name] for name in ("user", "item")}, edge_tables)


def write_plain(folder, seed=0):
    """One node type and one edge type."""
    random = np.random.default_rng(seed)
    edges = _purchases(random, USERS, USERS)
    nodes = {"id": np.arange(USERS), "feat": random.standard_normal((USERS, 4), np.float32)}
    nodes["time"] = _seed_times(random)
    support.write_table(folder / "nodes.parquet", **nodes)
    support.write_table(folder / "edges.parquet", **edges)
    return _in_pyg({"node": nodes}, {("node", "edge", "node"): edges})


def _seed_times(random):
    """Each is also the time of an edge."""
    return random.integers(PURCHASES, size=USERS)


def _purchases(random, senders, receivers):
    """Times are distinct and unsorted. Each receiver has two edges with a weight above 0, both in `train`."""
    dst = random.permutation(np.append(np.arange(2 * receivers), random.integers(999, size=PURCHASES - 2 * receivers)))
    dst %= receivers
    is_heavy = np.array([np.count_nonzero(dst[:row] == dst[row]) < 2 for row in range(PURCHASES)])
    return {
        "src": random.integers(senders, size=PURCHASES),
        "dst": dst,
        "time": random.permutation(PURCHASES),
        "weight": is_heavy * random.uniform(0.5, 5, PURCHASES).astype(np.float32),
        "stars": random.integers(1, 6, size=PURCHASES),
        "split": np.where(is_heavy | (random.random(PURCHASES) < 0.7), "train", "test"),
    }


def _in_pyg(node_tables, edge_tables):
    """PyG takes no times on both nodes and edges, so a node's is `joined`. An edge's `row` is its number."""
    data, names = HeteroData(), {"feat": "x", "label": "y", "time": "joined"}
    for name, table in node_tables.items():
        data[name].num_nodes = len(table["id"])
        data[name].update({names[key]: torch.tensor(table[key]) for key in names if key in table})
    for edge_type, table in edge_tables.items():
        store = data[edge_type]
        store.edge_index = torch.tensor(np.stack([table["src"], table["dst"]]))
        store.row = torch.arange(len(table["src"]))
        store.is_train = torch.tensor(table.get("split", np.full(len(table["src"]), "train")) == "train")
        store.update({key: torch.tensor(table[key]) for key in ("time", "weight", "stars") if key in table})
    return data
