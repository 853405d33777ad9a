"""What an array's name says about it."""

import re
from typing import Literal, TypeAlias

Level: TypeAlias = Literal["node", "edge"]

SPLITS = {
    "train": "train",
    "training": "train",
    "val": "val",
    "valid": "val",
    "validation": "val",
    "dev": "val",
    "test": "test",
    "testing": "test",
}
MASK_WORDS = {"mask", "masks"}
INDEX_WORDS = {"idx", "idxs", "index", "indexes", "indices", "id", "ids", "nid", "nids", "eid", "eids"}
LABEL_WORDS = {"y", "label", "labels", "target", "targets"}
NODE_WORDS = {"node", "nodes", "nid", "nids"}
EDGE_WORDS = {"edge", "edges", "eid", "eids"}


def words(name: str) -> set[str]:
    """`idx_train`, `trainIdx` and `train_idx` have the same words. A number is a word too."""
    return {word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+", name)}


def named_level(name: str) -> Level | None:
    found = words(name)
    if name.startswith("node_"):
        return "node"
    return "edge" if found & EDGE_WORDS else "node" if found & NODE_WORDS else None


def suggests_split_or_labels(name: str) -> bool:
    found = words(name)
    if name.endswith("edge_index"):  # A second set of edges, unless more of its name says otherwise.
        return bool(found & {*SPLITS, *LABEL_WORDS, "pos", "neg"})
    others = {"split", "splits", "fold", "folds"}
    return bool(found & {*SPLITS, *MASK_WORDS, *(INDEX_WORDS - {"id", "ids"}), *LABEL_WORDS, *others})
