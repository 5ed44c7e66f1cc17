"""The saving and the change in quality against the baseline, with intervals that hold however often they are read.

They are asymptotic confidence sequences with a normal mixture boundary: an estimate, give or take about three standard
errors where a single look would need two.
"""

import math

import numpy as np

from signalbox.report.arms import CONTROL, TREATED, Arms, Sum
from signalbox.report.contents import Range, Savings
from signalbox_state.arrays import Floats

RISK = 0.05
"""The chance that an interval ever misses."""
TIGHTEST_NEAR = 500.0
"""The boundary suits a few times this many observations best. It widens fast below that, and slowly above."""
UNSEEN_BILLS = 2.0
"""Controls that are imagined to have cost double, since a few real ones seldom show how long an answer can be."""
MAX_FACTOR = 1000.0
"""An interval on the baseline's bill goes no further than this factor, which already says that nothing is known."""
MIN_GRADES = 10.0
"""With fewer on either side, the change in quality is not estimated."""


def standard_errors(count: float) -> float:
    """How many of them an interval takes on each side, after this many observations.

    >>> [round(standard_errors(count), 1) for count in (100, 4_000, 1_000_000)]
    [6.1, 3.0, 3.7]
    """
    age = max(count, 1) / TIGHTEST_NEAR
    return math.sqrt((1 + 1 / age) * math.log((1 + age) / RISK**2))


def savings_of(arms: Arms, spent_usd: float) -> Savings | None:
    if arms.latest is None:
        return None
    shown, treated = arms.latest.allowance, arms.sums[TREATED].sum(0)
    ratio, factor = _bill_ratio(arms)
    would_cost, paid = ratio * float(treated[Sum.PREDICTED_USD]), float(treated[Sum.PAID_USD])
    paid += arms.comparisons_usd
    saved = Range(low=would_cost / factor - paid, estimate=would_cost - paid, high=would_cost * factor - paid)
    by_model, by_tenant, by_week = (
        {name: ratio * float(predicted) - float(own) for name, (predicted, own) in sorted(by_name.items())}
        for by_name in arms.sources.values()
    )
    change, more_grades = _quality_change(arms)
    return Savings(
        model=shown.model,
        max_quality_loss=shown.max_quality_loss,
        spent_usd=spent_usd,
        saved_usd=saved,
        quality_change=change,
        moved_share=arms.moved / arms.requests,
        grades=arms.grades,
        comparisons=arms.comparisons,
        comparisons_usd=arms.comparisons_usd,
        more_grades_needed=more_grades,
        by_model=by_model,
        by_tenant=by_tenant,
        by_week=by_week,
        shadow=arms.shadow(),
    )


def _bill_ratio(arms: Arms) -> tuple[float, float]:
    """What the baseline bills for each dollar predicted, by the controls, and the factor by which that may be off."""
    groups, (treated, control) = arms.sums[CONTROL], arms.sums.sum(1)
    if treated[Sum.PREDICTED_USD] <= 0:
        return 1.0, 1.0
    # One imagined control that cost just what was predicted keeps the ratio defined before any real one.
    usual = treated[Sum.PREDICTED_USD] / treated[Sum.REQUESTS]
    paid = control[Sum.PAID_USD] + usual
    ratio = paid / (control[Sum.PREDICTED_USD] + usual)
    by_sampling = (((groups[:, Sum.PAID_USD] - ratio * groups[:, Sum.PREDICTED_USD]) / paid) ** 2).sum()
    controls = (control[Sum.BILLS] ** 2 + 1) / (control[Sum.BILL_WEIGHTS_SQUARED] + 1)

    # The treated requests' own bills would have scattered about their predictions as the controls' do.
    expected = ratio**2 * control[Sum.PREDICTED_SQUARED]
    errors = max(control[Sum.PAID_SQUARED] - 2 * ratio * control[Sum.PAID_BY_PREDICTED] + expected, 0)
    scatter = (errors + usual**2) / (expected + usual**2 + 1e-300)
    by_luck = scatter * treated[Sum.PREDICTED_SQUARED] / (treated[Sum.PREDICTED_USD] ** 2 + 1e-300)
    margin = standard_errors(arms.requests) * math.sqrt(by_sampling + UNSEEN_BILLS / controls**2 + by_luck)
    return float(ratio), math.exp(min(margin, math.log(MAX_FACTOR)))


def _quality_change(arms: Arms) -> tuple[Range | None, int | None]:
    """The interval, or else about how many more grades it needs. The sides are compared as the router compares them."""
    treated, control = arms.sums.sum(1)
    if not treated[Sum.REQUESTS]:
        return (Range(low=0.0, estimate=0.0, high=0.0), None) if arms.grades else (None, None)
    if (fewest := min(_effective_grades(treated), _effective_grades(control))) < MIN_GRADES:
        return None, _more_grades(arms, fewest)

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
    return Range(low=float(max(low, -1)), estimate=float(estimate), high=float(min(high, 1))), None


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
    treated, control = arms.sums.sum(1)
    controls = control[Sum.BILLS] ** 2 / max(control[Sum.BILL_WEIGHTS_SQUARED], 1e-300)
    assert arms.latest is not None
    smaller = min(treated[Sum.REQUESTS], max(controls, arms.latest.allowance.holdout * treated[Sum.REQUESTS], 1))
    return math.ceil((MIN_GRADES - fewest) * arms.requests / smaller)
