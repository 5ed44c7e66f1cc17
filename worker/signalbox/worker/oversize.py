"""Input that is too large to be written again, which would otherwise stop its shard for ever.

A producer may compress an event far below its size, and a topic may have a lower limit than the one it is fed from.
So a dead letter is cut to fit, and an event that cannot be forwarded becomes a dead letter.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from signalbox.kafka import wire
from signalbox.kafka.settings import Settings, Topic
from signalbox.kafka.sizes import MIN_MESSAGE_BYTES, room
from signalbox.worker.batch import Message

Messages = Mapping[tuple[Topic, int], Sequence[Message]]

_COPIES_OF_INPUT = ("requests", "signals", "dead-letters")
_CUT_HEADER_BYTES = 64


def may_not_fit(messages: Messages) -> bool:
    """If not, there is no need to ask the broker for its limits."""
    return any(
        _size(message) + _CUT_HEADER_BYTES > room(MIN_MESSAGE_BYTES)
        for (name, _), some in messages.items()
        if name in _COPIES_OF_INPUT
        for message in some
    )


def fitted(messages: Messages, limits: Mapping[Topic, int], settings: Settings, shard: int) -> Messages:
    kept = defaultdict[tuple[Topic, int], list[Message]](list)
    for (name, partition), some in messages.items():
        for message in some:
            if name in ("requests", "signals") and _size(message) > room(limits[name]):
                kept["dead-letters", shard].append(_as_dead_letter(message, settings.topic(name)))
            else:
                kept[name, partition].append(message)
    letters = kept["dead-letters", shard]
    letters[:] = [_cut(letter, room(limits["dead-letters"])) for letter in letters]
    return kept


def _as_dead_letter(forward: Message, topic: str) -> Message:
    key, value, headers, _ = forward
    named = dict(headers)
    named[wire.ORIGIN] = f"{topic}:".encode() + named.pop(wire.FORWARDED)
    named[wire.REASON] = b"it came to the wrong partition, and is too large to forward: key it by its request's id"
    return key, value, list(named.items()), None


def _cut(letter: Message, room_bytes: int) -> Message:
    key, value, headers, timestamp = letter
    if (excess := _size(letter) + _CUT_HEADER_BYTES - room_bytes) <= 0:
        return letter
    named = dict(headers)
    named.setdefault(wire.CUT, str(len(value)).encode())
    return key, value[:-excess], list(named.items()), timestamp


def _size(message: Message) -> int:
    key, value, headers, _ = message
    return len(key or b"") + len(value) + sum(len(name) + len(data) for name, data in headers)
