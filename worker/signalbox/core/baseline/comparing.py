"""Which other models are worth asking a request in the background.

A model is worth the part of the saving that hangs on where, within the doubt about it, its loss lies. That falls
as it is compared, whether or not grades come of it. Money is in bills of the baseline for the same request.
"""

import numpy as np

from signalbox.core.baseline.chances import Offers
from signalbox.core.baseline.trials import PRESUMED_VARIANCE
from signalbox_state.arrays import Floats, Integers

HOPE = 3.0
"""The standard errors by which a loss might differ from what is charged. More go on comparing for longer."""
STAKE = 0.1
"""The share of what a model is worth that is spent on finding out."""
MAX_SPEND = 0.04
"""The most that comparisons add to the bill, on average. It bounds what is lost where no other model is any good."""
WATCH = 0.01
"""What is spent on a moved request when no doubt is left, so that a model that gets worse is still found out."""


def hopes(loss: Floats, pairs: Floats, max_quality_loss: float) -> Floats:
    """(models,): the share of all requests that each could take at its best, less that at its worst."""
    doubt = HOPE * np.sqrt(PRESUMED_VARIANCE / (pairs + 1))
    at_best, at_worst = max_quality_loss / np.maximum([loss - doubt, loss + doubt], max_quality_loss + 1e-300)
    more: Floats = at_best - at_worst
    return more


def chances(offers: Offers, baseline: int, chosen: Integers, hope: Floats, judge_usd: float) -> Floats:
    """(requests, models). A kept request may be put to the cheaper models, and a moved one to the baseline."""
    bill = np.maximum(offers.cost_usd[:, [baseline]], 1e-30)
    spend = STAKE * hope * np.maximum(1 - offers.cost_usd / bill, 0) * offers.feasible
    moved = np.flatnonzero(chosen != baseline)
    own = np.maximum(spend[moved, chosen[moved]], WATCH)
    spend[moved] = 0
    spend[moved, baseline] = own
    spend *= MAX_SPEND / np.maximum(spend.sum(1, keepdims=True), MAX_SPEND)
    chance: Floats = spend * bill / np.maximum(offers.cost_usd + judge_usd, 1e-30)
    return chance
