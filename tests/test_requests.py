"""Batches of the trainer's own seeds: what they hold, and what is refused."""

import datetime
import itertools

import numpy as np
import pyarrow as pa
import pytest
import torch

import graphfeed
import shop
import support
from client_support import STREAMS, expected_column
from graphfeed import Seeds
from mixes import digest
from test_client_device import LateCopier, assert_same

PLAIN, USERS, BUYS = "plain", {"path": "typed", "type": "user"}, {"path": "typed", "type": "buys"}
DATES = np.array(["2024-01-01", "2024-02-01", "2024-03-01"], "datetime64[ns]")


@pytest.fixture(scope="module")
def open_stream(tmp_path_factory):
    """`open_stream(source, **keys)` gives a loader of a stream with that one source, which is called `shop`."""
    folder, numbers = tmp_path_factory.mktemp("requests"), itertools.count()
    shop.write_plain(folder / "plain")
    shop.write_typed(folder / "typed")
    support.write_table(folder / "dated/edges.parquet", src=[1, 2, 3], dst=[0, 0, 0], time=DATES)
    support.write_table(folder / "bare/nodes.parquet", id=[0, 1, 2])
    support.write_table(folder / "bare/edges.parquet", src=np.arange(0), dst=np.arange(0))
    support.write_table(folder / "star/edges.parquet", src=np.arange(1, 9), dst=np.zeros(8, int))
    with support.Daemon(folder) as daemon:

        def open_loader(source, **keys):
            name, defaults = f"stream{next(numbers)}", {"global_batch_size": 6, "fanouts": [-1, -1], "edge_ids": True}
            support.write_stream(folder / f"{name}.yaml", sources=[source], names=["shop"], **defaults | keys)
            return daemon.loader(name)

        yield open_loader


def arrays_of(batch):
    """All but what tells the batch's place in its stream."""
    (row,) = pa.ipc.open_stream(pa.py_buffer(batch.frame)[64:]).read_all().to_pylist()
    return {name: values for name, values in row.items() if name not in ("plan", "state", "step")}


def seeds_like(batch, **more):
    if batch.edge_label_index is None:
        return Seeds(nodes=batch.node_ids[: batch.num_seeds], **more)
    count, pairs = sum(batch.counts.values()), batch.node_ids[batch.edge_label_index]
    time = None if batch.seed_time is None else batch.seed_time[:count]
    return Seeds(edges=pairs[:, :count], negatives=pairs[1, count:].reshape(-1, count).T, time=time, **more)


@pytest.mark.parametrize("layout", ["subgraph", "blocks"])
@pytest.mark.parametrize(
    ("source", "keys"),
    [
        (PLAIN, {}),
        (PLAIN, {"sampler": "labor"}),
        (PLAIN, {"sampler": "weighted"}),
        (PLAIN, {"sampler": "recent", "fanouts": [2, 2], "temporal": True}),
        (PLAIN, {"concat_sources": [False], "edge_columns": ["stars"]}),
        (PLAIN, {"task": "link", "negatives": 2}),
        (USERS, {}),
        (USERS, {"temporal": True}),
        (BUYS, {"task": "link", "negatives": 3}),
        (BUYS, {"task": "link", "temporal": True, "exclude": "all"}),
    ],
)
def test_a_streams_own_seeds_give_its_own_batches(open_stream, source, keys, layout):
    with open_stream(source, layout=layout, **keys) as loader:
        for batch in itertools.islice(loader, 3):
            assert arrays_of(loader.sample(seeds_like(batch))) == arrays_of(batch)


def test_seeds_keep_their_order_and_repeats_in_any_container(daemon):
    many = np.random.default_rng(0).integers(100, size=5000)  # These come in a file.
    with daemon.loader("mix") as loader:
        arrays = [np.uint8([9, 9]), np.array([4, np.int32(2)], object), many, many[::-2]]
        for nodes in [[3, 17, 3], [], range(3), torch.tensor([5, 1]).int(), *arrays]:
            batch = loader.sample(Seeds(nodes, source="b"))
            assert batch.node_ids[: batch.num_seeds].tolist() == [int(node) for node in nodes]
            assert (batch.counts, batch.weights) == ({"a": 0, "b": len(nodes)}, {"a": 0, "b": 1})
            if len(nodes):
                assert np.array_equal(batch.nodes["feat"], expected_column(daemon.tables, batch, "feat"))
                assert batch.original_ids().to_pylist() == batch.node_ids.tolist()


def test_a_key_alone_decides_the_draws_and_the_default_never_repeats(daemon):
    def draws(loader, key=None):
        return tuple(loader.sample(Seeds(range(50), key=key)).edge_ids.tolist())

    with daemon.loader("single") as one, daemon.loader("single", rank=1, world_size=2, run="keys") as other:
        keyed, defaults = draws(one, 2**64 - 1), [draws(one), draws(one), draws(other), draws(other)]
        next(one)
        state = one.state_dict()
        later = [draws(one), draws(one)]
        assert draws(one, 2**64 - 1) == draws(other, 2**64 - 1) == keyed != draws(one, 0)
        assert len({*defaults, *later}) == 6
        one.load_state_dict(state)
        assert [draws(one), draws(one)] == later


def test_a_key_cannot_be_set_once_the_seeds_are_packed():
    seeds = Seeds([1], key=3)
    with pytest.raises(AttributeError):
        seeds.key = 4
    assert seeds.key == 3


def test_each_neighbour_is_drawn_equally_often(open_stream):
    with open_stream({"path": "star", "seeds": False}, fanouts=[1]) as loader:
        counts = np.bincount([batch.node_ids[1] for batch in loader.sample_each(Seeds([0]) for _ in range(800))])
    assert counts[0] == 0 and np.abs(counts[1:] - 100).max() < 40


def test_requests_do_not_move_the_stream(daemon):
    with daemon.loader("mix") as plain, daemon.loader("mix") as asking:
        for step in range(5):
            state = asking.state_dict()
            assert asking.sample(Seeds([1], source="a")).step == step
            assert asking.state_dict() == state
            assert digest(next(asking)) == digest(next(plain))


@pytest.mark.parametrize("disturb", [lambda _: None, next, lambda it: it.sample(Seeds([0])), lambda it: it.seek(2)])
def test_sample_each_gives_what_sample_would_whatever_happens_between(daemon, disturb):
    all_seeds = [Seeds(np.arange(size) % 200, key=size if size % 3 == 0 else None) for size in [5, 900, 1, 70, 3] * 5]

    def disturbed(loader, batches):
        for index, batch in enumerate(batches):
            yield digest(batch)
            if index % 7 < 2:
                disturb(loader)

    with daemon.loader("single") as one, daemon.loader("single") as each:
        assert list(disturbed(each, each.sample_each(all_seeds))) == list(disturbed(one, map(one.sample, all_seeds)))


def test_loops_may_overlap_and_be_left(daemon):
    with daemon.loader("single") as loader:
        for _ in range(3):
            loops = [loader.sample_each(map(Seeds, itertools.repeat([node]))) for node in range(40)]
            for batches in itertools.islice(zip(*loops, strict=True), 3):
                assert [batch.node_ids[0] for batch in batches] == list(range(40))


def test_an_error_comes_in_its_turn_and_the_loop_goes_on(daemon):
    def all_seeds():
        yield from [Seeds([1]), Seeds([200]), Seeds([2]), [3], Seeds([4])]
        raise KeyError("the miner failed")

    with daemon.loader("single") as loader:
        loader.sample(Seeds([0]))
        batches = loader.sample_each(all_seeds())
        for node, error, words in [(1, ValueError, "200"), (2, ValueError, "not a list"), (4, KeyError, "miner")]:
            assert next(batches).node_ids[0] == node
            with pytest.raises(error, match=words):
                next(batches)
        assert next(batches, None) is None


def test_any_type_may_be_the_seeds(open_stream):
    with open_stream(USERS) as users, open_stream(USERS | {"type": "item"}) as items:
        batch = next(items)
        requested = users.sample(seeds_like(batch, type="item"))
        assert arrays_of(requested) == arrays_of(batch) and requested.to_pyg()["item"].batch_size == 6
    with open_stream(BUYS, task="link") as buys, open_stream(BUYS | {"type": "bought_by"}, task="link") as reverse:
        batch = next(reverse)
        for name in ["bought_by", shop.BOUGHT_BY]:
            assert arrays_of(buys.sample(seeds_like(batch, type=name))) == arrays_of(batch)


def test_negatives_are_drawn_unless_given_and_pairs_need_not_be_edges(open_stream):
    pairs = np.array([[0, 39, 5], [29, 0, 5]])
    with open_stream(BUYS, task="link", negatives=50, label_column="stars") as loader:
        batch = loader.sample(Seeds(edges=pairs))
        src, dst = batch.node_ids[batch.edge_label_index].reshape(2, 51, 3)
        assert (src == pairs[0]).all() and (dst[0] == pairs[1]).all() and (dst[1:] != pairs[1]).all()
        assert len(np.unique(dst)) > 25 and batch.edge_label.tolist() == [1] * 3 + [0] * 150
        for negatives, expected in [([1, 2, 3], [1, 2, 3]), (np.empty((3, 0), int), [])]:
            batch = loader.sample(Seeds(edges=pairs, negatives=negatives))
            assert batch.node_ids[batch.edge_label_index[1, 3:]].tolist() == expected


def test_requests_follow_the_streams_rules_for_negatives_and_time(open_stream):
    source, pairs = {"path": "star", "seeds": False}, [[1], [0]]
    with open_stream(source, task="link", negatives={"count": 40, "side": "src", "filter": True}) as loader:
        batch = loader.sample(Seeds(edges=pairs))
        assert batch.node_ids[batch.edge_label_index].tolist() == [[1] + [0] * 40, [0] * 41]
    with open_stream(source, task="link", negatives={"count": 1, "triplet": True}, concat_sources=[False]) as loader:
        for negatives in [[[5]], [[5, 6, 7]]]:
            data = loader.sample(Seeds(edges=pairs, negatives=negatives)).to_pyg()
            assert data.n_id[data.dst_neg_index].flatten().tolist() == negatives[0]
            assert data.num_sampled_nodes[0] == 2 + len(negatives[0])
    dated = {"path": "dated", "seeds": False}
    with open_stream(dated, task="link", negatives=0, temporal={"inclusive": True, "window": "40d"}) as loader:
        for sender, edge_ids in [(3, [1]), (1, [1, 2])]:
            assert loader.sample(Seeds(edges=[[sender], [0]], time=DATES[2])).edge_ids.tolist() == edge_ids


def test_a_time_may_be_given_where_the_seeds_have_none(open_stream):
    east = datetime.timezone(datetime.timedelta(hours=8))
    with open_stream({"path": "dated", "seeds": False}, temporal=True, fanouts=[-1]) as loader:
        assert loader.sample(Seeds([0, 0, 0], time=DATES)).node_seed.tolist() == [0, 1, 2, 1, 2, 2]
        for time, edge_count in [(datetime.date(2024, 2, 2), 2), (datetime.datetime(2024, 2, 1, 7, tzinfo=east), 1)]:
            assert loader.sample(Seeds([0, 0], time=time)).num_sampled_edges == [2 * edge_count]
        for seeds, words in [(Seeds([0]), "give a `time`"), (Seeds([0], time=1706745600), "must be datetimes")]:
            with pytest.raises(ValueError, match=words):
                loader.sample(seeds)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("keys", [{}, {"mode": "eval"}, {"task": "link"}])
def test_a_stream_without_seeds_opens_on_any_graph_and_has_no_steps(open_stream, keys):
    with open_stream({"path": "bare", "seeds": False}, **keys) as loader:
        seeds = Seeds(edges=[[2], [0]], negatives=[1]) if "task" in keys else Seeds([0, 1, 2])
        assert loader.sample(seeds).node_ids.tolist() == [0, 1, 2]
        with pytest.raises(graphfeed.StreamError, match="`seeds: false`"):
            next(iter(loader))


def test_a_source_without_seeds_may_stand_beside_others_with_weight_0(open_stream, tmp_path):
    support.write_random_graph(tmp_path / "a")
    config = {"data_root": tmp_path, "sources": ["a", {"path": "a", "seeds": False}], "names": ["own", "asked"]}
    with pytest.raises(graphfeed.StreamError, match="has weight but no seeds: it has `seeds: false`"):
        graphfeed.Loader.from_config(config | {"names_weights": {"own": 1, "asked": 1}})
    config |= {"names_weights": {"own": 1, "asked": 0}, "global_batch_size": 4}
    with graphfeed.Loader.from_config(config) as loader:
        assert next(loader).counts == {"own": 4, "asked": 0}
        assert loader.sample(Seeds([1], source="asked")).counts == {"own": 0, "asked": 1}


@pytest.mark.parametrize(
    ("stream", "arguments", "words"),
    [
        ("single", {"nodes": [0, 200]}, "node number 200, but there are 200"),
        ("single", {"nodes": [-1] * 100}, "node number -1"),
        ("single", {"nodes": [2**32]}, "node number 4294967296"),
        ("single", {"nodes": [2**70]}, str(2**70)),
        ("single", {"nodes": [1.5]}, "whole node numbers"),
        ("single", {"nodes": [True]}, "not a mask"),
        ("single", {"nodes": [[1], [2]]}, "one dimension"),
        ("single", {}, "either"),
        ("single", {"nodes": [1], "key": -1}, "`key`"),
        ("single", {"nodes": [1], "time": 5}, "not `temporal`"),
        ("single", {"nodes": [1], "negatives": [1]}, "go with `edges`"),
        ("single", {"edges": [[1], [2]]}, "task: link"),
        ("mix", {"nodes": [1]}, "name the seeds' `source`"),
        ("mix", {"nodes": [1], "source": "c"}, "no source `c`"),
        ("typed", {"nodes": [35], "type": "item"}, "there are 30 `item` nodes"),
        ("typed", {"nodes": [1], "type": "buys"}, "no `type` `buys`"),
        ("typed_link", {"nodes": [1]}, "its seeds are `edges`"),
        ("typed_link", {"edges": [[1], [2]]}, "need a `time`"),
        ("typed_link", {"edges": [[1, 2, 3]]}, r"shape \[2, P\]"),
        ("typed_link", {"edges": [[1], [2]], "time": [1, 2]}, "one time or 1"),
        ("typed_link", {"edges": [[1], [2]], "time": 0.5}, "has 0.5"),
        ("typed_link", {"edges": [[1], [2]], "time": np.datetime64("NaT")}, "has NaT"),
        ("typed_link", {"edges": [[1], [2]], "time": np.datetime64("2500-01-01")}, "has 2500"),
        ("typed_link", {"edges": [[1], [2]], "time": 1, "negatives": [30]}, "`negatives` has the node number 30"),
    ],
)
def test_bad_seeds_are_named_and_the_loader_goes_on(daemon, stream, arguments, words):
    with daemon.loader(stream) as loader:
        with pytest.raises(graphfeed.Error, match=words) as refusal:
            loader.sample(Seeds(**arguments))
        assert isinstance(refusal.value, ValueError)
        assert next(loader).step == 0


@pytest.mark.parametrize("stream", STREAMS)
def test_requests_arrive_the_same_on_each_route(daemon, stream, monkeypatch):
    monkeypatch.setattr("graphfeed._device.copier_for", lambda _: LateCopier())
    plain, *others = (daemon.loader(stream, **it) for it in [{}, {"device": "cpu"}, {"resident_features": True}])
    source = list(plain.info["sources"])[-1]
    time = {"time": 500} if stream == "typed_link" else {}
    ids = [np.arange(size) % 20 for size in (3, 0, 90, 4, 5, 6)]
    all_seeds = [
        Seeds(edges=[it, it], source=source, **time) if "link" in stream else Seeds(it, source=source) for it in ids
    ]
    expected = list(plain.sample_each(all_seeds))
    plain.close()
    for loader in others:
        if loader is others[1]:  # Rows are gathered at once there, so its copies cannot be late.
            loader._device_feed._copier = graphfeed._device.Copier(torch.device("cpu"))
        batches = list(loader.sample_each(all_seeds))
        loader.close()
        for batch, wanted in zip(batches, expected, strict=True):
            assert_same(batch, wanted)


def test_node_numbers_undo_original_ids(daemon):
    with daemon.loader("odd") as text, daemon.loader("typed") as typed:
        ids = text.original_ids("odd")
        for given in [ids, ids.to_pylist(), np.array(ids.to_pylist()), pa.chunked_array([ids])]:
            assert text.node_numbers("odd", given).tolist() == list(range(20))
        assert text.node_numbers("odd", []).dtype == np.int64
        assert typed.node_numbers("shop", torch.tensor([[29], [0]]), "item").tolist() == [[29], [0]]
        for loader, arguments, words in [
            (text, ("odd", ["n03", "n031"]), "id 'n031'"),
            (text, ("odd", ["a"]), "id 'a'"),
            (text, ("odd", [3]), "id 3; its ids are text"),
            (text, ("even", ["n03"]), "no source `even`"),
            (typed, ("shop", np.array([1, 30]), "item"), "id 30"),
            (typed, ("shop", [2**64], "item"), str(2**64)),
            (typed, ("shop", [1.5], "item"), "id 1.5"),
            (typed, ("shop", [1]), "name one of the node types"),
        ]:
            with pytest.raises(graphfeed.Error, match=words) as refusal:
                loader.node_numbers(*arguments)
            assert isinstance(refusal.value, ValueError)


def test_a_config_serves_as_its_file_would(tmp_path, monkeypatch):
    shop.write_typed(tmp_path / "läden 🛒")
    fanouts = {shop.BUYS: np.array([2]), shop.BOUGHT_BY: (1,), "follows": [0], "returns": [0]}
    config = {"sources": [{"path": "läden 🛒", "type": "user"}], "names": ["no"], "global_batch_size": np.int64(4)}
    monkeypatch.chdir(tmp_path)
    with graphfeed.Loader.from_config(config | {"fanouts": fanouts}, seed=3) as loader:
        assert loader.info["fanouts"] == {"buys": [2], "bought_by": [1], "follows": [0], "returns": [0]}
        assert (next(loader).counts, loader.info["seed"]) == ({"no": 4}, 3)
    with pytest.raises(graphfeed.StreamError, match="fanout"):
        graphfeed.Loader.from_config(config | {"fanout": [1]})
    for wrong in ["shop.yaml", config | {"seed": object()}]:
        with pytest.raises(ValueError, match="config"):
            graphfeed.Loader.from_config(wrong)
