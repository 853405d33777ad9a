"""With `temporal`, a batch has nothing from its seed's future, and at a fanout of -1 all of its past."""

import datetime
import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from torch_geometric.data import Data
from torch_geometric.loader import NeighborLoader

import graphfeed
import tables

TYPES = ["a", "b", "c"]


def random_graph(random):
    """Node tables and edge entries, of which any may have times. Type `a` has, and its nodes are the seeds."""
    nodes = {name: {"id": np.arange(random.integers(3, 12))} for name in TYPES}
    for name, table in nodes.items():
        if name == "a" or random.random() < 0.5:
            table["time"] = random.integers(10, size=len(table["id"]))
    edges = []
    for index, (src, dst) in enumerate([("a", "a"), *random.choice(TYPES, (4, 2)).tolist()]):
        table = {end: random.integers(len(nodes[name]["id"]), size=15) for end, name in (("src", src), ("dst", dst))}
        if index == 1 or random.random() < 0.4:
            table["time"] = random.integers(10, size=15)
        back = [{}, {"reverse": f"back{index}"}, {"undirected": src == dst}][random.integers(3)]
        entry = {"type": f"e{index}", "from": src, "to": dst} | back
        edges.append((entry | ({} if entry.get("undirected") else {"directed": True}), table))
    return nodes, edges


def arrows(nodes, edges, node_times):
    """Each way that a message can go: its type, its edge's number, its sender, its receiver and its time."""
    for entry, table in edges:
        for row, ends in enumerate(zip(table["src"].tolist(), table["dst"].tolist(), strict=True)):
            src, dst = (entry["from"], ends[0]), (entry["to"], ends[1])
            ways = [(entry["type"], src, dst)]
            if "reverse" in entry or (entry.get("undirected") and src != dst):
                ways.append((entry.get("reverse", entry["type"]), dst, src))
            for name, sender, receiver in ways:
                sender_times = nodes[sender[0]].get("time") if node_times else None
                sender_time = None if sender_times is None else sender_times[sender[1]]
                yield name, row, sender, receiver, table["time"][row] if "time" in table else sender_time


def past_of(seed, times, all_arrows, hops):
    """`times` are those that the seed sees."""
    seen, frontier, found = {seed}, {seed}, []
    for _ in range(hops):
        taken = [arrow[:4] for arrow in all_arrows if arrow[3] in frontier and arrow[4] in [None, *times]]
        frontier = {sender for _, _, sender, _ in taken} - seen
        seen |= frontier
        found += taken
    return sorted(found)


@pytest.mark.parametrize("seed", range(12))
def test_each_subgraph_is_exactly_its_seeds_past(read_graph, tmp_path, seed):
    nodes, edges = random_graph(np.random.default_rng(seed))
    description = {"nodes": [{"type": name} for name in TYPES], "edges": [entry for entry, _ in edges]}
    files = {f"{name}.parquet": table for name, table in [*nodes.items(), *((e["type"], t) for e, t in edges)]}
    source = {"path": tables.write(tmp_path, files | {"graph.yaml": json.dumps(description)}), "type": "a"}
    for keys, node_times, seen_at in [
        ({"temporal": True}, True, range),
        ({"temporal": {"nodes": False}}, False, range),
        ({"temporal": {"inclusive": True}}, True, lambda time: range(time + 1)),
        ({"temporal": {"window": 4.5}}, True, lambda time: range(time - 4, time)),
        ({"temporal": {"nodes": False, "inclusive": True, "window": 2}}, False, lambda time: range(time - 2, time + 1)),
        ({"temporal": True, "message_time_range": [1, 7]}, True, lambda time: range(1, min(time, 7))),
        ({"message_time_range": [3, 6], "concat_sources": [False]}, True, lambda _: range(3, 6)),
    ]:
        (batch,) = read_graph.batch(source, node_types=(), fanouts=[-1] * 3, **keys)
        found = [[] for _ in nodes["a"]["id"]]
        for (src, name, dst), sampled in batch.edge_types.items():
            senders, receivers = batch.node_types[src], batch.node_types[dst]
            for row, (sender, receiver) in zip(sampled.edge_ids, sampled.edge_index.T, strict=True):
                ends = (src, senders.node_ids[sender]), (dst, receivers.node_ids[receiver])
                found[receivers.node_seed[receiver]].append((name, row, *ends))
        all_arrows = list(arrows(nodes, edges, node_times))
        expected = [past_of(("a", node), seen_at(time), all_arrows, 3) for node, time in enumerate(nodes["a"]["time"])]
        assert any(expected) and [sorted(taken) for taken in found] == expected


def test_an_inclusive_seed_edge_sees_its_time_but_not_itself(read_graph, tmp_path):
    edges = "src,dst,time\n0,1,1\n2,1,5\n0,1,5\n0,1,6\n"
    source = {"path": tables.write(tmp_path, {"edges.csv": edges}), "time_range": [5, 6]}
    for exclude, expected in [(True, [[0, 2], [0, 1]]), (False, [[0, 1, 2]] * 2)]:
        batch, _ = read_graph.batch(source, task="link", negatives=0, temporal={"inclusive": True}, exclude=exclude)
        assert [sorted(batch.edge_ids[batch.edge_index[1] == dst]) for dst in batch.edge_label_index[1]] == expected


@pytest.mark.parametrize(
    ("time", "keys", "expected"),
    [
        ("5", {"temporal": {"window": "90d"}}, "so `window` must be one too, such as 7776000 if they count seconds"),
        ("2024-01-31", {"temporal": {"window": 90}}, "its graph's times are timestamps, so `window` needs a unit"),
        ("2024-01-31", {"temporal": {"window": "3 months"}}, "months and years have no one length"),
        ("2024-01-31", {"temporal": {"window": "6m"}}, "`m` may be minutes or months"),
        ("5", {"message_time_range": [6, None]}, "has no edge whose time is in `message_time_range`"),
        ("5", {"temporal": {"window": 0}}, "expected a number above 0"),
        ("5", {"message_time_range": ["2024-01-31", None]}, "plain numbers, so `message_time_range` must be too"),
    ],
)
def test_a_window_or_a_range_in_another_unit_is_refused(time, keys, expected, read_graph, tmp_path):
    tables.write(tmp_path, {"edges.csv": f"src,dst,time\n0,1,{time}\n"})
    assert expected in read_graph.error(tmp_path, task="link", **keys)


def test_no_invoice_of_chinook_is_later_than_its_seed(read_graph, tmp_path, shared_data):
    invoices, lines = (str(shared_data / "chinook" / f"{name}.parquet") for name in ("Invoice", "InvoiceLine"))
    invoice = {"type": "invoice", "files": invoices, "id": "InvoiceId"}
    line = {"files": lines, "from": "invoice", "src": "InvoiceId", "to": "track", "dst": "TrackId", "reverse": "sold"}
    by = {"files": invoices, "from": "invoice", "src": "InvoiceId", "to": "customer", "dst": "CustomerId"}
    edges = [line | {"type": "line"}, by | {"type": "by", "reverse": "paid", "time": False}]

    def source(node_keys):
        description = json.dumps({"nodes": [invoice | node_keys], "edges": edges})
        return {"path": tables.write(tmp_path, {"graph.yaml": description}), "type": "invoice"}

    assert "have dates in `invoicedate`" in read_graph.error(source({}), temporal=True)
    keys = {"temporal": True, "fanouts": [-1, -1], "node_columns": ["time"]}
    (batch,) = read_graph.batch(source({"time": "InvoiceDate"}), node_types=(), **keys)
    sampled, seed_count = batch.node_types["invoice"], pq.read_metadata(invoices).num_rows
    assert len(sampled.node_ids) > 3 * seed_count
    assert (sampled.nodes["time"] < batch.seed_time[sampled.node_seed])[seed_count:].all()


def test_recent_goes_by_the_senders_times(read_graph, tmp_path):
    nodes, edges = "id,time\n0,50\n1,40\n2,10\n3,60\n4,30\n", "src,dst\n1,0\n2,0\n3,0\n4,0\n"
    source = {"path": tables.write(tmp_path, {"nodes.csv": nodes, "edges.csv": edges}), "time_range": [50, 51]}
    assert read_graph.batch(source, temporal=True, sampler="recent", fanouts=[2])[0].node_ids.tolist() == [0, 1, 4]
    assert "a `time` column on the edges" in read_graph.error(source, temporal={"nodes": False})


DAYS = [datetime.date(2024, 1, 30), datetime.date(2024, 1, 31)]


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("created", DAYS),
        ("created", [None, datetime.datetime(2024, 1, 31, 12)]),
        ("created", ["2024-01-30", "2024-01-31 12:00"]),
        ("created", ["1/30/2024", "1/31/2024"]),
        ("created", ["01-Jan-1995", "02-Feb-1995"]),
        ("created", ["2024-01", "2024-02"]),
        ("timestamp", [964982224, 964981247]),
    ],
)
def test_a_type_with_dates_but_no_time_is_refused(read_graph, tmp_path, name, values):
    files = {"nodes.parquet": {"id": [0, 1], name: values}, "edges.parquet": {"src": [0], "dst": [1], "time": [5]}}
    keys = {"task": "link", "negatives": 0}
    error = read_graph.error(tables.write(tmp_path, files), temporal=True, **keys)
    assert f"the nodes have no `time`, but have dates in `{name}`" in error and "`time: false`" in error
    read_graph.batch(tmp_path, temporal={"nodes": False}, **keys)
    read_graph.batch(tables.write(tmp_path, {"graph.yaml": "nodes: [{time: false}]"}), temporal=True, **keys)


def test_a_fault_in_the_times_of_nodes_names_the_way_to_ignore_them(read_graph, tmp_path):
    tables.write(tmp_path, {"nodes.csv": "id,time\n0,1\n1,\n", "edges.csv": "src,dst,time\n0,1,5\n"})
    error = read_graph.error(tmp_path, task="link", temporal=True)
    assert "nodes.csv, line 3: `time` is null" in error and "`temporal: {nodes: false}`" in error
    assert read_graph.batch(tmp_path, task="link", temporal={"nodes": False})[0].seed_time.tolist() == [5, 5]


def test_timeless_lines_of_timed_orders_get_a_warning(read_graph, tmp_path):
    description = (
        "nodes: [{type: order}]\nedges: [{type: of, from: line, to: order}, {type: at, from: order, to: shop}]"
    )
    files = {"order.csv": "id,time\n0,1\n1,2\n", "of.csv": "src,dst\n0,0\n1,0\n2,1\n", "at.csv": "src,dst\n0,0\n1,0\n"}
    source = {"path": tables.write(tmp_path, files | {"graph.yaml": description}), "type": "order"}
    with pytest.warns(UserWarning, match="each `line` seems to belong to one `order`, but has no `time`"):
        read_graph.batch(source, node_types=(), temporal=True)


def test_time_false_makes_a_time_column_an_ordinary_one(read_graph, tmp_path):
    files = {"nodes.csv": "id,time\n0,99\n1,99\n2,99\n", "edges.csv": "src,dst,time\n0,1,5\n1,2,6\n"}
    tables.write(tmp_path, files | {"graph.yaml": "nodes: [{time: false}]"})
    batch = read_graph.batch(tmp_path, task="link", temporal=True, node_columns=["time"])[0]
    assert set(batch.nodes["time"]) == {99}
    assert "have `time: false` in graph.yaml, but seeds need a time" in read_graph.error(tmp_path, temporal=True)


def test_negatives_are_nodes_that_exist_at_the_seeds_time(read_graph, tmp_path):
    files = {"nodes.csv": "id,time\n0,1\n1,3\n2,5\n3,100\n", "edges.csv": "src,dst,time\n0,0,2\n0,1,5\n2,3,101\n"}
    graph, keys = tables.write(tmp_path, files), {"task": "link", "temporal": True, "negatives": 100}
    assert "start its `time_range` at 3, or write `temporal: {nodes: false}`" in read_graph.error(graph, **keys)
    batch = read_graph.batch({"path": graph, "time_range": [3, None]}, **keys)[0]
    destinations = batch.node_ids[batch.edge_label_index[1]].reshape(-1, 2)
    assert [set(column) for column in destinations[1:].T.tolist()] == [{0, 2}, {0, 1, 2}]


@pytest.mark.parametrize("keys", [{"task": "link"}, {"task": "link", "sampler": "recent"}, {}])
def test_a_time_range_needs_temporal_to_be_written(read_graph, tmp_path, keys):
    files = {"nodes.csv": "id,time\n0,5\n1,5\n", "edges.csv": "src,dst,time\n0,1,5\n0,1,9\n"}
    source = {"path": tables.write(tmp_path, files), "time_range": [None, 6]}
    assert "write `temporal: true` to sample nothing later" in read_graph.error(source, **keys)
    keys |= {"exclude": False} if keys else {}
    assert len(read_graph.batch(source, temporal=False, **keys)[0].edge_ids) == 2


def test_durations_are_compared_in_one_unit(read_graph, tmp_path):
    def edges(src, time, unit):
        return {"src": src, "dst": [0] * len(src), "time": pa.array(time, pa.duration(unit))}

    nodes = {"id": range(5), "time": pa.array([3, 9, 9, 9, 9], pa.duration("s"))}
    parts = {"edges/0.parquet": edges([1, 2], [2, 4], "s"), "edges/1.parquet": edges([3, 4], [2_999, 3_000], "ms")}
    source = {"path": tables.write(tmp_path, {"nodes.parquet": nodes} | parts), "time_range": [3, 4]}
    batch = read_graph.batch(source, temporal=True, edge_columns=["time"])[0]
    assert (batch.seed_time.tolist(), batch.edges["time"].tolist()) == ([3_000], [2_000, 2_999])

    tables.write(tmp_path, {"nodes.parquet": nodes | {"time": [3, 9, 9, 9, 9]}})
    assert "only some hold durations" in read_graph.error(source, temporal=True)
    tables.write(tmp_path, {"nodes.parquet": nodes, "edges/2.csv": "src,dst,time\n1,0,2\n"})
    assert "durations in one part and values with no unit" in read_graph.error(source, temporal=True)


def test_times_of_nodes_give_what_pyg_gives(pyg_samplers, read_graph, tmp_path):
    random = np.random.default_rng(0)
    data = Data(edge_index=torch.tensor(random.integers(40, size=(2, 300))), time=torch.tensor(random.permutation(40)))
    data.num_nodes = 40
    graphfeed.write_graph(data, tmp_path / "g")
    ours = read_graph.batch(tmp_path / "g", temporal=True, fanouts=[-1, -1])[0].to_pyg()
    # PyG lets a node of exactly the seed's time through, so it is given the moment before.
    theirs = next(iter(NeighborLoader(data, [-1, -1], time_attr="time", input_time=data.time - 1, batch_size=40)))

    def edges(batch):
        return sorted(zip(batch.batch[batch.edge_index[1]].tolist(), batch.e_id.tolist(), strict=True))

    assert len(edges(ours)) > 300 and edges(ours) == edges(theirs)
