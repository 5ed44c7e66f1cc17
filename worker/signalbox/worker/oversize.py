"""Input that is too large to be written again, which would otherwise stop its shard for ever.

A producer may compress an event far below its size, and a topic may have a lower limit than the one it is fed from.
So an event is forwarded only if it fits, and a dead letter is cut to fit.
"""

from collections.abc import Iterable, Mapping
from typing import Any

from signalbox.kafka import topics, wire
from signalbox.kafka.settings import Settings, Topic
from signalbox.kafka.sizes import MIN_MESSAGE_BYTES, room
from signalbox.worker.threads import in_thread

Limits = Mapping[Topic, int]
"""The `max.message.bytes` of the topics that take copies of input."""

_LOWEST: Limits = {"requests": MIN_MESSAGE_BYTES, "signals": MIN_MESSAGE_BYTES, "dead-letters": MIN_MESSAGE_BYTES}
_ALWAYS_FITS_BYTES = room(MIN_MESSAGE_BYTES) - 2**14  # It leaves room for a key and for the headers that are kept.
_CUT_HEADER_BYTES = 64


async def limits_for(records: Iterable[Any], settings: Settings) -> Limits:
    """The broker is asked only if a record might not fit under the lowest limit that a worker accepts."""
    if any(record.serialized_value_size > _ALWAYS_FITS_BYTES for record in records):
        return await in_thread(topics.limits, settings)
    return _LOWEST


def fits(message: wire.Message, limit: int) -> bool:
    return _size(message) <= room(limit)


def cut(letter: wire.Message, limit: int) -> wire.Message:
    if fits(letter, limit):
        return letter
    key, value, headers, timestamp = letter
    excess = _size(letter) + _CUT_HEADER_BYTES - room(limit)
    return key, value[:-excess], [*headers, (wire.CUT, str(len(value)).encode())], timestamp


def _size(message: wire.Message) -> int:
    key, value, headers, _ = message
    return len(key or b"") + len(value) + sum(len(name) + len(data) for name, data in headers)
