"""The daemons and trainers under measurement."""

import json
import os
import re
import socket
import subprocess
import sys
import time
from dataclasses import asdict
from pathlib import Path
from typing import Any

from workload import Workload

ROOT = Path(__file__).resolve().parents[2]
START_DEADLINE_S = 60

# With these, malloc reuses freed memory and puts it on huge pages. That can double a peer's speed.
FASTEST_ALLOCATOR = {
    "MALLOC_MMAP_MAX_": "0",
    "MALLOC_TRIM_THRESHOLD_": str(16 << 30),
    "GLIBC_TUNABLES": "glibc.malloc.hugetlb=1",
}


class Process:
    """Ends with its `with` block."""

    _process: subprocess.Popen[str]

    def __enter__(self) -> Any:
        return self

    def __exit__(self, *_: object) -> None:
        self._process.terminate()
        self._process.wait()

    def cpu_seconds(self) -> float:
        after_name = Path(f"/proc/{self._process.pid}/stat").read_text().rpartition(")")[2].split()
        user_ticks, system_ticks = map(int, after_name[11:13])
        return (user_ticks + system_ticks) / os.sysconf("SC_CLK_TCK")

    def pss_bytes(self) -> int:
        """Its memory, with each shared page divided among the processes that map it."""
        rollup = Path(f"/proc/{self._process.pid}/smaps_rollup").read_text()
        return 1024 * int(re.findall(r"^Pss: +(\d+) kB", rollup, re.MULTILINE)[0])


class Daemon(Process):
    """Keeps its socket, state and log in `home`. It accepts connections once it is made."""

    def __init__(self, binary: Path, streams: Path, cache: Path, home: Path, threads: int) -> None:
        self.socket = home / "socket"
        command = [binary, "serve", streams, "--socket", self.socket, "--state-dir", home / "state"]
        command += ["--cache-dir", cache, "--threads", str(threads)]
        with (home / "log").open("w") as log:
            self._process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stderr=log, text=True)
        deadline = time.monotonic() + START_DEADLINE_S
        while not self._accepts():
            if self._process.poll() is not None or time.monotonic() > deadline:
                self.__exit__()
                sys.exit(f"the daemon did not start:\n{(home / 'log').read_text()}")
            time.sleep(0.005)

    def _accepts(self) -> bool:
        with socket.socket(socket.AF_UNIX) as probe:
            return probe.connect_ex(str(self.socket)) == 0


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
            env=inherited | own | (variables or {}),
        )

    def open(self, library: str, workload: Workload, place: Path, workers: int = 0) -> None:
        """Makes a loader, and takes its first batch."""
        self.call("open", library=library, workload=asdict(workload), place=str(place), workers=workers)

    def call(self, method: str, **arguments: Any) -> Any:
        print(json.dumps([method, arguments]), file=self._process.stdin, flush=True)
        answer = self._process.stdout.readline()
        if not answer:
            sys.exit(f"a trainer ended with status {self._process.wait()} during {method}({arguments})")
        return json.loads(answer)
