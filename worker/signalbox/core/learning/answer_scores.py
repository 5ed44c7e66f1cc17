"""An answer's score: how much more than usual it is likely to lose against the baseline's, which nobody has seen.

It is regressed on pairs. A pair says less than a grade does, so the regression leans on the answer lens: it is free to
scale the lens, and is held back from every other direction, the more so the more grades the lens has had. What makes
one cheap model's answer worse mostly does the same to another's, so it begins from what the other models' pairs show.
"""

import numpy as np

from signalbox.core.baseline.lineups import Opinion, Scorer
from signalbox.core.learning.answer_lens import PENALTIES, centred, levels_of
from signalbox_state.arrays import Floats
from signalbox_state.lessons import BASELINE_TILT, ONE, OUTCOME, OWN_TILT, Lessons

MIN_PAIRS = 20
"""With fewer, a model's answers are not scored, and it opens no cascade."""
SHARED_TROUBLE = 0.5
"""The share of what makes one model's answer worse that is presumed to make another model's worse too."""
LEAST_PENALTY, MOST_PENALTY, HALF_WAY_GRADES = 5.0, 90.0, 200.0
"""On the directions that the lens does not take: with no grades, with very many, and the grades half way between."""
OPINION_PENALTIES = np.diag([10.0, 0.1])
"""On what agreement adds to a loss, and on how it changes the score's slope. Higher needs more pairs to believe it."""


def scorer_of(lessons: Lessons, model: str, baseline: str, lens_weights: Floats, grades: float) -> Scorer:
    pairs = lessons[model, baseline]
    others = [lessons[subject] for subject in sorted(lessons) if subject[1] == baseline and subject[0] != model]
    seen, of_baseline = centred(pairs), np.eye(OUTCOME)[BASELINE_TILT]
    penalty = LEAST_PENALTY + (MOST_PENALTY - LEAST_PENALTY) * grades / (grades + HALF_WAY_GRADES)
    freedom = np.diag(1 / (penalty * PENALTIES)) + np.outer(lens_weights, lens_weights) + np.diag(of_baseline)
    weights = (1 - SHARED_TROUBLE) * (of_baseline - lens_weights)
    borrowed = sum((centred(other).scatter for other in others), np.zeros_like(seen.scatter))
    for scatter in borrowed, seen.scatter:
        xx, xy = scatter[:-1, :-1], scatter[:-1, -1]
        weights += freedom @ np.linalg.solve(xx @ freedom + np.eye(OUTCOME), xy - xx @ weights)
    weights[0] = -weights[1:] @ seen.mean[1:OUTCOME]

    latest = pairs.latest[:, :OUTCOME] / ONE
    scores, prompts = latest @ weights, latest[:, [0, OWN_TILT, BASELINE_TILT]]
    by_prompt = np.linalg.solve(prompts.T @ prompts + 0.01 * np.eye(3), prompts.T @ scores)
    return Scorer(weights=weights, by_prompt=by_prompt, spread=levels_of(scores - prompts @ by_prompt))


def opinion_of(model: int, sums: Floats) -> Opinion:
    """`sums` are as in `FittedLessons.opinions`."""
    agreed, both, unchanged = sums[0], sums.sum(0), np.array([0.0, 1.0])
    agreeing = np.linalg.solve(both[:2, :2] + np.diag([0.01, OPINION_PENALTIES[1, 1]]), agreed[0, :2])
    if_agreed, if_disputed = (
        unchanged + np.linalg.solve(side[:2, :2] + OPINION_PENALTIES, side[:2, 2] - side[:2, :2] @ unchanged)
        for side in sums
    )
    return Opinion(model=model, agreeing=agreeing, if_agreed=if_agreed, if_disputed=if_disputed)
