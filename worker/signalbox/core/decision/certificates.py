"""The working of a batch, written out a request at a time, and what the shard keeps of it."""

from collections.abc import Iterable, Iterator
from itertools import repeat
from typing import Any, NamedTuple, TypeVar

import numpy as np
from msgspec import Struct

from signalbox.core.budget.ledger import Demand, Room
from signalbox.core.candidates import COLUMNS, CandidatesView
from signalbox.core.decision.policy import Batch, Choice, Policy, Scores, Screening
from signalbox.core.learning import lenses
from signalbox.core.learning.calibration import Z_95
from signalbox.core.learning.forecast import Forecast, Sizes
from signalbox_schemas.records import Boundary, Certificate, Estimate, Weights
from signalbox_state.arrays import Floats, Integers, Rows, cells
from signalbox_state.window import decision_row

S = TypeVar("S", bound=Struct)

CLEAR_GAP = 0.1
"""Added to a choice's lead in its confidence, so that one with no rival is not taken for an unclear one."""
_MARGINS = np.array([0.0, -Z_95, Z_95])[:, None]


class Certified(NamedTuple):
    certificates: list[Certificate]
    rows: Rows  # for the window
    demands: list[Demand]  # These two say what was assumed of the ledger, if it has limits.
    rooms: list[Room]


def certify(
    policy: Policy, batch: Batch, sizes: Sizes, forecast: Forecast, screened: Screening, scores: Scores, choice: Choice
) -> Certified:
    own = cells(choice.feasible, choice.chosen)
    terms, estimate = _of_chosen(scores.terms, own) * choice.served, _estimate(forecast, own)
    utility, e_out = terms.sum(0), np.maximum(terms, 0).sum(0)
    rsi = np.tanh(np.minimum(np.maximum(utility, -lenses.U_LIMIT), lenses.U_LIMIT)).tolist()

    requests, names = batch.requests, policy.manifest.names
    certificates = _from_columns(
        Certificate,
        request_id=[request.id for request in requests],
        model=[names[chosen] for chosen in choice.chosen.tolist()],
        refusal=repeat(None),
        propensity=choice.probability.take(own).tolist(),
        utility=utility.tolist(),
        components=_components(terms),
        rsi=rsi,
        band=map(lenses.band, rsi),
        e_out=e_out.tolist(),
        e_in=(e_out - utility).tolist(),
        shadow_prices=repeat({}),
        boundary=_boundaries(policy, choice),
        trust_region=repeat(policy.trust_region),
        estimate=map(Estimate, *estimate.tolist()),
        candidates=_candidates(policy, forecast, screened, scores, choice),
        weights=map(Weights, *scores.weights.tolist()),
        constraints=screened.asked,
        rule=choice.rules,
        draw=choice.draws,
        floor=choice.floor.tolist(),
        input_tokens=[size.tokens for size in screened.sizes],
        task=[request.task for request in requests],
        offset=batch.offsets,
        manifest=repeat(policy.manifest.digest),
        state_version=repeat(policy.state_version),
    )
    for certificate, ts, size in zip(certificates, batch.times, screened.sizes, strict=True):
        certificate.ts, certificate.input_tokens_high = ts, size.tokens_high
    for row in screened.constrained:
        _add_constraints(certificates[row], policy, screened.probed[row])
    for row in (~choice.served).nonzero()[0].tolist():
        _refuse(certificates[row], screened.retry_after_s[row])
    if (steering := choice.steering) is not None:
        for row, allowance in zip(steering.rows.tolist(), steering.allowances, strict=True):
            certificates[row].baseline = allowance
    for row in choice.checked:
        certificates[row].max_calls = policy.manifest.max_calls
        certificates[row].second_chances = choice.second_chances.get(row)
    rows = _rows(policy, batch, sizes, forecast, scores, choice, own, estimate)
    return Certified(certificates, rows, screened.demands, screened.rooms)


def _of_chosen(tables: Floats, own: Integers) -> Floats:
    """From (tables, requests, models) to (tables, requests)."""
    return tables.reshape(len(tables), -1).take(own, axis=1)


def _estimate(forecast: Forecast, own: Integers) -> Floats:
    """(fields of Estimate, requests)"""
    quality = forecast.quality.take(own) + _MARGINS * np.sqrt(forecast.quality_variance.take(own))
    return np.concatenate([quality.clip(0.0, 1.0), _of_chosen(forecast.cost, own), _of_chosen(forecast.latency, own)])


def _from_columns(kind: type[S], **columns: Iterable[Any]) -> list[S]:
    """A struct for each row of the columns, which are its leading fields. It is thrice as fast as keywords for each."""
    return list(map(kind, *map(columns.__getitem__, kind.__struct_fields__[: len(columns)])))


def _boundaries(policy: Policy, choice: Choice) -> list[Boundary]:
    return _from_columns(
        Boundary,
        gap=choice.closeness.gap.tolist(),
        entropy=choice.closeness.entropy.tolist(),
        uncertainty=choice.closeness.uncertainty.tolist(),
        risk=choice.closeness.risk.tolist(),
        threshold=repeat(policy.boundary_threshold),
        is_boundary=choice.is_boundary.tolist(),
    )


def _components(terms: Floats) -> list[dict[str, float]]:
    return [
        {"quality": q, "failures": f, "cost": c, "latency": t, "distance": d, "coherence": k, "signals": s}
        for q, f, c, t, d, k, s in zip(*terms.tolist(), strict=True)
    ]


def _candidates(
    policy: Policy, forecast: Forecast, screened: Screening, scores: Scores, choice: Choice
) -> Iterator[CandidatesView]:
    columns = {
        "quality": forecast.quality,
        "cost_usd": forecast.cost[0],
        "cost_high_usd": forecast.cost[2],
        "latency_s": forecast.latency[0],
        "latency_high_s": forecast.latency[2],
        "distance": scores.distance,
        "coherence": scores.coherence,
        "utility": scores.utility,
        "doubt": choice.doubt,
        "probability": choice.probability,
    }
    numbers = np.concatenate([columns[name] for name in COLUMNS], axis=1)
    if not np.isfinite(numbers).all():  # JSON would write null, and the log would not verify.
        raise ArithmeticError("a decision's numbers are not all finite")
    tables = numbers.reshape(len(numbers), len(COLUMNS), -1)
    return map(CandidatesView, repeat(policy.forecaster.standing.shared), screened.excluded, tables)


def _add_constraints(certificate: Certificate, policy: Policy, probed: tuple[str, ...]) -> None:
    certificate.probed = probed
    certificate.shadow_prices = policy.rules.shadow_prices(certificate.constraints, certificate.candidates)


def _refuse(certificate: Certificate, retry_after_s: float | None) -> None:
    rivals = certificate.candidates
    certificate.model, certificate.estimate, certificate.propensity = None, None, 1.0
    certificate.refusal = {model: ", ".join(rivals.excluded[model]) for model in rivals.models}
    certificate.retry_after_s = retry_after_s


def _rows(
    policy: Policy,
    batch: Batch,
    sizes: Sizes,
    forecast: Forecast,
    scores: Scores,
    choice: Choice,
    own: Integers,
    estimate: Floats,
) -> Rows:
    count, closeness, served = len(batch.requests), choice.closeness, choice.served
    rows = np.zeros(count, decision_row(policy.roster_size))
    rows["serial"], rows["features"], rows["risk"] = (
        np.arange(batch.first_serial, batch.first_serial + count),
        batch.features,
        closeness.risk,
    )
    rows["model"] = policy.in_roster.take(np.where(served, choice.chosen, -1))
    rows["input_tokens"], rows["output_tokens"] = sizes.tokens, forecast.output_tokens[0].take(own)
    rows["estimate"], rows["reserved_usd"] = estimate.T, forecast.cost[0].take(own) * served
    rows["propensity"] = propensity = choice.probability.take(own)
    if sizes.seen is not None:
        rows["cached_tokens"] = sizes.seen.take(own)
    # The judge-free weight: a feasible choice that was clear, sure and not a long shot.
    clearness = closeness.gap + CLEAR_GAP
    rows["confidence"] = propensity * (1 - closeness.entropy) * clearness / (clearness + closeness.uncertainty)
    rank = np.where(choice.feasible, -scores.utility, np.inf)
    if (steering := choice.steering) is not None:
        rank[steering.rows, steering.baseline] = -np.inf
        rows["challenger"][steering.rows] = policy.in_roster[steering.challenger]
        rows["move_chance"][steering.rows] = steering.move_chance
        rows["is_holdout"][steering.rows] = steering.is_holdout
        rows["excess_loss"][steering.rows] = steering.excess_loss
    order = rank.argsort(1, kind="stable")
    if np.count_nonzero(choice.feasible) < order.size:
        order[~np.take_along_axis(choice.feasible, order, 1)] = -1
    rows["ranking"] = -1
    rows["ranking"][:, : order.shape[1]] = policy.in_roster.take(order)
    return rows
