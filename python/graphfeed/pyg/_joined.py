"""The attributes of a batch's graphs laid end to end, before any index is moved up."""

import functools
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import torch
from torch_geometric.data import Batch, Data, HeteroData
from torch_geometric.data.storage import N_KEYS

from graphfeed._frame import Array

PLAIN_TENSORS = {torch.Tensor, torch.nn.Parameter}

_COLLATING_METHODS = ("__inc__", "__cat_dim__", "num_nodes", "stores", "node_stores", "stores_as")


class NeedsPyG(Exception):
    """Only PyG's own code is sure to give PyG's result. The message tells the user why."""


# Graphs that do not fit together raise these. PyG then either makes something of them, or raises its own error.
MISFITS = (NeedsPyG, LookupError, RuntimeError, TypeError, ValueError, AttributeError)


class EdgeIndexFacts(NamedTuple):
    """What each graph's `EdgeIndex` knows of itself."""

    sparse_sizes: list[tuple[int | None, int | None]]
    sort_orders: list[Any]
    are_undirected: list[bool]


class Joined(NamedTuple):
    values: Any
    """A new tensor, which may be changed in place."""
    sizes: Array
    """Each graph's length along the joined dimension."""
    are_numbers: bool = False
    facts: EdgeIndexFacts | None = None


class Listed(NamedTuple):
    """Values that stay a list with one for each graph, as text does."""

    values: list[Any]


class JoinedStore(NamedTuple):
    """A `Data` has one store. A `HeteroData` has one for each type, and one under None for the whole graph."""

    columns: dict[str, Any]
    """Each is a `Joined` or a `Listed`, or a dictionary or list of such."""
    keys: tuple[str, ...]
    """The first graph's, with those that are left out of the batch."""
    count_nodes: Callable[[], Array]


class JoinedGraphs(NamedTuple):
    graph_class: type
    graph_count: int
    stores: dict[Any, JoinedStore]


@functools.lru_cache(maxsize=64)
def check_class(graph_class: type) -> None:
    name = graph_class.__name__
    if not issubclass(graph_class, Data | HeteroData) or issubclass(graph_class, Batch):
        raise NeedsPyG(f"its items are of the class {name}, and not single `Data` or `HeteroData`")
    base = Data if issubclass(graph_class, Data) else HeteroData
    for method in _COLLATING_METHODS:
        if getattr(graph_class, method) is not getattr(base, method):
            raise NeedsPyG(f"{name} has its own `{method}`")


def check_dense(key: str, value: Any) -> None:
    if type(value) not in PLAIN_TENSORS or value.layout != torch.strided or value.is_nested or value.is_quantized:
        raise NeedsPyG(f"`{key}` is not a plain dense tensor")


def is_index(key: str, store_key: Any, is_typed: bool) -> bool:
    """Whether PyG takes the attribute for node numbers, which it joins along their last dimension."""
    if is_typed:
        return isinstance(store_key, tuple) and "index" in key
    return "index" in key or key == "face"


def counting_key(values: Mapping[str, Any], keys: Iterable[str]) -> str | None:
    """The tensor whose length PyG takes for the number of nodes, where `num_nodes` is not set."""
    candidates = [key for key in keys if key in N_KEYS] or [key for key in keys if "node" in key]
    return candidates[0] if candidates and type(values[candidates[0]]) in PLAIN_TENSORS else None
