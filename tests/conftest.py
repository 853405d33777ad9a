"""Fixtures for all tests. The helpers that they build on are in support.py."""

import importlib.util
import os
import re
import shutil

import pytest

import client_support
import mixes
import support
import tables
from hdfs.cluster import Cluster
from s3 import server as s3_server
from s3.relay import Relay

# Variables by which a launcher or a service manager would steer the processes under test.
INHERITED = [
    "RANK",
    "WORLD_SIZE",
    "LOCAL_RANK",
    "LOCAL_WORLD_SIZE",
    "MASTER_ADDR",
    "MASTER_PORT",
    "TORCHELASTIC_RUN_ID",
    "TORCHELASTIC_RESTART_COUNT",
    "OMPI_COMM_WORLD_SIZE",
    "OMPI_COMM_WORLD_LOCAL_SIZE",
    "PMI_SIZE",
    "MPI_LOCALNRANKS",
    "SLURM_STEP_NUM_TASKS",
    "SLURM_STEP_NUM_NODES",
    "SLURM_NTASKS",
    "NOTIFY_SOCKET",
    "WATCHDOG_USEC",
    "JOURNAL_STREAM",
    "LISTEN_FDS",
    "RUNTIME_DIRECTORY",
    "STATE_DIRECTORY",
    "CACHE_DIRECTORY",
    "HADOOP_CONF_DIR",
    "HADOOP_HOME",
    "HADOOP_USER_NAME",
    "HADOOP_PROXY_USER",
    "HADOOP_TOKEN_FILE_LOCATION",
    "SPARK_HOME",
    "SPARK_CONF_DIR",
]


def register_entry_points(folder):
    """Writes what pip would for the entry points of pyproject.toml, since the tests import the source tree."""
    project = (support.ROOT / "pyproject.toml").read_text()
    groups = re.findall(r'^\[project\.entry-points\."(.+)"\]\n(\w+) = "(.+)"$', project, re.MULTILINE)
    metadata = folder / "graphfeed-0.dist-info"
    metadata.mkdir(parents=True)
    (metadata / "METADATA").write_text("Metadata-Version: 2.1\nName: graphfeed\nVersion: 0\n")
    (metadata / "entry_points.txt").write_text("".join("[{}]\n{} = {}\n".format(*group) for group in groups))
    return folder


@pytest.fixture(scope="session", autouse=True)
def isolated_environment():
    """Points every default path into a temporary folder, so that no test reaches a real daemon or cache."""
    home = support.short_temp_folder()
    with pytest.MonkeyPatch.context() as patch:
        for name in [*INHERITED, *(name for name in os.environ if name.startswith("AWS_"))]:
            patch.delenv(name, raising=False)
        # graphfeed refuses this endpoint, so a test that forgets to name its own reaches no cloud.
        patch.setenv("AWS_ENDPOINT_URL", "none")
        for name in ("XDG_RUNTIME_DIR", "XDG_CACHE_HOME", "XDG_STATE_HOME", "GRAPHFEED_CACHE_DIR"):
            (home / name).mkdir(mode=0o700)
            patch.setenv(name, str(home / name))
        patch.setenv("GRAPHFEED_SOCKET", str(home / "nobody-listens.sock"))
        patch.setenv("GRAPHFEED_BIN", str(support.BINARY))
        registered = register_entry_points(home / "site")
        patch.syspath_prepend(registered)
        folders = [support.ROOT / "python", support.ROOT / "tests", registered]
        patch.setenv("PYTHONPATH", os.pathsep.join(map(str, folders)))
        patch.setenv("OMP_NUM_THREADS", "1")
        yield
    shutil.rmtree(home, ignore_errors=True)


@pytest.fixture(scope="session")
def shared_data():
    """The folder of public graphs beside the checkout."""
    folder = support.ROOT.parent / "shared" / "data"
    support.require(folder.is_dir(), f"the public graphs in {folder}")
    return folder


@pytest.fixture
def pyg_samplers():
    """For tests that run PyG's own loaders. On several threads, pyg-lib 0.4 loses nodes of typed graphs."""
    support.require(importlib.util.find_spec("pyg_lib"), "pyg-lib")
    import torch

    thread_count = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(thread_count)


@pytest.fixture(scope="session")
def hdfs(tmp_path_factory):
    """A real HDFS with one NameNode and one DataNode, shared by all tests."""
    with Cluster(tmp_path_factory.mktemp("hdfs")) as cluster:
        yield cluster


@pytest.fixture(scope="session")
def s3(tmp_path_factory):
    """A real S3 server, shared by all tests."""
    with s3_server.Server(tmp_path_factory.mktemp("s3")) as server:
        yield server


@pytest.fixture
def relay(s3):
    """Another endpoint for `s3`, whose `fault` a test may set."""
    with Relay(s3) as running:
        yield running


@pytest.fixture
def serve():
    """`serve(streams, *flags)` starts a `support.Daemon` that is stopped when the test ends."""
    daemons = []

    def start(*args, **options):
        daemons.append(support.Daemon(*args, **options))
        return daemons[-1].start()

    yield start
    for daemon in daemons:
        daemon.close()


@pytest.fixture(scope="session")
def small_graphs(tmp_path_factory):
    """A folder with the graphs of `mixes.SEEDS`."""
    return mixes.write_graphs(tmp_path_factory.mktemp("small-graphs"))


@pytest.fixture
def mix(tmp_path, small_graphs):
    """`mix(weights, **keys)` saves the stream `mix` over the small graphs; `mix.file` and `mix.folder` say where."""

    def save(weights, **keys):
        return support.write_stream(save.file, **mixes.keys(small_graphs, weights, **keys))

    save.folder = tmp_path / "streams"
    save.file = save.folder / "mix.yaml"
    return save


@pytest.fixture(scope="session")
def daemon(tmp_path_factory):
    """Serves `client_support.STREAMS` to tests that leave it unharmed. Its `tables` are the graphs' columns."""
    folder = tmp_path_factory.mktemp("streams")
    columns = client_support.write_streams(folder)
    with support.Daemon(folder) as running:
        running.tables = columns
        yield running


@pytest.fixture(scope="module")
def read_graph(tmp_path_factory):
    """A `tables.Reader`, on a daemon that a module's tests share."""
    with support.Daemon(tmp_path_factory.mktemp("streams")) as daemon:
        yield tables.Reader(daemon)
