"""A trainer that only takes batches. It reads requests from standard input, and answers each with a line of JSON.

The same code times every library.
"""

import gc
import json
import multiprocessing
import os
import statistics
import sys
import time
from importlib import metadata
from itertools import islice
from pathlib import Path
from typing import Any

from loaders import LOADERS
from workload import Workload

READY_AFTER_S = 0.002


class Trainer:
    def open(self, library: str, workload: dict[str, Any], place: str, workers: int) -> None:
        self._batches = LOADERS[library](
            Workload(**workload | {"fanouts": tuple(workload["fanouts"])}), Path(place), workers
        )
        next(self._batches)

    def close(self) -> None:
        # A loader that is collected waits 5 s for each of its workers that still runs.
        for worker in multiprocessing.active_children():
            worker.terminate()
            worker.join()
        del self._batches
        gc.collect()

    def take(self, batches: int, seconds: float = 0.0, in_rounds_of: int = 1) -> dict[str, float]:
        """Takes batches until both minimums are met. Workers deliver in bursts, so it ends on a whole round."""
        count = nodes = edges = 0
        start = now = time.perf_counter()
        while now - start < seconds or count < batches:
            for batch_nodes, batch_edges in islice(self._batches, in_rounds_of):
                count, nodes, edges = count + 1, nodes + batch_nodes, edges + batch_edges
            now = time.perf_counter()
        return {"batches": count, "seconds": now - start, "nodes": nodes, "edges": edges}

    def time_ready_batches(self, batches: int) -> float:
        """The median seconds to take a batch that the daemon has had time to prepare."""
        durations = []
        for _ in range(batches):
            ready_at = time.perf_counter() + READY_AFTER_S
            while (start := time.perf_counter()) < ready_at:
                pass  # A trainer computes between batches. Asleep, it would also time the core's waking.
            next(self._batches)
            durations.append(time.perf_counter() - start)
        return statistics.median(durations)

    def versions(self, packages: list[str]) -> dict[str, str]:
        return {package: metadata.version(package) for package in packages}


def main() -> None:
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # Whatever the libraries print must stay out of the answers.
    trainer = Trainer()
    for line in sys.stdin:
        method, arguments = json.loads(line)
        print(json.dumps(getattr(trainer, method)(**arguments)), file=answers, flush=True)


if __name__ == "__main__":
    main()
