"""Makes PyG's `Batch` of joined graphs: moves indexes up, and notes how to take the graphs apart again."""

import functools
from collections.abc import Collection
from typing import Any

import numpy as np
import torch
from torch_geometric import EdgeIndex
from torch_geometric.data import Batch, Data, HeteroData
from torch_geometric.edge_index import CatMetadata, SortOrder

from graphfeed._frame import Array
from graphfeed.pyg._joined import EdgeIndexFacts, Joined, JoinedGraphs, Listed, NeedsPyG, is_index

# PyG gives a store `batch` and `ptr` if it has one of these, or a key with `node` in it.
_KEYS_THAT_TELL_OF_NODES = {"x", "pos", "batch", "adj", "adj_t", "edge_index", "face"}
# Adding to the others would change their dtype, or round otherwise than in PyG.
_SHIFTABLE = {torch.int64, torch.int32, torch.int16, torch.int8, torch.uint8, torch.float32, torch.float64}


def collate(graphs: JoinedGraphs, followed: Collection[str]) -> Any:
    return _Collation(graphs).batch(followed)


@functools.cache
def _batch_class(graph_class: type) -> type:
    return type(Batch(_base_cls=graph_class))


def _empty_batch(graph_class: type) -> Any:
    if graph_class in (Data, HeteroData):
        # `Batch()` makes a class and reads a signature each time, which takes as long as collating 32 molecules.
        return type.__call__(_batch_class(graph_class))
    return Batch(_base_cls=graph_class)


def _bounds(sizes: Array) -> Array:
    bounds = np.zeros(len(sizes) + 1, np.int64)
    sizes.cumsum(out=bounds[1:])
    return bounds


class _Collation:
    def __init__(self, graphs: JoinedGraphs) -> None:
        self._graphs = graphs
        self._is_typed = issubclass(graphs.graph_class, HeteroData)
        self._node_counts: dict[Any, Array] = {}
        self._no_shifts = torch.from_numpy(np.zeros(graphs.graph_count, np.int64))
        self._gpu = None

    def batch(self, followed: Collection[str]) -> Any:
        batch = _empty_batch(self._graphs.graph_class)
        all_slices: dict[Any, Any] = {}
        all_shifts: dict[Any, Any] = {}
        for store_key, joined in self._graphs.stores.items():
            store = _store_of(batch, store_key)
            values, slices, shifts = store._mapping, {}, {}
            for key, column in joined.columns.items():
                if key == "num_nodes":
                    store._num_nodes, values[key] = column.values, sum(column.values)
                elif key != "ptr":
                    values[key], slices[key], shifts[key] = self._finish(key, column, store_key)
                    if isinstance(column, Joined) and column.values.is_cuda:
                        self._gpu = column.values.device
                    if key in followed:
                        values[f"{key}_batch"], values[f"{key}_ptr"] = self._follow(key, column)
            if store_key is None:
                all_slices |= slices
                all_shifts |= shifts
            elif slices:
                all_slices[store_key], all_shifts[store_key] = slices, shifts
            holds_nodes = isinstance(store_key, str) or not self._is_typed
            if holds_nodes and any(key in _KEYS_THAT_TELL_OF_NODES or "node" in key for key in joined.keys):
                values["batch"], values["ptr"] = self._owners(self._count_nodes(store_key))
        notes = {"_num_graphs": self._graphs.graph_count, "_slice_dict": all_slices, "_inc_dict": all_shifts}
        vars(_store_of(batch, None)).update(notes)
        return batch

    def _count_nodes(self, store_key: Any) -> Array:
        if store_key not in self._node_counts:
            self._node_counts[store_key] = self._graphs.stores[store_key].count_nodes()
        return self._node_counts[store_key]

    def _owners(self, sizes: Array) -> tuple[Any, Any]:
        """The graph of each row, and where each graph starts."""
        owners, bounds = torch.from_numpy(np.arange(len(sizes)).repeat(sizes)), torch.from_numpy(_bounds(sizes))
        return (owners, bounds) if self._gpu is None else (owners.to(self._gpu), bounds.to(self._gpu))

    def _follow(self, key: str, column: Any) -> tuple[Any, Any]:
        if isinstance(column, Joined):
            return self._owners(column.sizes)
        if isinstance(column, Listed):
            return self._owners(np.ones(len(column.values), np.int64))
        if isinstance(column, dict):
            pairs = {name: self._follow(key, part) for name, part in column.items()}
            return {name: pair[0] for name, pair in pairs.items()}, {name: pair[1] for name, pair in pairs.items()}
        owners, bounds = zip(*(self._follow(key, part) for part in column), strict=True)
        return list(owners), list(bounds)

    def _finish(self, key: str, column: Any, store_key: Any) -> tuple[Any, Any, Any]:
        """The attribute, where each graph's part of it starts, and what was added to that part."""
        if isinstance(column, Joined):
            values, shifts = self._shifted(key, column, store_key)
            return values, torch.from_numpy(_bounds(column.sizes)), shifts
        if isinstance(column, Listed):
            return column.values, torch.arange(len(column.values) + 1, device="cpu"), None
        if isinstance(column, dict):
            parts = {name: self._finish(str(name), part, store_key) for name, part in column.items()}
            values, slices, shifts = ({name: part[at] for name, part in parts.items()} for at in range(3))
            return values, slices, shifts
        items = [self._finish(key, part, store_key) for part in column]
        return [item[0] for item in items], [item[1] for item in items], [item[2] for item in items]

    def _shifted(self, key: str, column: Joined, store_key: Any) -> tuple[Any, Any]:
        values, holds_nodes = column.values, is_index(key, store_key, self._is_typed)
        if "batch" in key and not column.are_numbers:
            steps = _group_counts(key, column)
        elif not holds_nodes:
            return values, self._no_shifts
        elif self._is_typed:
            if values.ndim != 2 or values.shape[0] != 2:
                raise NeedsPyG(f"`{key}` of {store_key} does not have two rows")
            steps = np.stack([self._count_nodes(store_key[0]), self._count_nodes(store_key[2])])
            values = values.to(torch.promote_types(values.dtype, torch.int64))
        else:
            steps = self._count_nodes(store_key)

        if values.dtype not in _SHIFTABLE:
            raise NeedsPyG(f"`{key}` is named as an index, and is of {values.dtype}")
        shifts = steps.cumsum(axis=-1) - steps
        added = torch.from_numpy(shifts.repeat(column.sizes, axis=-1))
        if added.dtype != values.dtype or not values.is_cpu:
            added = added.to(values)
        values += added
        if column.facts is not None:
            values = _as_edge_index(values, column.sizes, column.facts, np.broadcast_to(shifts, (2, shifts.shape[-1])))
        return values, torch.from_numpy(shifts if shifts.ndim == 1 else shifts.T[:, :, None].copy())


def _store_of(batch: Any, store_key: Any) -> Any:
    if store_key is None:
        return batch._store if isinstance(batch, Data) else batch._global_store
    return batch.get_node_store(store_key) if isinstance(store_key, str) else batch.get_edge_store(*store_key)


def _group_counts(key: str, column: Joined) -> Array:
    """An attribute named `batch` numbers groups within its graph, which run up to its greatest value."""
    values = column.values
    if values.ndim != 1 or values.dtype not in (torch.int64, torch.int32) or not column.sizes.all():
        raise NeedsPyG(f"`{key}` is named as a `batch`, and is not a vector of integers in every graph")
    counts: Array = np.maximum.reduceat(values.cpu().numpy(), _bounds(column.sizes)[:-1]).astype(np.int64) + 1
    if counts.min() < 0:
        raise NeedsPyG(f"`{key}` is named as a `batch`, and is negative")
    return counts


def _as_edge_index(values: Any, sizes: Array, facts: EdgeIndexFacts, shifts: Array) -> Any:
    pairs = shifts.T.tolist()
    sparse_sizes = [
        (None if rows is None else rows + down, None if columns is None else columns + right)
        for (rows, columns), (down, right) in zip(facts.sparse_sizes, pairs, strict=True)
    ]
    undirected = [was and down == right for was, (down, right) in zip(facts.are_undirected, pairs, strict=True)]
    edges = EdgeIndex(values)
    edges._sparse_size = tuple(None if None in side else max(side) for side in zip(*sparse_sizes, strict=True))
    edges._is_undirected = all(undirected)
    edges._cat_metadata = CatMetadata(sizes.tolist(), sparse_sizes, facts.sort_orders, undirected)
    if (order := facts.sort_orders[0]) is not None:
        leading = values[0 if order == SortOrder.ROW else 1]
        edges._sort_order = order if bool((leading[1:] >= leading[:-1]).all()) else None
    return edges
