"""From raw predictions to honest ones, using only outcomes that those predictions had not seen."""

import numpy as np

from signalbox_state.arrays import Floats
from signalbox_state.sums import QUALITY_EDGES, RESIDUAL_EDGES

BOUNDS = (0.05, 0.95)
Z_95 = 1.6448536269514722

BIN_PRIOR = 200.0
"""The outcomes with which each bin is presumed to be calibrated already. Fewer bend the curve sooner, and by chance."""
RAW_SHARE = 0.25
"""How much of the raw prediction is kept in the calibrated one, so that no stretch is flat, which would tie models."""
MEAN_PRIOR = 3.0
"""The outcomes with which a model's lengths and latencies are presumed to be just as predicted."""

_RESIDUAL_PRIOR = np.exp(-0.5 * ((RESIDUAL_EDGES[1:] + RESIDUAL_EDGES[:-1]) / 2) ** 2) * np.diff(RESIDUAL_EDGES)
_RESIDUAL_PRIOR /= _RESIDUAL_PRIOR.sum()


def isotonic(y: Floats, weights: Floats) -> Floats:
    """The rising sequence nearest to y: at i, the max over a <= i of the min over b >= i of the mean of y[a..b].

    It is written out because importing scikit-learn's takes longer than all the rest of `signalbox route`.

    >>> isotonic(np.array([1.0, 3.0, 2.0]), np.ones(3)).tolist()
    [1.0, 2.5, 2.5]
    """
    span = np.triu(np.ones((len(y), len(y))))
    means = (span * weights * y).cumsum(1) / np.maximum((span * weights).cumsum(1), 1e-300)
    lowest_ahead = np.minimum.accumulate(means[:, ::-1], axis=1)[:, ::-1]
    fitted: Floats = np.where(span > 0, lowest_ahead, -np.inf).max(0)
    return fitted


def quality_curve(bins: Floats) -> tuple[Floats, Floats]:
    """Knots from raw to calibrated quality."""
    centres = (QUALITY_EDGES[1:] + QUALITY_EDGES[:-1]) / 2
    weight = bins[0] + BIN_PRIOR
    raw, actual = (bins[1:] + BIN_PRIOR * centres) / weight
    calibrated = (1 - RAW_SHARE) * isotonic(actual, weight) + RAW_SHARE * raw
    low, high = QUALITY_EDGES[[0, -1]]
    # The ends reach past [0, 1], so that models which are all but certain keep their order.
    raw = np.concatenate([[min(low - 0.5, raw[0] - 0.1)], raw, [max(high + 0.5, raw[-1] + 0.1)]])
    return np.maximum.accumulate(raw), np.concatenate([[low], calibrated, [high]]).clip(low, high)


def mean_factor(bins: Floats) -> Floats:
    """(models,): the mean of actual / predicted, which turns a prediction of the log into one of the mean."""
    factor: Floats = (bins[:, 2].sum(1) + MEAN_PRIOR) / (bins[:, 0].sum(1) + MEAN_PRIOR)
    return factor


def bound_factors(bins: Floats) -> Floats:
    """(2, models): the 5% and 95% points of actual / predicted. With no evidence, those of a standard log-normal."""
    cumulative = np.pad((bins[:, 0] + _RESIDUAL_PRIOR).cumsum(1), ((0, 0), (1, 0)))
    return np.exp([np.interp(BOUNDS, row / row[-1], RESIDUAL_EDGES) for row in cumulative]).T
