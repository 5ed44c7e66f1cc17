"""Feedback that is late or early, repeats, and times that are wrong."""

import time
from collections import deque

import numpy as np
import pytest

from signalbox import Router
from signalbox.audit.verify import verify
from signalbox.demo.providers import simulate
from signalbox_schemas.records import Match
from tests.worlds import T0, Traffic, manifest_of, one, router_of, shares

BEST = {"Prove the theorem about primes": "a", "Translate the letter into French": "b"}


def final_quality(delay, window):
    """Each model is good at one kind of prompt, so only feedback that meets its request can teach the choice."""
    router, random = router_of(windows={"requests": window}), np.random.default_rng(0)
    late, right = deque(), []
    for start in range(0, 14_000, 100):
        prompts, ts = random.choice(list(BEST), 100).tolist(), T0 + start / 10
        routed = router.route({"id": str(start + i), "prompt": p, "ts": ts} for i, p in enumerate(prompts))
        right += (hits := [c.model == BEST[p] for c, p in zip(routed, prompts, strict=True)])
        grades = (random.random(100) < np.where(hits, 0.9, 0.1)).tolist()
        late.append([(c.request_id, c.model, float(grade)) for c, grade in zip(routed, grades, strict=True)])
        if len(late) > delay // 100:
            router.observe(
                {"id": id, "request_id": id, "model": m, "quality": q, "ts": ts} for id, m, q in late.popleft()
            )
    return 0.1 + 0.8 * np.mean(right[-2000:]), router


def test_feedback_from_beyond_the_window_still_teaches_in_bounded_memory():
    (prompt, _), (late, router) = final_quality(0, 2000), final_quality(4000, 2000)
    assert late > prompt - 0.03 > 0.85
    state = router._shard.state
    assert len(state.books.attempts.rows) <= len(state.windows.requests.ids) <= 4100


def test_signals_that_overtake_their_requests_teach_and_cost_the_same():
    world, records = simulate(600), []
    first = Router.from_manifest(world.manifest)
    routed = first.route(world.request(i, T0) for i in range(600))
    signals = [world.signal(i, c.model, T0) for i, c in enumerate(routed)]
    first.observe(signals)
    second = Router.from_manifest(world.manifest, audit=records.extend)
    assert {record.fate for record in second.observe(signals)[1::2]} == {"unmatched"}
    second.route(world.request(i, T0) for i in range(600))

    def learned(router):
        router._shard.settle()
        state = router._shard.state
        state.learning.fold(1e9)
        spend = sum(account.used_usd for account in state.books.accounts.rows.values())
        return state.progress.counts["matched"], round(sum(m.count for m in state.learning.sums[0].values()), -1), spend

    assert learned(second) == pytest.approx(learned(first))
    assert sum(isinstance(record, Match) for record in records) == 600
    assert verify((record, None) for record in records).fault is None


def test_a_repeat_keeps_its_fallbacks_and_estimate_across_a_restart_and_a_new_model(tmp_path):
    router = router_of({name: {"output_usd_per_mtok": 1.0 + i} for i, name in enumerate("dcba")})
    first = one(router, allowed_models=["a", "c", "d"])
    router.publish(manifest_of("abcde"))
    router.save(tmp_path / "state")
    again = one(Router.load(tmp_path / "state"))
    assert (again.repeat, again.model, again.estimate) == (True, first.model, first.estimate)
    assert again.decision().fallbacks == first.fallbacks
    assert len(first.fallbacks) == 2


def test_another_tenants_id_is_not_told_that_tenants_decision():
    router = router_of()
    one(router, tenant="acme")
    assert one(router, tenant="other").refusal == {"*": "invalid: its id has been used for another tenant"}


@pytest.mark.parametrize("start", [T0, None], ids=["past", "now"])
def test_one_event_from_the_future_changes_nothing_for_the_others(start):
    now = start or time.time() - 5
    router = router_of(budget={"cap_usd": 1.0, "period_s": 3000}, windows={"repeat_s": 600, "feedback_s": 600})
    now -= 0 if start else max(now % 3000 - 2900, 0)  # The period must not really end during the test.
    one(router, "first", ts=now)
    router.observe([{"id": "bill", "request_id": "first", "model": "a", "cost_usd": 0.75, "ts": now}])
    one(router, "future", ts=now + 3500)
    after = one(router, "after", ts=now + 1)
    assert after.cap_room_usd == pytest.approx(0.25, abs=0.01)
    assert one(router, "first", ts=now + 1).repeat

    router.observe([{"id": "future", "model": "a", "status": "rate_limited", "retry_after_s": 1, "ts": now + 3500}])
    assert "a" not in one(router, "not yet out", ts=now + 2).candidates.excluded or start is None
    router.observe({"id": f"e{i}", "model": "b", "status": "error", "ts": now + 2} for i in range(3))
    assert one(router, "out", ts=now + 3).candidates.excluded["b"] == ["outage"]


def test_a_failure_with_a_time_ahead_of_the_clock_counts_from_now():
    router = router_of(["a"])
    router.observe([{"id": "s", "model": "a", "status": "rate_limited", "retry_after_s": 30, "ts": time.time() + 3000}])
    assert 20 < one(router).retry_after_s <= 30


def test_an_outage_from_a_wrong_clock_does_not_hide_a_real_one():
    traffic = Traffic(router_of())
    traffic.tell("a", status="rate_limited", retry_after_s=5, ts=T0 + 3000)
    traffic.tell("a", 3, status="error")
    assert shares(traffic.run(40)) == {"b": 1.0}


@pytest.mark.parametrize("fitted", [False, True])
@pytest.mark.parametrize("through_a_file", [False, True])
def test_a_refit_on_ungraded_logs_keeps_what_was_learned_about_quality(fitted, through_a_file, tmp_path):
    world, logs = simulate(3100), simulate(300, seed=2)
    router = Router.from_manifest(world.manifest)
    if fitted:
        router.fit(simulate(800, seed=1).history())
    for start in range(0, 0 if fitted else 3000, 50):
        routed = router.route(world.request(i, T0) for i in range(start, start + 50))
        router.observe(world.signal(int(c.request_id), c.model, T0) for c in routed)

    def predicted(name):
        routed = router.route({"id": f"{name}{i}", "prompt": world.prompts[i], "ts": T0} for i in range(3000, 3100))
        return np.array([c.candidates.quality for c in routed]), routed[0].candidates.latency_s[0]

    before, _ = predicted("before")
    rows = [{"prompt": prompt, "outcomes": {"coder": {"latency_s": 30.0}}} for prompt in logs.prompts]
    if through_a_file:
        Router.from_manifest(world.manifest).fit(rows).save(tmp_path / "refit")
        router.publish(world.manifest, tmp_path / "refit")
    else:
        router.fit(rows)
    after, latency = predicted("after")
    assert np.abs(after - before).mean() < 0.02
    assert latency > 20


def test_five_votes_on_one_answer_count_as_one_answer_with_their_mean():
    def quality_after(votes):
        traffic = Traffic(router_of(["a"]))
        traffic.run(200, traffic.graded(a=0.9))
        for i in range(20):
            one(traffic.router, f"voted{i}", ts=traffic.ts)
            for vote in votes:
                traffic.tell("a", request_id=f"voted{i}", quality=vote)
            traffic.run(20, traffic.graded(a=0.9))
        return np.mean([c.estimate.quality for c in traffic.run(100)])

    assert quality_after([0.0] * 5) == pytest.approx(quality_after([0.0]), abs=0.01)
    assert quality_after([0.0, 1.0, 1.0, 1.0]) == pytest.approx(quality_after([0.75]), abs=0.01)
