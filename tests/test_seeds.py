"""With no special key, a stream has the seeds that were meant, or is refused with the key that settles it."""

import os

import pytest

import graphfeed
import support
import tables

RING = {"edges.csv": "src,dst\n0,1\n1,2\n2,3\n3,0\n"}
MASKS = {"train_mask": [1, 1, 0, 0], "val_mask": [0, 0, 1, 0], "test_mask": [0, 0, 0, 0]}


def seeds(read_graph, source, **keys):
    batch = read_graph.batch(source, **keys)[0]
    return sorted(set(batch.node_ids[: batch.num_seeds].tolist()))


@pytest.mark.parametrize(
    "nodes",
    [
        {"nodes.parquet": {"id": range(4)} | MASKS},
        {"nodes.parquet": {"id": range(4)} | {name: list(map(bool, mask)) for name, mask in MASKS.items()}},
        {"nodes.csv": "id,Train_Mask,valid_mask\n3,False,False\n2,False,True\n1,True,False\n0,True,False\n"},
        {"nodes.csv": "id,train_mask,val_mask\n0,1.0,\n1,1.0,\n2,,1\n3,,\n"},
    ],
)
def test_masks_are_the_split(read_graph, tmp_path, nodes):
    graph = tables.write(tmp_path, RING | nodes)
    assert seeds(read_graph, graph, mode="train", split=None, global_batch_size=2) == [0, 1]
    assert seeds(read_graph, graph, split="val") == [2]
    assert tables.inspect(graph)["node_types"]["node"]["splits"] == {"none": 1, "train": 2, "val": 1}
    tables.write(graph, {"graph.yaml": "nodes: [{split: false}]"})
    assert seeds(read_graph, graph, split=None) == [0, 1, 2, 3]


def test_masks_hold_edges_out_and_are_no_features(read_graph, tmp_path):
    files = {"edges.parquet": {"src": [0, 1, 2, 3], "dst": [1, 2, 3, 0], "size": [5, 6, 7, 8]} | MASKS}
    graph = tables.write(tmp_path, files | {"graph.yaml": "edges: [{feat: '*'}]"})
    contents = read_graph(graph, edge_columns=["feat"])
    assert (contents.edges, contents.edge_columns) == ([(0, 1), (1, 2)], {"feat": [[5], [6]]})


@pytest.mark.parametrize(
    ("masks", "expected"),
    [
        ({"test_mask": [0, 1, 0, 0]}, "nodes.parquet, row 1: `test_mask` puts a row of the split `train` in another"),
        ({"val_mask": [0, 0, 2, 0]}, "nodes.parquet, row 2: `val_mask` is 2, but a mask holds booleans"),
        ({"val_mask": [[True, False]] * 4}, "`val_mask` holds lists of bool"),
        ({"val_mask": ["no", "no", "yes", "no"]}, "`val_mask` holds text"),
    ],
)
def test_masks_that_are_no_split_are_refused(read_graph, tmp_path, masks, expected):
    graph = tables.write(tmp_path, RING | {"nodes.parquet": {"id": range(4)} | MASKS | masks})
    error = read_graph.error(graph, mode="train", split=None)
    assert expected in error and "`split: false`" in error


@pytest.mark.parametrize("name", ["trainMask", "train_mask_0", "is_train", "mask_test"])
def test_a_column_that_is_nearly_a_mask_is_refused(read_graph, tmp_path, name):
    graph = tables.write(tmp_path, RING | {"nodes.parquet": {"id": range(4), name: MASKS["train_mask"]}})
    error = read_graph.error(graph, mode="train", split=None)
    assert f"`{name.lower()}` looks like a split's mask" in error and "`split: false`" in error


def test_a_split_column_wins_over_masks(read_graph, tmp_path):
    nodes = {"id": range(4), "split": ["val", "val", "val", "train"]} | MASKS
    assert seeds(read_graph, tables.write(tmp_path, RING | {"nodes.parquet": nodes}), split="train") == [3]


@pytest.fixture
def graphs(tmp_path):
    """Rings whose validation nodes are called `val` and `valid`, and one with no split."""
    for name in ("val", "valid"):
        nodes = {"id": range(4), "split": ["train", "train", name, "test"]}
        tables.write(tmp_path / name, RING | {"nodes.parquet": nodes})
    tables.write(tmp_path / "whole", RING)
    return tmp_path


def validate(folder, sources, **keys):
    """What `validate --data` says of a stream."""
    names = [f"s{index}" for index in range(len(sources))]
    keys = {"sources": sources, "names": names, "names_weights": dict.fromkeys(names, 1), "global_batch_size": 1} | keys
    done = support.run("validate", "--data", support.write_stream(folder / "stream.yaml", **keys), check=False)
    return done.stdout if done.returncode == 0 else f"refused: {done.stderr}"


def test_eval_must_name_its_split(graphs):
    said = validate(graphs, ["val"], mode="eval")
    assert "refused" in said and "has the splits `test`, `train`, `val`" in said and "set `split`" in said
    assert "(1 seeds" in validate(graphs, ["val"], mode="eval", split="val")
    assert "(4 seeds" in validate(graphs, ["whole"], mode="eval")


def test_an_eval_source_without_seeds_is_refused(graphs):
    said = validate(graphs, ["val", "valid"], mode="eval", split="val")
    assert "source `s1` has no seeds to evaluate on" in said and "they have `test`, `train`, `valid`" in said


def test_a_graph_without_splits_beside_one_with_them_must_say_all(graphs):
    said = validate(graphs, ["val", "whole"])
    assert "source `s0` has splits but source `s1` has none" in said and "`split: all`" in said
    assert "(4 seeds" in validate(graphs, ["val", {"path": "whole", "split": "all"}])


def test_a_loader_gets_no_seed_of_another_split(graphs, serve):
    assert "refused" not in validate(graphs, ["val", {"path": "valid", "split": "train"}])
    daemon = serve(graphs / "stream.yaml")
    with pytest.raises(graphfeed.StreamError, match='split "test", but source `s1` has its own `split`, "train"'):
        daemon.loader("stream", split="test", mode="eval")
    with pytest.raises(graphfeed.StreamError, match="does not say which to evaluate on"):
        daemon.loader("stream", mode="eval")
    with daemon.loader("stream", split="train", mode="eval") as loader:
        assert [batch.node_ids[0] for batch in loader] == [0, 1, 0, 1]


def test_every_type_with_splits_must_carry_messages(tmp_path):
    description = "edges: [{type: a}, {type: b}]"
    files = {"a.csv": "src,dst,split\n0,1,train\n", "b.csv": "src,dst,split\n1,2,Training\n2,0,test\n"}
    tables.write(tmp_path / "g", files | {"graph.yaml": description})
    said = validate(tmp_path, ["g"])
    assert "the edge type `b`, of which no edge would carry messages" in said and "`test`, `training`" in said
    assert "refused" not in validate(tmp_path, ["g"], fanouts={"a": [5], "b": [0]})
    assert "refused" not in validate(tmp_path, ["g"], message_splits=["train", "training"])
    said = validate(tmp_path, ["g"], message_splits=["train", "training", "tests"])
    assert "`message_splits` has `tests`, which no edge is in" in said


def test_seeds_that_no_edge_leads_to_are_refused(tmp_path):
    edges, typed = {"edges.csv": "src,dst\n0,2\n1,2\n"}, "edges: [{from: user, to: item%s}]"
    tables.write(tmp_path / "typed", edges | {"graph.yaml": typed % ""})
    tables.write(tmp_path / "plain", edges | {"nodes.csv": "id,split\n0,train\n1,train\n2,\n"})
    for source in [{"path": "typed", "type": "user"}, "plain"]:
        said = validate(tmp_path, [source])
        assert "has no seed that can have a neighbour" in said and "`reverse`" in said
        assert "refused" not in validate(tmp_path, [source], fanouts=[0])
    tables.write(tmp_path / "typed", {"graph.yaml": typed % ", reverse: back"})
    assert "refused" not in validate(tmp_path, [{"path": "typed", "type": "user"}])


def test_a_table_rewritten_with_its_size_and_modification_time_is_read_again(read_graph, tmp_path):
    file = tables.write(tmp_path, {"edges.csv": "src,dst\n0,1\n"}) / "edges.csv"
    before = file.stat()
    assert read_graph(tmp_path).edges == [(0, 1)]
    file.write_text("src,dst\n1,0\n")
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert read_graph(tmp_path).edges == [(1, 0)]
