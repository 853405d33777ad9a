"""Batches as torch tensors on a device, copied one step ahead of the trainer."""

import contextlib
import functools
import os
import re
import warnings
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from graphfeed._errors import BadArgument
from graphfeed._feed import Delivery, Feed
from graphfeed._frame import Array, Frame, as_pairs
from graphfeed._mapping import Mapping
from graphfeed._resident import ResidentTables

# The trainer reads these on the host, where reading them back would make it wait for the device.
_HOST_COLUMNS = ("step", "plan", "state", "weights", "counts", "num_sampled_nodes", "num_sampled_edges")
_OTHER_HOST_COLUMNS = re.compile(r"\w+_type/\d+/num_sampled_\w+|(node_type/\d+/)?scales/.*/has_nan")
_CUDA_HOST_REGISTER_PORTABLE = 1
_END_OF_STREAM = b"\xff\xff\xff\xff\0\0\0\0"


class Copier:
    """Copies that have ended when they return. To the CPU nothing is copied: the tensors view the slot."""

    def __init__(self, device: torch.device) -> None:
        self.device = device

    def prepare(self, slot: Mapping) -> None:
        """Readies a slot for being copied from."""

    def background(self) -> contextlib.AbstractContextManager[Any]:
        """Work that is started in this context may go on after it."""
        return contextlib.nullcontext()

    def copy(self, tensor: torch.Tensor) -> torch.Tensor:
        return tensor.to(self.device)

    def mark(self) -> Any:
        """An event that follows all background work started so far."""

    def wait(self, event: Any) -> None:
        """Blocks until the event."""

    def hand_over(self, tensors: Iterable[torch.Tensor], event: Any) -> None:
        """Makes tensors that are complete at `event` safe for the trainer to use."""

    def pace(self) -> None:
        """Blocks until the device has done the work that the trainer had queued at the last call."""


class CudaCopier(Copier):
    """Asynchronous copies from page-locked slots, on a stream of their own.

    A new thread's current device is GPU 0, and a CUDA call may make a context on the current device. So this class
    selects its own device first. Leaving `torch.cuda.device` makes no context, while leaving `torch.cuda.stream` does.
    """

    def __init__(self, device: torch.device) -> None:
        super().__init__(torch.device("cuda", torch.cuda.current_device() if device.index is None else device.index))
        self._stream = torch.cuda.Stream(self.device)
        self._registered: weakref.WeakSet[Mapping] = weakref.WeakSet()
        self._trainers_work: Any = None

    def prepare(self, slot: Mapping) -> None:
        if slot in self._registered:
            return
        self._registered.add(slot)
        with torch.cuda.device(self.device):
            runtime = torch.cuda.cudart()
            status = int(runtime.cudaHostRegister(slot.address, slot.size_bytes, _CUDA_HOST_REGISTER_PORTABLE))
        if status == 0:
            slot.before_unmap.append(functools.partial(_unregister, slot.address, self.device, os.getpid()))
            return
        # CUDA keeps the error for the next kernel launch to report, and that must not be the trainer's.
        with contextlib.suppress(RuntimeError):
            torch.ones(1, device=self.device)
        warnings.warn(f"graphfeed: cudaHostRegister failed with error {status}, so copies will be slower", stacklevel=1)

    @contextlib.contextmanager
    def background(self) -> Iterator[None]:
        with torch.cuda.device(self.device), torch.cuda.stream(self._stream):
            yield

    def copy(self, tensor: torch.Tensor) -> torch.Tensor:
        return tensor.to(self.device, non_blocking=True)

    def mark(self) -> Any:
        return self._record_event(self._stream)

    def wait(self, event: Any) -> None:
        with torch.cuda.device(self.device):
            event.synchronize()

    def hand_over(self, tensors: Iterable[torch.Tensor], event: Any) -> None:
        trainers_stream = torch.cuda.current_stream(self.device)
        trainers_stream.wait_event(event)
        for tensor in tensors:
            # Else torch would reuse its memory for a later copy while the trainer's kernels still read it.
            tensor.record_stream(trainers_stream)

    def pace(self) -> None:
        # After `record_stream`, a dropped batch keeps its memory until the GPU has got that far. A trainer that queues
        # steps faster than they run would thus hold a batch for each. One step stays queued, so the GPU does not idle.
        earlier, self._trainers_work = self._trainers_work, self._record_event(torch.cuda.current_stream(self.device))
        if earlier is not None:
            self.wait(earlier)

    def _record_event(self, stream: Any) -> Any:
        # Waiting for a blocking event sleeps. Waiting for another would spin, on a core that the daemon could use.
        with torch.cuda.device(self.device):
            return stream.record_event(torch.cuda.Event(blocking=True))


def _unregister(address: int, device: torch.device, owner_pid: int) -> None:
    # CUDA must not be called in a forked child.
    if os.getpid() == owner_pid:
        with torch.cuda.device(device):
            torch.cuda.cudart().cudaHostUnregister(address)


def copier_for(device: Any) -> Copier:
    try:
        device = torch.device("cpu" if device is None else device)
    except (RuntimeError, TypeError) as error:
        raise BadArgument(f"`device` is {device!r}: {error}") from None
    if device.type != "cuda":
        return Copier(device)
    if not torch.cuda.is_available():
        raise BadArgument(f"`device` is {device}, and torch finds no CUDA device")
    return CudaCopier(device)


class DeviceFrame:
    """A frame's columns on a device. It holds nothing of the slot, except through tensors on the CPU."""

    def __init__(self, frame: Frame, copier: Copier) -> None:
        self.schema = frame.schema
        self.tensors: dict[str, torch.Tensor] = {}
        self.resident_names: tuple[str, ...] = ()
        self._on_host: dict[str, Array] = {}
        self._head = frame.data[: frame.body_at].tobytes()
        self._size_bytes = len(frame.data)

        # Longest first at each offset, so that a column comes before its slices, which need no copy of their own.
        extents = {name: frame.extent(name) for name in frame.schema.columns}
        whole, whole_at = None, 0
        for name, (offset, _) in sorted(extents.items(), key=lambda item: (item[1][0], -item[1][1][0])):
            if name in _HOST_COLUMNS or _OTHER_HOST_COLUMNS.fullmatch(name):
                self._on_host[name] = frame.host(name).copy()
                continue
            source = frame.tensor(name)
            first = (offset - whole_at) // source.element_size()
            if whole is not None and whole.dtype == source.dtype and first + source.numel() <= whole.numel():
                self.tensors[name] = whole.view(-1)[first : first + source.numel()].view(source.shape)
            else:
                self.tensors[name] = copier.copy(source)
                whole, whole_at = self.tensors[name], offset

    def get(self, name: str) -> torch.Tensor | None:
        return self.tensors.get(name)

    tensor = get

    def tensor_list(self, names: Sequence[tuple[str, bool]]) -> list[torch.Tensor]:
        return [as_pairs(self.tensors[name]) if is_pairs else self.tensors[name] for name, is_pairs in names]

    def host(self, name: str) -> Array:
        return self._on_host[name]

    def names_under(self, prefix: str) -> list[str]:
        names = self.schema.columns | self.tensors  # The frame's order, then the resident columns.
        return [name[len(prefix) :] for name in names if name.startswith(prefix)]

    def encoded(self) -> memoryview:
        """Puts the frame together again, since its slot may have been reused."""
        data = np.zeros(self._size_bytes, np.uint8)
        data[: len(self._head)] = np.frombuffer(self._head, np.uint8)
        data[-len(_END_OF_STREAM) :] = np.frombuffer(_END_OF_STREAM, np.uint8)
        frame = Frame(data)
        frame.write_list_offsets()
        for name in self.schema.columns:
            if name in self._on_host:
                frame.host(name)[...] = self._on_host[name]
            else:
                frame.tensor(name).copy_(self.tensors[name])
        return frame.encoded()


class _Copy(NamedTuple):
    delivery: Delivery  # Holding it keeps the daemon from reusing the slot.
    frame: DeviceFrame
    ended: Any


class DeviceFeed:
    def __init__(self, feed: Feed, copier: Copier, resident_features: bool) -> None:
        self._feed = feed
        self._copier = copier
        self._resident = ResidentTables(copier.device) if resident_features else None
        self._owner_pid = os.getpid()
        self._taken: _Copy | None = None
        self._ahead: _Copy | None = None
        self._requested_ahead: _Copy | None = None

    def take(self) -> DeviceFrame | None:
        # This copy began a step or more ago. Ending it first lets the request for the next batch release its slot.
        self._taken = self._finish(self._taken)
        if self._ahead and not self._feed.is_coming(self._ahead.delivery):
            self._ahead = self._finish(self._ahead)  # A call of set_weights has made it stale.
        delivery = self._feed.fetch()
        if self._ahead and self._ahead.delivery is not delivery:
            self._ahead = self._finish(self._ahead)
        if delivery is None:
            return None
        self._copier.pace()
        taken = self._taken = self._ahead or self._begin(delivery)
        self._ahead = None
        self._copier.hand_over(taken.frame.tensors.values(), taken.ended)
        # Looking ahead never waits and asks for nothing, so it changes no step, checkpoint or edit.
        if coming := self._feed.peek(self._feed.step + 1):
            self._ahead = self._begin(coming)
        self._feed.advance(delivery)
        return taken.frame

    def take_requested(
        self, fetch: Callable[[], Delivery], peek: Callable[[], Delivery | None]
    ) -> tuple[DeviceFrame, Delivery]:
        """Like `take`, for a batch of the trainer's own seeds. `peek` gives the one after it, if that has arrived."""
        self._taken = self._finish(self._taken)
        delivery = fetch()
        if self._requested_ahead and self._requested_ahead.delivery is not delivery:
            self._requested_ahead = self._finish(self._requested_ahead)
        self._copier.pace()
        taken = self._taken = self._requested_ahead or self._begin(delivery)
        self._requested_ahead = None
        self._copier.hand_over(taken.frame.tensors.values(), taken.ended)
        if coming := peek():
            self._requested_ahead = self._begin(coming)
        return taken.frame, delivery

    def _begin(self, delivery: Delivery) -> _Copy:
        self._copier.prepare(delivery.slot)
        # The batch may be for a later step than the one that the caller takes in inference mode.
        with self._copier.background(), torch.inference_mode(False):
            frame = DeviceFrame(delivery.frame, self._copier)
            if self._resident:
                gathered = self._resident.gather(delivery, frame.tensors)
                frame.tensors, frame.resident_names = frame.tensors | gathered, tuple(gathered)
        return _Copy(delivery, frame, self._copier.mark())

    def _finish(self, copy: _Copy | None) -> _Copy | None:
        """Waits until the slot has been read. Returns None, for the caller to drop its reference with."""
        if copy and os.getpid() == self._owner_pid:
            self._copier.wait(copy.ended)
        return None

    def drop_copies(self) -> None:
        self._taken = self._finish(self._taken)
        self._ahead = self._finish(self._ahead)
        self._requested_ahead = self._finish(self._requested_ahead)

    def close(self) -> None:
        self._feed.close()
        self.drop_copies()
        self._resident = None
