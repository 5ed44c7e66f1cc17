"""A ceiling must not shut a model out for ever, nor let in one that is known to break it."""

import pytest

from tests.worlds import Traffic, one, router_of, shares


def taking(traffic, **seconds):
    return lambda model: {"status": "ok", "latency_s": seconds[model] * traffic.random.lognormal(0, 0.2)}


def minutes(traffic, count, answer, **fields):
    """Ten requests a second."""
    certificates = []
    for _ in range(60 * count):
        traffic.ts += 0.9
        certificates += traffic.run(10, answer, block=10, **fields)
    return certificates


@pytest.mark.parametrize("ceiling_when_slow", [2.0, None])
def test_after_a_slow_minute_requests_are_served_again_and_never_by_the_model_that_is_always_slow(ceiling_when_slow):
    traffic = Traffic(router_of())
    traffic.run(100, taking(traffic, b=10.0), allowed_models=["b"])
    assert shares(minutes(traffic, 1, taking(traffic, a=0.5), max_latency_s=2.0)) == {"a": 1.0}
    slow = minutes(traffic, 1, taking(traffic, a=20.0), max_latency_s=ceiling_when_slow, allowed_models=["a"])
    assert ceiling_when_slow is None or shares(slow[100:]) == {None: 1.0}
    after = minutes(traffic, 3, taking(traffic, a=0.5), max_latency_s=2.0)
    assert shares(after[-600:]) == {"a": 1.0}
    assert all(c.estimate.latency_high_s <= 2.0 and not c.probed for c in after[-600:])


def test_a_model_that_stays_slow_is_probed_less_and_less():
    traffic = Traffic(router_of(["a"]))
    minutes(traffic, 1, taking(traffic, a=0.5), max_latency_s=2.0)
    later = minutes(traffic, 10, taking(traffic, a=20.0), max_latency_s=2.0)[600:]
    served = [c for c in later if c.model]
    assert 0 < len(served) < 0.02 * len(later)
    assert all(c.probed == ("a",) for c in served)


def test_a_model_that_has_recovered_wins_its_traffic_back_from_a_dearer_one():
    traffic = Traffic(router_of({"a": {}, "b": {"output_usd_per_mtok": 50.0}}))
    for model in "ab":
        traffic.run(200, taking(traffic, a=0.5, b=0.5), allowed_models=[model])
    traffic.run(300, taking(traffic, a=20.0), allowed_models=["a"])
    assert shares(minutes(traffic, 3, taking(traffic, a=0.5, b=0.5), max_latency_s=2.0)[-300:])["a"] > 0.9


def test_an_unfitted_router_finds_the_model_that_meets_a_tight_ceiling():
    traffic = Traffic(router_of())
    certificates = traffic.run(400, taking(traffic, a=3.0, b=0.2), block=1, max_latency_s=0.6)
    assert sum(c.model == "a" for c in certificates) <= 3
    assert shares(certificates[-300:]) == {"b": 1.0}


def test_slowness_that_was_seen_only_briefly_expires_if_no_other_model_will_do():
    traffic = Traffic(router_of(["a"]))
    minutes(traffic, 1, taking(traffic, a=30.0))
    assert one(traffic.router, "soon", max_latency_s=8.0, ts=traffic.ts + 120).model is None
    traffic.ts += 900
    assert shares(traffic.run(400, taking(traffic, a=0.5), block=5, max_latency_s=8.0)) == {"a": 1.0}


def test_a_model_that_a_history_shows_to_be_slow_is_never_probed():
    router = router_of(["a"]).fit({"prompt": str(i), "outcomes": {"a": {"latency_s": 9.0 + i % 3}}} for i in range(60))
    traffic = Traffic(router)
    for _ in range(5):
        traffic.ts += 86400
        assert shares(traffic.run(100, max_latency_s=2.0)) == {None: 1.0}


def test_a_cost_ceiling_recovers_from_a_spell_of_long_answers_too():
    traffic = Traffic(router_of(["a"]))
    traffic.run(300, lambda _: {"output_tokens": 100})
    traffic.run(300, lambda _: {"output_tokens": 4000})
    assert shares(traffic.run(20, max_cost_usd=5e-4)) == {None: 1.0}
    assert shares(minutes(traffic, 3, lambda _: {"output_tokens": 100}, max_cost_usd=5e-4)[-300:]) == {"a": 1.0}


def test_an_unfitted_router_learns_that_answers_are_short_enough_for_a_tight_cost_ceiling():
    traffic = Traffic(router_of(["a"]))
    served = minutes(traffic, 1, lambda _: {"output_tokens": 10}, max_cost_usd=5e-5)
    assert shares(served[-300:]) == {"a": 1.0}


@pytest.mark.parametrize(("told", "most"), [({"output_tokens": 500}, 2), ({"status": "ok"}, 30)])
def test_few_requests_are_risked_under_a_cost_ceiling_that_answers_break_or_say_nothing_of(told, most):
    served = minutes(Traffic(router_of(["a"])), 5, lambda _: told, max_cost_usd=5e-5)
    probes = [certificate for certificate in served if certificate.model]
    assert 0 < len(probes) <= most
    assert all(certificate.probed == ("a",) for certificate in probes)


def test_a_model_whose_input_alone_breaks_the_cost_ceiling_is_never_probed():
    served = minutes(Traffic(router_of(["a"])), 1, lambda _: {}, max_cost_usd=5e-5, input_tokens=100)
    assert shares(served) == {None: 1.0}


def test_max_tokens_bounds_the_cost_for_certain():
    router = router_of(["a"])
    assert (one(router, "1", max_cost_usd=1e-4).model, one(router, "2", max_cost_usd=1e-4, max_tokens=50).model) == (
        None,
        "a",
    )
