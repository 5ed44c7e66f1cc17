"""The saving and the change in quality against the baseline, with intervals that hold however often they are read."""

from collections.abc import Mapping

import numpy as np

from signalbox.report.arms import Arms, Sum
from signalbox.report.bills import bill_ratio
from signalbox.report.contents import Range, Savings, Shadow
from signalbox.report.entrants import TREATED
from signalbox.report.quality import by_comparisons, quality_change
from signalbox_state.arrays import Floats


def savings_of(arms: Arms, spent_usd: float) -> Savings | None:
    if arms.latest is None:
        return None
    shown, treated = arms.latest.allowance, arms.sums[TREATED].sum(0)
    ratio, factor = bill_ratio(arms)
    would_cost, paid = ratio * float(treated[Sum.PREDICTED_USD]), float(treated[Sum.PAID_USD])
    paid += arms.comparisons_usd
    saved = Range(low=would_cost / factor - paid, estimate=would_cost - paid, high=would_cost * factor - paid)
    by_model, by_tenant, by_week = (_split(by_name, would_cost) for by_name in arms.sources.values())
    change, recent = quality_change(arms), quality_change(arms.lately()).interval
    return Savings(
        model=shown.model,
        max_quality_loss=shown.max_quality_loss,
        spent_usd=spent_usd,
        saved_usd=saved,
        quality_change=change.interval,
        quality_source=change.source,
        recent_quality_change=recent,
        is_at_risk=_is_at_risk(change.interval, recent, shown.max_quality_loss),
        moved_share=arms.moved / arms.requests,
        grades=arms.grades,
        comparisons=arms.comparisons,
        comparisons_usd=arms.comparisons_usd,
        more_grades_needed=change.more_grades_needed,
        by_model=by_model,
        by_tenant=by_tenant,
        by_week=by_week,
        shadow=_shadow(arms),
    )


def _is_at_risk(whole: Range | None, recent: Range | None, allowed: float) -> bool:
    """A loss is proven, lately or over the whole log, and the best estimate of the recent one is beyond the allowance.

    By the whole log alone, a long good record would hide a new loss, and an old loss would raise an alert for ever.
    """
    is_proven = any(change is not None and change.high < 0 for change in (whole, recent))
    return is_proven and recent is not None and recent.estimate < -allowed


def _split(by_name: Mapping[str, Floats], would_cost: float) -> dict[str, float]:
    """The baseline's bill is shared out: as it was billed where that is known, and the rest as it was predicted."""
    all_predicted, all_known, _ = sum(by_name.values(), np.zeros(3))
    ratio = max(would_cost - all_known, 0) / all_predicted if all_predicted else 0.0
    return {name: float(ratio * predicted + known - paid) for name, (predicted, known, paid) in sorted(by_name.items())}


def _shadow(arms: Arms) -> Shadow | None:
    if not (count := arms.shadowed):
        return None
    saved, moved, loss = arms.shadow_sums.tolist()
    return Shadow(
        requests=count,
        saved_usd=saved,
        moved_share=moved / count,
        quality_loss=loss / count,
        quality_change=by_comparisons(arms.shadow_pairs, moved, count).interval,
    )
