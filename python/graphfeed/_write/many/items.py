"""Makes a chunk of graphs that are objects or dictionaries of their own."""

import sys
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain, repeat
from typing import Any

import numpy as np

from graphfeed._errors import BadArgument
from graphfeed._frame import Array
from graphfeed._write.arrays import NODE_KEYS, is_sparse, to_numpy
from graphfeed._write.many.chunk import MIXED_KINDS, Chunk, Levels, Ragged, common_dtype, make_chunk, refusal, title
from graphfeed._write.tables import is_loose

_COUNTING_KEYS = ("x", "feat", "pos", "n_id")
_NEVER_ADJACENCY = (*NODE_KEYS, "edge_attr")
_PYG_MODULES = ("torch_geometric.data.data", "torch_geometric.data.hetero_data")


def is_graph(data: Any) -> bool:
    return isinstance(data, Mapping) or hasattr(data, "to_dict")


def chunk_of_items(graphs: Sequence[Any], first: int, levels: Levels) -> Chunk:
    classes = set(map(type, graphs))
    if not all(issubclass(it, Mapping) or hasattr(it, "to_dict") for it in classes):
        at = next(at for at, graph in enumerate(graphs) if not is_graph(graph))
        kinds = "a PyG Data or HeteroData, or a dictionary of arrays"
        raise BadArgument(f"each item of `data` must be {kinds}, and item {first + at} is a {type(graphs[at])}")
    own_rules = {it for it in classes if hasattr(it, "__inc__") and it.__module__ not in _PYG_MODULES}
    mappings = [_by_own_rules(graph, levels) if type(graph) in own_rules else _as_mapping(graph) for graph in graphs]
    is_typed = _has_types(set(chain.from_iterable(mappings)))
    if is_typed and not all(map(_has_types, mappings)):
        raise BadArgument(MIXED_KINDS)
    by_store = _by_store(mappings) if is_typed else {None: mappings}

    found, node_counts = {}, {}
    for store_key, stores in by_store.items():
        names = dict.fromkeys(chain.from_iterable(stores))
        found[store_key] = {
            name: join(name, [store.get(name) for store in stores], store_key)
            for name in names
            if name != "num_nodes" and levels.get(name, "kept")
        }
        if isinstance(store_key, str) or not is_typed:
            node_counts[store_key] = _node_counts(stores, list(names), found[store_key], levels, store_key)
    return make_chunk(first, len(graphs), is_typed, found, node_counts)


def _has_types(keys: Iterable[Any]) -> bool:
    return any(isinstance(key, tuple) or key == "_global_store" for key in keys)


def _as_mapping(graph: Any) -> Mapping[Any, Any]:
    return graph.to_dict() if hasattr(type(graph), "to_dict") else graph  # type: ignore[no-any-return]


def _by_own_rules(graph: Any, levels: Levels) -> Mapping[Any, Any]:
    """A subclass may say that other attributes hold node numbers, or are joined along another dimension."""
    torch, whole = sys.modules["torch"], graph.to_dict()
    base: Any = next((it for it in type(graph).__mro__ if it.__module__ in _PYG_MODULES), type(graph))
    for store in graph.stores:
        key = store._key
        values = whole.get("_global_store", whole) if key is None else whole[key]
        for name, value in store.items():
            if not isinstance(value, torch.Tensor | int | float) or not levels.get(name, "kept") or is_sparse(value):
                continue
            step = torch.as_tensor(graph.__inc__(name, value, store))
            own_rule = f"the `__inc__` of {type(graph).__name__}"
            if name == "edge_index":
                if (step != base.__inc__(graph, name, value, store)).any():
                    raise refusal(name, key, f"{own_rule} says that it numbers other things than the graph's nodes")
            elif step.any() and name not in levels:
                raise refusal(name, key, f"{own_rule} moves it up in a batch, which a column never is")
            elif isinstance(value, torch.Tensor) and value.ndim:
                if (dim := graph.__cat_dim__(name, value, store)) is None:
                    values[name] = value[None]
                elif dim % value.ndim and name not in levels:
                    raise refusal(name, key, f"it is joined along dimension {dim}", "put that dimension first")
    if "_global_store" not in whole and type(graph).num_nodes is not base.num_nodes:
        whole["num_nodes"] = graph.num_nodes
    return whole  # type: ignore[no-any-return]


def _by_store(graphs: list[Mapping[Any, Any]]) -> dict[Any, list[Mapping[Any, Any]]]:
    """A graph that lacks a type has none of its nodes or edges."""
    stores: dict[Any, list[Mapping[Any, Any]]] = {None: []}
    for at, graph in enumerate(graphs):
        own = dict(graph.get("_global_store", {}))
        for key, value in graph.items():
            if isinstance(key, str) and is_loose(key, value):
                own[key] = value
            elif key != "_global_store":
                if key not in stores:
                    stores[key] = [{}] * len(graphs)
                stores[key][at] = value
        stores[None].append(own)
    return stores


def _node_counts(
    stores: list[Mapping[Any, Any]], names: list[str], found: dict[str, Ragged], levels: Levels, store_key: Any
) -> Array:
    """From the attributes that PyG would count by, and -1 where a graph has none."""
    counts = np.full(len(stores), -1)
    if "num_nodes" in names:
        stated = join("num_nodes", [store.get("num_nodes") for store in stores], store_key)
        values = stated.values
        if values.dtype.kind not in "iu" or values.ndim > 1 or stated.sizes.max() > 1 or (values < 0).any():
            raise BadArgument(f"{title('num_nodes', store_key)} must be a whole number, not {values[:3]}")
        counts[stated.sizes == 1] = values
    named = [name for name in names if "node" in name or levels.get(name) == "node"]
    for name in [name for name in _COUNTING_KEYS if name in names] + named:
        if name == "num_nodes" or levels.get(name) in ("graph", "edge") or counts.min() >= 0:
            continue
        if name in found and not found[name].is_scalar:
            counts = np.where((counts < 0) & (found[name].sizes > 0), found[name].sizes, counts)
        for at in np.flatnonzero(counts < 0):  # Those where it is empty, missing or left out.
            counts[at] = next(iter(getattr(stores[at].get(name), "shape", ())), -1)
    for at in np.flatnonzero(counts < 0):
        if sparse_size := getattr(stores[at].get("edge_index"), "sparse_size", None):
            counts[at] = next((size for size in sparse_size() if size is not None), -1)
    return counts


def join(name: str, values: list[Any], store_key: Any) -> Ragged:
    """`values` has one for each graph, or None. `edge_index` comes with a row for each edge."""
    try:
        if name in _NEVER_ADJACENCY and is_sparse(values[0]):
            values = [None if value is None else to_numpy(value) for value in values]
        return _join(values, is_turned=name == "edge_index")
    except (ValueError, TypeError, RuntimeError) as error:
        raise refusal(name, store_key, str(error)) from None


def _join(values: list[Any], is_turned: bool) -> Ragged:
    classes, ones = set(map(type, values)), np.ones(len(values), np.int64)
    if classes <= {bool, int, float} or classes == {str}:
        scalars = np.array(values)
        # PyG makes float32 of Python's floats.
        return Ragged(scalars.astype(np.float32) if float in classes else scalars, ones, is_scalar=True)
    torch = sys.modules.get("torch")
    if torch and classes == {torch.Tensor} and not is_sparse(values[0]):
        try:
            if not values[0].ndim:
                return Ragged(to_numpy(torch.stack(values)), ones, is_scalar=True)
            dim = -1 if is_turned else 0
            sizes = np.fromiter(map(torch.Tensor.size, values, repeat(dim)), np.int64, len(values))
            # torch would make floats of integers that stand beside a `torch.empty(0)`.
            joined = to_numpy(torch.cat(values if sizes.all() else [values[at] for at in np.flatnonzero(sizes)], dim))
            return Ragged(joined.T if is_turned else joined, sizes)
        except (RuntimeError, IndexError, ValueError):
            pass  # The slow way also joins scalars with rows, and else says what differs.
    return _join_one_by_one(values, is_turned)


def _join_one_by_one(values: list[Any], is_turned: bool) -> Ragged:
    sizes, parts, is_scalar = np.zeros(len(values), np.int64), [], True
    for at, value in enumerate(values):
        if value is None:
            continue
        if is_sparse(value):
            raise ValueError("it is sparse, and neither a dense column nor edges as `edge_index` has them")
        part = np.float32(value) if type(value) is float else to_numpy(value)
        is_scalar &= not part.ndim
        parts.append(np.atleast_1d(part.T if is_turned else part))
        sizes[at] = len(parts[-1])
    parts = [part for part in parts if len(part)] or parts[:1] or [np.empty(0, np.float32)]
    if len(shapes := {part.shape[1:] for part in parts}) > 1:
        raise ValueError(f"its rows have the shapes {sorted(shapes)} in different graphs")
    dtype = common_dtype([part.dtype for part in parts])
    return Ragged(np.concatenate(parts, dtype=dtype).view(dtype), sizes, is_scalar)
