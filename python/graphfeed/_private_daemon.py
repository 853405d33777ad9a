"""The daemon behind `Loader.from_file`: one for each process, in a temporary folder that only its user can enter."""

import atexit
import contextlib
import fcntl
import hashlib
import os
import shutil
import socket
import subprocess
import sysconfig
import tempfile
import threading
import time
from pathlib import Path

from graphfeed import _host
from graphfeed._errors import DaemonUnavailable, StreamError
from graphfeed._stream_links import StreamLinks

_START_TIMEOUT_S = 60.0
_STOP_TIMEOUT_S = 5.0
_LONGEST_TEMP_PATH = 50  # A socket's path has at most 107 bytes.


class PrivateDaemon(os.PathLike[str]):
    """As a path, it is the daemon's socket."""

    def __init__(self, leaves_nothing: bool = False) -> None:
        """One that `leaves_nothing` has its cache in its folder, and removes that folder if this process is killed."""
        self._leaves_nothing = leaves_nothing
        self._owner_pid = os.getpid()
        self._binary = _find_binary()
        self._lock = threading.Lock()
        self._process: subprocess.Popen[bytes] | None = None
        self._ranks_on_host = 1

        temp = tempfile.gettempdir()
        parent = Path(temp if len(os.fsencode(temp)) <= _LONGEST_TEMP_PATH else "/tmp")
        prefix = f"graphfeed-private-{os.getuid()}-"
        for folder in parent.glob(f"{prefix}*"):
            _remove_if_abandoned(folder)
        self._folder = Path(tempfile.mkdtemp(prefix=prefix, dir=parent))
        # The kernel drops this lock however the process ends. `streams` is made after it, and shows that it was taken.
        fcntl.flock(os.open(self._folder, os.O_RDONLY), fcntl.LOCK_SH)
        (self._folder / "streams").mkdir()
        self.links = StreamLinks(self._folder / "streams")
        atexit.register(self._stop)

    def __fspath__(self) -> str:
        return str(self._folder / "graphfeed.sock")

    @property
    def folder(self) -> Path:
        return self._folder

    def add_stream(self, path: str | os.PathLike[str]) -> str:
        """Has the daemon serve a stream file until `links.release`, and returns the stream's name."""
        location = os.fspath(path)
        if "://" not in location:
            # Links stay unresolved, so that pointing one elsewhere counts as an edit.
            location = str(Path(location).expanduser().absolute())
            if not os.path.isfile(location):
                raise StreamError(f"{location}: there is no such stream file")
        return self.links.acquire(location)

    def keep_text(self, text: str) -> Path:
        """A stream file with this text, which lasts as long as the process."""
        path = self._folder / "configs" / hashlib.sha256(text.encode()).hexdigest()[:32] / "config.yaml"
        with self._lock:
            if not path.exists():
                path.parent.mkdir(parents=True, exist_ok=True)
                path.with_suffix(".draft").write_bytes(text.encode())
                path.with_suffix(".draft").rename(path)
        return path

    def revive(self) -> list[str]:
        """Starts the daemon unless it is running at the right size, and returns where it listens."""
        with self._lock:
            # Lightning's first process learns of the other ranks only in `fit`. Open loaders ride out the restart.
            ranks_on_host = max(_host.count_ranks(), self._ranks_on_host)
            if self._process is None or self._process.poll() is not None or ranks_on_host > self._ranks_on_host:
                self._end_process()
                self._ranks_on_host = ranks_on_host
                self._start()
        return [os.fspath(self)]

    def _start(self) -> None:
        log_path = self._folder / "log"
        command = [self._binary, "serve", str(self._folder / "streams"), "--socket", os.fspath(self)]
        command += ["--state-dir", str(self._folder / "state"), "--log-format", "json", "--exit-with-parent"]
        command += ["--ranks-on-host", str(self._ranks_on_host)]
        if self._leaves_nothing:
            # With this limit, each compile evicts all that is no longer open.
            command += ["--scratch-folder", str(self._folder), "--cache-dir", str(self._folder / "cache")]
            command += ["--cache-limit", "1"]
        # What systemd tells the trainer is not meant for its child.
        hidden = ("NOTIFY_SOCKET", "WATCHDOG_", "LISTEN_")
        env = {name: value for name, value in os.environ.items() if not name.startswith(hidden)}
        try:
            with log_path.open("wb") as log:
                # In a session of its own, it does not get the Ctrl-C that is meant for the trainer.
                # It ends when the pipe to its standard input closes, however this process ends.
                self._process = subprocess.Popen(
                    command, stdin=subprocess.PIPE, stdout=log, stderr=log, env=env, start_new_session=True
                )
        except OSError as error:
            raise DaemonUnavailable(f"cannot start {self._binary}: {error}") from None
        deadline = time.monotonic() + _START_TIMEOUT_S
        while not self._accepts():
            if self._process.poll() is not None or time.monotonic() > deadline:
                self._process.kill()
                output = log_path.read_text(errors="replace")[-2000:]
                raise DaemonUnavailable(f"{self._binary} did not start (status {self._process.wait()}): {output}")
            time.sleep(0.005)

    def _accepts(self) -> bool:
        with socket.socket(socket.AF_UNIX) as probe:
            return probe.connect_ex(os.fspath(self)) == 0

    def _stop(self) -> None:
        if os.getpid() == self._owner_pid:
            self._end_process()
            shutil.rmtree(self._folder, ignore_errors=True)

    def _end_process(self) -> None:
        if self._process is None:
            return
        for send_signal in (self._process.terminate, self._process.kill):
            send_signal()
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._process.wait(_STOP_TIMEOUT_S)
        if self._process.stdin:
            self._process.stdin.close()


def _remove_if_abandoned(folder: Path) -> None:
    """A process that was killed leaves its folder behind."""
    with contextlib.suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
        try:
            if os.fstat(descriptor).st_uid == os.getuid() and (folder / "streams").is_dir():
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                shutil.rmtree(folder)
        finally:
            os.close(descriptor)


def _find_binary() -> str:
    # pip puts it beside the interpreter's scripts, which are not on PATH unless the environment is activated.
    folders = [sysconfig.get_path("scripts"), sysconfig.get_path("scripts", "posix_user"), *os.get_exec_path()]
    binary = os.environ.get("GRAPHFEED_BIN") or shutil.which("graphfeed", path=os.pathsep.join(folders))
    if not binary:
        raise DaemonUnavailable(
            f"the graphfeed binary is neither in {folders[0]} nor on PATH; install it, or set GRAPHFEED_BIN"
        )
    return os.path.abspath(binary)


_by_process: dict[int, PrivateDaemon] = {}


def for_this_process() -> PrivateDaemon:
    pid = os.getpid()
    return _by_process.get(pid) or _by_process.setdefault(pid, PrivateDaemon())
