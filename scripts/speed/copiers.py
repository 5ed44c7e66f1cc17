"""The streaming peers. Each only copies requests to decisions: python -m scripts.speed.copiers faust|transactions"""

import asyncio
import os
import sys
import tempfile

import aiokafka
import faust

SERVERS, NAMESPACE = os.environ["KAFKA_BOOTSTRAP_SERVERS"], os.environ["SIGNALBOX_NAMESPACE"]
SOURCE, SINK = f"{NAMESPACE}.requests", f"{NAMESPACE}.decisions"


def idiomatic_faust_agent() -> None:
    with tempfile.TemporaryDirectory() as folder:
        app = faust.App(
            NAMESPACE,
            broker=f"kafka://{SERVERS}",
            value_serializer="raw",
            key_serializer="raw",
            web_enabled=False,
            datadir=folder,
            topic_disable_leader=True,
        )
        sink = app.topic(SINK)

        @app.agent(app.topic(SOURCE))
        async def copy(requests: faust.Stream) -> None:
            async for key, value in requests.items():
                await sink.send(key=key, value=value)

        faust.Worker(app, quiet=True, loglevel="warning").execute_from_commandline()


async def textbook_transactional_loop() -> None:
    consumer = aiokafka.AIOKafkaConsumer(
        SOURCE,
        bootstrap_servers=SERVERS,
        group_id=NAMESPACE,
        enable_auto_commit=False,
        isolation_level="read_committed",
        auto_offset_reset="earliest",
    )
    async with consumer, aiokafka.AIOKafkaProducer(bootstrap_servers=SERVERS, transactional_id=NAMESPACE) as producer:
        while True:
            if batches := await consumer.getmany(timeout_ms=1000):
                async with producer.transaction():
                    for partition, records in batches.items():
                        for record in records:
                            await producer.send(SINK, record.value, record.key, partition.partition)
                    await producer.send_offsets_to_transaction(
                        {p: records[-1].offset + 1 for p, records in batches.items()}, NAMESPACE
                    )


if __name__ == "__main__":
    idiomatic_faust_agent() if sys.argv[1] == "faust" else asyncio.run(textbook_transactional_loop())
