"""The shadow price of the allowance: the highest weight on cost at which a sample of traffic stays within it."""

import math
from collections.abc import Callable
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
    cost_usd: float


def quote(sample: Offers, baseline: int, holdout: float, *, loss: float, share: float) -> Quote:
    """For requests that get one call."""
    contest, each = Contest(BASELINE_CONSTANTS, sample, baseline), (1 - holdout) / max(len(sample.loss), 1)
    losses, extra_usd = sample.loss.T.copy(), (sample.cost_usd - sample.cost_usd[:, [baseline]]).T.copy()
    usual_usd = float(sample.cost_usd[:, baseline].sum()) / max(len(sample.loss), 1)

    def tried(price: float) -> Quote:
        chance = contest.chances(price)
        chance[baseline] = 0
        shares = each * chance.sum(1)
        return Quote(
            price=price,
            loss=each * float(np.vdot(chance, losses)),
            share=float(shares.sum()),
            shares=shares,
            cost_usd=usual_usd + each * float(np.vdot(chance, extra_usd)),
        )

    return highest(tried, sample.cost_usd, baseline, loss=loss, share=share)


def highest(tried: Callable[[float], Quote], cost_usd: Floats, baseline: int, *, loss: float, share: float) -> Quote:
    """The best that loses at most `loss`, and moves at most `share` of the requests whose costs are given."""
    (count, models), (low, high) = cost_usd.shape, LOG_RANGE
    usual_usd = float(cost_usd[:, baseline].sum()) / max(count, 1)
    best = Quote(price=0.0, loss=0.0, share=0.0, shares=np.zeros(models), cost_usd=usual_usd)
    for _ in range(HALVINGS if usual_usd > 1e-30 and share > 0 else 0):
        middle = (low + high) / 2
        if (own := tried(math.exp(middle) / usual_usd)).loss <= loss and own.share <= share:
            best, low = own, middle
        else:
            high = middle
    return best
