"""The exceptions, and which of them each of the daemon's error kinds becomes."""

from typing import Any


class Error(Exception):
    """The base of all of graphfeed's errors."""


class DaemonUnavailable(Error):
    """The daemon could not be reached, or was silent or away for longer than the loader's `timeout`."""


class ProtocolError(Error):
    """The daemon and this client do not understand each other."""


class StreamError(Error):
    """The stream is unknown or has ended, or its file, its data or an override is bad."""


class RunError(Error):
    """The ranks of a run disagree, or a loader cannot tell which rank it is."""


class LimitError(Error):
    """One of the daemon's limits was reached."""


class FrameError(Error):
    """The bytes are not a whole frame of the version that this client reads."""


class CheckpointError(Error):
    """A checkpoint cannot be loaded."""


class CheckpointTypeError(CheckpointError):
    """The value is not a graphfeed checkpoint."""


class CheckpointVersionError(CheckpointError):
    """The checkpoint has a version that the daemon does not read."""


class CheckpointKeyError(CheckpointError):
    """A key of the checkpoint is missing or malformed."""


class CheckpointDataError(CheckpointError):
    """A source's ids or seeds have changed since the checkpoint was taken."""


class BadArgument(Error, ValueError):
    """An argument makes no sense. Callers catch it as either of its bases."""


_BY_KIND: dict[str, type[Error]] = {
    "protocol": ProtocolError,
    "stream": StreamError,
    "run": RunError,
    "limit": LimitError,
    "argument": BadArgument,
    "checkpoint_type": CheckpointTypeError,
    "checkpoint_version": CheckpointVersionError,
    "checkpoint_key": CheckpointKeyError,
    "checkpoint_data": CheckpointDataError,
}


def error_from(message: dict[str, Any]) -> Error:
    """The exception for an `error`, `batch_error` or `sample_error` message."""
    return _BY_KIND.get(message["kind"], Error)(message["message"])
