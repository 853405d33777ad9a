"""PyG's seeds as requests to the daemon.

PyG's own code lays out a batch's seeds, negatives and labels, so they mean just what they do there.
"""

from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import torch
from torch_geometric.sampler import NegativeSampling
from torch_geometric.sampler.neighbor_sampler import edge_sample

from graphfeed.pyg._structure import NodeType, Structure


@dataclass(frozen=True)
class Request:
    """The nodes to start from, on the CPU. Seed edges between two node types have two entries, the senders first."""

    nodes: dict[NodeType, Any]
    times: dict[NodeType, Any] | None
    metadata: tuple[Any, ...]  # as a `SamplerOutput` has it
    link_count: int | None = None  # of the positives


def for_nodes(structure: Structure, inputs: Any) -> Request:
    """`inputs` is PyG's `NodeSamplerInput`."""
    node_type, times = inputs.input_type, inputs.time
    if times is None and structure.is_temporal:
        if (own := structure.node_times.get(node_type)) is None:
            raise ValueError("`input_time` is needed, since `time_attr` gives the seed nodes no time of their own")
        times = own[inputs.node.long().to(own.device)]
    return Request(
        {node_type: inputs.node}, None if times is None else {node_type: times}, (inputs.input_id, inputs.time)
    )


def for_links(structure: Structure, inputs: Any, negatives: Any, disjoint: bool) -> Request:
    """`inputs` is PyG's `EdgeSamplerInput`."""
    if inputs.time is None and structure.is_temporal:
        raise ValueError("`edge_label_time` is needed with `time_attr`")

    def note_seeds(nodes: Any, times: Any) -> Any:
        """Stands in for the sampling, which comes later."""
        if structure.is_hetero:
            return SimpleNamespace(nodes=nodes, times=times, batch={})
        return SimpleNamespace(nodes={None: nodes}, times=None if times is None else {None: times}, batch=nodes[:0])

    counts, times = structure.node_counts, {name: own.cpu() for name, own in structure.node_times.items()}
    if structure.is_hetero:
        noted = edge_sample(inputs, note_seeds, counts, disjoint, times or None, negatives)
    else:
        noted = edge_sample(inputs, note_seeds, counts[None], disjoint, times.get(None), negatives)
    return Request(noted.nodes, noted.times, noted.metadata, len(inputs.row))


class SeededNegatives(NegativeSampling):  # type: ignore[misc]
    """Draws with a generator of its own. Requests run ahead of training, and how far must not change any draw."""

    def __init__(self, like: Any, random_seed: int) -> None:
        self.__dict__.update(vars(like))
        self._generator = torch.Generator().manual_seed(random_seed)

    def sample(self, num_samples: int, endpoint: str, num_nodes: int) -> Any:
        weights = self.src_weight if endpoint == "src" else self.dst_weight
        if weights is None:
            return torch.randint(num_nodes, (num_samples,), generator=self._generator, device="cpu")
        if weights.numel() != num_nodes:
            raise ValueError(f"`neg_sampling` has {weights.numel()} weights for {endpoint}, but {num_nodes} nodes")
        return torch.multinomial(weights.cpu(), num_samples, replacement=True, generator=self._generator)
