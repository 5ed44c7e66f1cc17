"""The keeper: the process that holds a gateway's data folder, and decides and learns in it.

It runs beside the gateway, so no answer waits while the router learns or writes. All the orders that have come are
one batch, and nothing waits for a timer. Its standard input is a socket to the gateway, and it ends when that closes:
if the gateway is killed, the keeper still commits all that it was sent.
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

import msgspec
import structlog
from prometheus_client import CollectorRegistry, Counter, generate_latest

from signalbox import logs
from signalbox.audit import keys
from signalbox.gateway.deciding import orders
from signalbox.gateway.deciding.folder import Folder
from signalbox.gateway.deciding.orders import Close, Opening, Order, Publish, Reply, Report, Result, Review, Standing
from signalbox.spend import Bills
from signalbox_schemas.errors import InvalidInput
from signalbox_schemas.events import Event, Request
from signalbox_schemas.manifest import Manifest
from signalbox_state.claims import InUse

RETRY_S = 1.0
HANDOVER_S = 30.0
"""How long it waits for the keeper of a killed gateway to finish writing."""
READ_BYTES = 2**18

log = structlog.get_logger("signalbox.gateway.deciding.keeper")


class Keeper:
    """Carries out orders. While the folder cannot be written they are counted in memory, and `trouble` says so."""

    def __init__(self, folder: Folder) -> None:
        self._folder, self._registry = folder, CollectorRegistry()
        self._bills = Bills(
            Counter("signalbox_gateway_spend_usd", "What the ledger has billed.", ["model"], registry=self._registry),
            Counter("signalbox_gateway_tenant_spend_usd", "The same, by tenant.", ["tenant"], registry=self._registry),
        )
        self._trouble: str | None = None
        self.is_closed = False

    def carry_out(self, lines: list[bytes]) -> Reply:
        results: list[Result] = []
        events: list[Event] = []
        for order in map(_read, lines):
            if isinstance(order, Request):
                events.append(order)
            elif isinstance(order, Report):
                if order.answered is not None:
                    order.signal.answer_terms = order.answered.terms()
                events.append(order.signal)
            else:
                results += self._feed(events)
                results.append(Result(refusal=order) if isinstance(order, str) else self._obey(order))
                events = []
        results += self._feed(events)
        if self._trouble is not None and not self.is_closed:
            self._commit()
        return Reply(results=results, trouble=self._trouble)

    def _feed(self, events: list[Event]) -> list[Result]:
        if not events:
            return []
        now = time.time()
        for event in events:
            event.ts = now
        self._folder.shard.feed(events)
        output = self._folder.take()
        self._commit()
        self._bills.count(output.records, self._folder.shard.state.manifest)
        answers, steps, results = iter(output.answers), iter(output.steps), []
        for event in events:
            if isinstance(event, Request):
                results.append(Result(decision=next(answers).decision()))
            else:
                results.append(Result(step=next(steps) if event.awaits_step else None))
        for place, reason in output.rejected:
            results[place] = Result(refusal=reason)
        return results

    def _obey(self, order: Publish | Review | Close) -> Result:
        if isinstance(order, Review):
            records, spend_metrics = self._folder.shard.state.chain.seq, generate_latest(self._registry).decode()
            return Result(standing=Standing(records=records, spend_metrics=spend_metrics))
        if isinstance(order, Publish):
            self._folder.publish(Manifest.parse(order.manifest_toml))
        self._commit()
        if isinstance(order, Close):
            self._folder.close()
            self.is_closed = True
            return Result(refusal=self._trouble)
        return Result()

    def _commit(self) -> None:
        try:
            self._folder.commit()
        except OSError as error:
            if self._trouble is None:
                log.error("the data folder cannot be written, so new requests are refused", error=str(error))
            self._trouble = f"The gateway cannot write its data folder: {error.strerror}."
        else:
            self._trouble = None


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
            self._connection.sendall(orders.line_of(reply))


def _read(line: bytes) -> Order | str:
    """The order, or why it is none."""
    try:
        return orders.read_order(line)
    except (msgspec.DecodeError, RecursionError) as error:
        return str(error)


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
        keeper = Keeper(_opened(orders.read_opening(opening)))
    except (InvalidInput, OSError) as error:
        channel.send(Reply(trouble=str(error)))
        return
    gc.freeze()  # What was imported and loaded need not be searched for cycles again.
    channel.send(reply := Reply())
    while not keeper.is_closed:
        reply = keeper.carry_out(channel.receive(None if reply.trouble is None else RETRY_S))
        channel.send(reply)


def main() -> None:
    # A supervisor may signal every process at once, and the gateway needs its keeper while it drains.
    for number in signal.SIGTERM, signal.SIGINT, signal.SIGHUP:
        signal.signal(number, signal.SIG_IGN)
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
