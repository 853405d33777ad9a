"""Decides from all the graphs which table each attribute belongs to, and with which dtype and shape."""

import copy
import math
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from graphfeed._errors import BadArgument
from graphfeed._frame import Array
from graphfeed._write.many.chunk import MIXED_KINDS, Chunk, Level, Levels, Ragged, Store, common_dtype, refusal, title
from graphfeed._write.names import INDEX_WORDS, SPLITS, named_level, words

_NODE_KEYS = ("x", "feat", "pos")
_LEVELS = ("graph", "node", "edge", None)


class Column(NamedTuple):
    level: Level
    dtype: np.dtype[Any]
    row_shape: tuple[int, ...]


@dataclass
class _Seen:
    """What the graphs so far say of one attribute."""

    misfits: dict[Level, str] = field(default_factory=dict)
    """For each level that it cannot have, a graph that shows it."""
    size_range: tuple[float, float] = (math.inf, 0)
    is_scalar: bool = True
    has_rows: bool = False
    dtype: np.dtype[Any] = field(default_factory=lambda: np.dtype(np.float32))
    row_shape: tuple[int, ...] = ()

    def add_sizes(self, sizes: Array, store: Store, first: int) -> None:
        self.size_range = min(self.size_range[0], sizes.min()), max(self.size_range[1], sizes.max())
        for level, counts in store.counts.items():
            if level not in self.misfits and len(bad := np.flatnonzero(sizes != counts)):
                others = "" if level == "graph" else f" and {counts[bad[0]]} {level}s"
                self.misfits[level] = f"graph {first + bad[0]} has {sizes[bad[0]]} rows of it{others}"

    def add_values(self, found: Ragged) -> None:
        """An empty array says nothing of the others, since it is often just `torch.empty(0)`."""
        self.is_scalar &= found.is_scalar
        dtype, row_shape = found.values.dtype, found.values.shape[1:]
        if not self.has_rows:
            self.dtype, self.row_shape, self.has_rows = common_dtype([dtype]), row_shape, bool(len(found.values))
        elif len(found.values):
            if row_shape != self.row_shape:
                raise ValueError(f"its rows have the shapes {sorted([self.row_shape, row_shape])} in different graphs")
            self.dtype = common_dtype([self.dtype, dtype])


class Survey:
    def __init__(self, levels: Levels) -> None:
        for name, level in levels.items():
            if level not in _LEVELS:
                raise BadArgument(f"`levels` has {level!r} for `{name}`, and takes only {_LEVELS}")
        self.graph_count = 0
        self.is_typed = False
        self._levels = levels
        self._seen: dict[Any, dict[str, _Seen]] = {}
        self._possible: dict[Any, tuple[Level, ...]] = {}
        # What holds for an attribute that no graph has had yet.
        self._unseen: dict[Any, _Seen] = {}

    def add(self, chunk: Chunk) -> None:
        if self.graph_count and chunk.is_typed != self.is_typed:
            raise BadArgument(MIXED_KINDS)
        self.graph_count, self.is_typed = self.graph_count + chunk.graph_count, chunk.is_typed
        no_rows = np.zeros(chunk.graph_count, np.int64)
        for key, store in chunk.stores.items():
            seen, unseen = self._seen.setdefault(key, {}), self._unseen.setdefault(key, _Seen())
            self._possible[key] = tuple(store.counts)
            for name, found in store.attributes.items():
                if name not in seen:
                    seen[name] = copy.deepcopy(unseen)
                    self._refuse_index(name, key, found)
                try:
                    seen[name].add_values(found)
                except ValueError as error:
                    raise refusal(name, key, str(error)) from None
            for name, attribute in seen.items():
                sizes = store.attributes[name].sizes if name in store.attributes else no_rows
                attribute.add_sizes(sizes, store, chunk.first)
            unseen.add_sizes(no_rows, store, chunk.first)

    def _refuse_index(self, name: str, store_key: Any, found: Ragged) -> None:
        """A batch renumbers only the edges, so other node numbers would point into the wrong graph."""
        if name in self._levels or found.values.dtype.kind in "US":
            return
        names_nodes = "index" in name or name in ("face", "src", "dst", "adj", "adj_t")
        in_split = words(name) & SPLITS.keys() and words(name) & INDEX_WORDS - {"id", "ids"}
        if "batch" in name or in_split or (names_nodes and (isinstance(store_key, tuple) or not self.is_typed)):
            raise refusal(
                name,
                store_key,
                "its name says that it numbers things within its graph, and a batch renumbers only `edge_index`",
                "make it a mask or an edge type; if it needs no renumbering, give its level in `levels`",
            )

    def columns(self) -> dict[Any, dict[str, Column]]:
        """By store and attribute."""
        if not self.graph_count:
            raise BadArgument("`data` has no graphs")
        names = {name for seen in self._seen.values() for name in seen}
        if unknown := [name for name, level in self._levels.items() if level and name not in names]:
            raise BadArgument(f"`levels` has `{unknown[0]}`, and the graphs' attributes are {sorted(names)}")
        for name, level in self._levels.items():
            if level and not any(name in seen and level in self._possible[key] for key, seen in self._seen.items()):
                raise BadArgument(f"`levels` has {level!r} for `{name}`, which in typed graphs belongs where it is set")
        return {key: {name: self._column(name, key) for name in seen} for key, seen in self._seen.items()}

    def _column(self, name: str, store_key: Any) -> Column:
        seen, level = self._seen[store_key][name], self._level(name, store_key)
        shape = seen.row_shape
        if level == "graph" and "graph" in seen.misfits:
            shape = (int(seen.size_range[0]), *shape)
        if 0 in shape:
            raise refusal(name, store_key, f"its rows have the shape {shape}")
        if len(shape) > 1 and name not in self._levels:
            remedy = f'have them flattened with levels={{"{name}": "{level}"}}'
            raise refusal(name, store_key, f"its rows have the shape {shape}, and a column's are vectors", remedy)
        return Column(level, seen.dtype, (math.prod(shape),) if shape else ())

    def _level(self, name: str, store_key: Any) -> Level:
        seen, possible = self._seen[store_key][name], self._possible[store_key]
        stated = self._levels.get(name)
        if stated in possible:
            possible = (stated,)
        elif seen.is_scalar and seen.has_rows and "graph" in possible:
            possible = ("graph",)
        elif name in _NODE_KEYS and "node" in possible:
            possible = ("node",)

        fitting = [level for level in possible if level not in seen.misfits]
        if len(fitting) == 1:
            return fitting[0]
        named = "graph" if name.startswith("graph_") else named_level(name)
        if named is not None and named in fitting:
            return named
        if fitting:
            choices = " or ".join(f'levels={{"{name}": "{level}"}}' for level in fitting)
            rows = " and for each ".join(fitting)
            raise BadArgument(f"{title(name, store_key)} has a row for each {rows}; say which is meant with {choices}")
        # Some data sets give a graph's several targets as a vector, and not as one row.
        if (
            "graph" in possible
            and seen.size_range[0] == seen.size_range[1] > 0
            and (stated or named in (None, "graph"))
        ):
            return "graph"
        problem = f"it has no row for each {' or '.join(possible)} ({'; '.join(seen.misfits[it] for it in possible)})"
        raise refusal(name, store_key, problem)
