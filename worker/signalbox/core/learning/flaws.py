"""How often each model's answers are flawed of late: cut, empty, looping or malformed. It needs no grade.

The counts fade with a model's own answers, so a break shows within a few. They also fade with all requests, so a
model that has lost its traffic is tried again, and wins it back if it has recovered.
"""

from collections import defaultdict

import numpy as np

from signalbox_state.arrays import Flags, Floats
from signalbox_state.learning import Trends
from signalbox_state.prior import Prior
from signalbox_state.shard import ShardState
from signalbox_state.totals import Total

FLAWED, SOUND, ALARMED = range(3)

OWN_MEMORY, REQUESTS_MEMORY = 15.0, 100.0
"""The answers, and the requests, over which the counts fade by e. More of the latter try a broken model less often."""
STRAYS, CHANCE = 1.5, 2.0
"""Among sound answers, this many flaws are forgiven, and this many standard deviations above the model's usual rate."""
URGENT = 3
"""A stride ends once this many flawed answers are waiting. Fewer end more strides on ordinary traffic."""
ALARM_RATE, ALARM_FLAWS, FORGOTTEN = 0.15, 3.5, 0.01
"""The rate and the count of flaws at which a model is taken to have broken, and the count at which it no longer is."""
LIFELONG_PRIOR = 100.0
"""The sound answers that a model is presumed to have given, so that an early break is not taken for its habit."""
TENANTS_MEMORY = 4096
"""The requests of which a tenant must have sent most for its flaws alone to count. Fewer let a burst do that."""
BARRED_RATE = 0.5
"""From this rate a broken model is not asked at all, while there is another. Below it, its flaws count as failures."""


def one_tenants_own(state: ShardState) -> Floats:
    """(roster,): the flaws among the waiting feedback that say more of one tenant's requests than of the model.

    Those are a model's flaws that only one tenant has had, unless it sends most of the traffic.
    """
    tenants, by_model = state.windows.requests.tenants, defaultdict[int, list[str | None]](list)
    for each in state.learning.waiting:
        if each.is_flawed and not each.is_counted:
            by_model[each.model].append(tenants[each.request] if each.request >= 0 else None)
    own, latest = np.zeros(len(state.learning.trends.roster)), tenants[-TENANTS_MEMORY:]
    for model, flawed in by_model.items():
        if len(set(flawed)) == 1 and latest.count(flawed[0]) < len(latest) / 2:
            own[model] = len(flawed)
    return own


def advanced(trends: Trends, prior: Prior, gain: Floats) -> Floats | None:
    """(3, roster): the counts, once the totals have grown by `gain`."""
    answers, flawed = gain[Total.APPRAISED], gain[Total.FLAWED]
    if trends.flaws is None and not answers.any():
        return None
    counts = _counts(trends)
    after: Floats = counts * np.exp(-answers / OWN_MEMORY - gain[Total.REQUESTS].sum() / REQUESTS_MEMORY)
    after[[FLAWED, SOUND]] += np.array([flawed, answers - flawed]) / (1 + answers / OWN_MEMORY / 2)
    # A model that has always had many flaws has not broken. One that has had nothing else has.
    totals = trends.own + trends.others
    lifelong = np.minimum(totals[Total.FLAWED] / (totals[Total.APPRAISED] + LIFELONG_PRIOR), ALARM_RATE)
    rate, was_alarmed = _rates(after, np.maximum(_usual(trends, prior), lifelong)), counts[ALARMED] > 0
    has_broken = (rate > ALARM_RATE) & (after[FLAWED] > ALARM_FLAWS)
    has_recovered = (after[FLAWED] < FORGOTTEN) | (after[SOUND] > after[FLAWED] + STRAYS) & (rate < ALARM_RATE)
    after[ALARMED] = has_broken | (was_alarmed & ~has_recovered)
    after[SOUND, has_broken & ~was_alarmed] = 0  # Those came before the break.
    return after


def rates(trends: Trends, prior: Prior) -> Floats:
    """(roster,): the share of each model's answers that is flawed beyond the usual, which its grades allow for."""
    return np.zeros(len(trends.roster)) if trends.flaws is None else _rates(_counts(trends), _usual(trends, prior))


def is_alarmed(trends: Trends) -> Flags:
    """(roster,): whether each has broken, and has not yet been seen to recover."""
    flags: Flags = _counts(trends)[ALARMED] > 0
    return flags


def _counts(trends: Trends) -> Floats:
    counts = np.zeros((3, len(trends.roster)))
    if trends.flaws is not None:
        counts[:, : trends.flaws.shape[1]] = trends.flaws
    return counts


def _usual(trends: Trends, prior: Prior) -> Floats:
    return np.array([prior.answers.flaw_rates.get(model, 0.0) for model in trends.roster])


def _rates(counts: Floats, usual: Floats) -> Floats:
    answers = counts[FLAWED] + counts[SOUND]
    expected = answers * usual
    forgiven = expected + (STRAYS + CHANCE * np.sqrt(expected)) * counts[SOUND] / np.maximum(answers, 1e-9)
    rate: Floats = np.maximum(counts[FLAWED] - forgiven, 0) / (answers + 1)
    return rate
