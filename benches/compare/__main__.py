"""Measures graphfeed beside PyG, DGL and GraphBolt, and prints the ratios. docs/performance.md has the method.

python benches/compare                             # everything
python benches/compare subgraph --scale 0.1        # one suite, on a smaller graph
"""

import argparse
import json
import os
import signal
import sys
import tempfile
import time
import traceback
from pathlib import Path

import report
from graphs import SMALLEST_SCALE
from lab import Lab
from processes import ROOT
from suites import SUITES


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "python benches/compare", description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("suites", nargs="*", metavar="SUITE", help=f"any of {', '.join(SUITES)} (default: all)")
    add("--work", type=Path, default=ROOT / "target" / "compare", help="keeps the graphs and the peers")
    add("--results", type=Path, help="the file to write (default: results.json in the --work folder)")
    add("--graphfeed", type=Path, default=os.environ.get("GRAPHFEED_BIN"), help="the binary (default: build it)")
    add("--release", type=Path, help="the last release's binary (default: leave out the comparisons with it)")
    add("--pyg-python", type=Path, help="an interpreter that has PyG, pyg-lib and pyarrow (default: install one)")
    add("--dgl-python", type=Path, help="an interpreter that has DGL with GraphBolt (default: install one)")
    add("--scale", type=float, default=1.0, help="the graphs' size, as a share of the reference workload's")
    add("--seconds", type=float, default=5.0, help="the least length of a measurement")
    add("--repeats", type=int, default=3, help="how many measurements a median is taken of")
    args = parser.parse_args()
    if unknown := set(args.suites) - set(SUITES):
        parser.error(f"there is no suite {min(unknown)!r}; choose from {', '.join(SUITES)}")
    if args.scale < SMALLEST_SCALE or args.seconds <= 0 or args.repeats < 1:
        parser.error(f"--scale must be at least {SMALLEST_SCALE}, and --seconds and --repeats above 0")
    return args


def main() -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the daemons and trainers are ended too
    args, start, faults = parse_arguments(), time.monotonic(), []
    results_file = args.results or args.work / "results.json"
    results_file.parent.mkdir(parents=True, exist_ok=True)

    with tempfile.TemporaryDirectory() as scratch:
        lab = Lab(args, Path(scratch))
        results = {"conditions": lab.conditions(), "versions": lab.versions, "suites": {}}
        for suite in args.suites or SUITES:
            print(f"\n{suite}, {time.monotonic() - start:.0f} s in", flush=True)
            try:
                results["suites"][suite] = list(SUITES[suite](lab))
            except Exception:
                traceback.print_exc()
                faults.append(f"the suite {suite} failed, with the error above")
            results_file.write_text(json.dumps(results, indent=1) + "\n")

    print(f"\n{report.markdown(results)}\nThat took {time.monotonic() - start:.0f} s. Results: {results_file}")
    faults += [f"{name}: the two sides' batches differ too much in size" for name in report.unfair_races(results)]
    sys.exit("\n".join(faults) or None)


if __name__ == "__main__":
    main()
