"""The working of a batch, written out a request at a time.

It builds by columns, as this is much of a decision's cost.
"""

from itertools import repeat
from typing import Any, NamedTuple

import numpy as np

from signalbox.core.decision import candidates
from signalbox.core.decision.policy import Batch, Choice, Policy, Scores, Screening
from signalbox.core.learning import lenses
from signalbox.core.learning.calibration import Z_95
from signalbox.core.learning.forecast import Forecast
from signalbox_schemas.records import Boundary, Candidates, Certificate, Constraints, Estimate, TrustRegion, Weights
from signalbox_state.arrays import Features, Floats, Rows
from signalbox_state.window import PENDING

_MARGINS = np.array([0.0, -Z_95, Z_95])[:, None]


class Certified(NamedTuple):
    """Until they are chained, the certificates hold their candidates as bytes. `views` then take their place."""

    certificates: list[Certificate]
    views: list[Any]
    pending: Rows


def certify(
    policy: Policy,
    batch: Batch,
    features: Features,
    forecast: Forecast,
    screening: Screening,
    scores: Scores,
    choice: Choice,
) -> Certified:
    names, requests, closeness, served = policy.manifest.names, batch.requests, choice.closeness, choice.served
    own = ..., np.arange(len(requests)), choice.chosen
    terms, cost, propensity = scores.terms[own] * served, forecast.cost[own], choice.probability[own]
    quality = np.minimum(np.maximum(forecast.quality[own] + _MARGINS * np.sqrt(forecast.quality_variance[own]), 0), 1)
    utility, e_out = terms.sum(0), np.maximum(terms, 0).sum(0)
    rsi = np.tanh(np.minimum(np.maximum(utility, -lenses.U_LIMIT), lenses.U_LIMIT)).tolist()

    shared = names, tuple(policy.outlook.failure_rate.tolist()), tuple(policy.outlook.signals.tolist())
    columns = np.array(
        [
            forecast.quality, forecast.cost[0], forecast.cost[2], forecast.latency[0], forecast.latency[2],
            scores.distance, scores.coherence, scores.utility, choice.doubt, choice.probability,
        ]
    )  # fmt: skip
    certificates = list(
        map(
            Certificate,
            [request.id for request in requests],
            [names[model] for model in choice.chosen.tolist()],
            repeat(None),
            propensity.tolist(),
            utility.tolist(),
            [
                {"quality": q, "failures": f, "cost": c, "latency": t, "distance": d, "coherence": k, "signals": s}
                for q, f, c, t, d, k, s in zip(*terms.tolist(), strict=True)
            ],
            rsi,
            map(lenses.band, rsi),
            e_out.tolist(),
            (e_out - utility).tolist(),
            _shadow_prices(policy, screening, forecast, scores.utility),
            map(
                Boundary,
                *[part.tolist() for part in closeness],
                repeat(policy.boundary_threshold),
                choice.is_boundary.tolist(),
            ),
            repeat(policy.trust_region),
            map(Estimate, *quality.tolist(), *cost.tolist(), *forecast.latency[own].tolist()),
            candidates.packed(shared, screening.excluded, columns),
            scores.weights,
            screening.asked,
            choice.rules,
            choice.draws,
            choice.floor.tolist(),
            screening.input_tokens,
            [request.task for request in requests],
            batch.offsets,
            repeat(policy.manifest.digest),
            repeat(policy.state_version),
            screening.cap_room_usd,
            screening.retry_after_s,
        )
    )
    views = list(map(candidates.View, repeat(shared), screening.excluded, repeat(columns), range(len(requests))))

    pending = np.zeros(len(requests), PENDING)
    pending["features"], pending["input_tokens"], pending["propensity"] = features, batch.tokens, propensity
    pending["model"], pending["settled_by"], pending["reserved_usd"], pending["risk"] = (
        choice.chosen,
        -1,
        cost[0],
        closeness.risk,
    )
    # The judge-free weight: a feasible choice that was clear, sure and not a long shot.
    clearness = closeness.gap + 0.1
    pending["confidence"] = propensity * (1 - closeness.entropy) * clearness / (clearness + closeness.uncertainty)

    for row in (~served).nonzero()[0].tolist():
        refused = certificates[row]
        refused.model, refused.estimate, refused.propensity = None, None, 1.0
        refused.refusal = {model: ", ".join(screening.excluded[row][model]) for model in names}
        pending[["model", "reserved_usd"]][row] = -1, 0.0
    return Certified(certificates, views, pending)


def _shadow_prices(policy: Policy, screening: Screening, forecast: Forecast, utility: Floats) -> list[dict[str, float]]:
    prices: list[dict[str, float]] = [{} for _ in screening.asked]
    for row in screening.constrained:
        highs = forecast.cost[2, row].tolist(), forecast.latency[2, row].tolist()
        prices[row] = policy.rules.shadow_prices(
            screening.asked[row], screening.excluded[row], utility[row].tolist(), *highs
        )
    return prices


def repeated(request_id: str, model: str | None, propensity: float, shard: int, seq: int) -> Certificate:
    """The answer to an id that was already decided: its first choice, and where the full certificate is."""
    return Certificate(
        request_id, model, None if model else {"*": "repeat of a refused request"}, propensity if model else 1.0,
        0.0, {}, 0.0, "A0", 0.0, 0.0, {}, Boundary(0.0, 0.0, 0.0, 0.0, 0.0, False), TrustRegion(), None,
        Candidates((), (), (), {}, *([] for _ in candidates.COLUMNS)), Weights(0.0, 0.0, 0.0, 0.0, 0.0), Constraints(),
        "argmax" if model else "refuse", 0.0, 0.0, 0, None, None, "", 0, repeat=True, shard=shard, seq=seq,
    )  # fmt: skip
