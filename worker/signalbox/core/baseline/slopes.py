"""Where each model loses more or less than usual, learned from comparisons.

A comparison tells the difference between two answers and often no grade of either, so it cannot teach the predictors
of quality. It teaches these slopes instead, which correct the predictors' tilt. Each stride takes one step of ridge
regression from the slopes that it began with, so no sums of squares are stored. A shard learns from its own pairs.
"""

import numpy as np

from signalbox_state.arrays import WIDTH, Floats, Integers
from signalbox_state.plan import Slopes

PENALTY, PENALTY_PER_PAIR = 500.0, 2.0
"""What holds a slope where it is, at first and for each pair so far. Less saves more, and takes noise for a gain."""
MEMORY = 5000.0
"""Past this many pairs the steps shrink no further, so that the slopes can follow a change."""
SHARED = 0.5
"""The part of a step that all models take, since a request that is hard for one cheap model is often hard for all."""
LEAST_CHARGE = 0.6
"""The share of a loss that is charged whatever gain the slopes predict. Less saves more, and overruns the allowance."""


def flat(models: int) -> Slopes:
    return Slopes(weights=np.zeros((1 + WIDTH, models)), centre=np.zeros(1 + WIDTH), pairs=np.zeros(models))


def tilt(slopes: Slopes, x: Floats) -> Floats:
    """(requests, models): how much more than usual each is expected to lose."""
    more: Floats = (x - slopes.centre) @ slopes.weights
    return more


def charged(loss: Floats, more: Floats) -> Floats:
    """The loss with a tilt added. The slopes rest on few pairs, so no predicted gain makes a model free of loss."""
    lowered = loss * np.maximum(loss / np.maximum(loss - more, 1e-300), LEAST_CHARGE)
    return np.where(more >= 0, loss + more, lowered)


def stepped(slopes: Slopes, x: Floats, challengers: Integers, surprise: Floats) -> Slopes:
    """The slopes after some more pairs. `surprise` is each pair's loss, less what was expected."""
    is_own = challengers[:, None] == np.arange(len(slopes.pairs))
    pairs = slopes.pairs + is_own.sum(0)
    centre = slopes.centre + (x - slopes.centre).sum(0) / max(min(pairs.sum(), MEMORY), len(x))
    centred = x - centre
    # (pairs, models): how far each pair moves each model's slopes.
    rates = SHARED * _rate(pairs.sum()) + (1 - SHARED) * _rate(pairs) * is_own
    # The step is judged by the surprise that it leaves, so that a large batch of like requests cannot overshoot.
    left = np.linalg.solve(np.eye(len(x)) + centred @ centred.T * rates[:, challengers], surprise)
    return Slopes(weights=slopes.weights + centred.T @ (rates * left[:, None]), centre=centre, pairs=pairs)


def _rate(pairs: Floats) -> Floats:
    rate: Floats = 1 / (PENALTY + PENALTY_PER_PAIR * np.minimum(pairs, MEMORY))
    return rate
