"""Each way to install graphfeed gives a demo and a private daemon that work outside the checkout."""

import os
import sys
import sysconfig

import pytest

import support

BUILD_TIMEOUT_S = 3600
BUILD_ENV = {
    # The folder of the build that the other tests use, so that nothing is compiled twice.
    "CARGO_TARGET_DIR": support.ROOT / os.environ.get("CARGO_TARGET_DIR", "target"),
    "PATH": os.pathsep.join([sysconfig.get_path("scripts"), *os.get_exec_path()]),
    "PYTHONPATH": None,
}
NO_PROGRAMS = "/nonexistent"
# Nothing may lead back to the checkout, or to cargo.
USER_ENV = {"GRAPHFEED_BIN": None, "PYTHONPATH": None, "PATH": NO_PROGRAMS}

FIRST_SCRIPT = """
import importlib.resources, sys
import graphfeed

assert graphfeed.__file__.startswith(sys.prefix) and importlib.resources.files(graphfeed).joinpath("py.typed").is_file()
graphfeed.write_graph({"src": [0, 1], "dst": [1, 2]}, "graph")
open("stream.yaml", "w").write("{sources: [graph], names: [graph], mode: eval}")
(batch,) = graphfeed.Loader.from_file("stream.yaml")
assert sorted(batch.node_ids[batch.edge_index].T.tolist()) == [[0, 1], [1, 2]] and "torch" not in sys.modules
"""

LIGHTNING_SCRIPT = """
import sys
import lightning, pytorch_lightning

for package in (lightning, pytorch_lightning):
    (callback,) = [found for found in package.Trainer().callbacks if type(found).__name__ == "GraphfeedCallback"]
    assert isinstance(callback, package.Callback)
assert sys.modules["graphfeed"].__file__.startswith(sys.prefix)
"""


def build(*command, cwd, **env):
    support.run_command(*command, cwd=cwd, env=BUILD_ENV | env, timeout=BUILD_TIMEOUT_S)


def check_pip_install(requirement, folder, **env):
    """Installs into a new environment that borrows this one's numpy, pyarrow, pip and maturin."""
    venv = folder / "venv"
    support.run_command(sys.executable, "-m", "venv", "--without-pip", venv)
    python = venv / "bin" / "python"
    (next(venv.glob("lib/*/site-packages")) / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    flags = ["--no-index", "--no-deps", "--no-build-isolation", "--ignore-installed"]
    build(python, "-m", "pip", "install", *flags, requirement, cwd=folder, **env)
    support.run_command(python, "-c", FIRST_SCRIPT, cwd=folder, env=USER_ENV)
    check_demo(venv / "bin" / "graphfeed", folder)


def check_demo(binary, folder):
    assert "step" in support.run_command(binary, "demo", cwd=folder, env=USER_ENV).stdout


def test_the_checkout(tmp_path):
    # The long tests below make release builds.
    check_pip_install(support.ROOT, tmp_path, MATURIN_PEP517_ARGS="--profile dev")
    support.run_command(tmp_path / "venv" / "bin" / "python", "-c", LIGHTNING_SCRIPT, cwd=tmp_path, env=USER_ENV)


@pytest.mark.long
def test_the_manylinux_wheel_needs_no_rust(tmp_path):
    build(support.ROOT / "scripts" / "build-wheel", "dist", cwd=tmp_path)
    (wheel,) = (tmp_path / "dist").iterdir()
    assert "-py3-none-" in wheel.name and "manylinux_2_17_" in wheel.name
    check_pip_install(wheel, tmp_path, PATH=NO_PROGRAMS)


@pytest.mark.long
def test_cargo_install(tmp_path):
    build("cargo", "install", "--locked", "--path", support.ROOT, "--root", tmp_path, cwd=tmp_path)
    check_demo(tmp_path / "bin" / "graphfeed", tmp_path)


@pytest.mark.long
def test_a_git_url(tmp_path):
    check_pip_install(f"git+{support.ROOT.as_uri()}", tmp_path)
