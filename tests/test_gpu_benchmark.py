"""That benches/gpu.py runs and notices a wrong batch, on the CPU and a graph too small for its figures to matter."""

import os
import sys

import support

SCRIPT = support.ROOT / "benches" / "gpu.py"
BRIEF = ["--device", "cpu", "--scale", 0.01, "--batch-size", 8, "--seconds", 0.01, "--repeats", 1]

WITH_WRONG_RESIDENT_ROWS = """
import runpy, sys
from graphfeed._resident import ResidentTables

right_rows = ResidentTables._gather_type
ResidentTables._gather_type = lambda *given: {name: rows.roll(1, 0) for name, rows in right_rows(*given).items()}
sys.argv.pop(0)
runpy.run_path(sys.argv[0], run_name="__main__")
"""


def table_rows(output):
    return [line.strip("| ").split(" | ") for line in output.splitlines() if line.startswith("|")]


def test_it_checks_and_times_every_route_without_the_package_installed():
    rows = table_rows(support.run_command(sys.executable, SCRIPT, *BRIEF, env={"PYTHONPATH": None}).stdout)
    dtypes = ["float32", "bfloat16", "int8"]
    assert [row[0] for row in rows if row[1:] == ["same"] * 3] == [*dtypes, "two-graphs", "typed-links"]
    assert [float(row[3]) > 0 for row in rows if row[1] in dtypes] == [True] * 12
    threads = [int(row[0]) for row in rows if row[0].isdecimal() and min(map(float, row[1:])) > 0]
    assert (threads[0], threads[-1]) == (1, len(os.sched_getaffinity(0)))


def test_it_fails_and_times_nothing_if_a_route_gives_other_rows():
    done = support.run_python(WITH_WRONG_RESIDENT_ROWS, SCRIPT, *BRIEF, check=False)
    assert ["float32", "same", "same", "**`x` differs at step 0**"] in table_rows(done.stdout)
    assert done.returncode == 1 and "GraphSAGE" not in done.stdout
