import base64
import json
from random import Random

import pytest

from signalbox import InvalidInput, Request
from signalbox.core.features import shapes
from signalbox.core.features.encoder import Encoder
from signalbox.core.features.reading import read
from signalbox_schemas.codec import decode, validate
from tests.core.payloads import agent_body, prose, schema
from tests.worlds import router_of

ASK = "When is the last train?"
BYTES = Random(0).randbytes(750_000)
BASE64 = base64.b64encode(BYTES).decode()
LONG = prose(240_000)  # about 50,000 tokens
SCHEMA = schema(2)
FUNCTION = {"name": "timetable", "parameters": SCHEMA}


def reading_of(**fields):
    return read(validate([{"id": "r", **fields}], Request)[0])


def user(*parts):
    return {"role": "user", "content": list(parts)}


def chat(*parts, role="user"):
    return {"messages": [{"role": "user", "content": ASK}, {"role": role, "content": list(parts)}]}


def responses(*items):
    return {"input": [{"role": "user", "content": ASK}, *items]}


def gemini(*parts, role="user"):
    return {"contents": [{"role": "user", "parts": [{"text": ASK}]}, {"role": role, "parts": list(parts)}]}


def message(**fields):
    return {"messages": [{"role": "user", "content": ASK}, fields]}


def source(media_type):
    return {"source": {"type": "base64", "media_type": media_type, "data": BASE64}}


def url(media_type):
    return f"data:{media_type};base64,{BASE64}"


def cases(table):
    """Rows are named by their place, since a megabyte makes a poor name."""
    return [
        pytest.param(body, value, id=f"{value}-{n}") for value, bodies in table.items() for n, body in enumerate(bodies)
    ]


SYSTEM = "Be brief."
IN_EVERY_SHAPE = {
    "chat": {
        "messages": [{"role": "developer", "content": SYSTEM}, user({"type": "text", "text": ASK})],
        "max_completion_tokens": 99,
    },
    "responses": {"instructions": SYSTEM, "input": ASK, "max_output_tokens": 99, "text": {"format": {"type": "text"}}},
    "anthropic": {
        "system": [{"type": "text", "text": SYSTEM, "cache_control": {"type": "ephemeral"}}],
        "messages": [user(ASK)],
        "max_tokens": 99,
    },
    "gemini": {
        "systemInstruction": {"role": "user", "parts": [{"text": SYSTEM}]},
        "contents": [{"parts": [{"text": ASK}]}],
        "generationConfig": {"maxOutputTokens": 99},
    },
    "gemini's SDK": {"contents": ASK, "config": {"system_instruction": SYSTEM, "max_output_tokens": 99}},
    "converse": {
        "system": [{"text": SYSTEM}, {"cachePoint": {"type": "default"}}],
        "messages": [user({"text": ASK})],
        "inferenceConfig": {"maxTokens": 99},
    },
    "ollama": {"system": SYSTEM, "prompt": ASK, "format": "json", "options": {"num_predict": 99}},
}


@pytest.mark.parametrize("shape", IN_EVERY_SHAPE)
def test_one_request_reads_the_same_in_every_shape(shape):
    expected = reading_of(messages=[{"role": "system", "content": SYSTEM}, user(ASK)], max_tokens=99)
    assert reading_of(body=IN_EVERY_SHAPE[shape] | {"model": "auto", "metadata": {"tools": LONG}}) == expected
    assert (expected.ask, expected.max_tokens, expected.requires) == (ASK, 99, ())


ATTACHMENTS = {
    "vision": [
        chat({"type": "image_url", "image_url": {"url": url("image/png")}}),
        chat({"type": "image", **source("image/png")}),
        chat({"image": {"format": "png", "source": {"bytes": BYTES}}}),
        responses(user({"type": "input_image", "file_id": "file-1"})),
        gemini({"inline_data": {"mime_type": "image/png", "data": BYTES}}),
        gemini({"inlineData": {"mimeType": "image/jpeg", "data": BASE64}}),
        message(role="user", images=[BASE64]),
        {"prompt": ASK, "images": [BASE64]},
        chat(
            {"type": "document", "source": {"type": "content", "content": [{"type": "image", **source("image/png")}]}}
        ),
    ],
    "tools vision": [
        chat({"type": "tool_result", "tool_use_id": "1", "content": [{"type": "image", **source("image/png")}]}),
        chat({"toolResult": {"toolUseId": "1", "content": [{"image": {"format": "png", "source": {"bytes": BYTES}}}]}}),
        responses({"type": "function_call_output", "output": [{"type": "input_image", "image_url": url("image/png")}]}),
        responses(
            {"type": "computer_call_output", "output": {"type": "computer_screenshot", "image_url": url("image/png")}}
        ),
        gemini(
            {"functionResponse": {"name": "f", "parts": [{"inlineData": {"mimeType": "image/png", "data": BASE64}}]}}
        ),
    ],
    "pdf": [
        chat({"type": "document", **source("application/pdf")}),
        chat({"type": "file", "file": {"filename": "a.pdf", "file_data": url("application/pdf")}}),
        chat({"type": "image_url", "image_url": {"url": url("application/pdf")}}),
        chat({"document": {"format": "pdf", "name": "a", "source": {"bytes": BYTES}}}),
        responses(user({"type": "input_file", "file_data": BASE64})),
        gemini({"fileData": {"mimeType": "application/pdf", "fileUri": "gs://bucket/a"}}),
    ],
    "audio": [
        chat({"type": "input_audio", "input_audio": {"format": "wav", "data": BASE64}}),
        chat({"audio": {"format": "mp4", "source": {"bytes": BYTES}}}),
        gemini({"inline_data": {"mime_type": "audio/mp4", "data": BASE64}}),
    ],
    "video": [
        chat({"type": "video_url", "video_url": {"url": url("video/mp4")}}),
        chat({"video": {"format": "mp4", "source": {"bytes": BYTES}}}),
        {"contents": [ASK, {"name": "files/1", "uri": "https://example.com/1", "mime_type": "video/mp4"}]},
        gemini({"file_data": {"file_uri": "https://www.youtube.com/watch?v=1"}}),
    ],
}


@pytest.mark.parametrize(("body", "needs"), cases(ATTACHMENTS))
def test_an_attachment_needs_its_capability_and_is_not_counted_as_text(body, needs):
    reading = reading_of(body=body)
    assert reading.requires == tuple(needs.split())
    assert 1000 < reading.tokens < reading.tokens_high < 9000
    assert reading.ask == ASK


LONG_TEXTS = {
    "": [
        gemini({"text": LONG}),
        gemini({"text": LONG, "thought": True}, role="model"),
        gemini({"inline_data": {"mime_type": "text/plain", "data": base64.b64encode(LONG.encode()).decode()}}),
        message(role="assistant", reasoning_content=LONG),
        message(role="assistant", thinking=LONG),
        chat({"type": "document", "source": {"type": "text", "media_type": "text/plain", "data": LONG}}),
        chat({"document": {"format": "txt", "name": "a", "source": {"bytes": LONG.encode()}}}),
        chat({"type": "a_part_not_yet_invented", "anything": {"inside": LONG}}),
        {"input": ASK, "instructions": LONG},
        {"input": ASK, "prompt": {"id": "p1", "variables": {"image": LONG}}},
    ],
    "tools": [
        responses({"type": "function_call_output", "call_id": "1", "output": LONG}),
        responses({"type": "shell_call_output", "call_id": "1", "output": [{"stdout": LONG}]}),
        responses({"type": "function_call", "name": "f", "arguments": LONG}),
        message(role="tool", content=LONG),
        message(role="assistant", tool_calls=[{"function": {"name": "f", "arguments": {"image": LONG}}}]),
        chat({"toolResult": {"content": [{"json": {"document": LONG}}]}}),
        gemini({"function_response": {"name": "f", "response": {"inline_data": LONG}}}),
        {"input": ASK, "tools": [{"type": "function", "name": "f", "description": LONG}]},
    ],
}


@pytest.mark.parametrize(("body", "needs"), cases(LONG_TEXTS))
def test_long_text_is_counted_wherever_it_stands(body, needs):
    reading = reading_of(body=body)
    assert reading.tokens == pytest.approx(reading_of(prompt=LONG).tokens, rel=0.01)
    assert (reading.ask, reading.requires) == (ASK, tuple(needs.split()))


LOOKALIKE = {"type": "image", "image": {"source": "x"}, "images": ["x"], "signature": "x", "role": "assistant"}
DECLARATIONS = {
    "tools": [
        {"tools": [{"type": "function", "function": FUNCTION}]},
        {"functions": [FUNCTION]},
        {"config": {"tools": [{"function_declarations": [FUNCTION]}]}},
        {"toolConfig": {"tools": [{"toolSpec": {"name": "timetable", "inputSchema": {"json": SCHEMA}}}]}},
        chat({"type": "tool_use", "name": "f", "input": LOOKALIKE}, role="assistant"),
        gemini({"functionCall": {"name": "f", "args": LOOKALIKE}}, role="model"),
        responses({"type": "function_call_output", "output": LOOKALIKE}),
        chat({"type": "tool_result", "content": [{"image": "nginx"}, {"type": "file", "name": "a", "signature": "x"}]}),
    ],
    "json_schema": [
        {"response_format": {"type": "json_schema", "json_schema": {"name": "a", "schema": SCHEMA}}},
        {"text": {"format": {"type": "json_schema", "name": "a", "schema": SCHEMA}}},
        {"output_config": {"format": {"type": "json_schema", "schema": SCHEMA}}},
        {"generationConfig": {"responseSchema": SCHEMA}},
        {"generationConfig": {"responseFormat": [{"text": {"schema": SCHEMA}}]}},
        {"config": {"response_json_schema": SCHEMA}},
        {"outputConfig": {"textFormat": {"type": "json_schema", "structure": {"jsonSchema": {"schema": "{}"}}}}},
        {"format": SCHEMA},
    ],
    "": [
        {"tools": [], "response_format": {"type": "json_object"}},
        {"toolConfig": {"functionCallingConfig": {"mode": "NONE"}}, "context": "a string of the provider's own"},
        chat({"type": "thinking", "thinking": "Hmm.", "signature": ""}, role="assistant"),
    ],
}


@pytest.mark.parametrize(("body", "needs"), cases(DECLARATIONS))
def test_tools_and_schemas_need_their_capability_and_their_keys_are_not_media(body, needs):
    reading = reading_of(body=body)
    assert (reading.requires, reading.is_bound) == (tuple(needs.split()), False)


BOUND = [
    chat({"type": "thinking", "thinking": "Hmm.", "signature": BASE64}, role="assistant"),
    chat({"type": "redacted_thinking", "data": BASE64}, role="assistant"),
    chat({"reasoningContent": {"reasoningText": {"text": "Hmm.", "signature": BASE64}}}, role="assistant"),
    chat({"reasoningContent": {"redactedContent": BYTES}}, role="assistant"),
    responses({"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": BASE64}),
    gemini({"functionCall": {"name": "f"}, "thoughtSignature": BASE64}, role="model"),
    message(role="assistant", tool_calls=[{"extra_content": {"google": {"thought_signature": BASE64}}}]),
    message(role="assistant", reasoning_details=[{"type": "reasoning.encrypted", "data": BASE64}]),
    {"input": ASK, "previous_response_id": "resp_1"},
    {"prompt": ASK, "context": [1, 2, 3]},
]


@pytest.mark.parametrize(("body", "_"), cases({"bound": BOUND}))
def test_what_only_one_model_can_read_binds_the_request_and_is_not_text(body, _):
    reading = reading_of(body=body)
    assert reading.is_bound
    assert reading.has_earlier_turn
    assert reading.tokens_high < 600


def test_tools_and_limits_beside_a_prompt_are_read():
    reading = reading_of(prompt=ASK, tools=[FUNCTION], max_tokens=50.0)
    assert (reading.ask, reading.requires, reading.max_tokens, reading.seen_share) == (ASK, ("tools",), 50, 1)
    assert reading.tokens > 200
    assert reading_of(features=[1.0], tools=[FUNCTION]).requires == ("tools",)


def test_what_an_edge_has_read_is_not_read_again():
    reading = reading_of(body=agent_body(1, 100))
    assert read(Request(id="r", prompt="", reading=reading)) is reading
    with pytest.raises(ValueError, match="empty `prompt`"):
        Request(id="r", prompt="Hello", reading=reading)


def test_the_callers_own_counts_come_before_the_bodys():
    reading = reading_of(body={"input": ASK, "max_output_tokens": 99}, max_tokens=5, input_tokens=700)
    assert (reading.max_tokens, reading.tokens, reading.tokens_high) == (5, 700, 700)


@pytest.mark.parametrize("limit", [-1, True, "many", float("nan"), float("inf"), 10**30, [5]])
def test_a_limit_that_is_no_count_is_left_to_the_provider(limit):
    assert reading_of(body={"prompt": ASK, "options": {"num_predict": limit}}).max_tokens is None


@pytest.mark.parametrize(
    ("roles", "share"),
    [
        ("user", 0),
        ("system user", 1 / 2),
        ("system user user", 2 / 3),
        ("user assistant tool user", 2 / 4),
        ("user assistant", 1),
    ],
)
def test_the_seen_share_ends_with_the_last_answer(roles, share):
    messages = [{"role": role, "content": prose(8000)} for role in roles.split()]
    assert reading_of(messages=messages).seen_share == pytest.approx(share, abs=0.01)


def test_a_conversation_keeps_its_key_and_another_has_its_own():
    first, later = reading_of(body=agent_body(0, 100)), reading_of(body=agent_body(5, 100))
    assert first.conversation_key == later.conversation_key
    assert (first.has_earlier_turn, later.has_earlier_turn) == (False, True)
    others = [agent_body(5, 100, ASK), agent_body(5, 100) | {"system": SYSTEM}]
    assert len({first.conversation_key, *(reading_of(body=body).conversation_key for body in others)}) == 3


def test_conversations_that_open_with_the_same_instructions_have_their_own_keys():
    keys = {reading_of(messages=[user(prose(3000)), user(ask)]).conversation_key for ask in (ASK, "And the first?")}
    assert len(keys) == 2


def test_a_large_agents_payload_is_within_the_limits():
    body = agent_body(500, 2000)
    body["messages"].append(user(*[{"type": "image", **source("image/png")}] * 5))
    body["tools"].append({"name": "deep", "input_schema": schema(6)})
    models = {
        "blind": {"capabilities": ["tools"]},
        "seeing": {"capabilities": ["tools", "vision"], "input_usd_per_mtok": 9},
    }
    assert router_of(models).route([{"id": "r", "body": body}])[0].model == "seeing"


NAMES = sorted(
    {*shapes.KEYS, *shapes.SETTINGS, *shapes.MEDIA, *shapes.PAYLOADS, *shapes.TOOL_HOLDERS, "mime_type", "bytes"}
)
COMMON_NAMES = ["type", "role", "content", "parts", "text", "source", "name", "format"]
WORDS = [
    *shapes.ROLES,
    *shapes.MEDIA,
    *shapes.OWN_RESULT_TYPES,
    "user",
    "text",
    "text/plain",
    "<a>b</a>",
    "é",
    "",
    "a=b",
]
ODD = [None, True, 0, -1, 2**64 - 1, -(2**70), 10**400, 1.5, float("nan"), b"\xff\x00", "\ud800"]


def anything(random, depth):
    roll = random.random()
    if depth == 0 or roll < 0.2:
        return random.choice(ODD if random.random() < 0.25 else WORDS)
    if roll < 0.45:
        return [anything(random, depth - 1) for _ in range(random.randrange(3))]
    pools = random.choices([NAMES, COMMON_NAMES, [True, 7, None, b"k", (1, 2)]], [10, 10, 1], k=random.randrange(5))
    return {random.choice(pool): anything(random, depth - 1) for pool in pools}


def odd_requests(fields):
    """What each way in makes of the fields: none at all, the library's, and the worker's for JSON."""
    for make in (
        lambda: Request(id="r", **fields),
        lambda: validate([{"id": "r", **fields}], Request)[0],
        lambda: decode(json.dumps({"id": "r", **fields}, skipkeys=True, default=repr).encode(), Request, "json"),
    ):
        try:
            yield make()
        except InvalidInput:
            continue
        except ValueError as error:  # from the struct's own check
            if "`content`" not in str(error):
                raise


@pytest.mark.parametrize("seed", range(4))
def test_no_content_makes_reading_or_encoding_raise(seed):
    random, requests = Random(seed), []
    for _ in range(400):
        messages = [{"role": random.choice(WORDS), random.choice(["content", "parts"]): [anything(random, 4)]}]
        body = {name: anything(random, 4) for name in random.sample(sorted(shapes.SETTINGS), 3)}
        choices = [{"messages": messages}, {"body": body}, {"prompt": "\ud800", "tools": messages}]
        requests += odd_requests(random.choices(choices, [8, 8, 1])[0])
    readings = [read(request) for request in requests]
    assert len(Encoder(None).encode(requests, readings)) > 800
    for reading in readings:
        assert 0 <= reading.tokens <= reading.tokens_high < 1e9
        assert 0 <= reading.seen_share <= 1
