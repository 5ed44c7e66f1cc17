"""What a stride's decisions, grades and comparisons add to the trial of each model against the baseline."""

from collections.abc import Callable
from functools import partial

import numpy as np

from signalbox.core.learning.predictors import Predictors
from signalbox_state.arrays import Floats, Integers, Rows
from signalbox_state.plan import Trial
from signalbox_state.shard import ShardState
from signalbox_state.sums import design

Terms = tuple[Integers, dict[Trial, Floats]]
"""Some challengers, and what each adds to some of the sums."""
Tilt = Callable[[Rows, Integers], Floats]


def trial_gain(state: ShardState, predictors: Predictors, active: Integers, baseline: int, decided: Rows) -> Floats:
    """(Trial, roster). `active` places the manifest's models in the roster, and `baseline` is among the former."""
    models, tilt = len(state.learning.trends.roster), partial(_tilt, state, predictors, active, baseline)
    moved, kept = _sides(decided)
    by_request: Terms = decided["challenger"], {Trial.MOVED_REQUESTS: moved, Trial.KEPT_REQUESTS: kept}
    gain = np.zeros((len(Trial), models))
    for challengers, terms in by_request, _by_grade(state, tilt), _by_comparison(state, tilt, active[baseline]):
        for row, values in terms.items():
            gain[row] = np.bincount(challengers, values, models)
    for each in state.learning.waiting:
        gain[Trial.JUDGE_USD, each.model] += each.judge_usd
    return gain


def _by_grade(state: ShardState, tilt: Tilt) -> Terms:
    grades = [
        (each.request, each.model, each.count, each.quality)
        for each in state.learning.waiting
        if each.quality is not None and each.request >= 0
    ]
    place, model, count, quality = np.array(grades).reshape(-1, 4).T
    rows = state.windows.requests.rows[place.astype(int)]
    # An answer from a fallback was not drawn by chance, and an earlier baseline's trial is over.
    count = count * (rows["model"] == model) * (rows["serial"] >= state.learning.marks.baseline_from)
    (moved, kept), complaint = count * _sides(rows), 1 - quality
    return rows["challenger"], {
        Trial.MOVED_GRADES: moved,
        Trial.KEPT_GRADES: kept,
        Trial.MOVED_COMPLAINTS: moved * complaint,
        Trial.KEPT_COMPLAINTS: kept * complaint,
        Trial.SQUARED_COMPLAINTS: (moved + kept) * complaint**2,
        Trial.MOVED_TILT: moved * tilt(rows, rows["challenger"]),
    }


def _by_comparison(state: ShardState, tilt: Tilt, baseline: int) -> Terms:
    """`baseline` is in the roster. It must be one of the two models: the one that was served, or the other."""
    news = [
        (each.request, each.model, each.is_comparison, each.differs, each.lead)
        for each in state.learning.waiting
        if (each.is_comparison or each.differs is not None) and each.request >= 0
    ]
    place, model, is_new, differs, lead = np.array(news, float).reshape(-1, 5).T
    rows = state.windows.requests.rows[place.astype(int)]
    was_kept = rows["model"] == baseline
    counts = (was_kept != (model == baseline)) & (rows["model"] >= 0)
    challengers = np.where(was_kept, model, np.maximum(rows["model"], 0)).astype(int)
    loss, has_verdict = np.nan_to_num(np.where(was_kept, lead, -lead)) * counts, ~np.isnan(differs) * counts
    return challengers, {
        Trial.COMPARISONS: is_new * counts,
        Trial.VERDICTS: has_verdict * 1.0,
        Trial.DIFFERED: (differs == 1) * counts * 1.0,
        Trial.PAIRS_GRADED: ~np.isnan(lead) * counts * 1.0,
        Trial.PAIR_LOSS: loss,
        Trial.PAIR_SQUARES: loss**2,
        Trial.PAIR_TILT: has_verdict * tilt(rows, challengers),
    }


def _tilt(
    state: ShardState, predictors: Predictors, active: Integers, baseline: int, rows: Rows, challengers: Integers
) -> Floats:
    """How much more than usual each challenger was expected to lose on its request."""
    tilts = np.zeros((len(rows), len(state.learning.trends.roster)))
    tilts[:, active] = predictors.tilt(design(rows["features"]), baseline)
    own: Floats = tilts[np.arange(len(rows)), challengers] * (rows["serial"] >= state.learning.marks.features_from)
    return own


def _sides(rows: Rows) -> Floats:
    """(2, rows): what each counts for among the requests that were moved, and among those that were kept."""
    chance = rows["move_chance"].astype(float)
    is_moved = (rows["model"] == rows["challenger"]) & (chance > 0)
    return np.array([is_moved * (1 - chance), ~is_moved * chance])
