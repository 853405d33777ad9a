"""Turns a graph in memory into a folder of Parquet tables."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from graphfeed._errors import BadArgument
from graphfeed._write.folder import draft_folder, write_description, write_table
from graphfeed._write.tables import plain_tables, typed_tables


def write_graph(data: Any, path: str | os.PathLike[str]) -> None:
    """Writes a graph folder, which appears whole or not at all.

    `data` is a PyG `Data` or `HeteroData`, or a dictionary of arrays laid out as their `to_dict()` is. `x` becomes the
    column `feat`, `y` becomes `label`, masks and index arrays become `split`, and a `rev_*` edge type becomes the
    `reverse` of its own. A folder that is already at `path` is replaced only if it is just as this function wrote it.
    """
    if "://" in os.fspath(path):
        advice = "copy the folder with `hdfs dfs -put` or `aws s3 sync` afterwards"
        raise BadArgument(f"{path}: write_graph writes to local disk; {advice}")
    if not isinstance(data, Mapping) and not hasattr(data, "to_dict"):
        raise BadArgument(f"`data` must be a PyG Data or HeteroData, or a dictionary of arrays, not {type(data)}")
    stores = dict(data if isinstance(data, Mapping) else data.to_dict())
    is_typed = any(isinstance(key, tuple) for key in stores)
    tables, description = typed_tables(stores) if is_typed else (plain_tables(stores), None)

    with draft_folder(Path(path).resolve()) as draft:
        for name, table in tables.items():
            write_table(table, draft / name)
        if description:
            write_description(description, draft / "graph.yaml")
