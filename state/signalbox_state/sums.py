"""Regression evidence: sums over outcomes, which add up across shards.

The widths and the bins here say what stored sums mean, so they are part of the format and cannot be tuned.
"""

from collections.abc import Iterable, Sequence

import numpy as np
from msgspec import Struct

from signalbox_state.arrays import STEPS, WIDTH, Features, Floats, Rows

QUALITY, TOKENS, LATENCY = TARGETS = range(3)
WIDTHS = (WIDTH, 54, 54)
"""How many leading features each target reads."""

QUALITY_EDGES = np.linspace(-0.6, 0.4, 21)
"""Bins of predicted quality, less its prior mean."""
RESIDUAL_EDGES = 0.01 * np.sinh(np.linspace(-6.7, 6.7, 98))
"""Bins of log(actual / predicted): fine near 0, and reaching +-4."""

EXAMPLE = np.dtype(
    [
        ("features", "i1", WIDTH),
        ("model", "<i4"),
        ("actual", "<f8", 3),
        ("predicted", "<f8", 3),
        ("trust", "<f8", 3),
        ("taken_back", "?"),
    ]
)
"""One outcome, by target.

`actual` is NaN where unknown. `predicted` did not see it, and counts `trust` in calibration. One that is
`taken_back` is subtracted, and comes with the example that takes its place.
"""


class Moments(Struct, frozen=True):
    """One model's evidence on one target."""

    gram: Floats  # (2 + width, 2 + width): the sum of v v^T, with v = [1, features, actual]
    bins: Floats  # (3, bins): weight, and weighted sums of what was predicted and what came

    @property
    def count(self) -> float:
        return float(self.gram[0, 0])

    def __add__(self, other: "Moments") -> "Moments":
        return Moments(self.gram + other.gram, self.bins + other.bins)

    def __mul__(self, factor: float) -> "Moments":
        return Moments(self.gram * factor, self.bins * factor)

    def without_features(self) -> "Moments":
        """What still holds under another encoder: the count, the mean and the spread."""
        gram = np.zeros_like(self.gram)
        corners = np.ix_([0, -1], [0, -1])
        gram[corners] = self.gram[corners]
        return Moments(gram, self.bins)


Sums = tuple[dict[str, Moments], ...]
"""By target, then by model."""


def no_sums() -> Sums:
    return tuple({} for _ in TARGETS)


def design(features: Features) -> Floats:
    """(requests, 1 + WIDTH): a constant, then the features in their own units."""
    x = np.empty((len(features), 1 + features.shape[1]))
    x[:, 0] = 1.0
    np.multiply(features, 1 / STEPS, out=x[:, 1:])
    return x


def moments(target: int, examples: Rows) -> Moments:
    actual, predicted, trust = (examples[field][:, target] for field in ("actual", "predicted", "trust"))
    v = np.column_stack([design(examples["features"][:, : WIDTHS[target]]), actual])
    if target == QUALITY:
        edges, place = QUALITY_EDGES, predicted
    else:
        edges, place, predicted, actual = (
            RESIDUAL_EDGES,
            actual - predicted,
            np.ones(len(v)),
            np.exp(actual - predicted),
        )
    bins, back = np.searchsorted(edges[1:-1], place), examples["taken_back"]
    weight = np.where(back, -trust, trust)
    gram = v.T @ v - 2 * v[back].T @ v[back] if back.any() else v.T @ v
    return Moments(gram, np.array([np.bincount(bins, weight * y, len(edges) - 1) for y in (1, predicted, actual)]))


def folded(sums: Sums, examples: Rows, models: Sequence[str], memory: float) -> Sums:
    """`sums` with the examples added. A model's older evidence fades by e for each `memory` new outcomes of its own."""
    result = tuple(dict(by_model) for by_model in sums)
    for index in np.unique(examples["model"]):
        model, own = models[index], examples.compress(examples["model"] == index)
        for target, by_model in enumerate(result):
            if len(known := own.compress(~np.isnan(own["actual"][:, target]))):
                new = moments(target, known)
                by_model[model] = by_model[model] * np.exp(-new.count / memory) + new if model in by_model else new
    return result


def added(parts: Iterable[Sums]) -> Sums:
    """The total. Floats are added in the order given, which is shard order."""
    total = no_sums()
    for part in parts:
        for into, by_model in zip(total, part, strict=True):
            for model, more in by_model.items():
                into[model] = into[model] + more if model in into else more
    return total


def with_prior(prior: Sums, live: Sums, memory: float) -> Sums:
    """Live evidence and the fitted prior, counted once. The prior fades as the live evidence fills `memory`."""
    faded = tuple(
        {model: old * max(0.0, 1 - new[model].count / memory) if model in new else old for model, old in fitted.items()}
        for fitted, new in zip(prior, live, strict=True)
    )
    return added([faded, live])
