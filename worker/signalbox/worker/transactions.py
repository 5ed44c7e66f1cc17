"""A shard's transactional producer. Its id is the namespace and the shard, so the broker fences any earlier owner."""

import asyncio
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from aiokafka import AIOKafkaProducer, TopicPartition
from aiokafka.errors import MessageSizeTooLargeError
from aiokafka.producer.message_accumulator import BatchBuilder
from aiokafka.record.default_records import DefaultRecordBatch

from signalbox.kafka import connection
from signalbox.kafka.settings import Settings, Topic
from signalbox.kafka.sizes import BATCH_BYTES
from signalbox.kafka.wire import Message
from signalbox.worker.driver import abandon
from signalbox_schemas.errors import InvalidInput

TIMEOUT_S = 10
"""An open transaction holds up every reader, so a dead worker's must end soon."""

Messages = Mapping[tuple[Topic, int], Sequence[Message]]
"""By topic and partition."""


class Transactions:
    def __init__(self, settings: Settings, shard: int) -> None:
        self._settings, self._shard = settings, shard
        self._producer: Any = None

    async def start(self) -> None:
        """Fence the earlier owner, and end the transaction that it left open."""
        self._producer = AIOKafkaProducer(
            **await connection.for_aiokafka(self._settings),
            transactional_id=f"{self._settings.namespace}.{self._shard}",
            transaction_timeout_ms=1000 * TIMEOUT_S,
            request_timeout_ms=1000 * TIMEOUT_S,
            retry_backoff_ms=10,
        )
        await asyncio.wait_for(self._producer.start(), 3 * TIMEOUT_S)

    async def commit(self, messages: Messages, offsets: Mapping[Topic, int] | None = None) -> int:
        """Write all or nothing, and return the journal offset of the first frame.

        After an error, which it is is unknown.
        """
        async with asyncio.timeout(2 * TIMEOUT_S):
            await self._producer.begin_transaction()
            # aiokafka would commit without a batch that failed, and offsets sent while records are
            # in flight cost 100 ms.
            written = await asyncio.gather(*(self._send(*place, some) for place, some in messages.items()))
            if offsets:
                positions = {
                    TopicPartition(self._settings.topic(name), self._shard): at for name, at in offsets.items()
                }
                await self._producer.send_offsets_to_transaction(positions, self._settings.namespace)
            await self._producer.commit_transaction()
        return dict(zip(messages, written, strict=True)).get(("journal", self._shard), -1)

    async def close(self) -> None:
        if self._producer is None:
            return
        with suppress(Exception):
            await asyncio.wait_for(self._producer.stop(), 1)
        with suppress(Exception):  # With no broker, stop() waits for ever and leaves the sender retrying.
            abandon(self._producer)
            await self._producer.client.close()

    async def _send(self, name: Topic, partition: int, messages: Sequence[Message]) -> int:
        topic, batch, sent = self._settings.topic(name), _new_batch(name), list[Any]()
        for key, value, headers, timestamp in messages:
            while batch.append(key=key, value=value, headers=headers, timestamp=timestamp) is None:
                sent.append(await self._producer.send_batch(batch, topic, partition=partition))
                batch = _new_batch(name)
        if messages:
            sent.append(await self._producer.send_batch(batch, topic, partition=partition))
        try:
            written = await asyncio.gather(*sent)
        except MessageSizeTooLargeError:
            # Every retry would fail alike, while the worker looked healthy.
            largest = max(len(value) for _, value, _, _ in messages)
            raise InvalidInput(
                f"{topic} refused a batch whose largest record has {largest} bytes: raise its max.message.bytes"
            ) from None
        return int(written[0].offset) if written else -1


def _new_batch(name: Topic) -> Any:
    """Only the audit log is compressed. It is most of what Kafka stores, and callers' readers may lack the codec."""
    codec = DefaultRecordBatch.CODEC_ZSTD if name == "audit" else DefaultRecordBatch.CODEC_NONE
    return BatchBuilder(BATCH_BYTES, codec, is_transactional=True)
