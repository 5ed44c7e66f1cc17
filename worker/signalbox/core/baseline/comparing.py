"""Which other models are worth asking a request in the background.

A model is worth the part of the saving that hangs on where, within the doubt about it, its loss lies. That falls
as it is compared, whether or not grades come of it. Money is in bills of the baseline for the same request.

A pair is cheapest where the baseline answers in any case, so the holdout is compared first. A cascade leaves few other
such requests. While its first model has few pairs, some more are therefore drawn to stay on the baseline, as controls.
"""

from typing import NamedTuple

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
CONTROL_PAIRS = 20.0
"""The share of requests on which a cascade's first model is compared is at least this over the pairs that it has."""


class Holdout(NamedTuple):
    """Its share of the requests. It is drawn by conversation, so a few long ones can make it far larger or smaller."""

    declared: float
    seen: float  # of late

    def split(self, chance: Floats | float) -> tuple[Floats, Floats]:
        """The chances inside and outside it whose mean is `chance`. It takes at most half, as it may be few people."""
        inside = np.clip(chance / max(2 * self.declared, 2 * self.seen, 1e-9), chance, 1)
        return inside, (chance - inside * self.seen) / max(1 - self.seen, 1e-9)


def controls(pairs: float, most: float, holdout: Holdout) -> float:
    """The chance that a request outside the holdout is one. They end once the holdout alone gives enough pairs."""
    wanted = CONTROL_PAIRS / max(pairs, 1) - holdout.seen
    return float(np.clip(wanted, 0, holdout.split(most)[1]))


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
