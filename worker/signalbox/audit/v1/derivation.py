"""Deriving a version 1 decision again from its certificate, by that release's rules and constants."""

import math
from collections.abc import Iterator, Sequence
from itertools import accumulate

from xxhash import xxh3_64_intdigest

from signalbox.audit.v1.exclusions import is_screened
from signalbox.audit.v1.manifest import Manifest
from signalbox.audit.v1.records import Candidates
from signalbox_schemas.records import Certificate

OPTIMISM = 0.6
TEMPERATURE = 0.2
FLOOR_GAP = 0.05
U_LIMIT = math.atanh(1 - 1e-6)
COMPONENTS = ("quality", "failures", "cost", "latency", "distance", "coherence", "signals")
COLUMNS = [name for name in Candidates.__struct_fields__ if name != "excluded"]

Check = tuple[bool, str]
"""Whether something holds, and what to say if it does not."""


def fault_of(c: Certificate, manifest: Manifest | None) -> str | None:
    """Why the certificate does not hold, if it does not. Without its manifest, less can be checked."""
    try:
        return next((why for holds, why in _checks(c, manifest) if not holds), None)
    except (ArithmeticError, ValueError):
        return "its numbers are out of range"


def _checks(c: Certificate, manifest: Manifest | None) -> Iterator[Check]:
    yield from _own_checks(c)
    if manifest is None:
        return
    yield c.candidates.models == manifest.names, "its candidates are not the manifest's models"
    draw = (xxh3_64_intdigest(c.request_id.encode(), manifest.seed) >> 11) / 2**53
    yield c.draw == draw, "the draw is not that of its id and the seed"
    yield is_screened(c, manifest), "its exclusions or shadow prices do not follow from its constraints"
    yield _is_weighted(c, manifest), "its weights are not the manifest's"
    rule, probability = _choice(c, manifest)
    follows = rule == c.rule and all(map(_agrees, probability, c.candidates.probability))
    yield follows and c.floor <= manifest.exploration.floor, "its probabilities do not follow from its utilities"


def _own_checks(c: Certificate) -> Iterator[Check]:
    rivals, w, models = c.candidates, c.weights, set(c.candidates.models)
    lengths = {len(getattr(rivals, name)) for name in COLUMNS}
    knows_them = rivals.excluded.keys() <= models and (c.model is None or c.model in models)
    yield bool(models) and lengths == {len(models)} and knows_them, "its candidates are malformed"

    inputs = rivals.quality, rivals.failure_rate, rivals.cost_usd, rivals.latency_s
    terms = [
        (q, -q * failures, -w.per_usd * usd, -w.per_s * seconds, -w.distance * d, w.coherence * k, w.signals * s)
        for q, failures, usd, seconds, d, k, s in zip(
            *inputs, rivals.distance, rivals.coherence, rivals.signals, strict=True
        )
    ]
    components = [c.components.get(name, math.nan) for name in COMPONENTS]
    adds_up = len(c.components) == len(COMPONENTS) and _agrees(sum(components), c.utility)
    yield adds_up, "its components do not sum to its utility"
    yield all(map(_agrees, map(sum, terms), rivals.utility)), "a candidate's utility does not follow from its terms"
    yield c.model not in rivals.excluded, "the chosen model is not feasible"
    yield c.model is not None or rivals.excluded.keys() == models, "it was refused, though a model was feasible"
    yield (c.refusal is None) != (c.model is None) and not c.repeat, "it is both a choice and a refusal, or neither"

    own_terms: Sequence[float] = [0.0] * len(COMPONENTS)
    propensity = 1.0
    if c.model is not None:
        chosen = rivals.models.index(c.model)
        own_terms, propensity = terms[chosen], rivals.probability[chosen]
        yield _drawn(rivals.probability, c.draw) == chosen, "the choice does not follow from the draw"
    yield all(map(_agrees, own_terms, components)), "its components are not those of the chosen model"
    yield _agrees(propensity, c.propensity), "the propensity is not the chosen model's probability"

    rsi, e_out = math.tanh(min(max(c.utility, -U_LIMIT), U_LIMIT)), sum([term for term in components if term > 0])
    is_balanced = _agrees(e_out, c.e_out) and _agrees(c.e_out - c.utility, c.e_in)
    yield is_balanced and _agrees(rsi, c.rsi) and _band(c.rsi) == c.band, "its RSI does not follow from its utility"
    edge = c.boundary
    yield edge.is_boundary == (edge.risk > edge.threshold), "its boundary flag does not follow from its risk"


def _is_weighted(c: Certificate, manifest: Manifest) -> bool:
    objective, own, w = manifest.objective, c.constraints.lambda_, c.weights
    trade_off = objective.lambda_ if own is None else own
    is_paced = own is None and manifest.budget.target_usd_per_1k_requests is not None
    betas = objective.beta_distance, objective.beta_coherence, objective.beta_signals
    return (
        (is_paced or w.per_usd == trade_off / objective.cost_unit_usd)
        and w.per_s == trade_off / objective.latency_unit_s
        and (w.distance, w.coherence, w.signals) == betas
    )


def _choice(c: Certificate, manifest: Manifest) -> tuple[str, list[float]]:
    """The first rule that applies, and the probability that it gives each model."""
    rivals = c.candidates
    feasible = {m: u for m, u in zip(rivals.models, rivals.utility, strict=True) if m not in rivals.excluded}

    def certainly(chosen: str | None) -> list[float]:
        return [float(model == chosen) for model in rivals.models]

    if not feasible:
        return "refuse", certainly(None)
    best = max(feasible, key=feasible.__getitem__)
    if (previous := c.constraints.previous_model) is not None and previous in feasible:
        if feasible[best] - feasible[previous] <= manifest.conversation.switch_margin:
            return "stay", certainly(previous)
        return "argmax", certainly(best)
    if c.boundary.is_boundary and manifest.boundary.defer_to in feasible:
        return "defer", certainly(manifest.boundary.defer_to)
    if manifest.exploration.enabled:
        return "explore", _exploring(c, feasible)
    return "argmax", certainly(best)


def _exploring(c: Certificate, feasible: dict[str, float]) -> list[float]:
    doubts = dict(zip(c.candidates.models, c.candidates.doubt, strict=True))
    values = {model: utility + OPTIMISM * doubts[model] for model, utility in feasible.items()}
    leader = max(values, key=values.__getitem__)
    weights, spreads = dict.fromkeys(doubts, 0.0), dict.fromkeys(doubts, 0.0)
    for model, value in values.items():
        gap = min(values[leader] - value, 1e6)
        z = min(gap / (TEMPERATURE * math.hypot(doubts[model], doubts[leader]) + 1e-12), 10.0)
        weights[model], spreads[model] = math.exp(-z - z * z), 1 / (1 + gap / FLOOR_GAP)
    per_weight, per_spread = (1 - c.floor) / sum(weights.values()), c.floor / sum(spreads.values())
    return [weights[model] * per_weight + spreads[model] * per_spread for model in doubts]


def _drawn(probability: list[float], draw: float) -> int:
    running = list(accumulate(probability))
    return next((place for place, total in enumerate(running) if total > running[-1] * draw), 0)


def _band(rsi: float) -> str:
    if rsi >= 0.6:
        return "A++" if rsi >= 0.9 else "A+"
    if rsi > -0.6:
        return "A0"
    return "A-" if rsi > -0.9 else "A--"


def _agrees(a: float, b: float) -> bool:
    """NaN agrees with nothing."""
    return abs(a - b) <= 1e-9 * (1 + abs(b))
