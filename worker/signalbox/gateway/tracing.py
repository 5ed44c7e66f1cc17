"""A request's place in its caller's trace. OpenTelemetry is imported only if the environment switches it on."""

import os
from collections.abc import Mapping

from yarl import URL

from signalbox.gateway.calls.attempt import Attempt

_ENDPOINT_VARIABLES = ("OTEL_EXPORTER_OTLP_ENDPOINT", "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT")
_TRACE_HEADERS = ("traceparent", "tracestate")


class Trace:
    """With tracing off, it records nothing, and the caller's own headers are passed on."""

    def __init__(self, received: Mapping[str, str]) -> None:
        self._headers = {name: value for name in _TRACE_HEADERS if (value := received.get(name)) and value.isascii()}

    def headers(self) -> dict[str, str]:
        return self._headers

    def of_call(self, attempt: Attempt, api: str, url: URL) -> "Trace":
        return self

    def end_call(self, attempt: Attempt) -> None:
        pass

    def end_request(self, status: int) -> None:
        pass


class Tracer:
    def of_request(self, path: str, received: Mapping[str, str], request_id: str) -> Trace:
        return Trace(received)

    def close(self) -> None:
        pass


def tracer_from_environment() -> Tracer:
    exporter = os.environ.get("OTEL_TRACES_EXPORTER")
    is_off = os.environ.get("OTEL_SDK_DISABLED", "").lower() == "true" or exporter == "none"
    if is_off or not (exporter == "otlp" or any(map(os.environ.get, _ENDPOINT_VARIABLES))):
        return Tracer()
    from signalbox.gateway.spans import SpanTracer

    return SpanTracer()
