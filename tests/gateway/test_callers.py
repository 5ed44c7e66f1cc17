"""Callers that hang up, stall or ask too much."""

import asyncio
import gzip
import json
import signal
import socket
from concurrent.futures import ThreadPoolExecutor

import anthropic
import openai
import pytest

from scripts.harness import eventually
from signalbox.gateway.limits import MAX_BODY_BYTES
from tests.gateway import provider as up
from tests.gateway.running import APIS, MANIFEST, PATHS, body_for, piece_of

JSON = {"content-type": "application/json"}


def connect(gateway, body=None, length=None):
    """A socket on which a request, or only its head, has been sent."""
    data = b"" if body is None else json.dumps(body).encode()
    head = f"POST {PATHS['chat']} HTTP/1.1\r\nhost: localhost\r\ncontent-type: application/json\r\n"
    connection = socket.create_connection(("127.0.0.1", gateway.port), timeout=30)
    connection.sendall(f"{head}content-length: {length or len(data)}\r\n\r\n".encode() + data)
    return connection


async def floods(call):
    reply = await up.streaming(call)
    while True:
        await reply.write(up.framed([up.chunk({"content": "x" * 10_000})]))
        await asyncio.sleep(0)


@pytest.mark.parametrize("api", APIS)
def test_a_hang_up_in_mid_stream_closes_the_call_and_is_charged(gateway, provider, api):
    provider.will(up.stops("content", "silence"))
    with gateway.create(api, stream=True).parse() as stream:
        next(event for event in stream if piece_of(api, event))
    [charged] = eventually(gateway.latest_signals)
    eventually(lambda: provider.calls[0].was_cancelled)
    assert (charged.status, charged.input_tokens > 0, charged.output_tokens >= len(up.WORDS)) == ("invalid", True, True)


@pytest.mark.parametrize(("stream", "behaviour"), [(False, up.hangs), (True, up.stops("opening", "silence"))])
def test_a_hang_up_before_any_answer_closes_the_call_and_is_no_outage(serve, provider, stream, behaviour):
    gateway = serve(manifest="outages.failures = 1\n" + MANIFEST)
    provider.will(behaviour)
    with connect(gateway, body_for("chat", stream=stream)):
        eventually(lambda: provider.calls)
    eventually(lambda: provider.calls[0].was_cancelled)
    [charged] = eventually(gateway.latest_signals)
    assert (charged.status, charged.input_tokens > 0) == ("invalid", True)
    assert (gateway.ask().model, provider.models) == ("small", ["small"] * 2)


def test_abandoned_streams_do_not_starve_the_pool(gateway, provider):
    provider.will(*[up.stops("content", "silence")] * 150)
    connections = [connect(gateway, body_for("chat", stream=True)) for _ in range(150)]
    eventually(lambda: len(provider.calls) == 150)
    assert gateway.ask().text == up.TEXT
    for connection in connections:
        connection.close()
    eventually(lambda: all(call.is_over for call in provider.calls) and gateway.metric("open_requests") == 0)


def test_a_stalled_reader_holds_back_its_upstream_and_is_then_dropped(serve, provider):
    gateway = serve("--client-timeout-s", 1)
    huge = json.dumps({"choices": [{"message": {"content": "x" * 30_000_000}}]})
    provider.will(floods, up.sends(huge))
    with connect(gateway, body_for("chat", stream=True)):
        [charged] = eventually(gateway.signals)
        eventually(lambda: provider.calls[0].was_cancelled)
    # All that it took from an endless upstream is what the sockets' buffers hold.
    assert (charged.status, charged.output_tokens < 4_000_000) == ("invalid", True)
    with connect(gateway, body_for("chat")):
        eventually(lambda: len(gateway.signals()) == 2 and gateway.metric("open_requests") == 0)


def test_past_the_limit_on_open_requests_the_next_is_refused_until_one_ends(serve, provider):
    gateway = serve("--max-open-requests", 1, "--client-timeout-s", 2)
    with connect(gateway, length=100) as trickling:
        eventually(lambda: gateway.metric("open_requests"))
        refused = gateway.http.post(PATHS["chat"], json=body_for("chat"))
        assert (refused.status_code, refused.headers["retry-after"]) == (503, "1")
        assert trickling.recv(12) == b"HTTP/1.1 408"
    assert gateway.ask().text == up.TEXT


def test_a_body_over_the_limit_is_refused_before_it_is_read_or_inflated(gateway, provider):
    with connect(gateway, length=MAX_BODY_BYTES + 1) as connection:
        assert connection.recv(12) == b"HTTP/1.1 413"
    bomb, headers = gzip.compress(bytes(2 * MAX_BODY_BYTES)), JSON | {"content-encoding": "gzip"}
    assert gateway.http.post(PATHS["chat"], content=bomb, headers=headers).status_code == 413
    assert not provider.calls


@pytest.mark.parametrize(
    ("content", "complaint"),
    [
        (b"{", "not a JSON object"),
        (b"[]", "not a JSON object"),
        (b'{"model": "\xff"}', "not a JSON object"),
        (rb'{"model": "auto", "input": "A train: \ud83d"}', "half of a surrogate pair"),
        (b'{"messages": []}', "needs a `model`"),
        (b'{"model": "auto", "stream": "true"}', "true or false"),
        (b'{"model": "auto", "background": true}', "cannot be counted"),
        (b'{"model": "auto", "messages": ' + b"[" * 100_000 + b"]" * 100_000 + b"}", "nests too deep"),
    ],
    ids=lambda value: repr(value)[:40],
)
def test_a_bad_body_gets_a_400_that_names_the_cause(gateway, provider, content, complaint):
    reply = gateway.http.post(PATHS["chat"], content=content, headers=JSON)
    assert (reply.status_code, provider.calls) == (400, [])
    assert complaint in reply.json()["error"]["message"]


def test_a_body_that_is_not_the_gzip_it_claims_gets_a_400(gateway):
    for _ in range(20):  # The next request must not be sent down the connection that this one has spoiled.
        reply = gateway.http.post(PATHS["chat"], content=b"{} and more", headers=JSON | {"content-encoding": "gzip"})
        assert (reply.status_code, gateway.http.get("/healthz").status_code) == (400, 200)
    assert reply.headers["connection"] == "close"


@pytest.mark.parametrize("odd", [None, 7, "text", [None, 7, [[]]], {"a": {}}, [{"content": {"type": []}}]], ids=str)
@pytest.mark.parametrize("api", APIS)
def test_a_body_of_an_odd_shape_is_left_for_the_upstream_to_judge(gateway, provider, api, odd):
    provider.will(up.fails(400, "Wrong shape."))
    names = "messages", "input", "tools", "stream_options", "n", "max_tokens", "conversation", "previous_response_id"
    reply = gateway.http.post(PATHS[api], json={"model": "auto", "stream": True} | dict.fromkeys(names, odd))
    assert reply.json() == {"error": {"message": "Wrong shape."}}


def test_a_deeply_nested_tool_schema_is_served(gateway):
    schema = {"type": "string"}
    for _ in range(30):
        schema = {"type": "object", "properties": {"inner": schema}}
    assert gateway.ask(tools=[{"type": "function", "function": {"name": "f", "parameters": schema}}]).text == up.TEXT


def test_an_unknown_path_or_model_is_a_404_that_says_so(gateway, provider):
    with pytest.raises(openai.NotFoundError, match="does not serve POST /v1/images/generations"):
        gateway.openai.images.generate(prompt="A train")
    with pytest.raises(anthropic.NotFoundError, match="has no model 'gpt-2'"):
        gateway.ask("messages", model="gpt-2")
    assert not provider.calls


def test_sigterm_lets_open_streams_finish_and_refuses_new_requests(serve, provider):
    gateway, may_finish = serve(), []

    async def waits(call):
        opening, content, closing = up.events(call)
        reply = await up.streaming(call, up.framed(opening + content))
        await asyncio.to_thread(eventually, lambda: may_finish)
        await reply.write(up.framed(closing))
        return reply

    provider.will(waits)
    with ThreadPoolExecutor() as pool:
        asking = pool.submit(gateway.ask, stream=True)
        eventually(lambda: provider.calls)
        gateway.process.send_signal(signal.SIGTERM)
        eventually(lambda: gateway.http.get("/readyz").status_code == 503)
        assert gateway.http.post(PATHS["chat"], json=body_for("chat")).status_code == 503
        may_finish.append(True)
        assert asking.result().events[-1].choices[0].finish_reason == "stop"
    assert (gateway.process.wait(30), [each.status for each in gateway.signals()]) == (0, ["ok"])


def test_a_stream_that_outlasts_the_drain_gets_an_error_and_is_charged(serve, provider):
    gateway = serve("--drain-s", 0.1)
    provider.will(up.stops("content", "silence"))
    stream = gateway.create("chat", stream=True).parse()
    gateway.process.terminate()
    with pytest.raises(openai.APIError):
        list(stream)
    assert gateway.process.wait(30) == 0
    assert [(each.status, each.output_tokens > 0) for each in gateway.signals()] == [("invalid", True)]
