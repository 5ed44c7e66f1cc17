"""What the learner does for a baseline: it moves the plan, and prices the allowance."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from signalbox.core.baseline import comparing, plans, price, trials
from signalbox.core.baseline.chances import Offers
from signalbox.core.learning import levels
from signalbox.core.learning.forecast import Forecaster, Sizes
from signalbox.core.learning.predictors import Predictors
from signalbox.core.learning.trial_sums import trial_gain
from signalbox_schemas.manifest import Baseline
from signalbox_state.arrays import Flags, Floats, Integers, Rows
from signalbox_state.learning import Trends
from signalbox_state.plan import SAMPLE, Plan, Trial
from signalbox_state.shard import ShardState
from signalbox_state.sums import QUALITY, design
from signalbox_state.totals import TRIALS, Total, aligned

MAX_STRIDE = 256
"""The most requests that are decided at one price. Fewer follow the traffic more closely, and take more time."""
MAX_GRADES = 8
"""The most grades that wait to be learned from, which is how late a broken model's grades may be read."""
SIGHTED_AT = 400.0
"""The grades of a model from which its predictions are trusted to tell hard requests. Fewer save and lose more."""

_TINY_USD = 1e-30


class Pricing(NamedTuple):
    """What a decision needs to know of the plan. Arrays follow the manifest's models."""

    baseline: int
    predictors: Predictors
    usual_loss: Floats
    reach: float
    hope: Floats  # what comparing each model could yet be worth
    judge_usd: float  # for each comparison
    usual_usd: float  # the baseline's mean bill
    quote: price.Quote = price.Quote()

    def loss(self, x: Floats, cost_usd: Floats) -> Floats:
        """(requests, models). A gain on one request is never set against a loss on another."""
        loss: Floats = (self.usual_loss + self.predictors.tilt(x, self.baseline)).clip(0, 1)
        loss[:, self.baseline] = 0
        # Dear requests save most, and are often the hardest. Until the predictors can tell, they get no preference.
        graded = self.predictors.counts[QUALITY]
        blindness = np.maximum(1 - np.minimum(graded, graded[self.baseline]) / SIGHTED_AT, 0)
        if self.usual_usd > _TINY_USD:
            loss *= (cost_usd[:, [self.baseline]] / self.usual_usd) ** blindness
        return loss


class Planner:
    """It reads only what holds still within a stride, and changes nothing. Make another when any of that changes."""

    def __init__(self, state: ShardState, settings: Baseline, forecaster: Forecaster, active: Integers) -> None:
        self._state, self._settings = state, settings
        self._forecaster, self._predictors, self._active = forecaster, forecaster.predictors, active
        self._roster, self._baseline = state.learning.trends.roster, state.manifest.places[settings.model]
        self._fitted = _fitted(state, settings.model)
        is_fitted = bool(self._fitted.pairs.any())
        plan = state.learning.trends.plan or plans.first(settings.model, is_fitted=is_fitted)
        self._plan = plans.widened(plan, len(self._roster))

    @cached_property
    def pricing(self) -> Pricing:
        plan, settings, failure_rate = self._plan, self._settings, self._forecaster.standing.failure_rate
        known, comparisons = plans.evidence(plan, self._fitted), plan.lasting[Trial.COMPARISONS]
        usual_loss = plans.losses(plan, known)[self._active]
        usual_loss += np.maximum(failure_rate - failure_rate[self._baseline], 0)
        tried = np.maximum(known.pairs, comparisons)[self._active]
        x, cost, feasible = self._sample()
        pricing = Pricing(
            baseline=self._baseline,
            predictors=self._predictors,
            usual_loss=usual_loss,
            reach=plan.reach,
            hope=comparing.hopes(usual_loss, tried, settings.max_quality_loss),
            judge_usd=float(max(plan.lasting[Trial.JUDGE_USD].sum(), 0) / (comparisons.sum() + 1)),
            usual_usd=float(cost[:, self._baseline].sum() / max(len(cost), 1)),
        )
        quote = price.quote(
            Offers(loss=pricing.loss(x, cost), cost_usd=cost, feasible=feasible),
            self._baseline,
            settings.holdout,
            loss=plans.spendable(plan, settings.max_quality_loss),
            share=plan.reach,
        )
        return pricing._replace(quote=quote)

    def trial_gain(self, decided: Rows) -> Floats:
        return trial_gain(self._state, self._predictors, self._active, self._baseline, decided)

    def advanced(self, trends: Trends, gain: Floats, decided: Rows | None) -> Plan:
        """The plan once the totals have grown by `gain`, and the trends have followed.

        `decided` are this shard's own decisions, if the gain is from one of its strides.
        """
        plan = plans.with_trials(self._plan, gain[TRIALS])
        if decided is not None:
            plan = replace(plan, overdraft=max(plan.overdraft + float(decided["excess_loss"].sum(dtype=float)), 0.0))
        quality = np.zeros(len(self._roster))
        quality[self._active] = self._predictors.quality(self._predictors.typical[QUALITY])
        known, baseline = plans.evidence(plan, self._fitted), int(self._active[self._baseline])
        dropped = plans.drops(plan, known, levels.mean(trends.levels), quality, baseline)
        step = self._state.manifest.geometry.kappa * self._state.learning.geometry.trust_region.radius
        grades = float(gain[[Total.QUALITIES, Total.VERDICTS]].sum())
        return plans.stepped(plan, dropped, grades, self.pricing.quote.share + step)

    def _sample(self) -> tuple[Floats, Floats, Flags]:
        """The features, costs and feasible models of the latest requests, made up from the fit's if they are few."""
        window, marks = self._state.windows.requests, self._state.learning.marks
        rows = window.rows[window.place_of(marks.features_from) : window.place_of(marks.stride_from)][-SAMPLE:]
        features, tokens = rows["features"], rows["input_tokens"].astype(float)
        feasible = (rows["ranking"][:, :, None] == self._active).any(1)
        seen = rows["cached_tokens"][:, None] * (rows["model"][:, None] == self._active)
        if (pairs := self._state.prior.pairs) is not None:
            features = np.concatenate([features, pairs.features])[:SAMPLE]
            tokens = np.concatenate([tokens, pairs.tokens])[:SAMPLE]
            more = (0, len(tokens) - len(rows)), (0, 0)
            feasible, seen = np.pad(feasible, more, constant_values=True), np.pad(seen, more)
        own = feasible[:, self._baseline]
        x, sizes = design(features[own]), Sizes(tokens=tokens[own], seen=seen[own], max_tokens=None)
        cost = self._forecaster.forecast(x, sizes).cost[0] if own.any() else np.zeros((0, len(self._active)))
        return x, cost, feasible[own]


def reconfigure(state: ShardState, *, has_new_pairs: bool) -> None:
    """Follow the state's manifest and prior. Evidence against one baseline says nothing of another."""
    own, settings = state.learning, state.manifest.baseline
    plan = own.trends.plan
    if plan is None or settings is None or plan.baseline != settings.model:
        plan, own.marks.baseline_from = None, state.windows.requests.next
    elif has_new_pairs and _fitted(state, settings.model).pairs.any():
        plan = replace(plan, reach=1.0)
    own.trends = replace(own.trends, plan=plan)


def _fitted(state: ShardState, baseline: str) -> trials.Evidence:
    pairs, roster = state.prior.pairs, state.learning.trends.roster
    if pairs is None or baseline not in pairs.models:
        return trials.Evidence(*np.zeros((3, len(roster))))
    sums = aligned(pairs.sums[:, pairs.models.index(baseline)], pairs.models, roster)
    return trials.from_pairs(*sums * (np.array(roster) != baseline))
