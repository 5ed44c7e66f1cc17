"""Switching off one mechanism at a time. Most have no setting, so they are patched out."""

import math
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any, NamedTuple
from unittest.mock import patch

import numpy as np

from scripts.saving.ours import Scenario
from signalbox.core.baseline import extent, lineups
from signalbox.core.decision import options
from signalbox.core.learning import answer_lens, answer_scores
from signalbox_state.lessons import OUTCOME, Lessons

Switch = Callable[[], AbstractContextManager[Any]]


class Variant(NamedTuple):
    scenario: Scenario
    switch: Switch = nullcontext


def _stock_lens() -> AbstractContextManager[Any]:
    return patch.object(answer_lens, "_beyond_stock", lambda _, grades: np.zeros((len(grades), OUTCOME)))


def _own_pairs_alone() -> AbstractContextManager[Any]:
    scorer_of = answer_scores.scorer_of

    def alone(lessons: Lessons, model: str, baseline: str, *lens: Any) -> lineups.Scorer:
        return scorer_of({(model, baseline): lessons[model, baseline]}, model, baseline, *lens)

    return patch.object(answer_scores, "scorer_of", alone)


def _one_plan_for_all() -> AbstractContextManager[Any]:
    return patch.object(lineups, "opens", lambda _loss, _cost, baseline_usd, _price: np.ones(len(baseline_usd), bool))


_CASCADE, _SHIFTED, _BROKEN = Scenario(max_calls=3), Scenario(is_shifted=True), Scenario(has_break=True)
VARIANTS = {
    "The whole cascade": Variant(_CASCADE),
    "without the answer's terms, and so with one call": Variant(Scenario()),
    "without a second opinion": Variant(Scenario(max_calls=2)),
    "with the stock lens in place of the learned one": Variant(_CASCADE, _stock_lens),
    "without other models' pairs in a model's score": Variant(_CASCADE, _own_pairs_alone),
    "with one plan for all requests": Variant(_CASCADE, _one_plan_for_all),
    "without repricing from the first bill": Variant(_CASCADE, partial(patch.object, options, "SHARED_LENGTH", 0.0)),
    "One call, while the cheap models' answers are empty for a third of the stream": Variant(_BROKEN),
    "without judge-free detection of flaws": Variant(Scenario(has_break=True, has_terms=False)),
    "One call, on topics that the fit has not seen": Variant(_SHIFTED),
    "without the guard against far requests": Variant(_SHIFTED, partial(patch.object, extent, "SHIFTED", math.inf)),
}
