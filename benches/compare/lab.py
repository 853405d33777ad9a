"""Where a run finds its programs and graphs, and how long it measures."""

import json
import os
import tempfile
from dataclasses import dataclass
from pathlib import Path

from graphs import Graphs
from processes import Daemon
from workload import Workload

CORES = len(os.sched_getaffinity(0))


@dataclass(frozen=True)
class Lab:
    binary: Path
    pythons: dict[str, Path]  # by environment: "pyg", "dgl"
    graphs: Graphs
    cache: Path
    scratch: Path
    seconds: float
    repeats: int

    def serve(self, workloads: list[Workload], threads: int = CORES) -> Daemon:
        """A new daemon with a stream for each workload."""
        home = Path(tempfile.mkdtemp(dir=self.scratch))
        streams = home / "streams"
        streams.mkdir()
        for workload in workloads:
            keys = workload.stream_keys(self.graphs.tables(workload.graph))
            (streams / f"{workload.stream_name}.yaml").write_text(json.dumps(keys))
        return Daemon(self.binary, streams, self.cache, home, threads)
