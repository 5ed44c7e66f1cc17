"""Each call that LiteLLM makes gives one signal, under the model that was called."""

import json
import socket

import anthropic
import openai
import pytest

from scripts.harness import eventually
from signalbox.answers import Question, terms_of
from tests.gateway import provider as up
from tests.gateway.running import APIS, PATHS, STATUS_ERRORS, body_for
from tests.litellm.running import MASTER_KEY, Proxy, config_for

each_api = pytest.mark.parametrize("api", APIS)
streamed_or_not = pytest.mark.parametrize("stream", [False, True])


@each_api
@streamed_or_not
def test_an_answer_is_charged_its_reported_tokens(proxy_for, provider, api, stream):
    proxy = proxy_for(api)
    reply = proxy.ask(api, stream=stream)
    assert (reply.text, reply.model, provider.models) == (up.TEXT, "small", ["small"])
    assert proxy.outcomes(1) == [("small", "ok")]
    [signal] = proxy.signals(reply.request_id)
    assert {name: getattr(signal, name) for name in up.TOKENS} == up.TOKENS
    assert signal.answer_terms == terms_of(Question({}, "Hello"), {"content": up.TEXT})


@pytest.mark.parametrize(("api", "upstream"), [("messages", "chat"), ("chat", "messages"), ("responses", "messages")])
@streamed_or_not
def test_a_call_that_is_translated_to_another_api_is_one_attempt(proxy_for, provider, api, upstream, stream):
    proxy = proxy_for(upstream)
    provider.will(up.fails(500))
    assert proxy.ask(api, stream=stream).text == up.TEXT
    assert proxy.outcomes(2) == [("small", "error"), ("medium", "ok")]
    signal = proxy.latest_signals()[-1]
    assert (signal.input_tokens, signal.cached_input_tokens, signal.output_tokens) == (1000, 600, 50)


def test_a_stream_with_no_usage_is_charged_an_estimate(proxy, provider):
    provider.will(up.stops("content", "close"))
    proxy.ask(stream=True)
    [signal] = proxy.latest_signals()
    assert (signal.input_tokens > 0, signal.output_tokens > 0) == (True, True)


def test_a_stream_has_usage_only_if_the_caller_asked(proxy):
    assert not any(event.usage for event in proxy.ask(stream=True).events)
    assert proxy.ask(stream=True, stream_options={"include_usage": True}).events[-1].usage.prompt_tokens == 1000


def test_a_stream_is_billed_by_its_usage_though_another_model_cannot_be_asked_for_it(provider, tmp_path):
    config = config_for(provider, "openai")
    config["model_list"][2] = config_for(provider, "anthropic")["model_list"][2]
    proxy = Proxy(tmp_path, config)
    try:
        assert not any(event.usage for event in proxy.ready().ask(stream=True).events)
        assert (proxy.outcomes(1), proxy.latest_signals()[0].input_tokens) == ([("small", "ok")], 1000)
    finally:
        proxy.kill()


@each_api
@streamed_or_not
def test_retries_and_fallbacks_are_each_an_attempt(proxy_for, provider, api, stream):
    proxy = proxy_for(api)
    provider.will(*[up.fails(429, headers={"retry-after-ms": "10"})] * 2, up.fails(401))
    reply = proxy.ask(api, stream=stream, extra_body={"num_retries": 1})
    assert (reply.text, reply.model, provider.models) == (up.TEXT, "large", ["small", "small", "medium", "large"])
    assert proxy.outcomes(4) == [*[("small", "rate_limited")] * 2, ("medium", "error"), ("large", "ok")]
    assert proxy.latest_signals()[0].retry_after_s == 0.01


@each_api
def test_no_fallback_leaves_the_decisions_list(proxy_for, provider, api):
    proxy, provider.otherwise = proxy_for(api), up.fails(500)
    route = {"x-signalbox-route": json.dumps({"allowed_models": ["small", "large"]})}
    with pytest.raises(STATUS_ERRORS):
        proxy.ask(api, extra_headers=route, extra_body={"fallbacks": ["medium"]})
    assert (provider.models, proxy.outcomes(2)) == (["small", "large"], [("small", "error"), ("large", "error")])


@each_api
def test_a_callers_mistake_goes_to_no_other_model(proxy_for, provider, api):
    proxy = proxy_for(api)
    provider.will(up.fails(400, "The role is wrong."))
    with pytest.raises((openai.BadRequestError, anthropic.BadRequestError), match="The role is wrong"):
        proxy.ask(api)
    assert (provider.models, proxy.outcomes(1)) == (["small"], [("small", "invalid")])


@each_api
def test_a_prompt_that_is_too_long_skips_the_smaller_windows(proxy_for, provider, api):
    proxy = proxy_for(api)
    provider.will(up.fails(400, "prompt is too long: this model's maximum context length is 8 tokens"))
    assert proxy.ask(api).model == "large"
    assert proxy.outcomes(2) == [("small", "invalid"), ("large", "ok")]


def test_a_timeout_counts_against_the_model_unless_the_caller_set_a_short_one(proxy, provider):
    provider.will(up.fails(504))
    proxy.ask(timeout=600)
    assert proxy.outcomes(2) == [("small", "timeout"), ("medium", "ok")]
    provider.will(up.hangs)
    proxy.ask(extra_body={"timeout": 2})
    assert proxy.outcomes(2) == [("small", "invalid"), ("medium", "ok")]


@pytest.mark.parametrize("upstream", ["chat", "messages"])
@pytest.mark.parametrize("messages", ["Hello", [5]])
def test_a_body_that_litellm_cannot_read_is_no_outage(proxy_for, provider, upstream, messages):
    proxy = proxy_for(upstream)
    with pytest.raises(STATUS_ERRORS):
        proxy.ask(messages=messages)
    assert (provider.calls, {signal.status for signal in proxy.latest_signals()}) == ([], {"invalid"})


@pytest.mark.parametrize(("api", "how"), [*((api, "error") for api in APIS), ("chat", "reset"), ("messages", "reset")])
def test_a_stream_that_fails_before_content_is_not_the_next_models_failure(proxy_for, provider, api, how):
    proxy = proxy_for(api)
    provider.will(up.stops("opening", how))
    reply = proxy.ask(api, stream=True)
    assert (reply.text, proxy.outcomes(2)) == (up.TEXT, [("small", "error"), ("medium", "ok")])
    assert [signal.input_tokens for signal in proxy.latest_signals()] == [None, 1000]
    assert proxy.grade(reply.request_id, MASTER_KEY).json()["model"] == "medium"


@each_api
@pytest.mark.parametrize("how", ["error", "reset"])
def test_a_stream_that_breaks_off_is_a_failure_that_is_charged(proxy_for, provider, api, how):
    proxy = proxy_for(api)
    provider.will(up.stops("content", how))
    proxy.http.post(PATHS[api], json=body_for(api, stream=True), headers={"authorization": f"Bearer {MASTER_KEY}"})
    assert proxy.outcomes(len(provider.calls))[0] == ("small", "error")
    assert proxy.latest_signals()[0].output_tokens > 0


@each_api
@pytest.mark.parametrize("after", ["opening", "content"])
def test_a_hang_up_is_charged_and_is_no_outage(proxy_for, provider, api, after):
    proxy, body = proxy_for(api), json.dumps(body_for(api, stream=True))
    provider.will(up.stops(after, "silence"))
    head = f"POST {PATHS[api]} HTTP/1.1\r\nhost: localhost\r\nauthorization: Bearer {MASTER_KEY}\r\n"
    with socket.create_connection(("127.0.0.1", proxy.port), 30) as caller, caller.makefile("rb") as reply:
        caller.sendall(f"{head}content-type: application/json\r\ncontent-length: {len(body)}\r\n\r\n{body}".encode())
        eventually(lambda: provider.calls)
        while after == "content" and b"box" not in reply.readline():
            pass
    assert proxy.outcomes(1) == [("small", "invalid")]
    assert proxy.latest_signals()[0].input_tokens > 0


@each_api
@streamed_or_not
def test_an_answer_from_the_cache_costs_nothing(proxy_for, provider, api, stream):
    proxy = proxy_for(api)
    options = {"stream": stream, "extra_body": {"cache": {"use-cache": True}, "temperature": 0.5 * stream}}

    def is_cached():
        calls = len(provider.calls)
        assert proxy.ask(api, **options).text == up.TEXT
        return len(provider.calls) == calls

    eventually(is_cached, 10)
    assert proxy.outcomes(1) == [("small", "invalid")]
    assert (proxy.observations()[-1].charge.billed_usd, proxy.latest_signals()[0].input_tokens) == (0, None)
