"""Calls to the Redis that replicas share. None blocks the loop, and none waits long."""

import asyncio
import math
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import structlog
from redis import Redis, RedisError

from signalbox.gateway.errors import Unavailable

WAIT_S = 1.0
THREADS = 4
PAUSE_S = 2.0
"""After a failure Redis is left alone this long, so that requests do not each wait for it to time out."""

log = structlog.get_logger()


class RedisCalls:
    def __init__(self, redis: Redis, *, warning: str) -> None:
        """`warning` is logged when a call fails, and says what the replica must do without."""
        self._redis, self._warning = redis, warning
        self._threads = ThreadPoolExecutor(THREADS, "signalbox-redis")
        self._paused_until = -math.inf

    async def ask(self, command: Callable[..., Any], *arguments: Any) -> Any:
        """It raises `Unavailable` if Redis does not answer."""
        if time.monotonic() < self._paused_until:
            raise Unavailable
        try:
            async with asyncio.timeout(WAIT_S):
                return await asyncio.get_running_loop().run_in_executor(self._threads, command, *arguments)
        except (RedisError, TimeoutError) as error:
            self._paused_until = time.monotonic() + PAUSE_S
            log.warning(self._warning, error=type(error).__name__)
            raise Unavailable from None

    def tell(self, command: Callable[..., Any], *arguments: Any) -> None:
        """For a command that may be lost. Nobody waits for it, or hears whether it failed."""
        if time.monotonic() >= self._paused_until:
            self._threads.submit(command, *arguments)

    def close(self) -> None:
        self._threads.shutdown(cancel_futures=True)
        self._redis.close()
