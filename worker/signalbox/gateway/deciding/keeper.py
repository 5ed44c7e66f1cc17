"""The keeper: it holds a gateway's data folder, and decides and learns in it.

All the orders that have come are one batch, and no request waits for a timer. Only a routine signal does: one that
nobody waits for, and that cannot change the next decision. Such signals are counted together, after the requests.
"""

import time

import msgspec
import structlog
from prometheus_client import CollectorRegistry, Counter, generate_latest

from signalbox.gateway.deciding.folder import Folder
from signalbox.gateway.deciding.orders import Close, Publish, Reply, Report, Result, Review, Standing, read_order
from signalbox.spend import Bills
from signalbox_schemas.events import Event, Request
from signalbox_schemas.manifest import Manifest

HOLD_S = 0.005
"""How long a routine signal may wait. Longer saves more work, and loses more bills if both processes are killed."""
RETRY_S = 1.0

Batch = dict[int, Request | Report]
"""Orders by their numbers."""

log = structlog.get_logger()


class Keeper:
    """Carries out orders. While the folder cannot be written they are counted in memory, and `trouble` says so."""

    def __init__(self, folder: Folder) -> None:
        self._folder, self._registry = folder, CollectorRegistry()
        self._bills = Bills(
            Counter("signalbox_gateway_spend_usd", "What the ledger has billed.", ["model"], registry=self._registry),
            Counter("signalbox_gateway_tenant_spend_usd", "The same, by tenant.", ["tenant"], registry=self._registry),
        )
        self._orders = 0  # how many have come
        self._held: Batch = {}
        self._held_until = 0.0
        self._trouble: str | None = None
        self.is_closed = False

    @property
    def idle_s(self) -> float | None:
        """How long it may be left alone before `catch_up` is due, or None if there is nothing to catch up on."""
        if self._held:
            return max(self._held_until - time.monotonic(), 0.0)
        return None if self._trouble is None else RETRY_S

    def carry_out(self, lines: list[bytes]) -> Reply:
        results: dict[int, Result] = {}
        batch: Batch = {}
        for number, line in enumerate(lines, self._orders):
            try:
                order = read_order(line)
            except (msgspec.DecodeError, RecursionError) as error:
                results[number] = Result(refusal=str(error))
                continue
            if isinstance(order, Request):
                batch[number] = order
            elif not isinstance(order, Report):
                results |= self._feed(batch | self._released())
                results[number], batch = self._obey(order), {}
            elif self._is_routine(order):
                self._hold(number, order)
            else:  # Signals keep their order, so a grade never overtakes the answer that it is for.
                batch |= self._released() | {number: order}
        self._orders += len(lines)
        return Reply(results=results | self._feed(batch), trouble=self._trouble)

    def catch_up(self) -> Reply:
        """Count the signals that were held, and write whatever the disk has refused so far."""
        results = self._feed(self._released())
        if self._trouble is not None:
            self._commit()
        return Reply(results=results, trouble=self._trouble)

    def _is_routine(self, report: Report) -> bool:
        """A bill changes the room under a cap or a rate, a failure may begin an outage, and a success may end one."""
        policy = self._folder.shard.policy
        is_plain_success = report.signal.status == "ok" and not report.is_awaited
        return is_plain_success and policy.ledger is None and not policy.outages.has_any

    def _hold(self, number: int, report: Report) -> None:
        if not self._held:
            self._held_until = time.monotonic() + HOLD_S
        self._held[number] = report

    def _released(self) -> Batch:
        held, self._held = self._held, {}
        return held

    def _feed(self, batch: Batch) -> dict[int, Result]:
        if not batch:
            return {}
        now = time.time()
        events: list[Event] = [order if isinstance(order, Request) else order.completed() for order in batch.values()]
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
        return dict(zip(batch, results, strict=True))

    def _obey(self, order: Publish | Review | Close) -> Result:
        if isinstance(order, Review):
            if self._trouble is not None:  # Frequent probes must not put off the next try for ever.
                self._commit()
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
