"""The filter: the declared constraints, then outages and flaws, then probes, then the ledger's limits."""

import math
from collections.abc import Sequence

import numpy as np

from signalbox.core.budget.ledger import LIMITS, Demand
from signalbox.core.decision import choice
from signalbox.core.decision.feasibility import CEILINGS, Exclusions, Size
from signalbox.core.decision.policy import Batch, Policy, Screening
from signalbox.core.learning.forecast import Forecast, Sizes
from signalbox.core.learning.predictors import from_logs
from signalbox_schemas.records import Constraints
from signalbox_state.arrays import Flags, Floats

FASTEST_S = 0.02
"""No model answers sooner, so a tighter ceiling is not worth a probe."""

Waits = dict[str, float]
"""For each model that is excluded only for a while, when it may be tried again."""


def screen(policy: Policy, batch: Batch, asked: list[Constraints], sizes: Sizes, forecast: Forecast) -> Screening:
    rules, ratios, count = policy.rules, policy.forecaster.standing.shared.token_ratio, len(asked)
    counted = [Size(math.ceil(each.tokens), math.ceil(each.tokens_high), ratios) for each in batch.readings]
    screened = Screening(
        asked=asked,
        sizes=counted,
        constrained=rules.constrained(asked, counted),
        excluded=[{} for _ in asked],
        probed=[()] * count,
        retry_after_s=[None] * count,
        demands=[],
        rooms=[],
    )
    for row in screened.constrained:
        highs = forecast.cost[2, row].tolist(), forecast.latency[2, row].tolist()
        screened.excluded[row] = rules.exclusions(asked[row], counted[row], batch.times[row], *highs)
    for row, objection in policy.encoder.objections(batch.requests):
        for model in policy.manifest.names:
            screened.excluded[row].setdefault(model, []).append(objection)

    waits: dict[int, Waits] = {}
    for row in range(count) if policy.outages.has_any else ():
        waits[row] = _exclude_outages(policy, batch, row, asked[row].tenant, screened.excluded[row])
    for excluded in screened.excluded if (barred := policy.forecaster.standing.barred) else ():
        if len(excluded.keys() | barred) < len(policy.manifest.names):  # A flawed answer is better than none.
            excluded.update((model, ["flawed"]) for model in barred if model not in excluded)
    if forecast.recovery is not None:
        _admit_probes(policy, batch, screened, sizes, forecast)
    if policy.ledger is not None:
        _exclude_over_limits(policy, batch, screened, forecast, waits)
    for row, own in waits.items():
        if own and len(screened.excluded[row]) == len(policy.manifest.names):
            screened.retry_after_s[row] = _retry_after(screened.excluded[row], own, batch.times[row])
    return screened


def _probe_draw(policy: Policy, batch: Batch, row: int) -> float:
    return choice.draw(policy.manifest.seed + 1, batch.requests[row].id)


def _exclude_outages(policy: Policy, batch: Batch, row: int, tenant: str | None, excluded: Exclusions) -> Waits:
    """A request with nowhere else to go is always let through to a model on probation."""
    waits = policy.outages.waits(tenant, batch.times[row])
    for model in waits:
        excluded.setdefault(model, []).append("outage")
    held = [m for m in policy.outages.held_back(batch.times[row], _probe_draw(policy, batch, row)) if m not in excluded]
    if len(excluded) + len(held) < len(policy.manifest.names):
        excluded.update((model, ["probation"]) for model in held)
    return waits


def _admit_probes(policy: Policy, batch: Batch, screened: Screening, sizes: Sizes, forecast: Forecast) -> None:
    """Let a model past a ceiling where there is reason to think that it meets it now. The pulse says when there is."""
    places, over = policy.manifest.places, {}
    for row in screened.constrained:
        if models := [model for model, reasons in screened.excluded[row].items() if set(reasons) <= set(CEILINGS)]:
            over[row] = models
    if not over or forecast.recovery is None:
        return
    hopes = forecast.recovery.hopes(np.array(batch.times))
    ceilings = np.array([[own.max_cost_usd, own.max_latency_s] for own in screened.asked], float)[..., None]

    def meets(bounds: Floats) -> Flags:
        amounts = from_logs(bounds)
        cost = policy.forecaster.cost(sizes, np.minimum(amounts[:, 0], 1e30))
        fits: Flags = np.isfinite(amounts) & (np.stack([cost, np.maximum(amounts[:, 1], FASTEST_S)], 1) <= ceilings)
        return fits

    as_probe, as_last_resort = meets(hopes.probe), meets(hopes.last_resort)
    hoped_s = from_logs(hopes.probe)[:, 1]
    for row, models in over.items():
        excluded, draw = screened.excluded[row], _probe_draw(policy, batch, row)
        allowed = as_probe[row] & (draw < hopes.share[row])
        if len(excluded) == len(places):
            allowed |= as_last_resort[row] & (draw < hopes.last_resort_share[row])
        probed = [m for m in models if all(allowed[CEILINGS.index(reason), places[m]] for reason in excluded[m])]
        screened.probed[row] = tuple(sorted(probed))
        for model in probed:
            # It is scored by what is hoped of it, or it would never be chosen. Its upper bound stays as it is.
            if "max_latency_s" in excluded.pop(model):
                hoped = forecast.latency[:2, row, places[model]]
                np.minimum(hoped, hoped_s[row, places[model]], out=hoped)


def _exclude_over_limits(
    policy: Policy, batch: Batch, screened: Screening, forecast: Forecast, waits: dict[int, Waits]
) -> None:
    """Each request is held to the ledger as it stands. The shard asks again when that request's turn has come."""
    assert policy.ledger is not None
    # Providers count all of `max_tokens`.
    limits = np.array([own.max_tokens for own in screened.asked], float)[:, None]
    answer = np.where(np.isnan(limits), forecast.output_tokens[0], limits)
    counted = np.array([size.tokens for size in screened.sizes])[:, None] * policy.forecaster.standing.token_ratio
    usd, tokens = np.maximum(forecast.cost[0], forecast.cost[2]), np.ceil(np.minimum(counted + answer, 2**53))
    screened.demands = list(map(Demand, usd.tolist(), tokens.astype(int).tolist()))
    for row, demand in enumerate(screened.demands):
        room = policy.ledger.room_for(demand, screened.asked[row].tenant, max(batch.times[row], batch.clock))
        screened.rooms.append(room)
        for model, reason, until in room.bars:
            screened.excluded[row].setdefault(model, []).append(reason)
            own = waits.setdefault(row, {})
            own[model] = max(until, own.get(model, 0.0))


def _retry_after(excluded: Exclusions, waits: Waits, now: float) -> float | None:
    passing: Sequence[float] = [until for model, until in waits.items() if set(excluded[model]) <= LIMITS | {"outage"}]
    soonest = min(passing, default=math.inf)
    return None if soonest == math.inf else soonest - now
