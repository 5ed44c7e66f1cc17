import numpy as np
import pytest

from signalbox import Request, Router, Signal
from signalbox.core.blank import blank_state
from signalbox.core.shard import Shard
from signalbox.demo.providers import simulate
from signalbox_schemas.records import Update
from tests.worlds import T0, Traffic, manifest_of, router_of, shares


@pytest.fixture
def trained():
    """It has learned that a is the better model."""
    traffic = Traffic(router_of())
    assert shares(traffic.run(2000, traffic.graded(a=0.85, b=0.6))[-500:])["a"] > 0.95
    return traffic


def test_a_model_that_degrades_is_left_and_is_tried_again_once_it_recovers(trained):
    assert shares(trained.run(1000, trained.graded(a=0.3, b=0.6))[200:])["a"] < 0.15
    assert shares(trained.run(1500, trained.graded(a=0.85, b=0.6))[-500:])["a"] > 0.9


def test_a_burst_of_false_feedback_wears_off(trained):
    trained.run(300, lambda _: {"quality": 0.0}, block=300)
    assert shares(trained.run(2000, trained.graded(a=0.85, b=0.6))[-500:])["a"] > 0.9


def test_an_absurd_cost_or_latency_moves_little(trained):
    usual = {"quality": 0.8, "cost_usd": 2e-4, "latency_s": 1.0}
    before = trained.run(500, lambda _: usual)[-1].estimate
    trained.run(1, lambda _: usual | {"cost_usd": 1e12, "latency_s": 1e12}, block=1)
    after = trained.run(100, lambda _: usual)[-1].estimate
    assert (after.cost_usd, after.latency_s) == pytest.approx((before.cost_usd, before.latency_s), rel=0.15)


def test_unmatched_signals_still_move_the_level(trained):
    assert {trained.tell("a", quality=0.0, request_id=f"unseen {i}")[0].fate for i in range(60)} == {"unmatched"}
    assert shares(trained.run(20))["b"] > 0.9


def test_feedback_on_a_tenth_of_requests_is_enough():
    traffic = Traffic(router_of())
    graded = traffic.graded(a=0.5, b=0.85)
    assert (
        shares(traffic.run(4000, lambda model: graded(model) if traffic.random.random() < 0.1 else None)[-500:])["b"]
        > 0.9
    )


def test_lens_signals_alone_steer():
    traffic = Traffic(router_of())

    def answer(model):
        return {
            "status": "ok",
            "lens": "tools",
            "terms": {"schema_match": traffic.random.random() < {"a": 0.4, "b": 0.9}[model]},
        }

    last = traffic.run(1500, answer)[-500:]
    assert shares(last)["b"] > 0.9
    assert last[-1].components["signals"] > 0.1


def test_status_alone_steers_away_from_a_flaky_model():
    traffic = Traffic(router_of({"a": {}, "b": {"output_usd_per_mtok": 4.0}}, outages={"failures": 1000}))
    last = traffic.run(
        2000, lambda model: {"status": "error" if model == "a" and traffic.random.random() < 0.3 else "ok"}
    )[-1000:]
    assert shares(last)["b"] > 0.8


def test_a_fallback_that_answered_gets_the_credit():
    traffic = Traffic(router_of(exploration={"enabled": False}))
    traffic.run(200, lambda _: {"model": "b", "quality": 1.0}, allowed_models=["a"])
    quality_of_a, quality_of_b = traffic.run(20)[0].candidates.quality
    assert quality_of_b > max(0.95, quality_of_a)
    assert "a" not in traffic.router._shard.state.learning.sums[0]


@pytest.mark.parametrize("seed", range(3))
def test_a_better_newcomer_earns_most_traffic_within_150_of_its_outcomes(seed):
    traffic = Traffic(router_of("abcd"), seed)
    answer = traffic.graded(a=0.7, b=0.3, c=0.3, d=0.4, new=0.85)
    traffic.run(2000, answer)
    traffic.router.publish(manifest_of([*"abcd", "new"]))
    newcomers = np.array([c.model == "new" for c in traffic.run(1500, answer)])
    at_150 = int(np.searchsorted(newcomers.cumsum(), 150))
    assert at_150 < 1000
    assert newcomers[at_150 : at_150 + 200].mean() > 0.5


def test_a_bad_newcomer_costs_little(trained):
    trained.router.publish(manifest_of(["a", "b", "new"]))
    tried = sum(c.model == "new" for c in trained.run(3000, trained.graded(a=0.85, b=0.6, new=0.2)))
    assert 0 < tried < 60


def test_retiring_and_restoring_a_model_unlearns_nothing(trained):
    trained.router.publish(manifest_of(["b"]))
    assert trained.tell("a", quality=1.0)[0].fate == "model"
    assert shares(trained.run(100)) == {"b": 1.0}
    trained.router.publish(
        manifest_of(["a", "b"], objective={"lambda": 0.2}, geometry={"rank": 3}, windows={"requests": 50})
    )
    assert shares(trained.run(600, trained.graded(a=0.85, b=0.6))[:100])["a"] > 0.9


def test_a_refitted_state_is_installed_and_pending_feedback_still_counts(tmp_path):
    world = simulate(400)
    router = Router.from_manifest(world.manifest)
    pending = router.route(map(world.request, range(300)))
    Router.from_manifest(world.manifest).fit(simulate(800, seed=1).history()).save(tmp_path / "refit")
    router.publish(world.manifest, tmp_path / "refit")
    records = router.observe(world.signal(i, c.model) for i, c in enumerate(pending))
    chosen = {
        world.truth.tasks[i]: c.model for i, c in enumerate(router.route(map(world.request, range(300, 400))), 300)
    }
    assert {record.fate for record in records[::2]} == {"matched"}
    assert chosen.pop("chat") in ("mini", "polyglot")
    assert chosen == {"code": "coder", "maths": "frontier", "translation": "polyglot"}


@pytest.mark.parametrize(("least_stride_s", "strides"), [(0.0, 30), (0.1, 10)])
def test_a_busy_server_does_not_learn_more_often_than_it_asks_to(least_stride_s, strides):
    shard = Shard(blank_state(manifest_of()), least_stride_s=least_stride_s)
    for i in range(2000):
        ts = T0 + i / 1000
        shard.feed([Request(id=str(i), prompt="x", ts=ts), Signal(id=str(i), request_id=str(i), model="a", ts=ts)])
    updates = [record for record in shard.drain().records if isinstance(record, Update) and record.ts >= T0 + 1]
    assert len(updates) == pytest.approx(strides, abs=4)
