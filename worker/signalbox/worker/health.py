"""/healthz, /readyz and /metrics. They answer from a thread, so a stuck loop shows as a failure and not as silence."""

import threading
from collections.abc import Callable
from http.server import ThreadingHTTPServer
from typing import Any

from prometheus_client import CollectorRegistry, MetricsHandler


def serve(
    host: str, port: int, metrics: CollectorRegistry, probes: dict[str, Callable[[], bool]]
) -> ThreadingHTTPServer:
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

    server = ThreadingHTTPServer((host, port), Handler)
    threading.Thread(target=server.serve_forever, name="http", daemon=True).start()
    return server
