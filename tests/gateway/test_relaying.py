"""Answers that go well reach the caller unchanged, and are counted."""

import base64
import gzip
import json

import pydantic
import pytest
from aiohttp import web

from tests.gateway import provider as up
from tests.gateway.running import APIS, HELLO, PATHS, body_for

JSON = {"content-type": "application/json"}


def tokens_of(signal):
    return {name: getattr(signal, name) for name in up.TOKENS}


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("api", APIS)
def test_every_api_is_charged_its_real_usage_whether_streamed_or_not(gateway, provider, api, stream):
    reply = gateway.ask(api, stream=stream)
    assert (reply.text, reply.model, provider.models) == (up.TEXT, "small", ["small"])
    [signal] = gateway.signals(reply.request_id)
    assert (signal.status, signal.attempt, signal.tenant, tokens_of(signal)) == ("ok", 1, None, up.TOKENS)
    assert signal.latency_s > 0


@pytest.mark.parametrize("options", [{}, {"include_usage": False}, {"include_usage": True}])
def test_a_chat_stream_has_a_usage_chunk_only_if_the_caller_asked(gateway, options):
    reply = gateway.ask(stream=True, **{"stream_options": options} if options else {})
    assert sum(not event.choices for event in reply.events) == options.get("include_usage", False)
    assert tokens_of(gateway.signals(reply.request_id)[0]) == up.TOKENS


@pytest.mark.parametrize("stream", [False, True])
def test_an_answer_with_no_usage_is_charged_an_estimate(gateway, provider, stream):
    async def no_usage(call):
        if stream:
            return await up.streaming(call, up.framed([up.chunk({"content": "word " * 400}, "stop"), "[DONE]"]))
        return web.json_response({"choices": [{"message": {"content": "word " * 400}, "finish_reason": "stop"}]})

    provider.will(no_usage)
    reply = gateway.ask(stream=stream, messages=[{"role": "user", "content": "word " * 1000}])
    [signal] = gateway.signals(reply.request_id)
    assert signal.status == "ok"
    assert (signal.input_tokens, signal.output_tokens) == (pytest.approx(1000, rel=0.4), pytest.approx(400, rel=0.4))


@pytest.mark.parametrize("api", APIS)
def test_events_that_come_a_byte_at_a_time_stay_intact(gateway, provider, api):
    async def trickles(call):
        data = up.framed(up.all_events(call), "\r\n", "")
        return await up.streaming(call, *(bytes([byte]) for byte in data))

    provider.will(trickles)
    reply = gateway.ask(api, stream=True)
    assert (reply.text, tokens_of(gateway.signals(reply.request_id)[0])) == (up.TEXT, up.TOKENS)


def test_interleaved_deltas_of_parallel_tool_calls_rebuild(gateway, provider):
    def delta(index, arguments, name=None):
        head = {"id": f"call_{index}", "type": "function"} if name else {}
        function = {"arguments": arguments} | ({"name": name} if name else {})
        return up.chunk({"tool_calls": [{"index": index, "function": function} | head]})

    pieces = [delta(0, "", "weather"), delta(1, '{"err', "time"), delta(0, '{"city": "北'), delta(1, 'or": 1}')]
    chunks = [up.chunk({"role": "assistant"}), *pieces, delta(0, '京"}'), up.chunk(finish="tool_calls"), "[DONE]"]
    provider.will(lambda call: up.streaming(call, *(up.framed([chunk]) for chunk in chunks)))
    tools = [{"type": "function", "function": {"name": name, "parameters": {}}} for name in ("weather", "time")]
    with gateway.openai.chat.completions.stream(model="auto", messages=HELLO, tools=tools) as stream:
        calls = stream.get_final_completion().choices[0].message.tool_calls
    rebuilt = [(call.function.name, json.loads(call.function.arguments)) for call in calls]
    assert rebuilt == [("weather", {"city": "北京"}), ("time", {"error": 1})]
    assert provider.calls[0].body["tools"] == tools


def test_the_sdks_own_stream_readers_rebuild_the_answer(gateway):
    with gateway.anthropic.messages.stream(**body_for("messages")) as stream:
        assert stream.get_final_message().content[0].text == up.TEXT
    with gateway.openai.responses.stream(**body_for("responses")) as stream:
        assert stream.get_final_response().output_text == up.TEXT


def test_structured_output_is_parsed_by_the_sdk(gateway, provider):
    class Train(pydantic.BaseModel):
        platform: int

    message = {"role": "assistant", "content": '{"platform": 9}'}
    provider.will(up.sends(json.dumps({"choices": [{"index": 0, "message": message, "finish_reason": "stop"}]})))
    answer = gateway.openai.chat.completions.parse(model="auto", messages=HELLO, response_format=Train)
    assert answer.choices[0].message.parsed == Train(platform=9)


def test_an_image_goes_only_to_a_model_that_can_see_and_may_be_large(gateway, provider):
    url = "data:image/png;base64," + base64.b64encode(bytes(9_000_000)).decode()
    messages = [{"role": "user", "content": [{"type": "image_url", "image_url": {"url": url}}]}]
    assert gateway.ask(messages=messages).model == "large"
    assert provider.calls[0].body["messages"] == messages


def test_only_the_models_name_is_changed(gateway, provider):
    rest = b'"messages":[{"role": "user",  "content": "caf\\u00e9"}],"seed":123456789012345678901234567890,"x":1.50}'
    answer = b'{"choices": [{"message": {"content": "\\ud83d"}, "logprobs": -Infinity}],  "extra": 1.0}'
    provider.will(up.sends(answer))
    reply = gateway.http.post(
        PATHS["chat"] + "?beta=true&model=large", content=b'{"model":"auto",' + rest, headers=JSON
    )
    assert (provider.calls[0].data, reply.content) == (b'{"model":"small",' + rest, answer)
    assert provider.calls[0].http.query_string == "beta=true"


@pytest.mark.parametrize("size", [10, 2_000, 200_000])
@pytest.mark.parametrize("accepted", ["gzip, br", "identity", "gzip;q=0"])
def test_gzip_works_both_ways_and_the_headers_match_the_bytes(gateway, provider, accepted, size):
    answer = json.dumps({"choices": [{"message": {"content": "x" * size}}]}).encode()
    provider.will(up.sends(gzip.compress(answer), headers={"content-encoding": "gzip"}))
    headers = JSON | {"content-encoding": "gzip", "accept-encoding": accepted}
    content = gzip.compress(json.dumps(body_for("chat")).encode())
    with gateway.http.stream("POST", PATHS["chat"], content=content, headers=headers) as reply:
        raw = b"".join(reply.iter_raw())
    is_gzipped = reply.headers.get("content-encoding") == "gzip"
    assert is_gzipped == (accepted == "gzip, br" and size > 10)
    assert (gzip.decompress(raw) if is_gzipped else raw) == answer
    assert int(reply.headers.get("content-length", len(raw))) == len(raw)
    assert "content-encoding" not in provider.calls[0].http.headers


def test_a_gzipped_stream_is_read(gateway, provider):
    async def gzips(call):
        body = gzip.compress(up.framed(up.all_events(call)))
        return web.Response(body=body, content_type="text/event-stream", headers={"content-encoding": "gzip"})

    provider.will(gzips)
    reply = gateway.ask(stream=True)
    assert (reply.text, "content-encoding" in reply.headers) == (up.TEXT, False)


@pytest.mark.parametrize(("name", "model"), [("large", "large"), ("vendor/small-1", "small")])
def test_a_named_model_is_called_as_named_and_counted(gateway, provider, name, model):
    reply = gateway.ask(model=name)
    assert (provider.models, [signal.model for signal in gateway.signals(reply.request_id)]) == ([model], [model])


def test_a_content_refusal_is_relayed_and_reported_as_one(gateway, provider):
    provider.will(up.sends(json.dumps({"choices": [{"message": {"refusal": "No."}, "finish_reason": "stop"}]})))
    reply = gateway.ask()
    assert [signal.status for signal in gateway.signals(reply.request_id)] == ["refused"]


def test_embeddings_and_token_counts_pass_through(gateway, provider):
    provider.will(up.sends(b'{"data": [{"embedding": [0.5]}]}'), *[up.sends(b'{"input_tokens": 7}')] * 2)
    assert gateway.openai.embeddings.create(model="embedder", input="Hi").data[0].embedding == [0.5]
    assert gateway.anthropic.messages.count_tokens(model="auto", messages=HELLO).input_tokens == 7
    assert gateway.openai.responses.input_tokens.count(model="small", input="Hi").input_tokens == 7
    assert provider.models == ["embedder", "large", "small"]


def test_both_sdks_list_the_models(gateway):
    for sdk in gateway.openai, gateway.anthropic:
        assert [model.id for model in sdk.models.list()] == ["auto", "large", "medium", "small"]
