"""From a table's records to history rows.

A nested record has its `outcomes`. A long table has a record for each prompt and model: `prompt, model, quality, ...`.
A wide one has one for each prompt, and a column of quality for each model, with such as `MODEL|total_cost`.
"""

import re
from collections.abc import Iterable
from typing import Any

import msgspec

from signalbox.history.layout import CONTENTS, MEASURES, Layout
from signalbox_schemas.codec import decode, validate
from signalbox_schemas.errors import InvalidInput
from signalbox_schemas.events import HistoryRow, Outcome

Record = dict[str, Any]


def rows_of(records: Iterable[tuple[int, Record]], layout: Layout) -> list[HistoryRow]:
    """Each record comes with its line, for errors."""
    table = _Table(layout)
    for line, record in records:
        try:
            table.add(line, record)
        except InvalidInput as error:
            raise InvalidInput(f"line {line}: {error}") from None
    return table.finish()


def to_row(line: int, row: Record) -> HistoryRow:
    try:
        return validate([row], HistoryRow)[0]
    except InvalidInput as error:
        cause = str(error).partition(": ")[2]
    # msgspec does not say which model's outcome it was.
    for model, outcome in row["outcomes"].items() if isinstance(row["outcomes"], dict) else ():
        try:
            msgspec.convert(outcome, Outcome)
        except msgspec.ValidationError as error:
            hint = ". Quality runs from 0 to 1; if the column is no model, pass --ignore"
            raise InvalidInput(f"line {line}: {model!r}: {error}{hint * ('quality' in str(error))}") from None
    raise InvalidInput(f"line {line}: {cause}")


class _Table:
    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self._rows: list[tuple[int, Record]] = []
        self._fields: dict[str, str | None] = {}  # by column
        self._open: dict[object, Record] = {}  # a long table's outcomes so far, by id or content
        self._spellings: dict[str, str] = {}  # a wide table's models, by lower-case name
        self._words: dict[str, int] = {}  # the first line on which a wide column has a word for a number

    def add(self, line: int, record: Record) -> None:
        if not record.keys() <= self._fields.keys():
            self._fields |= {column: self._layout.field_of(column) for column in record}
        known = {field: cell for column, cell in record.items() if (field := self._fields[column]) and cell is not None}
        row = _request(known)
        if "outcomes" in known:
            outcomes = _without_nulls(known["outcomes"])
        elif "model" in known:
            outcomes = self._long(row, known)
        elif "quality" in known:
            raise InvalidInput("there is a `quality` but no `model`: say which column is, with --column model=NAME")
        else:
            outcomes = self._wide(line, record)
        if outcomes is not None:
            self._rows.append((line, row | {"outcomes": outcomes}))

    def finish(self) -> list[HistoryRow]:
        if missing := self._layout.columns.keys() - self._fields.values():
            raise InvalidInput(f"no column is named {self._layout.columns[min(missing)]!r}")
        # A column of words is a note, and is passed over. One of numbers with a word among them is a mistake.
        for model, line in self._words.items():
            if any(model in row["outcomes"] for _, row in self._rows):
                raise InvalidInput(
                    f"line {line}: the quality of {model!r} is no number. If it is no model, pass --ignore"
                )
        return [to_row(line, row) for line, row in self._rows]

    def _long(self, row: Record, known: Record) -> Record | None:
        """None if it joins an earlier row."""
        if not any(field in MEASURES for field in self._fields.values()):
            raise InvalidInput("there is a `model` but no `quality`: say which column is, with --column quality=NAME")
        model = str(known["model"]).strip()
        key = row.get("id") or msgspec.json.encode([row.get(name) for name in CONTENTS])
        is_new = key not in self._open or model in self._open[key]
        if is_new:
            self._open[key] = {}
        self._open[key][model] = {name: self._layout.measure(name, known[name]) for name in MEASURES if name in known}
        return self._open[key] if is_new else None

    def _wide(self, line: int, record: Record) -> Record:
        outcomes: Record = {}
        for column, cell in record.items():
            name, bar, suffix = (part.strip() for part in column.partition("|"))
            field = self._layout.field_of(suffix) if bar else "quality"
            if self._fields[column] or field not in MEASURES:
                continue
            model = self._spellings.setdefault(name.casefold(), name)
            try:
                if (value := self._layout.measure(field, cell)) is not None:
                    outcomes.setdefault(model, {})[field] = value
            except InvalidInput as error:
                if bar or re.fullmatch(r"[\d\s.,]+", str(cell)):
                    raise InvalidInput(f"{column!r}: {error}") from None
                self._words.setdefault(model, line)
        return outcomes


def _request(known: Record) -> Record:
    content = {name: known[name] for name in CONTENTS if name in known}
    if not content:
        raise InvalidInput("there is no `prompt`: if it has another name, pass --column prompt=NAME")
    for name, cell in content.items():
        if name != "prompt" and isinstance(cell, str):
            content[name] = decode(cell.encode(), Any, "json")
    labels = {name: str(known.get(name, "")).strip() for name in ("id", "task")}
    return content | {name: label for name, label in labels.items() if label}


def _without_nulls(outcomes: Any) -> Any:
    """Parquet gives every row every model."""
    if not isinstance(outcomes, dict):
        return outcomes
    return {model: outcome for model, outcome in outcomes.items() if outcome is not None}
