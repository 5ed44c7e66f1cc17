"""Each model's level: how far its quality now stands from what the slow predictor expects.

    quality = (1 + level) * prediction

The level is a hidden Markov state on a small grid. Nearly all the time it is 0, so noise moves nothing; a run of
residuals switches it within tens of outcomes. While a model gets no traffic its level drifts back toward 0, which
is how one that was written off is tried again, and how a burst of false feedback wears off.
"""

import numpy as np

from signalbox_state.arrays import Floats

GRID = np.array([-0.95, -0.75, -0.6, -0.45, -0.3, -0.15, 0.0, 0.15, 0.3, 0.6])[:, None]
_NORMAL = (GRID == 0).astype(float)
_AFTER_A_CHANGE = np.where(GRID == 0, 0.964, 0.004)
CHANGES_PER_OUTCOME = 1e-3
RECOVERIES_PER_REQUEST = 1e-4


def normal(models: int) -> Floats:
    """(levels, models)"""
    return np.tile(_NORMAL, models)


def updated(levels: Floats, fit: Floats, mass: Floats, outcomes: float, requests: float) -> Floats:
    """One step of the filter. The log-likelihood of a level l is `l * fit - l^2 * mass / 2`, so shards' sums add."""
    levels = levels + (_AFTER_A_CHANGE - levels) * -np.expm1(-CHANGES_PER_OUTCOME * outcomes)
    levels += (_NORMAL - levels) * -np.expm1(-RECOVERIES_PER_REQUEST * requests)
    log = np.log(levels + 1e-300) + GRID * (fit - 0.5 * GRID * mass)
    levels = np.exp(log - log.max(0))
    posterior: Floats = levels / levels.sum(0)
    return posterior


def mean(levels: Floats) -> Floats:
    expected: Floats = GRID[:, 0] @ levels
    return expected


def upside(levels: Floats) -> Floats:
    """A variance from the levels above the mean alone.

    That a model may be worse than it looks is no reason to try it.
    """
    above = np.maximum(GRID - mean(levels), 0)
    variance: Floats = 2 * (above * above * levels).sum(0)
    return variance
