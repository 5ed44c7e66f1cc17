"""History rows as arrays."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from signalbox_schemas.events import FAILURES, HistoryRow
from signalbox_state.arrays import Floats


class Table(NamedTuple):
    """(rows, models) each, with NaN for what is unknown."""

    quality: Floats
    cost_usd: Floats
    latency_s: Floats
    input_tokens: Floats
    output_tokens: Floats
    failed: Floats


def models_in(rows: Sequence[HistoryRow]) -> list[str]:
    return sorted({model for row in rows for model in row.outcomes})


def outcome_table(rows: Sequence[HistoryRow], models: Sequence[str]) -> Table:
    """Names match in any letter case.

    The cost and time of a call that gave no answer say nothing about one that does.
    """
    places = {model.casefold(): place for place, model in enumerate(models)} | {
        model: place for place, model in enumerate(models)
    }
    table = np.full((len(rows), len(models), len(Table._fields)), np.nan)
    for row, cells in zip(rows, table, strict=True):
        for model, o in row.outcomes.items():
            if (place := places.get(model, places.get(model.casefold()))) is None:
                continue
            if o.status in (None, "ok"):
                cells[place] = o.quality, o.cost_usd, o.latency_s, o.input_tokens, o.output_tokens, False
            else:
                failed = o.status in FAILURES
                cells[place] = None if failed else o.quality, None, None, None, None, failed
    return Table(*table.transpose(2, 0, 1))


def cost_unit(rows: Sequence[HistoryRow]) -> float | None:
    """The mean cost of the most accurate model or, with no qualities, of the dearest.

    Lambda is then a share of that.
    """
    table = outcome_table(rows, models_in(rows))
    quality, cost = (np.ma.masked_invalid(values).mean(0) for values in table[:2])
    if not cost.count():
        return None
    return float(cost.filled(0.0)[(quality if quality.count() else cost).argmax()]) or float(cost.max()) or None
