"""A batch as the trainer sees it. Each array is made on first use, so unused ones cost nothing."""

import json
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from graphfeed import _to_dgl, _to_pyg
from graphfeed._cached import cached_property
from graphfeed._errors import BadArgument, Error
from graphfeed._frame import Array, Columns, as_pairs, decode
from graphfeed._ids import OriginalIds
from graphfeed._schema import EdgeType


@dataclass(frozen=True, eq=False)
class SampledSubgraph:
    """One hop as CSC: column j's sampled in-neighbours are the rows `indices[indptr[j]:indptr[j + 1]]`."""

    indptr: Array
    indices: Array
    reverse_column_node_ids: Array
    reverse_row_node_ids: Array | None
    reverse_edge_ids: Array | None
    type_per_edge: Array | None


class _Part:
    """The columns of a frame whose names start with one prefix."""

    def __init__(self, columns: Columns, prefix: str = "") -> None:
        self._columns = columns
        self._prefix = prefix

    def _array(self, name: str) -> Array:
        array: Array = self._columns.get(self._prefix + name)
        return array

    def _optional(self, name: str) -> Array | None:
        return self._array(name)

    def _group(self, folder: str) -> dict[str, Array]:
        return {name: self._array(folder + name) for name in self._columns.names_under(self._prefix + folder)}

    def _list(self, name: str) -> list[Any]:
        return list(self._columns.host(self._prefix + name).tolist())


class NodeSet(_Part):
    """A batch's nodes, or those of one type: the seeds first, then hop by hop."""

    @cached_property
    def node_ids(self) -> Array:
        """Each node's number in its graph."""
        return self._array("node_ids")

    @cached_property
    def node_source(self) -> Array:
        """Each node's index in `Batch.sources`."""
        return self._array("node_source")

    @cached_property
    def node_seed(self) -> Array | None:
        """The seed whose subgraph holds each node, or its whole graph; -1 in a merged source, None if all are."""
        return self._optional("node_seed")

    @cached_property
    def ptr(self) -> Array | None:
        """For `task: graph`: the position of each graph's first node, and then the number of nodes."""
        return self._optional("ptr")

    @cached_property
    def node_mask(self) -> Array | None:
        """With `pad`, whether each node is real."""
        return self._optional("node_mask")

    @cached_property
    def nodes(self) -> dict[str, Array]:
        """The gathered node columns, by name."""
        return self._group("nodes/")

    @cached_property
    def num_sampled_nodes(self) -> list[int]:
        """The number of seed nodes, then of the nodes that each hop added."""
        return self._list("num_sampled_nodes")


class EdgeSet(_Part):
    """A batch's edges, or those of one type, hop by hop."""

    @cached_property
    def edge_index(self) -> Array:
        """int64 [2, edges]: the senders' positions over the receivers'."""
        return as_pairs(self._array("edge_index"))

    @cached_property
    def edge_ids(self) -> Array | None:
        """Each edge's number in its graph, if the stream has `edge_ids`."""
        return self._optional("edge_ids")

    @cached_property
    def edge_mask(self) -> Array | None:
        """With `pad`, whether each edge is real."""
        return self._optional("edge_mask")

    @cached_property
    def edges(self) -> dict[str, Array]:
        """The gathered edge columns, by name."""
        return self._group("edges/")

    @cached_property
    def edge_label_index(self) -> Array | None:
        """int64 [2, labels]: the ends of the positive and then the negative seed edges, for `task: link`."""
        flat = self._optional("edge_label_index")
        return None if flat is None else as_pairs(flat)

    @cached_property
    def num_sampled_edges(self) -> list[int]:
        """The number of edges in each hop."""
        return self._list("num_sampled_edges")


class Batch(NodeSet, EdgeSet):
    """One rank's share of a step.

    Its arrays are writable numpy views of shared memory, or torch tensors if the loader has a `device`. They stay valid
    for as long as they are referenced, whatever happens to the batch, the loader or the daemon.
    """

    def __init__(self, columns: Columns, ids: OriginalIds | None = None) -> None:
        self._columns, self._prefix, self._ids = columns, "", ids

    @classmethod
    def decode(cls, frame: bytes | bytearray | memoryview) -> "Batch":
        """The batch in a copy of `frame`. Raises `FrameError` if that is truncated, garbled or of another version."""
        return cls(decode(frame))

    @property
    def frame(self) -> memoryview:
        """The frame's bytes."""
        return self._columns.encoded()

    @cached_property
    def step(self) -> int:
        return int(self._columns.host("step")[0])

    @cached_property
    def plan(self) -> int:
        """A fingerprint of the plan and the position in it, equal on all ranks that agree."""
        return int(self._columns.host("plan")[0])

    @cached_property
    def state(self) -> dict[str, Any]:
        """The checkpoint after this step."""
        return dict(json.loads(self._columns.host("state").tobytes()))

    @cached_property
    def sources(self) -> list[str]:
        return list(self._columns.schema.sources)

    @cached_property
    def weights(self) -> dict[str, float]:
        """Each source's normalised weight at this step."""
        return dict(zip(self._columns.schema.sources, self._list("weights"), strict=True))

    @cached_property
    def counts(self) -> dict[str, int]:
        """Each source's seeds in this batch."""
        return dict(zip(self._columns.schema.sources, self._list("counts"), strict=True))

    @cached_property
    def num_seeds(self) -> int:
        """The seeds are the first `num_seeds` nodes, or for `task: graph` the first so many graphs."""
        return sum(self.counts.values()) if self._columns.schema.task == "graph" else self.num_sampled_nodes[0]

    @cached_property
    def hops(self) -> list[SampledSubgraph]:
        """Nearest the seeds first."""
        fields = SampledSubgraph.__dataclass_fields__
        hops = range(len(self.num_sampled_edges))
        return [SampledSubgraph(*(self._array(f"hop/{hop}/{field}") for field in fields)) for hop in hops]

    @cached_property
    def edge_label(self) -> Array | None:
        """One label for each column of `edge_label_index`."""
        return self._optional("edge_label")

    @cached_property
    def seed_time(self) -> Array | None:
        """In a temporal stream, the time of each seed, or of each column of `edge_label_index`."""
        return self._optional("seed_time")

    @cached_property
    def seed_rows(self) -> Array | None:
        """Each seed's row in its seed table, or with `seed_columns` alone its node's or edge's number."""
        return self._optional("seed_rows")

    @cached_property
    def seeds(self) -> dict[str, Array]:
        """The gathered columns of the seeds' rows, by name."""
        return self._group("seeds/")

    @cached_property
    def graph_ids(self) -> Array | None:
        """For `task: graph`, each graph's number in its source."""
        return self._optional("graph_ids")

    @cached_property
    def graph_source(self) -> Array | None:
        """Each graph's index in `sources`."""
        return self._optional("graph_source")

    @cached_property
    def graph_mask(self) -> Array | None:
        """With `pad`, whether each graph is real."""
        return self._optional("graph_mask")

    @cached_property
    def graphs(self) -> dict[str, Array]:
        """The gathered columns of the graphs, by name."""
        return self._group("graphs/")

    @cached_property
    def node_type(self) -> Array | None:
        """Each node's index in `node_types`, if the graph has several node or edge types."""
        return self._optional("node_type")

    @cached_property
    def node_types(self) -> dict[str, NodeSet]:
        """The nodes of each type."""
        schema = self._columns.schema
        return {name: NodeSet(self._columns, schema.node_prefix(at)) for at, name in enumerate(schema.node_types)}

    @cached_property
    def edge_types(self) -> dict[EdgeType, EdgeSet]:
        """The edges of each (from, name, to), in positions within the node types at their ends."""
        schema = self._columns.schema
        return {name: EdgeSet(self._columns, schema.edge_prefix(at)) for at, name in enumerate(schema.edge_types)}

    def original_ids(self, node_type: str | None = None) -> pa.Array:
        """Each node's id in its source's files, or null if it is spare. Name the type if there are several.

        For `task: graph`, the name `graph` gives each graph's id.
        """
        if self._ids is None:
            raise Error("a decoded or unpickled batch has no loader to ask for ids; use Loader.original_ids")
        schema = self._columns.schema
        names = list(schema.node_types)
        if node_type == "graph" and schema.task == "graph" and node_type not in names:
            start, real_count = "graph", sum(self._list("counts"))
        elif node_type in names or (node_type is None and len(names) == 1):
            prefix = schema.node_prefix(0 if node_type is None else names.index(node_type))
            start, real_count = f"{prefix}node", sum(self._list(f"{prefix}num_sampled_nodes"))
            # Plain graphs share a batch whatever each calls its one type.
            node_type = node_type if len(names) > 1 else None
        else:
            raise BadArgument(f"`node_type` must be one of {names}, not {node_type!r}")
        arrays = [self._columns.get(f"{start}_{name}") for name in ("source", "ids")]
        source, numbers = (array if isinstance(array, np.ndarray) else array.cpu().numpy() for array in arrays)
        ids = self._ids.of_nodes(self.sources, node_type, source[:real_count], numbers[:real_count])
        return pa.concat_arrays([ids, pa.nulls(len(numbers) - real_count, ids.type)]) if schema.is_padded else ids

    def to_pyg(self) -> Any:
        """The `Data`, `HeteroData` or `Batch` that PyG's own loaders would give, on the same memory."""
        return _to_pyg.to_pyg(self._columns)

    def to_dgl(self) -> Any:
        """A list of DGL blocks, the input layer first; or for `task: graph` one batched graph. Neither is padded."""
        return _to_dgl.to_dgl(self._columns)

    def __reduce__(self) -> tuple[Any, ...]:
        return Batch, (self._columns,)

    def __repr__(self) -> str:
        sizes = f"nodes={sum(self.num_sampled_nodes)}, edges={sum(self.num_sampled_edges)}"
        return f"Batch(step={self.step}, counts={self.counts}, {sizes})"
