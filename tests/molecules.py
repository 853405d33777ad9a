"""Folders of many small graphs, with the same graphs as plain lists to compare batches with."""

from pathlib import Path

import numpy as np

import support

TYPED_YAML = """
nodes: [{type: atom, files: atom.parquet}, {type: ring, files: ring.parquet}]
edges:
  - {type: bond, from: atom, to: atom, files: bond.parquet, undirected: true}
  - {type: in, from: atom, to: ring, files: in.parquet, reverse: has}
"""


def random_edges(random, senders, receivers):
    """Between two lists of node numbers. A third of the graphs have none."""
    count = random.integers(0, 3) * len(receivers) if len(senders) else 0
    return np.stack([random.choice(ends, count) if count else np.zeros(0, int) for ends in (senders, receivers)])


def random_members(random, sizes, is_grouped):
    """Each node's graph."""
    graphs = np.repeat(np.arange(len(sizes)), sizes)
    return graphs if is_grouped else random.permutation(graphs)


def tables(graph_count, seed, largest, is_grouped, first_graph=0, first_node=0):
    """A graph's id is 100 + 2 * its number, and a node's id is its number."""
    random = np.random.default_rng(seed)
    sizes = random.integers(1, largest + 1, graph_count)
    sizes[0] = 1
    members = random_members(random, sizes, is_grouped)
    own_nodes = [first_node + np.flatnonzero(members == graph) for graph in range(graph_count)]
    src, dst = random.permutation(np.hstack([random_edges(random, own, own) for own in own_nodes]), axis=1)
    numbers = first_graph + np.arange(graph_count)
    return {
        "graphs": {
            "id": 100 + 2 * numbers,
            "label": random.integers(2, size=graph_count),
            "energy": random.random(graph_count, np.float32),
            "family": np.resize(["acid", "base", "salt"], graph_count),
            "time": numbers,
            "split": np.resize(["train", "train", "train", "val"], graph_count),
        },
        "nodes": {
            "id": first_node + np.arange(len(members)),
            "graph": 100 + 2 * numbers[members],
            "feat": 1 + random.random((len(members), 4), np.float32),
            "pos": random.random((len(members), 3), np.float32),
            "label": 1 + random.integers(5, size=len(members)),
        },
        "edges": {"src": src, "dst": dst, "weight": 1 + random.random(len(src), np.float32)},
    }


def write(folder, graph_count=60, seed=0, largest=9, is_grouped=True):
    written = tables(graph_count, seed, largest, is_grouped)
    for name, columns in written.items():
        support.write_table(Path(folder) / f"{name}.parquet", **columns)
    return written


def write_typed(folder, graph_count=40, seed=0):
    """Some graphs have no ring. Returns each type's graph numbers, and each edge type's pairs."""
    random = np.random.default_rng(seed)
    members = {
        "atom": random_members(random, random.integers(1, 8, graph_count), False),
        "ring": random_members(random, random.integers(0, 3, graph_count), True),
    }
    pairs = {}
    for name, graphs in members.items():
        feat = 1 + random.random((len(graphs), 2), np.float32)
        support.write_table(folder / f"{name}.parquet", id=np.arange(len(graphs)), graph=graphs, feat=feat)
    for name, ends in {"bond": ("atom", "atom"), "in": ("atom", "ring")}.items():
        own = [[np.flatnonzero(members[end] == graph) for end in ends] for graph in range(graph_count)]
        pairs[name] = np.hstack([random_edges(random, *both) for both in own])
        support.write_table(folder / f"{name}.parquet", src=pairs[name][0], dst=pairs[name][1])
    support.write_table(folder / "graphs.parquet", id=np.arange(graph_count), label=np.arange(graph_count) % 3)
    (folder / "graph.yaml").write_text(TYPED_YAML)
    return members, pairs


def nodes_of(written, graph):
    return np.flatnonzero(written["nodes"]["graph"] == written["graphs"]["id"][graph])


def graphs_in(batch):
    """Its real graphs, each as its source's name and its number."""
    count = batch.num_seeds
    return [
        (batch.sources[at], int(graph)) for at, graph in zip(batch.graph_source[:count], batch.graph_ids, strict=False)
    ]
