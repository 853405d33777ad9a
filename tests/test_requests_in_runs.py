"""Batches of the trainer's own seeds through edits, crashes and the daemon's limits."""

import json
import os
import socket

import numpy as np
import pytest

import graphfeed
import growing
import mixes
import support
from graphfeed import Seeds


def test_requests_ride_out_a_sigkill(serve, mix):
    mix({"a": 1, "b": 1})
    daemon = serve(mix.folder)
    all_seeds = [Seeds(np.arange(size) % 50, source="a") for size in [3, 300] * 15]

    def features(loader, kill_at=()):
        next(loader)
        for index, batch in enumerate(loader.sample_each(all_seeds)):
            if index in kill_at:
                daemon.restart()
            yield batch.nodes["feat"].tolist()
        yield next(loader).nodes["feat"].tolist()

    with daemon.loader("mix") as calm:
        expected = list(features(calm))
    for options in [{}, {"resident_features": True}]:
        with daemon.loader("mix", **options) as shaken:
            assert list(features(shaken, kill_at=(0, 11, 29))) == expected


@pytest.mark.parametrize("crashes", [False, True])
def test_an_edit_reaches_requests_only_with_the_loaders_step(serve, mix, crashes):
    mix({"a": 1})
    daemon = serve(mix.folder)
    with daemon.loader("mix") as loader:
        before = mixes.digest(loader.sample(Seeds([1], key=0)))
        if crashes:
            daemon.kill()
        mix({"b": 1})
        if crashes:
            daemon.start()
            assert mixes.digest(loader.sample(Seeds([1], key=0))) == before
        daemon.command("reload", check=False)
        assert mixes.digest(loader.sample(Seeds([1], key=0))) == before
        with pytest.raises(ValueError, match="no source `b` at step 0"):
            loader.sample(Seeds([1], source="b"))
        mixes.take_until_weights(loader, {"b": 1})
        assert loader.sample(Seeds([74])).counts == {"b": 1}

        # The old version's graphs are closed by now, or were never opened.
        daemon.restart()
        loader.seek(0)
        assert mixes.digest(loader.sample(Seeds([1], key=0))) == before


def test_a_loader_that_only_asks_takes_new_parts_in_sync(serve, tmp_path):
    daemon = serve(growing.begin(tmp_path, sources=[{"path": "graph", "seeds": False}]))
    with daemon.loader("daily", follow_edits=False, resident_features=True) as loader:
        assert loader.node_numbers("shop", [1000]).tolist() == [9]
        assert loader.sample(Seeds([9])).nodes["feat"][0, 0] == 1000
        growing.add_day(tmp_path, 1)
        support.wait_until(
            lambda: loader.sync() and loader.sample(Seeds([0])) and growing.counts(loader)[0] > 10, "growth"
        )
        ids = [981, 1000, 990, 991]
        batch = loader.sample(Seeds(loader.node_numbers("shop", ids)))
        assert batch.nodes["feat"][:4, 0].tolist() == batch.original_ids()[:4].to_pylist() == ids


@pytest.mark.parametrize("takes_steps", [True, False])
def test_text_keeps_the_runs_codes_through_an_edit_and_a_sigkill(serve, tmp_path, takes_steps):
    for name, kinds in {"old": ["x", "z"], "new": ["z", "a"]}.items():
        support.write_table(tmp_path / name / "nodes.parquet", id=[0, 1], kind=kinds)
        support.write_table(tmp_path / name / "edges.parquet", src=[0], dst=[1])
    keys = {"global_batch_size": 2, "node_columns": ["kind"]}
    support.write_stream(tmp_path / "kinds.yaml", names_weights={"old": 1}, **keys)
    daemon = serve(tmp_path)
    with daemon.loader("kinds", follow_edits=takes_steps) as loader:
        assert loader.sample(Seeds([0, 1])).nodes["kind"].tolist() == [0, 1]
        support.write_stream(tmp_path / "kinds.yaml", names_weights={"new": 1}, **keys)
        daemon.command("reload")
        assert next(loader) if takes_steps else loader.sync()
        for _ in range(2):
            assert loader.sample(Seeds([0, 1])).nodes["kind"].tolist() == [1, 2]
            assert loader.categories("new", "kind") == ["x", "z", "a"]
            daemon.restart()


def test_a_derived_loader_answers_with_its_parents_sources(serve, mix):
    mix({"a": 1})
    daemon = serve(mix.folder)
    with daemon.loader("mix") as train, train.derive(split="val", mode="eval") as val:
        assert val.sample(Seeds([1])).counts == {"a": 1}
        mix({"b": 1})
        daemon.command("reload")
        assert val.sample(Seeds([1])).counts == {"a": 1}
        mixes.take_until_weights(train, {"b": 1})
        assert val.sample(Seeds([1])).counts == {"b": 1}
        assert sum(batch.num_seeds for batch in val) == 15


def test_requests_past_the_limits_are_refused_and_leave_nothing_behind(serve, mix):
    mix({"a": 1})
    daemon = serve(mix.folder, "--shared-memory-limit", "4MiB", "--threads", "4")
    with daemon.loader("mix") as loader:
        loader.sample(Seeds([0] * 100))
        descriptor_count = mixes.descriptor_count(daemon)
        for count, words in [
            (2**24 + 1, "16777216 ids and times"),
            (200_000, "frame size limit"),
            (25_000, "frame size"),
        ]:
            with pytest.raises(graphfeed.LimitError, match=words):
                loader.sample(Seeds(np.broadcast_to(1, count)))

        # Several of the large ones would not fit at once, and the small ones come first.
        sizes = [1, 1, 1, 5000, 1, 1, 5000, 5000, 5000, 5000, 1]
        assert [batch.num_seeds for batch in loader.sample_each(Seeds([1] * size) for size in sizes)] == sizes
        kept = []
        with pytest.raises(graphfeed.LimitError, match=r"keeps \d+ batches"):
            kept.extend(loader.sample_each(Seeds([1] * 5000) for _ in range(20)))
        kept.clear()
        assert loader.sample(Seeds([1] * 5000)).num_seeds == 5000 and next(loader).step == 0
        support.wait_until(lambda: mixes.descriptor_count(daemon) <= descriptor_count, "the files to be closed")
    support.wait_until(lambda: mixes.mapped_slots(daemon) == 0, "the slots to be freed")


def test_values_that_could_change_or_are_missing_are_refused(daemon):
    with mixes.raw_connection(daemon) as connection, connection.makefile() as lines:
        connection.sendall(mixes.hello("single"))
        assert json.loads(next(lines))["type"] == "welcome"
        reader, writer = os.pipe()
        for keys, descriptors, kind, words in [
            ({"count": 1}, [reader], "protocol", "sealed"),
            ({"count": 1}, [], "protocol", "neither"),
            ({"count": 2, "values": [1]}, [], "protocol", "needs 2 values"),
            ({"count": 2**63, "negatives": 2**63, "values": []}, [], "limit", "16777216"),
            ({"count": 0, "negatives": 2**63, "values": []}, [], "limit", "16777216"),
        ]:
            line = json.dumps({"type": "sample", "id": 7} | keys).encode() + b"\n"
            socket.send_fds(connection, [line], descriptors) if descriptors else connection.sendall(line)
            answer = json.loads(next(lines))
            assert (answer["type"], answer["id"], answer["kind"]) == ("sample_error", 7, kind)
            assert words in answer["message"]
        os.close(reader)
        os.close(writer)
