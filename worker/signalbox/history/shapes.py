"""From a table's records to history rows.

A nested record has its `outcomes`. A long table has a record for each prompt and model: `prompt, model, quality, ...`.
A wide one has a record for each prompt, and a column of quality for each model.
"""

import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import lru_cache
from typing import Any, NamedTuple

from signalbox.history.columns import OUTCOME_FIELDS, Record, field_named, fields_of, flattened, is_ignored, plain
from signalbox.history.layout import CONTENTS, NUMBERS, REQUEST_FIELDS, Layout, is_blank
from signalbox.history.outcomes import OutcomeReader
from signalbox.history.rows import Trials, parsed, text_or_messages, to_row
from signalbox.history.wide import ColumnsByModel, WideTable
from signalbox_schemas.errors import InvalidInput
from signalbox_schemas.events import HistoryRow

_ROW_KEYS = {*HistoryRow.__struct_fields__}
_OUTCOME_KEYS = {*NUMBERS, "status", "answer", "is_model_labelled"}
_MAY_BE_A_MEASURE = {"cost_usd": re.compile(r"cost|price"), "latency_s": re.compile(r"latenc|duration")}
_MAY_HOLD_JSON = ("scores", "costs", "usage", "metrics")
_NO_MODEL = "there is an outcome but no `model`: if it has another name, pass --column model=NAME"


class _Plan(NamedTuple):
    """The columns of a record, by the field that they hold."""

    request: dict[str, str]
    measures: dict[str, str]
    by_model: ColumnsByModel


def rows_of(records: Iterable[tuple[int, Record]], layout: Layout, warn: Callable[[str], None]) -> list[HistoryRow]:
    """Each record comes with its line, for errors."""
    table = _Table(layout)
    for line, record in records:
        try:
            table.add(line, record)
        except InvalidInput as error:
            raise InvalidInput(f"line {line}: {error}") from None
    return table.finish(warn)


class _Table:
    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self._is_plain = not layout.columns and not layout.ignore and layout.scale == (0, 1)
        self._outcomes = OutcomeReader(layout)
        self._wide = WideTable(layout, self._outcomes)
        self._trials = Trials()
        self._rows: list[HistoryRow] = []
        self._fields: set[str] = set()
        self._unread: set[str] = set()
        # Records of one file have few different sets of columns, so each set is worked out once.
        self._plan = lru_cache(maxsize=1024)(self._plan_for)
        self._outcome_plan = lru_cache(maxsize=1024)(self._outcome_plan_for)

    def add(self, line: int, record: Record) -> None:
        if self._is_plain and _is_in_own_form(record):
            with suppress(InvalidInput):  # Such as a number in quotes, which the longer way reads.
                return self._rows.append(to_row(record))
        for name in _MAY_HOLD_JSON:
            if isinstance(cell := record.get(name), str) and cell.startswith(("{", "[")):
                record[name] = parsed(name, cell)
        record = flattened(record, self._layout)
        plan = self._plan(tuple(record))
        cells = {field: record[column] for field, column in plan.request.items()}
        request = self._request(cells)
        if "model" in cells and cells.get("outcomes") is None:
            outcome = self._outcomes.read(record, plan.measures)
            return self._trials.add(line, request, _model(cells["model"], outcome), outcome)
        if column := plan.measures.get("input_tokens"):
            request["input_tokens"] = self._layout.number("input_tokens", record[column])
        outcomes = parsed("outcomes", cells.get("outcomes"))
        if isinstance(outcomes, list) and outcomes:
            for model, outcome in map(self._nested, outcomes):
                self._trials.add(line, request, _model(model, outcome), outcome)
            return None
        if isinstance(outcomes, dict):  # Parquet gives every row every model, so some are null.
            request["outcomes"] = {name: self._nested(each)[1] for name, each in outcomes.items() if each is not None}
        elif outcomes:
            raise InvalidInput("`outcomes` must map each model to its outcome")
        else:
            request["outcomes"] = self._wide.read(line, record, plan.by_model)
            if "quality" in plan.measures and not is_blank(record[plan.measures["quality"]]):
                raise InvalidInput(_NO_MODEL)
        return self._rows.append(to_row(request))

    def finish(self, warn: Callable[[str], None]) -> list[HistoryRow]:
        fields = self._fields | self._wide.fields
        if missing := self._layout.columns.keys() - fields:
            raise InvalidInput(f"no column is named {self._layout.columns[min(missing)]!r}")
        if "model" in fields and fields.isdisjoint(OUTCOME_FIELDS) and not any(row.outcomes for row in self._rows):
            raise InvalidInput("there is a `model` but no `quality`: say which column is, with --column quality=NAME")
        self._outcomes.finish()
        for name in self._wide.not_models(warn):
            for row in self._rows:
                row.outcomes.pop(name, None)
        for field, pattern in _MAY_BE_A_MEASURE.items():
            unread = sorted(column.replace("|", ".") for column in self._unread if pattern.search(plain(column)))
            if unread and not any(map(pattern.search, fields)):
                warn(f"{unread[0]!r} was not read. If it is the `{field}`, pass --column {field}=NAME")
        return self._rows + self._trials.rows()

    def _plan_for(self, columns: tuple[str, ...]) -> _Plan:
        request = fields_of(columns, self._layout, (*REQUEST_FIELDS, "model", "outcomes"))
        if request.keys().isdisjoint(CONTENTS):
            raise InvalidInput("there is no `prompt`: if it has another name, pass --column prompt=NAME")
        self._fields |= request.keys()
        if "model" in request:
            return _Plan(request=request, measures=self._outcome_plan(columns)[1], by_model={})
        others = [column for column in columns if column not in request.values()]
        own = fields_of([column for column in others if "|" not in column], self._layout, ["input_tokens"])
        self._fields |= own.keys()
        if "outcomes" in request:
            return _Plan(request=request, measures=own, by_model={})
        # A quality that is no one model's means that the table is long, and that its model has another name.
        if scores := [column for column in others if field_named(column, self._layout) == "quality"]:
            own["quality"] = scores[0]
        return _Plan(request=request, measures=own, by_model=self._wide.columns_by_model(others))

    def _outcome_plan_for(self, columns: tuple[str, ...]) -> tuple[str | None, dict[str, str]]:
        """The model's column, if there is one, and those of the measures."""
        measures = fields_of(columns, self._layout, ("model", *OUTCOME_FIELDS))
        self._fields |= measures.keys()
        self._unread |= {c for c in columns if c not in measures.values() and not is_ignored(c, self._layout)}
        return measures.pop("model", None), measures

    def _nested(self, outcome: Any) -> tuple[Any, Record]:
        """The model that it names, if any, and the outcome. A bare number is a quality."""
        if not isinstance(outcome, dict):
            return None, self._outcomes.read({"quality": outcome}, {"quality": "quality"})
        record = flattened(outcome, self._layout)
        model, measures = self._outcome_plan(tuple(record))
        return model and record[model], self._outcomes.read(record, measures)

    def _request(self, cells: Record) -> Record:
        request: Record = {}
        for name in "messages", "body", "features", "tools":
            if name in cells and (value := parsed(name, cells[name])):
                request[name] = value
        if cells.get("prompt") not in (None, "") or request.keys().isdisjoint(CONTENTS):
            request |= text_or_messages(cells.get("prompt"))
        if "max_tokens" in cells:
            request["max_tokens"] = self._layout.number("max_tokens", cells["max_tokens"])
        for name in "id", "task":
            if cells.get(name) is not None and (label := str(cells[name]).strip()):
                # pandas writes 7 as 7.0 in a column that has gaps.
                request[name] = label[:-2] if label.endswith(".0") and label[:-2].isdecimal() else label
        return request


def _is_in_own_form(record: Record) -> bool:
    outcomes = record.get("outcomes")
    return (
        type(outcomes) is dict
        and record.keys() <= _ROW_KEYS
        and all(type(outcome) is dict and outcome.keys() <= _OUTCOME_KEYS for outcome in outcomes.values())
    )


def _model(cell: Any, outcome: Record) -> str | None:
    if is_blank(cell) and outcome:
        raise InvalidInput(_NO_MODEL)
    if isinstance(cell, dict | list):
        raise InvalidInput("`model` must be a name")
    return None if is_blank(cell) else str(cell).strip()
