"""The daemon's batches as the outputs of a PyG sampler."""

import weakref
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch_geometric.sampler import HeteroSamplerOutput, SamplerOutput
from torch_geometric.sampler.base import SubgraphType

from graphfeed._batch import Batch
from graphfeed._frame import Array
from graphfeed.pyg._requests import Request
from graphfeed.pyg._structure import Structure

_MOST_LENT_BATCHES = 5
_LEAST_LENT_EDGES = 4096  # Fewer are copied faster than they are kept track of.

# For each batch whose tensors lie on its frame, the arrays under them.
_lent: list[list[weakref.ref[Array]]] = []


def _tensor_maker(batch: Batch) -> Callable[[Any], Any]:
    """A tensor on a frame holds its slot. So a script that keeps its batches, as `list(loader)` does, gets copies."""
    if sum(batch.num_sampled_edges) < _LEAST_LENT_EDGES:
        return _copy
    _lent[:] = [arrays for arrays in _lent if any(array() is not None for array in arrays)]
    if len(_lent) >= _MOST_LENT_BATCHES:
        return _copy
    arrays: list[weakref.ref[Array]] = []
    _lent.append(arrays)

    def lend(array: Array) -> Any:
        arrays.append(weakref.ref(array))
        return torch.from_numpy(array)

    return lend


def _copy(array: Array) -> Any:
    return torch.from_numpy(array.copy())


def sampler_output(structure: Structure, request: Request, batch: Batch, kind: Any) -> Any:
    """`kind` is PyG's `SubgraphType`."""
    to_tensor = _tensor_maker(batch)
    # Types keep their order. The daemon may have an empty edge type more, which comes last.
    node_sets = dict(zip(structure.node_counts, batch.node_types.values(), strict=True))
    edge_sets = dict(zip(structure.edges, batch.edge_types.values(), strict=False))
    ends = {name: to_tensor(edges.edge_index).unbind() for name, edges in edge_sets.items()}
    fields: dict[str, dict[Any, Any]] = {
        "node": {name: to_tensor(nodes.node_ids) for name, nodes in node_sets.items()},
        "row": {name: senders for name, (senders, _) in ends.items()},
        "col": {name: receivers for name, (_, receivers) in ends.items()},
        "edge": {name: to_tensor(edges.edge_ids) for name, edges in edge_sets.items()},
    }
    for name, edges in structure.edges.items():
        if edges.ids is not None:
            fields["edge"][name] = edges.ids[fields["edge"][name]]
    if batch.node_seed is not None:
        fields["batch"] = dict(zip(node_sets, map(to_tensor, _subgraph_numbers(batch, request)), strict=True))
    if kind != SubgraphType.induced:
        fields["num_sampled_nodes"] = {name: nodes.num_sampled_nodes for name, nodes in node_sets.items()}
        fields["num_sampled_edges"] = {name: edges.num_sampled_edges for name, edges in edge_sets.items()}

    if structure.is_hetero:
        out = HeteroSamplerOutput(**fields, metadata=request.metadata)
    else:
        out = SamplerOutput(**{key: values[None] for key, values in fields.items()}, metadata=request.metadata)
    if kind == SubgraphType.bidirectional:
        out = out.to_bidirectional()
    if (dtype := structure.index_dtype) != torch.int64:
        for key in fields.keys() & {"node", "row", "col", "batch"}:
            old = getattr(out, key)
            new = {name: it.to(dtype) for name, it in old.items()} if structure.is_hetero else old.to(dtype)
            setattr(out, key, new)
    return out


def _subgraph_numbers(batch: Batch, request: Request) -> list[Array]:
    """PyG's `batch`, by node type. For links it is the place of a node's seed among all seeds, modulo the positives."""
    numbers = [np.asarray(nodes.node_seed) for nodes in batch.node_types.values()]
    if request.link_count is None:
        return numbers
    sender_count, *others = map(len, request.nodes.values())
    if others and sender_count % request.link_count:
        # `node_seed` is the same at both ends of a pair. A seed has its subgraph's lowest place, which spreads outward.
        places, (senders, receivers) = np.arange(len(batch.node_ids)), batch.edge_index
        for _ in batch.num_sampled_edges:
            np.minimum.at(places, senders, places[receivers])
        numbers = [places[batch.node_type == index] for index in range(len(numbers))]
    return [own % request.link_count for own in numbers]
