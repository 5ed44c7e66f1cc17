"""The utility of each model for each request.

U = quality * (1 - failure rate) - lambda * (cost / cost unit + latency / latency unit)
    - beta_distance * distance + beta_coherence * coherence + beta_signals * signals
"""

from collections.abc import Sequence

import numpy as np

from signalbox_schemas.manifest import Objective
from signalbox_schemas.records import Weights
from signalbox_state.arrays import Floats

COMPONENTS = ("quality", "failures", "cost", "latency", "distance", "coherence", "signals")


def weights_for(objective: Objective, cost_lambda: float, own_lambdas: Sequence[float | None]) -> list[Weights]:
    def at(on_cost: float, on_latency: float) -> Weights:
        return Weights(
            on_cost / objective.cost_unit_usd, on_latency / objective.latency_unit_s,
            objective.beta_distance, objective.beta_coherence, objective.beta_signals,
        )  # fmt: skip

    usual = at(cost_lambda, objective.lambda_)
    return [usual if own is None else at(own, own) for own in own_lambdas]


def components(
    weights: Sequence[Weights],
    quality: Floats,
    failure_rate: Floats,
    cost: Floats,
    latency: Floats,
    distance: Floats,
    coherence: Floats,
    signals: Floats,
) -> Floats:
    """(COMPONENTS, requests, models): the weighted terms, which sum to the utility."""
    distinct = weights[:1] if weights.count(weights[0]) == len(weights) else weights
    terms = np.empty((len(COMPONENTS), *quality.shape))
    terms[0], terms[1], terms[2], terms[3] = quality, quality * failure_rate, cost, latency
    terms[4], terms[5], terms[6] = distance, coherence, signals
    terms *= np.array([(1.0, -1.0, -w.per_usd, -w.per_s, -w.distance, w.coherence, w.signals) for w in distinct]).T[
        ..., None
    ]
    return terms
