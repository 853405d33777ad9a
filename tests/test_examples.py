"""The examples, run as a user would run them."""

import json
import re
import statistics
import subprocess
import sys

import psutil
import pytest

import support

EXAMPLES = support.ROOT / "examples"
TORCHRUN = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr", "127.0.0.1"]
TORCHRUN += ["--nproc-per-node", "2"]
LOOPBACK = {"GLOO_SOCKET_IFNAME": "lo"}


def classify(*args, **options):
    output = support.run_command(sys.executable, EXAMPLES / "node_classification.py", *args, **options).stdout
    return json.loads(output.rsplit("test accuracy: ", 1)[1])


def test_node_classification_learns_from_the_edges():
    assert classify()["toy"] > 0.85  # A node's own features give about 0.55.


def steer(*args, **options):
    """Gives what it printed at each call, and the test accuracies."""
    output = support.run_command(*TORCHRUN, EXAMPLES / "steered_mix.py", *args, env=LOOPBACK, **options).stdout
    calls, accuracy = output.rsplit("test accuracy: ", 1)
    return [json.loads(line) for line in calls.splitlines()], json.loads(accuracy)


def test_the_steered_mix_moves_toward_the_worst_loss():
    calls, accuracy = steer("--steps", 75)
    assert max(calls[0]["next"], key=calls[0]["next"].get) == max(calls[0]["losses"], key=calls[0]["losses"].get)
    assert [call["had"] for call in calls[1:]] == [pytest.approx(call["next"]) for call in calls[:2]]
    assert min(accuracy.values()) > 0.8


@pytest.mark.long
def test_the_worst_accuracy_of_each_mix_of_the_citation_graphs(shared_data):
    graphs = [shared_data / name for name in ("acmv9", "citationv1", "dblpv7")]
    worst = {}
    for mix in ("steered", "size", "equal"):
        runs = [steer(*graphs, "--classes", 5, "--mix", mix, "--seed", seed, timeout=1200) for seed in range(3)]
        worst[mix] = [round(100 * min(accuracy.values()), 1) for _, accuracy in runs]
        print(mix, worst[mix], [call["next"] for calls, _ in runs for call in calls[-1:]])
    assert min(map(statistics.mean, worst.values())) > 75


def test_a_killed_torchrun_job_resumes_with_the_same_batches_and_losses(tmp_path):
    command, env = [*TORCHRUN, str(EXAMPLES / "distributed_mix.py"), str(tmp_path)], LOOPBACK

    before = []
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=support.environment(env)) as job:
        for line in job.stdout:
            before.append(line.strip())
            if line.startswith("step 110:"):
                break
        for process in [*psutil.Process(job.pid).children(), job]:
            process.kill()
    after = support.run_command(*command, env=env).stdout.splitlines()

    assert [int(re.match(r"step (\d+):", line)[1]) for line in after] == list(range(101, 200))
    assert after[:10] == before[101:111]
    assert "'small': 0}" in before[0] and "'small': 0}" not in after[-1]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("save_every_steps", "limit", "stop_at", "end"),
    [(10, "max_steps", 20, 60), (10, "max_steps", 30, 60), (None, "max_epochs", 2, 3)],
    ids=["between epochs", "in mid-epoch", "from the default checkpoint"],
)
def test_lightning_resumes_at_the_right_step(tmp_path, capsys, save_every_steps, limit, stop_at, end):
    import lightning_training

    def steps_of(folder, until):
        lightning_training.train(tmp_path / folder, save_every_steps, **{limit: until})
        return re.findall(r"epoch (\d+), step (\d+), batch (\d+): loss (.*)", capsys.readouterr().out)

    unbroken = steps_of("unbroken", end)
    assert [tuple(map(int, line[:3])) for line in unbroken] == [(step // 20, step, step) for step in range(60)]
    assert steps_of("broken", stop_at) + steps_of("broken", end) == unbroken


@pytest.mark.long
@pytest.mark.parametrize(
    ("with_pygs_loader", "classes", "batch_size", "steps", "seeds"),
    [
        ({"cora": 80.2}, 7, 140, 100, 5),
        ({"acmv9": 78.9, "citationv1": 82.3, "dblpv7": 80.0}, 5, 128, 150, 2),
    ],
    ids=["cora", "three graphs"],
)
def test_accuracy_matches_pygs_loader(shared_data, with_pygs_loader, classes, batch_size, steps, seeds):
    args = [*(shared_data / name for name in with_pygs_loader), "--classes", classes, "--batch-size", batch_size]
    runs = [
        classify(*args, "--epochs", 1, "--steps-per-epoch", steps, "--seed", seed, timeout=1200)
        for seed in range(seeds)
    ]
    percent = {name: 100 * statistics.mean(run[name] for run in runs) for name in with_pygs_loader}
    print(percent)
    assert percent == pytest.approx(with_pygs_loader, abs=1.5)


def test_embeddings_grow_with_the_months_and_resume_from_before_a_growth(shared_data, tmp_path):
    command = [sys.executable, EXAMPLES / "growing_graph.py", shared_data / "movielens-small", tmp_path, "--months"]
    first, second = (support.run_command(*command, months).stdout.splitlines() for months in (2, 4))
    assert second[0].startswith("resumed at step")
    rows = [
        re.fullmatch(r"month (\d): (\d+) users, \d+ films, loss (.*)", line).groups() for line in first + second[1:]
    ]
    months, users, losses = (list(map(float, column)) for column in zip(*rows, strict=True))
    assert months == [0, 1, 2, 3] and users == sorted(set(users)) and losses[-1] < 0.6
