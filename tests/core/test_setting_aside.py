"""An event that raises is set aside and changes nothing. A process that fails on good events says so."""

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from signalbox import InvalidInput
from signalbox.audit.verify import verify
from signalbox.core import intake
from signalbox.core.blank import blank_state
from signalbox.core.decision import choice
from signalbox.core.learning.outcomes import Outcomes
from signalbox.core.shard import Shard, Unwell
from signalbox.demo.providers import simulate
from signalbox_schemas.codec import decode, encode_json
from signalbox_schemas.events import Event, Request, Signal
from signalbox_state.packing import pack
from tests.worlds import T0, manifest_of, mixed_events, one, router_of

EVENTS = mixed_events(400)


def failing_on(monkeypatch, module, name, is_poison):
    real = getattr(module, name)

    def fail(*arguments):
        if is_poison(*arguments):
            raise ZeroDivisionError("a secret prompt")
        return real(*arguments)

    monkeypatch.setattr(module, name, fail)


def fed(events):
    shard = Shard(blank_state(simulate(1).manifest))
    shard.feed(events)
    return shard, shard.drain()


def test_events_that_raise_leave_the_same_choices_and_memory_as_if_they_had_never_come(monkeypatch):
    clean, expected = fed(EVENTS)
    failing_on(monkeypatch, choice, "draw", lambda _, id: id.startswith("poison"))
    failing_on(monkeypatch, intake, "feedback_of", lambda signal, *_: signal.id == "poison")
    events, places = list(EVENTS), [0, 301, 302, 500]
    for place in places:
        events.insert(place, Request(id=f"poison{place}", prompt="x", ts=events[place].ts))
    events.insert(600, Signal(id="poison", request_id="3", model="mini", cost_usd=9.0, ts=T0))
    shard, output = fed(events)
    assert [place for place, _ in output.rejected] == [*places, 600]
    refused = [c for c in output.answers if c.request_id.startswith("poison")]
    assert [c.decision().seq for c in refused] == [None] * 4
    assert refused[0].refusal == {"*": "invalid: it could not be processed (ZeroDivisionError)"}
    assert [c.model for c in output.answers if c not in refused] == [c.model for c in expected.answers]
    assert shard.state.progress.counts == clean.state.progress.counts
    assert shard.state.windows.requests.ids == clean.state.windows.requests.ids
    assert verify(zip(output.records, output.encoded, strict=True)).fault is None


def test_a_lone_request_that_raises_changes_not_a_byte(monkeypatch):
    shard, _ = fed(EVENTS)
    shard.settle()
    before = pack(shard.state.snapshot())
    failing_on(monkeypatch, choice, "draw", lambda _, id: id == "poison")
    shard.feed([Request(id="poison", prompt="x", ts=T0 + 1000)])
    assert pack(shard.state.snapshot()) == before


@pytest.mark.parametrize(("module", "name"), [(choice, "draw"), (intake, "feedback_of")])
def test_a_sick_process_sets_no_good_event_aside(monkeypatch, module, name):
    failing_on(monkeypatch, module, name, lambda *_: True)
    with pytest.raises(Unwell):
        fed(EVENTS)


def test_feedback_that_cannot_be_learned_from_does_not_stop_the_shard(monkeypatch):
    failing_on(monkeypatch, Outcomes, "gain", lambda _: True)
    shard, output = fed(EVENTS)
    assert (len(output.answers), output.rejected) == (400, [])
    assert shard.state.progress.counts["unlearned_signals"] > 300


@pytest.mark.parametrize(
    "fields",
    [{"metadata": {"n": 2**64}}, {"metadata": {"n": [-(2**70)]}}, {"prompt": "\ud800"}, {"tenant": "\udfff"}],
)
def test_what_cannot_be_written_again_is_invalid_and_the_router_goes_on(fields):
    router = router_of()
    with pytest.raises(InvalidInput):
        one(router, **fields)
    assert one(router).model


def test_a_huge_integer_in_json_metadata_is_invalid():
    with pytest.raises(InvalidInput, match="64 bits"):
        decode(b'{"id": "r", "prompt": "x", "metadata": {"n": 18446744073709551616}}', Request, "json")


ODD = st.sampled_from(
    [0, 1, 64, -1, 2**53, 5e-324, 0.5, 1e30, T0, T0 + 1e6, True, None, "", "*", "a", "r1", "\0", [], {}]
)
VALUES = st.recursive(
    ODD, lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.just("a"), inner), max_leaves=3
)
MANIFEST = manifest_of(
    {
        "a": {"rpm": 5, "tpm": 9000, "context_tokens": 4000, "cached_input_usd_per_mtok": 0.1, "aliases": ["r1"]},
        "b": {"input_usd_per_mtok": 0, "output_usd_per_mtok": 0, "max_output_tokens": 10},
        "c": {"tiers": [{"above_input_tokens": 10, "input_usd_per_mtok": 9.0, "output_usd_per_mtok": 0.0}]},
    },
    budget={"cap_usd": 1.0, "period": "month", "timezone": "Asia/Tokyo", "target_usd_per_1k_requests": 1.0},
    tenants={"*": {"cap_usd": 0.001}},
    learning={"stride": 1},
    geometry={"stride": 2},
    windows={"requests": 4, "signals": 4},
)
SEEDS = [
    {
        "type": "request",
        "prompt": "x",
        "previous_model": "a",
        "input_tokens": 2000,
        "tenant": "a",
        "max_latency_s": 2.0,
    },
    {"type": "request", "messages": [{"role": "user", "content": "x"}], "max_tokens": 5, "max_cost_usd": 1e-4},
    {
        "type": "signal",
        "model": "a",
        "status": "ok",
        "input_tokens": 9,
        "output_tokens": 9,
        "cost_usd": 0.1,
        "latency_s": 1,
    },
    {"type": "signal", "model": "c", "status": "rate_limited", "retry_after_s": 5, "attempt": 2},
    {"type": "signal", "model": "c", "quality": 1, "cost_usd": 0.001, "lens": "rag", "terms": {"citation_hit": 1}},
    {"type": "signal", "model": "b", "status": "error"},
    {"type": "signal", "model": "*", "notice": "fallback"},
    {"type": "signal", "model": "*", "notice": "lift"},
]


@st.composite
def mutated_events(draw):
    event = dict(draw(st.sampled_from(SEEDS)))
    kind = Request if event["type"] == "request" else Signal
    request_id = f"r{draw(st.integers(0, 9))}"
    event |= {"id": request_id} if kind is Request else {"id": f"s{draw(st.integers(0, 99))}", "request_id": request_id}
    names = st.sampled_from([field.encode_name for field in msgspec.structs.fields(kind)])
    return event | draw(st.dictionaries(names, VALUES, max_size=2))


@pytest.mark.filterwarnings("error")
@settings(max_examples=80)
@given(st.lists(mutated_events(), min_size=20, max_size=60))
def test_no_valid_event_however_odd_is_set_aside_or_spoils_the_log(mutated):
    events = []
    for place, fields in enumerate(mutated):
        try:
            event = decode(encode_json(fields), Event, "json")
        except InvalidInput:
            continue
        events.append(event if event.ts is not None else replace(event, ts=T0 + 20.0 * place))
    shard = Shard(blank_state(MANIFEST))
    shard.feed(events)
    shard.settle()
    pack(shard.delta())
    output = shard.drain()
    assert [reason for _, reason in output.rejected if "could not be processed" in reason] == []
    assert "unlearned_signals" not in shard.state.progress.counts
    assert msgspec.json.decode(encode_json(output.records)) == [msgspec.msgpack.decode(data) for data in output.encoded]
    assert verify((record, None) for record in output.records).fault is None
    pack(shard.state.snapshot())
