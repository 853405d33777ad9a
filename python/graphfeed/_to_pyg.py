"""Presents a batch's columns to PyG without copying them.

A small batch takes a few dozen microseconds, so all that depends on the schema alone is worked out once, as a plan.
"""

import functools
import weakref
from collections.abc import Callable
from typing import Any, NamedTuple

from graphfeed import _int8
from graphfeed._frame import Columns
from graphfeed._schema import Schema

# Column names, and what PyG calls them. `write_graph` reads these backwards.
PYG_NODE_NAMES = {"feat": "x", "label": "y"}
PYG_EDGE_NAMES = {"feat": "edge_attr", "weight": "edge_weight"}
_PAIR_KEYS = ("edge_index", "edge_label_index")

_NODE_KEYS = {"n_id": "node_ids", "batch": "node_seed"} | {key: key for key in ("node_source", "ptr", "node_mask")}
_EDGE_KEYS = {key: key for key in (*_PAIR_KEYS, "edge_mask")} | {"e_id": "edge_ids"}
_GRAPH_KEYS = {"input_id": "graph_ids", "graph_source": "graph_source", "graph_mask": "graph_mask"}

# A store's number, a key of it, and a column. Stores are the node types, the edge types and the whole, or only one.
_Entry = tuple[int, str, str]


class _Plan(NamedTuple):
    node_stores: range
    edge_stores: range
    seeds_store: int
    places: list[tuple[int, str]]  # each tensor's store and key
    names: list[tuple[str, bool]]  # each tensor's column, and whether that holds pairs
    lists: list[_Entry]
    triplet_stores: tuple[int, int] | None  # of the seed edges' two ends
    levels: dict[Any, dict[str, str]]  # for whole graphs, as `_pyg_batch` needs them
    coded: list[_Entry]  # the tensors that are to become floats


def to_pyg(columns: Columns) -> Any:
    schema = columns.schema
    plan = _plan(schema, columns.resident_names)
    data, stores = _empty_data(schema)
    for (store, key), tensor in zip(plan.places, columns.tensor_list(plan.names), strict=True):
        stores[store][key] = tensor
    for store, key, name in plan.coded:
        stores[store][key] = _int8.as_floats(columns, name, stores[store][key])
    for store, key, name in plan.lists:
        stores[store][key] = columns.host(name).tolist()
    for store in plan.node_stores:
        stores[store]["num_nodes"] = stores[store]["n_id"].shape[0]
    seeds = stores[plan.seeds_store]
    if schema.task == "graph":
        vars(data).update(_levels=plan.levels, _num_graphs=seeds["input_id"].shape[0])
        return data
    seeds["batch_size"] = sum(columns.host("counts").tolist())
    if plan.triplet_stores and schema.dst_negatives:
        src, dst = plan.triplet_stores
        _add_triplets(stores[src], stores[dst], seeds["edge_label_index"], seeds["batch_size"], schema.dst_negatives)
    return data


@functools.cache
def _data_maker(is_typed: bool, has_whole_graphs: bool) -> Callable[[], Any]:
    """For an empty `Data` or `HeteroData`, or a `Batch` of either."""
    from torch_geometric.data import Data, HeteroData

    from graphfeed._pyg_batch import DataBatch, HeteroDataBatch

    data_class: Any = [[Data, DataBatch], [HeteroData, HeteroDataBatch]][is_typed][has_whole_graphs]

    def construct() -> Any:
        # Calling a subclass of `Batch` would derive yet another class.
        data = object.__new__(data_class)
        data_class.__init__(data)
        return data

    model = Data()
    fields, store_class = vars(model), type(model._store)

    def make_like_model() -> Any:
        data, store = object.__new__(data_class), object.__new__(store_class)
        store.__dict__.update(_mapping={}, _parent=weakref.ref(data))
        data.__dict__.update(fields, _store=store)
        return data

    # The constructor would take a fifth of the time. It is left out only if it is seen to set up nothing else.
    has_only_classes = all(isinstance(value, type) for name, value in fields.items() if name != "_store")
    is_known = has_only_classes and vars(model._store) == {"_mapping": {}, "_parent": weakref.ref(model)}
    return make_like_model if is_known and not is_typed else construct


def _empty_data(schema: Schema) -> tuple[Any, list[dict[str, Any]]]:
    """With the dictionaries inside its stores. Setting a key through a store takes longer than making its tensor."""
    data = _data_maker(schema.typed, schema.task == "graph")()
    if not schema.typed:
        return data, [data._store._mapping]
    stores = [data.get_node_store(name) for name in schema.node_types]
    stores += [data.get_edge_store(*triple) for triple in schema.edge_types]
    return data, [store._mapping for store in (*stores, data._global_store)]


def _add_triplets(src: dict[str, Any], dst: dict[str, Any], pairs: Any, seed_count: int, negative_count: int) -> None:
    src["src_index"], dst["dst_pos_index"] = pairs[0, :seed_count], pairs[1, :seed_count]
    negatives = pairs[1, seed_count:]
    dst["dst_neg_index"] = negatives if negative_count == 1 else negatives.view(negative_count, seed_count).t()


@functools.lru_cache(maxsize=256)
def _plan(schema: Schema, resident_names: tuple[str, ...]) -> _Plan:
    node_stores, is_link = range(len(schema.node_types)), schema.task == "link"
    first_edge_store = len(node_stores) if schema.typed else 0
    edge_stores = range(first_edge_store, first_edge_store + len(schema.edge_types))
    seeds = (edge_stores if is_link else node_stores)[schema.seed_type]
    if schema.task == "graph" and schema.typed:
        seeds = edge_stores.stop
    tensors, lists = [], []
    for store in node_stores:
        prefix = schema.node_prefix(store)
        tensors += [(store, key, prefix + name) for key, name in _NODE_KEYS.items()]
        lists.append((store, "num_sampled_nodes", f"{prefix}num_sampled_nodes"))
    for index, store in enumerate(edge_stores):
        prefix = schema.edge_prefix(index)
        tensors += [(store, key, prefix + name) for key, name in _EDGE_KEYS.items()]
        lists.append((store, "num_sampled_edges", f"{prefix}num_sampled_edges"))
    tensors += [(seeds, key, name) for key, name in _GRAPH_KEYS.items()]
    tensors += [(seeds, "edge_label", "edge_label"), (seeds, "input_id", "seed_rows")]
    tensors.append((seeds, "edge_label_time" if is_link else "seed_time", "seed_time"))
    tensors = [(store, key, name) for store, key, name in tensors if name in schema.columns]
    places = [(store, key) for store, key, _ in tensors]
    names = [(name, key in _PAIR_KEYS) for _, key, name in tensors]

    triplet_stores = None
    if schema.dst_negatives:
        src, _, dst = schema.edge_types[schema.seed_type]
        triplet_stores = schema.node_types.index(src), schema.node_types.index(dst)
    plan = _Plan(node_stores, edge_stores, seeds, places, names, lists, triplet_stores, {}, [])
    for store, key, name in _gathered_entries(schema, [*schema.columns, *resident_names], plan):
        places.append((store, key))
        names.append((name, False))
        if _int8.is_coded(schema, name):
            plan.coded.append((store, key, name))
    if schema.task == "graph":
        store_keys = [*schema.node_types, *schema.edge_types, None] if schema.typed else [None]
        for (store, key), (name, _) in zip(places, names, strict=True):
            if key not in ("ptr", "batch"):
                plan.levels.setdefault(store_keys[store], {})[key] = _level_of(name)
    # These count rows by layer for `trim_to_layer`, which must not be given rows that belong to none.
    has_layers = schema.layout != "induced" and schema.task != "graph" and not schema.is_padded
    return plan if has_layers else plan._replace(lists=[])


def _level_of(column: str) -> str:
    return next(level for level in ("graph", "node", "edge") if column.startswith(level))


def _gathered_entries(schema: Schema, columns: list[str], plan: _Plan) -> list[_Entry]:
    """Gives the user's columns keys that nothing else has."""
    taken = {*plan.places, *((store, key) for store, key, _ in plan.lists)}
    taken |= {(store, "num_nodes") for store in plan.node_stores} | {(plan.seeds_store, "batch_size")}
    if plan.triplet_stores:
        src, dst = plan.triplet_stores
        taken |= {(src, "src_index"), (dst, "dst_pos_index"), (dst, "dst_neg_index")}
    kind = "graph" if schema.task == "graph" else "seed"
    groups = [(plan.seeds_store, f"{kind}s/", {"label": "y"}, f"{kind}_")]
    for store in plan.node_stores:
        groups.append((store, f"{schema.node_prefix(store)}nodes/", PYG_NODE_NAMES, "node_"))
    for index, store in enumerate(plan.edge_stores):
        groups.append((store, f"{schema.edge_prefix(index)}edges/", PYG_EDGE_NAMES, "edge_"))

    entries = []
    for store, prefix, pyg_names, if_taken in groups:
        names = [column.removeprefix(prefix) for column in columns if column.startswith(prefix)]
        # `feat` has the first claim on `x`, also where a coordinate has that name.
        for name in [name for name in names if name in pyg_names] + [name for name in names if name not in pyg_names]:
            key = pyg_names.get(name, name)
            while (store, key) in taken:
                key = if_taken + key
            taken.add((store, key))
            entries.append((store, key, prefix + name))
    return entries
