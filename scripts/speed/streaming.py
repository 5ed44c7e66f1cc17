"""A worker on real Kafka and Redis. The broker, the worker and this load all share the machine."""

import asyncio
import sys
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import uvloop
from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, TopicPartition

from scripts.harness import Namespace, WorkerProcess
from scripts.speed.workload import Workload
from scripts.stack import Stack
from signalbox import Decision
from signalbox.placement import shard_of
from signalbox_schemas.codec import decoder, encode

IN_FLIGHT = 8000


class Gateway:
    """Sends requests and, on each decision that a read_committed reader sees, its signal."""

    def __init__(self, space: Namespace, load: Workload, producer: Any, consumer: Any, *, learns: bool) -> None:
        self._space, self._load, self._producer, self._consumer, self._learns = space, load, producer, consumer, learns
        self._sent: dict[bytes, float] = {}
        self.waits: list[float] = []

    def prepare(self, count: int) -> list[tuple[int, bytes, bytes]]:
        return [
            (shard_of(r["id"], self._space.shards), r["id"].encode(), encode(r)) for r in self._load.requests(count)
        ]

    async def ask(self, messages: list[tuple[int, bytes, bytes]]) -> None:
        self._sent |= dict.fromkeys((key for _, key, _ in messages), time.perf_counter())
        await self._send("requests", messages)

    async def listen(self) -> None:
        read = decoder(Decision).decode
        while True:
            records = [record for some in (await self._consumer.getmany(timeout_ms=100)).values() for record in some]
            now = time.perf_counter()
            self.waits += [now - self._sent.pop(record.key) for record in records]
            if self._learns:
                signals = [
                    (r.partition, r.key, encode(self._load.signal((d := read(r.value)).request_id, d.model)))
                    for r in records
                ]
                await self._send("signals", signals)

    async def until_waiting_for(self, at_most: int) -> None:
        async with asyncio.timeout(60):
            while len(self._sent) > at_most:
                await asyncio.sleep(0.005)

    async def _send(self, name: Any, messages: list[tuple[int, bytes, bytes]]) -> None:
        batches, topic = defaultdict[int, Any](self._producer.create_batch), self._space.settings.topic(name)
        for partition, key, value in messages:
            while batches[partition].append(key=key, value=value, timestamp=None) is None:
                await self._producer.send_batch(batches.pop(partition), topic, partition=partition)
        for partition, batch in batches.items():
            await self._producer.send_batch(batch, topic, partition=partition)


@asynccontextmanager
async def gateway(space: Namespace, load: Workload, *, learns: bool = True) -> AsyncIterator[Gateway]:
    consumer = AIOKafkaConsumer(**space.settings.kafka, isolation_level="read_committed")
    async with consumer, AIOKafkaProducer(**space.settings.kafka, max_batch_size=2**20, acks=1) as producer:
        consumer.assign([TopicPartition(space.settings.topic("decisions"), n) for n in range(space.shards)])
        await consumer.seek_to_end()
        made = Gateway(space, load, producer, consumer, learns=learns)
        listening = asyncio.create_task(made.listen())
        try:
            yield made
        finally:
            listening.cancel()


async def flat_out(gate: Gateway, count: int) -> float:
    """Requests a second."""
    messages, started = gate.prepare(count), time.perf_counter()
    for start in range(0, count, 1000):
        await gate.until_waiting_for(IN_FLIGHT)
        await gate.ask(messages[start : start + 1000])
    await gate.until_waiting_for(0)
    return count / (time.perf_counter() - started)


async def paced(gate: Gateway, seconds: int) -> np.ndarray:
    """The median and 99th percentile, in ms, of the wait at 1,000 requests a second."""
    messages, started, gate.waits = gate.prepare(1000 * seconds), time.perf_counter(), []
    for start in range(0, len(messages), 4):
        await asyncio.sleep(max(started + start / 1000 - time.perf_counter(), 0))
        await gate.ask(messages[start : start + 4])
    await gate.until_waiting_for(0)
    return 1000 * np.quantile(gate.waits[1000:], [0.5, 0.99])


@contextmanager
def serving(
    stack: Stack, folder: Path, load: Workload, shards: int, peer: str = ""
) -> Iterator[tuple[Namespace, WorkerProcess]]:
    with Namespace(stack.environment, folder, load.manifest.text, shards) as space:
        if peer:
            space.workers.append(
                WorkerProcess(
                    [sys.executable, "-m", "scripts.speed.copiers", peer], space.environment, space.folder / "log"
                )
            )
        else:
            load.router().save(space.folder / "state")
            space.start("--state", space.folder / "state").ready()
        yield space, space.workers[0]


def peak_megabytes(worker: WorkerProcess) -> float:
    return int(Path(f"/proc/{worker.pid}/status").read_text().partition("VmHWM:")[2].split()[0]) / 1024


def beside_peers(stack: Stack, folder: Path, history: Path | None) -> Iterator[list[str]]:
    load = Workload(history=history)
    cases = {
        "Signalbox, 3 shards": (3, ""),
        "Faust agent that only copies": (3, "faust"),
        "aiokafka transactional copy loop": (3, "transactions"),
    }
    for name, (shards, peer) in (
        cases | {f"Signalbox, {n} shard{'s' * (n > 1)}": (n, "") for n in (1, 12, 64)}
    ).items():

        async def measure(space: Namespace, peer: str = peer) -> tuple[float, np.ndarray]:
            async with gateway(space, load, learns=not peer) as gate:
                await flat_out(gate, 20_000)
                await paced(gate, 5)
                return await flat_out(gate, 40_000 if peer == "faust" else 200_000), await paced(gate, 20)

        with serving(stack, folder, load, shards, peer) as (space, worker):
            rate, waits = uvloop.run(measure(space))
            yield [name, f"{rate:,.0f}", *(f"{ms:.0f}" for ms in waits), f"{peak_megabytes(worker):.0f}"]


def soak(stack: Stack, folder: Path) -> Iterator[list[str]]:
    """Memory, storage and recovery as the stream grows.

    Recovery runs from the start of a new worker until it is ready.
    """
    load, done = Workload(), 0
    with serving(stack, folder, load, 3) as (space, worker):
        for events in 500_000, 2_500_000, 5_000_000:

            async def more(count: int) -> None:
                async with gateway(space, load) as gate:
                    for _ in range(count // 125_000):
                        await flat_out(gate, 125_000)

            cpu = worker.metric("process_cpu_seconds_total")
            uvloop.run(more(requests := (events - done) // 2))
            cpu, done, megabytes = worker.metric("process_cpu_seconds_total") - cpu, events, peak_megabytes(worker)
            worker.terminate()
            worker.wait()
            redis = space.settings.redis()
            stored = sum(redis.memory_usage(key) for key in redis.scan_iter(f"{space.settings.namespace}:*"))
            started = time.perf_counter()
            worker = space.start().ready()
            recovery = time.perf_counter() - started
            sizes = [
                _bytes_in(stack, space, name) / (events / 2) for name in ("requests", "signals", "decisions", "audit")
            ]
            yield [
                f"{events:,}",
                f"{megabytes:.0f}",
                f"{stored / 2**20:.1f}",
                f"{recovery:.1f}",
                f"{1e6 * cpu / requests:.0f}",
                " + ".join(f"{size:,.0f}" for size in sizes),
            ]


def _bytes_in(stack: Stack, space: Namespace, name: Any) -> int:
    return sum(path.stat().st_size for path in stack.kafka.folder.glob(f"data/{space.settings.topic(name)}-*/*.log"))
