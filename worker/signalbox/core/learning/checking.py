"""Choosing the line-up for checked requests, and pricing their allowance.

The family is small, so that luck has few to choose from: each cheap model alone, and then the best of those with each
second opinion. One is used only if it is expected to cost less than routing on the prompt does.
"""

from collections.abc import Collection, Mapping
from typing import NamedTuple

import numpy as np

from signalbox.core.baseline import plans, price
from signalbox.core.baseline.lineups import Lineup, Prospects, Scorer
from signalbox.core.baseline.price import Quote
from signalbox.core.baseline.trials import Evidence
from signalbox.core.learning import answer_scores
from signalbox.core.learning.answer_lens import AnswerLens
from signalbox_state.arrays import Floats
from signalbox_state.plan import Plan
from signalbox_state.shard import ShardState

AIM = 0.85
"""The share of the allowance that is planned for. The rest covers scores that flatter the answers that are kept."""
CREDIT, MOST_AIM = 200.0, 0.9
"""A charge that falls short of the plan leaves a credit, of up to this many requests' allowance, to aim this high.

Single answers are charged far more or less than the mean. If only an excess were carried, it would always be in debt.
"""
ERROR_SCALE, MOST_CAUTION = 0.025, 1.0
"""A model's loss is raised by one standard error where that is this large, and by at most that many.

More is kept of a model that has been lucky. That does next to no harm while the error is small beside the allowance,
and much once it is several times as large, so the number of errors grows with the square of their size.
"""
FLATTERY = 1.0
"""A model's loss is also raised by this share of itself, over the root of its pairs.

The further a model is behind, the more its score must explain away, and a score flatters the answers that it picks.
"""
DEAR_CAUTION = 4.0
"""Further standard errors, times the square of a model's bill as a share of the baseline's.

A model that is not much cheaper opens a cascade only when it has been lucky, and saves little for that risk.
"""
WORTH_A_CALL = 0.005
"""The share of the baseline's bill that a further call must save, since the caller waits for it."""
MOST_MODELS, MOST_COST = 3, 0.6
"""How many models are tried first or second, and the most that one may cost as a share of the baseline's bill."""


class Traffic(NamedTuple):
    """A sample of requests, as (requests, models), and what may be done with it."""

    tilts: Floats
    cost_usd: Floats
    baseline: int
    holdout: float
    loss: float  # the most that may be lost, as a mean
    share: float  # the most that may be moved


class Checking(NamedTuple):
    """What a decision and a step need to know. Models are the manifest's."""

    lineup: Lineup
    quote: Quote
    usual_loss: Floats  # (models,)
    scorers: Mapping[int, Scorer]
    uptake: float = 1.0  # the share of requests that may follow the line-up; the rest get one call


def usual_losses(plan: Plan, known: Evidence, bill_share: Floats) -> Floats:
    """(roster,): what each model is charged for an answer whose score is 0. `bill_share` is of the baseline's bill."""
    caution = np.minimum((known.standard_error / ERROR_SCALE) ** 2, MOST_CAUTION)
    loss = plans.losses(plan, known, caution + DEAR_CAUTION * np.minimum(bill_share, 1) ** 2)
    charged: Floats = loss + FLATTERY * np.maximum(known.mean, 0) / np.sqrt(known.pairs + 1) + plan.drops
    return charged


def best(
    state: ShardState,
    lens: AnswerLens,
    traffic: Traffic,
    usual_loss: Floats,
    broken: Collection[str],
    routed: Quote,
) -> Checking | None:
    """`routed` is the quote for one call, which it must beat."""
    names, bills = state.manifest.names, traffic.cost_usd.sum(0)
    baseline = names[traffic.baseline]
    cheap = [
        model
        for model in np.argsort(usual_loss, kind="stable").tolist()
        if bills[model] < MOST_COST * bills[traffic.baseline] and names[model] not in broken
    ]
    scorers = {
        model: answer_scores.scorer_of(lens.lessons, names[model], baseline, lens.weights[model], lens.grades[model])
        for model in cheap[:MOST_MODELS]
        if (pairs := lens.lessons.get((names[model], baseline))) is not None and pairs.count >= answer_scores.MIN_PAIRS
    }
    if not scorers or not traffic.share:
        return None

    def priced(lineup: Lineup) -> Checking:
        return Checking(lineup=lineup, quote=_quote(traffic, lineup), usual_loss=usual_loss, scorers=scorers)

    margin = WORTH_A_CALL * float(bills[traffic.baseline]) / len(traffic.cost_usd)
    firsts = [Lineup(first=model, usual_loss=float(usual_loss[model]), scorer=own) for model, own in scorers.items()]
    alone = min(map(priced, firsts), key=lambda own: own.quote.cost_usd)
    confirmed = [
        priced(alone.lineup._replace(second=answer_scores.opinion_of(model, sums)))
        for model in (cheap[:MOST_MODELS] if state.manifest.max_calls > 2 else ())
        if (sums := state.prior.answers.opinions.get((baseline, names[alone.lineup.first], names[model]))) is not None
    ]
    chosen = min([alone, *confirmed], key=lambda own: own.quote.cost_usd + margin * (own is not alone))
    return _within_reach(chosen, routed, traffic.share) if chosen.quote.cost_usd < routed.cost_usd - margin else None


def _within_reach(chosen: Checking, routed: Quote, reach: float) -> Checking:
    """Like requests all open at one price, so no price could let traffic move a little at a time. A draw does that."""
    if (own := chosen.quote).share <= reach:
        return chosen
    uptake = (reach - routed.share) / (own.share - routed.share)
    shares = uptake * own.shares + (1 - uptake) * routed.shares
    return chosen._replace(uptake=uptake, quote=own._replace(share=reach, shares=shares))


def _quote(traffic: Traffic, lineup: Lineup) -> Quote:
    prospects = Prospects(lineup, traffic.tilts, traffic.cost_usd, traffic.baseline)
    baseline_usd, is_first = traffic.cost_usd[:, traffic.baseline], np.arange(traffic.cost_usd.shape[1]) == lineup.first
    usual_usd = float(baseline_usd.mean())

    def tried(at: float) -> Quote:
        outlook, is_opened = prospects.at(at)
        each = is_opened * ((1 - traffic.holdout) / len(is_opened))
        share, extra_usd = float(each @ outlook.kept), float(each @ (outlook.cost_usd - baseline_usd))
        return Quote(
            price=at,
            loss=float(each @ outlook.loss),
            share=share,
            shares=share * is_first,
            cost_usd=usual_usd + extra_usd,
        )

    return price.highest(tried, traffic.cost_usd, traffic.baseline, loss=traffic.loss, share=1.0)
