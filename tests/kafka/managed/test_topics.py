import pytest
from kafka.admin import ConfigResource, ConfigResourceType

from scripts.harness import Namespace, eventually
from signalbox import Client, Decision, Fallback, InvalidInput, Manifest
from signalbox.demo.providers import MANIFEST
from signalbox.kafka import topics, wire
from signalbox.kafka.errors import Unreachable
from signalbox.placement import shard_of
from signalbox_schemas.codec import decode, encode
from tests.kafka.records import noise, send

pytestmark = pytest.mark.services


def configure(space, name, configs):
    with topics.admin(space.settings) as admin:
        admin.alter_configs([ConfigResource(ConfigResourceType.TOPIC, space.settings.topic(name), configs)])


def test_topics_get_three_copies_and_routing_outlives_a_broker(managed, tmp_path):
    with Namespace(managed.environment(), tmp_path, MANIFEST, shards=None) as space:
        created = space.run("topics", "create", "--reply-lanes", 3)
        names = created.stdout.replace("created", "").split()
        assert len(names) == 8, created.stderr
        with topics.admin(space.settings) as admin:
            described = admin.describe_topics(names)
            configs = admin.describe_configs([ConfigResource(ConfigResourceType.TOPIC, name) for name in names])
        assert {len(partition["replica_nodes"]) for topic in described for partition in topic["partitions"]} == {3}
        assert {config["min.insync.replicas"]["value"] for config in configs["topic"].values()} == {"2"}
        space.start().ready()
        with Client(space.settings) as client:
            managed.brokers[0].stop()
            try:
                assert all(client.route({"id": str(number), "prompt": "x"}, 90).model for number in range(12))
            finally:
                managed.brokers[0].start()
        assert len(space.read("decisions")) == 12


def test_more_copies_than_brokers_is_refused_with_the_brokers_reason(managed, tmp_path):
    space = Namespace(managed.environment(), tmp_path, MANIFEST, shards=None)
    with pytest.raises(InvalidInput, match="only 3 broker"):
        topics.create(space.settings, 1, replication=4)


def test_under_a_limit_of_one_megabyte_nothing_stops_a_shard(managed, tmp_path):
    with Namespace(managed.environment(), tmp_path, MANIFEST, shards=2) as space:
        assert set(topics.limits(space.settings).values()) == {1_000_000}
        configure(space, "dead-letters", {"compression.type": "snappy"})  # It makes noise a little larger.
        large = {"prompt": "word " * 600_000}
        stray, invalid = encode({"id": "stray", **large}), encode({"id": "typo", "regoin": "eu", **large})
        send(space, "requests", stray, invalid, partition=1 - shard_of("stray", 2), compression_type="zstd")
        send(space, "requests", noise(999_900), partition=0)
        # One batch of these makes several megabytes of decisions, of audit records, and of forwards.
        backlog = [encode({"id": str(n), "prompt": "x", "metadata": {"filler": "x" * 2000}}) for n in range(2000)]
        send(space, "requests", *backlog, partition=0, compression_type="zstd", linger_ms=100)
        worker = space.start().ready()
        eventually(lambda: worker.metric("signalbox_decisions_total") == 2000)
        letters = eventually(lambda: len(found := space.read("dead-letters")) == 3 and found)
        by_size = {int(dict(letter.headers)[wire.CUT]): letter for letter in letters}
        for value in stray, invalid, noise(999_900):
            assert by_size[len(value)].value[:950_000] == value[:950_000]
        assert b"too large to forward" in dict(by_size[len(stray)].headers)[wire.REASON]
        answers = {record.key: decode(record.value, Decision) for record in space.read("decisions")}
        assert "too large to forward" in answers[b"stray"].refusal["*"]
        assert worker.metric("signalbox_shard_failures_total") == 0

        with Client(space.settings, fallback=Fallback(Manifest.parse(MANIFEST), ["mini"])) as client:
            too_large = client.submit({"id": "too large", **large})
            assert client.route({"id": "beside it", "prompt": "x"}, 60).seq is not None
            with pytest.raises(Unreachable, match="MessageSizeTooLarge"):
                too_large.result(60)


def test_a_limit_that_is_too_low_is_named_by_a_running_worker_and_by_a_new_one(managed, tmp_path):
    with Namespace(managed.environment(), tmp_path, MANIFEST, shards=1) as space:
        worker = space.start().ready()
        configure(space, "audit", {"max.message.bytes": "200"})
        eventually(lambda: topics.limits(space.settings)["audit"] == 200)
        with Client(space.settings) as client:
            eventually(lambda: client.submit({"id": "r", "prompt": "x"}) and worker.poll() is not None)
        assert (worker.returncode, "raise its max.message.bytes" in worker.log.read_text()) == (2, True)
        with pytest.raises(InvalidInput, match=r"audit needs max\.message\.bytes"):
            topics.check(space.settings)
