"""What it is worth that a checked request, routed by utility, may ask another model once it has seen an answer.

A step will keep the first answer, or ask the best other model if that has more utility than the answer has quality.
The mean of that excess, over the answers that a model tends to give, is its second chance. It is added to the model's
utility in choosing whom to ask first, which favours a cheap model whose poor answers are easy to tell.
"""

from collections.abc import Sequence

import numpy as np

from signalbox.core.decision import steering
from signalbox.core.decision.comparisons import may_be_repeated
from signalbox.core.decision.openings import limit_broken
from signalbox.core.decision.policy import Batch, Policy, Scores
from signalbox.core.learning.answer_scores import SHARED_TROUBLE
from signalbox.core.learning.forecast import Forecast
from signalbox_schemas.records import Constraints
from signalbox_state.arrays import Flags, Floats

BELIEVED = 0.5
"""The share of a second chance that is counted. On recorded answers, counting all of it did no better than none."""


def checked_rows(policy: Policy, batch: Batch, asked: Sequence[Constraints], feasible: Flags) -> list[int]:
    """The requests that are routed by utility and whose answers will be checked, since another model may be asked."""
    manifest, has_choice = policy.manifest, feasible.sum(1) > 1
    if manifest.baseline is not None:
        has_choice &= ~steering.governed(manifest, manifest.baseline, asked, feasible)
    rows: list[int] = np.flatnonzero(has_choice).tolist()
    return [row for row in rows if batch.requests[row].cascade and may_be_repeated(batch.requests[row], asked[row])]


def worth(
    policy: Policy,
    batch: Batch,
    asked: Sequence[Constraints],
    forecast: Forecast,
    scores: Scores,
    feasible: Flags,
    rows: list[int],
) -> Floats:
    """(rows, models)"""
    assert policy.answer_spread is not None
    flawed, lifts = policy.answer_spread
    # A step weighs only these of the utility's terms.
    quality, failures, cost, latency = scores.terms[:4, rows]
    asking = np.where(feasible[rows], quality + failures + cost + latency, -np.inf)
    runner_up, leader = np.argsort(asking, axis=1, kind="stable")[:, -2:].T[..., None]
    second = np.where(np.arange(asking.shape[1]) == leader, runner_up, leader)
    instead = np.take_along_axis(asking, second, 1)
    excess = (instead - quality - failures)[..., None] - (1 - SHARED_TROUBLE) * lifts
    gain: Floats = flawed * np.maximum(instead, 0) + (1 - flawed) * np.maximum(excess, 0).mean(-1)

    most_usd, most_s = (
        bounds[2, rows] + np.take_along_axis(bounds[2, rows], second, 1) for bounds in (forecast.cost, forecast.latency)
    )
    for place, row in enumerate(rows):
        both_calls = zip(most_usd[place].tolist(), most_s[place].tolist(), strict=True)
        gain[place] *= [limit_broken(asked[row], batch.times[row], *most) is None for most in both_calls]
    return BELIEVED * gain
