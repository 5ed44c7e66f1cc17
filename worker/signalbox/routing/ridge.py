"""Bayesian ridge regression for all models at once, from sums alone.

    y = x . (w_shared + w_model) + noise

The shared weights learn what is hard for every model. Each model's own are shrunk toward zero, so where evidence is
thin the models differ by a constant, and the router falls back on the best fixed model.
"""

from typing import NamedTuple

import numpy as np

from signalbox_state.arrays import Floats


class Posterior(NamedTuple):
    weights: Floats  # (models, 1 + width): shared and own, added
    spread: Floats  # (models, 1 + width): the variance of each own weight, over the noise variance
    squared_error: float  # in sample


def penalties(width: int, intercept: float, slope: float) -> Floats:
    return np.array([intercept, *[slope] * width])


def posterior(grams: Floats, shared: Floats, own: Floats) -> Posterior:
    """`grams` is (models, 2 + width, 2 + width), with y last. `shared` and `own` are the diagonal ridge penalties.

    With A_m = (X_m^T X_m + own)^-1, a model's weights are A_m (X_m^T y_m + own w_shared), which leaves one small
    system for w_shared.
    """
    xx, xy = grams[:, :-1, :-1], grams[:, :-1, -1]
    seen = grams[:, 0, 0] > 0
    inverse = np.tile(np.diag(1 / own), (len(grams), 1, 1))
    inverse[seen] = np.linalg.inv(xx[seen] + np.diag(own))
    alone = (inverse @ xy[:, :, None])[:, :, 0]
    coupling = np.diag(shared + len(grams) * own) - own[:, None] * inverse.sum(0) * own
    weights = alone + inverse @ (own * np.linalg.solve(coupling, own * alone.sum(0)))
    fitted = (xx @ weights[:, :, None])[:, :, 0]
    squared_error = grams[:, -1, -1].sum() + (weights * (fitted - 2 * xy)).sum()
    return Posterior(weights, np.diagonal(inverse, axis1=1, axis2=2).copy(), max(float(squared_error), 0.0))
