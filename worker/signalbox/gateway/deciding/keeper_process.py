"""The keeper's process. It runs beside the gateway, so no answer waits while the router learns or writes.

Its standard input is a socket to the gateway, and it ends when that closes: if the gateway is killed, the keeper still
commits all that it was sent.
"""

import gc
import os
import select
import signal
import socket
import sys
import time
from contextlib import suppress
from pathlib import Path

import structlog

from signalbox import logs
from signalbox.audit import keys
from signalbox.gateway.deciding.folder import Folder
from signalbox.gateway.deciding.keeper import Keeper
from signalbox.gateway.deciding.orders import Opening, Reply, line_of, read_opening
from signalbox_schemas.errors import InvalidInput
from signalbox_schemas.manifest import Manifest
from signalbox_state.claims import InUse

HANDOVER_S = 30.0
"""How long it waits for the keeper of a killed gateway to finish writing."""
READ_BYTES = 2**18

log = structlog.get_logger("signalbox.gateway.deciding.keeper")


class Channel:
    def __init__(self, connection: socket.socket) -> None:
        self._connection, self._unfinished = connection, bytearray()

    def receive(self, timeout_s: float | None = None) -> list[bytes]:
        """The whole lines that have come, or none after the timeout. It raises EOFError once the gateway has gone."""
        while timeout_s is None or select.select([self._connection], [], [], timeout_s)[0]:
            data = b""
            with suppress(ConnectionError):
                data = self._connection.recv(READ_BYTES)
            if not data:
                raise EOFError
            whole, newline, rest = data.rpartition(b"\n")
            if newline:
                earlier, self._unfinished = bytes(self._unfinished), bytearray(rest)
                return (earlier + whole).split(b"\n")
            self._unfinished += data
        return []

    def send(self, reply: Reply) -> None:
        with suppress(ConnectionError):  # What a killed gateway had sent must still be read.
            self._connection.sendall(line_of(reply))


def _opened(opening: Opening) -> Folder:
    sign = keys.signer(Path(opening.signing_key)) if opening.signing_key else None
    state = Path(opening.state) if opening.state else None
    manifest, deadline = Manifest.parse(opening.manifest_toml), time.monotonic() + HANDOVER_S
    while True:
        try:
            return Folder(Path(opening.folder), manifest, state, sign)
        except InUse:  # Each try has waited a little for the lock.
            if time.monotonic() > deadline:
                raise


def _serve(channel: Channel) -> None:
    [opening] = channel.receive()
    try:
        keeper = Keeper(_opened(read_opening(opening)))
    except (InvalidInput, OSError) as error:
        channel.send(Reply(trouble=str(error)))
        return
    gc.freeze()  # What was imported and loaded need not be searched for cycles again.
    channel.send(Reply())
    while not keeper.is_closed:
        try:
            lines = channel.receive(keeper.idle_s)
        except EOFError:
            keeper.catch_up()
            raise
        if (reply := keeper.carry_out(lines)).results:
            channel.send(reply)
        if not lines or keeper.idle_s == 0:
            channel.send(keeper.catch_up())


def main() -> None:
    # A supervisor may signal every process at once, and the gateway needs its keeper while it drains.
    for number in signal.SIGTERM, signal.SIGINT, signal.SIGHUP:
        signal.signal(number, signal.SIG_IGN)
    if sys.platform == "linux":
        # Otherwise each order wakes the keeper on the gateway's own core, and stops the gateway until it is done.
        with suppress(OSError):  # A sandbox may forbid it.
            os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
    logs.configure()
    gc.set_threshold(100_000)  # as the command does, since batches make many short-lived objects and no cycles
    try:
        _serve(Channel(socket.socket(fileno=sys.stdin.fileno())))
    except EOFError:
        os._exit(0)  # The next gateway needs the folder now. A snapshot that is under way can be made again.
    except Exception:
        # The state in memory may be half changed. The folder has the last good one, which the next keeper will load.
        log.exception("the router failed")
        os._exit(1)


if __name__ == "__main__":
    main()
