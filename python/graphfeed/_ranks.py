"""Which rank of which run a loader is."""

import hashlib
import math
import operator
import os
import re
import uuid
from collections import Counter
from collections.abc import Hashable
from typing import Any, NamedTuple

from graphfeed import _group
from graphfeed._errors import BadArgument

# Of Open MPI, of MPICH and Intel MPI, and of srun. mpirun inside a Slurm job has srun's too, and its own are meant.
# SLURM_NTASKS is not here, since a lone script under sbatch has it.
_TASK_COUNTS = ("OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS")
_LOCAL_COUNTS = ("LOCAL_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE", "MPI_LOCALNRANKS")

_loaders_made: Counter[Hashable] = Counter()


class Given(NamedTuple):
    """A loader's arguments."""

    rank: int | None
    world_size: int | None
    replicas: int
    local_world_size: int | None


class Place(NamedTuple):
    rank: int
    world_size: int
    replicas: int
    local_world_size: int  # A guess, by which the daemon keeps memory for ranks that have not joined yet.
    is_final: bool  # If not, a process group that is made later has the last word.
    doubt: str | None  # Why it is only a stand-in, in which no batch may be taken.

    @property
    def loader_count(self) -> int:
        return self.world_size * self.replicas


def find_place(given: Given) -> Place:
    """Fills in what was not given from torch.distributed, else from torchrun's variables."""
    rank, world_size, doubt = given.rank, given.world_size, None
    replicas = whole_number("replicas", given.replicas, least=1)
    if distributed := _group.current():
        found_rank, found_size = distributed.get_rank(), distributed.get_world_size()
    else:
        found_rank, found_size = _variable("RANK"), _variable("WORLD_SIZE")
    if replicas > 1:
        found_rank = None  # Only the job knows which of its processes share a rank.
        if world_size is None:
            if not found_size or found_size % replicas:
                raise BadArgument(
                    f"`replicas` is {replicas}, with {found_size or 'no'} processes known; pass `world_size`"
                )
            world_size = found_size // replicas
    is_final = world_size is not None or distributed is not None
    if world_size is None:
        doubt = _doubt(found_rank if rank is None else rank, found_size)
        world_size = 1 if doubt else found_size or 1
    world_size = whole_number("world_size", world_size, least=1)
    if rank is None:
        rank = 0 if world_size == 1 else found_rank
    if rank is None:
        reason = f"`replicas` is {replicas}" if replicas > 1 else "RANK is not set"
        raise BadArgument(f"`world_size` is {world_size} and {reason}; pass `rank`")
    if whole_number("rank", rank, least=0) >= world_size:
        raise BadArgument(f"`rank` is {rank}, and must be below `world_size`, which is {world_size}")
    local_count = _guess_local_count(given.local_world_size, world_size * replicas)
    return Place(int(rank), world_size, replicas, local_count, is_final, doubt)


def _doubt(rank: int | None, found_size: int | None) -> str | None:
    if found_size:
        # Lightning's child processes run the script from the top like this.
        sign = f"WORLD_SIZE is {found_size} and RANK is not set" if found_size > 1 and rank is None else None
    else:
        name, count = _first_variable(_TASK_COUNTS)
        sign = f"this process is one of {count} tasks ({name})" if count > 1 else None
    return sign and (
        f"{sign}, and there is no process group. If the processes are ranks of one job, call init_process_group "
        "before the first batch, or pass `rank` and `world_size`; if each is a job of its own, pass `world_size=1`"
    )


def _guess_local_count(given: int | None, loader_count: int) -> int:
    if given is None:
        given = _first_variable(_LOCAL_COUNTS)[1] or math.ceil(loader_count / (_variable("SLURM_STEP_NUM_NODES") or 1))
    return min(whole_number("local_world_size", given, least=1), loader_count)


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


def _first_variable(names: tuple[str, ...]) -> tuple[str, int]:
    return next(((name, value) for name in names if (value := _variable(name))), ("", 0))


def default_run(place: Place, ordinal: int) -> str:
    """A name that each rank of a job works out alike, as long as they make a stream's loaders in the same order."""
    if place.loader_count == 1:
        return uuid.uuid4().hex[:12]
    address, port, job, restarts = (
        os.environ.get(name, "")
        for name in ("MASTER_ADDR", "MASTER_PORT", "TORCHELASTIC_RUN_ID", "TORCHELASTIC_RESTART_COUNT")
    )
    job = "-".join(filter(None, [job, _launch_id()]))
    return f"{address}:{port}/{job}/{restarts or 0}/{ordinal}" + (f"x{place.replicas}" if place.replicas > 1 else "")


def _launch_id() -> str | None:
    """What tells this job from an earlier one on the same port."""
    # torchrun makes a folder for each launch on each host. It is known before there is a process group, and after.
    folder = re.match(r"(.+)/attempt_\d+/", os.environ.get("TORCHELASTIC_ERROR_FILE", ""))
    if folder and os.environ.get("GROUP_WORLD_SIZE") == "1":
        return hashlib.sha256(os.fsencode(folder[1])).hexdigest()[:12]
    return _group.set_once("job", uuid.uuid4().hex[:12]) or os.environ.get("SLURM_JOB_ID")


def loaders_made(kind: Hashable, place: Place) -> int:
    """How many loaders of a kind this rank has made before."""
    return _loaders_made[kind, place.rank, place.world_size, place.replicas]


def count_loader(kind: Hashable, place: Place) -> None:
    """Call it once a loader has joined, so that a rank that had to try twice stays in step with the others."""
    if place.loader_count > 1:
        _loaders_made[kind, place.rank, place.world_size, place.replicas] += 1
