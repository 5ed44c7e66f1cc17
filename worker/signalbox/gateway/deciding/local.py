"""Decides in the data folder, through the keeper: a second process, which this one starts, and restarts if it dies."""

import asyncio
import os
import socket
import subprocess
import sys
from collections import deque
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import structlog
from msgspec.structs import asdict, replace

from signalbox.core.features.reading import Reading, ReadRequest
from signalbox.gateway.calls.judging import Answered
from signalbox.gateway.deciding import orders
from signalbox.gateway.deciding.orders import (
    Close,
    Opening,
    Publish,
    Reply,
    Result,
    Review,
    Standing,
    line_of,
    report_line,
)
from signalbox.gateway.errors import GatewayError
from signalbox_schemas.errors import InvalidInput
from signalbox_schemas.events import NO_MODEL, Decision, NextStep, Request, Signal
from signalbox_schemas.manifest import Manifest
from signalbox_state.claims import Claim, InUse, claim_on

RESTART_S = 1.0
"""The wait after a keeper has failed to start."""
STOPPED = "The router has stopped, and is being restarted."

log = structlog.get_logger()


class Local:
    """Building it waits until the folder is open, and raises InvalidInput if it cannot be."""

    def __init__(
        self, folder: Path, manifest: Manifest, state: Path | None = None, signing_key: Path | None = None
    ) -> None:
        self._claim = _claim_on(folder)
        self._opening = Opening(
            folder=str(folder),
            manifest_toml=manifest.text,
            state=str(state) if state else None,
            signing_key=str(signing_key) if signing_key else None,
        )
        self._keeper, connection = _started(self._opening)
        # Each order that has no result yet, and who waits for it. No one waits for a signal that was only reported.
        self._owed = deque[tuple[bytes, asyncio.Future[Result] | None]]()
        self._unsent: list[bytes] = []
        self._writer: asyncio.StreamWriter | None = None
        self._loop = asyncio.get_running_loop()
        self._following = self._loop.create_task(self._follow(connection))
        self.trouble: str | None = None

    async def route(self, request: Request, reading: Reading, traceparent: str | None) -> Decision:
        fields: dict[str, Any] = asdict(request) | {"body": None, "prompt": ""}
        future = self._ask(line_of(ReadRequest(**fields, reading=reading)))
        try:
            decision = (await future).decision
        except (asyncio.CancelledError, _Stopped):  # It may have been decided, and its reservation must be freed.
            self.report(Signal(id=f"{request.id}:0", request_id=request.id, model=NO_MODEL, notice="fallback"))
            raise
        assert decision is not None
        return decision

    async def observe(self, signal: Signal) -> None:
        await self._ask(report_line(signal, None))

    def report(self, signal: Signal, answered: Answered | None = None) -> None:
        self._queue(report_line(signal, answered), None)
        self._send()  # Once the socket has it, it is counted even if this process is killed.

    async def step(self, signal: Signal, answered: Answered | None) -> NextStep | None:
        try:
            return (await self._ask(report_line(signal, answered))).step
        except _Stopped:
            self.report(replace(signal, awaits_step=None), answered)
        except GatewayError as error:
            log.error("an event was not counted", error=error.message)
        return None

    async def catch_up(self) -> None:
        await self._standing()

    def publish(self, manifest: Manifest) -> None:
        self._opening.manifest_toml = manifest.text
        self._queue(line_of(Publish(manifest.text)), None)

    async def audit_source(self) -> tuple[list[str], Mapping[str, str]]:
        return [self._opening.folder, str((await self._standing()).records)], {}

    async def spend_metrics(self) -> bytes:
        with suppress(_Stopped):
            return (await self._standing()).spend_metrics.encode()
        return b""

    async def close(self) -> None:
        try:
            await self._ask(line_of(Close()))
        except _Stopped:
            log.error("the router had stopped, so some attempts keep their predicted cost", attempts=len(self._owed))
        self._following.cancel()
        await asyncio.wait([self._following])
        self._keeper.wait()

    async def _standing(self) -> Standing:
        standing = (await self._ask(line_of(Review()))).standing
        assert standing is not None
        return standing

    def _ask(self, order: bytes) -> asyncio.Future[Result]:
        if self.trouble is STOPPED:
            raise _Stopped
        self._queue(order, future := self._loop.create_future())
        return future

    def _queue(self, order: bytes, future: asyncio.Future[Result] | None) -> None:
        """What is queued in one turn of the loop is sent together."""
        if not self._unsent:
            self._loop.call_soon(self._send)
        self._unsent.append(order)
        self._owed.append((order, future))

    def _send(self) -> None:
        if self._unsent and self._writer is not None and not self._writer.is_closing():
            self._writer.write(b"".join(self._unsent))
            self._unsent = []

    async def _follow(self, connection: socket.socket) -> None:
        while True:
            reader, self._writer = await asyncio.open_unix_connection(sock=connection, limit=sys.maxsize // 4)
            try:
                self._send()
                with suppress(asyncio.IncompleteReadError, ConnectionError):
                    while True:
                        self._hear(orders.read_reply(await reader.readuntil()))
            finally:
                self._writer.close()
            self._give_up()
            connection = await self._restart()

    def _hear(self, reply: Reply) -> None:
        self.trouble = reply.trouble
        for result in reply.results:
            _, future = self._owed.popleft()
            if future is None or future.done():
                if result.refusal is not None:
                    log.error("an event was not counted", error=result.refusal)
            elif result.refusal is not None:
                message = f"The router cannot take it: {result.refusal}."
                future.set_exception(GatewayError(400, "invalid_request", message))
            else:
                future.set_result(result)

    def _give_up(self) -> None:
        """The keeper has died. Signals are kept for the next one, which will know any that it has counted already."""
        owed, self._owed, self._unsent, self.trouble = self._owed, deque(), [], STOPPED
        for order, future in owed:
            if future is None:
                self._queue(order, None)
            elif not future.done():
                future.set_exception(_Stopped())

    async def _restart(self) -> socket.socket:
        log.error("the router has stopped, and is being restarted", status=await asyncio.to_thread(self._keeper.wait))
        while True:
            try:
                # A state file that has changed meanwhile is for the gateway's next start.
                self._keeper, connection = await asyncio.to_thread(_started, replace(self._opening, state=None))
            except (InvalidInput, OSError) as error:
                log.error("the router could not be restarted", error=str(error))
                await asyncio.sleep(RESTART_S)
            else:
                self.trouble = None
                return connection


class _Stopped(GatewayError):
    def __init__(self) -> None:
        super().__init__(503, "router_unavailable", STOPPED, retry_after_s=RESTART_S)


def _claim_on(folder: Path) -> Claim:
    """It ends with this process, so the next gateway can tell one that is running from a keeper that is finishing."""
    folder.mkdir(parents=True, exist_ok=True, mode=0o700)
    try:
        claim = claim_on(folder / "gateway")
    except InUse:
        advice = "Give each gateway its own --data, or let them share one learner with --kafka"
        raise InUse(f"{folder} is in use by another process. {advice}") from None
    claim.use()
    return claim


def _started(opening: Opening) -> tuple["subprocess.Popen[bytes]", socket.socket]:
    ours, theirs = socket.socketpair()
    with theirs:
        keeper = subprocess.Popen(
            [sys.executable, "-P", "-m", "signalbox.gateway.deciding.keeper"],
            stdin=theirs.fileno(),
            env={"OMP_NUM_THREADS": "1"} | os.environ,  # BLAS threads would only spin, and take the gateway's core.
            process_group=0,  # A kill of the gateway's whole group leaves it to commit what it was sent.
        )
    trouble: str | None = "the router did not start: see the log"
    with suppress(ConnectionError), ours.makefile("rb") as replies:
        ours.sendall(line_of(opening))
        if line := replies.readline():
            trouble = orders.read_reply(line).trouble
    if trouble is not None:
        ours.close()
        keeper.wait()
        raise InvalidInput(trouble)
    log.info("the keeper has opened the data folder", pid=keeper.pid)
    return keeper, ours
