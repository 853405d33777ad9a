"""A small graph that a GNN can learn, for running the examples without any data."""

from pathlib import Path

import numpy as np

import graphfeed

CLASSES = 4
FEATURES = 16


def write_toy_graph(path: Path, nodes: int = 1000, seed: int = 0) -> Path:
    """Features only hint at a node's class, and most edges join nodes of one class."""
    random = np.random.default_rng(seed)
    label = np.arange(nodes) % CLASSES
    features = np.eye(CLASSES, FEATURES)[label] + random.standard_normal((nodes, FEATURES))
    src, dst = random.integers(nodes, size=(2, 30 * nodes))
    keep = (label[src] == label[dst]) | (random.random(len(src)) < 0.05)
    graph = {
        "edge_index": np.stack([src[keep], dst[keep]]),
        "x": features.astype(np.float32),
        "y": label,
        "split": random.choice(["train", "val", "test"], size=nodes, p=[0.6, 0.2, 0.2]),
    }
    graphfeed.write_graph(graph, path)
    return path
