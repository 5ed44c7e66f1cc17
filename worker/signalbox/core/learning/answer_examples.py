"""The examples that a stride's grades and comparisons give, for the answers whose terms are known."""

from collections import defaultdict

import numpy as np

from signalbox.core.budget.attempts import terms_of
from signalbox.core.budget.ledger import attempts_of
from signalbox.core.learning.answer_lens import inputs_of
from signalbox.core.learning.feedback import as_pair
from signalbox.core.learning.predictors import Predictors
from signalbox_state.learning import Feedback
from signalbox_state.lessons import GRADED, Examples, Subject, as_examples
from signalbox_state.shard import ShardState
from signalbox_state.sums import design
from signalbox_state.totals import Total

LEAST_GRADED = 0.5
"""Answers that agree teach only while this share of those that differ is graded. Alone, they would all seem perfect."""


def tilts_of(state: ShardState, predictors: Predictors, place: int) -> list[float]:
    """For the manifest's models: how much better than usual the request at this place in the window suits each."""
    row = state.windows.requests.rows[place : place + 1]
    if row["serial"][0] < state.learning.marks.features_from:
        return [0.0] * len(state.manifest.names)
    tilts: list[float] = predictors.unusual(design(row["features"]))[0].tolist()
    return tilts


def examples_in(state: ShardState, predictors: Predictors) -> dict[Subject, Examples]:
    """From the feedback that is waiting."""
    found, places, window = defaultdict[Subject, list[list[float]]](list), state.manifest.places, state.windows.requests
    for each in state.learning.waiting:
        if each.request < 0 or (outcome := _outcome(state, each)) is None:
            continue
        (model, against), value = outcome
        own = [call for call in attempts_of(state, window.ids[each.request]) if call.model == model and call.terms]
        # A further vote on an answer would count it twice.
        if own and model in places and (against != GRADED or own[-1].votes == 1):
            tilts = tilts_of(state, predictors, each.request)
            inputs = inputs_of(terms_of(own[-1]), tilts[places[model]], tilts[places[against]] if against else 0.0)
            found[model, against].append([*inputs, value])
    return {subject: as_examples(np.array(rows)) for subject, rows in found.items()}


def _outcome(state: ShardState, said: Feedback) -> tuple[Subject, float] | None:
    trends, settings = state.learning.trends, state.manifest.baseline
    if said.quality is not None and said.lift is not None:
        return (trends.roster[said.model], GRADED), said.quality
    if settings is None or said.differs is None or (said.differs and said.lead is None):
        return None
    chosen, baseline = state.windows.requests.decided(said.request).model, trends.roster.index(settings.model)
    if (pair := as_pair(said, chosen, baseline)) is None:
        return None
    challenger, loss = pair
    graded, differed = (trends.own + trends.others)[[Total.PAIRS_GRADED, Total.DIFFERED], challenger]
    return ((trends.roster[challenger], settings.model), loss) if graded >= LEAST_GRADED * differed else None
