"""Turns a graph in memory, or many small ones, into a folder of Parquet tables."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

from graphfeed._errors import BadArgument
from graphfeed._write.folder import draft_folder, write_description, write_table
from graphfeed._write.many import is_data_set, is_graph, write_many
from graphfeed._write.tables import plain_tables, typed_tables


def write_graph(
    data: Any,
    path: str | os.PathLike[str],
    *,
    split: Any = None,
    levels: Mapping[str, Literal["graph", "node", "edge"] | None] | None = None,
) -> None:
    """Writes a graph folder, which appears whole or not at all.

    `data` is a PyG `Data` or `HeteroData`, or a dictionary of arrays laid out as their `to_dict()` is. `x` becomes the
    column `feat`, `y` becomes `label`, masks and index arrays become `split`, and a `rev_*` edge type becomes the
    `reverse` of its own. A folder that is already at `path` is replaced only if it is just as this function wrote it.

    A list or a data set of those becomes a folder of many small graphs. Then `split` may give the graphs' numbers or
    masks as `{"train": ..., "val": ..., "test": ...}`, or a name for each graph. `levels` says whether an attribute
    belongs to the graphs, the nodes or the edges where its rows do not tell, or with None that it is left out.
    """
    if "://" in os.fspath(path):
        advice = "copy the folder with `hdfs dfs -put` or `aws s3 sync` afterwards"
        raise BadArgument(f"{path}: write_graph writes to local disk; {advice}")
    if not is_graph(data):
        if not is_data_set(data):
            kinds = "a PyG Data or HeteroData, a dictionary of arrays, or a list or a data set of those"
            raise BadArgument(f"`data` must be {kinds}, not {type(data)}")
        with draft_folder(Path(path).resolve()) as draft:
            write_many(data, draft, split, levels or {})
        return
    if split is not None or levels is not None:
        raise BadArgument(
            "`split` and `levels` are for a list of graphs; give one graph's split as `train_mask` and so on"
        )
    stores = dict(data if isinstance(data, Mapping) else data.to_dict())
    is_typed = any(isinstance(key, tuple) for key in stores)
    tables, description = typed_tables(stores) if is_typed else (plain_tables(stores), None)

    with draft_folder(Path(path).resolve()) as draft:
        for name, table in tables.items():
            write_table(table, draft / name)
        if description:
            write_description(description, draft / "graph.yaml")
