"""A stride's signals, set against what was predicted, and turned into evidence."""

from typing import NamedTuple

import numpy as np

from signalbox.routing.outlook import input_ratio
from signalbox.routing.predictors import PADDING, TYPICAL, TYPICAL_QUALITY, Predictors
from signalbox_state.arrays import Flags, Floats, Integers, Rows
from signalbox_state.news import Total
from signalbox_state.shard import ShardState
from signalbox_state.sums import EXAMPLE, QUALITY, design

# No one signal may count for more than this, however absurd it is.
MAX_LOG_SURPRISE = 4.0
MAX_RATIO = 12.0
MAX_PACED_COST = 20.0
MAX_CAPPED_COST = 100.0
MAX_LENS_U = 2.0
MAX_LENS_WEIGHT = 10.0

HALF_TRUSTED_AT = 100.0
"""A residual says little about a model's level or calibration until the predictor has seen this many outcomes."""


class Outcomes(NamedTuple):
    tally: Floats  # (totals, roster)
    examples: Rows
    settled: list[tuple[int, int]]
    cap_change_usd: float
    judged: Integers  # (2, verdicts): request and model
    verdicts: Floats


def weighed(state: ShardState, predictors: Predictors, active: Integers, prices: Floats, record: Floats) -> Outcomes:
    """`prices` is (2, models), and `active` places those models in the roster."""
    progress, places = state.progress, state.manifest.places
    columns = np.array(
        [
            (
                places[s.model],
                w.request,
                w.u,
                w.failed,
                s.weight,
                s.quality,
                s.cost_usd,
                s.latency_s,
                s.input_tokens,
                s.output_tokens,
            )
            for w in progress.waiting
            for s in (w.signal,)
        ],
        float,
    ).T
    place, serial = columns[:2].astype(np.intp)
    u, failed, weight, quality, cost, latency, tokens_in, tokens_out = columns[2:]
    model, matched = active[place], serial >= 0
    kept = state.requests.rows[state.requests.slots(serial) * matched]
    has_features = serial >= progress.features_from

    features = kept["features"] * has_features[:, None]
    own = predictors.raw(design(features))[np.arange(len(place)), :, place]
    predicted = np.where(has_features[:, None], own, predictors.typical.T[place])  # (signals, targets)

    # Tokens give a cost and a cost gives tokens, but only at the prices that were in force.
    price_in, price_out = prices[:, place]
    estimated_in = np.where(matched, kept["input_tokens"], np.nan)
    ratio = input_ratio((state.trends.own + state.trends.others)[:, active], record)[place]
    cost_in = price_in * np.where(np.isnan(tokens_in), estimated_in * ratio, tokens_in)
    convertible = (price_out > 0) & (~matched | (serial >= progress.prices_from))
    tokens_out = np.where(np.isnan(tokens_out), (cost - cost_in) / np.where(convertible, price_out, np.nan), tokens_out)
    cost = np.where(np.isnan(cost), cost_in + price_out * tokens_out, cost)

    # A call that failed says nothing about how long a real answer is, or takes.
    logs = np.log((np.maximum(np.array([tokens_out, latency]).T, 0) + PADDING) / TYPICAL)
    surprise = np.minimum(np.maximum(logs - predicted[:, 1:], -MAX_LOG_SURPRISE), MAX_LOG_SURPRISE)
    surprise[[w.signal.status not in (None, "ok") for w in progress.waiting]] = np.nan
    actual = np.column_stack([quality - TYPICAL_QUALITY, predicted[:, 1:] + surprise])
    seen = predictors.counts.T[place]
    trust = seen / (seen + HALF_TRUSTED_AT) * (actual == actual)

    expected = predictors.quality(predicted[:, QUALITY])
    sureness = np.where(has_features, trust[:, QUALITY], quality == quality) * expected / max(predictors.noise, 0.05)
    lens_u = np.minimum(np.maximum(u, -MAX_LENS_U), MAX_LENS_U)
    lens_weight = np.minimum(weight, MAX_LENS_WEIGHT) * (u == u)

    reserved, settled = _settle(state, serial, model, matched & (cost == cost))
    usual_cost = np.maximum(kept["reserved_usd"], cost_in + price_out * TYPICAL[0] * np.exp(predicted[:, 1]))
    paid = cost * (reserved == reserved)

    gains = np.zeros((len(Total), len(place)))
    gains[Total.SETTLED_USD] = reserved
    gains[Total.SPENT_USD] = np.minimum(paid, MAX_PACED_COST * usual_cost)
    gains[Total.SIGNALS] = 1
    gains[Total.QUALITIES] = quality == quality
    gains[Total.LEVEL_FIT] = sureness * (quality - expected)
    gains[Total.LEVEL_MASS] = sureness * expected
    gains[Total.TOKENS_WEIGHT : Total.TOKENS_RATIO] = trust.T[1:]
    gains[Total.TOKENS_RATIO : Total.INPUT_ESTIMATED] = (trust[:, 1:] * np.minimum(np.exp(surprise), MAX_RATIO)).T
    gains[Total.INPUT_ESTIMATED] = estimated_in * (tokens_in == tokens_in)
    gains[Total.INPUT_COUNTED] = np.minimum(tokens_in, MAX_RATIO * estimated_in)
    gains[Total.ATTEMPTS] = failed == failed
    gains[Total.FAILURES] = failed
    gains[Total.LENS_SIGNALS :] = u == u, lens_weight, lens_weight * lens_u, lens_weight * lens_u * lens_u
    gains[gains != gains] = 0
    tally = gains @ (model[:, None] == np.arange(len(state.trends.roster)))

    in_period = serial >= progress.cap_from
    cap_change = np.nansum((np.minimum(paid, MAX_CAPPED_COST * usual_cost) - reserved) * in_period)

    examples = np.zeros(len(place), EXAMPLE)
    actual[~has_features, QUALITY] = np.nan  # With no request to explain it, a quality moves only the level.
    examples["features"], examples["model"], examples["trust"] = features, model, trust
    examples["actual"], examples["predicted"] = actual, predicted

    recent = state.trends.recent
    typical_u = recent[Total.LENS_U].sum() / (recent[Total.LENS_WEIGHT].sum() + 3)
    verdicts = np.where(quality == quality, quality - expected, np.tanh(u - typical_u))
    judged = has_features & (verdicts == verdicts)
    return Outcomes(
        tally,
        examples[(actual == actual).any(1)],
        settled,
        float(cap_change),
        np.array([serial, model])[:, judged],
        verdicts[judged],
    )


def _settle(
    state: ShardState, serial: Integers, model: Integers, costed: Flags
) -> tuple[Floats, list[tuple[int, int]]]:
    """What each cost replaces. A request's first replaces its reservation, another model's is extra, and a second
    report of the same call (NaN) is not spent again.
    """
    rows, which = state.requests.rows, costed.nonzero()[0]
    slots = state.requests.slots(serial[which])
    before = dict(zip(serial[which].tolist(), rows["settled_by"][slots].tolist(), strict=True))
    replaced, amounts = np.full(len(serial), np.nan), []
    for request, payer, reserved in zip(
        serial[which].tolist(), model[which].tolist(), rows["reserved_usd"][slots].tolist(), strict=True
    ):
        amounts.append(reserved if before[request] < 0 else np.nan if before[request] == payer else 0.0)
        before[request] = payer
    replaced[which] = amounts
    return replaced, list(before.items())
