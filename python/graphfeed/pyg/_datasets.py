"""Finds where a data set keeps its graphs, so that they are read with no call for each."""

import operator
from collections.abc import Collection
from typing import Any

import numpy as np
import torch
from torch.utils.data import IterableDataset, Subset
from torch_geometric.data import InMemoryDataset

from graphfeed.pyg._join_items import join_items
from graphfeed.pyg._join_stored import StoredGraphs, find_stored
from graphfeed.pyg._joined import JoinedGraphs, NeedsPyG
from graphfeed.pyg._memory import ReusedMemory


def join_from(dataset: Any, indexes: Any, excluded: Collection[str], memory: ReusedMemory) -> JoinedGraphs:
    found = find_graphs(dataset, indexes, memory)
    return found.join(excluded) if isinstance(found, StoredGraphs) else join_items(found, excluded)


def find_graphs(dataset: Any, indexes: Any, memory: ReusedMemory) -> list[Any] | StoredGraphs:
    """Keeps nothing between batches, so any change to the data set shows in the next."""
    numbers = _as_numbers(indexes)
    if not numbers:
        raise NeedsPyG("a batch has no graphs")
    while isinstance(dataset, Subset):
        _check_methods(dataset, Subset, "__getitem__", "__getitems__")
        dataset, numbers = dataset.dataset, _picked(dataset.indices, numbers)
    if isinstance(dataset, list | tuple):
        _check_methods(dataset, list if isinstance(dataset, list) else tuple, "__getitem__", "__getitems__")
        return [dataset[number] for number in numbers]
    if isinstance(dataset, IterableDataset):
        raise NeedsPyG("it is an iterable data set")
    if not isinstance(dataset, InMemoryDataset):
        raise NeedsPyG(f"{type(dataset).__name__} is neither an `InMemoryDataset` nor a list, so it makes each item")
    _check_methods(dataset, InMemoryDataset, "__getitem__", "__getitems__", "get")
    if dataset.transform is not None:
        raise NeedsPyG("it has a `transform`, which runs on each item; if that is not random, use `pre_transform`")
    return find_stored(dataset, _picked(dataset.indices(), numbers), memory)


def _check_methods(dataset: Any, base: type, *names: str) -> None:
    for name in names:
        is_inherited = getattr(type(dataset), name, None) is getattr(base, name, None)
        if not is_inherited or name in getattr(dataset, "__dict__", ()):
            raise NeedsPyG(f"{type(dataset).__name__} has its own `{name}`")


def _as_numbers(indexes: Any) -> list[int]:
    return list(map(operator.index, indexes.tolist() if isinstance(indexes, torch.Tensor | np.ndarray) else indexes))


def _picked(indexes: Any, numbers: list[int]) -> list[int]:
    if isinstance(indexes, torch.Tensor | np.ndarray):
        return _as_numbers(indexes[np.array(numbers)])
    return _as_numbers(map(indexes.__getitem__, numbers))
