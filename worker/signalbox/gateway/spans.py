"""OpenTelemetry spans in the GenAI conventions: one for a request, and one under it for each call. None holds text."""

from collections.abc import Mapping

from opentelemetry import propagate, trace
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import OTELResourceDetector, Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from yarl import URL

from signalbox.gateway.calls.attempt import Attempt
from signalbox.gateway.tracing import Trace, Tracer


class SpanTrace(Trace):
    def __init__(self, tracer: trace.Tracer, span: trace.Span) -> None:
        self._tracer, self._span = tracer, span
        self._headers = {}
        propagate.inject(self._headers, trace.set_span_in_context(span))

    def of_call(self, attempt: Attempt, api: str, url: URL) -> Trace:
        span = self._tracer.start_span(
            f"chat {attempt.model}",
            context=trace.set_span_in_context(self._span),
            kind=trace.SpanKind.CLIENT,
            attributes={
                "gen_ai.operation.name": "chat",
                "gen_ai.provider.name": "anthropic" if api == "messages" else "openai",
                "gen_ai.request.model": attempt.model,
                "server.address": url.host or "",
                "server.port": url.port or 0,
                "signalbox.attempt": attempt.number,
            },
        )
        return SpanTrace(self._tracer, span)

    def end_call(self, attempt: Attempt) -> None:
        usage = attempt.usage()
        attributes = {
            "gen_ai.usage.input_tokens": usage.input_tokens,
            "gen_ai.usage.output_tokens": usage.output_tokens,
            "gen_ai.usage.cache_read.input_tokens": usage.cached_input_tokens,
            "gen_ai.usage.cache_creation.input_tokens": usage.cache_write_tokens,
            "gen_ai.response.finish_reasons": attempt.answer.endings or None,
            "gen_ai.response.time_to_first_chunk": attempt.first_token_s,
        }
        self._span.set_attributes({name: value for name, value in attributes.items() if value is not None})
        if attempt.fault is not None:
            self._span.set_attribute("error.type", attempt.fault.cause.name.lower())
            self._span.set_status(trace.StatusCode.ERROR)
        self._span.end()

    def end_request(self, status: int) -> None:
        self._span.set_attribute("http.response.status_code", status)
        if status >= 500:
            self._span.set_status(trace.StatusCode.ERROR)
        self._span.end()


class SpanTracer(Tracer):
    def __init__(self) -> None:
        resource = Resource.create({"service.name": "signalbox"}).merge(OTELResourceDetector().detect())
        self._provider = TracerProvider(resource=resource)
        self._provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
        self._tracer = self._provider.get_tracer("signalbox.gateway")

    def of_request(self, path: str, received: Mapping[str, str], request_id: str) -> Trace:
        span = self._tracer.start_span(
            f"POST {path}",
            context=propagate.extract(received),
            kind=trace.SpanKind.SERVER,
            attributes={"http.request.method": "POST", "http.route": path, "signalbox.request_id": request_id},
        )
        return SpanTrace(self._tracer, span)

    def close(self) -> None:
        self._provider.shutdown()
