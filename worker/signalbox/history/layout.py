"""What the user says about a table, and what its cells mean."""

import math
import re
from typing import Any

from msgspec import Struct

from signalbox_schemas.errors import InvalidInput
from signalbox_schemas.events import Outcome

CONTENTS = ("prompt", "messages", "body", "features")
REQUEST_FIELDS = (*CONTENTS, "tools", "max_tokens", "id", "task")
NUMBERS = tuple(name for name in Outcome.__struct_fields__ if name not in ("status", "is_model_labelled"))
MEASURES = (*NUMBERS, "latency_ms", "cost_cents", "status")
FIELDS = (*REQUEST_FIELDS, "model", "outcomes", *MEASURES)

_BLANKS = {"", "na", "n/a", "#n/a", "nan", "null", "none", "-", "[]", "{}", "\\n"}  # Postgres writes \N.
_TRUTHS = {"true": 1.0, "yes": 1.0, "pass": 1.0, "false": 0.0, "no": 0.0, "fail": 0.0}
_MAY_BE_THOUSANDS = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")


class Layout(Struct, frozen=True):
    """How to read a table."""

    columns: dict[str, str] = {}  # from a field, such as `prompt`, to the column that holds it
    ignore: tuple[str, ...] = ()
    encoding: str | None = None  # needed only for text that is neither UTF-8 nor UTF-16
    decimal_comma: bool = False
    models: tuple[str, ...] = ()  # names that are known to be models', which settles what a wide table's columns are
    scale: tuple[float, float] = (0.0, 1.0)  # the worst and the best score
    sheet: str | None = None

    def __post_init__(self) -> None:
        if unknown := self.columns.keys() - set(FIELDS):
            raise InvalidInput(f"`{min(unknown)}` is not a field; the fields are {', '.join(FIELDS)}")
        if not -math.inf < self.scale[0] < self.scale[1] < math.inf:
            raise InvalidInput("a scale runs from its lowest score to its highest, as in --scale 1-10")

    def number(self, field: str, cell: Any) -> float | None:
        """None for a blank.

        >>> [Layout().number("cost_usd", cell) for cell in ("$0.25", 3, "n/a", [], "25%")]
        [0.25, 3, None, None, 0.25]
        """
        if type(cell) is float:
            return None if math.isnan(cell) else cell
        if type(cell) is int and cell.bit_length() < 64:
            return cell
        text = str(cell).strip().lower()
        if text in _BLANKS:
            return None
        if field == "quality" and text in _TRUTHS:
            return _TRUTHS[text]
        is_whole = field.endswith("tokens") or (field == "latency_ms" and self.decimal_comma and "." in text)
        if is_whole and _MAY_BE_THOUSANDS.fullmatch(text):
            raise InvalidInput(f"`{field}` is {text!r}: write it as a plain number, with no thousands separator")
        digits = text.removeprefix("$").removesuffix("%")
        try:
            number = float(digits.replace(",", ".") if self.decimal_comma else digits)
        except ValueError:
            raise InvalidInput(f"`{field}` is {text[:20]!r}, which is not a plain number such as 0.25") from None
        return number / 100 if text.endswith("%") else number

    def quality(self, cell: Any) -> float | None:
        """A score, brought from the table's scale to that of 0 to 1. A percentage or a truth value needs no scale."""
        if (score := self.number("quality", cell)) is None:
            return None
        low, high = self.scale
        if self.scale != (0, 1) and ((text := str(cell).strip().lower()).endswith("%") or text in _TRUTHS):
            low, high = 0, 1
        if not low <= score <= high:
            raise InvalidInput(
                f"a quality of {score:g} is outside {low:g} to {high:g}. "
                "For scores on another scale, pass it, as in --scale 1-10; for a column of no scores, pass --ignore"
            )
        return (score - low) / (high - low)


def is_blank(cell: Any) -> bool:
    return cell is None or str(cell).strip().lower() in _BLANKS
