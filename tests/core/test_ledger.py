"""Money is counted to the cent, whatever the order in which it is told."""

from datetime import datetime

import pytest

from signalbox import InvalidInput, Request
from signalbox.audit.verify import verify
from signalbox.core.blank import blank_state
from signalbox.offline.replay.cluster import Cluster
from signalbox.report.live import live_report
from tests.worlds import T0, Traffic, manifest_of, one, router_of, shares

SONNET = {
    "input_usd_per_mtok": 3.0,
    "output_usd_per_mtok": 15.0,
    "cached_input_usd_per_mtok": 0.3,
    "cache_write_usd_per_mtok": 3.75,
    "tiers": [{"above_input_tokens": 200_000, "input_usd_per_mtok": 6.0, "output_usd_per_mtok": 22.5}],
    "aliases": ["anthropic/sonnet"],
}


def used_after(*signals, models=("a", "b")):
    """What one request, given to the first model, has taken from the cap once these signals about it have come."""
    router, first = router_of(models, budget={"cap_usd": 100.0}), next(iter(models))
    one(router, ts=T0, allowed_models=[first])
    router.observe({"id": str(i), "request_id": "r", "model": first, "ts": T0} | s for i, s in enumerate(signals))
    return 100 - one(router, "next", ts=T0).cap_room_usd


@pytest.mark.parametrize(
    ("signals", "usd"),
    [
        ([{"status": "error", "cost_usd": 0}, {"status": "ok", "cost_usd": 0.05}], 0.05),
        ([{"status": "error", "cost_usd": 0.02}, {"status": "ok"}, {"cost_usd": 0.05}], 0.07),
        ([{"input_tokens": 5000, "output_tokens": 5000}, {"cost_usd": 0.05}], 0.05),
        ([{"cost_usd": 0.05}, {"input_tokens": 5000, "output_tokens": 5000}], 0.05),
        ([{"input_tokens": 5000}, {"output_tokens": 5000}], 0.01),
        ([{"status": "timeout", "cost_usd": 0.1}, {"model": "b", "status": "ok", "cost_usd": 9.85}], 9.95),
        ([{"attempt": 2, "cost_usd": 0.2}, {"attempt": 1, "cost_usd": 0.1}, {"attempt": 2, "cost_usd": 0.3}], 0.4),
        ([{"status": "error"}], 0.0),
        ([{"status": "invalid"}], 0.0),
        ([{"status": "invalid", "input_tokens": 10_000, "output_tokens": 0}], 0.01),
        ([{"model": "*", "notice": "fallback"}], 0.0),
        ([{"request_id": "unknown", "cost_usd": 35.0}, {"cost_usd": 1.0}], 36.0),
        ([{"request_id": None, "cost_usd": 2.0}, {"request_id": None, "cost_usd": 2.0}, {"cost_usd": 0}], 4.0),
        ([{"cost_usd": 1e30}, {"cost_usd": 0.05}], 0.05),
    ],
)
def test_attempts_add_up_and_a_cost_replaces_tokens_which_replace_the_reservation(signals, usd):
    assert used_after(*signals) == pytest.approx(usd, abs=1e-9)


@pytest.mark.parametrize(
    ("usage", "usd"),
    [
        ({"input_tokens": 100_000, "cached_input_tokens": 90_000, "cache_write_tokens": 8000}, 0.078),
        ({"input_tokens": 200_000}, 0.615),
        ({"input_tokens": 300_000}, 1.8225),
        ({"input_tokens": 300_000, "cached_input_tokens": 300_000, "model": "anthropic/sonnet"}, 0.2025),
    ],
)
def test_cache_and_tier_prices(usage, usd):
    assert used_after({"output_tokens": 1000} | usage, models={"sonnet": SONNET}) == pytest.approx(usd)


def test_a_long_prompt_is_estimated_at_its_tier():
    assert one(router_of({"sonnet": SONNET}), input_tokens=300_000).estimate.cost_usd == pytest.approx(1.81, abs=0.01)


def test_a_conversation_stays_on_its_cache_unless_the_cache_keeps_missing():
    models = {"cheap": {}, "sonnet": SONNET}
    traffic = Traffic(router_of(models, conversation={"switch_margin": 0.0}))
    turn = {"input_tokens": 100_000, "previous_model": "sonnet"}
    stays = traffic.run(1, block=1, **turn)[0]
    assert (stays.model, stays.candidates.cost_usd) == ("sonnet", pytest.approx([0.10, 0.035], abs=0.002))
    assert stays.estimate.cost_high_usd > 0.3
    assert shares(traffic.run(100, lambda _: {"cached_input_tokens": 0}, block=5, **turn)[-20:]) == {"cheap": 1.0}


def test_reported_costs_correct_the_estimate_until_the_prices_change():
    traffic = Traffic(router_of(["a"]))
    usage = {"input_tokens": 1000, "output_tokens": 1000}
    last = traffic.run(300, lambda _: usage | {"cost_usd": 0.01}, input_tokens=1000)[-1]
    assert last.estimate.cost_usd == pytest.approx(0.01, rel=0.05)
    traffic.router.publish(manifest_of({"a": {"input_usd_per_mtok": 5.0, "output_usd_per_mtok": 5.0}}))
    assert traffic.run(1, block=1, input_tokens=1000)[0].estimate.cost_usd == pytest.approx(0.01, rel=0.05)


def test_a_free_model_serves_on_when_the_cap_is_overspent():
    traffic = Traffic(
        router_of({"a": {}, "free": {"input_usd_per_mtok": 0, "output_usd_per_mtok": 0}}, budget={"cap_usd": 1})
    )
    traffic.tell("a", cost_usd=35.0)
    assert shares(traffic.run(20)) == {"free": 1.0}


def test_a_tenant_has_its_own_cap_models_and_line_in_the_report():
    records, tenants = [], {"acme": {"cap_usd": 0.205, "allowed_models": ["b"]}, "*": {"cap_usd": 0.025}}
    traffic = Traffic(router_of(audit=records.extend, tenants=tenants))
    for model in "ab":
        traffic.run(10, lambda _: {"cost_usd": 0.01}, block=1, allowed_models=[model])
    runs = {
        name: traffic.run(30, lambda _: {"cost_usd": 0.01}, block=1, tenant=name) for name in ("acme", "x", "y", None)
    }
    assert {c.model for c in runs["acme"]} == {"b", None}
    assert runs["x"][-1].refusal == {"a": "tenant_cap", "b": "tenant_cap"}
    lines = {t.tenant: (t.requests - t.refused, t.billed_usd) for t in live_report(records).spend.by_tenant}
    assert lines == {name: (n, pytest.approx(n / 100)) for name, n in {"acme": 20, "x": 2, "y": 2, None: 50}.items()}
    assert verify((record, None) for record in records).fault is None


def test_the_report_counts_what_fallbacks_cost_and_who_answered():
    records = []
    router = router_of(audit=records.extend)
    router.route({"id": id, "prompt": "x", "allowed_models": ["a"]} for id in ("failed", "timed out"))
    signals = [
        {"request_id": "failed", "model": "a", "status": "error", "cost_usd": 0.1},
        {"request_id": "failed", "model": "b", "status": "ok", "cost_usd": 9.0, "quality": 1.0},
        {"request_id": "timed out", "model": "b", "notice": "fallback"},
        {"request_id": "timed out", "model": "b", "status": "ok", "input_tokens": 850_000, "output_tokens": 0},
    ]
    router.observe({"id": str(i)} | signal for i, signal in enumerate(signals))
    report = live_report(records)
    assert (report.spend.billed_usd, report.spend.reserved_usd, 2 * report.router.cost_usd) == pytest.approx(
        (9.95, 0, 9.95)
    )
    assert ([(m.name, m.share) for m in report.models], report.overridden, report.router.quality) == (
        [("b", 1.0)],
        1,
        1.0,
    )


@pytest.mark.parametrize(
    ("period", "spent_at", "renewed_at"),
    [
        ("month", "2024-02-01T00:00-05:00", "2024-03-01T00:00-05:00"),
        ("week", "2024-03-04T09:00-05:00", "2024-03-11T00:00-04:00"),
        ("day", "2024-11-03T00:30-04:00", "2024-11-04T00:00-05:00"),
    ],
)
def test_a_cap_renews_by_the_calendar_of_its_timezone(period, spent_at, renewed_at):
    router = router_of(["a"], budget={"cap_usd": 1.0, "period": period, "timezone": "America/New_York"})
    spent, renewed = (datetime.fromisoformat(moment).timestamp() for moment in (spent_at, renewed_at))
    router.observe([{"id": "s", "model": "a", "cost_usd": 1.0, "ts": spent}])
    assert (one(router, "1", ts=renewed - 10).retry_after_s, one(router, "2", ts=renewed).model) == (10, "a")


def test_what_was_spent_still_counts_when_a_cap_is_added_or_its_period_changes():
    traffic = Traffic(router_of())
    traffic.tell("a", 2, cost_usd=0.3)
    traffic.router.publish(manifest_of(budget={"cap_usd": 1.0, "period": "month"}))
    assert traffic.run(1, block=1)[0].cap_room_usd == pytest.approx(0.4)


@pytest.mark.parametrize("budget", [{"period": "day", "period_s": 60}, {"timezone": "Mars/Olympus", "period": "day"}])
def test_a_period_that_is_unclear_is_refused(budget):
    with pytest.raises(InvalidInput, match="budget"):
        manifest_of(budget=budget)


@pytest.mark.parametrize(("limit", "reason"), [({"rpm": 100}, "rpm"), ({"tpm": 100_000}, "tpm")])
@pytest.mark.parametrize("shards", [1, 4])
def test_traffic_spills_over_before_any_minute_passes_a_rate(limit, reason, shards):
    manifest = manifest_of({"a": limit, "b": {"output_usd_per_mtok": 50.0}}, exploration={"enabled": False})
    cluster = Cluster([blank_state(manifest, shard=n, shards=shards) for n in range(shards)])
    size = {"prompt": "x", "input_tokens": 900, "max_tokens": 100}
    answers = cluster.feed([Request(id=str(i), ts=T0 + i / 5, **size) for i in range(900)]).answers
    times = sorted(c.ts for c in answers if c.model == "a")
    assert 280 <= len(times) <= 300
    assert all(later - earlier >= 60 for earlier, later in zip(times, times[100:], strict=False))
    assert {tuple(c.candidates.excluded["a"]) for c in answers if c.model == "b"} == {(reason,)}


def test_when_every_rate_is_spent_the_refusal_says_when_to_retry():
    router = router_of({"a": {"rpm": 2, "tpm": 5000}})
    waits = [one(router, str(i), ts=T0 + ts).retry_after_s for i, ts in enumerate([0, 10, 20, 60])]
    assert waits == [None, None, 40, None]
    too_large = one(router, "large", input_tokens=6000, ts=T0 + 1000)
    assert (too_large.refusal, too_large.retry_after_s) == ({"a": "tpm"}, None)
