"""What a shard expects of each model right now: the slow predictors, corrected by the recent trends."""

from typing import NamedTuple

import numpy as np

from signalbox.core.budget import pacing
from signalbox.core.learning import levels
from signalbox.core.learning.predictors import PADDING, TYPICAL, Predictors
from signalbox_schemas.manifest import Manifest
from signalbox_state.arrays import Floats, Integers
from signalbox_state.news import Total
from signalbox_state.shard import Trends
from signalbox_state.sums import QUALITY

CONTEXT_DOUBT = 0.1
NOVELTY = 1.0
PATIENCE = 64.0
STRAY_FAILURES = 2.0
GRADED_DISCOUNT = 0.96


class Forecast(NamedTuple):
    """(requests, models), or (3, requests, models) for the mean, the 5% bound and the 95% bound."""

    quality: Floats
    quality_variance: Floats  # of the estimate, not of the outcome
    cost: Floats
    latency: Floats


def prices_of(manifest: Manifest, models: tuple[str, ...]) -> Floats:
    """(2, models): dollars a token, in and out."""
    declared = (manifest.models[name] for name in models)
    return np.array([(model.input_usd_per_mtok / 1e6, model.output_usd_per_mtok / 1e6) for model in declared]).T


def input_ratio(totals: Floats, record: Floats) -> Floats:
    """(models,): the tokens that each model has counted for each one that was estimated."""
    ratio: Floats = (totals[Total.INPUT_COUNTED] + record[1] + 1000) / (
        totals[Total.INPUT_ESTIMATED] + record[0] + 1000
    )
    return ratio


def typical_u(recent: Floats) -> float:
    """The recent lens evidence on all models together."""
    return float(recent[Total.LENS_U].sum() / (recent[Total.LENS_WEIGHT].sum() + 3))


class Outlook:
    def __init__(
        self,
        manifest: Manifest,
        predictors: Predictors,
        trends: Trends,
        active: Integers,
        prices: Floats,
        record: Floats,
    ) -> None:
        """`active` places the manifest's models in the roster. `record` is (4, models): their track records."""
        totals, recent, chances = (
            (trends.own + trends.others)[:, active],
            trends.recent[:, active],
            trends.levels[:, active],
        )
        self._predictors = predictors
        self._level = 1 + levels.mean(chances)
        self._level_variance = levels.upside(chances)
        self._variance = predictors.variance * CONTEXT_DOUBT
        self._variance[0] = predictors.noise / (predictors.counts[QUALITY] + 4)
        self._input_price, self._output_price = prices[0] * input_ratio(totals, record), prices[1]

        # Recent ratios of actual to predicted, shrunk toward the long-run ones, follow a change in length or speed.
        weight, ratio = (
            recent[Total.TOKENS_WEIGHT : Total.TOKENS_RATIO],
            recent[Total.TOKENS_RATIO : Total.INPUT_ESTIMATED],
        )
        shift = (ratio / predictors.mean_factor + 100) / (weight + 100)
        self._factors = (np.array([predictors.mean_factor, *predictors.bound_factors]) * shift * TYPICAL[:, None])[
            :, None
        ]

        past = 100 / (record[2] + 100) * np.exp(-totals[Total.ATTEMPTS] / 500)  # The history gives way to live traffic.
        failures = np.maximum(recent[Total.FAILURES] + past * record[3] - STRAY_FAILURES, 0)
        self.failure_rate = failures / (recent[Total.ATTEMPTS] + past * record[2] + 10)
        # A model with little lens evidence is taken to be like the others, not to be neutral.
        lens_weight, lens_u = recent[Total.LENS_WEIGHT], recent[Total.LENS_U]
        usual_u = typical_u(recent)
        # Where answers are also graded, the grades say the same and say it for each kind of prompt,
        # so lenses step back.
        graded = min(recent[Total.QUALITIES].sum() / (recent[Total.LENS_SIGNALS].sum() + 1e-9), 1.0)
        voice = 1 - GRADED_DISCOUNT * graded
        self.signals = voice * (lens_u + 3 * usual_u) / (lens_weight + 3)
        lens_variance = max(recent[Total.LENS_U2].sum() / (lens_weight.sum() + 1e-9) - usual_u**2, 0) + 0.25
        self._lens_doubt = (voice * manifest.objective.beta_signals) ** 2 * lens_variance / (lens_weight + 1)

        # A newcomer's prior is the average model, which may be far below the best. This buys it a hearing.
        known = predictors.counts[QUALITY]
        heard = 1 + known + totals[Total.REQUESTS] / 10
        head_start = trends.joined_after[active] + max(known.sum() - totals[Total.QUALITIES].sum(), 0)
        self._novelty = (NOVELTY * head_start / (head_start + 200) / heard) ** 2

        answered = totals[[Total.QUALITIES, Total.LENS_WEIGHT, Total.SIGNALS]].sum(1)
        self._unanswered = trends.unanswered + np.array([0, 0 if answered[1] else 1e9, 0])
        self._patience = PATIENCE + np.minimum(16 * answered, 4096)
        self.cost_lambda = pacing.cost_lambda(trends.pace, manifest)

    def forecast(self, x: Floats, input_tokens: Floats) -> Forecast:
        raw = self._predictors.raw(x)
        usual = self._predictors.quality(raw[:, QUALITY])
        amounts = np.maximum(np.exp(np.minimum(raw[:, 1:], 20.0)) * self._factors - PADDING[:, None], 0)
        cost = amounts[:, :, 0] * self._output_price + input_tokens[:, None] * self._input_price
        variance = (x * x) @ self._variance + self._level_variance * usual * usual
        return Forecast(np.minimum(usual * self._level, 1.0), variance, cost, amounts[:, :, 1])

    def outcome_variance(self, forecast: Forecast) -> Floats:
        return forecast.quality_variance + self._predictors.dispersion * forecast.quality * (1 - forecast.quality)

    def doubt(self, forecast: Forecast, since_stride: int) -> tuple[Floats, Floats]:
        """The doubt that exploring could remove, (requests, models), and how much of the floor to keep, (requests,).

        Each kind of doubt fades as requests go by with no feedback of that kind, since exploring then buys nothing.
        """
        waited = np.arange(since_stride, since_stride + len(forecast.quality), dtype=float)[:, None]
        fade = 1 / (1 + ((waited + self._unanswered) / self._patience) ** 2)
        squared = fade * fade
        doubt = np.sqrt(
            squared[:, :1] * (forecast.quality_variance + self._novelty) + squared[:, 1:2] * self._lens_doubt
        )
        return doubt, fade[:, 2]
