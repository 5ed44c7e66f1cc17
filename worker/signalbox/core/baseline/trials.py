"""How much worse than the baseline each model is, from pairs in a history and from live traffic.

Live traffic is a randomised trial. Each request has a challenger, and was moved to it with a known chance p. A request
that was moved counts 1 - p and one that was kept counts p, so the two sides stand for the same kinds of request.

A side's complaints are the sum of 1 - quality over its grades. The sides are compared in two ways, and the worse result
for the challenger stands:

1. By complaints for each grade. Alone, this would take a model for perfect if only unhappy users ever gave a grade.
2. By complaints for each request. Alone, this would take a model for perfect if its grades went missing.

So grades that come mostly from unhappy users can overstate a loss, but cannot hide one.

A comparison asks both models one request. Answers that agree are a pair with no loss. Others need grades.
"""

from typing import NamedTuple

import numpy as np

from signalbox_state.arrays import Floats
from signalbox_state.plan import Trial

PRESUMED_LOSS, PRESUMED_PAIRS = 0.5, 1.0
"""A model with no evidence is presumed this bad, as if seen in this many pairs. More pairs make a slower start."""
PRESUMED_VARIANCE, VARIANCE_PAIRS = 0.4, 10.0
"""Likewise for a pair's variance. With fewer, a few lucky grades that happen to agree would pass for certainty."""

_TINY = 1e-12


class Evidence(NamedTuple):
    """(models,) each. A loss here is what remains once the predictors' tilt for the request is taken out."""

    pairs: Floats  # how many graded pairs it is worth
    loss: Floats  # the sum over those pairs
    scatter: Floats  # the sum of their squared differences from the mean

    def joined(self, other: "Evidence") -> "Evidence":
        return Evidence(*np.add(self, other))

    def scaled(self, factor: Floats) -> "Evidence":
        return Evidence(*np.multiply(self, factor))

    @property
    def mean(self) -> Floats:
        return (self.loss + PRESUMED_LOSS * PRESUMED_PAIRS) / (self.pairs + PRESUMED_PAIRS)

    @property
    def variance(self) -> Floats:
        return (self.scatter + PRESUMED_VARIANCE * VARIANCE_PAIRS) / (self.pairs + VARIANCE_PAIRS)

    @property
    def standard_error(self) -> Floats:
        error: Floats = np.sqrt(self.variance / (self.pairs + PRESUMED_PAIRS))
        return error


def pair_sums(residuals: Floats) -> Floats:
    """(3, models, models), from (rows, models) with NaN where there is no grade.

    At [:, a, b] are the count of rows that have both, and the sum and the sum of squares of a's residual less b's.
    """
    is_known, values = ~np.isnan(residuals) * 1.0, np.nan_to_num(residuals)
    sums, squares = values.T @ is_known, (values * values).T @ is_known
    return np.array([is_known.T @ is_known, sums - sums.T, squares + squares.T - 2 * values.T @ values])


def from_pairs(count: Floats, total: Floats, squares: Floats) -> Evidence:
    return Evidence(pairs=count, loss=total, scatter=np.maximum(squares - total**2 / np.maximum(count, 1), 0))


def from_trials(sums: Floats) -> Evidence:
    """`sums` is (Trial, models)."""
    # A vote that is taken back after its sums have faded could leave them below 0.
    moved, kept = np.maximum(sums[[Trial.MOVED_GRADES, Trial.KEPT_GRADES]], _TINY)
    moved_requests, kept_requests = sums[[Trial.MOVED_REQUESTS, Trial.KEPT_REQUESTS]] + _TINY
    moved_complaints, kept_complaints = sums[[Trial.MOVED_COMPLAINTS, Trial.KEPT_COMPLAINTS]]
    excused = kept_complaints * np.minimum(moved / kept, moved_requests / kept_requests)
    loss = ((moved_complaints - excused - sums[Trial.MOVED_TILT]) / moved).clip(-1, 1)

    # Where few requests are graded, the number of complaints is itself a matter of luck.
    graded = moved + kept
    graded_share = np.minimum(graded / (moved_requests + kept_requests), 1)
    mean_complaint = (moved_complaints + kept_complaints) / graded
    variance = (sums[Trial.SQUARED_COMPLAINTS] / graded - graded_share * mean_complaint**2).clip(0, 1)
    pairs = 2 * moved * kept / graded
    return Evidence(pairs=pairs, loss=pairs * loss, scatter=pairs * variance)


def from_comparisons(sums: Floats) -> Evidence:
    """`sums` is (Trial, models). It counts only as far as the answers that differ have been graded."""
    verdicts, differed, graded = sums[[Trial.VERDICTS, Trial.DIFFERED, Trial.PAIRS_GRADED]] + _TINY
    # While some have no grades, one of them is presumed to have lost all that it could.
    presumed = np.clip(differed - graded, 0, 1)
    loss, square = (sums[[Trial.PAIR_LOSS, Trial.PAIR_SQUARES]] + presumed) / (graded + presumed) * differed / verdicts
    pairs = verdicts * (graded + 0.5) / (differed + 0.5)
    scatter = pairs * np.maximum(square - loss**2, 0)
    return Evidence(pairs=pairs, loss=pairs * (loss - sums[Trial.PAIR_TILT] / verdicts), scatter=scatter)


def disagreement(sums: Floats) -> Evidence:
    """As if every answer that differs had lost all that it could. With no grades, only this bounds a loss."""
    return from_pairs(sums[Trial.VERDICTS], sums[Trial.DIFFERED], sums[Trial.DIFFERED])


def live(sums: Floats) -> Evidence:
    return from_trials(sums).joined(from_comparisons(sums))


def faded(sums: Floats, gain: Floats, memory: float) -> Floats:
    """The sums with the gain added, once they have faded by e for each `memory` pairs' worth of new grades."""
    new_pairs = np.maximum(gain[Trial.MOVED_GRADES] + gain[Trial.KEPT_GRADES], 0) / 2 + gain[Trial.VERDICTS]
    total: Floats = sums * np.exp(-new_pairs / memory) + gain
    return total
