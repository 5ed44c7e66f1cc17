"""Checked history rows, from requests and outcomes that were read apart."""

import json
from collections import defaultdict
from itertools import zip_longest
from typing import Any

import msgspec

from signalbox.history.columns import Record
from signalbox.history.layout import CONTENTS, is_blank
from signalbox_schemas.codec import validate
from signalbox_schemas.errors import InvalidInput
from signalbox_schemas.events import HistoryRow, Outcome


def to_row(row: Record, kind: type[HistoryRow] = HistoryRow) -> HistoryRow:
    try:
        checked = validate([row], kind)[0]
    except InvalidInput as error:
        cause = str(error).partition(": ")[2]
    else:
        checked.id = None if checked.id is None else str(checked.id)
        return checked
    # msgspec does not say which model's outcome it was.
    for model, outcome in row.get("outcomes", {}).items():
        try:
            msgspec.convert(outcome, Outcome)
        except (msgspec.ValidationError, UnicodeError) as error:
            raise InvalidInput(f"{model!r}: {error}") from None
    raise InvalidInput(cause)


def parsed(field: str, cell: Any) -> Any:
    """A list or a mapping, which CSV and spreadsheets hold as JSON text. None for a blank."""
    if not isinstance(cell, str | float):
        return cell
    try:
        return None if is_blank(cell) else json.loads(str(cell))
    except (ValueError, RecursionError) as error:
        raise InvalidInput(f"`{field}` is not valid JSON ({error}). If it is something else, pass --ignore") from None


def text_or_messages(prompt: Any) -> Record:
    """Chat data sets keep their messages under `prompt`, and a spreadsheet makes a number of a prompt such as 42."""
    if isinstance(prompt, list):
        return {"messages": prompt}
    return {"prompt": str(prompt) if isinstance(prompt, int | float) else "" if prompt is None else prompt}


class Trials:
    """Gathers outcomes that come one at a time into a row for each request, whatever order they come in.

    A request is known by its id, its task and its content together, because ids often start again for each task. If
    a model was tried several times on it, the request gets a row for each trial.
    """

    def __init__(self, kind: type[HistoryRow] = HistoryRow) -> None:
        self._kind = kind
        self._requests: dict[object, tuple[int, Record, dict[str, list[Record]]]] = {}
        self._latest: dict[tuple[str | None, str | None], object] = {}  # by task and id
        self._spellings: dict[str, str] = {}  # of the models, by lower-case name

    def add(self, line: int, request: Record, model: str | None, outcome: Record) -> None:
        label = request.get("task"), request.get("id")
        if request.get("prompt") == "":  # A spreadsheet may give the prompt only in the first row of its id.
            key = self._latest.get(label, label) if label[1] else line
        else:
            content = _content_of(request)
            # Under one id, spacing alone makes no other prompt: one copy may have come from a web page.
            key = self._latest[label] = label, " ".join(content.split()) if label[1] else content
        if key not in self._requests:
            self._requests[key] = line, request, defaultdict(list)
        if model is not None:
            _, _, trials = self._requests[key]
            trials[self._spellings.setdefault(model.casefold(), model)].append(outcome)

    def rows(self) -> list[HistoryRow]:
        rows = []
        for line, request, trials in self._requests.values():
            ordered = [sorted(outcomes, key=repr) if len(outcomes) > 1 else outcomes for outcomes in trials.values()]
            for trial in zip_longest(*ordered) if trials else [()]:
                outcomes = {model: each for model, each in zip(trials, trial, strict=True) if each is not None}
                try:
                    rows.append(to_row(request | {"outcomes": outcomes}, self._kind))
                except InvalidInput as error:
                    raise InvalidInput(f"line {line}: {error}") from None
        return rows


def _content_of(request: Record) -> str:
    if isinstance(prompt := request.get("prompt"), str) and "tools" not in request:
        return prompt.strip()
    return repr([request.get(name) for name in (*CONTENTS, "tools")])
