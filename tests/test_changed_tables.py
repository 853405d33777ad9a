"""What a stream says of its data stays true when its tables change, vanish or come."""

import shutil

import pytest

import graphfeed
import mixes
import support


@pytest.fixture
def start(serve, mix, tmp_path):
    """Serves a stream over `a` and the graph in `tmp_path / "own"`, looking at tables as often as it is told."""

    def start_daemon(poll_interval):
        mix({"a": 1, str(tmp_path / "own"): 1})
        return serve(
            mix.folder, "--config", support.write_stream(tmp_path / "daemon.yaml", poll_interval=poll_interval)
        )

    return start_daemon


def stream_of(daemon):
    (stream,) = daemon.status()["streams"]
    return stream


def wait_for_state(daemon, state):
    return support.wait_until(lambda: (it := stream_of(daemon))["state"] == state and it, f"the stream to be {state}")


def widen(folder):
    support.write_random_graph(folder, features=9)


def truncate(folder):
    (folder / "edges.parquet").write_bytes(b"PAR1")


@pytest.mark.parametrize("noticed_by", ["reload", "a new loader", "the clock"])
@pytest.mark.parametrize(("spoil", "words"), [(shutil.rmtree, "no such file"), (widen, "feat"), (truncate, "edges")])
def test_spoilt_tables_make_the_stream_broken_until_they_are_mended(start, mix, tmp_path, noticed_by, spoil, words):
    support.write_random_graph(tmp_path / "own")
    daemon = start("100ms" if noticed_by == "the clock" else "1h")
    with daemon.loader("mix") as running:
        spoil(tmp_path / "own")
        if noticed_by == "reload":
            refused = daemon.command("reload", check=False)
            assert refused.returncode == 1 and words in refused.stdout
        elif noticed_by == "a new loader":
            with pytest.raises(graphfeed.StreamError, match=words):
                daemon.loader("mix")
        assert words in wait_for_state(daemon, "broken")["last_error"]

        weights = {"a": 3, str(tmp_path / "own"): 1}
        mix(weights)
        daemon.wait_for_event("reload_applied")
        mixes.take_until_weights(running, weights)
        assert words in wait_for_state(daemon, "broken")["last_error"]

        support.write_random_graph(tmp_path / "own")
        if noticed_by == "reload":
            daemon.command("reload")
        elif noticed_by == "a new loader":
            daemon.loader("mix").close()
        assert wait_for_state(daemon, "ready")["last_error"] is None


def test_removing_the_source_whose_tables_are_gone_mends_the_stream(start, mix, tmp_path):
    support.write_random_graph(tmp_path / "own")
    daemon = start("1h")
    daemon.wait_for_event("stream_loaded")
    shutil.rmtree(tmp_path / "own")
    assert daemon.command("reload", check=False).returncode == 1
    mix({"a": 1})
    wait_for_state(daemon, "ready")


def test_tables_that_vanish_while_the_file_is_refused_are_missed_when_it_is_undone(start, mix, tmp_path):
    support.write_random_graph(tmp_path / "own")
    daemon = start("1h")
    daemon.wait_for_event("stream_loaded")
    good = mix.file.read_text()
    mix.file.write_text("{{{")
    daemon.wait_for_event("reload_refused")
    shutil.rmtree(tmp_path / "own")
    mix.file.write_text(good)
    support.wait_until(lambda: "no such file" in (stream_of(daemon)["last_error"] or ""), "the tables to be missed")


def test_a_stream_recovers_when_its_data_comes_and_bad_data_is_tried_once(start, mix, tmp_path):
    daemon = start("20ms")
    daemon.wait_for_event("reload_refused")
    support.write_random_graph(tmp_path / "draft")
    truncate(tmp_path / "draft")
    (tmp_path / "draft").rename(tmp_path / "own")
    support.wait_until(lambda: len(daemon.find_events("reload_refused")) == 2, "the bad tables to be tried")

    # Another stream's recovery takes several looks, and so shows that this one has had them too.
    support.write_stream(mix.folder / "other.yaml", names_weights={str(tmp_path / "later"): 1})
    daemon.wait_for_event("reload_refused", stream="other")
    support.write_random_graph(tmp_path / "later")
    daemon.wait_for_event("stream_loaded", stream="other")
    assert len(daemon.find_events("reload_refused", stream="mix")) == 2

    support.write_random_graph(tmp_path / "own")
    daemon.wait_for_event("stream_loaded", stream="mix")


def test_an_edit_that_names_missing_data_reaches_a_run_when_the_data_comes(serve, mix, tmp_path):
    mix({"a": 1})
    daemon = serve(mix.folder)
    with daemon.loader("mix") as loader:
        weights = {"a": 1, str(tmp_path / "later"): 1}
        mix(weights)
        daemon.wait_for_event("reload_refused")
        support.write_random_graph(tmp_path / "later")
        assert daemon.wait_for_event("reload_applied")["step"] == mixes.take_until_weights(loader, weights).step


def test_on_hdfs_a_stream_recovers_when_its_data_comes_and_a_reload_misses_it_when_it_goes(
    hdfs, serve, mix, small_graphs
):
    graph = f"{hdfs.new_folder()}/later"
    mix({graph: 1})
    daemon = serve(mix.folder)
    daemon.wait_for_event("reload_refused")
    hdfs.put(small_graphs / "a", graph)
    daemon.wait_for_event("stream_loaded")
    hdfs.command("delete", graph)
    assert daemon.command("reload", check=False).returncode == 1 and stream_of(daemon)["state"] == "broken"


def test_status_and_the_events_have_the_versions_and_say_when_a_run_has_older_data(start, tmp_path):
    def versions(loader):
        return {name: source["version"] for name, source in loader.info["sources"].items()}

    own = str(tmp_path / "own")
    columns = support.write_random_graph(own)
    daemon = start("100ms")
    with daemon.loader("mix", run="old") as old:
        assert daemon.wait_for_event("stream_loaded")["versions"] == stream_of(daemon)["versions"] == versions(old)
        assert "not the newest" not in daemon.command("status").stdout
        support.write_table(tmp_path / "own" / "edges.parquet", src=columns["dst"], dst=columns["src"])
        changed = daemon.wait_for_event("data_changed")["versions"]
        with daemon.loader("mix", run="young") as young:
            assert changed == versions(young) != versions(old)
            runs = [(run["versions"], run["newer_versions"]) for run in mixes.runs_of(daemon)]
            assert runs == [(versions(old), {own: changed[own]}), (changed, {})]
            assert daemon.command("status").stdout.count(f"its data of {own} is not the newest") == 1
