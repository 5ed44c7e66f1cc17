"""The shadow price of the allowance: the highest weight on cost at which a sample of traffic stays within it."""

import math
from typing import NamedTuple

from signalbox.core.baseline.chances import BASELINE_CONSTANTS, Offers, chances

LOG_RANGE = (-14.0, 8.0)
"""The log of the quality given up to save one usual bill. Below this nothing moves, and above it only cost counts."""
HALVINGS = 12
"""They find the price within about half a percent. Each takes as long as choosing for the whole sample."""


class Quote(NamedTuple):
    """A price, and what it would do to the sample as a mean over its requests."""

    price: float = 0.0  # in quality for a dollar
    loss: float = 0.0
    share: float = 0.0  # moved off the baseline


def quote(sample: Offers, baseline: int, holdout: float, *, loss: float, share: float) -> Quote:
    """The best that loses at most `loss`, and moves at most `share` of the requests."""
    best, (low, high) = Quote(), LOG_RANGE
    usual_usd = float(sample.cost_usd[:, baseline].mean()) if len(sample.cost_usd) else 0.0
    for _ in range(HALVINGS if usual_usd > 1e-30 and share > 0 else 0):
        middle = (low + high) / 2
        price = math.exp(middle) / usual_usd
        chance = chances(BASELINE_CONSTANTS, sample, baseline, price)
        tried = Quote(
            price=price,
            loss=(1 - holdout) * float((chance * sample.loss).sum(1).mean()),
            share=(1 - holdout) * float(1 - chance[:, baseline].mean()),
        )
        if tried.loss <= loss and tried.share <= share:
            best, low = tried, middle
        else:
            high = middle
    return best
