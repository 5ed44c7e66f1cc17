"""What a table's columns mean.

A long table has a row for each prompt and model: `prompt, model, quality, ...`. A wide one has a row for each
prompt and a column of quality for each model, with such as `MODEL|total_cost` beside it.
"""

import re
from collections.abc import Iterable
from typing import Any

import msgspec
from msgspec import Struct

from signalbox_schemas.codec import validate
from signalbox_schemas.errors import InvalidInput
from signalbox_schemas.events import HistoryRow, Outcome

MEASURES = Outcome.__struct_fields__
FIELDS = ("id", "prompt", "messages", "features", "task", "model", "outcomes", *MEASURES)
_ALIASES = {
    "sample_id": "id",
    "eval_name": "task",
    "total_cost": "cost_usd",
    "cost": "cost_usd",
    "latency": "latency_s",
}
_BLANKS = {"", "na", "n/a", "#n/a", "nan", "null", "none", "-"}
_TRUTHS = {"true": 1.0, "yes": 1.0, "false": 0.0, "no": 0.0}
_ROW_NUMBERS = re.compile(r"|unnamed: ?\d+|index|__index_level_\d+__|ts|timestamp")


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
        name = _plain(column)
        for field, mapped in self.columns.items():
            if _plain(mapped) == name:
                return field
        field = _ALIASES.get(name, name)
        return field if field in FIELDS and field not in self.columns else None


def rows_of(records: Iterable[tuple[int, dict[str, Any]]], layout: Layout) -> list[HistoryRow]:
    """Each record comes with its line, for errors."""
    rows: list[tuple[int, dict[str, Any]]] = []
    open_rows: dict[object, dict[str, Any]] = {}
    fields: dict[str, str | None] = {}
    words: dict[str, tuple[int, object]] = {}
    for line, record in records:
        if not record.keys() <= fields.keys():
            fields |= {name: "ignored" if _is_ignored(name, layout) else layout.field_of(name) for name in record}
        known = {field: value for name, value in record.items() if (field := fields[name]) and value is not None}
        row = _request(known, line)
        if "outcomes" in known:
            row["outcomes"] = _without_nulls(known["outcomes"])
        elif "model" in known:
            model = str(known["model"]).strip()
            key = row.get("id") or msgspec.json.encode([row.get(name) for name in ("prompt", "messages", "features")])
            if not {*MEASURES} & {*fields.values()}:
                raise InvalidInput(
                    "there is a `model` column but no `quality`: say which is, with --column quality=NAME"
                )
            outcome = {name: _measure(known[name], name, f"line {line}", layout) for name in MEASURES if name in known}
            if key in open_rows and model not in open_rows[key]["outcomes"]:
                open_rows[key]["outcomes"][model] = outcome
                continue
            row["outcomes"], open_rows[key] = {model: outcome}, row
        elif "quality" in known:
            raise InvalidInput("there is a `quality` column but no `model`: say which is, with --column model=NAME")
        else:
            row["outcomes"] = _wide(
                {name: value for name, value in record.items() if not fields[name]}, line, layout, words
            )
        rows.append((line, row))
    if missing := layout.columns.keys() - fields.values():
        raise InvalidInput(f"no column is named {layout.columns[min(missing)]!r}")
    # A column of words is a note, and is passed over. One of numbers with a word among them is a mistake.
    for model in words.keys() & {model for _, row in rows for model in row["outcomes"]}:
        raise InvalidInput(
            f"line {words[model][0]}: the quality of {model!r} is not a number. If it is no model, pass --ignore"
        )
    return [to_row(line, row) for line, row in rows]


def to_row(line: int, row: dict[str, Any]) -> HistoryRow:
    try:
        return validate([row], HistoryRow)[0]
    except InvalidInput as error:
        cause = str(error).partition(": ")[2]
    for model, outcome in row["outcomes"].items() if isinstance(row.get("outcomes"), dict) else ():
        try:
            msgspec.convert(outcome, Outcome)
        except msgspec.ValidationError as error:
            cause = f"{model!r}: {error}. Quality runs from 0 to 1; pass --ignore for a column that is no model"
            break
    raise InvalidInput(f"line {line}: {cause}")


def _request(known: dict[str, Any], line: int) -> dict[str, Any]:
    row = {name: str(known[name]).strip() for name in ("id", "task") if str(known.get(name, "")).strip()}
    content = {name: known[name] for name in ("prompt", "messages", "features") if name in known}
    if not content:
        raise InvalidInput(f"line {line} has no `prompt`: say which column is, with --column prompt=NAME")
    for name in content.keys() - {"prompt"}:
        if isinstance(content[name], str):
            try:
                content[name] = msgspec.json.decode(content[name])
            except msgspec.DecodeError as error:
                raise InvalidInput(f"line {line}: `{name}`: {error}") from None
    return row | content


def _wide(cells: dict[str, Any], line: int, layout: Layout, words: dict[str, tuple[int, object]]) -> dict[str, Any]:
    outcomes: dict[str, dict[str, Any]] = {}
    for column, cell in cells.items():
        model, bar, suffix = (part.strip() for part in column.partition("|"))
        if (field := layout.field_of(suffix) if bar else "quality") not in MEASURES:
            continue
        try:
            if (value := _measure(cell, field, f"line {line}, {column!r}", layout)) is not None:
                outcomes.setdefault(model, {})[field] = value
        except InvalidInput:
            if bar or re.fullmatch(r"[\d\s.,]+", str(cell)):
                raise
            words.setdefault(model, (line, cell))
    return outcomes


def _measure(cell: Any, field: str, where: str, layout: Layout) -> float | str | None:
    text = str(cell).strip().lower()
    if text in _BLANKS:
        return None
    if field == "status":
        return text
    if layout.decimal_comma and not field.endswith("tokens"):
        text = text.replace(",", ".")
    try:
        value = (
            _TRUTHS[text]
            if text in _TRUTHS
            else float(text[:-1]) / 100
            if text.endswith("%")
            else float(text.removeprefix("$"))
        )
    except ValueError:
        raise InvalidInput(f"{where}: `{field}` is {text[:20]!r}, which is not a plain number such as 0.25") from None
    return int(value) if field.endswith("tokens") and value.is_integer() else value


def _is_ignored(column: str, layout: Layout) -> bool:
    return bool(_ROW_NUMBERS.fullmatch(column.strip().lower())) or _plain(column) in map(_plain, layout.ignore)


def _plain(column: str) -> str:
    return re.sub(r"[\s-]+", "_", column.strip().lower())


def _without_nulls(outcomes: Any) -> Any:
    """Parquet gives every row every model."""
    return (
        {model: outcome for model, outcome in outcomes.items() if outcome is not None}
        if isinstance(outcomes, dict)
        else outcomes
    )
