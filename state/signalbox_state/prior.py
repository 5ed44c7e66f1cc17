"""What `fit` learns. All shards share it, and it counts once."""

import hashlib
from functools import cached_property
from typing import NamedTuple

from msgspec import Struct

from signalbox_schemas.records import TrustRegion
from signalbox_state.arrays import Features, Floats, Integers
from signalbox_state.packing import pack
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


class Prior(Struct, frozen=True, dict=True, weakref=True):
    encoding: Encoding | None  # None is the fixed projection
    sums: Sums
    shrinkage: tuple[tuple[float, float] | None, ...]  # by target: ridge penalties on shared and own weights, if tuned
    records: dict[str, TrackRecord]
    geometry: Geometry | None

    @cached_property
    def digest(self) -> str:
        return hashlib.sha256(pack(self)).hexdigest()[:32]
