"""The figures that are not a ratio of two rates."""

import statistics
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from lab import Lab
from processes import Trainer
from races import FEATURES, PYG, SMALL, STRUCTURE, Side
from workload import Workload

QUARTER = replace(FEATURES, graph="quarter")
TRAINERS = 4
GIB = 1 << 30


class Figure(NamedTuple):
    name: str
    value: float
    unit: str
    at_most: float | None = None


def client_time(lab: Lab) -> Iterator[Figure]:
    with lab.serve([SMALL]) as daemon, Trainer(Path(sys.executable)) as trainer:
        trainer.open("graphfeed", SMALL, daemon.socket)
        seconds = trainer.call("time_ready_batches", batches=round(200 * lab.seconds))
    yield Figure("The client's time for a small batch that is ready", 1e6 * seconds, "µs", at_most=150)


def labor_saving(lab: Lab) -> Iterator[Figure]:
    for layout in ("subgraph", "blocks"):
        workloads = [Workload(layout=layout, sampler=sampler) for sampler in ("uniform", "labor")]
        nodes = []
        with lab.serve(workloads) as daemon, Trainer(Path(sys.executable)) as trainer:
            for workload in workloads:
                trainer.open("graphfeed", workload, daemon.socket)
                nodes.append(trainer.call("take", batches=20)["nodes"])
                trainer.call("close")
        saving = 1 - nodes[1] / nodes[0]
        yield Figure(f"Nodes that `labor` saves over `uniform`, with `layout: {layout}`", 100 * saving, "%")


def warm_restart(lab: Lab) -> Iterator[Figure]:
    durations = []
    with Trainer(Path(sys.executable)) as trainer:
        for _ in range(1 + lab.repeats):
            start = time.perf_counter()
            with lab.serve([FEATURES]) as daemon:
                trainer.open("graphfeed", FEATURES, daemon.socket)
                durations.append(time.perf_counter() - start)
                trainer.call("close")
    # The first start is no restart, and includes the trainer's imports.
    yield Figure("From a warm restart to the first batch with features", statistics.median(durations[1:]), "s", 2)


def idle_cpu(lab: Lab) -> Iterator[Figure]:
    with lab.serve([STRUCTURE]) as daemon, Trainer(Path(sys.executable)) as trainer:
        trainer.open("graphfeed", STRUCTURE, daemon.socket)
        time.sleep(lab.seconds / 5)  # for prefetching to end
        before = daemon.cpu_seconds()
        time.sleep(lab.seconds)
        share = (daemon.cpu_seconds() - before) / lab.seconds
    yield Figure("The daemon's use of a core while its trainer is busy elsewhere", 100 * share, "%", at_most=1)


def memory(lab: Lab) -> Iterator[Figure]:
    with lab.serve([QUARTER]) as daemon, ExitStack() as stack:
        trainers = _busy_trainers(lab, stack, "graphfeed to_pyg", daemon.socket)
        ours = sum(process.pss_bytes() for process in [daemon, *trainers])
    yield Figure(f"Memory of {TRAINERS} trainers and the daemon", ours / GIB, "GiB")
    with ExitStack() as stack:
        theirs = sum(trainer.pss_bytes() for trainer in _busy_trainers(lab, stack, "PyG", lab.graphs.arrays("quarter")))
    yield Figure(f"Memory of {TRAINERS} PyG trainers", theirs / GIB, "GiB")


def _busy_trainers(lab: Lab, stack: ExitStack, library: str, place: Path) -> list[Trainer]:
    """PyG is at its most frugal here: no workers, and the default allocator."""

    def train(trainer: Trainer) -> None:
        trainer.open(library, QUARTER, place)
        trainer.call("take", batches=5)

    trainers = [stack.enter_context(Trainer(lab.pythons["pyg"])) for _ in range(TRAINERS)]
    with ThreadPoolExecutor(TRAINERS) as threads:
        list(threads.map(train, trainers))
    return trainers


class Probe(NamedTuple):
    measure: Callable[[Lab], Iterator[Figure]]
    side: Side  # the graph and the libraries that it needs


PROBES = {
    "small": Probe(client_time, Side(SMALL)),
    "labor": Probe(labor_saving, Side(STRUCTURE)),
    "restart": Probe(warm_restart, Side(FEATURES)),
    "idle": Probe(idle_cpu, Side(STRUCTURE)),
    "memory": Probe(memory, Side(QUARTER, PYG)),
}
