import threading

import msgspec
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from signalbox import InvalidInput, Router
from signalbox.audit.verify import verify
from signalbox.core.blank import blank_state
from signalbox.core.shard import Shard
from signalbox.demo.providers import simulate
from signalbox_schemas.codec import encode, encode_json
from signalbox_schemas.manifest import Budget
from signalbox_state.packing import pack, unpack
from signalbox_state.snapshot import Snapshot
from tests.worlds import T0, mixed_events, one, router_of

MANIFEST = replace(simulate(1).manifest, budget=Budget(1.0, cap_usd=0.3, period_s=4))
EVENTS = mixed_events(1200, outage=range(300, 500))
EVENTS[900:900] = EVENTS[880:900]


def run(batch, restart=False):
    shard, answers = Shard(blank_state(MANIFEST)), []
    for start in range(0, len(EVENTS), batch):
        shard.feed(EVENTS[start : start + batch])
        answers += shard.drain().answers
        if restart:
            shard = Shard(unpack(pack(Snapshot.of([shard.state])), Snapshot).states()[0])
    return [(c.model, c.seq, c.repeat) for c in answers], np.array([(c.utility, c.propensity) for c in answers])


@pytest.mark.parametrize(("batch", "restart"), [(1, False), (7, False), (256, False), (101, True)])
def test_choices_depend_on_neither_batch_size_nor_restarts(batch, restart):
    (choices, numbers), (expected, their_numbers) = run(batch, restart), run(len(EVENTS))
    assert choices == expected
    assert len({model for model, *_ in choices}) >= 4
    np.testing.assert_allclose(numbers, their_numbers, rtol=0, atol=1e-9)


def test_a_repeat_is_told_its_first_choice_and_leaves_no_record():
    records = []
    router = router_of(audit=records.extend)
    first, within = router.route([{"id": "r", "prompt": "x"}, {"id": "r", "prompt": "other"}])
    signal = {"id": "s", "request_id": "r", "model": first.model, "quality": 1.0}
    router.observe([signal, signal])
    assert [(c.model, c.seq, c.repeat) for c in (within, one(router))] == [(first.model, first.seq, True)] * 2
    assert [type(record).__name__ for record in records] == ["Anchor", "Certificate", "Observation"]


def test_windows_expire_by_time_and_by_count():
    router = router_of(windows={"requests": 10, "repeat_s": 100, "feedback_s": 10})
    router.route({"id": f"r{i}", "prompt": "x", "ts": T0} for i in range(11))
    signals = [
        {"id": id, "request_id": id, "model": "a", "ts": T0 + wait} for id, wait in (("r0", 1), ("r1", 2), ("r2", 50))
    ]
    assert [record.fate for record in router.observe(signals)] == ["matched", "matched", "late"]
    assert not one(router, "r0", ts=T0 + 50).repeat
    assert [one(router, "r5", ts=T0 + wait).repeat for wait in (60, 200)] == [True, False]


@pytest.mark.parametrize(
    "bad", [{"model": "z"}, {"lens": "nope", "terms": {}}, {"lens": "rag", "terms": {"typo": 1}}, {"quality": 2}]
)
def test_a_call_with_an_invalid_signal_changes_nothing(bad):
    router, good = router_of(), {"id": "good", "model": "a", "quality": 1.0}
    with pytest.raises(InvalidInput):
        router.observe([good, {"id": "bad", "model": "a"} | bad])
    assert router.observe([good])[-1].fate == "model"


def test_no_record_or_state_holds_prompt_text_or_metadata(tmp_path):
    records = []
    router = router_of(audit=records.extend)
    one(router, prompt="secret prompt", metadata={"user": "secret name"})
    router.save(tmp_path / "state")
    assert b"secret" not in encode(records) + (tmp_path / "state").read_bytes()


def test_threads_may_share_a_router():
    records = []
    router = router_of(audit=records.extend)
    threads = [threading.Thread(target=lambda n=n: [one(router, f"{n}-{i}") for i in range(100)]) for n in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert verify((record, None) for record in records).shards[0].certificates == 400


AMOUNTS = st.none() | st.sampled_from([0.0, 5e-324, 1e-9, 1.0, 1e30])
TOKENS = st.none() | st.sampled_from([0, 1, 2**53])
REQUESTS = st.fixed_dictionaries(
    {"prompt": st.text(max_size=20), "lambda": AMOUNTS, "max_cost_usd": AMOUNTS, "input_tokens": TOKENS}
)
SIGNALS = st.fixed_dictionaries(
    {
        "model": st.sampled_from("ab"),
        "quality": st.none() | st.floats(0, 1),
        "cost_usd": AMOUNTS,
        "latency_s": AMOUNTS,
        "input_tokens": TOKENS,
        "output_tokens": TOKENS,
        "retry_after_s": AMOUNTS,
        "status": st.sampled_from([None, "ok", "error"]),
        "lens": st.just("rag"),
        "terms": st.fixed_dictionaries({"citation_hit": st.floats(-1e30, 1e30)}),
        "weight": st.sampled_from([0, 1e-300, 1e6]),
    }
)


@pytest.mark.filterwarnings("error")
@given(
    st.lists(st.tuples(REQUESTS, SIGNALS), min_size=8, max_size=25),
    st.sampled_from([{}, {"target_usd_per_1k_requests": 1.0, "cap_usd": 5.0}]),
)
def test_extreme_but_valid_events_leave_a_finite_log_that_verifies(pairs, budget):
    records = []
    free = {"input_usd_per_mtok": 0, "output_usd_per_mtok": 0}
    router = router_of(
        {"a": {}, "b": free}, audit=records.extend, budget=budget, learning={"stride": 1}, geometry={"stride": 2}
    )
    for i, (request, signal) in enumerate(pairs):
        router.route([{"id": str(i), "ts": T0 + i} | request])
        router.observe([{"id": str(i), "request_id": str(i), "ts": T0 + i} | signal])
    assert msgspec.json.decode(encode_json(records)) == msgspec.msgpack.decode(encode(records))
    assert verify((record, None) for record in records).fault is None


def test_a_loaded_router_goes_on_as_the_saved_one_would(tmp_path):
    world = simulate(700)
    router = Router.from_manifest(world.manifest).fit(simulate(200, seed=1).history())
    router.observe(
        world.signal(i, c.model, T0) for i, c in enumerate(router.route(world.request(i, T0) for i in range(300)))
    )
    router.save(tmp_path / "state")
    later = [world.request(i, T0) for i in range(290, 700)]
    assert Router.load(tmp_path / "state").route(later) == router.route(later)
