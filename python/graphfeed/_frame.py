"""Reads a frame (docs/frame-format.md) in place.

Opening an Arrow stream with pyarrow costs more than all else that a small batch needs. So only the schema goes through
pyarrow, and the arrays' places are read straight from the record batch's flatbuffer (Arrow's Message.fbs).
"""

import functools
import struct
from collections.abc import Sequence
from pickle import PickleBuffer
from typing import Any, Protocol, TypeAlias, TypeVar, cast
from weakref import ref

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from graphfeed._errors import FrameError
from graphfeed._schema import Schema, read_schema

Array: TypeAlias = NDArray[Any]
# The live arrays that a frame has made, one of which is the base of every view of it. The first spans the whole frame.
Parts: TypeAlias = list[ref[Array]]
_Flat = TypeVar("_Flat", bound=Any)

MAGIC = b"GFEEDBAT"
VERSION = 1

_HEADER = struct.Struct("<8sIIQ")
_MESSAGE_PREFIX = struct.Struct("<iI")  # -1, then the flatbuffer's length
_PAIR = struct.Struct("<qq")  # a FieldNode (length, null count) or a Buffer (offset, length)
_PAIR_BYTES, _unpack_pair = _PAIR.size, _PAIR.unpack_from  # Looked up once, since each array needs them.
_I32 = struct.Struct("<i")
_FIVE_U16 = struct.Struct("<5H")
_RECORD_BATCH = 3  # in the union MessageHeader
_NOT_IN_TORCH = frozenset({"bfloat16", "datetime64[ns]"})  # torch takes neither from numpy.
_MALFORMED = (struct.error, pa.ArrowException, OSError, ValueError, LookupError, TypeError, OverflowError)


class Columns(Protocol):
    """What a batch reads: a frame in host memory, or its copy on a device."""

    schema: Schema

    @property
    def resident_names(self) -> tuple[str, ...]:
        """Of the columns that were gathered on the device, which the schema lacks."""

    def get(self, name: str) -> Any:
        """The column as the user sees it, or None if it is absent."""

    def host(self, name: str) -> Array:
        """A small column that describes the batch, in host memory."""

    def names_under(self, prefix: str) -> list[str]: ...

    def tensor(self, name: str) -> Any:
        """The column as a torch tensor, or None if it is absent."""

    def tensor_list(self, names: Sequence[tuple[str, bool]]) -> list[Any]:
        """Several that are there. With its flag set, one of all senders and then all receivers gets two rows."""

    def encoded(self) -> memoryview: ...


class Frame:
    """A frame in `data`, an array of bytes. Every view that it hands out keeps `data` alive."""

    __slots__ = (
        "_buffer_of_parts",
        "_buffers_at",
        "_nodes_at",
        "_parts",
        "_view",
        "body_at",
        "data",
        "schema",
    )
    resident_names: tuple[str, ...] = ()

    def __init__(self, data: Array, parts: Parts | None = None, is_from_daemon: bool = False) -> None:
        """Keeps `parts` up to date, which tells what is still in use once the frame has gone."""
        view = self._view = data.data
        payload_at, end = _read_header(view)
        self.data = data if end == len(view) else data[:end]
        self._buffer_of_parts: Any = self.data
        self._parts = parts
        if parts is not None:
            # numpy would make `data` the base of a column's views. A buffer that is not an array ends that chain.
            self._buffer_of_parts = PickleBuffer(cast(Any, self.data))
            self.data = np.ndarray(end, np.uint8, self._buffer_of_parts)  # A new array, which goes with this frame.
            parts.append(ref(self.data, parts.remove))
        try:
            batch_at = _message_end(view, payload_at)
            self.schema = read_schema(view[payload_at:batch_at].tobytes())
            self.body_at = _message_end(view, batch_at)
            # The daemon lays out all record batches of one schema alike.
            known = self.schema.vector_offsets if is_from_daemon else {}
            if (offsets := known.get(self.body_at - batch_at)) is None:
                nodes_at, buffers_at = _find_vectors(view, batch_at + _MESSAGE_PREFIX.size, self.schema)
                offsets = known[self.body_at - batch_at] = nodes_at - batch_at, buffers_at - batch_at
            self._nodes_at, self._buffers_at = batch_at + offsets[0], batch_at + offsets[1]
        except _MALFORMED as error:
            raise FrameError(f"the frame's Arrow stream is malformed: {error!r}") from error

    def extent(self, name: str) -> tuple[int, tuple[int, ...]]:
        """A column's offset in the frame, and its shape."""
        column = self.schema.columns[name]
        rows, _ = _PAIR.unpack_from(self._view, self._nodes_at + _PAIR.size * column.rows_node)
        offset, _ = _PAIR.unpack_from(self._view, self._buffers_at + _PAIR.size * column.values_buffer)
        return self.body_at + offset, (rows,) if column.width is None else (rows, column.width)

    def _buffer(self, index: int) -> tuple[int, int]:
        offset, length = _PAIR.unpack_from(self._view, self._buffers_at + _PAIR.size * index)
        return self.body_at + offset, length

    def host(self, name: str) -> Array:
        column, view = self.schema.columns[name], self._view
        rows, _ = _unpack_pair(view, self._nodes_at + _PAIR_BYTES * column.rows_node)
        offset, _ = _unpack_pair(view, self._buffers_at + _PAIR_BYTES * column.values_buffer)
        shape = rows if column.width is None else (rows, column.width)
        part: Array = np.ndarray(shape, column.dtype, self._buffer_of_parts, self.body_at + offset)
        if (parts := self._parts) is not None:
            parts.append(ref(part, parts.remove))
        return part

    def copy_bytes(self, name: str) -> bytes:
        offset, length = _unpack_pair(
            self._view, self._buffers_at + _PAIR_BYTES * self.schema.columns[name].values_buffer
        )
        start = self.body_at + offset
        return self._view[start : start + length].tobytes()

    def get(self, name: str) -> Array | None:
        column = self.schema.columns.get(name)
        if column is None:
            return None
        return _as_bfloat16(self.host(name)) if column.dtype_name == "bfloat16" else self.host(name)

    def names_under(self, prefix: str) -> list[str]:
        return self.schema.names_under(prefix)

    def tensor(self, name: str) -> Any:
        column = self.schema.columns.get(name)
        return None if column is None else to_tensor(self.host(name), column.dtype_name)

    def tensor_list(self, names: Sequence[tuple[str, bool]]) -> list[Any]:
        """This is `host` and `to_tensor` in one loop, since their calls cost as much as their work."""
        columns, view, parts, from_numpy, tensors = (
            self.schema.columns,
            self._view,
            self._parts,
            _torch().from_numpy,
            [],
        )
        for name, is_pairs in names:
            dtype_name, dtype, width, rows_node, _, values_buffer = columns[name]
            rows, _ = _unpack_pair(view, self._nodes_at + _PAIR_BYTES * rows_node)
            offset, _ = _unpack_pair(view, self._buffers_at + _PAIR_BYTES * values_buffer)
            shape = (2, rows // 2) if is_pairs else rows if width is None else (rows, width)
            part: Array = np.ndarray(shape, dtype, self._buffer_of_parts, self.body_at + offset)
            if parts is not None:
                parts.append(ref(part, parts.remove))
            tensors.append(to_tensor(part, dtype_name) if dtype_name in _NOT_IN_TORCH else from_numpy(part))
        return tensors

    def encoded(self) -> memoryview:
        return self.data.data.toreadonly()

    def __reduce__(self) -> tuple[Any, ...]:
        return decode, (self.data.tobytes(),)

    def write_list_offsets(self) -> None:
        """Writes the only part of the body that is not some column's values."""
        for name, column in self.schema.columns.items():
            _PAIR.pack_into(self.data.data, self._buffer(column.offsets_buffer)[0], 0, len(self.host(name)))

    def check(self) -> None:
        """Refuses a frame that did not come from the daemon and in which some column cannot be read."""
        for name in self.schema.columns:
            try:
                self._check_column(name)
            except _MALFORMED as error:
                raise FrameError(f"the frame's column `{name}` is malformed: {error}") from error
        self._check_shapes()

    def _check_column(self, name: str) -> None:
        column = self.schema.columns[name]
        values_at, values_bytes = self._buffer(column.values_buffer)
        offsets_at, _ = self._buffer(column.offsets_buffer)
        if min(values_at, offsets_at) < self.body_at or min(self.extent(name)[1]) < 0:
            raise ValueError("it has a negative offset or length")
        values = self.host(name)
        if values.nbytes > values_bytes or _PAIR.unpack_from(self.data.data, offsets_at) != (0, len(values)):
            raise ValueError("its lengths disagree")
        if values_at % column.dtype.itemsize:
            raise ValueError("it is not aligned")

    def _check_shapes(self) -> None:
        def length(name: str, expected: int | None = None, kinds: str = "iu") -> int:
            values = self.get(name)
            if values is None:
                raise FrameError(f"the frame has no column `{name}`")
            if values.ndim != 1 or values.dtype.kind not in kinds or expected not in (None, len(values)):
                raise FrameError(f"the frame's column `{name}` cannot be {values.dtype} of shape {values.shape}")
            return len(values)

        schema = self.schema
        length("step", 1)
        length("plan", 1)
        length("state")
        length("weights", len(schema.sources), "f")
        length("counts", len(schema.sources))
        if schema.task == "graph":
            length("ptr", length("graph_source", length("graph_ids")) + 1)
        hop_count = length("num_sampled_edges")
        for hop in range(hop_count):
            length(f"hop/{hop}/indptr", length(f"hop/{hop}/reverse_column_node_ids") + 1)
            length(f"hop/{hop}/indices")
        for prefix in {"", *map(schema.node_prefix, range(len(schema.node_types)))}:
            length(f"{prefix}node_source", length(f"{prefix}node_ids"))
            length(f"{prefix}num_sampled_nodes", hop_count + 1)
        for prefix in {"", *map(schema.edge_prefix, range(len(schema.edge_types)))}:
            length(f"{prefix}num_sampled_edges", hop_count)
            edge_count = int(self.host(f"{prefix}num_sampled_edges").sum())
            if schema.is_padded:
                edge_count = max(edge_count, length(f"{prefix}edge_mask", kinds="b"))
            length(f"{prefix}edge_index", 2 * edge_count)
            if (labels := f"{prefix}edge_label_index") in schema.columns:
                length(labels, length(labels) // 2 * 2)


def decode(encoded: Any) -> Frame:
    """Checks a frame in any object that holds bytes. Copies it, so that its arrays are aligned and writable."""
    frame = Frame(np.frombuffer(encoded, np.uint8).copy())
    frame.check()
    return frame


@functools.cache
def _torch() -> Any:
    """An import statement in a function takes as long as making a tensor."""
    import torch

    return torch


def as_pairs(flat: _Flat) -> _Flat:
    """All senders and then all receivers, as the two rows of an array or tensor."""
    pairs: _Flat = flat.reshape(2, len(flat) // 2)
    return pairs


def to_tensor(array: Array, dtype_name: str) -> Any:
    """A torch tensor on the same memory. torch has no timestamps, so they become nanoseconds."""
    torch = _torch()
    if dtype_name == "bfloat16":
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array.view(np.int64) if dtype_name == "datetime64[ns]" else array)


def _as_bfloat16(bits: Array) -> Array:
    import ml_dtypes

    values: Array = bits.view(ml_dtypes.bfloat16)
    return values


def _read_header(view: memoryview) -> tuple[int, int]:
    """Where the payload starts and ends."""
    if len(view) < _HEADER.size:
        raise FrameError(f"the frame is truncated: it has {len(view)} bytes, and its header alone has {_HEADER.size}")
    magic, version, header_bytes, payload_bytes = _HEADER.unpack_from(view)
    if magic != MAGIC:
        raise FrameError(f"not a graphfeed frame: it starts with {magic!r}, not with the magic {MAGIC!r}")
    if version != VERSION:
        raise FrameError(
            f"the frame has format version {version}, and this client reads version {VERSION}; "
            "use the same release of graphfeed on both sides"
        )
    if header_bytes < _HEADER.size or header_bytes % 8:
        raise FrameError(f"the frame's header length is {header_bytes}, not a multiple of 8 from {_HEADER.size} up")
    end = header_bytes + payload_bytes
    if len(view) < end:
        raise FrameError(f"the frame is truncated: it has {len(view)} bytes of {end}")
    return header_bytes, end


def _message_end(view: memoryview, message_at: int) -> int:
    marker, length = _MESSAGE_PREFIX.unpack_from(view, message_at)
    if marker != -1:
        raise ValueError(f"no message starts at byte {message_at}")
    return message_at + _MESSAGE_PREFIX.size + int(length)


def _find_vectors(view: memoryview, flatbuffer_at: int, schema: Schema) -> tuple[int, int]:
    """Where the record batch's field nodes and buffers start.

    A flatbuffer table starts with the distance back to its vtable, which is a list of u16: its own size, the table's
    size, then each field's offset in the table (0, or left off the end, if the field is absent). A field that
    refers to a table or a vector holds the distance forward to it, and a vector starts with its length.
    """
    number = _I32.unpack_from
    message = flatbuffer_at + number(view, flatbuffer_at)[0]
    _, _, _version, header_type, header = _FIVE_U16.unpack_from(view, message - number(view, message)[0])
    if view[message + header_type] != _RECORD_BATCH:
        raise ValueError("the second message is not a record batch")
    batch = message + header + number(view, message + header)[0]
    vtable = batch - number(view, batch)[0]
    vtable_bytes, _, _length, nodes, buffers = _FIVE_U16.unpack_from(view, vtable)
    if vtable_bytes > _FIVE_U16.size and any(view[vtable + _FIVE_U16.size : vtable + _FIVE_U16.size + 2]):
        raise ValueError("the record batch is compressed")
    nodes_at = batch + nodes + number(view, batch + nodes)[0]
    buffers_at = batch + buffers + number(view, batch + buffers)[0]
    if number(view, nodes_at)[0] != schema.node_count or number(view, buffers_at)[0] != schema.buffer_count:
        raise ValueError("the record batch does not match the schema")
    return nodes_at + _I32.size, buffers_at + _I32.size
