"""Puts a new folder in the place of a local one, so that a writer may be killed at any moment.

Each writer has a hidden workspace beside the folder, and holds a lock in it. The next writer clears away those whose
lock is free.
"""

import ctypes
import errno
import fcntl
import hashlib
import os
import re
import shutil
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from graphfeed._libc import AT_FDCWD, RENAME_EXCHANGE, libc

_CANNOT_EXCHANGE = (errno.EINVAL, errno.ENOSYS, errno.EOPNOTSUPP, errno.EPERM)
# Where the file system has no locks, only its age tells that a workspace is abandoned.
_ABANDONED_AFTER_S = 24 * 3600
_WORKSPACE_ATTEMPTS = 100


@contextmanager
def replacing(folder: Path) -> Iterator[Path]:
    """A path for the caller to make a folder at, which takes the place of `folder` if all goes well."""
    workspace, lock = _new_workspace(folder)
    with lock:
        try:
            yield workspace / "new"
            # A folder that its user has closed to others stays so.
            with suppress(FileNotFoundError):
                shutil.copymode(folder, workspace / "new")
            _swap_in(workspace, folder)
        finally:
            _clear(workspace, folder)


def clear_abandoned(folder: Path) -> None:
    """Removes what killed writers left beside `folder`."""
    pattern = re.compile(re.escape(_workspace_prefix(folder)) + "[0-9a-f]{32}")
    with suppress(OSError):
        for workspace in [entry for entry in folder.parent.iterdir() if pattern.fullmatch(entry.name)]:
            # It may be another user's, or be going already.
            with suppress(OSError), (workspace / "lock").open("ab") as lock:
                if _take_lock(lock) or time.time() - os.fstat(lock.fileno()).st_mtime > _ABANDONED_AFTER_S:
                    _clear(workspace, folder)


def _workspace_prefix(folder: Path) -> str:
    # A name may have 255 bytes.
    name = os.fsencode(folder.name)
    return f".{folder.name if len(name) <= 200 else hashlib.sha256(name).hexdigest()}.write_graph-"


def _unused_path(folder: Path) -> Path:
    return folder.with_name(_workspace_prefix(folder) + uuid.uuid4().hex)


def _take_lock(file: BinaryIO) -> bool:
    """False if the file system has no locks. Raises BlockingIOError if another writer holds it."""
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        raise
    except OSError:
        return False
    return True


def _new_workspace(folder: Path) -> tuple[Path, BinaryIO]:
    # Until it is locked it looks abandoned, so a writer that starts at the same moment may clear it away.
    for _ in range(_WORKSPACE_ATTEMPTS):
        workspace = _unused_path(folder)
        workspace.mkdir(parents=True)
        with suppress(FileNotFoundError):
            lock = (workspace / "lock").open("ab")
            with suppress(BlockingIOError):
                _take_lock(lock)
                if workspace.exists():
                    return workspace, lock
            lock.close()
    raise OSError(f"other writers of {folder} keep removing this one's draft; write it from one process")


def _swap_in(workspace: Path, folder: Path) -> None:
    new = workspace / "new"
    try:
        new.rename(folder)
    except OSError as error:
        if error.errno not in (errno.ENOTEMPTY, errno.EEXIST):
            raise
        if not _exchange(new, folder):
            # Between these two there is no graph. If the second never comes, `_clear` puts the old one back.
            folder.rename(workspace / "old")
            new.rename(folder)


def _exchange(left: Path, right: Path) -> bool:
    """Swaps two folders in one step. False where that cannot be done, as on NFS."""
    if not hasattr(libc, "renameat2"):
        return False
    if libc.renameat2(AT_FDCWD, bytes(left), AT_FDCWD, bytes(right), RENAME_EXCHANGE) == 0:
        return True
    if (number := ctypes.get_errno()) in _CANNOT_EXCHANGE:
        return False
    raise OSError(number, os.strerror(number), str(right))


def _clear(workspace: Path, folder: Path) -> None:
    if (workspace / "old").exists() and not folder.exists():
        (workspace / "old").rename(folder)
    # Half a graph must never be put in place: neither `old` by the next writer, nor `new` by one on another host, if
    # locks do not reach that far. So both lose their paths before they lose a file.
    with suppress(FileNotFoundError):
        (workspace / "old").rename(workspace / "replaced")
    with suppress(FileNotFoundError):
        shutil.rmtree(workspace.rename(_unused_path(folder)), ignore_errors=True)
