"""Node columns that stay on the trainer's device, where each batch's rows are gathered."""

from typing import Any, NamedTuple

import numpy as np
import torch

from graphfeed._feed import Delivery
from graphfeed._frame import Array, to_tensor
from graphfeed._mapping import Mapping
from graphfeed._schema import numpy_dtype

# torch cannot index its wider unsigned types, so rows are moved as signed integers of the same size.
_INTEGER_OF_SIZE = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}
# Small graphs' tables are stacked, so that one call gathers from all. An edit copies a stack again, and on the CPU it
# is the only copy that is made, so all stacks together have a limit.
_MAX_STACKED_BYTES = 256 << 20


class _File(NamedTuple):
    """One node column of one graph."""

    mapping: Mapping
    dtype: str
    shape: tuple[int, ...]

    @property
    def identity(self) -> tuple[int, ...]:
        """The versions of a growing graph share a file, and differ in how much of it they have."""
        return (*self.mapping.file_id, self.shape[0])


class _Graph(NamedTuple):
    """One node type's columns in one graph, and the indexes of the sources on it."""

    type_name: str
    files: dict[str, _File]
    sources: list[int]

    def size_bytes(self) -> int:
        return sum(file.mapping.size_bytes for file in self.files.values())


class _Table(NamedTuple):
    """One or more files on the device, end to end."""

    dtype: torch.dtype
    bits: torch.Tensor  # The values, as signed integers.
    files: list[_File]  # Their mappings stop the files' numbers from being reused.


class _NodeType(NamedTuple):
    """One node type in all sources. Those whose rows are in the same tables form a group."""

    tables_of_group: list[dict[str, _Table]]
    group_of_source: Array
    first_row_of_source: torch.Tensor | None  # None if all are 0.


class ResidentTables:
    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._info: dict[str, Any] | None = None
        self._sources: list[str] = []
        # By their files, so that sources share a table and a restarted daemon's is not copied again.
        self._tables: dict[tuple[tuple[int, ...], ...], _Table] = {}
        self._node_types: dict[str, _NodeType] = {}

    def gather(self, delivery: Delivery, tensors: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
        """The node columns that the frame would have had, given the rest of it on the device."""
        frame, schema = delivery.frame, delivery.frame.schema
        if delivery.info is not self._info or schema.sources != self._sources:
            self._load(delivery)
        # With `level: batch` the sources' columns may differ, so only those in this batch count.
        present = np.flatnonzero(frame.host("counts"))
        if not len(present):
            return {}  # A frame with no seeds has its empty columns itself.
        gathered: dict[str, torch.Tensor] = {}
        for type_index, type_name in enumerate(schema.node_types):
            prefix, node_type = schema.node_prefix(type_index), self._node_types[type_name]
            row_ids = tensors[f"{prefix}node_ids"]
            if node_type.first_row_of_source is not None:
                row_ids = row_ids + node_type.first_row_of_source.index_select(0, tensors[f"{prefix}node_source"])
            node_source = frame.host(f"{prefix}node_source")
            if schema.is_padded:
                real = slice(int(frame.host(f"{prefix}num_sampled_nodes").sum()))
                columns = self._gather_type(node_type, present, row_ids[real], node_source[real])
                columns = {name: _with_zero_rows(rows, len(row_ids)) for name, rows in columns.items()}
            else:
                columns = self._gather_type(node_type, present, row_ids, node_source)
            gathered |= {f"{prefix}nodes/{name}": rows for name, rows in columns.items()}
        return gathered

    def _gather_type(
        self, node_type: _NodeType, present: Array, row_ids: torch.Tensor, node_source: Array
    ) -> dict[str, torch.Tensor]:
        groups = np.unique(node_type.group_of_source[present])
        first = node_type.tables_of_group[groups[0]]
        if len(groups) == 1 or not first:
            return {name: table.bits.index_select(0, row_ids).view(table.dtype) for name, table in first.items()}

        # Sorted on the host: on the device, learning how many nodes each group has would mean waiting for it.
        node_group = node_type.group_of_source[node_source]
        order = np.argsort(node_group, kind="stable")
        counts = np.diff(np.searchsorted(node_group[order], groups), append=len(order)).tolist()
        places = np.empty_like(order)
        places[order] = np.arange(len(order))
        order_there, places_there = torch.from_numpy(np.stack([order, places])).to(self._device, non_blocking=True)
        ids_by_group = row_ids.index_select(0, order_there).split(counts)

        tables_by_group = [node_type.tables_of_group[group] for group in groups.tolist()]
        gathered = {}
        for name, table in first.items():
            rows = table.bits.new_empty((len(order), *table.bits.shape[1:]))
            for tables, ids, part in zip(tables_by_group, ids_by_group, rows.split(counts), strict=True):
                torch.index_select(tables[name].bits, 0, ids, out=part)
            gathered[name] = rows.index_select(0, places_there).view(table.dtype)
        return gathered

    def _load(self, delivery: Delivery) -> None:
        """Brings in the tables that `info` names, and lets go of the others."""
        sources = delivery.frame.schema.sources
        tables, node_types = {}, {}
        for type_name, groups in _group_graphs(delivery).items():
            # numpy sorts 16-bit numbers in linear time, and a stream has at most 1,024 sources.
            group_of_source, first_rows = np.zeros(len(sources), np.uint16), np.zeros(len(sources), np.int64)
            tables_of_group: list[dict[str, _Table]] = [{} for _ in groups]
            for group, graphs in enumerate(groups):
                row_count = 0
                for graph in graphs:
                    group_of_source[graph.sources], first_rows[graph.sources] = group, row_count
                    row_count += max((file.shape[0] for file in graph.files.values()), default=0)
                for name in graphs[0].files:
                    files = [graph.files[name] for graph in graphs]
                    key = tuple(file.identity for file in files)
                    if key not in self._tables:
                        self._tables[key] = self._upload(files)
                    tables_of_group[group][name] = tables[key] = self._tables[key]
            first_rows_there = torch.from_numpy(first_rows).to(self._device) if first_rows.any() else None
            node_types[type_name] = _NodeType(tables_of_group, group_of_source, first_rows_there)
        self._info, self._sources, self._tables, self._node_types = delivery.info, sources, tables, node_types

    def _upload(self, files: list[_File]) -> _Table:
        parts = []
        for mapping, dtype, shape in files:
            parts.append(to_tensor(np.ndarray(shape, numpy_dtype(dtype), mapping.view(mapping.size_bytes)), dtype))
        bits = [part.view(_INTEGER_OF_SIZE[part.element_size()]) for part in parts]
        # On the CPU a lone file's table stays a view of the read-only file, so it must never reach the user.
        return _Table(parts[0].dtype, (torch.cat(bits) if len(bits) > 1 else bits[0]).to(self._device), files)


def _with_zero_rows(rows: torch.Tensor, row_count: int) -> torch.Tensor:
    bits = rows.view(_INTEGER_OF_SIZE[rows.element_size()])
    return torch.cat([bits, bits.new_zeros((row_count - len(bits), *bits.shape[1:]))]).view(rows.dtype)


def _group_graphs(delivery: Delivery) -> dict[str, list[list[_Graph]]]:
    """For each node type, its graphs in groups. A group of several is a stack, whose graphs have like columns."""
    graphs: dict[tuple[Any, ...], _Graph] = {}
    for index, source in enumerate(delivery.frame.schema.sources):
        for type_name, nodes in delivery.info["sources"][source]["node_types"].items():
            files = {
                name: _File(delivery.tables[column["table"]], column["dtype"], tuple(column["shape"]))
                for name, column in nodes["columns"].items()
                if "table" in column  # Frames have the columns of text themselves.
            }
            key = (type_name, *((name, file.identity) for name, file in files.items()))
            graphs.setdefault(key, _Graph(type_name, files, [])).sources.append(index)

    groups: dict[str, dict[Any, list[_Graph]]] = {}
    total_bytes = 0
    for key, graph in sorted(graphs.items(), key=lambda item: item[1].size_bytes()):
        total_bytes += graph.size_bytes()
        form = tuple((name, file.dtype, file.shape[1:]) for name, file in graph.files.items())
        is_small = total_bytes <= _MAX_STACKED_BYTES
        groups.setdefault(graph.type_name, {}).setdefault(form if is_small else key, []).append(graph)
    return {type_name: list(by_form.values()) for type_name, by_form in groups.items()}
