"""Quality, output tokens and latency for each model: the slow part of what is learned.

Tokens and latency are regressed as logs, so that an absurd value moves little. Cost is never learned directly: it is
price times tokens, so a change of price acts at once.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from signalbox.core.features.encoder import CLUSTERS, FIRST_TOPIC
from signalbox.core.features.terms import COUNTS
from signalbox.core.learning import calibration, ridge
from signalbox_state.arrays import WIDTH, Floats
from signalbox_state.sums import QUALITY, QUALITY_EDGES, RESIDUAL_EDGES, TARGETS, TOKENS, WIDTHS, Moments, Sums

TYPICAL_QUALITY = 0.6
TYPICAL = np.array([264.0, 1.0])
"""Output tokens and seconds before any evidence, with PADDING added."""
PADDING = np.array([8.0, 0.01])
"""Added before the log, which 0 would break."""

DEFAULT_SHRINKAGE = ((1500.0, 1200.0), (30.0, 150.0), (30.0, 150.0))
_INTERCEPT_PENALTIES = ((1.0, 10.0), (0.05, 0.2), (0.05, 0.2))
_GROUPS = [slice(1 + a, 1 + b) for a, b in pairwise((0, COUNTS, FIRST_TOPIC, WIDTH - CLUSTERS, WIDTH))]
REESTIMATES = 2
PRICE_LEANING = 0.01
NEARLY_FREE = 0.005
"""Below this share of the dearest price, a lower one says no more about quality."""
PROVEN = 20.0
"""The weight of residuals from which a model's bounds rest on them more than on the prior."""
MAX_LOG = 20.0
"""Keeps the exponential of a wild prediction finite."""


def to_logs(amounts: Floats, which: Any = (..., None)) -> Floats:
    """From output tokens and seconds, as (..., 2, models) unless `which` picks one, to the scale that is regressed."""
    logs: Floats = np.log((np.maximum(amounts, 0) + PADDING[which]) / TYPICAL[which])
    return logs


def from_logs(logs: Floats) -> Floats:
    amounts: Floats = np.maximum(
        np.exp(np.where(logs > MAX_LOG, np.inf, logs)) * TYPICAL[:, None] - PADDING[:, None], 0
    )
    return amounts


def to_target(target: int, value: Floats) -> Floats:
    """An outcome on the scale that is regressed, where the prior mean is 0."""
    if target == QUALITY:
        return value - TYPICAL_QUALITY
    return to_logs(value, target - TOKENS)


def solve(
    target: int, grams: Floats, shrinkage: tuple[float, float] | None, leanings: Floats | float = 0.0
) -> ridge.Posterior:
    """With no `shrinkage` from a fit, that for quality is found from the evidence itself."""
    slopes = shrinkage or DEFAULT_SHRINKAGE[target]
    shared, own = (
        ridge.penalties(WIDTHS[target], *pair) for pair in zip(_INTERCEPT_PENALTIES[target], slopes, strict=True)
    )
    fit, anchors = ridge.posterior(grams, shared, own, leanings), own
    for _ in range(REESTIMATES if shrinkage is None and target == QUALITY and grams[:, 0, 0].sum() > 100 else 0):
        own = ridge.reestimated(own, fit, noise_of(fit, grams), _GROUPS, anchors)
        fit = ridge.posterior(grams, shared, own, leanings)
    return fit


def noise_of(fit: ridge.Posterior, grams: Floats) -> float:
    return float((fit.squared_error + 1.5) / (grams[:, 0, 0].sum() + 10))


def price_leanings(prices: Floats) -> Floats:
    """Until there is evidence, a dearer model is presumed a little better. Ten outcomes halve the presumption."""
    logs = np.log(prices / max(prices.max(), 1e-300) + NEARLY_FREE)
    leanings: Floats = (PRICE_LEANING * (logs - logs.mean())).clip(-0.06, 0.06)
    return leanings


def stacked(target: int, by_model: dict[str, Moments], models: Sequence[str]) -> tuple[Floats, Floats]:
    edges = QUALITY_EDGES if target == QUALITY else RESIDUAL_EDGES
    nothing = Moments(np.zeros((2 + WIDTHS[target],) * 2), np.zeros((3, len(edges) - 1)))
    moments = [by_model.get(model, nothing) for model in models]
    return np.array([each.gram for each in moments]), np.array([each.bins for each in moments])


class Predictors:
    """The posterior for `models`, given the sums. It never changes, so shards share it."""

    def __init__(
        self, sums: Sums, shrinkage: Sequence[tuple[float, float] | None], models: Sequence[str], prices: Floats
    ) -> None:
        self.weights = np.zeros((1 + WIDTH, len(TARGETS), len(models)))
        self.counts = np.zeros((len(TARGETS), len(models)))
        self.typical = np.zeros((len(TARGETS), len(models)))  # the prediction for the mean of a model's own traffic
        self.mean_factor = np.ones((2, len(models)))  # for tokens and latency
        self.bound_factors = np.ones((2, 2, len(models)))  # low and high, for the same two
        self.is_proven = np.zeros((2, len(models)), bool)
        for target in TARGETS:
            grams, bins = stacked(target, sums[target], models)
            posterior = solve(target, grams, shrinkage[target], price_leanings(prices) if target == QUALITY else 0.0)
            self.weights[: 1 + WIDTHS[target], target] = posterior.weights.T
            self.counts[target] = counts = grams[:, 0, 0]
            mean_x = grams[:, 0, :-1] / np.maximum(counts, 1e-9)[:, None]
            self.typical[target] = posterior.weights[:, 0] + (posterior.weights * mean_x)[:, 1:].sum(1)
            if target == QUALITY:
                self._usual_raw = posterior.weights @ grams[:, 0, :-1].sum(0) / max(counts.sum(), 1e-9)
                self.noise = noise_of(posterior, grams)
                self.quality_curve = calibration.quality_curve(bins.sum(0))
                self.variance = self.noise * posterior.spread.T  # (1 + WIDTH, models)
                mean = TYPICAL_QUALITY + grams[:, 0, -1].sum() / (counts.sum() + 10)
                self.dispersion = min(1.0, self.noise / max(mean * (1 - mean), 0.01))  # 1 for pass or fail
            else:
                self.mean_factor[target - 1] = calibration.mean_factor(bins)
                self.bound_factors[:, target - 1] = calibration.bound_factors(bins)
                self.is_proven[target - 1] = bins[:, 0].sum(1) >= PROVEN
        self.usual_high = self.typical[TOKENS:] + np.log(self.bound_factors[1])  # the bound for a typical request

    def raw(self, x: Floats) -> Floats:
        """(requests, targets, models), on the regression's scale."""
        return (x @ self.weights.reshape(1 + WIDTH, -1)).reshape(len(x), len(TARGETS), -1)

    def unusual(self, x: Floats) -> Floats:
        """(requests, models): how much better than usual each model is expected to do."""
        unusual: Floats = (x @ self.weights[:, QUALITY] - self._usual_raw) * self.counts[QUALITY].any()
        return unusual

    def tilt(self, x: Floats, baseline: int) -> Floats:
        """(requests, models): how much further than usual each model is expected to fall short of this one."""
        unusual = self.unusual(x)
        tilt: Floats = unusual[:, [baseline]] - unusual
        return tilt

    def quality(self, raw: Floats) -> Floats:
        calibrated: Floats = np.interp(raw, *self.quality_curve) + TYPICAL_QUALITY
        return calibrated
