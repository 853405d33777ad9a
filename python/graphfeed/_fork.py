"""Gives a forked child its own copy of each batch that it inherits.

The daemon reuses a slot once the parent lets go of it, and knows nothing of children. So the parent copies its batches
to private memory just before a fork, and the child moves each copy to the slot's address, where all its arrays point.
No slot is held for a child. `subprocess` runs no fork hooks unless it has a `preexec_fn`, so it copies nothing.
"""

import ctypes
import mmap
import os
import threading
import warnings
import weakref

from graphfeed._frame import Array
from graphfeed._libc import MAP_FAILED, MREMAP_FIXED, MREMAP_MAYMOVE, PROT_NONE, libc


class _Copy:
    """Private memory for one batch. It lasts as long as the batch, so that many children share its pages."""

    def __init__(self, data: Array) -> None:
        self.of = weakref.ref(data)
        self._size_bytes = len(data)
        protection, flags = mmap.PROT_READ | mmap.PROT_WRITE, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS
        self._address = libc.mmap(None, self._size_bytes, protection, flags, -1, 0)
        if self._address == MAP_FAILED:
            raise MemoryError(os.strerror(ctypes.get_errno()))
        self._free = weakref.finalize(data, libc.munmap, self._address, self._size_bytes)
        self._free.atexit = False

    def update(self, slot_address: int) -> None:
        start = 0
        for unused in [*_unused.get(slot_address, []), range(self._size_bytes, self._size_bytes)]:
            size_bytes = min(unused.start, self._size_bytes) - start
            # The trainer may have changed the batch since the last fork. A needless write would unshare the pages.
            if size_bytes > 0 and libc.memcmp(self._address + start, slot_address + start, size_bytes):
                ctypes.memmove(self._address + start, slot_address + start, size_bytes)
            start = unused.stop

    def free(self, pages: range) -> None:
        if self._free.alive and pages.start < self._size_bytes:
            libc.madvise(
                self._address + pages.start, min(len(pages), self._size_bytes - pages.start), mmap.MADV_DONTNEED
            )

    def move_to(self, slot_address: int) -> bool:
        self._free.detach()
        size_bytes, flags = self._size_bytes, MREMAP_MAYMOVE | MREMAP_FIXED
        return bool(libc.mremap(self._address, size_bytes, size_bytes, flags, slot_address) != MAP_FAILED)


# All by the slot's address.
_batches: dict[int, weakref.ref[Array]] = {}
_copies: dict[int, _Copy] = {}
_unused: dict[int, list[range]] = {}
_up_to_date: dict[int, _Copy] = {}  # for the fork that is under way

_fork_lock = threading.RLock()
_is_forking = False


def watch(slot_address: int, data: Array) -> None:
    """Notes the array that all views of a slot's batch are based on."""
    _batches[slot_address] = weakref.ref(data)
    if _is_forking:
        # Another thread may have made its copies already, so this batch must not reach the trainer before that fork.
        with _fork_lock:
            pass


def leave_out(slot_address: int, unused: list[range]) -> None:
    """Notes the pages, as ascending offsets, that no array will point into again. The caller holds the batch."""
    _unused[slot_address] = unused
    if copy := _copies.get(slot_address):
        for pages in unused:
            copy.free(pages)


def forget(slot_address: int) -> None:
    _unused.pop(slot_address, None)
    _batches.pop(slot_address, None)
    _copies.pop(slot_address, None)


def _live_batches() -> dict[int, Array]:
    return {address: data for address, batch in _batches.copy().items() if (data := batch()) is not None}


def _before_fork() -> None:
    global _is_forking
    _fork_lock.acquire()
    _is_forking = True
    try:
        for address, data in _live_batches().items():
            if address not in _copies or _copies[address].of() is not data:
                _copies[address] = _Copy(data)
            _copies[address].update(address)
            _up_to_date[address] = _copies[address]
    except MemoryError as error:
        warnings.warn(
            f"graphfeed: cannot copy the batches for a forked child ({error}), so reading them there will crash it; "
            "keep fewer batches, or start the child with `spawn`",
            stacklevel=1,
        )


def _after_fork_in_parent() -> None:
    global _is_forking
    _up_to_date.clear()
    _is_forking = False
    _fork_lock.release()


def _after_fork_in_child() -> None:
    global _fork_lock, _is_forking
    _fork_lock, _is_forking = threading.RLock(), False
    for address, data in _live_batches().items():
        if address not in _up_to_date or not _up_to_date[address].move_to(address):
            # A crash is better than another step's values.
            libc.mprotect(address, len(data), PROT_NONE)
    # The batches are ordinary memory now, which a further fork copies by itself.
    for by_address in (_batches, _copies, _unused, _up_to_date):
        by_address.clear()


os.register_at_fork(before=_before_fork, after_in_parent=_after_fork_in_parent, after_in_child=_after_fork_in_child)
