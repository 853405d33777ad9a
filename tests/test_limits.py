"""Limits and access: what one client does harms no other."""

import contextlib
import itertools
import json
import os
import re
import shutil
import socket
import stat

import pytest

import graphfeed
import mixes
import support
from mixes import hello, raw_connection, runs_of

WEIGHTS = {"a": 1, "b": 1}
NOBODY = 65534


def last_words(connection):
    """What the daemon said last before it closed the connection."""
    with connection, connection.makefile("rb") as lines:
        said = []
        with contextlib.suppress(ConnectionResetError):
            said.extend(lines)
        return json.loads(said[-1])


@pytest.mark.parametrize(
    ("sent", "words"),
    [
        (b"GET / HTTP/1.1\r\n\r\n", "expected a graphfeed message"),
        (b"\xff\x00\xfe\n", "expected a graphfeed message"),
        (b"[" * 100_000 + b"\n", "expected a graphfeed message"),
        (b"x" * (1 << 20), "at most 1048576 bytes"),
        (hello("mix", protocol=2), "protocol 2 and the daemon protocol 1"),
        (hello("../streams/mix"), "no stream"),
        (hello("mix", rank=1), "`rank` is 1"),
        (hello("mix", world_size=0), "`world_size` is 0"),
        (hello("mix", overrides={"data_root": "elsewhere"}), "data_root"),
        (b'{"type": "next", "step": 0}\n', "the first message must be"),
        (hello("mix") + b'{"type": "next", "step": 0}\n', "send `start` first"),
        (hello("mix") + b'{"type": "start"}\n{"type": "next", "step": 18446744073709551615}\n', "out of turn"),
        (hello("mix") + b'{"type": "start"}\n{"type": "next", "step": 0, "released": [99]}\n', "slot 99"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_garbage_is_refused_and_harms_nobody(shared_daemon, sent, words):
    daemon, loader = shared_daemon
    connection = raw_connection(daemon)
    connection.sendall(sent)
    assert words in last_words(connection)["message"]
    assert len([next(loader) for _ in range(20)]) == 20 and not daemon.find_events("panic")


@pytest.fixture(scope="module")
def shared_daemon(tmp_path_factory, small_graphs):
    stream = support.write_stream(tmp_path_factory.mktemp("streams") / "mix.yaml", **mixes.keys(small_graphs, WEIGHTS))
    with support.Daemon(stream.parent, "--threads", 1) as daemon, daemon.loader("mix") as loader:
        yield daemon, loader


def test_silent_deaf_and_far_seeking_clients_hold_nobody_up(shared_daemon):
    daemon, loader = shared_daemon
    with raw_connection(daemon), raw_connection(daemon) as deaf, raw_connection(daemon) as seeker:
        deaf.sendall(hello("mix", run="deaf") + b'{"type": "start"}\n' * 2000)
        seeker.sendall(hello("mix", run="seeker") + b'{"type": "start", "step": 1000000000000}\n')
        support.wait_until(lambda: len(runs_of(daemon)) >= 3, "them to join")
        assert sum(next(loader).num_seeds for _ in range(30)) == 30 * 12
    support.wait_until(lambda: len(runs_of(daemon)) == 1, "their runs to end")


def test_a_trainer_that_keeps_batches_gets_more_slots_and_then_an_error_that_says_so(serve, mix):
    mix(WEIGHTS)
    daemon = serve(mix.folder, "--shared-memory-limit", "1MiB")
    with daemon.loader("mix", run="keeper") as keeper, daemon.loader("mix") as other:
        kept = []
        with pytest.raises(
            graphfeed.LimitError, match=r"keeps \d+ batches.*shared-memory limit of 1.0 MiB.*by this run"
        ):
            kept.extend(keeper)
        assert len(kept) == 12
        assert [batch.step for batch, _ in zip(other, range(50), strict=False)] == list(range(50))
        with daemon.loader("mix") as newcomer:
            assert [next(newcomer).step for _ in range(20)] == list(range(20))
            with pytest.raises(graphfeed.LimitError, match=r"needs two slots.*\(768.0 KiB by run `keeper` of stream"):
                daemon.loader("mix")
        step = len(kept)
        kept.clear()
        assert [next(keeper).step for _ in range(30)] == list(range(step, step + 30))
        daemon.loader("mix").close()


@pytest.mark.parametrize("is_state_lost", [False, True], ids=["state kept", "state lost"])
def test_loaders_that_fill_the_memory_all_come_back_after_a_restart(serve, mix, is_state_lost):
    mix(WEIGHTS)
    daemon = serve(mix.folder, "--shared-memory-limit", "1MiB", "--threads", 4)
    loaders = [daemon.loader("mix") for _ in range(8)]
    expected = [mixes.digest(next(loaders[0])) for _ in range(20)]
    loaders[0].seek(0)
    for steps in expected[:10], expected[10:]:
        for loader in loaders:
            assert [mixes.digest(batch) for batch in itertools.islice(loader, 10)] == steps
        daemon.kill()
        if is_state_lost:
            shutil.rmtree(daemon.state_dir)
        daemon.start()
    mixes.close_all(loaders)


@pytest.fixture
def uneven(tmp_path):
    """`uneven(weights, ...)` saves a stream that has these weights for ten steps each, and the last for ever.

    A batch of its first source takes 64 KiB, and one of the second about 1 MiB.
    """
    support.write_random_graph(tmp_path / "sparse", nodes=3000, edges=10, features=256)
    support.write_random_graph(tmp_path / "dense", nodes=3000, edges=90_000, features=256)

    def save(*weights, steps=10):
        schedule = [{"schedule_type": "const", "weights": stage, "steps": steps} for stage in weights]
        keys = {"sources": ["sparse", "dense"], "names": ["sparse", "dense"], "schedule": schedule}
        return support.write_stream(tmp_path / "uneven.yaml", **keys, global_batch_size=40, fanouts=[5, 5])

    return save


SMALL, LARGE = [1, 0], [0, 1]


def used_bytes(daemon):
    return daemon.status()["shared_memory"]["used_bytes"]


def skip(loader, count):
    for _ in range(count):
        next(loader)


def test_loaders_come_back_though_their_first_batches_would_no_longer_fit(serve, uneven):
    daemon, loaders = serve(uneven(LARGE, SMALL), "--shared-memory-limit", "6MiB", "--threads", 1), []
    for _ in range(5):
        loaders.append(daemon.loader("uneven"))
        skip(loaders[-1], 100)
    daemon.restart()
    for loader in loaders:
        assert [next(loader).step for _ in range(20)] == list(range(100, 120))
    mixes.close_all(loaders)


@pytest.mark.parametrize(("large_steps", "steps_to_shrink"), [(1, 10), (10, 100)])
def test_slots_are_small_again_after_large_batches(serve, uneven, large_steps, steps_to_shrink):
    daemon = serve(uneven(SMALL, LARGE, SMALL, steps=large_steps), "--threads", 2)
    with daemon.loader("uneven") as loader:
        largest = max(len(next(loader).frame) for _ in range(2 * large_steps))
        skip(loader, steps_to_shrink)
        assert used_bytes(daemon) <= 7 * (64 << 10) < largest


def test_an_undo_gets_through_when_the_edit_had_no_room_beside_a_neighbour(serve, uneven):
    daemon = serve(uneven(SMALL), "--shared-memory-limit", "3MiB", "--threads", 1)
    with daemon.loader("uneven") as loader, daemon.loader("uneven", run="keeper") as keeper:
        kept = list(itertools.islice(keeper, 36))
        next(loader)
        uneven(LARGE)
        daemon.command("reload")
        with pytest.raises(graphfeed.LimitError, match="next batch needs a slot.*by run `keeper`"):
            skip(loader, 20)
        uneven(SMALL)
        daemon.command("reload")
        assert [next(loader).counts["sparse"] for _ in range(20)] == [40] * 20 and len(kept) == 36


def test_a_retired_slot_is_freed_though_its_trainer_is_idle(serve, mix):
    mix(WEIGHTS)
    daemon = serve(mix.folder, "--threads", 1)
    with raw_connection(daemon) as connection:
        connection.sendall(hello("mix") + b'{"type": "start"}\n')
        descriptors, said = [], b""
        for step in range(20):
            while said.count(b'"type":"batch"') <= step:
                data, received, _, _ = socket.recv_fds(connection, 1 << 16, 32)
                said, descriptors = said + data, descriptors + received
            connection.sendall(b'{"type": "next", "step": %d}\n' % step)
        released = [message["slot"] for message in map(json.loads, said.splitlines()) if message["type"] == "batch"]
        connection.sendall(json.dumps({"type": "next", "step": 19, "released": released[:19]}).encode() + b"\n")
        support.wait_until(lambda: used_bytes(daemon) <= 8 * (64 << 10), "the released slots to be retired")
        assert sum(os.fstat(descriptor).st_blocks * 512 for descriptor in descriptors) <= used_bytes(daemon)
        for descriptor in descriptors:
            os.close(descriptor)


def test_two_slots_are_enough_even_as_frames_grow(serve, mix, tmp_path):
    support.write_random_graph(tmp_path / "sparse", nodes=3000, edges=10, features=256)
    support.write_random_graph(tmp_path / "dense", nodes=3000, edges=90_000, features=256)
    stage = {"schedule_type": "changing", "init_weights": [1, 0], "end_weights": [0, 1], "steps": 40}
    keys = {"sources": ["sparse", "dense"], "names": ["sparse", "dense"], "schedule": [stage], "total_steps": 60}
    stream = support.write_stream(tmp_path / "grow.yaml", **keys, global_batch_size=40, fanouts=[5, 3])
    with serve(stream).loader("grow") as loader:
        frames = [(mixes.digest(batch), len(batch.frame)) for batch in loader]
    largest = max(size for _, size in frames)
    assert largest > 8 * frames[0][1]
    with serve(stream, "--shared-memory-limit", 2 * largest + 1000).loader("grow") as loader:
        assert [(mixes.digest(batch), len(batch.frame)) for batch in loader] == frames


def test_a_frame_too_large_for_the_limit_is_an_error_for_that_run_only(serve, tmp_path):
    support.write_random_graph(tmp_path / "graph", nodes=5000, edges=300_000)
    stream = support.write_stream(tmp_path / "wide.yaml", names_weights={"graph": 1}, global_batch_size=32, fanouts=[2])
    daemon = serve(stream, "--shared-memory-limit", "2MiB")
    with daemon.loader("wide") as modest:
        with pytest.raises(graphfeed.LimitError, match="fanouts"):
            daemon.loader("wide", fanouts=[-1, -1, -1])
        assert next(modest).num_seeds == 32


def test_the_connection_limit_is_named_and_status_still_answers(serve, mix, tmp_path):
    mix(WEIGHTS)
    (tmp_path / "daemon.yaml").write_text("max_connections: 2\n")
    daemon = serve(mix.folder, "--config", tmp_path / "daemon.yaml")
    support.wait_until(lambda: daemon.status()["connections"] == 1, "the start-up probe to be gone")
    with daemon.loader("mix"), daemon.loader("mix"):
        with pytest.raises(graphfeed.LimitError, match="limit of 2 connections.*max_connections"):
            daemon.loader("mix")
        assert len(runs_of(daemon)) == 2


def test_a_second_daemon_takes_neither_a_live_socket_nor_a_state_folder(shared_daemon, tmp_path):
    daemon, loader = shared_daemon
    for path, state, words in [
        (daemon.socket, tmp_path, "another daemon is already serving it"),
        (daemon.home / "second.sock", daemon.state_dir, "another daemon is using it"),
    ]:
        second = support.run("serve", daemon.streams, "--socket", path, "--state-dir", state, check=False)
        assert second.returncode == 1 and words in second.stderr
    assert daemon.status()["pid"] == daemon.process.pid and next(loader).num_seeds == 12


@contextlib.contextmanager
def as_nobody():
    groups = os.getgroups()
    os.setgroups([])
    os.setegid(NOBODY)
    os.seteuid(NOBODY)
    try:
        yield
    finally:
        os.seteuid(0)
        os.setegid(0)
        os.setgroups(groups)


def test_the_socket_is_closed_to_other_users_and_a_group_shares_it_but_no_runs(serve, mix):
    support.require(os.geteuid() == 0, "root, to act as a second user")
    mix(WEIGHTS)
    closed, opened = serve(mix.folder), serve(mix.folder, "--socket-group", NOBODY)
    for daemon, mode in [(closed, 0o600), (opened, 0o660)]:
        daemon.home.chmod(0o755)
        assert stat.S_IMODE(daemon.socket.stat().st_mode) == mode
    with as_nobody(), pytest.raises(PermissionError):
        raw_connection(closed)
    with opened.loader("mix", run="same") as first, opened.loader("mix", run="private"):
        next(first)
        with as_nobody():
            second, asking = opened.loader("mix", run="same"), raw_connection(opened)
        assert next(second).step == 0
        asking.sendall(b'{"type": "status", "protocol": 1}\n')
        seen = last_words(asking)["report"]["streams"][0]["runs"]
        assert [(run["name"], run["uid"]) for run in seen] == [("same", NOBODY)] and len(runs_of(opened)) == 3
        second.close()


def test_a_shortage_names_other_users_runs_only_to_those_who_may_see_them(serve, mix):
    support.require(os.geteuid() == 0, "root, to act as a second user")
    mix(WEIGHTS)
    daemon = serve(mix.folder, "--socket-group", NOBODY, "--shared-memory-limit", "256KiB")
    daemon.home.chmod(0o755)
    with daemon.loader("mix", run="private"):
        with as_nobody():
            second = daemon.loader("mix", run="mine")
            with pytest.raises(graphfeed.LimitError, match="by other users' runs.*by run `mine`") as refusal:
                daemon.loader("mix")
        assert "private" not in str(refusal.value)
        with second, pytest.raises(graphfeed.LimitError, match=f"by run `private`.*by user {NOBODY}'s run `mine`"):
            daemon.loader("mix")


def test_users_text_stays_text_in_status(shared_daemon):
    daemon, _ = shared_daemon
    with daemon.loader("mix", run="a\x1b[2J\nstream forged"):
        shown = daemon.command("status").stdout
    assert "\x1b" not in shown and not re.search("^stream forged", shown, re.MULTILINE)


def test_ranks_that_come_early_leave_room_for_the_others(serve, mix):
    mix(WEIGHTS)
    daemon, loaders = serve(mix.folder, "--shared-memory-limit", "1100KiB"), []
    for rank in range(8):
        loaders.append(daemon.loader("mix", run="job", rank=rank, world_size=8))
        assert [next(loaders[-1]).step for _ in range(10)] == list(range(10))
    mixes.close_all(loaders)
