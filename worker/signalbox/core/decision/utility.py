"""The utility of each model for each request.

    U = quality * (1 - failure rate) - lambda * (cost / cost unit + latency / latency unit)
        - beta_distance * distance + beta_coherence * coherence + beta_signals * signals

A unit that the manifest does not declare is the request's own: the cost of its dearest feasible model, or the latency
of its slowest. So lambda is the most quality that is ever given up for either, whatever the prices and the prompt's
length.
"""

from collections.abc import Sequence

import numpy as np

from signalbox.core.budget.ledger import LIMITS
from signalbox.core.decision import feasibility
from signalbox.core.decision.feasibility import Exclusions
from signalbox_schemas.manifest import Objective
from signalbox_state.arrays import Flags, Floats

COMPONENTS = ("quality", "failures", "cost", "latency", "distance", "coherence", "signals")
_SIGNS = np.array([-1.0, -1.0, -1.0, 1.0, 1.0])[:, None]
_NEXT_TO_NOTHING = 1e-30


def weighed(excluded: Sequence[Exclusions], places: dict[str, int]) -> Flags:
    """The models that set a request's units. A spent cap or rate does not change what the others are worth."""
    lasting = [{model: why for model, why in own.items() if not LIMITS.issuperset(why)} for own in excluded]
    return feasibility.mask(lasting, places)


def weights_for(
    objective: Objective,
    own_lambdas: Sequence[float | None],
    cost: Floats,
    latency: Floats,
    weighed: Flags,
    paced_per_usd: float | None = None,
) -> Floats:
    """(fields of Weights, requests). A request's own lambda wins over the manifest's, and over pacing."""
    weights = np.empty((len(_SIGNS), len(cost)))
    weights.T[:] = 0.0, 0.0, objective.beta_distance, objective.beta_coherence, objective.beta_signals
    lambdas: Floats | float = objective.lambda_
    if has_own := own_lambdas.count(None) < len(own_lambdas):
        lambdas = np.array([objective.lambda_ if own is None else own for own in own_lambdas])
    for row, (unit, amounts) in enumerate([(objective.cost_unit_usd, cost), (objective.latency_unit_s, latency)]):
        if unit is None:
            most = (amounts * weighed).max(1)
            weights[row] = (most > _NEXT_TO_NOTHING) * lambdas / np.maximum(most, _NEXT_TO_NOTHING)
        else:
            weights[row] = lambdas / unit
    if paced_per_usd is not None:
        weights[0, [own is None for own in own_lambdas] if has_own else ...] = paced_per_usd
    return weights


def components(
    weights: Floats,
    quality: Floats,
    failure_rate: Floats,
    cost: Floats,
    latency: Floats,
    distance: Floats,
    coherence: Floats,
    signals: Floats,
) -> Floats:
    """(COMPONENTS, requests, models): the weighted terms, which sum to the utility."""
    terms = np.empty((len(COMPONENTS), *quality.shape))
    terms[0], terms[1], terms[2], terms[3] = quality, quality * -failure_rate, cost, latency
    terms[4], terms[5], terms[6] = distance, coherence, signals
    terms[2:] *= (weights * _SIGNS)[..., None]
    return terms
