"""Fast learning. Whatever the tally has gained, on this shard or another, moves the levels, recent means and pace."""

import numpy as np
from msgspec.structs import replace

from signalbox.core.budget import pacing
from signalbox.core.learning import levels
from signalbox_schemas.manifest import Manifest
from signalbox_state.arrays import Floats
from signalbox_state.news import Total, aligned
from signalbox_state.shard import Trends

RECENT_SIGNALS = 500.0
"""Recent means fade by e over this many signals."""

_ANSWERS = np.array([Total.QUALITIES, Total.LENS_WEIGHT, Total.SIGNALS])


def initial(models: tuple[str, ...]) -> Trends:
    nothing = np.zeros((len(Total), len(models)))
    return Trends(
        models, nothing, nothing, nothing, levels.normal(len(models)), np.zeros(len(models)), np.zeros(len(_ANSWERS))
    )


def enrolled(trends: Trends, models: tuple[str, ...]) -> Trends:
    """With any new models added to the roster."""
    roster = tuple(dict.fromkeys(trends.roster + models))
    own, others, recent = (aligned(part, trends.roster, roster) for part in (trends.own, trends.others, trends.recent))
    chances = np.hstack([trends.levels, levels.normal(len(roster) - len(trends.roster))])
    heard = (own + others)[Total.QUALITIES].sum()
    joined_after = np.pad(trends.joined_after, (0, len(roster) - len(trends.roster)), constant_values=heard)
    return replace(
        trends, roster=roster, own=own, others=others, recent=recent, levels=chances, joined_after=joined_after
    )


def advanced(trends: Trends, manifest: Manifest, own: Floats, others: Floats, gain: Floats) -> Trends:
    """The trends once the tallies are `own` and `others`, which together have grown by `gain`."""
    gained = gain.sum(1)
    requests = float(gained[Total.REQUESTS])
    return replace(
        trends,
        own=own,
        others=others,
        recent=trends.recent * np.exp(-gained[Total.SIGNALS] / RECENT_SIGNALS - requests / (50 * RECENT_SIGNALS))
        + gain,
        levels=levels.updated(
            trends.levels, gain[Total.LEVEL_FIT], gain[Total.LEVEL_MASS], gained[Total.QUALITIES], requests
        ),
        unanswered=(trends.unanswered + requests) * (gained[_ANSWERS] <= 0),
        pace=pacing.paced(trends.pace, manifest, (own + others).sum(1), requests),
    )
