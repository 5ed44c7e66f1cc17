"""What `fit` learns. All shards share it, and it counts once."""

import hashlib
from typing import Any, NamedTuple

from msgspec import Struct
from msgspec.structs import asdict, force_setattr

from signalbox_schemas.records import TrustRegion
from signalbox_state.arrays import Features, Floats, Integers
from signalbox_state.lessons import FittedLessons
from signalbox_state.packing import pack
from signalbox_state.plan import Pairs
from signalbox_state.sums import Sums


class Encoding(Struct, frozen=True):
    """The fitted parts of the feature map."""

    vector_width: int  # the width of callers' own vectors; 0 for text
    vocabulary: Integers  # (terms,): hash buckets; empty for vectors
    weights: Floats  # (terms or vector_width,): inverse document frequency, or 1 / standard deviation
    origin: Floats  # (vector_width,): the mean vector
    axes: Floats  # (terms or vector_width, topics)
    mean: Floats  # (counts + topics + clusters,)
    scale: Floats  # likewise
    clusters: Floats  # (clusters, topics)


class Geometry(Struct, frozen=True):
    """The metric M = L L^T + delta I, each model's centre, the coherence reservoir and the trust region."""

    factor: Floats  # (WIDTH, rank): L
    centres: dict[str, Floats]  # (WIDTH,) each
    points: Features  # (reservoir, WIDTH): kept as they came, and whitened anew after each step
    owners: list[str]  # the model of each point
    priorities: Floats  # (reservoir,)
    traffic_mean: Floats  # (WIDTH,)
    traffic_weight: float
    trust_region: TrustRegion
    boundary_threshold: float
    steps: int


class TrackRecord(NamedTuple):
    """A model's record in the history."""

    input_estimated: float = 0.0
    input_counted: float = 0.0
    attempts: float = 0.0
    failures: float = 0.0


class Prior(Struct, frozen=True):
    encoding: Encoding | None  # None is the fixed projection
    sums: Sums
    shrinkage: tuple[tuple[float, float] | None, ...]  # by target: ridge penalties on shared and own weights, if tuned
    records: dict[str, TrackRecord]
    geometry: Geometry | None
    is_graded: bool = True  # False if its own history had no quality, and what it knows of quality was carried over
    pairs: Pairs | None = None
    answers: FittedLessons = FittedLessons()
    # Taken once and then stored, so that a new format does not rename a prior that logs and other shards know.
    digest: str = ""

    def __post_init__(self) -> None:
        if not self.digest:
            force_setattr(self, "digest", hashlib.sha256(pack(self)).hexdigest()[:32])

    def changed(self, **fields: Any) -> "Prior":
        """A copy with these fields, and a digest of its own."""
        return Prior(**{**asdict(self), **fields, "digest": ""})
