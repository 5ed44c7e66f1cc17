"""The shadow price of the allowance: the highest weight on cost at which a sample of traffic stays within it."""

import math
from typing import NamedTuple

import numpy as np

from signalbox.core.baseline.chances import BASELINE_CONSTANTS, Contest, Offers
from signalbox_state.arrays import Floats

LOG_RANGE = (-14.0, 8.0)
"""The log of the quality given up to save one usual bill. Below this nothing moves, and above it only cost counts."""
HALVINGS = 12
"""They find the price within about half a percent. Each takes as long as choosing for the whole sample."""


class Quote(NamedTuple):
    """A price, and what it would do to the sample as a mean over its requests."""

    price: float  # in quality for a dollar
    loss: float
    share: float  # moved off the baseline
    shares: Floats  # (models,): moved to each


def quote(sample: Offers, baseline: int, holdout: float, *, loss: float, share: float) -> Quote:
    """The best that loses at most `loss`, and moves at most `share` of the requests."""
    count, models = sample.cost_usd.shape
    best, (low, high) = Quote(price=0.0, loss=0.0, share=0.0, shares=np.zeros(models)), LOG_RANGE
    usual_usd = float(sample.cost_usd[:, baseline].sum()) / max(count, 1)
    if usual_usd <= 1e-30 or share <= 0:
        return best
    contest, losses, each = Contest(BASELINE_CONSTANTS, sample, baseline), sample.loss.T.copy(), (1 - holdout) / count
    for _ in range(HALVINGS):
        middle = (low + high) / 2
        price = math.exp(middle) / usual_usd
        chance = contest.chances(price)
        chance[baseline] = 0
        shares = each * chance.sum(1)
        tried = Quote(price=price, loss=each * float(np.vdot(chance, losses)), share=float(shares.sum()), shares=shares)
        if tried.loss <= loss and tried.share <= share:
            best, low = tried, middle
        else:
            high = middle
    return best
