"""What a shard expects of each model right now: the slow predictors, corrected by the recent trends."""

from typing import NamedTuple

import numpy as np

from signalbox.core.budget.prices import Prices
from signalbox.core.learning import levels
from signalbox.core.learning.predictors import MAX_LOG, PADDING, TYPICAL, Predictors, from_logs
from signalbox.core.learning.pulse import Recovery
from signalbox.core.learning.standing import Standing
from signalbox_state.arrays import Flags, Floats, shortened
from signalbox_state.sums import QUALITY, TOKENS
from signalbox_state.totals import Total, both

CONTEXT_DOUBT = 0.1
"""How much of the doubt about a model's slopes drives exploration. At 1 it would explore on every unusual prompt."""
MEAN_PRIOR = 4.0
"""The outcomes that the prior on a model's mean quality is worth. Fewer make the first choices more adventurous."""
SHIFT_PRIOR = 100.0
"""The outcomes that the long-run length and speed are worth against recent ones. Fewer follow a change, and noise."""


class Sizes(NamedTuple):
    """What the cost of some requests depends on, apart from the length of their answers."""

    tokens: Floats  # (requests,): of input
    seen: Floats | None  # (requests, models): the part of the input that a model has in its cache, if any has
    max_tokens: Floats | None  # (requests,): infinite where there is no limit, if any has one


class Forecast(NamedTuple):
    """(requests, models), or (3, requests, models) for the mean, the 5% bound and the 95% bound."""

    quality: Floats
    quality_variance: Floats  # of the estimate, not of the outcome
    output_tokens: Floats
    cost: Floats
    latency: Floats
    recovery: Recovery | None  # only if some request has a ceiling


class Forecaster:
    def __init__(self, predictors: Predictors, standing: Standing, prices: Prices) -> None:
        self.standing, self.predictors, self._prices = standing, predictors, prices
        self._level = 1 + levels.mean(standing.levels)
        self._level_variance = levels.upside(standing.levels)
        self._variance = predictors.variance * CONTEXT_DOUBT
        self._variance[0] = predictors.noise / (predictors.counts[QUALITY] + MEAN_PRIOR)

        # Recent ratios of actual to predicted, shrunk toward the long-run ones, follow a change in length or speed.
        weight, ratio = standing.recent[both(Total.TOKENS_WEIGHT)], standing.recent[both(Total.TOKENS_RATIO)]
        self._shift = (ratio / predictors.mean_factor + SHIFT_PRIOR) / (weight + SHIFT_PRIOR)
        factors = np.array([predictors.mean_factor, *predictors.bound_factors])
        self._factors = (factors * self._shift * TYPICAL[:, None])[:, None]

    def forecast(self, x: Floats, sizes: Sizes, has_ceiling: Flags | None = None) -> Forecast:
        """`has_ceiling` is (requests, 2), for cost and latency."""
        predictors, recovery = self.predictors, None
        raw = predictors.raw(x)
        usual = predictors.quality(raw[:, QUALITY])
        variance = (x * x) @ self._variance + self._level_variance * usual * usual
        amounts = np.maximum(np.exp(np.minimum(raw[:, TOKENS:], MAX_LOG)) * self._factors - PADDING[:, None], 0)
        if has_ceiling is not None:
            usual_high, leaning = predictors.usual_high + np.log(self._shift), raw - predictors.typical
            recovery = Recovery(self.standing, usual_high, leaning[:, TOKENS:])
            amounts = np.minimum(amounts, np.where(has_ceiling[..., None], from_logs(recovery.bounds()), np.inf))
        output = amounts[:, :, 0]
        if sizes.max_tokens is not None:
            output = np.minimum(output, sizes.max_tokens[:, None])
        cost = self.cost(sizes, output)
        if sizes.seen is not None:  # The upper bound must hold if the cache has expired.
            cost[:2] = self.cost(sizes, output[:2], sizes.seen * self.standing.hit_rate)
        return Forecast(
            quality=shortened(np.minimum(usual * self._level, 1.0)),
            quality_variance=variance,
            output_tokens=output,
            cost=cost,
            latency=shortened(amounts[:, :, 1]),
            recovery=recovery,
        )

    def cost(self, sizes: Sizes, output_tokens: Floats, cached: Floats | float | None = None) -> Floats:
        """`output_tokens` ends in (requests, models)."""
        ratio = self.standing.token_ratio
        counted = sizes.tokens[:, None] * ratio
        price = self._prices.table(counted)
        if cached is None:
            cost: Floats = price.uncached(counted, output_tokens)
        else:
            cost = price.cost(counted, output_tokens, cached * ratio)
        cost *= self.standing.bill_ratio
        return cost

    def outcome_variance(self, forecast: Forecast) -> Floats:
        return forecast.quality_variance + self.predictors.dispersion * forecast.quality * (1 - forecast.quality)
