"""What a history's answers teach: the lens, each model's score against the baseline, and what a second opinion adds."""

from collections.abc import Sequence
from itertools import permutations
from typing import Any

import numpy as np

from signalbox.answers import Question, terms_of
from signalbox.answers.agreement import Sense
from signalbox.answers.messages import answer_in
from signalbox.core.learning.answer_lens import AnswerLens, inputs_of
from signalbox.core.learning.answer_scores import MIN_PAIRS, scorer_of
from signalbox_schemas.answer_terms import is_flawed
from signalbox_schemas.events import HistoryRow
from signalbox_schemas.manifest import Manifest
from signalbox_state.arrays import Flags, Floats
from signalbox_state.lessons import (
    BASELINE_TILT,
    GRADED,
    MEMORY,
    OUTCOME,
    OWN_TILT,
    FittedLessons,
    Lesson,
    Lessons,
    as_examples,
)

MOST_SECONDS = 8
"""Agreement is measured among this many of the best models that are cheaper than the baseline."""
MIN_OPINIONS = 100
"""With fewer rows that two models both answered, neither is asked to confirm the other."""


def fit_answers(rows: Sequence[HistoryRow], manifest: Manifest, quality: Floats, predicted: Floats) -> FittedLessons:
    """`quality` and `predicted` are (rows, models). The first is NaN where unknown, and the second is out of fold."""
    answered = [place for place, row in enumerate(rows) if any(each.answer for each in row.outcomes.values())]
    if not answered:
        return FittedLessons()
    tilts = predicted - predicted.mean(0)
    sample = np.random.default_rng(0).permutation(answered)[:MEMORY]
    answers = _Answers([rows[place] for place in sample], manifest, quality[sample], tilts[sample])
    lessons = answers.lessons()
    return FittedLessons(lessons=lessons, flaw_rates=answers.flaw_rates(), opinions=answers.opinions(lessons))


class _Answers:
    """Arrays begin with (rows, models). With no baseline in the manifest, the best model stands in for one."""

    def __init__(self, rows: Sequence[HistoryRow], manifest: Manifest, quality: Floats, tilts: Floats) -> None:
        self._manifest, self._names, self._quality = manifest, manifest.names, quality
        self._means = np.nansum(quality, 0) / ((~np.isnan(quality)).sum(0) + 1)
        best = int(self._means.argmax())
        self._baseline = best if manifest.baseline is None else manifest.places[manifest.baseline.model]
        self._loss = quality[:, [self._baseline]] - quality
        self._messages: list[list[Any]] = [[answer_in(row, model) for model in self._names] for row in rows]
        self._is_read = np.array([[message is not None for message in own] for own in self._messages])
        self._inputs, self._is_flawed = np.zeros((*quality.shape, OUTCOME)), np.zeros(quality.shape, bool)
        for place, row in enumerate(rows):
            question = Question.of(row)
            for model in np.flatnonzero(self._is_read[place]).tolist():
                terms = terms_of(question, self._messages[place][model])
                self._inputs[place, model], self._is_flawed[place, model] = inputs_of(terms), is_flawed(terms)
        self._inputs[..., OWN_TILT], self._inputs[..., BASELINE_TILT] = tilts, tilts[:, [self._baseline]]

    def flaw_rates(self) -> dict[str, float]:
        rates = self._is_flawed.sum(0) / np.maximum(self._is_read.sum(0), 1)
        return dict(zip(self._names, rates.tolist(), strict=True))

    def lessons(self) -> Lessons:
        lessons: Lessons = {}
        for model, name in enumerate(self._names):
            graded = np.column_stack([self._inputs[:, model], self._quality[:, model]])
            graded[:, BASELINE_TILT] = 0
            if (known := self._is_read[:, model] & ~np.isnan(graded[:, OUTCOME])).any():
                lessons[name, GRADED] = Lesson.of(as_examples(graded[known]))
            if model != self._baseline and (known := self._is_paired(model)).any():
                paired = np.column_stack([self._inputs[known, model], self._loss[known, model]])
                lessons[name, self._names[self._baseline]] = Lesson.of(as_examples(paired))
        return lessons

    def opinions(self, lessons: Lessons) -> dict[tuple[str, str, str], Floats]:
        names, baseline = self._names, self._names[self._baseline]
        cheap = [model for model in np.argsort(-self._means).tolist() if self._is_cheap(model)][:MOST_SECONDS]
        senses = {m: [None if own[m] is None else Sense.of(own[m]) for own in self._messages] for m in cheap}
        lens, opinions = AnswerLens(lessons, names, self._means), {}
        for first, second in permutations(cheap, 2):
            rows = np.flatnonzero(self._is_paired(first) & self._is_read[:, second] & ~self._is_flawed[:, first])
            if len(rows) < MIN_OPINIONS:
                continue
            scorer = scorer_of(lessons, names[first], baseline, lens.weights[first], lens.grades[first])
            unusual = self._loss[rows, first] - self._loss[self._is_paired(first), first].mean()
            v = np.column_stack([np.ones(len(rows)), self._inputs[rows, first] @ scorer.weights, unusual])
            pairs: Any = ((senses[first][row], senses[second][row]) for row in rows.tolist())
            agreed = np.array([own.agreement(other) for own, other in pairs])[:, None]
            opinions[baseline, names[first], names[second]] = np.array([v.T @ (v * agreed), v.T @ (v * (1 - agreed))])
        return opinions

    def _is_paired(self, model: int) -> Flags:
        is_paired: Flags = self._is_read[:, model] & ~np.isnan(self._loss[:, model])
        return is_paired

    def _is_cheap(self, model: int) -> bool:
        own, baseline = (self._manifest.models[self._names[place]] for place in (model, self._baseline))
        is_cheaper = own.input_usd_per_mtok < baseline.input_usd_per_mtok
        is_cheaper |= own.output_usd_per_mtok < baseline.output_usd_per_mtok
        return is_cheaper and self._is_paired(model).sum() >= MIN_PAIRS
