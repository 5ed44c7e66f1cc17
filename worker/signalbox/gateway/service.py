"""What the endpoints share."""

import asyncio
from dataclasses import dataclass, field

import structlog

from signalbox.core.decision.feasibility import Rules
from signalbox.gateway.access import Access
from signalbox.gateway.apis import DIALECTS
from signalbox.gateway.calls.adapting import Adaptations
from signalbox.gateway.calls.attempt import Attempt
from signalbox.gateway.calls.faults import Cause
from signalbox.gateway.calls.judging import Answered
from signalbox.gateway.deciding import Decider
from signalbox.gateway.deciding.rooms import Rooms
from signalbox.gateway.limits import Limits
from signalbox.gateway.memory import Makers
from signalbox.gateway.metrics import Metrics
from signalbox.gateway.sending import Sender
from signalbox.gateway.tracing import Tracer
from signalbox.gateway.upstreams import Upstreams
from signalbox_schemas.events import NextStep, Signal
from signalbox_schemas.manifest import Manifest

log = structlog.get_logger()


class Catalogue:
    """A manifest and its upstreams. A request keeps the one that it began with, whatever is reloaded meanwhile."""

    def __init__(self, manifest: Manifest, upstreams: Upstreams) -> None:
        self.manifest, self.upstreams, self.rules = manifest, upstreams, Rules(manifest)
        self.speaking = {api: upstreams.speaking(api, manifest) for api in DIALECTS}


@dataclass(kw_only=True)
class Service:
    catalogue: Catalogue
    access: Access
    limits: Limits
    decider: Decider
    makers: Makers
    sender: Sender
    metrics: Metrics
    tracer: Tracer
    adaptations: Adaptations = field(default_factory=Adaptations)
    rate_limited: set[str] = field(default_factory=set)  # the models whose latest failure was a 429
    rooms: Rooms = field(init=False)  # what is left of the caps for calls that no decision has reserved

    def __post_init__(self) -> None:
        self.rooms = Rooms(self.catalogue.manifest)

    def count(self, attempt: Attempt, signal: Signal) -> None:
        self.metrics.count_attempt(attempt, signal)
        fault = attempt.fault
        if fault is None or fault.status == "invalid":
            return
        if fault.cause is Cause.RATE_LIMITED:
            self.rate_limited.add(attempt.model)
        else:
            self.rate_limited.discard(attempt.model)
        log.warning(
            "a call failed",
            request_id=attempt.request_id,
            model=attempt.model,
            cause=fault.cause.name.lower(),
            http_status=fault.http_status,
        )

    async def step(self, signal: Signal, answered: Answered | None) -> NextStep | None:
        """Ask the router what to do next. If the caller leaves meanwhile, the step is still heard, and is declined."""
        stepping = asyncio.create_task(self.decider.step(signal, answered))
        try:
            return await asyncio.shield(stepping)
        except asyncio.CancelledError:
            stepping.add_done_callback(lambda done: None if done.cancelled() else self.decline(done.result()))
            raise

    def decline(self, step: NextStep | None) -> None:
        """Free what was reserved for the call that a step asks for, since it will not be made."""
        if step is not None and step.ask is not None:
            declined = f"{step.signal_id}:declined"
            self.decider.report(Signal(id=declined, request_id=step.request_id, model=step.ask, status="invalid"))

    def reload(self, catalogue: Catalogue) -> None:
        if catalogue.manifest.digest != self.catalogue.manifest.digest:
            self.decider.publish(catalogue.manifest)
            self.makers.learn_names(catalogue.manifest)
            self.rooms.publish(catalogue.manifest)
        self.catalogue = catalogue
