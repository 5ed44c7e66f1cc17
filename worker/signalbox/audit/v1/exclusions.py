"""Which models version 1 excluded for a request, and the shadow prices that it reported."""

import math

from signalbox.audit.v1.manifest import Manifest
from signalbox_schemas.records import Certificate

MAX_REASONS = 4
LIVE_REASONS = ("outage", "probation", "budget_cap", "features:")
"""These rest on state, which a certificate reports and cannot prove."""

Excesses = dict[str, dict[str, float]]
"""For each constraint or ceiling, by how much each model that breaks it does so."""


def is_screened(c: Certificate, manifest: Manifest) -> bool:
    """Whether its exclusions and shadow prices follow from its constraints."""
    rivals = c.candidates
    against_all, loads = _loads(c, manifest)
    ceilings = _ceilings(c)
    for place, model in enumerate(rivals.models):
        logged = rivals.excluded.get(model, [])
        expected = (against_all + _declared_reasons(c, manifest, model, loads))[:MAX_REASONS]
        if c.input_tokens > (manifest.models[model].context_tokens or math.inf):
            expected.append("context_window")
        expected += [name for name, over in ceilings.items() if model in over]
        if c.constraints.deadline_ts is not None and c.ts > c.constraints.deadline_ts:
            expected.append("deadline")
        if expected != [reason for reason in logged if not reason.startswith(LIVE_REASONS)]:
            return False
        if c.cap_room_usd is not None:
            is_over_cap = max(rivals.cost_usd[place], rivals.cost_high_usd[place]) > c.cap_room_usd
            if is_over_cap != ("budget_cap" in logged):
                return False
    return all(rivals.excluded.values()) and c.shadow_prices == _shadow_prices(c, loads | ceilings)


def _loads(c: Certificate, manifest: Manifest) -> tuple[list[str], Excesses]:
    """The reasons that count against every model, and the excesses of A x_B over each model's own b."""
    attributes = c.constraints.attributes or {}
    known = {name for constraint in manifest.constraints.values() for name in constraint.weights}
    against_all = [f"unknown_attribute:{name}" for name in sorted(attributes.keys() - known)]
    excesses: Excesses = {}
    for name, constraint in sorted(manifest.constraints.items()):
        values = constraint.defaults | attributes
        missing = sorted(constraint.weights.keys() - values.keys())
        against_all += [f"missing_attribute:{attribute}" for attribute in missing]
        load = math.fsum(weight * values.get(attribute, 0.0) for attribute, weight in constraint.weights.items())
        over = {model: load - own.limits.get(name, constraint.limit) for model, own in manifest.models.items()}
        excesses[name] = {} if missing else {model: by for model, by in over.items() if by > 1e-12 * abs(load)}
    return against_all, excesses


def _ceilings(c: Certificate) -> Excesses:
    asked, rivals = c.constraints, c.candidates
    return {
        name: {model: high - ceiling for model, high in zip(rivals.models, highs, strict=True) if high > ceiling}
        for name, ceiling, highs in [
            ("max_cost_usd", asked.max_cost_usd, rivals.cost_high_usd),
            ("max_latency_s", asked.max_latency_s, rivals.latency_high_s),
        ]
        if ceiling is not None
    }


def _declared_reasons(c: Certificate, manifest: Manifest, model: str, loads: Excesses) -> list[str]:
    asked, own = c.constraints, manifest.models[model]
    reasons = [f"constraint:{name}" for name, over in loads.items() if model in over]
    reasons += [f"capability:{needed}" for needed in asked.requires or () if needed not in own.capabilities]
    if asked.region is not None and asked.region not in own.regions:
        reasons.append(f"region:{asked.region}")
    if asked.allowed_models is not None and model not in asked.allowed_models:
        reasons.append("not_allowed")
    return reasons


def _shadow_prices(c: Certificate, excesses: Excesses) -> dict[str, float]:
    excluded, utilities = c.candidates.excluded, dict(zip(c.candidates.models, c.candidates.utility, strict=True))
    best = max((utility for model, utility in utilities.items() if model not in excluded), default=0.0)
    prices = {}
    for name, over in excesses.items():
        better = [
            (excess, best - utilities[model])
            for model, excess in over.items()
            if len(excluded[model]) == 1 and utilities[model] > best
        ]
        excess, loss = min(better, default=(1.0, -0.0))
        prices[name] = min(-loss / excess, 1e300)
    return prices
