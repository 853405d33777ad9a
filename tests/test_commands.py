"""demo, pull, status and the daemon's start and stop."""

import json
import re
import time

import pytest

import mixes
import support


def test_demo_shows_the_schedule_and_a_live_edit():
    shown = support.run("demo").stdout
    rows = {int(step): counts.split() for step, counts in re.findall(r"^ *(\d+)((?: +\d+){3})", shown, re.MULTILINE)}
    switch = int(re.search(r"took effect at step (\d+)", shown)[1])
    assert (rows[0], rows[99]) == (["108", "12", "0"], ["40", "40", "40"])
    assert rows[switch + 1] == ["0", "24", "96"]


def test_pull_gets_what_python_gets(serve, mix):
    mix({"a": 1, "b": 2}, total_steps=7)
    daemon = serve(mix.folder)
    pulled = [json.loads(line) for line in daemon.command("pull", "mix", "--steps", 99, "--json").stdout.splitlines()]
    with daemon.loader("mix") as loader:
        expected = [(batch.step, batch.counts, len(batch.node_ids), len(batch.frame)) for batch in loader]
    assert [(line["step"], line["counts"], line["nodes"], line["bytes"]) for line in pulled] == expected
    assert re.fullmatch(r"step 0: seeds a 4, b 8; .*\n1 batches in .* batches/s.*\n", pull_one(daemon))
    assert "no stream `other`" in daemon.command("pull", "other", check=False).stderr


def pull_one(daemon):
    return daemon.command("pull", "mix", "--steps", 1).stdout


def test_status_says_who_the_bottleneck_is(serve, mix, tmp_path):
    support.write_random_graph(tmp_path / "dense", nodes=20_000, edges=600_000)
    mix({"a": 3, "b": 1})
    support.write_stream(mix.folder / "heavy.yaml", names_weights={str(tmp_path / "dense"): 1}, fanouts=[25, 25, 25])
    daemon = serve(mix.folder, "--threads", 1)

    def verdict_after(loader, steps, pause_s):
        for _ in range(steps):
            next(loader)
            time.sleep(pause_s)
        return [run["bottleneck"] for run in mixes.runs_of(daemon) if run["ranks"]]

    with daemon.loader("mix") as loader:
        support.wait_until(lambda: verdict_after(loader, 3, 0.1) == ["trainer"], "a slow trainer to be named")
        shown = daemon.command("status").stdout
        assert "the trainer is the bottleneck" in shown and re.search(r"a +75.0% +75.0% +75.0%", shown)
    with daemon.loader("heavy") as loader:
        support.wait_until(lambda: verdict_after(loader, 10, 0) == ["loader"], "a slow loader to be named")
        support.wait_until(
            lambda: (
                verdict_after(loader, 30, 0)
                and re.search(
                    "the loader is the bottleneck.*mostly for (sampling|gathering)", daemon.command("status").stdout
                )
            ),
            "the text to say so too",
        )


def test_mix_report_gives_wanted_beside_delivered(serve, mix, tmp_path):
    mix({"a": 3, "b": 1}, total_steps=10)
    (tmp_path / "daemon.yaml").write_text("report_interval: 100ms\n")
    daemon = serve(mix.folder, "--config", tmp_path / "daemon.yaml")
    with daemon.loader("mix") as loader:
        assert len(list(loader)) == 10
        report = support.wait_until(
            lambda: [event for event in daemon.find_events("mix_report") if event["sources"]["a"]["passes"] == 3],
            "a report of the last step",
        )[0]
    assert report["sources"]["b"] == {"wanted": 0.25, "delivered": 0.25, "passes": 30 / 45, "passes_left": None}
    assert report["batches_per_second"] > 0


def test_mix_report_gives_steps_a_second_whatever_the_number_of_ranks(serve, mix, tmp_path):
    mix({"a": 1}, total_steps=20)
    daemon = serve(mix.folder, "--config", support.write_stream(tmp_path / "daemon.yaml", report_interval="200ms"))
    loaders = mixes.ranks(daemon, "mix", 4, "job")
    step_bytes = sum(len(batch.frame) for loader in loaders for batch in loader) / 20
    reports = support.wait_until(lambda: daemon.find_events("mix_report"), "a report")
    # The two rates are of one interval, so its length cancels out.
    assert reports[0]["bytes_per_second"] / reports[0]["steps_per_second"] == pytest.approx(step_bytes, rel=0.3)
    assert reports[0]["batches_per_second"] == reports[0]["steps_per_second"]
    mixes.close_all(loaders)


def test_status_names_a_rank_that_the_others_wait_for(serve, mix):
    mix({"a": 1})
    daemon = serve(mix.folder)

    def wait_for_blame(rank, words):
        def is_blamed():
            (run,) = mixes.runs_of(daemon)
            return run["awaited_ranks"] == [rank] and f"the others wait for rank {rank} ({words}" in run["verdict"]

        support.wait_until(is_blamed, lambda: daemon.command("status").stdout)

    loaders = [daemon.loader("mix", rank=rank, world_size=3, run="job", local_world_size=3) for rank in (0, 1)]
    assert [next(loader).step for loader in loaders] == [0, 0]
    wait_for_blame(2, "not on this daemon yet")
    loaders.append(daemon.loader("mix", rank=2, world_size=3, run="job"))
    wait_for_blame(2, "with no batch asked for yet")
    next(loaders[2])
    support.wait_until(lambda: not mixes.runs_of(daemon)[0]["awaited_ranks"], "no rank to be blamed")
    next(loaders[0]), next(loaders[2])
    wait_for_blame(1, "at step 0 while the furthest is at 1")
    loaders[1].close()
    wait_for_blame(1, "gone from the run")
    mixes.close_all(loaders)


def test_sigterm_is_a_clean_exit(serve, mix):
    mix({"a": 1})
    daemon = serve(mix.folder)
    with daemon.loader("mix") as loader:
        next(loader)
        assert daemon.stop() == 0
    assert not daemon.socket.exists()
    events = [event["event"] for event in daemon.events if event["event"] != "graph_compiled"]
    assert events == ["daemon_started", "stream_loaded", "run_version", "trainer_joined", "daemon_stopping"]


def test_commands_say_what_is_missing(tmp_path):
    assert "no daemon answers at" in support.run("status", check=False).stderr
    assert "no streams to serve" in support.run("serve", check=False).stderr
    assert f"cannot serve {tmp_path}/absent" in support.run("serve", tmp_path / "absent", check=False).stderr
