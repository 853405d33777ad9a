"""Reads a data set once, in chunks of a bounded size."""

import sys
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any

from graphfeed._write.many.chunk import Chunk, Levels
from graphfeed._write.many.items import chunk_of_items

_CHUNK_BYTES = 16 << 20
_FIRST_CHUNK_GRAPHS = 16
_MOST_CHUNK_GRAPHS = 16_384


def is_data_set(data: Any) -> bool:
    is_array_or_text = isinstance(data, str | bytes) or hasattr(type(data), "dtype")
    return not is_array_or_text and (isinstance(data, Iterable) or _is_indexed(data))


def _is_indexed(data: Any) -> bool:
    torch = sys.modules.get("torch")
    if torch and isinstance(data, torch.utils.data.IterableDataset):
        return False
    return hasattr(type(data), "__getitem__") and hasattr(type(data), "__len__")


def read_chunks(dataset: Any, levels: Levels) -> Iterator[Chunk]:
    items = None if _is_indexed(dataset) else iter(dataset)
    first, count = 0, _FIRST_CHUNK_GRAPHS
    while True:
        if items is not None:
            graphs = list(islice(items, count))
            chunk = chunk_of_items(graphs, first, levels) if graphs else None
        else:
            numbers = range(first, min(first + count, len(dataset)))
            chunk = _chunk_of_numbers(dataset, numbers, levels) if numbers else None
        if chunk is None:
            return
        yield chunk
        first += chunk.graph_count
        fitting = _CHUNK_BYTES * chunk.graph_count // max(chunk.size_bytes(), 1)
        count = max(1, min(fitting, 4 * count, _MOST_CHUNK_GRAPHS))


def _chunk_of_numbers(dataset: Any, numbers: range, levels: Levels) -> Chunk:
    if "torch_geometric" not in sys.modules or isinstance(dataset, list | tuple):
        return chunk_of_items([dataset[number] for number in numbers], numbers.start, levels)
    from graphfeed._write.many.stored import chunk_of_data_set

    return chunk_of_data_set(dataset, numbers, levels)
