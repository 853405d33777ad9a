"""Joins graphs that are objects of their own, with one `torch.cat` for each attribute."""

import operator
from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import repeat
from typing import Any

import numpy as np
import torch
from torch_geometric import EdgeIndex
from torch_geometric.data import HeteroData
from torch_geometric.typing import SparseTensor, TensorFrame

from graphfeed._frame import Array
from graphfeed.pyg._joined import (
    PLAIN_TENSORS,
    EdgeIndexFacts,
    Joined,
    JoinedGraphs,
    JoinedStore,
    Listed,
    NeedsPyG,
    check_class,
    check_dense,
    counting_key,
    is_index,
)


def join_items(graphs: Sequence[Any], excluded: Collection[str]) -> JoinedGraphs:
    first = graphs[0]
    graph_class: type = type(first)
    check_class(graph_class)
    if len(set(map(type, graphs))) > 1:
        raise NeedsPyG("its items are of several classes")
    is_typed = isinstance(first, HeteroData)
    store_keys = [None, *first.node_types, *first.edge_types] if is_typed else [None]
    stores = {key: _join_stores(graphs, key, is_typed, excluded) for key in store_keys}
    return JoinedGraphs(graph_class, len(graphs), stores)


def _stores(graphs: Sequence[Any], store_key: Any, is_typed: bool) -> Iterator[Any]:
    if store_key is None:
        return map(operator.attrgetter("_global_store" if is_typed else "_store"), graphs)
    by_type = operator.attrgetter("_node_store_dict" if isinstance(store_key, str) else "_edge_store_dict")
    return map(operator.itemgetter(store_key), map(by_type, graphs))


def _join_stores(graphs: Sequence[Any], store_key: Any, is_typed: bool, excluded: Collection[str]) -> JoinedStore:
    mappings = list(map(operator.attrgetter("_mapping"), _stores(graphs, store_key, is_typed)))
    keys = tuple(mappings[0])
    columns: dict[str, Any] = {}
    for key in keys:
        if key not in excluded:
            values = list(map(operator.itemgetter(key), mappings))
            columns[key] = Listed(values) if key == "num_nodes" else join_values(key, values, store_key, is_typed)

    def count_nodes() -> Array:
        if "num_nodes" in keys:
            return whole_numbers([mapping["num_nodes"] for mapping in mappings])
        key = counting_key(mappings[0], keys)
        # Each graph is counted by its own first such key, so all must have their keys in one order.
        if key in columns and mappings[0][key].ndim and len(set(map(tuple, mappings))) == 1:
            sizes: Array = columns[key].sizes
            return sizes
        return whole_numbers([store.num_nodes for store in _stores(graphs, store_key, is_typed)])

    return JoinedStore(columns, keys, count_nodes)


def whole_numbers(counts: list[Any]) -> Array:
    if set(map(type, counts)) != {int} and not all(map(_is_int64, counts)):
        raise NeedsPyG("a graph's `num_nodes` is not known as an integer")
    return np.fromiter(counts, np.int64, len(counts))


def _is_int64(count: Any) -> bool:
    if isinstance(count, torch.Tensor):
        return bool(count.ndim == 0 and count.dtype == torch.int64 and count.is_cpu)
    return type(count) in (int, np.int64)


def join_values(key: str, values: list[Any], store_key: Any, is_typed: bool) -> Any:
    """`values` has one for each graph. As in PyG, the first says how all are joined."""
    first = values[0]
    if isinstance(first, torch.Tensor):
        return _join_tensors(key, values, -1 if is_index(key, store_key, is_typed) else 0)
    if isinstance(first, int | float):
        return Joined(torch.tensor(values), np.ones(len(values), np.int64), are_numbers=True)
    if isinstance(first, str):
        return Listed(values)
    if isinstance(first, SparseTensor | TensorFrame):
        raise NeedsPyG(f"`{key}` is a {type(first).__name__}")
    if isinstance(first, Mapping):
        return {name: join_values(str(name), [value[name] for value in values], store_key, is_typed) for name in first}
    if isinstance(first, Sequence) and len(first) and isinstance(first[0], torch.Tensor | SparseTensor):
        return [join_values(key, [value[at] for value in values], store_key, is_typed) for at in range(len(first))]
    return Listed(values)


def _join_tensors(key: str, values: list[Any], dim: int) -> Joined:
    classes, facts = set(map(type, values)), None
    if classes == {EdgeIndex} and dim == -1:
        facts = EdgeIndexFacts(
            [value.sparse_size() for value in values],
            [value._sort_order for value in values],
            [value.is_undirected for value in values],
        )
        values = [value.as_tensor() for value in values]
    elif not classes <= PLAIN_TENSORS:
        raise NeedsPyG(f"`{key}` is not a plain dense tensor in every graph")
    check_dense(key, values[0])
    if values[0].ndim == 0:
        return Joined(torch.stack(values), np.ones(len(values), np.int64))
    sizes = np.fromiter(map(torch.Tensor.size, values, repeat(dim)), np.int64, len(values))
    return Joined(torch.cat(values, dim), sizes, facts=facts)
