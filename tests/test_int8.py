"""`feature_dtype: int8`: what each kind of value becomes, on every route."""

import itertools
import os
import pickle

import numpy as np
import pyarrow.parquet as pq
import pytest

import graphfeed
import growing
import molecules
import support

ROWS = 500


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    """`graph(feat)` and `stream(**keys)` save one, and give its name."""
    folder, names = tmp_path_factory.mktemp("int8"), (f"n{number}" for number in itertools.count())

    def graph(feat):
        name, ids = next(names), np.arange(len(feat))
        support.write_table(folder / name / "nodes.parquet", id=ids, feat=feat, pos=np.ones((len(feat), 2)) / 3)
        support.write_table(folder / name / "edges.parquet", src=ids, dst=np.roll(ids, 1))
        return name

    with support.Daemon(folder) as daemon:
        daemon.graph = graph
        daemon.stream = lambda **keys: (
            support.write_stream(folder / f"{next(names)}.yaml", feature_dtype="int8", **keys).stem
        )
        yield daemon


def served(lab, feat):
    """The floats of all rows, and the scales."""
    name = lab.graph(feat)
    with lab.loader(
        lab.stream(names_weights={name: 1}, mode="eval", fanouts=[0], global_batch_size=len(feat))
    ) as loader:
        batch, about = next(loader), loader.info["sources"][name]["node_types"]["node"]["columns"]["feat"]
    codes, floats = batch.nodes["feat"], batch.to_pyg().x.numpy()
    assert (codes.dtype, about["dtype"], floats.dtype) == (np.int8, "int8", np.float32)
    by_info = np.where(codes == -128, np.nan, codes * np.float32(about["scale"]) + np.float32(about["offset"]))
    assert np.array_equal(by_info, floats, equal_nan=True)
    return floats, np.array(about["scale"])


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_each_value_is_within_half_a_step_of_its_columns_own_range(lab, dtype):
    random = np.random.default_rng(0)
    feat = (random.standard_normal((ROWS, 6)) * [1, 1e-3, 300, 1, 1, 1] + [0, 0, 0, 40, -40, 2]).astype(dtype)
    feat[::3, [0, 2, 5]] = 0
    floats, scales = served(lab, feat)
    assert (np.abs(floats - feat) <= 0.501 * scales).all()
    assert (scales <= np.ptp(feat.astype(float), axis=0) / 252.9).all()
    assert not floats[feat == 0].any()


def test_constants_small_whole_numbers_and_nan_are_exact(lab):
    random = np.random.default_rng(0)
    columns = [
        np.full(ROWS, 0.1),
        np.zeros(ROWS),
        np.full(ROWS, np.nan),
        np.arange(ROWS) == 7,
        np.resize(np.arange(1800, 2055), ROWS),
        np.append(random.integers(3, size=ROWS - 1), 250),
        np.resize([-1, np.nan, 0, 5], ROWS),
    ]
    feat = np.stack(columns, axis=1).astype(np.float32)
    assert np.array_equal(served(lab, feat)[0], feat, equal_nan=True)
    assert served(lab, np.arange(-100, 100))[0].tolist() == list(range(-100, 100))


def test_a_mild_outlier_is_kept_and_a_sparse_column_is_none(lab):
    random = np.random.default_rng(0)
    feat = np.stack([random.standard_normal(5000), random.random(5000) * (random.random(5000) < 0.011)], axis=1)
    feat[77, 0] = 60
    floats, scales = served(lab, feat)
    assert (np.abs(floats - feat) <= 0.501 * scales).all()


NORMAL = np.random.default_rng(0).standard_normal(20_000)
FLATTENED = "in column 1 of `feat`, so int8 could not tell apart"


@pytest.mark.parametrize(
    ("bulk", "rows", "odd", "message"),
    [
        (NORMAL, 77, np.inf, "inf in column 1 of `feat` at number 77"),
        (NORMAL, 77, np.finfo(np.float32).min, "e38 in column 1 of `feat` at number 77"),
        (NORMAL, 77, -9999, f"from -9999 to .* {FLATTENED}"),
        (NORMAL, slice(None, None, 3), -9999, FLATTENED),
        (NORMAL > 0, slice(None, None, 30), -9999, FLATTENED),
        (1 + (NORMAL > 3), 77, 1e6, FLATTENED),
        (NORMAL * (NORMAL > 3), 77, 1e6, FLATTENED),
    ],
)
def test_infinity_and_outliers_that_would_flatten_a_column_are_refused(lab, bulk, rows, odd, message):
    feat = np.stack([NORMAL, bulk], axis=1)
    feat[rows, 1] = odd
    with pytest.raises(graphfeed.StreamError, match=message):
        served(lab, feat)


def test_words_as_shares_of_their_rows_have_no_outliers(lab, shared_data):
    words = np.stack(pq.read_table(shared_data / "cora/nodes.parquet")["feat"].to_numpy(zero_copy_only=False))
    shares = words / words.sum(axis=1, keepdims=True)
    assert np.abs(served(lab, shares)[0] - shares).max() < 0.002


@pytest.mark.parametrize("keys", [{}, {"pad": {"nodes": 100, "edges": 100}}, {"level": "batch"}])
@pytest.mark.parametrize("options", [{}, {"device": "cpu"}, {"device": "cpu", "resident_features": True}])
def test_each_node_is_scaled_by_its_own_source(lab, keys, options):
    random = np.random.default_rng(0)
    tables = [(random.random((50, 3)) * size + size).astype(np.float32) for size in (1, 10, 100, 1000)]
    tables[3][:25, 0] = np.nan
    weights = {lab.graph(table): weight for table, weight in zip(tables, [1, 0, 0.1, 1], strict=True)}
    stream = lab.stream(
        names_weights=weights, global_batch_size=8, fanouts=[1, 1], node_columns=["feat", "pos"], **keys
    )
    with lab.loader(stream, **options) as loader:
        own = loader.sample(graphfeed.Seeds(nodes=[3], source=list(weights)[1]))
        for batch in [own, *itertools.islice(loader, 10)]:
            data = batch.to_pyg() if options else pickle.loads(pickle.dumps(batch)).to_pyg()
            real = sum(batch.num_sampled_nodes)
            wanted = np.stack(tables)[data.node_source[:real], data.n_id[:real]]
            np.testing.assert_allclose(data.x[:real], wanted, rtol=0.0021)
            assert not data.x[real:].any() and (data.pos[:real] == 1 / 3).all()


IN_DGL = """
import sys, torch, graphfeed
with graphfeed.Loader(sys.argv[2], socket=sys.argv[1]) as loader:
    feat = next(loader).to_dgl()[0].srcnodes["atom"].data["feat"]
assert feat.dtype == torch.float32 and len(feat) > 0 and 0.99 < feat.min() < feat.max() < 2.01
"""


def test_types_have_their_own_scales_and_dgl_gets_floats(lab, tmp_path):
    molecules.write_typed(lab.streams / "typed")
    keys = {"sources": [{"path": "typed", "type": "ring"}], "names": ["typed"], "global_batch_size": 8, "fanouts": [2]}
    exact = support.write_stream(lab.streams / "exact.yaml", **keys).stem
    with lab.loader(stream := lab.stream(**keys)) as coded, lab.loader(exact) as plain:
        found, wanted = (next(loader).to_pyg().x_dict for loader in (coded, plain))
        assert all(np.allclose(found[name], wanted[name], atol=0.002, rtol=0) for name in ("atom", "ring"))
    python = os.environ.get("GRAPHFEED_DGL_PYTHON")
    support.require(python, "GRAPHFEED_DGL_PYTHON, an interpreter that has DGL")
    support.run_command(
        python, "-c", IN_DGL, lab.socket, stream, env={"DGLBACKEND": "pytorch", "DGLDEFAULTDIR": tmp_path}
    )


def test_a_growing_graph_is_refused(tmp_path):
    said = support.run("validate", "--data", growing.begin(tmp_path, feature_dtype="int8") / "daily.yaml", check=False)
    assert said.returncode == 1 and "`feature_dtype: int8` cannot go with `append`" in said.stderr
