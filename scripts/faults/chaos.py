"""The faults."""

import random
import signal
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from scripts.faults.failover import ManagedRedis
from scripts.faults.gateways import StreamingGateway
from scripts.faults.load import Load
from scripts.faults.victim import TRIPWIRES
from scripts.harness import Namespace, WorkerProcess, eventually
from scripts.stack import Server
from signalbox.demo.providers import MANIFEST
from signalbox.kafka import stored
from signalbox.kafka.errors import Unreachable
from signalbox.worker.driver import SESSION_S
from signalbox_schemas.errors import InvalidInput

SHARDS = 3


@dataclass(kw_only=True)
class Chaos:
    brokers: Sequence[Server]
    redis: Server | ManagedRedis
    space: Namespace
    key: Path
    load: Load
    gateways: Sequence[StreamingGateway]
    draw: random.Random
    mutant: str
    violations: list[str] = field(default_factory=list)
    doomed: set[int] = field(default_factory=set)

    def faults(self) -> dict[str, Callable[[], None]]:
        tripwires = {name: partial(self.trip, name) for name in TRIPWIRES}
        others = (
            self.kill, self.kill_recovering, self.scale, self.terminate, self.restart_broker, self.redis_down,
            self.redis_rolled_back, self.redis_emptied, self.checkpoint_damaged, self.aborted_input, self.publish,
        )  # fmt: skip
        faults = tripwires | {fault.__name__.replace("_", "-"): fault for fault in others}
        if isinstance(self.redis, ManagedRedis):
            faults["redis-failover"] = self.redis.fail_over
        if self.gateways:
            faults["kill-gateways"] = self.kill_gateways
        return faults

    def start(self, armed: str = "") -> WorkerProcess:
        return self.space.start(
            "--signing-key", self.key, module="scripts.faults.victim", MUTANT=self.mutant, ARMED=armed
        )

    def alive(self) -> list[WorkerProcess]:
        return [worker for worker in self.space.workers if worker.poll() is None]

    def victim(self) -> WorkerProcess:
        worker = self.draw.choice([worker.ready() for worker in self.alive()])
        self.doomed.add(worker.pid)
        return worker

    def kill(self) -> None:
        worker = self.victim()
        time.sleep(self.draw.random())
        worker.kill()
        worker.wait()
        self.start()

    def kill_recovering(self) -> None:
        self.terminate(replace=False)
        worker = self.start(armed="kill-recovering")
        self.doomed.add(worker.pid)
        worker.wait(60)
        self.start()

    def trip(self, tripwire: str) -> None:
        worker = self.victim()
        worker.send_signal(signal.SIGRTMIN + TRIPWIRES.index(tripwire))
        if tripwire.startswith("kill"):
            worker.wait(60)
            self.start()
            return
        self.doomed.remove(worker.pid)
        worker.wait_until_frozen()
        try:
            time.sleep(SESSION_S)
            self.await_progress()  # Its shards have moved, and have gone on without it.
        finally:
            worker.send_signal(signal.SIGCONT)
        time.sleep(1)

    def terminate(self, replace: bool = True) -> None:
        worker = self.victim()
        worker.terminate()
        if worker.wait(30):
            self.violations.append(f"SIGTERM gave exit code {worker.returncode}: see {worker.log}")
        if replace:
            self.start()

    def scale(self) -> None:
        """From 2 workers to 1, to 3, and back."""
        self.terminate(replace=False)
        self.await_progress()
        for worker in [self.start(), self.start()]:
            worker.ready()
        self.await_progress()
        self.terminate(replace=False)

    def restart_broker(self) -> None:
        broker = self.draw.choice(self.brokers)
        broker.stop()
        time.sleep(3 * self.draw.random())
        if len(self.brokers) > 1:
            self.await_progress()  # The others must carry on without it.
        broker.start()

    def kill_gateways(self) -> None:
        for gateway in self.gateways:
            gateway.kill_mid_stream()

    def upgrade(self) -> None:
        """An old worker that is given a shard which a new one has had exits, as the manual says."""
        old_workers = self.alive()
        self.doomed |= {worker.pid for worker in old_workers}
        for worker in old_workers:
            time.sleep(2 + 3 * self.draw.random())
            worker.send_signal(self.draw.choice([signal.SIGTERM, signal.SIGKILL]))
            worker.wait(30)
            self.start().ready()
            self.await_progress()

    def redis_down(self) -> None:
        """A worker is replaced meanwhile, so shards must recover without it."""
        self.space.settings.redis().save()
        self.redis.stop()
        self.terminate()
        time.sleep(2)
        self.redis.start()

    def redis_rolled_back(self) -> None:
        self.space.settings.redis().save()
        self.await_progress()
        self.redis.stop()
        self.redis.start()
        self.terminate()

    def redis_emptied(self) -> None:
        self._behind_a_restart(lambda: self.space.settings.redis().flushall())

    def checkpoint_damaged(self) -> None:
        name = self.draw.choice(["checkpoint", "sums", "number", "bulletin"])
        redis, prefix = self.space.settings.redis(), self.space.settings.namespace
        self._behind_a_restart(
            lambda: [redis.hset(f"{prefix}:shard:{shard}", name, b"SBOX\x01 damaged bytes") for shard in range(SHARDS)]
        )

    def aborted_input(self) -> None:
        self.load.abort_a_transaction()

    def publish(self) -> None:
        changed = self.space.folder / "changed.toml"
        changed.write_text(MANIFEST.replace("lambda = 0.1", f"lambda = {self.draw.uniform(0.05, 0.5)}"))
        if (result := self.space.run("publish", "--manifest", changed)).returncode:
            self.violations.append(f"publish failed: {result.stderr}")

    def _behind_a_restart(self, damage: Callable[[], object]) -> None:
        """With no worker running to mend it first."""
        count = len(self.alive())
        for _ in range(count):
            self.terminate(replace=False)
        damage()
        for _ in range(count):
            self.start()

    def counts(self) -> list[dict[str, int]]:
        with suppress(Unreachable, InvalidInput):
            return [saved.checkpoint.front.progress.counts for saved in stored.checkpoints(self.space.settings)]
        return []

    def await_progress(self) -> None:
        """Until the shards have caught up with all that was sent by now."""
        sent = len(self.load.requests) + 1
        eventually(
            lambda: sum(counts.get("requests", 0) for counts in self.counts()) >= sent, 90, "the shards to catch up"
        )

    def await_the_end(self) -> None:
        """Stop the load, and wait until the shards have taken all of it."""

        def total(*names: str) -> int:
            return sum(counts.get(name, 0) for counts in self.counts() for name in names)

        self.load.finish()
        eventually(lambda: total("matched", "unmatched", "late") >= len(self.load.signals), what="the last signals")
        eventually(lambda: total("requests") >= len(self.load.requests), what="the last requests")
        time.sleep(1)

    def stop_workers(self) -> None:
        for worker in self.space.workers:
            if worker.poll() is not None and worker.pid not in self.doomed:
                self.violations.append(f"a worker exited by itself: see {worker.log}")
            worker.terminate()
        for worker in self.space.workers:
            worker.wait(30)
