"""Which shard an event belongs to."""

from collections.abc import Callable
from functools import cache

from signalbox_schemas.events import Event, Signal


def key_of(event: Event) -> str:
    """A signal lives with its request."""
    return (event.request_id or event.id) if isinstance(event, Signal) else event.id


def shard_of(key: str, shards: int) -> int:
    """The partition that Java's default partitioner gives this key."""
    return (_murmur2()(key.encode()) & 0x7FFFFFFF) % shards if shards > 1 else 0


@cache
def _murmur2() -> Callable[[bytes], int]:
    from kafka.partitioner import murmur2  # One shard needs no Kafka client.

    return murmur2  # type: ignore[no-any-return]
