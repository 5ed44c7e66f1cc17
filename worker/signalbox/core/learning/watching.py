"""Reads grades and comparisons in order as they come, so that an alarm does not wait for the stride to end."""

import numpy as np

from signalbox.core.baseline import alarms
from signalbox.core.learning.feedback import as_pair
from signalbox_state.arrays import Flags, Floats
from signalbox_state.learning import Feedback
from signalbox_state.plan import Bench
from signalbox_state.shard import ShardState


class Watch:
    """It follows from the plan and the feedback that is waiting, so it is not stored. Arrays follow the roster."""

    def __init__(self, state: ShardState, odds: alarms.Odds, bench: Bench, baseline: int) -> None:
        self._state, self._odds, self._baseline = state, odds, baseline
        self._read = 0  # how much of the waiting feedback
        self.bench = bench
        self.added = np.zeros(len(bench.suspicion))  # to the suspicion, had it no floor: what the other shards are told
        self.is_alarmed: Flags = np.zeros(len(bench.suspicion), bool)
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
        # A benched model answers nothing, so that it draws no complaints is no sign of a repair.
        step = self._odds.any_grade * (self.bench.rest == 0)
        step[model] += quality * alarms.PRAISE + (1 - quality) * self._odds.complaint[model]
        self._add(step)

    def _read_comparison(self, compared: Feedback) -> None:
        served = int(self._state.windows.requests.rows["model"][compared.request])
        if (pair := as_pair(compared, served, self._baseline)) is not None:
            challenger, loss = pair
            step = np.zeros(len(self.added))
            step[challenger] = self._odds.setback[challenger] if compared.differs and loss >= 0 else alarms.PRAISE
            self._add(step)

    def _add(self, step: Floats) -> None:
        step[self._baseline] = 0
        self.added += step
        self.bench = alarms.with_news(self.bench, step)
        self.is_alarmed |= alarms.is_alarmed(self.bench, self._odds)
        self.has_alarm = bool(self.is_alarmed.any())


def _is_first_vote(waiting: list[Feedback], place: int) -> bool:
    """A further vote on an answer is followed by the item that takes the earlier ones back."""
    is_revised = place + 1 < len(waiting) and waiting[place + 1].count < 0
    return waiting[place].count > 0 and not (is_revised or waiting[place].is_counted)
