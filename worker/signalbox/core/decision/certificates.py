"""The working of a batch, written out a request at a time, and what the shard keeps of it."""

from collections.abc import Iterator
from itertools import repeat
from typing import NamedTuple

import numpy as np

from signalbox.core.budget.ledger import Demand, Room
from signalbox.core.decision.policy import Batch, Choice, Policy, Scores, Screening
from signalbox.core.learning import lenses
from signalbox.core.learning.calibration import Z_95
from signalbox.core.learning.forecast import Forecast, Sizes
from signalbox_schemas.records import Boundary, Candidates, Certificate, Estimate, Weights
from signalbox_state.arrays import Floats, Rows
from signalbox_state.window import decision_row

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
    rsi = np.tanh(np.minimum(np.maximum(utility, -lenses.U_LIMIT), lenses.U_LIMIT))

    names, digest, version, region = (
        policy.manifest.names,
        policy.manifest.digest,
        policy.state_version,
        policy.trust_region,
    )
    figures = np.array([propensity, utility, rsi, e_out, e_out - utility, choice.floor]).tolist()
    outcomes = zip(choice.chosen.tolist(), choice.rules, choice.draws, *figures, strict=True)
    inputs = zip(batch.requests, batch.times, batch.offsets, screened.asked, screened.sizes, strict=True)
    parts = zip(
        _components(terms),
        map(
            Boundary,
            *np.array(choice.closeness).tolist(),
            repeat(policy.boundary_threshold),
            choice.is_boundary.tolist(),
        ),
        map(Estimate, *estimate.tolist()),
        _candidates(policy, forecast, screened, scores, choice),
        map(Weights, *scores.weights.tolist()),
        strict=True,
    )
    certificates = [
        Certificate(
            request_id=request.id,
            model=names[chosen],
            refusal=None,
            propensity=propensity,
            utility=utility,
            components=components,
            rsi=rsi,
            band=lenses.band(rsi),
            e_out=e_out,
            e_in=e_in,
            shadow_prices={},
            boundary=boundary,
            trust_region=region,
            estimate=estimate,
            candidates=candidates,
            weights=weights,
            constraints=asked,
            rule=rule,
            draw=draw,
            floor=floor,
            input_tokens=size.tokens,
            task=request.task,
            offset=offset,
            manifest=digest,
            state_version=version,
            input_tokens_high=size.tokens_high,
            ts=ts,
        )
        for (
            (request, ts, offset, asked, size),
            (chosen, rule, draw, propensity, utility, rsi, e_out, e_in, floor),
            (components, boundary, estimate, candidates, weights),
        ) in zip(inputs, outcomes, parts, strict=True)
    ]
    for row in screened.constrained:
        _add_constraints(certificates[row], policy, screened.probed[row])
    for row in (~choice.served).nonzero()[0].tolist():
        _refuse(certificates[row], screened.retry_after_s[row])
    if (steering := choice.steering) is not None:
        for row, allowance in zip(steering.rows.tolist(), steering.allowances, strict=True):
            certificates[row].baseline = allowance
    rows = _rows(policy, batch, sizes, forecast, scores, choice, estimate)
    return Certified(certificates, rows, screened.demands, screened.rooms)


def _components(terms: Floats) -> list[dict[str, float]]:
    return [
        {"quality": q, "failures": f, "cost": c, "latency": t, "distance": d, "coherence": k, "signals": s}
        for q, f, c, t, d, k, s in zip(*terms.tolist(), strict=True)
    ]


def _candidates(
    policy: Policy, forecast: Forecast, screened: Screening, scores: Scores, choice: Choice
) -> Iterator[Candidates]:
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
    numbers = np.array(list(columns.values()))
    if not np.isfinite(numbers).all():  # JSON would write null, and the log would not verify.
        raise ArithmeticError("a decision's numbers are not all finite")
    fields = dict(zip(columns, numbers.tolist(), strict=True)) | {
        "models": repeat(policy.manifest.names),
        "failure_rate": repeat(tuple(standing.failure_rate.tolist())),
        "signals": repeat(tuple(standing.signals.tolist())),
        "excluded": screened.excluded,
        "token_ratio": repeat(screened.sizes[0].ratios),
    }
    return map(Candidates, *(fields[name] for name in Candidates.__struct_fields__))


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
