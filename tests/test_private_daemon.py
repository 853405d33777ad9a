"""The daemon behind `from_file` ends with its process, also in a sandbox."""

import os
import signal
import subprocess
import sys

import psutil
import pytest

import support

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
