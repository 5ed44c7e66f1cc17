"""Caps on several shards: shares move to where they are needed, and requests wait for them."""

from collections import Counter
from random import Random

import pytest

from signalbox import Request
from signalbox.audit.verify import verify
from signalbox.core.blank import blank_state
from signalbox.core.budget.waiting import MIN_TRIES, Waiting
from signalbox.core.shard import Shard
from signalbox.offline.replay.cluster import Cluster
from signalbox.placement import shard_of
from tests.worlds import T0, manifest_of

HALF_A_CENT = {"prompt": "x", "input_tokens": 5000, "max_tokens": 0, "ts": T0}


def cluster_of(manifest, shards):
    return Cluster([blank_state(manifest, shard=n, shards=shards) for n in range(shards)])


def requests_of(tenants, count, **fields):
    random = Random(0)
    return [Request(id=str(i), tenant=f"t{random.randrange(tenants)}", **HALF_A_CENT | fields) for i in range(count)]


def served(answers):
    return Counter(c.constraints.tenant for c in answers if c.model is not None)


@pytest.mark.parametrize("shards", [3, 12])
@pytest.mark.parametrize("terms", [{"budget": {"cap_usd": 1.0}}, {"tenants": {"*": {"cap_usd": 1.0}}}])
def test_one_busy_shard_uses_nearly_all_of_a_cap_and_never_more(shards, terms):
    manifest = manifest_of(["a"], **terms)
    ids = [id for id in map(str, range(400 * shards)) if shard_of(id, shards) == 1][:300]
    routed = cluster_of(manifest, shards).feed([Request(id=id, tenant="t", **HALF_A_CENT) for id in ids])
    assert 0.95 <= 0.005 * served(routed.answers).total() <= 1.0
    assert all(c.model for c in routed.answers if c.request_id in ids[:150])
    assert verify((record, None) for record in routed.records).fault is None


@pytest.mark.parametrize(("shards", "cap_usd", "count"), [(12, 0.006, 10), (12, 0.026, 60), (3, 0.101, 200)])
@pytest.mark.parametrize("size", [{}, {"input_tokens": 2000, "max_tokens": None}], ids=["exact", "uncertain"])
@pytest.mark.parametrize("at_once", [1, 1000])
def test_a_small_cap_on_many_shards_serves_as_many_as_on_one(shards, cap_usd, count, size, at_once):
    manifest, requests = manifest_of(["a"], tenants={"*": {"cap_usd": cap_usd}}), requests_of(4, count, **size)
    cluster = cluster_of(manifest, shards)
    answers = [c for at in range(0, count, at_once) for c in cluster.feed(requests[at : at + at_once]).answers]
    assert sorted(c.request_id for c in answers) == sorted(request.id for request in requests)
    assert served(answers) == served(cluster_of(manifest, 1).feed(requests).answers) != {}


def test_a_small_share_does_not_send_a_request_to_a_worse_model():
    models = {"a": {}, "free": {"input_usd_per_mtok": 0.0, "output_usd_per_mtok": 0.0}}
    settings = {"objective": {"lambda": 0.0}, "exploration": {"enabled": False}, "tenants": {"*": {"cap_usd": 0.026}}}
    answers = cluster_of(manifest_of(models, **settings), 12).feed(requests_of(1, 8)).answers
    assert Counter(c.model for c in answers) == {"a": 5, "free": 3}


def test_both_caps_hold_when_a_request_waits_for_both():
    manifest = manifest_of(["a"], budget={"cap_usd": 0.036}, tenants={"*": {"cap_usd": 0.016}})
    counts = served(cluster_of(manifest, 12).feed(requests_of(3, 40)).answers)
    assert (counts.total(), max(counts.values())) == (7, 3)


def test_what_waits_does_not_depend_on_the_size_of_the_batches():
    def log(at_once):
        cluster, requests = cluster_of(manifest_of(["a"], tenants={"*": {"cap_usd": 0.026}}), 6), requests_of(5, 60)
        batches = [requests[at : at + at_once] for at in range(0, len(requests), at_once)]
        answers = [c for batch in [*batches, []] for c in cluster.feed(batch, is_last=not batch).answers]
        return {c.request_id: (c.model, c.seq) for c in answers}

    assert log(1) == log(7) == log(60)


def test_when_no_other_shard_answers_one_wait_ends_and_the_next_request_does_not_wait():
    shard = Shard(blank_state(manifest_of(["a"], tenants={"*": {"cap_usd": 0.026}}), shard=0, shards=12))
    shard.waiting = Waiting(shard.state, shard.shares, patience=1.0)
    first, second = requests_of(1, 2)

    def outcome(request, clock):
        shard.waiting.follow({}, clock)
        shard.feed([request])
        return [c.refusal for c in shard.drain().answers]

    assert not any(outcome(first, clock) for clock in range(MIN_TRIES))
    assert outcome(first, MIN_TRIES) == outcome(second, MIN_TRIES + 1) == [{"a": "tenant_cap"}]
    assert shard.waiting.wanted == []
