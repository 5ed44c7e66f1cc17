"""The worker's conversation with Redis, through evictions and failovers."""

import asyncio

import pytest
from redis import ReadOnlyError, Redis

from scripts import stack
from scripts.harness import eventually
from scripts.relay import Relay
from signalbox import InvalidInput, Manifest
from signalbox.core.blank import blank_state
from signalbox.demo.providers import MANIFEST
from signalbox.kafka.settings import Settings
from signalbox.worker.exchange import Exchange
from signalbox_state.journal import Position
from signalbox_state.redis_store import Posting, RedisStore

pytestmark = pytest.mark.services
SET = "redis.call('SET', KEYS[1], 1)"
KEYS = {b"ns:shard:0", b"ns:versions", b"ns:prior"}


@pytest.fixture
def nodes(tmp_path):
    """Two Redis servers: their ports, and a client of each."""
    with stack.redis(tmp_path / "old") as old, stack.redis(tmp_path / "new") as new:
        yield [(server.port, Redis("127.0.0.1", server.port)) for server in (old, new)]


def idle_exchange(**settings):
    """One that has saved its only shard, and has nothing new to say."""
    exchange = Exchange(RedisStore(Settings.read(**settings).redis(), "ns"), 1)
    exchange.post(Posting.of(blank_state(Manifest.parse(MANIFEST)), Position(number=1), 0), urgent=False)
    assert turn(exchange)
    return exchange


def turn(exchange):
    asyncio.run(exchange.turn())
    return exchange.is_connected


@pytest.mark.parametrize("key", sorted(KEYS))
def test_an_evicted_key_is_written_again_while_idle(nodes, key):
    (port, redis), _ = nodes
    exchange = idle_exchange(redis_url=f"redis://127.0.0.1:{port}")
    saved = redis.hgetall("ns:shard:0"), redis.hgetall("ns:versions"), redis.get("ns:prior")
    assert redis.delete(key) == 1
    turn(exchange)
    assert (redis.hgetall("ns:shard:0"), redis.hgetall("ns:versions"), redis.get("ns:prior")) == saved


def test_an_idle_worker_leaves_a_demoted_primary_for_the_new_one_at_the_same_address(nodes):
    (old_port, old), (new_port, new) = nodes
    with Relay(old_port) as address:
        exchange = idle_exchange(redis_url=f"redis://127.0.0.1:{address.port}")
        old.replicaof("127.0.0.1", new_port)
        assert not turn(exchange)
        address.target = new_port
        assert turn(exchange)
    assert set(new.keys()) == KEYS


def test_any_other_writer_follows_a_failover_too(nodes):
    (old_port, old), (new_port, new) = nodes
    with Relay(old_port) as address:
        write = Settings.read(redis_url=f"redis://127.0.0.1:{address.port}").redis().register_script(SET)
        write(["before"])
        old.replicaof("127.0.0.1", new_port)
        with pytest.raises(ReadOnlyError):
            write(["meanwhile"])
        address.target = new_port
        write(["after"])
    assert new.keys() == [b"after"]


def test_the_primary_is_found_through_sentinels_after_a_failover(nodes, tmp_path):
    (old_port, old), (new_port, new) = nodes
    old.config_set("repl-diskless-sync-delay", 0)
    new.replicaof("127.0.0.1", old_port)
    eventually(lambda: new.info("replication")["master_link_status"] == "up")
    with stack.sentinel(tmp_path / "sentinel", "Router", old_port) as server:
        sentinel = Redis("127.0.0.1", server.port)
        urls = f"redis://127.0.0.1:{stack.free_port()},redis://127.0.0.1:{server.port}"  # The first is down.
        exchange = idle_exchange(redis_sentinels=urls, redis_sentinel_service="Router")
        eventually(lambda: any(each["master-link-status"] == "ok" for each in sentinel.sentinel_slaves("Router")))
        sentinel.sentinel_failover("Router")
        eventually(lambda: sentinel.sentinel_master("Router")["port"] == new_port)
        old.replicaof("127.0.0.1", new_port)  # The sentinel would do the same, some seconds later.
        new.flushall()
        eventually(lambda: turn(exchange) and set(new.keys()) == KEYS)


def test_a_sentinel_that_is_no_url_is_named():
    with pytest.raises(InvalidInput, match="REDIS_SENTINELS"):
        Settings.read(redis_sentinels="127.0.0.1:26379").redis()
