"""What a stride's decisions, grades and comparisons add to each model's trial against the baseline, and its slopes."""

from typing import NamedTuple

import numpy as np

from signalbox.core.baseline import slopes
from signalbox.core.learning.predictors import Predictors
from signalbox_state.arrays import Flags, Floats, Integers, Rows
from signalbox_state.plan import Slopes, Trial
from signalbox_state.shard import ShardState
from signalbox_state.sums import design

Terms = tuple[Integers, dict[Trial, Floats]]
"""Some models, and what each adds to some of the sums."""


class Compared(NamedTuple):
    """(comparisons,) each: those between the baseline and one other model, its challenger."""

    rows: Rows
    challengers: Integers
    is_new: Floats
    differs: Floats  # NaN until the verdict
    loss: Floats  # the challenger's; NaN unless both answers were graded


class News:
    """The feedback that is waiting. `active` places the manifest's models in the roster, and `baseline` is of those."""

    def __init__(
        self, state: ShardState, predictors: Predictors, own: Slopes | None, active: Integers, baseline: int
    ) -> None:
        self._state, self._predictors, self._slopes = state, predictors, own
        self._active, self._baseline, self._models = active, baseline, len(state.learning.trends.roster)

    def trial_gain(self, decided: Rows, usual_loss: Floats) -> Floats:
        """(Trial, roster), as `usual_loss` is."""
        moved, kept = _sides(decided)
        by_request: Terms = decided["challenger"], {Trial.MOVED_REQUESTS: moved, Trial.KEPT_REQUESTS: kept}
        gain = np.zeros((len(Trial), self._models))
        for models, terms in by_request, *self._by_grade(usual_loss), *self._by_comparison():
            for row, values in terms.items():
                gain[row] = np.bincount(models, values, self._models)
        for each in self._state.learning.waiting:
            if each.judge_usd:
                gain[Trial.JUDGE_USD, each.model] += each.judge_usd
        return gain

    def taught(self, usual_loss: Floats) -> Slopes | None:
        """The slopes after these comparisons. `usual_loss` is (roster,); NaN leaves a model's pairs out."""
        if (compared := self._compared()) is None:
            return self._slopes
        is_known = ((compared.differs == 0) | ~np.isnan(compared.loss)) & self._has_features(compared.rows)
        is_known &= ~np.isnan(usual_loss[compared.challengers])
        if not is_known.any():
            return self._slopes
        rows, challengers = compared.rows[is_known], compared.challengers[is_known]
        surprise = np.nan_to_num(compared.loss[is_known]) - usual_loss[challengers] - self._tilt(rows, challengers)
        before = self._slopes or slopes.flat(self._models)
        return slopes.stepped(before, design(rows["features"]), challengers, surprise)

    def _by_grade(self, usual_loss: Floats) -> list[Terms]:
        grades = [
            (each.request, each.model, each.count, each.quality, each.is_checked, each.charged)
            for each in self._state.learning.waiting
            if each.quality is not None and each.request >= 0
        ]
        if not grades:
            return []
        place, model, count, quality, is_checked, charged = np.array(grades, float).T
        rows, complaint = self._state.windows.requests.rows[place.astype(int)], 1 - quality
        # An answer from a fallback was not drawn by chance, and an earlier baseline's trial is over.
        is_in_trial = np.where(is_checked, ~np.isnan(charged), rows["model"] == model)
        is_in_trial &= rows["serial"] >= self._state.learning.marks.baseline_from
        # A cascade is tried as a whole: by the answer that it kept, against the loss that it charged for that.
        tilt = np.where(
            np.isnan(charged), self._tilt(rows, rows["challenger"]), charged - usual_loss[rows["challenger"]]
        )
        moved, kept = count * is_in_trial * _sides(rows)
        in_trial = {
            Trial.MOVED_GRADES: moved,
            Trial.KEPT_GRADES: kept,
            Trial.MOVED_COMPLAINTS: moved * complaint,
            Trial.KEPT_COMPLAINTS: kept * complaint,
            Trial.SQUARED_COMPLAINTS: (moved + kept) * complaint**2,
            Trial.MOVED_TILT: moved * tilt,
        }
        own = {Trial.GRADES: count, Trial.COMPLAINTS: count * complaint}
        return [(rows["challenger"], in_trial), (model.astype(int), own)]

    def _by_comparison(self) -> list[Terms]:
        if (compared := self._compared()) is None:
            return []
        loss, has_verdict, differs = np.nan_to_num(compared.loss), ~np.isnan(compared.differs), compared.differs == 1
        terms = {
            Trial.COMPARISONS: compared.is_new,
            Trial.VERDICTS: has_verdict * 1.0,
            Trial.DIFFERED: differs * 1.0,
            Trial.SETBACKS: differs * (loss >= 0) * 1.0,
            Trial.PAIRS_GRADED: ~np.isnan(compared.loss) * 1.0,
            Trial.PAIR_LOSS: loss,
            Trial.PAIR_SQUARES: loss**2,
            Trial.PAIR_TILT: has_verdict * self._tilt(compared.rows, compared.challengers),
        }
        return [(compared.challengers, terms)]

    def _compared(self) -> Compared | None:
        news = [
            (each.request, each.model, each.is_comparison, each.differs, each.lead)
            for each in self._state.learning.waiting
            if (each.is_comparison or each.differs is not None) and each.request >= 0
        ]
        if not news:
            return None
        place, model, is_new, differs, lead = np.array(news, float).T
        rows, baseline = self._state.windows.requests.rows[place.astype(int)], self._active[self._baseline]
        was_kept = rows["model"] == baseline
        counts = (was_kept != (model == baseline)) & (rows["model"] >= 0)
        return Compared(
            rows=rows[counts],
            challengers=np.where(was_kept, model, rows["model"]).astype(int)[counts],
            is_new=is_new[counts],
            differs=differs[counts],
            loss=np.where(was_kept, lead, -lead)[counts],
        )

    def _tilt(self, rows: Rows, challengers: Integers) -> Floats:
        """How much more than usual each challenger is expected to lose on its request."""
        x = design(rows["features"])
        tilts = np.zeros((len(rows), self._models)) if self._slopes is None else slopes.tilt(self._slopes, x)
        tilts[:, self._active] += self._predictors.tilt(x, self._baseline)
        own: Floats = tilts[np.arange(len(rows)), challengers] * self._has_features(rows)
        return own

    def _has_features(self, rows: Rows) -> Flags:
        is_current: Flags = rows["serial"] >= self._state.learning.marks.features_from
        return is_current


def _sides(rows: Rows) -> Floats:
    """(2, rows): what each counts for among the requests that were moved, and among those that were kept."""
    chance = rows["move_chance"].astype(float)
    is_moved = (rows["model"] == rows["challenger"]) & (chance > 0)
    return np.array([is_moved * (1 - chance), ~is_moved * chance])
