"""The worker process: a Faust app whose agent hands each fetched batch to its shard's runner."""

import asyncio
import copy
import itertools
import signal
import tempfile
import threading
import time
from collections.abc import AsyncIterable, Coroutine, Sequence
from contextlib import suppress
from typing import Any

import faust
import structlog
from redis import AuthenticationError, RedisError

from signalbox.core.chain import Signer
from signalbox.kafka import topics
from signalbox.kafka.control import Follower
from signalbox.kafka.errors import Unreachable
from signalbox.kafka.settings import Settings, Topic
from signalbox.resharding import seeded
from signalbox.worker import health
from signalbox.worker.crew import DRAIN_S, Crew
from signalbox.worker.driver import Feed, Fetched
from signalbox.worker.exchange import Exchange
from signalbox.worker.inbox import INPUTS
from signalbox.worker.metrics import Metrics
from signalbox.worker.runner import Runner, Surroundings
from signalbox.worker.threads import in_thread
from signalbox_schemas.errors import InvalidInput
from signalbox_schemas.manifest import Manifest
from signalbox_state.redis_store import RedisStore
from signalbox_state.shard import ShardState

MAX_BACKLOG_BYTES = 16 * 2**20
PAUSE_PER_SHARD_S = 0.002
"""Between small transactions. Back to back they saturate worker and broker, and every decision then waits longer."""
STUCK_S = 30.0
MAX_RECOVERIES = 4
"""How many shards recover at once. Each holds its snapshot twice over meanwhile."""

log = structlog.get_logger()


class Worker:
    """`manifest` and `states` only seed a namespace that has no state yet."""

    def __init__(
        self, settings: Settings, manifest: Manifest, states: Sequence[ShardState], sign: Signer | None
    ) -> None:
        self._settings, self._manifest, self._states, self._sign = settings, manifest, states, sign
        self._metrics = Metrics()
        self._crew: Crew | None = None
        self._assignments = asyncio.Queue[set[int]]()
        self._assigning = asyncio.Lock()
        self._is_member, self._turned_at = False, time.monotonic()
        self._stop = asyncio.Event()
        self._error: Exception | None = None
        self._app: faust.App | None = None

    async def run(self) -> None:
        """Until SIGTERM or SIGINT, which drain. Raises InvalidInput for what no retry can mend."""
        settings = self._settings
        for number in signal.SIGTERM, signal.SIGINT:
            asyncio.get_running_loop().add_signal_handler(number, self._stop.set)
        probes = {"/healthz": self._is_healthy, "/readyz": self._is_ready}
        server = health.serve(
            settings.signalbox_http_host, settings.signalbox_http_port, self._metrics.registry, probes
        )
        log.info("starting", namespace=settings.namespace, http_port=server.server_port, manifest=self._manifest.digest)
        stop_following = threading.Event()
        background = [self._watched(self._beat()), self._watched(self._start(stop_following))]
        with tempfile.TemporaryDirectory() as self._folder:
            await self._stop.wait()
            self._is_member = False
            async with self._assigning:
                if self._crew is not None:
                    await self._crew.stop()
            stop_following.set()
            if self._app is not None:
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._app.stop(), DRAIN_S)
        for task in background:
            task.cancel()
        log.info("stopped")
        if self._error:
            raise self._error

    async def _start(self, stop_following: threading.Event) -> None:
        settings = self._settings
        counts = await self._wait_for_services()
        shards = counts["requests"]
        control, caught_up = Follower(settings), threading.Event()
        threading.Thread(target=control.follow, args=(caught_up, stop_following), name="control", daemon=True).start()
        while not caught_up.is_set():
            await asyncio.sleep(0.02)
        exchange = Exchange(RedisStore(settings.redis(), settings.namespace), shards)
        await exchange.turn()
        loop = asyncio.get_running_loop()
        feed = Feed(
            settings,
            is_full=self._is_full,
            on_assigned=lambda given: loop.call_soon_threadsafe(self._assignments.put_nowait, given),
            on_loss=self._on_loss,
        )
        seeds = seeded(self._states, self._manifest, shards)
        self._seed_prior = seeds[0].prior.digest if self._states else None

        def seed(shard: int) -> ShardState:
            """A copy, as a failed start may need it again. The large prior is shared."""
            return copy.deepcopy(seeds[shard], {id(seeds[0].prior): seeds[0].prior})

        self._world = Surroundings(
            settings=settings,
            shards=shards,
            lanes=counts["replies"],
            seed=seed,
            sign=self._sign,
            feed=feed,
            exchange=exchange,
            control=control,
            metrics=self._metrics,
            recoveries=asyncio.Semaphore(MAX_RECOVERIES),
            pause_s=lambda: PAUSE_PER_SHARD_S * len(self._runners),
        )
        self._crew = crew = Crew(self._world, on_ready=self._compare_seed, on_fatal=self._fail)
        self._app = app = self._faust_app(feed, shards)
        await app.start()
        tasks = [self._watched(exchange.run(self._on_exchange)), self._watched(self._follow_the_group(crew))]
        await app.wait_until_stopped()
        for task in tasks:
            task.cancel()
        if not self._stop.is_set():
            raise RuntimeError("Faust stopped") from app.crash_reason

    async def _wait_for_services(self) -> dict[Topic, int]:
        try:
            await in_thread(self._settings.redis().ping)
        except AuthenticationError as error:
            raise InvalidInput(f"Redis refused the credentials in REDIS_URL: {error}") from None
        except RedisError as error:
            log.warning("Redis is not available", error=str(error))
        while True:
            try:
                return await in_thread(topics.check, self._settings)
            except Unreachable as error:
                log.warning("waiting for Kafka", error=str(error))
                await asyncio.sleep(1)

    def _faust_app(self, feed: Feed, shards: int) -> faust.App:
        app = faust.App(
            self._settings.namespace,
            broker="kafka://",  # The feed makes the connection.
            datadir=self._folder,
            web_enabled=False,
            topic_allow_declare=False,
            topic_disable_leader=True,
            stream_wait_empty=False,
            stream_recovery_delay=0.0,
        )
        app.boot_strategy.enable_kafka_producer = False
        inputs = [self._settings.topic(name) for name in INPUTS]
        feed.install(app, list(itertools.product(inputs, range(shards))))

        @app.agent(app.topic(*inputs, acks=False, value_serializer="raw"))
        async def router(batches: AsyncIterable[Fetched]) -> None:
            async for batch in batches:
                if runner := self._runners.get(batch.partition):
                    runner.inbox.put(batch)

        return app

    async def _follow_the_group(self, crew: Crew) -> None:
        while True:
            shards = await self._assignments.get()
            if max(shards, default=0) >= self._world.shards:
                raise InvalidInput(
                    f"an input topic now has more than {self._world.shards} partitions. {topics.WAY_OVER}"
                )
            async with self._assigning:
                if self._stop.is_set():
                    return
                await crew.assign(shards)
                self._is_member = True

    @property
    def _runners(self) -> dict[int, Runner]:
        return self._crew.runners if self._crew else {}

    def _compare_seed(self, state: ShardState) -> None:
        if state.manifest.digest != self._manifest.digest or self._seed_prior not in (None, state.prior.digest):
            log.warning(
                "--manifest or --state differs from what is active, which stays; use `signalbox publish` to change it",
                active=state.manifest.digest, given=self._manifest.digest,
            )  # fmt: skip

    def _is_healthy(self) -> bool:
        """The loop turns, and no shard keeps failing for a reason of its own."""
        is_sick = self._crew is not None and self._crew.is_sick
        return time.monotonic() - self._turned_at < STUCK_S and not is_sick

    def _is_ready(self) -> bool:
        is_member = self._is_member and self._world.feed.is_in_group
        return is_member and all(runner.is_ready for runner in self._runners.values())

    def _is_full(self) -> bool:
        return (
            sum([runner.inbox.request_bytes for runner in self._runners.values() if runner.is_ready])
            > MAX_BACKLOG_BYTES
        )

    def _on_loss(self, topic: str, partition: int, offsets: int) -> None:
        if offsets < 0:
            reason = (
                f"{topic} partition {partition} ends before the offset that was reached: was it deleted and made again?"
            )
            self._app.loop.call_soon_threadsafe(self._fail, InvalidInput(reason))  # type: ignore[union-attr]
        else:
            log.error("retention deleted input before it was read", topic=topic, shard=partition, offsets=offsets)
            self._metrics.lost_inputs.inc(offsets)

    def _on_exchange(self) -> None:
        self._metrics.redis_up.set(self._world.exchange.is_connected)
        self._metrics.record_pools(self._world.exchange.pools.values())

    async def _beat(self) -> None:
        for beat in itertools.count():
            self._turned_at = time.monotonic()
            for runner in self._runners.values():
                runner.inbox.wake()
                if beat % 40 == 0:
                    runner.inbox.chase()
            await asyncio.sleep(0.05)

    def _watched(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        async def watch() -> None:
            try:
                await work
            except Exception as error:
                self._fail(error)

        return asyncio.create_task(watch())

    def _fail(self, error: Exception) -> None:
        self._error = self._error or error
        self._stop.set()
