"""The trainer's handle on a stream."""

import copy
import json
import math
import os
import uuid
import weakref
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NoReturn

import pyarrow as pa

from graphfeed import _private_daemon, _ranks
from graphfeed._batch import Batch
from graphfeed._connection import encode, socket_paths
from graphfeed._errors import BadArgument, CheckpointKeyError, CheckpointTypeError, Error
from graphfeed._feed import Feed
from graphfeed._schema import edge_type_names

if TYPE_CHECKING:
    from graphfeed._device import DeviceFeed

_LONGEST_TIMEOUT_S = 2e6  # poll(2) counts milliseconds in 31 bits.


class Loader:
    """One rank's batches of a stream that the daemon serves. Use it from one thread at a time.

    Args:
        stream: The stream's name, which is its file's stem.
        socket: The daemon's socket. By default GRAPHFEED_SOCKET, else the user's or the system's.
        rank, world_size, local_world_size: By default from torch.distributed, else from torchrun's variables.
        run: A name shared by the ranks that train together. Under torchrun they find each other without it.
        timeout: The seconds for which the daemon may be silent or away.
        steps_per_epoch: Ends each iteration after this many steps.
        device: Gives torch tensors on this device in place of numpy arrays.
        resident_features: Keeps the node columns on `device` and gathers them there.
        split, mode, seed, fanouts, global_batch_size: Override the stream file's keys.
    """

    def __init__(
        self,
        stream: str,
        *,
        socket: str | os.PathLike[str] | None = None,
        rank: int | None = None,
        world_size: int | None = None,
        local_world_size: int | None = None,
        run: str | None = None,
        timeout: float = 120.0,
        steps_per_epoch: int | None = None,
        device: Any = None,
        resident_features: bool = False,
        split: str | None = None,
        mode: str | None = None,
        seed: int | None = None,
        fanouts: Sequence[int] | Mapping[Any, Sequence[int]] | None = None,
        global_batch_size: int | None = None,
    ) -> None:
        if not isinstance(stream, str):
            raise BadArgument(f"`stream` must be a stream's name, not {stream!r}; for a path use Loader.from_file")
        if timeout is None or not timeout > 0:
            raise BadArgument(f"`timeout` must be a number of seconds above 0, not {timeout!r}")
        if steps_per_epoch is not None:
            steps_per_epoch = _ranks.whole_number("steps_per_epoch", steps_per_epoch, least=1)
        self._steps_per_epoch = steps_per_epoch
        self._place = _ranks.find_place(rank, world_size, local_world_size)
        self._was_placed = True  # by its start, a load or a seek; cleared when an iteration begins there

        copier = None
        if device is not None or resident_features:
            from graphfeed import _device

            copier = _device.copier_for(device)

        paths = socket_paths(socket)
        stream_key = (paths[0], stream)
        overrides = _overrides(split=split, mode=mode, seed=seed, fanouts=fanouts, global_batch_size=global_batch_size)
        hello = {
            "stream": stream,
            "run": _ranks.default_run(self._place, stream_key) if run is None else str(run),
            **self._place._asdict(),
            "overrides": overrides,
            "resident_features": bool(resident_features),
        }
        find_sockets = socket.revive if isinstance(socket, _private_daemon.PrivateDaemon) else lambda: paths
        self._feed = Feed(find_sockets, hello, min(timeout, _LONGEST_TIMEOUT_S))
        if run is None:
            _ranks.count_loader(self._place, stream_key)
        self._device_feed: DeviceFeed | None = None
        if copier:
            self._device_feed = _device.DeviceFeed(self._feed, copier, bool(resident_features))
        self._close = weakref.finalize(self, (self._device_feed or self._feed).close)
        try:
            self._feed.warnings.show()
        except BaseException:
            self.close()  # The traceback would keep this rank in its run.
            raise

    @classmethod
    def from_file(cls, path: str | os.PathLike[str], **options: Any) -> "Loader":
        """A loader for a stream file, local or hdfs://, served by a daemon that lives and dies with this process."""
        daemon = _private_daemon.for_this_process()
        # Each process has a daemon of its own, so a rank meets no other there, as if it had a host to itself.
        options |= {"local_world_size": 1, "run": f"{options.get('run') or 'private'}-{uuid.uuid4().hex[:12]}"}
        return cls(daemon.add_stream(path), socket=daemon, **options)

    @property
    def info(self) -> dict[str, Any]:
        """The stream's settings, and each source's seeds, types, counts and column shapes."""
        return copy.deepcopy(self._feed.info)

    def original_ids(self, source: str, node_type: str | None = None) -> pa.Array:
        """The ids that a source's files give its nodes, by node number. Name the type if there are several."""
        mapping = self._feed.request({"type": "ids", "source": source, "node_type": node_type}, "ids")["mapping"]
        ids = pa.ipc.open_stream(pa.py_buffer(mapping.view(mapping.size_bytes).data.toreadonly())).read_all().column(0)
        return ids.chunk(0) if ids.num_chunks == 1 else ids.combine_chunks()

    def __iter__(self) -> Iterator[Batch]:
        """Continues a training stream, and restarts an `eval` one."""
        return _Epoch(self)

    def __next__(self) -> Batch:
        """The next step, whatever the epoch."""
        self._was_placed = False
        if self._device_feed:
            if tensors := self._device_feed.take():
                return Batch(tensors)
        elif delivery := self._feed.fetch():
            batch = Batch(delivery.frame)
            self._feed.advance(delivery)
            return batch
        raise StopIteration

    def _begin_epoch(self) -> float:
        """Returns how many steps it may have."""
        if not self._was_placed and self._feed.info["mode"] == "eval":
            self.seek(0)
        if self._steps_per_epoch is None:
            return math.inf
        # A resumed run finishes the epoch that it was in, so that its epochs end where an unbroken run's would.
        return self._steps_per_epoch - (self._feed.step % self._steps_per_epoch if self._was_placed else 0)

    def __len__(self) -> int:
        """The steps in a whole epoch."""
        limits = [steps for steps in (self._steps_per_epoch, self._feed.info["steps"]) if steps is not None]
        if not limits:
            raise TypeError("an endless stream has no len(); pass `steps_per_epoch`, or set `total_steps` in its file")
        return int(min(limits))

    def __bool__(self) -> bool:
        return True

    def state_dict(self) -> dict[str, Any]:
        """The checkpoint after the last batch taken, in plain JSON values. Any rank's serves all ranks."""
        return dict(json.loads(self._feed.state))

    def load_state_dict(self, state: Mapping[str, Any], strict: bool = True) -> None:
        """Goes on from a checkpoint. Unless `strict`, a source whose data has changed starts afresh."""
        if not isinstance(state, Mapping):
            raise CheckpointTypeError(f"a checkpoint is the dictionary from state_dict(), not a {type(state).__name__}")
        try:
            encode(dict(state))
        except (TypeError, ValueError) as error:
            raise CheckpointKeyError(f"a checkpoint holds only plain JSON values: {error}") from None
        self._start(state=dict(state), strict=bool(strict))
        self._was_placed = True
        self._feed.warnings.show()

    def seek(self, step: int) -> None:
        """Makes `step` the next step, as if all before it had been taken."""
        self._start(step=_ranks.whole_number("step", step, least=0), seed=self.state_dict()["seed"])
        self._was_placed = True

    def _start(self, **place: Any) -> None:
        if self._device_feed:
            self._device_feed.drop_copies()
        self._feed.start(**place)

    def sync(self, group: Any = None) -> bool:
        """Lets a run that spans hosts take an edit of its stream file, and returns whether it did.

        All ranks of the torch.distributed `group` must call it at the same step. On one host, where edits apply by
        themselves, it does nothing.
        """
        if not self._place.spans_hosts:
            return False
        standing = _ranks.Standing(self._feed.step, self._feed.plan)
        try:
            offer = self._feed.request({"type": "offer"}, "offered")
            standing = standing._replace(current=offer["current"], ready=offer["ready"])
        except Error as error:
            standing = standing._replace(failure=str(error))  # Raising here would leave the other ranks waiting.
        version = _ranks.agreed_version(_ranks.gather(standing, group))
        if version is None:
            return False
        self._feed.request({"type": "switch", "version": version, "step": standing.step}, "switched")
        # The edit may have pointed a source's name at other data, which then starts afresh.
        self._start(state=self.state_dict(), strict=False)
        return True

    def close(self) -> None:
        """Leaves the run. Batches that are still referenced stay valid."""
        self._close()

    def __enter__(self) -> "Loader":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __reduce__(self) -> NoReturn:
        raise TypeError("a Loader cannot be pickled or copied; make one in each process, and pass state_dict() along")

    def __repr__(self) -> str:
        place = f"rank={self._place.rank}, world_size={self._place.world_size}"
        return f"Loader({self._feed.info['stream']!r}, {place}, step={self._feed.step})"


def _overrides(**given: Any) -> dict[str, Any]:
    """What was given, as the stream file would have it."""
    if isinstance(fanouts := given["fanouts"], Mapping):
        names = edge_type_names([key for key in fanouts if isinstance(key, tuple) and len(key) == 3])
        given["fanouts"] = {names.get(key, key): hops for key, hops in fanouts.items()}
    for key, value in given.items():
        try:
            encode({key: value})
        except (TypeError, ValueError) as error:
            raise BadArgument(f"`{key}` cannot be {value!r}: {error}") from None
    return {key: value for key, value in given.items() if value is not None}


class _Epoch:
    """One iteration. It is not a generator, since an interrupt or an error would end one for good."""

    def __init__(self, loader: Loader) -> None:
        self._loader = loader
        self._steps_left: float | None = None  # Found at the first batch: frameworks make iterators to throw away.

    def __iter__(self) -> "_Epoch":
        return self

    def __next__(self) -> Batch:
        if self._steps_left == 0:
            raise StopIteration
        if self._steps_left is None or self._loader._was_placed:
            self._steps_left = self._loader._begin_epoch()
        batch = next(self._loader)
        self._steps_left -= 1
        return batch
