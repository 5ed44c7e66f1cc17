"""The faults, and a run of them."""

import random
import signal
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from scripts.faults import checks
from scripts.faults.load import Load
from scripts.faults.victim import TRIPWIRES
from scripts.harness import Namespace, WorkerProcess, eventually
from scripts.stack import Stack
from signalbox.audit import keys
from signalbox.demo.providers import MANIFEST
from signalbox.kafka import stored
from signalbox.kafka.errors import Unreachable
from signalbox.worker.driver import SESSION_S
from signalbox_schemas.errors import InvalidInput

SHARDS = 3


@dataclass
class Outcome:
    requests: int
    violations: list[str]
    resumed_s: dict[str, list[float]]
    """By fault: from its end until Redis showed that the shards had caught up."""


@dataclass
class Chaos:
    stack: Stack
    space: Namespace
    load: Load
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
        return tripwires | {fault.__name__.replace("_", "-"): fault for fault in others}

    def start(self, armed: str = "") -> WorkerProcess:
        return self.space.start(
            "--signing-key", self.space.folder / "key", module="scripts.faults.victim", MUTANT=self.mutant, ARMED=armed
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
        self.stack.kafka.stop()
        time.sleep(3 * self.draw.random())
        self.stack.kafka.start()

    def redis_down(self) -> None:
        """A worker is replaced meanwhile, so shards must recover without it."""
        self.space.settings.redis().save()
        self.stack.redis.stop()
        self.terminate()
        time.sleep(2)
        self.stack.redis.start()

    def redis_rolled_back(self) -> None:
        self.space.settings.redis().save()
        self.await_progress()
        self.stack.redis.stop()
        self.stack.redis.start()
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


def run(
    stack: Stack, folder: Path, names: Sequence[str] | int, seed: int = 0, rate: float = 300, mutant: str = ""
) -> Outcome:
    """Run the named faults in order, or that many in shuffled rounds of every kind."""
    with Namespace(stack.environment, folder, MANIFEST, SHARDS) as space:
        public_key = keys.generate(space.folder / "key")
        chaos = Chaos(stack, space, load := Load(space.settings, SHARDS, rate, seed), random.Random(seed), mutant)
        faults, resumed = chaos.faults(), dict[str, list[float]]()
        if isinstance(names, int):
            names = [name for _ in range(names) for name in chaos.draw.sample(list(faults), len(faults))][:names]
        for worker in [chaos.start(), chaos.start()]:
            worker.ready()
        load.start()
        try:
            chaos.await_progress()
            for count, name in enumerate(names, 1):
                faults[name]()
                ended = time.monotonic()
                chaos.await_progress()
                resumed.setdefault(name, []).append(time.monotonic() - ended)
                print(f"{count}/{len(names)} {name}: caught up in {resumed[name][-1]:.1f} s", flush=True)
            load.finish()
            fates = ("matched", "unmatched", "late")
            eventually(
                lambda: sum(counts.get(fate, 0) for counts in chaos.counts() for fate in fates) >= len(load.signals),
                what="the last signals",
            )
            eventually(
                lambda: sum(counts.get("requests", 0) for counts in chaos.counts()) >= len(load.requests),
                what="the last requests",
            )
            time.sleep(1)
        except (TimeoutError, RuntimeError) as error:
            chaos.violations.append(str(error))
            load.finish()
        chaos.violations += [
            f"a worker exited by itself: see {w.log}"
            for w in space.workers
            if w.poll() is not None and w.pid not in chaos.doomed
        ]
        for worker in chaos.alive():
            worker.terminate()
        for worker in space.workers:
            worker.wait(30)
        return Outcome(
            len(load.requests), [*chaos.violations, *checks.violations(space, load, "--key", str(public_key))], resumed
        )
