"""The trainer's handle on a stream."""

import copy
import math
import os
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NoReturn

import pyarrow as pa

from graphfeed import _frameworks, _group, _ids, _private_daemon, _ranks
from graphfeed._batch import Batch
from graphfeed._config_text import stream_text, with_edge_type_names
from graphfeed._connection import encode, socket_paths
from graphfeed._errors import BadArgument, CheckpointKeyError, CheckpointTypeError, StreamError
from graphfeed._feed import Feed
from graphfeed._frame import Array
from graphfeed._member import Member
from graphfeed._sampling import Sampling
from graphfeed._seeds import Seeds
from graphfeed._steering import call_of

if TYPE_CHECKING:
    from graphfeed._device import DeviceFeed

_LONGEST_TIMEOUT_S = 2e6  # poll(2) counts milliseconds in 31 bits.


class Loader:
    """One rank's batches of a stream that the daemon serves. Threads may share it, and take turns.

    Args:
        stream: The stream's name, which is its file's stem.
        socket: The daemon's socket. By default GRAPHFEED_SOCKET, else the user's or the system's.
        rank, world_size: By default from torch.distributed, else from torchrun's variables.
        replicas: How many processes pass each `rank` and get the same batches, as in a tensor-parallel job.
        local_world_size: How many of the run's loaders the daemon should keep memory for. No batch depends on it.
        run: A name shared by the ranks that train together. Under torchrun they find each other without it.
        timeout: The seconds for which the daemon may be silent or away.
        follow_edits: If false, the run takes edits of the stream file only in `sync()`.
        steps_per_epoch: Ends each iteration after this many steps.
        device: Gives torch tensors on this device in place of numpy arrays.
        resident_features: Keeps the node columns on `device` and gathers them there.
        split, mode, seed, fanouts, global_batch_size: Override the stream file's keys.
    """

    _parent: "Loader | None" = None  # `derive` sets it before `__init__`.

    def __init__(
        self,
        stream: str,
        *,
        socket: str | os.PathLike[str] | None = None,
        rank: int | None = None,
        world_size: int | None = None,
        replicas: int = 1,
        local_world_size: int | None = None,
        run: str | None = None,
        timeout: float = 120.0,
        follow_edits: bool = True,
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
        self._was_placed = True  # by its start, a load or a seek; cleared by the next batch
        self._has_met_end = False  # of the stream, in the last request for a batch
        self._has_been_placed = False  # ever, by a load or a seek
        self._follows_edits = bool(follow_edits)

        paths = socket_paths(socket)
        private = self._private_daemon = socket if isinstance(socket, _private_daemon.PrivateDaemon) else None
        given = _ranks.Given(rank, world_size, replicas, local_world_size)
        parent = self._parent._member if self._parent else None
        self._member: Member = Member(
            given, None if run is None else str(run), stream, paths[0], private is not None, parent
        )

        copier = None
        if device is not None or resident_features:
            from graphfeed import _device

            copier = _device.copier_for(device)

        self._device = copier.device if copier else None

        overrides = _overrides(split=split, mode=mode, seed=seed, fanouts=fanouts, global_batch_size=global_batch_size)
        # Loaders that agree on this draw the same seeds in the same order, so one can go on from another's place.
        self._sequence = encode({"stream": stream, "split": split, "mode": mode, "seed": seed}).decode().strip()
        hello = {"stream": stream, "overrides": overrides, "resident_features": bool(resident_features)}
        hello["follow_edits"] = self._follows_edits
        self._inherited: dict[str, Any] = given._asdict() | overrides | {"stream": stream, "socket": socket}
        self._inherited |= {"timeout": timeout, "device": device, "resident_features": resident_features}
        find_sockets = private.revive if private else lambda: paths
        self._member.join(lambda place: Feed(find_sockets, hello | place, min(timeout, _LONGEST_TIMEOUT_S)))
        self._feed = self._member.feed
        self._feed.take_codes(self._parent._feed.codes if self._parent else None)
        self._ids: _ids.OriginalIds = _ids.OriginalIds(self._feed, self._parent._ids if self._parent else None)
        self._device_feed: DeviceFeed | None = None
        if copier:
            self._device_feed = _device.DeviceFeed(self._feed, copier, bool(resident_features))
        self._sampling = Sampling(self._feed, self._device_feed, self._ids)
        self._finalizers: list[Callable[[], object]] = [weakref.finalize(self, (self._device_feed or self._feed).close)]
        try:
            _ids.register(self._feed, is_derived=parent is not None)
            self._feed.warnings.show()
        except BaseException:
            self.close()  # The traceback would keep this rank in its run.
            raise

    @classmethod
    def from_file(cls, path: str | os.PathLike[str], **options: Any) -> "Loader":
        """A loader for a stream file (local, hdfs:// or s3://), served by a daemon that ends with this process."""
        daemon = _private_daemon.for_this_process()
        # Each process has a daemon of its own, so a rank meets no other there, as if it had a host to itself.
        stream, options["local_world_size"] = daemon.add_stream(path), 1
        try:
            loader = cls(stream, socket=daemon, **options)
        except BaseException:
            daemon.links.release(stream)
            raise
        loader._finalizers.append(weakref.finalize(loader, daemon.links.release, stream))
        return loader

    @classmethod
    def from_config(cls, config: Mapping[str, Any], **options: Any) -> "Loader":
        """Like `from_file`, with the file's keys in a mapping. Relative paths count from the working directory."""
        text = stream_text(config)
        return cls.from_file(_private_daemon.for_this_process().keep_text(text), **options)

    def derive(self, **options: Any) -> "Loader":
        """A new loader on this run's own version of the stream file and the data, such as one for validation.

        It has this loader's options, but for `run`, `steps_per_epoch` and those given here. Each of its `eval` passes
        has the sources that this loader then has.
        """
        if fixed := options.keys() & {"stream", "socket", "follow_edits"}:
            raise BadArgument(f"a derived loader cannot have its own `{min(fixed)}`")
        inherited = dict(self._inherited)
        if options.keys() & {"rank", "world_size"}:
            inherited |= {"rank": None, "world_size": None, "replicas": 1}
        with self._feed.lock:
            if not self._feed.is_open:
                raise StreamError("a loader that is closed, or belongs to another process, cannot derive one")
            if "run" not in options and (run := self._member.name_for_derived(options.get("world_size"))):
                inherited["run"] = run
            derived = object.__new__(Loader)
            # An `eval` loader that is derived itself learns of edits only at its own passes.
            derived._parent = self._parent if self._parent and self._feed.info["mode"] == "eval" else self
            Loader.__init__(derived, **inherited | options)
        return derived

    @property
    def info(self) -> dict[str, Any]:
        """The stream's settings, and each source's seeds, types, counts and column shapes."""
        return copy.deepcopy(self._feed.info)

    def original_ids(self, source: str, node_type: str | None = None) -> pa.Array:
        """The ids that a source's files give its nodes, by node number. Name the type if there are several."""
        ids = self._ids.table(source, node_type)
        return ids.chunk(0) if ids.num_chunks == 1 else ids.combine_chunks()

    def node_numbers(self, source: str, ids: Any, node_type: str | None = None) -> Array:
        """The int64 numbers of the nodes with these ids in a source's files: the inverse of `original_ids`."""
        return self._ids.numbers_of(source, ids, node_type)

    def sample(self, seeds: Seeds) -> Batch:
        """The batch of these seeds, made as the stream makes its own. The stream's place does not move."""
        return self._sampling.one(seeds, self._prepare_request)

    def sample_each(self, all_seeds: Iterable[Seeds]) -> Iterator[Batch]:
        """What `sample` would give for each in turn, but made ahead on all workers. So it reads a few of them early."""
        return self._sampling.each(all_seeds, self._prepare_request)

    def _prepare_request(self) -> None:
        if not self._member.place.is_final:
            self._settle_rank()
        if self._parent and self._feed.step == 0:
            self._follow_parent()

    def categories(self, source: str, column: str, type: str | None = None) -> list[str]:
        """The values of a column of text, by code. Name the node or edge type if several have that column."""
        with self._feed.lock:
            self._follow_parent_at_start()
            return _ids.categories(self._feed, source, column, type)

    def __iter__(self) -> Iterator[Batch]:
        """Continues a training stream, and restarts an `eval` one."""
        return _Epoch(self)

    def __next__(self) -> Batch:
        """The next step, whatever the epoch."""
        with self._feed.lock:
            # Small batches come every few dozen microseconds, so each check has a cheap test in front.
            member = self._member
            if self._was_placed or (not member.place.is_final and _group.current()):
                self._settle_rank()
            if self._parent and self._feed.step == 0:
                self._follow_parent()
            if _frameworks.running:
                _frameworks.check_batch(self)
            if member.plans:
                member.check_plan()
            batch = None
            if self._device_feed:
                if tensors := self._device_feed.take():
                    batch = Batch(tensors, self._ids)
            elif delivery := self._feed.fetch():
                batch = Batch(delivery.frame, self._ids)
                self._feed.advance(delivery)
            self._was_placed, self._has_met_end = False, batch is None
            if batch is None:
                raise StopIteration
            if member.plans:
                member.plans.note_batch()
            return batch

    def _settle_rank(self) -> None:
        must_move = self._member.must_move()
        if self._private_daemon and (must_move or self._was_placed):
            # More ranks may be known now. It shrinks before the loader leaves its run, so that it hears the goodbye.
            self._private_daemon.revive()
        if must_move:
            if self._parent:
                with self._parent._feed.lock:
                    self._parent._settle_rank()
            self._drop_copies()
            self._member.move()

    def _follow_parent(self) -> bool:
        """Begins a derived loader's next `eval` pass now if its parent has taken an edit, and says whether it did."""
        if not (self._member.is_behind_parent and self._feed.info["mode"] == "eval"):
            return False
        with self._feed.lock:
            self._drop_copies()
            self._member.follow_parent()
            self.seek(0)
        return True

    def _follow_parent_at_start(self) -> None:
        if self._feed.step in (0, self._epoch_steps()):
            self._follow_parent()

    def _begin_epoch(self) -> tuple[float, bool]:
        """Returns how many steps it may have, and whether it may be empty, as the rest of an earlier epoch may."""
        self._settle_rank()
        epoch_steps, is_eval = self._steps_per_epoch or math.inf, self._feed.info["mode"] == "eval"
        if progress := _frameworks.begin_epoch(self):
            steps_taken: float = progress.steps_taken
            steps_left = max(min(epoch_steps - steps_taken, progress.steps_left), 0)
            self._was_placed = steps_taken > 0 and steps_left > 0
        else:
            # A resumed run finishes the epoch that it was in, so that its epochs end where an unbroken run's would.
            steps_taken = self._feed.step % epoch_steps if self._was_placed else 0
            steps_left = epoch_steps - steps_taken
        if is_eval and not self._was_placed and steps_left > 0:
            self.seek(0)
        return steps_left, is_eval or steps_taken > 0 or bool(progress and progress.may_be_empty)

    def _epoch_steps(self) -> int | None:
        limits = [steps for steps in (self._steps_per_epoch, self._stream_steps()) if steps is not None]
        return min(limits, default=None)

    def _stream_steps(self) -> int | None:
        info = self._feed.info
        steps: int | None = info["steps"]
        limits = [it["max_passes"] * it["seeds"] for it in info["sources"].values() if it.get("max_passes")]
        most_seeds = info["global_batch_size"] or info["global_batch_nodes"]
        # A trainer may steer to sources that run out.
        if steps and info["mode"] == "train" and min(limits, default=math.inf) < steps * most_seeds:
            state = self.state_dict()
            return None if state["pending"] or state["sources"]["weight"] else steps
        return steps

    def __len__(self) -> int:
        """The steps in a whole epoch."""
        self._follow_parent_at_start()
        if (steps := self._epoch_steps()) is None:
            raise TypeError(
                "a stream that is endless, or ends when its sources run out, has no len(); pass `steps_per_epoch`, or "
                "end it by `total_steps` alone"
            )
        return steps

    def __bool__(self) -> bool:
        return True

    def set_weights(self, weights: Mapping[str, float] | None, delay: int = 0) -> None:
        """Mixes by these weights from the next step plus `delay` on, until it is called again.

        Sources that are left out have weight 0, and None returns to the schedule. Every rank must make the same call
        after the same step. With a `delay` that covers the prefetched steps, no batch is made twice.
        """
        feed = self._feed
        if type(delay) is not int or delay < 0:
            delay = _ranks.whole_number("delay", delay, least=0)
        with feed.lock:
            if feed.info["mode"] == "eval":
                raise BadArgument("an `eval` loader gives every seed once, and has no weights to set")
            call = call_of(feed.step + delay, weights, feed.info["sources"])
            feed.steer(call)
            if _frameworks.running:
                _frameworks.note_call(self, weights, delay)
            if self._member.plans:
                self._member.plans.note_call(call)

    def state_dict(self) -> dict[str, Any]:
        """The checkpoint after the last batch taken, in plain JSON values. Any rank's serves all ranks."""
        return self._feed.route.with_pending(self._feed.state)

    def _state_before(self, batch_count: int) -> dict[str, Any]:
        """The checkpoint without the last one or two batches, but never from before a load or a seek."""
        with self._feed.lock:
            return self._feed.route.with_pending([*self._feed.earlier_states, self._feed.state][-1 - batch_count :][0])

    def _with_own_calls(self, state: dict[str, Any]) -> dict[str, Any]:
        return self._feed.route.with_pending(encode(state | {"pending": None}))

    def load_state_dict(self, state: Mapping[str, Any], strict: bool = True) -> None:
        """Goes on from a checkpoint. Unless `strict`, changes pass, and a source with other seeds starts afresh."""
        if not isinstance(state, Mapping):
            raise CheckpointTypeError(f"a checkpoint is the dictionary from state_dict(), not a {type(state).__name__}")
        try:
            encode(dict(state))
        except (TypeError, ValueError) as error:
            raise CheckpointKeyError(f"a checkpoint holds only plain JSON values: {error}") from None
        with self._feed.lock:
            self._follow_parent()
            self._move(lambda: self._feed.load(dict(state), bool(strict)))
            if self._feed.info["mode"] == "eval" and self._feed.step in (self._epoch_steps(), self._feed.info["steps"]):
                self._was_placed = False  # The pass is over, so the next loop is a new one.
            self._member.note_load()
            self._feed.warnings.show()

    def seek(self, step: int) -> None:
        """Makes `step` the next step, as if all before it had been taken."""
        with self._feed.lock:
            step = _ranks.whole_number("step", step, least=0)
            # Each pass of a derived loader has the codes that its parent then has.
            parent = self._parent if self._feed.info["mode"] == "eval" else None
            codes = (parent and parent._feed.codes) or self._feed.codes
            self._move(lambda: self._feed.seek(step, codes))
            self._member.note_seek()

    def _move(self, move_feed: Callable[[], None]) -> None:
        self._drop_copies()
        move_feed()
        self._feed.earlier_states.clear()
        self._was_placed, self._has_been_placed, self._has_met_end = True, True, False

    def _drop_copies(self) -> None:
        if self._device_feed:
            self._device_feed.drop_copies()

    def sync(self, group: Any = None) -> bool:
        """Takes an edit in a run that spans daemons or has `follow_edits=False`, and returns whether it did.

        All ranks of the torch.distributed `group` must call it at the same step. In other runs edits apply by
        themselves, and it returns False.
        """
        with self._feed.lock:
            self._settle_rank()
            version = self._member.agree_on_edit(group, self._device, self._follows_edits)
            if version is not None:
                self._drop_copies()
                self._feed.switch(version)
            self._feed.warnings.show()
            return version is not None

    def close(self) -> None:
        """Leaves the run. Batches that are still referenced stay valid."""
        for finalize in self._finalizers:
            finalize()

    def __enter__(self) -> "Loader":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __reduce__(self) -> NoReturn:
        raise TypeError("a Loader cannot be pickled or copied; make one in each process, and pass state_dict() along")

    def __repr__(self) -> str:
        place = f"rank={self._member.place.rank}, world_size={self._member.place.world_size}"
        return f"Loader({self._feed.info['stream']!r}, {place}, step={self._feed.step})"


def _overrides(**given: Any) -> dict[str, Any]:
    """What was given, as the stream file would have it."""
    if isinstance(fanouts := given["fanouts"], Mapping):
        given["fanouts"] = with_edge_type_names(fanouts)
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
        self._may_end = False

    def __iter__(self) -> "_Epoch":
        return self

    def __next__(self) -> Batch:
        loader = self._loader
        with loader._feed.lock:
            if self._steps_left is None or (self._steps_left > 0 and loader._was_placed):
                self._steps_left, self._may_end = loader._begin_epoch()
            if self._steps_left == 0:
                raise StopIteration
            batch = next(loader, None)
            if batch is not None:
                self._steps_left, self._may_end = self._steps_left - 1, True
                return batch
            if not any(source["seeds"] for source in loader._feed.info["sources"].values()):
                raise StreamError(
                    "this stream's sources have `seeds: false`, so only sample() and sample_each() give batches"
                )
            if self._may_end:
                raise StopIteration
            raise StreamError(
                f"stream `{loader._feed.info['stream']}` has ended at step {loader._feed.step}, so this loop would be "
                "empty; run fewer epochs, raise `total_steps` or `max_passes` in its file, or seek to an earlier step"
            )
