"""Whether each request under a baseline opens with the line-up's first model."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from signalbox.core.baseline.lineups import Prospects
from signalbox.core.baseline.price import Quote
from signalbox.core.decision import choice, comparisons
from signalbox.core.decision.comparisons import may_be_repeated
from signalbox.core.decision.policy import Batch, Policy
from signalbox.core.learning.checking import AIM
from signalbox.core.learning.forecast import Forecast
from signalbox_schemas.records import Constraints, Opening
from signalbox_state.arrays import Flags, Floats, Integers

_UPTAKE_DRAW = 6  # Added to the manifest's seed.


@dataclass(slots=True, kw_only=True)
class Course:
    """What is planned for the requests that a baseline governs, were none of them held out."""

    chances: Floats  # (requests, models)
    loss: Floats  # as expected
    aim: Floats  # the share of the allowance beyond which that loss is paid back
    escalation: Floats  # the chance that a cascade goes on to the baseline
    is_control: Flags
    quotes: list[Quote]
    openings: list[Opening | None]


def limit_broken(asked: Constraints, start: float, cost_usd: float, latency_s: float) -> str | None:
    """The limit that a request would break with calls of this cost and time in all, if any."""
    if asked.max_cost_usd is not None and cost_usd > asked.max_cost_usd:
        return "max_cost_usd"
    if asked.max_latency_s is not None and latency_s > asked.max_latency_s:
        return "max_latency_s"
    return "deadline" if asked.deadline_ts is not None and start + latency_s > asked.deadline_ts else None


def follow_lineup(
    policy: Policy,
    batch: Batch,
    asked: Sequence[Constraints],
    x: Floats,
    forecast: Forecast,
    feasible: Flags,
    rows: Integers,
    course: Course,
) -> None:
    """Change the course of those `rows` that may be checked, and whose ceilings leave room to go on to the baseline."""
    if policy.pricing is None or (checking := policy.pricing.checking) is None:
        return
    lineup, baseline, names = checking.lineup, policy.pricing.baseline, policy.manifest.names
    most_usd, most_s = (bounds[2][:, [lineup.first, baseline]].sum(1) for bounds in (forecast.cost, forecast.latency))
    is_far = policy.pricing.is_far(x)
    places = [
        place
        for place, row in enumerate(rows.tolist())
        if batch.requests[row].cascade and feasible[row, lineup.first] and not is_far[row]
        if choice.draw(policy.manifest.seed + _UPTAKE_DRAW, batch.requests[row].id) < checking.uptake
        if may_be_repeated(batch.requests[row], asked[row])
        if not limit_broken(asked[row], batch.times[row], most_usd[row], most_s[row])
    ]
    if not places:
        return
    tilts, cost_usd = policy.forecaster.predictors.unusual(x[rows[places]]), forecast.cost[0, rows[places]]
    outlook, is_opened = Prospects(lineup, tilts, cost_usd, baseline).at(checking.quote.price)
    if controls := policy.pricing.controls:
        draws = [comparisons.draw(policy.manifest.seed, batch.requests[row].id) for row in rows[places].tolist()]
        course.is_control[places] = is_opened & (np.array(draws) < controls)
        is_opened = is_opened & ~course.is_control[places]
    course.chances[places] = np.where(is_opened, lineup.first, baseline)[:, None] == np.arange(len(names))
    course.loss[places], course.escalation[places] = outlook.loss * is_opened, (1 - outlook.kept) * is_opened
    course.aim[places] = AIM
    second = None if lineup.second is None else names[lineup.second.model]
    for place, loss, usd in zip(places, outlook.loss.tolist(), outlook.cost_usd.tolist(), strict=True):
        course.quotes[place] = checking.quote
        course.openings[place] = Opening(first=names[lineup.first], second=second, loss=loss, cost_usd=usd)
