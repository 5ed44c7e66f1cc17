"""The decision: predict, filter, score, choose, certify. It is a pure function of the policy and the requests."""

from signalbox.core.decision import boundary, choice, feasibility, screening, second_chances, steering, utility
from signalbox.core.decision.certificates import Certified, certify
from signalbox.core.decision.constants import CONSTANTS
from signalbox.core.decision.policy import Batch, Choice, Policy, Scores, Screening
from signalbox.core.decision.sizes import ceilings_of, sizes_of
from signalbox.core.learning.forecast import Forecast
from signalbox_state.arrays import Flags, Floats, cells
from signalbox_state.sums import design


def decide(policy: Policy, batch: Batch) -> Certified:
    x = design(batch.features)
    asked = list(map(policy.rules.asked, batch.requests, batch.readings))
    sizes = sizes_of(policy.manifest, batch.readings, asked)
    forecast = policy.forecaster.forecast(x, sizes, ceilings_of(policy.manifest, asked))
    screened = screening.screen(policy, batch, asked, sizes, forecast)
    feasible = feasibility.mask(screened.excluded, policy.manifest.places)
    scores = _score(policy, screened, x, forecast, feasible)
    chosen = _choose(policy, batch, screened, forecast, scores, feasible)
    if policy.pricing is not None:
        steering.steer(policy, batch, asked, x, sizes, forecast, chosen)
    return certify(policy, batch, sizes, forecast, screened, scores, chosen)


def _score(policy: Policy, screened: Screening, x: Floats, forecast: Forecast, feasible: Flags) -> Scores:
    manifest, standing = policy.manifest, policy.forecaster.standing
    cost, latency = forecast.cost[0], forecast.latency[0]
    distance, coherence = policy.landscape(x[:, 1:])
    weighed = feasible if policy.ledger is None else utility.weighed(screened.excluded, manifest.places)
    lambdas = [own.lambda_ for own in screened.asked]
    weights = utility.weights_for(manifest.objective, lambdas, cost, latency, weighed, policy.paced_per_usd)
    terms = utility.components(
        weights, forecast.quality, standing.failure_rate, cost, latency, distance, coherence, standing.signals
    )
    return Scores(distance=distance, coherence=coherence, weights=weights, terms=terms, utility=terms.sum(0))


def _choose(
    policy: Policy, batch: Batch, screened: Screening, forecast: Forecast, scores: Scores, feasible: Flags
) -> Choice:
    manifest = policy.manifest
    doubt, fade = policy.doubt(forecast.quality_variance, batch.since_stride)
    floor = fade * (manifest.exploration.floor if manifest.exploration.enabled else 0.0)
    value, added = scores.utility, {}
    if manifest.max_calls > 1 and (rows := second_chances.checked_rows(policy, batch, screened.asked, feasible)):
        worth = second_chances.worth(policy, batch, screened.asked, forecast, scores, feasible, rows)
        value, added = value.copy(), dict(zip(rows, worth.tolist(), strict=True))
        value[rows] += worth
    closeness = boundary.closeness(value, policy.forecaster.outcome_variance(forecast), feasible)
    is_boundary = closeness.risk > policy.boundary_threshold
    previous = [own.previous_model for own in screened.asked]
    probability, rules = choice.probabilities(manifest, CONSTANTS, value, doubt, feasible, floor, is_boundary, previous)
    draws = [choice.draw(manifest.seed, request.id) for request in batch.requests]
    chosen = choice.drawn(probability, draws)
    return Choice(
        feasible=feasible,
        doubt=doubt,
        probability=probability,
        floor=floor,
        draws=draws,
        chosen=chosen,
        served=feasible.take(cells(feasible, chosen)),
        rules=rules,
        closeness=closeness,
        is_boundary=is_boundary,
        checked=list(added),
        second_chances=added,
    )
