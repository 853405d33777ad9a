"""Presents a batch's columns to DGL without copying them."""

import functools
import inspect
from itertools import accumulate
from typing import Any

from graphfeed import _int8
from graphfeed._errors import Error
from graphfeed._frame import Columns, Frame, as_pairs
from graphfeed._schema import EdgeType, Schema


def _gathered(columns: Columns, prefix: str) -> dict[str, Any]:
    gathered = {name: columns.tensor(prefix + name) for name in columns.names_under(prefix)}
    coded = [name for name in gathered if _int8.is_coded(columns.schema, prefix + name)]
    return gathered | {name: _int8.as_floats(columns, prefix + name, gathered[name]) for name in coded}


def to_dgl(columns: Columns) -> Any:
    if columns.schema.task == "graph":
        return _batched_graph(columns)
    if columns.schema.layout == "induced":
        raise Error("a batch of `layout: induced` has no layers to make blocks of; use `edge_index`, or another layout")
    hop_count = len(columns.host("num_sampled_edges"))
    node_columns = {name: _gathered(columns, f"{at}nodes/") for name, at in _prefixes(columns.schema)[0].items()}
    return [_block(columns, node_columns, hop, hop == hop_count - 1) for hop in reversed(range(hop_count))]


@functools.cache
def _without_dgls_check() -> dict[str, bool]:
    """DGL checks a block by reading its largest positions back from the device. From 2.2 on, it can be told not to."""
    import dgl

    return {"node_count_check": False} if "node_count_check" in inspect.signature(dgl.create_block).parameters else {}


def _prefixes(schema: Schema) -> tuple[dict[str, str], dict[EdgeType, str]]:
    # DGL's modules know a plain graph by these names.
    node_types = schema.node_types if schema.typed else ["_N"]
    edge_types = schema.edge_types if schema.typed else [("_N", "_E", "_N")]
    node_prefixes = {name: schema.node_prefix(index) for index, name in enumerate(node_types)}
    return node_prefixes, {name: schema.edge_prefix(index) for index, name in enumerate(edge_types)}


def _batched_graph(columns: Columns) -> Any:
    import dgl
    import torch

    (node_prefixes, edge_prefixes), graph_count = _prefixes(columns.schema), int(columns.host("counts").sum())
    node_counts = {name: int(columns.host(f"{at}num_sampled_nodes").sum()) for name, at in node_prefixes.items()}
    ends, edges_by_graph = {}, {}
    for triple, prefix in edge_prefixes.items():
        edge_count = int(columns.host(f"{prefix}num_sampled_edges").sum())
        ends[triple] = tuple(as_pairs(columns.tensor(f"{prefix}edge_index"))[:, :edge_count])
        starts = columns.tensor(f"{node_prefixes[triple[2]]}ptr")[: graph_count + 1]
        edges_by_graph[triple] = torch.searchsorted(ends[triple][1], starts).diff()
    graph = dgl.heterograph(ends, node_counts)
    graph.set_batch_num_edges(edges_by_graph)
    graph.set_batch_num_nodes({it: columns.tensor(f"{at}ptr").diff()[:graph_count] for it, at in node_prefixes.items()})
    for name, prefix in node_prefixes.items():
        for key, values in (_node_marks(columns, prefix) | _gathered(columns, f"{prefix}nodes/")).items():
            graph.nodes[name].data[key] = values[: node_counts[name]]
    for triple, prefix in edge_prefixes.items():
        _set_edge_data(graph.edges[triple].data, columns, prefix, slice(len(ends[triple][0])))
    return graph


def _node_marks(columns: Columns, prefix: str) -> dict[str, Any]:
    import dgl

    return {dgl.NID: columns.tensor(f"{prefix}node_ids"), "node_source": columns.tensor(f"{prefix}node_source")}


def _set_edge_data(data: Any, columns: Columns, prefix: str, rows: slice) -> None:
    import dgl

    for key, values in ({dgl.EID: columns.tensor(f"{prefix}edge_ids")} | _gathered(columns, f"{prefix}edges/")).items():
        if values is not None:
            data[key] = values[rows]


def _block(columns: Columns, node_columns: dict[str, dict[str, Any]], hop: int, is_input_layer: bool) -> Any:
    import dgl

    schema = columns.schema
    node_prefixes, edge_prefixes = _prefixes(schema)
    src_counts, dst_counts, edge_ranges, ends = {}, {}, {}, {}
    for name, prefix in node_prefixes.items():
        found = list(accumulate(columns.host(f"{prefix}num_sampled_nodes").tolist()))
        dst_counts[name], src_counts[name] = found[hop], found[hop + 1]
    for triple, prefix in edge_prefixes.items():
        starts = [0, *accumulate(columns.host(f"{prefix}num_sampled_edges").tolist())]
        # `layout: subgraph` expands a node only once, so a layer needs the nearer hops' edges too.
        edge_ranges[triple] = slice(starts[hop] if schema.layout == "blocks" else 0, starts[hop + 1])
        ends[triple] = tuple(as_pairs(columns.tensor(f"{prefix}edge_index"))[:, edge_ranges[triple]])
    # A frame on the host may have come from `Batch.decode`, and there the check costs no wait.
    options = {} if isinstance(columns, Frame) else _without_dgls_check()
    block = dgl.create_block(ends, num_src_nodes=src_counts, num_dst_nodes=dst_counts, **options)

    for name, prefix in node_prefixes.items():
        always = _node_marks(columns, prefix)
        gathered = node_columns[name]
        for key, values in (always | gathered if is_input_layer else always).items():
            block.srcnodes[name].data[key] = values[: src_counts[name]]
        for key, values in (always | gathered if hop == 0 else always).items():
            block.dstnodes[name].data[key] = values[: dst_counts[name]]
    for triple, prefix in edge_prefixes.items():
        _set_edge_data(block.edges[triple].data, columns, prefix, edge_ranges[triple])
    return block
