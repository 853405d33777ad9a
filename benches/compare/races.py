"""How the rates of two loaders are compared."""

import statistics
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple

from lab import CORES, Lab
from libraries import GRAPHFEED, READY, RELEASE, environment_of, is_peer, without_option
from processes import Daemon, Trainer
from workload import Workload

PEER_WORKERS = sorted({0, CORES // 2, CORES} - {1})  # One worker is no faster than none, when nothing trains.
WARM_UP_SHARE, TRIAL_SHARE = 0.1, 0.4  # of a measurement's length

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
    libraries: tuple[str, ...] = (GRAPHFEED,)
    threads: int = CORES  # a daemon's


class Setting(NamedTuple):
    library: str
    workers: int  # a peer's processes, or a daemon's threads

    def __str__(self) -> str:
        if self.library == READY:
            return READY
        unit = "worker" if is_peer(self.library) else "thread"
        return f"{self.library}, {self.workers} {unit}{'' if self.workers == 1 else 's'}"


class Race(NamedTuple):
    """`ours` should deliver at least `target` times as many batches or edges a second as `baseline`."""

    name: str
    ours: Side
    baseline: Side
    target: float | None
    counting: str = "batches"


class Track:
    """Measures loaders, one at a time. Its processes stay up, so that a peer loads its graph once."""

    FEWEST_SEEDS, FEWEST_TRIAL_BATCHES = 8192, 8  # in a measurement
    SIZE_TOLERANCE = 0.01  # between two sides' mean batches

    def __init__(self, lab: Lab, sides: list[Side], stack: ExitStack) -> None:
        self._lab, self._sides, self._stack = lab, sides, stack
        self._daemons: dict[tuple[bool, int], Daemon] = {}
        self._trainers: dict[str | None, Trainer] = {}

    def prepare(self, side: Side) -> None:
        """No graph may still be in the making while something is timed."""
        if is_peer(side.libraries[0]):
            self._lab.graphs.arrays(side.workload.graph)
        else:
            trainer, setting = self._trainer(GRAPHFEED), Setting(side.libraries[0], side.threads)
            trainer.open(GRAPHFEED, side.workload, self._place(side.workload, setting))
            trainer.call("close")

    def best_setting(self, side: Side) -> Setting:
        def trial_rate(setting: Setting) -> float:
            seconds = TRIAL_SHARE * self._lab.seconds
            return _rate(self._logged(side.workload, setting, seconds, self.FEWEST_TRIAL_BATCHES, "trial"))

        settings = self._settings(side)
        return max(settings, key=trial_rate) if len(settings) > 1 else settings[0]

    def run_round(self, workload: Workload, setting: Setting, number: int) -> Window:
        batches = self.FEWEST_SEEDS // workload.batch_size
        return self._logged(workload, setting, self._lab.seconds, batches, f"round {number}")

    def _logged(self, workload: Workload, setting: Setting, seconds: float, batches: int, purpose: str) -> Window:
        window = self._measure(workload, setting, seconds, batches)
        print(f"{purpose:8} {workload.stream_name:56} {_rate(window):9.2f} batches/s  {setting}", flush=True)
        return window

    def _settings(self, side: Side) -> list[Setting]:
        counts = PEER_WORKERS if is_peer(side.libraries[0]) else [side.threads]
        return [Setting(library, count) for library in side.libraries for count in counts]

    def _measure(self, workload: Workload, setting: Setting, seconds: float, batches: int) -> Window:
        return self._measure_at(self._place(workload, setting), workload, setting, seconds, batches)

    def _measure_at(self, place: Path, workload: Workload, setting: Setting, seconds: float, batches: int) -> Window:
        trainer = self._trainer(setting.library)
        trainer.open(setting.library, workload, place, setting.workers)
        window = self._take(trainer, setting.workers, seconds, batches)
        trainer.call("close")
        return window

    def _take(self, trainer: Trainer, workers: int, seconds: float, batches: int) -> Window:
        # More batches than any of the loaders prefetches, and than graphfeed has slots to create.
        trainer.call("take", seconds=WARM_UP_SHARE * self._lab.seconds, batches=3 * workers + 2)
        return trainer.call("take", seconds=seconds, batches=batches, in_rounds_of=max(workers, 1))

    def _trainer(self, library: str) -> Trainer:
        if (environment := environment_of(library)) not in self._trainers:
            trainer = self._lab.trainer(environment, FASTEST_ALLOCATOR if environment else None)
            self._trainers[environment] = self._stack.enter_context(trainer)
        return self._trainers[environment]

    def _place(self, workload: Workload, setting: Setting) -> Path:
        if is_peer(setting.library):
            return self._lab.graphs.arrays(workload.graph)
        is_release = setting.library == RELEASE
        if (key := (is_release, setting.workers)) not in self._daemons:
            # The release would refuse the streams that are new.
            served = [side for side in self._sides if (RELEASE in side.libraries) == is_release]
            daemon = self._lab.serve([side.workload for side in served], setting.workers, is_release)
            self._daemons[key] = self._stack.enter_context(daemon)
        return self._daemons[key].socket


def run_races(lab: Lab, *all_races: Race, track_type: type[Track] = Track) -> list[Row]:
    """Measures all sides in turn, round after round, so that a slow minute of the machine is spread over them."""
    races = []
    for race in all_races:
        if lab.has_release or RELEASE not in race.baseline.libraries:
            races.append(race)
        else:
            print(f"left out, for want of --release: {race.name}", flush=True)
    sides = list(dict.fromkeys(side for race in races for side in (race.baseline, race.ours)))
    windows: dict[Side, list[Window]] = {side: [] for side in sides}
    with ExitStack() as stack:
        track = track_type(lab, sides, stack)
        for side in sides:
            track.prepare(side)
        best = {side: track.best_setting(side) for side in sides}
        for number in range(1, lab.repeats + 1):
            for side in sides:
                windows[side].append(track.run_round(side.workload, best[side], number))
    summaries = {side: _summary(best[side], windows[side]) for side in sides}
    return [_row(race, summaries[race.ours], summaries[race.baseline], track.SIZE_TOLERANCE) for race in races]


def _rate(window: Window, counting: str = "batches") -> float:
    return window[counting] / window["seconds"]


def _summary(setting: Setting, windows: list[Window]) -> dict[str, Any]:
    batches = sum(window["batches"] for window in windows)
    return {
        "library": without_option(setting.library),
        "setting": str(setting),
        "batches_per_s": statistics.median(_rate(window) for window in windows),
        "edges_per_s": statistics.median(_rate(window, "edges") for window in windows),
        "nodes": sum(window["nodes"] for window in windows) / batches,
        "edges": sum(window["edges"] for window in windows) / batches,
        "windows": windows,
    }


def _row(race: Race, ours: dict[str, Any], baseline: dict[str, Any], size_tolerance: float) -> Row:
    gap = max(abs(ours[size] / baseline[size] - 1) for size in ("nodes", "edges"))
    return {
        "name": race.name,
        "ratio": ours[f"{race.counting}_per_s"] / baseline[f"{race.counting}_per_s"],
        "target": race.target,
        # Counting edges is for sides whose batches are meant to differ.
        "is_fair": gap <= size_tolerance or race.counting == "edges",
        "ours": ours,
        "baseline": baseline,
    }
