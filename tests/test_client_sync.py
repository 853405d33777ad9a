"""`Loader.sync()` over gloo, with one daemon standing for each of two hosts."""

import json
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

import graphfeed
import support
from client_support import MIX

RANK = """
import json, os, sys
import torch.distributed as dist
import graphfeed, support
from client_support import MIX

rank, socket, stream_file, rendezvous = int(sys.argv[1]), *sys.argv[2:]
dist.init_process_group("gloo", init_method=f"file://{rendezvous}", rank=rank, world_size=2)
loader = graphfeed.Loader("mix", socket=socket)
log = []

def take(count):
    log.extend([batch.step, batch.plan, batch.weights["a"]] for batch in (next(loader) for _ in range(count)))

for editor in (0, 1):  # The hosts see the edit at different times.
    if rank == editor:
        support.write_stream(stream_file, **MIX | {"schedule": [{"schedule_type": "const", "weights": [0, 1]}]})
        support.run("reload", "--socket", socket)
    take(20)
    log.append(loader.sync())
take(20)
log.append(loader.sync())

for disagree in (lambda: next(loader), lambda: loader.load_state_dict(loader.state_dict() | {"seed": 9})):
    loader.seek(0)
    if rank == 1:
        disagree()
    next(loader)
    try:
        loader.sync()
    except graphfeed.RunError as error:
        log.append(str(error))
print(json.dumps(log), flush=True)
# After a collective a gloo thread still needs the GIL: a plain exit may abort, and destroying the group may hang.
os._exit(0)
"""


def test_two_hosts_switch_together_once_both_have_the_edit(serve, tmp_path):
    def run_rank(rank):
        for seed, name in enumerate("ab"):
            support.write_random_graph(tmp_path / str(rank) / name, seed=seed)
        stream_file = support.write_stream(tmp_path / str(rank) / "mix.yaml", **MIX)
        args = [rank, serve(stream_file.parent).socket, stream_file, tmp_path / "rendezvous"]
        return support.run_command(sys.executable, "-c", RANK, *args, env={"GLOO_SOCKET_IFNAME": "lo"}).stdout

    with ThreadPoolExecutor(2) as pool:
        log, other_log = map(json.loads, pool.map(run_rank, (0, 1)))

    assert log == other_log
    assert [entry for entry in log if isinstance(entry, bool)] == [False, True, False]
    batches = [entry for entry in log if isinstance(entry, list)]
    assert [(step, weight) for step, _, weight in batches] == [(step, 0.75 * (step < 40)) for step in range(60)]
    assert "steps [1, 2]" in log[-2] and "different plans" in log[-1]


def test_a_run_that_spans_hosts_needs_torch_distributed(daemon):
    loader = daemon.loader("mix", rank=0, world_size=2, local_world_size=1)
    with loader, pytest.raises(graphfeed.RunError, match="init_process_group"):
        loader.sync()
