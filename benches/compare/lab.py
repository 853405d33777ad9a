"""A run's programs and graphs, each built, installed or made when it is first needed."""

import argparse
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from graphs import Graphs
from libraries import RELEASE
from processes import ROOT, Daemon, Trainer, memory_bytes
from workload import Workload

CORES = len(os.sched_getaffinity(0))
# The peers need different versions of torch, so each has an environment.
PACKAGES = {"pyg": ["torch_geometric", "pyg_lib"], "dgl": ["dgl"]}


class Lab:
    def __init__(self, args: argparse.Namespace, scratch: Path) -> None:
        self.seconds: float = args.seconds
        self.repeats: int = args.repeats
        self.scale: float = args.scale
        self._work, self._scratch = args.work.absolute(), scratch
        self._data = self._work / f"scale-{args.scale:g}"
        self._pythons = {"pyg": args.pyg_python, "dgl": args.dgl_python}
        self._binary = args.graphfeed or _built_binary()
        self._release_binary: Path | None = args.release
        self.graphs = Graphs(self._data, args.scale)
        self.versions = {"graphfeed": _version(self._binary)}
        if self.has_release:
            self.versions[RELEASE.lower()] = _version(args.release)

    @property
    def has_release(self) -> bool:
        return self._release_binary is not None

    def cache_folder(self, name: str) -> Path:
        return self._data / name

    def conditions(self) -> dict[str, Any]:
        models = re.findall(r"^model name\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
        return {
            "processor": models[0] if models else os.uname().machine,
            "cores": CORES,
            "memory_bytes": memory_bytes("/proc/meminfo", "MemTotal"),
            "scale": self.scale,
            "seconds": self.seconds,
            "repeats": self.repeats,
        }

    def serve(
        self, workloads: list[Workload], threads: int = CORES, is_release: bool = False, cache_name: str = "cache"
    ) -> Daemon:
        """A new daemon with a stream for each workload."""
        home = Path(tempfile.mkdtemp(dir=self._scratch))
        streams = home / "streams"
        streams.mkdir()
        for workload in workloads:
            keys = workload.stream_keys(self.graphs.tables(workload.graph))
            (streams / f"{workload.stream_name}.yaml").write_text(json.dumps(keys))
        if is_release:
            return Daemon(self._release_binary, streams, self.cache_folder(f"release-{cache_name}"), home, threads)
        return Daemon(self._binary, streams, self.cache_folder(cache_name), home, threads)

    def trainer(self, environment: str | None = None, variables: dict[str, str] | None = None) -> Trainer:
        """A new trainer in a peer's environment, or else under this interpreter."""
        if environment is None:
            return Trainer(Path(sys.executable), variables)
        trainer = Trainer(self._pythons[environment] or self._installed_python(environment), variables)
        self.versions |= trainer.call("versions", packages=PACKAGES[environment])
        return trainer

    def _installed_python(self, environment: str) -> Path:
        home, recipe = self._work / "envs" / environment, ROOT / "tests" / "environments" / f"{environment}.yml"
        if not (home / "finished").exists():
            if not shutil.which("micromamba"):
                sys.exit(f"installing the peers needs micromamba; put it on PATH, or pass --{environment}-python")
            shutil.rmtree(home, ignore_errors=True)
            subprocess.run(["micromamba", "env", "create", "--yes", "--prefix", home, "--file", recipe], check=True)
            (home / "finished").touch()
        return home / "bin" / "python"


def _version(binary: Path) -> str:
    return subprocess.check_output([binary, "--version"], text=True).split()[-1]


def _built_binary() -> Path:
    subprocess.run(["cargo", "build", "--release", "--locked"], cwd=ROOT, check=True)
    return ROOT / os.environ.get("CARGO_TARGET_DIR", "target") / "release" / "graphfeed"
