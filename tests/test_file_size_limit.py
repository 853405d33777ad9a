"""A file size limit (`ulimit -f`, `LimitFSIZE=`) is an ordinary error wherever it strikes."""

import os
import resource
import subprocess

import pytest

import graphfeed
import support


def limited(size_bytes):
    return {"preexec_fn": lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (size_bytes, size_bytes))}


def set_limit(process, size_bytes):
    resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (size_bytes, resource.RLIM_INFINITY))


def test_a_compile_fails_and_names_the_cache(tmp_path):
    support.write_random_graph(tmp_path / "g")
    done = support.run("compile", tmp_path / "g", "--cache-dir", tmp_path / "cache", check=False, **limited(1024))
    assert done.returncode == 1 and f"{tmp_path}/cache" in done.stderr and "ulimit -f" in done.stderr


@pytest.mark.parametrize("can_tell", [True, False])
def test_a_command_whose_output_is_cut_off_fails(tmp_path, can_tell):
    with (tmp_path / "output").open("w") as output:
        streams = {"stdout": output, "stderr": subprocess.PIPE if can_tell else output}
        done = subprocess.run(
            [support.BINARY, "completions", "bash"], timeout=support.DEADLINE_S, **streams, **limited(9)
        )
    assert done.returncode == 1
    assert not can_tell or b"raise the file size limit" in done.stderr


def test_a_slot_over_the_limit_fails_its_loader_alone(serve, mix):
    mix({"a": 1})
    daemon = serve(mix.folder)
    daemon.wait_for_event("stream_loaded")
    set_limit(daemon.process, 32768)
    with pytest.raises(graphfeed.LimitError, match="file size limit is 32768 bytes"), daemon.loader("mix") as loader:
        next(loader)
    set_limit(daemon.process, resource.RLIM_INFINITY)
    with daemon.loader("mix") as loader:
        assert next(loader).step == 0


def test_the_daemon_outlives_a_cache_and_a_state_folder_that_it_cannot_write(serve, mix):
    mix({"a": 1})
    daemon = serve(mix.folder)
    with daemon.loader("mix") as loader:
        next(loader)
        set_limit(daemon.process, 16)
        mix({"b": 1})
        assert "LimitFSIZE" in daemon.wait_for_event("reload_refused")["message"]
        mix({"a": 2})
        assert "LimitFSIZE" in daemon.wait_for_event("state_failed")["message"]
        set_limit(daemon.process, resource.RLIM_INFINITY)
        mix({"b": 1})
        support.wait_until(lambda: next(loader).sources == ["b"], "the edit")


def test_training_goes_on_when_the_log_file_is_full(mix, tmp_path):
    mix({"a": 1})
    daemon, size_bytes = support.Daemon(mix.folder), 1 << 20
    command = [support.BINARY, "serve", mix.folder, "--socket", daemon.socket, "--state-dir", daemon.state_dir]
    with (tmp_path / "log").open("ab") as log:
        log.truncate(size_bytes)
        process = subprocess.Popen(command, stderr=log, **limited(size_bytes))
    try:
        support.wait_until(lambda: daemon.socket.exists() or process.poll(), "the socket")
        with daemon.loader("mix", timeout=10) as loader:
            assert next(loader).step == 0
        os.truncate(log.name, 0)
        with daemon.loader("mix"):
            support.wait_until(lambda: "log_lines_dropped" in (tmp_path / "log").read_text(), "a count of lost lines")
    finally:
        process.terminate()
        status = process.wait(support.DEADLINE_S)
        daemon.close()
    assert status == 0
