"""Reading committed records outside any consumer group, so that nothing live is touched."""

import time
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from typing import Any

from kafka import KafkaConsumer, TopicPartition

from signalbox.kafka import connection
from signalbox.kafka.errors import Unreachable, reaching_kafka
from signalbox.kafka.settings import Settings, Topic
from signalbox_schemas.errors import InvalidInput
from signalbox_schemas.limits import MAX_EVENT_BYTES

STALL_S = 30.0


class Reader:
    """One topic. Offsets are by partition."""

    def __init__(self, consumer: Any, topic: str) -> None:
        self._consumer, self._topic = consumer, topic
        self.partitions: list[int] = sorted(consumer.partitions_for_topic(topic) or ())
        if not self.partitions:
            raise InvalidInput(f"missing topic, or no access to it: {topic}. Run `signalbox topics create`")

    def beginnings(self) -> dict[int, int]:
        return _by_number(self._consumer.beginning_offsets(self._all()))

    def ends(self) -> dict[int, int]:
        """Up to the first open transaction."""
        return _by_number(self._consumer.end_offsets(self._all()))

    def at_time(self, ts: float) -> dict[int, int]:
        found, ends = (
            _by_number(self._consumer.offsets_for_times(dict.fromkeys(self._all(), int(ts * 1000)))),
            self.ends(),
        )
        return {partition: ends[partition] if at is None else at.offset for partition, at in found.items()}

    def seek(self, starts: Mapping[int, int]) -> None:
        self._consumer.assign([TopicPartition(self._topic, partition) for partition in starts])
        for partition, offset in starts.items():
            self._consumer.seek(TopicPartition(self._topic, partition), offset)
        self._consumer.resume(*self._consumer.assignment())  # An earlier read paused those that it finished.

    def poll(self, timeout_s: float = 0.2) -> list[Any]:
        return [record for records in self._consumer.poll(int(timeout_s * 1000)).values() for record in records]

    def records(self, starts: Mapping[int, int], ends: Mapping[int, int]) -> Iterator[Any]:
        """Commit markers and aborted records take offsets, so the end is found by position, not by the last record."""
        left = {partition: start for partition, start in starts.items() if start < ends[partition]}
        if left:
            self.seek(left)
        deadline = time.monotonic() + STALL_S
        while left:
            yield from (record for record in self.poll() if record.offset < ends[record.partition])
            for partition, before in list(left.items()):
                left[partition] = self._consumer.position(TopicPartition(self._topic, partition), 1000) or before
                if left[partition] > before:
                    deadline = time.monotonic() + STALL_S
                if left[partition] >= ends[partition]:
                    self._consumer.pause(TopicPartition(self._topic, partition))
                    del left[partition]
            if time.monotonic() > deadline:
                raise Unreachable(f"{self._topic} gave nothing for {STALL_S:.0f} s")

    def following(self, starts: Mapping[int, int]) -> Iterator[Any]:
        self.seek(starts)
        while True:
            yield from self.poll()

    def everything(self) -> Iterator[Any]:
        """Up to the present end."""
        return self.records(self.beginnings(), self.ends())

    def _all(self) -> list[Any]:
        return [TopicPartition(self._topic, partition) for partition in self.partitions]


@contextmanager
def reader(settings: Settings, name: Topic) -> Iterator[Reader]:
    with reaching_kafka(settings):
        consumer = KafkaConsumer(
            **connection.for_kafka_python(settings),
            isolation_level="read_committed",
            auto_offset_reset="earliest",
            enable_auto_commit=False,
            allow_auto_create_topics=False,
            metrics_enabled=False,
            fetch_max_wait_ms=200,
            max_poll_records=2000,
            receive_message_max_bytes=8 * MAX_EVENT_BYTES,
            fetch_max_bytes=2 * MAX_EVENT_BYTES,
        )
    with reaching_kafka(settings), closing(consumer):
        yield Reader(consumer, settings.topic(name))


def _by_number(by_partition: Mapping[Any, Any]) -> dict[int, Any]:
    return {partition.partition: value for partition, value in by_partition.items()}
