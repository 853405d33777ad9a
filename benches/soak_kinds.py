"""The soak's other kinds of stream. Each call trains on one through an edit, and raises if a batch is wrong."""

import itertools
import random
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

import graphfeed
import mixes
import molecules
import support

NODES = {"east": 5_000, "west": 7_000}
DEGREE = 4  # Node n's in-neighbours are n + 1, n + 2 and so on.
TABLE_ROWS, TABLE_STRIDE = 20_000, 7  # Row r has the node r * TABLE_STRIDE, wrapped to the smaller graph.
WHOLE_GRAPHS, LARGEST_GRAPH_NODES, BUDGET_NODES = 500, 30, 1_000
BATCH_SEEDS, PAD = 128, {"nodes": 256, "edges": 512}
STEPS_BEFORE_EDIT = REQUESTS = 20
INT8_ERROR_SHARE = 1 / 500  # of a column's range


class Kinds:
    def __init__(self, root: Path, streams: Path) -> None:
        self._streams, self._dice = streams, random.Random(0)
        self.all = [self.whole_graphs, self.padded, self.seed_table, self.requests, self.induced, self.int8]

        self._molecules = {}
        for name, nodes in NODES.items():
            ids = np.arange(nodes)
            dst = ids.repeat(DEGREE)
            src = (dst + np.tile(np.arange(1, DEGREE + 1), nodes)) % nodes
            support.write_table(root / name / "nodes.parquet", id=ids, feat=_features(ids, np.full(nodes, nodes)))
            support.write_table(root / name / "edges.parquet", src=src, dst=dst)
            self._molecules[name] = molecules.write(root / "whole" / name, WHOLE_GRAPHS, nodes, LARGEST_GRAPH_NODES)
        rows = np.arange(TABLE_ROWS)
        support.write_table(root / "seeds.parquet", id=_table_nodes(rows), label=rows)

        sampled = {"data_root": root, "global_batch_size": BATCH_SEEDS, "fanouts": [3, 2]}
        tables = [{"path": name, "seeds": "seeds.parquet"} for name in NODES]
        budget = {"global_batch_nodes": BUDGET_NODES, "level": "node", "pad": PAD | {"graphs": 32}}
        self._keys: dict[str, dict[str, Any]] = {
            "whole": {"data_root": root / "whole", "task": "graph"} | budget,
            "padded": sampled | {"pad": PAD},
            "table": sampled | {"sources": tables, "names": list(NODES)},
            "requests": sampled,
            "induced": sampled | {"layout": "induced"},
            "int8": sampled | {"feature_dtype": "int8"},
        }
        self.stream_names = list(self._keys)
        for stream in self._keys:
            self._write_new_weights(stream)

    def _write_new_weights(self, stream: str) -> dict[str, float]:
        weights = {name: self._dice.random() + 0.1 for name in NODES}
        support.write_stream(self._streams / f"{stream}.yaml", names_weights=weights, **self._keys[stream])
        return weights

    def _through_an_edit(
        self, daemon: support.Daemon, loader: graphfeed.Loader, stream: str
    ) -> Iterator[graphfeed.Batch]:
        yield from itertools.islice(loader, STEPS_BEFORE_EDIT)
        since = len(daemon.events)
        weights = self._write_new_weights(stream)
        daemon.wait_for_event("reload_applied", since, stream=stream)
        yield mixes.take_until_weights(loader, weights)

    def whole_graphs(self, daemon: support.Daemon) -> None:
        with daemon.loader("whole") as loader:
            for batch in self._through_an_edit(daemon, loader, "whole"):
                _check_padding(batch)
                nodes = batch.node_mask.sum()
                assert BUDGET_NODES - LARGEST_GRAPH_NODES < nodes <= BUDGET_NODES, f"a step has {nodes} nodes"
                shares = np.bincount(batch.node_source[:nodes], minlength=len(NODES))
                wanted = nodes * np.array(list(batch.weights.values()))
                # The bound on a source's lead holds at each end of the step.
                assert abs(shares - wanted).max() <= 2 * (1 + np.log(len(NODES))) * LARGEST_GRAPH_NODES, (
                    "the mix is off"
                )
                for position, (name, graph) in enumerate(molecules.graphs_in(batch)):
                    written = self._molecules[name]
                    feat = written["nodes"]["feat"][molecules.nodes_of(written, graph)]
                    first, end = batch.ptr[position : position + 2]
                    assert np.array_equal(batch.nodes["feat"][first:end], feat), "a graph is not whole"

    def padded(self, daemon: support.Daemon) -> None:
        with daemon.loader("padded") as loader:
            for batch in self._through_an_edit(daemon, loader, "padded"):
                _check_padding(batch)
                _check_subgraph(batch, batch.node_mask, batch.edge_mask)

    def seed_table(self, daemon: support.Daemon) -> None:
        with daemon.loader("table") as loader:
            for batch in self._through_an_edit(daemon, loader, "table"):
                _check_subgraph(batch)
                assert np.array_equal(batch.node_ids[:BATCH_SEEDS], _table_nodes(batch.seed_rows)), "wrong seeds"
                assert np.array_equal(batch.seeds["label"], batch.seed_rows), "wrong labels"

    def requests(self, daemon: support.Daemon) -> None:
        """The last answers are never taken, as when a trainer breaks out of its loop."""
        asked = [self._dice.choices(range(NODES["west"]), k=self._dice.randint(1, 2_000)) for _ in range(2 * REQUESTS)]
        with daemon.loader("requests") as loader:
            answers = loader.sample_each(graphfeed.Seeds(nodes=nodes, source="west") for nodes in asked)
            for nodes, batch in zip(asked[:REQUESTS], answers, strict=False):
                _check_subgraph(batch)
                assert batch.node_ids[: batch.num_seeds].tolist() == nodes, "an answer to another request"
            for batch in self._through_an_edit(daemon, loader, "requests"):
                _check_subgraph(batch)

    def induced(self, daemon: support.Daemon) -> None:
        with daemon.loader("induced") as loader:
            for batch in self._through_an_edit(daemon, loader, "induced"):
                _check_subgraph(batch)
                expected_edges = 0
                for index, name in enumerate(batch.sources):
                    ids = batch.node_ids[batch.node_source == index]
                    expected_edges += np.isin((ids[:, None] + np.arange(1, DEGREE + 1)) % NODES[name], ids).sum()
                assert batch.edge_index.shape[1] == expected_edges, "not just the edges among the nodes"

    def int8(self, daemon: support.Daemon) -> None:
        with daemon.loader("int8") as loader:
            for batch in self._through_an_edit(daemon, loader, "int8"):
                assert batch.nodes["feat"].dtype == np.int8, "the features are not codes"
                features = _features(batch.node_ids, _graph_sizes(batch))
                for index, name in enumerate(batch.sources):
                    about = loader.info["sources"][name]["node_types"]["node"]["columns"]["feat"]
                    errors = (batch.nodes["feat"] * about["scale"] + about["offset"] - features)[
                        batch.node_source == index
                    ]
                    assert abs(errors).max() <= INT8_ERROR_SHARE * NODES[name], "wrong codes"


def _features(ids: np.ndarray, graph_sizes: np.ndarray) -> np.ndarray:
    return np.stack([ids, graph_sizes], axis=1).astype(np.float32)


def _table_nodes(rows: np.ndarray) -> np.ndarray:
    return rows * TABLE_STRIDE % min(NODES.values())


def _graph_sizes(batch: graphfeed.Batch) -> np.ndarray:
    return np.array([NODES[name] for name in batch.sources])[batch.node_source]


def _check_subgraph(
    batch: graphfeed.Batch, real_nodes: np.ndarray | slice = slice(None), real_edges: np.ndarray | slice = slice(None)
) -> None:
    ids, sizes = batch.node_ids, _graph_sizes(batch)
    assert np.array_equal(batch.nodes["feat"][real_nodes], _features(ids, sizes)[real_nodes]), "wrong features"
    senders, receivers = batch.edge_index[:, real_edges]
    hops = (ids[senders] - ids[receivers]) % sizes[receivers]
    assert 1 <= hops.min() <= hops.max() <= DEGREE, "an edge that the graph lacks"
    assert np.array_equal(sizes[senders], sizes[receivers]), "an edge between two graphs"


def _check_padding(batch: graphfeed.Batch) -> None:
    assert len(batch.node_ids) % PAD["nodes"] == 0 == batch.edge_index.shape[1] % PAD["edges"], "a shape is off"
    assert not batch.node_mask[-1] and not batch.nodes["feat"][~batch.node_mask].any(), "a spare node has features"
    assert (batch.node_mask[batch.edge_index] == batch.edge_mask).all(), "an edge joins a real node and a spare one"
