"""A batch's candidates, which are most of a certificate, written to msgpack straight from their array.

Making a Python float of each, only to encode and drop it, would take a third of a decision's time. The bytes are
exactly those of `Candidates`, and callers get a view that reads like one.
"""

from collections.abc import Sequence
from dataclasses import make_dataclass
from functools import lru_cache
from typing import Any

import msgspec
import numpy as np

from signalbox.core.decision.feasibility import Exclusions
from signalbox_schemas.codec import encode
from signalbox_schemas.records import Candidates
from signalbox_state.arrays import Floats, Integers

SHARED, COLUMNS = Candidates.__struct_fields__[:3], Candidates.__struct_fields__[4:]
"""What all of a batch share, and the columns that follow `excluded`."""

Shared = tuple[tuple[str, ...], tuple[float, ...], tuple[float, ...]]


@lru_cache(maxsize=8)
def _layout(models: int) -> tuple[Any, Integers]:
    """The columns' bytes with every number 0, and the places of the numbers' bytes."""
    blank, marked = (np.frombuffer(encode(dict.fromkeys(COLUMNS, [x] * models))[1:], np.uint8) for x in (0.0, 1 / 3))
    return blank, np.flatnonzero(blank != marked)


def packed(shared: Shared, excluded: Sequence[Exclusions], columns: Floats) -> list[msgspec.Raw]:
    """`columns` is (COLUMNS, requests, models)."""
    n, models = columns.shape[1:]
    blank, places = _layout(models)
    rows = np.empty((n, len(blank)), np.uint8)
    rows[:] = blank
    for column, start in zip(columns, places[:: 8 * models].tolist(), strict=True):
        np.ndarray((n, models), ">f8", rows, start, (len(blank), 9))[:] = column  # A tag byte, then eight.
    head = encode(Candidates(*shared, {}, *[[]] * len(COLUMNS))).rpartition(encode("excluded"))[0] + encode("excluded")
    usual = head + encode({})
    tails = rows.view(f"V{len(blank)}").ravel().tolist()
    return [
        msgspec.Raw((head + encode(against) if against else usual) + tail)
        for against, tail in zip(excluded, tails, strict=True)
    ]


class View:
    """One request's candidates. msgspec takes it for a dataclass, and so encodes it as it would the real thing."""

    __slots__ = ("_columns", "_row", "_shared", "excluded")
    __dataclass_fields__ = make_dataclass("Candidates", Candidates.__struct_fields__).__dataclass_fields__  # type: ignore[attr-defined]

    def __init__(self, shared: Shared, excluded: Exclusions, columns: Floats, row: int) -> None:
        self._shared, self.excluded, self._columns, self._row = shared, excluded, columns, row

    def __reduce__(self) -> tuple[Any, ...]:
        return Candidates, self._values()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, View | Candidates) and self._values() == View._values(other)

    def __repr__(self) -> str:
        return repr(Candidates(*self._values()))

    def _values(self: object) -> tuple[Any, ...]:
        return tuple(getattr(self, name) for name in Candidates.__struct_fields__)


for _place, _name in enumerate(SHARED):
    setattr(View, _name, property(lambda self, place=_place: self._shared[place]))  # type: ignore[misc]
for _place, _name in enumerate(COLUMNS):
    setattr(View, _name, property(lambda self, place=_place: self._columns[place, self._row].tolist()))  # type: ignore[misc]
