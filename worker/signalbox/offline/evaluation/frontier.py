"""The trade between cost and quality that a fitted, frozen router offers."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from signalbox.audit.derivation import columns_of
from signalbox.core.decision import feasibility
from signalbox.core.decision.utility import weights_for
from signalbox.intervals import interval, resampled_means
from signalbox.offline.evaluation.truth import Truth, taken
from signalbox.report.contents import Point, Saving, TwoModels
from signalbox_schemas.manifest import Manifest
from signalbox_schemas.records import Certificate
from signalbox_state.arrays import Floats, Integers

LAMBDAS = (0.0, *np.geomspace(0.001, 100, 26).tolist())


def choices_by_lambda(certificates: Sequence[Certificate], manifest: Manifest) -> list[Integers]:
    """The certificates were made at lambda 0, and hold every candidate's cost, so other lambdas follow from them."""
    utility, cost = columns_of(certificates, ("utility", "cost_usd"))
    feasible = feasibility.mask([c.candidates.excluded for c in certificates], manifest.places)
    per_usd = weights_for(manifest.objective, [1.0] * len(cost), cost, cost, feasible)[0, :, None]
    values = (np.where(feasible, utility - lam * per_usd * cost, -np.inf) for lam in LAMBDAS)
    return [np.where(feasible.any(1), value.argmax(1), -1) for value in values]


def points(truth: Truth, choices: Sequence[Integers]) -> list[Point]:
    return [truth.point(f"lambda {lam:.3g}", chosen) for lam, chosen in zip(LAMBDAS, choices, strict=True)]


def best_model(quality: Floats, mean_cost: Floats) -> int:
    """The cheapest of the models that tie for the best quality, which is (requests, models).

    Against a dearer one, routing would be credited with what a change of model saves. A model ties if it is behind by
    no more than the standard error of the difference.
    """
    behind = quality[:, [quality.mean(0).argmax()]] - quality
    ties = behind.mean(0) <= behind.std(0) / np.sqrt(len(quality)) + 1e-12
    return int(np.where(ties, mean_cost, np.inf).argmin())


def saving(truth: Truth, cost: Floats, choices: Sequence[Integers], best: int) -> Saving:
    """Read off the frontier, between its two nearest lambdas. Always using the model saves 0, so none is ever less."""
    policies = [np.full(len(cost), best), *choices]
    values = np.array([taken(table, chosen) for table in (truth.quality, cost) for chosen in policies]).T

    def saved(means: Floats) -> float:
        (goal, *qualities), (full, *costs) = np.split(means, 2)
        reached = [c for q, c in zip(qualities, costs, strict=True) if q >= goal]
        for (q1, q2), (c1, c2) in zip(pairwise(qualities), pairwise(costs), strict=True):
            if q1 >= goal > q2:
                reached.append(c2 + (c1 - c2) * (goal - q2) / (q1 - q2))
        return float(1 - min([full, *reached]) / full) if full else 0.0

    return Saving(
        truth.models[best],
        interval(saved(values.mean(0)), np.array([saved(means) for means in resampled_means(values)])),
    )


def two_models(truth: Truth, certificates: Sequence[Certificate]) -> TwoModels | None:
    """Requests go to the strong model in order of its predicted advantage, as in RouteLLM."""
    weak, strong = np.argsort(truth.quality.mean(0)).tolist()
    gains = truth.quality[:, strong] - truth.quality[:, weak]
    if gains.sum() <= 0:
        return None
    predicted = columns_of(certificates, ("utility", "quality"))[1]
    recovered = (
        np.concatenate([[0], gains[np.argsort(predicted[:, weak] - predicted[:, strong], kind="stable")].cumsum()])
        / gains.sum()
    )
    calls = [float((recovered >= share).argmax() / len(gains)) for share in (0.5, 0.8)]
    return TwoModels(truth.models[strong], truth.models[weak], float(np.trapezoid(recovered) / len(gains)), *calls)
