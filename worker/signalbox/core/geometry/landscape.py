"""One step of the whole geometry: the trust region, the metric, the centres and the coherence reservoir."""

import math
from collections.abc import Sequence

import numpy as np
from msgspec.structs import replace

from signalbox.core.features.encoder import FIRST_TOPIC
from signalbox.core.geometry import coherence, metric, trust_region
from signalbox_schemas import manifest
from signalbox_schemas.records import Step, TrustRegion
from signalbox_state.arrays import STEPS, WIDTH, Features, Floats, Integers, shortened
from signalbox_state.prior import Geometry

CENTRE_MEMORY = 200.0
"""The examples that a model's old centre is worth in each step. Fewer follow its traffic sooner, and jitter more."""
TRAFFIC_MEMORY = 64.0
"""The requests that the traffic's old mean is worth. With more, one change of topic counts as drift for longer."""


def initial_factor(rank: int) -> Floats:
    """The leading topics."""
    return np.eye(WIDTH, rank, -FIRST_TOPIC) / math.sqrt(rank)


def initial(rank: int) -> Geometry:
    """Every centre starts at the mean of the traffic, where distance favours no model. Random centres would."""
    points = np.zeros((0, WIDTH), np.int8)
    return Geometry(initial_factor(rank), {}, points, [], np.zeros(0), np.zeros(WIDTH), 0.0, TrustRegion(), 0.0, 0)


def centres_of(geometry: Geometry, models: Sequence[str]) -> Floats:
    return np.array([geometry.centres.get(model, np.zeros(WIDTH)) for model in models])


def watched(geometry: Geometry, traffic: Features, shock: float, min_radius: float) -> tuple[Geometry, float]:
    """Adjust the trust region to the drift: how far the traffic's mean has moved beyond chance, plus `shock`."""
    n, weight = len(traffic), geometry.traffic_weight
    shift = traffic.mean(0) / STEPS - geometry.traffic_mean
    drift = shock + (np.sqrt(max(shift @ shift / WIDTH - 1 / n - 1 / weight, 0.0)) * 2 if weight else 0.0)
    region = trust_region.adjusted(geometry.trust_region, float(drift), min_radius)
    mean = geometry.traffic_mean + shift * n / (n + weight)
    weight = min(weight + n, TRAFFIC_MEMORY)
    return replace(geometry, trust_region=region, traffic_mean=mean, traffic_weight=weight), float(drift)


def stepped(
    geometry: Geometry,
    settings: manifest.Geometry,
    features: Features,
    owners: Integers,
    weights: Floats,
    roster: Sequence[str],
    drift: float = 0.0,
) -> tuple[Geometry, Step]:
    """Learn from examples, each a request, a model in `roster` and a weight: above 0 they go together, below 0 not."""
    region, centres = geometry.trust_region, centres_of(geometry, roster)
    offsets = features / STEPS - centres[owners]
    move = metric.step(geometry.factor, offsets, weights, settings.kappa * region.radius, settings.delta)

    pulls = (owners == np.arange(len(roster))[:, None]) * np.maximum(weights, 0)  # (roster, examples)
    centres = centres + region.radius * (pulls @ offsets) / (pulls.sum(1, keepdims=True) + CENTRE_MEMORY)

    good = np.flatnonzero(weights > 0)
    priorities = np.concatenate([geometry.priorities, coherence.priorities(weights[good], geometry.steps)])
    kept = np.argsort(-priorities, kind="stable")[: coherence.RESERVOIR]
    names = geometry.owners + [roster[i] for i in owners[good].tolist()]
    geometry = replace(
        geometry,
        factor=move.factor,
        centres=dict(zip(roster, centres, strict=True)),
        points=np.concatenate([geometry.points, features[good]])[kept],
        owners=[names[i] for i in kept.tolist()],
        priorities=priorities[kept],
        steps=geometry.steps + 1,
    )
    return geometry, Step(move.eta, settings.kappa, move.gradient_norm, move.moved, drift, region)


class Landscape:
    """Distance and coherence for `models`, with the reservoir whitened under the present metric."""

    def __init__(self, geometry: Geometry, delta: float, models: Sequence[str]) -> None:
        index = {model: i for i, model in enumerate(models)}
        owners = np.array([index.get(owner, -1) for owner in geometry.owners], int)
        self._factor = geometry.factor
        self._distances = metric.Distances(geometry.factor, delta, centres_of(geometry, models))
        self._coherence = coherence.Coherence(geometry.points / STEPS @ geometry.factor, owners, len(models))

    def __call__(self, x: Floats) -> tuple[Floats, Floats]:
        whitened = x @ self._factor
        return shortened(self._distances(x, whitened)), shortened(self._coherence(whitened))
