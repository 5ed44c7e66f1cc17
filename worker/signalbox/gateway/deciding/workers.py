"""Decides through the workers, over Kafka, so that all replicas share one learner and one ledger."""

import asyncio
from collections.abc import Mapping
from contextlib import suppress

import structlog
from msgspec.structs import replace

from signalbox.client import Client
from signalbox.core.features.reading import Reading
from signalbox.gateway.calls.judging import Answered
from signalbox.gateway.deciding.events import fallback_notice, without_body
from signalbox.gateway.deciding.shared_rooms import SharedRooms
from signalbox.gateway.deciding.standby import Standby
from signalbox.gateway.errors import GatewayError
from signalbox.gateway.metrics import Metrics
from signalbox.kafka.errors import Unreachable
from signalbox.kafka.settings import Settings
from signalbox_schemas.events import NO_MODEL, Decision, NextStep, Request, Signal
from signalbox_schemas.manifest import Manifest

DECISION_S = 2.0
"""A longer wait for a worker slows every request when none is up. A shorter one lets a busy worker's caps be passed."""

log = structlog.get_logger()


class Workers:
    trouble = None  # The standby answers while Kafka is down.

    def __init__(self, settings: Settings, manifest: Manifest, metrics: Metrics) -> None:
        self._settings, self._metrics, self._client = settings, metrics, Client(settings)
        self._standby = Standby(manifest, SharedRooms(settings.redis(), settings.namespace))
        metrics.dropped_signals.set_function(lambda: self._client.dropped_signals)

    async def audit_source(self) -> tuple[list[str], Mapping[str, str]]:
        servers, namespace = self._settings.kafka_bootstrap_servers, self._settings.namespace
        return [], {"KAFKA_BOOTSTRAP_SERVERS": servers, "SIGNALBOX_NAMESPACE": namespace}

    async def route(self, request: Request, reading: Reading, traceparent: str | None) -> Decision:
        sent = without_body(request, reading)
        try:
            async with asyncio.timeout(self._wait_s):
                decision = await asyncio.wrap_future(self._client.submit(sent, traceparent=traceparent))
        except (TimeoutError, Unreachable):
            return await self._standing_in(sent)
        except asyncio.CancelledError:
            self._client.observe(fallback_notice(request, NO_MODEL))
            raise
        self._standby.hear(request, decision)
        return decision

    async def observe(self, signal: Signal) -> None:
        self.report(signal)

    def report(self, signal: Signal, answered: Answered | None = None) -> None:
        self._client.observe(self._completed(signal, answered))

    async def step(self, signal: Signal, answered: Answered | None) -> NextStep | None:
        step = await self._client.astep(self._completed(signal, answered), self._wait_s)
        return None if step.is_fallback else step

    async def catch_up(self) -> None:
        pass

    async def spend_metrics(self) -> bytes:
        return b""  # The workers export these.

    def publish(self, manifest: Manifest) -> None:
        """The workers take their manifest from `signalbox publish`, and never from a replica."""
        self._standby.publish(manifest)

    async def close(self) -> None:
        with suppress(Unreachable):  # The client has logged what it dropped.
            await self._client.aclose()
        self._standby.close()

    @property
    def _wait_s(self) -> float:
        return DECISION_S if self._client.is_connected else 0.0

    async def _standing_in(self, request: Request) -> Decision:
        """The standby's decision. A worker may yet decide too, so the log is told what ran instead."""
        model = NO_MODEL
        try:
            if (decision := await self._standby.decide(request)) is None:
                message = "No worker answered, and without one no model is known to meet this request's constraints."
                raise GatewayError(503, "router_unavailable", message)
            model = decision.model or NO_MODEL
        finally:
            self._client.observe(fallback_notice(request, model))
        self._metrics.standby_decisions.inc()
        log.warning("no worker answered, so the gateway is deciding")
        return decision

    def _completed(self, signal: Signal, answered: Answered | None) -> Signal:
        """The signal with its answer's terms. Its bill is taken off the standby's room."""
        self._standby.bill(signal)
        return signal if answered is None else replace(signal, answer_terms=answered.terms())
