"""What the learner does for a baseline: it gathers the trial's sums, moves the plan, and prices the allowance."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from signalbox.core.baseline import plans, price, trials
from signalbox.core.baseline.chances import Offers
from signalbox.core.learning import levels
from signalbox.core.learning.forecast import Forecaster, Sizes
from signalbox.core.learning.predictors import Predictors
from signalbox_schemas.manifest import Baseline
from signalbox_state.arrays import Floats, Integers, Rows
from signalbox_state.learning import Trends
from signalbox_state.plan import SAMPLE, Plan, Trial
from signalbox_state.shard import ShardState
from signalbox_state.sums import QUALITY, design
from signalbox_state.totals import TRIALS, Total, aligned

MAX_STRIDE = 256
"""The most requests that are decided at one price. Fewer follow the traffic more closely, and take more time."""
MAX_GRADES = 8
"""The most grades that wait to be learned from, which is how late a broken model's grades may be read."""


class Pricing(NamedTuple):
    """What a decision needs to know of the plan. Arrays follow the manifest's models."""

    baseline: int
    predictors: Predictors
    usual_loss: Floats
    reach: float
    quote: price.Quote = price.Quote()

    def loss(self, x: Floats) -> Floats:
        """(requests, models). A gain on one request is never set against a loss on another."""
        loss: Floats = (self.usual_loss + self.predictors.tilt(x, self.baseline)).clip(0, 1)
        loss[:, self.baseline] = 0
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
        usual_loss = plans.losses(plan, plans.evidence(plan, self._fitted))[self._active]
        usual_loss += np.maximum(failure_rate - failure_rate[self._baseline], 0)
        pricing = Pricing(self._baseline, self._predictors, usual_loss, plan.reach)
        quote = price.quote(
            self._sample(pricing),
            self._baseline,
            settings.holdout,
            loss=plans.spendable(plan, settings.max_quality_loss),
            share=plan.reach,
        )
        return pricing._replace(quote=quote)

    def trial_gain(self, decided: Rows) -> Floats:
        """(Trial, roster), from a stride's decisions and the grades that are waiting."""
        marks, rows = self._state.learning.marks, self._state.windows.requests.rows
        grades = [
            (each.request, each.model, each.count, each.quality)
            for each in self._state.learning.waiting
            if each.quality is not None and each.request >= 0
        ]
        place, model, count, quality = np.array(grades).reshape(-1, 4).T
        graded = rows[place.astype(int)]
        # An answer from a fallback was not drawn by chance, and an earlier baseline's trial is over.
        count = count * (graded["model"] == model) * (graded["serial"] >= marks.baseline_from)
        (moved, kept), complaint = count * _sides(graded), 1 - quality
        tilts = np.zeros((len(graded), len(self._roster)))
        tilts[:, self._active] = self._predictors.tilt(design(graded["features"]), self._baseline)
        tilt = tilts[np.arange(len(graded)), graded["challenger"]] * (graded["serial"] >= marks.features_from)
        by_grade = {
            Trial.MOVED_GRADES: moved,
            Trial.KEPT_GRADES: kept,
            Trial.MOVED_COMPLAINTS: moved * complaint,
            Trial.KEPT_COMPLAINTS: kept * complaint,
            Trial.SQUARED_COMPLAINTS: (moved + kept) * complaint**2,
            Trial.MOVED_TILT: moved * tilt,
        }
        gain = np.zeros((len(Trial), len(self._roster)))
        for row, values in by_grade.items():
            gain[row] = np.bincount(graded["challenger"], values, len(self._roster))
        for row, values in zip((Trial.MOVED_REQUESTS, Trial.KEPT_REQUESTS), _sides(decided), strict=True):
            gain[row] = np.bincount(decided["challenger"], values, len(self._roster))
        return gain

    def advanced(self, trends: Trends, gain: Floats, decided: Rows | None) -> Plan:
        """The plan once the totals have grown by `gain`, and the trends have followed.

        `decided` are this shard's own decisions, if the gain is from one of its strides.
        """
        plan = plans.with_trials(self._plan, gain[TRIALS])
        if decided is not None:
            plan = replace(plan, overdraft=max(plan.overdraft + float(decided["excess_loss"].sum(dtype=float)), 0.0))
        if self._settings.shadow:  # Nothing is moved, so no grade says how far traffic could go.
            return plan
        quality = np.zeros(len(self._roster))
        quality[self._active] = self._predictors.quality(self._predictors.typical[QUALITY])
        known, baseline = plans.evidence(plan, self._fitted), int(self._active[self._baseline])
        dropped = plans.drops(plan, known, levels.mean(trends.levels), quality, baseline)
        step = self._state.manifest.geometry.kappa * self._state.learning.geometry.trust_region.radius
        return plans.stepped(plan, dropped, float(gain[Total.QUALITIES].sum()), self.pricing.quote.share + step)

    def _sample(self, pricing: Pricing) -> Offers:
        """The latest requests before this stride, made up from the fit's while there are too few."""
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
        return Offers(loss=pricing.loss(x), cost_usd=cost, feasible=feasible[own])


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


def _sides(rows: Rows) -> Floats:
    """(2, rows): what each counts for among the requests that were moved, and among those that were kept."""
    chance = rows["move_chance"].astype(float)
    is_moved = (rows["model"] == rows["challenger"]) & (chance > 0)
    return np.array([is_moved * (1 - chance), ~is_moved * chance])
