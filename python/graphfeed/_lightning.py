"""The callback that keeps a training loader's place through Lightning's checkpoints and reloads.

The package's entry points add it to every Trainer, so it imports neither numpy nor pyarrow, and it does nothing in a
job that has no loader.

Lightning saves a loader's state, but loads it only in mid-epoch or with `max_steps`, and drops it when it validates or
reloads. No hook lies between its making a loader and taking a batch, so the loader calls `begin_epoch` instead.
"""

import functools
import importlib
import math
import sys
import weakref
from collections import deque
from collections.abc import Collection
from typing import Any, NamedTuple

from graphfeed import _frameworks
from graphfeed._lightning_checks import WrappedLoaders, check_world_size

_CHECKPOINT_KEY = "graphfeed_loaders"
_MAX_PLACES = 64
_MAX_EARLY_CALLS = 256


class _Place(NamedTuple):
    position: int  # among the training loaders that have a state, as in Lightning's own list
    sequence: str | None  # `Loader._sequence`; None if the checkpoint does not say
    state: dict[str, Any]


class _Followed(NamedTuple):
    loader: Any
    reads_ahead: bool  # Lightning does so by one batch if it does not know the epoch's length.
    has_length: bool

    @classmethod
    def by(cls, fetcher: Any, loader: Any) -> "_Followed":
        """For the epoch that begins now. An edit or steering may give the loader a length, or take it away."""
        return cls(loader, fetcher.length is None and hasattr(fetcher, "batches"), loader._epoch_steps() is not None)

    @property
    def has_read_ahead(self) -> bool:
        return self.reads_ahead and not self.loader._has_met_end


class _KeepLoadersPlace:
    package: str

    def __init__(self) -> None:
        self._trainer: weakref.ref[Any] | None = None
        self._places: list[_Place] = []  # of loaders that are not followed now, the latest first
        self._followed: dict[int, _Followed] = {}
        self._left_at: weakref.WeakKeyDictionary[Any, dict[str, Any]] = weakref.WeakKeyDictionary()
        self._is_resuming = False
        self._has_started = False
        # Calls of `set_weights` that are meant for the place which their loader has yet to get.
        self._early_calls: weakref.WeakKeyDictionary[Any, deque[tuple[Any, int]]] = weakref.WeakKeyDictionary()
        self._wrapped = WrappedLoaders()

    def __reduce__(self) -> tuple[Any, ...]:
        return _callback, (self.package,)

    def setup(self, trainer: Any, pl_module: Any, stage: str) -> None:
        # A Trainer adds its callbacks to the list that it was given, so one that is used again has earlier jobs' too.
        if self is not [callback for callback in trainer.callbacks if isinstance(callback, _KeepLoadersPlace)][-1]:
            trainer.callbacks = [callback for callback in trainer.callbacks if callback is not self]
        else:
            self._trainer, self._has_started = weakref.ref(trainer), False
            _frameworks.running.add(self)

    def on_load_checkpoint(self, trainer: Any, pl_module: Any, checkpoint: dict[str, Any]) -> None:
        if trainer.state.fn != "fit":
            return
        if _CHECKPOINT_KEY in checkpoint:
            self._places = [_Place(**place) for place in checkpoint[_CHECKPOINT_KEY]]
        else:
            self._places = [_Place(position, None, state) for position, state in enumerate(_own_list(checkpoint))]
            self._places = [place for place in self._places if _is_loaders_state(place.state)]
        self._followed, self._is_resuming = {}, True

    def on_train_start(self, trainer: Any, pl_module: Any) -> None:
        # `estimated_stepping_batches` sets up the data, and may have read ahead before the checkpoint was loaded.
        fetcher = trainer.fit_loop._data_fetcher
        if getattr(fetcher, "batches", None) and _loaders_of(trainer).keys() - self._followed.keys():
            iter(fetcher)
        self._has_started = True

    def note_call(self, loader: Any, weights: Any, delay: int) -> None:
        trainer = self._trainer() if self._trainer else None
        # What a job does before training starts is meant for step 0, unless it makes its loaders anew for each epoch.
        is_for_now = trainer is not None and (self._has_started or trainer.reload_dataloaders_every_n_epochs)
        if is_for_now and all(followed.loader is not loader for followed in self._followed.values()):
            kept = weights and {name: float(weight) for name, weight in weights.items()}
            self._early_calls.setdefault(loader, deque(maxlen=_MAX_EARLY_CALLS)).append((kept, delay))

    def begin_epoch(self, loader: Any) -> _frameworks.Progress | None:
        trainer = self._trainer() if self._trainer else None
        if trainer is None or trainer.state.fn != "fit" or (fetcher := trainer.fit_loop._data_fetcher) is None:
            return None
        position = next((at for at, other in _loaders_of(trainer).items() if other is loader), None)
        if position is None:
            return None
        if self._is_followed(position, loader):
            if self._followed[position].has_read_ahead and not self._followed[position].has_length:
                loader.load_state_dict(loader._state_before(1))  # A new iterator drops the batch that was read ahead.
            self._followed[position] = _Followed.by(fetcher, loader)
            return None
        self._let_go(trainer, self._followed.keys() & {position})
        state = self._state_for(trainer, self._places, position, loader)
        if state is not None and state != loader.state_dict():
            # A module that loads the state by itself may have asked for `strict=False`.
            is_loaded = self._is_resuming and loader._has_been_placed and state["step"] == loader.state_dict()["step"]
            if not is_loaded:
                loader.load_state_dict(state)
                for weights, delay in self._early_calls.pop(loader, ()):
                    loader.set_weights(weights, delay)
        self._early_calls.pop(loader, None)
        self._followed[position] = _Followed.by(fetcher, loader)
        if state is None:
            return None
        # Lightning's count decides, since its epochs need not end at multiples of `steps_per_epoch`.
        steps_left = (fetcher.length or math.inf) - fetcher.fetched
        # On a resume it reads ahead before it has looked whether any step is left to train.
        may_be_empty = self._is_resuming and self._followed[position].reads_ahead
        return _frameworks.Progress(fetcher.fetched, steps_left, may_be_empty)

    def check_batch(self, loader: Any) -> None:
        if trainer := self._trainer() if self._trainer else None:
            check_world_size(trainer, loader)
            self._wrapped.check(trainer, loader, self._is_resuming)

    def _is_followed(self, position: int, loader: Any) -> bool:
        return position in self._followed and self._followed[position].loader is loader

    def _state_for(self, trainer: Any, places: list[_Place], position: int, loader: Any) -> dict[str, Any] | None:
        """Where a loader that is not followed yet should go on from. None leaves it where it is."""
        is_known = loader in self._left_at
        is_moved = self._left_at[loader] != _without_calls(loader) if is_known else loader._has_been_placed
        if is_moved and not self._is_resuming:
            return None
        places = [place for place in places if place.position == position]
        same = [place for place in places if place.sequence in (loader._sequence, None)]
        # Only a module that makes its loaders anew may mean another stream or seed to start afresh.
        if not same and self._is_resuming and not trainer.reload_dataloaders_every_n_epochs:
            same = places
        if same and is_known and not self._is_resuming and loader.state_dict()["pending"]:
            return dict(loader._with_own_calls(same[0].state))  # It may have been steered between two fits.
        return same[0].state if same else None

    def _trained_state(self, trainer: Any, position: int) -> dict[str, Any]:
        """The state after the last batch whose training step has ended."""
        followed = self._followed[position]
        progress = trainer.fit_loop.epoch_loop.batch_progress.current
        return dict(followed.loader._state_before(followed.has_read_ahead + (progress.ready > progress.processed)))

    def _let_go(self, trainer: Any, positions: Collection[int]) -> None:
        for position in positions:
            loader = self._followed[position].loader
            place = _Place(position, loader._sequence, self._trained_state(trainer, position))
            self._places, self._left_at[loader] = _with_place(self._places, place), _without_calls(loader)
            del self._followed[position]

    def on_save_checkpoint(self, trainer: Any, pl_module: Any, checkpoint: dict[str, Any]) -> None:
        places = self._places
        for position, (loader, *_) in self._followed.items():
            places = _with_place(places, _Place(position, loader._sequence, self._trained_state(trainer, position)))
        for position, loader in _loaders_of(trainer).items():
            if self._is_followed(position, loader):
                state = self._trained_state(trainer, position)
            else:
                state = self._state_for(trainer, places, position, loader) or loader.state_dict()
            places = _with_place(places, _Place(position, loader._sequence, state))
            if position < len(_own_list(checkpoint)):
                _own_list(checkpoint)[position] = state
        if places:
            checkpoint[_CHECKPOINT_KEY] = [place._asdict() for place in places]

    def on_train_batch_start(self, trainer: Any, pl_module: Any, batch: Any, *_: Any, **__: Any) -> None:
        self._is_resuming = False
        _weigh_logs(trainer, batch)

    def on_train_batch_end(self, trainer: Any, pl_module: Any, *_: Any, **__: Any) -> None:
        # Lightning would cut a derived loader's pass at the length that it had before an edit.
        loop = trainer.fit_loop.epoch_loop.val_loop
        everything = loop._combined_loader.flattened if loop._combined_loader is not None else []
        if any(
            [loader._follow_parent() for loader in everything if _is_instance(loader, "graphfeed._loader", "Loader")]
        ):
            loop._combined_loader = None

    def on_validation_batch_start(self, trainer: Any, pl_module: Any, batch: Any, *_: Any, **__: Any) -> None:
        _weigh_logs(trainer, batch)

    on_test_batch_start = on_validation_batch_start

    def on_train_end(self, trainer: Any, pl_module: Any) -> None:
        self._let_go(trainer, list(self._followed))

    def on_exception(self, trainer: Any, pl_module: Any, exception: BaseException) -> None:
        self.teardown(trainer, pl_module, "fit")

    def teardown(self, trainer: Any, pl_module: Any, stage: str) -> None:
        self._let_go(trainer, list(self._followed))
        _frameworks.running.discard(self)


def _is_instance(value: Any, module: str, name: str) -> bool:
    """Without importing the module: until it is imported, it has no instances."""
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def _loaders_of(trainer: Any) -> dict[int, Any]:
    """The training loaders that are graphfeed's, by position."""
    combined = trainer.fit_loop._combined_loader
    everything = combined.flattened if combined is not None else []
    stateful = [loader for loader in everything if hasattr(loader, "state_dict") and hasattr(loader, "load_state_dict")]
    return {at: loader for at, loader in enumerate(stateful) if _is_instance(loader, "graphfeed._loader", "Loader")}


def _own_list(checkpoint: dict[str, Any]) -> list[Any]:
    """The loaders' states as Lightning keeps them."""
    fit_loop = (checkpoint.get("loops") or {}).get("fit_loop", {})
    states: list[Any] = fit_loop.get("state_dict", {}).get("combined_loader", [])
    return states


def _is_loaders_state(state: Any) -> bool:
    return isinstance(state, dict) and state.get("type") == "graphfeed.checkpoint"


def _without_calls(loader: Any) -> dict[str, Any]:
    return dict(loader.state_dict(), pending=None)


def _with_place(places: list[_Place], latest: _Place) -> list[_Place]:
    replaced = [(latest.position, latest.sequence), (latest.position, None)]
    return [latest, *(place for place in places if (place.position, place.sequence) not in replaced)][:_MAX_PLACES]


def _weigh_logs(trainer: Any, batch: Any) -> None:
    """`self.log` weighs an epoch's mean by each batch's size, which Lightning can find only in tensors."""
    if _is_instance(batch, "graphfeed._batch", "Batch") and trainer._results is not None:
        trainer._results.batch_size = sum(batch.counts.values())


@functools.cache
def _callback_class(package: str) -> type:
    base = importlib.import_module(package).Callback
    return type("GraphfeedCallback", (_KeepLoadersPlace, base), {"package": package})


def _callback(package: str) -> Any:
    return _callback_class(package)()


def for_lightning() -> Any:
    return _callback("lightning.pytorch")


def for_pytorch_lightning() -> Any:
    return _callback("pytorch_lightning")
