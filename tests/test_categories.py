"""Columns of text, served as codes that hold for a whole run."""

import json
import shutil

import numpy as np
import pyarrow as pa
import pytest

import graphfeed
import seeded
import support
from seeded import refusal, whole_pass, write_stream
from tables import write


def graph(folder, labels):
    nodes = {"id": np.arange(len(labels)), "label": labels}
    return write(folder, {"nodes.parquet": nodes, "edges.csv": "src,dst\n0,0\n"})


def mix(folder, *names, **keys):
    keys = {"names_weights": dict.fromkeys(names, 1), "global_batch_size": 12, "fanouts": [0]} | keys
    return support.write_stream(folder / "mix.yaml", **keys)


def labels_in(loader, batch):
    """By source and node number."""
    values = {name: [*loader.categories(name, "label"), None] for name in batch.sources}
    nodes = zip(batch.node_source.tolist(), batch.node_ids.tolist(), batch.nodes["label"].tolist(), strict=True)
    return {(batch.sources[source], node): values[batch.sources[source]][code] for source, node, code in nodes}


def codes_of(loader, source):
    """By node number, from the first batch that has the source."""
    batch = support.wait_until(lambda: (batch := next(loader)).counts.get(source) and batch, f"source {source}")
    is_own = np.asarray(batch.node_source) == batch.sources.index(source)
    return dict(sorted(zip(batch.node_ids[is_own].tolist(), batch.nodes["label"][is_own].tolist(), strict=True)))


@pytest.mark.parametrize(
    "nodes",
    [
        {"nodes.csv": "id,label\n3,pear\n1,Äpfel\n2,\n0,pear\n4,fig\n"},
        {"nodes/a.pq": {"id": [3, 1], "label": ["pear", "Äpfel"]}, "nodes/b.csv": "id,label\n2,\n0,pear\n4,fig\n"},
        {"nodes.pq": {"id": range(5), "label": pa.array(["pear", "Äpfel", None, "pear", "fig"]).dictionary_encode()}},
        {
            "nodes.csv": "id\n0\n1\n2\n3\n4\n",
            "more.csv": "id,label\n4,fig\n0,pear\n3,pear\n1,Äpfel\n",
            "graph.yaml": "nodes: [{join: [more.csv]}]",
        },
    ],
)
def test_text_is_coded_in_sorted_order_with_null_as_minus_one(nodes, tmp_path):
    write(tmp_path / "graph", nodes | {"edges.csv": "src,dst\n0,1\n"})
    with graphfeed.Loader.from_file(write_stream(tmp_path, {}, mode="eval")) as loader:
        [batch] = loader
        assert (batch.nodes["label"].tolist(), batch.nodes["label"].dtype) == ([1, 2, -1, 1, 0], np.int64)
        assert loader.categories("shop", "label") == ["fig", "pear", "Äpfel"]
        with pytest.raises(graphfeed.StreamError, match="no such column of text as `name`; it gathers `label of node`"):
            loader.categories("shop", "name")


def test_a_relation_has_one_code_in_the_graph_and_in_the_seeds(tmp_path):
    files = {"graph/edges.csv": "src,dst,rel\n0,1,knows\n1,2,owns\n", "task.csv": "src,dst,rel\n0,2,likes\n2,1,owns\n"}
    keys = {"edge_columns": ["rel"], "seed_columns": ["rel"], "label_column": "rel", "negatives": 0, "exclude": False}
    batch = whole_pass(write_stream(write(tmp_path, files), {"seeds": "task.csv"}, task="link", **keys))
    assert batch.edges["rel"].tolist() == [0, 2] and batch.seeds["rel"].tolist() == batch.edge_label.tolist() == [1, 2]


def test_each_type_has_its_own_codes(tmp_path):
    seeded.write_shop(tmp_path / "graph")
    write(tmp_path / "graph", {"user.parquet": {"id": seeded.USERS, "kind": ["new", "old"] * 6}})
    write(tmp_path / "graph", {"item.parquet": {"id": seeded.ITEMS, "kind": ["toy"] * 9}})
    with graphfeed.Loader.from_file(
        write_stream(tmp_path, {"type": "user"}, node_columns=["kind"], mode="eval")
    ) as loader:
        assert set(next(loader).node_types["item"].nodes["kind"]) == {0}
        assert [loader.categories("shop", "kind", name) for name in ("user", "item")] == [["new", "old"], ["toy"]]
        with pytest.raises(graphfeed.StreamError, match="`item`, `user` each have a column `kind`; name the `type`"):
            loader.categories("shop", "kind")


@pytest.mark.parametrize("options", [{}, {"device": "cpu", "resident_features": True}])
@pytest.mark.parametrize(("level", "expected"), [("sample", {0: 1, 1: 2}), ("batch", {0: 0, 1: 1})])
def test_sources_that_share_a_batch_share_the_codes(level, expected, options, tmp_path):
    graph(tmp_path / "a", ["cat", "eel"])
    graph(tmp_path / "b", ["dog", "eel"])
    with graphfeed.Loader.from_file(mix(tmp_path, "a", "b", level=level, global_batch_size=4), **options) as loader:
        assert codes_of(loader, "b") == expected


def test_codes_hold_through_edits_restarts_seeks_derived_loaders_and_resumes(tmp_path, serve):
    for name, labels in {"a": ["dog", "fox"], "b": ["ant", "fox", "eel"], "c": ["bee", "eel"]}.items():
        graph(tmp_path / name, labels)
    mix(tmp_path, "a")
    daemon, in_order = serve(tmp_path), ["dog", "fox", "ant", "eel", "bee"]
    with daemon.loader("mix") as loader, loader.derive(mode="eval") as validation:
        assert codes_of(loader, "a") == {0: 0, 1: 1}
        mix(tmp_path, "a", "b")
        assert codes_of(loader, "b") == {0: 2, 1: 1, 2: 3}
        mix(tmp_path, "c")
        assert codes_of(loader, "c") == {0: 4, 1: 3}
        saved = json.loads(json.dumps(loader.state_dict()))
        for disturb in (lambda: None, daemon.restart):
            disturb()
            assert [batch.nodes["label"].tolist() for batch in validation] == [[4, 3]]
            assert validation.categories("c", "label") == loader.categories("c", "label") == in_order
            assert codes_of(loader, "c") == {0: 4, 1: 3}
        loader.seek(0)
        assert codes_of(loader, "a") == {0: 0, 1: 1} and codes_of(loader, "c") == {0: 4, 1: 3}

    shutil.rmtree(tmp_path / "a")
    with graphfeed.Loader.from_file(tmp_path / "mix.yaml") as loader, loader.derive(mode="eval") as validation:
        assert loader.categories("c", "label") == ["bee", "eel"]
        loader.load_state_dict(saved)
        assert [batch.nodes["label"].tolist() for batch in validation] == [[4, 3]]
        assert loader.categories("c", "label") == in_order and codes_of(loader, "c") == {0: 4, 1: 3}
        loader.seek(0)
        assert codes_of(loader, "c") == {0: 4, 1: 3}


def test_values_that_a_new_part_brings_go_last(tmp_path, serve):
    files = {"graph.yaml": "append: true", "nodes/0.csv": "id,label\n0,fox\n1,dog\n", "edges/0.csv": "src,dst\n0,1\n"}
    write(tmp_path / "a", files)
    mix(tmp_path, "a", follow=True)
    daemon = serve(tmp_path)
    with daemon.loader("mix") as loader:
        assert codes_of(loader, "a") == {0: 1, 1: 0}
        saved = loader.state_dict()
        write(tmp_path / "a", {"nodes/1.csv": "id,label\n2,eel\n3,ant\n4,fox\n5,\n"})
        daemon.command("reload")
        support.wait_until(lambda: codes_of(loader, "a") == {0: 1, 1: 0, 2: 3, 3: 2, 4: 1, 5: -1}, "the new part")
        assert labels_in(loader, next(loader)) == {
            ("a", node): label for node, label in enumerate(["fox", "dog", "eel", "ant", "fox", None])
        }
    with daemon.loader("mix") as loader:
        assert loader.categories("a", "label") == ["ant", "dog", "eel", "fox"]
        loader.load_state_dict(saved)
        assert loader.categories("a", "label") == ["dog", "fox", "ant", "eel"]


def test_values_too_many_for_a_checkpoint_are_served_but_cannot_change(tmp_path, serve):
    many = [f"value {number:06}" for number in range(30_000)]
    graph(tmp_path / "a", many)
    graph(tmp_path / "b", ["another"])
    mix(tmp_path, "a")
    daemon = serve(tmp_path)
    with daemon.loader("mix") as loader:
        batch = next(loader)
        assert batch.nodes["label"].tolist() == batch.node_ids.tolist() and loader.categories("a", "label") == many
        saved = loader.state_dict()
        assert len(json.dumps(saved)) < 2000
        mix(tmp_path, "a", "b")
        assert "their codes cannot be kept" in daemon.command("reload", check=False).stdout
    with daemon.loader("mix") as loader, pytest.raises(graphfeed.CheckpointDataError, match="codes cannot be kept"):
        loader.load_state_dict(saved)


def test_changed_text_is_another_version(tmp_path):
    versions = []
    for labels in (["a", "b"], ["a", "c"], ["b", "a"]):
        graph(tmp_path / "a", labels)
        with graphfeed.Loader.from_file(mix(tmp_path, "a", global_batch_size=1)) as loader:
            versions.append(loader.info["sources"]["a"]["version"])
    assert len(set(versions)) == 3


@pytest.mark.parametrize(
    ("nodes", "expected"),
    [
        ("id,label\n0,1\n1,unknown\n2,0\n", "line 3: `label` is `unknown`, but must be a number"),
        ("id,label\n0,1\n1,?\n2,?\n", "`label` is `?`, but must be a number"),
        ("id,label\n0,True\n1,False\n2,unsure\n", "list it under `categories`"),
        ("id,label\n0,['a']\n1,['b']\n2,[]\n", "list it under `categories`"),
        ("id,label\n0,$5\n1,12%\n2,none at all\n", "If its values are categories, list it under `categories`"),
        (b"id,label\n0,caf\xe9\n1,caf\xe8\n2,x\n", "line 2: it is not UTF-8 text; save the file as UTF-8"),
        (f"id,label\n0,a\n1,b\n2,{'c' * 2000}\n", "line 4: `label` has 2000 bytes of text, over the limit of 1024"),
    ],
)
def test_text_that_may_be_no_category_is_refused_only_where_it_is_gathered(nodes, expected, tmp_path):
    write(tmp_path / "graph", {"nodes.csv": nodes, "edges.csv": "src,dst\n0,1\n"})
    assert expected in refusal(write_stream(tmp_path, {}))
    assert len(whole_pass(write_stream(tmp_path, {}, node_columns=[])).node_ids) == 3


@pytest.mark.parametrize(("cells", "expected"), [(["10", "9", "x"], [0, 1, 2]), (["010", "9", "10"], [0, 2, 1])])
def test_numbers_are_categories_where_graph_yaml_says_so(cells, expected, tmp_path):
    nodes = "id,zip\n" + "".join(f"{node},{cell}\n" for node, cell in enumerate(cells))
    write(
        tmp_path / "graph",
        {"nodes.csv": nodes, "edges.csv": "src,dst\n0,1\n", "graph.yaml": "nodes: [{categories: zip}]"},
    )
    assert whole_pass(write_stream(tmp_path, {}, node_columns=["zip"])).nodes["zip"].tolist() == expected


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ({"label_column": "label", "negatives": 1}, "whose first value would have the negatives' label 0"),
        ({}, "all would be served with the label 1"),
    ],
)
def test_a_link_never_gets_a_label_that_means_the_opposite(keys, expected, tmp_path):
    write(tmp_path / "graph", {"edges.csv": "src,dst,label\n0,1,Yes\n1,2,No\n"})
    assert expected in refusal(write_stream(tmp_path, {}, task="link", **keys))


def test_two_tables_of_one_task_cannot_give_a_label_two_codes(tmp_path):
    write(tmp_path, {"graph/edges.csv": "src,dst\n0,1\n1,0\n", "a.csv": "id,label\n0,cat\n1,dog\n"})
    write(tmp_path, {"b.csv": "id,label\n0,dog\n", "c.csv": "id,label\n1,cat\n"})
    a, b, c = (write_stream(tmp_path, {"seeds": f"{name}.csv"}, name, mode="eval") for name in "abc")
    refused = pytest.raises(graphfeed.StreamError, match="`label` of source `shop` would have other codes")
    with graphfeed.Loader.from_file(a), graphfeed.Loader.from_file(c), refused:
        graphfeed.Loader.from_file(b)
