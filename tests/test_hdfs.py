"""Graphs and stream files on a real HDFS: the main job, live edits, configuration and Kerberos."""

import os
import re
import shutil
import socket

import numpy as np
import pyarrow.parquet as pq
import pytest

import graphfeed
import mixes
import support
from hdfs import graphs
from hdfs.cluster import Cluster
from hdfs.relay import relay
from tables import write


class Tables:
    """A citation graph as pyarrow reads it. Its ids are 0..n-1, in order."""

    def __init__(self, folder):
        nodes, edges = (pq.read_table(folder / f"{name}.parquet") for name in ("nodes", "edges"))
        self.count = len(nodes)
        self.feat = nodes["feat"].combine_chunks().flatten().to_numpy().reshape(self.count, -1)
        self.label = nodes["label"].to_numpy()
        self.train = np.flatnonzero(nodes["split"].to_numpy() == "train")
        self.edges = set(zip(edges["src"].to_pylist(), edges["dst"].to_pylist(), strict=True))
        self.in_degrees = np.bincount(edges["dst"].to_numpy(), minlength=self.count)


def assert_from_tables(batch, tables, fanouts):
    ids, sources, (senders, receivers) = batch.node_ids, batch.node_source, batch.edge_index
    assert np.array_equal(sources[senders], sources[receivers])
    unexpanded = [0] * (batch.num_sampled_nodes[-1])
    allowed = np.concatenate([np.repeat(fanouts, batch.num_sampled_nodes[:-1]), unexpanded])
    received = np.bincount(receivers, minlength=len(ids))
    for index, table in enumerate(tables):
        nodes, edges = sources == index, sources[receivers] == index
        assert np.array_equal(batch.nodes["feat"][nodes], table.feat[ids[nodes]])
        assert np.array_equal(batch.nodes["label"][nodes], table.label[ids[nodes]])
        assert np.array_equal(received[nodes], np.minimum(allowed[nodes], table.in_degrees[ids[nodes]]))
        assert table.edges.issuperset(zip(ids[senders[edges]].tolist(), ids[receivers[edges]].tolist(), strict=True))


def test_three_citation_graphs_follow_a_schedule_for_2000_steps(hdfs, serve, shared_data):
    names, folder, batch_size, fanouts = ["acmv9", "citationv1", "dblpv7"], hdfs.new_folder(), 17, [3, 2]
    for name in names:
        hdfs.put(shared_data / name, f"{folder}/graphs/{name}")
    first, last = np.array([90, 9.9, 0.1]), np.array([1, 2, 4])
    schedule = [
        {"schedule_type": "const", "weights": first.tolist(), "steps": 500},
        {"schedule_type": "changing", "init_weights": first.tolist(), "end_weights": last.tolist(), "steps": 1500},
    ]
    hdfs.write_stream(
        f"{folder}/streams/citations.yaml",
        sources=[f"../graphs/{name}" for name in names],
        names=names,
        schedule=schedule,
        total_steps=2000,
        global_batch_size=batch_size,
        fanouts=fanouts,
    )
    daemon = serve(f"{folder}/streams")
    tables = [Tables(shared_data / name) for name in names]
    weights = np.concatenate([[first / first.sum()] * 500, np.linspace(first / first.sum(), last / last.sum(), 1500)])

    seeds = [[] for _ in names]
    with daemon.loader("citations") as loader:
        for batch, wanted in zip(loader, np.cumsum(weights, axis=0) * batch_size, strict=True):
            assert_from_tables(batch, tables, fanouts)
            for source, node in mixes.seeds_of(batch):
                seeds[names.index(source)].append(node)
            assert np.abs([len(drawn) for drawn in seeds] - wanted).max() < 2, f"at step {batch.step}"
    for drawn, table in zip(seeds, tables, strict=True):
        assert np.isin(drawn, table.train).all()
        assert len(set(drawn)) == len(table.train)


def test_an_edit_on_hdfs_reaches_a_running_trainer_and_a_broken_one_does_not(hdfs, serve, small_graphs):
    root = hdfs.put(small_graphs, hdfs.new_folder())
    file = hdfs.write(f"{root}/streams/mix.yaml", mixes.text(root, {"a": 1, "b": 1}))
    daemon = serve(file)
    with daemon.loader("mix") as loader:
        assert mixes.has_weights(next(loader), {"a": 1, "b": 1})

        hdfs.write(file, mixes.text(root, {"a": 1, "c": 3}))
        applied = daemon.wait_for_event("reload_applied")
        assert mixes.take_until_weights(loader, {"a": 1, "c": 3}).step == applied["step"]

        hdfs.write(file, mixes.text(root, {"a": -1}))
        refused = daemon.command("reload", check=False)
        assert refused.returncode == 1 and file in refused.stdout + refused.stderr
        assert all(mixes.has_weights(next(loader), {"a": 1, "c": 3}) for _ in range(30))

        # As `hdfs dfs -put -f` saves: the file is gone for a moment.
        hdfs.command("delete", file)
        daemon.wait_for_event("stream_removed")
        hdfs.write(file, mixes.text(root, {"d": 1}))
        daemon.command("reload")
        mixes.take_until_weights(loader, {"d": 1})


@pytest.fixture(scope="module")
def parts(tmp_path_factory):
    folder = tmp_path_factory.mktemp("parts")
    return folder, graphs.write(folder)


@pytest.fixture(scope="module")
def graph_url(hdfs, parts):
    return hdfs.put(parts[0], f"{hdfs.new_folder()}/a graph, 100% é")


def compile_graph(url, tmp_path, *flags, **options):
    return support.run("compile", url, "--cache-dir", tmp_path / "cache", *flags, **options)


def failure_of(url, tmp_path, *flags, **options):
    done = compile_graph(url, tmp_path, *flags, check=False, **options)
    assert done.returncode == 1
    return done.stderr


def daemon_file(tmp_path, **hdfs):
    return "--config", support.write_stream(tmp_path / "graphfeed.yaml", hdfs=hdfs)


def test_from_file_takes_a_url(hdfs, parts, graph_url):
    file = hdfs.write_stream(f"{hdfs.new_folder()}/whole.yaml", **graphs.stream(graph_url))
    graphs.assert_whole(graphfeed.Loader.from_file(file), parts[1])


def test_hadoop_conf_dir_names_the_default_cluster(hdfs, graph_url, tmp_path):
    url = graph_url.replace(hdfs.url, "hdfs://")
    assert "set HADOOP_CONF_DIR" in failure_of(url, tmp_path)
    done = compile_graph(url, tmp_path, env={"HADOOP_CONF_DIR": hdfs.conf_dir})
    assert f"{graphs.NODES} nodes, {graphs.EDGES} edges" in done.stdout


PROVIDERS = "org.apache.hadoop.hdfs.server.namenode.ha"


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("proxy.provider", f"{PROVIDERS}.ConfiguredFailoverProxyProvider"),
        ("proxy.provider", f"{PROVIDERS}.ObserverReadProxyProvider"),
        ("resolve-needed", "true"),
    ],
)
def test_a_silent_namenode_is_passed_over_for_the_next(hdfs, graph_url, tmp_path, name, value):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        (tmp_path / "hdfs-site.xml").write_text(f"""<configuration>
            <property name="dfs.client.failover.{name}.pair" value="{value}"/>
            <property name="dfs.ha.namenodes.pair" value="a, b"/>
            <property name="dfs.namenode.rpc-address.pair.a" value="127.0.0.1:{silent.getsockname()[1]}"/>
            <property name="dfs.namenode.rpc-address.pair.b" value="{hdfs.url.removeprefix("hdfs://")}"/>
        </configuration>""")
        flags = daemon_file(tmp_path, config_dir=tmp_path, timeout="3s")
        assert "compiled in" in compile_graph(graph_url.replace(hdfs.url, "hdfs://pair"), tmp_path, *flags).stdout
        silent.setblocking(False)
        silent.accept()[0].close()


def test_a_default_cluster_with_no_port_is_on_8020(hdfs, graph_url, tmp_path):
    # An address of its own leaves the port free, even on a host that runs a NameNode on 127.0.0.1.
    host = f"127.80.{os.getpid() >> 8 & 255}.{os.getpid() & 255}"
    (tmp_path / "core-site.xml").write_text(
        f"<configuration><property name='fs.defaultFS' value='hdfs://{host}'/></configuration>"
    )
    with relay(hdfs.url, (host, 8020)):
        for cluster in ["hdfs://", f"hdfs://{host}"]:
            done = compile_graph(graph_url.replace(hdfs.url, cluster), tmp_path, env={"HADOOP_CONF_DIR": tmp_path})
            assert f"{graphs.NODES} nodes, {graphs.EDGES} edges" in done.stdout


def test_each_page_of_a_listing_has_the_whole_timeout(hdfs, tmp_path):
    # These are 12 pages, whose delays add up to more than the timeout.
    files = {"edges.csv": "src,dst\n0,1\n"} | {f"note-{number}.md": "" for number in range(190)}
    url = hdfs.put(write(tmp_path / "graph", files), hdfs.new_folder())
    with relay(hdfs.url, delay_s=0.2) as slow_url:
        done = compile_graph(url.replace(hdfs.url, slow_url), tmp_path, *daemon_file(tmp_path, timeout="2s"))
    assert "2 nodes, 1 edge" in done.stdout


def test_the_user_is_the_key_then_the_proxy_user_then_the_user_name(hdfs, small_graphs, tmp_path):
    url = hdfs.put(small_graphs / "a", hdfs.new_folder())
    hdfs.command("chmod", url, "700")
    env = {"HADOOP_USER_NAME": "name", "HADOOP_PROXY_USER": "proxy"}
    assert "user=key," in failure_of(url, tmp_path, *daemon_file(tmp_path, user="key"), env=env)
    assert "user=proxy," in failure_of(url, tmp_path, env=env)
    assert "user=name," in failure_of(url, tmp_path, env=env | {"HADOOP_PROXY_USER": ""})


def test_a_missing_or_forbidden_graph_is_named(hdfs, small_graphs, tmp_path):
    url = hdfs.put(small_graphs / "a", hdfs.new_folder())
    assert f"{url}/gone: no such file or folder" in failure_of(f"{url}/gone", tmp_path)

    hdfs.command("chmod", f"{url}/edges.parquet", "600")
    message = failure_of(url, tmp_path, *daemon_file(tmp_path, user="guest"))
    assert f"{url}/edges.parquet: HDFS refused: Permission denied: user=guest" in message


@pytest.fixture(scope="module")
def secure(tmp_path_factory, parts):
    """An HA cluster with Kerberos and encrypted transfers, whose second NameNode is the active one."""
    with Cluster(tmp_path_factory.mktemp("secure"), "--kerberos", "--ha") as cluster:
        cluster.graph_url = cluster.put(parts[0], cluster.new_folder())
        cluster.command("standby", 0)
        cluster.command("activate", 1)
        yield cluster


@pytest.fixture
def kerberos(secure, tmp_path, monkeypatch):
    """Points Kerberos at the test's KDC and an empty ticket cache. Gives the keys under `hdfs` that log in."""
    monkeypatch.setenv("KRB5_CONFIG", str(secure.conf_dir / "krb5.conf"))
    monkeypatch.setenv("KRB5CCNAME", str(tmp_path / "tickets"))
    keytab = secure.conf_dir / "reader.keytab"
    return {"config_dir": secure.conf_dir, "principal": "reader@EXAMPLE.COM", "keytab": keytab}


def test_the_daemon_logs_in_with_a_keytab(secure, kerberos, parts, serve, tmp_path):
    file = secure.write_stream(f"{secure.new_folder()}/whole.yaml", **graphs.stream(secure.graph_url))
    graphs.assert_whole(serve(file, *daemon_file(tmp_path, **kerberos)).loader("whole"), parts[1])


def test_a_command_uses_the_ticket_from_kinit(secure, kerberos, tmp_path):
    support.require(shutil.which("kinit"), "kinit")
    env = {"HADOOP_CONF_DIR": secure.conf_dir}
    assert "run kinit" in failure_of(secure.graph_url, tmp_path, env=env)
    support.run_command("kinit", "-kt", kerberos["keytab"], kerberos["principal"])
    done = compile_graph(secure.graph_url, tmp_path, env=env | {"LD_DEBUG": "files"})
    assert "compiled in" in done.stdout
    # Kerberos would destroy its locks under the threads that are still closing connections.
    assert re.search("calling init: .*libkrb5", done.stderr) and not re.search("calling fini: .*libkrb5", done.stderr)


def test_mistakes_with_kerberos_are_named(secure, kerberos, tmp_path):
    def failure_with(**changes):
        return failure_of(secure.graph_url, tmp_path, *daemon_file(tmp_path, **kerberos | changes))

    assert "Kerberos login failed" in failure_with(principal="nobody@EXAMPLE.COM")
    assert f"cannot read keytab {tmp_path}/gone" in failure_with(keytab="gone")
    flags = daemon_file(tmp_path, **kerberos)
    assert "check that the login may act for" in failure_of(
        secure.graph_url, tmp_path, *flags, env={"HADOOP_PROXY_USER": "ana"}
    )
    assert "HADOOP_PROXY_USER is empty" in failure_of(secure.graph_url, tmp_path, *flags, env={"HADOOP_PROXY_USER": ""})
    address = secure.setting("dfs.namenode.rpc-address.minicluster.nn1")
    assert "if it requires Kerberos, set HADOOP_CONF_DIR" in failure_of(f"hdfs://{address}/graph", tmp_path)
