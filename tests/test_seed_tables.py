"""Sources whose seeds are the rows of a table."""

import datetime
import shutil

import numpy as np
import pytest

import graphfeed
import growing
import seeded
import support
from seeded import refusal, whole_pass, write_stream
from tables import write

TASK = "id,time,label,split,stake\nu03,5,1,train,0.5\nu03,9,0,train,1.5\nu07,9,1,val,2.5\nu01,14,0,train,3.5\n"
CHURN = {"type": "user", "seeds": "task.csv"}


@pytest.fixture
def shop(tmp_path):
    """The purchases. The graph and `task.csv` are in `tmp_path`."""
    (tmp_path / "task.csv").write_text(TASK)
    return seeded.write_shop(tmp_path / "graph")


def rows_of(loader, steps):
    return [next(loader).seed_rows.tolist() for _ in range(steps)]


def test_each_row_is_a_seed_with_its_own_time_and_label(shop, tmp_path):
    batch = whole_pass(write_stream(tmp_path, CHURN, temporal=True, edge_ids=True), split="train")
    assert batch.seed_rows.tolist() == [0, 1, 3] and batch.seed_time.tolist() == [5, 9, 14]
    assert {name: values.tolist() for name, values in batch.seeds.items()} == {"label": [1, 0, 0]}
    assert batch.node_ids[:3].tolist() == [3, 3, 1]
    edges = batch.edge_types["item", "bought_by", "user"]
    for seed, (user, time) in enumerate([(3, 5), (3, 9), (1, 14)]):
        expected = np.flatnonzero((shop["src"] == user) & (shop["time"] < time))
        assert sorted(edges.edge_ids[edges.edge_index[1] == seed]) == expected.tolist()

    users = batch.to_pyg()["user"]
    assert (users.input_id.tolist(), users.y.tolist(), users.node_y.tolist()) == ([0, 1, 3], [1, 0, 0], [103, 103, 101])


@pytest.mark.parametrize(
    ("source", "split", "expected"),
    [
        ({}, "val", [2]),
        ({"time_range": [9, 14]}, "all", [1, 2]),
        ({"seeds": {"files": {"train": "a.txt", "val": "b.txt"}, "header": False, "id": 1, "time": 0}}, "val", [2]),
        ({"seeds": {"files": "loose.csv", "dangling": "drop"}}, "all", [0, 3]),
    ],
)
def test_rows_are_chosen_as_a_graphs_are(source, split, expected, shop, tmp_path):
    write(tmp_path, {"a.txt": "1 u01\n2 u02\n", "b.txt": "3 u03\n", "loose.csv": "id,time\nu01,1\nx,2\n,3\nu02,4\n"})
    assert whole_pass(write_stream(tmp_path, CHURN | source, temporal=True), split=split).seed_rows.tolist() == expected


def test_a_merged_batch_keeps_repeated_nodes_and_the_columns_that_are_named(shop, tmp_path):
    batch = whole_pass(write_stream(tmp_path, CHURN, temporal=False, seed_columns=["stake", "time"]), split="all")
    assert batch.node_ids[:4].tolist() == [3, 3, 7, 1] and list(batch.seeds) == ["stake", "time"]
    assert batch.to_pyg()["user"].stake.tolist() == [0.5, 1.5, 2.5, 3.5]


def test_seed_columns_serve_a_graphs_own_seed_edges(shop, tmp_path):
    batch = whole_pass(write_stream(tmp_path, {}, task="link", negatives=0, seed_columns=["time"]))
    assert batch.seed_rows.tolist() == list(range(150)) and batch.seeds["time"].tolist() == shop["time"].tolist()


@pytest.mark.parametrize(
    ("table", "keys", "expected"),
    [
        ("id,time\nu01,1\nu99,2\n", {}, "task.csv, line 3: `id` has `u99`, which is not the id of one of the `user`"),
        ("id,time\nu01,1\n,2\n", {}, "task.csv, line 3: `id` is null"),
        ("id,time\nu01,1\nu02,\n", {}, "task.csv, line 3: `time` is null"),
        ("id,day\nu01,2024-01-31\n", {}, "have no `time`; name `day` as their `time` in `seeds`"),
        ("id,time\nu01,2024-01-31\n", {}, "have times in datetime64[ns], but their graph in int64"),
        ("id,time\nu01,1.5\n", {}, "have times in float64, but their graph in int64"),
        (
            "user,time\nu01,1\n",
            {},
            "there is no column `id`; the columns are `user`, `time`. Set `id` under the source",
        ),
        (
            "id,time\nu01,1\n",
            {"temporal": None},
            "has `seeds` with times, and its graph has times too; write `temporal",
        ),
        ("id,time\nu01,1\n", {"seed_columns": ["stake"]}, "task.csv: the seeds have no column `stake`"),
        (None, {}, "`files` has `task.csv`, which matches no file"),
    ],
)
def test_a_faulty_table_is_refused_by_file_and_row(table, keys, expected, shop, tmp_path):
    (tmp_path / "task.csv").write_text(table) if table else (tmp_path / "task.csv").unlink()
    assert expected in refusal(write_stream(tmp_path, CHURN, **{"temporal": True} | keys))


def test_listed_pairs_are_seeds_and_only_real_edges_carry_messages(shared_data, tmp_path):
    case = shared_data.parent / "cases" / "listed-negatives"
    assert "`negatives`" in refusal(case / "stream.yaml") and "`seeds`" in refusal(case / "stream.yaml")

    header, *rows = (case / "graph/edges.csv").read_text().splitlines()
    edges = "\n".join([header, *(row for row in rows if row.endswith("1")), ""])
    write(tmp_path / "graph", {"edges.csv": edges, "nodes.csv": "id\n0\n1\n2\n3\n"})
    keys = {"task": "link", "label_column": "label", "negatives": 0, "exclude": False}
    batch = whole_pass(write_stream(tmp_path, {"seeds": str(case / "graph/edges.csv")}, **keys))
    assert seeded.pairs(batch).tolist() == [[[0, 1], [1, 2], [0, 2], [3, 1]]]
    assert batch.edge_label.tolist() == [1, 1, 0, 0]
    assert batch.node_ids[batch.edge_index].T.tolist() == [[0, 1], [1, 2]]


@pytest.mark.parametrize("temporal", [False, True])
def test_a_listed_pair_that_is_an_edge_is_hidden_from_itself(temporal, tmp_path):
    graph = {"likes.csv": "src,dst\n0,1\n2,1\n", "calls.csv": "src,dst,time\n0,1,1\n"}
    graph["graph.yaml"] = "edges: [{type: likes}, {type: calls}]"
    write(tmp_path, {f"graph/{name}": text for name, text in graph.items()} | {"task.csv": "src,dst,time\n0,1,5\n"})
    file = write_stream(
        tmp_path, {"type": "likes", "seeds": "task.csv"}, task="link", negatives=0, temporal=temporal, edge_ids=True
    )
    assert [edges.edge_ids.tolist() for edges in whole_pass(file).edge_types.values()] == [[1], [0]]


def test_a_table_mixes_with_a_graphs_own_seeds_on_any_number_of_ranks(shop, tmp_path):
    sources = [{"path": "graph"} | CHURN, {"path": "graph", "type": "user", "split": "all"}]
    keys = {"names": ["task", "all"], "names_weights": {"task": 1, "all": 1}, "global_batch_size": 6, "temporal": False}
    file = support.write_stream(tmp_path / "s.yaml", sources=sources, fanouts=[2], **keys)
    seen = []
    for rank in range(3):
        with graphfeed.Loader.from_file(file, rank=rank, world_size=3) as loader:
            batch = next(loader)
            seen += zip(
                batch.node_source.tolist(), batch.seed_rows.tolist(), batch.seeds["label"].tolist(), strict=False
            )
    assert sorted(seen)[:3] == [(0, 0, 1), (0, 1, 0), (0, 3, 0)]
    assert len(seen) == 6 and all(label == row + 100 for _, row, label in sorted(seen)[3:])


def test_another_table_compiles_no_graph_and_a_run_keeps_its_own(shop, tmp_path, serve):
    write_stream(tmp_path, CHURN, temporal=True, global_batch_size=3)
    daemon = serve(tmp_path)
    with daemon.loader("s") as loader:
        version = loader.info["sources"]["shop"]["version"]
        first, saved = rows_of(loader, 2), loader.state_dict()
        (tmp_path / "task.csv").write_text(TASK + "u05,3,1,train,0\n")
        daemon.restart()
        assert {row for rows in rows_of(loader, 40) for row in rows} == {0, 1, 3}
        with loader.derive(split="val", mode="eval") as validation:
            assert validation.info["sources"]["shop"]["version"] == version and rows_of(validation, 1) == [[2]]

        (tmp_path / "next.csv").write_text(TASK.replace("u03", "u04"))
        write_stream(tmp_path, CHURN | {"seeds": "next.csv"}, temporal=True, global_batch_size=3)
        support.wait_until(lambda: 4 in next(loader).node_ids[:3], "the other table")
        loader.seek(0)
        assert rows_of(loader, 2) == first and 3 in next(loader).node_ids[:3]

    write_stream(tmp_path, CHURN, temporal=True, global_batch_size=3)
    with daemon.loader("s") as loader:
        assert loader.info["sources"]["shop"]["seeds"] == 4
        with pytest.raises(graphfeed.CheckpointDataError, match="source `shop` has other seeds"):
            loader.load_state_dict(saved)
    (tmp_path / "task.csv").write_text(TASK)
    done = support.run("compile", tmp_path / "s.yaml", "--cache-dir", daemon.cache_dir)
    assert "already in the cache" in done.stdout.splitlines()[0] and "task.csv: 4 rows of seeds" in done.stdout
    with daemon.loader("s") as loader:
        loader.load_state_dict(saved)


def test_a_run_goes_on_with_its_table_after_the_cache_is_lost(shop, tmp_path, serve):
    write_stream(tmp_path, CHURN, temporal=True, global_batch_size=2)
    daemon = serve(tmp_path)
    with daemon.loader("s") as loader:
        expected = rows_of(loader, 60)
        loader.seek(0)
        daemon.kill()
        shutil.rmtree(daemon.cache_dir)
        daemon.start()
        assert rows_of(loader, 60) == expected


def test_a_table_grows_beside_its_graph(tmp_path, serve):
    def add_rows(day):
        support.write_table(tmp_path / "draft", id=growing.ids_of(day)[:4], label=np.full(4, day))
        (tmp_path / "draft").rename(tmp_path / f"task/{day}.parquet")

    (tmp_path / "task").mkdir()
    growing.begin(tmp_path, sources=[{"path": "graph", "seeds": "task"}])
    add_rows(0)
    daemon = serve(tmp_path)
    with daemon.loader("daily") as loader:
        next(loader)
        saved = loader.state_dict()
        growing.add_day(tmp_path, 1)
        daemon.command("reload")
        assert growing.take_until_day(loader, 1).seeds["label"].tolist() == [0] * 4
        add_rows(1)
        daemon.command("reload")
        batch = support.wait_until(lambda: (batch := next(loader)).seeds["label"].any() and batch, "the new rows")
        expected = np.append(growing.ids_of(0)[:4], growing.ids_of(1)[:4])[batch.seed_rows]
        assert batch.nodes["feat"][:4, 0].tolist() == expected.tolist()

        steps = loader.state_dict()["step"]
        loader.seek(0)
        frames = [bytes(next(loader).frame) for _ in range(steps)]
        daemon.kill()
        shutil.rmtree(daemon.cache_dir)
        daemon.start()
        loader.seek(0)
        assert [bytes(next(loader).frame) for _ in range(steps)] == frames
    with daemon.loader("daily") as loader:
        loader.load_state_dict(saved)
        assert {row for rows in rows_of(loader, 2) for row in rows} == set(range(8))


def test_dates_of_any_unit_are_compared_with_the_graphs(tmp_path):
    write(
        tmp_path / "graph", {"edges.csv": "src,dst,time\n1,0,2024-01-01 10:00\n2,0,2024-03-01\n3,0,2024-04-01 09:00\n"}
    )
    support.write_table(tmp_path / "task.parquet", id=[0], time=[datetime.date(2024, 4, 1)])
    for temporal, expected in [(True, [0, 1, 2]), ({"window": "31d"}, [0, 2]), ({"window": "743h"}, [0])]:
        file = write_stream(tmp_path, {"seeds": "task.parquet"}, temporal=temporal)
        assert whole_pass(file).node_ids.tolist() == expected


@pytest.mark.parametrize("store", ["hdfs", "s3"])
def test_a_table_may_be_wherever_a_graph_may(store, shop, tmp_path, request):
    server = request.getfixturevalue(store)
    write(tmp_path / "parts", {"split=train/0.csv": "id,time\nu02,7\n", "split=val/0.csv": "id,time\nu04,8\n"})
    url = f"{server.new_folder()}/task"
    server.put(tmp_path / "parts", url)
    write_stream(tmp_path, CHURN | {"seeds": url}, temporal=True, split="val", mode="eval")
    env = server.variables if store == "s3" else {"HADOOP_CONF_DIR": server.conf_dir}
    with support.Daemon(tmp_path, env=env) as daemon, daemon.loader("s") as loader:
        [batch] = loader
    assert (batch.seed_rows.tolist(), batch.node_ids[0], batch.seed_time.tolist()) == ([1], 4, [8])


@pytest.mark.parametrize(
    "keys", [{"temporal": True}, {"temporal": {"inclusive": True}}, {"message_time_range": [0, 2005]}]
)
def test_a_listed_pair_is_hidden_whatever_time_its_edge_takes(keys, tmp_path):
    graph = {"nodes.csv": "id,time\n0,2000\n1,2001\n2,2010\n", "edges.csv": "src,dst\n2,0\n2,1\n"}
    write(tmp_path / "graph", graph | {"graph.yaml": "edges: [{reverse: cited_by}]"})
    (tmp_path / "task.csv").write_text("src,dst,time\n2,0,2010\n")
    file = write_stream(tmp_path, {"seeds": "task.csv"}, task="link", negatives=0, edge_ids=True, **keys)
    assert whole_pass(file).edge_ids.tolist() == [1]


@pytest.mark.parametrize(
    ("rows", "keys", "is_refused"),
    [
        ("1,2,test,1", {}, True),
        ("1,2,test,1\n2,0,test,0", {"label_column": "label"}, True),
        ("1,2,test,1", {"message_splits": ["train", "test"]}, False),
        ("1,2,test,1\n2,0,test,1", {}, False),
        ("1,2,test,1\n0,1,test,0", {"label_column": "label"}, False),
    ],
)
def test_held_out_pairs_that_would_carry_messages_are_refused(rows, keys, is_refused, tmp_path):
    write(
        tmp_path, {"graph/edges.csv": "src,dst\n0,1\n1,2\n", "task.csv": f"src,dst,split,label\n0,1,train,1\n{rows}\n"}
    )
    file = write_stream(tmp_path, {"seeds": "task.csv"}, task="link", negatives=0, **keys)
    done = support.run("validate", "--data", file, check=False)
    assert (done.returncode, "add `test` to `message_splits`" in done.stderr) == (is_refused, is_refused)


def test_a_run_is_told_of_a_part_that_would_move_its_rows(tmp_path, serve):
    growing.begin(tmp_path, sources=[{"path": "graph", "seeds": "task"}], global_batch_size=1)
    write(tmp_path, {"task/split=train/0.csv": "id\n1000\n", "task/split=val/0.csv": "id\n999\n"})
    daemon = serve(tmp_path)
    with daemon.loader("daily") as loader:
        write(tmp_path, {"task/split=train/1.csv": "id\n998\n"})
        daemon.command("reload", check=False)
        with pytest.warns(UserWarning, match="new parts are not taken.*add parts only at the end of a seed table"):
            assert rows_of(loader, 60) == [[0]] * 60
