"""A loopback address that passes connections on to another, as a load balancer or a DNS name would."""

import socket
import threading
from contextlib import suppress
from socketserver import BaseRequestHandler, ThreadingTCPServer
from typing import Self


class Relay(ThreadingTCPServer):
    """A new connection goes to the port that `target` then holds. With none, it is accepted and never answered."""

    daemon_threads = True
    request_queue_size = 128

    def __init__(self, target: int | None = None) -> None:
        super().__init__(("127.0.0.1", 0), _Connection)
        self.target, self.port = target, self.server_address[1]

    def __enter__(self) -> Self:
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self.shutdown()
        self.server_close()


class _Connection(BaseRequestHandler):
    server: Relay

    def handle(self) -> None:
        with suppress(OSError):
            if self.server.target is None:
                while self.request.recv(2**16):
                    pass
                return
            with socket.create_connection(("127.0.0.1", self.server.target)) as onward:
                threading.Thread(target=_copy, args=(onward, self.request), daemon=True).start()
                _copy(self.request, onward)


def _copy(source: socket.socket, sink: socket.socket) -> None:
    with suppress(OSError):
        while data := source.recv(2**16):
            sink.sendall(data)
    with suppress(OSError):
        sink.shutdown(socket.SHUT_RDWR)
