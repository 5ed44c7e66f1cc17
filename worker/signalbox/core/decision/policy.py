"""The parameters under which a run of requests is decided, and the working of that decision."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from signalbox.core.budget.ledger import Demand, Ledger, Room
from signalbox.core.decision.boundary import Closeness
from signalbox.core.decision.feasibility import Exclusions, Rules, Size
from signalbox.core.features.encoder import Encoder
from signalbox.core.features.reading import Reading
from signalbox.core.geometry.landscape import Landscape
from signalbox.core.learning.answer_lens import Spread
from signalbox.core.learning.doubt import Doubt
from signalbox.core.learning.forecast import Forecaster
from signalbox.core.learning.planning import Pricing
from signalbox.core.outages import OpenOutages
from signalbox_schemas.events import Request
from signalbox_schemas.manifest import Manifest
from signalbox_schemas.records import Allowance, Constraints, Rule, TrustRegion
from signalbox_state.arrays import Features, Flags, Floats, Integers


@dataclass(slots=True, kw_only=True)
class Policy:
    """Everything that a decision reads. All but the ledger holds still between the points where a shard learns."""

    manifest: Manifest
    encoder: Encoder
    rules: Rules
    forecaster: Forecaster
    doubt: Doubt
    landscape: Landscape
    outages: OpenOutages
    ledger: Ledger | None  # None where the manifest sets no cap or rate
    paced_per_usd: float | None
    pricing: Pricing | None  # None where the manifest has no baseline
    answer_spread: Spread | None  # None where a request gets only one call
    trust_region: TrustRegion
    boundary_threshold: float
    state_version: int
    in_roster: Integers  # each model's place in the roster, and then -1 for a refusal
    roster_size: int


@dataclass(slots=True, kw_only=True)
class Batch:
    """Requests to decide. Each sequence has an entry for each."""

    requests: Sequence[Request]
    readings: Sequence[Reading]
    features: Features
    times: Sequence[float]  # by which they are judged
    offsets: Sequence[int | None]
    clock: float = 0.0  # the shard's. A request is never charged to a period before it.
    first_serial: int = 0
    since_stride: int = 0  # the requests between the last stride and the first of these


@dataclass(slots=True, kw_only=True)
class Screening:
    """What the hard constraints made of each request."""

    asked: list[Constraints]
    sizes: list[Size]
    constrained: Sequence[int]  # the rows to which any declared constraint may apply
    excluded: list[Exclusions]
    probed: list[tuple[str, ...]]
    retry_after_s: list[float | None]
    demands: list[Demand]  # These two are empty where there is no ledger to ask.
    rooms: list[Room]


@dataclass(slots=True, kw_only=True)
class Scores:
    distance: Floats  # (requests, models)
    coherence: Floats
    weights: Floats  # (fields of Weights, requests)
    terms: Floats  # (components, requests, models)
    utility: Floats


@dataclass(slots=True, kw_only=True)
class Steering:
    """The requests that were weighed against the baseline. Each sequence has an entry for each of `rows`."""

    rows: Integers
    baseline: int
    allowances: list[Allowance]
    challenger: Integers
    move_chance: Floats
    is_holdout: Flags
    excess_loss: Floats


@dataclass(slots=True, kw_only=True)
class Choice:
    feasible: Flags  # (requests, models), as are the next two
    doubt: Floats
    probability: Floats
    floor: Floats  # (requests,), as is all that follows
    draws: list[float]
    chosen: Integers
    served: Flags
    rules: list[Rule]
    closeness: Closeness
    is_boundary: Flags
    steering: Steering | None = None
    checked: list[int] = field(default_factory=list)  # the rows whose answers will be
    second_chances: dict[int, list[float]] = field(default_factory=dict)  # of those that are routed by utility
