"""Decides on one shard in this process. What arrives together is one batch, and nothing waits for a timer."""

import asyncio
import time
from collections.abc import Mapping
from typing import Any

import structlog
from msgspec.structs import asdict

from signalbox.core.features.reading import Reading, ReadRequest
from signalbox.gateway.deciding.folder import Folder
from signalbox.gateway.errors import GatewayError
from signalbox.spend import Bills
from signalbox_schemas.events import NO_MODEL, Decision, Event, Request, Signal
from signalbox_schemas.manifest import Manifest

MORE_TURNS = 3
"""Under load, a batch stays open for this many more turns of the loop. More would share a batch's fixed cost among
more events, and delay each. An event that comes alone is decided at once."""
RETRY_S = 1.0

log = structlog.get_logger()


class Local:
    """While the folder cannot be written, open requests finish and are counted in memory, and new ones are refused."""

    def __init__(self, folder: Folder, bills: Bills | None = None) -> None:
        self._folder, self._bills = folder, bills
        self._waiting: list[tuple[Event, asyncio.Future[Any]]] = []
        self.trouble: str | None = None
        self._failure: str | None = None  # trouble that only a restart mends

    @property
    def audit_source(self) -> tuple[list[str], Mapping[str, str]]:
        return [str(self._folder.audit_path), str(self._folder.shard.state.chain.seq)], {}

    async def route(self, request: Request, reading: Reading, traceparent: str | None) -> Decision:
        fields: dict[str, Any] = asdict(request) | {"body": None, "prompt": ""}
        future: asyncio.Future[Decision] = self._submit(ReadRequest(**fields, reading=reading))
        try:
            return await future
        except asyncio.CancelledError:
            if not future.cancelled():  # It was decided just as its caller left, and its reservation must be freed.
                self._submit(
                    Signal(id=f"{request.id}:0", request_id=request.id, model=NO_MODEL, notice="fallback")
                ).cancel()
            raise

    async def observe(self, signal: Signal) -> None:
        await self._submit(signal)

    def publish(self, manifest: Manifest) -> None:
        if self._failure is None:
            self._folder.publish(manifest)
            self._commit()

    async def close(self) -> None:
        try:
            self._turn()
            self._folder.commit()
        finally:
            self._folder.close()

    def _submit(self, event: Event) -> asyncio.Future[Any]:
        loop = asyncio.get_running_loop()
        if not self._waiting:
            loop.call_soon(self._gather, MORE_TURNS)
        future = loop.create_future()
        self._waiting.append((event, future))
        return future

    def _gather(self, more_turns: int) -> None:
        if more_turns and len(self._waiting) > 1:
            asyncio.get_running_loop().call_soon(self._gather, more_turns - 1)
        else:
            self._turn()

    def _turn(self) -> None:
        # A signal counts even if its caller has left, but a request is no longer wanted.
        waiting = [(event, future) for event, future in self._waiting if isinstance(event, Signal) or not future.done()]
        self._waiting = []
        if not waiting:
            return
        try:
            results = self._results([event for event, _ in waiting])
        except Exception:
            # The state in memory may be half changed. The folder has the last good one, which a restart will load.
            log.exception("the router failed")
            self.trouble = self._failure = "The router failed, and the gateway must be restarted."
            results = [GatewayError(503, "router_unavailable", self.trouble)] * len(waiting)
        for (_, future), result in zip(waiting, results, strict=True):
            if future.done():
                continue
            if isinstance(result, GatewayError):
                future.set_exception(result)
            else:
                future.set_result(result)

    def _results(self, events: list[Event]) -> list[Decision | GatewayError | None]:
        if self._failure is not None:
            return [GatewayError(503, "router_unavailable", self._failure)] * len(events)
        now = time.time()
        for event in events:
            event.ts = now
        self._folder.shard.feed(events)
        output = self._folder.take()
        self._commit()
        if self._bills is not None:
            self._bills.count(output.records, self._folder.shard.state.manifest)
        answers = iter(output.answers)
        results: list[Decision | GatewayError | None] = [
            next(answers).decision() if isinstance(event, Request) else None for event in events
        ]
        for place, reason in output.rejected:
            results[place] = GatewayError(400, "invalid_request", f"The router cannot take it: {reason}.")
        return results

    def _commit(self) -> None:
        try:
            self._folder.commit()
        except OSError as error:
            if self.trouble is None:
                log.error("the data folder cannot be written, so new requests are refused", error=str(error))
                asyncio.get_running_loop().call_later(RETRY_S, self._retry)
            self.trouble = f"The gateway cannot write its data folder: {error.strerror}."
        else:
            self.trouble = self._failure

    def _retry(self) -> None:
        self._commit()
        if self.trouble != self._failure:
            asyncio.get_running_loop().call_later(RETRY_S, self._retry)
