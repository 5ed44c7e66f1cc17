"""From what each model would lose and cost to its chance of answering in the baseline's place.

A model's full cost is its loss of quality plus its bill at the shadow price, and its weight is

    (least full cost / its full cost) ^ sharpness

So the lowest full cost wins most requests, and close rivals share the rest, which is what lets grades compare them.
At a price of 0 the baseline, which loses nothing, gets everything.
"""

from typing import NamedTuple

import numpy as np

from signalbox_schemas.records import BaselineConstants
from signalbox_state.arrays import Flags, Floats

BASELINE_CONSTANTS = BaselineConstants(
    sharpness=8.0,  # Higher saves more against a baseline, and leaves fewer close calls from which grades can learn.
    least_loss=1e-4,  # No model is free of all loss, so that a price near 0 moves nothing.
    stay_odds=10.0,  # The odds for a conversation's previous model. Higher switches less, and so learns less.
)
_NEXT_TO_NOTHING = 1e-300


class Offers(NamedTuple):
    """(requests, models) each. The baseline must be feasible for every request."""

    loss: Floats  # of quality against the baseline, taken high; never below 0
    cost_usd: Floats
    feasible: Flags


class Contest:
    """The offers, laid out so that many prices can be tried quickly. Arrays are (models, requests)."""

    def __init__(self, constants: BaselineConstants, offers: Offers, baseline: int) -> None:
        self._sharpness, self._cost_usd = constants.sharpness, offers.cost_usd.T.copy()
        is_rival = offers.feasible.T & (self._cost_usd < self._cost_usd[baseline])
        self._loss = np.where(is_rival, np.maximum(offers.loss.T, constants.least_loss), np.inf).copy()
        self._loss[baseline] = _NEXT_TO_NOTHING

    def chances(self, price: Floats | float, odds: Floats | None = None) -> Floats:
        full_cost = self._loss + price * self._cost_usd
        weights: Floats = (full_cost.min(0) / full_cost) ** self._sharpness
        if odds is not None:
            weights *= odds
        weights /= weights.sum(0)
        return weights


def chances(
    constants: BaselineConstants,
    offers: Offers,
    baseline: int,
    price: Floats | float,
    is_previous: Flags | bool = False,
) -> Floats:
    """(requests, models), for requests outside the holdout. `price` is in quality for a dollar."""
    odds = np.where(is_previous, constants.stay_odds, 1.0)
    return Contest(constants, offers, baseline).chances(np.ravel(price), odds.T).T.copy()
