"""A certificate's candidates, kept as the array that they were computed in.

They are a hundred numbers for ten models. Held as Python floats for a whole batch, they would cost a third of a
decision's time, mostly in the garbage collector. So each is made only for the moment that it is encoded or read.
"""

from dataclasses import make_dataclass
from typing import Any

from msgspec.structs import replace

from signalbox_schemas.records import AuditRecord, Candidates, Certificate
from signalbox_state.arrays import Floats

_FIELDS = Candidates.__struct_fields__
COLUMNS = _FIELDS[_FIELDS.index("excluded") + 1 : _FIELDS.index("token_ratio")]
"""The fields that differ from one request to the next, with a number for each model."""


class CandidatesView:
    """It reads like `Candidates`. msgspec takes it for a dataclass, and so encodes it as it would the real thing."""

    __slots__ = ("_numbers", "_shared", "excluded")
    __dataclass_fields__ = make_dataclass("Candidates", _FIELDS).__dataclass_fields__  # type: ignore[attr-defined]

    def __init__(self, shared: Candidates, excluded: dict[str, list[str]], numbers: Floats) -> None:
        """`shared` has what is the same for a whole batch, and `numbers` is (COLUMNS, models)."""
        self._shared, self.excluded, self._numbers = shared, excluded, numbers

    def in_full(self) -> Candidates:
        shared = self._shared
        return Candidates(
            shared.models,
            shared.failure_rate,
            shared.signals,
            self.excluded,
            *self._numbers.tolist(),
            shared.token_ratio,
        )  # type: ignore[call-arg]

    def __getattr__(self, name: str) -> Any:
        return self._numbers[COLUMNS.index(name)].tolist() if name in COLUMNS else getattr(self._shared, name)

    def __eq__(self, other: object) -> bool:
        return self.in_full() == (other.in_full() if isinstance(other, CandidatesView) else other)

    def __reduce__(self) -> str | tuple[Any, ...]:
        return self.in_full().__reduce__()

    def __repr__(self) -> str:
        return repr(self.in_full())


def in_full(record: AuditRecord) -> AuditRecord:
    """The same record, in the form that is quickest to encode."""
    if type(record) is Certificate and type(view := record.candidates) is CandidatesView:  # type: ignore[comparison-overlap]
        return replace(record, candidates=view.in_full())
    return record
