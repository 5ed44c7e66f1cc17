"""What the endpoints share."""

from dataclasses import dataclass, field

import structlog

from signalbox.core.decision.feasibility import Rules
from signalbox.gateway.access import Access
from signalbox.gateway.apis import DIALECTS
from signalbox.gateway.calls.adapting import Adaptations
from signalbox.gateway.calls.attempt import Attempt
from signalbox.gateway.calls.faults import Cause
from signalbox.gateway.deciding import Decider
from signalbox.gateway.deciding.rooms import Rooms
from signalbox.gateway.limits import Limits
from signalbox.gateway.memory import Makers
from signalbox.gateway.metrics import Metrics
from signalbox.gateway.sending import Sender
from signalbox.gateway.tracing import Tracer
from signalbox.gateway.upstreams import Upstreams
from signalbox_schemas.events import Signal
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

    def reload(self, catalogue: Catalogue) -> None:
        if catalogue.manifest.digest != self.catalogue.manifest.digest:
            self.decider.publish(catalogue.manifest)
            self.makers.learn_names(catalogue.manifest)
            self.rooms.publish(catalogue.manifest)
        self.catalogue = catalogue
