"""The decision: features, predict, filter, score, choose, certify."""

import math
from collections.abc import Sequence

import numpy as np

from signalbox.routing import boundary, cap, choice, content, feasibility, outages, utility
from signalbox.routing.certificates import certify
from signalbox.routing.outlook import Forecast
from signalbox.routing.policy import Choice, Policy, Screening
from signalbox_schemas.events import Request
from signalbox_schemas.records import Certificate
from signalbox_state.arrays import Flags, Floats, Rows
from signalbox_state.sums import design


def decide(
    policy: Policy,
    requests: Sequence[Request],
    times: Sequence[float],
    offsets: Sequence[int | None],
    since_stride: int,
    cap_room_usd: float | None,
) -> tuple[list[Certificate], Rows]:
    """A certificate for each request, and what must be kept of it to learn from its outcome."""
    outlook = policy.outlook

    texts, tokens, implied = zip(*map(content.read, requests), strict=True)
    features = policy.encoder.encode(requests, texts)

    x = design(features)
    forecast = outlook.forecast(x, np.array(tokens))
    distance, coherence = policy.landscape(x[:, 1:])

    screening = _filter(policy, requests, times, tokens, implied, forecast)

    weights = utility.weights_for(policy.manifest.objective, outlook.cost_lambda, [r.lambda_ for r in requests])
    terms = utility.components(
        weights, forecast.quality, outlook.failure_rate, forecast.cost[0], forecast.latency[0],
        distance, coherence, outlook.signals,
    )  # fmt: skip
    utilities = terms.sum(0)

    chosen = _choose(policy, requests, times, screening, forecast, utilities, since_stride, cap_room_usd)

    return certify(
        policy, requests, offsets, features, tokens, forecast, distance, coherence, screening, weights, terms, utilities, chosen
    )  # fmt: skip


def _filter(
    policy: Policy,
    requests: Sequence[Request],
    times: Sequence[float],
    tokens: Sequence[float],
    implied: Sequence[tuple[str, ...]],
    forecast: Forecast,
) -> Screening:
    manifest, n = policy.manifest, len(requests)
    asked = list(map(feasibility.constraints_of, requests, implied))
    whole_tokens = list(map(math.ceil, tokens))
    cost_high, latency_high = forecast.cost[2].tolist(), forecast.latency[2].tolist()
    excluded = list(map(policy.rules.exclusions, asked, whole_tokens, times, cost_high, latency_high))
    for row, objection in policy.encoder.objections(requests):
        for model in manifest.names:
            excluded[row].setdefault(model, []).append(objection)
    screening = Screening(asked, whole_tokens, cost_high, latency_high, excluded, [None] * n, [None] * n)
    if policy.outages:
        screening.retry_after_s = [
            outages.exclude(against, policy.outages, len(manifest.names), now, choice.draw(manifest.seed + 1, request.id))
            for request, now, against in zip(requests, times, excluded, strict=True)
        ]
    return screening


def _choose(
    policy: Policy,
    requests: Sequence[Request],
    times: Sequence[float],
    screening: Screening,
    forecast: Forecast,
    utilities: Floats,
    since_stride: int,
    cap_room_usd: float | None,
) -> Choice:
    manifest = policy.manifest
    doubt, fade = policy.outlook.doubt(forecast, np.arange(since_stride, since_stride + len(requests)))
    floor = fade * (manifest.exploration.floor if manifest.exploration.enabled else 0.0)
    variance = policy.outlook.outcome_variance(forecast)
    draws = [choice.draw(manifest.seed, request.id) for request in requests]
    previous = [request.previous_model for request in requests]

    def among(feasible: Flags) -> Choice:
        closeness = boundary.closeness(utilities, variance, feasible)
        flagged = closeness.risk > policy.boundary_threshold
        probability, rules = choice.probabilities(manifest, utilities, doubt, feasible, floor, flagged, previous)
        chosen = choice.drawn(probability, draws)
        return Choice(doubt, probability, floor, draws, chosen, feasible.any(1), rules, closeness, flagged)

    feasible = feasibility.mask(screening.excluded, manifest.places)
    if cap_room_usd is None:
        return among(feasible)
    return cap.within(manifest, cap_room_usd, times, screening, forecast, feasible, among)
