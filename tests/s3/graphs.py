"""Small graphs for S3, and checks of what graphfeed makes of them."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import support
from hdfs.graphs import assert_whole, stream


def parquet(**columns):
    sink = pa.BufferOutputStream()
    pq.write_table(pa.table(columns), sink)
    return sink.getvalue().to_pybytes()


def put(s3, tmp_path, seed=0):
    """Writes a graph with a file for its nodes and a folder for its edges. Returns its URL and its columns."""
    folder = tmp_path / f"graph-{seed}"
    columns = support.write_random_graph(folder, seed=seed, split=False)
    (folder / "edges.parquet").unlink()
    for part in range(2):
        halves = {end: np.array_split(columns[end], 2)[part] for end in ("src", "dst")}
        support.write_table(folder / "edges" / f"part-{part}.parquet", **halves)
    return s3.put(folder, f"{s3.new_folder()}/graph"), columns


def compile_graph(url, tmp_path, env, check=True):
    return support.run("compile", url, "--cache-dir", tmp_path / "cache", env=env, check=check)


def refusal(url, tmp_path, env):
    """The error of a compile that must fail."""
    done = compile_graph(url, tmp_path, env, check=False)
    assert done.returncode == 1 and "panicked" not in done.stderr, done.stderr
    return done.stderr


def assert_served(url, columns, tmp_path, env):
    """A new daemon, on the cache that `compile_graph` fills, serves exactly these columns."""
    file = support.write_stream(tmp_path / "whole.yaml", **stream(url))
    with support.Daemon(file, env=env, cache_dir=tmp_path / "cache") as daemon:
        assert_whole(daemon.loader("whole"), columns)
        assert not daemon.find_events("source_degraded")
