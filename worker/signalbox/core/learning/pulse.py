"""Each model's pulse: its last few lengths and latencies, which say what it does now, whatever it did before.

The predictors' bounds rest on all past evidence, so one slow minute would hold a model over a ceiling for ever: no
request goes to it, and so nothing new is learned. The pulse gives two ways back.

- When it is well established and clearly better than the long-run bound, it is the bound.
- When nothing has been heard for a while, a model that has met a ceiling before is probed on a small share of requests.
  The longer it had been slow, the longer that while.

A request that would otherwise be refused may also probe a model of which too little is known to say that it is slow
or long-winded. As that may cost more than the caller allowed, only a few requests are risked under a cost ceiling.
Everything here is (2, models), for tokens and then latency, on the predictors' log scale.
"""

from typing import NamedTuple

import numpy as np

from signalbox.core.learning.standing import Standing
from signalbox.core.outages import FIRST_PROBE_SHARE, probe_share
from signalbox_state.arrays import Flags, Floats
from signalbox_state.totals import Total, both

MEMORY = 32.0
"""In outcomes. A shorter one sees a recovery sooner, and gives a noisier bound."""
ESTABLISHED = 8.0
"""The weight of outcomes from which the pulse is believed."""
MARGIN = 2.5
"""In standard deviations. It is wider than a 95% bound needs, because it rests on so few outcomes."""
MIN_DEVIATION = 0.05
CLEARLY = np.log(1.25)
"""How much lower one bound must be than another to count as better."""
STRETCH = np.log(2.0)
"""A request that is predicted to take this much more than the recent ones did is not vouched for by them."""
PATIENCE_S = (60.0, 3600.0)
"""The least and the most silence before a probe."""
EXPIRY_S, EXPIRY_SPANS = 600.0, 10.0
"""Live evidence of slowness expires after this long, and this many times as long as it was gathered over."""
UNANSWERED_CALLS = 4.0
"""Blind probes of a cost halve once this many calls have told nothing of their length, as more would tell no more."""
_NONE_YET = 1e3
"""Added to the stored best bound, so that a row of zeros means that there has been none."""


class Pulse(NamedTuple):
    weight: Floats
    mean: Floats
    square: Floats
    predicted: Floats  # how far from the typical request the recent ones were predicted to be
    best_less_none: Floats
    first_at: Floats
    heard_at: Floats
    good_at: Floats  # when it was last about as good as it has ever been

    @property
    def bound(self) -> Floats:
        deviation = np.sqrt(np.maximum(self.square - self.mean**2, MIN_DEVIATION**2))
        return np.where(self.weight > 0, self.mean + MARGIN * deviation, _NONE_YET)

    @property
    def best(self) -> Floats:
        return self.best_less_none + _NONE_YET

    def patience_over(self, now: Floats | float) -> Floats:
        """How many times its patience has gone by in silence."""
        over: Floats = (now - self.heard_at) / (self.heard_at - self.good_at).clip(*PATIENCE_S)
        return over

    def is_expired(self, now: Floats | float) -> Flags:
        return now - self.heard_at >= np.maximum(EXPIRY_S, EXPIRY_SPANS * (self.heard_at - self.first_at))


def advanced(rows: Floats, gain: Floats, usual_high: Floats, now: float) -> Floats:
    """`usual_high` is the long-run bound for a typical request, before the gain is learned from."""
    count = gain[both(Total.TOKENS_SEEN)]
    if not count.any():
        return rows
    old = Pulse(*rows)
    # After a silence, a bad spell says no more about the present than a good one does.
    is_over = old.is_expired(now) | ((old.patience_over(now) >= 1) & (old.bound > old.best + CLEARLY))
    kept = np.where(is_over, 0.0, old.weight) * np.exp(-count / MEMORY)
    added = -np.expm1(-count / MEMORY) / -np.expm1(-1 / MEMORY)
    sums = gain[Total.TOKENS_LOG : Total.LATENCY_PREDICTED + 1].reshape(3, 2, -1)
    means = (kept * rows[1:4] + added * sums / np.maximum(count, 1)) / np.maximum(kept + added, 1e-9)
    new = Pulse(kept + added, *means, *rows[4:])
    bound = new.bound
    best = np.minimum(np.minimum(old.best, usual_high), np.where(new.weight >= ESTABLISHED, bound, _NONE_YET))
    new = new._replace(
        best_less_none=best - _NONE_YET,
        first_at=np.where(old.weight > 0, old.first_at, now),
        heard_at=np.full_like(best, now),
        good_at=np.where((bound <= best + CLEARLY) | (old.weight == 0), now, old.good_at),
    )
    return np.where(count > 0, np.array(new), rows)


class Hopes(NamedTuple):
    """(requests, 2, models) each. A bound is infinite where there is no hope."""

    probe: Floats  # the bound that a probe may hope for
    share: Floats  # of requests that may be probes
    last_resort: Floats  # the bound that a request with nowhere else to go may hope for
    last_resort_share: Floats


class Recovery:
    """What the pulse says about some requests. `leaning` is (requests, 2, models): predicted, less the typical."""

    def __init__(self, standing: Standing, usual_high: Floats, leaning: Floats) -> None:
        self._pulse, self._is_fitted, self._totals = Pulse(*standing.pulse), standing.is_fitted, standing.totals
        self._stretch = np.maximum(leaning - self._pulse.predicted - STRETCH, 0)
        self._is_thin = self._pulse.weight < ESTABLISHED
        self._is_better = ~self._is_thin & (self._pulse.bound < usual_high - CLEARLY)
        self._was_better = self._pulse.best < np.where(self._is_better, self._pulse.bound, usual_high) - CLEARLY

    def bounds(self) -> Floats:
        """The most that the mean, the lower and the upper bound may be: infinite unless the pulse is believed."""
        pulse = self._pulse
        mean = pulse.mean + np.maximum(pulse.square - pulse.mean**2, 0) / 2  # that of a log-normal
        return np.where(self._is_better, np.array([mean, pulse.mean, pulse.bound])[:, None] + self._stretch, np.inf)

    def hopes(self, times: Floats) -> Hopes:
        pulse, now = self._pulse, times[:, None, None]
        waited = pulse.patience_over(now) - 1
        is_open = self._is_thin & (pulse.weight > 0) & (self._was_better | ~self._is_fitted)
        so_far = np.where(is_open, pulse.bound + self._stretch, np.inf)
        is_due = (waited >= 0) & self._was_better
        is_unknown = ~self._is_fitted & ((pulse.weight == 0) | pulse.is_expired(now))
        unanswered = np.maximum(self._totals[Total.REQUESTS] - self._totals[Total.TOKENS_SEEN], 0)
        blind_share = np.array(
            [FIRST_PROBE_SHARE / (1 + (unanswered / UNANSWERED_CALLS) ** 2), np.ones_like(unanswered)]
        )
        return Hopes(
            probe=np.where(is_due, pulse.best + self._stretch, so_far),
            share=np.where(is_due, probe_share(waited), FIRST_PROBE_SHARE),
            last_resort=np.where(is_unknown, -np.inf, so_far),
            last_resort_share=np.where(is_unknown, blind_share, 1.0),
        )
