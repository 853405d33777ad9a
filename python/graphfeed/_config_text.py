"""A mapping of a stream's keys as the text of a stream file."""

import datetime
import json
import os
from collections.abc import Mapping
from typing import Any

import numpy as np

from graphfeed._errors import BadArgument
from graphfeed._schema import edge_type_names


def stream_text(config: Mapping[str, Any]) -> str:
    """It is JSON, which is YAML too. Paths count from the working directory, since there is no file."""
    if not isinstance(config, Mapping):
        raise BadArgument(f"a config is a mapping with a stream file's keys, not a {type(config).__name__}")
    try:
        keys = _plain(config)
        root = keys.get("data_root") or "."
        if isinstance(root, str) and "://" not in root:
            keys["data_root"] = os.path.abspath(os.path.expanduser(root))
        # YAML cannot read JSON's escapes of characters past 16 bits.
        return json.dumps(keys, ensure_ascii=False, allow_nan=False, indent=1).encode().decode() + "\n"
    except (TypeError, ValueError, RecursionError) as error:
        raise BadArgument(f"the config has a value that a stream file cannot have: {error}") from None


def with_edge_type_names(by_type: Mapping[Any, Any]) -> dict[Any, Any]:
    """Keys such as PyG's (from, name, to) become the names that graph.yaml has."""
    names = edge_type_names([key for key in by_type if isinstance(key, tuple) and len(key) == 3])
    return {names.get(key, key): value for key, value in by_type.items()}


def _plain(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in with_edge_type_names(value).items()}
    if isinstance(value, (list, tuple)):
        return [_plain(item) for item in value]
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, (datetime.date, np.datetime64)):
        return str(value)
    return value.tolist() if hasattr(value, "tolist") else value
