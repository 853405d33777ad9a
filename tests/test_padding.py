"""`pad`: the same batches, in fixed shapes."""

import itertools
import json

import numpy as np
import pytest
import torch
from torch_geometric.nn import GIN, GraphSAGE, global_mean_pool, to_hetero

import graphfeed
import molecules
import support

TWO = {"names_weights": {"small": 1, "large": 1}, "split": "all", "edge_ids": True, "edge_columns": ["weight"]}
TYPED = {"sources": ["typed"], "names": ["typed"], "edge_ids": True}
SAMPLED = {"fanouts": [3, 2], "global_batch_size": 10}
BY_TYPE = {"nodes": {"atom": 64, "ring": 5}, "edges": {"bond": 100, "in": 7, "has": 1}}
STREAMS = {
    "nodes": TWO | SAMPLED,
    "disjoint blocks": TWO | SAMPLED | {"layout": "blocks", "concat_sources": [False, True]},
    "links": TWO | SAMPLED | {"task": "link", "layout": "induced"},
    "graphs": TWO | {"task": "graph", "global_batch_size": 10, "graph_columns": ["label", "family"]},
    "graphs under a budget": TWO | {"task": "graph", "global_batch_nodes": 100, "level": "batch"},
    "typed nodes": TYPED | SAMPLED | {"sources": [{"path": "typed", "type": "ring"}]},
    "typed links": TYPED | SAMPLED | {"sources": [{"path": "typed", "type": "in"}], "task": "link"},
    "typed graphs": TYPED | {"task": "graph", "global_batch_size": 10},
}


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    folder, names = tmp_path_factory.mktemp("padding"), (f"s{number}" for number in itertools.count())
    molecules.write(folder / "small", 300, seed=1)
    molecules.write(folder / "large", 100, seed=2, largest=30, is_grouped=False)
    molecules.write_typed(folder / "typed")
    with support.Daemon(folder) as daemon:
        daemon.stream = lambda **keys: support.write_stream(folder / f"{next(names)}.yaml", **keys).stem
        yield daemon


def pairs_of_batches(lab, keys, pad, count, **options):
    with (
        lab.loader(lab.stream(**keys), **options) as plain,
        lab.loader(lab.stream(**keys, pad=pad), **options) as padded,
    ):
        yield from itertools.islice(zip(plain, padded, strict=True), count)


def check_rows(plain, padded, mask, multiple, least_spare):
    """Returns the number of real rows."""
    real, rows = len(plain), len(padded)
    assert rows % multiple == 0 and rows - multiple < max(real + least_spare, 1) <= rows
    assert np.asarray(mask).tolist() == [True] * real + [False] * (rows - real)
    assert np.array_equal(padded[:real], plain) and not np.asarray(padded[real:]).any()
    return real


@pytest.mark.parametrize("options", [{}, {"device": "cpu", "resident_features": True}, {"rank": 15, "world_size": 16}])
@pytest.mark.parametrize("name", STREAMS)
def test_real_rows_stay_and_spare_ones_touch_nothing(lab, name, options):
    pad = BY_TYPE if name in ("typed nodes", "typed graphs") else {"nodes": 48, "edges": 50}
    pad = pad | ({"graphs": 8} if "budget" in name else {})
    for plain, padded in pairs_of_batches(lab, STREAMS[name], pad, 8, **options):
        real_nodes = {}
        for type_name, nodes in padded.node_types.items():
            own, multiple = plain.node_types[type_name], pad["nodes"][type_name] if pad["nodes"] != 48 else 48
            real_nodes[type_name] = real = check_rows(own.node_ids, nodes.node_ids, nodes.node_mask, multiple, 1)
            for column, values in own.nodes.items():
                check_rows(values, nodes.nodes[column], nodes.node_mask, multiple, 1)
            ids = plain.original_ids(type_name).to_pylist()
            assert padded.original_ids(type_name).to_pylist() == ids + [None] * (len(nodes.node_ids) - real)
            if padded.ptr is not None:
                assert np.array_equal(np.repeat(range(len(padded.graph_ids)), np.diff(nodes.ptr)), nodes.node_seed)
                assert not padded.graph_mask[nodes.node_seed[real:]].any()
        for triple, edges in padded.edge_types.items():
            own, multiple = plain.edge_types[triple], pad["edges"][triple[1]] if pad["edges"] != 50 else 50
            real = check_rows(own.edge_ids, edges.edge_ids, edges.edge_mask, multiple, 0)
            for column, values in own.edges.items():
                check_rows(values, edges.edges[column], edges.edge_mask, multiple, 0)
            assert np.array_equal(edges.edge_index[:, :real], own.edge_index)
            assert np.array_equal(edges.edge_label_index, own.edge_label_index)
            for spare, end in zip(edges.edge_index[:, real:], triple[::2], strict=True):
                assert not padded.node_types[end].node_mask[spare].any()
        assert not padded.node_mask[padded.edge_index[:, ~padded.edge_mask]].any()
        assert all(
            np.array_equal(one.indices, other.indices) for one, other in zip(plain.hops, padded.hops, strict=True)
        )
        if padded.ptr is not None:
            multiple = pad.get("graphs", -(-10 // options.get("world_size", 1)) + 1)
            check_rows(plain.graph_ids, padded.graph_ids, padded.graph_mask, multiple, 1)
            check_rows(plain.graphs["label"], padded.graphs["label"], padded.graph_mask, multiple, 1)
        assert graphfeed.Batch.decode(padded.frame).node_mask.sum() == len(plain.node_ids)


@pytest.mark.parametrize("name", ["nodes", "links", "graphs under a budget", "typed graphs"])
def test_a_models_outputs_on_real_nodes_are_the_same(lab, name):
    torch.manual_seed(0)
    model = GraphSAGE(2 if "typed" in name else 4, 8, 2)
    for step, (plain, padded) in enumerate(pairs_of_batches(lab, STREAMS[name], {"nodes": 64, "edges": 256}, 5)):
        plain, padded = plain.to_pyg(), padded.to_pyg()
        if "typed" in name:
            model = model if step else to_hetero(model, plain.metadata())
            wanted, found = (model(data.x_dict, data.edge_index_dict) for data in (plain, padded))
            assert all(torch.allclose(found[it][padded[it].node_mask], wanted[it], atol=1e-6) for it in wanted)
            continue
        wanted, found = (model(data.x, data.edge_index) for data in (plain, padded))
        assert torch.allclose(found[padded.node_mask], wanted, atol=1e-6)
        if "graphs" in name:
            pooled = global_mean_pool(found, padded.batch)[padded.graph_mask]
            assert torch.allclose(pooled, global_mean_pool(wanted, plain.batch), atol=1e-6)


def suggested_pad(lab, keys, *flags):
    said = support.run("validate", "--data", lab.streams / f"{lab.stream(**keys)}.yaml", *flags).stdout
    return json.loads(said.rpartition("pad: ")[2])


@pytest.mark.parametrize("name", STREAMS)
def test_the_suggested_sizes_give_one_shape_and_no_number_that_varies(lab, name):
    keys, forms = STREAMS[name], set()
    with lab.loader(
        lab.stream(**keys, pad=suggested_pad(lab, keys, "--world-size", 2)), rank=1, world_size=2
    ) as loader:
        for batch in itertools.islice(loader, 100):
            values = [(key, value) for store in batch.to_pyg().stores for key, value in store.items()]
            forms.add(repr([(key, getattr(value, "shape", value)) for key, value in values]))
    assert len(forms) == 1


def test_torch_compiles_a_training_step_once(lab):
    keys, graphs = STREAMS["graphs under a budget"], []
    model = GIN(4, 8, 2, 2)

    def loss_of(data):
        scores = global_mean_pool(model(data.x, data.edge_index), data.batch, data.num_graphs)
        losses = torch.nn.functional.cross_entropy(scores, data.y, reduction="none")
        return (losses * data.graph_mask).sum() / data.graph_mask.sum()

    def count_compiles(graph, inputs):
        graphs.append(graph)
        return graph

    compiled = torch.compile(loss_of, dynamic=False, backend=count_compiles)
    with lab.loader(lab.stream(**keys, pad=suggested_pad(lab, keys))) as loader:
        for batch in itertools.islice(loader, 200):
            compiled(batch.to_pyg()).backward()
    assert len(graphs) == 1


@pytest.mark.parametrize(
    ("pad", "message"),
    [
        (64, "expected a map such as"),
        ({"nodes": 0, "edges": 1}, "`pad.nodes`"),
        ({"nodes": 8}, "`edges` is missing"),
        ({"nodes": 8, "edges": 8, "graphs": 8}, "`graphs` applies to `task: graph` only"),
        ({"nodes": {"atom": 8}, "edges": 8}, "`pad.nodes` has no number for the type `ring`"),
        ({"nodes": 8, "edges": BY_TYPE["edges"] | {"bnod": 8}}, "`pad.edges` names the unknown edge type"),
        ({"nodes": 1 << 30, "edges": 8}, "over the frame size limit.*`pad`"),
    ],
)
def test_bad_sizes_are_refused_by_name(lab, pad, message):
    with pytest.raises(graphfeed.Error, match=message):
        next(lab.loader(lab.stream(**STREAMS["typed nodes"], pad=pad)))


def test_a_trainers_own_seeds_are_padded_too(lab):
    with lab.loader(lab.stream(**STREAMS["nodes"], pad={"nodes": 32, "edges": 32})) as loader:
        batch = loader.sample(graphfeed.Seeds(nodes=[5, 9], source="large"))
        assert (len(batch.node_ids), batch.node_ids[:2].tolist(), set(batch.node_source)) == (32, [5, 9], {1})


def test_a_checkpoint_loads_under_other_sizes(lab):
    streams = [lab.stream(**STREAMS["graphs"], pad={"nodes": size, "edges": size}) for size in (64, 48)]
    with lab.loader(streams[0]) as first, lab.loader(streams[1]) as second:
        second.load_state_dict(next(first).state)
        assert molecules.graphs_in(next(first)) == molecules.graphs_in(next(second))
