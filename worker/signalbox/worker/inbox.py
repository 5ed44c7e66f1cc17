"""The records fetched for one shard, from both its partitions, with none skipped and none twice.

Behind a backlog, signals would overtake their requests, being smaller. So a signal whose request is not yet known stays
here for as long as requests are still to come, and its partition is paused if too many do.
"""

import asyncio
import time
from collections import deque
from collections.abc import Callable
from itertools import islice
from typing import Any

from signalbox.kafka.settings import Settings, Topic
from signalbox.worker.driver import Feed, Fetched
from signalbox_state.journal import Position

MAX_BATCH = 2048
"""Requests in one transaction. Half as many would take less memory, and about a tenth more time for each."""
MAX_SIGNALS = 4 * MAX_BATCH
"""A request may have several signals, which must keep up with it."""
MAX_SIGNAL_BYTES = 4 * 2**20
SIGNAL_WAIT_S = 0.02
"""No caller waits for a signal, so for this long it may wait to share a request's transaction."""
MAX_HOLD_S = 30.0
"""A signal that may have no request at all must not hold up the costs and outages behind it for longer."""
PASSED = 32
"""If the requests of the last signals in hand are this many times known, an unknown one before them is not coming."""
OFFSETS_S = 1.0
"""Recovery does not use the group's offsets. Lag tools do, and this is often enough for them."""
INPUTS: tuple[Topic, Topic] = ("requests", "signals")


class Lane:
    """One input partition."""

    def __init__(self, topic: str, shard: int, feed: Feed) -> None:
        self.topic, self._shard, self._feed = topic, shard, feed
        self.records = deque[Any]()
        self.bytes = self.end = 0
        self._next: int | None = None  # the offset that is expected, once the shard has recovered
        self._handed_out = -1

    @property
    def is_behind(self) -> bool:
        """Whether the partition has records that have not been taken."""
        is_on_its_way = self._feed.cursor(self.topic, self._shard) > (self._next or 0)
        return bool(self.records) or is_on_its_way or self._feed.has_more(self.topic, self._shard)

    def open(self, offset: int) -> None:
        self._next = offset
        self._feed.start(self.topic, self._shard, offset)

    def put(self, batch: Fetched) -> None:
        if self._next is None:
            return
        if batch.after > self._next:  # A batch before this one was dropped on the way.
            self._feed.start(self.topic, self._shard, self._next)
        elif fresh := [record for record in batch.records if record.offset >= self._next]:
            self.records += fresh
            self._next, self.end = fresh[-1].offset + 1, batch.end
            self.bytes += _weight(fresh)

    def chase(self) -> None:
        if self._next is not None:
            if self._handed_out > self._next:
                self._feed.start(self.topic, self._shard, self._next)
            self._handed_out = self._feed.cursor(self.topic, self._shard)

    def take(self, most: int) -> list[Any]:
        taken = [self.records.popleft() for _ in range(min(len(self.records), most))]
        self.bytes -= _weight(taken)
        return taken


class Inbox:
    def __init__(self, settings: Settings, feed: Feed, shard: int) -> None:
        self._requests, self._signals = (Lane(settings.topic(name), shard, feed) for name in INPUTS)
        self._feed, self._shard = feed, shard
        self._knows: Callable[[str], bool] = lambda _: True
        self._signals_due_at = self._offsets_due_at = 0.0
        self._held_since: float | None = None
        self._is_paused = False
        self._arrived = asyncio.Event()

    @property
    def size(self) -> int:
        return len(self._requests.records) + len(self._signals.records)

    @property
    def request_bytes(self) -> int:
        return self._requests.bytes

    def open(self, position: Position, knows: Callable[[str], bool]) -> None:
        """`knows` says whether the shard has decided a request."""
        self._knows = knows
        self._requests.open(position.requests)
        self._signals.open(position.signals)

    def close(self) -> None:
        """Fetch no more. What is in hand may still be taken."""
        for lane in self._requests, self._signals:
            self._feed.stop(lane.topic, self._shard)
        self.wake()

    def put(self, batch: Fetched) -> None:
        if batch.topic == self._requests.topic:
            self._requests.put(batch)
        else:
            if not self._signals.records:
                self._signals_due_at = time.monotonic() + SIGNAL_WAIT_S
            self._signals.put(batch)
            if self._signals.bytes > MAX_SIGNAL_BYTES:
                self._is_paused = True
                self._feed.pause(batch.topic, self._shard)
        self.wake()

    def is_pressing(self) -> bool:
        if self._requests.records:
            return True
        signals = self._signals.records
        is_due = len(signals) >= MAX_BATCH // 8 or (bool(signals) and time.monotonic() > self._signals_due_at)
        return is_due and self._ripe_signals([]) > 0

    def chase(self) -> None:
        """Ask again for what was handed out before the last call and has not come. No later batch may show the gap."""
        self._requests.chase()
        self._signals.chase()

    def take(self, position: Position) -> tuple[list[Any], list[Any], Position]:
        """Requests, signals, and the position after them."""
        requests = self._requests.take(MAX_BATCH)
        if signals := self._signals.take(self._ripe_signals(requests)):
            self._held_since = None
        if self._is_paused and self._signals.bytes < MAX_SIGNAL_BYTES:
            self._is_paused = False
            self._feed.resume(self._signals.topic, self._shard)
        if not requests and not signals:  # It is going idle, and lag tools should see that it has caught up.
            self.hurry()
        after = Position(
            number=position.number + 1,
            requests=requests[-1].offset + 1 if requests else position.requests,
            signals=signals[-1].offset + 1 if signals else position.signals,
            control=position.control,
        )
        return requests, signals, after

    def hurry(self) -> None:
        self._offsets_due_at = 0.0

    def offsets_due(self, position: Position) -> dict[Topic, int]:
        """The group's offsets to commit with this position, if it is time to."""
        if time.monotonic() < self._offsets_due_at:
            return {}
        self._offsets_due_at = time.monotonic() + OFFSETS_S
        return {name: at for name, at in zip(INPUTS, (position.requests, position.signals), strict=True) if at >= 0}

    def lag(self, position: Position) -> dict[Topic, int]:
        return {
            "requests": max(self._requests.end - max(position.requests, 0), 0),
            "signals": max(self._signals.end - max(position.signals, 0), 0),
        }

    def wake(self) -> None:
        self._arrived.set()

    async def wait(self) -> None:
        await self._arrived.wait()
        self._arrived.clear()

    def _ripe_signals(self, requests: list[Any]) -> int:
        """How many signals may be taken along with these requests. A signal's key is its request's id."""
        if not self._signals.records or not self._requests.is_behind:
            return MAX_SIGNALS
        taken = {record.key for record in requests}

        def is_known(signal: Any) -> bool:
            return signal.key is not None and (signal.key in taken or self._knows(signal.key.decode(errors="replace")))

        signals = list(islice(self._signals.records, MAX_SIGNALS))
        ripe = next((place for place, signal in enumerate(signals) if not is_known(signal)), len(signals))
        self._held_since = self._held_since or time.monotonic()
        is_passed = len(signals) - ripe > PASSED and all(map(is_known, signals[-PASSED:]))
        return len(signals) if is_passed or time.monotonic() - self._held_since > MAX_HOLD_S else ripe


def _weight(records: list[Any]) -> int:
    """About what they take in memory."""
    return sum([record.serialized_value_size for record in records]) + 400 * len(records)
