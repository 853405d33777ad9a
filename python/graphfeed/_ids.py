"""The ids that sources' files give their nodes, and the check that a process's loaders agree on them."""

import weakref
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from graphfeed._errors import BadArgument, StreamError
from graphfeed._feed import Feed
from graphfeed._frame import Array

if TYPE_CHECKING:
    from graphfeed._id_index import IdIndex

_open_feeds: weakref.WeakSet[Feed] = weakref.WeakSet()


class OriginalIds:
    """A source's name has one numbering for as long as a loader lives, so a table is asked for again only once
    its graph has grown."""

    def __init__(self, feed: Feed, parents: "OriginalIds | None") -> None:
        self._feed = feed
        self._parents = parents
        self._tables: dict[tuple[str, str | None], pa.ChunkedArray] = {}
        self._indexes: dict[tuple[str, str | None], IdIndex] = {}
        self._checked_at_move = 0

    def table(self, source: str, node_type: str | None) -> pa.ChunkedArray:
        if self._parents and source not in self._feed.info["sources"]:
            return self._parents.table(source, node_type)  # For a batch of an earlier pass.
        with self._feed.lock:
            known = self._tables.get((source, node_type))
            if known is None or len(known) < self._node_count(source, node_type):
                mapping = self._feed.request({"type": "ids", "source": source, "node_type": node_type}, "ids")[
                    "mapping"
                ]
                stream = pa.py_buffer(mapping.view(mapping.size_bytes).data.toreadonly())
                self._tables[source, node_type] = pa.ipc.open_stream(stream).read_all().column(0)
            return self._tables[source, node_type]

    def numbers_of(self, source: str, ids: Any, node_type: str | None) -> Array:
        with self._feed.lock:
            try:
                return self._index(source, node_type).numbers_of(ids)
            except BadArgument:
                # After a `sync()` or a seek the graph may have grown, and `info` tells of that only with a batch.
                move_count, self._checked_at_move = self._checked_at_move, self._feed.move_count
                if move_count == self._feed.move_count:
                    raise
            self._tables.clear()
            return self._index(source, node_type).numbers_of(ids)

    def _index(self, source: str, node_type: str | None) -> "IdIndex":
        from graphfeed._id_index import IdIndex  # Importing pyarrow.compute takes a while.

        try:
            table = self.table(source, node_type)
        except StreamError as error:
            known = self._feed.info["sources"].get(source, {}).get("node_types", {})
            is_named = node_type in known or (node_type is None and len(known) == 1)
            raise (error if is_named else BadArgument(str(error))) from None
        index = self._indexes.get((source, node_type))
        if index is None or len(index.table) != len(table):
            index = self._indexes[source, node_type] = IdIndex(table, source)
        return index

    def _node_count(self, source: str, node_type: str | None) -> int:
        """0 for a source that has been removed."""
        about = self._feed.info["sources"].get(source, {})
        types = about.get("node_types", {})
        if node_type == "graph" and node_type not in types:
            return int(about.get("graphs", {}).get("count", 0))
        return max((nodes["count"] for name, nodes in types.items() if node_type in (name, None)), default=0)

    def of_nodes(self, sources: list[str], node_type: str | None, node_source: Array, numbers: Array) -> pa.Array:
        order = np.argsort(node_source, kind="stable")
        present, starts = np.unique(node_source[order], return_index=True)
        groups = zip(present, np.split(numbers[order], starts[1:]), strict=False)
        parts = [_take(self.table(sources[index], node_type), own) for index, own in groups]
        if not parts:
            return pa.array([], self.table(sources[0], node_type).type)
        if len({part.type for part in parts}) > 1:
            parts = [part.cast(pa.large_string()) for part in parts]
        return parts[0] if len(parts) == 1 else pa.concat_arrays(parts).take(np.argsort(order))


def _take(table: pa.ChunkedArray, numbers: Array) -> pa.Array:
    """Arrow's own `take` would first copy all the chunks into one."""
    if table.num_chunks == 1:
        return table.chunk(0).take(numbers)
    order = np.argsort(numbers)
    starts = np.cumsum([0, *map(len, table.chunks)])
    groups = np.split(numbers[order], np.searchsorted(numbers[order], starts[1:-1]))
    parts = [chunk.take(own - start) for chunk, own, start in zip(table.chunks, groups, starts, strict=False)]
    return pa.concat_arrays(parts).take(np.argsort(order))


def register(feed: Feed, is_derived: bool) -> None:
    """Refuses a loader whose node numbers or splits mean something else to another one that is open."""
    by_path = {source["path"]: source for source in feed.info["sources"].values() if "path" in source}
    for other in [other for other in list(_open_feeds) if other.is_open and not is_derived]:
        for theirs in other.info["sources"].values():
            ours = by_path.get(theirs.get("path"))
            for key, what in [("numbering", "ids"), ("splits", "splits")]:
                if ours and ours[key] != theirs[key]:
                    raise StreamError(
                        f"the graph at {ours['path']} has other {what} now than in this process's loader of stream "
                        f"`{other.info['stream']}`, so the two would disagree; use that loader's derive(), or close it "
                        "first"
                    )
        _check_seed_codes(feed, other)
    _open_feeds.add(feed)


def categories(feed: Feed, source: str, column: str, type_name: str | None) -> list[str]:
    with feed.lock:
        # A request for the trainer's own seeds has shown it the codes of the coming step.
        step = feed.step + (feed.sampled_step == feed.step)
        keys = {"source": source, "column": column, "type_name": type_name, "step": step, "known": feed.codes}
        return list(feed.request({"type": "categories", **keys}, "categories")["values"])


def _check_seed_codes(feed: Feed, other: Feed) -> None:
    """A table of training seeds and one of test seeds each code only the labels that they have."""
    if feed.info["stream"] == other.info["stream"]:
        return
    for name in feed.info["sources"].keys() & other.info["sources"].keys():
        ours, theirs = feed.info["sources"][name], other.info["sources"][name]
        for column in ours.get("seed_columns", {}).keys() & theirs.get("seed_columns", {}).keys():
            are_texts = all(source["seed_columns"][column].get("text") for source in (ours, theirs))
            if are_texts and ours["path"] == theirs["path"] and ours["version"] != theirs["version"]:
                values = [
                    categories(one, name, column, one.info["sources"][name]["seed_type"]) for one in (feed, other)
                ]
                codes = {value: code for code, value in enumerate(values[0])}
                if any(codes.get(value, code) != code for code, value in enumerate(values[1])):
                    raise StreamError(
                        f"the seeds' `{column}` of source `{name}` would have other codes than in this process's "
                        f"loader of stream `{other.info['stream']}`; make both tables one with "
                        "`files: {train: ..., val: ...}`, and use derive()"
                    )
