"""Decides at the gateway while no worker answers: within the constraints, but with nothing learned or certified."""

import time
from collections import Counter
from contextlib import suppress

from msgspec.structs import replace

from signalbox.client import Fallback
from signalbox.core.decision.constants import CONSTANTS
from signalbox.core.features.reading import Reading, read
from signalbox.gateway.deciding.rooms import Rooms
from signalbox.gateway.deciding.shared_rooms import SharedRooms
from signalbox.gateway.errors import Unavailable
from signalbox_schemas.events import Decision, Request, Signal
from signalbox_schemas.manifest import Manifest


class Standby:
    """It prefers the models that the workers have chosen most, and then the manifest's order.

    It cannot see the ledger, so it holds each request to the last known room under its caps.
    """

    def __init__(self, manifest: Manifest, shared: SharedRooms) -> None:
        self._chosen, self._rooms, self._shared = Counter[str](), Rooms(manifest), shared
        self.publish(manifest)

    def publish(self, manifest: Manifest) -> None:
        self._within_constraints = Fallback(manifest, list(manifest.models))
        self._rooms.publish(manifest)

    def hear(self, request: Request, decision: Decision) -> None:
        """Take note of a worker's decision."""
        self._rooms.hear(request, decision, time.time())
        if decision.model is not None:
            self._chosen[decision.model] += 1

    async def decide(self, request: Request) -> Decision | None:
        """None if no model is known to meet the constraints."""
        decision = self._within_constraints.decide(request)
        if decision is None or decision.model is None:
            return None
        models, now = [decision.model, *decision.fallbacks], time.time()
        models.sort(key=lambda model: (model != request.previous_model, -self._chosen[model]))
        if self._rooms.of(request.tenant, now):
            reading = read(request)
            usd = {model: self._most_usd(model, reading) for model in models}
            left = await self._left(request.tenant, list(usd.values()), now)
            cap = min(left, key=left.__getitem__)
            if not (models := [model for model in models if usd[model] <= max(left[cap], 0.0)]):
                refusal, wait = dict.fromkeys(usd, cap), self._rooms.period_end - now
                return replace(decision, model=None, fallbacks=[], refusal=refusal, retry_after_s=wait)
            self._rooms.reserve(request, usd[models[0]])
        return replace(decision, model=models[0], fallbacks=models[1:])

    def bill(self, signal: Signal) -> None:
        if (overrun := self._rooms.bill(signal)) is not None:
            self._shared.correct(self._rooms.of(overrun.tenant, time.time()), overrun.usd)

    def close(self) -> None:
        self._shared.close()

    async def _left(self, tenant: str | None, costs_usd: list[float], now: float) -> dict[str, float]:
        """By the ledger's name for each cap. The first cost that fits is taken from what the replicas share."""
        rooms = self._rooms.of(tenant, now)
        with suppress(Unavailable):
            shared = await self._shared.take(rooms, costs_usd, now)
            return {room.name: usd for room, usd in zip(rooms, shared, strict=True)}
        # They are looked up again, since other requests have reserved while this one waited for Redis.
        return self._rooms.left(tenant, now) or {room.name: room.usd for room in rooms}

    def _most_usd(self, model: str, reading: Reading) -> float:
        price = self._rooms.prices.of(model, reading.tokens_high)
        assert price is not None
        return price.uncached(reading.tokens_high, reading.max_tokens or CONSTANTS.answer_tokens)
