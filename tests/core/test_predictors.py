import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.isotonic import isotonic_regression

from signalbox import Router
from signalbox.core.learning import calibration, ridge
from signalbox.demo.providers import simulate
from tests.worlds import Traffic, manifest_of, one, router_of


@given(st.lists(st.tuples(st.floats(-1, 1), st.floats(0.1, 100)), min_size=1, max_size=20))
def test_isotonic_agrees_with_scikit_learn(pairs):
    y, weights = np.array(pairs).T
    np.testing.assert_allclose(
        calibration.isotonic(y, weights), isotonic_regression(y, sample_weight=weights), atol=1e-9
    )


@given(st.integers(0, 1000))
def test_the_shared_and_own_weights_are_those_of_one_big_ridge(seed):
    generator = np.random.default_rng(seed)
    v, model = np.c_[np.ones(60), generator.normal(size=(60, 4))], generator.integers(2, size=60)
    shared, own, leanings = generator.uniform(0.5, 5, 4), generator.uniform(0.5, 5, 4), generator.normal(size=3)
    fit = ridge.posterior(np.array([v[model == m].T @ v[model == m] for m in range(3)]), shared, own, leanings)
    x, penalty = (
        np.hstack([v[:, :4], *(v[:, :4] * (model == m)[:, None] for m in range(3))]),
        np.r_[shared, own, own, own],
    )
    prior = np.zeros(16)
    prior[4::4] = leanings
    w = np.linalg.solve(x.T @ x + np.diag(penalty), x.T @ v[:, 4] + penalty * prior).reshape(4, 4)
    np.testing.assert_allclose(fit.weights, w[0] + w[1:], atol=1e-9)


@pytest.mark.parametrize("fitted", [True, False])
def test_bounds_cover_and_quality_is_calibrated_out_of_sample(fitted):
    world = simulate(8000, seed=5)
    router = Router.from_manifest(world.manifest)
    if fitted:
        router.fit(simulate(2000, seed=6).history())
    rows = []
    for start in range(0, 8000, 50):
        routed = router.route(world.request(i) for i in range(start, start + 50))
        signals = [world.signal(int(c.request_id), c.model) for c in routed]
        router.observe([] if fitted else signals)
        for e, s in zip((c.estimate for c in routed), signals, strict=True):
            rows.append(
                (
                    e.cost_low_usd <= s.cost_usd <= e.cost_high_usd,
                    e.latency_low_s <= s.latency_s <= e.latency_high_s,
                    e.quality - s.quality,
                )
            )
    cost, latency, bias = np.mean(rows[3000:], axis=0)
    assert 0.87 <= cost <= 0.93
    assert 0.87 <= latency <= 0.93
    assert abs(bias) < 0.03


def test_output_length_is_learned_from_cost_alone_and_a_new_price_acts_at_once():
    traffic = Traffic(router_of(["a"]))
    before = traffic.run(600, lambda _: {"cost_usd": 0.002})[-1].estimate.cost_usd
    traffic.router.publish(manifest_of({"a": {"input_usd_per_mtok": 3.0, "output_usd_per_mtok": 3.0}}))
    assert before == pytest.approx(0.002, rel=0.05)
    assert traffic.run(20)[0].estimate.cost_usd == pytest.approx(0.006, rel=0.05)


def test_a_models_own_count_of_input_tokens_is_learned():
    traffic = Traffic(router_of({"a": {"output_usd_per_mtok": 0.0}}))
    last = traffic.run(300, lambda _: {"input_tokens": 3000}, prompt="x" * 4000)[-1]
    assert last.estimate.cost_usd == pytest.approx(0.003, rel=0.02)


def test_an_estimate_of_input_that_is_too_high_is_corrected_from_cost_alone():
    rows = [{"prompt": "x" * (4000 + i), "outcomes": {"a": {"cost_usd": (600 + i % 50) / 1e6}}} for i in range(200)]
    traffic = Traffic(router_of(["a"]))
    online = traffic.run(2000, lambda _: {"cost_usd": 625e-6}, prompt="x" * 4100)[-1]
    for certificate in online, one(router_of(["a"]).fit(rows), prompt="x" * 4100):
        assert certificate.estimate.cost_usd == pytest.approx(625e-6, rel=0.05)


def test_latency_enters_the_objective():
    traffic = Traffic(router_of(objective={"lambda": 1.0}))
    last = traffic.run(600, lambda model: {"quality": 0.8, "latency_s": {"a": 9.0, "b": 0.5}[model]})[-100:]
    assert {c.model for c in last} == {"b"}


def test_news_about_a_model_as_a_whole_lets_a_latency_ceiling_be_met():
    traffic = Traffic(router_of())
    assert one(traffic.router, "before", max_latency_s=2.0, ts=traffic.ts).probed == ("a", "b")
    for _ in range(10):
        traffic.tell("b", 32, latency_s=0.4)
        traffic.run(1, block=1)
    after = one(traffic.router, "after", max_latency_s=2.0, ts=traffic.ts)
    assert (after.model, after.probed) == ("b", ())
