"""Which models a checked request may still be put to.

A further call must keep to the request's constraints and, with all its earlier calls, to its ceilings and deadline.
It must also pass the caps, the rates and the outages as they are now.
"""

import math
from collections.abc import Sequence

from signalbox.core.budget.ledger import Demand
from signalbox.core.decision.openings import limit_broken
from signalbox.core.decision.policy import Policy
from signalbox_schemas.records import CascadeStep
from signalbox_state.cascades import Cascade, Offer
from signalbox_state.window import Decided


def exclusions(
    policy: Policy, cascade: Cascade, offers: Sequence[Offer], request: Decided, so_far: CascadeStep
) -> dict[str, str]:
    """The reason against each of the offers that may not be taken."""
    if so_far.calls >= cascade.max_calls:
        return {offer.model: "max_calls" for offer in offers}
    barred = _barred(policy, offers, request, so_far.ts)

    def reason_against(*calls: Offer) -> str | None:
        cost_usd = so_far.spent_usd + sum(call.cost_high_usd for call in calls)
        latency_s = so_far.elapsed_s + sum(call.latency_high_s for call in calls)
        return limit_broken(cascade.limits, request.ts, cost_usd, latency_s) or barred.get(calls[0].model)

    # While the baseline can be asked, no other call may use up the room that it needs.
    baseline = [offer for offer in offers if offer.model == cascade.baseline and not reason_against(offer)]
    reasons = {offer.model: reason_against(offer, *[own for own in baseline if own != offer]) for offer in offers}
    return {model: reason for model, reason in reasons.items() if reason is not None}


def _barred(policy: Policy, offers: Sequence[Offer], request: Decided, now: float) -> dict[str, str]:
    barred = dict.fromkeys(policy.forecaster.standing.barred, "flawed")
    barred |= dict.fromkeys(policy.outages.waits(request.tenant, now), "outage")
    if policy.ledger is not None:
        most_usd, names = {own.model: max(own.cost_usd, own.cost_high_usd) for own in offers}, policy.manifest.names
        tokens = math.ceil(request.input_tokens + request.output_tokens)
        demand = Demand(usd=[most_usd.get(model, 0.0) for model in names], tokens=[tokens] * len(names))
        barred |= {model: reason for model, reason, _ in policy.ledger.room_for(demand, request.tenant, now).bars}
    return barred
