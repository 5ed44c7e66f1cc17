"""Sending raw messages to a namespace, and waiting for what comes of them."""

import json
from contextlib import closing

from scripts.harness import eventually
from signalbox import Decision
from signalbox.kafka import writing
from signalbox_schemas.codec import decode


def send(space, name, messages, **options):
    with closing(writing.producer(space.settings, **options)) as producer:
        for future in [producer.send(space.settings.topic(name), **message) for message in messages]:
            future.get(30)


def decisions(space, count):
    records = eventually(lambda: len(found := space.read("decisions")) >= count and found, what=f"{count} decisions")
    return {decode(record.value, Decision).request_id: record for record in records}


def shown(space):
    return json.loads(space.run("state", "show", "--json").stdout or '{"shards": []}')


def matched(space, count):
    eventually(
        lambda: sum(shard["counts"].get("matched", 0) for shard in shown(space)["shards"]) == count,
        what="matched signals",
    )
