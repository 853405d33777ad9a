"""How the rates of two loaders are compared."""

import statistics
from contextlib import ExitStack
from typing import Any, NamedTuple

from lab import CORES, Lab
from processes import Trainer
from workload import Workload

ENVIRONMENTS = {"graphfeed": None, "PyG": "pyg", "DGL": "dgl", "GraphBolt": "dgl"}
PEER_WORKERS = sorted({0, CORES // 2, CORES} - {1})  # One worker is no faster than none, when nothing trains.
WARM_UP_SHARE, TRIAL_SHARE = 0.1, 0.4  # of a measurement's length
FEWEST_SEEDS = 8192  # in a measurement
SIZE_TOLERANCE = 0.01

# With these, malloc reuses freed memory and puts it on huge pages. That can double a peer's speed.
FASTEST_ALLOCATOR = {
    "MALLOC_MMAP_MAX_": "0",
    "MALLOC_TRIM_THRESHOLD_": str(16 << 30),
    "GLIBC_TUNABLES": "glibc.malloc.hugetlb=1",
}

Row = dict[str, Any]  # of the results
Window = dict[str, float]  # the seconds, batches, nodes and edges of one measurement


class Side(NamedTuple):
    """A workload, and the libraries of which the fastest will run it."""

    workload: Workload
    libraries: tuple[str, ...] = ("graphfeed",)
    threads: int = CORES  # graphfeed's


class Setting(NamedTuple):
    library: str
    workers: int  # a peer's processes, or graphfeed's threads

    def __str__(self) -> str:
        unit = "thread" if self.library == "graphfeed" else "worker"
        return f"{self.library}, {self.workers} {unit}{'' if self.workers == 1 else 's'}"


class Race(NamedTuple):
    """`ours` should deliver at least `target` times as many batches or edges a second as `baseline`."""

    name: str
    ours: Side
    baseline: Side
    target: float
    counting: str = "batches"


def run_races(lab: Lab, *races: Race) -> list[Row]:
    """Measures all sides in turn, round after round, so that a slow minute of the machine is spread over them."""
    sides = list(dict.fromkeys(side for race in races for side in (race.baseline, race.ours)))
    windows: dict[Side, list[Window]] = {side: [] for side in sides}
    with ExitStack() as stack:
        track = _Track(lab, sides, stack)
        best = {side: track.best_setting(side) for side in sides}
        for number in range(1, lab.repeats + 1):
            for side in sides:
                windows[side].append(track.measure(side.workload, best[side], lab.seconds, f"round {number}"))
    summaries = {side: _summary(best[side], windows[side]) for side in sides}
    return [_row(race, summaries[race.ours], summaries[race.baseline]) for race in races]


class _Track:
    """The processes stay up, so that a peer loads its graph once. Only one loader is open at a time."""

    def __init__(self, lab: Lab, sides: list[Side], stack: ExitStack) -> None:
        self._lab = lab
        ours = [side for side in sides if "graphfeed" in side.libraries]
        workloads = [side.workload for side in ours]
        self._daemons = {
            threads: stack.enter_context(lab.serve(workloads, threads)) for threads in {side.threads for side in ours}
        }
        self._trainers: dict[str | None, Trainer] = {
            environment: stack.enter_context(lab.trainer(environment, FASTEST_ALLOCATOR if environment else None))
            for environment in {_environment(library) for side in sides for library in side.libraries}
        }
        # No graph may still be compiling while something is timed.
        for side in ours:
            self._trainers[None].open("graphfeed", side.workload, self._daemons[side.threads].socket)
            self._trainers[None].call("close")

    def best_setting(self, side: Side) -> Setting:
        if "graphfeed" in side.libraries:
            return Setting("graphfeed", side.threads)
        settings = [Setting(library, workers) for library in side.libraries for workers in PEER_WORKERS]
        seconds = TRIAL_SHARE * self._lab.seconds
        return max(settings, key=lambda setting: _rate(self.measure(side.workload, setting, seconds, "trial")))

    def measure(self, workload: Workload, setting: Setting, seconds: float, purpose: str) -> Window:
        library, workers = setting
        trainer = self._trainers[_environment(library)]
        place = self._daemons[workers].socket if library == "graphfeed" else self._lab.graphs.arrays(workload.graph)
        trainer.open(library, workload, place, workers)
        # More batches than any of the loaders prefetches, and than graphfeed has slots to create.
        trainer.call("take", seconds=WARM_UP_SHARE * self._lab.seconds, batches=3 * workers + 2)
        batches = FEWEST_SEEDS // workload.batch_size
        window = trainer.call("take", seconds=seconds, batches=batches, in_rounds_of=max(workers, 1))
        trainer.call("close")
        print(f"{purpose:8} {workload.stream_name:48} {_rate(window):9.1f} batches/s  {setting}", flush=True)
        return window


def _environment(library: str) -> str | None:
    """An option may follow the library's name, after a comma."""
    return ENVIRONMENTS[library.partition(",")[0]]


def _rate(window: Window, counting: str = "batches") -> float:
    return window[counting] / window["seconds"]


def _summary(setting: Setting, windows: list[Window]) -> dict[str, Any]:
    batches = sum(window["batches"] for window in windows)
    return {
        "library": setting.library.partition(",")[0],
        "setting": str(setting),
        "batches_per_s": statistics.median(_rate(window) for window in windows),
        "edges_per_s": statistics.median(_rate(window, "edges") for window in windows),
        "nodes": sum(window["nodes"] for window in windows) / batches,
        "edges": sum(window["edges"] for window in windows) / batches,
        "windows": windows,
    }


def _row(race: Race, ours: dict[str, Any], baseline: dict[str, Any]) -> Row:
    gap = max(abs(ours[size] / baseline[size] - 1) for size in ("nodes", "edges"))
    return {
        "name": race.name,
        "ratio": ours[f"{race.counting}_per_s"] / baseline[f"{race.counting}_per_s"],
        "target": race.target,
        # Counting edges is for sides whose batches are meant to differ.
        "is_fair": gap <= SIZE_TOLERANCE or race.counting == "edges",
        "ours": ours,
        "baseline": baseline,
    }
