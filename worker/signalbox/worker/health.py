"""/healthz, /readyz and /metrics. They answer from a thread, so a stuck loop shows as a failure and not as silence."""

import socket
import threading
from collections.abc import Callable
from http.server import ThreadingHTTPServer
from typing import Any

from prometheus_client import CollectorRegistry, MetricsHandler


class _IPv6Server(ThreadingHTTPServer):
    address_family = socket.AF_INET6

    def server_bind(self) -> None:
        self.socket.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 0)  # so that `::` takes IPv4 too
        super().server_bind()


def serve(
    host: str, port: int, metrics: CollectorRegistry, probes: dict[str, Callable[[], bool]]
) -> ThreadingHTTPServer:
    """`host` may be an address of either family. `::` is every address that the machine has."""

    class Handler(MetricsHandler):
        registry = metrics
        timeout = 10

        def do_GET(self) -> None:  # noqa: N802
            path = self.path.partition("?")[0]
            if path == "/metrics":
                return super().do_GET()
            status, body = (
                (404, b"not found\n") if path not in probes else (200, b"ok\n") if probes[path]() else (503, b"no\n")
            )
            self.send_response(status)
            self.send_header("Content-Type", "text/plain")
            self.end_headers()
            self.wfile.write(body)
            return None

        def log_message(self, format: str, *args: Any) -> None:
            """Probes are not news."""

    host = host.strip("[]")
    if host == "::" and not socket.has_dualstack_ipv6():
        host = "0.0.0.0"  # The image listens on `::`, and must start where IPv6 is turned off.
    server = (_IPv6Server if ":" in host else ThreadingHTTPServer)((host, port), Handler)
    threading.Thread(target=server.serve_forever, name="http", daemon=True).start()
    return server
