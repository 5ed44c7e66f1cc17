"""Which other models are worth asking a request in the background.

A model is worth the part of the saving that hangs on where, within the doubt about it, its loss lies. That falls
as it is compared, whether or not grades come of it. Money is in bills of the baseline for the same request.
"""

import numpy as np

from signalbox.core.baseline.chances import Offers
from signalbox_state.arrays import Flags, Floats, Integers

HOPE = 3.0
"""The standard errors by which a loss might differ from what is charged. More go on comparing for longer."""
STAKE = 0.1
"""The share of what a model is worth that is spent on finding out."""
MAX_SPEND = 0.03
"""The most that comparisons add to the bill, on average. It bounds what is lost where no other model is any good."""
WATCH = 0.01
"""What is spent on the traffic that a model could take when no doubt is left, so that a change is still found out."""


def stakes(loss: Floats, variance: Floats, pairs: Floats, is_suspect: Flags, max_quality_loss: float) -> Floats:
    """(models,): what to spend on each, as a share of what it would save on a request."""
    doubt = HOPE * np.sqrt(variance / (pairs + 1))
    # The share of all requests that each could take.
    at_best, as_charged, at_worst = max_quality_loss / np.maximum(
        [loss - doubt, loss, loss + doubt], max_quality_loss + 1e-300
    )
    stake: Floats = np.maximum(STAKE * (at_best - at_worst), WATCH * np.where(is_suspect, 1.0, as_charged))
    return stake


def chances(
    offers: Offers,
    baseline: int,
    chosen: Integers,
    stake: Floats,
    judge_usd: float,
    most: float,
    escalation: Floats | float = 0.0,
) -> Floats:
    """(requests, models). A kept request may be put to the cheaper models, and a moved one to the baseline.

    `escalation` is (requests,): the chance that a cascade asks the baseline in any case, so that it need not be again.
    """
    bill = np.maximum(offers.cost_usd[:, [baseline]], 1e-30)
    spend = stake * np.maximum(1 - offers.cost_usd / bill, 0) * offers.feasible
    moved = np.flatnonzero(chosen != baseline)
    own = np.maximum(spend[moved, chosen[moved]], WATCH)
    spend[moved] = 0
    spend[moved, baseline] = own
    price = (offers.cost_usd + judge_usd) / bill
    price[:, baseline] -= escalation
    price = np.maximum(price, 1e-30)
    wanted = spend / price
    # The most promising model for its price gets all that it wants, and then the next, while the money lasts.
    order = np.arange(len(chosen))[:, None], np.argsort(-wanted, axis=1, kind="stable")
    spend = (np.minimum(wanted, most) * price)[order]
    granted = np.empty_like(spend)
    granted[order] = np.clip(MAX_SPEND - (spend.cumsum(1) - spend), 0, spend)
    chance: Floats = np.minimum(granted / price, most)
    return chance
