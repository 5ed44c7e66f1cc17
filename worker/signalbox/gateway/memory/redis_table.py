"""The table in Redis, for replicas that share it. Each bucket is one string."""

import tempfile
from collections.abc import Sequence
from contextlib import suppress

from redis import Redis

from signalbox.gateway.errors import Unavailable
from signalbox.gateway.memory.table import BUCKET_BYTES, ENTRY_BYTES, FileTable, bucket_of, value_in
from signalbox.gateway.redis_calls import RedisCalls

IDLE_BUCKET_S = 30 * 86400
"""OpenAI stores a response for 30 days."""

_PUT = f"""
for place, key in ipairs(KEYS) do
    local kept = redis.call('GETRANGE', key, 0, {BUCKET_BYTES - ENTRY_BYTES - 1})
    if kept:sub(1, {ENTRY_BYTES}) ~= ARGV[place] then
        redis.call('SET', key, ARGV[place] .. kept, 'EX', {IDLE_BUCKET_S})
    end
end
"""


class RedisTable:
    """A replica also keeps its own entries, which serve while Redis is down or if it has lost them."""

    def __init__(self, redis: Redis, namespace: str) -> None:
        self._redis, self._prefix = redis, f"{namespace}:makers:"
        self._put = redis.register_script(_PUT)
        self._own = FileTable(tempfile.TemporaryFile())  # noqa: SIM115
        self._calls = RedisCalls(redis, warning="Redis is down, so this replica knows only its own answers")

    async def put(self, entries: Sequence[bytes]) -> None:
        await self._own.put(entries)
        with suppress(Unavailable):
            await self._calls.ask(self._put, self._buckets(entries), entries)

    async def get(self, keys: Sequence[bytes]) -> list[bytes | None]:
        own = await self._own.get(keys)
        try:
            buckets = await self._calls.ask(self._redis.mget, self._buckets(keys))
        except Unavailable:
            if any(own):
                return own
            raise
        return [value_in(bucket or b"", key) or mine for bucket, key, mine in zip(buckets, keys, own, strict=True)]

    async def close(self) -> None:
        self._calls.close()
        await self._own.close()

    def _buckets(self, keys: Sequence[bytes]) -> list[str]:
        return [f"{self._prefix}{bucket_of(key)}" for key in keys]
