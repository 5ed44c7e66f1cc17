import numpy as np
import pytest
from msgspec.structs import replace

from signalbox import Certificate, InvalidInput, Router
from signalbox.audit.other_policy import OtherPolicy
from signalbox.audit.what_if import what_if
from signalbox.demo.providers import simulate
from signalbox.offline.evaluation.truth import taken
from signalbox_schemas.manifest import Exploration, Model

BASE = simulate(1).manifest
THRIFTY = replace(BASE, objective=replace(BASE.objective, lambda_=0.6))


def logged(seed, exploration, requests=1500):
    world, records = simulate(requests, seed), []
    router = Router.from_manifest(replace(BASE, seed=seed, exploration=exploration), audit=records.extend)
    for start in range(0, requests, 250):
        routed = router.route(world.request(i) for i in range(start, start + 250))
        router.observe(world.signal(int(c.request_id), c.model) for c in routed)
    return world, records


def test_intervals_cover_the_truth():
    covered = []
    for seed in range(12):
        world, records = logged(seed, Exploration(floor=0.5))
        policy = OtherPolicy(THRIFTY)
        chosen = policy.decide([r for r in policy.watching(records) if isinstance(r, Certificate)])[0]
        for name, measure in what_if(records, THRIFTY).measures.items():
            truth = taken(getattr(world.truth, name), chosen).mean()
            covered += [
                interval.low <= truth <= interval.high for interval in (measure.self_normalised, measure.doubly_robust)
            ]
    assert np.mean(covered) >= 0.88


def test_the_logs_own_policy_gives_the_logged_mean_and_a_new_price_scales_it():
    _, records = logged(0, Exploration(enabled=False))
    cost = what_if(records, BASE).measures["cost_usd"]
    assert (cost.doubly_robust.value, cost.effective_sample_size) == pytest.approx((cost.logged, 1500))
    doubled = {name: Model(2 * m.input_usd_per_mtok, 2 * m.output_usd_per_mtok) for name, m in BASE.models.items()}
    same_choices = replace(BASE, models=doubled, objective=replace(BASE.objective, cost_unit_usd=0.006))
    assert what_if(records, same_choices).measures["cost_usd"].self_normalised.value == pytest.approx(2 * cost.logged)


def test_it_says_when_the_log_cannot_support_an_estimate():
    _, records = logged(0, Exploration(enabled=False))
    quality = what_if(records, replace(BASE, models={"frontier": BASE.models["frontier"]})).measures["quality"]
    assert (quality.doubly_robust, "never tried" in quality.unsupported) == (None, True)
    with pytest.raises(InvalidInput, match="'new' was not a candidate"):
        what_if(records, replace(BASE, models={"new": Model(1, 1)}))
