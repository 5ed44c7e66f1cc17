"""Quality, output tokens and latency for each model: the slow part of what is learned.

Tokens and latency are regressed as logs, so that an absurd value moves little. Cost is never learned directly: it is
price times tokens, so a change of price acts at once.
"""

from collections.abc import Sequence

import numpy as np

from signalbox.routing import calibration, ridge
from signalbox_state.arrays import WIDTH, Floats
from signalbox_state.sums import QUALITY, QUALITY_EDGES, RESIDUAL_EDGES, TARGETS, WIDTHS, Moments, Sums

TYPICAL_QUALITY = 0.6
TYPICAL = np.array([264.0, 1.0])
"""Output tokens and seconds before any evidence, with PADDING added."""
PADDING = np.array([8.0, 0.01])
"""Added before the log, which 0 would break."""

DEFAULT_SHRINKAGE = ((500.0, 1000.0), (30.0, 150.0), (30.0, 150.0))
_INTERCEPT_PENALTIES = ((1.0, 15.0), (0.05, 0.2), (0.05, 0.2))


def to_target(target: int, value: Floats) -> Floats:
    """An outcome on the scale that is regressed, where the prior mean is 0."""
    if target == QUALITY:
        return value - TYPICAL_QUALITY
    logs: Floats = np.log((np.maximum(value, 0) + PADDING[target - 1]) / TYPICAL[target - 1])
    return logs


def solve(target: int, grams: Floats, shrinkage: tuple[float, float]) -> ridge.Posterior:
    shared, own = (ridge.penalties(WIDTHS[target], *pair) for pair in zip(_INTERCEPT_PENALTIES[target], shrinkage, strict=True))
    return ridge.posterior(grams, shared, own)


def stacked(target: int, by_model: dict[str, Moments], models: Sequence[str]) -> tuple[Floats, Floats]:
    edges = QUALITY_EDGES if target == QUALITY else RESIDUAL_EDGES
    nothing = Moments(np.zeros((2 + WIDTHS[target],) * 2), np.zeros((3, len(edges) - 1)))
    moments = [by_model.get(model, nothing) for model in models]
    return np.array([each.gram for each in moments]), np.array([each.bins for each in moments])


class Predictors:
    """The posterior for `models`, given the sums. It never changes, so shards share it."""

    def __init__(self, sums: Sums, shrinkage: Sequence[tuple[float, float]], models: Sequence[str]) -> None:
        self.weights = np.zeros((1 + WIDTH, len(TARGETS), len(models)))
        self.counts = np.zeros((len(TARGETS), len(models)))
        self.typical = np.zeros((len(TARGETS), len(models)))  # the prediction for the mean of a model's own traffic
        self.mean_factor = np.ones((2, len(models)))  # for tokens and latency
        self.bound_factors = np.ones((2, 2, len(models)))  # low and high, for the same two
        for target in TARGETS:
            grams, bins = stacked(target, sums[target], models)
            posterior = solve(target, grams, shrinkage[target])
            self.weights[: 1 + WIDTHS[target], target] = posterior.weights.T
            self.counts[target] = counts = grams[:, 0, 0]
            mean_x = grams[:, 0, :-1] / np.maximum(counts, 1e-9)[:, None]
            self.typical[target] = posterior.weights[:, 0] + (posterior.weights * mean_x)[:, 1:].sum(1)
            if target == QUALITY:
                self.noise = (posterior.squared_error + 1.5) / (counts.sum() + 10)
                self.quality_curve = calibration.quality_curve(bins.sum(0))
                self.variance = self.noise * posterior.spread.T  # (1 + WIDTH, models)
                mean = TYPICAL_QUALITY + grams[:, 0, -1].sum() / (counts.sum() + 10)
                self.dispersion = min(1.0, self.noise / max(mean * (1 - mean), 0.01))  # 1 for pass or fail
            else:
                self.mean_factor[target - 1] = calibration.mean_factor(bins)
                self.bound_factors[:, target - 1] = calibration.bound_factors(bins)

    def raw(self, x: Floats) -> Floats:
        """(requests, targets, models), on the regression's scale."""
        return (x @ self.weights.reshape(1 + WIDTH, -1)).reshape(len(x), len(TARGETS), -1)

    def quality(self, raw: Floats) -> Floats:
        calibrated: Floats = np.interp(raw, *self.quality_curve) + TYPICAL_QUALITY
        return calibrated
