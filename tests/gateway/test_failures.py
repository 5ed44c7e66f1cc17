"""Upstreams that fail, in each of the ways that real ones do."""

import json
import time
from email.utils import formatdate

import anthropic
import openai
import pytest
from aiohttp import web

from tests.gateway import provider as up
from tests.gateway.running import APIS, MANIFEST, PATHS, STATUS_ERRORS, body_for, piece_of

BEGINNINGS = {"responses": "response.created", "messages": "message_start"}
ONE_STRIKE = "outages.failures = 1\n" + MANIFEST


def statuses(signals):
    return [(signal.attempt, signal.model, signal.status) for signal in signals]


async def cut_body(call):
    reply = web.StreamResponse(headers={"content-type": "application/json", "content-length": "5000"})
    await reply.prepare(call.http)
    await reply.write(json.dumps(up.whole(call)).encode()[:40])
    call.http.transport.close()
    return reply


BROKEN = {
    "500": up.fails(500),
    "529": up.fails(529),
    "an error with a 200": up.fails(200),
    "no choices": up.sends(b'{"choices": []}'),
    "half of the JSON": up.sends(b'{"choices": [{"message": {"content": "Hel'),
    "a cut body": cut_body,
    "an empty body": up.sends(b""),
    "a proxy's page": up.sends(b"<html>Sign in</html>", content_type="text/html"),
    "bad gzip": up.sends(b"not gzip", headers={"content-encoding": "gzip"}),
    "a wrong key": up.fails(401),
    "an unknown model": up.fails(404, "No such model.", code="model_not_found"),
    "no credit": up.fails(400, "Your credit balance is too low to access the API."),
}


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("failure", BROKEN)
def test_a_reply_that_is_no_answer_falls_back(gateway, provider, failure, stream):
    for api in APIS:
        provider.will(BROKEN[failure])
        reply = gateway.ask(api, stream=stream)
        assert (reply.text, reply.model) == (up.TEXT, "medium")
        assert statuses(gateway.signals(reply.request_id)) == [(1, "small", "error"), (2, "medium", "ok")]


@pytest.mark.parametrize("how", ["error", "reset", "close"])
@pytest.mark.parametrize("api", APIS)
def test_a_failure_before_any_content_falls_back_with_one_beginning(gateway, provider, api, how):
    provider.will(up.stops("opening", how))
    reply = gateway.ask(api, stream=True)
    assert (reply.text, reply.model) == (up.TEXT, "medium")
    if api == "chat":
        assert sum(event.choices[0].delta.role is not None for event in reply.events) == 1
    else:
        assert [event.type for event in reply.events].count(BEGINNINGS[api]) == 1


@pytest.mark.parametrize("how", ["error", "reset", "close"])
@pytest.mark.parametrize("api", APIS)
def test_an_answer_that_breaks_off_raises_and_is_not_answered_again(gateway, provider, api, how):
    provider.will(up.stops("content", how))
    seen = []
    with pytest.raises((openai.APIError, anthropic.APIError), match="Overloaded" if how == "error" else "broke off"):
        gateway.ask(api, seen, stream=True)
    assert ("".join(piece_of(api, event) for event in seen), provider.models) == (up.TEXT, ["small"])
    assert api != "chat" or not any(event.choices[0].finish_reason for event in seen)
    [signal] = gateway.latest_signals()
    assert (signal.status, signal.input_tokens > 0, signal.output_tokens > 0) == ("error", True, True)


def test_a_silent_upstream_times_out(serve, provider):
    gateway = serve("--upstream-timeout-s", 0.5)
    provider.will(up.hangs, up.stops("opening", "silence"))
    reply = gateway.ask(stream=True)
    assert [signal.status for signal in gateway.signals(reply.request_id)] == ["timeout", "timeout", "ok"]
    provider.will(up.hangs, up.stops("content", "silence"))
    assert gateway.http.post(PATHS["chat"], json=body_for("chat", model="large")).status_code == 504
    with pytest.raises(openai.APIError, match="did not answer in time"):
        gateway.ask(stream=True)


@pytest.mark.parametrize("api", APIS)
def test_a_callers_400_is_returned_as_it_is(gateway, provider, api):
    body = b'{"error":  {"message": "temperature must be at most 2", "param": "temperature"}}'
    provider.will(up.sends(body, status=400))
    with pytest.raises((openai.BadRequestError, anthropic.BadRequestError)) as raised:
        gateway.ask(api, extra_body={"temperature": 9})
    assert raised.value.response.content == body
    assert statuses(gateway.latest_signals()) == [(1, "small", "invalid")]


@pytest.mark.parametrize(
    "message",
    [
        "This model's maximum context length is 8192 tokens. However, your messages resulted in 9000 tokens.",
        "prompt is too long: 210000 tokens > 200000 maximum",
        "the request exceeds the available context size, try increasing it",
    ],
)
def test_an_exceeded_window_goes_to_a_larger_model_and_skips_a_smaller(gateway, provider, message):
    provider.will(up.fails(400, message))
    assert statuses(gateway.signals(gateway.ask().request_id)) == [(1, "small", "invalid"), (2, "large", "ok")]
    provider.otherwise = up.fails(400, message)
    with pytest.raises(openai.BadRequestError) as raised:
        gateway.ask()
    assert raised.value.body == {"message": message}


@pytest.mark.parametrize("api", APIS)
def test_when_every_model_is_down_the_sdk_sees_a_server_error_in_its_own_form(gateway, provider, api):
    provider.otherwise = up.fails(500, "Melted.")
    with pytest.raises((openai.InternalServerError, anthropic.InternalServerError), match="Melted") as raised:
        gateway.ask(api)
    assert raised.value.response.json().get("type") == ("error" if api == "messages" else None)
    assert provider.models == ["small", "medium", "large"]


def test_a_wrong_upstream_key_is_not_retried_by_the_sdk(gateway, provider):
    provider.otherwise = up.fails(401, "Incorrect API key provided: sk-up***cdef.")
    with pytest.raises(openai.InternalServerError, match="Check the gateway's key") as raised:
        gateway.openai.with_options(max_retries=2).chat.completions.create(**body_for("chat"))
    assert (len(provider.calls), "cdef" in raised.value.message) == (3, False)


@pytest.mark.parametrize("api", ["chat", "messages"])
def test_when_all_give_429_so_does_the_gateway_with_the_earliest_wait(serve, provider, api):
    gateway = serve()
    waits = "300", formatdate(time.time() + 100, usegmt=True), "200"
    provider.will(*(up.fails(429, headers={"retry-after": wait}) for wait in waits))
    for _ in range(2):  # The second time, the router knows that all are out.
        with pytest.raises((openai.RateLimitError, anthropic.RateLimitError)) as raised:
            gateway.ask(api)
        assert 60 < int(raised.value.response.headers["retry-after"]) <= 100
    assert len(provider.calls) == 3
    assert [(signal.status, signal.tenant) for signal in gateway.signals()] == [("rate_limited", None)] * 3


def test_a_redirect_is_not_followed(gateway, provider):
    provider.will(up.sends(b"", status=307, headers={"location": f"{provider.url}/elsewhere"}))
    assert gateway.ask().model == "medium"
    assert [call.http.path for call in provider.calls] == [PATHS["chat"]] * 2


async def reasoning_model(call):
    if "max_tokens" in call.body:
        message = "Unsupported parameter: 'max_tokens' is not supported with this model. Use 'max_completion_tokens'."
    elif "temperature" in call.body:
        message = "Unsupported value: 'temperature' does not support 0.2 with this model."
    else:
        return await up.answers(call)
    return await up.fails(400, message)(call)


def test_a_model_that_rejects_a_setting_gets_an_adapted_request_and_no_outage(serve, provider):
    gateway = serve(manifest=ONE_STRIKE)
    provider.otherwise = reasoning_model
    replies = [gateway.ask(max_tokens=20, temperature=0.2) for _ in range(2)]
    assert provider.models == ["small"] * 4  # The second request is adapted at once.
    assert provider.calls[-1].body == body_for("chat", model="small", max_completion_tokens=20)
    assert replies[1].headers["x-signalbox-adapted"] == "max_tokens, temperature"
    assert [signal.status for signal in gateway.signals()] == ["invalid", "invalid", "ok", "ok"]


@pytest.mark.parametrize(
    ("status", "message"),
    [
        (400, "max_tokens is too large: 9000. This model supports at most 4096 completion tokens."),
        (400, "registry.ollama.ai/library/gemma does not support tools"),
        (404, "Not Found"),
    ],
)
def test_a_model_that_cannot_take_a_request_is_left_out_with_no_outage(gateway, provider, status, message):
    provider.will(up.fails(status, message))
    reply = gateway.ask(max_tokens=9000)
    assert statuses(gateway.signals(reply.request_id)) == [(1, "small", "invalid"), (2, "medium", "ok")]


def test_an_upstream_that_rejects_stream_options_is_asked_without_them(serve, provider):
    provider.will(up.fails(400, "Unrecognized request argument supplied: stream_options"))
    reply = serve().ask(stream=True)
    assert (reply.text, reply.model, "stream_options" in provider.calls[1].body) == (up.TEXT, "small", False)


def test_a_named_model_that_fails_is_not_replaced(gateway, provider):
    provider.will(up.fails(500))
    with pytest.raises(STATUS_ERRORS):
        gateway.ask(model="medium")
    assert provider.models == ["medium"]


def test_when_every_model_is_out_it_is_a_503_until_an_operator_lifts_the_outage(serve, provider):
    gateway = serve(manifest="outages = {failures = 1, cooldown_s = 300}\n" + MANIFEST)
    provider.will(*[up.fails(500)] * 3)
    replies = [gateway.http.post(PATHS["chat"], json=body_for("chat")) for _ in range(2)]
    assert ([reply.status_code for reply in replies], int(replies[1].headers["retry-after"]) > 200) == (
        [502, 503],
        True,
    )
    assert gateway.http.post("/v1/feedback", json={"model": "*", "notice": "lift"}).status_code == 200
    assert gateway.ask().text == up.TEXT


def test_a_declared_rate_limit_is_a_429_unless_the_request_can_never_fit(serve):
    gateway = serve(manifest=MANIFEST + "rpm = 1\ntpm = 50000\n")
    with pytest.raises(openai.BadRequestError, match="tpm"):
        gateway.ask(model="large", messages=[{"role": "user", "content": "word " * 100_000}])
    gateway.ask(model="large")
    with pytest.raises(openai.RateLimitError, match="rpm") as raised:
        gateway.ask(model="large")
    assert 0 < int(raised.value.response.headers["retry-after"]) <= 61


def test_a_malformed_body_that_an_upstream_answers_with_a_500_is_a_400_and_no_outage(gateway, provider):
    provider.will(up.fails(500, "Failed to parse messages: Missing 'role' in message", type="server_error"))
    with pytest.raises(openai.BadRequestError, match="Missing 'role'"):
        gateway.ask()
    assert statuses(gateway.latest_signals()) == [(1, "small", "invalid")]
