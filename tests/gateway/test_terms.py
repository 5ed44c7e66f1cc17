"""Each answer's terms, as the router hears them."""

import json

import pytest

from tests.gateway import provider as up
from tests.gateway.running import APIS

WEATHER = {"name": "weather", "parameters": {"type": "object", "required": ["city"]}}


def terms_of(gateway, **fields):
    [signal] = gateway.signals(gateway.ask(**fields).request_id)
    return signal.answer_terms


def test_an_answer_has_the_same_terms_in_every_api_streamed_or_not(gateway):
    first, *others = [terms_of(gateway, api=api, stream=stream) for api in APIS for stream in (False, True)]
    assert first["length"] > 0
    assert others == [first] * 5


def test_a_stream_that_loops_until_it_is_cut_says_so(gateway, provider):
    events = [*[up.chunk({"content": "and it rains, "})] * 300, up.chunk(finish="length"), "[DONE]"]
    provider.will(lambda call: up.streaming(call, *(up.framed([event]) for event in events)))
    assert terms_of(gateway, stream=True).items() >= {"looping": 1.0, "cut": 1.0}.items()


@pytest.mark.parametrize(("arguments", "is_malformed"), [({"city": "Oslo"}, False), ({"town": "Oslo"}, True)])
def test_a_streamed_tool_call_is_held_to_the_requests_schema(gateway, provider, arguments, is_malformed):
    opening = {"index": 0, "id": "c", "function": {"name": "weather", "arguments": ""}}
    calls = [opening, *({"index": 0, "function": {"arguments": letter}} for letter in json.dumps(arguments))]
    events = [*(up.chunk({"tool_calls": [call]}) for call in calls), up.chunk(finish="tool_calls"), "[DONE]"]
    provider.will(lambda call: up.streaming(call, up.framed(events)))
    terms = terms_of(gateway, stream=True, tools=[{"type": "function", "function": WEATHER}])
    assert ("malformed" in terms) == is_malformed


def test_a_failed_call_has_no_terms(gateway, provider):
    provider.will(up.stops("opening", "error"))
    signals = gateway.signals(gateway.ask(stream=True).request_id)
    assert [signal.answer_terms is None for signal in signals] == [True, False]


@pytest.mark.parametrize("text", ["Half of a pair: \ud83d", "A long line. " * 10_000], ids=["surrogate", "large"])
def test_an_answer_that_cannot_be_sent_to_the_keeper_still_has_its_terms(gateway, provider, text):
    provider.will(up.sends(json.dumps({"choices": [{"message": {"content": text}, "finish_reason": "length"}]})))
    assert terms_of(gateway)["cut"] == 1.0
