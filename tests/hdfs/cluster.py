"""Starts a real HDFS for a test, puts files on it, and breaks it."""

import contextlib
import json
import select
import shutil
import signal
import subprocess
import tempfile
import uuid
from pathlib import Path
from xml.etree import ElementTree

import support

START = Path(__file__).with_name("start")
START_DEADLINE_S = 900  # The first start downloads Hadoop.
COMMAND_DEADLINE_S = 180


class Cluster:
    """`start FOLDER FLAGS`, for use in a `with`. Methods take and return whole hdfs:// URLs."""

    def __init__(self, folder, *flags):
        self.folder = Path(folder)
        self.conf_dir = self.folder / "conf"
        self.flags = flags

    def __enter__(self):
        support.require(shutil.which("javac") and shutil.which("mvn"), "a JDK and Maven")
        command = [START, self.folder, "--control", *self.flags]
        self.process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, encoding="utf-8")
        try:
            self.url = self._answer(START_DEADLINE_S)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.communicate()

    def _answer(self, deadline_s):
        ready, _, _ = select.select([self.process.stdout], [], [], deadline_s)
        line = self.process.stdout.readline() if ready else ""
        assert line, f"HDFS ended or did not answer; see {self.folder / 'hadoop.log'}"
        return line.strip()

    def command(self, *words):
        """Runs one of the commands in Cluster.java, and returns the words of its answer."""
        print(*words, sep="\t", file=self.process.stdin, flush=True)
        status, *answer = self._answer(COMMAND_DEADLINE_S).split()
        assert status == "ok", f"{words}: {' '.join(answer)}"
        return answer

    def setting(self, name):
        """A property of the hdfs-site.xml that clients get."""
        return ElementTree.parse(self.conf_dir / "hdfs-site.xml").findtext(f"property[name='{name}']/value")

    def new_folder(self):
        """The URL of a folder that no other test uses. It is made when something is put in it."""
        return f"{self.url}/{uuid.uuid4().hex[:8]}"

    def put(self, local, url):
        """Copies a file or a folder to `url`, which must not exist."""
        self.command("put", Path(local).absolute(), url)
        return url

    def write(self, url, text):
        """Makes or replaces a text file in one step, by rename."""
        folder, _, name = url.rpartition("/")
        with tempfile.NamedTemporaryFile("w", encoding="utf-8") as local:
            local.write(text)
            local.flush()
            self.command("rename", self.put(local.name, f"{folder}/.{name}.draft"), url)
        return url

    def write_stream(self, url, **keys):
        return self.write(url, "".join(f"{key}: {json.dumps(value)}\n" for key, value in keys.items()))

    @contextlib.contextmanager
    def frozen(self):
        """Stops the whole cluster with SIGSTOP: its ports accept connections, and nothing answers."""
        self.process.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self.process.send_signal(signal.SIGCONT)
