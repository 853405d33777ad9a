"""Graphs and stream files on a real S3 server: every way in, listings, odd keys, and TLS."""

import re
import shutil
import ssl
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

import support
from hdfs.graphs import assert_whole, stream
from s3 import graphs, server
from s3.relay import Relay
from test_systemd import system_calls, tool, unit_values

FROM_FILE = """
import sys, graphfeed
(batch,) = graphfeed.Loader.from_file(sys.argv[1])
print(len(batch.node_ids), batch.edge_index.shape[1])
"""


def test_the_server_listens_on_loopback_alone(s3):
    held = {path.readlink().name for path in Path(f"/proc/{s3.process.pid}/fd").iterdir() if path.is_symlink()}
    rows = [line.split() for table in Path("/proc/net").glob("tcp*") for line in table.read_text().splitlines()[1:]]
    addresses = {row[1].split(":")[0] for row in rows if row[3] == "0A" and f"socket:[{row[9]}]" in held}
    assert addresses == {"0100007F"}


def test_a_folder_of_streams_is_served_and_watched(s3, serve, tmp_path):
    (first, first_columns), (second, second_columns) = (graphs.put(s3, tmp_path, seed) for seed in (0, 1))
    streams = first.removesuffix("graph") + "streams"
    s3.write_stream(f"{streams}/whole.yaml", **stream("../graph"))
    daemon = serve(streams.replace("s3:", "s3a:"), env=s3.variables)
    assert_whole(daemon.loader("whole"), first_columns)

    s3.write_stream(f"{streams}/later.yaml", **stream("graph"), data_root=second.removesuffix("/graph"))
    s3.delete(f"{streams}/whole.yaml")
    support.wait_until(lambda: daemon.find_events("stream_removed", stream="whole"), daemon.log_tail)
    support.wait_until(lambda: "later" in [found["name"] for found in daemon.status()["streams"]], daemon.log_tail)
    assert_whole(daemon.loader("later"), second_columns)


def test_the_commands_and_from_file_read_from_s3(s3, tmp_path):
    url, _ = graphs.put(s3, tmp_path)
    keys = stream(url.replace("s3:", "s3a:"))
    file = s3.write_stream(f"{s3.new_folder()}/whole.yaml", **keys | {"mode": "train", "total_steps": 5})
    env = s3.variables | {"GRAPHFEED_CACHE_DIR": tmp_path / "cache"}
    for command in [["compile"], ["validate", "--data"], ["plan"]]:
        support.run(*command, file, env=env)
    assert re.search(r"\b1,?000\b", support.run("inspect", url, env=env).stdout)
    s3.write_stream(file, **keys)
    assert support.run_python(FROM_FILE, file, env=env).stdout.split() == ["200", "1000"]


def test_a_table_of_more_keys_than_a_page_is_read_whole(s3, relay, tmp_path):
    url, ids = s3.new_folder(), np.arange(1100)
    columns = {"id": ids, "feat": ids.astype(np.float32), "src": ids, "dst": ids * 7 % len(ids)}
    s3.write(f"{url}/nodes.parquet", graphs.parquet(id=ids, feat=columns["feat"]))
    # Most keys are Hadoop's hidden checksums, which sort first and cost no reads. The parts lie across two pages.
    bodies = {f"{url}/edges/.part-{part:04}.crc": b"" for part in range(990)}
    for part, rows in enumerate(np.array_split(ids, 20)):
        bodies[f"{url}/edges/part-{part:04}.parquet"] = graphs.parquet(src=rows, dst=columns["dst"][rows])
    s3.write_all(bodies)
    tokens = []
    relay.fault = lambda exchange: tokens.append(exchange.query.get("continuation-token"))
    graphs.assert_served(url, columns, tmp_path, relay.variables)
    assert any(tokens)


def test_a_row_that_is_larger_than_a_request_is_read_in_pieces(s3, relay, tmp_path):
    columns = support.write_random_graph(tmp_path / "wide", nodes=2, edges=2, features=700_000, split=False)
    (tmp_path / "wide" / "nodes.parquet").unlink()
    np.save(tmp_path / "wide" / "nodes.npy", columns["feat"].astype(np.float64))
    (tmp_path / "wide" / "graph.yaml").write_text("nodes: [{id_from_row: 0}]")
    graphs.assert_served(s3.put(tmp_path / "wide", s3.new_folder()), columns, tmp_path, relay.variables)
    ranges = [re.findall(r"\d+", headers["range"]) for kind, _, headers in relay.requests if kind == "read"]
    assert max(int(last) - int(first) + 1 for first, last in ranges) == 4 << 20


def test_odd_keys_and_folder_markers_give_the_right_graph(s3, tmp_path):
    names = ["a b", "a+b", "a%20b", "100%", "a#b", "a?b", "a&b<c>", "größe-図", "a@b:c", "[a]*"]
    url, ids = f"{s3.new_folder()}/my graph+%41#?é", np.arange(len(names))
    columns = {"id": ids, "feat": ids.astype(np.float32), "src": ids, "dst": ids[::-1]}
    s3.write(f"{url}/nodes.parquet", graphs.parquet(id=ids, feat=columns["feat"]))
    for row, name in enumerate(names):
        part = graphs.parquet(src=[row], dst=columns["dst"][[row]])
        s3.write(f"{url}/edges/day={name}/part {name}.parquet", part)
    for marker in ["", "edges/", "edges/day=empty/", "edges_$folder$", "edges/day=a b_$folder$"]:
        s3.write(f"{url}/{marker}")
    graphs.assert_served(url, columns, tmp_path, s3.variables)

    s3.write(f"{url}/graph.yaml", b"{nodes: [{files: .//nodes.parquet}], edges: [{files: edges/day=*/*.parquet}]}")
    graphs.assert_served(url.replace("/my", "//my"), columns, tmp_path, s3.variables)


@pytest.mark.parametrize(
    ("prefix", "expected"),
    [
        ("edges//", 'edges: the key "{key}/edges//" has `//`'),
        ("edges/../", 'edges: the key "{key}/edges/../" has `//`, a `.` or `..` part'),
        ("edges/part-1.parquet/", "edges/part-1.parquet: this is both an object and a folder"),
    ],
)
def test_keys_that_no_folder_could_hold_are_refused_by_name(s3, relay, tmp_path, prefix, expected):
    """SeaweedFS keeps real folders, so the relay adds to its listing what S3 would."""
    url, _ = graphs.put(s3, tmp_path)
    key = url.removeprefix(f"s3://{server.BUCKET}/")

    def add_prefix(exchange):
        if exchange.url == f"{url}/edges/":
            status, headers, body = exchange.fetch()
            end = f"<CommonPrefixes><Prefix>{key}/{prefix}</Prefix></CommonPrefixes></ListBucketResult>"
            return exchange.send(status, headers, body.replace(b"</ListBucketResult>", end.encode()))
        return False

    relay.fault = add_prefix
    assert f"{url}/{expected.format(key=key)}" in graphs.refusal(url, tmp_path, relay.variables)


def test_a_graph_whose_name_is_also_an_objects_is_refused_unless_that_is_empty(s3, relay, tmp_path):
    url, columns = graphs.put(s3, tmp_path)

    def object_of(size):
        return lambda exchange: exchange.url == url and exchange.send(200, {"content-length": size}, b"")

    relay.fault = object_of(5)
    assert f"{url}: this is both an object and a folder" in graphs.refusal(url, tmp_path, relay.variables)
    relay.fault = object_of(0)
    graphs.assert_served(url, columns, tmp_path, relay.variables)


@pytest.mark.parametrize(
    ("key", "expected"),
    [
        ("graph/edges/__magic/job-1/part-2.pending", "a job is still writing this table"),
        ("_delta_log/0.json", "a Delta or Hudi table"),
    ],
)
def test_objects_that_are_not_the_table_are_noticed(s3, tmp_path, key, expected):
    url, _ = graphs.put(s3, tmp_path)
    s3.write(f"{url}/edges/_SUCCESS")
    s3.write(url.removesuffix("graph") + key, b"{}")
    assert expected in graphs.refusal(url, tmp_path, s3.variables)


def test_a_look_at_a_cached_graph_lists_each_folder_and_reads_nothing(s3, relay, tmp_path):
    url, _ = graphs.put(s3, tmp_path)
    graphs.compile_graph(url, tmp_path, relay.variables)
    reads = [headers for kind, _, headers in relay.requests if kind == "read"]
    assert reads and all("if-match" in headers for headers in reads)
    relay.requests.clear()
    graphs.compile_graph(url, tmp_path, relay.variables)
    # The graph's folder is listed three times, and its table and the two folders above it once each.
    assert Counter(kind for kind, _, _ in relay.requests) == {"list": 6, "head": 1}


def test_keys_that_may_list_only_the_graphs_prefix_are_enough(s3, relay, tmp_path):
    url, columns = graphs.put(s3, tmp_path)
    s3.write(f"{url}/graph.yaml", b"{nodes: [{files: nodes.parquet}], edges: [{files: edges/*.parquet}]}")

    def apply_policy(exchange):
        """S3 also denies such keys the news that an object is missing."""
        is_denied = not exchange.url.startswith(f"{url}/") or exchange.fetch()[0] == 404
        return is_denied and exchange.refuse(403, "AccessDenied")

    relay.fault = apply_policy
    graphs.assert_served(url, columns, tmp_path, relay.variables)
    assert f"{url}/none: no such file or folder" in graphs.refusal(f"{url}/none", tmp_path, relay.variables)
    assert "needs s3:ListBucket and s3:GetObject" in graphs.refusal(f"{url}-2", tmp_path, relay.variables)


def test_an_object_with_a_new_etag_alone_is_compiled_again(s3, relay, tmp_path):
    url, ids = s3.new_folder(), np.arange(2)

    def stop_the_clock(exchange):
        status, headers, body = exchange.fetch()
        return exchange.send(status, headers, re.sub(rb"(?<=<LastModified>)[^<]+", b"2020-01-01T00:00:00Z", body))

    relay.fault = stop_the_clock
    s3.write(f"{url}/nodes.parquet", graphs.parquet(id=ids, feat=ids.astype(np.float32)))
    for src, dst in [(0, 1), (1, 0)]:
        s3.write(f"{url}/edges.csv", f"src,dst\n{src},{dst}\n".encode())
        columns = {"id": ids, "feat": ids, "src": np.array([src]), "dst": np.array([dst])}
        graphs.assert_served(url, columns, tmp_path, relay.variables)


@pytest.fixture
def tls_relay(s3, tmp_path):
    """Its `certificate` is the one that it shows, and `other` one that it does not."""
    support.require(shutil.which("openssl"), "openssl")
    key, certificate, other = tmp_path / "key.pem", tmp_path / "certificate.pem", tmp_path / "other.pem"
    command = ["openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes"]
    command += ["-addext", "subjectAltName=IP:127.0.0.1", "-addext", "basicConstraints=CA:FALSE", "-keyout", key]
    for path in (other, certificate):
        support.run_command(*command, "-subj", f"/CN={path.stem}", "-out", path)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    with Relay(s3, tls) as relay:
        relay.certificate, relay.other = certificate, other
        yield relay


def test_https_needs_a_certificate_that_the_system_or_the_bundle_vouches_for(s3, tls_relay, tmp_path):
    url, columns = graphs.put(s3, tmp_path)
    bare_host = {"SSL_CERT_FILE": "/dev/null", "SSL_CERT_DIR": None}
    env = tls_relay.variables | bare_host
    assert "install the package ca-certificates" in graphs.refusal(url, tmp_path, env)
    assert "cannot trust 127.0.0.1" in graphs.refusal(url, tmp_path, env | {"SSL_CERT_FILE": tls_relay.other})
    graphs.assert_served(url, columns, tmp_path, env | {"AWS_CA_BUNDLE": tls_relay.certificate})
    graphs.compile_graph(url, tmp_path, env | {"SSL_CERT_FILE": tls_relay.certificate})
    graphs.compile_graph(url, tmp_path, s3.variables | bare_host)


def test_the_unit_allows_the_system_calls_and_sockets_of_a_compile_over_https(s3, tls_relay, tmp_path):
    url, _ = graphs.put(s3, tmp_path)
    env = tls_relay.variables | {"SSL_CERT_FILE": tls_relay.certificate}
    command = [support.BINARY, "compile", url, "--cache-dir", tmp_path / "cache"]
    support.run_command(tool("strace"), "-f", "-o", tmp_path / "trace", *command, env=env)
    trace, unit = (tmp_path / "trace").read_text(), "graphfeed.service"
    made = set(re.findall(r"^\d+ +(\w+)\(", trace, re.MULTILINE))
    assert "connect" in made and made <= system_calls(unit_values(unit, "SystemCallFilter"))
    assert set(re.findall(r" socket\((\w+)", trace)) <= set(unit_values(unit, "RestrictAddressFamilies"))
    assert unit_values(unit, "EnvironmentFile") == ["-/etc/graphfeed/environment"]


@pytest.mark.parametrize("scheme", ["gs", "az", "abfss", "s3n"])
def test_other_object_stores_are_refused_by_name(scheme):
    assert f"hdfs:// and s3:// URLs, not {scheme}://" in support.run("inspect", f"{scheme}://b/g", check=False).stderr
