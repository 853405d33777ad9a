"""Some consecutive graphs of a data set, with each attribute's values laid end to end."""

from collections.abc import Collection, Mapping
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from graphfeed._errors import BadArgument
from graphfeed._frame import Array

Level: TypeAlias = Literal["graph", "node", "edge"]
Levels: TypeAlias = Mapping[str, Level | None]
"""The argument `levels` of `write_graph`."""

MIXED_KINDS = "`data` has graphs with types and graphs without; write them to two folders"


class Ragged(NamedTuple):
    values: Array
    sizes: Array
    """Each graph's number of rows, which is 0 where it lacks the attribute."""
    is_scalar: bool = False


class Store(NamedTuple):
    """Plain graphs have one, under None. Typed ones have one for each type, and that for the graphs themselves."""

    counts: dict[Level, Array]
    """For each level that its attributes can have, how many rows each graph has there."""
    attributes: dict[str, Ragged]
    ends: Array | None
    """Of shape [edges, 2], with the nodes numbered within each graph."""


class Chunk(NamedTuple):
    first: int
    graph_count: int
    is_typed: bool
    stores: dict[Any, Store]

    def size_bytes(self) -> int:
        arrays = [found.values for store in self.stores.values() for found in store.attributes.values()]
        return sum(values.nbytes for values in arrays + [it.ends for it in self.stores.values() if it.ends is not None])


def title(name: str, store_key: Any) -> str:
    return f"`{name}`" if store_key is None else f"`{name}` of {store_key!r}"


def refusal(name: str, store_key: Any, problem: str, remedy: str = "") -> BadArgument:
    leave_out = f'leave it out with levels={{"{name}": None}}'
    return BadArgument(
        f"{title(name, store_key)} cannot be written: {problem}; {remedy}{remedy and ', or '}{leave_out}"
    )


def end_types(store_key: Any) -> tuple[Any, Any]:
    return (None, None) if store_key is None else (store_key[0], store_key[2])


def common_dtype(dtypes: Collection[np.dtype[Any]]) -> np.dtype[Any]:
    """As in torch, integers beside floats take the floats' width. Raises a `ValueError` if there is none."""
    # bfloat16 is held as marked integers, and numpy compares dtypes without their marks.
    kinds = {"bfloat16" if dtype.metadata else "numbers" if dtype.kind in "biuf" else dtype.kind for dtype in dtypes}
    if kinds & {"O", "V", "c"}:
        raise ValueError("it is neither real numbers nor text")
    if len(kinds) > 1:
        raise ValueError(f"it is of the types {sorted({'bfloat16' if it.metadata else it.name for it in dtypes})}")
    if kinds == {"bfloat16"}:
        return next(iter(dtypes))
    return np.result_type(*({dtype for dtype in dtypes if dtype.kind == "f"} or set(dtypes)))


def make_chunk(
    first: int, graph_count: int, is_typed: bool, found: dict[Any, dict[str, Ragged]], node_counts: dict[Any, Array]
) -> Chunk:
    """`found` has `edge_index` with a row for each edge. A node count of -1 is taken from the edges, as in PyG."""
    edges = {
        key: _checked_ends(attributes.pop("edge_index", None), key, graph_count)
        for key, attributes in found.items()
        if isinstance(key, tuple) or not is_typed
    }
    named = [node_type for key in edges for node_type in end_types(key)]
    counts = {key: np.full(graph_count, -1) for key in named} | node_counts
    if any(own.min() < 0 for own in counts.values()):
        counts = _counted_by_edges(counts, edges, first)
    for key, ends in edges.items():
        _check_within_graphs(ends, key, counts, first)

    stores = {}
    for key in dict.fromkeys([*found, *counts]):
        rows: dict[Level, Array] = {"graph": np.ones(graph_count, np.int64)} if key is None else {}
        if key in counts:
            rows["node"] = counts[key]
        if key in edges:
            rows["edge"] = edges[key].sizes
        stores[key] = Store(rows, found.get(key, {}), edges[key].values if key in edges else None)
    return Chunk(first, graph_count, is_typed, stores)


def _checked_ends(ends: Ragged | None, store_key: Any, graph_count: int) -> Ragged:
    if ends is None or not ends.values.size:
        return Ragged(np.empty((0, 2), np.int64), np.zeros(graph_count, np.int64))
    if ends.values.shape[1:] != (2,) or ends.values.dtype.kind not in "iu" or ends.values.dtype.metadata:
        found = f"{ends.values.dtype} {ends.values.shape[::-1]}"
        raise BadArgument(f"{title('edge_index', store_key)} must be integers of shape [2, edges], not {found}")
    return ends._replace(values=ends.values.astype(np.int64, copy=False))


def _counted_by_edges(counts: dict[Any, Array], edges: dict[Any, Ragged], first: int) -> dict[Any, Array]:
    least = {key: np.zeros_like(own) for key, own in counts.items()}
    for key, ends in edges.items():
        graphs = np.arange(len(ends.sizes)).repeat(ends.sizes)
        for side, node_type in enumerate(end_types(key)):
            np.maximum.at(least[node_type], graphs, ends.values[:, side] + 1)
    if len(bad := np.flatnonzero(np.all([(own < 0) & (least[key] == 0) for key, own in counts.items()], axis=0))):
        raise BadArgument(f"nothing tells how many nodes graph {first + bad[0]} has; set its `num_nodes`")
    return {key: np.where(own < 0, least[key], own) for key, own in counts.items()}


def _check_within_graphs(ends: Ragged, store_key: Any, counts: dict[Any, Array], first: int) -> None:
    for side, node_type in enumerate(end_types(store_key)):
        nodes = ends.values[:, side]
        if len(bad := np.flatnonzero((nodes < 0) | (nodes >= counts[node_type].repeat(ends.sizes)))):
            graph = np.searchsorted(ends.sizes.cumsum(), bad[0], side="right")
            raise BadArgument(
                f"{title('edge_index', store_key)} names node {nodes[bad[0]]} in graph {first + graph}, which has "
                f"{counts[node_type][graph]}; number each graph's nodes from 0, or set its `num_nodes`"
            )
