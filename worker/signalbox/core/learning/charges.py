"""What each model is charged against the allowance for a request that gets one call."""

from typing import NamedTuple

import numpy as np

from signalbox.core.baseline import slopes
from signalbox.core.learning.predictors import Predictors
from signalbox_state.arrays import Floats
from signalbox_state.plan import Slopes
from signalbox_state.sums import QUALITY

SIGHTED_AT, SIGHTED_AT_PAIRS = 400.0, 2000.0
"""The grades, or the comparisons, from which a model's hard requests are known. Fewer save and lose more."""

_TINY_USD = 1e-30


class Charges(NamedTuple):
    """What each model is charged for a request. Arrays follow the manifest's models."""

    baseline: int
    predictors: Predictors
    slopes: Slopes | None
    usual_loss: Floats
    usual_usd: float  # the baseline's mean bill

    def loss(self, x: Floats, cost_usd: Floats) -> Floats:
        """(requests, models). A gain on one request is never set against a loss on another."""
        loss: Floats = (self.usual_loss + self.predictors.tilt(x, self.baseline)).clip(0, 1)
        graded = self.predictors.counts[QUALITY]
        sight = np.minimum(graded, graded[self.baseline]) / SIGHTED_AT
        if self.slopes is not None:
            loss = np.minimum(slopes.charged(loss, slopes.tilt(self.slopes, x)), 1)
            sight += self.slopes.pairs / SIGHTED_AT_PAIRS
        loss[:, self.baseline] = 0
        # Dear requests save most, and are often the hardest. Until the predictors can tell, they get no preference.
        if self.usual_usd > _TINY_USD and (sight < 1).any():
            loss *= (cost_usd[:, [self.baseline]] / self.usual_usd) ** np.maximum(1 - sight, 0)
        return loss
