"""The parameters under which a run of requests is decided, and the working of that decision."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from signalbox.core.decision.boundary import Closeness
from signalbox.core.decision.feasibility import Exclusions, Rules
from signalbox.core.features import reading
from signalbox.core.features.encoder import Encoder
from signalbox.core.geometry.landscape import Landscape
from signalbox.core.learning.forecast import Outlook
from signalbox_schemas.events import Request
from signalbox_schemas.manifest import Manifest
from signalbox_schemas.records import Constraints, Rule, TrustRegion, Weights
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


class Batch:
    """Requests to decide, each with the time by which it is judged and its offset."""

    def __init__(
        self,
        requests: Sequence[Request],
        times: Sequence[float],
        offsets: Sequence[int | None],
        since_stride: int = 0,
        cap_room_usd: float | None = None,
    ) -> None:
        """`since_stride` counts the requests between the last stride and the first of these."""
        self.requests, self.times, self.offsets = requests, times, offsets
        self.since_stride, self.cap_room_usd = since_stride, cap_room_usd
        self.readings = list(map(reading.read, requests))
        self.implied = [each.requires for each in self.readings]
        self.tokens = np.array([each.tokens for each in self.readings])


@dataclass(slots=True)
class Screening:
    """What the hard constraints made of each request."""

    asked: list[Constraints]
    input_tokens: list[int]
    constrained: Sequence[int]  # the rows to which any declared constraint may apply
    excluded: list[Exclusions]
    retry_after_s: list[float | None]
    cap_room_usd: list[float | None]


@dataclass(slots=True)
class Scores:
    distance: Floats  # (requests, models)
    coherence: Floats
    weights: list[Weights]
    terms: Floats  # (components, requests, models)
    utility: Floats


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
