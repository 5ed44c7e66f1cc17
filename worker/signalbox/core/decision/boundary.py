"""How close a call was, between the best feasible model and its nearest rival."""

from typing import NamedTuple

import numpy as np

from signalbox_state.arrays import Flags, Floats, cells

MIN_THRESHOLD = 0.02
"""Below this much expected regret nothing is flagged, however calm the traffic."""
_LOGISTIC = 1.7
"""The slope at which a logistic curve is closest to the normal distribution."""


class Closeness(NamedTuple):
    gap: Floats
    entropy: Floats
    uncertainty: Floats
    risk: Floats


def closeness(utility: Floats, variance: Floats, feasible: Flags) -> Closeness:
    """(requests,) each, and 0 where there is no rival. `variance` is that of each model's realised utility.

    `risk` is the expected amount by which the most dangerous rival would have done better, with the normal
    distribution taken as logistic. The entropy is of a softmax whose temperature follows the uncertainty, over
    log(feasible models); at a temperature of 1 every call would look close.
    """
    value = np.where(feasible, utility, -1e300)
    best, rivals = cells(value, value.argmax(1)), feasible.copy()
    rivals.put(best, False)
    gaps = np.minimum(value.take(best)[:, None] - value, 1e6)
    spread = np.sqrt(variance + variance.take(best)[:, None]) + 1e-9
    z = np.minimum(gaps / spread, 20.0)
    risks = np.where(rivals, spread * np.log1p(np.exp(-_LOGISTIC * z)), 0.0)
    rival = cells(risks, risks.argmax(1))
    allowed, logits = feasible.astype(float), -4 * z
    weights = np.exp(logits) * allowed
    total = weights.sum(1) + 1e-300
    entropy = (np.log(total) - np.vecdot(weights, logits) / total) / np.log(np.maximum(allowed.sum(1), 2))
    gaps.put(best, 1e6)
    figures = [gaps.min(1), np.abs(entropy), spread.take(rival), risks.take(rival) / _LOGISTIC]
    return Closeness(*np.where(rivals.take(rival), figures, 0.0))
