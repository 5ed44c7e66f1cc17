"""The gateway's end of the socket to its keeper. It starts the keeper, and starts another if that one dies."""

import asyncio
import os
import socket
import subprocess
import sys
from contextlib import suppress
from itertools import count

import structlog
from msgspec.structs import replace

from signalbox.gateway.deciding.orders import Close, Opening, Reply, Result, line_of, read_reply
from signalbox.gateway.errors import GatewayError
from signalbox_schemas.errors import InvalidInput

RESTART_S = 1.0
"""The wait after a keeper has failed to start."""
STOPPED = "The router has stopped, and is being restarted."

log = structlog.get_logger()


class Stopped(GatewayError):
    def __init__(self) -> None:
        super().__init__(503, "router_unavailable", STOPPED, retry_after_s=RESTART_S)


class Link:
    """Building it waits until the folder is open, and raises InvalidInput if it cannot be."""

    def __init__(self, opening: Opening) -> None:
        self.opening = opening
        self._keeper, connection = _started(opening)
        # Each order that has no result yet, by its number, and who waits for it. No one waits for one that was told.
        self._owed: dict[int, tuple[bytes, asyncio.Future[Result] | None]] = {}
        self._numbers = count()
        self._unsent: list[bytes] = []
        self._writer: asyncio.StreamWriter | None = None
        self._loop = asyncio.get_running_loop()
        self._following = self._loop.create_task(self._follow(connection))
        self.trouble: str | None = None

    def ask(self, order: bytes) -> asyncio.Future[Result]:
        """It fails with `Stopped` if the keeper has died, and then the order may or may not have been carried out."""
        if self.trouble is STOPPED:
            raise Stopped
        self._queue(order, future := self._loop.create_future())
        return future

    def tell(self, order: bytes) -> None:
        """For an order that is safe to repeat. It is carried out even if either process is killed right after."""
        self._queue(order, None)
        self._send()

    async def close(self) -> None:
        try:
            await self.ask(line_of(Close()))
        except GatewayError as error:
            log.error("the latest attempts were not written, and keep their predicted cost", error=error.message)
        self._following.cancel()
        await asyncio.wait([self._following])
        self._keeper.wait()

    def _queue(self, order: bytes, future: asyncio.Future[Result] | None) -> None:
        """What is queued in one turn of the loop is sent together."""
        if not self._unsent:
            self._loop.call_soon(self._send)
        self._unsent.append(order)
        self._owed[next(self._numbers)] = order, future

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
                        self._hear(read_reply(await reader.readuntil()))
            finally:
                self._writer.close()
            self._give_up()
            connection = await self._restart()

    def _hear(self, reply: Reply) -> None:
        self.trouble = reply.trouble
        for number, result in reply.results.items():
            _, future = self._owed.pop(number)
            if future is None or future.done():
                if result.refusal is not None:
                    log.error("an event was not counted", error=result.refusal)
            elif result.refusal is not None:
                message = f"The router cannot take it: {result.refusal}."
                future.set_exception(GatewayError(400, "invalid_request", message))
            else:
                future.set_result(result)

    def _give_up(self) -> None:
        """The keeper has died. What it was told goes to the next one, which knows a signal that has been counted."""
        owed, self._owed, self._numbers = self._owed, {}, count()
        self._unsent, self.trouble = [], STOPPED
        for order, future in owed.values():
            if future is None:
                self._queue(order, None)
            elif not future.done():
                future.set_exception(Stopped())

    async def _restart(self) -> socket.socket:
        log.error("the router has stopped, and is being restarted", status=await asyncio.to_thread(self._keeper.wait))
        while True:
            try:
                # A state file that has changed meanwhile is for the gateway's next start.
                self._keeper, connection = await asyncio.to_thread(_started, replace(self.opening, state=None))
            except (InvalidInput, OSError) as error:
                log.error("the router could not be restarted", error=str(error))
                await asyncio.sleep(RESTART_S)
            else:
                self.trouble = None
                return connection


def _started(opening: Opening) -> tuple["subprocess.Popen[bytes]", socket.socket]:
    ours, theirs = socket.socketpair()
    with theirs:
        keeper = subprocess.Popen(
            [sys.executable, "-P", "-m", "signalbox.gateway.deciding.keeper_process"],
            stdin=theirs.fileno(),
            env={"OMP_NUM_THREADS": "1"} | os.environ,  # BLAS threads would only spin, and take the gateway's core.
            process_group=0,  # A kill of the gateway's whole group leaves it to commit what it was sent.
        )
    trouble: str | None = "the router did not start: see the log"
    with suppress(ConnectionError), ours.makefile("rb") as replies:
        ours.sendall(line_of(opening))
        if line := replies.readline():
            trouble = read_reply(line).trouble
    if trouble is not None:
        ours.close()
        keeper.wait()
        raise InvalidInput(trouble)
    log.info("the keeper has opened the data folder", pid=keeper.pid)
    return keeper, ours
