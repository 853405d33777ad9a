"""Mixed subgraph batches from the graphfeed daemon, as numpy views of shared memory or as PyG and DGL objects."""

import importlib as _importlib
from typing import TYPE_CHECKING as _TYPE_CHECKING

from graphfeed._errors import (
    CheckpointDataError,
    CheckpointError,
    CheckpointKeyError,
    CheckpointTypeError,
    CheckpointVersionError,
    DaemonUnavailable,
    Error,
    FrameError,
    LimitError,
    ProtocolError,
    RunError,
    StreamError,
)

if _TYPE_CHECKING:
    from graphfeed._batch import Batch, EdgeSet, NodeSet, SampledSubgraph
    from graphfeed._loader import Loader
    from graphfeed._seeds import Seeds
    from graphfeed._write import write_graph
else:
    # Every Lightning job imports this package for its callback, so numpy and pyarrow wait until they are needed.
    _MODULES = {
        "Batch": "_batch",
        "EdgeSet": "_batch",
        "NodeSet": "_batch",
        "SampledSubgraph": "_batch",
        "Loader": "_loader",
        "Seeds": "_seeds",
        "write_graph": "_write",
    }

    def __getattr__(name: str) -> object:
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        globals()[name] = getattr(_importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)
        return globals()[name]

    def __dir__() -> list[str]:
        return sorted({*globals(), *_MODULES})


__all__ = [
    "Batch",
    "CheckpointDataError",
    "CheckpointError",
    "CheckpointKeyError",
    "CheckpointTypeError",
    "CheckpointVersionError",
    "DaemonUnavailable",
    "EdgeSet",
    "Error",
    "FrameError",
    "LimitError",
    "Loader",
    "NodeSet",
    "ProtocolError",
    "RunError",
    "SampledSubgraph",
    "Seeds",
    "StreamError",
    "write_graph",
]
