"""What docs/socket-protocol.md asks of a client. Each test runs against the Python client and the Rust one."""

import json
import shutil
import types

import pytest

import support
from scripted_daemon import PythonClient, RustClient, ScriptedDaemon

NOTHING = {"value": None}
TWO_RANKS = {"rank": 0, "world_size": 2}


@pytest.fixture(scope="module")
def recorded(daemon):
    """A real daemon's `info`, and its first frames with the state before each."""
    with daemon.loader("mix") as loader:
        states, batches = [loader.state_dict()], [next(loader) for _ in range(6)]
        frames = [bytes(batch.frame) for batch in batches]
        return types.SimpleNamespace(info=loader.info, frames=frames, states=states + [b.state for b in batches])


@pytest.fixture(scope="module")
def driver():
    """`cargo test` has built it already."""
    support.require(shutil.which("cargo"), "cargo, to build the Rust client's driver")
    build = ["cargo", "build", "--locked", "--example", "conformance-driver", "--message-format", "json"]
    messages = map(json.loads, support.run_command(*build, cwd=support.ROOT, timeout=3600).stdout.splitlines())
    return next(message["executable"] for message in messages if message.get("executable"))


class Script:
    """A client, the daemon that it talks to, and the steps that most conversations share."""

    def __init__(self, client, daemon, recorded):
        self.client, self.daemon, self.recorded = client, daemon, recorded
        self.peer, self._slot_count = None, 0

    def begin_opening(self, **options):
        self.client.begin("open", {"socket": self.daemon.path, "timeout": support.DEADLINE_S} | options)

    def accept(self, **hello):
        self.peer = self.daemon.accept()
        return self.peer.expect("hello", protocol=1, stream="mix", run="job", **hello)

    def welcome(self, state=None):
        self.peer.send("welcome", protocol=1, info=self.recorded.info, state=state or self.recorded.states[0])

    def open(self, state=None, **options):
        self.begin_opening(**options)
        hello = self.accept(resume=False)
        self.welcome(state)
        assert self.client.end() == NOTHING
        return hello

    def start(self, step, **keys):
        self.peer.expect("start", state=self.recorded.states[step], **keys)
        self.peer.send("started", state=self.recorded.states[step])

    def send_batch(self, step, **keys):
        """Gives its slot."""
        self._slot_count += 1
        self.peer.send_batch(step, self.recorded.frames[step], self._slot_count, **keys)
        return self._slot_count

    def take(self, step, starts=False):
        """Has the client take a batch, and gives its `next` message."""
        self.client.begin("next")
        if starts:
            self.start(step)
        request = self.peer.expect("next", step=step)
        self.send_batch(step)
        assert self.client.end() == {"value": step}
        return request


@pytest.fixture(params=["python", "rust"])
def script(request, recorded, monkeypatch):
    folder = support.short_temp_folder()
    client = PythonClient(monkeypatch) if request.param == "python" else RustClient(request.getfixturevalue("driver"))
    daemon = ScriptedDaemon(folder / "socket")
    yield Script(client, daemon, recorded)
    daemon.close()
    client.close()
    shutil.rmtree(folder)


def test_a_plain_conversation(script):
    hello = script.open(rank=1, world_size=2, replicas=3)
    assert [hello[key] for key in ("rank", "world_size", "replicas", "local_world_size")] == [1, 2, 3, 6]
    assert script.take(0, starts=True)["released"] == []
    assert script.take(1)["released"] == [1]
    assert script.client.call("state") == {"value": script.recorded.states[2]}
    script.client.begin("next")
    script.peer.expect("next", step=2, released=[2])
    script.peer.send("end", step=2)
    assert script.client.end() == NOTHING
    script.client.call("close")
    script.peer.expect("close")


def test_unknown_messages_and_keys_are_passed_over_and_lines_may_come_in_pieces(script):
    script.open()
    script.take(0, starts=True)
    script.client.begin("next")
    script.peer.expect("next")
    for byte in b'{"type": "novel", "step": 1}\n{"type": "waiting", "reason": "x", "novel": 1}\n':
        script.peer.send_bytes(bytes([byte]))
    script.send_batch(1)
    assert script.client.end() == {"value": 1}


def test_info_and_the_state_follow_the_batches_taken_and_not_those_prefetched(script):
    script.open()
    script.take(0, starts=True)
    edited = script.recorded.info | {"steps": 99}
    script.send_batch(1)
    script.peer.send("info", step=2, info=edited)
    script.send_batch(2)
    for step, info in [(1, script.recorded.info), (2, edited)]:
        assert script.client.call("next") == {"value": step}
        assert script.client.call("info") == {"value": info}
        assert script.client.call("state") == {"value": script.recorded.states[step + 1]}


@pytest.mark.parametrize("seed", [7, 2**53, 2**64 - 1])
def test_a_seek_keeps_the_seed(script, seed):
    state = script.recorded.states[0] | {"seed": seed if seed < 2**53 else str(seed)}
    assert script.open(state, seed=seed)["overrides"] == {"seed": seed}
    script.client.begin("seek", 0)
    script.peer.expect("start", step=0, seed=seed)
    script.peer.send("started", state=state)
    assert script.client.end() == NOTHING


def test_what_comes_before_started_is_stale(script):
    script.open()
    script.take(0, starts=True)
    script.client.begin("seek", 1)
    script.peer.expect("start", step=1)
    stale_slot = script.send_batch(1)
    script.peer.send("end", step=2)
    script.peer.send("started", state=script.recorded.states[1])
    assert script.client.end() == NOTHING
    assert stale_slot in script.take(1)["released"]
    script.take(2)


def test_a_step_that_failed_is_asked_for_again(script):
    script.open()
    script.take(0, starts=True)
    script.client.begin("next")
    script.peer.expect("next", step=1)
    script.peer.send("batch_error", step=1, kind="novel", message="no luck")
    assert script.client.end() == {"kind": "internal", "error": "no luck"}
    script.take(1)


def test_after_a_refused_checkpoint_it_starts_again_where_it_was(script):
    script.open()
    script.take(0, starts=True)
    script.client.begin("load", script.recorded.states[4])
    script.peer.expect("start", state=script.recorded.states[4], strict=True)
    script.peer.send("error", kind="checkpoint_data", message="other data")
    assert script.client.end() == {"kind": "checkpoint_data", "error": "other data"}
    script.take(1, starts=True)


def test_a_checkpoint_over_the_message_limit_is_refused_without_being_sent(script):
    script.open()
    script.take(0, starts=True)
    outcome = script.client.call("load", script.recorded.states[4] | {"notes": "x" * (1 << 20)})
    assert outcome["kind"] == "limit" and "1048576 bytes" in outcome["error"]
    script.client.call("close")
    script.peer.expect("close")


def test_it_resumes_after_a_lost_connection_and_shows_each_warning_once(script):
    script.begin_opening()
    first = script.accept()
    for message in ("one", "two"):
        script.peer.send("warning", message=message)
    script.welcome()
    assert script.client.end() == NOTHING and script.client.warnings == ["one", "two"]
    script.take(0, starts=True)
    script.client.begin("next")
    script.peer.expect("next")
    script.peer.send_bytes(b'{"type": "bat')
    script.peer.hang_up()
    assert first["loader"] and script.accept(resume=True, step=1, loader=first["loader"])
    for message in ("one", "two", "three"):
        script.peer.send("warning", message=message)
    script.welcome()
    script.start(1, strict=True)
    script.peer.expect("next", step=1, released=[])
    script.send_batch(1)
    assert script.client.end() == {"value": 1} and script.client.warnings == ["one", "two", "three"]


def test_a_refused_greeting_gives_the_reason(script):
    script.begin_opening()
    peer = script.daemon.accept()
    peer.send("error", kind="limit", message="too many")
    peer.hang_up()
    assert script.client.end() == {"kind": "limit", "error": "too many"}


@pytest.mark.parametrize(
    ("spoil", "kind"),
    [
        (lambda peer: peer.send_bytes(b"HTTP/1.1 400\n"), "protocol"),
        (lambda peer: peer.send("batch", step=1, slot=77, bytes=64), "protocol"),
        (lambda peer: peer.send("slot", slot=77, bytes=64), "protocol"),
        (lambda peer: peer.send_batch(1, b"not a frame" * 100, 77), "frame"),
    ],
    ids=["not JSON", "no such slot", "no descriptor", "no frame"],
)
def test_after_nonsense_it_stays_in_its_run_over_a_new_connection(script, spoil, kind):
    script.open()
    script.take(0, starts=True)
    script.client.begin("next")
    script.peer.expect("next")
    spoil(script.peer)
    assert script.client.end()["kind"] == kind
    script.accept(resume=True, step=1)
    script.welcome()
    script.take(1, starts=True)


def test_silence_ends_at_the_timeout(script):
    script.open(timeout=2)
    assert script.client.call("seek", 3)["kind"] == "unavailable"
    script.accept(resume=True, step=0)


def test_one_that_closes_after_a_restart_tells_the_new_daemon(script):
    script.open()
    script.take(0, starts=True)
    script.peer.hang_up()
    script.client.call("close")
    script.accept(resume=True, step=1)


def sync_at_step_one(script, other):
    script.open(**TWO_RANKS)
    script.take(0, starts=True)
    script.client.begin("sync", other)
    script.peer.expect("offer")


def test_sync_switches_and_drops_what_was_prefetched(script):
    sync_at_step_one(script, {"plan": None})
    stale_slot = script.send_batch(1)
    script.peer.send("offered", current="old", ready="new")
    script.peer.expect("switch", version="new", step=1)
    script.peer.send("switched")
    script.start(1, strict=False)
    assert script.client.end() == {"value": True}
    assert stale_slot in script.take(1)["released"]


@pytest.mark.parametrize(
    ("other", "outcome"),
    [
        ({"ready": "old"}, False),
        ({"automatic": True, "current": "new"}, False),
        ({"step": 2}, "steps [1, 2]"),
        ({"plan": 5}, "different plans"),
        ({"current": "other", "ready": "other"}, "different plans"),
        ({"failure": "it is away"}, "rank 1 could not ask its daemon: it is away"),
    ],
)
def test_sync_does_not_switch_unless_all_agree(script, other, outcome):
    sync_at_step_one(script, other)
    script.peer.send("offered", current="old", ready="new")
    ended = script.client.end()
    assert ended == {"value": False} if outcome is False else ended["kind"] == "run" and outcome in ended["error"]
    script.take(1)


def test_sync_does_not_switch_without_the_replicas(script):
    script.open(**TWO_RANKS, replicas=2, local_world_size=2)
    script.take(0, starts=True)
    script.client.begin("sync", {})
    script.peer.expect("offer")
    script.peer.send("offered", current="old", ready="new")
    ended = script.client.end()
    assert ended["kind"] == "run" and "the run's 4 processes" in ended["error"]
    script.take(1)


def test_sync_joins_its_collective_though_the_daemon_fails(script):
    sync_at_step_one(script, {})
    script.peer.send("error", kind="internal", message="no luck")
    assert "no luck" in script.client.end()["error"]
    assert [offer["failure"] for offer in script.client.gathered] == ["no luck"]


STEERED = {"weights": {"a": 1.0}, "delay": 1}


def test_a_call_goes_out_with_the_next_request_and_makes_stale_what_did_not_know_of_it(script):
    script.open()
    script.take(0, starts=True)
    assert script.client.call("steer", STEERED) == NOTHING
    script.send_batch(1)
    stale_slot = script.send_batch(2)
    script.peer.send("end", step=3)
    assert script.client.call("next") == {"value": 1}
    script.peer.expect("steer", step=2, weights={"a": 1})
    script.peer.expect("next", step=1)
    script.client.begin("next")
    script.peer.expect("next", step=2)
    script.peer.expect("next", step=2, released=[stale_slot])
    script.send_batch(2, calls=1)
    script.send_batch(3, calls=1)
    assert [script.client.end(), script.client.call("next")] == [{"value": 2}, {"value": 3}]


def test_pending_calls_are_in_the_checkpoint_and_are_sent_again_before_each_start(script):
    def expect_start(step, lap):
        script.peer.expect("recall", step=2, weights={"a": 1})
        script.start(step, lap=lap)

    script.open()
    script.take(0, starts=True)
    script.client.call("steer", STEERED)
    state = script.client.call("state")["value"]
    assert json.loads(state["pending"]) == [{"step": 2, "weights": {"a": 1}}]
    assert state | {"pending": None} == script.recorded.states[1]

    script.peer.hang_up()
    script.client.begin("next")
    script.accept(resume=True, step=1)
    script.welcome()
    expect_start(1, lap=[0, 0, 0])
    script.peer.expect("next", step=1)
    script.send_batch(1)
    assert script.client.end() == {"value": 1}
    script.client.begin("load", state)
    expect_start(1, lap=[1, 2, 1])
    assert script.client.end() == NOTHING
    script.client.begin("seek", 4)
    script.peer.expect("recall", step=2)
    script.peer.expect("start", step=4, origin=script.recorded.states[1], lap=[2, 1, 4])
    script.peer.send("started", state=script.recorded.states[4])
    assert script.client.end() == NOTHING
    assert script.client.call("state") == {"value": script.recorded.states[4]}


@pytest.mark.parametrize("weights", [{}, {"a": 0}, {"a": -1, "b": 2}, {"absent": 1}], ids=str)
def test_bad_weights_change_nothing(script, weights):
    script.open()
    assert script.client.call("steer", {"weights": weights})["kind"] == "argument"
    script.take(0, starts=True)


@pytest.mark.parametrize(
    "pending",
    [[], "[", '{"step": 2}', '[{"step": 0, "weights": null}]', '[{"step": 2, "weights": {"a": 0}}]', "[[3, null]]1"],
)
def test_a_checkpoint_with_garbled_calls_is_refused(script, pending):
    script.open()
    assert script.client.call("load", script.recorded.states[1] | {"pending": pending})["kind"] == "checkpoint_key"
    script.take(0, starts=True)


def test_a_real_daemon_replays_the_last_256_calls(script, daemon):
    assert script.client.call("open", {"socket": str(daemon.socket), "timeout": support.DEADLINE_S}) == NOTHING
    places = []
    for step in range(300):
        places.append(script.client.call("state")["value"]["sources"])
        script.client.call("steer", {"weights": {"a": 1 + step % 7, "b": 3}, "delay": 2})
        assert script.client.call("next") == {"value": step}
    assert script.client.call("seek", 43)["kind"] == "limit"
    for step in (44, 299, 100):
        assert script.client.call("seek", step) == NOTHING
        assert script.client.call("state")["value"]["sources"] == places[step]
    script.client.call("close")
