"""Uses of a loader under Lightning that the callback cannot make right, and so refuses."""

import weakref
from typing import Any

from graphfeed._errors import RunError


def check_world_size(trainer: Any, loader: Any) -> None:
    """A Trainer on one device, as for a test after a DDP fit, would take one rank's share for the whole."""
    if trainer.world_size == 1 and loader._member.has_found_other_ranks:
        raise RunError(
            f"this Trainer has one process, and {loader!r} would give it only that rank's share of the seeds; "
            "make the loader with `world_size=1`"
        )


class WrappedLoaders:
    """Training loaders inside other iterables. Those may read ahead by any amount, so no place is kept for them."""

    def __init__(self) -> None:
        self._started_in: dict[str, weakref.ref[Any]] = {}  # by `Loader._sequence`, Lightning's loaders at the time

    def check(self, trainer: Any, loader: Any, is_resuming: bool) -> None:
        step, combined = loader._feed.step, trainer.fit_loop._combined_loader
        if (step > 0 and not is_resuming) or loader._has_been_placed or not trainer.training or combined is None:
            return
        own = [other for other in combined.flattened if isinstance(other, type(loader))]
        if loader in own or len(own) == len(combined.flattened) or loader._feed.info["mode"] == "eval":
            return
        is_made_anew = self._started_in.setdefault(loader._sequence, weakref.ref(combined))() is not combined
        trained_count = trainer.fit_loop.epoch_loop.batch_progress.total.processed
        if (is_resuming or is_made_anew) and step < trained_count:
            raise RunError(
                f"{loader!r} would repeat batches: this Trainer has had {trained_count}, and cannot keep the place of "
                "a loader inside another iterable. Give it the Loader itself and convert batches in "
                "`on_before_batch_transfer`, or place the loader yourself with load_state_dict() or seek()"
            )
