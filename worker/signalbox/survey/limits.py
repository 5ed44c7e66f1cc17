"""What holds a survey back: its cap in dollars, and signs that a model or the grading does not work."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from enum import Enum, auto

MAX_FAILURES_IN_A_ROW = 5
"""Fewer would stop a survey for a few odd prompts. More would spend on rows that cannot be compared."""


class Ending(Enum):
    FINISHED = auto()
    AT_CAP = auto()
    INTERRUPTED = auto()
    FAILED = auto()


class Halt:
    """Once it is set no call begins, and the open ones finish, since they are being paid for."""

    def __init__(self) -> None:
        self.ending, self.reason = Ending.FINISHED, ""
        self._event = asyncio.Event()

    @property
    def is_set(self) -> bool:
        return self._event.is_set()

    def set(self, ending: Ending, reason: str) -> None:
        if not self.is_set:
            self.ending, self.reason = ending, reason
            self._event.set()

    async def sleep(self, seconds: float) -> None:
        with suppress(TimeoutError):
            await asyncio.wait_for(self._event.wait(), seconds)


class Purse:
    """Money that is set aside for work in progress, out of what the cap still allows."""

    def __init__(self, left_usd: Callable[[], float]) -> None:
        self._left_usd = left_usd
        self._held: list[float] = []
        self._changed = asyncio.Condition()

    @asynccontextmanager
    async def holding(self, usd: float) -> AsyncIterator[bool]:
        """Waits until the amount fits beside the others, or there are no others. Gives whether it fits."""

        def fits() -> bool:
            return usd + sum(self._held) <= self._left_usd()

        async with self._changed:
            await self._changed.wait_for(lambda: fits() or not self._held)
            does_fit = fits()
            self._held.append(usd)
        try:
            yield does_fit
        finally:
            self._held.remove(usd)
            async with self._changed:
                self._changed.notify_all()


class Watch:
    """Over a model or the grading. Until it has worked once it gets one try at a time, so a mistake costs little."""

    def __init__(self, halt: Halt, *, has_worked: bool = False) -> None:
        self._halt, self.has_worked = halt, has_worked
        self._failures = 0
        self._alone = asyncio.Lock()

    @asynccontextmanager
    async def turn(self) -> AsyncIterator[None]:
        async with self._alone:
            if not self.has_worked:
                yield
                return
        yield

    def worked(self) -> None:
        self.has_worked, self._failures = True, 0

    def failed(self, reason: str) -> None:
        self._failures += 1
        if self._failures >= MAX_FAILURES_IN_A_ROW:
            self._halt.set(Ending.FAILED, f"{reason}. That makes {self._failures} failures in a row")
