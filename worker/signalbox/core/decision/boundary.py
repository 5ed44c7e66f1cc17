"""How close a call was, between the best feasible model and its nearest rival."""

from typing import NamedTuple

import numpy as np

from signalbox_state.arrays import Flags, Floats

MIN_THRESHOLD = 0.02
"""Below this much expected regret nothing is flagged, however calm the traffic."""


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
    rows, best = np.arange(len(value)), value.argmax(1)
    rivals = feasible.copy()
    rivals[rows, best] = False
    gaps = np.minimum(value[rows, best][:, None] - value, 1e6)
    spread = np.sqrt(variance + variance[rows, best][:, None]) + 1e-9
    z = np.minimum(gaps / spread, 20.0)
    risks = spread * np.log1p(np.exp(-1.7 * z)) * rivals
    rival = risks.argmax(1)
    contested = rivals[rows, rival]
    weights = np.exp(-4 * z) * feasible
    total = weights.sum(1) + ~contested * 1e-300
    entropy = (np.log(total) + 4 * np.vecdot(weights, z) / total) / np.log(np.maximum(feasible.sum(1), 2))
    gap = np.where(rivals, gaps, 1e6).min(1)
    return Closeness(
        gap * contested, np.abs(entropy * contested), spread[rows, rival] * contested, risks[rows, rival] / 1.7
    )
