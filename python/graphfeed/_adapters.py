"""Presents a batch's columns to DGL without copying them."""

import functools
import inspect
from itertools import accumulate
from typing import Any, TypeVar

from graphfeed._errors import Error
from graphfeed._frame import Columns, Frame

_Flat = TypeVar("_Flat", bound=Any)


def as_pairs(flat: _Flat) -> _Flat:
    """All senders and then all receivers, as the two rows of an array or tensor."""
    pairs: _Flat = flat.reshape(2, len(flat) // 2)
    return pairs


def _gathered(columns: Columns, prefix: str) -> dict[str, Any]:
    return {name: columns.tensor(prefix + name) for name in columns.names_under(prefix)}


def to_dgl(columns: Columns) -> list[Any]:
    if columns.schema.layout == "induced":
        raise Error("a batch of `layout: induced` has no layers to make blocks of; use `edge_index`, or another layout")
    hop_count = len(columns.host("num_sampled_edges"))
    return [_block(columns, hop, hop == hop_count - 1) for hop in reversed(range(hop_count))]


@functools.cache
def _without_dgls_check() -> dict[str, bool]:
    """DGL checks a block by reading its largest positions back from the device. From 2.2 on, it can be told not to."""
    import dgl

    return {"node_count_check": False} if "node_count_check" in inspect.signature(dgl.create_block).parameters else {}


def _block(columns: Columns, hop: int, is_input_layer: bool) -> Any:
    import dgl

    schema = columns.schema
    # DGL's modules know a plain graph by these names.
    node_types = schema.node_types if schema.typed else ["_N"]
    edge_types = schema.edge_types if schema.typed else [("_N", "_E", "_N")]
    node_prefixes = {name: schema.node_prefix(index) for index, name in enumerate(node_types)}
    edge_prefixes = {name: schema.edge_prefix(index) for index, name in enumerate(edge_types)}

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
        always = {dgl.NID: columns.tensor(f"{prefix}node_ids"), "node_source": columns.tensor(f"{prefix}node_source")}
        gathered = _gathered(columns, f"{prefix}nodes/")
        for key, values in (always | gathered if is_input_layer else always).items():
            block.srcnodes[name].data[key] = values[: src_counts[name]]
        for key, values in (always | gathered if hop == 0 else always).items():
            block.dstnodes[name].data[key] = values[: dst_counts[name]]
    for triple, prefix in edge_prefixes.items():
        for key, values in (
            {dgl.EID: columns.tensor(f"{prefix}edge_ids")} | _gathered(columns, f"{prefix}edges/")
        ).items():
            if values is not None:
                block.edges[triple].data[key] = values[edge_ranges[triple]]
    return block
