"""Bayesian ridge regression for all models at once, from sums alone.

    y = x . (w_shared + w_model) + noise

The shared weights learn what is hard for every model. Each model's own are shrunk toward zero, so where evidence is
thin the models differ by a constant, and the router falls back on the best fixed model.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from signalbox_state.arrays import Floats

ANCHOR_WEIGHT = 4.0


class Posterior(NamedTuple):
    weights: Floats  # (models, 1 + width): shared and own, added
    shared: Floats  # (1 + width,)
    spread: Floats  # (models, 1 + width): the variance of each own weight, over the noise variance
    squared_error: float  # in sample


def penalties(width: int, intercept: float, slope: float) -> Floats:
    return np.array([intercept, *[slope] * width])


def posterior(grams: Floats, shared: Floats, own: Floats, leanings: Floats | float = 0.0) -> Posterior:
    """`grams` is (models, 2 + width, 2 + width), with y last. `shared` and `own` are the diagonal ridge penalties.
    `leanings` is the prior mean of each model's own intercept.

    With A_m = (X_m^T X_m + own)^-1, a model's weights are A_m (X_m^T y_m + own w_shared), which leaves one small
    system for w_shared.
    """
    xx, xy = grams[:, :-1, :-1], grams[:, :-1, -1]
    seen = grams[:, 0, 0] > 0
    inverse = np.tile(np.diag(1 / own), (len(grams), 1, 1))
    inverse[seen] = np.linalg.inv(xx[seen] + np.diag(own))
    leaning = np.zeros_like(xy)
    leaning[:, 0] = leanings
    alone = (inverse @ (xy + own * leaning)[:, :, None])[:, :, 0]
    coupling = np.diag(shared + len(grams) * own) - own[:, None] * inverse.sum(0) * own
    common = np.linalg.solve(coupling, own * (alone - leaning).sum(0))
    weights = alone + inverse @ (own * common)
    fitted = (xx @ weights[:, :, None])[:, :, 0]
    squared_error = grams[:, -1, -1].sum() + (weights * (fitted - 2 * xy)).sum()
    return Posterior(weights, common, np.diagonal(inverse, axis1=1, axis2=2).copy(), max(float(squared_error), 0.0))


def reestimated(own: Floats, fit: Posterior, noise: float, groups: Sequence[slice], anchors: Floats) -> Floats:
    """The own penalty of each group of features, moved toward the evidence's maximum (MacKay's update).

    `anchors` are the penalties to believe in when the data says nothing. Each counts for ANCHOR_WEIGHT weights.
    """
    determined, size = (1 - own * fit.spread).sum(0), ((fit.weights - fit.shared) ** 2).sum(0) / noise
    own = own.copy()
    for group in groups:
        own[group] = (determined[group].sum() + ANCHOR_WEIGHT) / (
            size[group].sum() + ANCHOR_WEIGHT / anchors[group.start]
        )
    return own
