"""Deriving decisions again from their certificates alone, with the functions that made them."""

import math
from collections.abc import Iterator, Sequence
from itertools import chain
from operator import attrgetter
from typing import Any

import numpy as np
from msgspec.structs import astuple

from signalbox.audit.allowances import Allowances
from signalbox.core.budget.ledger import CAP, LIMITS, TENANT_CAP
from signalbox.core.decision import choice, feasibility, utility
from signalbox.core.decision.feasibility import CEILINGS, Rules, Size
from signalbox.core.learning import lenses
from signalbox_schemas.manifest import Manifest
from signalbox_schemas.records import Certificate
from signalbox_state.arrays import Flags, Floats

TERMS = ("quality", "failure_rate", "cost_usd", "latency_s", "distance", "coherence", "signals")
_COLUMNS = (*TERMS, "utility", "doubt", "probability")
_every_column = attrgetter(*_COLUMNS, "models", "cost_high_usd", "latency_high_s", "token_ratio")
_LIVE_REASONS = ("outage", "probation", "flawed", "features:", *LIMITS)
"""These rest on state, which a certificate reports and cannot prove."""

Fault = tuple[int, str]


def columns_of(certificates: Sequence[Certificate], names: Sequence[str] = _COLUMNS) -> Floats:
    """(names, certificates, models)"""
    rows = chain.from_iterable(map(attrgetter(*names), [certificate.candidates for certificate in certificates]))
    return np.fromiter(chain.from_iterable(rows), float).reshape(len(certificates), len(names), -1).transpose(1, 0, 2)


def first_fault(certificates: Sequence[Certificate], manifest: Manifest | None, rules: Rules | None) -> Fault | None:
    """The place of the first that does not hold, and why. They share their models, and `manifest` if it is known."""
    models = certificates[0].candidates.models
    places = {model: place for place, model in enumerate(models)}
    for place, certificate in enumerate(certificates):
        if not _is_well_formed(certificate, places):
            earlier = first_fault(certificates[:place], manifest, rules) if place else None
            return earlier or (place, "its candidates are malformed")
    with np.errstate(all="ignore"):
        faults = [(int(bad.argmax()), why) for bad, why in _checks(certificates, places, manifest, rules) if bad.any()]
    return min(faults, key=lambda fault: fault[0], default=None)


def _is_well_formed(c: Certificate, places: dict[str, int]) -> bool:
    lengths = set(map(len, _every_column(c.candidates)))
    knows_them = c.candidates.excluded.keys() <= places.keys() and (c.model is None or c.model in places)
    if c.second_chances is not None:
        lengths.add(len(c.second_chances))
    return bool(places) and lengths == {len(places)} and knows_them


def _checks(
    certificates: Sequence[Certificate], places: dict[str, int], manifest: Manifest | None, rules: Rules | None
) -> Iterator[tuple[Any, str]]:
    *inputs, utilities, doubt, probability = columns_of(certificates)
    own_utility, propensity, draws, floor, rsi, e_out, e_in = np.array(
        [(c.utility, c.propensity, c.draw, c.floor, c.rsi, c.e_out, c.e_in) for c in certificates]
    ).T
    components = np.array([_components(c.components) for c in certificates]).T
    chosen = np.array([places.get(c.model, -1) for c in certificates])  # type: ignore[arg-type]
    feasible, served = feasibility.mask([c.candidates.excluded for c in certificates], places), chosen >= 0
    own = ..., np.arange(len(certificates)), chosen
    weights = np.array([astuple(c.weights) for c in certificates]).T
    terms = utility.components(weights, *inputs)

    yield _differs(components.sum(0), own_utility), "its components do not sum to its utility"
    yield _differs(terms.sum(0), utilities).any(1), "a candidate's utility does not follow from its terms"
    yield served & ~feasible[own], "the chosen model is not feasible"
    yield ~served & feasible.any(1), "it was refused, though a model was feasible"
    yield (
        np.array([(c.refusal is None) == (c.model is None) or c.repeat for c in certificates]),
        "it is both a choice and a refusal, or neither",
    )
    yield served & (choice.drawn(probability, draws) != chosen), "the choice does not follow from the draw"
    yield _differs(terms[own] * served, components).any(0), "its components are not those of the chosen model"
    yield (
        _differs(np.where(served, probability[own], 1.0), propensity),
        "the propensity is not the chosen model's probability",
    )
    yield (
        _differs(np.tanh(own_utility.clip(-lenses.U_LIMIT, lenses.U_LIMIT)), rsi)
        | _differs(np.maximum(components, 0).sum(0), e_out)
        | _differs(e_out - own_utility, e_in)
        | np.array([lenses.band(c.rsi) != c.band for c in certificates]),
        "its RSI does not follow from its utility",
    )
    flagged = np.array([c.boundary.is_boundary for c in certificates])
    yield (
        flagged != [c.boundary.risk > c.boundary.threshold for c in certificates],
        "its boundary flag does not follow from its risk",
    )
    if manifest is None or rules is None:
        return
    if tuple(places) != manifest.names:
        yield np.ones(1, bool), "its candidates are not the manifest's models"
        return
    yield (
        draws != [choice.draw(manifest.seed, c.request_id) for c in certificates],
        "the draw is not that of its id and the seed",
    )
    yield (
        np.array([not is_screened(c, rules) for c in certificates]),
        "its exclusions or shadow prices do not follow from its constraints",
    )
    yield ~_is_weighted(certificates, manifest, weights, *inputs[2:4]), "its weights are not the manifest's"
    yield np.array([not _has_its_calls(c, manifest) for c in certificates]), "its `max_calls` is not the manifest's"
    previous = [c.constraints.previous_model for c in certificates]
    if manifest.max_calls > 1:
        utilities = np.array([c.first_utilities for c in certificates])
    expected, rule = choice.probabilities(
        manifest, rules.constants, utilities, doubt, feasible, floor, flagged, previous
    )
    yield from Allowances(certificates, manifest, feasible).checks(rules.constants, inputs[2], expected, rule)
    yield (
        _differs(expected, probability).any(1)
        | (floor > manifest.exploration.floor)
        | (np.array(rule) != [c.rule for c in certificates]),
        "its probabilities do not follow from its utilities",
    )


def _has_its_calls(c: Certificate, manifest: Manifest) -> bool:
    """Under a baseline, a request is checked just if it opens a cascade. Any other that is has second chances."""
    if (c.second_chances is not None) != (c.is_checked and c.baseline is None) or min(c.second_chances or [0]) < 0:
        return False
    if c.baseline is not None and c.is_checked != (c.rule == "cascade"):
        return False
    return c.max_calls == 1 or (c.max_calls == manifest.max_calls and not c.constraints.is_bound)


def _components(components: dict[str, float]) -> tuple[float, ...]:
    is_whole = len(components) == len(utility.COMPONENTS)
    return tuple([components.get(name, math.nan) if is_whole else math.nan for name in utility.COMPONENTS])


def size_of(c: Certificate) -> Size:
    """Version 1 logged neither an upper bound nor the ratios."""
    high = c.input_tokens if c.input_tokens_high is None else c.input_tokens_high
    return Size(c.input_tokens, high, c.candidates.token_ratio)


def is_screened(c: Certificate, rules: Rules) -> bool:
    rivals, size, rooms = c.candidates, size_of(c), {CAP: c.cap_room_usd, TENANT_CAP: c.tenant_room_usd}
    is_plain = not (rivals.excluded or c.shadow_prices or c.probed) and c.cap_room_usd is c.tenant_room_usd is None
    if is_plain and not rules.constrained([c.constraints], [size]):
        return True
    needed = list(map(max, rivals.cost_usd, rivals.cost_high_usd))
    for reason, room in rooms.items():
        over = {m for m, usd in zip(rivals.models, needed, strict=True) if room is not None and usd > max(room, 0.0)}
        if over != {model for model, reasons in rivals.excluded.items() if reason in reasons}:
            return False
    declared = rules.exclusions(c.constraints, size, c.ts, rivals.cost_high_usd, rivals.latency_high_s)
    if not all(set(declared.pop(model, ["no ceiling"])) <= set(CEILINGS) for model in c.probed):
        return False
    if declared != rivals.excluded:
        logged = {model: [r for r in why if not r.startswith(_LIVE_REASONS)] for model, why in rivals.excluded.items()}
        if declared != {model: why for model, why in logged.items() if why} or not all(rivals.excluded.values()):
            return False
    return c.shadow_prices == rules.shadow_prices(c.constraints, rivals)


def _is_weighted(
    certificates: Sequence[Certificate], manifest: Manifest, weights: Floats, cost: Floats, latency: Floats
) -> Flags:
    lambdas = [c.constraints.lambda_ for c in certificates]
    weighed = utility.weighed([c.candidates.excluded for c in certificates], manifest.places)
    wrong = _differs(utility.weights_for(manifest.objective, lambdas, cost, latency, weighed), weights)
    if manifest.budget.target_usd_per_1k_requests is not None:  # The paced weight on cost rests on state.
        wrong[0] &= [own is not None for own in lambdas]
    return np.asarray(~wrong.any(0))


def _differs(a: Floats, b: Floats) -> Flags:
    """NaN differs from everything."""
    agrees: Flags = np.abs(a - b) <= 1e-9 * (1 + np.abs(b))
    return ~agrees
