"""How many ranks of this job share the host. The count sizes a private daemon, and no batch depends on it.

Where launchers leave it open, the count errs low: a daemon that is too large competes, but one too small starves.
"""

import glob
import os
import re
import sys

_LOOPBACK = re.compile(r"localhost|127(\.\d+){3}|::1")
_GPU_DEVICES = "/dev/nvidia[0-9]*"


def count_ranks() -> int:
    world_size = _world_size()
    agents_ranks = _number("LOCAL_WORLD_SIZE")
    tasks_here, all_tasks = _count_tasks()
    if all_tasks > 1 and tasks_here:
        # Each task may be a launcher in turn, such as a torchrun agent or Lightning's first process.
        ranks_per_task = max(min(world_size // all_tasks, agents_ranks or world_size), 1)
        return max(tasks_here * ranks_per_task, agents_ranks)
    if agents_ranks:
        return agents_ranks
    # Lightning and torch.multiprocessing.spawn tell only the size of the world. They start a rank for each GPU at most.
    ranks = max(world_size, all_tasks)
    if gpus := len(glob.glob(_GPU_DEVICES)):
        return min(ranks, gpus)
    return ranks if _LOOPBACK.fullmatch(os.environ.get("MASTER_ADDR", "")) else 1


def _world_size() -> int:
    distributed = sys.modules.get("torch.distributed")
    if distributed and distributed.is_available() and distributed.is_initialized():
        return int(distributed.get_world_size())
    return _number("WORLD_SIZE") or 1


def _count_tasks() -> tuple[int, int]:
    """The tasks of mpirun or srun on this host, and on all hosts. What is not known is 0."""
    # mpirun comes first, since under Slurm it starts its own helpers with srun.
    for here, everywhere in [("OMPI_COMM_WORLD_LOCAL_SIZE", "OMPI_COMM_WORLD_SIZE"), ("MPI_LOCALNRANKS", "PMI_SIZE")]:
        if _number(here):
            return _number(here), _number(everywhere)
    # A lone script under sbatch has SLURM_NTASKS, but none of the step's variables.
    return _count_slurm_tasks_here(), _number("SLURM_STEP_NUM_TASKS") or _number("PMI_SIZE")


def _count_slurm_tasks_here() -> int:
    """Slurm writes `4(x2),3` for two hosts with four tasks each and then one with three."""
    hosts_before = _number("SLURM_NODEID")
    for tasks, hosts in re.findall(r"(\d+)(?:\(x(\d+)\))?", os.environ.get("SLURM_STEP_TASKS_PER_NODE", "")):
        hosts_before -= int(hosts or 1)
        if hosts_before < 0:
            return int(tasks)
    return 0


def _number(variable: str) -> int:
    text = os.environ.get(variable, "").strip()
    return int(text) if text.isdecimal() else 0
