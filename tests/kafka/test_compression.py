import json
from typing import get_args

import pytest
from kafka.admin import ConfigResource, ConfigResourceType

from scripts.harness import eventually
from signalbox import Client
from signalbox.kafka import control, stored, topics
from signalbox.kafka.settings import Topic
from signalbox_schemas.manifest import Manifest
from tests.kafka.records import noise, send


@pytest.mark.parametrize("codec", ["gzip", "snappy", "lz4", "zstd"])
def test_everything_works_on_topics_that_the_broker_compresses(namespace, cli, monkeypatch, codec):
    space = namespace(shards=1, lanes=1)
    with topics.admin(space.settings) as admin:
        names = map(space.settings.topic, get_args(Topic))
        admin.alter_configs([ConfigResource(ConfigResourceType.TOPIC, n, {"compression.type": codec}) for n in names])
    for name, value in space.environment.items():
        monkeypatch.setenv(name, value)
    control.publish(space.settings, Manifest.load(space.manifest), None)
    send(space, "requests", noise(2_000_000))
    worker = space.start().ready()
    with Client(space.settings) as client:
        first = client.route({"id": "r", "prompt": "word " * 300_000}, 60)
        client.observe({"id": "s", "request_id": "r", "model": first.model, "quality": 1.0})
        eventually(lambda: worker.metric("signalbox_feedback_total") == 1)
        worker.terminate()
        assert worker.wait(30) == 0
        space.start().ready()  # It reads the journal.
        again = client.route({"id": "r", "prompt": "x"}, 60)
    assert (again.repeat, again.model) == (True, first.model)
    assert [letter.value for letter in space.read("dead-letters")] == [noise(2_000_000)]
    assert len(stored.export(space.settings).states()) == 1
    assert "1 certificate" in cli("audit", "verify", "--kafka")[1]
    replayed = cli("replay", "--kafka", "--manifest", space.manifest, "--audit", "log", "--json")[1]
    assert json.loads(replayed)["counts"]["matched"] == 1
