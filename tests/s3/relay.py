"""Stands between graphfeed and the S3 server on loopback, notes each request, and brings about faults."""

import contextlib
import http.client
import http.server
import threading
from urllib.parse import parse_qsl, quote, unquote, urlsplit

import support
from s3 import server


class Exchange(http.server.BaseHTTPRequestHandler):
    """One request. A fault is a function of it that calls `send`, `refuse` or nothing, and returns true if it acted."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        parts = urlsplit(self.path)
        self.url, self.query = f"s3:/{unquote(parts.path)}", dict(parse_qsl(parts.query, keep_blank_values=True))
        self.kind = "list" if "list-type" in self.query else "head" if self.command == "HEAD" else "read"
        if self.kind == "list":
            self.url += f"/{self.query.get('prefix', '')}"
        self.server.requests.append((self.kind, self.url, dict(self.headers)))
        with contextlib.suppress(ConnectionError):
            if not self.server.fault(self):
                self.send(*self.fetch())

    do_HEAD = do_GET

    def log_message(self, *_):
        pass

    def fetch(self, without=None):
        """The server's status, headers and body. To leave out a header, the relay must sign the request itself."""
        headers = dict(self.headers)
        if without:
            query = "&".join(f"{name}={quote(value, safe='')}" for name, value in sorted(self.query.items()))
            kept = {name: headers[name] for name in {"range", "if-match"} - {without} if name in headers}
            headers = server.signed_headers(self.command, headers["host"], urlsplit(self.path).path, query, kept)
        with contextlib.closing(http.client.HTTPConnection(self.server.upstream, timeout=support.DEADLINE_S)) as link:
            link.request(self.command, self.path, headers=headers)
            answer = link.getresponse()
            return answer.status, {name.lower(): value for name, value in answer.getheaders()}, answer.read()

    def send(self, status, headers, body, sent_bytes=None):
        """With `sent_bytes`, it promises the whole body, sends that much, and then hangs up."""
        self.send_response_only(status)
        length = {} if self.kind == "head" else {"content-length": len(body)}
        for name, value in (headers | length).items():
            if name != "transfer-encoding":
                self.send_header(name, value)
        self.end_headers()
        if self.kind != "head":
            self.wfile.write(body[:sent_bytes])
        self.close_connection = sent_bytes is not None
        return True

    def refuse(self, status, code):
        """As S3 does for a wrong signature, it repeats the request's headers."""
        body = f"<Error><Code>{code}</Code><Message>{self.headers}</Message></Error>"
        return self.send(status, {}, body.encode())

    def stall(self):
        """Stays silent until graphfeed hangs up."""
        self.connection.settimeout(support.DEADLINE_S)
        self.rfile.read(1)
        self.close_connection = True
        return True


class Relay(http.server.ThreadingHTTPServer):
    """Use it in a `with`. `requests` has the kind, URL and headers of each; `fault` is asked about each."""

    request_queue_size = 64

    def __init__(self, upstream, tls=None):
        super().__init__(("127.0.0.1", 0), Exchange)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.upstream, self.requests = upstream.address, []
        self.variables = server.variables(f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}")
        self.mend()

    def mend(self):
        self.fault = lambda exchange: False

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()
