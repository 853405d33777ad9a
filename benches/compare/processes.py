"""The daemons and trainers under measurement."""

import json
import os
import re
import select
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

from workload import Workload

ROOT = Path(__file__).resolve().parents[2]
START_DEADLINE_S, ANSWER_DEADLINE_S = 60, 600
SPARE_MEMORY_BYTES = 2 << 30  # A suite that leaves the host less is given up.


def memory_bytes(file: str, field: str) -> int:
    """A figure from one of the kernel's tables of memory."""
    return 1024 * int(re.findall(rf"^{field}:\s+(\d+) kB", Path(file).read_text(), re.MULTILINE)[0])


class Process:
    """Ends with its `with` block, and so do its workers."""

    _process: subprocess.Popen[str]

    def __enter__(self) -> Any:
        return self

    def __exit__(self, *_: object) -> None:
        with suppress(ProcessLookupError):
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()

    @property
    def pid(self) -> int:
        return self._process.pid

    @property
    def is_running(self) -> bool:
        return self._process.poll() is None

    def cpu_seconds(self) -> float:
        after_name = Path(f"/proc/{self._process.pid}/stat").read_text().rpartition(")")[2].split()
        user_ticks, system_ticks = map(int, after_name[11:13])
        return (user_ticks + system_ticks) / os.sysconf("SC_CLK_TCK")

    def pss_bytes(self) -> int:
        """Its memory, with each shared page divided among the processes that map it."""
        return memory_bytes(f"/proc/{self._process.pid}/smaps_rollup", "Pss")


class Daemon(Process):
    """Keeps its socket, state and log in `home`. It accepts connections once it is made."""

    def __init__(self, binary: Path, streams: Path, cache: Path, home: Path, threads: int) -> None:
        self.socket = home / "socket"
        command = [binary, "serve", streams, "--socket", self.socket, "--state-dir", home / "state"]
        command += ["--cache-dir", cache, "--threads", str(threads)]
        with (home / "log").open("w") as log:
            self._process = subprocess.Popen(command, stderr=log, text=True, start_new_session=True)
        deadline = time.monotonic() + START_DEADLINE_S
        while not self._accepts():
            if self._process.poll() is not None or time.monotonic() > deadline:
                self.__exit__()
                raise RuntimeError(f"the daemon did not start:\n{(home / 'log').read_text()}")
            time.sleep(0.005)

    def _accepts(self) -> bool:
        with socket.socket(socket.AF_UNIX) as probe:
            return probe.connect_ex(str(self.socket)) == 0


class Ballast(Process):
    """ballast.py. Once it is made, the host has `room_bytes` of memory available."""

    def __init__(self, room_bytes: int) -> None:
        command = [sys.executable, Path(__file__).with_name("ballast.py"), str(room_bytes)]
        self._process = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, start_new_session=True
        )
        if not self._process.stdout.readline():
            raise RuntimeError(f"the ballast ended with status {self._process.wait()}")


class Trainer(Process):
    """trainer.py under the given interpreter."""

    def __init__(self, python: Path, variables: dict[str, str] | None = None) -> None:
        # A limit on threads that the caller happens to have set would hold the peers back.
        inherited = {name: value for name, value in os.environ.items() if not name.endswith("_NUM_THREADS")}
        own = {"PYTHONPATH": str(ROOT / "python"), "DGLBACKEND": "pytorch", "WORLD_SIZE": "1"}
        self._process = subprocess.Popen(
            [python, Path(__file__).with_name("trainer.py")],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            start_new_session=True,
            env=inherited | own | (variables or {}),
        )

    def open(self, library: str, workload: Workload, place: Path, workers: int = 0) -> None:
        """Makes a loader, and takes its first batch."""
        self.call("open", library=library, workload=asdict(workload), place=str(place), workers=workers)

    def call(self, method: str, **arguments: Any) -> Any:
        print(json.dumps([method, arguments]), file=self._process.stdin, flush=True)
        deadline = time.monotonic() + ANSWER_DEADLINE_S
        while not select.select([self._process.stdout], [], [], 0.2)[0]:
            if memory_bytes("/proc/meminfo", "MemAvailable") < SPARE_MEMORY_BYTES:
                raise MemoryError(f"the host is about to run out of memory in {method}({arguments}); lower --scale")
            if self._process.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"a trainer gave no answer to {method}({arguments})")
        if not (answer := self._process.stdout.readline()):
            raise RuntimeError(f"a trainer ended with status {self._process.wait()} in {method}({arguments})")
        return json.loads(answer)
