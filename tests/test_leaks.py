"""With no special key, no held-out edge gets into a batch, and none is hidden that a model should see."""

import json

import numpy as np
import pytest

import tables

LINKS = {"task": "link", "negatives": 0, "split": "train", "fanouts": [-1, -1]}
BUYS, BOUGHT_BY = ("user", "buys", "item"), ("item", "bought_by", "user")


def purchases(count=600):
    """Distinct pairs, of which a fifth are `test`."""
    random = np.random.default_rng(0)
    pairs = random.choice(50 * 40, count, replace=False)
    split = random.permutation(np.resize(["train"] * 4 + ["test"], count))
    return {"src": pairs // 40, "dst": pairs % 40, "split": split, "time": random.permutation(count)}


def backwards(edges, *columns, rows=slice(None)):
    return {"src": edges["dst"][rows], "dst": edges["src"][rows]} | {name: edges[name][rows] for name in columns}


def shop(folder, buys, other, other_type=BOUGHT_BY, buys_keys=None, **other_keys):
    """A graph of `buys` and one other edge type. Returns a source whose seeds are purchases."""
    entries = [dict(zip(("from", "type", "to"), triple, strict=True)) for triple in (BUYS, other_type)]
    description = {"edges": [entries[0] | (buys_keys or {}), entries[1] | other_keys]}
    nodes = {"user.parquet": {"id": np.arange(50)}, "item.parquet": {"id": np.arange(40)}}
    files = {"buys.parquet": buys, f"{other_type[1]}.parquet": other, "graph.yaml": json.dumps(description)}
    return {"path": tables.write(folder, nodes | files), "type": "buys"}


def edge_counts(read_graph, source, **keys):
    batch = read_graph.batch(source, node_types=(), **LINKS | keys)[0]
    return {name: edges.edge_index.shape[1] for (_, name, _), edges in batch.edge_types.items()}


@pytest.mark.parametrize(
    "rows",
    [slice(None), slice(None, None, -1), slice(200, None), np.r_[:600, :20]],
    ids=["in order", "in another order", "a third missing", "a few twice"],
)
def test_a_reverse_type_without_the_split_is_refused(read_graph, tmp_path, rows):
    buys = purchases()
    error = read_graph.error(shop(tmp_path, buys, backwards(buys, rows=rows)), **LINKS)
    assert "the `bought_by` edges are the `buys` edges backwards, but have no `split`" in error
    assert "`test`" in error and "`reverse`" in error and "`split: false`" in error


def test_a_reverse_type_with_the_edges_that_were_filtered_out_is_refused(read_graph, tmp_path):
    buys = purchases()
    source = shop(tmp_path, {name: values[:450] for name, values in buys.items()}, backwards(buys))
    assert "the `bought_by` edges are the `buys` edges backwards" in read_graph.error(source, **LINKS)


def test_a_reverse_type_with_rounded_times_is_refused(read_graph, tmp_path):
    buys = purchases()
    source = shop(tmp_path, buys, backwards(buys, "split") | {"time": buys["time"] // 10 * 10.0})
    error = read_graph.error(source, **LINKS, temporal=True)
    assert "differ in their `time`" in error and "`reverse`" in error


def test_a_directed_type_is_still_hidden_in_its_reverse(read_graph, tmp_path):
    buys = purchases()
    source = shop(tmp_path, buys, backwards(buys, "split"), buys_keys={"directed": True})
    assert edge_counts(read_graph, source) == {"buys": 0, "bought_by": 0}


def test_each_of_two_relations_has_its_own_reverse_table(read_graph, tmp_path):
    views = {end: purchases()[end] for end in ("src", "dst")}
    buys = {end: nodes[:400] for end, nodes in views.items()}
    files = {"buys": buys, "bought_by": backwards(buys), "views": views, "viewed_by": backwards(views)}
    ends = [{"from": "user", "to": "item"}, {"from": "item", "to": "user"}] * 2
    description = {"edges": [{"type": name} | own for name, own in zip(files, ends, strict=True)]}
    tables.write(tmp_path, {f"{name}.parquet": table for name, table in files.items()})
    source = {"path": tables.write(tmp_path, {"graph.yaml": json.dumps(description)}), "type": "buys"}
    assert edge_counts(read_graph, source, split="all") == {"buys": 0, "bought_by": 0, "views": 600, "viewed_by": 600}


def test_two_relations_that_are_listed_both_ways_are_not_each_others_reverse(read_graph, tmp_path):
    both_ways = "src,dst\n0,1\n1,0\n1,2\n2,1\n"
    files = {"knows.csv": both_ways, "calls.csv": both_ways, "graph.yaml": "edges: [{type: knows}, {type: calls}]"}
    source = {"path": tables.write(tmp_path, files), "type": "knows"}
    assert edge_counts(read_graph, source, split="all") == {"knows": 0, "calls": 4}


def test_pairs_that_are_labelled_as_no_link_are_not_served_as_positives(read_graph, tmp_path):
    graph = tables.write(tmp_path, {"edges.csv": "src,dst,label\n0,1,1\n1,2,0\n"})
    assert "write `label_column: label`" in read_graph.error(graph, task="link")
    assert "needs `negatives`" in read_graph.error(graph, task="link", label_column="label")
    assert read_graph.batch(graph, task="link", label_column="label", negatives=0)[0].edge_label.tolist() == [1, 0]
    tables.write(graph, {"graph.yaml": "edges: [{label: false}]"})
    assert read_graph.batch(graph, task="link", negatives=0)[0].edge_label.tolist() == [1, 1]


def test_a_tiny_test_split_in_a_reverse_type_is_found(read_graph, tmp_path):
    pairs = np.arange(50 * 40)
    buys = {"src": pairs // 40, "dst": pairs % 40, "split": np.where(pairs == 1234, "test", "train")}
    assert "have no `split`" in read_graph.error(shop(tmp_path, buys, backwards(buys)), **LINKS)


def test_a_reverse_type_that_was_split_on_its_own_is_refused(read_graph, tmp_path):
    buys = purchases()
    other = backwards(buys) | {"split": np.roll(buys["split"], 1)}
    error = read_graph.error(shop(tmp_path / "a", buys, other), **LINKS)
    assert "differ in their `split`" in error and "`reverse`" in error and "`directed: true`" in error
    assert edge_counts(read_graph, shop(tmp_path / "b", buys, other, directed=True)) == {"buys": 0, "bought_by": 480}


def test_a_reverse_type_without_times_is_refused_where_times_count(read_graph, tmp_path):
    buys = purchases()
    source = shop(tmp_path / "a", buys, backwards(buys, "split"))
    for keys in [{"temporal": True}, {"sampler": "recent"}]:
        error = read_graph.error(source, **LINKS | keys)
        assert "have no `time`" in error and "`reverse`" in error and "`time: false`" in error
    assert edge_counts(read_graph, source, split="test") == {"buys": 480, "bought_by": 480}
    source = shop(tmp_path / "b", buys, backwards(buys, "split"), time=False)
    assert edge_counts(read_graph, source, temporal=True, global_batch_size=1)["bought_by"] > 0


@pytest.mark.parametrize("form", ["no splits", "the same splits", "only the training edges"])
def test_a_sound_reverse_type_is_served_and_hides_the_positives_too(read_graph, tmp_path, form):
    buys = purchases()
    other = {
        "no splits": backwards(buys),
        "the same splits": backwards(buys, "split"),
        "only the training edges": backwards(buys, rows=buys["split"] == "train"),
    }[form]
    if form == "no splits":
        del buys["split"]
    source, split = shop(tmp_path, buys, other), "train" if "split" in buys else "all"
    assert edge_counts(read_graph, source, split=split) == {"buys": 0, "bought_by": 0}
    assert edge_counts(read_graph, source, split=split, exclude=False)["bought_by"] >= 480


def test_a_type_that_says_it_has_no_split_is_a_relation_of_its_own(read_graph, tmp_path):
    buys = purchases()
    assert edge_counts(read_graph, shop(tmp_path, buys, backwards(buys), split=False)) == {"buys": 0, "bought_by": 600}


def test_a_relation_that_is_only_implied_is_no_reverse_type(read_graph, tmp_path):
    buys = purchases()
    returned = backwards(buys, rows=slice(200))
    source = shop(tmp_path, buys, returned, ("item", "returned_by", "user"))
    assert edge_counts(read_graph, source) == {"buys": 0, "returned_by": 200}


def test_a_type_that_is_named_as_a_reverse_is_one_with_any_share_of_the_edges(read_graph, tmp_path):
    buys, rev_buys = purchases(), ("item", "rev_buys", "user")
    source = shop(tmp_path / "any", buys, backwards(buys, rows=slice(200)), rev_buys)
    assert "have no `split`" in read_graph.error(source, **LINKS)
    source = shop(tmp_path / "training", buys, backwards(buys, "split", rows=slice(200)), rev_buys)
    assert edge_counts(read_graph, source) == {"buys": 0, "rev_buys": 0}


def test_exclude_leaves_other_relations_between_the_pair_unless_it_is_all(read_graph, tmp_path):
    buys = purchases()
    views = {"src": buys["src"], "dst": buys["dst"]}
    source = shop(tmp_path, buys, views, ("user", "views", "item"), {"reverse": "bought_by"}, reverse="viewed_by")
    assert edge_counts(read_graph, source) == {"buys": 0, "bought_by": 0, "views": 600, "viewed_by": 600}
    assert edge_counts(read_graph, source | {"type": "bought_by"})["buys"] == 0
    assert edge_counts(read_graph, source, exclude="all") == {"buys": 0, "bought_by": 0, "views": 120, "viewed_by": 120}


def test_exclude_leaves_a_pair_its_history(read_graph, tmp_path):
    edges = "src,dst,time,split\n0,1,10,train\n0,1,20,train\n0,1,30,test\n2,1,15,train\n"
    source = {"path": tables.write(tmp_path, {"edges.csv": edges}), "time_range": [30, None]}

    def times_seen(**keys):
        keys = LINKS | {"split": "test", "fanouts": [-1], "edge_columns": ["time"]} | keys
        return sorted(read_graph.batch(source, **keys)[0].edges["time"].tolist())

    assert times_seen(temporal=True, message_splits=["train", "test"]) == [10, 15, 20]
    assert times_seen(temporal=False) == [10, 15, 20]
    assert times_seen(temporal=False, message_splits=["train", "test"]) == [15]
    assert times_seen(temporal=True, exclude="all") == [15]


def ring(folder, splits, keys="", times=None):
    """Twenty links, each as two rows. `splits` has those of the first rows, and the rest are `train`."""
    one = np.arange(20)
    edges = {"src": np.c_[one, (one + 1) % 20].ravel(), "dst": np.c_[(one + 1) % 20, one].ravel()}
    edges["split"] = splits + ["train"] * (40 - len(splits))
    edges |= {} if times is None else {"time": times}
    return tables.write(folder, {"edges.parquet": edges, "graph.yaml": f"edges: [{{{keys}}}]"})


@pytest.mark.parametrize("keys", ["", "undirected: true"])
def test_a_link_whose_rows_lie_in_two_splits_is_refused(read_graph, tmp_path, keys):
    graph = ring(tmp_path, ["test", "test", "train", "val"], keys)
    error = read_graph.error(graph, **LINKS)
    assert "numbered 2 and 3 join the same two nodes and lie in the splits `train` and `val`" in error
    assert "List each link once" in error and "undirected" in error and "`directed: true`" in error
    assert "numbered 2 and 3" in tables.inspect(graph)["edge_types"]["edge"]["problems"]["split"]


def test_rows_both_ways_are_served_if_split_by_link_or_directed(read_graph, tmp_path):
    assert len(read_graph(ring(tmp_path / "by-link", ["test", "test", "val", "val", "test", "none"])).edges) == 34
    assert len(read_graph(ring(tmp_path / "directed", ["test"], "directed: true")).edges) == 39


def test_only_a_temporal_stream_tells_a_links_rows_apart_by_time(read_graph, tmp_path):
    graph = ring(tmp_path / "later", ["test"], times=np.arange(40)[::-1].copy())
    assert "numbered 0 and 1" in read_graph.error(graph, **LINKS)
    assert read_graph.batch(graph, **LINKS | {"split": "test", "temporal": True})[0].seed_time.tolist() == [39]
    graph = ring(tmp_path / "at-once", ["test"], times=np.arange(40) // 2)
    assert "numbered 0 and 1" in read_graph.error(graph, **LINKS, temporal=True)


def test_a_negative_is_never_its_own_positive(read_graph, tmp_path):
    graph = tables.write(tmp_path / "three", {"edges.csv": "src,dst\n0,1\n1,2\n2,0\n"})
    batch = read_graph.batch(graph, task="link", negatives=200)[0]
    destinations = batch.node_ids[batch.edge_label_index[1]].reshape(-1, 3)
    assert [set(column) for column in destinations[1:].T.tolist()] == [{0, 2}, {0, 1}, {1, 2}]
    lone = tables.write(tmp_path / "one", {"edges.csv": "src,dst\n0,0\n"})
    assert "has only one node; write `negatives: 0`" in read_graph.error(lone, task="link")
