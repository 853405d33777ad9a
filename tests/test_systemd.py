"""The units in systemd/ and the files in config/, with systemd's own tools."""

import json
import os
import re
import shlex
import shutil
import signal
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import yaml

import graphfeed
import mixes
import support

UNITS = support.ROOT / "systemd"
CONFIG = support.ROOT / "config"


def tool(name):
    support.require(shutil.which(name), name)
    return name


def installed(tmp_path, *names):
    """Copies of the units that run the binary under test, since `verify` looks for it."""
    for name in names:
        text = re.sub(r"=\S+/bin/graphfeed ", f"={support.BINARY} ", (UNITS / name).read_text())
        (tmp_path / os.path.basename(name)).write_text(text)
    return sorted(tmp_path.glob("graphfeed.*"))


@pytest.mark.parametrize(
    ("manager", "names"),
    [("--system", ["graphfeed.service", "graphfeed.socket"]), ("--user", ["user/graphfeed.service"])],
)
def test_systemd_finds_no_fault_in_the_units(tmp_path, manager, names):
    verify = [tool("systemd-analyze"), manager, "verify", "--recursive-errors=no"]
    assert "graphfeed" not in support.run_command(*verify, *installed(tmp_path, *names)).stderr
    for command in re.findall(r"^Exec\w+=(.*)", (tmp_path / "graphfeed.service").read_text(), re.MULTILINE):
        support.run_command(*shlex.split(command), "--help")  # An unknown flag fails before the help is reached.


def test_the_service_is_exposed_at_most_2_of_10():
    security = [tool("systemd-analyze"), "security", "--offline=true", "--threshold=20"]
    assert "Overall exposure level" in support.run_command(*security, UNITS / "graphfeed.service").stdout


def test_sysusers_makes_the_user_and_the_group_of_the_units(tmp_path):
    (tmp_path / "etc").mkdir()
    sysusers = [tool("systemd-sysusers"), "--dry-run", f"--root={tmp_path}", UNITS / "graphfeed.sysusers.conf"]
    made = support.run_command(*sysusers).stderr.lower()
    units = (UNITS / "graphfeed.service").read_text() + (UNITS / "graphfeed.socket").read_text()
    accounts = re.findall(r"^(?:Socket)?(User|Group)=(.*)", units, re.MULTILINE)
    assert len(accounts) == 4 and all(re.search(f"creating {kind.lower()} '?{name}", made) for kind, name in accounts)


def unit_values(unit, key):
    return " ".join(re.findall(rf"^{key}=(.*)", (UNITS / unit).read_text(), re.MULTILINE)).split()


def test_the_service_does_not_take_over_the_sockets_folder():
    """systemd gives all that is in such a folder to the service's own group, whatever `SocketGroup` says."""
    [path] = unit_values("graphfeed.socket", "ListenStream")
    owned = [Path("/run", name) for name in unit_values("graphfeed.service", "RuntimeDirectory")]
    assert not set(owned) & set(Path(path).parents)


@pytest.mark.parametrize("unit", ["graphfeed.service", "user/graphfeed.service"])
def test_a_reload_may_take_as_long_as_its_compiles(unit):
    assert unit_values(unit, "TimeoutStartSec") == ["infinity"]


def system_calls(names):
    """The names, with systemd's groups spelt out."""
    calls = {name for name in names if not name.startswith("@")}
    if groups := set(names) - calls:
        listing = support.run_command(tool("systemd-analyze"), "syscall-filter", *groups).stdout
        calls |= system_calls(re.findall(r"^ +(@?[\w-]+)$", listing, re.MULTILINE))
    return calls


def test_the_filter_allows_every_system_call_of_a_daemon_at_work(mix, hdfs, tmp_path, monkeypatch):
    trace, traced = tmp_path / "trace", tmp_path / "traced"
    # With -D the daemon itself is the child, so it gets the signals.
    command = [tool("strace"), "-D", "-f", "-A", "-o", trace, support.BINARY]
    traced.write_text(f'#!/bin/sh\nexec {shlex.join(map(str, command))} "$@"\n')
    traced.chmod(0o755)
    monkeypatch.setattr(support, "BINARY", traced)
    support.write_random_graph(tmp_path / "large", features=16384)  # Its slots get huge pages.
    hdfs.put(tmp_path / "large", url := f"{hdfs.new_folder()}/large")
    support.write_stream(mix.folder / "large.yaml", sources=[url], names=["large"], global_batch_size=64)
    mix({"a": 1})
    flags = ["--metrics", "127.0.0.1:0", "--cache-limit", "1KiB", "--memory-limit", "16MiB"]
    env = {"NOTIFY_SOCKET": tmp_path / "nobody-listens", "WATCHDOG_USEC": 3_000_000}
    with support.Daemon(mix.folder, *flags, env=env) as daemon:
        with daemon.loader("large") as large, daemon.loader("mix", resident_features=True) as loader:
            next(large), next(loader)
            mix({"b": 1})
            daemon.command("reload")
            support.wait_until(lambda: next(loader).sources == ["b"], "the edit")
        with socket.create_connection(daemon.wait_for_event("daemon_started")["metrics"].split(":")) as scrape:
            scrape.sendall(b"GET /metrics HTTP/1.0\r\n\r\n")
            assert scrape.recv(1)
        assert daemon.stop() == 0
    made = set(re.findall(r"^\d+ +(\w+)\(", trace.read_text(), re.MULTILINE))
    assert {"memfd_create", "mincore", "inotify_add_watch"} <= made
    assert made - system_calls(unit_values("graphfeed.service", "SystemCallFilter")) == set()


class Manager:
    """The service manager's end of a notify socket."""

    def __init__(self, address):
        self.address = address
        self.socket = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
        self.socket.bind(address.replace("@", "\0"))
        self.socket.settimeout(support.DEADLINE_S)

    def wait_for(self, text):
        def receive():
            message = self.socket.recv(4096).decode()
            return text in message and message

        return support.wait_until(receive, f"the notification {text}")


@pytest.fixture(params=["path", "abstract"])
def manager(request):
    folder = support.short_temp_folder()
    manager = Manager(f"{'@' if request.param == 'abstract' else ''}{folder}/notify")
    with manager.socket:
        yield manager
    shutil.rmtree(folder)


def test_systemd_hears_of_readiness_status_reloads_and_the_stop(serve, mix, manager):
    mix({"a": 1})
    daemon = serve(mix.folder, env={"NOTIFY_SOCKET": manager.address})
    assert "STATUS=" in manager.wait_for("READY=1")
    with daemon.loader("mix"):
        manager.wait_for("STATUS=streams: 1, refused files: 0, runs: 1")
    for reload in (lambda: daemon.command("reload"), lambda: daemon.process.send_signal(signal.SIGHUP)):
        reload()
        assert "MONOTONIC_USEC=" in manager.wait_for("RELOADING=1")
        manager.wait_for("READY=1")
    assert daemon.stop() == 0
    manager.wait_for("STOPPING=1")


def test_each_watchdog_ping_wakes_a_worker(mix, manager):
    mix({"a": 1})
    daemon = support.Daemon(mix.folder, "--threads", 1, env={"NOTIFY_SOCKET": manager.address, "WATCHDOG_USEC": 90_000})

    def worker_wakeups():
        tasks = Path(f"/proc/{daemon.process.pid}/task")
        [worker] = [task for task in tasks.iterdir() if (task / "comm").read_text() == "worker-0\n"]
        return sum(map(int, re.findall(r"ctxt_switches:\s+(\d+)", (worker / "status").read_text())))

    with daemon:
        daemon.wait_for_event("stream_loaded")
        manager.wait_for("WATCHDOG=1")
        before = worker_wakeups()
        for _ in range(20):
            manager.wait_for("WATCHDOG=1")
        assert support.wait_until(lambda: worker_wakeups() >= before + 20, "the idle worker to run for each ping")


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGKILL])
def test_trainers_wait_at_an_activated_socket_through_a_restart(mix, tmp_path, stop):
    mix({"a": 2, "b": 1})
    folder = support.short_temp_folder()
    path = folder / "graphfeed.sock"
    # Like systemd, the shell keeps the socket while no daemon runs. It starts the next one when told to.
    script = 'while (echo $BASHPID; LISTEN_PID=$BASHPID exec "$@"); echo ended; read; do :; done'
    serve = [support.BINARY, "serve", mix.folder, "--state-dir", folder / "state", "--cache-dir", tmp_path / "cache"]
    command = [tool("systemd-socket-activate"), "--listen", path, "bash", "-c", script, "bash", *serve]
    command += ["--socket", folder / "unused.sock"]
    holder = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0, start_new_session=True)

    def take(count):
        with graphfeed.Loader("mix", socket=path) as loader:
            return [mixes.digest(next(loader)) for _ in range(count)]

    with holder, ThreadPoolExecutor() as threads:
        try:
            support.wait_until(path.exists, "the socket")
            expected = take(200)
            with graphfeed.Loader("mix", socket=path) as loader:
                first = [mixes.digest(next(loader)) for _ in range(3)]
                os.kill(int(holder.stdout.readline()), stop)
                assert holder.stdout.readline() == b"ended\n"
                rest = threads.submit(lambda: [mixes.digest(next(loader)) for _ in range(197)])
                newcomer = threads.submit(take, 200)
                queued = lambda: Path("/proc/net/unix").read_text().count(str(path)) >= 3  # noqa: E731
                support.wait_until(queued, "both trainers to queue at the socket")
                holder.stdin.write(b"\n")
                assert first + rest.result() == expected == newcomer.result()
        finally:
            os.killpg(holder.pid, signal.SIGKILL)
            shutil.rmtree(folder)


@pytest.mark.parametrize("file", sorted(CONFIG.rglob("*.yaml")), ids=lambda file: file.name)
def test_every_example_file_is_valid(file):
    done = support.run("validate", file)
    assert f"a valid {'stream' if file.parent.name == 'streams' else 'daemon'} file" in done.stdout
    assert done.stderr == ""


def test_the_example_daemon_file_shows_every_key_with_a_valid_value(tmp_path):
    file = tmp_path / "graphfeed.yaml"
    file.write_text(re.sub("^# ", "", (CONFIG / file.name).read_text(), flags=re.MULTILINE))
    support.run("validate", file)
    shown = yaml.safe_load(file.read_text())
    for keys, wrong in [(shown, shown | {"zzz": 1}), (shown["hdfs"], {"hdfs": {"zzz": 1}})]:
        known = support.run("validate", support.write_stream(file, **wrong), check=False).stderr.split("one of")[1]
        assert set(re.findall("`(.*?)`", known)) == {*keys, "x-"}


def test_the_daemons_file_reloads_what_it_can_and_names_what_needs_a_restart(serve, mix, tmp_path):
    mix({"a": 1})
    file = support.write_stream(tmp_path / "graphfeed.yaml", shared_memory_limit="1GiB", threads=1)
    daemon = serve(mix.folder, "--config", file)

    def settings():
        status = daemon.status()
        return status["shared_memory"]["limit_bytes"], status["threads"]

    with daemon.loader("mix") as loader:
        support.write_stream(file, shared_memory_limit="2GiB", threads=2, socket="overridden-by-the-flag")
        report = json.loads(daemon.command("reload", "--json").stdout)
        assert (report["changed"], report["needs_restart"]) == (["shared_memory_limit"], ["threads"])
        daemon.wait_for_event("config_reloaded", level="WARN", needs_restart=["threads"])
        assert settings() == (2 << 30, 1)

        support.write_stream(file, shared_memory_limit="3GiB", thread=2)
        refused = daemon.command("reload", check=False)
        assert refused.returncode == 1 and "did you mean `threads`?" in refused.stdout
        daemon.wait_for_event("config_refused", file=str(file))
        assert settings() == (2 << 30, 1) and next(loader).step == 0
