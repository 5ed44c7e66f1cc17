"""During a rolling upgrade, workers of version 1 must be able to read what today's client sends."""

import msgspec

from signalbox import Client
from signalbox.audit.v1.records import Signal


def test_a_signal_carries_no_field_that_an_old_worker_would_refuse(namespace):
    space = namespace(shards=1)
    with Client(space.settings) as client:
        client.observe({"id": "s", "request_id": "r", "model": "mini", "quality": 0.0})
    [message] = space.read("signals")
    assert msgspec.msgpack.decode(message.value, type=Signal).quality == 0
