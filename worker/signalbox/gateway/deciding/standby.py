"""Decides at the gateway while no worker answers: within the constraints, but with nothing learned or certified."""

import time
from collections import Counter

from msgspec.structs import replace

from signalbox.client import Fallback
from signalbox.gateway.calls import refusals
from signalbox_schemas.events import Decision, Request
from signalbox_schemas.manifest import Manifest

MAX_CAPPED_TENANTS = 16_384


class Standby(Fallback):
    """It prefers the models that the workers have chosen most, and then the manifest's order.

    It cannot see the ledger. A tenant that the workers last refused for its cap stays refused, and any other is served.
    """

    def __init__(self, manifest: Manifest) -> None:
        self._chosen = Counter[str]()
        self.publish(manifest)

    def publish(self, manifest: Manifest) -> None:
        self._manifest, self._within_constraints = manifest, Fallback(manifest, list(manifest.models))
        self._capped: dict[str | None, tuple[float, Decision]] = {}

    def hear(self, request: Request, decision: Decision) -> None:
        """Take note of a worker's decision."""
        if decision.model is not None:
            self._chosen[decision.model] += 1
            self._capped.pop(request.tenant, None)
        elif refusals.is_over_cap(decision) and len(self._capped) < MAX_CAPPED_TENANTS:
            self._capped[request.tenant] = self._manifest.budget.span(time.time())[1], decision

    def decide(self, request: Request) -> Decision | None:
        if (capped := self._capped.get(request.tenant)) and (wait := capped[0] - time.time()) > 0:
            return replace(capped[1], request_id=request.id, retry_after_s=wait, is_fallback=True)
        decision = self._within_constraints.decide(request)
        if decision is None or decision.model is None:
            return None
        models = [decision.model, *decision.fallbacks]
        models.sort(key=lambda model: (model != request.previous_model, -self._chosen[model]))
        return replace(decision, model=models[0], fallbacks=models[1:])
