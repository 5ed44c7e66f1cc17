"""Route and observe over Kafka."""

import asyncio
import atexit
import os
import secrets
from collections.abc import Mapping
from concurrent.futures import CancelledError, Future
from contextlib import suppress
from typing import Any, Self

from xxhash import xxh3_128_hexdigest

from signalbox.client.fallback import Fallback
from signalbox.client.traffic import Traffic
from signalbox.kafka.errors import Unreachable
from signalbox.kafka.settings import Settings
from signalbox_schemas.codec import awaiting_step, encode, validate
from signalbox_schemas.errors import InvalidInput
from signalbox_schemas.events import NO_MODEL, Decision, NextStep, Request, Signal

CONNECT_S = 2.0
CLOSE_S = 10.0
EXIT_S = 2.0
"""How long the interpreter's exit waits for the signals of a client that was never closed."""


class RouteTimeout(TimeoutError):
    """No decision came in time, and no fallback could serve the request."""


class Client:
    """One client serves a whole process: any number of threads, tasks and forked children may use it at once.

    It reads one lane, a partition of NS.replies, and so sees only its own decisions and those of any client that
    shares the lane. `lane` is random unless given; a gateway's ordinal makes a good one.

    Building it waits up to `connect_s` for the first attempt to connect, and raises InvalidInput if that meets wrong
    credentials or missing topics. Kafka being down is no error: the client keeps trying, and the fallback answers.
    """

    def __init__(
        self,
        settings: Settings,
        *,
        fallback: Fallback | None = None,
        lane: int | None = None,
        connect_s: float = CONNECT_S,
    ) -> None:
        self._settings, self._fallback, self._lane = settings, fallback, lane
        self._is_closed = False
        # A forked child makes its own. It also keeps its parent's, whose finalizers would act on the parent's sockets.
        self._by_process: dict[int, Traffic] = {}
        link = self._traffic.link
        atexit.register(self._close_at_exit)
        if link.has_tried.wait(connect_s) and isinstance(problem := link.problem, InvalidInput):
            self.close()
            raise problem

    @classmethod
    def from_env(
        cls, *, fallback: Fallback | None = None, lane: int | None = None, connect_s: float = CONNECT_S
    ) -> Self:
        return cls(Settings.read(), fallback=fallback, lane=lane, connect_s=connect_s)

    @property
    def lane(self) -> int:
        """Once the client has connected, this is below the number of lanes."""
        return self._traffic.link.lane

    @property
    def is_connected(self) -> bool:
        link = self._traffic.link
        return link.has_tried.is_set() and link.problem is None and not self._is_closed

    @property
    def dropped_signals(self) -> int:
        """How many signals, fallback notices included, this process has given up on."""
        return self._traffic.dropped_signals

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
            async with asyncio.timeout(timeout):
                return await asyncio.wrap_future(self._submit(checked, traceparent))
        except (TimeoutError, Unreachable) as error:
            return self._fall_back(checked, timeout, error)
        except asyncio.CancelledError:
            self._give_notice(checked, NO_MODEL)  # The caller left, so whichever model is chosen will not run.
            raise

    def submit(self, request: Mapping[str, Any] | Request, *, traceparent: str | None = None) -> Future[Decision]:
        """Send without waiting. Cancel the future if you give up on it."""
        return self._submit(validate([request], Request)[0], traceparent)

    def observe(self, signal: Mapping[str, Any] | Signal) -> None:
        """Send without waiting. If it has to be dropped, `dropped_signals` counts it, and `flush` or `close` raises."""
        if self._is_closed:
            raise Unreachable("the client was closed")
        self._traffic.tell(validate([signal], Signal)[0])

    def step(self, signal: Mapping[str, Any] | Signal, timeout: float = 1.0) -> NextStep:
        """Send the signal of a checked request's call, and wait to be told to keep an answer or to ask another model.

        After `timeout` seconds the step `is_fallback`, and names no model: use the last answer that you have.
        """
        checked = awaiting_step(signal)
        future = self._tell_for_step(checked)
        try:
            return future.result(timeout)
        except (TimeoutError, CancelledError):
            return _no_step(checked)
        finally:
            future.cancel()

    async def astep(self, signal: Mapping[str, Any] | Signal, timeout: float = 1.0) -> NextStep:
        """`step`, for asyncio."""
        checked = awaiting_step(signal)
        step = asyncio.wrap_future(self._tell_for_step(checked))
        try:
            await asyncio.wait([step], timeout=timeout)
        finally:
            step.cancel()
        return _no_step(checked) if step.cancelled() else step.result()

    def flush(self, timeout: float = CLOSE_S) -> None:
        """Block until Kafka has all that was sent so far, or raise Unreachable."""
        self._traffic.flush(timeout)

    def close(self, timeout: float = CLOSE_S) -> None:
        """Block until all is delivered. Raises Unreachable if a signal that was given to `observe` is lost."""
        was_closed, self._is_closed = self._is_closed, True
        atexit.unregister(self._close_at_exit)
        if not was_closed and (traffic := self._by_process.get(os.getpid())):
            traffic.close(timeout)

    async def aclose(self, timeout: float = CLOSE_S) -> None:
        """`close`, for asyncio."""
        await asyncio.to_thread(self.close, timeout)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def _traffic(self) -> Traffic:
        process = os.getpid()
        if process not in self._by_process:
            traffic = Traffic(self._settings, secrets.randbits(32) if self._lane is None else self._lane)
            # Two threads may race to here. A lock would not do, because a fork can leave it held.
            if self._by_process.setdefault(process, traffic) is traffic and not self._is_closed:
                traffic.link.start()
        return self._by_process[process]

    def _submit(self, request: Request, traceparent: str | None) -> Future[Decision]:
        if not self._is_closed:
            return self._traffic.ask(request, [("traceparent", traceparent.encode())] if traceparent else [])
        future = Future[Decision]()
        future.set_exception(Unreachable("the client was closed"))
        return future

    def _tell_for_step(self, signal: Signal) -> Future[NextStep]:
        if self._is_closed:
            raise Unreachable("the client was closed")
        return self._traffic.tell_for_step(signal)

    def _fall_back(self, request: Request, timeout: float, error: Exception) -> Decision:
        decision = self._fallback.decide(request) if self._fallback else None
        self._give_notice(request, decision.model if decision and decision.model else NO_MODEL)
        if decision:
            return decision
        cause = str(error) or self._traffic.link.problem or "no worker answered"
        raise RouteTimeout(f"no decision for request {request.id!r} within {timeout:g} s: {cause}") from error

    def _give_notice(self, request: Request, model: str) -> None:
        """Tell the log what ran. Without this, it would certify a choice that nobody acted on."""
        digest = xxh3_128_hexdigest(encode([request.id, model]))  # The request's id may already be as long as allowed.
        notice = Signal(
            id=f"fallback-{digest}", request_id=request.id, model=model, tenant=request.tenant, notice="fallback"
        )
        self._traffic.tell(notice, is_notice=True)

    def _close_at_exit(self) -> None:
        with suppress(Unreachable):  # What was dropped has been logged.
            self.close(EXIT_S)


def _no_step(signal: Signal) -> NextStep:
    return NextStep(request_id=signal.request_id or "", signal_id=signal.id, is_fallback=True)
