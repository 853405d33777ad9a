"""Decides which table each array belongs to, and as which column."""

import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np

from graphfeed._errors import BadArgument
from graphfeed._frame import Array
from graphfeed._schema import edge_type_names
from graphfeed._write.arrays import (
    EDGE_COLUMNS,
    NODE_COLUMNS,
    NODE_KEYS,
    Table,
    is_split_dictionary,
    leave_out,
    read_arrays,
)
from graphfeed._write.description import describe
from graphfeed._write.names import LABEL_WORDS, MASK_WORDS, SPLITS, Level, named_level, words
from graphfeed._write.reverse import fold_reverse_types
from graphfeed._write.splits import Selection, refuse_unread_splits, split_column, take_selections


def plain_tables(store: dict[str, Any]) -> dict[str, Table]:
    """By file name."""
    stated_count = store.pop("num_nodes", None)
    arrays = read_arrays(store, "")
    ends = _take_ends(arrays, "")
    edge_count = ends.shape[1]
    node_count = _node_count(stated_count, arrays, [ends], edge_count)
    _check_ends(ends, node_count, node_count, "")

    selections = take_selections(arrays, (node_count, edge_count))
    levels = {name: _column_level(name, len(values), node_count, edge_count) for name, values in arrays.items()}
    levels |= {name: _selection_level(name, found, node_count, edge_count) for name, found in selections.items()}

    def table(keys: Table, level: Level) -> Table:
        own_arrays = {name: values for name, values in arrays.items() if levels[name] == level}
        own_selections = {name: found for name, found in selections.items() if levels[name] == level}
        return make_table(keys, own_arrays, own_selections, "")

    nodes, edges = table({"id": np.arange(node_count)}, "node"), table({"src": ends[0], "dst": ends[1]}, "edge")
    if node_count == edge_count > 0:
        masks = [name for name, selection in selections.items() if selection.is_mask]
        _check_tie([*arrays, *masks], masks, "label" in nodes, node_count)
    return {"nodes.parquet": nodes, "edges.parquet": edges}


def _column_level(name: str, rows: int, node_count: int, edge_count: int) -> Level:
    if name in NODE_KEYS or name.startswith("node_"):
        return "node"
    if rows == node_count:
        # There may be as many edges as nodes. Then the name decides, as it does in PyG.
        return named_level(name) or "node"
    if words(name) & SPLITS.keys() and words(name) & LABEL_WORDS:
        return "node"  # `train_y` labels `train_idx`, however many edges there are.
    return "edge" if name in EDGE_COLUMNS or rows == edge_count else named_level(name) or "node"


def _selection_level(name: str, selection: Selection, node_count: int, edge_count: int) -> Level:
    fits_only_edges = selection.is_mask and len(selection.values) == edge_count != node_count
    return named_level(name) or ("edge" if fits_only_edges else "node")


def _check_tie(names: list[str], masks: list[str], has_node_labels: bool, count: int) -> None:
    """With as many edges as nodes, PyG's rule says nodes. For some arrays a wrong guess would leak without a sign."""
    for name in names:
        problem = f"`{name}` may belong to the nodes or the edges, as there are {count} of each"
        remedy = f"call it `node_{name.lower()}` or `edge_{name.lower()}`"
        if name.lower() == "time" or (name in masks and not named_level(name) and not has_node_labels):
            raise BadArgument(f"{problem}; {remedy}")
        if name == "weight" or (name == "split" and not has_node_labels):
            warnings.warn(f"write_graph: {problem}, and goes to the nodes; {remedy}", stacklevel=1)


def typed_tables(stores: dict[Any, Any]) -> tuple[dict[str, Table], str]:
    """By file name, and the text of graph.yaml."""
    loose = {key: stores.pop(key) for key in list(stores) if isinstance(key, str) and is_loose(key, stores[key])}
    for name, value in {**stores.pop("_global_store", {}), **loose}.items():
        if value is not None:
            leave_out(name, value, "", "it belongs to no node or edge type; set it on one")
    edge_arrays = {key: read_arrays(store, f" of {key}") for key, store in stores.items() if isinstance(key, tuple)}
    ends = {key: _take_ends(arrays, f" of {key}") for key, arrays in edge_arrays.items()}
    node_types = dict.fromkeys(
        [*(key for key in stores if key not in ends), *(end for key in ends for end in key[::2])]
    )

    files, counts, node_entries = {}, {}, []
    for index, node_type in enumerate(node_types):
        store, where, file = dict(stores.get(node_type, {})), f" of {node_type!r}", f"nodes-{index}.parquet"
        stated_count = store.pop("num_nodes", None)
        arrays = read_arrays(store, where)
        mentions = [ends[key][side] for key in ends for side in (0, 1) if key[2 * side] == node_type]
        count = counts[node_type] = _node_count(stated_count, arrays, mentions, None)
        files[file] = make_table({"id": np.arange(count)}, arrays, take_selections(arrays, [count]), where)
        node_entries.append({"type": node_type, "files": file})

    edge_tables = {}
    for key, (src, dst) in ends.items():
        arrays, where = edge_arrays[key], f" of {key}"
        _check_ends(ends[key], counts[key[0]], counts[key[2]], where)
        edge_tables[key] = make_table({"src": src, "dst": dst}, arrays, take_selections(arrays, [len(src)]), where)

    names, reverses, edge_entries = edge_type_names(ends), fold_reverse_types(edge_tables), []
    for index, (key, table) in enumerate(edge_tables.items()):
        file = f"edges-{index}.parquet"
        files[file] = table
        entry = {"type": names[key], "from": key[0], "to": key[2], "files": file}
        edge_entries.append(entry | ({"reverse": names[reverses[key]]} if key in reverses else {}))
    return files, describe(node_entries, edge_entries)


def is_loose(key: str, value: Any) -> bool:
    """Whether it is a value of the whole graph that stands among the node types."""
    return not hasattr(value, "keys") or is_split_dictionary(key, value)


def _take_ends(arrays: Table, where: str) -> Array:
    if "edge_index" in arrays:
        ends = arrays.pop("edge_index")
    elif "src" in arrays and "dst" in arrays and arrays["src"].shape == arrays["dst"].shape:
        ends = np.stack([arrays.pop("src"), arrays.pop("dst")])
    else:
        raise BadArgument(f"there is no `edge_index`{where}, nor equally long `src` and `dst`; found {list(arrays)}")
    if ends.ndim != 2 or len(ends) != 2 or (ends.size and ends.dtype.kind not in "iu"):
        raise BadArgument(f"`edge_index`{where} must be integers of shape [2, edges], not {ends.dtype} {ends.shape}")
    return ends.astype(np.int64, copy=False)


def _node_count(stated: int | None, arrays: Table, mentions: list[Array], edge_count: int | None) -> int:
    """`edge_count` is given where the arrays may also be the edges'."""
    if stated is not None:
        return int(stated)
    least = max((int(numbers.max()) + 1 for numbers in mentions if numbers.size), default=0)
    masks = [name for name in arrays if words(name) & MASK_WORDS and words(name) & SPLITS.keys()]
    for name in (*NODE_KEYS, "split", *masks, "node_id", "n_id", "node_split", "node_time"):
        if name not in arrays or named_level(name) == "edge":
            continue
        may_be_per_edge = len(arrays[name]) == edge_count != least and not named_level(name)
        if may_be_per_edge and name in ("y", "label"):
            raise BadArgument(
                f"`{name}` has a row for each of the {edge_count} edges, which name only {least} nodes; call it "
                "`edge_label` if it labels the edges, or else give `num_nodes`"
            )
        if not (may_be_per_edge and name in ("split", *masks)):
            return len(arrays[name])
    return least


def _check_ends(ends: Array, src_count: int, dst_count: int, where: str) -> None:
    for numbers, count in zip(ends, (src_count, dst_count), strict=True):
        if len(bad := np.flatnonzero((numbers < 0) | (numbers >= count))):
            raise BadArgument(f"edge {bad[0]}{where} names node {numbers[bad[0]]}, and there are {count} nodes")


def make_table(keys: Table, arrays: Mapping[str, Array], selections: dict[str, Selection], where: str) -> Table:
    table = dict(keys)
    rows = len(next(iter(keys.values())))
    what, column_names = ("node", NODE_COLUMNS) if "id" in keys else ("edge", EDGE_COLUMNS)
    for name, values in arrays.items():
        column = column_names.get(name, name)
        if len(values) != rows:
            if name in NODE_KEYS or name in column_names:
                raise BadArgument(f"`{name}`{where} has {len(values)} rows, and needs {rows}, one for each {what}")
            leave_out(name, values, where, f"it has {len(values)} rows, not one for each node or edge")
        elif column in table:
            raise BadArgument(f"`{name}`{where} would become the column `{column}`, which is taken; rename it")
        else:
            table[column] = values
    if selections:
        table["split"] = split_column(selections, table.get("split"), rows, what, where)
    if "split" not in table:
        refuse_unread_splits(table, where)
    return table
