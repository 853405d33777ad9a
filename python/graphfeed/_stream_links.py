"""The `*.link` files by which a private daemon learns of its streams. It keeps the graphs of each one open."""

import os
import re
import threading
from collections import Counter, deque
from pathlib import Path

_MAX_IDLE = 4  # These spare a job that makes a new loader for each epoch the wait for its file.


class StreamLinks:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._lock = threading.Lock()
        self._names: dict[str, str] = {}
        self._loader_counts: Counter[str] = Counter()  # of the streams that have a link, the latest used last
        self._released: deque[str] = deque()

    def acquire(self, location: str) -> str:
        """Has the daemon serve a stream file until `release`, and returns the stream's name."""
        with self._lock:
            if location not in self._names:
                # The daemon refuses a URL with a password or a signature, and its error has this name.
                stem = Path(re.sub(r"://.*@|\?.*", "/", location) if "://" in location else location).stem
                name = re.sub(r"[^\w-]", "_", stem, flags=re.ASCII)[:100].lstrip("_") or "stream"
                while name in self._names.values():
                    name += f"-{len(self._names)}"
                self._names[location] = name
            name = self._names[location]
            if name not in self._loader_counts:
                draft = self._folder / ".draft"
                draft.write_bytes(os.fsencode(location))
                draft.rename(self._folder / f"{name}.link")
            self._loader_counts[name] = self._loader_counts.pop(name, 0) + 1
            self._remove_idle()
            return name

    def release(self, name: str) -> None:
        """It takes no lock and touches no file, since the garbage collector or a forked child may call it."""
        self._released.append(name)

    def _remove_idle(self) -> None:
        while self._released:
            self._loader_counts[self._released.popleft()] -= 1
        for name in [name for name, count in self._loader_counts.items() if count == 0][:-_MAX_IDLE]:
            (self._folder / f"{name}.link").unlink(missing_ok=True)
            del self._loader_counts[name]
