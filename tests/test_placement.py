from hypothesis import given
from hypothesis import strategies as st
from kafka.partitioner import murmur2

from signalbox.placement import shard_of


@given(st.text(max_size=40), st.integers(1, 2**16))
def test_a_key_goes_where_kafkas_own_partitioner_sends_it(key, shards):
    for length in range(len(key) + 1):
        assert shard_of(key[:length], shards) == (murmur2(key[:length].encode()) & 0x7FFFFFFF) % shards
