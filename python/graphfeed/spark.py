"""Numbers, checks and sorts a graph on a Spark cluster, so that each host compiles it in one streaming pass."""

import os
import re
from collections.abc import Mapping
from itertools import accumulate
from typing import Any, Literal

from pyspark import StorageLevel
from pyspark.sql import DataFrame
from pyspark.sql import functions as sql
from pyspark.sql.types import IntegralType, NumericType, StringType, TimestampNTZType, TimestampType

from graphfeed._errors import BadArgument
from graphfeed._write.description import describe
from graphfeed._write.hadoop import Draft, replace_folder

__all__ = ["write_graph"]

_ENDS = ("src", "dst")


def write_graph(
    nodes: DataFrame | Mapping[str, DataFrame] | None,
    edges: DataFrame | Mapping[tuple[str, str, str], DataFrame],
    path: str | os.PathLike[str],
    *,
    graphs: DataFrame | None = None,
    reverse: Mapping[str, str] | None = None,
    dangling: Literal["error", "drop"] = "error",
) -> int:
    """Writes a graph folder, which appears whole or not at all, and returns how many dangling edges were dropped.

    `nodes` has the column `id`, and `edges` has `src` and `dst`; other columns are kept. With several types, `nodes`
    maps each node type, and `edges` each (from, name, to), to its DataFrame. A node type with no DataFrame has the
    ids that its edges name. `reverse` maps the name of an edge type to a name for its reverse.

    With `graphs` the folder holds many small graphs. That table has a row for each, with its `id`, and every node
    names one in the column `graph`.

    A folder that is already at `path` is replaced only if it is just as this function wrote it.
    """
    if dangling not in ("error", "drop"):
        raise BadArgument(f'`dangling` must be "error" or "drop", not {dangling!r}')
    node_tables, edge_tables = _tables_by_type(nodes, edges)
    if graphs is not None:
        graphs = _with_ids(graphs, ("id",), "`graphs`")
        node_tables = {name: _with_graph_ids(table, name, graphs) for name, table in node_tables.items()}
    reverse = reverse or {}
    names = [name for _, name, _ in edge_tables]
    if unknown := [name for name in reverse if name not in names]:
        raise BadArgument(f"`reverse` has {unknown[0]!r}, which is not one of the edge types {names}")
    if len({*names, *reverse.values()}) < len(names) + len(reverse):
        raise BadArgument(f"each edge type needs a name of its own, and these are {[*names, *reverse.values()]}")

    dropped_counts = []

    def write_tables(draft: Draft) -> str:
        numbers, node_entries, edge_entries = {}, [], []
        graph_files, graph_ids = None, None
        if graphs is not None:
            graph_files = f"graphs-0{draft.table_suffix}"
            graph_ids = _write_numbered(graphs, "`graphs`", "graph", f"{draft.folder}/{graph_files}").select("id")

        for index, (node_type, table) in enumerate(node_tables.items()):
            files = f"nodes-{index}{draft.table_suffix}"
            what, kept = f"the table of {node_type!r}", () if graph_ids is None else ("graph",)
            numbers[node_type] = _write_numbered(table, what, "node", f"{draft.folder}/{files}", kept)
            if graph_ids is not None:
                _check_graphs_exist(numbers[node_type], node_type, graph_ids)
            node_entries.append({"type": node_type, "files": files})

        for index, ((src_type, name, dst_type), table) in enumerate(edge_tables.items()):
            files = f"edges-{index}{draft.table_suffix}"
            end_numbers = {"src": numbers[src_type], "dst": numbers[dst_type]}
            dropped_counts.append(_write_edges(table, name, end_numbers, dangling == "drop", f"{draft.folder}/{files}"))
            entry = {"type": name, "from": src_type, "to": dst_type, "files": files}
            edge_entries.append(entry | ({"reverse": reverse[name]} if name in reverse else {}))
        return describe(node_entries, edge_entries, graph_files)

    replace_folder(next(iter(edge_tables.values())).sparkSession, os.fspath(path), write_tables)
    return sum(dropped_counts)


def _tables_by_type(nodes: Any, edges: Any) -> tuple[dict[str, DataFrame], dict[tuple[str, str, str], DataFrame]]:
    """Every type's table, with its ids as 64-bit integers or as strings, alike in nodes and edges."""
    if not isinstance(edges, Mapping):
        nodes, edges = None if nodes is None else {"node": nodes}, {("node", "edge", "node"): edges}
    if not edges or not all(isinstance(key, tuple) and len(key) == 3 for key in edges):
        raise BadArgument(f"the keys of `edges` must be (from, name, to), and are {list(edges)}")
    if not isinstance(nodes, Mapping | None):
        raise BadArgument("`edges` is a dictionary, so `nodes` must be one too, from node type to DataFrame")
    node_tables = {name: _with_ids(table, ("id",), f"the table of {name!r}") for name, table in (nodes or {}).items()}
    edge_tables = {key: _with_ids(table, _ENDS, f"the table of {key[1]!r}") for key, table in edges.items()}

    mentions: dict[str, DataFrame] = {}
    for (src_type, name, dst_type), table in edge_tables.items():
        for end, node_type in zip(_ENDS, (src_type, dst_type), strict=True):
            ids = table.select(sql.col(end).alias("id"))
            # Spark would compare a string with an integer as two floats, which can match the wrong node.
            found, expected = dict(ids.dtypes), dict(node_tables.get(node_type, mentions.get(node_type, ids)).dtypes)
            if found["id"] != expected["id"]:
                raise BadArgument(
                    f"`{end}` of {name!r} is {found['id']}, but ids of {node_type!r} are {expected['id']}; cast one"
                )
            if node_type not in node_tables:
                mentions[node_type] = mentions[node_type].union(ids) if node_type in mentions else ids
    return node_tables | {name: ids.dropna().distinct() for name, ids in mentions.items()}, edge_tables


def _with_ids(table: Any, id_columns: tuple[str, ...], what: str) -> DataFrame:
    if not isinstance(table, DataFrame):
        raise BadArgument(f"{what} must be a Spark DataFrame, not {type(table).__name__}")
    table = table.toDF(
        *(name.strip().lower() if name.strip().lower() in id_columns else name for name in table.columns)
    )
    for name in id_columns:
        if table.columns.count(name) != 1:
            raise BadArgument(f"{what} needs one column `{name}`, and has {table.columns}")
        kind = table.schema[name].dataType
        if not isinstance(kind, IntegralType | StringType):
            raise BadArgument(f"`{name}` in {what} is {kind.simpleString()}; cast it to bigint or string")
        # The cast drops any collation. Plain strings sort by their UTF-8 bytes, as graphfeed's ids do.
        table = table.withColumn(name, sql.col(name).cast("string" if isinstance(kind, StringType) else "bigint"))
    return table


def _with_graph_ids(table: DataFrame, node_type: str, graphs: DataFrame) -> DataFrame:
    table = _with_ids(table, ("graph",), f"beside `graphs`, the table of {node_type!r}")
    found, expected = dict(table.dtypes)["graph"], dict(graphs.dtypes)["id"]
    if found != expected:
        raise BadArgument(f"`graph` of {node_type!r} is {found}, but `id` of `graphs` is {expected}; cast one")
    return table


def _check_graphs_exist(nodes: DataFrame, node_type: str, graph_ids: DataFrame) -> None:
    for bad in nodes.join(graph_ids.toDF("graph"), "graph", "left_anti").take(1):
        raise BadArgument(
            f"node {bad['id']!r} of {node_type!r} has the `graph` {bad['graph']!r}, which is no `id` of `graphs`; "
            "add that graph, or drop its nodes"
        )


def _write_numbered(table: DataFrame, what: str, row: str, folder: str, kept: tuple[str, ...] = ()) -> DataFrame:
    """Writes the parts in id order, and returns each `id` with its `number` and the columns in `kept`."""
    table.sort("id").write.parquet(folder)

    # Numbers are read off the written parts, so they stay the same however often Spark repeats a task.
    spark = table.sparkSession
    parts = spark.read.parquet(re.sub(r"[\\{}\[\]*?]", r"\\\g<0>", folder))
    rows = parts.select("id", *kept, "_metadata.file_name", "_metadata.row_index")
    copies = rows.groupBy("id").count()
    for bad in copies.where("count > 1 or id is null").take(1):
        problem = "a null id" if bad["id"] is None else f"the id {bad['id']!r} in {bad['count']} rows"
        raise BadArgument(f"{what} has {problem}; each {row} needs an id of its own")

    sizes = sorted(rows.groupBy("file_name").count().collect())
    if not sizes:
        raise BadArgument(f"{what} has no rows")
    firsts = accumulate((count for _, count in sizes), initial=0)
    literals = (sql.lit(value) for (name, _), first in zip(sizes, firsts, strict=False) for value in (name, first))
    first_number = sql.create_map(*literals)[sql.col("file_name")]
    return rows.select("id", (first_number + sql.col("row_index")).alias("number"), *kept)


def _write_edges(table: DataFrame, name: str, numbers: dict[str, DataFrame], drops_dangling: bool, folder: str) -> int:
    """Writes the parts as node numbers, sorted by `dst`, then `src`. Returns the count of dangling edges."""
    numbered = table
    for end in _ENDS:
        names = [end if column == "id" else f"_{end}_{column}" for column in numbers[end].columns]
        numbered = numbered.join(numbers[end].toDF(*names), end, "left")
    numbered = numbered.persist(StorageLevel.DISK_ONLY)
    try:
        is_dangling = sql.expr("_src_number is null or _dst_number is null")
        dangling_count: int = numbered.where(is_dangling).count()
        if dangling_count and not drops_dangling:
            (bad,) = numbered.where(is_dangling).take(1)
            raise BadArgument(
                f"{dangling_count} edges of {name!r} have an end that is null or no node's id, such as the one from "
                f'{bad["src"]!r} to {bad["dst"]!r}; mend them, or pass dangling="drop"'
            )
        if "graph" in numbers["src"].columns:
            for bad in numbered.where("_src_graph != _dst_graph").take(1):
                raise BadArgument(
                    f"the edge of {name!r} from {bad['src']!r} to {bad['dst']!r} joins the graphs "
                    f"{bad['_src_graph']!r} and {bad['_dst_graph']!r}; drop it, or put both nodes in one graph"
                )

        # Other columns order parallel edges, so that writing the same tables again gives the same edge numbers.
        sortable = NumericType | StringType | TimestampType | TimestampNTZType
        others = [
            field.name for field in table.schema if field.name not in _ENDS and isinstance(field.dataType, sortable)
        ]
        kept = numbered.where(~is_dangling).drop(*_ENDS, "_src_graph", "_dst_graph")
        kept = kept.withColumnsRenamed({f"_{end}_number": end for end in _ENDS})
        kept.sort("dst", "src", *(f"`{other.replace('`', '``')}`" for other in others)).write.parquet(folder)
    finally:
        numbered.unpersist()
    return dangling_count
