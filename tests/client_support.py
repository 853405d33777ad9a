"""The small streams that the `daemon` fixture serves to the tests of the Python client."""

import numpy as np

import support

MIX = {
    "sources": ["a", "b"],
    "names": ["a", "b"],
    "schedule": [{"schedule_type": "const", "weights": [3, 1]}],
    "global_batch_size": 16,
    "fanouts": [3, 2],
}
STREAMS = ["mix", "finite", "single", "blocks", "disjoint", "float16", "bfloat16", "link", "typed", "typed_link", "odd"]
SHOP_YAML = """
nodes:
  - {type: user, files: user.parquet}
  - {type: item, files: item.parquet}
edges:
  - {type: buys, from: user, to: item, files: buys.parquet, reverse: bought_by}
  - {type: returns, from: user, to: item, files: returns.parquet}
"""


def write_shop(folder):
    """Users have no features, and nothing was ever returned."""
    random = np.random.default_rng(0)
    item = {"id": np.arange(30), "feat": random.standard_normal((30, 5), dtype=np.float32)}
    buys = {
        "src": random.integers(40, size=300),
        "dst": random.integers(30, size=300),
        "time": random.integers(1000, size=300),
        "price": random.random(300),
    }
    support.write_table(folder / "user.parquet", id=np.arange(40), label=np.arange(40) % 2)
    support.write_table(folder / "item.parquet", **item)
    support.write_table(folder / "buys.parquet", **buys)
    support.write_table(folder / "returns.parquet", src=np.arange(0), dst=np.arange(0))
    (folder / "graph.yaml").write_text(SHOP_YAML)
    return {"item": item, "buys": buys}


def write_odd_columns(folder):
    nodes = {
        "id": [f"n{number:02}" for number in range(20)],
        "flag": np.arange(20) % 3 == 0,
        "seen": np.arange(20).astype("datetime64[s]").astype("datetime64[ns]"),
        "big": np.arange(20, dtype=np.uint64) + np.uint64(2**63),
        "half": np.arange(60, dtype=np.float16).reshape(20, 3),
        "batch": np.arange(20, dtype=np.int8),
    }
    support.write_table(folder / "nodes.parquet", **nodes)
    support.write_table(folder / "edges.parquet", src=nodes["id"], dst=nodes["id"][::-1], flag=nodes["flag"])
    return nodes


def write_streams(folder):
    """Returns the graphs' columns, by graph."""
    tables = {
        "a": support.write_random_graph(folder / "a", seed=1),
        "b": support.write_random_graph(folder / "b", nodes=100, edges=600, seed=2),
        "shop": write_shop(folder / "shop"),
        "odd": write_odd_columns(folder / "odd"),
    }
    shop = {"names": ["shop"], "global_batch_size": 8, "fanouts": [3, 3], "edge_ids": True}
    streams = {
        "mix": MIX,
        "finite": MIX | {"total_steps": 12},
        "single": {"sources": ["a"], "names": ["a"], "global_batch_size": 16, "fanouts": [3, 2], "edge_ids": True},
        "blocks": MIX | {"layout": "blocks", "edge_ids": True},
        "disjoint": MIX | {"concat_sources": [False, False]},
        "float16": MIX | {"feature_dtype": "float16"},
        "bfloat16": MIX | {"feature_dtype": "bfloat16"},
        "link": MIX | {"task": "link"},
        "typed": shop | {"sources": [{"path": "shop", "type": "user"}], "edge_columns": {"buys": ["price"]}},
        "typed_link": shop | {"sources": [{"path": "shop", "type": "buys"}], "task": "link", "temporal": True},
        "odd": {
            "sources": ["odd"],
            "names": ["odd"],
            "global_batch_size": 4,
            "fanouts": [1],
            "node_columns": ["flag", "seen", "big", "half", "batch"],
            "edge_columns": ["flag"],
            "edge_ids": True,
        },
    }
    assert list(streams) == STREAMS
    for name, keys in streams.items():
        support.write_stream(folder / f"{name}.yaml", **keys)
    return tables


def expected_column(tables, batch, column):
    """A node column of a batch of MIX, looked up row by row in the source tables."""
    places = zip(batch.node_source.tolist(), batch.node_ids.tolist(), strict=True)
    return np.stack([tables[batch.sources[source]][column][node] for source, node in places])
