"""Gathers rows into memory that earlier batches have let go of. Fresh pages cost more than the gathering itself."""

import math
import weakref
from collections import deque
from typing import Any

import numpy as np
import torch
from torch_geometric.loader.utils import index_select

from graphfeed._frame import Array

_LEAST_BYTES = 1 << 17  # malloc reuses smaller blocks by itself.
_MOST_SPARE_BLOCKS = 16
_ALIGNMENT_BYTES = 64  # as torch's own


class _Loan(weakref.ref[Array]):
    """Watches the array that is lent. It is hashed as itself, since an array cannot be."""

    __slots__ = ("block",)
    __hash__ = object.__hash__
    block: Array


class ReusedMemory:
    def __init__(self) -> None:
        # The garbage collector appends to it from any thread, and each of a deque's methods is atomic.
        self._spare: deque[_Loan] = deque(maxlen=_MOST_SPARE_BLOCKS)
        # A weak reference calls back only while it is held. So each loan is held here, by a second that removes both.
        self._open_loans: dict[_Loan, _Loan] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return ReusedMemory, ()

    def select(self, values: Any, dim: int, index: Any) -> Any:
        """The rows of an attribute, as PyG would give them. `index` is int64, on the CPU."""
        if type(values) is not torch.Tensor or not values.is_cpu or values.layout != torch.strided:
            is_array = isinstance(values, np.ndarray)
            return index_select(values, index if is_array else index.to(getattr(values, "device", "cpu")), dim)
        shape = list(values.shape)
        shape[dim] = index.shape[0]
        size_bytes = math.prod(shape) * values.element_size()
        if size_bytes < _LEAST_BYTES or values.requires_grad or values.is_quantized:
            return values.index_select(dim, index)
        storage = torch.from_numpy(self._lend(size_bytes)).untyped_storage()
        return torch.index_select(values, dim, index, out=values.new_empty(0).set_(storage, 0, shape))

    def _lend(self, size_bytes: int) -> Array:
        """The block comes back when this array dies, which is with the last tensor on its memory."""
        block = self._take_spare(size_bytes + _ALIGNMENT_BYTES)
        if block is None:
            block = np.empty(size_bytes + size_bytes // 8, np.uint8)
        start = -block.ctypes.data % _ALIGNMENT_BYTES
        lent = block[start : start + size_bytes]
        # The callbacks are not Python code, which would swallow a KeyboardInterrupt.
        loan = _Loan(lent, self._spare.append)
        loan.block = block
        self._open_loans[_Loan(lent, self._open_loans.pop)] = loan
        return lent

    def _take_spare(self, size_bytes: int) -> Array | None:
        for _ in range(len(self._spare)):
            try:
                loan = self._spare.popleft()
            except IndexError:
                break
            block = loan.block
            if size_bytes <= len(block) <= 2 * size_bytes:
                return block
            # One that is a little too small is dropped, since the larger one that is made now serves its batches too.
            if not size_bytes // 2 < len(block) < size_bytes:
                self._spare.append(loan)
        return None
