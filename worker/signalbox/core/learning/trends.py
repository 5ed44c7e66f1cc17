"""Fast learning. Whatever the totals have gained, on this shard or another, moves the levels, recent means and pace."""

import numpy as np
from msgspec.structs import replace

from signalbox.core.budget import pacing
from signalbox.core.learning import levels
from signalbox_schemas.manifest import Manifest
from signalbox_state.arrays import Floats
from signalbox_state.learning import PULSE_ROWS, Trends
from signalbox_state.totals import Total, aligned

RECENT_SIGNALS, RECENT_REQUESTS = 500.0, 25_000.0
"""Recent means fade by e over this many signals and, so that they fade with no feedback too, this many requests."""
RECENT_BILLS = 100.0
"""A model's surcharge fades only over this many bills of its own, as it is no less true while the model is unused."""

ANSWERS = np.array([Total.QUALITIES, Total.LENS_WEIGHT, Total.SIGNALS])
_BILLS = slice(Total.COMPARED_BILLS, Total.REPORTED_USD + 1)


def initial(models: tuple[str, ...]) -> Trends:
    nothing = np.zeros((len(Total), len(models)))
    return Trends(
        roster=models,
        own=nothing,
        others=nothing,
        recent=nothing,
        levels=levels.normal(len(models)),
        joined_after=np.zeros(len(models)),
        unanswered=np.zeros(len(ANSWERS)),
        pulse=np.zeros((PULSE_ROWS, 2, len(models))),
    )


def enrolled(trends: Trends, models: tuple[str, ...]) -> Trends:
    """With any new models added to the roster."""
    roster = tuple(dict.fromkeys(trends.roster + models))
    wider = {
        name: aligned(getattr(trends, name), trends.roster, roster) for name in ("own", "others", "recent", "pulse")
    }
    newcomers, heard = len(roster) - len(trends.roster), (trends.own + trends.others)[Total.QUALITIES].sum()
    return replace(
        trends,
        roster=roster,
        levels=np.hstack([trends.levels, levels.normal(newcomers)]),
        joined_after=np.pad(trends.joined_after, (0, newcomers), constant_values=heard),
        **wider,
    )


def repriced(trends: Trends, models: list[str]) -> Trends:
    """How their bills compared with their old prices says nothing about the new ones."""
    recent = trends.recent.copy()
    recent[_BILLS, [trends.roster.index(model) for model in models]] = 0
    return replace(trends, recent=recent)


def advanced(trends: Trends, manifest: Manifest, own: Floats, others: Floats, gain: Floats) -> Trends:
    """The trends once the totals are `own` and `others`, which together have grown by `gain`."""
    gained = gain.sum(1)
    requests = float(gained[Total.REQUESTS])
    recent = trends.recent * np.exp(-gained[Total.SIGNALS] / RECENT_SIGNALS - requests / RECENT_REQUESTS) + gain
    recent[_BILLS] = trends.recent[_BILLS] * np.exp(-gain[Total.COMPARED_BILLS] / RECENT_BILLS) + gain[_BILLS]
    return replace(
        trends,
        own=own,
        others=others,
        recent=recent,
        levels=levels.updated(
            trends.levels, gain[Total.LEVEL_FIT], gain[Total.LEVEL_MASS], gained[Total.QUALITIES], requests
        ),
        unanswered=(trends.unanswered + requests) * (gained[ANSWERS] <= 0),
        pace=pacing.paced(trends.pace, manifest, (own + others).sum(1), requests),
    )


def without_verdicts(trends: Trends) -> Trends:
    return replace(trends, judged=trends.judged[:, :0], verdicts=trends.verdicts[:0])
