"""OpenTelemetry spans in the GenAI conventions: one for a request, and one under it for each call. None holds text."""

import os
from collections.abc import Mapping
from typing import TYPE_CHECKING

from yarl import URL

from signalbox.gateway.calls.attempt import Attempt

if TYPE_CHECKING:
    from opentelemetry.trace import Span

_ENDPOINT_VARIABLES = ("OTEL_EXPORTER_OTLP_ENDPOINT", "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT")


def is_switched_on() -> bool:
    exporter = os.environ.get("OTEL_TRACES_EXPORTER")
    if os.environ.get("OTEL_SDK_DISABLED", "").lower() == "true" or exporter == "none":
        return False
    return exporter == "otlp" or any(map(os.environ.get, _ENDPOINT_VARIABLES))


class Tracing:
    """OpenTelemetry is imported only here, so a gateway that exports nothing does not pay for it."""

    def __init__(self) -> None:
        from opentelemetry import propagate, trace
        from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
        from opentelemetry.sdk.resources import OTELResourceDetector, Resource
        from opentelemetry.sdk.trace import TracerProvider
        from opentelemetry.sdk.trace.export import BatchSpanProcessor

        resource = Resource.create({"service.name": "signalbox"}).merge(OTELResourceDetector().detect())
        self._provider = TracerProvider(resource=resource)
        self._provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
        self._tracer = self._provider.get_tracer("signalbox.gateway")
        self._trace, self._propagate = trace, propagate

    def start_request(self, path: str, headers: Mapping[str, str], request_id: str) -> "Span":
        return self._tracer.start_span(
            f"POST {path}",
            context=self._propagate.extract(headers),
            kind=self._trace.SpanKind.SERVER,
            attributes={"http.request.method": "POST", "http.route": path, "signalbox.request_id": request_id},
        )

    def end_request(self, span: "Span", status: int) -> None:
        span.set_attribute("http.response.status_code", status)
        if status >= 500:
            span.set_status(self._trace.StatusCode.ERROR)
        span.end()

    def start_attempt(self, parent: "Span", attempt: Attempt, api: str, url: URL) -> "Span":
        return self._tracer.start_span(
            f"chat {attempt.model}",
            context=self._trace.set_span_in_context(parent),
            kind=self._trace.SpanKind.CLIENT,
            attributes={
                "gen_ai.operation.name": "chat",
                "gen_ai.provider.name": "anthropic" if api == "messages" else "openai",
                "gen_ai.request.model": attempt.model,
                "server.address": url.host or "",
                "server.port": url.port or 0,
                "signalbox.attempt": attempt.number,
            },
        )

    def end_attempt(self, span: "Span", attempt: Attempt) -> None:
        usage = attempt.usage()
        attributes = {
            "gen_ai.usage.input_tokens": usage.input_tokens,
            "gen_ai.usage.output_tokens": usage.output_tokens,
            "gen_ai.usage.cache_read.input_tokens": usage.cached_input_tokens,
            "gen_ai.usage.cache_creation.input_tokens": usage.cache_write_tokens,
            "gen_ai.response.finish_reasons": attempt.answer.endings or None,
            "gen_ai.response.time_to_first_chunk": attempt.first_token_s,
        }
        span.set_attributes({name: value for name, value in attributes.items() if value is not None})
        if attempt.fault is not None:
            span.set_attribute("error.type", attempt.fault.cause.name.lower())
            span.set_status(self._trace.StatusCode.ERROR)
        span.end()

    def headers_of(self, span: "Span") -> dict[str, str]:
        """The `traceparent` that makes an upstream's spans children of this one."""
        headers: dict[str, str] = {}
        self._propagate.inject(headers, self._trace.set_span_in_context(span))
        return headers

    def close(self) -> None:
        self._provider.shutdown()
