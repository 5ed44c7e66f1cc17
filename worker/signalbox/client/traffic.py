"""What one process has in flight: the requests that await a decision, and the signals that await the broker."""

import logging
import threading
import time
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress

import msgspec

from signalbox.client.link import Link
from signalbox.client.outbox import Message, Outbox
from signalbox.kafka.errors import Unreachable
from signalbox.kafka.settings import Settings, Topic
from signalbox.kafka.wire import Headers
from signalbox.placement import key_of
from signalbox_schemas.codec import decode, encode
from signalbox_schemas.errors import InvalidInput
from signalbox_schemas.events import Decision, NextStep, Request, Signal

MAX_UNSENT_BYTES = 32 * 2**20
"""For requests, and again for signals, of which it holds about 50,000. More would ride out a longer outage."""
COURTESY_S = 1.0
"""How long closing waits for a broker that is away, unless the caller's own signals are at stake."""

log = logging.getLogger("signalbox.client")


class Traffic:
    def __init__(self, settings: Settings, lane: int) -> None:
        self.dropped_signals = 0
        self._requests, self._signals = Outbox(MAX_UNSENT_BYTES), Outbox(MAX_UNSENT_BYTES)
        outboxes: dict[Topic, Outbox] = {"requests": self._requests, "signals": self._signals}
        self.link = Link(settings, lane, outboxes, self._on_reply, self._on_refused)
        self._waiting: dict[str, list[Future[Decision]]] = {}
        self._steps: dict[str, Future[NextStep]] = {}  # by the id of the signal that awaits each
        self._lock = threading.Lock()
        self._unreported, self._last_cause = 0, ""  # the caller's own signals that were dropped since the last flush

    def ask(self, request: Request, headers: Headers) -> Future[Decision]:
        """If the future is cancelled before the request has left, it is never sent."""
        future, request_id = Future[Decision](), request.id
        message = Message(
            key=request_id, value=encode(request), headers=headers, timestamp_ms=_now_ms(), wants_reply=True
        )
        with self._lock:  # It is held until the future is listed, so that no reply can come before that.
            if (ticket := self._requests.put(message)) is not None:
                self._waiting.setdefault(request_id, []).append(future)
        if ticket is None:
            future.set_exception(Unreachable(f"{MAX_UNSENT_BYTES} bytes of requests already wait for Kafka"))
        else:
            future.add_done_callback(lambda done: self._withdraw(request_id, ticket, done))
        return future

    def tell(self, signal: Signal, *, is_notice: bool = False) -> None:
        # An older worker sets aside a signal with a field that it does not know, even if that field is null.
        told = {name: value for name, value in msgspec.to_builtins(signal).items() if value is not None}
        message = Message(
            key=key_of(signal),
            value=encode(told),
            timestamp_ms=_now_ms(),
            is_notice=is_notice,
            wants_reply=bool(signal.awaits_step),
        )
        if self._signals.put(message) is None:
            self._drop([message], f"{MAX_UNSENT_BYTES} bytes of signals already wait for Kafka")

    def tell_for_step(self, signal: Signal) -> Future[NextStep]:
        """Cancel the future if you give up on it. The signal is sent all the same."""
        future = self._steps.setdefault(signal.id, Future[NextStep]())
        future.add_done_callback(lambda _: self._steps.pop(signal.id, None))
        self.tell(signal)
        return future

    def flush(self, timeout: float) -> None:
        is_sent = self._wait_until_sent(timeout)
        self._report_drops()
        if not is_sent:
            raise Unreachable(f"not all was delivered in {timeout:g} s, and the client keeps trying: {self._delay}")

    def close(self, timeout: float) -> None:
        deadline = time.monotonic() + timeout
        while not self._wait_until_sent(min(COURTESY_S, deadline - time.monotonic())) and time.monotonic() < deadline:
            if self.link.problem and all(message.is_notice for message in self._signals.held().values()):
                break
        self.link.stop()
        self._drop(self._signals.remove(self._signals.held()), f"the client was closed: {self._delay}")
        for request_id in list(self._waiting):
            self._resolve(request_id, Unreachable("the client was closed"))
        self._report_drops()

    @property
    def _delay(self) -> str:
        return str(self.link.problem or "Kafka gave no acknowledgement")

    def _wait_until_sent(self, timeout: float) -> bool:
        deadline = time.monotonic() + timeout
        return self._signals.wait_until_sent(timeout) and self._requests.wait_until_sent(deadline - time.monotonic())

    def _on_reply(self, value: bytes) -> None:
        with suppress(InvalidInput):
            decision = decode(value, Decision)
            self._resolve(decision.request_id, decision)
            return
        with suppress(
            InvalidInput, KeyError, InvalidStateError
        ):  # A lane also has other clients' steps, and late ones.
            step = decode(value, NextStep)
            self._steps[step.signal_id].set_result(step)

    def _on_refused(self, name: Topic, messages: list[Message], error: Exception) -> None:
        cause = f"Kafka refused to take {name}: {error}"
        if name == "signals":
            self._drop(messages, cause)
        else:
            log.warning("%s", cause)
            for message in messages:
                self._resolve(message.key, Unreachable(cause))

    def _resolve(self, request_id: str, result: Decision | Exception) -> None:
        with self._lock:
            futures = self._waiting.pop(request_id, [])
        for future in futures:
            with suppress(InvalidStateError):  # Its caller has just given up.
                future.set_exception(result) if isinstance(result, Exception) else future.set_result(result)

    def _withdraw(self, request_id: str, ticket: int, future: Future[Decision]) -> None:
        if not future.cancelled():
            return
        self._requests.remove([ticket])
        with self._lock:
            if others := [other for other in self._waiting.pop(request_id, []) if other is not future]:
                self._waiting[request_id] = others

    def _drop(self, signals: list[Message], cause: str) -> None:
        with self._lock:
            before = self.dropped_signals
            self.dropped_signals = after = before + len(signals)
            if own := sum(not message.is_notice for message in signals):
                self._unreported, self._last_cause = self._unreported + own, cause
        if after.bit_length() > before.bit_length():  # each time that the count doubles, so as not to flood the log
            log.error("%d signals have been dropped: %s", after, cause)

    def _report_drops(self) -> None:
        with self._lock:
            count, self._unreported = self._unreported, 0
        if count:
            raise Unreachable(f"{count} signals were dropped: {self._last_cause}")


def _now_ms() -> int:
    return time.time_ns() // 1_000_000
