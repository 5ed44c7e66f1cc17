"""A certificate's candidates, kept as the array that they were computed in.

They are a hundred numbers for ten models. Held as Python floats for a whole batch, they would cost a third of a
decision's time, mostly in the garbage collector. So each is made only for the moment that it is encoded or read.
"""

from dataclasses import make_dataclass
from operator import attrgetter
from typing import Any

from msgspec import Raw

from signalbox_schemas.codec import encode
from signalbox_schemas.records import Candidates
from signalbox_state.arrays import Floats

_FIELDS = Candidates.__struct_fields__
COLUMNS = _FIELDS[_FIELDS.index("excluded") + 1 : _FIELDS.index("token_ratio")]
"""The fields that differ from one request to the next, with a number for each model."""


class Shared:
    """The fields that are the same for every request under one policy, which are encoded only once."""

    def __init__(self, models: tuple[str, ...], failure_rate: Floats, signals: Floats, token_ratio: Floats) -> None:
        self.models, self.failure_rate = models, tuple(failure_rate.tolist())
        self.signals, self.token_ratio = tuple(signals.tolist()), tuple(token_ratio.tolist())
        self.plain: tuple[Any, ...] = models, self.failure_rate, self.signals, self.token_ratio
        self.encoded: tuple[Any, ...] = tuple(Raw(encode(field)) for field in self.plain)


class CandidatesView:
    """It reads like `Candidates`. msgspec takes it for a dataclass, and so encodes it as it would the real thing."""

    __slots__ = ("_numbers", "_shared", "excluded")
    __dataclass_fields__ = make_dataclass("Candidates", _FIELDS).__dataclass_fields__  # type: ignore[attr-defined]

    def __init__(self, shared: Shared, excluded: dict[str, list[str]], numbers: Floats) -> None:
        """`numbers` is (COLUMNS, models)."""
        self._shared, self.excluded, self._numbers = shared, excluded, numbers

    def in_full(self, is_for_encoding: bool = False) -> Candidates:
        """For encoding, the shared fields are given as their bytes. The result is the same, but comes sooner."""
        models, failure_rate, signals, token_ratio = self._shared.encoded if is_for_encoding else self._shared.plain
        return Candidates(models, failure_rate, signals, self.excluded, *self._numbers.tolist(), token_ratio)  # type: ignore[call-arg]

    def __eq__(self, other: object) -> bool:
        return self.in_full() == (other.in_full() if isinstance(other, CandidatesView) else other)

    def __reduce__(self) -> str | tuple[Any, ...]:
        return self.in_full().__reduce__()

    def __repr__(self) -> str:
        return repr(self.in_full())


def _column(place: int) -> property:
    return property(lambda view: view._numbers[place].tolist())


# Properties are several times faster than `__getattr__`, and every decision reads some for its fallbacks.
for _name in set(_FIELDS) - {"excluded"}:
    setattr(
        CandidatesView,
        _name,
        _column(COLUMNS.index(_name)) if _name in COLUMNS else property(attrgetter(f"_shared.{_name}")),
    )
