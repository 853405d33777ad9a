"""A structure as the tables of a graph folder, made so that the daemon samples them as PyG would.

Types are known by their place, and no column but the ends, `time` and `weight` is written. So none of the daemon's
checks of names, labels, splits and dates has anything to look at.
"""

import hashlib
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import torch

from graphfeed._frame import Array
from graphfeed.pyg._structure import Edges, EdgeType, Structure, ends_of, no_edges

_CHUNK_ROWS = 1 << 17
_MOST_TYPES = 256  # of nodes, and of edges, as in docs/data.md
# The daemon never takes an edge whose weight vanishes in its receiver's running sum, which has 53 bits.
_LEAST_WEIGHT_SHARE = 2.0**-44


class TimeKeys:
    """Turns times into integers that no two edges of a type share.

    PyG sees the edges of a seed's very time, and among equal times takes the one listed later for the newer. So an
    edge's key is the rank of its time and then its row, and a seed's key lies just past those of its time.
    """

    def __init__(self, distinct_times: Array, keys_per_time: int) -> None:
        self._distinct_times = distinct_times
        self._keys_per_time = keys_per_time

    def of_edges(self, ranks: Array) -> Array:
        keys: Array = ranks * self._keys_per_time + np.arange(len(ranks))
        return keys

    def of_seeds(self, times: Any) -> Array:
        ranks: Array = self._distinct_times.searchsorted(_times("the seeds' times", times), side="right")
        return ranks * self._keys_per_time


class Tables:
    def __init__(self, structure: Structure) -> None:
        if (count := max(len(structure.node_counts), len(structure.edges))) > _MOST_TYPES:
            raise NotImplementedError(f"`data` has {count} node or edge types, and at most {_MOST_TYPES} are supported")
        self._node_counts = structure.node_counts
        # A graph folder needs an edge type.
        first = next(iter(structure.node_counts))
        self._edges = structure.edges or {(str(first), "", str(first)): no_edges()}
        self.node_names = {name: f"n{index}" for index, name in enumerate(self._node_counts)}
        self.edge_names = {name: f"e{index}" for index, name in enumerate(self._edges)}

        for name, edges in self._edges.items():
            for node_type, nodes in zip(ends_of(name), (edges.senders, edges.receivers), strict=True):
                check_nodes(_title(name), nodes, self._node_counts[node_type])

        self.time_keys, times = _time_columns(structure)
        self._columns = {name: {"time": times[name]} if name in times else {} for name in self._edges}
        for name, edges in self._edges.items():
            if edges.weight is not None:
                self._columns[name]["weight"] = _weights(name, edges)
        self.has_weights = any("weight" in columns for columns in self._columns.values())

    def digest(self) -> str:
        """Equal for equal tables. It reads every value, since a tensor can change through a numpy view unnoticed."""
        sizes = [list(self._node_counts.values()), [len(edges.senders) for edges in self._edges.values()]]
        digest = hashlib.sha256(json.dumps([self._description(), sizes]).encode())
        for name in self._edges:
            for chunk in self._chunks(name):
                digest.update(" ".join(chunk).encode())
                for values in chunk.values():
                    digest.update(values.data)
        return digest.hexdigest()[:32]

    def write(self, folder: Path) -> None:
        for node_type, count in self._node_counts.items():
            starts = range(0, max(count, 1), _CHUNK_ROWS)
            chunks = ({"id": np.arange(start, min(start + _CHUNK_ROWS, count))} for start in starts)
            _write_table(folder / f"{self.node_names[node_type]}.arrow", chunks)
        for edge_type, name in self.edge_names.items():
            _write_table(folder / f"{name}.arrow", self._chunks(edge_type))
        (folder / "graph.yaml").write_text(json.dumps(self._description()))

    def _description(self) -> dict[str, Any]:
        edges = []
        for edge_type, name in self.edge_names.items():
            sender, receiver = (self.node_names[end] for end in ends_of(edge_type))
            # Each type stands for itself, however much it looks like another one backwards.
            entry = {"type": name, "files": f"{name}.arrow", "from": sender, "to": receiver, "directed": True}
            edges.append(entry if "time" in self._columns[edge_type] else entry | {"time": False})
        return {
            "nodes": [{"type": name, "files": f"{name}.arrow"} for name in self.node_names.values()],
            "edges": edges,
        }

    def _chunks(self, edge_type: EdgeType) -> Iterator[dict[str, Array]]:
        edges = self._edges[edge_type]
        for start in range(0, max(len(edges.senders), 1), _CHUNK_ROWS):
            rows = slice(start, start + _CHUNK_ROWS)
            ends = {"src": edges.senders[rows], "dst": edges.receivers[rows]}
            chunk = {name: _numpy(nodes).astype(np.uint32) for name, nodes in ends.items()}
            yield chunk | {name: values[rows] for name, values in self._columns[edge_type].items()}


def check_nodes(owner: str, nodes: Any, node_count: int) -> None:
    if nodes.dtype.is_floating_point or nodes.dtype == torch.bool:
        raise TypeError(f"{owner} must have integers for nodes, not {nodes.dtype}")
    for node in map(int, torch.aminmax(nodes) if nodes.numel() else ()):
        if not 0 <= node < node_count:
            raise IndexError(f"{owner} have the node {node}, but `num_nodes` is {node_count}")


def _title(edge_type: EdgeType) -> str:
    return "the edges" if edge_type is None else f"the edges {edge_type}"


def _numpy(values: Any) -> Array:
    if not isinstance(values, torch.Tensor):
        return np.asarray(values)
    array: Array = (values.float() if values.dtype == torch.bfloat16 else values).numpy(force=True)
    return array


def _one_for_each(what: str, values: Array, count: int) -> Array:
    if values.size != count:
        raise ValueError(f"{what} must have {count} values, one for each, but has the shape {list(values.shape)}")
    return values.reshape(count)


def _times(what: str, values: Any) -> Array:
    times = _numpy(values).reshape(-1)
    if times.dtype.kind == "f" and np.isnan(times).any():
        raise ValueError(f"{what} must not be NaN")
    return times


def _time_columns(structure: Structure) -> tuple[TimeKeys | None, dict[EdgeType, Array]]:
    """An edge has its own time or else its sender's, and with neither it is always seen."""
    counts = {name: len(edges.senders) for name, edges in structure.edges.items()}
    owners: dict[EdgeType, Any] = {name: ends_of(name)[0] if structure.node_times else name for name in counts}
    edge_times = {name: edges.time for name, edges in structure.edges.items()}
    given: dict[Any, Any] = structure.node_times if structure.node_times else edge_times
    sizes: dict[Any, int] = structure.node_counts if structure.node_times else counts
    times = {
        owner: _one_for_each("`time_attr`", _times("`time_attr`", given[owner]), sizes[owner])
        for owner in dict.fromkeys(owners.values())
        if given.get(owner) is not None
    }
    if not times:
        return None, {}
    distinct_times, all_ranks = np.unique(np.concatenate(list(times.values())), return_inverse=True)
    ranks = dict(zip(times, np.split(all_ranks, np.cumsum([len(own) for own in times.values()])[:-1]), strict=True))
    keys = TimeKeys(distinct_times, max(1, *counts.values()))
    columns = {}
    for name, owner in owners.items():
        if owner in ranks:
            own = ranks[owner][_numpy(structure.edges[name].senders)] if structure.node_times else ranks[owner]
            columns[name] = keys.of_edges(own)
    return keys, columns


def _weights(edge_type: EdgeType, edges: Edges) -> Array:
    """PyG takes an edge of weight 0 once no heavier one is left, so here it gets a weight that is next to nothing."""
    weights = _one_for_each("`weight_attr`", _numpy(edges.weight), len(edges.senders)).astype(np.float64)
    if not np.isfinite(weights).all() or (weights < 0).any():
        raise ValueError(f"`weight_attr`: {_title(edge_type)} must have finite weights that are not negative")
    receivers = _numpy(edges.receivers)
    least = np.bincount(receivers, weights) * _LEAST_WEIGHT_SHARE
    least[least == 0] = 1
    np.maximum(weights, least[receivers], out=weights)
    return weights


def _write_table(path: Path, chunks: Iterator[dict[str, Array]]) -> None:
    """There is always a first chunk."""

    def record_batch(chunk: dict[str, Array]) -> pa.RecordBatch:
        # `pa.array` would import pandas, which takes longer than a small graph's whole compile.
        arrays = [
            pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), [None, pa.py_buffer(values)])
            for values in chunk.values()
        ]
        return pa.RecordBatch.from_arrays(arrays, names=list(chunk))

    first = record_batch(next(chunks))
    with pa.OSFile(str(path), "wb") as file, pa.ipc.new_stream(file, first.schema) as writer:
        writer.write_batch(first)
        for chunk in chunks:
            writer.write_batch(record_batch(chunk))
