"""Seeds that the trainer chooses, checked and packed as the daemon takes them."""

import datetime
import json
import operator
from typing import Any

import numpy as np

from graphfeed._errors import BadArgument, LimitError
from graphfeed._frame import Array

_MAX_VALUES = 1 << 24  # Of one request: ids, negatives and times together.
_MAX_NAME_LENGTH = 1024
_INT64_MAX = 2**63 - 1


class Seeds:
    """What one batch of `Loader.sample` is about. It copies what it is given.

    Args:
        nodes: Node numbers, as a list, array or tensor. They keep their order and their repeats.
        edges: For a link stream, node numbers of shape [2, P]. The pairs need not be in the graph.
        time: In a temporal stream, one for each seed or one for all. Seed nodes have their own by default.
        negatives: Destinations of shape [P] or [P, k], in place of those that the stream would draw.
        source: Needed where the stream has several.
        type: The node type, or the edge type by its name or as (from, name, to). By default the source's own.
        key: From 0 to 2**64 - 1, it alone decides the draws. By default they differ from one request to the next.
    """

    __slots__ = ("_count", "_key", "_keys", "_value_count", "_values")

    def __init__(
        self,
        nodes: Any = None,
        edges: Any = None,
        *,
        time: Any = None,
        negatives: Any = None,
        source: str | None = None,
        type: str | tuple[str, str, str] | None = None,
        key: int | None = None,
    ) -> None:
        if (nodes is None) == (edges is None):
            raise BadArgument("Seeds takes either `nodes` or `edges`")
        parts = [_node_numbers("nodes", nodes) if edges is None else _node_numbers("edges", edges)]
        if edges is None and parts[0].ndim != 1:
            raise BadArgument(f"`nodes` must have one dimension, and has the shape {list(parts[0].shape)}")
        if nodes is None and (parts[0].ndim != 2 or len(parts[0]) != 2):
            raise BadArgument(f"`edges` must have the shape [2, P], not {list(parts[0].shape)}")
        count = self._count = int(parts[0].shape[-1])
        keys = f'"count":{count}' if edges is None else f'"count":{count},"are_edges":true'
        if negatives is not None:
            if edges is None:
                raise BadArgument("`negatives` go with `edges`, not with `nodes`")
            parts.append(_rounds_of_negatives(negatives, count))
            keys += f',"negatives":{len(parts[-1])}'
        if time is not None:
            time_format, bits = _times(time, count)
            parts.append(bits)
            keys += f',"time":"{time_format}"'
        if source is not None:
            keys += f',"source":{json.dumps(_name("source", source))}'
        if type is not None:
            is_triple = isinstance(type, (tuple, list)) and len(type) == 3
            names = [_name("type", name) for name in type] if is_triple else _name("type", type)
            keys += f',"seed_type":{json.dumps(names)}'
        self._key = None if key is None else _key(key)
        self._keys = keys if key is None else f'{keys},"key":{self._key}'
        self._value_count = sum(part.size for part in parts)
        fitting = parts if self._value_count <= _MAX_VALUES else [np.empty(0, np.int64)]
        self._values: Array = np.concatenate(fitting, axis=None, dtype=np.int64, casting="unsafe")

    @property
    def key(self) -> int | None:
        """It is packed with the seeds, so it cannot be set afterwards."""
        return self._key

    def __len__(self) -> int:
        return self._count

    def __repr__(self) -> str:
        return f"Seeds({{{self._keys}}})"


def packed(seeds: Seeds) -> tuple[str, Array]:
    """The keys of a `sample` message that depend on the seeds alone, and its values."""
    if not isinstance(seeds, Seeds):
        raise BadArgument(f"expected graphfeed.Seeds, such as Seeds(nodes=[3, 17]), not a {type(seeds).__name__}")
    if seeds._value_count > _MAX_VALUES:
        raise LimitError(
            f"a request may have {_MAX_VALUES} ids and times, and this one has {seeds._value_count}; pass fewer seeds "
            "at a time"
        )
    return seeds._keys, seeds._values


def as_array(name: str, given: Any) -> Array:
    try:
        # A tensor may be on a GPU, or have a gradient.
        array: Array = given.numpy(force=True) if hasattr(given, "detach") else np.asarray(given)
    except (TypeError, ValueError, RuntimeError) as error:
        raise BadArgument(f"`{name}` must be a list, array or tensor of one shape: {error}") from None
    return array


def _node_numbers(name: str, given: Any) -> Array:
    numbers = as_array(name, given)
    kind = numbers.dtype.kind
    if kind == "i" or numbers.size == 0 or (kind == "u" and numbers.max() <= _INT64_MAX):
        return numbers
    if kind == "b":
        raise BadArgument(f"`{name}` must be node numbers, not a mask; pass its nonzero positions")
    # A column of pandas may hold its integers as objects.
    has_integer_objects = kind == "O" and all(type(it) is int or isinstance(it, np.integer) for it in numbers.flat)
    if has_integer_objects and max(abs(int(number)) for number in numbers.flat) <= _INT64_MAX:
        return numbers.astype(np.int64)
    if kind == "u" or has_integer_objects:
        raise BadArgument(f"`{name}` has the node number {max(numbers.flat, key=abs)}, which no graph has")
    raise BadArgument(
        f"`{name}` must be whole node numbers, not {numbers.dtype} such as {numbers.flat[0]!r}; "
        "loader.node_numbers() gives those of original ids"
    )


def _rounds_of_negatives(given: Any, count: int) -> Array:
    negatives = _node_numbers("negatives", given)
    if negatives.ndim not in (1, 2) or len(negatives) != count:
        raise BadArgument(f"`negatives` must have the shape [{count}] or [{count}, k], not {list(negatives.shape)}")
    return negatives.T if negatives.ndim == 2 else negatives[np.newaxis]


def _times(given: Any, count: int) -> tuple[str, Array]:
    """What the times are, and the 64 bits of each."""
    times = as_array("time", given)
    if times.shape not in ((), (count,)):
        raise BadArgument(f"`time` must be one time or {count} of them, and has the shape {list(times.shape)}")
    if times.dtype.kind == "O" and all(isinstance(time, datetime.date) for time in times.flat):
        times = np.array([_datetime64(time) for time in times.flat]).reshape(times.shape)
    kind = times.dtype.kind
    if kind == "M":
        time_format, exact = "timestamp", times.astype("datetime64[ns]")
        # numpy wraps around outside the years 1678 to 2261, and NaT equals nothing.
        if (lost := exact.astype(times.dtype) != times).any():
            raise BadArgument(f"`time` has {times[lost].flat[0]}, which nanoseconds since 1970 cannot hold")
    elif kind == "f":
        time_format, exact = "float", times.astype(np.float64)
    elif kind == "i" or (kind == "u" and times.max(initial=0) <= _INT64_MAX):
        time_format, exact = "integer", times.astype(np.int64)
    else:
        raise BadArgument(f"`time` must be floats, integers that fit int64, or datetimes, not {times.dtype}")
    return time_format, np.broadcast_to(exact.view(np.int64), count)


def _datetime64(time: Any) -> np.datetime64:
    """One without a zone counts as UTC, as it does in a table."""
    if hasattr(time, "to_datetime64"):  # pandas has nanoseconds.
        return np.datetime64(time.to_datetime64())
    if getattr(time, "tzinfo", None):
        time = time.astimezone(datetime.timezone.utc).replace(tzinfo=None)
    return np.datetime64(time)


def _name(argument: str, name: Any) -> str:
    if not isinstance(name, str) or len(name) > _MAX_NAME_LENGTH or not name.isprintable():
        raise BadArgument(f"`{argument}` must be a name, not {name!r:.100}")
    return name


def _key(key: Any) -> int:
    try:
        if 0 <= (number := operator.index(key)) < 2**64:
            return int(number)
    except TypeError:
        pass
    raise BadArgument(f"`key` must be a whole number from 0 to 2**64 - 1, not {key!r}")
