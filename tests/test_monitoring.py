"""Metrics, alert rules and logs, and their lists in docs/operations.md."""

import fcntl
import http.client
import json
import os
import pty
import re
import shutil
import socket
import subprocess
from contextlib import closing, contextmanager
from pathlib import Path

import pytest
import yaml

import graphfeed
import mixes
import support

RULES = support.ROOT / "config" / "alerts.rules"


def documented(heading):
    """The names in the first column of a section's table."""
    section = (support.ROOT / "docs" / "operations.md").read_text().split(f"\n## {heading}\n")[1].split("\n## ")[0]
    return {name for cell in re.findall(r"^\| (`.*?) \|", section, re.MULTILINE) for name in re.findall(r"\w+", cell)}


def promtool(*args, **options):
    support.require(shutil.which("promtool"), "Prometheus's promtool")
    return support.run_command("promtool", *args, **options)


def address_of(daemon):
    host, port = daemon.wait_for_event("daemon_started")["metrics"].split(":")
    return host, int(port)


def get(daemon, path="/metrics"):
    with closing(http.client.HTTPConnection(*address_of(daemon), timeout=support.DEADLINE_S)) as connection:
        connection.request("GET", path)
        response = connection.getresponse()
        return response.status, response.read().decode()


def scrape(daemon):
    """Each series' value, by its name without `graphfeed_` and its labels' values."""
    lines = re.findall(r"^graphfeed_(\w+)(.*) (\S+)$", get(daemon)[1], re.MULTILINE)
    return {(name, *re.findall(r'="(.*?)"', labels)): float(value) for name, labels, value in lines}


@pytest.fixture
def metered(serve, mix):
    mix({"a": 3, "b": 1}, total_steps=10)
    daemon = serve(mix.folder, "--metrics", "localhost:0")
    daemon.wait_for_event("stream_loaded")
    return daemon


def test_metrics_count_what_trainers_got_and_keep_it_when_runs_end(metered):
    idle = scrape(metered)
    assert (idle["batches_total", "mix"], idle["source_weight", "mix", "a"]) == (0, 0.75)
    with metered.loader("mix") as loader:
        frame_bytes = sum(len(batch.frame) for batch in loader)
        running = scrape(metered)
    assert (running["batches_total", "mix"], running["batch_bytes_total", "mix"]) == (10, frame_bytes)
    assert [running["source_seeds_total", "mix", name] for name in "ab"] == [90, 30]
    assert (running["trainers", "mix"], running["source_weight", "mix", "b"]) == (1, 0.25)
    assert running["slots",] >= 1 and running["shared_memory_bytes",] > 0
    causes = {key[2]: seconds for key, seconds in running.items() if key[0] == "wait_seconds_total"}
    assert set(causes) == {"compiling", "sampling", "gathering", "slot_shortage"} and sum(causes.values()) > 0

    support.wait_until(lambda: scrape(metered)["runs", "mix"] == 0, "the run to end")
    ended = scrape(metered)
    assert all(ended[key] == value for key, value in running.items() if key[0].endswith("_total"))


def test_eval_runs_have_series_of_their_own_and_no_part_in_the_weights(metered):
    with metered.loader("mix", mode="eval", split="val") as val:
        counts = [batch.counts for batch in val]
        assert scrape(metered)["source_weight", "mix", "a"] == 0.75
        with metered.loader("mix") as train:
            assert len(list(train)) == 10
            running = scrape(metered)
    support.wait_until(lambda: not mixes.runs_of(metered), "the runs to end")
    for now in (running, scrape(metered)):
        assert (now["batches_total", "mix"], now["eval_batches_total", "mix"]) == (10, len(counts))
        assert (now["source_weight", "mix", "a"], now["source_seeds_total", "mix", "a"]) == (0.75, 90)
        assert now["eval_source_seeds_total", "mix", "a"] == sum(count["a"] for count in counts) > 0
    assert metered.status()["streams"][0]["totals"]["batches"] == 10 + len(counts)


def test_metrics_show_steered_runs_and_the_fewest_passes_left(serve, mix):
    mix({"a": 1, "b": 1}, sources=[{"path": "a", "max_passes": 4}, "b"], names=["a", "b"], total_steps=5)
    daemon = serve(mix.folder, "--metrics", "localhost:0")
    with daemon.loader("mix") as plain, daemon.loader("mix") as steered:
        steered.set_weights({"a": 1})
        assert [next(loader).step for loader in (plain, steered) for _ in range(5)][-1] == 4
        now = scrape(daemon)
    assert (now["runs_steered", "mix"], now["source_passes_left", "mix", "a"]) == (1, 2)
    assert ("source_passes_left", "mix", "b") not in now


def test_a_stream_that_serves_only_eval_runs_is_not_stalled(tmp_path):
    values = {"trainers_waiting": "1+0x60", "batches_total": "0+0x60", "eval_batches_total": "0+600x60"}
    series = [{"series": f'graphfeed_{name}{{stream="mix"}}', "values": values[name]} for name in values]
    check = {"eval_time": "45m", "alertname": "GraphfeedStalled", "exp_alerts": []}
    test = {"interval": "1m", "input_series": series, "alert_rule_test": [check]}
    promtool("test", "rules", support.write_stream(tmp_path / "test.yml", rule_files=[RULES], tests=[test]))


def test_metrics_follow_edits_and_labels_do_not_pile_up(metered, mix):
    series = len(scrape(metered))
    with metered.loader("mix", run="a name of the user's") as loader:
        next(loader)
    with pytest.raises(graphfeed.Error, match="no stream"):
        metered.loader("absent")
    support.wait_until(lambda: not mixes.runs_of(metered), "the runs to end")
    mix({"a": 1, "c": 1})
    metered.command("reload")
    mix({"a": -1})
    metered.command("reload", check=False)
    now = scrape(metered)
    assert (now["reloads_total", "mix", "applied"], now["stream_refused", "mix"]) == (1, 1)
    assert now["reloads_total", "mix", "refused"] >= 1
    assert now["source_weight", "mix", "c"] == 0.5 and len(now) == series


def test_prometheus_reads_the_metrics_whatever_the_names(metered, mix, small_graphs):
    name = 'a"} 1\\'
    support.write_stream(mix.folder / 'line\nbreak".yaml', sources=[small_graphs / "a"], names=[name])
    metered.command("reload")
    text = get(metered)[1]
    promtool("check", "metrics", input=text)
    assert r'graphfeed_source_weight{stream="line\nbreak\"",source="a\"} 1\\"} 1' in text


def test_the_docs_and_the_alerts_name_the_metrics_that_are_served(metered, mix):
    mix({"a": 1}, max_passes=1)
    with metered.loader("mix") as loader:
        next(loader)
        served = {f"graphfeed_{key[0]}" for key in scrape(metered)}
    assert documented("Metrics") == served
    assert set() < set(re.findall(r"graphfeed_\w+", RULES.read_text())) <= served
    promtool("check", "rules", RULES)


@pytest.mark.parametrize("is_faulty", [False, True])
def test_every_alert_fires_on_its_fault_and_none_on_a_healthy_daemon(metered, tmp_path, is_faulty):
    with metered.loader("mix") as loader:
        next(loader)
        lines = re.findall(r"^(graphfeed_\S+) (\S+)$", get(metered)[1], re.MULTILINE)
    changes = {"batches_total": "0+600x60"}
    if is_faulty:
        changes = dict.fromkeys(["trainers_waiting", "stream_refused", "source_degraded"], "1+0x60")
        changes |= dict.fromkeys(["wait_seconds_total", "hdfs_errors_total", "log_lines_dropped_total"], "0+9x60")
        changes |= dict.fromkeys(["s3_requests_total", "s3_errors_total"], "0+9x60")
        changes |= dict.fromkeys(["shared_memory_bytes", "shared_memory_limit_bytes"], "5+0x60")
    lines = {series: changes.get(re.match(r"graphfeed_(\w+)", series)[1], f"{value}+0x60") for series, value in lines}
    lines['up{job="graphfeed"}'] = f"{int(not is_faulty)}+0x60"
    alerts = [rule["alert"] for rule in yaml.safe_load(RULES.read_text())["groups"][0]["rules"]]
    check = {
        "expr": 'group by (alertname) (ALERTS{alertstate="firing"})',
        "eval_time": "45m",
        "exp_samples": [{"labels": f'{{alertname="{alert}"}}', "value": 1} for alert in alerts if is_faulty],
    }
    series = [{"series": name, "values": values} for name, values in lines.items()]
    test = {"interval": "1m", "input_series": series, "promql_expr_test": [check]}
    promtool("test", "rules", support.write_stream(tmp_path / "test.yml", rule_files=[RULES], tests=[test]))


def test_odd_requests_for_metrics_harm_nothing(metered):
    assert get(metered, "/")[0] == 404 and get(metered, "/metrics?x=1")[0] == 200
    odd = [
        b"",
        b"\xff\x00\r\n\r\n",
        b"GET /" + b"x" * 70_000,
        b"PUT / HTTP/1.1\r\nContent-Length: 99999999999999\r\n\r\n",
    ]
    for request in odd:
        with socket.create_connection(address_of(metered)) as client:
            client.sendall(request)
            assert scrape(metered)["threads",] >= 1


@pytest.mark.parametrize(("padding_bytes", "status"), [(60_000, 200), (66_000, 431)])
def test_a_scrape_is_one_request_of_limited_size(metered, padding_bytes, status):
    with socket.create_connection(address_of(metered), timeout=support.DEADLINE_S) as client:
        client.sendall(b"GET /metrics HTTP/1.1\r\nPadding: " + b"x" * padding_bytes + b"\r\n\r\n")
        response = http.client.HTTPResponse(client)
        response.begin()
        assert (response.status, response.getheader("Connection")) == (status, "close")


def test_a_scraper_that_closes_its_sending_half_is_answered(metered):
    with socket.create_connection(address_of(metered), timeout=support.DEADLINE_S) as client:
        client.sendall(b"GET /metrics HTTP/1.0\n\n")
        client.shutdown(socket.SHUT_WR)
        assert b"\ngraphfeed_threads " in client.makefile("rb").read()


def test_metrics_are_off_unless_asked_for_and_a_taken_port_is_named(serve, metered, mix, tmp_path):
    def listens_on_tcp(daemon):
        process = Path(f"/proc/{daemon.process.pid}")
        inodes = [line.split()[9] for line in (process / "net" / "tcp").read_text().splitlines()[1:]]
        return any(os.path.realpath(fd).endswith(f"[{inode}]") for fd in (process / "fd").iterdir() for inode in inodes)

    assert listens_on_tcp(metered) and not listens_on_tcp(serve(mix.folder))
    address = "{}:{}".format(*address_of(metered))
    second = support.run("serve", mix.folder, "--socket", metered.home / "second", "--metrics", address, check=False)
    assert second.returncode == 1 and f"cannot serve metrics at {address}" in second.stderr


def test_the_docs_list_exactly_the_events_in_the_code():
    files = [
        file for file in (support.ROOT / "src").rglob("*.rs") if "tests" not in file.relative_to(support.ROOT).stem
    ]
    assert documented("Events") == {name for file in files for name in re.findall(r'event = "(\w+)"', file.read_text())}


def test_json_lines_share_their_keys_and_nothing_is_logged_per_batch(serve, mix):
    mix({"a": 1}, total_steps=300)
    daemon = serve(mix.folder)
    with daemon.loader("mix") as loader:
        assert sum(1 for _ in loader) == 300
    daemon.stop()
    assert 4 <= len(daemon.log) < 10
    assert {tuple(json.loads(line))[:4] for line in daemon.log} == {("timestamp", "level", "event", "message")}


def test_a_repeating_fault_is_logged_five_times_and_then_counted(serve, mix):
    mix({"a": 1})
    daemon = serve(mix.folder)
    for _ in range(40):
        with mixes.raw_connection(daemon) as client:
            client.sendall(b"nonsense\n")
            assert b"error" in client.recv(1000)
    daemon.stop()
    assert [event.get("suppressed") for event in daemon.find_events("client_refused")] == [None] * 5 + [35]


@contextmanager
def logging_to(descriptor, streams, *flags):
    """A daemon whose standard error is `descriptor`. Gives the process and its socket."""
    folder = support.short_temp_folder()
    command = [support.BINARY, "serve", streams, "--socket", folder / "socket", "--state-dir", folder / "state", *flags]
    with subprocess.Popen(command, stderr=descriptor, env=support.environment({"NO_COLOR": None})) as process:
        os.close(descriptor)
        try:
            yield process, folder / "socket"
        finally:
            process.kill()
    shutil.rmtree(folder)


@pytest.mark.parametrize(("connect", "level"), [(pty.openpty, "\x1b[32mINFO \x1b[0m"), (os.pipe, "INFO ")])
def test_the_log_is_text_by_default_and_coloured_only_on_a_terminal(mix, connect, level):
    mix({"a": 1})
    reading, writing = connect()
    with open(reading) as log, logging_to(writing, mix.folder) as (_, path):
        line = log.readline()
    assert re.match(rf"\d{{4}}-\S+Z {re.escape(level)} daemon_started: ready .*socket={path} ", line)


@pytest.mark.parametrize("is_closed", [False, True])
def test_a_blocked_or_closed_log_stalls_neither_training_nor_the_stop(mix, is_closed):
    mix({"a": 1})
    reading, writing = os.pipe()
    os.write(writing, bytes(fcntl.fcntl(writing, fcntl.F_GETPIPE_SZ)))
    with open(reading) as log:
        if is_closed:
            log.close()
        with logging_to(writing, mix.folder) as (process, path):
            support.wait_until(path.exists, "the socket")
            with graphfeed.Loader("mix", socket=path) as loader:
                next(loader)
                mix({"a": 1, "b": 1})
                support.run("reload", "--socket", path)
                mixes.take_until_weights(loader, {"a": 1, "b": 1}, limit=200)
            process.terminate()
            assert process.wait(support.DEADLINE_S) == 0
