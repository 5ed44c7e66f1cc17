"""A stride's feedback, set against what was predicted, and turned into evidence."""

from collections.abc import Sequence
from types import SimpleNamespace

import numpy as np
from msgspec.structs import astuple

from signalbox.core.budget.prices import Prices
from signalbox.core.learning.predictors import TYPICAL_QUALITY, Predictors, to_logs
from signalbox.core.learning.standing import Standing
from signalbox_state.arrays import Flags, Floats, Integers, Rows
from signalbox_state.learning import Feedback
from signalbox_state.shard import ShardState
from signalbox_state.sums import EXAMPLE, QUALITY, TOKENS, design
from signalbox_state.totals import Total, both

# No one signal may count for more than this, however absurd it is.
MAX_LOG_SURPRISE = 4.0
MAX_RATIO = 12.0
MAX_PACED_COST = 20.0
MAX_LENS_U = 2.0
MAX_LENS_WEIGHT = 10.0

HALF_TRUSTED_AT = 100.0
"""A residual says little about a model's level or calibration until the predictor has seen this many outcomes."""
MIN_NOISE = 0.05
"""Grades are taken to vary at least this much, so that a run of equal ones does not make the next look decisive."""
INPUT_SHARE = 0.9
"""A cost that is below that of the estimated input alone is taken to be input by this share."""


def _known(values: Floats) -> Flags:
    return ~np.isnan(values)


class Outcomes:
    """Arrays have a row for each item of feedback, and NaN for what it did not say."""

    def __init__(
        self, state: ShardState, predictors: Predictors, standing: Standing, prices: Prices, places: Integers
    ) -> None:
        """`places` has, for each model of the roster, its place among those of the manifest."""
        self._state, self._predictors, self._standing = state, predictors, standing
        is_active = (places >= 0).tolist()
        self._said = _columns([each for each in state.learning.waiting if is_active[each.model]])
        self._said.quality -= self._said.lift  # A cascade keeps the answers that look best, which flatters their model.
        self._model, self._request = self._said.model.astype(int), self._said.request.astype(int)
        self._place = places[self._model]
        self._predict()
        self._count_tokens(prices)
        self._compare()

    def gain(self) -> Floats:
        """(totals, roster): what they add to the totals."""
        said = self._said
        gains = np.zeros((len(Total), len(self._model)))
        self._add_answers(gains)
        gains *= said.count * (1 - said.is_counted)
        gains[Total.SIGNALS] = (said.count > 0) * (1 - said.is_counted)
        self._add_counts(gains)
        self._add_money(gains)
        gains[np.isnan(gains)] = 0
        gain: Floats = gains @ (self._model[:, None] == np.arange(len(self._state.learning.trends.roster)))
        return gain

    def examples(self, levels: Floats) -> Rows:
        """For the regressions. `levels` is (roster,): how much of each quality its model's level already explains."""
        quality = self._said.quality - levels[self._model] * self._expected - TYPICAL_QUALITY
        examples = np.zeros(len(quality), EXAMPLE)
        examples["features"], examples["model"] = self._features, self._model
        examples["predicted"], examples["trust"] = self._predicted, self._trust
        examples["taken_back"] = self._said.count < 0
        examples["actual"][:, QUALITY] = np.where(self._has_features, quality, np.nan)
        examples["actual"][:, TOKENS:] = self._predicted[:, TOKENS:] + self._surprise
        useful: Rows = examples.compress(_known(examples["actual"]).any(1))
        return useful

    def verdicts(self) -> tuple[Integers, Floats]:
        """For the geometry: requests and models, as (2, verdicts), and how far each answer was above expectation."""
        said = self._said
        by_lens = np.tanh(said.u - self._standing.usual_u)
        verdicts = said.count * np.where(_known(said.quality), said.quality - self._expected, by_lens)
        judged = self._has_features & _known(verdicts)
        return np.array([self._request, self._model])[:, judged], verdicts[judged]

    def _predict(self) -> None:
        """By today's predictors, so that late feedback is not judged against an old belief."""
        predictors, place, rows = self._predictors, self._place, self._state.windows.requests.rows
        self._matched = self._request >= 0
        self._rows = rows.take(self._request * self._matched) if len(rows) else np.zeros(len(place), rows.dtype)
        self._has_features = self._matched & (self._rows["serial"] >= self._state.learning.marks.features_from)
        self._features = self._rows["features"] * self._has_features[:, None]
        own = predictors.raw(design(self._features))[np.arange(len(place)), :, place]
        self._predicted = np.where(self._has_features[:, None], own, predictors.typical.T[place])  # (items, targets)
        self._expected = predictors.quality(self._predicted[:, QUALITY])

    def _count_tokens(self, prices: Prices) -> None:
        """Where only a cost was told, it implies the tokens, but only at the prices that were in force."""
        said, place, standing = self._said, self._place, self._standing
        self._estimated_in = np.where(self._matched, self._rows["input_tokens"], np.nan)
        self._is_priced = ~self._matched | (self._rows["serial"] >= self._state.learning.marks.prices_from)
        self._expected_cached = self._rows["cached_tokens"] * self._matched * (self._rows["model"] == self._model)
        self._tokens_in, self._tokens_out = said.input_tokens, said.output_tokens
        if not (is_implied := _known(said.cost_usd) & ~_known(said.output_tokens) & self._is_priced).any():
            return
        ratio = standing.token_ratio[place]
        counted = np.where(_known(said.input_tokens), said.input_tokens, self._estimated_in * ratio)
        cached = self._expected_cached * ratio * standing.hit_rate[place]
        cached = np.minimum(np.where(_known(said.cached_tokens), said.cached_tokens, cached), counted)
        price = prices.of_each(place, counted)
        cost = np.where(is_implied, said.cost_usd / np.maximum(standing.bill_ratio[place], 1e-9), np.nan)
        implied = price.output_for(cost, counted, cached)
        self._tokens_out = np.where(is_implied, implied, said.output_tokens)
        # A cost below that of the estimated input alone shows that the estimate is too high.
        is_too_high = (implied < 0) & (cost > 0) & ~_known(said.input_tokens)
        at_most = INPUT_SHARE * counted * cost / np.where(is_too_high, price.cost(counted, 0.0, cached), np.nan)
        self._tokens_in = np.where(is_too_high, np.maximum(at_most, self._estimated_in / 2), said.input_tokens)

    def _compare(self) -> None:
        logs = to_logs(np.array([self._tokens_out, self._said.latency_s])).T
        self._surprise = (logs - self._predicted[:, TOKENS:]).clip(-MAX_LOG_SURPRISE, MAX_LOG_SURPRISE)
        seen = self._predictors.counts.T[self._place]
        self._trust = seen / (seen + HALF_TRUSTED_AT) * _known(np.column_stack([self._said.quality, self._surprise]))

    def _add_answers(self, gains: Floats) -> None:
        said, expected, trust = self._said, self._expected, self._trust
        # With no request to explain it, a quality is news about the model, and is believed at once.
        sureness = np.where(self._has_features, trust[:, QUALITY], _known(said.quality))
        sureness *= expected / max(self._predictors.noise, MIN_NOISE)
        gains[Total.QUALITIES] = _known(said.quality)
        gains[Total.LEVEL_FIT], gains[Total.LEVEL_MASS] = sureness * (said.quality - expected), sureness * expected
        gains[Total.ATTEMPTS], gains[Total.FAILURES] = _known(said.failed), said.failed
        gains[Total.APPRAISED], gains[Total.FLAWED] = _known(said.is_flawed), said.is_flawed

        surprise, predicted = self._surprise.T, self._predicted.T[TOKENS:]
        gains[both(Total.TOKENS_WEIGHT)] = trust.T[TOKENS:]
        gains[both(Total.TOKENS_RATIO)] = trust.T[TOKENS:] * np.minimum(np.exp(surprise), MAX_RATIO)
        gains[both(Total.TOKENS_SEEN)] = _known(surprise)
        actual, leaning = predicted + surprise, predicted - self._predictors.typical[TOKENS:, self._place]
        gains[both(Total.TOKENS_LOG)], gains[both(Total.TOKENS_LOG2)] = actual, actual**2
        gains[both(Total.TOKENS_PREDICTED)] = leaning * _known(surprise)

        u, weight = said.u.clip(-MAX_LENS_U, MAX_LENS_U), np.minimum(said.weight, MAX_LENS_WEIGHT) * _known(said.u)
        gains[Total.LENS_SIGNALS], gains[Total.LENS_WEIGHT] = _known(u), weight
        gains[Total.LENS_U], gains[Total.LENS_U2] = weight * u, weight * u * u

    def _add_counts(self, gains: Floats) -> None:
        estimated, cached = self._estimated_in, self._said.cached_tokens
        gains[Total.INPUT_ESTIMATED] = estimated * _known(self._tokens_in)
        gains[Total.INPUT_COUNTED] = np.minimum(self._tokens_in, MAX_RATIO * estimated)
        expected = self._expected_cached * self._standing.token_ratio[self._place]
        gains[Total.CACHE_EXPECTED] = expected * _known(cached)
        gains[Total.CACHE_COUNTED] = np.minimum(cached, expected)

    def _add_money(self, gains: Floats) -> None:
        said = self._said
        gains[Total.BILLED_USD], gains[Total.RESERVED_USD] = said.billed_usd, said.reserved_usd
        # A failure's freed reservation is left out, as failures are reported far more surely than bills are.
        replaced = np.where((said.billed_usd > 0) & (said.reserved_usd < 0), -said.reserved_usd, np.nan)
        replacing = np.minimum(said.billed_usd, MAX_PACED_COST * replaced)
        gains[Total.REPLACED_USD], gains[Total.REPLACING_USD] = replaced, replacing
        gains[Total.SURPRISE_USD2] = (replacing - replaced) ** 2
        listed = np.where((said.listed_usd > 0) & self._is_priced, said.listed_usd, np.nan)
        most = MAX_RATIO * listed * np.maximum(self._standing.bill_ratio[self._place], 1)
        gains[Total.COMPARED_BILLS], gains[Total.LISTED_USD] = _known(listed), listed
        gains[Total.REPORTED_USD] = np.minimum(said.reported_usd, most)


def _columns(feedback: Sequence[Feedback]) -> SimpleNamespace:
    """An array for each field of `Feedback`, under its name."""
    names = Feedback.__struct_fields__
    columns = np.full((len(names), len(feedback)), np.nan)
    for column, said in zip(columns, zip(*map(astuple, feedback), strict=True), strict=False):
        if said[0] is not None or said.count(None) < len(said):  # Most are all None, which NumPy is slow to convert.
            column[:] = said
    return SimpleNamespace(**dict(zip(names, columns, strict=True)))
