"""The working of a batch, written out a request at a time. It builds by columns, as this is much of a decision's cost."""

from collections.abc import Sequence
from itertools import repeat

import numpy as np

from signalbox.routing import lenses
from signalbox.routing.calibration import Z_95
from signalbox.routing.outlook import Forecast
from signalbox.routing.policy import Choice, Policy, Screening
from signalbox_schemas.events import Request
from signalbox_schemas.records import Boundary, Candidates, Certificate, Constraints, Estimate, TrustRegion, Weights
from signalbox_state.arrays import Features, Floats, Rows
from signalbox_state.window import PENDING

_MARGINS = np.array([0.0, -Z_95, Z_95])[:, None]


def certify(
    policy: Policy,
    requests: Sequence[Request],
    offsets: Sequence[int | None],
    features: Features,
    tokens: Sequence[float],
    forecast: Forecast,
    distance: Floats,
    coherence: Floats,
    screening: Screening,
    weights: Sequence[Weights],
    terms: Floats,
    utilities: Floats,
    choice: Choice,
) -> tuple[list[Certificate], Rows]:
    names, outlook, closeness = policy.manifest.names, policy.outlook, choice.closeness
    own = ..., np.arange(len(requests)), choice.chosen
    own_terms, own_cost, propensity = terms[own] * choice.served, forecast.cost[own], choice.probability[own]
    own_quality = np.minimum(np.maximum(forecast.quality[own] + _MARGINS * np.sqrt(forecast.quality_variance[own]), 0), 1)
    utility = own_terms.sum(0)
    e_out = np.maximum(own_terms, 0).sum(0)
    rsi = np.tanh(np.minimum(np.maximum(utility, -lenses.U_LIMIT), lenses.U_LIMIT)).tolist()
    utility_rows = utilities.tolist()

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
                for q, f, c, t, d, k, s in zip(*own_terms.tolist(), strict=True)
            ],
            rsi,
            map(lenses.band, rsi),
            e_out.tolist(),
            (e_out - utility).tolist(),
            map(
                policy.rules.shadow_prices,
                screening.asked, screening.excluded, utility_rows, screening.cost_high, screening.latency_high,
            ),
            map(Boundary, *[part.tolist() for part in closeness], repeat(policy.boundary_threshold), choice.is_boundary.tolist()),
            repeat(policy.trust_region),
            map(Estimate, *own_quality.tolist(), *own_cost.tolist(), *forecast.latency[own].tolist()),
            map(
                Candidates,
                repeat(names), screening.excluded, repeat(tuple(outlook.failure_rate.tolist())), repeat(tuple(outlook.signals.tolist())),
                forecast.quality.tolist(), forecast.cost[0].tolist(), screening.cost_high,
                forecast.latency[0].tolist(), screening.latency_high, distance.tolist(), coherence.tolist(),
                utility_rows, choice.doubt.tolist(), choice.probability.tolist(),
            ),
            weights,
            screening.asked,
            choice.rules,
            choice.draws,
            choice.floor.tolist(),
            screening.input_tokens,
            [request.task for request in requests],
            offsets,
            repeat(policy.manifest.digest),
            repeat(policy.state_version),
            screening.cap_room_usd,
            screening.retry_after_s,
        )
    )  # fmt: skip
    for row in (~choice.served).nonzero()[0].tolist():
        refused = certificates[row]
        refused.model = refused.estimate = None
        refused.propensity = 1.0
        refused.refusal = {model: ", ".join(screening.excluded[row][model]) for model in names}

    kept = np.zeros(len(requests), PENDING)
    kept["features"], kept["input_tokens"], kept["propensity"] = features, tokens, propensity
    kept["model"] = np.where(choice.served, choice.chosen, -1)
    kept["settled_by"] = -1
    kept["reserved_usd"] = own_cost[0] * choice.served
    kept["risk"] = closeness.risk
    # The judge-free weight: a feasible choice that was clear, sure and not a long shot.
    kept["confidence"] = propensity * (1 - closeness.entropy) * (0.1 + closeness.gap) / (0.1 + closeness.gap + closeness.uncertainty)
    return certificates, kept


def repeated(request_id: str, model: str | None, propensity: float, shard: int, seq: int) -> Certificate:
    """The answer to an id that was already decided: its first choice, and where the full certificate is."""
    return Certificate(
        request_id, model, None if model else {"*": "repeat of a refused request"}, propensity if model else 1.0,
        0.0, {}, 0.0, "A0", 0.0, 0.0, {}, Boundary(0.0, 0.0, 0.0, 0.0, 0.0, False), TrustRegion(), None,
        Candidates((), {}, (), (), [], [], [], [], [], [], [], [], [], []), Weights(0.0, 0.0, 0.0, 0.0, 0.0), Constraints(),
        "argmax" if model else "refuse", 0.0, 0.0, 0, None, None, "", 0, repeat=True, shard=shard, seq=seq,
    )  # fmt: skip
