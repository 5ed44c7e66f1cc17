"""Streams as they come in production: behind a backlog, skewed onto one shard, and with events that should not be."""

import json
import time
from collections import Counter

import msgpack
import pytest

from scripts.harness import eventually
from signalbox import Client, Decision, audit
from signalbox.placement import shard_of
from signalbox_schemas.codec import decode, encode
from signalbox_schemas.records import Observation
from tests.worker.sending import decisions, matched, send
from tests.worlds import manifest_of

AS_JSON = [("content-type", b"application/json")]


def keyed(key, **fields):
    return {"key": key.encode(), "value": encode(fields)}


@pytest.mark.parametrize("is_keyed", [True, False])
def test_with_both_topics_loaded_in_advance_every_signal_meets_its_request(namespace, is_keyed):
    space, count = namespace(manifest_of().text, shards=2), 30_000 if is_keyed else 6000
    requests = [keyed(str(i), id=str(i), prompt="word " * 200) for i in range(count)]
    signals = [keyed(str(i), id=str(i), request_id=str(i), model="a", quality=1.0) for i in range(count)]
    signals.insert(5, keyed("never", id="stray", request_id="never", model="a"))
    for name, messages in ("signals", signals), ("requests", requests):
        send(space, name, messages if is_keyed else [{"value": message["value"]} for message in messages], linger_ms=20)
    space.start()
    matched(space, count)
    if is_keyed:
        fates = Counter(record.fate for record in audit.read_kafka(space.settings) if isinstance(record, Observation))
        assert fates == {"matched": count, "unmatched": 1}
    assert json.loads(space.run("audit", "report", "--kafka", "--json").stdout)["feedback"]["matched"] == count


def test_no_event_stops_its_shard_and_each_that_has_an_id_is_answered(namespace):
    space = namespace(shards=1)
    as_json = {
        "huge": b'{"id": "huge", "prompt": "x", "metadata": {"n": 18446744073709551616}}',
        "surrogate": b'{"id": "surrogate", "prompt": "\\ud800"}',
        "nan": b'{"prompt": "x", "lambda": NaN, "id": "nan"}',
    }
    odd_key = {"id": "key", "messages": [{"role": "user", "content": [{True: 1}]}]}
    packed = [msgpack.packb(odd_key), msgpack.packb({1: 2, "id": "number"}), encode({"id": "good", "prompt": "x"})]
    send(space, "requests", [{"value": value, "headers": AS_JSON} for value in as_json.values()])
    send(space, "requests", [{"value": value} for value in packed])
    deep = b'{"id": "deep", "messages": ' + b"[" * 5000 + b"]" * 5000 + b"}"
    unread = [{"key": key, "value": deep, "headers": AS_JSON} for key in (b"messages", b"deep")]
    send(space, "requests", [*unread, {"key": b"cut", "value": encode({"id": "cut", "prompt": "Hello"})[:-2]}])
    worker = space.start()
    answers = {id: decode(record.value, Decision) for id, record in decisions(space, 8).items()}
    assert all(answers[id].refusal["*"].startswith("invalid") for id in [*as_json, "number", "deep", "cut"])
    assert "messages" not in answers
    assert (answers["good"].model is not None, worker.metric("signalbox_shard_failures_total")) == (True, 0)


def test_a_sick_worker_fails_its_health_check_and_sets_no_good_request_aside(namespace):
    space = namespace(shards=1)
    send(space, "requests", [keyed("r", id="r", prompt="x")])
    sick = space.start(module="scripts.faults.victim", MUTANT="sick")
    eventually(lambda: sick.get("/healthz")[0] == 503, what="a failed health check")
    sick.terminate()
    sick.wait()
    space.start()
    assert (decode(decisions(space, 1)["r"].value, Decision).model is not None, space.read("dead-letters")) == (
        True,
        [],
    )


def test_a_burst_on_one_shard_uses_nearly_all_of_the_cap_and_can_be_reproduced(namespace):
    space = namespace(manifest_of(["a"], budget={"cap_usd": 1.0, "period_s": 1e9}).text, shards=4)
    workers = [space.start(), space.start()]
    eventually(lambda: all(len(worker.ready().events("assigned")[-1]["shards"]) == 2 for worker in workers))
    ids = [id for id in map(str, range(2000)) if shard_of(id, 4) == 0][:300]
    send(space, "requests", [keyed(id, id=id, prompt="x", input_tokens=5000, max_tokens=0) for id in ids], linger_ms=50)
    served = sum(decode(record.value, Decision).model is not None for record in decisions(space, 300).values())
    assert 0.9 <= 0.005 * served <= 1.0
    assert space.run("audit", "reproduce", "--kafka").stdout == "300 decisions reproduced; 0 differ.\n"


def test_a_tenant_whose_share_of_its_cap_is_less_than_a_request_is_served_until_the_cap_is_spent(namespace):
    space = namespace(manifest_of(["a"], tenants={"*": {"cap_usd": 0.016}}, budget={"period_s": 1e9}).text, shards=4)
    space.start().ready()
    with Client(space.settings) as client:
        request = {"prompt": "x", "input_tokens": 5000, "max_tokens": 0, "tenant": "acme"}
        assert [client.route(request | {"id": str(i)}, 30).model for i in range(5)] == ["a", "a", "a", None, None]
    assert space.run("audit", "reproduce", "--kafka").stdout == "5 decisions reproduced; 0 differ.\n"


def test_a_tenants_wait_reaches_every_shard_and_an_operator_lifts_it(namespace):
    space = namespace(manifest_of(["a"]).text)
    worker = space.start().ready()

    def served(name, tenant):
        return {client.route({"id": f"{name}{i}", "prompt": "x", "tenant": tenant}, 30).model for i in range(12)}

    with Client(space.settings) as client:
        signal = {"id": "s", "model": "a", "status": "rate_limited", "retry_after_s": 9999, "tenant": "acme"}
        client.observe(signal | {"input_tokens": 1_000_000})
        eventually(lambda: served(time.time(), "acme") == {None})
        assert served("other", "other") == {"a"}
        assert space.run("lift", "nonesuch").returncode == 2
        assert space.run("lift", "a").returncode == 0
        eventually(lambda: served(time.time(), "acme") == {"a"})
    assert 'signalbox_tenant_spend_usd_total{tenant="acme"} 1.0' in worker.get("/metrics")[1]
