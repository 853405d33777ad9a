"""What a checkpoint may be loaded into, and where it then goes on."""

import json
import shutil

import numpy as np
import pyarrow.parquet as pq
import pytest
import torch.distributed.checkpoint as distributed_checkpoint

import client_support
import graphfeed
import mixes
import support
from mixes import digest, positions, seeds_of, take_until_weights

BEFORE, AFTER = {"a": 1, "b": 1}, {"a": 1, "b": 3}


def state_after(daemon, steps, stream="mix", **options):
    with daemon.loader(stream, **options) as loader:
        loader.seek(steps)
        return loader.state_dict()


def reverse_column(file, name):
    table = pq.read_table(file)
    pq.write_table(table.set_column(table.schema.get_field_index(name), name, table[name][::-1]), file)


@pytest.mark.parametrize(("file", "column"), [("nodes", "feat"), ("nodes", "label"), ("edges", "src")])
def test_changed_data_is_refused_and_otherwise_keeps_its_place(serve, small_graphs, tmp_path, file, column):
    shutil.copytree(small_graphs, tmp_path / "graphs")
    support.write_stream(tmp_path / "mix.yaml", **mixes.keys(tmp_path / "graphs", BEFORE))
    daemon = serve(tmp_path)
    state = state_after(daemon, 3)
    reverse_column(tmp_path / f"graphs/a/{file}.parquet", column)
    with daemon.loader("mix") as loader:
        with pytest.raises(graphfeed.CheckpointDataError, match="source `a` has other data"):
            loader.load_state_dict(state)
        assert loader.state_dict()["step"] == 0
        loader.load_state_dict(state, strict=False)
        assert positions(loader.state_dict()) == {"a": 18, "b": 18}


def test_so_are_other_ids_of_a_type_that_has_no_seeds(serve, tmp_path):
    client_support.write_shop(tmp_path / "shop")
    support.write_stream(
        tmp_path / "mix.yaml", sources=[{"path": "shop", "type": "user"}], names=["shop"], global_batch_size=4
    )
    daemon = serve(tmp_path)
    state = state_after(daemon, 3)
    support.write_table(tmp_path / "shop/item.parquet", id=np.arange(-1, 30), feat=np.zeros((31, 5), np.float32))
    with daemon.loader("mix") as loader, pytest.raises(graphfeed.CheckpointDataError, match="other ids"):
        loader.load_state_dict(state)


def test_a_setting_may_change_only_by_keyword(serve, mix):
    mix(BEFORE)
    daemon = serve(mix.folder)
    state = state_after(daemon, 3)
    mix(BEFORE, fanouts=[1], global_batch_size=4)
    with daemon.loader("mix") as loader, pytest.raises(graphfeed.CheckpointDataError) as refusal:
        loader.load_state_dict(state)
    assert "`fanouts` was [3,2], and is now [1]" in str(refusal.value) and "`global_batch_size`" in str(refusal.value)
    with daemon.loader("mix", fanouts=[1], global_batch_size=4) as loader:
        loader.load_state_dict(state)
        assert positions(next(loader).state) == {"a": 20, "b": 20}


def test_another_mode_and_another_stream_are_refused(serve, mix):
    mix(BEFORE)
    daemon = serve(mix.folder)
    state = state_after(daemon, 3)
    with daemon.loader("mix", mode="eval", split="train") as loader:
        with pytest.raises(graphfeed.CheckpointDataError, match="`mode`"):
            loader.load_state_dict(state)
        loader.load_state_dict(state, strict=False)
        assert len(seeds_of(*loader)) == 75
    mix({"c": 1})
    with daemon.loader("mix") as loader, pytest.raises(graphfeed.CheckpointDataError, match="no source in common"):
        loader.load_state_dict(state)


@pytest.mark.parametrize("steps_per_epoch", [None, 2])
def test_a_checkpoint_from_the_end_of_a_pass_resumes_to_a_whole_one(daemon, steps_per_epoch):
    options = {"mode": "eval", "split": "val", "steps_per_epoch": steps_per_epoch}
    with daemon.loader("mix", **options) as first, daemon.loader("mix", **options) as resumed:
        frames = list(map(digest, first))
        resumed.load_state_dict(first.state_dict())
        assert list(map(digest, resumed)) == frames


def test_version_1_gives_the_same_batches(daemon):
    with daemon.loader("mix") as loader:
        state = [next(loader).state for _ in range(40)][-1]
        frames = [digest(next(loader)) for _ in range(5)]
        lists = state["sources"]
        rows = zip(lists["name"], positions(state).values(), lists["debt"], lists["fingerprint"], strict=True)
        sources = {name: {"position": at, "debt": debt, "fingerprint": seeds} for name, at, debt, seeds in rows}
        loader.load_state_dict({"type": state["type"], "version": 1, "step": 40, "seed": 0, "sources": sources})
        assert loader.state_dict() == state and [digest(next(loader)) for _ in range(5)] == frames


def test_the_settings_are_those_of_the_golden_file(daemon):
    """A key that is renamed, or a value that is spelled anew, would refuse or pass checkpoints that users have."""
    golden = json.loads((support.ROOT / "tests/golden/checkpoint-v2-of-a-stream.json").read_text())
    with daemon.loader("typed_link") as loader:
        loader.load_state_dict(golden)
        assert json.loads(golden["settings"]).items() <= json.loads(loader.state_dict()["settings"]).items()
        assert loader.state_dict()["sources"] == golden["sources"] == state_after(daemon, 3, "typed_link")["sources"]


@pytest.mark.filterwarnings("ignore:torch.distributed is", "ignore:Detected an existing", "ignore::FutureWarning")
def test_torchs_distributed_checkpoint_loads_after_a_source_was_added(serve, mix, tmp_path):
    mix(BEFORE)
    daemon = serve(mix.folder)
    with daemon.loader("mix") as loader:
        loader.seek(7)
        distributed_checkpoint.save({"loader": loader}, checkpoint_id=tmp_path / "saved")
    mix({"c": 1, "b": 1, "a": 1})
    with daemon.loader("mix") as loader:
        distributed_checkpoint.load({"loader": loader}, checkpoint_id=tmp_path / "saved")
        assert (batch := next(loader)).step == 7 and positions(batch.state) == {"c": 4, "b": 46, "a": 46}


def test_a_seek_after_a_resume_counts_from_the_checkpoint(serve, mix):
    mix(BEFORE)
    daemon = serve(mix.folder)
    with daemon.loader("mix") as loader:
        loader.seek(20)
        mix(AFTER)
        daemon.command("reload")
        state = take_until_weights(loader, AFTER).state
        frames = [digest(next(loader)) for _ in range(10)]
    with daemon.loader("mix") as loader:
        loader.load_state_dict(state)
        for skipped in (7, 0, 3):
            loader.seek(state["step"] + skipped)
            assert digest(next(loader)) == frames[skipped]
            daemon.restart()
        with pytest.raises(graphfeed.RunError, match="load an earlier checkpoint"):
            loader.seek(5)
        assert digest(next(loader)) == frames[4]
        loader.seek(0)
        assert positions(next(loader).state) == {"a": 3, "b": 9}


def test_it_goes_back_past_a_checkpoint_that_the_run_would_have_reached(daemon):
    with daemon.loader("mix") as loader:
        frames = [digest(next(loader)) for _ in range(10)]
        loader.load_state_dict(loader.state_dict())
        loader.seek(4)
        assert digest(next(loader)) == frames[4]


def test_a_pass_that_had_ended_is_followed_by_a_whole_one_of_the_new_sources(serve, mix):
    mix(BEFORE)
    daemon = serve(mix.folder)
    with daemon.loader("mix", mode="eval", split="val") as loader:
        state = list(loader)[-1].state
    mix({"a": 1, "b": 1, "c": 1})
    with daemon.loader("mix", mode="eval", split="val") as loader:
        loader.load_state_dict(state)
        assert len(seeds_of(*loader)) == 10 + 15 + 20
