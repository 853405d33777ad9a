"""Small graphs and streams for the tests of runs, reloads and crashes."""

import hashlib
import json
import os
import socket
from pathlib import Path

import support

SEEDS = {"a": 30, "b": 45, "c": 60, "d": 21}  # Of each graph's `train` split.


def write_graphs(root):
    for number, (name, seeds) in enumerate(SEEDS.items()):
        support.write_random_graph(root / name, nodes=seeds * 5 // 3, edges=300, seed=number)
    return root


def keys(root, weights, **others):
    return {"data_root": root, "names_weights": weights, "global_batch_size": 12, "fanouts": [3, 2], **others}


def text(root, weights, **others):
    return "".join(f"{key}: {json.dumps(value, default=str)}\n" for key, value in keys(root, weights, **others).items())


def shares(weights):
    return {name: weight / sum(weights.values()) for name, weight in weights.items()}


def has_weights(batch, weights):
    wanted = shares(weights)
    return list(batch.weights) == list(wanted) and all(
        abs(batch.weights[name] - wanted[name]) < 1e-12 for name in wanted
    )


def take_until_weights(loader, weights, limit=100):
    """The first batch with these weights. It comes after the few that were prefetched."""
    for _ in range(limit):
        if has_weights(batch := next(loader), weights):
            return batch
    raise AssertionError(f"{limit} batches on, the weights are {batch.weights} and not {shares(weights)}")


def seeds_of(*batches):
    """The (source, node) pairs of some ranks' batches, sorted."""
    return sorted(
        (batch.sources[source], node)
        for batch in batches
        for source, node in zip(batch.node_source[: batch.num_seeds], batch.node_ids.tolist(), strict=False)
    )


def digest(batch):
    return hashlib.sha256(batch.frame).hexdigest()


def ranks(daemon, stream, world_size, run, **options):
    return [daemon.loader(stream, rank=rank, world_size=world_size, run=run, **options) for rank in range(world_size)]


def close_all(loaders):
    for loader in loaders:
        loader.close()


def runs_of(daemon):
    return [run for stream in daemon.status()["streams"] for run in stream["runs"]]


def descriptor_count(daemon):
    return len(os.listdir(f"/proc/{daemon.process.pid}/fd"))


def mapped_slots(daemon):
    return Path(f"/proc/{daemon.process.pid}/maps").read_text().count("graphfeed-slot")


def raw_connection(daemon):
    connection = socket.socket(socket.AF_UNIX)
    connection.settimeout(support.DEADLINE_S)
    connection.connect(str(daemon.socket))
    return connection


def hello(stream, **changes):
    message = {"type": "hello", "protocol": 1, "stream": stream, "run": "raw", "rank": 0, "world_size": 1}
    return json.dumps({**message, "local_world_size": 1, **changes}).encode() + b"\n"


def positions(state):
    """How many seeds each source of a checkpoint has given."""
    lists = state["sources"]
    rows = zip(lists["name"], lists["pass"], lists["pass_size"], lists["offset"], strict=True)
    return {name: passes * size + offset for name, passes, size, offset in rows}
