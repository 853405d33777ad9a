"""PyG's `DataLoader`, which collates in the trainer with a few operations for each attribute."""

import warnings
from collections import deque
from collections.abc import Iterator
from itertools import islice
from typing import Any

import torch
import torch_geometric.loader as pyg
from torch_geometric.data import Data, HeteroData
from torch_geometric.loader.dataloader import Collater

from graphfeed.pyg._collate import collate
from graphfeed.pyg._datasets import join_from
from graphfeed.pyg._join_items import join_items
from graphfeed.pyg._joined import MISFITS, NeedsPyG
from graphfeed.pyg._memory import ReusedMemory


class _Collater(Collater):  # type: ignore[misc]
    """Even items that have to be made one by one can mostly be joined quickly."""

    def __call__(self, batch: list[Any]) -> Any:
        if isinstance(batch[0], Data | HeteroData):
            try:
                return collate(join_items(batch, set(self.exclude_keys or ())), set(self.follow_batch or ()))
            except MISFITS:
                pass
        return super().__call__(batch)


class DataLoader(pyg.DataLoader):  # type: ignore[misc]
    """PyG's `DataLoader`, whose documentation holds for each argument.

    It starts worker processes only for a data set that it cannot read quickly, and then warns once with the reason.
    """

    def __init__(
        self,
        dataset: Any,
        batch_size: int | None = 1,
        shuffle: bool | None = False,
        follow_batch: list[str] | None = None,
        exclude_keys: list[str] | None = None,
        **kwargs: Any,
    ) -> None:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "This DataLoader will create")  # torch says it again if it does.
            super().__init__(dataset, batch_size, shuffle, follow_batch, exclude_keys, **kwargs)
        self.collate_fn = _Collater(dataset, follow_batch, exclude_keys)
        self._memory = ReusedMemory()
        self._has_warned = False
        self._has_looped = False

    def __iter__(self) -> Iterator[Any]:
        if reason := self._why_slow():
            self._warn(reason, stacklevel=3)
            return super().__iter__()  # type: ignore[no-any-return]
        # The draws are torch's own, in its order, so that a seed gives PyG's shuffle and leaves the same state.
        indexes = iter(self.batch_sampler)
        if not (self.persistent_workers and self._has_looped):
            torch.empty((), dtype=torch.int64).random_(generator=self.generator)
        self._has_looped = True
        return _Pass(self, indexes)

    def _why_slow(self) -> str | None:
        if self.batch_sampler is None:
            return "`batch_size` is None"
        if type(self.collate_fn) is not _Collater:
            return "its `collate_fn` was replaced"
        try:
            self._quick_batch([0])
        except MISFITS as error:
            is_empty = not isinstance(error, NeedsPyG) and not len(self.dataset)
            return None if is_empty else _reason(error)
        return None

    def _quick_batch(self, indexes: Any) -> Any:
        joined = join_from(self.dataset, indexes, set(self.collate_fn.exclude_keys or ()), self._memory)
        return collate(joined, set(self.collate_fn.follow_batch or ()))

    def _batch(self, indexes: Any) -> Any:
        try:
            return self._quick_batch(indexes)
        except MISFITS as error:
            reason = _reason(error)
        get_items = getattr(self.dataset, "__getitems__", None)
        batch = self.collate_fn(get_items(indexes) if get_items else [self.dataset[index] for index in indexes])
        self._warn(reason, stacklevel=4)
        return batch

    def _warn(self, reason: str, stacklevel: int) -> None:
        if not self._has_warned:
            self._has_warned = True
            message = f"graphfeed: this DataLoader gives PyG's batches, but more slowly than it could, since {reason}"
            warnings.warn(message, stacklevel=stacklevel)


def _reason(error: Exception) -> str:
    return str(error) if isinstance(error, NeedsPyG) else f"its graphs are not all alike ({error!r})"


class _Pass:
    """One loop over a loader. As torch's, it goes on after a batch that raised."""

    def __init__(self, loader: DataLoader, indexes: Iterator[Any]) -> None:
        self._loader = loader
        self._indexes = indexes
        # With workers torch runs this far ahead in the sampler, which decides when a shuffle is drawn.
        self._ahead = deque(islice(indexes, loader.num_workers * (loader.prefetch_factor or 0)))
        self._pins = loader.pin_memory and torch.cuda.is_available()

    def __iter__(self) -> "_Pass":
        return self

    def __len__(self) -> int:
        return len(self._loader)

    def __next__(self) -> Any:
        self._ahead.extend(islice(self._indexes, 1))
        if not self._ahead:
            raise StopIteration
        batch = self._loader._batch(self._ahead.popleft())
        return torch.utils.data._utils.pin_memory.pin_memory(batch) if self._pins else batch
