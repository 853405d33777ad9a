"""Each sampler and task on typed graphs, under mixing, ranks, reloads and resuming."""

import json
from collections import Counter
from itertools import islice

import pytest
import torch

import mixes
import shop
import support
from shop import BUYS

VARIANTS = {
    "uniform": {},
    "replace": {"replace": True, "layout": "blocks"},
    "weighted": {"sampler": "weighted"},
    "weighted-replace": {"sampler": "weighted", "replace": True},
    "labor": {"sampler": "labor", "layout": "blocks"},
    "recent": {"sampler": "recent"},
    "temporal": {"temporal": True},
    "link": {"task": "link", "negatives": 2},
    "link-labor": {"task": "link", "sampler": "labor"},
    "link-temporal-weighted": {"task": "link", "temporal": True, "sampler": "weighted", "exclude": "all"},
    "link-temporal-recent": {"task": "link", "temporal": True, "sampler": "recent"},
}
WEIGHTS = {"a": 2, "b": 1}


class Stream:
    """One variant's stream over the graphs a, b and c."""

    def __init__(self, daemon, graphs, name):
        self.daemon, self.graphs, self.name, self.keys = daemon, graphs, name, VARIANTS[name]
        self.is_link = self.keys.get("task") == "link"

    def save(self, weights):
        support.write_stream(
            self.daemon.streams / f"{self.name}.yaml",
            sources=[{"path": name, "type": "buys" if self.is_link else "user"} for name in weights],
            names=list(weights),
            names_weights=weights,
            global_batch_size=12,
            fanouts=[3, 2],
            edge_ids=True,
            **self.keys,
        )
        self.daemon.command("reload")

    def loader(self, **options):
        return self.daemon.loader(self.name, **options)

    def seeds(self, batch):
        """(source, user) of each seed, or (source, user, item, label) of each positive and negative."""
        data = batch.to_pyg()
        users = data[BUYS].edge_label_index[0] if self.is_link else torch.arange(batch.num_seeds)
        columns = [data["user"].node_source[users], data["user"].n_id[users]]
        if self.is_link:
            columns += [data["item"].n_id[data[BUYS].edge_label_index[1]], data[BUYS].edge_label]
        rows = zip(*(column.tolist() for column in columns), strict=True)
        return [(batch.sources[source], *rest) for source, *rest in rows]

    def check(self, batch):
        """Every edge and feature is its own source's, and is one that this variant may show."""
        data = batch.to_pyg()
        assert data.num_edges > 0
        for index, name in enumerate(batch.sources):
            graph, items = self.graphs[name], data["item"].node_source == index
            assert torch.equal(data["item"].x[items], graph["item"].x[data["item"].n_id[items]])
            for edge_type, store in data.edge_items():
                senders, receivers, table = data[edge_type[0]], data[edge_type[2]], graph[edge_type]
                is_own = receivers.node_source[store.edge_index[1]] == index
                (src, dst), rows = store.edge_index[:, is_own], store.e_id[is_own]
                assert (senders.node_source[src] == index).all()
                assert torch.equal(torch.stack([senders.n_id[src], receivers.n_id[dst]]), table.edge_index[:, rows])
                assert table.is_train[rows].all()
                if self.keys.get("sampler") == "weighted" and "weight" in table:
                    assert (table.weight[rows] > 0).all()
                if self.keys.get("temporal") and "time" in table:
                    assert (table.time[rows] < torch.tensor(batch.seed_time)[receivers.batch[dst]]).all()
            if self.is_link and self.keys.get("exclude", "temporal" not in self.keys):
                positives = {(user, item) for source, user, item, real in self.seeds(batch) if real and source == name}
                for edge_type in (BUYS, shop.BOUGHT_BY):
                    store = data[edge_type]
                    rows = store.e_id[data[edge_type[2]].node_source[store.edge_index[1]] == index]
                    assert positives.isdisjoint(map(tuple, graph[BUYS].edge_index[:, rows].T.tolist()))


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shops")
    graphs = {name: shop.write_typed(folder / name, seed) for seed, name in enumerate("abc")}
    with support.Daemon(folder) as daemon:
        yield daemon, graphs


@pytest.fixture(params=VARIANTS)
def stream(served, request):
    stream = Stream(*served, request.param)
    stream.save(WEIGHTS)
    return stream


def test_ranks_share_the_mixed_seeds_of_a_lone_trainer(stream):
    ranks = mixes.ranks(stream.daemon, stream.name, 3, run="three")
    with stream.loader(steps_per_epoch=3) as lone:
        for whole in lone:
            parts = [next(rank) for rank in ranks]
            assert whole.counts == {"a": 8, "b": 4}
            assert sorted(seed for part in parts for seed in stream.seeds(part)) == sorted(stream.seeds(whole))
            for batch in (whole, *parts):
                stream.check(batch)
    mixes.close_all(ranks)


def test_a_checkpoint_and_a_seek_give_the_very_batches(stream):
    with stream.loader() as unbroken, stream.loader() as resumed, stream.loader() as sought:
        list(islice(unbroken, 4))
        resumed.load_state_dict(json.loads(json.dumps(unbroken.state_dict())))
        sought.seek(4)
        for _ in range(3):
            assert mixes.digest(next(unbroken)) == mixes.digest(next(resumed)) == mixes.digest(next(sought))


def test_an_edit_skips_and_repeats_no_seed(stream):
    edited = {"c": 1, "a": 3}
    with stream.loader() as loader:
        batches = [next(loader)]
        stream.save(edited)
        batches += islice(loader, 40)
        with stream.loader() as resumed:
            resumed.load_state_dict(loader.state_dict())
            assert mixes.digest(next(resumed)) == mixes.digest(next(loader))
    assert mixes.has_weights(batches[-1], edited)
    stream.check(batches[-1])

    if stream.is_link:
        buys = stream.graphs["a"][BUYS]
        one_pass = Counter(("a", *ends, 1) for ends in buys.edge_index[:, buys.is_train].T.tolist())
    else:
        one_pass = Counter(("a", user) for user in range(shop.USERS))
    drawn = Counter(seed for batch in batches for seed in stream.seeds(batch) if seed in one_pass)
    passes = drawn.total() // one_pass.total()
    assert passes >= 1
    assert all(passes * count <= drawn[seed] <= (passes + 1) * count for seed, count in one_pass.items())
