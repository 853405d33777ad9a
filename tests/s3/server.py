"""Runs SeaweedFS, a real S3 server, on loopback, and writes objects to it."""

import contextlib
import hashlib
import hmac
import http.client
import itertools
import json
import os
import shutil
import socket
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.parse import quote

import support

KEY_ID, SECRET_KEY, SESSION_TOKEN = "tester", "secret/key+of/the/tests", "session-token-of-the-tests"
BUCKET, REGION = "graphs", "us-east-1"


def variables(endpoint):
    """With both an endpoint and keys, graphfeed asks no other address for anything."""
    return {
        "AWS_ENDPOINT_URL": endpoint,
        "AWS_ACCESS_KEY_ID": KEY_ID,
        "AWS_SECRET_ACCESS_KEY": SECRET_KEY,
        "NO_PROXY": "127.0.0.1",
    }


def free_ports(count):
    with contextlib.ExitStack() as stack:
        return [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


def signed_headers(method, host, path, query="", headers=None):
    """`headers` with those of AWS's Signature Version 4. `query` is in its canonical form."""
    now = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime())
    headers = {"host": host, "x-amz-content-sha256": "UNSIGNED-PAYLOAD", "x-amz-date": now, **(headers or {})}
    names, scope = ";".join(sorted(headers)), f"{now[:8]}/{REGION}/s3/aws4_request"
    lines = [method, path, query, *(f"{name}:{headers[name]}" for name in sorted(headers)), "", names]
    digest = hashlib.sha256("\n".join([*lines, "UNSIGNED-PAYLOAD"]).encode()).hexdigest()
    signature = f"AWS4{SECRET_KEY}".encode()
    for part in [*scope.split("/"), f"AWS4-HMAC-SHA256\n{now}\n{scope}\n{digest}"]:
        signature = hmac.digest(signature, part.encode(), "sha256")
    fields = f"Credential={KEY_ID}/{scope}, SignedHeaders={names}, Signature={signature.hex()}"
    return headers | {"authorization": f"AWS4-HMAC-SHA256 {fields}"}


class Server:
    """Use it in a `with`. Its methods take `s3://` URLs."""

    def __init__(self, folder):
        self.folder = folder
        self._numbers = itertools.count()

    def __enter__(self):
        program = shutil.which(os.environ.get("GRAPHFEED_WEED", "weed"))
        support.require(program, "SeaweedFS, which tests/run installs with micromamba, mamba or conda")
        keys = [{"accessKey": KEY_ID, "secretKey": SECRET_KEY}]
        users = {"identities": [{"name": KEY_ID, "credentials": keys, "actions": ["Admin", "Read", "List", "Write"]}]}
        (self.folder / "users.json").write_text(json.dumps(users))
        names = [f"{part}.port{kind}" for part in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")]
        flags = dict(zip(names, free_ports(len(names)), strict=True))
        # SeaweedFS always puts these sockets in /tmp.
        grpc_ports = {name.partition(".")[0]: port for name, port in flags.items() if name.endswith(".grpc")}
        self._sockets = [Path(f"/tmp/seaweedfs-{part}-grpc-{port}.sock") for part, port in grpc_ports.items()]
        self.address = f"127.0.0.1:{flags['s3.port']}"
        self.variables = variables(f"http://{self.address}")
        flags |= dict.fromkeys(["ip", "ip.bind", "s3.ip.bind"], "127.0.0.1")
        flags |= dict.fromkeys(["master.telemetry", "s3.iam"], "false")
        flags |= {"dir": ".", "s3.config": "users.json", "s3.port.iceberg": 0}
        flags |= {"filer.localSocket": "filer.sock", "s3.localSocket": "s3.sock"}
        flags |= {"master.volumeSizeLimitMB": 256, "volume.max": 64, "volume.minFreeSpace": 0}
        flags |= {"master.peers": "none"}  # This spares it the wait for an election.
        command = [program, "-logtostderr", "server", "-s3", *(f"-{name}={value}" for name, value in flags.items())]
        # One volume holds all that the tests write.
        env = {"HOME": str(self.folder), "WEED_MASTER_VOLUME_GROWTH_COPY_1": "1"}
        with (self.folder / "log").open("w") as log:
            self.process = subprocess.Popen(command, cwd=self.folder, env=env, stderr=log)
        try:
            support.wait_until(self._takes_objects, lambda: f"SeaweedFS; its log:\n{self._log_tail()}")
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait(support.DEADLINE_S)
        for path in self._sockets:
            path.unlink(missing_ok=True)

    def _log_tail(self):
        return (self.folder / "log").read_text()[-3000:]

    def _takes_objects(self):
        assert self.process.poll() is None, f"SeaweedFS exited:\n{self._log_tail()}"
        with contextlib.suppress(ConnectionError):
            self._send("PUT", f"s3://{BUCKET}")
            # Its second write waits for some 13 s, and makes others fail meanwhile.
            return all(self._send("PUT", f"s3://{BUCKET}/ready", b"ready")[0] == 200 for _ in range(2))
        return False

    def _send(self, method, url, body=b""):
        path = quote(url.removeprefix("s3:/"))
        with contextlib.closing(http.client.HTTPConnection(self.address, timeout=support.DEADLINE_S)) as connection:
            connection.request(method, path, body, signed_headers(method, self.address, path))
            answer = connection.getresponse()
            return answer.status, answer.read()

    def new_folder(self):
        return f"s3://{BUCKET}/test-{next(self._numbers)}"

    def write(self, url, body=b""):
        status, text = self._send("PUT", url, body)
        assert status == 200, text

    def write_all(self, bodies_by_url):
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(self.write, bodies_by_url, bodies_by_url.values()))

    def put(self, folder, url):
        """Copies the files below a local folder, and returns `url`."""
        files = (path for path in folder.rglob("*") if path.is_file())
        self.write_all({f"{url}/{path.relative_to(folder)}": path.read_bytes() for path in files})
        return url

    def write_stream(self, url, **keys):
        self.write(url, json.dumps(keys, default=str).encode())
        return url

    def delete(self, url):
        status, text = self._send("DELETE", url)
        assert status == 204, text
