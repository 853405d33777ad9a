"""Turns PyG's `rev_*` edge types into `reverse`, so that what hides an edge hides its mirror too."""

import warnings

import numpy as np

from graphfeed._errors import BadArgument
from graphfeed._frame import Array
from graphfeed._schema import EdgeType
from graphfeed._write.arrays import Table

_HIDING_COLUMNS = ("split", "time")


def fold_reverse_types(tables: dict[EdgeType, Table]) -> dict[EdgeType, EdgeType]:
    """Merges each `rev_*` table into its forward one where it can, and returns the reverse of each such type."""
    reverses: dict[EdgeType, EdgeType] = {}
    given = dict(tables)
    # Shortest first, so that `rev_rev_x` finds all that `rev_x` has taken over from `x`.
    for key in sorted(given, key=lambda key: len(key[1])):
        forward_key = (key[2], key[1].removeprefix("rev_"), key[0])
        if not key[1].startswith("rev_") or forward_key not in given:
            continue
        forward, backward = given[forward_key], given[key]
        flipped = backward | {"src": backward["dst"], "dst": backward["src"]}
        rows = _matching_rows(forward, flipped)
        if rows is None:
            _refuse_unless_harmless(forward, flipped, forward_key, key)
            _warn_kept_apart(forward_key, key, "it has only some of the edges")
            continue

        aligned = {name: values[rows] for name, values in flipped.items()}
        differing = [name for name in aligned if name in forward and not _are_equal(forward[name], aligned[name])]
        _share_hiding_columns(forward, backward, rows, differing, forward_key, key)
        if "weight" in backward and "weight" not in forward:  # Sharing it would change how `forward` is sampled.
            differing.append("weight")
        if differing or forward_key not in tables:
            why = f"its `{differing[0]}` differs" if differing else "that is a reverse itself"
            _warn_kept_apart(forward_key, key, why)
            continue

        if not isinstance(rows, slice):
            warnings.warn(
                f"write_graph: {key} has the edges of {forward_key} in another order, and gets that type's edge "
                "numbers; take its columns from the batch, not by `e_id`",
                stacklevel=1,
            )
        forward.update({name: values for name, values in aligned.items() if name not in forward})
        reverses[forward_key] = key
        del tables[key]
    return reverses


def _matching_rows(forward: Table, flipped: Table) -> Array | slice | None:
    """For each forward edge, its row in `flipped`. None if the two do not have the same edges."""
    if len(forward["src"]) != len(flipped["src"]):
        return None
    # Shared columns tell parallel edges apart.
    shared = [name for name in forward if name in flipped and forward[name].ndim == flipped[name].ndim == 1]
    for names in (shared, [name for name in shared if name in ("src", "dst", *_HIDING_COLUMNS)], ["src", "dst"]):
        if all(_are_equal(forward[name], flipped[name]) for name in names):
            return slice(None)
        codes = _row_codes(forward, flipped, names)
        forward_order, flipped_order = (np.argsort(side, kind="stable") for side in codes)
        if np.array_equal(codes[0][forward_order], codes[1][flipped_order]):
            rows = np.empty_like(forward_order)
            rows[forward_order] = flipped_order
            return rows
    return None


def _row_codes(first: Table, second: Table, names: list[str]) -> list[Array]:
    """For each table, a number for each row. Rows have the same number if they agree in those columns."""
    first_count = len(first["src"])
    codes: Array = np.zeros(first_count + len(second["src"]), np.int64)
    for name in names:
        sides = [first[name], second[name]]
        if not all(side.dtype.kind in "biuf" for side in sides) and {side.dtype.kind for side in sides} != {"M"}:
            sides = [side.astype(str) for side in sides]
        distinct, column_codes = np.unique(np.concatenate(sides), return_inverse=True, axis=0)
        codes = np.unique(codes * len(distinct) + column_codes.reshape(-1), return_inverse=True)[1]
    return [codes[:first_count], codes[first_count:]]


def _are_equal(first: Array, second: Array) -> bool:
    may_hold_nan = first.dtype.kind == second.dtype.kind and first.dtype.kind in "fmM"
    return np.array_equal(first, second, equal_nan=may_hold_nan)


def _share_hiding_columns(
    forward: Table, backward: Table, rows: Array | slice, differing: list[str], forward_key: EdgeType, key: EdgeType
) -> None:
    """Gives both tables the split and the time that either has."""
    for name in _HIDING_COLUMNS:
        if name in differing:
            raise BadArgument(
                f"{key} has the edges of {forward_key} backwards with another `{name}`, so an edge that is hidden one "
                f"way would be seen the other way; give the `{name}` on {forward_key} alone"
            )
        if name in backward:
            forward.setdefault(name, backward[name][rows])
        elif name in forward:
            backward[name] = np.empty_like(forward[name])
            backward[name][rows] = forward[name]


def _refuse_unless_harmless(forward: Table, flipped: Table, forward_key: EdgeType, key: EdgeType) -> None:
    """Some of the edges do no harm if each is hidden whenever its mirror is."""
    names = ["src", "dst", *(name for name in _HIDING_COLUMNS if name in forward)]
    # Edges with no split always carry messages, as training edges do.
    flipped = {"split": np.full(len(flipped["src"]), "train")} | flipped
    if not len(flipped["src"]):
        return
    if "time" in forward and "time" not in flipped:
        problem = "and has no `time`"
    else:
        forward_codes, codes = _row_codes(forward, flipped, names)
        if not len(bad := np.flatnonzero(~np.isin(codes, forward_codes))):
            return
        problem = f"and its edge {bad[0]} mirrors one that is missing there, is held out or has another time"
    raise BadArgument(
        f"{key} is not the edges of {forward_key} backwards, {problem}, so it could show what a model must not see; "
        "set its `edge_index` to the other's `edge_index.flip(0)`, or rename it if it is a relation of its own"
    )


def _warn_kept_apart(forward_key: EdgeType, key: EdgeType, why: str) -> None:
    warnings.warn(
        f"write_graph: {key} cannot be the `reverse` of {forward_key}, since {why}; it stays a type of its own",
        stacklevel=1,
    )
