"""Decides through the workers, over Kafka. While none answers, it decides here, within the manifest's constraints."""

import asyncio
from collections.abc import Mapping

from signalbox.client import Client, Fallback, RouteTimeout
from signalbox.gateway.errors import GatewayError
from signalbox.gateway.metrics import Metrics
from signalbox.kafka.settings import Settings
from signalbox_schemas.events import Decision, Request, Signal
from signalbox_schemas.manifest import Manifest


class Workers:
    def __init__(self, settings: Settings, manifest: Manifest, metrics: Metrics) -> None:
        self._settings, self._manifest = settings, manifest
        self.trouble: str | None = None

    @property
    def audit_source(self) -> tuple[list[str], Mapping[str, str]]:
        settings = self._settings
        return ["--kafka"], {
            "KAFKA_BOOTSTRAP_SERVERS": settings.kafka_bootstrap_servers,
            "SIGNALBOX_NAMESPACE": settings.namespace,
        }

    async def start(self) -> None:
        fallback = Fallback(self._manifest, self._manifest.names)
        self._client = await asyncio.to_thread(Client, self._settings, fallback=fallback)

    async def route(self, request: Request, traceparent: str | None) -> Decision:
        try:
            return await self._client.aroute(request, traceparent=traceparent)
        except RouteTimeout:
            raise GatewayError(503, "no_decision", "No worker answered in time.") from None

    async def observe(self, signal: Signal) -> None:
        self._client.observe(signal)

    def publish(self, manifest: Manifest) -> None:
        self._manifest = manifest

    async def close(self) -> None:
        await asyncio.to_thread(self._client.close)
