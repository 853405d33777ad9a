"""Joins graphs of an `InMemoryDataset` with one gather from its storage for each attribute."""

import functools
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
import torch
from torch_geometric import EdgeIndex
from torch_geometric.data import HeteroData
from torch_geometric.data.separate import separate

from graphfeed._frame import Array
from graphfeed.pyg._join_items import join_items, join_values, whole_numbers
from graphfeed.pyg._joined import (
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
from graphfeed.pyg._memory import ReusedMemory


def find_stored(dataset: Any, numbers: list[int], memory: ReusedMemory) -> "list[Any] | StoredGraphs":
    """What `dataset.get` would give for each of `numbers`. It adds nothing to the data set's cache.

    `get` prefers that cache to the storage, and scripts edit both, so a cached graph counts wherever it differs.
    """
    if dataset.len() == 1:
        return [dataset._data] * len(numbers)
    cache = vars(dataset).get("_data_list")
    cached = [] if cache is None else [number for number in numbers if cache[number] is not None]
    if cache is not None and cached:
        graphs = [cache[number] for number in cached]
        if len(cached) == len(numbers):
            return graphs
        if not _are_as_stored(graphs, StoredGraphs(dataset, cached, memory)):
            return [_graph(dataset, cache, number) for number in numbers]
    return StoredGraphs(dataset, numbers, memory)


def _graph(dataset: Any, cache: Any, number: int) -> Any:
    if cache[number] is not None:
        return cache[number]
    return separate(type(dataset._data), dataset._data, number, dataset.slices, decrement=False)


def _are_as_stored(graphs: list[Any], rows: "StoredGraphs") -> bool:
    stored = rows.join(())
    if len({(type(graph), *(tuple(store) for store in graph.stores)) for graph in graphs}) > 1:
        return False
    cached = join_items(graphs, ())
    columns = [{key: store.columns for key, store in side.stores.items()} for side in (stored, cached)]
    return stored.graph_class is cached.graph_class and _are_equal(*columns)


def _are_equal(first: Any, second: Any) -> bool:
    if type(first) is not type(second):
        return False
    if isinstance(first, dict):
        return list(first) == list(second) and all(map(_are_equal, first.values(), second.values()))
    if isinstance(first, list):
        return len(first) == len(second) and all(map(_are_equal, first, second))
    if isinstance(first, Listed):
        return all(one is other for one, other in zip(first.values, second.values, strict=True))
    one, other = first.values, second.values
    forms = [(side.values.dtype, side.values.shape, side.values.device, *side[2:]) for side in (first, second)]
    if forms[0] != forms[1] or one.requires_grad or other.requires_grad:
        return False
    # NaN marks a missing label in many data sets.
    are_same = (one == other) | ((one != one) & (other != other))
    return np.array_equal(first.sizes, second.sizes) and bool(are_same.all())


@functools.lru_cache(maxsize=64)
def _check_stored_class(graph_class: type) -> None:
    check_class(graph_class)
    if any(len(store) for store in graph_class().stores):
        raise NeedsPyG(f"the constructor of {graph_class.__name__} sets attributes")


class StoredGraphs:
    """Some graphs of a data set, as rows of its storage."""

    def __init__(self, dataset: Any, numbers: list[int], memory: ReusedMemory) -> None:
        self._whole = dataset._data
        self._slices = dataset.slices
        self._numbers = numbers
        self._at = np.array(numbers, np.int64)
        self._memory = memory
        self._is_typed = isinstance(self._whole, HeteroData)
        self._rows: dict[bytes, Any] = {}  # All attributes of the nodes have the same rows, as have those of the edges.

    def join(self, excluded: Collection[str]) -> JoinedGraphs:
        graph_class: type = type(self._whole)
        _check_stored_class(graph_class)
        stores = {store._key: self._store(store, excluded) for store in self._whole.stores}
        return JoinedGraphs(graph_class, len(self._numbers), stores)

    def _store(self, store: Any, excluded: Collection[str]) -> JoinedStore:
        store_key, stored = store._key, store._mapping
        slices = self._slices if store_key is None else self._slices[store_key]
        keys = tuple(key for key in slices if store_key is not None or key in stored)
        if "num_nodes" in keys:
            raise NeedsPyG("its storage has `num_nodes` among its `slices`")
        columns = {key: self._column(key, stored[key], slices[key], store_key) for key in keys if key not in excluded}
        counts = None
        if "_num_nodes" in vars(store):
            counts = list(map(store._num_nodes.__getitem__, self._numbers))
            keys += ("num_nodes",)
            if "num_nodes" not in excluded:
                columns["num_nodes"] = Listed(counts)

        def count_nodes() -> Array:
            if counts is not None:
                return whole_numbers(counts)
            if (key := counting_key(stored, keys)) is None:
                raise NeedsPyG("its graphs have neither `num_nodes` nor a tensor such as `x` that tells it")
            return columns[key].sizes if key in columns else self._spans(slices[key])[1]

        return JoinedStore(columns, keys, count_nodes)

    def _column(self, key: str, stored: Any, slices: Any, store_key: Any) -> Any:
        if isinstance(stored, torch.Tensor):
            return self._tensor(key, stored, slices, -1 if is_index(key, store_key, self._is_typed) else 0)
        if isinstance(stored, Mapping):
            return {name: self._column(str(name), part, slices[name], store_key) for name, part in stored.items()}
        if isinstance(slices, list) and all(isinstance(part, torch.Tensor) for part in stored):
            return [self._column(key, part, own, store_key) for part, own in zip(stored, slices, strict=True)]
        if isinstance(slices, torch.Tensor) and isinstance(stored, list | tuple | np.ndarray):
            values = [stored[number] for number in self._numbers]
            if all(value is not None for value in values):
                return join_values(key, values, store_key, self._is_typed)
        raise NeedsPyG(f"`{key}` is not stored as a tensor, or as a list with a value for each graph")

    def _tensor(self, key: str, stored: Any, slices: Any, dim: int) -> Joined:
        facts = None
        if type(stored) is EdgeIndex and dim == -1 and (known := stored._cat_metadata) is not None:
            lists = (known.sparse_size, known.sort_order, known.is_undirected)
            facts = EdgeIndexFacts(*([values[number] for number in self._numbers] for values in lists))
            stored = stored.as_tensor()
        check_dense(key, stored)
        starts, sizes = self._spans(slices)
        spans = starts.tobytes() + sizes.tobytes()
        if spans not in self._rows:
            rows = (starts - sizes.cumsum() + sizes).repeat(sizes)
            rows += np.arange(len(rows))
            self._rows[spans] = torch.from_numpy(rows)
        return Joined(self._take(stored, dim, self._rows[spans]), sizes, facts=facts)

    def _take(self, stored: Any, dim: int, rows: Any) -> Any:
        if dim == -1 and stored.ndim == 2 and stored.is_cpu:
            # Several times quicker than `index_select` along the last dimension.
            return stored.gather(1, rows.expand(stored.shape[0], -1))
        return self._memory.select(stored, dim, rows)

    def _spans(self, slices: Any) -> tuple[Array, Array]:
        """Where each graph's rows start in the storage, and how many it has."""
        bounds = slices.cpu().numpy()
        starts = bounds[:-1].take(self._at).astype(np.int64, copy=False)
        return starts, bounds[1:].take(self._at) - starts
