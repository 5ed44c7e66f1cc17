"""Which shard an event belongs to."""

import struct

from signalbox_schemas.events import Event, Signal

_SEED, _FACTOR, _WORD = 0x9747B28C, 0x5BD1E995, 0xFFFFFFFF


def key_of(event: Event) -> str:
    """A signal lives with its request."""
    return (event.request_id or event.id) if isinstance(event, Signal) else event.id


def shard_of(key: str, shards: int) -> int:
    """The partition that Java's default partitioner gives this key."""
    return (_murmur2(key.encode()) & 0x7FFFFFFF) % shards if shards > 1 else 0


def _murmur2(data: bytes) -> int:
    """A worker hashes every request's id, and kafka-python's function takes over twice as long on a UUID."""
    words, rest = divmod(len(data), 4)
    digest = _SEED ^ len(data)
    for word in struct.unpack_from(f"<{words}I", data):
        word = word * _FACTOR & _WORD
        digest = (digest * _FACTOR ^ (word ^ word >> 24) * _FACTOR) & _WORD
    if rest:
        digest = (digest ^ int.from_bytes(data[-rest:], "little")) * _FACTOR & _WORD
    digest = (digest ^ digest >> 13) * _FACTOR & _WORD
    return digest ^ digest >> 15
