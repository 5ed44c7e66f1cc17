"""The learned metric, M = L L^T + delta I, and its bounded step."""

from typing import NamedTuple

import numpy as np

from signalbox_state.arrays import Floats

EPSILON = 1e-9
BASE_RATE = 0.05
"""The step size where the trust region does not bind. A larger one learns sooner, and settles less."""


class Move(NamedTuple):
    factor: Floats
    eta: float
    gradient_norm: float
    moved: float


def matrix(factor: Floats, delta: float) -> Floats:
    metric: Floats = factor @ factor.T + delta * np.eye(len(factor))
    return metric


class Distances:
    """d_M(x, centre) = sqrt(|L^T (x - centre)|^2 + delta |x - centre|^2), expanded into one product."""

    def __init__(self, factor: Floats, delta: float, centres: Floats) -> None:
        self._delta = delta
        self._cross = -2 * (factor @ (factor.T @ centres.T) + delta * centres.T)  # (width, models)
        self._own = -0.5 * (centres.T * self._cross).sum(0)

    def __call__(self, x: Floats, whitened: Floats) -> Floats:
        """(requests, models), given `whitened = x @ L`."""
        lengths = np.vecdot(whitened, whitened) + self._delta * np.vecdot(x, x)
        distances: Floats = np.sqrt(np.maximum(x @ self._cross + self._own + lengths[:, None], 0))
        return distances


def step(factor: Floats, offsets: Floats, weights: Floats, reach: float, delta: float) -> Move:
    """Move L down the weighted mean of |L^T offset|^2, where an offset is a request less its model's centre.

    A positive weight pulls the two together, and a negative one pushes them apart. The step obeys
    eta <= reach / (|gradient| + EPSILON), where reach is kappa times the trust radius.
    L keeps orthogonal columns of length 1 / sqrt(rank). Otherwise pulling alone would shrink it to nothing.
    """
    rank = factor.shape[1]
    gradient = 2 * offsets.T @ (weights[:, None] * (offsets @ factor)) / max(np.abs(weights).sum(), EPSILON)
    gradient -= rank * factor @ (factor.T @ gradient)
    norm = float(np.linalg.norm(gradient))
    eta = min(BASE_RATE, reach / (norm + EPSILON))
    moved = factor - eta * gradient
    # The nearest L with such columns. It is never farther from the old one than `moved` is.
    values, vectors = np.linalg.eigh(rank * moved.T @ moved)
    moved = moved @ (vectors / np.sqrt(values)) @ vectors.T
    # M is positive definite exactly when this small matrix is. Cholesky raises if it is not.
    np.linalg.cholesky(moved.T @ moved + delta * np.eye(rank))
    return Move(moved, eta, norm, float(np.linalg.norm(moved - factor)))
