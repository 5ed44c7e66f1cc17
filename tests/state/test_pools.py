import math

from hypothesis import given
from hypothesis import strategies as st

from signalbox.core.learning.lenses import U_LIMIT
from signalbox_state.pools import BUCKETS_KEPT, Pool, PoolKey, Pools

ROWS = st.lists(
    st.tuples(st.floats(-U_LIMIT, U_LIMIT), st.floats(0, 1e6), st.integers(0, 200), st.sampled_from("ab")), max_size=40
)


def pools_of(rows):
    pools = [(PoolKey("lens", "digest", model, bucket), Pool.of(u, w)) for u, w, bucket, model in rows]
    return Pools((key, 1, str(pool.sum_wu), str(pool.sum_w)) for key, pool in pools)


@given(ROWS, st.randoms(use_true_random=False), st.integers(1, 5))
def test_any_order_and_sharding_give_the_same_bits(rows, random, shards):
    shuffled = random.sample(rows, len(rows))
    parts = [pools_of(shuffled[shard::shards]) for shard in range(shards)]
    assert Pools(row for part in parts for row in part.stored()).stored() == pools_of(rows).stored()


def test_old_buckets_fold_away_and_totals_stay_exact():
    pools = pools_of([(0.5, 1.0, hour, "a") for hour in range(1000)])
    assert len(pools.by_key) == BUCKETS_KEPT + 1
    assert [(total.count, int(total.sum_wu)) for total in pools.totals()] == [(1000, 1000 * Pool.of(0.5, 1.0).sum_wu)]


def test_sums_past_64_bits_do_not_overflow():
    pool = sum([Pool.of(U_LIMIT, 1e6)] * 1000, Pool())
    assert pool.sum_wu > 2**64
    assert math.isclose(pool.rsi, 1 - 1e-6)
