"""The doubt that exploring could remove.

If no feedback of some kind arrives, the router explores less and less for it, because it would learn nothing.
"""

import numpy as np

from signalbox.core.learning.standing import Standing
from signalbox.core.learning.trends import ANSWERS
from signalbox_schemas.manifest import Manifest
from signalbox_state.arrays import Floats, Integers, shortened
from signalbox_state.learning import Trends
from signalbox_state.totals import Total

PATIENCE = 64.0
"""The requests with no feedback after which exploration has halved, if there has never been any."""
PATIENCE_PER_ANSWER, MAX_EARNED_PATIENCE = 16.0, 4096.0
"""Feedback that has come before earns more patience, since it may only be late."""
LENS_VARIANCE_FLOOR = 0.25
"""Lens evidence is taken to vary at least this much, so that a few alike do not look certain."""
NEWCOMER_DOUBT = 1.0
"""A newcomer's prior is the average model, which may be far below the best. This much doubt buys it a hearing."""
HALF_HEAD_START = 200.0
"""It gets half of that if the others had this many grades when it joined."""
UNGRADED_CALLS = 10.0
"""This many of its calls wear that doubt down as much as one grade, so a hearing ends even with no grades."""
AHEAD = 32
"""The fading is worked out this many requests ahead, so that those which come one at a time share the work."""
_NEVER = 1e9


class Doubt:
    def __init__(self, manifest: Manifest, trends: Trends, standing: Standing, known: Floats, active: Integers) -> None:
        """`known` is (models,): the grades that the predictors rest on."""
        totals, recent = standing.totals, standing.recent
        weight = recent[Total.LENS_WEIGHT]
        spread = max(recent[Total.LENS_U2].sum() / (weight.sum() + 1e-9) - standing.usual_u**2, 0) + LENS_VARIANCE_FLOOR
        self._lens = (standing.lens_voice * manifest.objective.beta_signals) ** 2 * spread / (weight + 1)

        heard = 1 + known + totals[Total.REQUESTS] / UNGRADED_CALLS
        head_start = trends.joined_after[active] + max(known.sum() - totals[Total.QUALITIES].sum(), 0)
        self._novelty = (NEWCOMER_DOUBT * head_start / (head_start + HALF_HEAD_START) / heard) ** 2

        answered = totals[ANSWERS].sum(1)
        self._unanswered = trends.unanswered + np.array([0, 0 if answered[1] else _NEVER, 0])  # Most teams use no lens.
        self._patience = PATIENCE + np.minimum(PATIENCE_PER_ANSWER * answered, MAX_EARNED_PATIENCE)
        self._first, self._floor = 0, np.zeros(0)

    def __call__(self, quality_variance: Floats, since_stride: int) -> tuple[Floats, Floats]:
        """The doubt, (requests, models), and how much of the floor to keep, (requests,)."""
        start, count = since_stride - self._first, len(quality_variance)
        if not 0 <= start <= len(self._floor) - count:
            self._look_ahead(since_stride, count + AHEAD)
            start = 0
        own = slice(start, start + count)
        return shortened(np.sqrt(self._kept[own] * quality_variance + self._added[own])), self._floor[own]

    def _look_ahead(self, first: int, count: int) -> None:
        """Work out all that depends only on a request's place in the stride."""
        waited = np.arange(first, first + count, dtype=float)[:, None]
        fade = 1 / (1 + ((waited + self._unanswered) / self._patience) ** 2)
        self._first, self._floor, self._kept = first, fade[:, 2], fade[:, :1] ** 2
        self._added = self._kept * self._novelty + fade[:, 1:2] ** 2 * self._lens
