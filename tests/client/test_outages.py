"""The client when Kafka is down, silent or slow, and when its process forks or exits."""

import asyncio
import gc
import subprocess
import sys
import time
import tracemalloc

import pytest

from scripts import stack
from scripts.harness import eventually
from scripts.relay import Relay
from signalbox import Client, Fallback, InvalidInput, Request, RouteTimeout, Signal
from signalbox.client import traffic
from signalbox.kafka.errors import Unreachable
from signalbox.kafka.settings import Settings
from signalbox_schemas.codec import decode
from signalbox_schemas.events import NO_MODEL
from tests.worlds import manifest_of

FALLBACK = Fallback(manifest_of({"spare": {}}), ["spare"])


def nowhere():
    return Settings.read(kafka_bootstrap_servers=f"127.0.0.1:{stack.free_port()}")


def cost(number):
    return {"id": f"s{number}", "request_id": f"r{number}", "model": "mini", "cost_usd": 0.01}


def signals(space):
    return [decode(record.value, Signal) for record in space.read("signals")]


def test_with_kafka_down_a_client_can_be_built_and_its_fallback_answers():
    with Client(nowhere(), fallback=FALLBACK) as client:
        assert client.route({"id": "r", "prompt": "x"}, 0.01).model == "spare"
        with pytest.raises(RouteTimeout, match=r"Kafka at 127\.0\.0\.1"):
            client.route({"id": "q", "prompt": "x", "max_cost_usd": 1.0}, 0.01)
    assert (client.is_connected, client.dropped_signals) == (False, 2)  # the two notices


def test_no_call_waits_for_a_broker_that_says_nothing():
    async def call(client):
        client.observe(cost(0))
        return await client.aroute({"id": "r", "prompt": "x"}, 0.01), client.route({"id": "q", "prompt": "x"}, 0.01)

    with Relay() as silent:
        client = Client(
            Settings.read(kafka_bootstrap_servers=f"127.0.0.1:{silent.port}"), fallback=FALLBACK, connect_s=0
        )
        assert all(decision.is_fallback for decision in asyncio.run(call(client)))
        assert not client._traffic.link.has_tried.is_set()  # All returned before the first attempt to connect did.
        with pytest.raises(Unreachable, match="1 signals were dropped"):
            client.close(0)


def test_memory_is_bounded_while_the_broker_is_away_and_each_dropped_signal_is_counted(monkeypatch, caplog):
    monkeypatch.setattr(traffic, "MAX_UNSENT_BYTES", 2**19)
    client = Client(nowhere(), fallback=FALLBACK)
    tracemalloc.start()
    for number in range(3000):
        client.route({"id": f"r{number}", "prompt": "x", "metadata": {"filler": "x" * 10_000}}, 0)
        client.observe(cost(number))
    gc.collect()
    held, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert held < 2 * traffic.MAX_UNSENT_BYTES
    assert 4000 < client.dropped_signals < 6000
    assert 0 < caplog.text.count("signals have been dropped") < 20
    futures = [client.submit({"id": f"q{number}", "prompt": "x" * 10_000}) for number in range(100)]
    assert "already wait for Kafka" in str(futures[-1].exception(0))
    with pytest.raises(Unreachable, match="3000 signals were dropped"):
        client.close(0)
    assert client.dropped_signals == 6000


def test_missing_topics_are_an_error_and_not_an_endless_fallback(namespace):
    with pytest.raises(InvalidInput, match="signalbox topics create"):
        Client(namespace(shards=None).settings, fallback=FALLBACK, connect_s=60)


def test_signals_outlive_an_outage_and_requests_that_fell_back_do_not(namespace, services):
    space = namespace(shards=1)
    early = Client(space.settings, fallback=FALLBACK, connect_s=60)
    services.kafka.stop()
    try:
        eventually(lambda: not early.is_connected)
        late = Client(space.settings, fallback=FALLBACK)
        for number, client in enumerate([early, late]):
            assert client.route({"id": f"r{number}", "prompt": "x"}, 0.01).is_fallback
            client.observe(cost(number))
        with pytest.raises(Unreachable, match="keeps trying"):
            early.flush(0.01)
        sent_by_ms = 1000 * time.time()
    finally:
        services.kafka.start()
    with early, late:
        space.start().ready()
        assert not any(client.route({"id": str(id(client)), "prompt": "x"}, 60).is_fallback for client in (early, late))
    assert sorted((s.request_id, s.notice or "cost") for s in signals(space)) == [
        (request_id, kind) for request_id in ("r0", "r1") for kind in ("cost", "fallback")
    ]
    assert all(record.timestamp <= sent_by_ms for record in space.read("signals"))
    assert not {"r0", "r1"} & {decode(record.value, Request).id for record in space.read("requests")}


def test_a_signal_that_a_frozen_broker_never_acknowledged_is_sent_again(namespace, services):
    space = namespace(shards=1)
    with Client(space.settings, connect_s=60) as client:
        with services.kafka.frozen():
            client.observe(cost(0))
            eventually(lambda: not client.is_connected)
        client.flush(60)
    assert ({signal.id for signal in signals(space)}, client.dropped_signals) == ({"s0"}, 0)


def test_a_timeout_or_a_cancelled_call_tells_the_log_what_ran(namespace):
    space, long_id = namespace(shards=1), "r" * 256

    async def leave(client):
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(client.aroute({"id": "left", "prompt": "x"}, 60), 0.01)

    with Client(space.settings, fallback=FALLBACK, connect_s=60) as client:
        for _ in range(2):
            client.route({"id": long_id, "prompt": "x", "tenant": "acme"}, 0.01)
        with pytest.raises(RouteTimeout):
            client.route({"id": "unserved", "prompt": "x", "max_cost_usd": 1.0}, 0.01)
        asyncio.run(leave(client))
    notices = signals(space)
    assert [(n.request_id, n.model, n.tenant, n.notice) for n in notices] == [
        *[(long_id, "spare", "acme", "fallback")] * 2,
        ("unserved", NO_MODEL, None, "fallback"),
        ("left", NO_MODEL, None, "fallback"),
    ]
    assert (notices[0].id == notices[1].id, len({notice.id for notice in notices})) == (True, 3)


def test_the_audit_log_shows_the_model_that_ran_in_place_of_a_late_decision(namespace):
    space = namespace(manifest_of({"cheap": {}, "spare": {"output_usd_per_mtok": 50.0}}).text, shards=1)
    with Client(space.settings, fallback=FALLBACK, connect_s=60) as client:
        request = {"id": "r", "prompt": "x"}
        late = client.submit(request)
        client.flush()  # The request is now in Kafka, where no worker is reading yet.
        assert client.route(request, 0.01).model == "spare"
        client.flush()
        worker = space.start().ready()
        assert not late.result(60).is_fallback
    eventually(lambda: worker.metric("signalbox_feedback_total") == 1)
    explained = space.run("audit", "explain", "r", "--kafka").stdout
    assert any("got no decision" in line and "spare" in line for line in explained.splitlines()), explained


FORKING = """
import gc, os, sys
from signalbox import Client

def use(name):
    model = client.route({"id": name, "prompt": "x"}, 60).model
    client.observe({"id": name, "request_id": name, "model": model, "status": "ok"})

client = Client.from_env()  # It is never closed: each process delivers its signals as it exits.
for name in "first", "second":
    if not (child := os.fork()):
        gc.collect()
        use(name)
        sys.exit()
    use(f"beside the {name}")
    assert os.waitpid(child, 0)[1] == 0
use("after")
"""


def test_a_forked_child_routes_and_leaves_its_parent_unharmed(namespace):
    space = namespace(shards=1)
    space.start().ready()
    command = [sys.executable, "-W", "ignore::DeprecationWarning", "-c", FORKING]
    result = subprocess.run(command, env=space.environment, capture_output=True, text=True, timeout=200, check=False)
    assert (result.returncode, result.stderr) == (0, "")
    assert sorted(s.id for s in signals(space)) == ["after", "beside the first", "beside the second", "first", "second"]
