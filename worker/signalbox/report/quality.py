"""The change in quality against the baseline, from the grades of served answers or from comparisons."""

import math
from typing import NamedTuple

import numpy as np

from signalbox.report.arms import Arms, Sum
from signalbox.report.contents import QualitySource, Range
from signalbox.report.entrants import CONTROL, TREATED
from signalbox.report.pairs import Pairs, PairSum
from signalbox.report.sequences import standard_errors
from signalbox_state.arrays import Floats

MIN_GRADES = 10.0
"""With fewer on either side, or fewer pairs, the change in quality is not estimated."""
UNSEEN_LOSSES = 1.0
"""Pairs that are imagined to have lost everything, so that a run of answers that agree does not look like certainty."""
FEW_UNGRADED = 0.05
"""If more of the pairs than this have no grades, and most that differ have none, they give no estimate."""


class Change(NamedTuple):
    """An interval and what it rests on, or else about how many more grades it needs."""

    interval: Range | None = None
    source: QualitySource | None = None
    more_grades_needed: int | None = None


def quality_change(arms: Arms) -> Change:
    if not arms.sums[TREATED, :, Sum.REQUESTS].any():
        return Change(Range(low=0.0, estimate=0.0, high=0.0) if arms.grades or arms.pairs.count else None)
    by_grades, by_pairs = _by_grades(arms), by_comparisons(arms.pairs, arms.moved, arms.requests)
    if (graded := by_grades.interval) is None or (paired := by_pairs.interval) is None:
        return by_grades if by_pairs.interval is None else by_pairs
    # A kind judge must not hide a loss that callers have shown.
    is_contradicted = graded.high < paired.estimate
    return by_grades if is_contradicted or graded.high - graded.low < paired.high - paired.low else by_pairs


def by_comparisons(compared: Pairs, moved: float, requests: int) -> Change:
    """As a mean over `requests`, of which the pairs stand for those that were `moved`."""
    groups = compared.sums
    sums = groups.sum(0)
    pairs = sums[PairSum.PAIRS] ** 2 / max(sums[PairSum.WEIGHTS_SQUARED], 1e-300)
    if pairs < MIN_GRADES or not moved:
        return Change()
    means = sums / sums[PairSum.PAIRS]
    loss, unknown = means[PairSum.LOSS], means[PairSum.UNGRADED]
    if unknown > max(FEW_UNGRADED, means[PairSum.GRADED]):
        return Change()
    spread = means[PairSum.LOSS_SQUARED] - loss**2 + UNSEEN_LOSSES / pairs
    by_groups = (((groups[:, PairSum.LOSS] - loss * groups[:, PairSum.PAIRS]) / sums[PairSum.PAIRS]) ** 2).sum()
    # The moved requests had luck of their own. And an answer that differs and has no grade may have lost or won all.
    margin = standard_errors(requests) * math.sqrt(max(by_groups, spread / pairs) + spread / moved) + unknown
    low, estimate, high = moved / requests * (np.array([-margin, 0, margin]) - loss)
    return Change(_on_the_scale(low, estimate, high), "judge" if compared.is_model_labelled else "comparisons")


def change_on_rows(gains: Floats) -> Range:
    """From what each row of a history gained against the baseline. It holds however often a survey is added to."""
    rows, estimate = len(gains), float(gains.mean())
    margin = standard_errors(rows) * math.sqrt((gains.var() + UNSEEN_LOSSES / rows) / rows)
    return _on_the_scale(estimate - margin, estimate, estimate + margin)


def _on_the_scale(low: float, estimate: float, high: float) -> Range:
    return Range(low=float(max(low, -1)), estimate=float(estimate), high=float(min(high, 1)))


def _by_grades(arms: Arms) -> Change:
    """The sides are compared as the router compares them."""
    treated, control = arms.sums[[TREATED, CONTROL]].sum(1)
    if (fewest := min(_effective_grades(treated), _effective_grades(control))) < MIN_GRADES:
        return Change(more_grades_needed=_more_grades(arms, fewest))

    grades, graded_share = treated[Sum.GRADES], treated[Sum.GRADES] / treated[Sum.REQUESTS]
    scale = min(grades / control[Sum.GRADES], treated[Sum.REQUESTS] / control[Sum.REQUESTS])
    per_request = treated[Sum.REQUESTS] / arms.requests / grades
    estimate = per_request * (scale * control[Sum.COMPLAINTS] - treated[Sum.COMPLAINTS])

    by_groups = ((_unexplained(arms.sums[TREATED]) - scale * _unexplained(arms.sums[CONTROL])) ** 2).sum()
    both = treated + scale * control
    # One imagined complaint keeps a run of perfect grades from looking like certainty.
    spread = (both[Sum.COMPLAINTS_SQUARED] + 1) / both[Sum.GRADES]
    spread -= graded_share * (both[Sum.COMPLAINTS] / both[Sum.GRADES]) ** 2
    by_grades = spread * (grades + scale**2 * control[Sum.GRADE_WEIGHTS_SQUARED])
    margin = per_request * standard_errors(arms.grades) * math.sqrt(max(by_groups, by_grades))

    # Grades from unhappy users magnify a change, by at most one over the share that is graded.
    low, high = estimate - margin, estimate + margin
    low, high = min(low, low * graded_share), max(high, high * graded_share)
    return Change(_on_the_scale(low, estimate, high), "grades")


def _effective_grades(arm: Floats) -> float:
    """How many equally weighted grades would say as much."""
    return float(arm[Sum.GRADES] ** 2 / max(arm[Sum.GRADE_WEIGHTS_SQUARED], 1e-300))


def _unexplained(groups: Floats) -> Floats:
    """Each group's complaints beyond its arm's mean."""
    complaints, grades = groups[:, Sum.COMPLAINTS], groups[:, Sum.GRADES]
    beyond: Floats = complaints - grades * np.sum(complaints) / np.sum(grades)
    return beyond


def _more_grades(arms: Arms, fewest: float) -> int:
    """If grades go on falling on the two sides as requests have."""
    treated, control = arms.sums[[TREATED, CONTROL]].sum(1)
    controls = control[Sum.BILLS] ** 2 / max(control[Sum.BILL_WEIGHTS_SQUARED], 1e-300)
    assert arms.latest is not None
    smaller = min(treated[Sum.REQUESTS], max(controls, arms.latest.allowance.holdout * treated[Sum.REQUESTS], 1))
    return math.ceil((MIN_GRADES - fewest) * arms.requests / smaller)
