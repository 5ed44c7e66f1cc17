"""The records fetched for one shard, from both its partitions, with none skipped and none twice."""

import asyncio
import time
from collections import deque
from typing import Any

from signalbox.kafka.settings import Settings, Topic
from signalbox.worker.driver import Feed, Fetched
from signalbox_state.journal import Position

MAX_BATCH = 2048
SIGNAL_WAIT_S = 0.02
INPUTS: tuple[Topic, Topic] = ("requests", "signals")


class Inbox:
    def __init__(self, settings: Settings, feed: Feed, shard: int) -> None:
        self.size = self.bytes = 0
        self._waiting_since = 0.0
        self._feed, self._shard = feed, shard
        self._topics = [settings.topic(name) for name in INPUTS]
        self._records: dict[str, deque[Any]] = {topic: deque() for topic in self._topics}
        self._next: dict[str, int] = {}
        self._handed_out: dict[str, int] = {}
        self._ends = dict.fromkeys(self._topics, 0)
        self._arrived = asyncio.Event()

    def open(self, position: Position) -> None:
        self._next = dict(zip(self._topics, (position.requests, position.signals), strict=True))
        for topic, offset in self._next.items():
            self._feed.start(topic, self._shard, offset)

    def put(self, batch: Fetched) -> None:
        if (expected := self._next.get(batch.topic)) is None:
            return
        if batch.after > expected:  # A batch before this one was dropped on the way.
            self._feed.start(batch.topic, self._shard, expected)
        elif fresh := [record for record in batch.records if record.offset >= expected]:
            self._records[batch.topic] += fresh
            self._next[batch.topic], self._ends[batch.topic] = fresh[-1].offset + 1, batch.end
            self.size += len(fresh)
            self.bytes += _weight(fresh)
            self._waiting_since = self._waiting_since or time.monotonic()
            if self.is_pressing:
                self.wake()

    @property
    def is_pressing(self) -> bool:
        """No caller waits for a signal, so for a moment it may wait to share a request's transaction."""
        has_waited = self.size > 0 and time.monotonic() - self._waiting_since > SIGNAL_WAIT_S
        return bool(self._records[self._topics[0]]) or has_waited or self.size >= MAX_BATCH // 8

    def chase(self) -> None:
        """Ask again for what was handed out before the last call and has not come.

        No later batch may ever show the gap.
        """
        for topic, expected in self._next.items():
            if self._handed_out.get(topic, -1) > expected:
                self._feed.start(topic, self._shard, expected)
            self._handed_out[topic] = self._feed.cursor(topic, self._shard)

    def take(self, position: Position) -> tuple[list[Any], list[Any], Position]:
        """Requests, signals, and the position after them."""
        requests, signals = (
            [queue.popleft() for _ in range(min(len(queue), MAX_BATCH))] for queue in self._records.values()
        )
        self.size -= len(requests) + len(signals)
        self._waiting_since *= self.size > 0
        self.bytes -= _weight(requests) + _weight(signals)
        after = Position(
            position.number + 1,
            requests[-1].offset + 1 if requests else position.requests,
            signals[-1].offset + 1 if signals else position.signals,
            position.control,
        )
        return requests, signals, after

    def offsets(self, position: Position) -> dict[Topic, int]:
        return {name: at for name, at in zip(INPUTS, (position.requests, position.signals), strict=True) if at >= 0}

    def lag(self, position: Position) -> dict[Topic, int]:
        offsets = self.offsets(position)
        return {
            name: max(self._ends[topic] - offsets.get(name, 0), 0)
            for name, topic in zip(INPUTS, self._topics, strict=True)
        }

    def wake(self) -> None:
        self._arrived.set()

    async def wait(self) -> None:
        await self._arrived.wait()
        self._arrived.clear()


def _weight(records: list[Any]) -> int:
    """About what they take in memory."""
    return sum([record.serialized_value_size for record in records]) + 400 * len(records)
