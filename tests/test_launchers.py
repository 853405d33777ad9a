"""Real jobs of two processes, under torchrun, mpirun and Lightning."""

import json
import os
import shutil
import sys

import pytest

import mixes
import support

BEFORE, AFTER = {"a": 1, "b": 1}, {"a": 1, "b": 3}
LOOPBACK = {"GLOO_SOCKET_IFNAME": "lo"}
# mpirun cannot be told to listen on loopback alone, so it gets a network that has nothing else.
OWN_NETWORK = ["unshare", "--user", "--map-root-user", "--net"]
RAISE_LOOPBACK = """
import fcntl, os, socket, struct, sys
SIOCSIFFLAGS, IFF_UP = 0x8914, 1
fcntl.ioctl(socket.socket(), SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))
os.execvp(sys.argv[1], sys.argv[1:])
"""
PRELUDE = """
import json, os, sys, warnings
import torch, torch.distributed as dist
import graphfeed, mixes, support

log = {}

def outcome(action):
    try:
        return action()
    except graphfeed.RunError as error:
        return f"RunError: {error}"

def finish(rank):
    with open(f"log-{rank}.json", "w") as file:
        json.dump(log, file)
"""
# After a collective a gloo thread still needs the GIL: a plain exit may abort, and destroying the group may hang.
EXIT = "\nfinish(dist.get_rank())\ndist.barrier()\nos._exit(0)\n"


def launch(launcher, script, folder, *args):
    """Gives the two ranks' logs."""
    (folder / "job.py").write_text(PRELUDE + script)
    support.run_command(*launcher, folder / "job.py", *args, env=LOOPBACK, cwd=folder)
    return [json.loads((folder / f"log-{rank}.json").read_text()) for rank in range(2)]


def frames_of_two_ranks(daemon, steps, **options):
    loaders = mixes.ranks(daemon, "mix", 2, "expected", **options)
    frames = [[mixes.digest(next(loader)) for _ in range(steps)] for loader in loaders]
    mixes.close_all(loaders)
    return frames


TWO_HOSTS = """
dist.init_process_group("gloo")
rank = dist.get_rank()
os.environ["GRAPHFEED_SOCKET"] = sys.argv[1 + rank]

def train(loader):
    # Rank 0 is first, so it learns of a difference only from the other.
    if rank == 1:
        dist.barrier()
    results = [outcome(lambda: next(loader).step) for _ in range(2)]
    if rank == 0:
        dist.barrier()
    dist.barrier()
    return results + [outcome(lambda: next(loader).step)]

with graphfeed.Loader("mix", world_size=1) as alone:
    states = [next(alone).state for _ in range(10)]

log["files"] = train(graphfeed.Loader("differs"))
log["from_file"] = train(graphfeed.Loader.from_file(f"host-{rank}/differs.yaml"))
log["seeds"] = train(graphfeed.Loader("mix", seed=rank, run="named"))
log["replicas"] = train(graphfeed.Loader("differs", rank=0, replicas=2))

same = {"a": 1, "b": 2} if rank else {"b": 2.0, "a": 1}
for name, weights in {"same calls": same, "own calls": {"a": 1, "b": rank}}.items():
    loader = graphfeed.Loader("mix")
    loader.set_weights(weights, delay=5)
    log[name] = train(loader)

loader = graphfeed.Loader("mix")
if rank == 0:
    loader.load_state_dict(states[4])
log["one rank loads"] = train(loader)

loader = graphfeed.Loader("mix", device="cpu")
if rank == 0:
    next(loader)
loader.load_state_dict(states[4])
log["one rank peeks"] = train(loader)
loader.load_state_dict(states[rank])
log["checkpoints"] = train(loader)
loader.load_state_dict(states[6])
log["mended"] = train(loader)

for count in (1, 2):
    loader = graphfeed.Loader("mix")
    if rank == 0:
        start = loader.state_dict()
        [next(loader) for _ in range(count)]
        loader.load_state_dict(start)
    loader.load_state_dict(states[4])
    log[f"one rank puts {count} back"] = train(loader)

loader = graphfeed.Loader("mix")
if rank == 0:
    next(loader), next(loader)
loader.load_state_dict(states[4])
log["one rank peeks twice"] = train(loader)

loader = graphfeed.Loader("mix", mode="eval", split="val", global_batch_size=4)
if rank == 0:
    next(loader)
loader.seek(1)
log["one rank peeks and all seek"] = train(loader)

# torchrun says that both ranks are on one host, and the daemons know better.
loader, replica = graphfeed.Loader("mix"), graphfeed.Loader("mix", rank=0, replicas=2)
own_group = [dist.new_group([member]) for member in range(2)][rank]
support.write_stream(f"host-{rank}/mix.yaml", **json.loads(sys.argv[3]))
support.run("reload")
log["edit"] = [next(loader).weights["a"] for _ in range(20)]
log["edit"] += [loader.sync(), next(loader).weights["a"]]
with warnings.catch_warnings(record=True) as caught:
    log["small group"] = [replica.sync(own_group), next(replica).weights["a"]]
log["small group"] += [replica.sync(), next(replica).weights["a"]]
log["small group's warning"] = " ".join(str(warning.message) for warning in caught)

loader = graphfeed.Loader("mix", socket=sys.argv[1], run="together")
log["one daemon"] = [loader.sync(), loader.sync() if rank else False]
"""


@pytest.fixture(scope="module")
def two_hosts(tmp_path_factory, small_graphs):
    folder = tmp_path_factory.mktemp("two-hosts")
    for rank, weights in enumerate([BEFORE, AFTER]):
        support.write_stream(folder / f"host-{rank}/mix.yaml", **mixes.keys(small_graphs, BEFORE))
        support.write_stream(folder / f"host-{rank}/differs.yaml", **mixes.keys(small_graphs, weights))
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr", "127.0.0.1"]
    edit = json.dumps(mixes.keys(small_graphs, AFTER), default=str)
    with support.Daemon(folder / "host-0") as first, support.Daemon(folder / "host-1") as second:
        return launch([*torchrun, "--nproc-per-node", 2], TWO_HOSTS + EXIT, folder, first.socket, second.socket, edit)


def shown(results):
    is_complaint = [str(result).startswith("RunError: the ranks follow different plans") for result in results]
    return ["error" if complains else result for result, complains in zip(results, is_complaint, strict=True)]


@pytest.mark.parametrize("case", ["files", "from_file", "seeds", "replicas"])
def test_hosts_that_start_on_different_plans_are_both_told(two_hosts, case):
    assert [shown(log[case]) for log in two_hosts] == [[0, 1, "error"], ["error"] * 3]


def test_so_are_ranks_that_load_different_checkpoints(two_hosts):
    assert [shown(log["checkpoints"]) for log in two_hosts] == [[1, 2, "error"], ["error"] * 3]
    assert [shown(log["one rank loads"]) for log in two_hosts] == [[5, 6, "error"], [0, "error", "error"]]
    assert [log["mended"] for log in two_hosts] == [[7, 8, 9]] * 2


def test_so_are_ranks_that_steer_by_their_own_losses(two_hosts):
    assert [log["same calls"] for log in two_hosts] == [[0, 1, 2]] * 2
    assert all("has called set_weights with other weights" in log["own calls"][-1] for log in two_hosts)


def test_a_rank_may_look_at_a_batch_alone(two_hosts):
    for case in ("one rank peeks", "one rank peeks twice", "one rank puts 1 back", "one rank puts 2 back"):
        assert [log[case] for log in two_hosts] == [[5, 6, 7]] * 2, case
    assert [log["one rank peeks and all seek"] for log in two_hosts] == [[1, 2, 3]] * 2


def test_hosts_take_an_edit_only_in_sync(two_hosts):
    assert [log["edit"] for log in two_hosts] == [[0.5] * 20 + [True, 0.25]] * 2
    assert [log["one daemon"] for log in two_hosts] == [[False, False]] * 2


def test_a_group_that_lacks_a_replica_takes_no_edit(two_hosts):
    assert [log["small group"] for log in two_hosts] == [[False, 0.5, True, 0.25]] * 2
    assert all("`group` of the run's 2 processes" in log["small group's warning"] for log in two_hosts)


OLD_TORCH = """
import sys
import torch.distributed as dist
from graphfeed import RunError, _group
from graphfeed._plans import PlanCheck

dist.init_process_group("gloo", init_method=f"file://{sys.argv[1]}", rank=0, world_size=1)
assert [_group.set_once("job", name) for name in "ab"] == ["a", "a"]
checks = [PlanCheck("run", rank, 2, b"") for rank in range(2)]
for step, plans in enumerate(["aa", "ab", "ab"]):
    for check, plan in zip(checks, plans):
        try:
            check.compare(step, plan)
            check.note_batch()
            print("agrees")
        except RunError:
            print("differs")
"""


def test_the_store_of_an_older_torch_serves_too(tmp_path):
    python = os.environ.get("GRAPHFEED_DGL_PYTHON")
    support.require(python, "GRAPHFEED_DGL_PYTHON, whose torch is older")
    printed = support.run_command(python, "-c", OLD_TORCH, tmp_path / "store", env=LOOPBACK).stdout
    assert printed.split() == ["agrees"] * 3 + ["differs"] * 3


MPI = """
rank = int(os.environ["OMPI_COMM_WORLD_RANK"])
os.environ["GRAPHFEED_SOCKET"] = sys.argv[1]
early = {
    "plain": graphfeed.Loader("mix"),
    "named": graphfeed.Loader("mix", run="job"),
    "on a device": graphfeed.Loader("mix", device="cpu"),
    "from_file": graphfeed.Loader.from_file(sys.argv[2]),
}
alone, resumed = graphfeed.Loader("mix", world_size=1), graphfeed.Loader("mix")
log["no group"] = outcome(lambda: next(early["plain"]).step)
resumed.load_state_dict(next(alone).state)
del os.environ["OMPI_COMM_WORLD_SIZE"]  # As under torch.multiprocessing.spawn, where nothing tells of other ranks.
peeked = graphfeed.Loader("mix")
next(peeked)

dist.init_process_group("gloo", init_method=f"file://{os.getcwd()}/store", rank=rank, world_size=2)
loaders = {**early, "late": graphfeed.Loader("mix"), "resumed": resumed, "peeked": peeked}
for name, loader in loaders.items():
    log[name] = [mixes.digest(next(loader)) for _ in range(3)]
log["alone"] = next(alone).num_seeds
dist.barrier()
runs = json.loads(support.run("status", "--json").stdout)["streams"][0]["runs"]
log["runs"] = {run["name"]: len(run["ranks"]) for run in runs if run["world_size"] == 2}
"""


def test_under_mpirun_a_loader_takes_the_rank_of_a_later_process_group(serve, mix, tmp_path):
    support.require(shutil.which("mpirun"), "Open MPI's mpirun")
    support.require(support.run_command(*OWN_NETWORK, "true", check=False).returncode == 0, "user namespaces")
    mix(BEFORE)
    daemon = serve(mix.folder)
    mpirun = ["mpirun", "--allow-run-as-root", "--oversubscribe", "--bind-to", "none", "--host", "localhost:2", "-n", 2]
    launcher = [*OWN_NETWORK, sys.executable, "-c", RAISE_LOOPBACK, *mpirun, sys.executable]
    logs = launch(launcher, MPI + EXIT, tmp_path, daemon.socket, mix.file)
    for log, frames in zip(logs, frames_of_two_ranks(daemon, 4), strict=True):
        assert "one of 2 tasks (OMPI_COMM_WORLD_SIZE)" in log["no group"] and "`world_size`" in log["no group"]
        assert [log[name] for name in ("plain", "named", "on a device", "from_file", "late")] == [frames[:3]] * 5
        assert log["resumed"] == log["peeked"] == frames[1:]
        assert log["alone"] == 12
        assert list(log["runs"].values()) == [2] * 6 and "job" in log["runs"]


LIGHTNING = """
import functools, importlib
lightning = importlib.import_module(sys.argv[1])
# Lightning's own store would listen on every address.
dist.init_process_group = functools.partial(dist.init_process_group, init_method=f"file://{os.getcwd()}/store")
os.environ["GRAPHFEED_SOCKET"] = sys.argv[2]

class Module(lightning.LightningModule):
    def __init__(self, name):
        super().__init__()
        self.weight, self.frames = torch.nn.Parameter(torch.zeros(1)), log.setdefault(name, [])
    def training_step(self, batch):
        self.frames.append(mixes.digest(batch))
        return self.weight.sum()
    def validation_step(self, batch):
        self.log("seeds", float(batch.num_seeds), reduce_fx="sum", sync_dist=self.trainer.world_size > 1)
    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.1)

def trainer(epochs, devices=2, strategy="ddp"):
    quiet = {"logger": False, "enable_progress_bar": False, "enable_checkpointing": False}
    return lightning.Trainer(accelerator="cpu", devices=devices, strategy=strategy, max_epochs=epochs, **quiet)

training = graphfeed.Loader("mix", steps_per_epoch=3, run="job")
validation = training.derive(split="val", mode="eval")
resumed = graphfeed.Loader.from_file(sys.argv[3], steps_per_epoch=3)
first = trainer(1)
first.fit(Module("first"), training, validation)
log["seeds"] = first.callback_metrics["seeds"].item()
first.save_checkpoint("saved.ckpt")
trainer(2).fit(Module("resumed"), resumed, validation, ckpt_path="saved.ckpt")
if first.is_global_zero:
    def seeds_on_one_device(loader):
        return trainer(1, devices=1, strategy="auto").validate(Module("alone"), loader, verbose=False)[0]["seeds"]
    log["share"] = outcome(lambda: seeds_on_one_device(validation))
    log["whole"] = seeds_on_one_device(graphfeed.Loader("mix", split="val", mode="eval", world_size=1))
"""


@pytest.mark.parametrize("package", ["lightning.pytorch", "pytorch_lightning"])
def test_lightning_ddp_shares_out_loaders_made_before_fit_and_resumes_them(serve, mix, tmp_path, package):
    mix(BEFORE)
    daemon = serve(mix.folder)
    logs = launch([sys.executable], LIGHTNING + EXIT, tmp_path, package, daemon.socket, mix.file)
    assert [log["first"] + log["resumed"] for log in logs] == frames_of_two_ranks(daemon, 6)
    assert [log["seeds"] for log in logs] == [10 + 15] * 2
    assert "`world_size=1`" in logs[0]["share"] and logs[0]["whole"] == 10 + 15
