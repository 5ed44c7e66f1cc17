"""Route and observe over Kafka."""

import asyncio
import secrets
import threading
from collections.abc import Mapping
from concurrent.futures import Future, InvalidStateError
from contextlib import ExitStack, closing, suppress
from typing import Any, Self

from kafka.errors import KafkaError

from signalbox.client.fallback import Fallback
from signalbox.kafka import reading, wire, writing
from signalbox.kafka.errors import Unreachable, reaching_kafka
from signalbox.kafka.settings import Settings, Topic
from signalbox_schemas.codec import decode, encode, validate
from signalbox_schemas.errors import InvalidInput
from signalbox_schemas.events import Decision, Request, Signal

CLOSE_S = 10.0


class RouteTimeout(TimeoutError):
    """No decision came in time, and no fallback could serve the request."""


class Client:
    """One client serves a whole process: any number of threads and tasks may use it at once.

    It reads one lane, a partition of NS.replies, and so sees only its own decisions and those of any client that
    shares the lane. `lane` is random unless given; a gateway's ordinal makes a good one.
    """

    def __init__(self, settings: Settings, *, fallback: Fallback | None = None, lane: int | None = None) -> None:
        self._settings, self._fallback = settings, fallback
        self._waiting: dict[str, list[Future[Decision]]] = {}
        self._lock, self._closed = threading.Lock(), threading.Event()
        self._unsent: list[BaseException] = []
        with ExitStack() as resources:
            self._replies = resources.enter_context(reading.reader(settings, "replies"))
            self.lane = (secrets.randbits(32) if lane is None else lane) % len(self._replies.partitions)
            self._replies.seek({self.lane: self._replies.ends()[self.lane]})
            self._producer = resources.enter_context(closing(writing.producer(settings)))
            for name in settings.topic("requests"), settings.topic("signals"):
                self._producer.partitions_for(name)  # Fetched now, so that no send waits for it.
            self._resources = resources.pop_all()
        self._listener = threading.Thread(target=self._listen, name="signalbox-replies", daemon=True)
        self._listener.start()

    @classmethod
    def from_env(cls, *, fallback: Fallback | None = None, lane: int | None = None) -> Self:
        return cls(Settings.read(), fallback=fallback, lane=lane)

    def route(
        self, request: Mapping[str, Any] | Request, timeout: float = 1.0, *, traceparent: str | None = None
    ) -> Decision:
        """The request's own decision. After `timeout` seconds, the fallback's, or else RouteTimeout."""
        checked = validate([request], Request)[0]
        future = self._submit(checked, traceparent)
        try:
            return future.result(timeout)
        except (TimeoutError, Unreachable) as error:
            return self._fall_back(checked, timeout, error)
        finally:
            future.cancel()

    async def aroute(
        self, request: Mapping[str, Any] | Request, timeout: float = 1.0, *, traceparent: str | None = None
    ) -> Decision:
        """`route`, for asyncio."""
        checked = validate([request], Request)[0]
        try:
            return await asyncio.wait_for(asyncio.wrap_future(self._submit(checked, traceparent)), timeout)
        except (TimeoutError, Unreachable) as error:
            return self._fall_back(checked, timeout, error)

    def submit(self, request: Mapping[str, Any] | Request, *, traceparent: str | None = None) -> Future[Decision]:
        """Send without waiting. Cancel the future if you give up on it."""
        return self._submit(validate([request], Request)[0], traceparent)

    def observe(self, signal: Mapping[str, Any] | Signal) -> None:
        """Send without waiting. If it cannot be delivered, `flush` or `close` raises."""
        checked = validate([signal], Signal)[0]
        self._send("signals", checked.request_id or checked.id, checked, []).add_errback(self._note_unsent)

    def flush(self, timeout: float = CLOSE_S) -> None:
        with reaching_kafka(self._settings):
            self._producer.flush(timeout)
            if self._unsent:
                raise self._unsent.pop()

    def close(self) -> None:
        if self._closed.is_set():
            return
        self._closed.set()
        self._listener.join()
        try:
            self.flush()
        finally:
            self._producer.close(0)
            self._resources.close()
            for request_id in list(self._waiting):
                self._resolve(request_id, Unreachable("the client was closed"))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _submit(self, request: Request, traceparent: str | None) -> Future[Decision]:
        future, request_id = Future[Decision](), request.id
        with self._lock:
            self._waiting.setdefault(request_id, []).append(future)
        future.add_done_callback(lambda _: self._forget(request_id, future))
        headers = [
            (wire.REPLY_LANE, b"%d" % self.lane),
            *([("traceparent", traceparent.encode())] if traceparent else []),
        ]
        try:
            sent = self._send("requests", request_id, request, headers)
            sent.add_errback(lambda error: self._resolve(request_id, Unreachable(str(error))))
        except Unreachable as error:
            self._resolve(request_id, error)
        return future

    def _send(self, name: Topic, key: str, event: Request | Signal, headers: wire.Headers) -> Any:
        with reaching_kafka(self._settings):
            return self._producer.send(self._settings.topic(name), encode(event), key.encode(), headers)

    def _listen(self) -> None:
        while not self._closed.is_set():
            try:
                replies = self._replies.poll()
            except KafkaError:
                self._closed.wait(0.2)  # The callers' own timeouts report it.
                continue
            for reply in replies:
                with suppress(InvalidInput):
                    decision = decode(reply.value or b"", Decision)
                    self._resolve(decision.request_id, decision)

    def _resolve(self, request_id: str, result: Decision | Exception) -> None:
        with self._lock:
            futures = self._waiting.pop(request_id, [])
        for future in futures:
            with suppress(InvalidStateError):  # Its caller has just given up.
                future.set_exception(result) if isinstance(result, Exception) else future.set_result(result)

    def _forget(self, request_id: str, future: Future[Decision]) -> None:
        with self._lock:
            if others := [other for other in self._waiting.pop(request_id, []) if other is not future]:
                self._waiting[request_id] = others

    def _note_unsent(self, error: BaseException) -> None:
        self._unsent[:] = [error]

    def _fall_back(self, request: Request, timeout: float, cause: Exception) -> Decision:
        if self._fallback is not None and (decision := self._fallback.decide(request)):
            return decision
        raise RouteTimeout(f"no decision for request {request.id!r} within {timeout:g} s") from cause
