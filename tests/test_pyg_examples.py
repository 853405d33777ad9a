"""The scripts in examples/pyg learn, and learn as well as they do with PyG's import in place of graphfeed's."""

import re
import sys

import pytest

import support

FOLDER = support.ROOT / "examples" / "pyg"
TORCHRUN = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr", "127.0.0.1"]


def final_score(output):
    return float(re.fullmatch(r"test \w+: (.*)", output.splitlines()[-1])[1])


def with_pygs_import(name):
    text = (FOLDER / name).read_text()
    assert text.count("graphfeed") == 1
    return text.replace("from graphfeed.pyg import", "from torch_geometric.loader import")


@pytest.mark.usefixtures("pyg_samplers")
@pytest.mark.parametrize(
    ("name", "least_score"),
    # A node's own features give an accuracy of about 0.55, and chance an AUC of 0.5.
    [("graph_sage.py", 0.9), ("hetero.py", 0.9), ("unsupervised.py", 0.9), ("temporal_recommender.py", 0.7)],
)
def test_a_script_learns_as_it_does_with_pygs_loader(name, least_score, monkeypatch, capsys):
    monkeypatch.syspath_prepend(FOLDER)
    scores = []
    for text in ((FOLDER / name).read_text(), with_pygs_import(name)):
        exec(compile(text, name, "exec"), {"__name__": "__main__"})
        scores.append(final_score(capsys.readouterr().out))
    assert scores[0] > least_score and scores[0] == pytest.approx(scores[1], abs=0.05)


@pytest.mark.parametrize("library", ["graphfeed", pytest.param("PyG", marks=pytest.mark.long)])
def test_two_ranks_learn(library, tmp_path):
    script = FOLDER / "ddp.py"
    if library == "PyG":
        script = tmp_path / "ddp.py"
        script.write_text(with_pygs_import("ddp.py"))
        (tmp_path / "toy_data.py").symlink_to(FOLDER / "toy_data.py")
    done = support.run_command(*TORCHRUN, "--nproc-per-node", 2, script, env={"GLOO_SOCKET_IFNAME": "lo"})
    assert final_score(done.stdout) > 0.9
