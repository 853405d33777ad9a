"""Turns a graph in memory into a folder of Parquet tables."""

import json
import os
import shutil
import sys
import uuid
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa

from graphfeed._adapters import PYG_EDGE_NAMES, PYG_NODE_NAMES
from graphfeed._errors import BadArgument
from graphfeed._frame import Array
from graphfeed._schema import edge_type_names

Table: TypeAlias = dict[str, Array]

_NODE_COLUMNS = {pyg: column for column, pyg in PYG_NODE_NAMES.items()} | {"node_time": "time"}
_EDGE_COLUMNS = {pyg: column for column, pyg in PYG_EDGE_NAMES.items()} | {"edge_time": "time"}
_MASKS = {"train_mask": "train", "val_mask": "val", "test_mask": "test"}
_NODE_KEYS = ("x", "feat", "pos", "y", "label", "split", *_MASKS)  # One row for each node, in order of trust.
_BFLOAT16 = np.dtype(np.uint16, metadata={"graphfeed.dtype": "bfloat16"})  # Becomes the Arrow field's metadata.
_ROW_GROUP_BYTES = 32 << 20
_SIGNATURE = "Written by graphfeed.write_graph."


def write_graph(data: Any, path: str | os.PathLike[str]) -> None:
    """Writes a graph folder, which appears whole or not at all.

    `data` is a PyG `Data` or `HeteroData`, or a dictionary of arrays laid out as their `to_dict()` is. `x` becomes the
    column `feat`, `y` becomes `label`, and the three masks become `split`. A folder that is already at `path` is
    replaced only if this function wrote it.
    """
    if "://" in os.fspath(path):
        raise BadArgument(f"{path}: write_graph writes to local disk; copy the folder with `hdfs dfs -put` afterwards")
    if not isinstance(data, Mapping) and not hasattr(data, "to_dict"):
        raise BadArgument(f"`data` must be a PyG Data or HeteroData, or a dictionary of arrays, not {type(data)}")
    stores = dict(data if isinstance(data, Mapping) else data.to_dict())
    folder = Path(path).resolve()
    if folder.exists() and not (folder.is_dir() and all(map(_is_ours, folder.iterdir()))):
        raise BadArgument(f"{folder} holds files that write_graph did not write; remove them, or choose another path")

    is_typed = any(isinstance(key, tuple) for key in stores)
    tables, description = _typed_tables(stores) if is_typed else (_plain_tables(stores), None)

    draft, old = (folder.with_name(f".{folder.name}.{uuid.uuid4().hex}") for _ in range(2))
    try:
        draft.mkdir(parents=True)
        for name, table in tables.items():
            _write_table(table, draft / name)
        if description:
            (draft / "graph.yaml").write_text(f"# {_SIGNATURE}\n{description}", encoding="utf-8")
        if folder.exists():
            folder.rename(old)
        draft.rename(folder)
    finally:
        shutil.rmtree(draft, ignore_errors=True)
    shutil.rmtree(old, ignore_errors=True)


def _plain_tables(store: dict[str, Any]) -> dict[str, Table]:
    stated_count = store.pop("num_nodes", None)
    arrays = _arrays(store, "")
    ends = _take_ends(arrays, "")
    node_count = _node_count(stated_count, arrays, [ends])
    _check_ends(ends, node_count, node_count, "")

    def is_per_edge(name: str) -> bool:
        if name in _NODE_KEYS or name.startswith("node_"):
            return False
        if len(arrays[name]) == node_count:
            return "edge" in name  # There may be as many edges as nodes. Then the name decides, as it does in PyG.
        return name in _EDGE_COLUMNS or len(arrays[name]) == len(ends[0])

    per_edge = {name: values for name, values in arrays.items() if is_per_edge(name)}
    per_node = {name: values for name, values in arrays.items() if name not in per_edge}
    return {
        "nodes.parquet": _table({"id": np.arange(node_count)}, per_node, _NODE_COLUMNS, ""),
        "edges.parquet": _table({"src": ends[0], "dst": ends[1]}, per_edge, _EDGE_COLUMNS, ""),
    }


def _typed_tables(stores: dict[Any, Any]) -> tuple[dict[str, Table], str]:
    for name in stores.pop("_global_store", {}):
        _warn_left_out(f"`{name}`", "it belongs to no node or edge type")
    edge_arrays = {key: _arrays(store, f" of {key}") for key, store in stores.items() if isinstance(key, tuple)}
    ends = {key: _take_ends(arrays, f" of {key}") for key, arrays in edge_arrays.items()}
    node_types = dict.fromkeys(
        [*(key for key in stores if key not in ends), *(end for key in ends for end in key[::2])]
    )

    tables, counts, lines = {}, {}, ["nodes:"]
    for index, node_type in enumerate(node_types):
        store, where, file = dict(stores.get(node_type, {})), f" of {node_type!r}", f"nodes-{index}.parquet"
        stated_count = store.pop("num_nodes", None)
        arrays = _arrays(store, where)
        mentions = [ends[key][side] for key in ends for side in (0, 1) if key[2 * side] == node_type]
        counts[node_type] = _node_count(stated_count, arrays, mentions)
        tables[file] = _table({"id": np.arange(counts[node_type])}, arrays, _NODE_COLUMNS, where)
        lines.append(_yaml_entry({"type": node_type, "files": file}))

    lines.append("edges:")
    for index, (key, name) in enumerate(edge_type_names(ends).items()):
        (src_type, _, dst_type), where, file = key, f" of {key}", f"edges-{index}.parquet"
        _check_ends(ends[key], counts[src_type], counts[dst_type], where)
        tables[file] = _table({"src": ends[key][0], "dst": ends[key][1]}, edge_arrays[key], _EDGE_COLUMNS, where)
        lines.append(_yaml_entry({"type": name, "from": src_type, "to": dst_type, "files": file}))
    return tables, "\n".join(lines) + "\n"


def _yaml_entry(entry: dict[str, str]) -> str:
    return f"  - {json.dumps(entry, ensure_ascii=False)}"


def _arrays(store: Mapping[str, Any], where: str) -> Table:
    arrays = {}
    for name, value in store.items():
        is_known = name in (*_NODE_KEYS, *_EDGE_COLUMNS, "edge_index")
        try:
            if not is_known and _is_sparse(value):
                raise ValueError("it is sparse, as an adjacency matrix is; if it is a column, make it dense")
            if value is not None:
                arrays[name] = _to_numpy(value, may_be_empty=name == "edge_index")
        except ValueError as error:
            if is_known:
                raise BadArgument(f"`{name}`{where} cannot be written: {error}") from None
            _warn_left_out(f"`{name}`{where}", str(error))
    return arrays


def _is_sparse(value: Any) -> bool:
    """Whether it is a sparse matrix of torch, scipy or torch_sparse."""
    return "sparse" in str(getattr(value, "layout", "")) or hasattr(value, "nnz")


def _to_numpy(value: Any, may_be_empty: bool) -> Array:
    if hasattr(value, "detach"):
        value = value.detach().cpu().to_dense()
        torch = sys.modules["torch"]
        value = value.view(torch.int16).numpy().view(_BFLOAT16) if value.dtype == torch.bfloat16 else value.numpy()
    values = np.asarray(value.toarray() if hasattr(value, "toarray") else value)  # scipy's sparse matrices
    if values.ndim not in (1, 2) or (values.shape[1:] == (0,) and not may_be_empty):
        raise ValueError(f"a column has one or two dimensions and some width, and this has shape {values.shape}")
    return values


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


def _node_count(stated: int | None, arrays: Table, mentions: list[Array]) -> int:
    if stated is not None:
        return int(stated)
    for name in (*_NODE_KEYS, "node_id", "n_id"):
        if name in arrays:
            return len(arrays[name])
    return max((int(numbers.max()) + 1 for numbers in mentions if numbers.size), default=0)


def _check_ends(ends: Array, src_count: int, dst_count: int, where: str) -> None:
    for numbers, count in zip(ends, (src_count, dst_count), strict=True):
        if len(bad := np.flatnonzero((numbers < 0) | (numbers >= count))):
            raise BadArgument(f"edge {bad[0]}{where} names node {numbers[bad[0]]}, and there are {count} nodes")


def _table(keys: Table, arrays: Table, column_names: dict[str, str], where: str) -> Table:
    table, masks = dict(keys), {}
    rows = len(next(iter(keys.values())))
    for name, values in arrays.items():
        column = "split" if name in _MASKS else column_names.get(name, name)
        if len(values) != rows:
            if name in _NODE_KEYS or name in column_names:
                raise BadArgument(f"`{name}`{where} has {len(values)} rows, and needs {rows}")
            _warn_left_out(f"`{name}`{where}", f"it has {len(values)} rows, not one for each node or edge")
        elif column in table or (name in _MASKS and "split" in arrays):
            raise BadArgument(f"`{name}`{where} would become the column `{column}`, which is taken; rename it")
        elif name in _MASKS:
            masks[name] = values
        else:
            table[column] = values
    if masks:
        table["split"] = _split(masks, rows, where)
    return table


def _split(masks: Table, rows: int, where: str) -> Array:
    split = np.full(rows, "none", dtype="U5")
    for name, mask in masks.items():
        if mask.ndim != 1 or not np.isin(mask, (0, 1)).all():
            raise BadArgument(f"`{name}`{where} must be one boolean for each row, not {mask.dtype} {mask.shape}")
        chosen = mask.astype(bool)
        if len(taken := np.flatnonzero(chosen & (split != "none"))):
            raise BadArgument(f"row {taken[0]}{where} is in both `{split[taken[0]]}_mask` and `{name}`")
        split[chosen] = _MASKS[name]
    return split


def _warn_left_out(what: str, why: str) -> None:
    warnings.warn(f"write_graph leaves out {what}: {why}", stacklevel=1)


def _write_table(table: Table, file: Path) -> None:
    import pyarrow.parquet as pq

    def to_arrow(values: Array) -> pa.Array:
        flat = pa.array(values.reshape(-1))
        return flat if values.ndim == 1 else pa.FixedSizeListArray.from_arrays(flat, values.shape[1])

    columns = {name: to_arrow(values) for name, values in table.items()}
    fields = [pa.field(name, columns[name].type, metadata=dict(table[name].dtype.metadata or {})) for name in table]
    arrow = pa.table(columns, schema=pa.schema(fields, metadata={"graphfeed": _SIGNATURE}))
    rows_per_group = max(1, _ROW_GROUP_BYTES * arrow.num_rows // max(arrow.nbytes, 1))
    pq.write_table(arrow, file, row_group_size=rows_per_group, compression="zstd")


def _is_ours(file: Path) -> bool:
    import pyarrow.parquet as pq

    try:
        if file.name == "graph.yaml":
            return file.read_bytes().startswith(f"# {_SIGNATURE}".encode())
        return bool((pq.read_schema(file).metadata or {}).get(b"graphfeed") == _SIGNATURE.encode())
    except (OSError, pa.ArrowException):
        return False
