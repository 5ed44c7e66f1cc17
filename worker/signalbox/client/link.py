"""A process's connection to Kafka, on a thread and an event loop of its own, so that no caller ever waits for it.

It connects, empties the outboxes into their topics, and reads its lane of replies. When no broker answers, it throws
the connection away and makes another. What was not acknowledged is sent again: the worker knows a repeat by its id.
"""

import asyncio
import logging
import threading
from collections import defaultdict
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from typing import Any

from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, TopicPartition
from aiokafka.errors import KafkaError

from signalbox.client.outbox import Message, Outbox
from signalbox.kafka import connection, wire
from signalbox.kafka.errors import Unreachable
from signalbox.kafka.settings import Settings, Topic
from signalbox.kafka.sizes import BATCH_BYTES
from signalbox.placement import shard_of
from signalbox_schemas.errors import InvalidInput

HEARTBEAT_S = 1.0
"""How often the cluster is asked for its leaders. Each is a small request, and bounds how late an outage is noticed."""
REFUSED_PAUSE_S = 3.0
"""Wrong credentials and missing topics wait for a person to mend them, so they are tried less often than an outage."""

log = logging.getLogger("signalbox.client")


class Link:
    """`on_reply` and `on_refused` are called in the link's thread. The second gets what a broker will never take."""

    def __init__(
        self,
        settings: Settings,
        lane: int,
        outboxes: Mapping[Topic, Outbox],
        on_reply: Callable[[bytes], None],
        on_refused: Callable[[Topic, list[Message], Exception], None],
    ) -> None:
        self.lane = lane
        self.problem: Exception | None = None  # why it is not connected
        self.has_tried = threading.Event()
        self._settings, self._outboxes = settings, outboxes
        self._on_reply, self._on_refused = on_reply, on_refused
        self._next_reply: int | None = None
        self._stopped = Future[None]()
        self._thread = threading.Thread(target=self._run, name="signalbox-client", daemon=True)

    def start(self) -> None:
        self._thread.start()

    def stop(self) -> None:
        self._stopped.set_result(None)
        if threading.current_thread() is not self._thread:  # A future's callback may close the client.
            self._thread.join(1.0)

    def _run(self) -> None:
        # Python's own loop, whatever the application's policy: it is the one known to leave a forked child alone.
        with asyncio.Runner(loop_factory=asyncio.SelectorEventLoop) as runner:
            runner.run(self._until_stopped())

    async def _until_stopped(self) -> None:
        stopped = asyncio.wrap_future(self._stopped)
        while not stopped.done():
            session = asyncio.create_task(self._session())
            await asyncio.wait([session, stopped], return_when=asyncio.FIRST_COMPLETED)
            session.cancel()
            (ending,) = await asyncio.gather(session, return_exceptions=True)
            # With no broker, aiokafka's own tasks outlive `stop`, and would go on trying for ever.
            for task in asyncio.all_tasks() - {asyncio.current_task()}:
                task.cancel()
            if isinstance(ending, Exception):
                self._note_problem(ending.exceptions[0] if isinstance(ending, ExceptionGroup) else ending)
            pause_s = REFUSED_PAUSE_S if isinstance(ending, InvalidInput) else connection.RETRY_S
            await asyncio.wait([stopped], timeout=pause_s)

    def _note_problem(self, problem: Exception) -> None:
        if type(problem) is not type(self.problem):
            log.warning("cannot use Kafka, and will keep trying: %s", problem)
        self.problem = problem
        self.has_tried.set()

    async def _session(self) -> None:
        arguments = await connection.for_aiokafka(self._settings)
        arguments["request_timeout_ms"] = int(1000 * connection.ANSWER_S)
        producer = AIOKafkaProducer(**arguments, acks="all", max_batch_size=BATCH_BYTES)
        consumer = AIOKafkaConsumer(**arguments, isolation_level="read_committed", auto_offset_reset="latest")
        try:
            async with asyncio.timeout(2 * connection.ANSWER_S):
                await producer.start()
                counts = await self._partition_counts(producer.client)
                self.lane %= counts["replies"]
                await consumer.start()
                await self._open_lane(consumer)
            self.problem = None
            self.has_tried.set()
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(self._read_replies(consumer))
                for name in self._outboxes:
                    tasks.create_task(self._deliver(producer, name, counts[name]))
                while await producer.client.force_metadata_update():
                    await asyncio.sleep(HEARTBEAT_S)
                raise Unreachable(f"Kafka at {self._settings.kafka_bootstrap_servers} stopped answering")
        finally:
            stops = [asyncio.create_task(each.stop()) for each in (producer, consumer)]
            await asyncio.wait(stops, timeout=connection.RETRY_S)
            await asyncio.gather(producer.client.close(), return_exceptions=True)

    async def _partition_counts(self, client: Any) -> dict[Topic, int]:
        names: dict[Topic, str] = {name: self._settings.topic(name) for name in (*self._outboxes, "replies")}
        # A broker may create a topic that is asked for by name, with the wrong settings. So all are listed instead.
        cluster = await client.fetch_all_metadata()
        counts = {name: len(cluster.partitions_for_topic(topic) or ()) for name, topic in names.items()}
        if missing := [names[name] for name, count in counts.items() if not count]:
            raise InvalidInput(f"missing topics, or no access to: {', '.join(missing)}. Run `signalbox topics create`")
        await client.set_topics(list(names.values()))
        return counts

    async def _open_lane(self, consumer: Any) -> None:
        """The position is fixed before any request goes out, and kept through an outage, so no reply is passed over."""
        lane = TopicPartition(self._settings.topic("replies"), self.lane)
        consumer.assign([lane])
        if self._next_reply is None:
            self._next_reply = await consumer.position(lane)
        else:
            consumer.seek(lane, self._next_reply)

    async def _read_replies(self, consumer: Any) -> None:
        while True:
            for replies in (await consumer.getmany(timeout_ms=1000)).values():
                for reply in replies:
                    self._on_reply(reply.value or b"")
                    self._next_reply = reply.offset + 1

    async def _deliver(self, producer: Any, name: Topic, partitions: int) -> None:
        """What gathers while one round is on its way goes together in the next, as one batch for each partition."""
        while True:
            by_partition = defaultdict[int, dict[int, Message]](dict)
            for ticket, message in (await self._outboxes[name].oldest(BATCH_BYTES)).items():
                by_partition[shard_of(message.key, partitions)][ticket] = message
            await asyncio.gather(*(self._send(producer, name, *each) for each in by_partition.items()))

    async def _send(self, producer: Any, name: Topic, partition: int, messages: dict[int, Message]) -> None:
        batch = producer.create_batch()
        lane, tickets = [(wire.REPLY_LANE, b"%d" % self.lane)], []
        for ticket, each in messages.items():
            key, timestamp = each.key.encode(), each.timestamp_ms
            headers = lane + each.headers if each.wants_reply else each.headers
            if batch.append(key=key, value=each.value, headers=headers, timestamp=timestamp):
                tickets.append(ticket)
        acknowledged = await producer.send_batch(batch, self._settings.topic(name), partition=partition)
        try:
            await acknowledged
        except KafkaError as error:
            if not error.retriable:
                self._on_refused(name, self._outboxes[name].remove(tickets), error)
        else:
            self._outboxes[name].remove(tickets)
