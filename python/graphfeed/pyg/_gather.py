"""Makes a batch of a sampled subgraph, with the attributes that the graph has at this moment."""

import copy
from typing import Any

import torch
from torch_geometric.sampler import HeteroSamplerOutput
from torch_geometric.typing import SparseTensor

from graphfeed.pyg._memory import ReusedMemory


def subgraph(data: Any, out: Any, memory: ReusedMemory) -> Any:
    """All of a batch but what tells of its seeds. `out` is PyG's `SamplerOutput` or `HeteroSamplerOutput`."""
    batch = copy.copy(data)
    if not isinstance(out, HeteroSamplerOutput):
        (whole,), (part,) = data.stores, batch.stores
        _take_nodes(data, whole, part, out.node, memory)
        _take_edges(data, whole, part, (out.row, out.col, out.edge), memory)
        _set_unless_given(part, "n_id", out.node)
        _set_unless_given(part, "e_id", None if out.edge is None else out.edge.long())
        # A store drops a key that is set to None.
        part["batch"] = out.batch
        part["num_sampled_nodes"], part["num_sampled_edges"] = out.num_sampled_nodes, out.num_sampled_edges
        return batch

    nothing = torch.empty(0, dtype=torch.int64, device="cpu")
    for name, whole in data.node_items():
        nodes, part = out.node.get(name, nothing), batch[name]
        _take_nodes(data, whole, part, nodes, memory)
        _set_unless_given(part, "n_id", nodes)
    for name, whole in data.edge_items():
        edges, part = tuple(by_type.get(name, nothing) for by_type in (out.row, out.col, out.edge)), batch[name]
        _take_edges(data, whole, part, edges, memory)
        _set_unless_given(part, "e_id", None if edges[2] is None else edges[2].long())
    for name in out.node.keys() - set(data.node_types):
        batch[name]["n_id"] = out.node[name]
    for key in ("batch", "num_sampled_nodes", "num_sampled_edges"):
        for name, value in (getattr(out, key) or {}).items():
            batch[name][key] = value
    return batch


def _set_unless_given(store: Any, key: str, value: Any) -> None:
    """A graph's own `n_id` and `e_id` are attributes like any other."""
    if key not in store:
        store[key] = value


def _take_nodes(data: Any, whole: Any, part: Any, nodes: Any, memory: ReusedMemory) -> None:
    nodes = nodes.long()
    for key, values in whole.items():
        if key == "num_nodes":
            part[key] = nodes.shape[0]
        elif whole.is_node_attr(key):
            part[key] = memory.select(values, data.__cat_dim__(key, values, whole), nodes)


def _take_edges(data: Any, whole: Any, part: Any, edges: tuple[Any, ...], memory: ReusedMemory) -> None:
    """Edges that were made bidirectional may have no ids, and then have no attributes."""
    senders, receivers, ids = edges
    for key, values in whole.items():
        if key == "edge_index":
            part[key] = _stacked(senders, receivers).to(values.device)
        elif key == "adj_t":
            part[key] = _adjacency(values, edges, part.size(), memory)
        elif whole.is_edge_attr(key):
            part[key] = None if ids is None else memory.select(values, data.__cat_dim__(key, values, whole), ids.long())


def _stacked(senders: Any, receivers: Any) -> Any:
    """Needs no copy while the two are still the rows of the tensor that was sampled."""
    both = senders._base
    if both is not None and both is receivers._base and both.shape == (2, senders.shape[0]) == (2, *receivers.shape):
        places = senders.storage_offset(), receivers.storage_offset(), senders.stride(), receivers.stride()
        if places == (0, senders.shape[0], (1,), (1,)) and both.is_contiguous():
            return both
    return torch.stack([senders, receivers])


def _adjacency(whole: Any, edges: tuple[Any, ...], counts: tuple[int, int], memory: ReusedMemory) -> Any:
    """`adj_t` has a row for each receiver. `counts` are those of the senders and the receivers."""
    is_torch_sparse = isinstance(whole, SparseTensor)
    device, values = (whole.device(), whole.storage.value()) if is_torch_sparse else (whole.device, whole.values())
    senders, receivers, ids = edges[0].long().to(device), edges[1].long().to(device), edges[2]
    taken = None if values is None or ids is None else memory.select(values, 0, ids.long())
    if is_torch_sparse:
        return SparseTensor(row=receivers, col=senders, value=taken, sparse_sizes=counts[::-1], trust_data=True)
    order = (receivers * counts[0] + senders).argsort(stable=True)
    offsets = torch.searchsorted(receivers[order], torch.arange(counts[1] + 1, device=device))
    taken = values.new_ones(len(order), *values.shape[1:]) if taken is None else taken[order]
    return torch.sparse_csr_tensor(offsets, senders[order], taken, (*counts[::-1], *taken.shape[1:]))
