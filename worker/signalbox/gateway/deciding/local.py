"""Decides on one shard in this process. All that arrives in one turn of the event loop is one batch."""

import asyncio
import time
from collections.abc import Mapping
from typing import Any

from signalbox.core.shard import Shard
from signalbox.gateway.deciding.folder import Folder
from signalbox.gateway.errors import GatewayError
from signalbox_schemas.events import Decision, Event, Request, Signal
from signalbox_schemas.manifest import Manifest


class Local:
    def __init__(self, folder: Folder) -> None:
        self._folder = folder
        self._shard: Shard = folder.shard
        self._waiting: list[tuple[Event, asyncio.Future[Any]]] = []
        self.trouble: str | None = None

    @property
    def audit_source(self) -> tuple[list[str], Mapping[str, str]]:
        return [str(self._folder.audit_path)], {}

    async def start(self) -> None:
        pass

    async def route(self, request: Request, traceparent: str | None) -> Decision:
        decision: Decision = await self._submit(request)
        return decision

    async def observe(self, signal: Signal) -> None:
        await self._submit(signal)

    def publish(self, manifest: Manifest) -> None:
        self._shard.publish(manifest)
        self._folder.commit()

    async def close(self) -> None:
        self._turn()
        self._folder.close()

    def _submit(self, event: Event) -> asyncio.Future[Any]:
        loop = asyncio.get_running_loop()
        if not self._waiting:
            loop.call_soon(self._turn)
        future = loop.create_future()
        self._waiting.append((event, future))
        return future

    def _turn(self) -> None:
        waiting, self._waiting = self._waiting, []
        now = time.time()
        for event, _ in waiting:
            event.ts = now
        self._shard.feed([event for event, _ in waiting])
        output = self._folder.commit()
        answers, rejected = iter(output.answers), dict(output.rejected)
        for place, (event, future) in enumerate(waiting):
            decision = next(answers).decision() if isinstance(event, Request) else None
            if future.cancelled():
                continue
            if place in rejected:
                future.set_exception(GatewayError(400, "invalid_signal", rejected[place]))
            else:
                future.set_result(decision)
