"""The client's frame reader, against plain pyarrow and against damaged frames."""

import pickle
import random
import struct

import ml_dtypes
import numpy as np
import pyarrow as pa
import pytest

import graphfeed
import support
from client_support import STREAMS, expected_column


def read_with_pyarrow(frame):
    header_bytes, payload_bytes = struct.unpack_from("<IQ", frame, 12)
    (record,) = pa.ipc.open_stream(bytes(frame[header_bytes : header_bytes + payload_bytes]))
    record.validate(full=True)
    columns = {}
    for name, column in zip(record.schema.names, record.columns, strict=True):
        values = column[0].values
        is_matrix = pa.types.is_fixed_size_list(values.type)
        columns[name] = (
            values.flatten().to_numpy().reshape(-1, values.type.list_size) if is_matrix else values.to_numpy()
        )
    return columns


def all_arrays(batch):
    """Everything that a batch shows, under the names that the frame format gives it."""
    found = {
        "step": np.array([batch.step], np.uint64),
        "plan": np.array([batch.plan], np.uint64),
        "weights": list(batch.weights.values()),
        "counts": list(batch.counts.values()),
        **{name: getattr(batch, name) for name in ("node_type", "seed_time", "edge_label")},
    }
    typed = batch.node_type is not None
    node_sets = {f"node_type/{at}/": nodes for at, nodes in enumerate(batch.node_types.values()) if typed}
    edge_sets = {f"edge_type/{at}/": edges for at, edges in enumerate(batch.edge_types.values()) if typed}
    for prefix, nodes in {"": batch, **node_sets}.items():
        found |= {
            prefix + name: getattr(nodes, name)
            for name in ("node_ids", "node_source", "node_seed", "num_sampled_nodes")
        }
        found |= {f"{prefix}nodes/{name}": values for name, values in nodes.nodes.items()}
    for prefix, edges in {"": batch, **edge_sets}.items():
        found |= {prefix + name: getattr(edges, name) for name in ("edge_ids", "num_sampled_edges")}
        pairs = {name: getattr(edges, name) for name in ("edge_index", "edge_label_index")}
        found |= {prefix + name: np.concatenate(rows) for name, rows in pairs.items() if rows is not None}
        found |= {f"{prefix}edges/{name}": values for name, values in edges.edges.items()}
    for at, hop in enumerate(batch.hops):
        found |= {f"hop/{at}/{name}": values for name, values in vars(hop).items()}
    return {name: np.asarray(values) for name, values in found.items() if values is not None}


@pytest.fixture
def frame(daemon):
    with daemon.loader("mix", global_batch_size=2) as loader:
        return bytes(next(loader).frame)


@pytest.mark.parametrize("stream", STREAMS)
def test_a_batch_shows_what_pyarrow_reads(daemon, stream):
    with daemon.loader(stream) as loader:
        batch = next(loader)
        assert batch.state == loader.state_dict()
    expected = read_with_pyarrow(batch.frame)
    del expected["state"]
    for copy in (batch, graphfeed.Batch.decode(batch.frame), pickle.loads(pickle.dumps(batch))):
        found = all_arrays(copy)
        assert found.keys() == expected.keys()
        for name, values in found.items():
            assert (values.shape, values.tobytes()) == (expected[name].shape, expected[name].tobytes()), name


def test_arrays_are_writable_views_of_the_frame(daemon):
    with daemon.loader("mix") as loader:
        batch = next(loader)
    np.testing.assert_array_equal(batch.nodes["feat"], expected_column(daemon.tables, batch, "feat"))
    for array in (batch.node_ids, batch.edge_index, batch.nodes["feat"], batch.hops[1].indices):
        assert array.flags.writeable and np.shares_memory(array, np.frombuffer(batch.frame, np.uint8))


def test_columns_keep_their_dtypes(daemon):
    with daemon.loader("odd") as loader:
        batch = next(loader)
    for name, values in batch.nodes.items():
        np.testing.assert_array_equal(values, daemon.tables["odd"][name][batch.node_ids], strict=True)
    assert len(batch.nodes) == 5


def test_bfloat16_columns_are_numbers_in_the_frames_own_memory(daemon):
    with daemon.loader("bfloat16") as loader:
        batch = next(loader)
    expected = expected_column(daemon.tables, batch, "feat").astype(ml_dtypes.bfloat16)
    for copy in (batch, graphfeed.Batch.decode(batch.frame), pickle.loads(pickle.dumps(batch))):
        feat = copy.nodes["feat"]
        assert feat.dtype == ml_dtypes.bfloat16 and np.array_equal(feat * 2, expected * 2)
        assert np.shares_memory(feat, np.frombuffer(copy.frame, np.uint8))


LAZY_IMPORT = """
import sys
import graphfeed

with graphfeed.Loader("bfloat16", socket=sys.argv[1]) as loader:
    batch = graphfeed.Batch.decode(next(loader).frame)
assert batch.nodes is not None if sys.argv[2] == "reads" else batch.edge_index.size
print("ml_dtypes" in sys.modules)
"""


def test_ml_dtypes_is_imported_only_for_a_bfloat16_array(daemon):
    imported = [support.run_python(LAZY_IMPORT, daemon.socket, use).stdout for use in ("reads", "ignores")]
    assert imported == ["True\n", "False\n"]


def test_another_version_is_refused_with_both_numbers(frame):
    with pytest.raises(graphfeed.FrameError, match="version 7, and this client reads version 1"):
        graphfeed.Batch.decode(frame[:8] + struct.pack("<I", 7) + frame[12:])
    with pytest.raises(graphfeed.FrameError, match="not a graphfeed frame"):
        graphfeed.Batch.decode(b"PAR1" + frame[4:])


def test_every_truncation_is_refused(frame):
    for length in range(len(frame)):
        with pytest.raises(graphfeed.FrameError, match="truncated"):
            graphfeed.Batch.decode(frame[:length])


def test_a_misaligned_frame_with_bytes_after_it_decodes(frame):
    batch = graphfeed.Batch.decode(memoryview(b"x" + frame + b"more")[1:])
    assert batch.node_ids.flags.aligned and batch.frame == frame


def test_a_garbled_frame_is_refused_or_wholly_readable(frame):
    chance, refused = random.Random(0), 0
    for _ in range(2000):
        garbled = bytearray(frame)
        for _ in range(chance.randint(1, 3)):
            garbled[chance.randrange(len(frame))] = chance.choice([0, 1, 0x7F, 0x80, 0xFF, chance.randrange(256)])
        try:
            batch = graphfeed.Batch.decode(garbled)
        except graphfeed.FrameError:
            refused += 1
        else:
            all_arrays(batch)
    assert 0 < refused < 2000
