"""The trial of routing against the baseline, added up from a log in bounded memory.

A request is treated if it was moved off the baseline, and is a control if it was kept. A control that had a chance p
of being treated stands for p / (1 - p) treated requests. One that had next to no chance is also a bystander. Sums are
kept by group of conversations, since the turns of one conversation are not independent.
"""

import math
from collections import defaultdict, deque
from copy import copy
from datetime import UTC, datetime, timedelta
from enum import IntEnum, auto

import numpy as np

from signalbox.audit.joining import Result
from signalbox.core.decision.steering import GROUPS
from signalbox.report.entrants import BYSTANDER, CONTROL, TREATED, Entrant
from signalbox.report.pairs import Pairs
from signalbox_state.arrays import Floats

BYSTANDER_BELOW = 0.1
"""The weight below which a control is a bystander too. With more, the two would share too many requests."""
MAX_SURPRISE = 5.0
"""A bill counts as at most this many times its prediction. A model that runs on says little of the baseline."""
LATELY = 1000
"""The recent trial has at least this many grades and comparisons, and at most twice as many. More prove a smaller loss,
and take longer to show a new one."""
_LAST_TS = 2.5e11
"""Later times are past the calendar's end."""


class Sum(IntEnum):
    """Each is weighted. A control with no bill is left out of those about money."""

    REQUESTS = 0
    BILLS = auto()
    BILL_WEIGHTS_SQUARED = auto()
    PAID_USD = auto()
    PREDICTED_USD = auto()  # for the baseline
    PAID_SQUARED = auto()
    PAID_BY_PREDICTED = auto()
    PREDICTED_SQUARED = auto()
    LIKE_THE_CHOSEN_USD = auto()  # what the baseline would bill, were it as far off as the chosen model was
    GRADES = auto()
    GRADE_WEIGHTS_SQUARED = auto()
    COMPLAINTS = auto()  # 1 - quality
    COMPLAINTS_SQUARED = auto()


class Arms:
    def __init__(self) -> None:
        self.latest: Entrant | None = None
        self.requests = self.moved = self.grades = self.comparisons = 0
        self.comparisons_usd = 0.0
        self.sums = np.zeros((3, GROUPS, len(Sum)))
        self.pairs, self.shadow_pairs = Pairs(), Pairs()
        # For the treated, by kind of source and then by name: the baseline's bill where it is only predicted and where
        # it answered in the end, and what was paid.
        self.sources = {kind: defaultdict[str, Floats](lambda: np.zeros(3)) for kind in ("model", "tenant", "week")}
        self.shadowed, self.shadow_sums = 0, np.zeros(3)
        self._earlier, self._mark_at = deque[Arms](maxlen=2), LATELY

    def lately(self) -> "Arms":
        """The recent part of the trial, as far as the change in quality reads it."""
        if len(self._earlier) < 2:
            return self
        then, since = self._earlier[0], self._copy()
        since.sums -= then.sums
        since.pairs.sums -= then.pairs.sums
        since.requests, since.moved = self.requests - then.requests, self.moved - then.moved
        since.grades = self.grades - then.grades
        return since

    def _copy(self) -> "Arms":
        same = copy(self)
        same.sums, same.pairs = self.sums.copy(), copy(self.pairs)
        same.pairs.sums = self.pairs.sums.copy()
        return same

    def take(self, entrant: Entrant, result: Result) -> None:
        if result.is_overridden:  # The caller never used the decision.
            return
        if self.grades + self.comparisons >= self._mark_at:
            self._earlier.append(self._copy())
            self._mark_at += LATELY
        shown, is_billed = entrant.allowance, not math.isnan(result.cost_usd)
        self.latest = entrant if self.latest is None or entrant.ts >= self.latest.ts else self.latest
        self.requests += 1
        self.moved += result.model != shown.model
        self.grades += result.votes > 0
        self.comparisons += len(result.compared)
        self.comparisons_usd += result.unseen_usd
        paid, predicted = result.cost_usd - result.unseen_usd if is_billed else entrant.predicted_usd, shown.cost_usd
        if result.has_failed and not result.is_answered:  # No answer is no saving.
            paid, predicted = paid * is_billed, 0.0

        self._add(entrant.arm, entrant.weight, entrant, result, paid, predicted)
        if entrant.arm == CONTROL and entrant.weight < BYSTANDER_BELOW:
            self._add(BYSTANDER, 1.0, entrant, result, paid, predicted)
        if result.model == shown.model and shown.opening is None:
            pairs = self.pairs if shown.would_choose is None else self.shadow_pairs
            pairs.take_kept(shown, entrant.group, entrant.chances, result.compared)
        elif result.model not in (None, shown.model):
            self.pairs.take_moved(entrant.group, entrant.chances, result.model or "", result.compared.get(shown.model))
        if entrant.arm == TREATED:
            names = result.model or shown.model, entrant.tenant or "", _week_of(entrant.ts)
            known = result.answers[shown.model].usd if shown.model == result.model in result.answers else 0.0
            for by_name, name in zip(self.sources.values(), names, strict=True):
                by_name[name] += 0.0 if known else predicted, known, paid
        if shown.would_choose is not None:
            self.shadowed += 1
            self.shadow_sums += paid * (1 - entrant.would_cost), shown.would_choose != shown.model, entrant.would_lose

    def _add(self, arm: int, weight: float, entrant: Entrant, result: Result, paid: float, predicted: float) -> None:
        billed, graded = weight * (arm == TREATED or not math.isnan(result.cost_usd)), weight * (result.votes > 0)
        complaint = 1 - result.quality if result.votes else 0.0
        chosen_usd = result.answers[entrant.chosen].usd if entrant.chosen in result.answers else 0.0
        is_told = chosen_usd > 0 and entrant.predicted_usd > 0
        surprise = min(chosen_usd / entrant.predicted_usd, MAX_SURPRISE) if is_told else 1.0
        terms = {
            Sum.REQUESTS: weight,
            Sum.BILLS: billed,
            Sum.BILL_WEIGHTS_SQUARED: billed * billed,
            Sum.PAID_USD: billed * paid,
            Sum.PREDICTED_USD: billed * predicted,
            Sum.PAID_SQUARED: billed * paid * paid,
            Sum.PAID_BY_PREDICTED: billed * paid * predicted,
            Sum.PREDICTED_SQUARED: billed * predicted * predicted,
            Sum.LIKE_THE_CHOSEN_USD: billed * predicted * surprise,
            Sum.GRADES: graded,
            Sum.GRADE_WEIGHTS_SQUARED: graded * graded,
            Sum.COMPLAINTS: graded * complaint,
            Sum.COMPLAINTS_SQUARED: graded * complaint * complaint,
        }
        self.sums[arm, entrant.group, list(terms)] += list(terms.values())


def _week_of(ts: float) -> str:
    """The date of its Monday, in UTC."""
    day = datetime.fromtimestamp(min(max(ts, 0), _LAST_TS), UTC).date()
    return (day - timedelta(days=day.weekday())).isoformat()
