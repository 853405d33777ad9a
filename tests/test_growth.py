"""Graphs with `append`, and runs that `follow` them."""

import itertools
import json
import random
import re
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import graphfeed
import growing
import mixes
import support
from growing import add_day, begin, counts, take_until_day
from tables import compile_error, inspect, write

DAYS = {"edges/1.csv": "src,dst,w\n30,20,1\n", "edges/3.csv": "src,dst,w\n20,5,2\n40,1,3\n"}


def test_nodes_are_numbered_by_the_part_that_first_names_them(tmp_path, read_graph):
    write(tmp_path, DAYS | {"graph.yaml": "append: true"})
    assert read_graph(tmp_path).ids == [20, 30, 1, 5, 40]
    write(tmp_path, {"edges/4.csv": "w,dst,src\n4,5,2\n"})
    edges = [(30, 20), (20, 5), (40, 1), (2, 5)]
    assert read_graph(tmp_path, edge_columns=["w"]) == ([20, 30, 1, 5, 40, 2], {}, edges, {"w": [1, 2, 3, 4]})


def test_a_typed_graph_grows_table_by_table(tmp_path):
    description = "append: true\nedges: [{type: buys, from: user, to: item, reverse: bought_by}]"
    write(tmp_path, {"graph.yaml": description, "item/0.csv": "id\nx\n", "buys/0.csv": "src,dst\n7,x\n"})
    for part, contents, expected in [
        ("item/1.csv", "id\na\n", {"user": 1, "item": 2, "buys": 1, "bought_by": 1}),
        ("buys/1.csv", "src,dst\n", {"user": 1, "item": 2, "buys": 1, "bought_by": 1}),
        ("buys/2.csv", "src,dst\n3,a\n", {"user": 2, "item": 2, "buys": 2, "bought_by": 2}),
    ]:
        summary = inspect(write(tmp_path, {part: contents}))
        assert {name: found["count"] for name, found in (summary["node_types"] | summary["edge_types"]).items()} == (
            expected
        )


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"edges/1.csv": "src,dst,w\n30,21,1\n"}, "edges/1.csv: it has changed, but with `append` parts are only"),
        ({"edges/1.csv": None}, "the part `edges/1.csv` is gone"),
        ({"edges/2.csv": "src,dst,w\n1,1,1\n"}, "edges/2.csv: it is new, but sorts before `edges/3.csv`"),
        ({"edges/4.csv": "src,dst,w\n1,1,0.5\n"}, "edges/4.csv: it would turn `w` from int64 into float64"),
        ({"edges/4.pq": {"src": ["a"], "dst": ["b"], "w": [1]}}, "it would turn the ids from int64 into string"),
        ({"edges/4.csv": "src,dst,w,split\n1,1,1,val\n"}, "edges/4.csv: it has a new column `split`"),
        ({"edges/4.csv": "src,dst,w\n1,1,12"}, "its last line has no line end, so with `append` it counts as half"),
        ({"nodes.csv": "id\n1\n5\n20\n30\n40\n"}, "nodes.csv: these nodes have had no table so far"),
    ],
)
def test_a_part_that_does_not_just_add_rows_is_refused(files, expected, tmp_path):
    inspect(write(tmp_path, DAYS | {"graph.yaml": "append: true"}))
    for name, contents in files.items():
        (tmp_path / name).unlink() if contents is None else write(tmp_path, {name: contents})
    assert expected in compile_error(tmp_path)


@pytest.mark.parametrize(
    ("description", "expected"),
    [
        ("edges: [{type: a, files: edges}, {type: b, files: edges}]", "several edge types name them"),
        ("nodes: [{files: ids.csv}]\nedges: [{dangling: drop}]", "could be kept once more of the nodes have come"),
        ("nodes: [{join: [ids.csv]}]", "`append` cannot go with `numbered` or `join`"),
        ("edges: [{files: lone.txt, adjacency: true}]", "with `append`, only rows name nodes"),
    ],
)
def test_a_layout_whose_numbers_depend_on_when_parts_came_is_refused(description, expected, tmp_path):
    files = {"ids.csv": "id\n1\n", "lone.txt": "1 2\n3\n", "graph.yaml": f"append: true\n{description}"}
    assert expected in compile_error(write(tmp_path, DAYS | files))


@pytest.mark.parametrize("remedy", ["mend", "remove"])
def test_a_part_with_a_bad_cell_may_be_mended(remedy, tmp_path, read_graph):
    read_graph(write(tmp_path, DAYS | {"graph.yaml": "append: true"}))
    write(tmp_path, {"edges/4.csv": "src,dst,w\n1,1,\n"})
    assert "edges/4.csv, line 2: `w` is null" in read_graph.error(tmp_path, edge_columns=["w"])
    (tmp_path / "edges/4.csv").unlink()
    write(tmp_path, {"edges/4.csv" if remedy == "mend" else "edges/5.csv": "src,dst,w\n1,1,4\n"})
    assert read_graph(tmp_path, edge_columns=["w"]).edge_columns == {"w": [1, 2, 3, 4]}


def test_a_part_of_no_bytes_may_yet_be_written(tmp_path):
    inspect(write(tmp_path, DAYS | {"graph.yaml": "append: true", "edges/4.csv": ""}))
    assert inspect(write(tmp_path, {"edges/4.csv": "src,dst,w\n1,1,4\n"}))["edges"] == 4


def test_a_column_that_is_filled_gets_its_type_from_its_first_values(tmp_path, read_graph):
    inspect(write(tmp_path, {"graph.yaml": "append: true\nedges: [{nulls: fill}]", "edges/0.csv": "src,dst,w\n1,2,\n"}))
    write(tmp_path, {"edges/1.csv": "src,dst,w\n1,2,0.5\n"})
    np.testing.assert_equal(read_graph(tmp_path, edge_columns=["w"]).edge_columns, {"w": [np.nan, 0.5]})


def test_a_table_may_start_with_no_rows(tmp_path, serve):
    description = "append: true\nedges: [{type: a, from: u, to: u}, {type: b, from: tag, to: tag}]"
    graph = write(tmp_path / "g", {"graph.yaml": description, "a/0.csv": "src,dst\n9,10\n", "b/0.csv": "src,dst\n"})
    support.write_stream(tmp_path / "s.yaml", **growing.STREAM | {"sources": [{"path": "g", "type": "u"}]})
    daemon = serve(tmp_path)
    with daemon.loader("s") as loader:
        write(graph, {"b/1.csv": "src,dst\nx,y\n", "a/1.pq": {"src": ["x"], "dst": ["x"]}})
        assert "would turn the ids of `u` from int64 into string" in "".join(
            vars(daemon.command("reload", check=False))[key] for key in ("stdout", "stderr")
        )
        (graph / "a/1.pq").unlink()
        daemon.command("reload")
        support.wait_until(
            lambda: next(loader) and loader.info["sources"]["shop"]["node_types"]["tag"]["count"], "tags"
        )


@pytest.mark.parametrize("edit", [{"seed": 5}, {"split": "none-such"}])
def test_a_run_grows_whatever_has_become_of_its_file(edit, tmp_path, serve):
    daemon = serve(begin(tmp_path))
    with daemon.loader("daily") as loader:
        next(loader)
        support.write_stream(tmp_path / "daily.yaml", **growing.STREAM | edit)
        daemon.command("reload", check=False)
        add_day(tmp_path, 1)
        daemon.command("reload", check=False)
        take_until_day(loader, 1)
        assert loader.info["seed"] == 0


def test_the_last_part_is_missed_though_the_cache_has_the_graph_without_it(tmp_path, serve):
    daemon = serve(begin(tmp_path, follow=False))
    with daemon.loader("daily"):
        add_day(tmp_path, 1)
        daemon.command("reload")
        for part in tmp_path.glob("graph/*/001.parquet"):
            part.unlink()
        with pytest.raises(graphfeed.StreamError, match="001.parquet` is gone"):
            daemon.loader("daily", run="another")


def test_a_node_may_not_come_again(tmp_path):
    inspect(write(tmp_path, {"nodes/0.csv": "id\n1\n", "edges.csv": "src,dst\n1,1\n", "graph.yaml": "append: true"}))
    write(tmp_path, {"nodes/1.csv": "id\n2\n1\n"})
    assert "nodes/1.csv, line 3: the id `1` is a duplicate of one in an earlier part" in compile_error(tmp_path)


def test_a_part_that_is_only_touched_or_copied_changes_nothing(tmp_path, serve):
    daemon = serve(begin(tmp_path / "here"))
    with daemon.loader("daily") as loader:
        version = loader.info["sources"]["shop"]["version"]
    shutil.copytree(tmp_path / "here", tmp_path / "there")
    (tmp_path / "here/graph/nodes/000.parquet").touch()
    for other in (daemon, serve(tmp_path / "there")):
        with other.loader("daily") as loader:
            assert loader.info["sources"]["shop"]["version"] == version


def test_a_run_follows_a_graph_on_hdfs(tmp_path, serve, hdfs):
    url = hdfs.put(begin(tmp_path) / "graph", hdfs.new_folder())
    support.write_stream(tmp_path / "daily.yaml", **growing.STREAM | {"sources": [url]})
    daemon = serve(tmp_path)
    with daemon.loader("daily") as loader:
        next(loader)
        add_day(tmp_path, 1)
        for part in ("nodes/001.parquet", "edges/001.parquet"):
            hdfs.put(tmp_path / "graph" / part, f"{url}/{part}")
        daemon.command("reload")
        batch = take_until_day(loader, 1)
        assert batch.original_ids().to_pylist() == batch.nodes["feat"][:, 0].tolist()


def test_only_the_new_parts_are_fetched_from_s3(tmp_path, serve, s3, relay):
    url = s3.new_folder()
    s3.put(begin(tmp_path) / "graph", url)
    support.write_stream(tmp_path / "daily.yaml", **growing.STREAM | {"sources": [url]})
    daemon = serve(tmp_path, env=relay.variables)
    with daemon.loader("daily") as loader:
        next(loader)
        add_day(tmp_path, 1)
        first_request = len(relay.requests)
        for part in ("nodes/001.parquet", "edges/001.parquet"):
            s3.write(f"{url}/{part}", (tmp_path / "graph" / part).read_bytes())
        daemon.command("reload")
        take_until_day(loader, 1)
    fetched = set(re.findall(r"\w+/\d+\.parquet", str([url for _, url, _ in relay.requests[first_request:]])))
    assert fetched == {"nodes/001.parquet", "edges/001.parquet"}


def test_all_ranks_take_growth_at_one_step_and_no_number_changes(tmp_path, serve):
    daemon = serve(begin(tmp_path))
    loaders = mixes.ranks(daemon, "daily", 2, "job")
    assert [next(loader).step for loader in loaders] == [0, 0]
    before = loaders[0].info["sources"]["shop"]
    ids = loaders[0].original_ids("shop").to_pylist()
    add_day(tmp_path, 1)
    assert "taken from step" in daemon.command("reload").stdout
    first, second = (take_until_day(loader, 1) for loader in loaders)
    assert first.step == second.step

    after = loaders[0].info["sources"]["shop"]
    assert after["numbering"] == before["numbering"] and after["version"] != before["version"]
    assert loaders[0].original_ids("shop").to_pylist() == ids + sorted(growing.ids_of(1))
    assert first.original_ids().to_pylist() == first.nodes["feat"][:, 0].tolist()
    (run,) = json.loads(daemon.command("history", "job", "--json").stdout)["runs"]
    assert [(entry["first_step"], entry["sources"][0]["seeds"]) for entry in run["entries"]] == [
        (0, 10),
        (first.step, 20),
    ]
    mixes.close_all(loaders)


def test_new_seeds_join_at_the_next_pass_and_a_checkpoint_from_before_loads_strictly(tmp_path, serve):
    daemon = serve(begin(tmp_path, follow=False))
    seeds_of = lambda batches: [node for batch in batches for node in batch.node_ids[: batch.num_seeds].tolist()]  # noqa: E731
    with daemon.loader("daily") as loader:
        seeds, state = seeds_of([next(loader)]), loader.state_dict()
        add_day(tmp_path, 1)
        daemon.command("reload")
        assert max(seeds_of(next(loader) for _ in range(50))) == 9
    with daemon.loader("daily") as loader:
        loader.load_state_dict(state)
        seeds += seeds_of(next(loader) for _ in range(7))
        later = loader.state_dict()
    assert (sorted(seeds[:10]), sorted(seeds[10:30])) == (list(range(10)), list(range(20)))

    # The same first parts do not make another history the same graph.
    other = begin(tmp_path / "other")
    add_day(other, 1)
    write(other, {"graph/edges/001.parquet": {"src": [1000], "dst": [1000]}})
    with serve(other).loader("daily") as loader:
        loader.load_state_dict(state)
        with pytest.raises(graphfeed.CheckpointError, match="has other data"):
            loader.load_state_dict(later)


@pytest.mark.parametrize("fault", ["half", "open", "changed", "gone"])
def test_a_run_goes_on_with_what_it_has_while_a_part_is_wrong(fault, tmp_path, serve):
    daemon = serve(begin(tmp_path))
    old, new = tmp_path / "graph/edges/000.parquet", tmp_path / "graph/edges/001.csv"
    saved = old.read_bytes()
    with daemon.loader("daily") as loader, new.open("w") as writer:
        next(loader)
        writer.write("src,dst\n1000,999" + ("" if fault == "half" else "\n"))
        writer.flush() if fault == "open" else writer.close()
        if fault == "changed":
            support.write_table(old, src=[1000], dst=[1000])
        elif fault == "gone":
            old.unlink()
        assert daemon.command("reload", check=False).returncode == 1
        assert all(next(loader) and counts(loader) == (10, 40) for _ in range(30))

        writer.close()
        new.write_text("src,dst\n1000,999\n")
        old.write_bytes(saved)
        daemon.command("reload")
        support.wait_until(lambda: next(loader) and counts(loader) == (10, 41), "the new part")


def test_a_loader_of_a_file_follows_by_itself_with_resident_features(tmp_path):
    # The features are large enough to have a file of their own, which grows in place.
    width = 1 << 19
    begin(tmp_path, width)
    with graphfeed.Loader.from_file(tmp_path / "daily.yaml", device="cpu", resident_features=True) as loader:
        next(loader)
        add_day(tmp_path, 1, width)
        take_until_day(loader, 1)
        batch = support.wait_until(lambda: (batch := next(loader)).node_ids.max() >= 10 and batch, "a new node")
        assert batch.nodes["feat"][:, -1].tolist() == batch.original_ids().to_pylist()


def test_old_versions_leave_the_cache_and_a_seek_finds_them_again(tmp_path, serve):
    daemon = serve(begin(tmp_path))
    with daemon.loader("daily") as loader:
        frames = [mixes.digest(next(loader)) for _ in range(3)]
        days = itertools.count(1)

        def grow():
            add_day(tmp_path, day := next(days))
            daemon.command("reload")
            take_until_day(loader, day)
            return day > 10 and len(list(daemon.cache_dir.glob("*/*/manifest"))) <= 4

        # A run lets go of the versions that it has passed once a second.
        support.wait_until(grow, "old versions to leave the cache")
        loader.seek(0)
        assert [mixes.digest(next(loader)) for _ in range(3)] == frames
    support.wait_until(lambda: not mixes.runs_of(daemon), "the run to end")
    add_day(tmp_path, next(days))
    daemon.command("reload")
    assert len(list(daemon.cache_dir.glob("*/*/manifest"))) <= 2


def test_a_stream_that_follows_needs_a_graph_that_grows(tmp_path, read_graph):
    assert "no graph has `append: true`" in read_graph.error(write(tmp_path, DAYS), follow=True)


@pytest.mark.parametrize("kills", [12, pytest.param(150, marks=pytest.mark.long)])
def test_kills_during_appends_change_no_batch(kills, tmp_path, serve):
    dice, live, calm = random.Random(kills), begin(tmp_path / "live"), tmp_path / "calm"
    daemon = serve(live)
    loaders, taken = mixes.ranks(daemon, "daily", 2, "job"), []

    def take(steps):
        for _ in range(steps):
            state, digests = loaders[0].state_dict(), [mixes.digest(next(loader)) for loader in loaders]
            assert counts(loaders[0]) == counts(loaders[1])
            taken.append((counts(loaders[0]), state, digests))

    with ThreadPoolExecutor(1) as pool:
        for day in range(1, kills + 1):
            add_day(live, day)
            reload = pool.submit(daemon.command, "reload", check=False)
            if dice.random() < 0.5:
                reload.result()
            take(dice.randrange(12))
            daemon.kill()
            reload.result()
            if dice.random() < 0.2:
                shutil.rmtree(daemon.cache_dir)
            daemon.start()
            take(dice.randrange(1, 12))
    support.wait_until(lambda: take(1) or taken[-1][0] == (10 * (kills + 1), 40 * (kills + 1)), "the last day")
    mixes.close_all(loaders)

    # Another daemon gets just the parts that each step had, and goes on from its own checkpoints.
    shutil.copytree(live, calm, ignore=shutil.ignore_patterns("*.parquet"))
    daemon, loaders, had = serve(calm), [], None
    for (node_count, edge_count), _, digests in taken:
        if had != (node_count, edge_count):
            state, had = loaders[0].state_dict() if loaders else None, (node_count, edge_count)
            mixes.close_all(loaders)
            for table, days in {"nodes": node_count // 10, "edges": edge_count // 40}.items():
                for part in sorted((live / "graph" / table).iterdir())[:days]:
                    if not (calm / "graph" / table / part.name).exists():
                        shutil.copy(part, calm / "graph" / table)
            daemon.command("reload")
            loaders = mixes.ranks(daemon, "daily", 2, f"calm-{node_count}-{edge_count}")
            for loader in loaders if state else []:
                loader.load_state_dict(state)
        assert [mixes.digest(next(loader)) for loader in loaders] == digests
    mixes.close_all(loaders)
    assert len({version for version, _, _ in taken}) > kills // 4


RANK = """
import os, pathlib, sys
import torch.distributed as dist
import graphfeed, growing, support

rank, socket, folder, rendezvous = int(sys.argv[1]), *sys.argv[2:]
dist.init_process_group("gloo", init_method=f"file://{rendezvous}", rank=rank, world_size=2)
loader = graphfeed.Loader("daily", socket=socket)
for host in (0, 1, None):  # The part reaches the hosts at different times.
    if rank == host:
        growing.add_day(pathlib.Path(folder), 1)
        support.run("reload", "--socket", socket)
    print({next(loader) and growing.counts(loader) for _ in range(10)}, loader.sync(), flush=True)
os._exit(0)
"""


def test_a_run_across_hosts_takes_growth_in_sync(tmp_path, serve):
    def run_rank(rank):
        folder = begin(tmp_path / str(rank))
        args = [rank, serve(folder).socket, folder, tmp_path / "rendezvous"]
        return support.run_command(sys.executable, "-c", RANK, *args, env={"GLOO_SOCKET_IFNAME": "lo"}).stdout

    with ThreadPoolExecutor(2) as pool:
        assert set(pool.map(run_rank, (0, 1))) == {"{(10, 40)} False\n{(10, 40)} True\n{(20, 80)} False\n"}


def test_an_evaluation_has_the_graph_that_its_parent_has(tmp_path, serve):
    daemon = serve(begin(tmp_path))
    with daemon.loader("daily") as train, train.derive(mode="eval") as evaluation:
        assert sum(batch.num_seeds for batch in evaluation) == 10
        add_day(tmp_path, 1)
        daemon.command("reload")
        take_until_day(train, 1)
        assert np.array_equal(np.concatenate([batch.node_ids[: batch.num_seeds] for batch in evaluation]), range(20))
