"""A run of faults."""

import random
import sys
import time
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from scripts.faults import checks
from scripts.faults.chaos import SHARDS, Chaos
from scripts.faults.failover import ManagedRedis
from scripts.faults.gateways import StreamingGateway
from scripts.faults.load import Load
from scripts.harness import ROOT, Namespace
from scripts.samples import release
from scripts.stack import Server, Stack, free_port
from signalbox.audit import keys
from signalbox.demo.providers import MANIFEST


@dataclass(frozen=True, kw_only=True)
class Options:
    seed: int = 0
    rate: float = 300
    mutant: str = ""
    upgrade: bool = False  # Start with workers of version 1, and replace them one at a time.
    failover: bool = False
    gateways: bool = False


@dataclass
class Outcome:
    requests: int
    violations: list[str]
    resumed_s: dict[str, list[float]]
    """By fault: from its end until Redis showed that the shards had caught up."""


def run(stack: Stack, folder: Path, names: Sequence[str] | int, options: Options) -> Outcome:
    """Run the named faults in order, or that many in shuffled rounds of every kind."""
    with ExitStack() as scope:
        chaos, resumed = _set_up(stack, folder, options, scope), dict[str, list[float]]()
        faults = chaos.faults()
        if isinstance(names, int):
            names = [name for _ in range(names) for name in chaos.draw.sample(list(faults), len(faults))][:names]
        if options.upgrade:
            old_release = release.checked_out(chaos.space.folder / "version-1")
            workers = [chaos.space.start("--signing-key", chaos.key, **old_release) for _ in range(2)]
            faults, names = faults | {"upgrade": chaos.upgrade}, ["upgrade", *names]
        else:
            workers = [chaos.start(), chaos.start()]
        for worker in workers:
            worker.ready()
        chaos.load.start()
        try:
            chaos.await_progress()
            for count, name in enumerate(names, 1):
                faults[name]()
                ended = time.monotonic()
                chaos.await_progress()
                resumed.setdefault(name, []).append(time.monotonic() - ended)
                print(f"{count}/{len(names)} {name}: caught up in {resumed[name][-1]:.1f} s", flush=True)
            chaos.await_the_end()
        except (TimeoutError, RuntimeError) as error:
            chaos.violations.append(str(error))
            chaos.load.finish()
        chaos.stop_workers()
        found = checks.violations(chaos.space, chaos.load, f"{chaos.key}.pub", is_reproducible=not options.upgrade)
        at_gateways = [violation for gateway in chaos.gateways for violation in gateway.violations()]
        return Outcome(len(chaos.load.requests), [*chaos.violations, *found, *at_gateways], resumed)


def _set_up(stack: Stack, folder: Path, options: Options, scope: ExitStack) -> Chaos:
    managed = ManagedRedis(folder, scope) if options.failover else None
    environment = stack.environment | ({"REDIS_URL": managed.url} if managed else {})
    space = scope.enter_context(Namespace(environment, folder, MANIFEST, SHARDS))
    keys.generate(key := space.folder / "key")
    gateways = []
    if options.gateways:
        port = free_port()
        mock = [sys.executable, ROOT / "scripts/speed/mock_upstream.py", str(port)]
        scope.enter_context(Server(space.folder, port, mock))
        for is_replica in False, True:
            own = scope.enter_context(Namespace(environment, folder, MANIFEST, shards=1))
            gateways.append(StreamingGateway(own, f"http://127.0.0.1:{port}/v1", key, is_replica=is_replica))
    return Chaos(
        brokers=stack.brokers,
        redis=managed or stack.redis,
        space=space,
        key=key,
        load=Load(space.settings, SHARDS, options.rate, options.seed),
        gateways=gateways,
        draw=random.Random(options.seed),
        mutant=options.mutant,
    )
