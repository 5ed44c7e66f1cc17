"""From cells to one model's outcome."""

from statistics import median_high
from typing import Any, get_args

from signalbox.history.columns import BARE_LATENCY, Record, plain
from signalbox.history.layout import Layout, is_blank
from signalbox_schemas.errors import InvalidInput
from signalbox_schemas.events import Status

MAX_TYPICAL_LATENCY_S = 60.0
"""A latency with no unit is taken for seconds if its median is no higher. Above this it may well be milliseconds."""

_STATUSES = {status: status for status in get_args(Status)} | {"success": "ok", "succeeded": "ok", "completed": "ok"}
_ANTHROPIC_CACHE_COUNTS = ("cache_read_input_tokens", "cache_creation_input_tokens")


class OutcomeReader:
    """Reads the outcomes of one table. Call `finish` after the last, since a unit is judged on the whole table."""

    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self._bare_latencies: list[float] = []
        self._bare_column = ""

    def read(self, record: Record, columns: dict[str, str]) -> Record:
        """`columns` gives the record's column for each measure."""
        outcome: Record = {}
        for field, column in columns.items():
            try:
                value = self._value(field, record[column])
            except InvalidInput as error:
                place = "" if column == field else f"{column.replace('|', '.')!r}: "
                raise InvalidInput(f"{place}{error}") from None
            if value is None:
                continue
            if field == "latency_ms":
                field, value = "latency_s", value / 1000
            elif field == "cost_cents":
                field, value = "cost_usd", value / 100
            elif field == BARE_LATENCY:
                field, self._bare_column = "latency_s", column
                self._bare_latencies.append(value)
            outcome[field] = value
        if "input_tokens" in outcome and plain(columns["input_tokens"]).endswith("input_tokens"):
            # Anthropic's `input_tokens` leaves out what went through the cache, and an outcome's includes it.
            for field in "cached_input_tokens", "cache_write_tokens":
                if field in outcome and plain(columns[field]).endswith(_ANTHROPIC_CACHE_COUNTS):
                    outcome["input_tokens"] += outcome[field]
        return outcome

    def finish(self) -> None:
        if self._bare_latencies and (typical := median_high(self._bare_latencies)) > MAX_TYPICAL_LATENCY_S:
            raise InvalidInput(
                f"{self._bare_column.replace('|', '.')!r} is typically {typical:g}, and has no unit. If that is "
                "milliseconds, pass --column latency_ms=NAME; if seconds, --column latency_s=NAME. "
                "NAME is the column's name, without the name of a model if it has one"
            )

    def _value(self, field: str, cell: Any) -> Any:
        if type(cell) is list and len(cell) == 1:
            cell = cell[0]
        if field == "quality":
            return self._layout.quality(cell)
        return _status(cell) if field == "status" else self._layout.number(field, cell)


def status_of_code(code: int) -> Status:
    """What an HTTP status says of a model. Other 4xx are about the request, the key or the account."""
    if code in (408, 504):
        return "timeout"
    if code == 429:
        return "rate_limited"
    if 400 <= code < 500:
        return "invalid"
    return "ok" if 200 <= code < 300 else "error"


def _status(cell: Any) -> str | None:
    if is_blank(cell):
        return None
    text = plain(str(cell)[:40].removesuffix(".0"))
    if len(text) == 3 and text.isdecimal():
        return status_of_code(int(text))
    if text not in _STATUSES:
        raise InvalidInput(
            f"{text!r} is not one of {', '.join(get_args(Status))}. If the column is not how the call ended, "
            "pass --ignore, or --column quality=NAME for passes and fails"
        )
    return _STATUSES[text]
