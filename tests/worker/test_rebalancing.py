import pytest
from hypothesis import given
from hypothesis import strategies as st

from scripts.harness import eventually
from signalbox import Client
from signalbox.placement import shard_of
from signalbox.worker.assignment import shared_out


@given(st.integers(1, 40), st.lists(st.lists(st.integers(0, 45), max_size=20), min_size=1, max_size=8))
def test_whatever_is_claimed_each_shard_gets_one_owner_and_the_shares_are_even(shards, claims):
    given_out = list(shared_out(shards, {str(n): claimed for n, claimed in enumerate(claims)}).values())
    assert sorted(shard for own in given_out for shard in own) == list(range(shards))
    assert max(map(len, given_out)) - min(map(len, given_out)) <= 1


@pytest.mark.parametrize(("shards", "workers"), [(3, 1), (3, 2), (12, 3), (64, 7)])
def test_only_the_shards_of_a_worker_that_comes_or_goes_move(shards, workers):
    before = shared_out(shards, {str(n): [] for n in range(workers)})
    joined = shared_out(shards, before | {"0 new": []})
    assert all(set(joined[worker]) <= set(own) for worker, own in before.items())
    del joined["0"]
    after = shared_out(shards, joined)
    assert all(set(after[worker]) >= set(own) for worker, own in joined.items())


def test_workers_that_start_together_settle_on_even_shares(namespace):
    space = namespace(shards=6)
    workers = [space.start() for _ in range(3)]
    eventually(lambda: all(len(worker.ready().events("assigned")[-1]["shards"]) == 2 for worker in workers))
    assert all(len(worker.events("assigned")) <= len(workers) for worker in workers)


def test_a_shard_that_stays_is_never_recovered_as_workers_come_and_die_and_go(namespace):
    space = namespace(shards=2)
    first = space.start().ready()
    second = space.start().ready()
    (kept,) = eventually(lambda: len(shards := first.events("assigned")[-1]["shards"]) == 1 and shards)
    ids = [str(n) for n in range(100) if shard_of(str(n), 2) == kept]
    with Client(space.settings) as client:
        second.kill()
        third = space.start()  # It opens a rebalance, which lasts until the dead worker's session ends.
        while not third.events("assigned"):
            assert client.route({"id": ids[0], "prompt": "x"}, 60).model
        third.ready().terminate()
        assert all(client.route({"id": str(n), "prompt": "x"}, 60).model for n in range(100, 110))
    assert [event["shard"] for event in first.events("shard ready")].count(kept) == 1
    assert first.metric("signalbox_shard_failures_total") == 0
