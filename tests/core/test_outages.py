import pytest
from hypothesis import given
from hypothesis import strategies as st

from signalbox_state.health import Outage
from tests.worlds import Traffic, one, router_of, shares

OK = {"status": "ok"}


@pytest.fixture
def traffic():
    """Model a is preferred, being cheaper."""
    return Traffic(router_of({"a": {}, "b": {"output_usd_per_mtok": 20.0}}, exploration={"enabled": False}))


@pytest.mark.parametrize("status", ["error", "timeout", "rate_limited"])
def test_three_failures_take_a_model_out_at_once(traffic, status):
    traffic.tell("a", 3, status=status)
    certificate = traffic.run(1, block=1)[0]
    assert (certificate.model, certificate.candidates.excluded, certificate.fallbacks) == ("b", {"a": ["outage"]}, [])


def test_stray_errors_do_not(traffic):
    for _ in range(5):
        traffic.tell("a", status="error")
        traffic.tell("a", 20, **OK)
    assert shares(traffic.run(100)) == {"a": 1.0}


def test_the_longest_retry_after_is_honoured_and_a_refusal_says_when_to_retry(traffic):
    for model, seconds in ("a", 120), ("a", 5), ("b", 200):
        traffic.tell(model, status="rate_limited", retry_after_s=seconds)
    traffic.tell("a", 10, **OK)
    traffic.ts += 100
    refused = traffic.run(1, block=1)[0]
    assert refused.refusal == {"a": "outage", "b": "outage"}
    assert refused.decision().retry_after_s == pytest.approx(20, abs=0.1)
    traffic.ts += 21
    assert shares(traffic.run(20)) == {"a": 1.0}


def test_probes_let_it_back_in_and_a_failed_probe_doubles_the_wait(traffic):
    traffic.tell("a", 3, status="error")
    traffic.ts += 10
    assert (
        0 < shares(traffic.run(200, lambda model: {"status": "error"} if model == "a" else OK, block=200))["a"] < 0.15
    )
    traffic.ts += 15
    assert shares(traffic.run(200, block=200)) == {"b": 1.0}
    traffic.ts += 5
    assert shares(traffic.run(400, lambda _: OK)[-100:]) == {"a": 1.0}


def test_with_no_feedback_it_returns_in_the_end(traffic):
    traffic.tell("a", 3, status="error")
    traffic.ts += 60
    assert shares(traffic.run(100)) == {"a": 1.0}


def test_errors_that_were_in_flight_neither_lengthen_an_outage_nor_count_as_poor_answers(traffic):
    before = traffic.run(200, lambda _: {"status": "error", "quality": 0.0}, block=200)[0]
    traffic.ts += 11
    after = traffic.run(400, lambda _: OK)[-1]
    assert after.model == "a"
    assert (after.estimate.quality, after.components["failures"]) == pytest.approx(
        (before.estimate.quality, 0), abs=0.01
    )


@pytest.mark.parametrize("late", [{"quality": 1.0}, {"status": "ok", "latency_s": 0.5}, {"status": "refused"}])
def test_late_news_of_old_calls_does_not_keep_a_dead_model_alive(traffic, late):
    old, chosen = traffic.run(300, block=300), []
    for earlier in old:
        chosen += traffic.run(1, lambda model: {"status": "error" if model == "a" else "ok"}, block=1)
        traffic.tell("a", request_id=earlier.request_id, **late)
    assert sum(c.model == "a" for c in chosen) <= 3


@pytest.mark.parametrize("status", ["refused", "invalid"])
def test_neither_a_refusal_nor_a_callers_mistake_ends_a_run_of_failures(traffic, status):
    for _ in range(3):
        traffic.tell("a", status="error")
        traffic.tell("a", status=status)
    assert traffic.run(1, block=1)[0].candidates.excluded == {"a": ["outage"]}


def test_a_retry_that_succeeds_ends_the_run_that_its_request_began(traffic):
    for number in range(6):
        assert one(traffic.router, f"r{number}", allowed_models=["a"]).model == "a"
        traffic.router.observe(
            {"id": f"{status}{number}", "request_id": f"r{number}", "model": "a", "status": status}
            for status in ("error", "ok")
        )


def test_a_busy_model_that_fails_fast_and_answers_slowly_stays_in(traffic):
    slow = []
    for step in range(40):
        routed = traffic.run(50, block=50, allowed_models=["a"])
        traffic.tell("a", request_id=routed[0].request_id, status="error")
        for earlier in slow[49 * (step - 10) : 49 * (step - 9)] if step >= 10 else slow[:1]:
            traffic.tell("a", request_id=earlier.request_id, status="ok")
        slow += routed[1:]
    assert shares(slow) == {"a": 1.0}


def test_a_callers_own_mistakes_put_no_model_out(traffic):
    traffic.run(200, lambda _: {"status": "invalid", "quality": 0.0})
    last = traffic.run(20)[-1]
    assert (last.model, last.components["failures"], last.estimate.quality) == ("a", 0, pytest.approx(0.6, abs=0.03))


def test_a_model_that_declines_everything_loses_its_traffic_and_wins_it_back(traffic):
    assert shares(traffic.run(1000, lambda model: {"status": "refused" if model == "a" else "ok"})[100:])["b"] > 0.9
    assert shares(traffic.run(3000, lambda _: OK)[-500:]) == {"a": 1.0}


@pytest.mark.parametrize("model", ["a", "*"])
def test_an_operator_lifts_a_long_wait_and_the_model_can_still_go_out_again(traffic, model):
    traffic.tell("a", status="rate_limited", retry_after_s=80_000)
    traffic.tell("a", status="rate_limited", retry_after_s=80_000, tenant="acme")
    traffic.ts += 1
    traffic.tell(model, notice="lift")
    assert shares(traffic.run(40) + traffic.run(40, tenant="acme")) == {"a": 1.0}
    traffic.tell("a", 3, status="error")
    assert shares(traffic.run(40)) == {"b": 1.0}


def test_a_tenants_own_rate_limit_makes_only_that_tenant_wait(traffic):
    traffic.tell("a", 50, status="rate_limited", retry_after_s=30, tenant="acme")
    assert [shares(traffic.run(20, tenant=name)) for name in ("acme", "other", None)] == [{"b": 1}, {"a": 1}, {"a": 1}]
    traffic.ts += 30
    assert shares(traffic.run(20, tenant="acme")) == {"a": 1.0}


OUTAGES = st.builds(Outage, *[st.sampled_from([0.0, 1.0, 2.0])] * 5)


@given(OUTAGES, OUTAGES, OUTAGES)
def test_shards_agree_on_an_outage_in_whatever_order_they_hear_of_it(a, b, c):
    assert (a | b) | c == a | (c | b) == (c | a) | (b | a)


def test_neither_old_news_nor_an_old_time_on_a_request_gets_round_an_outage(traffic):
    traffic.run(20)
    traffic.tell("a", status="rate_limited", retry_after_s=600)
    traffic.tell("a", status="error", ts=traffic.ts - 3600)
    assert shares(traffic.run(20) + traffic.run(20, ts=traffic.ts - 3600)) == {"b": 1.0}
