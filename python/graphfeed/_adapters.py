"""Presents a batch's columns to PyG and DGL without copying them."""

import functools
import inspect
from itertools import accumulate
from typing import Any, TypeVar

from graphfeed._frame import Columns, Frame

# Column names, and what PyG calls them. `write_graph` reads these backwards.
PYG_NODE_NAMES = {"feat": "x", "label": "y"}
PYG_EDGE_NAMES = {"feat": "edge_attr", "weight": "edge_weight"}

_Flat = TypeVar("_Flat", bound=Any)


def as_pairs(flat: _Flat) -> _Flat:
    """All senders and then all receivers, as the two rows of an array or tensor."""
    pairs: _Flat = flat.reshape(2, len(flat) // 2)
    return pairs


def to_pyg(columns: Columns) -> Any:
    from torch_geometric.data import Data, HeteroData

    schema = columns.schema
    data = HeteroData() if schema.typed else Data()
    node_stores = [data[name] for name in schema.node_types] if schema.typed else data.stores
    edge_stores = [data[name] for name in schema.edge_types] if schema.typed else data.stores

    # PyG's stores drop a key that is set to None, so absent columns stay absent.
    for index, store in enumerate(node_stores):
        prefix = schema.node_prefix(index)
        store["n_id"] = columns.tensor(f"{prefix}node_ids")
        store["num_nodes"] = len(store["n_id"])
        store["node_source"] = columns.tensor(f"{prefix}node_source")
        store["batch"] = columns.tensor(f"{prefix}node_seed")
        store["num_sampled_nodes"] = columns.host(f"{prefix}num_sampled_nodes").tolist()
    for index, store in enumerate(edge_stores):
        prefix = schema.edge_prefix(index)
        store["edge_index"] = as_pairs(columns.tensor(f"{prefix}edge_index"))
        store["e_id"] = columns.tensor(f"{prefix}edge_ids")
        store["num_sampled_edges"] = columns.host(f"{prefix}num_sampled_edges").tolist()

    seeds = (edge_stores if schema.task == "link" else node_stores)[schema.seed_type]
    seeds["batch_size"] = int(columns.host("counts").sum())
    if schema.task == "link":
        seeds["edge_label_index"] = as_pairs(columns.tensor(f"{schema.edge_prefix(schema.seed_type)}edge_label_index"))
        seeds["edge_label"] = columns.tensor("edge_label")
    seeds["edge_label_time" if schema.task == "link" else "seed_time"] = columns.tensor("seed_time")
    seeds["input_id"] = columns.tensor("seed_rows")
    if schema.dst_negatives is not None:
        src, _, dst = schema.edge_types[schema.seed_type]
        ends = [node_stores[schema.node_types.index(name)] for name in (src, dst)]
        _add_triplets(ends, seeds["edge_label_index"], seeds["batch_size"], schema.dst_negatives)

    _add_gathered(seeds, _gathered(columns, "seeds/"), {"label": "y"}, "seed_")
    for index, store in enumerate(node_stores):
        _add_gathered(store, _gathered(columns, f"{schema.node_prefix(index)}nodes/"), PYG_NODE_NAMES, "node_")
    for index, store in enumerate(edge_stores):
        _add_gathered(store, _gathered(columns, f"{schema.edge_prefix(index)}edges/"), PYG_EDGE_NAMES, "edge_")
    return data


def _add_triplets(stores: list[Any], pairs: Any, positive_count: int, negative_count: int) -> None:
    """`stores` are those of the node types at the two ends. A batch with no seeds has the stream's `negative_count`."""
    negative_count = pairs.shape[1] // positive_count - 1 if positive_count else negative_count
    if negative_count:
        stores[0]["src_index"], stores[1]["dst_pos_index"] = pairs[0, :positive_count], pairs[1, :positive_count]
        negatives = pairs[1, positive_count:]
        stores[1]["dst_neg_index"] = (
            negatives if negative_count == 1 else negatives.view(negative_count, positive_count).t()
        )


def _gathered(columns: Columns, prefix: str) -> dict[str, Any]:
    return {name: columns.tensor(prefix + name) for name in columns.names_under(prefix)}


def _add_gathered(store: Any, tensors: dict[str, Any], pyg_names: dict[str, str], if_taken: str) -> None:
    # `feat` has the first claim on `x`, also where a coordinate has that name.
    for name in sorted(tensors, key=lambda name: name not in pyg_names):
        key = pyg_names.get(name, name)
        while key in store:
            key = if_taken + key
        store[key] = tensors[name]


def to_dgl(columns: Columns) -> list[Any]:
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
