"""Frees the pages that no array points into, in the slots that outlive their connection.

The daemon counts a slot only while its connection lasts. So from then on a kept array must cost little more than a
copy of it would. The pages are freed in place: moving them to private memory could lose another thread's writes.
"""

import mmap
import os
import weakref

from graphfeed._frame import Array, Parts
from graphfeed._libc import libc
from graphfeed._mapping import Mapping


class KeptSlot:
    """Lasts for as long as any of its frame's `parts`."""

    def __init__(self, slot: Mapping, parts: Parts) -> None:
        # Only the parts keep the slot mapped.
        self._address, self._size_bytes, self._parts = slot.address, slot.size_bytes, parts
        self._owner_pid = os.getpid()
        self._watched: dict[int, weakref.finalize[[], Array]] = {}
        _kept_slots.add(self)
        self.trim()

    def trim(self) -> None:
        # Holding the parts keeps these addresses from being unmapped and used for something else.
        parts = self._live_parts()
        if not parts or os.getpid() != self._owner_pid:
            return
        for part in parts:
            if (watch := self._watched.get(id(part))) is None or not watch.alive:
                watch = self._watched[id(part)] = weakref.finalize(part, self.trim)
                watch.atexit = False
        extents = sorted((part.__array_interface__["data"][0], part.nbytes) for part in parts if part.nbytes)
        unused_from = self._address
        for address, size_bytes in extents:
            _free_pages(unused_from, address)
            unused_from = max(unused_from, address + size_bytes)
        _free_pages(unused_from, self._address + self._size_bytes)

    def _live_parts(self) -> list[Array]:
        # In another thread, a frame may make a new part and go while the first pass is under way.
        found = [reference() for _ in range(2) for reference in self._parts.copy()]
        return list({id(part): part for part in found if part is not None}.values())


def _free_pages(start: int, end: int) -> None:
    """Those that lie wholly between the addresses. If the kernel refuses, they only stay in use."""
    start, end = start + -start % mmap.PAGESIZE, end - end % mmap.PAGESIZE
    if start < end:
        libc.madvise(start, end - start, mmap.MADV_REMOVE)


_kept_slots: weakref.WeakSet[KeptSlot] = weakref.WeakSet()


def _trim_all() -> None:
    # Copying a frame for a child has read all of it, which brings its freed pages back.
    for kept in list(_kept_slots):
        kept.trim()


os.register_at_fork(after_in_parent=_trim_all)
