"""Everything that touches the private parts of Faust or aiokafka. `tests/worker/test_driver.py` fails if they move.

Faust's driver is changed in four ways: it reads committed records only; it yields one event for each fetched batch; it
starts where a shard says, not at the group's offsets; and it goes on fetching while the group rebalances. Should Faust
drop a batch, the next one says where it follows on from, and a shard that sees a gap asks again.
"""

import asyncio
import itertools
from collections.abc import Callable, Collection, Mapping
from contextlib import AsyncExitStack, suppress
from typing import Any, NamedTuple

import aiokafka.producer.sender
import faust
import structlog
from aiokafka import AIOKafkaConsumer, ConsumerRecord, TopicPartition
from aiokafka.errors import KafkaError, OffsetOutOfRangeError
from faust.transport.drivers import aiokafka as faust_driver

from signalbox.kafka import connection
from signalbox.kafka.settings import Settings
from signalbox.worker.assignment import ShardAssignor

SESSION_S = 6
"""How long a dead worker keeps its shards. The broker's default allows no less."""
LEAVE_S = 2.0
"""How long a worker that is stopping tries to tell its group. A silent broker must not keep it from exiting."""

# A transaction that follows another at once is told to wait. The stock 20 ms would be most of a decision's latency.
aiokafka.producer.sender.BACKOFF_OVERRIDE = 0.002

log = structlog.get_logger("signalbox.worker.feed")  # Faust logs its own business under this module's name.


class Fetched(NamedTuple):
    topic: str
    partition: int
    after: int  # Nothing was skipped between this offset and the first record.
    records: list[Any]
    end: int  # the partition's last stable offset


class Feed:
    """The shards' hold on the consumer, which runs in Faust's thread. Its methods may be called from any other."""

    def __init__(
        self,
        settings: Settings,
        *,
        is_full: Callable[[], bool],
        on_assigned: Callable[[set[int]], object],
        on_loss: Callable[[str, int, int], None],
    ) -> None:
        """The callbacks are called in Faust's thread."""
        self._settings, self._is_full, self._on_assigned, self._on_loss = settings, is_full, on_assigned, on_loss
        self._consumer: Any = None
        self._cursors: dict[Any, int] = {}
        self._caught_up: set[Any] = set()
        self._serial = itertools.count(1)

    def install(self, app: faust.App, partitions: Collection[tuple[str, int]]) -> None:
        """Faust is told once that it has all the `partitions`. At each rebalance it would stop every stream."""
        feed = self

        class Listener(faust_driver.ConsumerRebalanceListener):
            is_faust_told = False

            def on_partitions_revoked(self, revoked: Any) -> Any:
                feed._go_on_fetching()

            async def on_partitions_assigned(self, assigned: Any) -> None:
                feed._take(assigned)
                if not self.is_faust_told:
                    self.is_faust_told = True
                    app.on_rebalance_start()
                    await super().on_partitions_assigned([TopicPartition(*each) for each in partitions])

        class Thread(faust_driver.AIOKafkaConsumerThread):
            async def on_start(self) -> None:
                """Faust would connect once, and crash if the broker had just gone away."""
                while self._consumer is None and not self.should_stop:
                    self._consumer = (await self.wait(feed._try_to_connect())).result

            async def on_thread_stop(self) -> None:
                with suppress(TimeoutError):
                    await asyncio.wait_for(super().on_thread_stop(), LEAVE_S)

            async def seek_to_committed(self) -> Mapping[Any, int]:
                return {}

            async def _fetch_records(self, *_: Any, **__: Any) -> Any:
                return await feed._fetch()

        class Consumer(faust_driver.Consumer):
            RebalanceListener = Listener

            def _new_consumer_thread(self) -> Any:
                return Thread(self, loop=self.loop, beacon=self.beacon)

            def pause_partitions(self, tps: Any) -> None:
                """Faust would pause them all, and resume only those of the first assignment."""

            def highwater(self, tp: Any) -> int:
                """Faust asks for its own metrics, and would crash if the partition had just moved."""
                return 0

            def on_buffer_full(self, tp: Any) -> None:
                """Faust would stop fetching for a second. `is_full` holds the feed back instead."""

            async def verify_all_partitions_active(self) -> None:
                """Faust would warn that it commits no offsets, or crash if it is still waiting for Kafka."""

        app.transport.Consumer = Consumer  # type: ignore[misc]

    @property
    def is_in_group(self) -> bool:
        """False while the group's coordinator cannot be reached."""
        return self._consumer is not None and self._consumer._coordinator.coordinator_id is not None

    def start(self, topic: str, partition: int, offset: int) -> None:
        """Deliver from `offset`, or from the earliest if that is -1."""
        self._caught_up.discard(TopicPartition(topic, partition))
        self._loop.call_soon_threadsafe(self._seek, TopicPartition(topic, partition), offset)

    def cursor(self, topic: str, partition: int) -> int:
        """The offset after the last record that was handed to Faust."""
        return self._cursors.get(TopicPartition(topic, partition), -1)

    def has_more(self, topic: str, partition: int) -> bool:
        """Whether the partition may have committed records that have not been fetched."""
        return TopicPartition(topic, partition) not in self._caught_up

    def pause(self, topic: str, partition: int) -> None:
        self._loop.call_soon_threadsafe(self._if_assigned, self._consumer.pause, TopicPartition(topic, partition))

    def resume(self, topic: str, partition: int) -> None:
        self._loop.call_soon_threadsafe(self._if_assigned, self._consumer.resume, TopicPartition(topic, partition))

    def stop(self, topic: str, partition: int) -> None:
        self._loop.call_soon_threadsafe(self._cursors.pop, TopicPartition(topic, partition), None)

    def rejoin(self) -> None:
        """Ask the group again who owns what."""
        self._loop.call_soon_threadsafe(self._consumer._coordinator.request_rejoin)

    async def _try_to_connect(self) -> Any:
        """The started consumer, or None if Kafka is away."""
        self._loop = asyncio.get_running_loop()
        try:
            async with AsyncExitStack() as on_failure:
                consumer = self._new_consumer(await connection.for_aiokafka(self._settings))
                on_failure.push_async_callback(consumer.stop)
                await consumer.start()
                on_failure.pop_all()
        except (KafkaError, OSError) as error:
            log.warning("waiting for Kafka", error=str(error))
            await asyncio.sleep(connection.RETRY_S)
            return None
        self._consumer = consumer
        return consumer

    def _new_consumer(self, arguments: Mapping[str, Any]) -> Any:
        return AIOKafkaConsumer(
            **arguments,
            group_id=self._settings.namespace,
            isolation_level="read_committed",
            partition_assignment_strategy=[ShardAssignor(self._held)],
            enable_auto_commit=False,
            auto_offset_reset="none",  # "earliest" would pass over deleted input in silence.
            session_timeout_ms=1000 * SESSION_S,
            heartbeat_interval_ms=500,
            rebalance_timeout_ms=15_000,
            request_timeout_ms=20_000,
            metadata_max_age_ms=10_000,
            fetch_max_wait_ms=100,
            fetch_max_bytes=8 * 2**20,
            max_partition_fetch_bytes=2**20,
        )

    def _held(self) -> set[int]:
        return {partition.partition for partition in self._consumer.assignment()}

    def _go_on_fetching(self) -> None:
        """A rebalance waits for every member, even a dead one. A shard that moves is fenced, so none needs to stop."""
        if self._consumer.assignment():
            self._consumer._subscription.subscription._reassignment_in_progress = False

    def _take(self, assigned: Collection[Any]) -> None:
        """aiokafka forgets its positions at each assignment."""
        for partition in self._cursors.keys() - assigned:
            del self._cursors[partition]
        for partition in assigned:
            self._consumer.seek(partition, max(self._cursors.get(partition, 0), 0))
            if partition not in self._cursors:
                self._consumer.pause(partition)
        self._on_assigned(self._held())

    def _if_assigned(self, action: Callable[[Any], None], partition: Any) -> None:
        if partition in self._consumer.assignment():
            action(partition)

    def _is_at_end(self, partition: Any) -> bool:
        """By position, since commit markers and aborted records take offsets too."""
        state = self._consumer._subscription.subscription.assignment.state_value(partition)
        return state is not None and state.has_valid_position and state.lso is not None and state.position >= state.lso

    def _seek(self, partition: Any, offset: int) -> None:
        if partition in self._consumer.assignment():
            self._cursors[partition] = offset
            self._consumer.seek(partition, max(offset, 0))
            self._consumer.resume(partition)

    async def _fetch(self) -> dict[Any, list[Any]]:
        if self._is_full():
            await asyncio.sleep(0.002)
            return {}
        try:
            # Unlike Faust's own fetch, this takes the coordinator's errors, without which it would wait for ever.
            fetched = await self._consumer.getmany(timeout_ms=200)
        except OffsetOutOfRangeError as error:
            await self._skip_deleted(error.args[0])
            return {}
        except KafkaError as error:
            log.warning("fetch failed", error=repr(error))
            await asyncio.sleep(0.2)
            return {}
        batches = {}
        for partition, records in fetched.items():
            if partition not in self._cursors:  # Its shard has stopped.
                self._if_assigned(self._consumer.pause, partition)
                continue
            end = self._consumer.last_stable_offset(partition) or 0
            batch = Fetched(partition.topic, partition.partition, self._cursors[partition], records, end)
            self._cursors[partition] = records[-1].offset + 1
            # Faust drops an event whose offset is below one that it has seen, so these offsets only ever rise.
            batches[partition] = [ConsumerRecord(*partition, next(self._serial), 0, 0, None, batch, None, 0, 0, ())]
        self._caught_up = set(filter(self._is_at_end, self._cursors.keys() & self._consumer.assignment()))
        return batches

    async def _skip_deleted(self, offsets: Mapping[Any, int]) -> None:
        with suppress(KafkaError):
            for partition, beginning in (await self._consumer.beginning_offsets(list(offsets))).items():
                if partition in self._consumer.assignment():
                    if self._cursors.get(partition, -1) >= 0:
                        self._on_loss(partition.topic, partition.partition, beginning - offsets[partition])
                    self._consumer.seek(partition, beginning)


def abandon(producer: Any) -> None:
    if (task := producer._sender.sender_task) is not None:
        task.cancel()
