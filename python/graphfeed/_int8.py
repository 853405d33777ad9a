"""Turns the codes of `feature_dtype: int8` into floats, on whichever device they are."""

from typing import Any

import numpy as np

from graphfeed._frame import Columns
from graphfeed._schema import Schema

_NAN_CODE = -128


def is_coded(schema: Schema, column: str) -> bool:
    prefix, _, name = column.partition("nodes/")
    return f"{prefix}scales/{name}/scale" in schema.columns


def as_floats(columns: Columns, column: str, codes: Any) -> Any:
    """`codes` is the tensor of that column."""
    import torch

    prefix, _, name = column.partition("nodes/")
    scales, offsets = (columns.tensor(f"{prefix}scales/{name}/{part}") for part in ("scale", "offset"))
    floats = codes.to(torch.float32)
    if len(scales) > 1:
        # Only the sources that are in the batch have a row.
        row_of_source = torch.from_numpy(np.cumsum(columns.host("counts") > 0) - 1).to(codes.device, non_blocking=True)
        rows = row_of_source.index_select(0, columns.tensor(f"{prefix}node_source"))
        floats.mul_(scales.index_select(0, rows)).add_(offsets.index_select(0, rows))
    elif len(scales) == 1:
        torch.addcmul(offsets, floats, scales, out=floats)
    if columns.host(f"{prefix}scales/{name}/has_nan").any():
        floats.masked_fill_(codes == _NAN_CODE, torch.nan)
    if columns.schema.is_padded:
        floats[int(columns.host(f"{prefix}num_sampled_nodes").sum()) :] = 0
    return floats
