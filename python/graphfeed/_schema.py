"""A frame's Arrow schema: its columns' names and types, and where the record batch lists their buffers."""

import functools
import json
from collections import Counter
from collections.abc import Collection
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa

EdgeType: TypeAlias = tuple[str, str, str]  # from, name, to

# How numpy views the types that Arrow cannot hold in place. bfloat16 is bits until `Frame.get` hands it to the user.
_TAGGED_DTYPES = {"bool": "bool", "bfloat16": "uint16", "datetime64[ns]": "datetime64[ns]"}


def numpy_dtype(name: str) -> np.dtype[Any]:
    return np.dtype(_TAGGED_DTYPES.get(name, name))


def edge_type_names(edge_types: Collection[EdgeType]) -> dict[EdgeType, str]:
    """Their names in graph.yaml, which must be unique. PyG's need not be, and it joins them in the same way."""
    uses = Counter(name for _, name, _ in edge_types)
    return {triple: triple[1] if uses[triple[1]] == 1 else "__".join(triple) for triple in edge_types}


def _edge_type(src: str, name: str, dst: str) -> EdgeType:
    """Undoes `edge_type_names`."""
    inner = name.removeprefix(f"{src}__").removesuffix(f"__{dst}")
    return src, inner if name == f"{src}__{inner}__{dst}" else name, dst


class Column(NamedTuple):
    dtype_name: str
    dtype: np.dtype[Any]
    width: int | None  # None for shape [n]
    rows_node: int  # index of the field node whose length is n
    offsets_buffer: int
    values_buffer: int


class Schema:
    def __init__(self, message: bytes) -> None:
        schema = pa.ipc.read_schema(pa.py_buffer(message))
        about = json.loads((schema.metadata or {})[b"graphfeed"])
        self.sources = [str(name) for name in about["sources"]]
        self.layout = str(about["layout"])
        self.task = str(about["task"])
        self.typed = bool(about["typed"])
        self.node_types = [str(name) for name in about["node_types"]]
        self.edge_types = [_edge_type(*map(str, triple)) for triple in about["edge_types"]]
        self.seed_type = int(about["seed_type"]) if self.typed else 0
        self.dst_negatives = int(about.get("dst_negatives", 1)) if self.task == "link" else 0

        # Arrow lists field nodes and buffers depth first. A large_list has two buffers (validity, offsets),
        # a fixed_size_list one (validity), and the values two (validity, data).
        self.columns: dict[str, Column] = {}
        self.node_count = self.buffer_count = 0
        # By the length of a daemon's record batch message: where in it the field nodes and the buffers start.
        self.vector_offsets: dict[int, tuple[int, int]] = {}
        for field in schema:
            dtype_name, width = _describe(field)
            depth = 0 if width is None else 1
            self.columns[field.name] = Column(
                dtype_name,
                numpy_dtype(dtype_name),
                width,
                rows_node=self.node_count + 1,
                offsets_buffer=self.buffer_count + 1,
                values_buffer=self.buffer_count + 3 + depth,
            )
            self.node_count += 2 + depth
            self.buffer_count += 4 + depth
        self.is_padded = "node_mask" in self.columns
        self._names_under: dict[str, list[str]] = {}

    def names_under(self, prefix: str) -> list[str]:
        """What follows `prefix` in the names that start with it."""
        if prefix not in self._names_under:
            self._names_under[prefix] = [name[len(prefix) :] for name in self.columns if name.startswith(prefix)]
        return self._names_under[prefix]

    def node_prefix(self, type_index: int) -> str:
        return f"node_type/{type_index}/" if self.typed else ""

    def edge_prefix(self, type_index: int) -> str:
        return f"edge_type/{type_index}/" if self.typed else ""


def _describe(field: pa.Field) -> tuple[str, int | None]:
    if not pa.types.is_large_list(field.type):
        raise ValueError(f"column `{field.name}` is {field.type}, not a large_list")
    element, width = field.type.value_type, None
    if pa.types.is_fixed_size_list(element):
        element, width = element.value_type, element.list_size
    if not (pa.types.is_integer(element) or pa.types.is_floating(element)) or (width or 0) < 0:
        raise ValueError(f"column `{field.name}` is {field.type}, which does not hold numbers")
    family = "float" if pa.types.is_floating(element) else "int" if pa.types.is_signed_integer(element) else "uint"
    tag = (field.metadata or {}).get(b"graphfeed.dtype", b"").decode()
    return tag if tag in _TAGGED_DTYPES else f"{family}{element.bit_width}", width


@functools.lru_cache(maxsize=256)
def read_schema(message: bytes) -> Schema:
    """Parses an encapsulated schema message. A stream's frames repeat theirs, so each is parsed once."""
    return Schema(message)
