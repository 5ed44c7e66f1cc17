"""What a router is sent in place of a body."""

from signalbox import Manifest, Router
from signalbox.core.features.reading import read
from signalbox.gateway.deciding.events import without_body
from signalbox.kafka.sizes import BATCH_BYTES
from signalbox_schemas.codec import decode, encode
from signalbox_schemas.events import Request
from tests.gateway.running import MODELS

TURNS = [
    {"role": "system", "content": "Answer as a signaller would."},
    {"role": "user", "content": "Which train goes first?"},
    {"role": "assistant", "content": "Let me look at the register. " * 40_000},
]


def request_and_event(ask):
    tools = [{"type": "function", "function": {"name": "register"}}]
    body = {"messages": [*TURNS, {"role": "user", "content": ask}], "tools": tools, "max_tokens": 50}
    request = Request(id="r", ts=1.0, body=body, previous_model="large")
    return request, encode(without_body(request, read(request)))


def test_a_long_conversation_gives_a_small_event_and_the_same_certificate():
    request, event = request_and_event("And after that?")
    whole, sent = (
        Router.from_manifest(Manifest.parse(MODELS)).route([each]) for each in (request, decode(event, Request))
    )
    assert (len(event) < 500, sent) == (True, whole)


def test_a_huge_ask_fits_in_an_event_with_its_ends_and_its_whole_size():
    request, event = request_and_event("Read this. " + "🚂" * 1_000_000 + " Which is late?")
    sent = read(decode(event, Request))
    assert (len(event) < BATCH_BYTES, sent.tokens_high) == (True, read(request).tokens_high)
    assert (sent.ask[:10], sent.ask[-14:]) == ("Read this.", "Which is late?")
