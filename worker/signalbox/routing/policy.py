"""The parameters under which a run of requests is decided, and the working of that decision."""

from dataclasses import dataclass

from signalbox.routing.boundary import Closeness
from signalbox.routing.feasibility import Exclusions, Rules
from signalbox.routing.features import Encoder
from signalbox.routing.geometry import Landscape
from signalbox.routing.outlook import Outlook
from signalbox_schemas.manifest import Manifest
from signalbox_schemas.records import Constraints, Rule, TrustRegion
from signalbox_state.arrays import Flags, Floats, Integers
from signalbox_state.news import Outage


@dataclass(slots=True)
class Policy:
    """Everything that a decision reads. It holds still between the points where a shard learns."""

    manifest: Manifest
    encoder: Encoder
    rules: Rules
    outlook: Outlook
    landscape: Landscape
    outages: dict[str, Outage]  # the open ones
    trust_region: TrustRegion
    boundary_threshold: float
    state_version: int


@dataclass(slots=True)
class Screening:
    """What the hard constraints made of each request."""

    asked: list[Constraints]
    input_tokens: list[int]
    cost_high: list[list[float]]
    latency_high: list[list[float]]
    excluded: list[Exclusions]
    retry_after_s: list[float | None]
    cap_room_usd: list[float | None]


@dataclass(slots=True)
class Choice:
    doubt: Floats  # (requests, models)
    probability: Floats  # (requests, models)
    floor: Floats  # (requests,), as is all that follows
    draws: list[float]
    chosen: Integers
    served: Flags
    rules: list[Rule]
    closeness: Closeness
    is_boundary: Flags
