"""A graph of many parts for HDFS, and a check that a daemon serves exactly that graph."""

import numpy as np

import support

NODES, EDGES, FEATURES, PARTS = 12_000, 36_000, 128, 20


def write(folder):
    """Writes about 7 MB, in more parts than one listing call gives. Returns the columns by name."""
    random = np.random.default_rng(0)
    columns = {
        "nodes": {"id": np.arange(NODES), "feat": random.standard_normal((NODES, FEATURES), dtype=np.float32)},
        "edges": {"src": random.integers(NODES, size=EDGES), "dst": random.integers(NODES, size=EDGES)},
    }
    for table, values in columns.items():
        for part in range(PARTS):
            rows = {name: np.array_split(column, PARTS)[part] for name, column in values.items()}
            support.write_table(folder / table / f"part-{part:05}.parquet", **rows)
    return columns["nodes"] | columns["edges"]


def stream(url):
    """The keys of a stream whose one batch is the whole graph."""
    return {"sources": [url], "names": ["all"], "mode": "eval", "global_batch_size": NODES, "fanouts": [-1]}


def assert_whole(loader, columns):
    with loader:
        (batch,) = loader
    np.testing.assert_array_equal(np.sort(batch.node_ids), columns["id"])
    np.testing.assert_array_equal(batch.nodes["feat"], columns["feat"][batch.node_ids])
    src, dst = batch.node_ids[batch.edge_index].astype(np.int64)
    np.testing.assert_array_equal(np.sort(src * NODES + dst), np.sort(columns["src"] * NODES + columns["dst"]))
