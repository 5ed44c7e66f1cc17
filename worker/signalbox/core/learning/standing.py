"""How each model stands, whatever the request: how often it fails, what lenses say of it, and how it counts and bills.

Most of these are a ratio of two totals, with some imaginary evidence added so that a few outcomes move it little.
Each such prior has a name here. A larger one is steadier, and slower to see a real change.
"""

from functools import cached_property
from itertools import compress

import numpy as np

from signalbox.core.candidates import Shared
from signalbox.core.learning import flaws
from signalbox_schemas.manifest import Manifest
from signalbox_state.arrays import Floats, Integers
from signalbox_state.learning import Trends
from signalbox_state.prior import Prior, TrackRecord
from signalbox_state.sums import TOKENS
from signalbox_state.totals import Total

TOKENS_PRIOR = 1000.0
"""Tokens that a model is presumed to have counted just as they were estimated, and to have found in its cache."""
BILLS_PRIOR = 1.0
"""Calls that a model is presumed to have billed at its declared prices."""
SUCCESSES_PRIOR = 10.0
"""Calls that a model is presumed to have answered."""
STRAY_FAILURES = 2.0
"""Recent failures that are forgiven, so that a stray error does not hand all traffic to a close rival."""
HISTORY_CALLS = 100.0
"""The most calls that a history's failures count for, since they may be long past."""
HISTORY_FADES_IN = 500.0
"""The live calls over which they fade by e."""
LENS_PRIOR = 3.0
"""The weight of lens evidence with which a model is presumed to be like the others."""
GRADED_DISCOUNT = 0.96
"""How far lenses step back where every answer is also graded. Grades say the same, and for each kind of prompt."""
_NO_RECORD = TrackRecord()


def token_ratio(estimated: Floats, counted: Floats) -> Floats:
    """The tokens that a model counts for each one that is estimated."""
    return (counted + TOKENS_PRIOR) / (estimated + TOKENS_PRIOR)


class Standing:
    """Arrays end in (models,), for the models of the manifest, which `active` places in the roster."""

    def __init__(self, manifest: Manifest, prior: Prior, trends: Trends, active: Integers) -> None:
        self._models = manifest.names
        self.totals = totals = (trends.own + trends.others)[:, active]
        self.recent = recent = trends.recent[:, active]
        self.levels, self.pulse = trends.levels[:, active], trends.pulse[..., active]
        self.is_fitted = np.array([[name in sums for name in manifest.names] for sums in prior.sums[TOKENS:]])
        past = TrackRecord(*np.array([prior.records.get(name, _NO_RECORD) for name in manifest.names]).T)

        self.token_ratio = token_ratio(
            totals[Total.INPUT_ESTIMATED] + past.input_estimated, totals[Total.INPUT_COUNTED] + past.input_counted
        )
        self.hit_rate = np.minimum(token_ratio(recent[Total.CACHE_EXPECTED], recent[Total.CACHE_COUNTED]), 1.0)
        bills, listed = recent[Total.COMPARED_BILLS], recent[Total.LISTED_USD]
        surcharge = (recent[Total.REPORTED_USD] - listed) / np.maximum(listed, 1e-300)
        self.bill_ratio = 1 + surcharge * bills / (bills + BILLS_PRIOR)

        history = HISTORY_CALLS / (past.attempts + HISTORY_CALLS) * np.exp(-totals[Total.ATTEMPTS] / HISTORY_FADES_IN)
        failures = np.maximum(recent[Total.FAILURES] + history * past.failures - STRAY_FAILURES, 0)
        self.failure_rate = failures / (recent[Total.ATTEMPTS] + history * past.attempts + SUCCESSES_PRIOR)
        self.broken: tuple[str, ...] = ()  # by their flaws
        self.barred: tuple[str, ...] = ()
        if trends.flaws is not None:
            flaw_rate, is_alarmed = flaws.rates(trends, prior)[active], flaws.is_alarmed(trends)[active]
            self.failure_rate += (1 - self.failure_rate) * flaw_rate
            self.broken = tuple(compress(manifest.names, is_alarmed & (flaw_rate > flaws.ALARM_RATE)))
            # The requests may be what spoils the baseline's answers, and no other model is known to do better on them.
            may_go = np.array([manifest.baseline is None or name != manifest.baseline.model for name in manifest.names])
            self.barred = tuple(compress(manifest.names, may_go & is_alarmed & (flaw_rate > flaws.BARRED_RATE)))

        weight, u = recent[Total.LENS_WEIGHT], recent[Total.LENS_U]
        self.usual_u = float(u.sum() / (weight.sum() + LENS_PRIOR))  # of all models together
        graded = min(recent[Total.QUALITIES].sum() / (recent[Total.LENS_SIGNALS].sum() + 1e-9), 1.0)
        self.lens_voice = 1 - GRADED_DISCOUNT * graded
        self.signals = self.lens_voice * (u + LENS_PRIOR * self.usual_u) / (weight + LENS_PRIOR)

    @cached_property
    def shared(self) -> Shared:
        """What every certificate says of it."""
        return Shared(self._models, self.failure_rate, self.signals, self.token_ratio)
