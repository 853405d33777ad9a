"""What is measured. Each suite starts its own processes, and gives rows of the results."""

import statistics
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import numpy as np
from disk import disk
from graphs import FEATURES as FEATURE_COUNT
from lab import CORES, Lab
from libraries import DGL, GRAPHBOLT, GRAPHFEED, PYG, PYG_MAIN_GATHERS, RELEASE, TO_PYG
from processes import Process
from races import Race, Row, Side, run_races
from training import training
from workload import Workload

STRUCTURE, FEATURES = Workload(), Workload(features="float32")
ROW_BYTES = 4 * FEATURE_COUNT + 8  # a node's features and label
GIB = 1 << 30


def _against(name: str, workload: Workload, target: float, *libraries: str) -> Race:
    return Race(name, Side(workload), Side(workload, libraries), target)


def _figure(name: str, value: float, unit: str, at_most: float | None = None) -> Row:
    return {"name": name, "value": value, "unit": unit, "at_most": at_most}


def subgraph(lab: Lab) -> Iterator[Row]:
    int8 = Side(Workload(features="int8"))
    yield from run_races(
        lab,
        _against("Subgraph, structure only", STRUCTURE, 20, PYG),
        _against("Subgraph, with features", FEATURES, 7, PYG, PYG_MAIN_GATHERS),
        _against("Subgraph, structure only, over the last release", STRUCTURE, 1.25, RELEASE),
        _against("Subgraph, with features, over the last release", FEATURES, 1.1, RELEASE),
        Race("int8 arrays over the last release's float32", int8, Side(FEATURES, (RELEASE,)), 1.8),
    )


def blocks(lab: Lab) -> Iterator[Row]:
    structure, features = replace(STRUCTURE, layout="blocks"), replace(FEATURES, layout="blocks")
    yield from run_races(
        lab,
        _against("Blocks, structure only", structure, 6, DGL, GRAPHBOLT),
        _against("Blocks, with features", features, 3, DGL, GRAPHBOLT),
        _against("Blocks, structure only, over the last release", structure, 1.25, RELEASE),
        _against("Blocks, with features, over the last release", features, 1.1, RELEASE),
    )


def small(lab: Lab) -> Iterator[Row]:
    workload = Workload(batch_size=32, fanouts=(5, 5))
    yield from run_races(
        lab,
        _against("Small batches", workload, 5, PYG),
        Race("Small batches through `to_pyg()`", Side(workload, (TO_PYG,)), Side(workload, (PYG,)), 3.5),
    )
    with lab.serve([workload]) as daemon, lab.trainer("pyg") as trainer:
        for library, what, limit in ((GRAPHFEED, "as arrays", 150), (TO_PYG, "through `to_pyg()`", None)):
            trainer.open(library, workload, daemon.socket)
            seconds = trainer.call("time_ready_batches", batches=round(100 * lab.seconds) + 1)
            trainer.call("close")
            yield _figure(f"The client's time for a small batch that is ready, {what}", 1e6 * seconds, "µs", limit)


def samplers(lab: Lab) -> Iterator[Row]:
    timed = Workload(graph="timed", fanouts=(15, 10))
    yield from run_races(
        lab,
        _against("Weighted", replace(timed, sampler="weighted"), 4, PYG),
        _against("Temporal", replace(timed, temporal=True), 12, PYG),
        _against("Typed links", replace(timed, graph="typed", task="link"), 12, PYG),
    )


def relational(lab: Lab) -> Iterator[Row]:
    workload = Workload(graph="relational", batch_size=512, fanouts=(128, 64), temporal=True)
    yield from run_races(lab, _against("Relational", workload, 8, PYG))


def scaling(lab: Lab) -> Iterator[Row]:
    float16, _, _, _, sources = rows = run_races(
        lab,
        Race("float16 over float32", Side(Workload(features="float16")), Side(FEATURES), 1.4),
        Race("bfloat16 over float32", Side(Workload(features="bfloat16")), Side(FEATURES), 1.4),
        Race("2 threads over 1, with features", Side(FEATURES, threads=2), Side(FEATURES, threads=1), 1.8),
        Race("2 threads over 1, structure only", Side(STRUCTURE, threads=2), Side(STRUCTURE, threads=1), 1.8),
        Race("100 sources over 1, in edges", Side(Workload(sources=100)), Side(STRUCTURE), 0.9, "edges"),
    )
    yield from rows
    gathering, bare = float16["baseline"], sources["baseline"]
    batch_bytes = round(gathering["nodes"] * ROW_BYTES)
    added_seconds = 1 / gathering["batches_per_s"] - 1 / bare["batches_per_s"]
    yield _figure("Gathering float32 features", batch_bytes / added_seconds / 1e9, "GB/s")
    yield _figure("A plain copy on the same cores", _copied_bytes_per_s(batch_bytes) / 1e9, "GB/s")


def _copied_bytes_per_s(size_bytes: int) -> float:
    """Each core copies a block of its own, as each gathers a batch of its own. numpy lets go of the GIL for it."""
    sources, targets = ([np.ones(size_bytes, np.uint8) for _ in range(CORES)] for _ in range(2))
    durations = []
    with ThreadPoolExecutor(CORES) as threads:
        for _ in range(25):
            start = time.perf_counter()
            list(threads.map(np.copyto, targets, sources))
            durations.append(time.perf_counter() - start)
    return CORES * size_bytes / statistics.median(durations)


def labor(lab: Lab) -> Iterator[Row]:
    for layout in ("subgraph", "blocks"):
        workloads = [Workload(layout=layout, sampler=sampler) for sampler in ("uniform", "labor")]
        nodes = []
        with lab.serve(workloads) as daemon, lab.trainer() as trainer:
            for workload in workloads:
                trainer.open(GRAPHFEED, workload, daemon.socket)
                nodes.append(trainer.call("take", batches=20)["nodes"])
                trainer.call("close")
        saving = 1 - nodes[1] / nodes[0]
        yield _figure(f"Nodes that `labor` saves over `uniform`, with `layout: {layout}`", 100 * saving, "%")


def restart(lab: Lab) -> Iterator[Row]:
    durations = []
    with lab.trainer() as trainer:
        for _ in range(1 + lab.repeats):
            start = time.perf_counter()
            with lab.serve([FEATURES]) as daemon:
                trainer.open(GRAPHFEED, FEATURES, daemon.socket)
                durations.append(time.perf_counter() - start)
                trainer.call("close")
    # The first start is no restart, and includes the trainer's imports.
    yield _figure("From a warm restart to the first batch with features", statistics.median(durations[1:]), "s", 2)


def idle(lab: Lab) -> Iterator[Row]:
    with lab.serve([STRUCTURE]) as daemon, lab.trainer() as trainer:
        trainer.open(GRAPHFEED, STRUCTURE, daemon.socket)
        time.sleep(lab.seconds / 5)  # for prefetching to end
        before = daemon.cpu_seconds()
        time.sleep(lab.seconds)
        share = (daemon.cpu_seconds() - before) / lab.seconds
    yield _figure("The daemon's use of a core while its trainer is busy elsewhere", 100 * share, "%")


def memory(lab: Lab) -> Iterator[Row]:
    workload = replace(FEATURES, graph="quarter")

    def total_gib(library: str, place: Path, *others: Process) -> float:
        with ExitStack() as stack, ThreadPoolExecutor(4) as threads:
            trainers = [stack.enter_context(lab.trainer("pyg")) for _ in range(4)]
            list(threads.map(lambda trainer: trainer.open(library, workload, place), trainers))
            list(threads.map(lambda trainer: trainer.call("take", batches=8), trainers))
            return sum(process.pss_bytes() for process in [*trainers, *others]) / GIB

    with lab.serve([workload]) as daemon:
        yield _figure("Memory of 4 trainers and the daemon", total_gib(TO_PYG, daemon.socket, daemon), "GiB")
    yield _figure("Memory of 4 PyG trainers", total_gib(PYG, lab.graphs.arrays(workload.graph)), "GiB")


SUITES = {
    suite.__name__: suite
    for suite in (training, subgraph, blocks, small, samplers, relational, scaling, labor, restart, idle, memory, disk)
}
