"""The comparisons of two loaders' rates, and how they are measured."""

import statistics
import sys
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from lab import CORES, Lab
from processes import FASTEST_ALLOCATOR, Trainer
from workload import Workload

ENVIRONMENTS = {"PyG": "pyg", "DGL": "dgl", "GraphBolt": "dgl"}
PEER_WORKERS = sorted({0, CORES // 2, CORES} - {1})  # One worker is no faster than none, when nothing trains.
WARM_UP_SHARE, TRIAL_SHARE = 0.1, 0.4  # of a measurement's length
SIZE_TOLERANCE = 0.01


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


@dataclass(frozen=True)
class Race:
    """`ours` should deliver at least `target` times as many batches or edges a second as `baseline`."""

    suite: str
    name: str
    ours: Side
    baseline: Side
    target: float
    counting: str = "batches"


def _against(libraries: tuple[str, ...], suite: str, name: str, workload: Workload, target: float) -> Race:
    return Race(suite, name, Side(workload), Side(workload, libraries), target)


PYG, DGL = ("PyG",), ("DGL", "GraphBolt")
STRUCTURE, FEATURES, SMALL = Workload(), Workload(features="float32"), Workload(batch_size=32, fanouts=(5, 5))
TIMED = Workload(graph="timed", fanouts=(15, 10))
RACES = [
    _against(PYG, "subgraph", "Subgraph, structure only", STRUCTURE, 15),
    _against(PYG, "subgraph", "Subgraph, with features", FEATURES, 7),
    _against(DGL, "blocks", "Blocks, structure only", replace(STRUCTURE, layout="blocks"), 6),
    _against(DGL, "blocks", "Blocks, with features", replace(FEATURES, layout="blocks"), 3),
    _against(PYG, "small", "Small batches", SMALL, 5),
    _against(PYG, "samplers", "Weighted", replace(TIMED, sampler="weighted"), 4),
    _against(PYG, "samplers", "Temporal", replace(TIMED, temporal=True), 4),
    _against(PYG, "samplers", "Typed links", replace(TIMED, graph="typed", task="link"), 4),
    Race("dtypes", "float16 over float32", Side(Workload(features="float16")), Side(FEATURES), 1.4),
    Race("dtypes", "bfloat16 over float32", Side(Workload(features="bfloat16")), Side(FEATURES), 1.4),
    Race("threads", "2 threads over 1, structure only", Side(STRUCTURE, threads=2), Side(STRUCTURE, threads=1), 1.8),
    Race("threads", "2 threads over 1, with features", Side(FEATURES, threads=2), Side(FEATURES, threads=1), 1.8),
    Race("sources", "100 sources over 1, per edge", Side(Workload(sources=100)), Side(STRUCTURE), 1 / 1.2, "edges"),
]


def sides_of(races: list[Race]) -> list[Side]:
    """Each once, however many races share it."""
    return list(dict.fromkeys(side for race in races for side in (race.baseline, race.ours)))


def run_races(lab: Lab, races: list[Race]) -> list[dict[str, Any]]:
    """Measures all sides in turn, round after round, so that a slow minute of the machine is spread over them."""
    sides = sides_of(races)
    with ExitStack() as stack:
        track = _Track(lab, sides, stack)
        best = {side: track.best_setting(side) for side in sides}
        windows: dict[Side, list[dict[str, float]]] = {side: [] for side in sides}
        for number in range(1, lab.repeats + 1):
            for side in sides:
                windows[side].append(track.measure(side.workload, best[side], lab.seconds, f"round {number}"))
    summaries = {side: _summary(best[side], windows[side]) for side in sides}
    return [_result(race, summaries[race.ours], summaries[race.baseline]) for race in races]


class _Track:
    """All processes stay up for the whole run, and only one loader is open at a time."""

    def __init__(self, lab: Lab, sides: list[Side], stack: ExitStack) -> None:
        self._lab = lab
        self._trainers = {"graphfeed": stack.enter_context(Trainer(Path(sys.executable)))}
        for name, python in lab.pythons.items():
            trainer = stack.enter_context(Trainer(python, FASTEST_ALLOCATOR))
            self._trainers |= {library: trainer for library, home in ENVIRONMENTS.items() if home == name}
        ours = [side for side in sides if "graphfeed" in side.libraries]
        self._daemons = {
            threads: stack.enter_context(lab.serve([side.workload for side in ours], threads))
            for threads in {side.threads for side in ours}
        }

    def best_setting(self, side: Side) -> Setting:
        if "graphfeed" in side.libraries:
            return Setting("graphfeed", side.threads)
        settings = [Setting(library, workers) for library in side.libraries for workers in PEER_WORKERS]
        seconds = TRIAL_SHARE * self._lab.seconds
        return max(settings, key=lambda setting: _rate(self.measure(side.workload, setting, seconds, "trial")))

    def measure(self, workload: Workload, setting: Setting, seconds: float, purpose: str) -> dict[str, float]:
        library, workers = setting
        is_ours = library == "graphfeed"
        trainer = self._trainers[library]
        place = self._daemons[workers].socket if is_ours else self._lab.graphs.arrays(workload.graph)
        trainer.open(library, workload, place, workers)
        # More batches than can have been prefetched. graphfeed's slots are also new, and must each be touched once.
        prefetched = 16 * workers if is_ours else 2 * workers + 1
        trainer.call("take", seconds=WARM_UP_SHARE * self._lab.seconds, batches=prefetched)
        window = trainer.call("take", seconds=seconds, in_rounds_of=max(workers, 1))
        trainer.call("close")
        print(f"{purpose:8} {workload.stream_name:66} {setting!s:22} {_rate(window):9.1f} batches/s", flush=True)
        return window


def _rate(window: dict[str, float], counting: str = "batches") -> float:
    return window[counting] / window["seconds"]


def _summary(setting: Setting, windows: list[dict[str, float]]) -> dict[str, Any]:
    batches = sum(window["batches"] for window in windows)
    return {
        "library": setting.library,
        "setting": str(setting),
        "batches_per_s": statistics.median(_rate(window) for window in windows),
        "edges_per_s": statistics.median(_rate(window, "edges") for window in windows),
        "nodes": sum(window["nodes"] for window in windows) / batches,
        "edges": sum(window["edges"] for window in windows) / batches,
        "windows": windows,
    }


def _result(race: Race, ours: dict[str, Any], baseline: dict[str, Any]) -> dict[str, Any]:
    gap = max(abs(ours[size] / baseline[size] - 1) for size in ("nodes", "edges"))
    return {
        "suite": race.suite,
        "name": race.name,
        "ratio": ours[f"{race.counting}_per_s"] / baseline[f"{race.counting}_per_s"],
        "target": race.target,
        # Counting edges is for sides whose batches are meant to differ.
        "sizes_agree": gap <= SIZE_TOLERANCE if race.counting == "batches" else None,
        "ours": ours,
        "baseline": baseline,
    }
