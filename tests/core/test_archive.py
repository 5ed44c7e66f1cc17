"""The ledger is the sum of the bills, however late or early they come."""

import random
from collections import Counter

import pytest

from signalbox import Request, Signal
from signalbox.audit.verify import verify
from signalbox.core import memory
from signalbox.core.blank import blank_state
from signalbox.core.budget import archive
from signalbox.core.shard import Shard
from signalbox.offline.replay.cluster import Cluster
from signalbox.report.live import live_report
from signalbox.resharding import resharded
from signalbox_state import journal
from signalbox_state.health import EVERYONE
from signalbox_state.journal import Entry, Position
from signalbox_state.packing import pack, unpack
from signalbox_state.snapshot import Snapshot
from tests.worlds import T0, Traffic, manifest_of, one, router_of


@pytest.fixture
def forgetful(monkeypatch):
    """A manifest under which a few dozen events fill every window and several pages."""
    monkeypatch.setattr(memory, "MIN_SPARE", 1)
    monkeypatch.setattr(archive, "PAGE_ENTRIES", 3)
    monkeypatch.setattr(archive, "MAX_REVISED", 2)
    models = {"a": {"cached_input_usd_per_mtok": 0.5}, "b": {"cached_input_usd_per_mtok": 0.5}}
    strides = {"learning": {"stride": 2, "max_stride": 2}, "geometry": {"stride": 2}}
    return manifest_of(models, windows={"requests": 4}, **strides)


def billed_events(chance):
    """Requests and their bills, told in parts and in any order, with strays and repeats. And what each tenant owes."""
    requests, signals, owed = [], [], Counter()
    for number in range(40):
        tenant, is_stray = f"t{number % 7}", chance.random() < 0.2
        requests += [] if is_stray else [Request(id=str(number), prompt="x", tenant=tenant, ts=T0)]
        for attempt in chance.sample([1, 2, 3], chance.randint(1, 2)):
            tokens, usd = chance.randrange(10**5), chance.choice([None, chance.uniform(0, 9)])
            parts = [{"status": "ok", "input_tokens": 2 * tokens}, {"cached_input_tokens": tokens}]
            parts += [{"output_tokens": tokens}, {"cost_usd": usd}]
            if chance.random() < 0.2:
                parts, usd = [{"status": "invalid"}], 0.0
            about = {"request_id": str(number), "attempt": attempt, "model": "ab"[attempt % 2], "ts": T0}
            about["tenant"] = tenant if is_stray else None
            signals += [Signal(id=f"{number}:{attempt}:{i}", **about, **part) for i, part in enumerate(parts)]
            owed[tenant] += 2.5e-6 * tokens if usd is None else usd
    events = requests + signals + chance.sample(signals, len(signals) // 4)
    return chance.sample(events, len(events)), owed


def used_by_tenant(states):
    used = Counter()
    for state in states:
        used.update({tenant: account.used_usd for (_, tenant), account in state.books.accounts.rows.items()})
    return used


@pytest.mark.parametrize("seed", range(12))
def test_over_any_order_of_signals_shards_restarts_and_evictions_the_ledger_is_the_sum_of_the_bills(forgetful, seed):
    chance = random.Random(seed)
    (events, owed), records = billed_events(chance), []
    states = [blank_state(forgetful)]
    for start in range(0, len(events), 60):
        states = resharded(unpack(pack(Snapshot.of(states)), Snapshot).states(), chance.randint(1, 4))
        records += Cluster(states).feed(events[start : start + 60]).records
    charges = [c for r in records for c in getattr(r, "charges", None) or [getattr(r, "charge", None)] if c]
    assert any(state.books.pages.rows for state in states)
    assert sum(charge.billed_usd for charge in charges) == pytest.approx(owed.total(), abs=1e-9)
    assert used_by_tenant(states) == pytest.approx({**owed, EVERYONE: owed.total()}, abs=1e-9)


@pytest.mark.parametrize("seed", range(3))
def test_the_log_does_not_depend_on_the_size_of_a_batch_or_on_recovery_from_the_journal(forgetful, seed):
    (events, owed), records = billed_events(random.Random(seed)), []
    whole, state = Shard(blank_state(forgetful)), blank_state(forgetful)
    whole.feed(events)
    frames = journal.frames(Entry(Position(), Snapshot.of([state])))
    for number, start in enumerate(range(0, len(events), 23), 1):
        shard = Shard(journal.restore((offset, *frame) for offset, frame in enumerate(frames)).state)
        for event in events[start : start + 23]:
            shard.feed([event])
        frames += journal.frames(Entry(Position(number), delta=shard.delta()))
        records += shard.drain().records
    assert list(map(type, records)) == list(map(type, whole.drain().records))
    assert used_by_tenant([shard.state]) == pytest.approx({**owed, EVERYONE: owed.total()}, abs=1e-9)
    assert verify((record, None) for record in records).fault is None


def small_window(audit=None, **windows):
    return Traffic(router_of(["a"], audit, budget={"cap_usd": 100.0}, windows={"requests": 100} | windows))


def bill_each(traffic, ids, **fields):
    about = {"model": "a", "ts": traffic.ts, **fields}
    traffic.router.observe({"id": f"{id}:{fields}", "request_id": id} | about for id in ids)


def used(traffic):
    return 100 - one(traffic.router, "next", ts=traffic.ts).cap_room_usd


@pytest.mark.parametrize("at_first", [None, {"status": "ok"}, {"input_tokens": 5000, "output_tokens": 5000}])
def test_a_cost_replaces_what_was_charged_for_a_request_that_has_left_the_window(at_first):
    records = []
    traffic = small_window(records.extend)
    asked = traffic.run(3000, lambda _: at_first, block=500, tenant="acme")
    bill_each(traffic, [certificate.request_id for certificate in asked], cost_usd=0.001)
    spend = live_report(records).spend
    assert (spend.billed_usd, spend.reserved_usd, used(traffic)) == pytest.approx((3.0, 0.0, 3.0), abs=1e-9)
    assert [(line.tenant, line.billed_usd) for line in spend.by_tenant] == [("acme", pytest.approx(3.0))]


def test_a_stray_bill_frees_no_other_requests_reservation():
    traffic = small_window()
    reserved = sum(certificate.estimate.cost_usd for certificate in traffic.run(3000, block=500))
    bill_each(traffic, [f"stray {number}" for number in range(1000)], cost_usd=0.001)
    assert used(traffic) == pytest.approx(reserved + 1.0)


def test_bills_that_come_thousands_of_events_before_their_requests_replace_the_reservations():
    traffic = small_window()
    bill_each(traffic, [f"r{number}" for number in range(3000)], cost_usd=0.001)
    traffic.run(3000, block=500)
    assert used(traffic) == pytest.approx(3.0)


def test_an_id_that_comes_again_does_not_take_over_the_bill_of_its_first_request():
    traffic = small_window()
    reserved = sum(certificate.estimate.cost_usd for certificate in traffic.run(3000, block=500))
    gone = next(f"r{number}" for number in range(3000) if not traffic.router._shard.knows(f"r{number}"))
    bill_each(traffic, [gone], cost_usd=1.0)
    one(traffic.router, gone, ts=traffic.ts)
    bill_each(traffic, [gone], cost_usd=2.0)
    assert used(traffic) == pytest.approx(reserved + 3.0, abs=0.001)


def test_past_its_bound_the_archive_drops_the_oldest_and_their_bills_are_still_charged():
    traffic = small_window(bills=500)
    asked = traffic.run(5000, block=500)
    kept = dict(archive.entries_of(traffic.router._shard.state.books))
    assert 500 <= len(kept) < 500 + archive.PAGE_ENTRIES
    lost = [c for c in asked if c.request_id not in kept and not traffic.router._shard.knows(c.request_id)]
    bill_each(traffic, [certificate.request_id for certificate in reversed(asked)], cost_usd=0.001)
    assert 5.0 + sum(c.estimate.cost_usd for c in lost) - 1e-9 <= used(traffic) < 7.0


def test_ids_with_one_hash_keep_their_own_bills(monkeypatch, forgetful):
    monkeypatch.setattr(archive, "xxh32_digest", lambda _: bytes(4))
    monkeypatch.setattr(archive, "xxh32_intdigest", lambda _: 0)
    (events, owed), state = billed_events(random.Random(0)), blank_state(forgetful)
    Shard(state).feed(events)
    assert used_by_tenant([state]) == pytest.approx({**owed, EVERYONE: owed.total()}, abs=1e-9)
