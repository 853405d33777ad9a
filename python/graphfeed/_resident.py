"""Node columns that stay on the trainer's device, where each batch's rows are gathered."""

from typing import Any

import numpy as np
import torch

from graphfeed._feed import Delivery
from graphfeed._frame import Array, to_tensor
from graphfeed._mapping import Mapping
from graphfeed._schema import numpy_dtype

# torch cannot index its wider unsigned types, so rows are moved as signed integers of the same size.
_INTEGER_OF_SIZE = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


class ResidentTables:
    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._info: dict[str, Any] | None = None
        # By file, so that sources share a table and a restarted daemon's is not copied again. The mapping is kept
        # because it stops the file's number from being reused.
        self._by_file: dict[tuple[int, int], tuple[Mapping, torch.Tensor]] = {}
        self._by_source: dict[tuple[str, str], dict[str, torch.Tensor]] = {}

    def gather(self, delivery: Delivery, tensors: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
        """The node columns that the frame would have had, given the rest of it on the device."""
        if delivery.info is not self._info:
            self._load(delivery)
        frame, schema = delivery.frame, delivery.frame.schema
        # With `level: batch` the sources' columns may differ, so only those in this batch count.
        present = np.flatnonzero(frame.host("counts")).tolist()
        if not present:
            return {}  # A frame with no seeds has its empty columns itself.
        gathered = {}
        for type_index, node_type in enumerate(schema.node_types):
            prefix = schema.node_prefix(type_index)
            columns = {source: self._by_source[schema.sources[source], node_type] for source in present}
            for name in columns[present[0]]:
                gathered[f"{prefix}nodes/{name}"] = self._rows(
                    {source: columns[source][name] for source in present},
                    tensors[f"{prefix}node_ids"],
                    frame.host(f"{prefix}node_source"),
                )
        return gathered

    def _rows(self, tables: dict[int, torch.Tensor], node_ids: torch.Tensor, node_source: Array) -> torch.Tensor:
        distinct = list({id(table): table for table in tables.values()}.values())
        first, bits = distinct[0], _INTEGER_OF_SIZE[distinct[0].element_size()]
        if len(distinct) == 1:
            return first.view(bits).index_select(0, node_ids).view(first.dtype)
        rows = torch.empty((len(node_ids), *first.shape[1:]), dtype=bits, device=self._device)
        for table in distinct:
            # Found on the host: on the device, learning how many there are would mean waiting for it.
            is_from_table = np.isin(node_source, [source for source in tables if tables[source] is table])
            positions = torch.from_numpy(np.flatnonzero(is_from_table)).to(self._device, non_blocking=True)
            rows.index_copy_(0, positions, table.view(bits).index_select(0, node_ids[positions]))
        return rows.view(first.dtype)

    def _load(self, delivery: Delivery) -> None:
        """Brings in the tables that `info` names, and lets go of the others."""
        by_file, by_source = {}, {}
        for source, about in delivery.info["sources"].items():
            for node_type, nodes in about["node_types"].items():
                tables = {}
                for name, column in nodes["columns"].items():
                    mapping = delivery.tables[column["table"]]
                    if mapping.file_id not in self._by_file:
                        self._by_file[mapping.file_id] = mapping, self._upload(mapping, column)
                    by_file[mapping.file_id] = self._by_file[mapping.file_id]
                    tables[name] = by_file[mapping.file_id][1]
                by_source[source, node_type] = tables
        self._info, self._by_file, self._by_source = delivery.info, by_file, by_source

    def _upload(self, mapping: Mapping, column: dict[str, Any]) -> torch.Tensor:
        # On the CPU this stays a view of the read-only file, so it must never reach the user.
        values = np.ndarray(column["shape"], numpy_dtype(column["dtype"]), mapping.view(mapping.size_bytes))
        return to_tensor(values, column["dtype"]).to(self._device)
