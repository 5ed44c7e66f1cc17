"""The demo's traffic, through the library or through a worker. Each leaves the audit log in the folder."""

import secrets
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import msgspec

from signalbox.audit import Writer
from signalbox.audit.log import from_kafka
from signalbox.demo.providers import World
from signalbox.library import Router

BLOCK = 25
REQUESTS_PER_S = 500
MANIFEST, STATE, AUDIT, EVENTS = "signalbox.toml", "router.state", "audit.jsonl", "events.jsonl"

Advance = Callable[[int], None]


def blocks(world: World) -> Iterator[range]:
    return (range(start, min(start + BLOCK, len(world.prompts))) for start in range(0, len(world.prompts), BLOCK))


def through_library(world: World, folder: Path, advance: Advance) -> None:
    """On simulated time, so every run gives the same choices. It also leaves the events, for `signalbox replay`."""
    start, as_lines = 1.7e9, msgspec.json.Encoder().encode_lines
    with Writer(folder / AUDIT, append=False) as log, (folder / EVENTS).open("wb") as events:
        router = Router.load(folder / STATE, audit=log.write)
        for block in blocks(world):
            ts = start + block.start / REQUESTS_PER_S
            requests = [world.request(i, ts) for i in block]
            signals = [
                world.signal(i, c.model, ts) for i, c in zip(block, router.route(requests), strict=True) if c.model
            ]
            router.observe(signals)
            events.write(as_lines([*requests, *signals]))
            advance(len(block))


def through_kafka(world: World, folder: Path, advance: Advance) -> str:
    """In a new namespace, whose name is returned, with a worker in a process of its own."""
    from signalbox.client import Client
    from signalbox.kafka import topics
    from signalbox.kafka.errors import Unreachable
    from signalbox.kafka.settings import Settings

    settings = Settings.read(signalbox_namespace=f"signalbox-demo-{secrets.token_hex(3)}")
    topics.create(settings, 3, lanes=1)
    arguments = [
        "worker",
        "--namespace",
        settings.namespace,
        "--manifest",
        str(folder / MANIFEST),
        "--state",
        str(folder / STATE),
    ]
    with (
        (folder / "worker.log").open("wb") as errors,
        subprocess.Popen([sys.executable, "-m", "signalbox", *arguments], stderr=errors) as worker,
    ):
        try:
            with Client(settings) as client:
                for block in blocks(world):
                    due = time.monotonic() + BLOCK / REQUESTS_PER_S
                    for i, future in zip(block, [client.submit(world.request(i)) for i in block], strict=True):
                        if model := future.result(60).model:
                            client.observe(world.signal(i, model))
                    advance(len(block))
                    time.sleep(max(due - time.monotonic(), 0))
            time.sleep(0.5)  # for the last signals
        except TimeoutError:
            raise Unreachable(f"the worker gave no decision: see {errors.name}") from None
        finally:
            worker.terminate()
    with Writer(folder / AUDIT, append=False) as log:
        for record, _ in from_kafka(settings):
            log.write([record])
    return settings.namespace
