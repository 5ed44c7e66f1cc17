"""What a table's column names and cells mean."""

import re
from typing import Any

from msgspec import Struct

from signalbox_schemas.errors import InvalidInput
from signalbox_schemas.events import Outcome

CONTENTS = ("prompt", "messages", "features")
MEASURES = Outcome.__struct_fields__
NUMBERS = tuple(name for name in MEASURES if name != "status")
FIELDS = ("id", "task", "model", "outcomes", *CONTENTS, *MEASURES)
IGNORED = "ignored"

_ALIASES = {
    "sample_id": "id",
    "eval_name": "task",
    "total_cost": "cost_usd",
    "cost": "cost_usd",
    "latency": "latency_s",
}
_BOOKKEEPING = re.compile(r"|unnamed:_?\d+|index|__index_level_\d+__|ts|timestamp")
_BLANKS = {"", "na", "n/a", "#n/a", "nan", "null", "none", "-"}
_TRUTHS = {"true": 1.0, "yes": 1.0, "false": 0.0, "no": 0.0}


class Layout(Struct, frozen=True):
    """How to read a table. `columns` maps a field, such as `prompt`, to the column that holds it."""

    columns: dict[str, str] = {}
    ignore: tuple[str, ...] = ()
    encoding: str = "utf-8"
    decimal_comma: bool = False

    def __post_init__(self) -> None:
        if unknown := self.columns.keys() - set(FIELDS):
            raise InvalidInput(f"`{min(unknown)}` is not a field; the fields are {', '.join(FIELDS)}")

    def field_of(self, column: str) -> str | None:
        """One of FIELDS, or IGNORED, or None for a column that may be a model's."""
        name = _plain(column)
        for field, mapped in self.columns.items():
            if _plain(mapped) == name:
                return field
        if _BOOKKEEPING.fullmatch(name) or name in map(_plain, self.ignore):
            return IGNORED
        field = _ALIASES.get(name, name)
        return field if field in FIELDS and field not in self.columns else None

    def measure(self, field: str, cell: Any) -> float | str | None:
        """None for a blank."""
        text = str(cell).strip().lower()
        if text in _BLANKS:
            return None
        if field == "status":
            return text
        if text in _TRUTHS:
            return _TRUTHS[text]
        if field.endswith("tokens") and re.fullmatch(r"\d+[.,]\d{3}", text):
            raise InvalidInput(f"`{field}` is {text!r}: write it as a plain number, with no thousands separator")
        digits = text.removeprefix("$").removesuffix("%")
        try:
            number = float(digits.replace(",", ".") if self.decimal_comma else digits)
        except ValueError:
            raise InvalidInput(f"`{field}` is {text[:20]!r}, which is not a plain number such as 0.25") from None
        return number / 100 if text.endswith("%") else number


def _plain(column: str) -> str:
    return re.sub(r"[\s-]+", "_", column.strip().lower())
