"""Metrics and traces."""

import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from tests.gateway import provider as up

TRACE_ID = "4bf92f3577b34da6a3ce929d0e0e4736"
TRACEPARENT = {"traceparent": f"00-{TRACE_ID}-00f067aa0ba902b7-01"}


@pytest.fixture
def collector():
    class Exports(BaseHTTPRequestHandler):
        def do_POST(self):
            server.received.append(self.rfile.read(int(self.headers["content-length"])))
            self.send_response(200)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Exports) as server:
        server.received = []
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


def test_the_metrics_hold_spend_quality_fallbacks_and_timings(serve, provider):
    gateway = serve(environment={"SIGNALBOX_API_KEYS": "watch,acme:acme-key"})
    replies = [gateway.ask("messages", key="acme-key", stream=stream) for stream in (False, True)]
    gateway.grade(replies[0].request_id, "acme-key", quality=0.25)
    provider.will(up.fails(500))
    gateway.ask(key="watch")
    each_usd = (300 * 0.001 + 600 * 0.0001 + 100 * 0.00125 + 50 * 0.002) / 1e6
    assert gateway.metric("spend_usd_total", "watch", model="small") == pytest.approx(2 * each_usd)
    assert gateway.metric("tenant_spend_usd_total", "watch", tenant="acme") == pytest.approx(2 * each_usd)
    assert [gateway.observations(reply.request_id)[0].charge.billed_usd for reply in replies] == [
        pytest.approx(each_usd)
    ] * 2
    names = "quality_sum", "fallbacks_total", "time_to_first_token_seconds_count", "overhead_seconds_count"
    assert [gateway.metric(name, "watch") for name in names] == [0.25, 1, 1, 3]


def test_with_tracing_off_the_traceparent_is_passed_on_as_it_is(gateway, provider):
    gateway.ask(extra_headers=TRACEPARENT)
    assert provider.calls[0].http.headers["traceparent"] == TRACEPARENT["traceparent"]


def test_each_attempt_is_a_span_in_the_callers_trace_with_no_text(serve, provider, collector):
    gateway = serve(environment={"OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{collector.server_port}"})
    provider.will(up.fails(500, "It choked on Hello."))
    gateway.ask(extra_headers=TRACEPARENT, stream=True)
    gateway.process.terminate()
    gateway.process.wait(60)

    exported = ExportTraceServiceRequest.FromString(data := b"".join(collector.received))
    spans = {span.name: span for each in exported.resource_spans for scope in each.scope_spans for span in scope.spans}
    assert set(spans) == {"POST /v1/chat/completions", "chat small", "chat medium"}
    assert {span.trace_id.hex() for span in spans.values()} == {TRACE_ID}
    assert provider.calls[1].http.headers["traceparent"].split("-")[1:3] == [
        TRACE_ID,
        spans["chat medium"].span_id.hex(),
    ]
    attributes = {each.key: each.value for each in spans["chat medium"].attributes}
    assert attributes["gen_ai.request.model"].string_value == "medium"
    assert attributes["gen_ai.usage.input_tokens"].int_value == 1000
    assert (b"Hello" in data, b"signal box" in data) == (False, False)
