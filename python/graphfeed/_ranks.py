"""Which rank of which run a loader is, and how the ranks of a run that spans hosts agree on an edit."""

import math
import operator
import os
import sys
import uuid
from collections import Counter
from collections.abc import Hashable
from typing import Any, NamedTuple

from graphfeed._errors import BadArgument, RunError

_loaders_made: Counter[Hashable] = Counter()


class Place(NamedTuple):
    rank: int
    world_size: int
    local_world_size: int

    @property
    def spans_hosts(self) -> bool:
        return self.local_world_size < self.world_size


def find_place(rank: int | None, world_size: int | None, local_world_size: int | None) -> Place:
    """Fills in what was not given from torch.distributed, else from the launcher's variables."""
    if distributed := _initialised_distributed():
        found_rank, found_size = distributed.get_rank(), distributed.get_world_size()
    else:
        found_rank, found_size = _variable("RANK"), _variable("WORLD_SIZE")
    world_size = whole_number("world_size", (found_size or 1) if world_size is None else world_size, least=1)
    if rank is None:
        rank = 0 if world_size == 1 else found_rank
    if rank is None:
        raise BadArgument(f"`world_size` is {world_size} and RANK is not set; pass `rank`")
    if whole_number("rank", rank, least=0) >= world_size:
        raise BadArgument(f"`rank` is {rank}, and must be below `world_size`, which is {world_size}")
    if local_world_size is None:
        hosts = _variable("SLURM_STEP_NUM_NODES") or 1
        local_world_size = min(_variable("LOCAL_WORLD_SIZE") or math.ceil(world_size / hosts), world_size)
    return Place(int(rank), world_size, whole_number("local_world_size", local_world_size, least=1))


def whole_number(name: str, value: Any, least: int) -> int:
    if not hasattr(value, "__index__") or not least <= value < 2**63:
        raise BadArgument(f"`{name}` must be a whole number from {least} up to 2**63 - 1, not {value!r}")
    return operator.index(value)


def _variable(name: str) -> int | None:
    text = os.environ.get(name, "").strip()
    if text in ("", "-1"):  # Some launchers say "not distributed" with -1.
        return None
    if not text.isdecimal():
        raise BadArgument(f"the variable {name} must be a whole number, not {text!r}")
    return int(text)


def _initialised_distributed() -> Any:
    module = sys.modules.get("torch.distributed")  # If nobody has imported it, nobody has initialised it.
    return module if module and module.is_available() and module.is_initialized() else None


def default_run(place: Place, stream_key: Hashable) -> str:
    """A name that each rank of a job works out alike, as long as they make a stream's loaders in the same order."""
    if place.world_size == 1:
        return uuid.uuid4().hex[:12]
    address, port, job, restarts = (
        os.environ.get(name, "")
        for name in ("MASTER_ADDR", "MASTER_PORT", "TORCHELASTIC_RUN_ID", "TORCHELASTIC_RESTART_COUNT")
    )
    return f"{address}:{port}/{job}/{restarts or 0}/{_loaders_made[stream_key, place]}"


def count_loader(place: Place, stream_key: Hashable) -> None:
    """Call it once a loader has joined, so that a rank that had to try twice stays in step with the others."""
    if place.world_size > 1:
        _loaders_made[stream_key, place] += 1


class Standing(NamedTuple):
    """What one rank brings to `sync()`."""

    step: int
    plan: bytes | None
    current: str = ""
    ready: str = ""
    failure: str | None = None


def gather(standing: Standing, group: Any) -> list[Standing]:
    distributed = _initialised_distributed()
    if not distributed:
        raise RunError("sync() on a run that spans hosts needs torch.distributed; call init_process_group first")
    standings = [standing] * distributed.get_world_size(group)
    distributed.all_gather_object(standings, standing, group=group)
    return standings


def agreed_version(standings: list[Standing]) -> str | None:
    """The version that all ranks switch to now, if there is one. Every rank reaches the same verdict."""
    for rank, standing in enumerate(standings):
        if standing.failure:
            raise RunError(f"rank {rank} could not ask its daemon: {standing.failure}")
    steps = [standing.step for standing in standings]
    if len(set(steps)) > 1:
        raise RunError(f"all ranks must call sync() at the same step, and they are at steps {steps}")
    ready = {standing.ready for standing in standings}
    current = {standing.current for standing in standings}
    plans = {standing.plan for standing in standings} - {None}
    if len(plans) > 1 or (len(current) > 1 and len(ready) > 1):
        raise RunError(
            f"the ranks follow different plans at step {steps[0]}: their daemons have different stream files or data, "
            "or they loaded different checkpoints"
        )
    return ready.pop() if len(ready) == 1 and current != ready else None
