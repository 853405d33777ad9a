"""Measures graphfeed beside PyG, DGL and GraphBolt, and prints the ratios. docs/performance.md has the method.

python benches/compare                             # everything
python benches/compare subgraph --scale 0.1        # one suite, on a smaller graph
"""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import environments
import report
from graphs import SMALLEST_SCALE, Graphs
from lab import CORES, Lab
from probes import PROBES
from processes import ROOT, Trainer
from races import ENVIRONMENTS, RACES, Side, run_races, sides_of

SUITES = list(dict.fromkeys([*(race.suite for race in RACES), *PROBES]))


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "python benches/compare", description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("suites", nargs="*", metavar="SUITE", help=f"any of {', '.join(SUITES)} (default: all)")
    add("--work", type=Path, default=ROOT / "target" / "compare", help="keeps graphs, environments and results")
    add("--graphfeed", type=Path, default=os.environ.get("GRAPHFEED_BIN"), help="the binary (default: build it)")
    add("--pyg-python", type=Path, help="an interpreter that has PyG, pyg-lib and pyarrow (default: install one)")
    add("--dgl-python", type=Path, help="an interpreter that has DGL 2.1 (default: install one)")
    add("--scale", type=float, default=1.0, help="the graphs' size, as a share of the reference workload's")
    add("--seconds", type=float, default=5.0, help="the least length of a measurement")
    add("--repeats", type=int, default=3, help="how many measurements a median is taken of")
    add("--prepare", action="store_true", help="install, make and compile everything, and measure nothing")
    args = parser.parse_args()
    if unknown := set(args.suites) - set(SUITES):
        parser.error(f"there is no suite {min(unknown)!r}; choose from {', '.join(SUITES)}")
    if args.scale < SMALLEST_SCALE or args.seconds <= 0 or args.repeats < 1:
        parser.error(f"--scale must be at least {SMALLEST_SCALE}, and --seconds and --repeats above 0")
    return args


def built_binary() -> Path:
    subprocess.run(["cargo", "build", "--release", "--locked"], cwd=ROOT, check=True)
    return ROOT / os.environ.get("CARGO_TARGET_DIR", "target") / "release" / "graphfeed"


def prepare(lab: Lab, sides: list[Side]) -> None:
    """Makes and compiles the graphs. Each stream gives a batch, so that a fault shows now and not minutes in."""
    for side in sides:
        if ENVIRONMENTS.keys() & side.libraries:
            lab.graphs.arrays(side.workload.graph)
    workloads = list(dict.fromkeys(side.workload for side in sides))
    with lab.serve(workloads) as daemon, Trainer(Path(sys.executable)) as trainer:
        print("compiling the graphs that are not in the cache", flush=True)
        for workload in workloads:
            trainer.open("graphfeed", workload, daemon.socket)
            trainer.call("close")


def conditions(lab: Lab, scale: float) -> dict[str, Any]:
    versions = {"graphfeed": subprocess.check_output([lab.binary, "--version"], text=True).split()[-1]}
    for name, python in lab.pythons.items():
        with Trainer(python) as trainer:
            versions |= trainer.call("versions", packages=environments.VERSIONED[name])
    models = re.findall(r"^model name\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    return {
        "processor": models[0] if models else os.uname().machine,
        "cores": CORES,
        "memory_bytes": os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"),
        "versions": versions,
        "scale": scale,
        "seconds": lab.seconds,
        "repeats": lab.repeats,
    }


def main() -> None:
    args, start = parse_arguments(), time.monotonic()
    races = [race for race in RACES if race.suite in (args.suites or SUITES)]
    probes = {suite: probe for suite, probe in PROBES.items() if suite in (args.suites or SUITES)}
    sides = [*sides_of(races), *(probe.side for probe in probes.values())]

    work = args.work.absolute()
    given = {"pyg": args.pyg_python, "dgl": args.dgl_python}
    needed = {ENVIRONMENTS[library] for side in sides for library in side.libraries if library in ENVIRONMENTS}
    pythons = {name: given[name] or environments.installed_python(name, work / "envs") for name in sorted(needed)}
    binary, data = (args.graphfeed or built_binary()).absolute(), work / f"scale-{args.scale:g}"

    with tempfile.TemporaryDirectory() as scratch:
        lab = Lab(binary, pythons, Graphs(data, args.scale), data / "cache", Path(scratch), args.seconds, args.repeats)
        prepare(lab, sides)
        if args.prepare:
            return
        results = {"conditions": conditions(lab, args.scale), "races": [], "figures": []}
        results_file = work / "results.json"
        try:
            results["races"] = run_races(lab, races)
            for suite, probe in probes.items():
                print(f"measuring {suite}", flush=True)
                results["figures"] += [{"suite": suite, **figure._asdict()} for figure in probe.measure(lab)]
        finally:
            results_file.write_text(json.dumps(results, indent=1) + "\n")

    print(f"\n{report.markdown(results)}\nThat took {time.monotonic() - start:.0f} s. Results: {results_file}")
    if unfair := [race["name"] for race in results["races"] if race["sizes_agree"] is False]:
        sys.exit(f"the two sides' batches differ in size by over 1%, so these ratios mean nothing: {unfair}")


if __name__ == "__main__":
    main()
