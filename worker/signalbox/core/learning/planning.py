"""What the learner does for a baseline: it moves the plan, and prices the allowance."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from signalbox.core.baseline import alarms, comparing, plans, price, trials
from signalbox.core.baseline.chances import Offers
from signalbox.core.baseline.extent import Extent
from signalbox.core.learning import checking, levels
from signalbox.core.learning.answer_lens import AnswerLens
from signalbox.core.learning.charges import Charges
from signalbox.core.learning.checking import Checking
from signalbox.core.learning.forecast import Forecaster, Sizes
from signalbox.core.learning.trial_sums import News
from signalbox.core.learning.watching import Watch
from signalbox_schemas.manifest import Baseline
from signalbox_state.arrays import Flags, Floats, Integers, Rows
from signalbox_state.learning import Trends
from signalbox_state.plan import SAMPLE, Plan, Slopes, Trial
from signalbox_state.prior import Prior
from signalbox_state.shard import ShardState
from signalbox_state.sums import QUALITY, design
from signalbox_state.totals import TRIALS, Total, aligned

MAX_STRIDE = 256
"""The most requests that are decided at one price. Fewer follow the traffic more closely, and take more time."""
USUAL_GRADES = 10.0
"""The grades that it takes to show that one model's answers are graded more often than another's."""


class Pricing(NamedTuple):
    """What a decision needs to know of the plan."""

    baseline: int
    charges: Charges
    quote: price.Quote
    reach: float
    stake: Floats  # (models,): what comparing each is worth
    judge_usd: float  # for each comparison
    holdout: comparing.Holdout
    controls: float  # the chance that a request opens no cascade, and is put to its first model in the background
    checking: Checking | None  # None unless requests that may be checked are better off for it
    boundary: Floats | None  # of the fit's evidence, if traffic has shifted

    def is_far(self, x: Floats) -> Flags:
        """(requests,): whether each lies beyond the evidence."""
        return np.zeros(len(x), bool) if self.boundary is None else x @ self.boundary > 0

    @property
    def shares(self) -> Floats:
        """(models,): the most traffic that is moved to each."""
        return self.quote.shares if self.checking is None else np.maximum(self.quote.shares, self.checking.quote.shares)


class Planner:
    """It reads only what holds still within a stride, and changes nothing. Make another when any of that changes."""

    def __init__(
        self,
        state: ShardState,
        settings: Baseline,
        forecaster: Forecaster,
        active: Integers,
        lens: AnswerLens | None,
        extent: Extent | None,
    ) -> None:
        """`lens` is None where a request gets only one call."""
        self._state, self._settings, self._lens, self._extent = state, settings, lens, extent
        self._forecaster, self._predictors, self._active = forecaster, forecaster.predictors, active
        self._roster, self._baseline = state.learning.trends.roster, state.manifest.places[settings.model]
        self._baseline_in_roster = int(active[self._baseline])
        self._fitted = _fitted(state, settings.model)
        is_fitted = bool(self._fitted.pairs.any())
        plan = state.learning.trends.plan or plans.first(settings.model, is_fitted=is_fitted)
        self._plan = plans.widened(plan, len(self._roster))
        self._quality = self._in_roster(self._predictors.quality(self._predictors.typical[QUALITY]))

    @cached_property
    def pricing(self) -> Pricing:
        plan, settings, active = self._plan, self._settings, self._active
        failure_rate, comparisons = self._forecaster.standing.failure_rate, plan.lasting[Trial.COMPARISONS]
        loss = plans.losses(plan, self._known)[active] + np.maximum(failure_rate - failure_rate[self._baseline], 0)
        if (own := plan.slopes) is not None:
            own = Slopes(weights=own.weights[:, active], centre=own.centre, pairs=own.pairs[active])
        window, marks = self._state.windows.requests, self._state.learning.marks
        latest = window.rows[window.place_of(marks.features_from) : window.place_of(marks.stride_from)][-SAMPLE:]
        x = design(latest["features"])
        # The other requests must not spend what the far ones leave of the allowance.
        is_near = slice(None) if (boundary := self._boundary(x)) is None else x @ boundary <= 0
        x, cost, feasible = self._sample(latest[is_near], x[is_near])
        charges = Charges(
            baseline=self._baseline,
            predictors=self._predictors,
            slopes=own,
            usual_loss=loss + plan.drops[active],
            usual_usd=float(cost[:, self._baseline].sum() / max(len(cost), 1)),
        )
        quote = price.quote(
            Offers(loss=charges.loss(x, cost), cost_usd=cost, feasible=feasible),
            self._baseline,
            settings.holdout,
            loss=plans.spendable(plan, settings.max_quality_loss),
            share=plan.reach,
        )
        variance, tried = self._known.variance[active], np.maximum(self._known.pairs, comparisons)[active]
        holdout = comparing.Holdout(declared=settings.holdout, seen=latest["is_holdout"].sum() / max(len(latest), 1))
        checked = self._checking(x, cost, quote)
        return Pricing(
            baseline=self._baseline,
            charges=charges,
            quote=quote,
            reach=plan.reach,
            stake=comparing.stakes(loss, variance, tried, plans.is_suspect(plan)[active], settings.max_quality_loss),
            judge_usd=float(max(plan.lasting[Trial.JUDGE_USD].sum(), 0) / (comparisons.sum() + 1)),
            holdout=holdout,
            controls=comparing.controls(tried[checked.lineup.first], settings.compare, holdout) if checked else 0.0,
            checking=checked,
            boundary=boundary,
        )

    def has_alarm(self) -> bool:
        """Whether the feedback that is waiting shows a model to be broken."""
        return self._watch.catch_up().has_alarm

    def trial_gain(self, decided: Rows) -> Floats:
        """(Trial, roster): what this stride adds."""
        gain = self._news().trial_gain(decided, self._known.mean)
        gain[Trial.SUSPICION] = self._watch.catch_up().added
        return gain

    def advanced(self, trends: Trends, gain: Floats, decided: Rows | None) -> Plan:
        """The plan once the totals have grown by `gain`, and the trends have followed.

        `decided` are this shard's own decisions, if the gain is from one of its strides.
        """
        plan, grades = plans.with_trials(self._plan, gain[TRIALS]), float(gain[[Total.QUALITIES, Total.VERDICTS]].sum())
        known = plans.evidence(plan, self._fitted)
        if decided is None:
            bench = alarms.with_others_news(plan.bench, gain[Total.SUSPICION], grades)
            is_alarmed, grades = alarms.is_alarmed(bench, self._odds), min(grades, plans.STEP_GRADES)
        else:
            bench, is_alarmed = self._watch.catch_up().bench, self._watch.is_alarmed
            slopes = self._news().taught(plans.usual_losses(plan, known))
            plan = replace(plan, overdraft=self._overdraft(decided), slopes=slopes)
        plan = replace(plan, bench=alarms.advanced(bench, is_alarmed, grades, float(self.pricing.shares.sum())))
        dropped = plans.drops(plan, known, levels.mean(trends.levels), self._quality, self._baseline_in_roster)
        step = self._state.manifest.geometry.kappa * self._state.learning.geometry.trust_region.radius
        return plans.stepped(plan, dropped, grades, self._in_roster(self.pricing.shares), step)

    @cached_property
    def _known(self) -> trials.Evidence:
        return plans.evidence(self._plan, self._fitted)

    @cached_property
    def _odds(self) -> alarms.Odds:
        trends = self._state.learning.trends
        totals, recent = trends.own + trends.others, trends.recent[Total.REQUESTS]
        requests, grades = totals[Total.REQUESTS], np.maximum(totals[Total.QUALITIES], 0)
        favour = (grades + USUAL_GRADES) / (grades.sum() * requests / max(requests.sum(), 1) + USUAL_GRADES)
        # Too low a share would give false alarms. Late grades follow the past shares, and others the planned ones.
        shares = np.maximum(self._in_roster(self.pricing.shares), recent / max(recent.sum(), 1))
        return alarms.odds(self._plan.lasting, self._quality, np.minimum(shares * favour, 1), self._baseline_in_roster)

    @cached_property
    def _watch(self) -> Watch:
        return Watch(self._state, self._odds, self._plan.bench, self._baseline_in_roster)

    def _overdraft(self, decided: Rows) -> float:
        excess = float(decided["excess_loss"].sum(dtype=float))
        if self._lens is not None:
            excess += sum(each.overcharge for each in self._state.learning.waiting)
        # What goes unspent while the evidence or the reach holds traffic back earns no credit.
        is_in_full_use = self.pricing.checking is not None and self.pricing.checking.uptake == 1
        credit = checking.CREDIT * self._settings.max_quality_loss * is_in_full_use
        return max(self._plan.overdraft + excess, -credit)

    def _checking(self, x: Floats, cost: Floats, routed: price.Quote) -> Checking | None:
        plan, settings = self._plan, self._settings
        if self._lens is None or settings.shadow or not len(x):
            return None
        traffic = checking.Traffic(
            tilts=self._predictors.unusual(x),
            cost_usd=cost,
            baseline=self._baseline,
            holdout=settings.holdout,
            loss=plans.spendable(plan, settings.max_quality_loss, checking.AIM, checking.MOST_AIM),
            share=plan.reach,
        )
        bill_share = self._in_roster(cost.sum(0) / max(cost[:, self._baseline].sum(), 1e-30))
        usual_loss = checking.usual_losses(plan, self._known, bill_share)[self._active]
        return checking.best(self._state, self._lens, traffic, usual_loss, self._forecaster.standing.broken, routed)

    def _news(self) -> News:
        return News(self._state, self._predictors, self._plan.slopes, self._active, self._baseline)

    def _in_roster(self, values: Floats) -> Floats:
        placed = np.zeros(len(self._roster))
        placed[self._active] = values
        return placed

    def _boundary(self, x: Floats) -> Floats | None:
        """None once live evidence outweighs the fit's."""
        if self._extent is None or self._known.pairs.sum() >= 2 * self._fitted.pairs.sum():
            return None
        return self._extent.boundary(x)

    def _sample(self, rows: Rows, x: Floats) -> tuple[Floats, Floats, Flags]:
        """The features, costs and feasible models of the latest requests, made up from the fit's if they are few."""
        tokens = rows["input_tokens"].astype(float)
        feasible = (rows["ranking"][:, :, None] == self._active).any(1)
        seen = rows["cached_tokens"][:, None] * (rows["model"][:, None] == self._active)
        if (pairs := self._state.prior.pairs) is not None:
            x = np.concatenate([x, design(pairs.features[: SAMPLE - len(x)])])
            tokens = np.concatenate([tokens, pairs.tokens])[:SAMPLE]
            more = (0, len(tokens) - len(rows)), (0, 0)
            feasible, seen = np.pad(feasible, more, constant_values=True), np.pad(seen, more)
        own = feasible[:, self._baseline]
        x, sizes = x[own], Sizes(tokens=tokens[own], seen=seen[own], max_tokens=None)
        cost = self._forecaster.forecast(x, sizes).cost[0] if own.any() else np.zeros((0, len(self._active)))
        return x, cost, feasible[own]


def extent_of(prior: Prior, baseline: str) -> Extent | None:
    """Of the history's rows that grade the baseline."""
    graded = prior.sums[QUALITY].get(baseline)
    if prior.pairs is None or graded is None or graded.count < 1:
        return None
    return Extent(graded.gram[:-1, :-1], design(prior.pairs.features))


def reconfigure(state: ShardState, *, has_new_pairs: bool) -> None:
    """Follow the state's manifest and prior. Evidence against one baseline says nothing of another."""
    own, settings = state.learning, state.manifest.baseline
    plan = own.trends.plan
    if plan is None or settings is None or plan.baseline != settings.model:
        plan, own.marks.baseline_from = None, state.windows.requests.next
    elif has_new_pairs and _fitted(state, settings.model).pairs.any():
        plan = replace(plan, reach=1.0)
    own.trends = replace(own.trends, plan=plan)


def without_slopes(trends: Trends) -> Trends:
    """Slopes mean nothing under another encoder."""
    return trends if trends.plan is None else replace(trends, plan=replace(trends.plan, slopes=None))


def _fitted(state: ShardState, baseline: str) -> trials.Evidence:
    pairs, roster = state.prior.pairs, state.learning.trends.roster
    if pairs is None or baseline not in pairs.models:
        return trials.Evidence(*np.zeros((3, len(roster))))
    sums = aligned(pairs.sums[:, pairs.models.index(baseline)], pairs.models, roster)
    return trials.from_pairs(*sums * (np.array(roster) != baseline))
