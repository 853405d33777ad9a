"""Makes a chunk straight from the storage of an `InMemoryDataset`. Only this file needs PyG."""

import copy
from typing import Any

from torch_geometric.data import HeteroData, InMemoryDataset

from graphfeed._write.arrays import to_numpy
from graphfeed._write.many.chunk import Chunk, Levels, Ragged, make_chunk
from graphfeed._write.many.items import chunk_of_items, join
from graphfeed.pyg._datasets import find_graphs
from graphfeed.pyg._join_stored import StoredGraphs
from graphfeed.pyg._joined import MISFITS, Joined, Listed, NeedsPyG, is_index
from graphfeed.pyg._memory import ReusedMemory


def chunk_of_data_set(dataset: Any, numbers: range, levels: Levels) -> Chunk:
    try:
        graphs = find_graphs(dataset, numbers, ReusedMemory())
        parts = _gathered(graphs, levels) if isinstance(graphs, StoredGraphs) else None
    except MISFITS:
        graphs, parts = _made_one_by_one(dataset, numbers), None
    if parts is not None:
        return make_chunk(numbers.start, len(numbers), *parts)
    assert isinstance(graphs, list)
    return chunk_of_items(graphs, numbers.start, levels)


def _made_one_by_one(dataset: Any, numbers: range) -> list[Any]:
    if isinstance(dataset, InMemoryDataset):
        # It would keep every graph that it gives.
        dataset = copy.copy(dataset)
        dataset._data_list = copy.copy(vars(dataset).get("_data_list"))
    return [dataset[number] for number in numbers]


def _gathered(graphs: StoredGraphs, levels: Levels) -> tuple[bool, dict[Any, dict[str, Ragged]], dict[Any, Any]]:
    joined = graphs.join({name for name, level in levels.items() if level is None} | {"num_nodes"})
    is_typed = issubclass(joined.graph_class, HeteroData)
    found = {
        key: {name: _as_ragged(name, column, key, is_typed) for name, column in store.columns.items()}
        for key, store in joined.stores.items()
    }
    node_stores = {key: store for key, store in joined.stores.items() if isinstance(key, str) or not is_typed}
    return is_typed, found, {key: store.count_nodes() for key, store in node_stores.items()}


def _as_ragged(name: str, column: Any, store_key: Any, is_typed: bool) -> Ragged:
    if isinstance(column, Listed):
        return join(name, column.values, store_key)
    if not isinstance(column, Joined):
        raise NeedsPyG(f"`{name}` is nested")
    values = to_numpy(column.values)
    if name == "edge_index":
        return Ragged(values.T, column.sizes)
    if values.ndim > 1 and is_index(name, store_key, is_typed):
        raise NeedsPyG(f"`{name}` is not joined along its rows")
    return Ragged(values, column.sizes, column.are_numbers)
