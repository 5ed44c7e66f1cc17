"""95% intervals."""

import math

import numpy as np
from msgspec import Struct

from signalbox_state.arrays import Floats

RESAMPLES = 1000


class Interval(Struct):
    value: float
    low: float
    high: float


def normal_interval(mean: float, variance: float) -> Interval:
    margin = 1.96 * math.sqrt(max(variance, 0.0))
    return Interval(mean, mean - margin, mean + margin)


def resampled_means(values: Floats) -> Floats:
    """(RESAMPLES, columns), from (requests, columns). All columns share each resample, so differences are paired."""
    generator, n = np.random.default_rng(0), len(values)
    return np.array([np.bincount(generator.integers(n, size=n), minlength=n) @ values for _ in range(RESAMPLES)]) / n


def interval(value: float, resampled: Floats) -> Interval:
    return Interval(float(value), *np.quantile(resampled, [0.025, 0.975]).tolist())
