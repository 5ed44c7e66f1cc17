"""The decision: features, predict, filter, score, choose, certify."""

import math

import numpy as np

from signalbox.core.budget import cap
from signalbox.core.decision import boundary, choice, feasibility, utility
from signalbox.core.decision.certificates import Certified, certify
from signalbox.core.decision.policy import Batch, Choice, Policy, Scores, Screening
from signalbox.core.learning import outages
from signalbox.core.learning.forecast import Forecast
from signalbox_state.arrays import Flags, Floats
from signalbox_state.sums import design


def decide(policy: Policy, batch: Batch) -> Certified:
    features = policy.encoder.encode(batch.requests, batch.readings)
    x = design(features)
    forecast = policy.outlook.forecast(x, batch.tokens)
    screening = _filter(policy, batch, forecast)
    scores = _score(policy, batch, x, forecast)
    chosen = _choose(policy, batch, forecast, screening, scores)
    return certify(policy, batch, features, forecast, screening, scores, chosen)


def _filter(policy: Policy, batch: Batch, forecast: Forecast) -> Screening:
    manifest, rules, n = policy.manifest, policy.rules, len(batch.requests)
    asked = list(map(feasibility.constraints_of, batch.requests, batch.implied))
    tokens = list(map(math.ceil, batch.tokens.tolist()))
    screening = Screening(asked, tokens, rules.constrained(asked, tokens), [{} for _ in asked], [None] * n, [None] * n)
    for row in screening.constrained:
        highs = forecast.cost[2, row].tolist(), forecast.latency[2, row].tolist()
        screening.excluded[row] = rules.exclusions(asked[row], tokens[row], batch.times[row], *highs)
    for row, objection in policy.encoder.objections(batch.requests):
        for model in manifest.names:
            screening.excluded[row].setdefault(model, []).append(objection)
    if policy.outages:
        screening.retry_after_s = [
            outages.exclude(
                excluded, policy.outages, len(manifest.names), now, choice.draw(manifest.seed + 1, request.id)
            )
            for request, now, excluded in zip(batch.requests, batch.times, screening.excluded, strict=True)
        ]
    return screening


def _score(policy: Policy, batch: Batch, x: Floats, forecast: Forecast) -> Scores:
    outlook = policy.outlook
    distance, coherence = policy.landscape(x[:, 1:])
    weights = utility.weights_for(policy.manifest.objective, outlook.cost_lambda, [r.lambda_ for r in batch.requests])
    terms = utility.components(
        weights,
        forecast.quality,
        outlook.failure_rate,
        forecast.cost[0],
        forecast.latency[0],
        distance,
        coherence,
        outlook.signals,
    )
    return Scores(distance, coherence, weights, terms, terms.sum(0))


def _choose(policy: Policy, batch: Batch, forecast: Forecast, screening: Screening, scores: Scores) -> Choice:
    manifest, requests = policy.manifest, batch.requests
    doubt, fade = policy.outlook.doubt(forecast, batch.since_stride)
    floor = fade * (manifest.exploration.floor if manifest.exploration.enabled else 0.0)
    variance = policy.outlook.outcome_variance(forecast)
    draws = [choice.draw(manifest.seed, request.id) for request in requests]
    previous = [request.previous_model for request in requests]

    def among(feasible: Flags) -> Choice:
        closeness = boundary.closeness(scores.utility, variance, feasible)
        flagged = closeness.risk > policy.boundary_threshold
        probability, rules = choice.probabilities(manifest, scores.utility, doubt, feasible, floor, flagged, previous)
        return Choice(
            doubt,
            probability,
            floor,
            draws,
            choice.drawn(probability, draws),
            np.asarray(feasible.any(1)),
            rules,
            closeness,
            flagged,
        )

    feasible = feasibility.mask(screening.excluded, manifest.places)
    if batch.cap_room_usd is None:
        return among(feasible)
    return cap.within(manifest, batch.cap_room_usd, batch.times, screening, forecast, feasible, among)
