"""The graphs that this process has handed to its daemon. Loaders whose structures are equal share one."""

import hashlib
import json
import os
import shutil
import tempfile
import threading
import weakref
from pathlib import Path
from typing import Any

from graphfeed._loader import Loader
from graphfeed._private_daemon import PrivateDaemon
from graphfeed.pyg._tables import Tables

_MOST_LOADERS = 8  # for each graph


class ServedGraph:
    """Its files go when it does."""

    def __init__(self, daemon: PrivateDaemon, tables: Tables) -> None:
        self._daemon = daemon
        self._folder = Path(tempfile.mkdtemp(prefix="graph-", dir=daemon.folder))
        self._stream_files: dict[str, Path] = {}
        self._loaders: dict[str, Loader] = {}  # the latest used last
        self._lock = threading.Lock()
        weakref.finalize(self, _remove, os.getpid(), self._folder, self._stream_files).atexit = False
        tables.write(self._folder)

    def add_stream(self, seed_type: str, keys: dict[str, Any]) -> str:
        """Has the daemon serve the graph with these keys, and returns the stream's name. It waits for no compile."""
        source = {"path": str(self._folder), "type": seed_type, "seeds": False}
        text = json.dumps(keys | {"sources": [source], "names": ["graph"]})
        name = hashlib.sha256(text.encode()).hexdigest()[:32]
        with self._lock:
            if name not in self._stream_files:
                draft = self._folder.with_suffix(".draft")
                draft.write_text(text)
                self._stream_files[name] = draft.rename(self._daemon.folder / "streams" / f"{name}.yaml")
        return name

    def loader(self, stream: str) -> Loader:
        """All who sample from a stream share one. It closes once it is neither among the latest nor in a loop."""
        with self._lock:
            # Which seeds are this rank's is for the DataLoader's sampler to say.
            place: dict[str, Any] = {"rank": 0, "world_size": 1, "local_world_size": 1}
            is_open = stream in self._loaders
            self._loaders[stream] = (
                self._loaders.pop(stream) if is_open else Loader(stream, socket=self._daemon, **place)
            )
            if len(self._loaders) > _MOST_LOADERS:
                del self._loaders[next(iter(self._loaders))]
            return self._loaders[stream]


def _remove(owner_pid: int, folder: Path, stream_files: dict[str, Path]) -> None:
    if os.getpid() == owner_pid:
        for file in stream_files.values():
            file.unlink(missing_ok=True)
        shutil.rmtree(folder, ignore_errors=True)


class _Graphs:
    def __init__(self) -> None:
        self._daemon = PrivateDaemon(leaves_nothing=True)
        self._lock = threading.Lock()
        self._by_digest: weakref.WeakValueDictionary[str, ServedGraph] = weakref.WeakValueDictionary()
        # It spares a script that makes its loader anew for each epoch a compile each time.
        self._latest: ServedGraph | None = None

    def serve(self, tables: Tables) -> ServedGraph:
        # The daemon removes the files if this process is killed, so it runs before any is written.
        self._daemon.revive()
        digest = tables.digest()
        with self._lock:
            if (graph := self._by_digest.get(digest)) is None:
                graph = self._by_digest[digest] = ServedGraph(self._daemon, tables)
            self._latest = graph
        return graph


_by_process: dict[int, _Graphs] = {}


def serve(tables: Tables) -> ServedGraph:
    pid = os.getpid()
    return (_by_process.get(pid) or _by_process.setdefault(pid, _Graphs())).serve(tables)
