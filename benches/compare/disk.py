"""The suite in which the page cache has room for only half of the features."""

import os
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

from graphs import WIDE_FEATURE_BYTES
from lab import CORES, Lab
from libraries import GRAPHFEED, PYG, PYG_RANDOM_READS, is_peer
from processes import SPARE_MEMORY_BYTES, Ballast, memory_bytes
from races import Race, Row, Setting, Side, Track, Window, run_races
from workload import Workload

WORKLOAD = Workload(graph="wide", batch_size=256, fanouts=(10, 5), features="float32")
CACHE_NAME = "cache-wide"
SMALLEST_ROOM_BYTES = SPARE_MEMORY_BYTES + (256 << 20)
ROOM_TOLERANCE = 0.2  # The kernel counts a part of the page cache as not available.
READ_BYTES = 8 << 20


def _room_bytes(lab: Lab) -> int:
    return round(lab.scale * WIDE_FEATURE_BYTES / 2)


def _can_shrink_memory(lab: Lab) -> bool:
    return _room_bytes(lab) >= SMALLEST_ROOM_BYTES


class DiskTrack(Track):
    """Each measurement has a daemon of its own, since a file that is mapped cannot be dropped from the page cache."""

    FEWEST_SEEDS, FEWEST_TRIAL_BATCHES = 32_768, 4

    def __init__(self, lab: Lab, sides: list[Side], stack: ExitStack) -> None:
        super().__init__(lab, sides, stack)
        with lab.serve([WORKLOAD], cache_name=CACHE_NAME) as daemon:
            self._trainer(GRAPHFEED).open(GRAPHFEED, WORKLOAD, daemon.socket)
            self._trainer(GRAPHFEED).call("close")
        self._arrays = lab.graphs.arrays(WORKLOAD.graph)
        compiled_files = [file for file in lab.cache_folder(CACHE_NAME).rglob("*") if file.is_file()]
        *self._our_other_files, self._our_features = sorted(compiled_files, key=lambda file: file.stat().st_size)
        self._peer_features = self._arrays / "feat.npy"
        self._ballast = stack.enter_context(Ballast(_room_bytes(lab))) if _can_shrink_memory(lab) else None

    def prepare(self, side: Side) -> None:
        """Both sides' files were made before the ballast, which would have slowed that down."""

    def _settings(self, side: Side) -> list[Setting]:
        # A worker that waits for the disk needs no core, so more of them than cores can help.
        if not is_peer(side.libraries[0]):
            return [Setting(GRAPHFEED, threads) for threads in (CORES, 4 * CORES)]
        return [Setting(PYG, CORES), *(Setting(PYG_RANDOM_READS, times * CORES) for times in (1, 4, 8))]

    def _measure(self, workload: Workload, setting: Setting, seconds: float, batches: int) -> Window:
        for file in self._our_features, self._peer_features:
            _drop_from_page_cache(file)
        # A few seconds of random reads would not fill the page cache, as a long job's do. PyG's edges are in its heap.
        for file in [self._peer_features] if is_peer(setting.library) else [self._our_features, *self._our_other_files]:
            _read_start(file, min(file.stat().st_size, _room_bytes(self._lab)))
        with ExitStack() as stack:
            if is_peer(setting.library):
                place = self._arrays
            else:
                place = stack.enter_context(self._lab.serve([workload], setting.workers, cache_name=CACHE_NAME)).socket
            window = self._measure_at(place, workload, setting, seconds, batches)
        if self._ballast:
            self._check_room(self._ballast)
        return window

    def _check_room(self, ballast: Ballast) -> None:
        cached_bytes = sum(memory_bytes("/proc/meminfo", rf"{state}\(file\)") for state in ("Active", "Inactive"))
        if not ballast.is_running or cached_bytes > (1 + ROOM_TOLERANCE) * _room_bytes(self._lab):
            raise RuntimeError(f"the ballast did not hold: the page cache has {cached_bytes:,} bytes")


def _drop_from_page_cache(file: Path) -> None:
    with file.open("rb") as opened:
        os.fdatasync(opened)  # Pages that are not yet written would stay.
        os.posix_fadvise(opened.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def _read_start(file: Path, size_bytes: int) -> None:
    buffer = bytearray(READ_BYTES)
    with file.open("rb", buffering=0) as opened:
        # Reading ahead would make pages larger than a job's random reads do, and they are evicted whole.
        os.posix_fadvise(opened.fileno(), 0, 0, os.POSIX_FADV_RANDOM)
        for _ in range(0, size_bytes, READ_BYTES):
            opened.readinto(buffer)


def disk(lab: Lab) -> Iterator[Row]:
    sides = Side(WORKLOAD), Side(WORKLOAD, (PYG, PYG_RANDOM_READS))
    if _can_shrink_memory(lab):
        if memory_bytes("/proc/meminfo", "SwapTotal"):
            raise RuntimeError("this suite needs a host with no swap, where its ballast stays in memory")
        race = Race("Features twice the size of memory", *sides, 5)
    else:
        race = Race("Mapped features, which fit in memory at this scale", *sides, None)
    yield from run_races(lab, race, track_type=DiskTrack)
