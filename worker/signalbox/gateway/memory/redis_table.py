"""The table in Redis, for replicas that share it. Each bucket is one string."""

import asyncio
import math
import tempfile
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any

import structlog
from redis import Redis, RedisError

from signalbox.gateway.memory.table import BUCKET_BYTES, ENTRY_BYTES, FileTable, Unavailable, bucket_of, value_in

WAIT_S = 1.0
THREADS = 4
PAUSE_S = 2.0
"""After a failure Redis is left alone this long, so that requests do not each wait for it to time out."""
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

log = structlog.get_logger()


class RedisTable:
    """A replica also keeps its own entries, which serve while Redis is down or if it has lost them."""

    def __init__(self, redis: Redis, namespace: str) -> None:
        self._redis, self._prefix = redis, f"{namespace}:makers:"
        self._put = redis.register_script(_PUT)
        self._own = FileTable(tempfile.TemporaryFile())  # noqa: SIM115
        self._threads = ThreadPoolExecutor(THREADS, "signalbox-redis")
        self._paused_until = -math.inf

    async def put(self, entries: Sequence[bytes]) -> None:
        await self._own.put(entries)
        with suppress(Unavailable):
            await self._ask(self._put, self._buckets(entries), entries)

    async def get(self, keys: Sequence[bytes]) -> list[bytes | None]:
        own = await self._own.get(keys)
        try:
            buckets = await self._ask(self._redis.mget, self._buckets(keys))
        except Unavailable:
            if any(own):
                return own
            raise
        return [value_in(bucket or b"", key) or mine for bucket, key, mine in zip(buckets, keys, own, strict=True)]

    async def close(self) -> None:
        self._threads.shutdown(cancel_futures=True)
        self._redis.close()
        await self._own.close()

    def _buckets(self, keys: Sequence[bytes]) -> list[str]:
        return [f"{self._prefix}{bucket_of(key)}" for key in keys]

    async def _ask(self, command: Callable[..., Any], *arguments: Any) -> Any:
        if time.monotonic() < self._paused_until:
            raise Unavailable
        try:
            async with asyncio.timeout(WAIT_S):
                return await asyncio.get_running_loop().run_in_executor(self._threads, command, *arguments)
        except (RedisError, TimeoutError) as error:
            self._paused_until = time.monotonic() + PAUSE_S
            log.warning("Redis is down, so this replica knows only its own answers", error=type(error).__name__)
            raise Unavailable from None
