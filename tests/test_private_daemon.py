"""The daemon behind `from_file` ends with its process, also in a sandbox, and takes only its part of the host."""

import json
import os
import signal
import subprocess
import sys

import psutil
import pytest

import support
from graphfeed import _host

# Refuses one system call to this process and its children, as older Docker profiles do.
REFUSE_PIDFD_OPEN = """
import ctypes, errno, os, struct

PR_SET_SECCOMP, PR_SET_NO_NEW_PRIVS, SECCOMP_MODE_FILTER, SYS_PIDFD_OPEN = 22, 38, 2, 434
LOAD_WORD, JUMP_IF_EQUAL, RETURN, FAIL_WITH, ALLOW = 0x20, 0x15, 0x06, 0x0005_0000, 0x7FFF_0000
rules = [
    (LOAD_WORD, 0, 0, 0),
    (JUMP_IF_EQUAL, 0, 1, SYS_PIDFD_OPEN),
    (RETURN, 0, 0, FAIL_WITH | errno.EPERM),
    (RETURN, 0, 0, ALLOW),
]
code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *rule) for rule in rules))
libc = ctypes.PyDLL(None, use_errno=True)
assert libc.prctl(PR_SET_NO_NEW_PRIVS, *map(ctypes.c_ulong, (1, 0, 0, 0))) == 0
assert libc.prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, struct.pack("HP", len(rules), ctypes.addressof(code))) == 0
assert libc.syscall(SYS_PIDFD_OPEN, os.getpid(), 0) == -1 and ctypes.get_errno() == errno.EPERM
"""

TRAINER = """
import signal, sys
import psutil
import graphfeed

loader = graphfeed.Loader.from_file(sys.argv[1])
assert [next(loader).step for _ in range(3)] == [0, 1, 2]
(daemon,) = psutil.Process().children()
# A fork from C runs none of Python's hooks. The child keeps every descriptor until the test lets it go.
if sys.argv[2] == "forks" and libc.fork() == 0:
    libc.getchar()
    libc._exit(0)
print(daemon.pid, flush=True)
if sys.argv[2] == "execs":
    os.execvp("cat", ["cat"])
sys.stdin.read()
"""


def has_ended(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.parametrize("then", ["waits", "forks", "execs"])
def test_without_pidfd_open_the_daemon_serves_and_ends_with_its_trainer(daemon, then):
    command = [sys.executable, "-c", REFUSE_PIDFD_OPEN + TRAINER, daemon.streams / "mix.yaml", then]
    env = support.environment({"TMPDIR": os.environ["XDG_RUNTIME_DIR"]})
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=env) as trainer:
        daemon_pid = int(trainer.stdout.readline())
        if then != "execs":
            assert not has_ended(daemon_pid)
            trainer.send_signal(signal.SIGKILL)
        support.wait_until(lambda: has_ended(daemon_pid), "the private daemon to end")


def test_the_demo_needs_neither_pidfd_open_nor_an_open_standard_input():
    run_demo = "import sys; os.execv(sys.argv[1], [sys.argv[1], 'demo'])"
    assert "batches a second" in support.run_python(REFUSE_PIDFD_OPEN + run_demo, support.BINARY, input="").stdout


SRUN = "SLURM_STEP_NUM_TASKS=11 SLURM_STEP_TASKS_PER_NODE=4(x2),3"
TWO_SRUN_TASKS_A_HOST = "SLURM_STEP_NUM_TASKS=4 SLURM_STEP_TASKS_PER_NODE=2(x2)"
ONE_SRUN_TASK_A_HOST = "SLURM_STEP_NUM_TASKS=4 SLURM_STEP_TASKS_PER_NODE=1(x4)"
# The launcher's variables, the host's GPUs, and the ranks on the host.
LAUNCHES = {
    "a lone script": ("", 8, 1),
    "a lone script under sbatch": ("SLURM_PROCID=0 SLURM_NTASKS=8 SLURM_TASKS_PER_NODE=8", 8, 1),
    "torchrun": ("WORLD_SIZE=16 LOCAL_WORLD_SIZE=4", 8, 4),
    "srun on its second host": (f"{SRUN} SLURM_NODEID=1", 8, 4),
    "srun on its last host": (f"{SRUN} SLURM_NODEID=2 WORLD_SIZE=11", 8, 3),
    "srun with a rank a host": (f"{ONE_SRUN_TASK_A_HOST} WORLD_SIZE=4", 8, 1),
    "srun and a variable from the user": (f"{TWO_SRUN_TASKS_A_HOST} WORLD_SIZE=4 LOCAL_WORLD_SIZE=2", 8, 2),
    "two torchrun agents a host": (f"{TWO_SRUN_TASKS_A_HOST} WORLD_SIZE=12 LOCAL_WORLD_SIZE=3", 8, 6),
    "Open MPI under Slurm": (f"{ONE_SRUN_TASK_A_HOST} OMPI_COMM_WORLD_SIZE=20 OMPI_COMM_WORLD_LOCAL_SIZE=5", 0, 5),
    "MPICH": ("PMI_SIZE=6 MPI_LOCALNRANKS=3", 0, 3),
    "Lightning on one host": ("WORLD_SIZE=4 LOCAL_RANK=1 MASTER_ADDR=127.0.0.1", 0, 4),
    "Lightning on two hosts": ("WORLD_SIZE=16 LOCAL_RANK=1 MASTER_ADDR=first-host", 8, 8),
    "Lightning's children under srun": (f"{ONE_SRUN_TASK_A_HOST} WORLD_SIZE=24 LOCAL_RANK=1", 8, 6),
    "a container for each rank": ("WORLD_SIZE=64 MASTER_ADDR=first-host", 0, 1),
    "variables that are no counts": ("WORLD_SIZE=-1 LOCAL_WORLD_SIZE=many SLURM_STEP_TASKS_PER_NODE=?", 8, 1),
}


@pytest.mark.parametrize(("variables", "gpus", "ranks"), LAUNCHES.values(), ids=LAUNCHES)
def test_the_ranks_on_the_host_are_counted_under_each_launcher(variables, gpus, ranks, tmp_path, monkeypatch):
    for gpu in range(gpus):
        (tmp_path / f"gpu{gpu}").touch()
    monkeypatch.setattr(_host, "_GPU_DEVICES", str(tmp_path / "gpu*"))
    monkeypatch.setattr(os, "environ", dict(setting.split("=") for setting in variables.split()))
    assert _host.count_ranks() == ranks


SIZE = """
import json, os, sys
from pathlib import Path
import psutil
import graphfeed, support

def print_size():
    (daemon,) = psutil.Process().children()
    log = Path(daemon.cmdline()[2]).with_name("log")
    started = support.wait_until(lambda: [line for line in log.open() if "daemon_started" in line], "the log")
    os.write(1, started[0].encode())

loader = graphfeed.Loader.from_file(sys.argv[1])
first_frames = [bytes(next(loader).frame) for _ in range(20)]
print_size()
"""

MORE_RANKS_TURN_UP = """
os.environ["LOCAL_WORLD_SIZE"] = "4"
later = graphfeed.Loader.from_file(sys.argv[1])
print_size()
frames = [bytes(next(later).frame) for _ in range(60)]
assert first_frames + [bytes(next(loader).frame) for _ in range(40)] == frames
"""

A_GROUP_TURNS_UP = """
import torch.distributed as dist
from torch.testing._internal.distributed.fake_pg import FakeStore

placed = graphfeed.Loader.from_file(sys.argv[1], rank=1, world_size=2)
os.environ["LOCAL_WORLD_SIZE"] = "2"
next(placed)
print_size()

def world_sizes():
    status = support.run("status", "--json", "--socket", os.fspath(loader._private_daemon))
    (stream,) = json.loads(status.stdout)["streams"]
    return [run["world_size"] for run in stream["runs"]]

placed.close()
support.wait_until(lambda: world_sizes() == [1], "its run to end")

os.environ["LOCAL_WORLD_SIZE"] = "4"
dist.init_process_group("fake", store=FakeStore(), rank=1, world_size=4)
assert next(loader).step == 20
print_size()
support.wait_until(lambda: world_sizes() == [4], "the run that was left to end")
"""


def sizes(done):
    events = map(json.loads, done.stdout.splitlines())
    return [(event["threads"], event["shared_memory_limit_bytes"]) for event in events]


def part_of_the_host(serve, streams, ranks):
    whole = serve(streams).wait_for_event("daemon_started")
    return -(-whole["threads"] // ranks), whole["shared_memory_limit_bytes"] // ranks


def test_each_of_two_ranks_takes_half_of_the_host(daemon, serve, tmp_path):
    done = support.run_python(SIZE, daemon.streams / "mix.yaml", env={"LOCAL_WORLD_SIZE": 2})
    assert sizes(done) == [part_of_the_host(serve, tmp_path, 2)]


def test_a_daemon_shrinks_when_more_ranks_turn_up_and_its_loaders_go_on(daemon, serve, tmp_path):
    done = support.run_python(SIZE + MORE_RANKS_TURN_UP, daemon.streams / "mix.yaml")
    assert sizes(done) == [part_of_the_host(serve, tmp_path, ranks) for ranks in (1, 4)]


def test_so_does_one_whose_loaders_were_made_before_the_ranks_were_known(daemon, serve, tmp_path):
    done = support.run_python(SIZE + A_GROUP_TURNS_UP, daemon.streams / "mix.yaml")
    assert sizes(done) == [part_of_the_host(serve, tmp_path, ranks) for ranks in (1, 2, 4)]


def test_a_lone_rank_on_many_threads_has_few_slots_to_page_lock(daemon, serve):
    wide = serve(daemon.streams / "mix.yaml", "--threads", 64)
    with wide.loader("mix", device="cpu") as loader:
        assert [next(loader).step for _ in range(300)] == list(range(300))
        # 18 steps under way, the batch that was just taken, and the one before if it is not yet released.
        assert 18 <= wide.status()["shared_memory"]["slots"] <= 20
