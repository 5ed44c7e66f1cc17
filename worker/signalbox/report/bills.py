"""What the baseline would have billed for the requests that were moved, as a multiple of what was predicted.

The controls measure that without bias, but are few at first. There is a second opinion: how the bills of the models
that took those very requests compared with their own predictions. It is off by however much the baseline differs from
those models, which the bystanders hint at. The two are averaged by their margins, so in time only the controls count.
"""

import math
from typing import NamedTuple

from signalbox.report.arms import Arms, Sum
from signalbox.report.entrants import BYSTANDER, CONTROL, TREATED
from signalbox.report.sequences import standard_errors
from signalbox_state.arrays import Floats

UNSEEN_BILLS = 2.0
"""Bills that are imagined to have been double, since a few real ones seldom show how long an answer can be."""
UNLIKENESS = 0.08
"""The least margin of the second opinion, on the log scale. Less gives a narrower interval, which misses more often."""
MAX_FACTOR = 1000.0
"""An interval on the baseline's bill goes no further than this factor, which already says that nothing is known."""


class _Measure(NamedTuple):
    log_ratio: float
    variance: float


def bill_ratio(arms: Arms) -> tuple[float, float]:
    """What the baseline bills for each dollar predicted, and the factor by which that may be off."""
    treated = arms.sums[TREATED].sum(0)
    if treated[Sum.PREDICTED_USD] <= 0:
        return 1.0, 1.0
    usual_usd, errors = treated[Sum.PREDICTED_USD] / treated[Sum.REQUESTS], standard_errors(arms.requests)
    scatter = _scatter(arms.sums[[CONTROL, BYSTANDER]].sum((0, 1)), usual_usd)
    controls, bystanders = (_measure(arms.sums[arm], usual_usd, scatter) for arm in (CONTROL, BYSTANDER))
    opinion = math.log(treated[Sum.LIKE_THE_CHOSEN_USD] / treated[Sum.PREDICTED_USD] + 1 / MAX_FACTOR)

    # From here on these are squared margins. The opinion's grows as far as the baseline's own bills contradict it.
    hinted = (bystanders.log_ratio - opinion) ** 2 + bystanders.variance
    proven = max(abs(controls.log_ratio - opinion) - math.sqrt(controls.variance), 0)
    of_controls, of_opinion = errors**2 * controls.variance, UNLIKENESS**2 + max(hinted, (2 * proven) ** 2)
    trust = of_opinion / (of_controls + of_opinion)
    # The moved requests' own bills would have scattered about their predictions too.
    by_luck = errors**2 * scatter * treated[Sum.PREDICTED_SQUARED] / (treated[Sum.PREDICTED_USD] ** 2 + 1e-300)
    margin = math.sqrt(trust * of_controls + by_luck)
    ratio = math.exp(trust * controls.log_ratio + (1 - trust) * opinion)
    return ratio, math.exp(min(margin, math.log(MAX_FACTOR)))


def _ratio(sums: Floats, usual_usd: float) -> float:
    """One imagined bill that was just as predicted keeps it defined before any real one."""
    return float((sums[Sum.PAID_USD] + usual_usd) / (sums[Sum.PREDICTED_USD] + usual_usd))


def _scatter(sums: Floats, usual_usd: float) -> float:
    """The variance of one bill, over the square of what was expected."""
    ratio = _ratio(sums, usual_usd)
    expected = ratio**2 * sums[Sum.PREDICTED_SQUARED]
    errors = max(sums[Sum.PAID_SQUARED] - 2 * ratio * sums[Sum.PAID_BY_PREDICTED] + expected, 0)
    return float((errors + UNSEEN_BILLS * usual_usd**2) / (expected + usual_usd**2 + 1e-300))


def _measure(groups: Floats, usual_usd: float, scatter: float) -> _Measure:
    sums = groups.sum(0)
    ratio, paid = _ratio(sums, usual_usd), sums[Sum.PAID_USD] + usual_usd
    by_groups = (((groups[:, Sum.PAID_USD] - ratio * groups[:, Sum.PREDICTED_USD]) / paid) ** 2).sum()
    bills = (sums[Sum.BILLS] ** 2 + 1) / (sums[Sum.BILL_WEIGHTS_SQUARED] + 1)
    return _Measure(math.log(ratio), float(max(by_groups, scatter / bills) + UNSEEN_BILLS / bills**2))
