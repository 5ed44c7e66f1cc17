"""What version 1 stored. `scripts/samples` made most of it, and `facts.json` is what that release said of it."""

import json
import lzma
from collections import Counter
from contextlib import closing
from functools import partial
from pathlib import Path

import msgpack
from kafka import KafkaProducer

from signalbox_state.journal import BARRIER

V1 = Path(__file__).parent / "v1"
FACTS = json.loads((V1 / "facts.json").read_text())


def unpacked(name, folder):
    (folder / name).write_bytes(lzma.decompress((V1 / f"{name}.xz").read_bytes()))
    return folder / name


def restore_namespace(settings, topics=("requests", "signals", "journal", "control", "audit")):
    """Fill an unused namespace of two shards with what a version 1 worker left when it was killed."""
    dump = msgpack.unpackb(lzma.decompress((V1 / "namespace.xz").read_bytes()))
    for name, value in dump["redis"].items():
        key = f"{settings.namespace}:{name}"
        if isinstance(value, dict):
            settings.redis().hset(key, mapping=value)
        else:
            settings.redis().set(key, value)
    with closing(KafkaProducer(**settings.kafka)) as producer:
        for name in topics:
            send, ends = partial(producer.send, settings.topic(name)), Counter()
            for partition, offset, key, value in dump["topics"][name]:
                # The state points into these two by offset. Barriers, which readers skip, stand in for commit markers.
                for _ in range(ends[partition], offset) if name in ("journal", "control") else ():
                    send(b"", BARRIER, partition=partition)
                send(value, key, partition=partition)
                ends[partition] = offset + 1
