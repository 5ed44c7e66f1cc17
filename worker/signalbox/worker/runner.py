"""One shard in a worker: recover it, then turn batches into transactions until it is revoked or anything goes wrong."""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

import structlog
from msgspec.structs import replace

from signalbox.core.chain import Signer
from signalbox.core.shard import Shard
from signalbox.kafka import topics
from signalbox.kafka.control import Follower
from signalbox.kafka.errors import Unreachable
from signalbox.kafka.settings import Settings, Topic
from signalbox.kafka.wire import Message
from signalbox.worker import oversize, recovery
from signalbox.worker.batch import Batch
from signalbox.worker.driver import Feed
from signalbox.worker.exchange import Exchange
from signalbox.worker.inbox import MAX_BATCH, Inbox
from signalbox.worker.metrics import Metrics, Summary
from signalbox.worker.sharing import Sharing
from signalbox.worker.threads import in_thread
from signalbox.worker.transactions import Messages, Transactions
from signalbox_schemas.errors import InvalidInput
from signalbox_state import journal
from signalbox_state.journal import Position, Restored
from signalbox_state.scribe import Scribe
from signalbox_state.shard import ShardState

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
        self.is_ready = self.has_failed = self._must_confirm = False
        self._stopping = asyncio.Event()
        self._transactions = Transactions(world.settings, number)

    @property
    def is_stopping(self) -> bool:
        return self._stopping.is_set()

    def confirm(self) -> None:
        """Commit and save soon, even with no input. If another worker has had the shard meanwhile, that is fenced."""
        self._must_confirm = True
        self.inbox.wake()

    def stop(self) -> None:
        self._stopping.set()
        self.inbox.close()

    async def wait_for_stop(self, timeout_s: float) -> None:
        with suppress(TimeoutError):
            await asyncio.wait_for(self._stopping.wait(), timeout_s)

    async def run(self, on_ready: Callable[[ShardState], None]) -> None:
        """After any error, an ambiguous commit included, this runner and all that it fetched must be thrown away."""
        try:
            async with self._world.recoveries:
                await self._recover()
            on_ready(self._shard.state)
            while self._must_confirm or not self.is_stopping:
                if self._must_confirm:
                    self._must_confirm = False
                    self._sharing.hurry()
                    self.inbox.hurry()
                    await self._turn()
                elif self._has_work():
                    await self._turn()
                    if self.inbox.size < MAX_BATCH // 8:
                        await asyncio.sleep(self._world.pause_s())
                else:
                    await self.inbox.wait()
        except Exception:
            self.has_failed = True
            raise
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
            restored = await in_thread(
                recovery.recover, world.settings, world.exchange.store, self.number, world.shards, barrier
            )
        except InvalidInput:
            await self._barrier()  # If a newer owner has moved the state on, this is fenced, and nothing was lost.
            raise
        self._scribe = Scribe(restored or Restored(world.seed(self.number), Position(), 0, 0))
        self._shard = Shard(self._scribe.state)
        if restored is None:
            # Journalled before anything is audited, so that an audit topic with records proves there was state.
            frames = self._scribe.frames(Position(), self._shard.delta)
            self._scribe.note_written(await self._transactions.commit(self._journalled(frames)))
        self._sharing = Sharing(self._shard, world.exchange)
        self._shard.anchor()
        await self._turn()
        self.inbox.open(self._scribe.position, self._shard.knows)
        self.is_ready = True
        seconds = round(time.monotonic() - started, 3)
        log.info("shard ready", shard=self.number, seq=self._shard.state.chain.seq, seconds=seconds)

    async def _barrier(self) -> int:
        return await self._transactions.commit(self._journalled([(journal.BARRIER, b"")]))

    def _has_work(self) -> bool:
        is_published = self._world.control.latest.position > self._scribe.position.control
        return is_published or self._sharing.is_due or self.inbox.is_pressing()

    async def _turn(self) -> None:
        """
        1. Run the core: adopt the other shards' evidence, tick, take in a published manifest, then the events.
        2. Commit one transaction: decisions, audit records, dead letters, forwards, the journal entry and the offsets.
        3. Only then show the new state to the other shards and to Redis, so that nothing uncommitted is ever adopted.
        """
        messages, position, summary = await self._run_the_core()
        offset = await self._transactions.commit(messages, self.inbox.offsets_due(position))

        if unneeded := self._scribe.note_written(offset):
            in_thread(self._trim, unneeded)
        self._sharing.show(self._scribe)
        self._world.metrics.record(self._shard.state, summary, self.inbox.lag(position))
        if summary.dead_letters:
            log.warning("events set aside", shard=self.number, count=summary.dead_letters)

    async def _run_the_core(self) -> tuple[Messages, Position, Summary]:
        """The events and certificates are freed as this returns, so that the next shard's batch reuses their memory."""
        world, shard, now = self._world, self._shard, time.time()
        self._sharing.adopt()
        shard.tick(now)
        position = self._take_in_published(self._scribe.position)
        requests, signals, position = self.inbox.take(position)
        batch = Batch(shard, world.lanes, now, await oversize.limits_for(requests + signals, world.settings))
        batch.feed(requests, signals)
        self._sharing.settle_if_due()
        if world.sign:
            shard.seal(world.sign)
        batch.messages.update(self._journalled(self._scribe.frames(position, shard.delta)))
        batch.collect(output := shard.drain())
        return batch.messages, position, Summary(batch, output)

    def _take_in_published(self, position: Position) -> Position:
        latest = self._world.control.latest
        if latest.manifest is None or latest.position <= position.control:
            return position
        self._shard.publish(latest.manifest, latest.prior if latest.prior_position > position.control else None)
        log.info("manifest changed", shard=self.number, manifest=latest.manifest.digest)
        return replace(position, control=latest.position)

    def _journalled(self, frames: list[tuple[bytes, bytes]]) -> dict[tuple[Topic, int], list[Message]]:
        return {("journal", self.number): [(key, value, [], None) for key, value in frames]}

    def _trim(self, before: int) -> None:
        try:
            topics.trim(self._world.settings, "journal", self.number, before)
        except (Unreachable, InvalidInput) as error:
            log.warning("journal was not trimmed", shard=self.number, error=str(error))
