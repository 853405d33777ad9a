"""That benches/compare runs and reports, on graphs too small for its figures to mean anything."""

import json
import os
import shutil
import sys
import xml.etree.ElementTree as xml

import pytest

import support

COMPARE = support.ROOT / "benches" / "compare"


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
    (tmp_path / "README.md").write_text("<!-- results: start -->\n<!-- results: end -->\n")
    support.run_command(sys.executable, COMPARE / "report.py", tmp_path / "results.json", "--project", tmp_path)
    assert "at scale 0.01" in page.read_text() and "| Small batches |" in page.read_text()
    assert "Small batches" in xml.parse(page.with_suffix(".svg")).getroot().itertext()


@pytest.mark.long
def test_every_suite_runs_with_batches_of_equal_size(pyg_samplers, tmp_path):
    support.require(dgl_python := os.environ.get("GRAPHFEED_DGL_PYTHON"), "an interpreter with DGL")
    _, suites = compare(tmp_path, "--scale", 0.1, "--seconds", 3, "--dgl-python", dgl_python, timeout=900)
    assert len(suites) == 10
