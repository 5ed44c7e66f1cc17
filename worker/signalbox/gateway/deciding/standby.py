"""Decides at the gateway while no worker answers: within the constraints, but with nothing learned or certified."""

import time
from collections import Counter

from msgspec.structs import replace

from signalbox.client import Fallback
from signalbox.core.decision.constants import CONSTANTS
from signalbox.core.features.reading import Reading, read
from signalbox.gateway.deciding.rooms import Rooms
from signalbox_schemas.events import Decision, Request
from signalbox_schemas.manifest import Manifest


class Standby(Fallback):
    """It prefers the models that the workers have chosen most, and then the manifest's order.

    It cannot see the ledger, so it holds each request to the last known room under its caps.
    """

    def __init__(self, manifest: Manifest) -> None:
        self._chosen, self.rooms = Counter[str](), Rooms(manifest)
        self.publish(manifest)

    def publish(self, manifest: Manifest) -> None:
        self._within_constraints = Fallback(manifest, list(manifest.models))
        self.rooms.publish(manifest)

    def hear(self, request: Request, decision: Decision) -> None:
        """Take note of a worker's decision."""
        self.rooms.hear(request, decision, time.time())
        if decision.model is not None:
            self._chosen[decision.model] += 1

    def decide(self, request: Request) -> Decision | None:
        decision = self._within_constraints.decide(request)
        if decision is None or decision.model is None:
            return None
        models, now = [decision.model, *decision.fallbacks], time.time()
        models.sort(key=lambda model: (model != request.previous_model, -self._chosen[model]))
        if rooms := self.rooms.left(request.tenant, now):
            cap, reading = min(rooms, key=rooms.__getitem__), read(request)
            usd = {model: self._most_usd(model, reading) for model in models}
            if not (models := [model for model in models if usd[model] <= max(rooms[cap], 0.0)]):
                refusal, wait = dict.fromkeys(usd, cap), self.rooms.period_end - now
                return replace(decision, model=None, fallbacks=[], refusal=refusal, retry_after_s=wait)
            self.rooms.reserve(request, usd[models[0]])
        return replace(decision, model=models[0], fallbacks=models[1:])

    def _most_usd(self, model: str, reading: Reading) -> float:
        price = self.rooms.prices.of(model, reading.tokens_high)
        assert price is not None
        return price.uncached(reading.tokens_high, reading.max_tokens or CONSTANTS.answer_tokens)
