"""How large messages and batches may be. A topic's `max.message.bytes` bounds a whole batch."""

from signalbox_schemas.limits import MAX_EVENT_BYTES

MESSAGE_BYTES = MAX_EVENT_BYTES + 2 * 2**20
"""The limit that topics are given where the service allows it. It is over the limit on an event, so that one which is
too large reaches the dead letters with a reason."""
MIN_MESSAGE_BYTES = 800 * 2**10
"""The lowest limit that a worker accepts. It is below the 1 MB of managed services, and above a journal frame."""
BATCH_BYTES = 768 * 2**10
"""The most that goes in a batch of several messages, so that every topic takes it."""


def room(limit: int) -> int:
    """The bytes of key, value and headers that fit under a topic's limit.

    A broker that compresses measures the batch afterwards, and what cannot be compressed grows a little.

    >>> room(MIN_MESSAGE_BYTES) > BATCH_BYTES
    True
    """
    return limit - limit // 128 - 1024
