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
from signalbox_schemas.records import Boundary, Candidates, Certificate, Estimate, Weights
from signalbox_state.arrays import Floats, Rows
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
    own = ..., np.arange(len(batch.requests)), choice.chosen
    terms, propensity = scores.terms[own] * choice.served, choice.probability[own]
    quality = np.minimum(np.maximum(forecast.quality[own] + _MARGINS * np.sqrt(forecast.quality_variance[own]), 0), 1)
    estimate = np.concatenate([quality, forecast.cost[own], forecast.latency[own]])
    utility, e_out = terms.sum(0), np.maximum(terms, 0).sum(0)
    rsi = np.tanh(np.minimum(np.maximum(utility, -lenses.U_LIMIT), lenses.U_LIMIT)).tolist()

    requests, names = batch.requests, policy.manifest.names
    certificates = _from_columns(
        Certificate,
        request_id=[request.id for request in requests],
        model=[names[chosen] for chosen in choice.chosen.tolist()],
        refusal=repeat(None),
        propensity=propensity.tolist(),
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
    rows = _rows(policy, batch, sizes, forecast, scores, choice, estimate)
    return Certified(certificates, rows, screened.demands, screened.rooms)


def _from_columns(kind: type[S], **columns: Iterable[Any]) -> list[S]:
    """A struct for each row of the columns, which are its leading fields. It is thrice as fast as keywords for each."""
    return list(map(kind, *(columns[name] for name in kind.__struct_fields__[: len(columns)])))


def _boundaries(policy: Policy, choice: Choice) -> list[Boundary]:
    closeness = {name: column.tolist() for name, column in choice.closeness._asdict().items()}
    flags = choice.is_boundary.tolist()
    return _from_columns(Boundary, **closeness, threshold=repeat(policy.boundary_threshold), is_boundary=flags)


def _components(terms: Floats) -> list[dict[str, float]]:
    return [
        {"quality": q, "failures": f, "cost": c, "latency": t, "distance": d, "coherence": k, "signals": s}
        for q, f, c, t, d, k, s in zip(*terms.tolist(), strict=True)
    ]


def _candidates(
    policy: Policy, forecast: Forecast, screened: Screening, scores: Scores, choice: Choice
) -> Iterator[CandidatesView]:
    standing = policy.forecaster.standing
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
    numbers = np.array([columns[name] for name in COLUMNS])
    if not np.isfinite(numbers).all():  # JSON would write null, and the log would not verify.
        raise ArithmeticError("a decision's numbers are not all finite")
    shared = Candidates(
        models=policy.manifest.names,
        failure_rate=tuple(standing.failure_rate.tolist()),
        signals=tuple(standing.signals.tolist()),
        token_ratio=tuple(screened.sizes[0].ratios),
        excluded={},
        **{name: [] for name in COLUMNS},
    )
    return map(CandidatesView, repeat(shared), screened.excluded, np.ascontiguousarray(numbers.transpose(1, 0, 2)))


def _add_constraints(certificate: Certificate, policy: Policy, probed: tuple[str, ...]) -> None:
    certificate.probed = probed
    certificate.shadow_prices = policy.rules.shadow_prices(certificate.constraints, certificate.candidates)


def _refuse(certificate: Certificate, retry_after_s: float | None) -> None:
    rivals = certificate.candidates
    certificate.model, certificate.estimate, certificate.propensity = None, None, 1.0
    certificate.refusal = {model: ", ".join(rivals.excluded[model]) for model in rivals.models}
    certificate.retry_after_s = retry_after_s


def _rows(
    policy: Policy, batch: Batch, sizes: Sizes, forecast: Forecast, scores: Scores, choice: Choice, estimate: Floats
) -> Rows:
    count, closeness, served = len(batch.requests), choice.closeness, choice.served
    every = np.arange(count)
    own = every, choice.chosen
    rows = np.zeros(count, decision_row(policy.roster_size))
    rows["serial"], rows["features"], rows["risk"] = every + batch.first_serial, batch.features, closeness.risk
    rows["model"] = policy.in_roster[np.where(served, choice.chosen, -1)]
    rows["input_tokens"], rows["output_tokens"] = sizes.tokens, forecast.output_tokens[0][own]
    rows["estimate"], rows["reserved_usd"] = estimate.T, forecast.cost[0][own] * served
    rows["propensity"] = propensity = choice.probability[own]
    if sizes.seen is not None:
        rows["cached_tokens"] = sizes.seen[own]
    # The judge-free weight: a feasible choice that was clear, sure and not a long shot.
    clearness = closeness.gap + CLEAR_GAP
    rows["confidence"] = propensity * (1 - closeness.entropy) * clearness / (clearness + closeness.uncertainty)
    rank = np.where(choice.feasible, -scores.utility, np.inf)
    if (steering := choice.steering) is not None:
        rank[steering.rows, steering.baseline] = -np.inf
        rows["challenger"][steering.rows] = policy.in_roster[steering.challenger]
        rows["move_chance"][steering.rows] = steering.move_chance
        rows["excess_loss"][steering.rows] = steering.excess_loss
    order = rank.argsort(1, kind="stable")
    rows["ranking"] = -1
    rows["ranking"][:, : order.shape[1]] = policy.in_roster[np.where(choice.feasible[every[:, None], order], order, -1)]
    return rows
