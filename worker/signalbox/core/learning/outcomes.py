"""A stride's signals, set against what was predicted, and turned into evidence."""

import numpy as np

from signalbox.core.learning.forecast import input_ratio, typical_u
from signalbox.core.learning.predictors import PADDING, TYPICAL, TYPICAL_QUALITY, Predictors
from signalbox_schemas.events import FAILURES
from signalbox_state.arrays import Flags, Floats, Integers, Rows
from signalbox_state.news import Total
from signalbox_state.shard import ShardState
from signalbox_state.sums import EXAMPLE, QUALITY, TOKENS, design

# No one signal may count for more than this, however absurd it is.
MAX_LOG_SURPRISE = 4.0
MAX_RATIO = 12.0
MAX_PACED_COST = 20.0
MAX_CAPPED_COST = 100.0
MAX_LENS_U = 2.0
MAX_LENS_WEIGHT = 10.0

HALF_TRUSTED_AT = 100.0
"""A residual says little about a model's level or calibration until the predictor has seen this many outcomes."""


def _known(values: Floats) -> Flags:
    return ~np.isnan(values)


class Outcomes:
    """Arrays have a row for each waiting signal, and NaN for what it did not say."""

    def __init__(
        self, state: ShardState, predictors: Predictors, active: Integers, prices: Floats, record: Floats
    ) -> None:
        """`prices` and `record` have a column for each declared model, which `active` places in the roster."""
        self._state, self._predictors = state, predictors
        self._read()
        self._model = active[self._place]
        self._predict()
        totals = (state.trends.own + state.trends.others)[:, active]
        self._price(prices[:, self._place], input_ratio(totals, record)[self._place])
        self._compare()
        self._settle()

    def tally(self) -> Floats:
        """(totals, roster)"""
        quality, expected, trust = self._quality, self._expected, self._trust
        # With no request to explain it, a quality is news about the model, and is believed at once.
        sureness = np.where(self._has_features, trust[:, QUALITY], _known(quality))
        sureness *= expected / max(self._predictors.noise, 0.05)
        u = self._u.clip(-MAX_LENS_U, MAX_LENS_U)
        weight = np.minimum(self._weight, MAX_LENS_WEIGHT) * _known(u)
        ratios = trust[:, TOKENS:] * np.minimum(np.exp(self._surprise), MAX_RATIO)

        gains = np.zeros((len(Total), len(quality)))
        gains[Total.SETTLED_USD] = self._replaced_usd
        gains[Total.SPENT_USD] = self._paid(MAX_PACED_COST)
        gains[Total.SURPRISE_USD2] = (gains[Total.SPENT_USD] - self._replaced_usd) ** 2
        gains[Total.SIGNALS] = 1
        gains[Total.QUALITIES] = _known(quality)
        gains[Total.LEVEL_FIT] = sureness * (quality - expected)
        gains[Total.LEVEL_MASS] = sureness * expected
        gains[Total.TOKENS_WEIGHT], gains[Total.LATENCY_WEIGHT] = trust.T[TOKENS:]
        gains[Total.TOKENS_RATIO], gains[Total.LATENCY_RATIO] = ratios.T
        gains[Total.INPUT_ESTIMATED] = self._estimated_in * _known(self._tokens_in)
        gains[Total.INPUT_COUNTED] = np.minimum(self._tokens_in, MAX_RATIO * self._estimated_in)
        gains[Total.ATTEMPTS], gains[Total.FAILURES] = _known(self._failed), self._failed
        gains[Total.LENS_SIGNALS], gains[Total.LENS_WEIGHT] = _known(u), weight
        gains[Total.LENS_U], gains[Total.LENS_U2] = weight * u, weight * u * u
        gains[np.isnan(gains)] = 0
        tally: Floats = gains @ (self._model[:, None] == np.arange(len(self._state.trends.roster)))
        return tally

    def examples(self, levels: Floats) -> Rows:
        """For the regressions. `levels` is (roster,): how much of each quality its model's level already explains."""
        quality = self._quality - levels[self._model] * self._expected - TYPICAL_QUALITY
        examples = np.zeros(len(quality), EXAMPLE)
        examples["features"], examples["model"] = self._features, self._model
        examples["predicted"], examples["trust"] = self._predicted, self._trust
        examples["actual"][:, QUALITY] = np.where(self._has_features, quality, np.nan)
        examples["actual"][:, TOKENS:] = self._predicted[:, TOKENS:] + self._surprise
        useful: Rows = examples[_known(examples["actual"]).any(1)]
        return useful

    def verdicts(self) -> tuple[Integers, Floats]:
        """For the geometry: requests and models, as (2, verdicts), and how far each answer was above expectation."""
        by_lens = np.tanh(self._u - typical_u(self._state.trends.recent))
        verdicts = np.where(_known(self._quality), self._quality - self._expected, by_lens)
        judged = self._has_features & _known(verdicts)
        return np.array([self._serial, self._model])[:, judged], verdicts[judged]

    def cap_change_usd(self) -> float:
        in_period = self._serial >= self._state.progress.cap_from
        return float(np.nansum((self._paid(MAX_CAPPED_COST) - self._replaced_usd) * in_period))

    def _read(self) -> None:
        waiting, places = self._state.progress.waiting, self._state.manifest.places
        signals = [each.signal for each in waiting]
        self._place = np.array([places[s.model] for s in signals])
        self._serial = np.array([each.request for each in waiting])
        self._u, self._failed = np.array([(each.u, each.failed) for each in waiting]).T
        numbers = [(s.weight, s.quality, s.cost_usd, s.latency_s, s.input_tokens, s.output_tokens) for s in signals]
        self._weight, self._quality, self._cost, self._latency, self._tokens_in, self._tokens_out = np.array(
            numbers, float
        ).T
        # A failure is no poor answer, and neither it nor a refusal says how long a real answer is, or takes.
        self._quality[[s.status in FAILURES for s in signals]] = np.nan
        self._unanswered = [s.status not in (None, "ok") for s in signals]

    def _predict(self) -> None:
        """By today's predictors, so that late feedback is not judged against an old belief."""
        window, predictors, place = self._state.requests, self._predictors, self._place
        self._matched = self._serial >= 0
        self._pending = window.rows[window.slots(self._serial) * self._matched]
        self._has_features = self._serial >= self._state.progress.features_from
        self._features = self._pending["features"] * self._has_features[:, None]
        own = predictors.raw(design(self._features))[np.arange(len(place)), :, place]
        self._predicted = np.where(self._has_features[:, None], own, predictors.typical.T[place])  # (signals, targets)
        self._expected = predictors.quality(self._predicted[:, QUALITY])

    def _price(self, prices: Floats, ratio: Floats) -> None:
        """Tokens give a cost, and a cost gives tokens, but only at the prices that were in force."""
        price_in, price_out = prices
        self._estimated_in = np.where(self._matched, self._pending["input_tokens"], np.nan)
        cost_in = price_in * np.where(_known(self._tokens_in), self._tokens_in, self._estimated_in * ratio)
        convertible = (price_out > 0) & (~self._matched | (self._serial >= self._state.progress.prices_from))
        implied = (self._cost - cost_in) / np.where(convertible, price_out, np.nan)
        # A cost below that of the estimated input alone shows that the estimate is too high.
        too_high = (implied < 0) & (self._cost > 0) & ~_known(self._tokens_in) & ~_known(self._tokens_out)
        at_most = 0.9 * self._cost / np.where(too_high, price_in, np.nan)
        self._tokens_in = np.where(too_high, np.maximum(at_most, self._estimated_in / 2), self._tokens_in)
        self._tokens_out = np.where(_known(self._tokens_out), self._tokens_out, implied)
        self._cost = np.where(_known(self._cost), self._cost, cost_in + price_out * self._tokens_out)
        predicted = cost_in + price_out * TYPICAL[0] * np.exp(np.minimum(self._predicted[:, TOKENS], 20.0))
        self._usual_cost = np.maximum(self._pending["reserved_usd"], predicted)

    def _compare(self) -> None:
        logs = np.log((np.maximum(np.array([self._tokens_out, self._latency]).T, 0) + PADDING) / TYPICAL)
        self._surprise = (logs - self._predicted[:, TOKENS:]).clip(-MAX_LOG_SURPRISE, MAX_LOG_SURPRISE)
        self._surprise[self._unanswered] = np.nan
        seen = self._predictors.counts.T[self._place]
        self._trust = seen / (seen + HALF_TRUSTED_AT) * _known(np.column_stack([self._quality, self._surprise]))

    def _settle(self) -> None:
        """A request's first cost replaces its reservation, another model's is extra, and a second report is NaN."""
        costed = self._matched & _known(self._cost)
        columns = self._serial, self._model, self._pending["settled_by"], self._pending["reserved_usd"]
        payers: dict[int, int] = {}
        amounts = []
        for request, model, before, reserved in zip(*(column[costed].tolist() for column in columns), strict=True):
            before = payers.get(request, before)
            amounts.append(reserved if before < 0 else np.nan if before == model else 0.0)
            payers[request] = model
        self.settled = list(payers.items())
        self._replaced_usd = np.full(len(costed), np.nan)
        self._replaced_usd[costed] = amounts

    def _paid(self, at_most: float) -> Floats:
        paid: Floats = np.minimum(self._cost, at_most * self._usual_cost) * _known(self._replaced_usd)
        return paid
