"""Writes the tables. The chunks wait on disk meanwhile, since no attribute's table is known before the last graph."""

import pickle
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np

from graphfeed._errors import BadArgument
from graphfeed._frame import Array
from graphfeed._schema import edge_type_names
from graphfeed._write.arrays import Table, to_numpy
from graphfeed._write.description import describe
from graphfeed._write.folder import table_writer, write_description
from graphfeed._write.many.chunk import Chunk, Level, Levels, Store, end_types, refusal
from graphfeed._write.many.reading import read_chunks
from graphfeed._write.many.survey import Column, Survey
from graphfeed._write.names import SPLITS
from graphfeed._write.splits import Selection, split_column, take_selections
from graphfeed._write.tables import make_table


def write_many(dataset: Any, folder: Path, split: Any, levels: Levels) -> None:
    survey, chunk_count = Survey(levels), 0
    with tempfile.TemporaryFile(dir=folder) as waiting, ExitStack() as writers:
        for chunk in read_chunks(dataset, levels):
            survey.add(chunk)
            pickle.dump(chunk, waiting, pickle.HIGHEST_PROTOCOL)
            chunk_count += 1
        columns = survey.columns()
        tables = _Tables(columns, survey.is_typed, None if split is None else _graph_splits(split, survey.graph_count))
        append: dict[str, Callable[[Table], None]] = {}
        waiting.seek(0)
        for _ in range(chunk_count):
            for file, table in tables.of_chunk(pickle.load(waiting)):
                if file not in append:
                    append[file] = writers.enter_context(table_writer(folder / file))
                append[file](table)
    if survey.is_typed:
        write_description(tables.description(), folder / "graph.yaml")


def _graph_splits(split: Any, graph_count: int) -> Array:
    """Each graph's, from the argument `split`."""
    if not isinstance(split, Mapping):
        names = to_numpy(split)
        if names.shape != (graph_count,) or not (names.dtype.kind == "U" or set(map(type, names)) == {str}):
            raise BadArgument(
                f'`split` must be as {{"train": [0, 1], "val": [2]}}, or a name for each of the {graph_count} graphs, '
                f"not {names.dtype} {names.shape}"
            )
        return names
    if not split or not split.keys() <= SPLITS.keys():
        raise BadArgument(f'the keys of `split` must be among "train", "val" and "test", and are {list(split)}')
    arrays = {name: to_numpy(values) for name, values in split.items()}
    selections = {name: Selection(SPLITS[name], values, values.dtype == bool) for name, values in arrays.items()}
    return split_column(selections, None, graph_count, "graph", " of `split`")


class _Tables:
    """Turns each chunk, in order, into its part of every table."""

    def __init__(self, columns: dict[Any, dict[str, Column]], is_typed: bool, splits: Array | None) -> None:
        self._columns = columns
        self._splits = splits
        self._node_files: dict[Any, str] = {None: "nodes.parquet"}
        self._edge_files: dict[Any, str] = {None: "edges.parquet"}
        if is_typed:
            node_types, edge_types = ([key for key in columns if isinstance(key, kind)] for kind in (str, tuple))
            self._node_files = {key: f"nodes-{index}.parquet" for index, key in enumerate(node_types)}
            self._edge_files = {key: f"edges-{index}.parquet" for index, key in enumerate(edge_types)}
        self._nodes_so_far = dict.fromkeys(self._node_files, 0)

    def description(self) -> str:
        names = edge_type_names(self._edge_files)
        nodes = [{"type": key, "files": file} for key, file in self._node_files.items()]
        edges = [
            {"type": names[key], "from": key[0], "to": key[2], "files": file} for key, file in self._edge_files.items()
        ]
        return describe(nodes, edges)

    def of_chunk(self, chunk: Chunk) -> Iterator[tuple[str, Table]]:
        ids, nothing = chunk.first + np.arange(chunk.graph_count), np.zeros(chunk.graph_count, np.int64)
        absent = Store({"node": nothing, "edge": nothing}, {}, None)
        graphs = self._table({"id": ids}, chunk, None, "graph")
        if self._splits is not None:
            if "split" in graphs:
                raise BadArgument("the graphs have a split of their own, and `split` is given too; drop one of them")
            graphs["split"] = self._splits[chunk.first : chunk.first + chunk.graph_count]
        yield "graphs.parquet", graphs

        first_nodes = {}
        for key, file in self._node_files.items():
            counts, before = chunk.stores.get(key, absent).counts["node"], self._nodes_so_far[key]
            first_nodes[key] = before + counts.cumsum() - counts
            self._nodes_so_far[key] += counts.sum()
            keys = {"id": np.arange(before, self._nodes_so_far[key]), "graph": ids.repeat(counts)}
            yield file, self._table(keys, chunk, key, "node")
        for key, file in self._edge_files.items():
            store = chunk.stores.get(key, absent)
            ends = np.empty((0, 2), np.int64) if store.ends is None else store.ends
            senders, receivers = (first_nodes[node_type].repeat(store.counts["edge"]) for node_type in end_types(key))
            yield file, self._table({"src": ends[:, 0] + senders, "dst": ends[:, 1] + receivers}, chunk, key, "edge")

    def _table(self, keys: Table, chunk: Chunk, store_key: Any, level: Level) -> Table:
        rows, arrays = len(next(iter(keys.values()))), {}
        for name, column in self._columns[store_key].items():
            if column.level == level:
                values = chunk.stores[store_key].attributes[name].values if rows else np.empty(0, column.dtype)
                if values.dtype.kind not in "US":  # One long text would widen all others.
                    values = values.astype(column.dtype, copy=False)
                arrays[name] = values.reshape(rows, *column.row_shape)
        selections = take_selections(arrays, [rows])
        for name, selection in selections.items():
            if not selection.is_mask:
                raise refusal(name, store_key, "it seems to define a split, and is no mask", "make it booleans")
        where = "" if store_key is None else f" of {store_key!r}"
        table = make_table(keys, arrays, selections, where + (f" (from graph {chunk.first} on)" if chunk.first else ""))
        # A graph comes whole, so only its masks can tell a trainer which of its nodes are held out.
        return table | {
            name: selection.values.astype(bool) for name, selection in selections.items() if level == "node"
        }
