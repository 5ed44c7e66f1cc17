"""One shard in a worker: recover it, then turn batches into transactions until it is revoked or anything goes wrong."""

import asyncio
import time
from collections.abc import Callable
from dataclasses import dataclass

import structlog
from msgspec.structs import replace

from signalbox.core.shard import Shard, Signer
from signalbox.kafka import topics
from signalbox.kafka.control import Follower
from signalbox.kafka.errors import Unreachable
from signalbox.kafka.settings import Settings, Topic
from signalbox.worker import recovery
from signalbox.worker.batch import Batch, Message
from signalbox.worker.driver import Feed
from signalbox.worker.exchange import Exchange
from signalbox.worker.inbox import MAX_BATCH, Inbox
from signalbox.worker.metrics import Metrics
from signalbox.worker.transactions import Transactions
from signalbox_schemas.errors import InvalidInput
from signalbox_state import journal
from signalbox_state.journal import Entry, Position, Restored
from signalbox_state.redis_store import Posting
from signalbox_state.shard import ShardState
from signalbox_state.snapshot import Snapshot

SETTLE_S = 1.0
"""How often a shard learns from what is waiting, commits the group's offsets and saves its checkpoint."""
MIN_LESSON_BYTES = 4 * 2**20
"""A snapshot is taken once the lessons since the last are twice its size, and at least this large."""

log = structlog.get_logger()


@dataclass
class Surroundings:
    """What a worker's shards share."""

    settings: Settings
    shards: int
    lanes: int
    seed: Callable[[int], ShardState]
    sign: Signer | None
    feed: Feed
    exchange: Exchange
    control: Follower
    metrics: Metrics
    recoveries: asyncio.Semaphore
    pause_s: Callable[[], float]


class Runner:
    def __init__(self, number: int, world: Surroundings) -> None:
        self.number, self._world = number, world
        self.inbox = Inbox(world.settings, world.feed, number)
        self.is_ready = self.is_stopping = False
        self._transactions = Transactions(world.settings, number)
        self._adopted: object = None
        self._settled_at, self._is_saved = 0.0, True

    async def run(self, on_ready: Callable[[ShardState], None]) -> None:
        """After any error, an ambiguous commit included, this runner and all that it fetched must be thrown away."""
        try:
            async with self._world.recoveries:
                await self._recover()
            on_ready(self._shard.state)
            while not self.is_stopping:
                if self.inbox.is_pressing or self._is_due():
                    await self._turn()
                    if self.inbox.size < MAX_BATCH // 8:
                        await asyncio.sleep(self._world.pause_s())
                else:
                    await self.inbox.wait()
            if self.inbox.size or not self._is_saved:
                await self._turn()
        finally:
            self.is_ready = False
            await self._transactions.close()

    async def _recover(self) -> None:
        """
        1. Start the producer, which fences the last owner, so the journal can grow no more.
        2. Commit a barrier, which marks its end.
        3. Load the checkpoint and apply the journal up to the barrier.
        4. Seek to the position that it gives.
        """
        world, started = self._world, time.monotonic()
        await self._transactions.start()
        barrier = await self._barrier()
        try:
            restored = await asyncio.to_thread(
                recovery.recover, world.settings, world.exchange.store, self.number, world.shards, barrier
            )
        except InvalidInput:
            await self._barrier()  # If a newer owner has moved the state on, this is fenced, and nothing was lost.
            raise
        if restored is None:
            # Journalled before anything is audited, so that an audit topic with records proves there was state.
            restored = Restored(world.seed(self.number), Position(), 0, 0)
            frames = journal.frames(Entry(restored.position, Snapshot.of([restored.state])))
            restored.snapshot_offset = await self._transactions.commit(self._journalled(frames))
            restored.snapshot_bytes = sum(len(value) for _, value in frames)
        self._journal, self._shard = restored, Shard(restored.state)
        world.exchange.offer(self.number, restored.state.part())
        world.exchange.gather()
        self._shard.anchor()
        await self._turn()
        self.inbox.open(restored.position)
        self.is_ready = True
        log.info(
            "shard ready",
            shard=self.number,
            seq=restored.state.progress.seq,
            seconds=round(time.monotonic() - started, 3),
        )

    async def _barrier(self) -> int:
        return await self._transactions.commit(self._journalled([(journal.BARRIER, b"")]))

    def _is_due(self) -> bool:
        has_news = self._world.control.latest.position > self._journal.position.control
        return has_news or (not self._is_saved and time.monotonic() - self._settled_at >= SETTLE_S)

    async def _turn(self) -> None:
        """
        1. Run the core: adopt the other shards' evidence, tick, take in a published manifest, then the events.
        2. Commit one transaction: decisions, audit records, dead letters, forwards, the journal entry and the offsets.
        3. Only then show the new state to the other shards and to Redis, so that nothing uncommitted is ever adopted.
        """
        world, shard, state = self._world, self._shard, self._shard.state
        requests, signals, position = self.inbox.take(self._journal.position)
        settle = self.is_stopping or time.monotonic() - self._settled_at >= SETTLE_S
        outages, now, latest = dict(state.progress.outages), time.time(), world.control.latest

        if world.shards > 1 and world.exchange.pooled is not self._adopted:
            self._adopted = world.exchange.pooled
            shard.adopt(world.exchange.pooled)
        shard.tick(now)
        if published := latest.position > position.control:
            assert latest.manifest is not None
            shard.publish(latest.manifest, latest.prior if latest.prior_position > position.control else None)
            position = replace(position, control=latest.position)
        batch = Batch(shard, world.lanes, now)
        batch.feed(requests, signals)
        # A fast stream would otherwise make thousands of blind choices before the next exchange.
        eager = shard.has_much_to_share
        if settle := settle or eager:
            shard.settle()
        if world.sign:
            shard.seal(world.sign)
        whole = published or self._journal.lesson_bytes > max(2 * self._journal.snapshot_bytes, MIN_LESSON_BYTES)
        frames = journal.frames(
            Entry(position, Snapshot.of([state])) if whole else Entry(position, lesson=shard.lesson())
        )
        batch.messages.update(self._journalled(frames))
        batch.collect(output := shard.drain())

        # Recovery does not use the group's offsets. Lag tools do, and once a second is enough for them.
        offset = await self._transactions.commit(batch.messages, self.inbox.offsets(position) if settle else None)

        self._note_entry(position, offset, sum(len(value) for _, value in frames), whole=whole)
        world.exchange.offer(self.number, state.part())
        if eager:
            world.exchange.gather()
        if settle or whole or state.progress.outages != outages:
            world.exchange.post(Posting.of(state, position, self._journal.snapshot_offset), urgent=eager or not settle)
        if settle:
            self._settled_at = time.monotonic()
        self._is_saved = settle
        world.metrics.record(state, batch, output, self.inbox.lag(position))
        if published:
            log.info("manifest changed", shard=self.number, manifest=state.manifest.digest)
        if batch.dead_letters:
            log.warning("events set aside", shard=self.number, count=batch.dead_letters)

    def _journalled(self, frames: list[tuple[bytes, bytes]]) -> dict[tuple[Topic, int], list[Message]]:
        return {("journal", self.number): [(key, value, [], None) for key, value in frames]}

    def _note_entry(self, position: Position, offset: int, size: int, *, whole: bool) -> None:
        book = self._journal
        book.position = position
        if not whole:
            book.lesson_bytes += size
            return
        # The snapshot before this one stays, for a reader such as `state export` that has just started on it.
        asyncio.get_running_loop().run_in_executor(None, self._trim, book.snapshot_offset)
        book.snapshot_offset, book.snapshot_bytes, book.lesson_bytes = offset, size, 0

    def _trim(self, before: int) -> None:
        try:
            topics.trim(self._world.settings, "journal", self.number, before)
        except (Unreachable, InvalidInput) as error:
            log.warning("journal was not trimmed", shard=self.number, error=str(error))
