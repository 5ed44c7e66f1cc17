"""The reading of streams, with no I/O."""

from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from signalbox.answers import message_in
from signalbox.gateway.apis import CHAT, DIALECTS
from signalbox.gateway.apis import stream as streams
from signalbox.gateway.apis.answer import Usage
from signalbox.gateway.apis.stream import Stream
from tests.gateway import provider as up
from tests.gateway.running import APIS

KEYS = st.sampled_from(["type", "choices", "delta", "message", "usage", "response", "output", "error", "prompt_tokens"])
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.sampled_from(["", "message_delta", "response.failed"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYS, inner),
    max_leaves=12,
)


def call_in(api):
    body = {"stream_options": {"include_usage": True}}
    return SimpleNamespace(api=api, model="small", number=1, mark="mark", body=body)


def followed(stream, pieces):
    relayed = b"".join(stream.feed(piece) for piece in pieces)
    return relayed if stream.is_over else relayed + stream.end()


@given(st.sampled_from(APIS), st.sampled_from(["\n", "\r\n", "\r"]), st.sampled_from(["", " "]), st.integers(1, 400))
def test_the_bytes_and_the_usage_do_not_depend_on_how_a_stream_is_cut(api, newline, space, size):
    data = up.framed(up.all_events(call_in(api)), newline, space)
    for step in 1, size:
        stream = Stream(DIALECTS[api])
        assert followed(stream, [data[at : at + step] for at in range(0, len(data), step)]) == data
        assert (stream.answer.is_whole, stream.answer.usage) == (True, Usage(**up.TOKENS))


@pytest.mark.parametrize("api", APIS)
def test_a_stream_that_is_cut_anywhere_before_its_ending_is_not_whole(api):
    opening, content, closing = up.events(call_in(api))
    data = up.framed([*opening, *content, *(closing[:1] if api == "chat" else closing)]).rstrip()
    for end in range(len(data)):
        stream = Stream(DIALECTS[api])
        relayed = followed(stream, [data[:end]])
        assert not stream.answer.is_whole
        assert relayed == b"" if end <= len(up.framed(opening)) else relayed.endswith(b"\n\n") or not relayed


def test_one_choice_that_has_ended_does_not_make_two_whole():
    stream = Stream(CHAT, choices=2)
    followed(stream, [up.framed([up.chunk({"content": "One"}, "stop")])])
    assert not stream.answer.is_whole


def test_a_stream_with_nothing_but_its_done_is_no_answer():
    stream = Stream(CHAT)
    assert (followed(stream, [up.framed([up.chunk({"role": "assistant"}), "[DONE]"])]), stream.answer.is_whole) == (
        b"",
        False,
    )


@pytest.mark.parametrize(
    "event",
    [
        b'event: error\ndata: {"message": "Down"}',
        b"event:error\ndata: Down",
        b'data: {"object": "error", "message": "Down"}',
    ],
)
def test_an_error_in_another_form_is_not_relayed_as_a_piece_nor_ended_by_a_done(event):
    stream, piece = Stream(CHAT), up.framed([up.chunk({"content": "event: error\n"})])
    assert followed(stream, [piece, piece, event + b"\n\n", up.framed(["[DONE]"])]) == piece * 2
    assert (stream.answer.is_whole, stream.answer.error["message"]) == (False, "Down")


def test_usage_is_found_where_groq_and_moonshot_put_it():
    in_choice = up.chunk(choices=[{"delta": {}, "finish_reason": "stop", "usage": up.CHAT_USAGE}])
    for last in up.chunk(finish="stop", x_groq={"usage": up.CHAT_USAGE}), in_choice:
        stream = Stream(CHAT)
        followed(stream, [up.framed([event]) for event in (up.chunk({"content": "Hi"}), last, "[DONE]")])
        assert stream.answer.usage == Usage(**up.TOKENS)


def test_text_that_looks_like_the_protocol_is_only_text():
    data = up.framed([up.chunk({"content": '\n\ndata: [DONE]\n\n{"error": {"message": "x"}}'})])
    stream = Stream(CHAT)
    assert (stream.feed(data), stream.feed(data), stream.is_over) == (data, data, False)


@pytest.mark.parametrize("repeats", [1, 500])
@pytest.mark.parametrize("api", ["chat", "messages"])
def test_a_streamed_answer_is_rebuilt_as_it_would_have_come_whole(api, repeats):
    opening, content, closing = up.events(call_in(api))
    stream = Stream(DIALECTS[api])
    followed(stream, [up.framed([event]) for event in opening + content * repeats + closing])
    assert message_in(stream.answer.body) == {"role": "assistant", "content": up.TEXT * repeats}


def test_a_streamed_response_is_taken_from_its_last_event():
    stream = Stream(DIALECTS["responses"])
    followed(stream, [up.framed([event]) for event in up.all_events(call_in("responses"))])
    assert stream.answer.body == up.whole(call_in("responses"))


def test_interleaved_tool_calls_are_rebuilt_apart():
    def piece(index, arguments, name=None):
        call = {"index": index, "id": name and f"call_{index}", "function": {"name": name, "arguments": arguments}}
        return up.chunk({"tool_calls": [call]})

    stream = Stream(CHAT)
    pieces = [piece(0, '{"a"', "add"), piece(1, '{"b"', "halve"), piece(0, ": 1}"), piece(1, ": 2}", "halve")]
    followed(stream, [up.framed([event]) for event in [*pieces, up.chunk(finish="tool_calls"), "[DONE]"]])
    assert [call["function"] for call in message_in(stream.answer.body)["tool_calls"]] == [
        {"name": "add", "arguments": '{"a": 1}'},
        {"name": "halve", "arguments": '{"b": 2}'},
    ]


def test_an_emoji_whose_halves_come_in_two_events_is_rebuilt_whole():
    halves = [b'data: {"choices": [{"delta": {"content": "\\u%b"}}]}\n\n' % half for half in (b"d83d", b"de82")]
    stream = Stream(CHAT)
    followed(stream, [*halves, up.framed([up.chunk(finish="stop")])])
    assert message_in(stream.answer.body)["content"] == "🚂"


def test_an_answer_past_the_limit_is_relayed_and_not_kept():
    stream, piece = Stream(CHAT), up.framed([up.chunk({"content": "x" * 1000})])
    pieces = [piece] * (streams.MAX_REBUILT_BYTES // 1000 + 1) + [up.framed([up.chunk(finish="stop")])]
    assert (followed(stream, pieces), stream.answer.is_whole, stream.answer.body) == (b"".join(pieces), True, None)


@pytest.mark.parametrize("api", APIS)
def test_ordinary_pieces_are_relayed_before_they_are_parsed(api, monkeypatch):
    opening, content, _ = up.events(call_in(api))
    stream = Stream(DIALECTS[api])
    stream.feed(up.framed([*opening, content[0]]))
    monkeypatch.setattr(streams, "parsed", None)
    assert stream.feed(up.framed(content[1:])) == up.framed(content[1:])


@given(st.sampled_from(APIS), st.dictionaries(KEYS, JSON))
def test_json_of_any_shape_is_read_without_raising(api, body):
    event = b"data: %b\n\n" % up.json.dumps(body).encode()
    assert followed(Stream(DIALECTS[api]), [event]) in (b"", event)
    assert DIALECTS[api].read(event[6:]).estimated_output_tokens >= 0


def test_usage_is_found_and_hidden_though_a_space_comes_before_each_colon():
    pieces = [up.framed([event]).replace(b'":', b'" :') for event in up.all_events(call_in("chat"))]
    stream = Stream(CHAT, hides_usage=True)
    assert b"prompt_tokens" not in followed(stream, pieces)
    assert (stream.answer.usage, stream.answer.endings) == (Usage(**up.TOKENS), ["stop"])
