"""A PyG sampler whose work the daemon does."""

import operator
import os
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch_geometric.sampler import BaseSampler, NegativeSampling, NumNeighbors
from torch_geometric.sampler.base import SubgraphType

from graphfeed._seeds import Seeds
from graphfeed.pyg._outputs import sampler_output
from graphfeed.pyg._requests import Request, SeededNegatives, for_links, for_nodes
from graphfeed.pyg._served import ServedGraph, serve
from graphfeed.pyg._structure import Structure, ends_of
from graphfeed.pyg._tables import Tables, TimeKeys

# The daemon's limits, as in docs/stream-file.md.
_MOST_HOPS = 16
_LARGEST_FANOUT = 1_000_000


def draw_random_seed(generator: Any = None) -> int:
    """Takes from the generator just what a torch DataLoader does, so that `shuffle` then gives PyG's order."""
    return int(torch.empty((), dtype=torch.int64, device="cpu").random_(generator=generator).item())


@dataclass(frozen=True)
class _Served:
    """A structure as the daemon has it."""

    graph: ServedGraph
    node_names: dict[Any, str]
    edge_names: dict[Any, str]
    time_keys: TimeKeys | None
    has_weights: bool


@dataclass(frozen=True)
class _Stream:
    served: _Served
    name: str
    is_disjoint: bool


class DaemonSampler(BaseSampler):  # type: ignore[misc]
    """Its settings are attributes, as in PyG's `NeighborSampler`, and each loop takes them as they then are."""

    def __init__(
        self,
        structure: Structure,
        num_neighbors: Any,
        replace: bool,
        subgraph_type: Any,
        disjoint: bool,
        temporal_strategy: str,
    ) -> None:
        self.structure = structure
        self.num_neighbors = num_neighbors
        self.replace = replace
        self.subgraph_type = SubgraphType(subgraph_type)
        self.disjoint = disjoint or structure.is_temporal
        self.temporal_strategy = temporal_strategy
        self._served: dict[Any, _Served] = {}
        self._streams: dict[Any, _Stream] = {}

    @property
    def num_neighbors(self) -> Any:
        return self._num_neighbors

    @num_neighbors.setter
    def num_neighbors(self, given: Any) -> None:
        self._num_neighbors = given if isinstance(given, NumNeighbors) else NumNeighbors(given)

    def __reduce__(self) -> tuple[Any, ...]:
        settings = self.num_neighbors, self.replace, self.subgraph_type, self.disjoint, self.temporal_strategy
        return DaemonSampler, (self.structure, *settings)

    def sample_from_nodes(self, inputs: Any, **_: Any) -> Any:
        return self._sample_one(inputs, None)

    def sample_from_edges(self, inputs: Any, neg_sampling: Any = None) -> Any:
        return self._sample_one(inputs, neg_sampling)

    def _sample_one(self, inputs: Any, negatives: Any) -> Any:
        stream = self.stream_for(inputs, negatives)
        request = self._request(stream, inputs, negatives)
        batch = stream.served.graph.loader(stream.name).sample(_seeds(stream, request, draw_random_seed()))
        return sampler_output(self.structure, request, batch, SubgraphType(self.subgraph_type))

    def sample_each(self, all_inputs: Any, indexes: Iterable[Any], negatives: Any, random_seed: int) -> Iterator[Any]:
        """The output for each `all_inputs[index]`, with the next ones under way."""
        stream, kind = self.stream_for(all_inputs, negatives), SubgraphType(self.subgraph_type)
        if type(negatives) is NegativeSampling:
            negatives = SeededNegatives(negatives, random_seed)
        under_way: deque[Request] = deque()

        def all_seeds() -> Iterator[Seeds]:
            for number, index in enumerate(indexes):
                inputs = all_inputs[torch.from_numpy(np.array(index, np.int64)) if type(index) is list else index]
                under_way.append(self._request(stream, inputs, negatives))
                yield _seeds(stream, under_way[-1], random_seed + number)

        def output(batch: Any) -> Any:
            return sampler_output(self.structure, under_way.popleft(), batch, kind)

        yield from map(output, stream.served.graph.loader(stream.name).sample_each(all_seeds()))

    def _request(self, stream: _Stream, inputs: Any, negatives: Any) -> Request:
        if hasattr(inputs, "node"):
            return for_nodes(self.structure, inputs)
        return for_links(self.structure, inputs, negatives, stream.is_disjoint)

    def stream_for(self, inputs: Any, negatives: Any) -> _Stream:
        """The stream for seeds of this kind. The first call in a process hands the graph over."""
        is_disjoint = bool(self.disjoint) or self.structure.is_temporal
        seed_types = (inputs.input_type,) * 2 if hasattr(inputs, "node") else ends_of(inputs.input_type)
        has_triplets = is_disjoint and negatives is not None and negatives.is_triplet()
        settings = repr(self.num_neighbors), self.replace, self.subgraph_type, self.temporal_strategy
        key = os.getpid(), seed_types, is_disjoint, has_triplets, settings
        if key not in self._streams:
            self._streams[key] = self._add_stream(seed_types, is_disjoint, has_triplets)
        return self._streams[key]

    def _add_stream(self, seed_types: tuple[Any, Any], is_disjoint: bool, has_triplets: bool) -> _Stream:
        if self.temporal_strategy not in ("uniform", "last"):
            raise ValueError(f"`temporal_strategy` must be 'uniform' or 'last', not {self.temporal_strategy!r}")
        if unknown := [name for name in seed_types if name not in self.structure.node_counts]:
            raise ValueError(f"the seeds have the node type {unknown[0]!r}, which the graph lacks")
        fanouts = self._fanouts()
        # Only seed edges can have two node types, and they need an edge type with those ends.
        is_link = seed_types[0] != seed_types[1]
        served = self._serve(self.structure.joining(*seed_types) if is_link else self.structure)
        no_fanouts = [0] * len(next(iter(fanouts.values()), []))
        is_recent = served.time_keys is not None and self.temporal_strategy == "last"
        if is_recent and served.has_weights:
            raise NotImplementedError("`weight_attr` is not supported with `temporal_strategy='last'`")
        keys: dict[str, Any] = {
            "fanouts": {name: fanouts.get(edge_type, no_fanouts) for edge_type, name in served.edge_names.items()},
            "layout": "induced" if SubgraphType(self.subgraph_type) == SubgraphType.induced else "subgraph",
            "sampler": "recent" if is_recent else "weighted" if served.has_weights else "uniform",
            "replace": bool(self.replace),
            "temporal": served.time_keys is not None and {"nodes": False},
            "concat_sources": [not is_disjoint],
            "edge_ids": True,
        }
        seed_type = served.node_names[seed_types[0]]
        if is_link:
            seed_type = next(name for triple, name in served.edge_names.items() if ends_of(triple) == seed_types)
            # Triplets bring their own negatives, however many, and other negatives come as pairs among the positives.
            keys["negatives"] = {"count": 1, "triplet": True} if has_triplets else 0
            keys |= {"task": "link", "exclude": False}
        return _Stream(served, served.graph.add_stream(seed_type, keys), is_disjoint)

    def _serve(self, structure: Structure) -> _Served:
        key = os.getpid(), tuple(structure.edges)
        if key not in self._served:
            tables = Tables(structure)
            names = tables.node_names, tables.edge_names
            self._served[key] = _Served(serve(tables), *names, tables.time_keys, tables.has_weights)
        return self._served[key]

    def _fanouts(self) -> dict[Any, list[int]]:
        # A `NumNeighbors` remembers its first answer, which may have been for another graph.
        given = NumNeighbors(self.num_neighbors.values, self.num_neighbors.default)
        structure = self.structure
        by_type = given.get_values(list(structure.edges)) if structure.is_hetero else {None: given.get_values()}
        fanouts = {}
        for edge_type, hops in by_type.items():
            if isinstance(hops, dict):
                raise ValueError("`num_neighbors` must be a list, since the graph is homogeneous")
            if len(hops) > _MOST_HOPS:
                raise NotImplementedError(
                    f"`num_neighbors` has {len(hops)} hops, and at most {_MOST_HOPS} are supported"
                )
            edge_count = len(structure.edges[edge_type].senders)
            fanouts[edge_type] = [self._fanout(operator.index(count), edge_count) for count in hops]
        return fanouts

    def _fanout(self, count: int, edge_count: int) -> int:
        if count <= _LARGEST_FANOUT:
            return max(count, -1)
        if count >= edge_count and not self.replace:
            return -1
        raise NotImplementedError(
            f"`num_neighbors` has {count}, and at most {_LARGEST_FANOUT} are supported; -1 is all"
        )


def _seeds(stream: _Stream, request: Request, key: int) -> Seeds:
    first, *others = (nodes.numpy() for nodes in request.nodes.values())
    time, time_keys = None, stream.served.time_keys
    if time_keys is not None and request.times is not None:
        time = time_keys.of_seeds(next(iter(request.times.values())))
    if not others:
        return Seeds(nodes=first, time=time, key=key)
    second = others[0]
    if not stream.is_disjoint:
        # Each end is in a merged batch once, so it does not matter which are paired or how often.
        count = max(len(first), len(second))
        return Seeds(edges=np.stack([np.resize(first, count), np.resize(second, count)]), key=key)
    positives, *rounds = second.reshape(-1, len(first))
    negatives = np.stack(rounds, axis=1) if rounds else None
    return Seeds(edges=np.stack([first, positives]), negatives=negatives, time=time, key=key)
