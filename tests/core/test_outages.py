import pytest

from tests.worlds import Traffic, router_of, shares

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
