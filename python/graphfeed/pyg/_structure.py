"""What sampling needs to know of a PyG graph: its sizes and edges, with their times and weights."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch_geometric.data import HeteroData
from torch_geometric.sampler import NeighborSampler
from torch_geometric.typing import SparseTensor

# A homogeneous graph's one node type and one edge type are both called None, as in PyG.
NodeType = str | None
EdgeType = tuple[str, str, str] | None


def ends_of(edge_type: EdgeType) -> tuple[NodeType, NodeType]:
    return (None, None) if edge_type is None else (edge_type[0], edge_type[-1])


@dataclass(frozen=True)
class Edges:
    """Tensors by edge, on any device. Most are the user's own."""

    senders: Any
    receivers: Any
    time: Any = None
    weight: Any = None
    ids: Any = None  # Each edge's `e_id`, where that is not its place here.


@dataclass(frozen=True)
class Structure:
    node_counts: dict[NodeType, int]
    edges: dict[EdgeType, Edges]
    node_times: dict[NodeType, Any] = field(default_factory=dict)

    @property
    def is_hetero(self) -> bool:
        return None not in self.node_counts

    @property
    def is_temporal(self) -> bool:
        return bool(self.node_times) or any(edges.time is not None for edges in self.edges.values())

    @property
    def index_dtype(self) -> Any:
        """PyG gives positions the dtype of the first edge type's `edge_index`."""
        return next((edges.senders.dtype for edges in self.edges.values()), torch.int64)

    def joining(self, sender: str, receiver: str) -> "Structure":
        """With an edge type from one node type to the other, be it an empty one."""
        if any(ends_of(edge_type) == (sender, receiver) for edge_type in self.edges):
            return self
        return replace(self, edges=self.edges | {(sender, "", receiver): no_edges()})


def no_edges() -> Edges:
    return Edges(*torch.empty((2, 0), dtype=torch.int64))


def of_data(data: Any, time_attr: str | None, weight_attr: str | None) -> Structure:
    """`data` is a `Data` or a `HeteroData`."""
    is_hetero = isinstance(data, HeteroData)
    node_stores = dict(data.node_items()) if is_hetero else {None: data.stores[0]}
    edge_stores = dict(data.edge_items()) if is_hetero else node_stores

    def holders(stores: dict[Any, Any], is_of_level: str) -> dict[Any, Any]:
        found = {name: store for name, store in stores.items() if time_attr in store}
        return {name: it[time_attr] for name, it in found.items() if is_hetero or getattr(it, is_of_level)(time_attr)}

    node_times, edge_times = holders(node_stores, "is_node_attr"), holders(edge_stores, "is_edge_attr")
    if node_times and edge_times:
        raise ValueError(f"`time_attr`: {time_attr!r} has both node-level and edge-level values; keep one kind")
    if time_attr is not None and not node_times and not edge_times:
        raise ValueError(f"`time_attr`: {time_attr!r} is neither a node-level nor an edge-level attribute of `data`")
    if weight_attr is not None and not any(weight_attr in store for store in edge_stores.values()):
        raise KeyError(f"`weight_attr`: the edges of `data` have no attribute {weight_attr!r}")

    edges = {
        name: replace(_edges_in(store), time=edge_times.get(name), weight=store.get(weight_attr))
        for name, store in edge_stores.items()
    }
    stated_counts = (
        {name: store.num_nodes for name, store in node_stores.items()} if is_hetero else {None: data.num_nodes}
    )
    return Structure(_node_counts(stated_counts, edges), edges, node_times)


def _edges_in(store: Any) -> Edges:
    if "adj" in store:
        raise NotImplementedError("`data` with an `adj` is not supported; give it `adj_t` or `edge_index`")
    if "adj_t" not in store:
        return Edges(*_plain(store["edge_index"])) if "edge_index" in store else no_edges()
    adj_t = store["adj_t"]
    if isinstance(adj_t, SparseTensor):
        receivers, senders, _ = adj_t.coo()
        return Edges(senders, receivers)
    if adj_t.layout != torch.sparse_csr:
        raise NotImplementedError(f"`data` with an `adj_t` in {adj_t.layout} is not supported; use `to_sparse_csr()`")
    return _from_csc(adj_t.crow_indices(), adj_t.col_indices())


def _plain(edge_index: Any) -> Any:
    return edge_index.as_tensor() if hasattr(edge_index, "as_tensor") else torch.as_tensor(edge_index)


def _from_csc(offsets: Any, senders: Any) -> Edges:
    return Edges(senders, torch.repeat_interleave(offsets.diff()))


def _node_counts(stated: Mapping[Any, int | None], edges: dict[EdgeType, Edges]) -> dict[NodeType, int]:
    """A type that does not tell its size ends with the last node that an edge has."""
    counts = {name: int(count or 0) for name, count in stated.items()}
    for edge_type, own in edges.items():
        for name, nodes in zip(ends_of(edge_type), (own.senders, own.receivers), strict=True):
            if stated.get(name) is None:
                counts[name] = max(counts.get(name, 0), int(nodes.max()) + 1 if len(nodes) else 0)
    return counts


def of_sampler(sampler: Any) -> Structure:
    """The graph that one of PyG's samplers has sorted for itself."""
    if type(sampler) is not NeighborSampler or getattr(sampler, "sample_direction", "forward") != "forward":
        raise NotImplementedError(
            "`neighbor_sampler` must be the sampler of another of these loaders, or PyG's own `NeighborSampler` with "
            f"its default `sample_direction`; this {type(sampler).__name__} is not supported"
        )
    if not sampler.is_hetero:
        own = _from_csc(sampler.colptr, sampler.row)
        own = replace(own, time=sampler.edge_time, weight=sampler.edge_weight, ids=sampler.perm)
        node_times = {} if sampler.node_time is None else {None: sampler.node_time}
        return Structure({None: sampler.num_nodes}, {None: own}, dict(node_times.items()))

    def value(by_type: Any, edge_type: Any) -> Any:
        """PyG keys some of these by the triple, and others by its words joined."""
        return (by_type or {}).get(edge_type, (by_type or {}).get(sampler.to_rel_type[edge_type]))

    edges = {
        name: replace(
            _from_csc(value(sampler.colptr_dict, name), value(sampler.row_dict, name)),
            time=value(sampler.edge_time, name),
            weight=value(sampler.edge_weight, name),
            ids=value(sampler.perm, name),
        )
        for name in sampler.edge_types
    }
    return Structure(_node_counts(sampler.num_nodes, edges), edges, dict(sampler.node_time or {}))
