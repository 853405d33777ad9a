"""The bar that a trainer shows in a terminal or a notebook while the daemon compiles its graphs."""

import contextlib
import os
import sys
import threading
import time
import warnings
from typing import Any

from graphfeed._connection import Message

_QUIET_S = 1.0  # A start that is quicker shows nothing.
# Launchers set these. A loader of one rank, as for validation, may be made by every process of a job.
_PROCESS_RANKS = ("RANK", "LOCAL_RANK", "SLURM_PROCID", "OMPI_COMM_WORLD_RANK", "PMI_RANK")
_WITH_SHARE = "{desc} {percentage:3.0f}%|{bar}| {elapsed}"
_WITHOUT_SHARE = "{desc} {elapsed}"
_BAR_COLUMNS = 22  # For the share, a short bar and the time.
_MAX_NAME_CHARS = 24


class CompileBar:
    """For one wait. Nothing is left of it after `close`."""

    def __init__(self, rank: int) -> None:
        self._rank = rank
        self._began_at = time.monotonic()
        self._bar: Any = None

    def show(self, progress: Message) -> None:
        """Takes the `progress` of a `waiting` message."""
        if time.monotonic() - self._began_at < _QUIET_S or not self._is_watched():
            return
        # A terminal that has gone away must not look like a lost daemon, or end the training.
        with contextlib.suppress(OSError, ValueError, ImportError):
            if self._bar is None:
                self._bar = _new_bar()
            bar, percent = self._bar, progress.get("percent")
            name = _shortened(_printable(progress["graph"].rstrip("/").rpartition("/")[2]), _MAX_NAME_CHARS)
            label = f"graphfeed: {name}: "
            activity = _printable(progress["activity"])
            if not _is_notebook():
                # A line that wraps cannot be drawn over.
                bar.ncols = _terminal_columns() - 1
                activity = _shortened(activity, max(bar.ncols - _BAR_COLUMNS - len(label), 8))
            bar.n, bar.bar_format = percent or 0, _WITHOUT_SHARE if percent is None else _WITH_SHARE
            bar.set_description_str(label + activity)

    def close(self) -> None:
        bar, self._bar = self._bar, None
        if bar is not None:
            bar.n = bar.total  # A notebook would keep an unfinished bar, in red.
            with contextlib.suppress(OSError, ValueError):
                bar.close()

    def _is_watched(self) -> bool:
        if self._rank != 0 or any(os.environ.get(name, "").strip() not in ("", "0", "-1") for name in _PROCESS_RANKS):
            return False
        try:
            return _is_notebook() or sys.stderr.isatty()
        except (AttributeError, ValueError):  # There is no standard error, or it is closed.
            return False


def _is_notebook() -> bool:
    return any(kind.__module__.startswith("ipykernel.") for kind in type(sys.stderr).__mro__)


def _terminal_columns() -> int:
    """Some terminals, as in containers, state no size."""
    with contextlib.suppress(OSError, ValueError, AttributeError):
        return os.get_terminal_size(sys.stderr.fileno()).columns or 80
    return 80


def _new_bar() -> Any:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # In a notebook without ipywidgets it warns, and draws with text.
        from tqdm.auto import tqdm

    class Bar(tqdm):  # type: ignore[misc]
        monitor_interval = 0  # Its thread would outlive the bar, and trainers fork.

    # Its own lock is one of multiprocessing's, after which the trainer could not call `set_start_method`.
    Bar.set_lock(threading.RLock())
    size = {} if _is_notebook() else {"ncols": _terminal_columns() - 1, "nrows": 24}
    return Bar(total=100, leave=False, file=sys.stderr, bar_format=_WITHOUT_SHARE, **size)


def _printable(text: str) -> str:
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def _shortened(text: str, max_chars: int) -> str:
    """It keeps the end, which tells names and activities apart."""
    return text if len(text) <= max_chars else "..." + text[3 - max_chars :]
