"""A step of the geometry, from the requests since the last one and the verdicts on their answers."""

import math

import numpy as np
from msgspec.structs import replace

from signalbox.core.geometry import landscape
from signalbox.core.learning import flaws, levels
from signalbox_schemas.records import Step
from signalbox_state.arrays import Floats
from signalbox_state.learning import Trends
from signalbox_state.prior import Geometry
from signalbox_state.shard import ShardState

MAX_VERDICTS = 256
"""A step learns from at most this many of each kind of example, which bounds its time."""
JUDGE_FREE_WEIGHT = 0.25
"""What a confident decision counts for, beside an outcome that was far above expectation."""
FIRST_STEPS = 128
"""The requests between the first steps. It grows from there to `geometry.stride`."""
THRESHOLD_MEMORY = 512
"""The requests over which the boundary's threshold follows the traffic."""
FLAW_SHOCK = 2.0
"""The drift that a model's broken answers count for. More shrink the trust radius further."""


def is_due(state: ShardState, trends: Trends) -> bool:
    """At the usual time, or as soon as a model is found broken, unless the radius has already answered a shock."""
    marks, decided = state.learning.marks, state.windows.requests.next
    is_calm = state.learning.geometry.trust_region.drift_ema < FLAW_SHOCK / 2
    is_urgent = trends.flaws is not None and is_calm and decided > marks.step_from and flaws.is_alarmed(trends).any()
    return decided >= marks.step_at or bool(is_urgent)


def stepped(state: ShardState, trends: Trends) -> tuple[Geometry, Step]:
    window, settings = state.windows.requests, state.manifest.geometry
    decided = window.rows[window.place_of(state.learning.marks.step_from) :]
    served = decided.compress(decided["model"] >= 0)
    shares = np.bincount(served["model"], minlength=len(trends.roster)) / max(len(served), 1)
    shock = 2 * float(shares @ np.abs(levels.mean(trends.levels))) + FLAW_SHOCK * flaws.is_alarmed(trends).any()
    shape, drift = landscape.watched(state.learning.geometry, decided["features"], shock, settings.min_radius)
    if len(served):
        latest = threshold(shape.boundary_threshold, served["risk"], state.manifest.boundary.share)
        shape = replace(shape, boundary_threshold=latest)

    unjudged = served[:: len(served) // MAX_VERDICTS + 1] if state.manifest.learning.judge_free else served[:0]
    features = np.concatenate([unjudged["features"], window.rows["features"][trends.judged[0]]])
    owners = np.concatenate([unjudged["model"], trends.judged[1]])
    weights = np.concatenate([JUDGE_FREE_WEIGHT * unjudged["confidence"].astype(float), trends.verdicts])
    return landscape.stepped(shape, settings, features, owners, weights, trends.roster, drift)


def interval(state: ShardState, step: Step) -> int:
    """The requests until the next step: fewer early on, and while the radius is shrunk."""
    usual = min(state.manifest.geometry.stride, FIRST_STEPS + state.windows.requests.next // 4)
    return math.ceil(usual * max(step.trust_region.radius**4, 0.125))


def threshold(previous: float, risks: Floats, share: float) -> float:
    """Follows the risk that `share` of recent requests exceed, so that the boundary flag marks a few on any traffic."""
    quantile = float(np.sort(risks)[round((1 - share) * (len(risks) - 1))])
    latest = quantile * (1 + 1e-6)  # Risks are kept in single precision.
    return previous + (latest - previous) * min(1.0, len(risks) / THRESHOLD_MEMORY) if previous else latest
