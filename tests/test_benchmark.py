"""That benches/compare runs and reports, on graphs too small for its figures to mean anything."""

import csv
import json
import os
import re
import shutil
import sys
import xml.etree.ElementTree as xml

import pytest

import support

COMPARE = support.ROOT / "benches" / "compare"
MARKS = "<!-- results: start -->\n<!-- results: end -->\n"


def compare(work, *args, **options):
    common = ["--work", work, "--pyg-python", sys.executable]
    done = support.run_command(sys.executable, COMPARE, *args, *common, **options)
    return done, json.loads((work / "results.json").read_text())["suites"]


def test_a_failed_suite_costs_no_other_and_the_report_has_the_rest(pyg_samplers, tmp_path):
    brief = ["--scale", 0.01, "--seconds", 0.1, "--dgl-python", "false"]
    done, suites = compare(tmp_path, "labor", "blocks", "small", *brief, check=False)
    assert (done.returncode, done.stderr.splitlines()[-1]) == (1, "the suite blocks failed, with the error above")
    assert list(suites) == ["labor", "small"]
    assert suites["small"][0]["is_fair"]

    page = tmp_path / "docs" / "performance.md"
    page.parent.mkdir()
    shutil.copy(support.ROOT / "docs" / "performance.md", page)
    (tmp_path / "README.md").write_text(MARKS)
    support.run_command(sys.executable, COMPARE / "report.py", tmp_path / "results.json", "--project", tmp_path)
    assert "at scale 0.01" in page.read_text() and "| Small batches |" in page.read_text()
    assert "The comparisons with the last release are left out" in page.read_text()
    assert "Small batches" in xml.parse(page.with_suffix(".svg")).getroot().itertext()


def race(name, library, rate, baseline_rate):
    def side(library, rate):
        windows = [{"batches": 4, "seconds": 4 / rate}]
        return dict(library=library, setting=library, batches_per_s=rate, nodes=1, edges=1, windows=windows)

    sides = {"ours": side("graphfeed", rate), "baseline": side(library, baseline_rate)}
    return {"name": name, "ratio": rate / baseline_rate, "target": None, "is_fair": True, "epoch_steps": 100} | sides


def test_the_headline_has_training_first_then_ranges_and_neither_it_nor_the_chart_has_int8(tmp_path):
    suites = {
        "subgraph": [race("Subgraph, structure only", "PyG", 99, 1), race("int8 arrays", "The last release", 2, 1)],
        "training": [
            race("Training", "PyG", 0.25, 0.2),
            race("No loader", "Batches that are already there", 0.25, 0.5),
        ],
    }
    conditions = {"processor": "Z80", "cores": 2, "memory_bytes": 1, "scale": 1, "seconds": 5, "repeats": 1}
    (tmp_path / "results.json").write_text(json.dumps({"conditions": conditions, "versions": {}, "suites": suites}))
    readme, page = tmp_path / "README.md", tmp_path / "docs" / "performance.md"
    page.parent.mkdir()
    for file in readme, page:
        file.write_text(MARKS)
    support.run_command(sys.executable, COMPARE / "report.py", tmp_path / "results.json", "--project", tmp_path)

    with (COMPARE / "processors.csv").open() as file:
        lowest = min(float(row["Subgraph, structure only"]) for row in csv.DictReader(file))
    in_order = ["| 500 (", "| 400 (", "| 200 (", "**1.25 times**", "2.50 times", f"| {lowest:.1f} to 99.0 times |"]
    assert re.search(".*".join(map(re.escape, in_order)), readme.read_text(), re.DOTALL)
    assert "int8" in page.read_text()
    assert "int8" not in readme.read_text() + page.with_suffix(".svg").read_text()


@pytest.mark.long
def test_every_suite_runs_with_batches_of_equal_size(pyg_samplers, tmp_path):
    support.require(dgl_python := os.environ.get("GRAPHFEED_DGL_PYTHON"), "an interpreter with DGL")
    programs = ["--dgl-python", dgl_python, "--release", support.BINARY]
    _, suites = compare(tmp_path, "--scale", 0.1, "--seconds", 3, *programs, timeout=1800)
    assert len(suites) == 12
    assert sum(row["baseline"]["library"] == "The last release" for row in suites["subgraph"] + suites["blocks"]) == 5
