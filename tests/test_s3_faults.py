"""Each fault of S3 ends in the right graph or a clear error, and none shows a secret."""

import itertools
import re
import time
import warnings

import pytest

import graphfeed
import support
from hdfs.graphs import assert_whole, stream
from s3 import graphs, server

IMPATIENT = {"AWS_READ_TIMEOUT": "500ms"}


def throttle(exchange):
    return exchange.refuse(503, "SlowDown")


def stall(exchange):
    return exchange.stall()


def cut(exchange):
    status, headers, body = exchange.fetch()
    return exchange.send(status, headers, body, sent_bytes=len(body) // 2)


def stall_halfway(exchange):
    return cut(exchange) and exchange.stall()


def trickle(exchange):
    status, headers, body = exchange.fetch()
    exchange.send(status, headers, body, sent_bytes=0)
    for index in range(len(body)):
        exchange.wfile.write(body[index : index + 1])
        time.sleep(0.02)
    return True


@pytest.mark.parametrize("fault", [throttle, stall, cut, stall_halfway])
def test_a_fault_that_passes_gives_the_right_graph(s3, relay, tmp_path, fault):
    url, columns = graphs.put(s3, tmp_path)
    pending = {("list", f"{url}/edges/"), ("head", f"{url}/nodes.parquet"), ("read", f"{url}/edges/part-1.parquet")}

    def once_each(exchange):
        request = (exchange.kind, exchange.url)
        return request in pending and (pending.discard(request) or fault(exchange))

    relay.fault = once_each
    graphs.compile_graph(url, tmp_path, relay.variables | {"AWS_READ_TIMEOUT": "1s"})
    assert not pending
    graphs.assert_served(url, columns, tmp_path, relay.variables)


@pytest.mark.parametrize(
    ("fault", "kind", "expected"),
    [
        (throttle, "list", "HTTP 503 SlowDown"),
        (throttle, "read", "HTTP 503 SlowDown"),
        (stall, "head", "no answer in 500ms"),
        (stall_halfway, "read", "no answer in 500ms"),
        (cut, "list", "the answer was cut short"),
        (cut, "read", "the answer was cut short"),
        (trickle, "read", "an answer took over 3s"),
    ],
)
def test_a_fault_that_lasts_gives_a_clear_error_and_caches_nothing(s3, relay, tmp_path, fault, kind, expected):
    url, columns = graphs.put(s3, tmp_path)
    relay.fault = lambda exchange: exchange.kind == kind and "/edges/" in exchange.url and fault(exchange)
    error = graphs.refusal(url, tmp_path, relay.variables | IMPATIENT)
    assert re.search(rf"{url}/edges\S*: S3 is unavailable: {expected}", error), error
    relay.mend()
    graphs.assert_served(url, columns, tmp_path, relay.variables)


@pytest.mark.parametrize("ignored_header", [None, "if-match"])
def test_an_object_that_is_replaced_during_a_read_never_mixes_two_versions(s3, relay, tmp_path, ignored_header):
    url, columns = graphs.put(s3, tmp_path)
    _, other_columns = graphs.put(s3, tmp_path, seed=1)
    nodes, numbers = f"{url}/nodes.parquet", itertools.count(1)
    new_bytes, statuses = (tmp_path / "graph-1" / "nodes.parquet").read_bytes(), []

    def replace_before_the_second_read(exchange):
        if (exchange.kind, exchange.url) != ("read", nodes) or next(numbers) != 2:
            return False
        s3.write(nodes, new_bytes)
        answer = exchange.fetch(without=ignored_header)
        statuses.append(answer[0])
        return exchange.send(*answer)

    relay.fault = replace_before_the_second_read
    assert "changed while it was being" in graphs.refusal(url, tmp_path, relay.variables)
    assert statuses == [206 if ignored_header else 412]
    graphs.assert_served(url, columns | {"feat": other_columns["feat"]}, tmp_path, relay.variables)


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({"AWS_SECRET_ACCESS_KEY": "wrong"}, "S3 refused (HTTP 403 SignatureDoesNotMatch); check AWS_ACCESS_KEY_ID"),
        ({"AWS_ACCESS_KEY_ID": "wrong"}, "S3 refused (HTTP 403 InvalidAccessKeyId); check AWS_ACCESS_KEY_ID"),
    ],
)
def test_wrong_keys_are_named_and_not_tried_again(s3, relay, tmp_path, changes, expected):
    url, _ = graphs.put(s3, tmp_path)
    assert f"{url}: {expected}" in graphs.refusal(url, tmp_path, relay.variables | changes)
    assert len(relay.requests) <= 2


def test_a_missing_bucket_is_told_from_a_missing_graph_or_file(s3, tmp_path):
    for url in ["s3://absent/graph", "s3://absent/stream.yaml", "s3://absent/"]:
        assert "there is no such bucket" in graphs.refusal(url, tmp_path, s3.variables)
    for url in [s3.new_folder(), f"{s3.new_folder()}/stream.yaml", f"{s3.new_folder()}/{'long' * 20000}"]:
        assert f"{url}: no such file or folder" in graphs.refusal(url, tmp_path, s3.variables)


def test_the_cached_graph_is_served_while_the_store_is_down(s3, relay, serve, tmp_path):
    url, columns = graphs.put(s3, tmp_path)
    file = support.write_stream(tmp_path / "whole.yaml", **stream(url))
    graphs.compile_graph(url, tmp_path, relay.variables)
    relay.fault = throttle
    daemon = serve(file, env=relay.variables | IMPATIENT, cache_dir=tmp_path / "cache")
    with pytest.warns(UserWarning, match="is served from the cache"):
        assert_whole(daemon.loader("whole"), columns)
    assert "S3 is unavailable: HTTP 503 SlowDown" in str(daemon.wait_for_event("source_degraded"))
    assert "S3 is unavailable" in str(daemon.status())
    relay.mend()

    def a_new_run_finds_the_store():
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            assert_whole(daemon.loader("whole"), columns)
        return "S3 is unavailable" not in str(daemon.status())

    support.wait_until(a_new_run_finds_the_store, "the store to be found back")


def test_no_secret_is_shown_or_stored(s3, relay, serve, tmp_path):
    url, columns = graphs.put(s3, tmp_path)
    streams, password = s3.new_folder(), "pass/word-in-a-url"
    with_login = url.replace("//", f"//me:{password}@")
    s3.write_stream(f"{streams}/whole.yaml", **stream(url))
    s3.write_stream(f"{streams}/login.yaml", **stream(with_login))
    s3.write_stream(f"{streams}/signed.yaml", **stream(f"https://127.0.0.1/g?X-Amz-Signature={password}"))
    s3.write_stream(f"{streams}/no-list.yaml", **stream(url) | {"sources": with_login})
    env = relay.variables | IMPATIENT | {"AWS_SESSION_TOKEN": server.SESSION_TOKEN}
    # SeaweedFS knows no such token.
    relay.fault = lambda exchange: exchange.send(*exchange.fetch(without="x-amz-security-token"))
    config = support.write_stream(tmp_path / "graphfeed.yaml", log_level="debug", poll_interval="200ms")
    daemon, shown = serve(streams, "--config", config, env=env), []

    def show(done):
        shown.append(done.stdout + done.stderr)
        return shown[-1]

    def show_refusal(name):
        with pytest.raises(graphfeed.StreamError) as raised:
            daemon.loader(name)
        shown.append(str(raised.value))

    assert_whole(daemon.loader("whole", run="job"), columns)
    for name in ["login", "signed", "no-list"]:
        show_refusal(name)
    assert "a URL takes no keys" in shown[0]
    s3.write_stream(f"{streams}/whole.yaml", **stream(with_login))
    assert "a URL takes no keys" in show(daemon.command("reload", check=False))
    assert "a URL takes no keys" in show(support.run("inspect", with_login, env=env, check=False))
    from_file = "import sys, graphfeed; graphfeed.Loader.from_file(sys.argv[1])"
    for location in [f"{with_login}/whole.yaml", f"s3://me:{password[5:]}@graphs"]:
        assert "a URL takes no keys" in show(support.run_python(from_file, location, env=env, check=False))
    endpoint = {"AWS_ENDPOINT_URL": env["AWS_ENDPOINT_URL"].replace("//", f"//me:{password[5:]}@")}
    assert "AWS_ENDPOINT_URL has a password" in show(support.run("inspect", url, env=env | endpoint, check=False))

    for status, code in [(403, "SignatureDoesNotMatch"), (400, "ExpiredToken"), (503, "SlowDown")]:
        relay.fault = lambda exchange, status=status, code=code: exchange.refuse(status, code)
        assert code in show(graphs.compile_graph(url, tmp_path, env, check=False))
        show(daemon.command("reload", check=False))
        support.wait_until(lambda code=code: code in show(daemon.command("status", "--json")), code)
        show(daemon.command("status", check=False))
        show(daemon.command("history", "job", "--json"))
    assert daemon.stop() == 0

    stored = [path.read_bytes().decode("latin-1") for path in daemon.home.rglob("*") if path.is_file()]
    signatures = {headers["authorization"].rpartition("=")[2] for _, _, headers in relay.requests}
    assert stored and all(headers["x-amz-security-token"] == server.SESSION_TOKEN for _, _, headers in relay.requests)
    everything = "\n".join([*shown, *daemon.log, *stored])
    secrets = [server.SECRET_KEY, server.SESSION_TOKEN, password[5:], *signatures]
    assert [secret for secret in secrets if secret in everything] == []
