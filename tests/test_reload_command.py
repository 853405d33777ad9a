"""What `graphfeed reload` says of each run, and its dry run."""

import json
import os

import pytest

import mixes
import support
from mixes import has_weights, take_until_weights, text
from test_limits import NOBODY, as_nobody

BEFORE, AFTER = {"a": 1, "b": 1}, {"a": 1, "b": 3}


@pytest.fixture
def served(serve, mix):
    mix(BEFORE)
    return serve(mix.folder)


def reload(daemon, *args):
    """The exit status, and what is said of each run."""
    done = daemon.command("reload", *args, check=False)
    lines = [line.removeprefix("mix: run ") for line in done.stdout.splitlines() if line.startswith("mix: run ")]
    return done.returncode, {line.split(" (user ")[0]: line.split("): ", 1)[1] for line in lines}


def dry_then_real(daemon, mix, content):
    """Also checks that the dry run changed nothing, and foretold the reload but for the steps."""
    draft = mix.folder.with_name("draft.txt")
    draft.write_text(content)
    daemon.command("reload")
    since, edits = len(daemon.events), [run["edit"] for run in mixes.runs_of(daemon)]
    foretold = reload(daemon, "--dry-run", "mix", draft)
    assert [run["edit"] for run in mixes.runs_of(daemon)] == edits
    assert not [event for event in daemon.events[since:] if event["event"].startswith(("reload", "run_sw"))]
    draft.replace(mix.file)
    status, runs = reload(daemon)

    def without_steps(lines):
        return {name: line.rstrip("0123456789") for name, line in lines.items()}

    assert (foretold[0], without_steps(foretold[1])) == (status, without_steps(runs))
    return status, runs


def test_each_run_has_a_line(served, mix, small_graphs):
    with (
        served.loader("mix", run="taking") as taking,
        served.loader("mix", run="sweep", follow_edits=False),
        served.loader("mix", run="half", rank=0, world_size=2),
        taking.derive(split="val", mode="eval"),
    ):
        next(taking)
        status, runs = dry_then_real(served, mix, text(small_graphs, AFTER))
        assert (status, runs.pop("taking")) == (0, f"taken from step {take_until_weights(taking, AFTER).step}")
    assert "waiting for loader.sync(): its loaders have `follow_edits=False`" in runs.pop("sweep")
    assert "waiting for loader.sync(): only 1 of its 2 loaders" in runs.pop("half")
    assert [line.startswith("not taken: it is derived from run `taking`") for line in runs.values()] == [True]


@pytest.mark.parametrize(
    ("weights", "keys", "status", "words"),
    [
        (BEFORE, {"seed": 8}, 0, "not taken: `seed` changed"),
        (BEFORE, {"split": "val"}, 0, "not taken: `split` changed"),
        (AFTER, {"seed": 8}, 1, "not taken: `seed` changed"),
        (BEFORE, {"seed": 8, "total_steps": 99}, 1, "not taken: `seed` changed"),
        ({"a": -1}, {}, 1, "not taken: the file is refused"),
        ({"nowhere": 1}, {}, 1, "not taken: the file is refused"),
        (BEFORE, {"source_names": ["x", "y"]}, 0, "taken from step 0"),
    ],
)
def test_it_fails_if_a_run_cannot_take_a_changed_live_key(served, mix, small_graphs, weights, keys, status, words):
    with served.loader("mix", run="job"):
        outcome = dry_then_real(served, mix, text(small_graphs, weights, **keys))
        assert outcome[0] == status and outcome[1]["job"].startswith(words)
        assert json.loads(served.command("reload", "--json", check=False).stdout)["taken"] == (status == 0)


def test_a_dry_run_knows_overrides_and_paths_beside_the_streams_file(served, mix, small_graphs):
    support.write_random_graph(mix.folder / "beside")
    with served.loader("mix", run="job", split="val"):
        content = text(small_graphs, AFTER, split="nowhere")
        assert dry_then_real(served, mix, content)[0] == 0
        content = "names_weights: {beside: 1}\nglobal_batch_size: 12\nfanouts: [3, 2]\n"
        assert dry_then_real(served, mix, content)[0] == 0


def test_a_dry_run_leaves_trainers_their_batches_and_names_what_is_wrong_with_the_request(
    served, small_graphs, tmp_path
):
    draft = tmp_path / "draft.yaml"
    with served.loader("mix") as loader:
        draft.write_text(text(small_graphs, AFTER, source_names=["a warning", "for trainers"]))
        assert reload(served, "--dry-run", "mix", draft)[0] == 0
        assert all(has_weights(next(loader), BEFORE) for _ in range(30))
    assert not served.find_events("stream_warning")

    def refusal(stream, file):
        return served.command("reload", "--dry-run", stream, file, check=False).stderr

    assert "no stream `../mix`" in refusal("../mix", draft) and "cannot read" in refusal("mix", tmp_path / "absent")
    draft.write_text("#\n" * 500_000)
    assert "does not fit in a message" in refusal("mix", draft) and "does not fit" in refusal("mix", "/dev/zero")


def test_runs_of_a_deleted_file_and_runs_that_are_not_back_have_lines_too(served, mix):
    with served.loader("mix", run="job"):
        served.restart()
        assert reload(served) == (0, {"job": "waiting for a rank to come back after the daemon's restart"})
        mix.file.unlink()
        assert reload(served) == (0, {"job": "not taken: the file is gone, and the run keeps its version"})


@pytest.mark.filterwarnings("ignore:.*new runs only")
def test_an_edit_that_was_too_large_is_taken_once_the_limit_is_raised(serve, mix, tmp_path):
    support.write_random_graph(tmp_path / "thin", nodes=20_000, edges=10, features=64)
    support.write_random_graph(tmp_path / "dense", nodes=20_000, edges=400_000, features=64)
    thin, dense = ({str(tmp_path / name): 1} for name in ("thin", "dense"))
    mix(thin, fanouts=[20, 20], global_batch_size=100)
    settings = support.write_stream(tmp_path / "daemon.yaml", shared_memory_limit="2MiB")
    daemon = serve(mix.folder, "--config", settings)
    with daemon.loader("mix", run="job") as loader:
        next(loader)
        mix(dense, fanouts=[20, 20], global_batch_size=100)
        for _ in range(2):
            status, runs = reload(daemon)
            assert status == 1 and "raise `shared_memory_limit`" in runs["job"]
        support.write_stream(settings, shared_memory_limit="256MiB")
        status, runs = reload(daemon)
        assert (status, runs["job"]) == (0, f"taken from step {take_until_weights(loader, dense, limit=200).step}")
    daemon.stop()
    assert len(daemon.find_events("reload_skipped")) == 1


def test_another_user_gets_no_dry_run_and_sees_only_their_own_runs(serve, mix):
    support.require(os.geteuid() == 0, "root, to act as a second user")
    mix(BEFORE)
    daemon = serve(mix.folder, "--socket-group", NOBODY)
    daemon.home.chmod(0o755)

    def ask(kind, **keys):
        with as_nobody():
            connection = mixes.raw_connection(daemon)
        with connection, connection.makefile() as lines:
            connection.sendall(json.dumps({"type": kind, "protocol": 1, **keys}).encode() + b"\n")
            return next(message for message in map(json.loads, lines) if message["type"] != "waiting")

    with as_nobody():
        theirs = daemon.loader("mix", run="theirs")
    with theirs, daemon.loader("mix", run="secret"):
        assert "only root and the daemon's user" in ask("dry_run", stream="mix", text="sources: [a]")["message"]
        for answer in (ask("reload"), ask("history"), ask("history", step=0)):
            assert "theirs" in str(answer) and "secret" not in str(answer)
        assert ask("history", run="secret")["report"]["runs"] == []
        assert set(reload(daemon)[1]) == {"theirs", "secret"}
