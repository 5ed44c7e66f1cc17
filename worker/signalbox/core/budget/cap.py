"""The hard cap on a period's spend. A decision reserves its predicted cost, so a burst cannot outrun its outcomes."""

from collections.abc import Callable, Sequence

import numpy as np

from signalbox.core.decision.policy import Choice, Screening
from signalbox.core.learning.forecast import Forecast
from signalbox_schemas.manifest import Manifest
from signalbox_state.arrays import Flags


def within(
    manifest: Manifest,
    room_usd: float,
    times: Sequence[float],
    screening: Screening,
    forecast: Forecast,
    feasible: Flags,
    choose_among: Callable[[Flags], Choice],
) -> Choice:
    """Choose so that each model's upper cost fits in what the requests before it have left.

    Each round fixes at least one more request, and when the cap is far off or long since reached, the first fixes all.
    """
    rows, needed = np.arange(len(feasible)), np.maximum(forecast.cost[0], forecast.cost[2])
    fits = needed <= room_usd
    while True:
        choice = choose_among(feasible & fits)
        reserved = forecast.cost[0][rows, choice.chosen] * choice.served
        room = room_usd - np.concatenate([[0.0], reserved.cumsum()[:-1]])
        if np.array_equal(fits, fits := needed <= room[:, None]):
            break
    screening.cap_room_usd = room.tolist()
    for row, model in np.argwhere(~fits).tolist():
        screening.excluded[row].setdefault(manifest.names[model], []).append("budget_cap")
    period_s = manifest.budget.period_s
    for row in np.flatnonzero(feasible.any(1) & ~choice.served).tolist():
        screening.retry_after_s[row] = period_s - times[row] % period_s
    return choice
