"""A store's values as numpy arrays, and what happens to those that cannot be columns."""

import sys
import warnings
from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np

from graphfeed._errors import BadArgument
from graphfeed._frame import Array
from graphfeed._to_pyg import PYG_EDGE_NAMES, PYG_NODE_NAMES
from graphfeed._write.names import SPLITS, suggests_split_or_labels, words

Table: TypeAlias = dict[str, Array]

# The arrays whose columns have other names.
NODE_COLUMNS = {pyg: column for column, pyg in PYG_NODE_NAMES.items()} | {"node_time": "time", "node_split": "split"}
EDGE_COLUMNS = {pyg: column for column, pyg in PYG_EDGE_NAMES.items()} | {"edge_time": "time", "edge_split": "split"}
NODE_KEYS = ("x", "feat", "pos", "y", "label")  # One row for each node, in order of trust.

_NEVER_LEFT_OUT = {*NODE_KEYS, *NODE_COLUMNS, *EDGE_COLUMNS, "edge_index", "edge_type", "split", "time"}
_BFLOAT16 = np.dtype(np.uint16, metadata={"graphfeed.dtype": "bfloat16"})  # Becomes the Arrow field's metadata.


def read_arrays(store: Mapping[str, Any], where: str) -> Table:
    values = {name: value for name, value in store.items() if value is not None}
    _refuse_labelled_pairs(values, where)
    arrays = {}
    for name, value in _with_split_dictionaries_opened(values).items():
        try:
            if name not in _NEVER_LEFT_OUT and is_sparse(value):
                raise ValueError("it is sparse, as an adjacency matrix is; if it is a column, make it dense")
            arrays[name] = _to_column(value, may_be_empty=name == "edge_index")
        except ValueError as error:
            leave_out(name, value, where, str(error))
    return arrays


def leave_out(name: str, value: Any, where: str, why: str) -> None:
    """Warns, or raises if training without the value would be wrong."""
    if name in _NEVER_LEFT_OUT:
        raise BadArgument(f"`{name}`{where} cannot be written: {why}")
    if suggests_split_or_labels(name) and not _is_note(value):
        raise BadArgument(
            f"`{name}`{where} seems to define a split or labels, and cannot be written: {why}. Give a split as "
            "`train_mask` or `train_idx` (and `val_`, `test_`) of its nodes or edges, and labels with a row for each "
            f"node or edge, -1 where there is none. If `{name}` is not needed, delete it"
        )
    warnings.warn(f"write_graph leaves out `{name}`{where}: {why}", stacklevel=1)


def _is_note(value: Any) -> bool:
    """Whether it only describes the data, as `num_labels` and `label_names` do."""
    if isinstance(value, list | tuple):
        return all(isinstance(item, str) for item in value)
    if isinstance(value, np.ndarray) and value.dtype.kind in "US":
        return True
    return isinstance(value, str | int | float) or getattr(value, "ndim", None) == 0


def _refuse_labelled_pairs(values: Mapping[str, Any], where: str) -> None:
    """Labels beside pairs of their own belong to those pairs, even if there are just as many edges."""
    # Alone, `edge_label` means in PyG a label for each column of `edge_index`.
    found = [name for name in values if "edge_label" in name.lower()]
    found += [name for name in values if name.endswith(("pos_edge_index", "neg_edge_index"))]
    for name in values.keys() - {"edge", *found}:  # RandomLinkSplit's `key` may be any name.
        if (shape := getattr(values.get(f"{name}_index"), "shape", ())) and len(shape) == shape[0] == 2:
            found += [name, f"{name}_index"]
    if found and found != ["edge_label"]:
        raise BadArgument(
            f"{', '.join(f'`{name}`' for name in found)}{where} cannot be written: pairs that are labelled apart from "
            "`edge_index`, as by RandomLinkSplit, have no place in a graph. Write the graph from before the split, "
            "with all its edges and their `train_mask`, `val_mask` and `test_mask`; a stream with `task: link` then "
            "holds edges out and draws negatives. Labels for the edges in `edge_index` go in `edge_label` alone"
        )


def is_split_dictionary(name: str, value: Any) -> bool:
    """OGB gives a split as {"train": ..., "valid": ..., "test": ...}."""
    return "split" in words(name) and isinstance(value, Mapping) and bool(value) and value.keys() <= SPLITS.keys()


def _with_split_dictionaries_opened(values: Mapping[str, Any]) -> dict[str, Any]:
    opened: dict[str, Any] = {}
    for name, value in values.items():
        parts = {name: value}
        if is_split_dictionary(name, value):
            suffix = "edge_idx" if "edge" in words(name) else "idx"
            parts = {f"{key}_{suffix}": part for key, part in value.items()}
        if twice := parts.keys() & opened.keys():
            raise BadArgument(f"`{min(twice)}` is given both by itself and in a dictionary of splits; delete one")
        opened |= parts
    return opened


def is_sparse(value: Any) -> bool:
    """Whether it is a sparse matrix of torch, scipy or torch_sparse."""
    return "sparse" in str(getattr(value, "layout", "")) or hasattr(value, "nnz")


def _to_column(value: Any, may_be_empty: bool) -> Array:
    values = to_numpy(value)
    if values.ndim not in (1, 2) or (values.shape[1:] == (0,) and not may_be_empty):
        raise ValueError(f"a column has one or two dimensions and some width, and this has shape {values.shape}")
    return values


def to_numpy(value: Any) -> Array:
    """Raises a `ValueError` that says why, if the value is no array."""
    if isinstance(value, Mapping):
        raise ValueError("it is a dictionary, not an array")
    if hasattr(type(value), "stores"):
        raise ValueError("it is a graph, not an array")
    if hasattr(value, "detach"):
        # PyG's EdgeIndex is a tensor whose `to_dense` gives the adjacency matrix.
        value = (value.as_tensor() if hasattr(value, "as_tensor") else value).detach().cpu().to_dense()
        torch = sys.modules["torch"]
        value = value.view(torch.int16).numpy().view(_BFLOAT16) if value.dtype == torch.bfloat16 else value.numpy()
    if isinstance(value, np.ma.MaskedArray) and value.mask.any():
        raise ValueError("it has masked values; give them a value with `filled`")
    values = np.asarray(value.toarray() if hasattr(value, "toarray") else value)  # scipy's sparse matrices
    return values.view(_BFLOAT16) if values.dtype.name == "bfloat16" else values
