"""Frees the pages that no array points into, in the slots that outlive their connection.

The daemon counts a slot only while its connection lasts. So from then on a kept array must cost little more than a
copy of it would. The pages are freed in place: moving them to private memory could lose another thread's writes.
"""

import mmap
import os
import weakref

from graphfeed import _fork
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
        unused, unused_from = [], 0
        for address, size_bytes in [*extents, (self._address + self._size_bytes, 0)]:
            start = address - self._address
            if pages := range(unused_from + -unused_from % mmap.PAGESIZE, start - start % mmap.PAGESIZE):
                unused.append(pages)
            unused_from = max(unused_from, start + size_bytes)
        _fork.leave_out(self._address, unused)
        for pages in unused:
            # If the kernel refuses, they only stay in use.
            libc.madvise(self._address + pages.start, len(pages), mmap.MADV_REMOVE)

    def _live_parts(self) -> list[Array]:
        # In another thread, a frame may make a new part and go while the first pass is under way.
        found = [reference() for _ in range(2) for reference in self._parts.copy()]
        return list({id(part): part for part in found if part is not None}.values())
