"""The runners of the shards that the group has given this worker. A shard that it keeps goes on through a rebalance."""

import asyncio
import time
from collections import deque
from collections.abc import Callable, Collection

import structlog
from aiokafka.errors import KafkaError

from signalbox.worker.runner import Runner, Surroundings
from signalbox_schemas.errors import InvalidInput
from signalbox_state.shard import ShardState

DRAIN_S = 5.0
"""How long a shard has to commit the batch in hand before it is dropped."""
REJOIN_AFTER_S = 0.5
"""The wait after a failure. It keeps a broker that is down from being asked in a tight loop."""
SICK_AFTER, SICK_WITHIN_S = 3, 60.0
"""This many shard failures that Kafka did not cause, within this time, fail the health check."""

log = structlog.get_logger()


class Crew:
    """`on_fatal` gets the errors that no retry can mend."""

    def __init__(
        self, world: Surroundings, on_ready: Callable[[ShardState], None], on_fatal: Callable[[Exception], None]
    ) -> None:
        self.runners: dict[int, Runner] = {}
        self._world, self._on_ready, self._on_fatal = world, on_ready, on_fatal
        self._tasks: dict[int, asyncio.Task[None]] = {}
        self._faults_at = deque[float](maxlen=SICK_AFTER)

    @property
    def is_sick(self) -> bool:
        return len(self._faults_at) == SICK_AFTER and time.monotonic() - self._faults_at[0] < SICK_WITHIN_S

    async def assign(self, shards: Collection[int]) -> None:
        """Drop the shards that have moved or failed, and recover those that have no runner."""
        kept = {shard for shard, runner in self.runners.items() if shard in shards and not runner.has_failed}
        await self._dismiss(self.runners.keys() - kept)
        self._world.exchange.keep_only(kept)
        self._world.metrics.forget_shards()
        for runner in self.runners.values():
            runner.confirm()
        for shard in sorted(set(shards) - self.runners.keys()):
            runner = Runner(shard, self._world)
            self.runners = self.runners | {shard: runner}  # Other threads read it, so it is never changed in place.
            self._tasks[shard] = asyncio.create_task(self._serve(runner))
        log.info("assigned", shards=sorted(shards))

    async def stop(self) -> None:
        """Let each shard commit the batch in hand, and save its checkpoint."""
        for runner in self.runners.values():
            runner.confirm()
        await self._dismiss(list(self.runners))
        await self._world.exchange.turn()

    async def _dismiss(self, shards: Collection[int]) -> None:
        if not shards:
            return
        tasks = []
        for shard in shards:
            runner, task = self.runners[shard], self._tasks.pop(shard)
            runner.stop()
            if not (runner.is_ready or runner.has_failed):
                task.cancel()
            tasks.append(task)
        self.runners = {shard: runner for shard, runner in self.runners.items() if shard not in shards}
        for task in (await asyncio.wait(tasks, timeout=DRAIN_S))[1]:
            task.cancel()

    async def _serve(self, runner: Runner) -> None:
        try:
            await runner.run(self._on_ready)
        except InvalidInput as error:
            self._on_fatal(error)
        except Exception as error:
            is_own_fault = not isinstance(error, KafkaError | OSError)
            if is_own_fault:
                self._faults_at.append(time.monotonic())
            await runner.wait_for_stop(REJOIN_AFTER_S)
            # A shard that moves is often fenced by its next owner just before this worker hears of the move.
            if is_own_fault or not runner.is_stopping:
                log.error("shard failed", shard=runner.number, error=repr(error), exc_info=is_own_fault)
                self._world.metrics.failures.inc()
            # It may have been fenced. To recover without asking the group would fence the rightful owner in turn.
            if not runner.is_stopping:
                self._world.feed.rejoin()
