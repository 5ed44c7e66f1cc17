"""What version 1 had learned, in today's form."""

import hashlib
from typing import Any

import numpy as np
from msgspec import Raw
from msgspec.structs import asdict, replace

from signalbox_state.arrays import Floats, Rows
from signalbox_state.learning import PULSE_ROWS, Trends
from signalbox_state.packing import decoded, wrapped
from signalbox_state.prior import Prior
from signalbox_state.sums import EXAMPLE, TOKENS, folded
from signalbox_state.totals import Total
from signalbox_state.v1 import stored

KEPT_TOKENS = 5000.0
"""What its comparisons of counted with estimated input tokens are still worth, as it estimated them in another way.

More would hold the old ratio for longer against today's counts, and fewer would let a few requests swing it.
"""
PULSE_WEIGHT = 32.0
"""The most outcomes that a pulse stands for."""


def prior(packed: Raw) -> Prior | None:
    """It keeps its digest, by which logs and other shards know it."""
    old: Prior | None = decoded(packed, Prior | None)
    if old is None:
        return None
    records = {}
    for model, record in old.records.items():
        estimated, counted = _lightened(record.input_estimated, record.input_counted)
        records[model] = record._replace(input_estimated=float(estimated), input_counted=float(counted))
    return replace(old, records=records, digest=hashlib.sha256(wrapped(bytes(packed), 1)).hexdigest()[:32])


def totals(tally: Floats) -> Floats:
    rows = dict(zip(stored.TOTALS, tally, strict=True))
    rows["REPLACED_USD"] = rows.pop("SETTLED_USD")
    rows["REPLACING_USD"] = rows["BILLED_USD"] = rows.pop("SPENT_USD")
    rows["RESERVED_USD"] = rows["RESERVED_USD"] - rows["REPLACED_USD"]
    rows["INPUT_ESTIMATED"], rows["INPUT_COUNTED"] = _lightened(rows["INPUT_ESTIMATED"], rows["INPUT_COUNTED"])
    return np.array([rows.get(total.name, np.zeros(tally.shape[1])) for total in Total])


def examples(old: Rows) -> Rows:
    return by_name(old, EXAMPLE)


def trends(saved: stored.Checkpoint, held: range) -> Trends:
    """`held` has the serial numbers of the requests in the window."""
    old = saved.trends
    is_held = (held.start <= old.judged[0]) & (old.judged[0] < held.stop)
    changed = {
        "own": totals(old.own),
        "others": totals(old.others),
        "recent": totals(old.recent),
        "pulse": _pulse(saved),
        "judged": old.judged[:, is_held] - np.array([[held.start], [0]]),
        "verdicts": old.verdicts[is_held],
    }
    return Trends(**asdict(old) | changed)


def by_name(old: Rows, row: np.dtype[np.void]) -> Rows:
    """The fields that both kinds of row have, and zeros in the rest."""
    new = np.zeros(len(old), row)
    for name in set(row.names or ()) & set(old.dtype.names or ()):
        new[name] = old[name]
    return new


def _lightened(estimated: Any, counted: Any) -> tuple[Any, Any]:
    scale = KEPT_TOKENS / np.maximum(estimated, KEPT_TOKENS)
    return estimated * scale, counted * scale


def _pulse(saved: stored.Checkpoint) -> Floats:
    """Version 1 kept none, so the long-run lengths and latencies stand in for the last few.

    With an empty pulse, a model that is known to be slow would pass for unknown, and be tried under any ceiling.
    """
    roster, now = saved.trends.roster, saved.progress.clock
    pulse = np.zeros((PULSE_ROWS, 2, len(roster)))
    for target, by_model in enumerate(folded(saved.sums, examples(saved.examples), roster, np.inf)[TOKENS:]):
        for place, model in enumerate(roster):
            if (moments := by_model.get(model)) is not None and moments.count > 0:
                mean, square = moments.gram[[0, -1], -1] / moments.count
                # No leaning and no best bound yet, and then the times at which it was first heard, last heard and good.
                pulse[:, target, place] = min(moments.count, PULSE_WEIGHT), mean, square, 0, 0, now, now, now
    return pulse
