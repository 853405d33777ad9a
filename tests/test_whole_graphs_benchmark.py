"""That benches/whole_graphs.py runs and reports, on sets too small for its figures to mean anything."""

import sys

import torch
from torch_geometric.data import Data

import graphfeed
import support
from small_graphs import molecules


def test_it_prints_a_row_for_each_loader_and_size(tmp_path):
    graphs = [
        Data(edge_index=graph.edge_index, tag=torch.arange(len(graph.x)), y=graph.y, num_nodes=len(graph.x))
        for graph in molecules()
    ]
    graphfeed.write_graph(graphs, tmp_path / "molecules")
    brief = ["--graphs", 1000, "--seconds", 0.01, "--rounds", 1, "--workers", 0, "--molecules", tmp_path / "molecules"]
    script = support.ROOT / "benches" / "whole_graphs.py"
    done = support.run_command(sys.executable, script, *brief, "--work", tmp_path / "work", check=False)
    sizes = [line.split()[1] for line in done.stdout.splitlines() if line.startswith(("| 256 ", "| 32 "))]
    assert sizes == ["256"] * 4 + ["32"] * 4 + ["256", "32"], done.stderr
    assert done.returncode == ("**missed**" in done.stdout)
    assert "1,000 rings compile" in done.stdout and not list((tmp_path / "work").iterdir())
