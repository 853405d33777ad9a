"""Maps the files that the daemon passes.

Python's own `mmap` keeps a descriptor open for each mapping, so a trainer that keeps a thousand batches would run out.
"""

import ctypes
import mmap
import os
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np

from graphfeed import _fork
from graphfeed._errors import LimitError
from graphfeed._frame import Array
from graphfeed._libc import MAP_FAILED, MAP_FIXED, PROT_NONE, libc

_BYTE = np.dtype(np.uint8)
_HUGE_PAGE_BYTES = 2 << 20


class Mapping:
    """A whole file, mapped shared until this object and all its views are gone. Closes `descriptor`."""

    def __init__(self, descriptor: int, writable: bool) -> None:
        try:
            status = os.fstat(descriptor)
            self.file_id = (status.st_dev, status.st_ino)
            self.size_bytes = status.st_size
            mapped_bytes = max(self.size_bytes, 1)  # The kernel refuses an empty mapping.
            protection = mmap.PROT_READ | (mmap.PROT_WRITE if writable else 0)
            # A slot's pages exist already, and mapping them at once spares the trainer a fault for each.
            flags = mmap.MAP_SHARED | (mmap.MAP_POPULATE if writable else 0)
            self.address: int = _map(descriptor, mapped_bytes, protection, flags)
        finally:
            os.close(descriptor)
        self._is_slot = writable
        self.before_unmap: list[Callable[[], object]] = []
        self._memory: Any = (ctypes.c_ubyte * self.size_bytes).from_address(self.address)
        # Not at exit: other exit handlers may still read a batch.
        weakref.finalize(self._memory, _unmap, self.address, mapped_bytes, self.before_unmap).atexit = False

    def view(self, size_bytes: int) -> Array:
        """A new array of the first bytes.

        numpy shortens a chain of views only as far as the last ndarray in it. So this very array is the base of every
        view that is taken from it, and a weak reference to it tells when they are all gone.
        """
        data: Array = np.ndarray((size_bytes,), _BYTE, self._memory)
        # A slot with `before_unmap` is page-locked by CUDA. The trainer has no view of it, and a child may not map it.
        if self._is_slot and not self.before_unmap:
            _fork.watch(self.address, data)
        return data


def _map(descriptor: int, size_bytes: int, protection: int, flags: int) -> int:
    """Maps a file at a multiple of the huge page size, without which its huge pages are mapped as small ones."""

    def checked(address: int) -> int:
        if address == MAP_FAILED:
            raise LimitError(f"cannot map {size_bytes} bytes: {os.strerror(ctypes.get_errno())}")
        return address

    if size_bytes < _HUGE_PAGE_BYTES:
        return checked(libc.mmap(None, size_bytes, protection, flags, descriptor, 0))
    paged_bytes = size_bytes + -size_bytes % mmap.PAGESIZE
    reserved_bytes = paged_bytes + _HUGE_PAGE_BYTES
    reserved = checked(libc.mmap(None, reserved_bytes, PROT_NONE, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS, -1, 0))
    lead_bytes = -reserved % _HUGE_PAGE_BYTES
    try:
        address = checked(libc.mmap(reserved + lead_bytes, size_bytes, protection, flags | MAP_FIXED, descriptor, 0))
    except LimitError:
        libc.munmap(reserved, reserved_bytes)
        raise
    if lead_bytes:
        libc.munmap(reserved, lead_bytes)
    libc.munmap(address + paged_bytes, _HUGE_PAGE_BYTES - lead_bytes)
    return address


def _unmap(address: int, size_bytes: int, before: list[Callable[[], object]]) -> None:
    for call in before:
        call()
    _fork.forget(address)
    libc.munmap(address, size_bytes)
