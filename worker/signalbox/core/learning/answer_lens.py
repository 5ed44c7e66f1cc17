"""The learned lens: from an answer's terms, and what the prompt foretold, to how good the answer is likely to be.

Quality is regressed on those, for all models at once, starting from stock weights. A logistic curve is then
fitted from that line to the latest grades, so that

    expected quality = (1 + RSI) / 2

With no grades the stock weights stand, and the RSI only orders answers.
"""

import math
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from signalbox.core.learning import ridge
from signalbox_schemas.answer_terms import FLAWS, LENS_TERMS
from signalbox_schemas.manifest import Lens
from signalbox_state.arrays import Floats
from signalbox_state.lessons import GRADED, ONE, OUTCOME, OWN_TILT, TERMS, Lesson, Lessons

NAME, DIGEST = "answer_terms", "learned"
"""Its weights change, and what its RSI means does not. So all its evidence is pooled under one name."""
PRIOR = "prior"
"""The one term that is not the answer's: the evidence for its model on this prompt, before any term is counted."""

_DOUBTS = ("refusal", "hedging", "unfinished", "repetition", "surprise", "off_topic", "invented", "wavering")
_STOCK = dict.fromkeys(FLAWS, -0.6) | dict.fromkeys(_DOUBTS, -0.1)
STOCK_WEIGHTS = np.array([0.0, *(_STOCK.get(term, 0.0) for term in LENS_TERMS), 1.0, 0.0])
"""The quality that each input is presumed to add."""
TILT_PENALTY = 0.25
"""A tilt varies less than a term does, so its weight is held back by only this share of a term's penalty."""
PENALTIES = np.where(np.arange(OUTCOME) < OWN_TILT, 1.0, TILT_PENALTY)
SHARED_PENALTY, OWN_PENALTY = 2.0, 5.0
"""On the weights of all models, and on one model's own. Higher needs more grades to leave the stock weights."""
MEAN_PRIOR = 10.0
"""The graded answers that the predictors' mean for a model is worth."""
LEAST_SHARE = 0.02
"""It keeps the log-odds finite for a model that seems always right or always wrong."""
CURVE_PENALTIES, NEWTON_STEPS = np.array([2.0, 4.0]), 4
"""On the curve's height, and its slope as a multiple of the line's. Higher needs more grades to leave the line."""
LEVELS = 16
"""The values that stand for all that a model's answers might have. More are more exact, and take longer."""


class Spread(NamedTuple):
    """What each model's answers tend to be like."""

    flawed: Floats  # (models,): the share that have a flaw
    lifts: Floats  # (models, LEVELS): equally likely among the others


class Centred(NamedTuple):
    examples: float
    mean: Floats  # (OUTCOME + 1,)
    scatter: Floats  # the sum of v v^T about that mean


def centred(lesson: Lesson | None) -> Centred:
    gram = np.zeros((OUTCOME + 1, OUTCOME + 1)) if lesson is None else lesson.gram / ONE**2
    mean = gram[0] / max(gram[0, 0], 1)
    return Centred(examples=gram[0, 0], mean=mean, scatter=gram - gram[0, 0] * np.outer(mean, mean))


def levels_of(values: Floats) -> Floats:
    """(LEVELS,): the mean of each equal share of the values, in order."""
    sums = np.concatenate([[0.0], np.sort(values).cumsum()])
    edges = np.interp(np.linspace(0, len(values), LEVELS + 1), np.arange(len(sums)), sums)
    means: Floats = np.diff(edges) * LEVELS / max(len(values), 1)
    return means


def inputs_of(terms: Mapping[Any, float], own_tilt: float = 0.0, baseline_tilt: float = 0.0) -> list[float]:
    return [1.0, *[terms.get(term, 0.0) for term in LENS_TERMS], own_tilt, baseline_tilt]


class AnswerLens:
    """Arrays follow `models`. `usual_quality` is what the predictors expect of each."""

    def __init__(self, lessons: Lessons, models: Sequence[str], usual_quality: Floats) -> None:
        self.lessons, self._models = lessons, models
        seen = [centred(lessons.get((model, GRADED))) for model in models]
        self.grades = np.array([each.examples for each in seen])
        means, scatter = np.array([each.mean for each in seen]), np.array([each.scatter for each in seen])
        self.weights = STOCK_WEIGHTS + _beyond_stock(scatter, self.grades)  # (models, OUTCOME)
        self._centres = means[:, :OUTCOME]

        mean = (self.grades * means[:, OUTCOME] + MEAN_PRIOR * usual_quality) / (self.grades + MEAN_PRIOR)
        heights, slopes = np.array(
            [
                _log_odds(lessons.get((model, GRADED)), self.weights[place], self._centres[place], mean[place])
                for place, model in enumerate(models)
            ]
        ).T
        in_u = self.weights * slopes[:, None] / 2
        self._u_at_zero = (heights / 2 - (in_u * self._centres).sum(1)).tolist()
        self._u_per_tilt = in_u[:, OWN_TILT].tolist()
        self._u_per_term = [dict(zip(LENS_TERMS, own, strict=True)) for own in in_u[:, TERMS].round(4).tolist()]

    def applied(self, model: int, terms: Mapping[Any, float], tilt: float) -> tuple[Lens, dict[str, float]]:
        """The weights that bear on this answer, as a lens, and the terms to read through it."""
        weights, support, penalty = self._u_per_term[model], {PRIOR: 1.0}, {}
        for term in terms:
            if (weight := weights.get(term, 0.0)) > 0:
                support[term] = weight
            elif weight < 0:
                penalty[term] = -weight
        prior = self._u_at_zero[model] + self._u_per_tilt[model] * tilt
        if not math.isfinite(prior):  # JSON would write null, and the log would not verify.
            raise ArithmeticError("the answer lens is not finite")
        return Lens(support=support, penalty=penalty), {**terms, PRIOR: prior}

    def lift(self, model: int, terms: Mapping[Any, float]) -> float:
        """How much better the answer is likely to be than one with its model's usual terms."""
        unusual = np.array(inputs_of(terms)) - self._centres[model]
        return float(self.weights[model, TERMS] @ unusual[TERMS])

    @cached_property
    def spread(self) -> Spread:
        """Of the latest graded answers. A model that has none is taken to give sound answers that are all alike."""
        flawed, lifts = np.zeros(len(self._models)), np.zeros((len(self._models), LEVELS))
        for place, model in enumerate(self._models):
            if (graded := self.lessons.get((model, GRADED))) is not None:
                terms = graded.latest[:, TERMS] / ONE
                is_flawed = terms[:, : len(FLAWS)].any(1)
                flawed[place] = is_flawed.mean()
                lifts[place] = levels_of((terms[~is_flawed] - self._centres[place, TERMS]) @ self.weights[place, TERMS])
        return Spread(flawed=flawed, lifts=lifts)


def _beyond_stock(scatter: Floats, grades: Floats) -> Floats:
    """(models, OUTCOME): the ridge regression of what the stock weights leave unexplained."""
    less_stock = np.eye(OUTCOME + 1)
    less_stock[OUTCOME, :OUTCOME] = -STOCK_WEIGHTS
    grams = less_stock @ scatter @ less_stock.T
    grams[:, 0, 0] = grades
    return ridge.posterior(grams, SHARED_PENALTY * PENALTIES, OWN_PENALTY * PENALTIES).weights


def _log_odds(graded: Lesson | None, weights: Floats, centre: Floats, mean: float) -> Floats:
    """The height and the slope of the logistic curve from the regression's line to quality, by Newton's method."""
    mean = min(max(mean, LEAST_SHARE), 1 - LEAST_SHARE)
    curve = presumed = np.array([math.log(mean / (1 - mean)), 1.0])
    steepness = 1 / (mean * (1 - mean))  # At this slope the curve touches the line at the mean.
    if graded is None:
        return np.array([curve[0], steepness])
    latest = graded.latest / ONE
    line = (latest[:, :OUTCOME] - centre) @ weights
    x = np.column_stack([latest[:, 0], steepness * line])
    # The mean is known from all the grades, and not only from the latest.
    outcomes = latest[:, OUTCOME] + mean - latest[:, OUTCOME].mean() + line.mean()
    for _ in range(NEWTON_STEPS):
        expected = (1 + np.tanh(x @ curve / 2)) / 2
        gradient = x.T @ (outcomes - expected) - CURVE_PENALTIES * (curve - presumed)
        curvature = x.T @ (x * (expected * (1 - expected))[:, None]) + np.diag(CURVE_PENALTIES)
        curve = curve + np.linalg.solve(curvature, gradient).clip(-1, 1)
    return np.array([curve[0], steepness * max(curve[1], 0.0)])
