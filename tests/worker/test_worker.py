import json
import signal
import time
from functools import partial

from kafka import TopicPartition
from kafka.admin import ConfigResource, ConfigResourceType

from scripts.harness import eventually
from signalbox import Certificate, Client, Decision, Router, audit
from signalbox.demo.providers import MANIFEST, simulate
from signalbox.kafka import topics
from signalbox.placement import shard_of
from signalbox_schemas.codec import decode, encode
from signalbox_schemas.records import Observation
from tests.worker.sending import decisions, matched, send, shown

WORLD = simulate(600)


def traffic(space, requests):
    with Client(space.settings) as client:
        answers = [future.result(60) for future in [client.submit(WORLD.request(i)) for i in requests]]
        for decision in answers:
            client.observe(WORLD.signal(int(decision.request_id), decision.model))
    return answers


def test_from_the_earliest_offset_to_redis_metrics_and_a_clean_exit(namespace):
    space = namespace(shards=1)
    send(space, "requests", [{"value": encode({"id": "early", "prompt": "a secret prompt"})}])
    worker = space.start().ready()
    traffic(space, range(600))
    matched(space, 600)
    shard = shown(space)["shards"][0]
    assert (shard["metric"]["steps"] >= 2, 0.1 <= shard["trust_region"]["radius"] <= 1) == (True, True)
    assert (worker.get("/healthz")[0], worker.get("/other")[0]) == (200, 404)
    assert (
        worker.metric("signalbox_decisions_total"),
        worker.metric("signalbox_feedback_total"),
        worker.metric("signalbox_lag"),
    ) == (601, 600, 0)
    assert worker.metric("signalbox_pooled_rsi") > 0
    worker.terminate()
    assert worker.wait(20) == 0
    assert "601 certificates verify" in space.run("audit", "verify", "--kafka").stdout
    assert len(space.run("audit", "tail", "--kafka", "-n", 4).stdout.splitlines()) == 4
    assert all(json.loads(line) for line in worker.log.read_text().splitlines())
    kept = [record.value for name in ("audit", "journal", "decisions") for record in space.read(name)]
    assert b"secret" not in b"".join(kept) + worker.log.read_bytes()
    with topics.admin(space.settings) as admin:
        committed = admin.list_group_offsets(space.settings.namespace)[space.settings.namespace]
    assert committed[TopicPartition(space.settings.topic("requests"), 0)].offset == 601


def test_poison_is_set_aside_its_caller_is_told_and_the_stream_goes_on(namespace):
    space, trace = namespace(), ("traceparent", b"00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01")
    as_json = [("Content-Type", b"application/json; charset=utf-8"), trace, ("signalbox-reply-lane", b"../other.topic")]
    bad = [
        b"\xc1",
        encode({"id": "typo", "prompt": "x", "regoin": "eu"}),
        encode({"id": "huge", "prompt": "x" * 9_000_000}),
    ]
    bad.append(encode({"id": "future", "prompt": "x", "ts": time.time() + 1e6}))
    send(space, "requests", [{"value": value, "partition": 0} for value in bad] + [{"key": b"tombstone"}])
    send(space, "requests", [{"value": encode({"id": "bomb", "prompt": "x" * 10_400_000})}], compression_type="gzip")
    send(
        space,
        "requests",
        [{"value": b'{"id": "good", "prompt": "x", "metadata": {"a": 1}}', "headers": as_json}],
        compression_type="gzip",
    )
    send(space, "requests", [{"value": encode({"id": "big", "prompt": "word " * 200_000})}])
    send(space, "signals", [{"value": encode({"id": "s", "model": "unknown"})}])
    space.start()
    records = decisions(space, 6)
    answers = {id: decode(record.value, Decision) for id, record in records.items()}
    assert {id for id, decision in answers.items() if decision.model} == {"good", "big"}
    assert ("regoin" in answers["typo"].refusal["*"], answers["good"].metadata, records["good"].headers) == (
        True,
        {"a": 1},
        [trace],
    )
    letters = eventually(lambda: len(found := space.read("dead-letters")) == 7 and found)
    by_origin = {dict(letter.headers)["signalbox-origin"].decode(): letter for letter in letters}
    assert [by_origin[f"{space.settings.topic('requests')}:0:{offset}"].value for offset in range(4)] == bad
    assert all(dict(letter.headers)["signalbox-reason"] for letter in letters)
    assert space.read("replies") == []


def test_strays_reach_their_request_and_an_outage_steers_another_workers_shards(namespace):
    space = namespace()
    workers = [space.start(), space.start()]
    eventually(lambda: all(0 < len(w.ready().events("assigned")[-1]["shards"]) < 3 for w in workers))
    ids = [f"r{i}" for i in range(30)]
    send(
        space,
        "requests",
        [{"value": encode({"id": id, "prompt": "x"}), "partition": (shard_of(id, 3) + 1) % 3} for id in ids],
    )
    assert {id: record.partition for id, record in decisions(space, 30).items()} == {id: shard_of(id, 3) for id in ids}
    send(
        space,
        "signals",
        [{"value": encode({"id": id, "request_id": id, "model": "mini", "quality": 1.0})} for id in ids],
    )
    matched(space, 30)
    with Client(space.settings) as client:
        client.observe({"id": "down", "model": "mini", "status": "rate_limited", "retry_after_s": 600})
        client.flush()
        time.sleep(2)
        after = [client.route({"id": f"after{i}", "prompt": "x"}, 30) for i in range(30)]
    assert {decision.shard for decision in after} == {0, 1, 2}
    assert not any("mini" in (decision.model, *decision.fallbacks) for decision in after)


def test_publish_changes_all_shards_and_the_run_can_be_reproduced_and_backtested(namespace, tmp_path):
    space = namespace()
    worker = space.start().ready()
    traffic(space, range(200))
    changed, state = tmp_path / "changed.toml", tmp_path / "refit"
    changed.write_text(MANIFEST.replace("mini =", "newcomer ="))
    Router.from_manifest(changed).fit(simulate(400, seed=1).history()).save(state)
    (tmp_path / "bad.toml").write_text("models = {}")
    assert space.run("publish", "--manifest", tmp_path / "bad.toml").returncode == 2
    send(space, "control", [{"key": b"first", "value": b"not a manifest"}])
    assert "active on all 3 shards" in space.run("publish", "--manifest", changed, "--state", state).stdout
    assert all(
        {d.model, *d.fallbacks} == {"coder", "frontier", "newcomer", "polyglot"} for d in traffic_without_signals(space)
    )
    worker.kill()
    assert space.start().ready().events("differs from what is active")
    assert space.run("audit", "reproduce", "--kafka").stdout == "230 decisions reproduced; 0 differ.\n"

    before = len(space.read("audit"))
    backtest = "replay", "--kafka", "--manifest", space.manifest, "--audit", tmp_path / "log", "--json"
    assert json.loads(space.run(*backtest, "--from-time", "2020-01-01").stdout)["counts"] == {
        "matched": 200,
        "requests": 230,
    }
    assert json.loads(space.run(*backtest, "--from-offset", 5, "--to-offset", 10).stdout)["counts"]["requests"] == 15
    assert json.loads(space.run(*backtest, "--to-time", 1000).stdout)["counts"] == {}
    assert len(space.read("audit")) == before


def traffic_without_signals(space):
    with Client(space.settings) as client:
        return [client.route(WORLD.request(i), 30) for i in range(200, 230)]


def test_state_is_exported_beside_a_worker_and_imported_on_more_shards(namespace, tmp_path):
    old, new = namespace(shards=2), namespace(shards=4)
    old.start().ready()
    first = traffic(old, range(100))
    matched(old, 100)
    assert old.run("state", "export", tmp_path / "state").returncode == 0
    assert "already has state" in old.run("state", "import", tmp_path / "state").stderr
    assert new.run("state", "import", tmp_path / "state").returncode == 0
    new.start().ready()
    with Client(new.settings) as client:
        again = client.route(WORLD.request(7), 30)
        client.observe({"id": "second opinion", "request_id": "7", "model": again.model, "quality": 1.0})
    matched(new, 101)
    assert (again.repeat, again.model) == (True, first[7].model)
    assert (
        shown(new)["pools"] == shown(old)["pools"] == json.loads(new.run("audit", "pool", "--kafka", "--json").stdout)
    )


def test_lost_state_is_refused_and_can_be_rescued_from_redis(namespace, tmp_path):
    space = namespace(shards=1)
    worker = space.start().ready()
    traffic(space, range(50))
    matched(space, 50)
    worker.terminate()
    worker.wait()
    topics.trim(space.settings, "journal", 0, -1)
    assert space.run("state", "export", tmp_path / "rescued").returncode == 0
    assert sum(total.count for total in Router.load(tmp_path / "rescued").pools()) == 50
    for _ in "with Redis", "without":
        worker = space.start()
        assert (worker.wait(60), "will not start blank" in worker.log.read_text()) == (2, True)
        space.settings.redis().delete(f"{space.settings.namespace}:shard:0")


def test_input_that_retention_deleted_is_reported_and_the_rest_is_routed(namespace):
    space = namespace(shards=1)
    worker = space.start().ready()
    traffic(space, range(5))
    worker.terminate()
    worker.wait()
    send(space, "requests", [{"value": encode(WORLD.request(i))} for i in range(5, 25)])
    topics.trim(space.settings, "requests", 0, 15)
    worker = space.start()
    assert set(decisions(space, 15)) == set(map(str, [*range(5), *range(15, 25)]))
    assert worker.metric("signalbox_lost_inputs_total") == 10


def grow(space, names):
    with topics.admin(space.settings) as admin:
        admin.create_partitions({space.settings.topic(name): 4 for name in names})
    eventually(lambda: all(topics.partitions(space.settings)[name] == 4 for name in names))


def test_unfit_topics_are_refused(namespace):
    def refusal(space):
        result = space.run("worker", "--manifest", space.manifest)
        assert result.returncode == 2
        return result.stderr.splitlines()[-1]

    assert "signalbox topics create" in refusal(namespace(shards=None))
    space = namespace()
    worker = space.start().ready()
    worker.terminate()
    worker.wait()
    assert "has 3 partitions, not 5" in space.run("topics", "create", "--partitions", 5).stderr
    grow(space, ["signals"])
    assert "partition counts must be equal" in refusal(space)
    grow(space, [name for name in topics.SHARDED if name != "signals"])
    assert "state export" in refusal(space)
    with topics.admin(space.settings) as admin:
        admin.alter_configs(
            [ConfigResource(ConfigResourceType.TOPIC, space.settings.topic("journal"), {"retention.ms": "1000000"})]
        )
    eventually(lambda: "retention.ms=1000000" in refusal(space))


def test_a_worker_started_before_kafka_and_redis_waits_for_them(namespace, services):
    space = namespace()
    services.kafka.stop()
    services.redis.stop()
    try:
        worker = space.start()
        eventually(lambda: worker.events("waiting for Kafka"))
        assert (worker.get("/healthz")[0], worker.get("/readyz")[0]) == (200, 503)
    finally:
        services.kafka.start()
        services.redis.start()
    worker.ready()
    traffic(space, range(10))
    matched(space, 10)


def test_kafka_going_away_at_any_step_of_the_start_is_waited_out_until_sigterm(namespace, services):
    def frozen_at(step):
        worker = namespace(shards=1).start(module="scripts.faults.victim", ARMED=f"freeze-{step}")
        worker.wait_until_frozen()
        return worker

    steps = "connecting", "bootstrapping", "recovering"
    staying, leaving = [frozen_at(step) for step in steps], [frozen_at(step) for step in steps]
    services.kafka.stop()
    try:
        for worker in staying + leaving:
            worker.send_signal(signal.SIGCONT)
        for worker in staying[:2] + leaving[:2]:
            eventually(partial(worker.events, "waiting for Kafka"))
        for worker in leaving:
            worker.terminate()
        assert [worker.wait(30) for worker in leaving] == [0, 0, 0]
    finally:
        services.kafka.start()
    for worker in staying:
        worker.ready()


def test_the_demo_runs_through_a_real_worker(namespace, tmp_path):
    result = namespace(shards=None).run("demo", "--kafka", "--out", tmp_path / "demo")
    kinds = [type(record) for record in audit.read(tmp_path / "demo/audit.jsonl")]
    assert (result.returncode, kinds.count(Certificate), kinds.count(Observation)) == (0, 6000, 6000)
