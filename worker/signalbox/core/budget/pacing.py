"""Pacing to a target spend, by moving the weight on cost.

    lambda_cost = start * exp(integral + debt / horizon)

`debt` is the overspend so far, in requests' worth. Spend is the ledger's: its bills, and its reservations scaled by how
bills have compared with the reservations that they replaced. So feedback may be sparse and late.
"""

import math

from signalbox_schemas.manifest import Manifest
from signalbox_state.arrays import Floats
from signalbox_state.learning import Pace
from signalbox_state.totals import Total

MAX_BIAS = 20.0
"""The most by which bills are believed to exceed the predictions that they have not replaced."""
MIN_HORIZON = 40.0
"""In requests. A shorter one holds the target more tightly, and swings the choices more."""
INTEGRAL_TIME = 8.0
"""In horizons."""
START_LAMBDA = 0.1
"""The search starts where a request that costs the target gives up this much quality."""
_REACH = 9.0
"""How far log(lambda) may move either way."""


def spend_usd(totals: Floats) -> float:
    """`totals` is summed over all shards and models."""
    reserved, replaced = totals[Total.RESERVED_USD], totals[Total.REPLACED_USD]
    # The error on the billed calls is put on the rest only as far as it stands out from its own noise.
    error = totals[Total.REPLACING_USD] - replaced
    belief = error**2 / (error**2 + 4 * totals[Total.SURPRISE_USD2] + 1e-300)
    bias = belief * error / (replaced + 5 * (reserved + replaced) / max(totals[Total.REQUESTS], 1) + 1e-300)
    return float(totals[Total.BILLED_USD] + max(reserved, 0) * (1 + min(bias, MAX_BIAS)))


def paced(pace: Pace, manifest: Manifest, totals: Floats, requests: float) -> Pace:
    """`requests` is how many were served since the last call."""
    spend = spend_usd(totals)
    if (target := manifest.budget.target_usd_per_1k_requests) is None:
        return Pace(spend)
    # Other shards' news comes in lumps. A controller that reacts faster than it hears would swing.
    horizon = max(MIN_HORIZON, 2 * requests, 0.98 * pace.horizon)
    debt = pace.debt + (spend - pace.spend_usd) / (target / 1000) - requests
    # Bounded, so that a target which was out of reach for a while is not made up for ever after.
    debt = min(max(debt, -_REACH * horizon), 4 * _REACH * horizon)
    integral = pace.integral + min(max(debt / horizon, -2.0), 2.0) * requests / (INTEGRAL_TIME * horizon)
    return Pace(spend, debt, min(max(integral, -_REACH), _REACH), horizon)


def per_usd(pace: Pace, manifest: Manifest) -> float | None:
    """The weight on a dollar that holds the target, or None if there is no target."""
    if (target := manifest.budget.target_usd_per_1k_requests) is None:
        return None
    shift = min(max(pace.integral + pace.debt / max(pace.horizon, MIN_HORIZON), -_REACH), _REACH)
    return START_LAMBDA / (target / 1000) * math.exp(shift)


def cost_lambda(pace: Pace, manifest: Manifest) -> float:
    """That weight as a `lambda`: for the declared unit of cost or, with none, for one request at the target."""
    if (weight := per_usd(pace, manifest)) is None:
        return manifest.objective.lambda_
    return weight * (manifest.objective.cost_unit_usd or (manifest.budget.target_usd_per_1k_requests or 0.0) / 1000)
