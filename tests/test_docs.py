"""Runs the commands, code and configs of every page, top to bottom in a fresh folder.

A comment on the line before a code fence says what to do with the block:

    <!-- file: PATH -->     save it there
    <!-- stream: PATH -->   save it there, and run `graphfeed validate` on it
    <!-- run -->            run it (sh or python; a page's Python blocks share their variables)
    <!-- run: dgl -->       run it (python) in the interpreter that has DGL
    <!-- serve -->          run it (sh) in the background until the page ends, and wait for the socket
    <!-- not run: WHY -->

`<!-- graphs: FOLDER... -->` needs no fence, and makes small random graphs.
"""

import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import textwrap
from contextlib import ExitStack
from pathlib import Path

import pytest

import support

PAGES = [support.ROOT / "README.md", *sorted((support.ROOT / "docs").glob("*.md"))]
MUST_BE_MARKED = ("sh", "bash", "shell", "python", "yaml")
ITEM = re.compile(
    r"^ *<!-- graphs: (?P<graphs>[^\n]*?) -->$"
    r"|(?:^ *<!-- (?P<action>[a-z ]+?)(?:: (?P<argument>[^\n]*?))? -->\n)?"
    r"^ *```(?P<language>\w*)\n(?P<code>.*?)^ *```$",
    re.MULTILINE | re.DOTALL,
)


@pytest.fixture
def page_folder(tmp_path, monkeypatch):
    home = support.short_temp_folder()
    (home / "bin").mkdir()
    (home / "bin" / "graphfeed").symlink_to(support.BINARY)
    monkeypatch.setenv(
        "PATH", os.pathsep.join([str(home / "bin"), str(Path(sys.executable).parent), *os.get_exec_path()])
    )
    monkeypatch.setenv("GRAPHFEED_SOCKET", str(home / "graphfeed.sock"))
    monkeypatch.setenv("XDG_STATE_HOME", str(home / "state"))
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    monkeypatch.chdir(tmp_path)
    yield tmp_path
    shutil.rmtree(home)


def serve_in_background(code, cleanup):
    process = subprocess.Popen(["bash", "-euo", "pipefail", "-c", code], start_new_session=True)
    cleanup.callback(process.wait)
    cleanup.callback(lambda: process.poll() is None and os.killpg(process.pid, signal.SIGKILL))

    def accepts():
        assert process.poll() is None, f"`{code}` exited with {process.returncode}"
        with socket.socket(socket.AF_UNIX) as probe:
            return probe.connect_ex(os.environ["GRAPHFEED_SOCKET"]) == 0

    support.wait_until(accepts, f"`{code}` to listen")


def perform(item, where, variables, cleanup):
    action, argument, language, code = item["action"], item["argument"], item["language"], textwrap.dedent(item["code"])
    if action in ("file", "stream"):
        Path(argument).parent.mkdir(parents=True, exist_ok=True)
        Path(argument).write_text(code)
        if action == "stream":
            support.run("validate", argument)
    elif (action, argument) == ("run", "dgl"):
        python = os.environ.get("GRAPHFEED_DGL_PYTHON")
        support.require(python, "GRAPHFEED_DGL_PYTHON, an interpreter that has DGL")
        support.run_command(python, "-c", code, env={"DGLBACKEND": "pytorch"})
    elif (action, language) == ("run", "python"):
        exec(compile(code, where, "exec"), variables)
    elif action == "run":
        support.run_command("bash", "-euo", "pipefail", "-c", code)
    elif action == "serve":
        serve_in_background(code, cleanup)
    elif action is None:
        assert language not in MUST_BE_MARKED, f"{where}: this block has no marker"
    else:
        assert action == "not run" and argument, f"{where}: unknown marker, or `not run` without a reason"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_pages_examples_work(page, page_folder):
    text, variables = page.read_text(), {"__name__": "__main__"}
    with ExitStack() as cleanup:
        cleanup.callback(variables.clear)
        for item in ITEM.finditer(text):
            for seed, folder in enumerate((item["graphs"] or "").split()):
                support.write_random_graph(page_folder / folder, seed=seed)
            if item["code"] is not None:
                line = text.count("\n", 0, item.start()) + 1
                perform(item, f"{page.name}:{line}", variables, cleanup)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_pages_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(), flags=re.DOTALL)
    targets = [target for target in re.findall(r"\]\(([^)#\s]+)", prose) if "://" not in target]
    assert [target for target in targets if not (page.parent / target).exists()] == []
