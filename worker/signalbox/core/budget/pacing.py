"""Pacing to a target spend, by moving the weight on cost.

    lambda_cost = start * exp(integral + debt / horizon)

`debt` is the overspend so far, in requests' worth. Spend is what was predicted at decision time, scaled by how real
costs have compared with their predictions, so feedback may be sparse and late.
"""

import math

from signalbox_schemas.manifest import Manifest
from signalbox_state.arrays import Floats
from signalbox_state.news import Total
from signalbox_state.shard import Pace

MAX_BIAS = 20.0
MIN_HORIZON = 40.0
INTEGRAL_TIME = 8.0
"""In horizons."""
_REACH = 9.0
"""How far log(lambda) may move either way."""


def paced(pace: Pace, manifest: Manifest, totals: Floats, requests: float) -> Pace:
    """`totals` is the tally of all shards and models, and `requests` how many were served since the last call."""
    reserved, settled, spent = totals[Total.RESERVED_USD], totals[Total.SETTLED_USD], totals[Total.SPENT_USD]
    # The error on the settled calls is put on the rest only as far as it stands out from its own noise.
    error = spent - settled
    belief = error**2 / (error**2 + 4 * totals[Total.SURPRISE_USD2] + 1e-300)
    bias = belief * error / (settled + 5 * reserved / max(totals[Total.REQUESTS], 1) + 1e-12)
    spend = float(spent + max(reserved - settled, 0) * (1 + min(bias, MAX_BIAS)))
    if (target := manifest.budget.target_usd_per_1k_requests) is None:
        return Pace(spend)
    # Other shards' news comes in lumps. A controller that reacts faster than it hears would swing.
    horizon = max(MIN_HORIZON, 2 * requests, 0.98 * pace.horizon)
    debt = pace.debt + (spend - pace.spend_usd) / (target / 1000) - requests
    # Bounded, so that a target which was out of reach for a while is not made up for ever after.
    debt = min(max(debt, -_REACH * horizon), 4 * _REACH * horizon)
    integral = pace.integral + min(max(debt / horizon, -2.0), 2.0) * requests / (INTEGRAL_TIME * horizon)
    return Pace(spend, debt, min(max(integral, -_REACH), _REACH), horizon)


def cost_lambda(pace: Pace, manifest: Manifest) -> float:
    declared = manifest.objective.lambda_
    if (target := manifest.budget.target_usd_per_1k_requests) is None:
        return declared
    # The search starts where one request at the target costs a tenth of its quality, whatever the unit.
    start = 0.1 * manifest.objective.cost_unit_usd / (target / 1000)
    return start * math.exp(min(max(pace.integral + pace.debt / max(pace.horizon, MIN_HORIZON), -_REACH), _REACH))
