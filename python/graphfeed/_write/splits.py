"""Masks and index arrays as the column `split`."""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from graphfeed._errors import BadArgument
from graphfeed._frame import Array
from graphfeed._write.arrays import Table
from graphfeed._write.names import EDGE_WORDS, INDEX_WORDS, MASK_WORDS, NODE_WORDS, SPLITS, words

# These do not say that an array defines a split: `is_valid` or `dev_id` may be an ordinary column.
_BARE_WORDS = {"is", "set", "id", "node", "edge"}


class Selection(NamedTuple):
    """An array that says which rows are in one split."""

    split: str
    values: Array
    is_mask: bool


def take_selections(arrays: Table, row_counts: Collection[int]) -> dict[str, Selection]:
    """Removes them from `arrays`. `row_counts` are the lengths that a column could have."""
    has_bare_train = any(words(name) - _BARE_WORDS in ({"train"}, {"training"}) for name in arrays)
    selections = {}
    for name, values in list(arrays.items()):
        found = words(name)
        splits, others = found & SPLITS.keys(), found - SPLITS.keys() - _BARE_WORDS
        if len(splits) != 1 or not others <= MASK_WORDS | INDEX_WORDS | NODE_WORDS | EDGE_WORDS:
            continue
        is_mask = bool(others & MASK_WORDS) or values.dtype == bool
        if not others and len(values) in row_counts:
            is_mask = _is_binary(values)
            if not (is_mask or values.dtype.kind in "iu") or not has_bare_train:
                continue
        del arrays[name]
        selections[name] = Selection(
            SPLITS[splits.pop()], values[:, 0] if values.shape[1:] == (1,) else values, is_mask
        )
    return selections


def split_column(selections: dict[str, Selection], given: Array | None, rows: int, what: str, where: str) -> Array:
    """Each row's split. `given` is the table's own column, and `what` says what its rows are."""
    chosen: dict[str, tuple[str, Array]] = {}
    for name, selection in selections.items():
        title = f"`{name}`{where}"
        mask = (_checked_mask if selection.is_mask else _index_as_mask)(selection.values, rows, what, title)
        for split, (other, other_mask) in chosen.items():
            if split == selection.split and len(bad := np.flatnonzero(mask != other_mask)):
                raise BadArgument(f"`{other}` and {title} disagree on row {bad[0]}; delete one of them")
            if split != selection.split and len(bad := np.flatnonzero(mask & other_mask)):
                raise BadArgument(f"row {bad[0]}{where} is in both `{other}` and `{name}`; put it in one split")
        chosen[selection.split] = name, mask

    if given is not None:
        texts = np.char.lower(given.astype(str))
        for split, (name, mask) in chosen.items():
            if not np.array_equal(mask, np.isin(texts, [word for word in SPLITS if SPLITS[word] == split])):
                raise BadArgument(f"`{name}`{where} disagrees with the array `split`; delete one of them")
        return given
    column = np.full(rows, "none", dtype="U5")
    for split, (_, mask) in chosen.items():
        column[mask] = split
    return column


def refuse_unread_splits(arrays: Table, where: str) -> None:
    """For a table with no split, in which `train_mask_0` as a mere column would leave every row a training seed."""
    for name in arrays:
        if words(name) & SPLITS.keys() and words(name) & (MASK_WORDS | INDEX_WORDS - {"id", "ids"}):
            raise BadArgument(
                f"`{name}`{where} seems to define a split, and its name does not say which to use; call those that "
                "count `train_mask`, `val_mask` and `test_mask` (or `train_idx` and so on), or rename it"
            )


def _is_binary(values: Array) -> bool:
    return values.dtype.kind in "biuf" and bool(((values == 0) | (values == 1)).all())


def _checked_mask(values: Array, rows: int, what: str, title: str) -> Array:
    if values.ndim != 1 or not _is_binary(values):
        remedy = (
            "choose one of its splits, as with `mask[:, 0]`"
            if values.ndim != 1
            else "if it holds row numbers, end its name in `_idx`"
        )
        raise BadArgument(f"{title} must be one boolean for each row, not {values.dtype} {values.shape}; {remedy}")
    if len(values) != rows:
        raise BadArgument(f"{title} has {len(values)} rows, and needs {rows}, one for each {what}")
    return values.astype(bool)


def _index_as_mask(values: Array, rows: int, what: str, title: str) -> Array:
    if values.ndim != 1 or (values.size and values.dtype.kind not in "iu"):
        raise BadArgument(
            f"{title} must be a list of {what} numbers, not {values.dtype} {values.shape}. Of several splits, choose "
            "one. Put held-out pairs into `edge_index` too, and mark them with `val_mask` or `test_mask`"
        )
    if len(bad := values[(values < 0) | (values >= rows)]):
        remedy = "; give `num_nodes` if there are more, or put `edge` in its name if it numbers edges"
        raise BadArgument(f"{title} names {what} {bad[0]}, and there are {rows}{remedy if what == 'node' else ''}")
    uses = np.bincount(values.astype(np.int64), minlength=rows)
    if len(bad := np.flatnonzero(uses > 1)):
        raise BadArgument(
            f"{title} names {what} {bad[0]} {uses[bad[0]]} times, and a split holds each once; drop the repeats, or "
            "end its name in `_mask` if it is one"
        )
    return uses.astype(bool)
