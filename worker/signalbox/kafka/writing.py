"""Writing from outside a worker."""

from collections.abc import Iterable
from contextlib import closing
from typing import Any

from kafka import KafkaProducer

from signalbox.kafka import connection
from signalbox.kafka.errors import reaching_kafka
from signalbox.kafka.settings import Settings, Topic
from signalbox.kafka.sizes import MESSAGE_BYTES


def producer(settings: Settings, **options: Any) -> Any:
    defaults = {"max_block_ms": 10_000, "batch_size": 2**18, "linger_ms": 0}
    with reaching_kafka(settings):
        return KafkaProducer(
            **connection.for_kafka_python(settings) | defaults | options,
            max_request_size=MESSAGE_BYTES,
            allow_auto_create_topics=False,
            metrics_enabled=False,
        )


def write_whole(settings: Settings, name: Topic, frames: Iterable[tuple[int, bytes, bytes]]) -> int:
    """Write each partition, key and value in one transaction, and return the offset of the first."""
    with (
        reaching_kafka(settings),
        closing(producer(settings, transactional_id=f"{settings.namespace}.admin")) as writer,
    ):
        writer.init_transactions()
        writer.begin_transaction()
        sent = [writer.send(settings.topic(name), value, key, partition=partition) for partition, key, value in frames]
        offsets = [future.get(30).offset for future in sent]
        writer.commit_transaction()
    return int(offsets[0])
