import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from signalbox import InvalidInput, Router
from signalbox.audit.verify import verify
from tests.baseline.office import PRICES, Office, always, manifest_with
from tests.worlds import one

LETTER = "write polite letter thanks email friend"


def test_logged_chances_are_the_real_ones():
    office = Office()
    certificates = office.serve(office.fitted({"holdout": 0.2}), 3000).certificates
    chances = np.array([c.candidates.probability[0] for c in certificates])
    moved = sum(c.model == "cheap" for c in certificates)
    assert abs(moved - chances.sum()) < 3 * np.sqrt(chances @ (1 - chances)) + 1
    held = [c for c in certificates if c.rule == "holdout"]
    assert len(held) / 3000 == pytest.approx(0.2, abs=0.025)
    assert {(c.model, c.propensity) for c in held} == {("dear", 1.0)}


def test_the_holdout_keeps_a_conversation_whole():
    router, held = Office().fitted({"holdout": 0.5}), []
    for number in range(100):
        messages, rules = [{"role": "user", "content": f"{LETTER} {number}"}], set()
        for turn in range(3):
            rules.add(router.route([{"id": f"{number}-{turn}", "messages": messages}])[0].rule)
            messages = [*messages, {"role": "assistant", "content": "Done."}, {"role": "user", "content": LETTER}]
        assert len(rules) == 1
        held.append(rules == {"holdout"})
    assert 35 < sum(held) < 65


def test_shadow_mode_changes_no_answer_and_says_what_would_have():
    shadow, live = (Office().fitted({"shadow": is_shadow}) for is_shadow in (True, False))
    unchanged, changed = (Office(1).serve(router, 100, block=100).certificates for router in (shadow, live))
    assert {c.model for c in unchanged} == {"dear"}
    assert [c.baseline.would_choose for c in unchanged] == [c.model for c in changed]
    assert one(shadow, prompt=LETTER, **{"lambda": 100}).model == "dear"


def test_where_the_baseline_is_barred_or_a_request_has_its_own_lambda_it_routes_as_without_one():
    router = Router.from_manifest(manifest_with())
    barred, own = one(router, "a", allowed_models=["cheap"]), one(router, "b", **{"lambda": 100})
    assert [(c.model, c.baseline) for c in (barred, own)] == [("cheap", None)] * 2


def test_a_barred_cheap_model_gets_nothing():
    office = Office()
    assert office.serve(office.fitted(), 100, allowed_models=["dear"]).moved == 0


def test_the_baseline_is_the_first_fallback_also_for_a_repeat():
    router = Office().fitted({"holdout": 0.0}, models=PRICES | {"free": 0.0}, objective={"lambda": 10})
    first, again = one(router, prompt=LETTER), one(router, prompt=LETTER)
    assert [(c.model, c.fallbacks) for c in (first, again)] == [("cheap", ["dear", "free"])] * 2


def test_a_model_that_is_added_later_starts_unproven_and_the_evidence_on_the_rest_is_kept():
    office = Office()
    router = office.fitted()
    office.serve(router, 200, always)
    router.publish(manifest_with(models=PRICES | {"bargain": 0.1}))
    bargain, cheap, _ = one(router, prompt=LETTER).baseline.loss
    assert bargain > 0.9
    assert cheap < 0.05


@pytest.mark.parametrize(
    ("sections", "cause"),
    [
        ({"baseline": {"model": "gone"}}, "names no model: gone"),
        ({"baseline": {"max_quality_loss": 2}}, "baseline.max_quality_loss"),
        ({"budget": {"target_usd_per_1k_requests": 1}}, "both set the weight on cost"),
    ],
)
def test_a_baseline_that_cannot_work_is_refused_with_its_cause(sections, cause):
    with pytest.raises(InvalidInput, match=cause):
        manifest_with(**sections)


SHARES, PRICE = st.sampled_from([0.0, 1e-300, 0.5, 1.0]), st.sampled_from([0.0, 1e-20, 1.0, 1e20])


@given(SHARES, SHARES, PRICE, PRICE, st.sampled_from([0, 1, 2**53]), st.booleans())
def test_extreme_settings_give_a_log_that_verifies(allowance, holdout, cheap, dear, tokens, shadow):
    records, settings = [], {"max_quality_loss": allowance, "holdout": holdout, "shadow": shadow}
    router = Router.from_manifest(manifest_with(settings, {"cheap": cheap, "dear": dear}), audit=records.extend)
    run = Office().serve(router, 60, always, block=20, input_tokens=tokens)
    assert all(c.model for c in run.certificates)
    assert verify((record, None) for record in records).fault is None
