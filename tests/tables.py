"""Writes graph folders in any format, and reads a whole graph back as a trainer gets it."""

import itertools
import json
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pytest

import graphfeed
import support


class Contents(NamedTuple):
    """A graph with one node type and one edge type, in plain lists."""

    ids: list  # by node number
    nodes: dict  # columns, by node number
    edges: list  # (src id, dst id), by edge number
    edge_columns: dict


def write(folder, files):
    """Saves each of `files`, given as text, bytes, or a dictionary of columns for Parquet. Returns the folder."""
    for name, contents in files.items():
        path = Path(folder) / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(contents, dict):
            support.write_table(path, **contents)
        else:
            path.write_bytes(contents.encode() if isinstance(contents, str) else contents)
    return folder


def link_files(source, folder, description):
    """A graph of the files in `source`, which stay as and where they are."""
    for file in source.iterdir():
        (folder / file.name).symlink_to(file)
    return write(folder, {"graph.yaml": description})


def as_bytes(save):
    """What `save(sink)` writes."""
    sink = pa.BufferOutputStream()
    save(sink)
    return sink.getvalue().to_pybytes()


def inspect(folder):
    return json.loads(support.run("inspect", folder, "--json").stdout)


def compile_error(folder):
    """Why `graphfeed compile` refuses the graph, with paths from its folder."""
    done = support.run("compile", folder, check=False)
    assert done.returncode == 1, done
    return done.stderr.replace(f"{folder}/", "")


class Reader:
    """Reads graphs through one daemon."""

    def __init__(self, daemon):
        self._daemon = daemon
        self._names = (f"stream-{number}" for number in itertools.count())

    def batch(self, source, node_types=(None,), **keys):
        """One batch with all seeds and their in-edges, then the ids of each node type."""
        defaults = {"mode": "eval", "split": "all", "fanouts": [-1], "edge_ids": True, "global_batch_size": 100_000}
        stream = self._daemon.streams / f"{next(self._names)}.yaml"
        support.write_stream(stream, sources=[source], names=["graph"], **defaults | keys)
        try:
            with self._daemon.loader(stream.stem) as loader:
                return next(loader), *(loader.original_ids("graph", name).to_pylist() for name in node_types)
        finally:
            stream.unlink()

    def __call__(self, folder, **keys):
        batch, ids = self.batch(folder, **keys)
        node_order, edge_order = np.argsort(batch.node_ids), np.argsort(batch.edge_ids, kind="stable")
        return Contents(
            ids,
            {name: values[node_order].tolist() for name, values in batch.nodes.items()},
            [(ids[src], ids[dst]) for src, dst in batch.node_ids[batch.edge_index].T[edge_order]],
            {name: values[edge_order].tolist() for name, values in batch.edges.items()},
        )

    def error(self, source, **keys):
        """Why a trainer is refused, with paths from the graph's folder."""
        with pytest.raises(graphfeed.Error) as refusal:
            self.batch(source, **keys)
        folder = source["path"] if isinstance(source, dict) else source
        return str(refusal.value).replace(f"{folder}/", "")
