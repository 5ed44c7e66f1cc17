import numpy as np
import pytest

from signalbox import Router
from signalbox.core.decision import boundary
from signalbox.demo.providers import simulate
from tests.worlds import Traffic, one, router_of, shares

DEAR = {"a": {}, "b": {"output_usd_per_mtok": 1.5}, "c": {"output_usd_per_mtok": 50.0}}


def test_logged_propensities_match_observed_frequencies():
    traffic = Traffic(router_of("abc", exploration={"floor": 0.2}))
    certificates = traffic.run(6000, traffic.graded(a=0.6, b=0.58, c=0.5))
    chances = np.array([c.candidates.probability for c in certificates])
    chosen = np.array([[model == c.model for model in "abc"] for c in certificates])
    np.testing.assert_allclose(chances.sum(1), 1)
    for low, high in (0, 0.1), (0.1, 0.5), (0.5, 1):
        within = (chances > low) & (chances <= high)
        assert abs(chosen[within].sum() - chances[within].sum()) < 4 * np.sqrt((chances * (1 - chances))[within].sum())


def test_without_exploration_it_is_the_argmax_with_propensity_1_and_the_terms_sum():
    for c in Traffic(router_of(DEAR, exploration={"enabled": False})).run(100):
        assert (c.propensity, c.utility) == (1.0, pytest.approx(max(c.candidates.utility)))
        assert (sum(c.components.values()), c.rsi) == pytest.approx((c.utility, np.tanh(c.utility)))


def test_exploration_fades_when_no_outcomes_come_back():
    certificates = Traffic(router_of(DEAR, objective={"cost_unit_usd": 0.001})).run(2000)
    assert np.mean([c.propensity for c in certificates[:30]]) < 0.9
    assert min(c.propensity for c in certificates[-500:]) > 0.999


def test_the_seed_changes_the_draws_and_nothing_else_does():
    draws = [[c.draw for c in Traffic(router_of(seed=seed)).run(20)] for seed in (0, 0, 1)]
    assert draws[0] == draws[1] != draws[2]


def test_a_request_may_set_its_own_lambda():
    router = router_of(DEAR, exploration={"enabled": False})
    requests = [{"id": str(lam), "prompt": "x", "lambda": lam} for lam in (0.0, 5.0)]
    assert [c.model for c in router.route(requests)] == ["c", "a"]


def test_a_conversation_stays_unless_another_wins_by_the_margin_or_it_is_infeasible():
    router = router_of(DEAR, objective={"cost_unit_usd": 0.001})
    stays, outbid = one(router, "1", previous_model="b"), one(router, "2", previous_model="c")
    barred = one(router, "3", previous_model="b", allowed_models=["a"])
    assert [(c.model, c.rule, c.propensity) for c in (stays, outbid)] == [("b", "stay", 1.0), ("a", "argmax", 1.0)]
    assert barred.model == "a"


def test_boundary_cases_are_few_and_go_to_the_named_model():
    world = simulate(2000, seed=2)
    manifest = world.manifest.parse(world.manifest.text.replace("[boundary]", '[boundary]\ndefer_to = "frontier"'))
    certificates = Router.from_manifest(manifest).fit(simulate(1000).history()).route(map(world.request, range(2000)))
    flagged = [c for c in certificates if c.boundary.is_boundary]
    assert 0.03 < len(flagged) / 2000 < 0.2
    assert shares(flagged) == {"frontier": 1.0}


def test_entropy_is_scaled_by_the_uncertainty_and_one_model_has_none():
    utility, feasible = np.array([[0.8, 0.6]] * 3), np.array([[True, True], [True, True], [True, False]])
    close = boundary.closeness(utility, np.array([[1e-4], [1.0], [1.0]]) * np.ones(2), feasible)
    assert close.entropy[0] < 0.01 < 0.9 < close.entropy[1] <= 1
    assert close.risk[0] < close.risk[1]
    assert [part[2] for part in close] == [0, 0, 0, 0]


def test_no_model_starts_with_an_advantage_from_its_centre():
    assert len(set(one(router_of("abc")).candidates.distance)) == 1
