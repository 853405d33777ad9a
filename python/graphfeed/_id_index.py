"""Finds nodes' numbers by their original ids."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphfeed._errors import BadArgument
from graphfeed._frame import Array
from graphfeed._seeds import as_array


class IdIndex:
    """One node type's ids in sorted order, so that a look-up does not read them all."""

    def __init__(self, table: pa.ChunkedArray, source: str) -> None:
        self.table, self._source = table, source
        ids = table.chunk(0) if table.num_chunks == 1 else pa.concat_arrays(table.chunks or [pa.array([], table.type)])
        is_sorted = len(ids) < 2 or pc.all(pc.less(ids[:-1], ids[1:])).as_py()
        self._numbers: Array | None = None if is_sorted else pc.sort_indices(ids).to_numpy().view(np.int64)
        self._sorted = ids if is_sorted else ids.take(self._numbers)

    def numbers_of(self, given: Any) -> Array:
        ids, shape = self._as_arrow(given)
        if len(ids) and not len(self._sorted):
            raise self._unknown(ids[0].as_py())
        places = np.minimum(self._places_of(ids), len(self._sorted) - 1)
        is_found = pc.fill_null(pc.equal(self._sorted.take(places), ids), False).to_numpy(zero_copy_only=False)
        if not is_found.all():
            raise self._unknown(ids[int(is_found.argmin())].as_py())
        numbers: Array = places if self._numbers is None else self._numbers[places]
        return numbers.reshape(shape)

    def _places_of(self, ids: pa.Array) -> Array:
        """How many of the type's ids are less than each."""
        if pa.types.is_integer(ids.type):
            return np.asarray(np.searchsorted(self._sorted.to_numpy(), ids.to_numpy()), np.int64)
        places, span = np.zeros(len(ids), np.int64), len(self._sorted)
        while span > 1:
            half = span // 2
            places += half * pc.less_equal(self._sorted.take(places + half), ids).to_numpy(zero_copy_only=False)
            span -= half
        return places

    def _as_arrow(self, given: Any) -> tuple[pa.Array, tuple[int, ...]]:
        own_type = self.table.type
        if isinstance(given, (pa.Array, pa.ChunkedArray)):
            given = given.to_numpy(zero_copy_only=False) if isinstance(given, pa.Array) else given.to_numpy()
        # numpy would turn a list of numbers and text into text, and one with very large integers into floats.
        values = np.array(given, object) if isinstance(given, (list, tuple)) else as_array("ids", given)
        is_text, flat = not pa.types.is_integer(own_type), values.ravel()
        if values.ndim == 0:
            raise BadArgument(f"`ids` must be a list, array or tensor of ids, not {given!r}")
        if not is_text and flat.dtype.kind in "iu":
            wrong = flat[flat < 0] if pa.types.is_unsigned_integer(own_type) else flat[flat > np.uint64(2**63 - 1)]
            if len(wrong):
                raise self._unknown(wrong[0].item())
            return pa.array(flat.astype(own_type.to_pandas_dtype()), own_type), values.shape
        items = flat.tolist()
        least, end = (0, 2**64) if pa.types.is_unsigned_integer(own_type) else (-(2**63), 2**63)
        for item in items:
            is_integer = isinstance(item, (int, np.integer)) and not isinstance(item, bool)
            if not (isinstance(item, str) if is_text else is_integer and least <= int(item) < end):
                raise self._unknown(item, f"; its ids are {'text' if is_text else own_type}")
        return pa.array(items if is_text else [int(item) for item in items], own_type), values.shape

    def _unknown(self, original_id: Any, hint: str = "") -> BadArgument:
        return BadArgument(f"source `{self._source}` has no node with the id {original_id!r}{hint}")
