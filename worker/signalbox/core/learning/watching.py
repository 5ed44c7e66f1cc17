"""Reads grades and comparisons in order as they come, so that an alarm does not wait for the stride to end."""

import math

import numpy as np

from signalbox.core.baseline.alarms import PRAISE_LEFT, Odds
from signalbox.core.learning.feedback import as_pair
from signalbox_state.arrays import Flags, Floats
from signalbox_state.learning import Feedback
from signalbox_state.shard import ShardState

_PRAISE = math.log(PRAISE_LEFT)


class Watch:
    """It follows from the plan and the feedback that is waiting, so it is not stored. Arrays follow the roster."""

    def __init__(self, state: ShardState, odds: Odds, suspicion: Floats, baseline: int) -> None:
        self._state, self._odds, self._baseline = state, odds, baseline
        self._read = 0  # how much of the waiting feedback
        self.suspicion = suspicion
        self.added = np.zeros(len(suspicion))  # to the suspicion, had it no floor: what the other shards are told
        self.is_alarmed: Flags = np.zeros(len(suspicion), bool)
        self.has_alarm = False

    def catch_up(self) -> "Watch":
        waiting = self._state.learning.waiting
        for place in range(self._read, len(waiting)):
            each = waiting[place]
            if each.differs is not None and each.request >= 0:
                self._read_comparison(each)
            elif each.quality is not None and _is_first_vote(waiting, place):
                self._read_grade(each.model, each.quality)
        self._read = len(waiting)
        return self

    def _read_grade(self, model: int, quality: float) -> None:
        step = self._odds.any_grade.copy()
        step[model] += quality * _PRAISE + (1 - quality) * self._odds.complaint[model]
        self._add(step, model)

    def _read_comparison(self, compared: Feedback) -> None:
        served = int(self._state.windows.requests.rows["model"][compared.request])
        if (pair := as_pair(compared, served, self._baseline)) is not None:
            challenger, loss = pair
            step = np.zeros(len(self.added))
            step[challenger] = self._odds.setback[challenger] if compared.differs and loss >= 0 else _PRAISE
            self._add(step, challenger)

    def _add(self, step: Floats, model: int) -> None:
        """Only `model`'s suspicion can rise."""
        step[self._baseline] = 0
        self.added += step
        self.suspicion = np.maximum(self.suspicion + step, 0)
        if self.suspicion[model] > self._odds.threshold[model]:
            self.is_alarmed[model] = self.has_alarm = True


def _is_first_vote(waiting: list[Feedback], place: int) -> bool:
    """A further vote on an answer is followed by the item that takes the earlier ones back."""
    is_revised = place + 1 < len(waiting) and waiting[place + 1].count < 0
    return waiting[place].count > 0 and not (is_revised or waiting[place].is_counted)
