"""validate, plan and the help, as a user runs them."""

import json
import re
import shlex
from itertools import accumulate
from xml.etree import ElementTree

import pytest
import yaml

import support

EXAMPLE = support.ROOT / "config" / "streams" / "citations.yaml"
FOR_PYYAML = """\
x-stage: &stage {schedule_type: const, weights: [9, 1, 0], steps: 1_0}
x-ramp: &ramp
  <<: {schedule_type: changing, steps: 010}
  init_weights: [9, 1, 0]
sources: [a, b, {path: b, split: val}]  # é
names: ['yes', "no", été]
concat_sources: [yes, Off, ON]
schedule:
- *stage
- {<<: *ramp, end_weights: [1_000.5, .5, 0x10]}
- <<: *stage
  steps: 1:30
global_batch_size: 10_000
"""


def plan(file, *flags):
    return [json.loads(line) for line in support.run("plan", file, "--json", *flags).stdout.splitlines()]


def refusal(*args):
    done = support.run(*args, check=False)
    assert (done.returncode, done.stdout) == (1, "")
    return done.stderr


@pytest.mark.parametrize(("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n")])
def test_a_file_written_for_pyyaml_means_what_pyyaml_reads(tmp_path, encoding, newline):
    (tmp_path / "written.yaml").write_text(FOR_PYYAML, encoding=encoding, newline=newline)
    support.write_stream(tmp_path / "read.yaml", **yaml.safe_load((tmp_path / "written.yaml").read_bytes()))
    steps = plan(tmp_path / "written.yaml")
    assert steps == plan(tmp_path / "read.yaml")
    assert (len(steps), steps[0]["counts"]) == (108, {"yes": 9000, "no": 1000, "été": 0})


def test_a_plan_follows_its_schedule_without_drift():
    steps = plan(EXAMPLE, "--steps", 9999)
    assert [step["step"] for step in steps] == list(range(5000))
    assert list(steps[1000]["weights"].values()) == [0.9, 0.1, 0]
    assert steps[2000]["weights"]["dblp"] == pytest.approx(1000 / 2999 / 3)
    assert list(steps[3999]["weights"].values()) == pytest.approx([1 / 3] * 3)
    assert {sum(step["counts"].values()) for step in steps} == {1024}
    assert not any(step["counts"]["dblp"] for step in steps[:1001])
    for name in steps[0]["counts"]:
        assert max(map(abs, accumulate(step["counts"][name] - 1024 * step["weights"][name] for step in steps))) < 1


@pytest.mark.parametrize(("level", "steps"), [("sample", 2000), ("batch", 14_000)])
def test_a_tiny_weight_is_delivered(mix, level, steps):
    file = mix({"a": 0.9995, "b": 0.0005, "c": 0}, global_batch_size=7, level=level)
    counts = [step["counts"] for step in plan(file, "--steps", steps)]
    assert [sum(step[name] for step in counts) for name in "bc"] == [steps * 7 // 2000, 0]
    assert {step["b"] for step in counts} == {0, 7 if level == "batch" else 1}


def test_trainers_get_the_counts_that_plan_prints(serve, mix):
    steps = plan(mix({"a": 1, "b": 0.3, "d": 7}, total_steps=40))
    with serve(mix.folder).loader("mix") as loader:
        assert [{"step": b.step, "weights": b.weights, "counts": b.counts} for b in loader] == steps


def test_the_table_has_a_row_for_each_step_and_totals(mix):
    rows = [line.split() for line in support.run("plan", mix({"a": 7, "b": 1}), "--steps", 2).stdout.splitlines()]
    assert rows == [
        ["a", "b"],
        ["step", "weight", "seeds", "weight", "seeds"],
        ["0", "0.8750", "11", "0.1250", "1"],
        ["1", "0.8750", "10", "0.1250", "2"],
        ["total", "0.8750", "21", "0.1250", "3"],
    ]


def test_the_picture_in_the_docs_is_current(tmp_path):
    support.run("plan", EXAMPLE, "--svg", tmp_path / "plan.svg")
    assert (tmp_path / "plan.svg").read_text() == (support.ROOT / "docs" / "schedule.svg").read_text()


def test_names_stay_text_in_the_picture_and_many_sources_share_a_band(mix, tmp_path):
    weights = {"<b>&'\"]]>": 500} | {f"s{number}": 1 for number in range(100)}
    support.run("plan", mix(weights), "--steps", 10**15, "--svg", tmp_path / "plan.svg")
    assert {"<b>&'\"]]>", "83.3%", "94 others"} <= set(ElementTree.parse(tmp_path / "plan.svg").getroot().itertext())


@pytest.mark.parametrize("command", ["validate", "plan"])
def test_an_error_names_the_file_the_key_and_the_values(mix, command):
    file = mix({"a": 1, "b": 1}, concat_sources=[True])
    expected = "`concat_sources`: expected a list of 2 (one boolean per source), found a list of 1"
    assert refusal(command, file) == f"error: {file}: {expected}\n"
    file.unlink()
    assert str(file) in refusal(command, file)


def test_validate_opens_graphs_only_with_data(mix, small_graphs, tmp_path):
    file = mix({"a": 1, "absent": 1}, upstream_sharded=True)
    done = support.run("validate", file, "--cache-dir", tmp_path / "cache")
    assert done.stderr == f"warning: {file}: `upstream_sharded` has no effect in graphfeed\n"
    assert not (tmp_path / "cache").exists()
    assert f"error: {file}: source `absent`: " in refusal("validate", "--data", file)

    done = support.run("validate", "--data", mix({"a": 1, "d": 1}, global_batch_size=52))
    assert f"a: {small_graphs / 'a'} (30 seeds, 50 nodes, 300 edges)" in done.stdout
    assert "`global_batch_size` is 52, but the stream has only 51 seeds" in done.stderr


@pytest.mark.parametrize(
    ("keys", "word"),
    [({"split": "valid"}, "valid"), ({"node_columns": ["feats"]}, "feats"), ({"sampler": "weighted"}, "`weight`")],
)
def test_validate_checks_the_stream_against_its_data(mix, keys, word):
    file = mix({"a": 1}, **keys)
    support.run("validate", file)
    assert re.search(f"error: {file}: source `a`.*{word}", refusal("validate", "--data", file))


def test_validate_tells_a_graph_file_by_its_keys(tmp_path):
    file = support.write_stream(tmp_path / "graph.yaml", edges=[{"files": "a.csv"}])
    assert support.run("validate", file).stdout == f"{file}: a valid graph file\n"
    assert "needs a stream file" in refusal("validate", "--data", file)
    assert "did you mean `files`?" in refusal("validate", support.write_stream(file, edges=[{"file": "a.csv"}]))


def test_validate_and_plan_read_from_hdfs(hdfs, mix):
    file = mix({"a": 1, "b": 2})
    url = f"{hdfs.url}/planned.yaml"
    hdfs.put(file, url)
    assert plan(url) == plan(file)
    assert f"{url}: a valid stream file" in support.run("validate", url).stdout


def commands():
    listed = re.findall(r"^  ([a-z]+)  ", support.run("--help").stdout, re.MULTILINE)
    assert {"serve", "plan"} <= set(listed)
    return [command for command in listed if command != "help"]


def test_every_help_has_examples_with_flags_that_exist():
    for command in commands():
        options, examples = re.split(r"^Examples?:$", support.run(command, "--help").stdout, flags=re.MULTILINE)
        assert f"graphfeed {command}" in examples
        assert all(word in options for word in shlex.split(examples) if word.startswith("--")), command


def test_bash_completes_commands_and_flags():
    def complete(*words):
        script = 'source <("$0" completions bash); COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1))\n'
        script += '_graphfeed graphfeed "${@: -1}" "${@: -2:1}"; echo "${COMPREPLY[@]}"'
        return support.run_command("bash", "-c", script, support.BINARY, "graphfeed", *words).stdout.split()

    assert complete("val") == ["validate"]
    assert complete("serve", "--sh") == ["--shared-memory-limit"]
    for shell in ("zsh", "fish"):
        assert "shared-memory-limit" in support.run("completions", shell).stdout
