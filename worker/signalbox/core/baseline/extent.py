"""Which requests lie beyond what a fit has seen, so that its evidence does not reach them.

One request's distance from the history says little, since most are far from all others. The mean of many says much.
So the router first asks whether recent traffic as a whole has moved further than chance allows, and in which
direction, as linear discriminant analysis does. A request is far if almost none of the history lies as far that way.
"""

import numpy as np

from signalbox_state.arrays import Floats

SHIFTED = 2.2
"""How many times as far as chance would take it the traffic's mean must have moved, as a squared distance."""
EDGE = 0.95
"""The share of the history that a far request lies beyond. Less catches more new topics, and more rare old ones."""
LEAST_REQUESTS = 64
"""With fewer, in the history or of late, no shift is looked for."""
RIDGE = 0.1
"""It is added to each feature's variance, so that one which hardly varied in the history cannot decide alone."""


class Extent:
    """`gram` is the sum of x x^T over the history, and `sample` has some of its x, each of which begins with a 1."""

    def __init__(self, gram: Floats, sample: Floats) -> None:
        self._count, self._sample = gram[0, 0], sample
        self._mean = gram[0] / self._count
        covariance = gram / self._count - np.outer(self._mean, self._mean)
        self._precision = np.linalg.inv(covariance + RIDGE * np.eye(len(gram)))
        self._freedom = float(np.vdot(self._precision, covariance))

    def boundary(self, recent: Floats) -> Floats | None:
        """Weights whose product with a request's x is above 0 if it is far. None if traffic has not shifted."""
        if min(len(recent), self._count) < LEAST_REQUESTS or self._freedom < 1:
            return None
        shift = recent.mean(0) - self._mean
        weights: Floats = self._precision @ shift
        if shift @ weights < SHIFTED * self._freedom * (1 / len(recent) + 1 / self._count):
            return None
        weights[0] -= np.quantile(self._sample @ weights, EDGE) + 1e-9
        return weights
