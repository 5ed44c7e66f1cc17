"""History rows as arrays."""

from collections.abc import Sequence
from operator import attrgetter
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
    cached_input_tokens: Floats
    cache_write_tokens: Floats
    failed: Floats


_measures_of = attrgetter(*Table._fields[:-1])
_QUALITY, _FAILED = Table._fields.index("quality"), Table._fields.index("failed")


def models_in(rows: Sequence[HistoryRow]) -> list[str]:
    return sorted({model for row in rows for model in row.outcomes})


def has_text(row: HistoryRow) -> bool:
    """A row of a redacted log has an empty prompt, and its size in `input_tokens`."""
    return row.prompt != ""


def outcome_table(rows: Sequence[HistoryRow], models: Sequence[str]) -> Table:
    """Outcomes of other models are left out. To match a manifest's aliases, call `with_declared_names` first.

    The cost and time of a call that gave no answer say nothing about one that does. A call that was `invalid` says
    nothing at all about the model.
    """
    places = {model: place for place, model in enumerate(models)}
    table = np.full((len(rows), len(models), len(Table._fields)), np.nan)
    for row, cells in zip(rows, table, strict=True):
        for model, o in row.outcomes.items():
            if (place := places.get(model)) is None or o.status == "invalid":
                continue
            if o.status in (None, "ok"):
                cells[place] = *_measures_of(o), False
            elif o.status in FAILURES:
                cells[place, _FAILED] = True
            else:
                cells[place, [_QUALITY, _FAILED]] = o.quality, False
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
