"""Steady, untidy traffic, with a record of what should come of it."""

import random
import threading
import time
import zlib
from collections import deque
from contextlib import closing
from typing import Any

from msgspec import to_builtins

from signalbox.core.learning.lenses import evidence
from signalbox.demo.providers import simulate
from signalbox.kafka import writing
from signalbox.kafka.settings import Settings
from signalbox_schemas.codec import encode, encode_json
from signalbox_schemas.events import Request, Signal
from signalbox_state.pools import OLDER, Pool, PoolKey, Pools

FEEDBACK_LAG = 100


class Load(threading.Thread):
    """Some events are placed as librdkafka would, some have no key, and some are JSON, repeated, poison or aborted."""

    def __init__(self, settings: Settings, shards: int, rate: float, seed: int) -> None:
        super().__init__(daemon=True)
        self.requests: set[str] = set()
        self.signals: set[str] = set()
        self.pools, self.poison = Pools(), 0
        self.errors: list[BaseException] = []
        self._settings, self._shards, self._rate = settings, shards, rate
        self._random, self._world, self._done = random.Random(seed), simulate(2000, seed), threading.Event()
        self._producer = writing.producer(settings, linger_ms=20, delivery_timeout_ms=300_000, max_block_ms=120_000)

    def run(self) -> None:
        unanswered, started = deque[str](), time.monotonic()
        try:
            while not self._done.wait(max(started + len(self.requests) / self._rate - time.monotonic(), 0)):
                number = len(self.requests)
                request = Request(id=f"r{number}", prompt=self._world.prompts[number % 2000])
                self._send("requests", request.id, request)
                self.requests.add(request.id)
                unanswered.append(request.id)
                if len(unanswered) > FEEDBACK_LAG:
                    self._signal(unanswered.popleft())
                if number % 500 == 250:
                    self._poison()
        except Exception as error:
            self.errors.append(error)

    def finish(self) -> None:
        self._done.set()
        self.join()
        self._producer.close(300)

    def abort_a_transaction(self) -> None:
        with closing(writing.producer(self._settings, transactional_id=f"{self._settings.namespace}-load")) as producer:
            producer.init_transactions()
            producer.begin_transaction()
            for number in range(20):
                producer.send(self._settings.topic("requests"), encode(Request(id=f"aborted{number}", prompt="never")))
                producer.send(
                    self._settings.topic("signals"), encode(Signal(id=f"aborted{number}", model="mini", quality=0.0))
                )
            producer.flush()
            producer.abort_transaction()

    def _signal(self, request_id: str) -> None:
        manifest, draw = self._world.manifest, self._random
        terms = {"schema_match": draw.random(), "retries": float(draw.randrange(3))}
        signal = Signal(
            id=f"s-{request_id}", request_id=request_id, model=draw.choice(manifest.names), quality=draw.random(),
            cost_usd=draw.uniform(1e-4, 1e-3), status="error" if draw.random() < 0.05 else "ok",
            lens="answer", terms=terms, weight=draw.uniform(0.5, 2),
        )  # fmt: skip
        self._send("signals", request_id, signal)
        self.signals.add(signal.id)
        lens = manifest.lenses["answer"]
        pool = Pool.of(evidence(lens, terms).u, signal.weight)
        self.pools.merge([(PoolKey("answer", lens.digest, signal.model, OLDER), 1, str(pool.sum_wu), str(pool.sum_w))])

    def _poison(self) -> None:
        value = self._random.choice([b"\xc1 not msgpack", b"", encode({"prompt": "no id"}), b"\x91" * 5000])
        self._produce(self._random.choice(["requests", "signals"]), value)
        self.poison += 1

    def _send(self, name: Any, key: str, event: Request | Signal) -> None:
        # Version 1 sets aside an event with a field that it does not know, even if that field is null.
        fields = {field: value for field, value in to_builtins(event).items() if value is not None}
        for _ in range(2 if self._random.random() < 0.03 else 1):
            style, as_json = self._random.random(), self._random.random() < 0.1
            self._produce(
                name,
                encode_json(fields) if as_json else encode(fields),
                key=None if style < 0.1 else key.encode(),
                partition=zlib.crc32(key.encode()) % self._shards if style > 0.9 else None,
                headers=[("content-type", b"application/json")] if as_json else [],
            )

    def _produce(self, name: Any, value: bytes, **options: Any) -> None:
        self._producer.send(self._settings.topic(name), value, **options).add_errback(self.errors.append)
