import numpy as np
import pytest

from tests.worlds import Traffic, one, router_of, shares


def models(scale=1.0, dearer=20.0):
    prices = {"good": dearer, "poor": 1.0, "fair": 3.0}
    return {m: {"input_usd_per_mtok": scale * usd, "output_usd_per_mtok": 4 * scale * usd} for m, usd in prices.items()}


def run(declared, tokens=2000, seconds=1.0):
    traffic = Traffic(router_of(declared))
    graded = traffic.graded(good=0.95, poor=0.3, fair=0.5)
    return traffic.run(800, lambda m: graded(m) | {"latency_s": seconds if m == "good" else 0.3}, input_tokens=tokens)


@pytest.mark.parametrize(("tokens", "seconds", "dearer"), [(10, 1, 500), (2000, 1, 20), (500_000, 300, 20)])
def test_by_default_the_far_better_model_wins_at_any_length_latency_and_price(tokens, seconds, dearer):
    assert shares(run(models(dearer=dearer), tokens, seconds)[-400:])["good"] > 0.97


def test_multiplying_all_prices_changes_no_choice():
    usual, dear, cheap = ([c.model for c in run(models(scale))] for scale in (1, 100, 0.01))
    assert usual == dear == cheap


def test_lambda_is_the_most_that_is_given_up_unless_a_unit_is_declared():
    relative = one(router_of(models()), allowed_models=["poor", "fair"])
    costs = relative.weights.per_usd * np.array(relative.candidates.cost_usd)
    assert costs[0] == pytest.approx(0.1)
    assert one(router_of(models(), objective={"cost_unit_usd": 0.002})).weights.per_usd == 50
