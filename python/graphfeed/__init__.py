"""Mixed subgraph batches from the graphfeed daemon, as numpy views of shared memory or as PyG and DGL objects."""

from graphfeed._batch import Batch, EdgeSet, NodeSet, SampledSubgraph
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
from graphfeed._loader import Loader
from graphfeed._write import write_graph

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
    "StreamError",
    "write_graph",
]
