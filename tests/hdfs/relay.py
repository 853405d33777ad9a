"""Gives a NameNode another address on loopback, and makes it slow."""

import contextlib
import select
import socket
import socketserver
import threading
import time

import support


@contextlib.contextmanager
def relay(url, address=("127.0.0.1", 0), delay_s=0.0):
    """Gives a URL for the NameNode at `url`, each of whose answers comes `delay_s` late."""
    host, port = url.removeprefix("hdfs://").split(":")

    class Connection(socketserver.BaseRequestHandler):
        def handle(self):
            with contextlib.suppress(ConnectionError), socket.create_connection((host, int(port))) as namenode:
                while ready := select.select([self.request, namenode], [], [], support.DEADLINE_S)[0]:
                    if not (data := ready[0].recv(1 << 16)):
                        return
                    if ready[0] is namenode:
                        time.sleep(delay_s)
                        self.request.sendall(data)
                    else:
                        namenode.sendall(data)

    class Server(socketserver.ThreadingTCPServer):
        allow_reuse_address = True
        daemon_threads = True

    with Server(address, Connection) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield "hdfs://{}:{}".format(*server.server_address)
        finally:
            server.shutdown()
