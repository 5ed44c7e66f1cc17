import math
from pathlib import Path

import anthropic
import msgpack
import numpy as np
import openai
import pydantic
import pytest
from hypothesis import given
from hypothesis import strategies as st
from openai.types.chat import ChatCompletionMessage

from signalbox import InvalidInput, Request, Signal
from signalbox_schemas.codec import decode, encode, encode_json, stamp, validate
from signalbox_schemas.events import Event
from signalbox_schemas.limits import MAX_EVENT_BYTES, MAX_NESTING


def nested(depth):
    return {"a": nested(depth - 1)} if depth else 1


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"prompt": "x", "max_cost": 1}, "max_cost"),
        ({}, "exactly one"),
        ({"prompt": "x", "features": [1]}, "exactly one"),
        ({"features": [math.nan]}, "features"),
        ({"features": [0.0] * 9000}, "features"),
        ({"prompt": "x", "id": ""}, "id"),
        ({"prompt": "x", "ts": 1.7e12}, "ts"),
        ({"prompt": "x", "lambda": -1}, "lambda"),
        ({"prompt": "x", "metadata": nested(MAX_NESTING + 1)}, "nests deeper"),
        ({"body": nested(MAX_NESTING + 1)}, "`body` nests deeper"),
        ({"prompt": "x", "tools": [nested(MAX_NESTING)]}, "`tools` nests deeper"),
        ({"prompt": "x", "metadata": {"a": 2**64}}, "ints"),
        ({"body": {True: 1}}, "body"),
        ({"prompt": "x", "metadata": {"a": "x" * 20_000}}, "larger than"),
        ({"messages": [{"content": 3}]}, "content"),
        ({"prompt": "\ud800"}, "surrogate"),
        ({"prompt": "x" * MAX_EVENT_BYTES}, "over the limit"),
        ({"prompt": "x", "type": "signal"}, "type"),
        ({"prompt": object()}, "cannot be sent"),
    ],
)
def test_an_invalid_request_names_its_cause(fields, cause):
    with pytest.raises(InvalidInput, match=f"request 1: .*{cause}"):
        validate([{"id": "fine", "prompt": "x"}, {"id": "r"} | fields], Request)


@pytest.mark.parametrize(
    "fields",
    [
        {"quality": 1.5},
        {"quality": math.nan},
        {"cost_usd": math.inf},
        {"status": "fine"},
        {"lens": "rag"},
        {"lens": "rag", "terms": {"a": math.nan}},
    ],
)
def test_an_invalid_signal_is_refused_as_a_struct_too(fields):
    with pytest.raises(ValueError):  # noqa: PT011
        validate([Signal(id="s", model="m", **fields)], Signal)


def test_json_msgpack_and_numpy_give_the_same_event():
    request = validate([{"id": "r", "features": np.arange(3.0), "lambda": np.float32(0.5)}], Request)[0]
    assert decode(encode_json(request), Event, "json") == decode(encode(request), Event) == request
    assert msgpack.unpackb(encode(request)) == {"type": "request", "id": "r", "features": [0, 1, 2], "lambda": 0.5}


@given(
    st.binary(max_size=60),
    st.sampled_from([b"", b"\x82\xa2id\xa1r\xa8metadata", b'{"id":"r","metadata":' + b"[" * 5000]),
)
def test_any_bytes_give_a_clear_error(tail, head):
    for encoding in "json", "msgpack":
        with pytest.raises(InvalidInput):
            decode(head + tail, Request, encoding)


def test_a_time_far_in_the_future_is_rejected():
    with pytest.raises(InvalidInput, match="future"):
        stamp(Request(id="r", prompt="x", ts=9000.0), 0.0, now=1000.0)


@pytest.mark.parametrize("make", [dict, Request])
def test_the_sdks_own_messages_are_taken_as_they_are(make):
    call = {"id": "1", "type": "function", "function": {"name": "f", "arguments": "{}"}}
    block = {"type": "thinking", "thinking": "Hmm.", "signature": "c2ln"}
    plain = [{"role": "assistant", "tool_calls": [call]}, {"role": "assistant", "content": [block]}]
    messages = [
        ChatCompletionMessage(**plain[0]),
        {"role": "assistant", "content": iter([anthropic.types.ThinkingBlock(**block)])},
    ]
    assert validate([make(id="r", messages=iter(messages), tools=openai.omit)], Request) == [
        Request(id="r", messages=plain)
    ]


def test_a_class_stands_for_its_schema():
    class Departure(pydantic.BaseModel):
        platform: int

    [request] = validate([{"id": "r", "body": {"response_format": Departure, "tools": anthropic.NOT_GIVEN}}], Request)
    assert request.body == {"response_format": Departure.model_json_schema(), "tools": None}


def test_a_schemas_bound_beyond_64_bits_is_not_refused():
    [request] = validate([{"id": "r", "prompt": "x", "tools": [{"minimum": -9223372036854776000}]}], Request)
    assert request.tools == [{"minimum": -9.223372036854776e18}]


def test_a_body_that_holds_itself_is_refused():
    body = {}
    body["a"] = body["b"] = body
    with pytest.raises(InvalidInput, match="recursion"):
        validate([{"id": "r", "body": body}], Request)


@pytest.mark.parametrize("rest", [b'"}', b'.."}\n', b' and more"}', b'", "task": "chat"}'])
def test_json_that_was_cut_inside_an_emoji_is_not_called_truncated(rest):
    with pytest.raises(InvalidInput, match="surrogate"):
        decode(rb'{"id": "r", "prompt": "Hello \ud83d' + rest, Request, "json")


def test_a_function_as_a_tool_and_a_path_as_an_image_are_taken_as_the_sdks_take_them():
    def weather(city):
        """Today's weather."""

    message = {"role": "user", "content": "Where is this?", "images": [Path("street.png")]}
    [request] = validate([{"id": "r", "messages": [message], "tools": [weather]}], Request)
    assert request.tools == [{"name": "weather", "description": "Today's weather."}]
    assert request.messages[0]["images"] == ["street.png"]
