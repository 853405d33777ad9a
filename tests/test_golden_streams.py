"""Stored folders, checkpoints and frames of whole graphs, padding, int8, growth, seed tables and text."""

import json

import pytest
import torch

import graphfeed
import support

GOLDEN = support.ROOT / "tests" / "golden"


@pytest.mark.parametrize("name", ["graphs", "tasks"])
def test_a_stored_checkpoint_goes_on_with_the_stored_frame(name):
    stored = graphfeed.Batch.decode((GOLDEN / f"frame-v1-{name}.bin").read_bytes())
    with graphfeed.Loader.from_file(GOLDEN / "streams-v1" / f"{name}.yaml", rank=1, world_size=2) as loader:
        loader.load_state_dict(json.loads((GOLDEN / f"checkpoint-v2-{name}.json").read_text()))
        batch = next(loader)
    assert batch.step == 2 and batch.state["sources"] == stored.state["sources"]
    found, wanted = batch.to_pyg(), stored.to_pyg()
    assert wanted.num_edges > 0 and all(torch.as_tensor(found[key]).equal(torch.as_tensor(it)) for key, it in wanted)
