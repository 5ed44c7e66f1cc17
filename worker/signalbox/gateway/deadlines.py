"""Timeouts that share one timer. A timer of its own would cost each call, and each chunk of a stream, 10 µs."""

import asyncio
from collections.abc import Awaitable
from typing import TypeVar

T = TypeVar("T")


class Deadlines:
    def __init__(self, tick_s: float) -> None:
        """A timeout may come up to `tick_s` late."""
        self._tick_s, self._loop = tick_s, asyncio.get_running_loop()
        self._due_at: dict[asyncio.Timeout, float] = {}
        self._is_ticking = False

    async def within(self, seconds: float, work: Awaitable[T]) -> T:
        """As `asyncio.wait_for`: past the deadline the work is cancelled, and TimeoutError is raised."""
        async with asyncio.timeout(None) as timeout:
            self._due_at[timeout] = self._loop.time() + seconds
            if not self._is_ticking:
                self._tick()
            try:
                return await work
            finally:
                self._due_at.pop(timeout, None)

    def _tick(self) -> None:
        now = self._loop.time()
        for timeout in [timeout for timeout, due_at in self._due_at.items() if due_at <= now]:
            del self._due_at[timeout]
            timeout.reschedule(now)
        self._is_ticking = bool(self._due_at)
        if self._is_ticking:
            self._loop.call_later(self._tick_s, self._tick)
