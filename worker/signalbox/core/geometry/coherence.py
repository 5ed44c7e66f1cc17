"""Coherence: how much a request resembles those that a model has served, relative to all traffic.

    coherence_m(x) = clip(log(density of model m's points at x / density of all points at x), -1, 1)

The densities are Gaussian KDEs in the metric's low-rank coordinates. In the full space every density is so small
that the clip would always bind.
"""

import numpy as np

from signalbox_state.arrays import Floats, Integers

RESERVOIR = 128
"""The points that are kept. Every request is measured against each, so more are slower."""
CLIP = 1.0
_PRIOR_POINTS = 4.0
"""The points with which a model is presumed to serve traffic like everyone's."""
_FAR = 1e-3
"""Added to each density, so that a request which is far from all points scores 0 for every model."""


class Coherence:
    def __init__(self, whitened: Floats, owners: Integers, models: int) -> None:
        """`whitened` is (points, rank). `owners` holds each point's model, or -1 for one that is retired."""
        points, rank = whitened.shape
        spread = whitened.var(0).mean() if points > 1 else 1.0
        self._precision = 1 / max(spread * max(points, 1) ** (-2 / (rank + 4)), 1e-3)  # Scott's rule
        self._points = self._precision * whitened.T
        self._offsets = -0.5 * self._precision * np.vecdot(whitened, whitened)
        everyone = np.full((points, 1), 1 / max(points, 1))
        own = owners[:, None] == np.arange(models)
        # A model with few points is shrunk toward all traffic, and one with none scores 0.
        self._mixtures = np.hstack([(own + _PRIOR_POINTS * everyone) / (own.sum(0) + _PRIOR_POINTS), everyone])

    def densities(self, whitened: Floats) -> Floats:
        """(requests, models + 1), unnormalised. The last column is all traffic."""
        exponents = whitened @ self._points
        exponents += self._offsets
        exponents -= 0.5 * self._precision * np.vecdot(whitened, whitened)[:, None]
        densities: Floats = np.exp(np.maximum(exponents, -50.0, out=exponents), out=exponents) @ self._mixtures
        return densities

    def __call__(self, whitened: Floats) -> Floats:
        """(requests, models)"""
        densities = self.densities(whitened) + _FAR
        clipped: Floats = np.minimum(np.maximum(np.log(densities[:, :-1] / densities[:, -1:]), -CLIP), CLIP)
        return clipped


def priorities(weights: Floats, step: int) -> Floats:
    """Keeping the highest of these is a weighted sample (Efraimidis and Spirakis) in which older steps fade."""
    return np.log(weights) + np.random.default_rng(step).gumbel(size=len(weights)) + step / 16
