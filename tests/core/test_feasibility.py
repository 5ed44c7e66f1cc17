import pytest
from hypothesis import given
from hypothesis import strategies as st

from signalbox import Router
from tests.worlds import T0, Traffic, manifest_of, one

MODELS = {
    "cheap": {"context_tokens": 100, "regions": ["us"]},
    "private": {
        "input_usd_per_mtok": 30.0,
        "output_usd_per_mtok": 30.0,
        "limits": {"pii": 2},
        "regions": ["eu"],
        "capabilities": ["tools"],
    },
    "seeing": {
        "input_usd_per_mtok": 10.0,
        "output_usd_per_mtok": 10.0,
        "limits": {"pii": 1},
        "capabilities": ["vision"],
    },
}
PII = {"pii": {"weights": {"pii_level": 1}, "limit": 0, "defaults": {"pii_level": 0}}}
IMAGE = {"role": "user", "content": [{"type": "image_url", "image_url": {"url": "data:..."}}]}
ASK = {"role": "user", "content": "and now?"}


def router(**sections):
    return Router.from_manifest(
        manifest_of(MODELS, **{"constraints": PII, "exploration": {"enabled": False}} | sections)
    )


@pytest.mark.parametrize(
    ("fields", "model", "reason"),
    [
        ({"prompt": "x", "attributes": {"pii_level": 1}}, "seeing", "constraint:pii"),
        ({"prompt": "x", "attributes": {"pii_level": 2}}, "private", "constraint:pii"),
        ({"prompt": "x", "requires": ["tools"]}, "private", "capability:tools"),
        ({"prompt": "x", "region": "eu"}, "private", "region:eu"),
        ({"prompt": "x", "allowed_models": ["private", "unknown"]}, "private", "not_allowed"),
        ({"prompt": "x" * 500}, "seeing", "context_window"),
        ({"messages": [{"role": "user", "content": "x" * 200}] * 2 + [ASK]}, "seeing", "context_window"),
        ({"messages": [IMAGE, {"role": "assistant", "content": "a cat"}, ASK]}, "seeing", "capability:vision"),
        (
            {"messages": [{"role": "assistant", "content": None, "tool_calls": [{"id": "1"}]}, ASK]},
            "private",
            "capability:tools",
        ),
        ({"messages": [{"role": "tool", "content": "42"}, ASK]}, "private", "capability:tools"),
    ],
)
def test_the_cheap_model_is_excluded_with_its_reason(fields, model, reason):
    certificate = router().route([{"id": "r"} | fields])[0]
    assert certificate.model == model
    assert reason in certificate.candidates.excluded["cheap"]


@pytest.mark.parametrize(
    ("fields", "reason"),
    [
        ({"attributes": {"pii_level": 3}}, "constraint:pii"),
        ({"attributes": {"pii_levle": 3}}, "unknown_attribute:pii_levle"),
        ({"allowed_models": []}, "not_allowed"),
        ({"max_cost_usd": 0.0}, "max_cost_usd"),
        ({"max_latency_s": 0.0}, "max_latency_s"),
        ({"ts": T0, "deadline_ts": T0 - 1}, "deadline"),
    ],
)
def test_with_nothing_feasible_no_model_is_named(fields, reason):
    certificate = one(router(), **fields)
    assert (certificate.model, certificate.fallbacks) == (None, [])
    assert certificate.refusal == dict.fromkeys(MODELS, reason)


def test_an_attribute_with_no_default_must_be_given():
    strict = router(constraints={"pii": {"weights": {"pii_level": 1}, "limit": 0}})
    assert one(strict).refusal["private"] == "missing_attribute:pii_level"


def test_a_ceiling_is_held_against_the_upper_estimate():
    estimate = one(router()).estimate
    assert one(router(), max_cost_usd=(estimate.cost_usd + estimate.cost_high_usd) / 2).model is None
    assert one(router(), max_cost_usd=estimate.cost_high_usd * 1.001).model == "cheap"


def test_the_shadow_price_is_the_gain_from_the_smallest_relaxation():
    certificate = one(router(), attributes={"pii_level": 1.5})
    _, private, seeing = certificate.candidates.utility
    assert certificate.shadow_prices == {"pii": pytest.approx((seeing - private) / 0.5)}
    assert one(router()).shadow_prices == {"pii": 0.0}


@given(
    st.integers(0, 3),
    st.sampled_from([None, "us", "eu"]),
    st.sampled_from([[], ["tools"], ["vision"]]),
    st.sampled_from([None, *MODELS]),
)
def test_constraints_hold_through_exploration_stickiness_deferral_and_fallbacks(level, region, requires, previous):
    eager = router(exploration={"floor": 1.0}, boundary={"defer_to": "cheap"}, conversation={"switch_margin": 100.0})
    fields = {"attributes": {"pii_level": level}, "region": region, "requires": requires, "previous_model": previous}
    allowed = {
        name
        for name, model in eager.manifest.models.items()
        if level <= model.limits.get("pii", 0)
        and region in (None, *model.regions)
        and set(requires) <= set(model.capabilities)
    }
    for c in eager.route({"id": str(i), "prompt": "x"} | fields for i in range(30)):
        assert {c.model, *c.fallbacks} == (allowed or {None})
        assert all(
            p == 0
            for model, p in zip(c.candidates.models, c.candidates.probability, strict=True)
            if model not in allowed
        )


def test_the_window_must_hold_the_answer_too_and_a_models_own_counts_correct_it():
    traffic = Traffic(Router.from_manifest(manifest_of({"a": {"context_tokens": 16_000, "max_output_tokens": 4000}})))

    def reasons(**fields):
        return traffic.run(1, block=1, **fields)[0].candidates.excluded.get("a")

    assert [reasons(input_tokens=tokens) for tokens in (14_900, 15_100)] == [None, ["context_window"]]
    assert [reasons(input_tokens=14_000, max_tokens=most) for most in (2000, 2001)] == [None, ["context_window"]]
    assert reasons(max_tokens=4001) == ["max_output_tokens"]
    traffic.run(40, lambda _: {"input_tokens": 2000}, input_tokens=1000)
    assert reasons(input_tokens=9000) == ["context_window"]


def test_signed_reasoning_stays_on_the_model_that_made_it_even_under_an_alias():
    thinking = {"role": "assistant", "content": [{"type": "thinking", "thinking": "hm", "signature": "abc"}]}
    eager = Router.from_manifest(manifest_of({"a": {}, "b": {"aliases": ["x/b"]}}, exploration={"floor": 1.0}))
    turns = [{"id": str(i), "messages": [ASK, thinking, ASK], "previous_model": "x/b"} for i in range(20)]
    assert {(c.model, *c.fallbacks) for c in eager.route(turns)} == {("b",)}
