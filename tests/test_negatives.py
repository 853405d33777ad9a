"""The kinds of negatives: by degree, on either side, filtered, from a column, and as triplets."""

import numpy as np
import pytest

import graphfeed
import seeded
from seeded import pairs, refusal, whole_pass, write_stream
from tables import write

# Node 0 has three edges in and 1 has one. The edge to 2 is held out, and the one from 5 is the latest.
EDGES = "src,dst,split,time\n3,0,train,1\n4,0,train,2\n5,0,train,9\n3,1,train,3\n4,2,test,4\n6,7,seed,5\n"


def stream(folder, negatives, source=None, **keys):
    return write_stream(folder, source or {}, task="link", negatives=negatives, fanouts=[], **keys)


def first_batch(file, **options):
    with graphfeed.Loader.from_file(file, **options) as loader:
        return next(loader)


def shares(nodes):
    return np.bincount(nodes.ravel(), minlength=8) / nodes.size


@pytest.mark.parametrize(
    ("side", "keys", "expected"),
    [
        ("dst", {}, {0: 3 / 4, 1: 1 / 4}),
        ("src", {}, {3: 2 / 4, 4: 1 / 4, 5: 1 / 4}),
        ("dst", {"temporal": True}, {0: 2 / 3, 1: 1 / 3}),
        ("src", {"temporal": {"window": 3}}, {3: 1 / 2, 4: 1 / 2}),
        ("src", {"message_time_range": [3, None]}, {3: 1 / 2, 5: 1 / 2}),
        ("dst", {"temporal": {"window": 0.5}}, dict.fromkeys(range(7), 1 / 7)),
    ],
)
def test_degrees_count_only_the_edges_that_the_seed_could_see(side, keys, expected, tmp_path):
    write(tmp_path / "graph", {"edges.csv": EDGES})
    file = stream(tmp_path, {"count": 10_000, "by": "degree", "side": side}, split="seed", global_batch_size=1, **keys)
    drawn = pairs(first_batch(file))[1:, 0]
    end = ["src", "dst"].index(side)
    assert set(drawn[:, 1 - end]) == {[7, 6][end]} and set(drawn[:, end]) == expected.keys()
    np.testing.assert_allclose(shares(drawn[:, end]), [expected.get(node, 0) for node in range(8)], atol=0.02)


@pytest.mark.parametrize("count", [1, 6])
def test_both_sides_take_turns_and_keep_to_their_types(count, tmp_path):
    seeded.write_shop(tmp_path / "graph")
    batch = first_batch(stream(tmp_path, {"count": count, "side": "both"}, global_batch_size=3000))
    is_replaced = pairs(batch)[1:] != pairs(batch)[0]
    assert (is_replaced.sum(axis=2) == 1).all() and is_replaced[..., 0].mean() == pytest.approx(0.5, abs=0.04)
    assert batch.node_type[batch.edge_label_index].tolist() == [[end] * 3000 * (1 + count) for end in (0, 1)]
    assert "src_index" not in batch.to_pyg()["user"]


FILTERED = "src,dst,split,time\n0,1,train,1\n0,2,seed,2\n0,3,seed,2\n0,4,val,2\n0,5,test,3\n6,0,train,1\n"


@pytest.mark.parametrize(
    ("mode", "negatives", "keys", "expected"),
    [
        ("eval", {}, {}, {0, 6}),
        ("eval", {"filter": False}, {}, {0, 1, 3, 4, 5, 6}),
        ("eval", {}, {"temporal": True}, {0, 1, 5, 6}),
        ("train", {}, {}, {0, 1, 3, 4, 5, 6}),
        ("train", {"filter": True}, {}, {0, 4, 5, 6}),
        ("train", {"filter": True}, {"message_splits": ["train", "test"]}, {0, 4, 6}),
        ("train", {"filter": True}, {"message_splits": ["train", "test"], "message_time_range": [0, 3]}, {0, 4, 5, 6}),
    ],
)
@pytest.mark.parametrize("has_table", [False, True])
def test_the_filter_knows_every_split_in_eval_and_no_held_out_one_in_training(
    mode, negatives, keys, expected, has_table, tmp_path
):
    header, *rows = FILTERED.splitlines()
    in_graph = [row for row in rows if not has_table or "train" in row or "test" in row]
    files = {"edges.csv": "\n".join([header, *in_graph, ""]), "nodes.csv": "id\n" + "\n".join("0123456")}
    write(tmp_path / "graph", files)
    (tmp_path / "task.csv").write_text(FILTERED.replace("0,1,train,1\n", ""))
    source = {"seeds": "task.csv"} if has_table else {}
    keys = {"temporal": False, "split": "seed", "global_batch_size": 2} | keys
    drawn = pairs(first_batch(stream(tmp_path, {"count": 300} | negatives, source, **keys), mode=mode))
    assert set(drawn[1:, drawn[0, :, 1].tolist().index(2), 1]) == expected


def test_an_undirected_pair_is_true_both_ways(tmp_path):
    write(tmp_path / "graph", {"edges.csv": "src,dst\n0,1\n2,0\n3,3\n", "graph.yaml": "edges: [{undirected: true}]"})
    assert set(pairs(whole_pass(stream(tmp_path, 100)))[1:, 0, 1]) == {0, 3}


@pytest.mark.parametrize("by", ["uniform", "degree"])
def test_filtering_ends_where_nearly_every_pair_is_an_edge(by, tmp_path):
    ids = np.arange(3000)
    write(tmp_path / "graph", {"nodes.pq": {"id": ids}, "edges.pq": {"src": ids[:-1] * 0, "dst": ids[:-1]}})
    file = stream(tmp_path, {"count": 3, "by": by}, global_batch_size=20)
    assert set(pairs(first_batch(file, mode="eval"))[1:, :, 1].ravel()) == {2999}

    write(tmp_path / "graph", {"edges.pq": {"src": ids * 0, "dst": ids}})
    with pytest.raises(graphfeed.StreamError, match=r"the seed edge numbered 0 has no negative.*filter: false"):
        first_batch(file, mode="eval")
    both = stream(tmp_path, {"count": 3, "side": "both"}, global_batch_size=20)
    assert (pairs(first_batch(both, mode="eval"))[1:, :, 0] != 0).all()


def test_an_eval_pass_has_the_same_negatives_each_time_on_any_number_of_ranks(tmp_path):
    seeded.write_shop(tmp_path / "graph", purchases=40)
    file = stream(tmp_path, {"count": 4, "by": "degree", "side": "both"}, seed_columns=[], global_batch_size=16)

    def by_row(loader):
        return {row: pairs(batch)[:, at].tolist() for batch in loader for at, row in enumerate(batch.seed_rows)}

    with graphfeed.Loader.from_file(file, mode="eval") as loader:
        expected = by_row(loader)
        assert len(expected) == 40 and by_row(loader) == expected
    found = {}
    for rank in range(3):
        with graphfeed.Loader.from_file(file, mode="eval", rank=rank, world_size=3) as loader:
            found |= by_row(loader)
    assert found == expected


@pytest.mark.parametrize("count", [1, 3])
@pytest.mark.parametrize("triplet", [False, True])
def test_triplets_are_given_as_pyg_gives_them(count, triplet, tmp_path):
    seeded.write_shop(tmp_path / "graph")
    keys = {"task": "link", "temporal": True, "global_batch_size": 5, "fanouts": [2]}
    batch = first_batch(write_stream(tmp_path, {}, negatives={"count": count, "triplet": triplet}, **keys))
    data, drawn = batch.to_pyg(), pairs(batch)
    users, items = data["user"], data["item"]
    assert users.n_id[users.src_index].tolist() == drawn[0, :, 0].tolist()
    assert items.n_id[items.dst_pos_index].tolist() == drawn[0, :, 1].tolist()
    assert items.n_id[items.dst_neg_index].tolist() == drawn[1:, :, 1].T.squeeze().tolist()
    assert users.num_sampled_nodes[0] == (5 if triplet else 5 * (1 + count))


@pytest.mark.parametrize(
    "table",
    [
        {"t.pq": {"src": ["u01", "u02"], "dst": ["i01", "i02"], "hard": [["i03", "i04"], ["i05", "i01"]]}},
        {"t.csv": "src,dst,hard\nu01,i01,\"['i03', 'i04']\"\nu02,i02,\"[i05,i01]\"\n"},
        {"t.csv": "src,dst,hard\nu01,i01,['i03' 'i04']\nu02,i02,['i05' 'i01']\n"},
    ],
)
def test_negatives_come_from_a_column(table, tmp_path):
    seeded.write_shop(write(tmp_path, table) / "graph")
    source = {"seeds": next(iter(table))}
    assert pairs(whole_pass(stream(tmp_path, {"column": "hard"}, source))).tolist() == [
        [[1, 1], [2, 2]],
        [[1, 3], [2, 5]],
        [[1, 4], [2, 1]],
    ]
    assert pairs(whole_pass(stream(tmp_path, {"column": "hard", "count": 1}, source)))[:, 1, 1].tolist() == [2, 5]


def test_a_column_may_have_one_id_a_row_for_either_side_and_none_in_another_split(tmp_path):
    write(tmp_path, {"graph/edges.csv": EDGES, "t.csv": "src,dst,split,other\n3,0,train,\n4,2,val,6\n"})
    file = stream(tmp_path, {"column": "other", "side": "src"}, {"seeds": "t.csv"})
    assert pairs(whole_pass(file, split="val")).tolist() == [[[4, 2]], [[6, 2]]]
    assert f"has a seed with no negatives in {tmp_path}/t.csv, row 0" in refusal(file)


@pytest.mark.parametrize(
    ("cells", "negatives", "expected"),
    [
        (["[1, 2]", "[1, 99]"], {}, "t.csv, line 3: `hard` has `99`, which is not the id of one of the nodes"),
        (["[1, 2]", "[1]"], {}, "t.csv, line 3: `hard` has 1 ids, but another row has 2"),
        (["[1, 2]", "[1, 0]"], {}, "t.csv, line 3: `hard` has the row's own positive"),
        (["[1, 2]"], {"count": 3}, "has 2 negatives for each seed, which is fewer than `count`"),
        (["[1, 2]"], {"column": "soft"}, "`negatives` names the column `soft`, but the columns are"),
        (["[1, 2]"], {"filter": True}, "are served as they stand"),
        (["[1, 2]"], {"triplet": True, "side": "src"}, "`triplet` keeps each `src`"),
    ],
)
def test_faulty_negatives_are_refused(cells, negatives, expected, tmp_path):
    write(tmp_path, {"graph/edges.csv": EDGES, "t.csv": "src,dst,hard\n" + "".join(f'3,0,"{it}"\n' for it in cells)})
    assert expected in refusal(stream(tmp_path, {"column": "hard"} | negatives, {"seeds": "t.csv"}))


def test_a_column_needs_a_seed_table(tmp_path):
    assert "source `shop` has none; give it `seeds`" in refusal(stream(tmp_path, {"column": "hard"}))
