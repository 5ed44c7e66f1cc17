"""The prompts of a survey, from request bodies, Signalbox's own requests, a provider's batch file or any history.

A history reader keeps only what routing needs. So records that are whole requests are read here, with their settings
and their constraints, and only other files are left to that reader.
"""

import hashlib
import json
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

import msgspec
from msgspec import Struct

from signalbox.gateway.apis.answer import Json
from signalbox.gateway.calls.repeating import why_not_twice
from signalbox.history import Layout, litellm, promptfoo
from signalbox.history.columns import OUTCOME_FIELDS, field_named, is_ignored, plain
from signalbox.history.grids import Numbered
from signalbox.history.layout import is_blank
from signalbox.history.reading import WORKBOOKS, read_records, rows_from
from signalbox.history.rows import text_or_messages
from signalbox.survey import bodies
from signalbox_schemas.codec import validate
from signalbox_schemas.errors import InvalidInput
from signalbox_schemas.events import Request

CONSTRAINTS = ("tenant", "attributes", "requires", "region", "allowed_models", "max_cost_usd")
_OF_THE_RECORD = {*Request.__struct_encode_fields__, "type", "custom_id", "outcomes"} - bodies.SETTINGS
_OF_A_ROW = {"messages", "tools", "max_tokens"}
_TABLES = frozenset({"csv", "tsv", "parquet", *(ending.lstrip(".") for ending in WORKBOOKS)})
_HOLD_A_REQUEST = ("prompt", "messages", "body", "params", "input", "contents", "features")
_NEVER_TEXT = ("messages", "body", "tools")


class Prompt(Struct, kw_only=True):
    key: str  # a hash of what is sent and of its constraints, by which a resumed survey knows it
    place: int  # in the file
    body: Json
    request: Request  # with the body, as the core reads it
    row: Json  # how the history will show it


class Prompts(Struct, kw_only=True):
    distinct: list[Prompt]
    """In the order of their hashes, so that a survey that stops early has a fair sample of a sorted file."""
    left_out: Counter[str]  # by reason


def read_prompts(path: Path, layout: Layout, warn: Callable[[str], None]) -> Prompts:
    left_out, unsent, distinct = Counter[str](), set[str](), dict[str, Prompt]()
    is_json = _TABLES.isdisjoint(path.name.lower().split(".")[1:])

    def read(records: Numbered, layout: Layout) -> list[Prompt]:
        for place, (where, record) in enumerate(_requests(list(records), layout, warn, is_json=is_json)):
            try:
                found = _prompt(place, record, unsent)
            except InvalidInput as error:
                raise InvalidInput(f"{where}: {error}") from None
            if isinstance(found, str):
                left_out[found] += 1
            elif distinct.setdefault(found.key, found) is not found:
                left_out["repeats of another"] += 1
        if left_out and not distinct:
            raise InvalidInput(f"no prompt can be sent: {listed(left_out)}")
        return [distinct[key] for key in sorted(distinct)]

    prompts = Prompts(distinct=read_records(path, layout, read), left_out=left_out)
    if unsent:
        names = ", ".join(repr(name[:40]) for name in sorted(unsent)[:5])
        warn(f"some fields are not sent, such as {names}. To send one, put the whole request under `body`")
    return prompts


def listed(reasons: Counter[str]) -> str:
    return "; ".join(f"{reason} ({count:,})" for reason, count in reasons.most_common())


def _requests(
    records: Sequence[tuple[int, Json]], layout: Layout, warn: Callable[[str], None], *, is_json: bool
) -> Iterable[tuple[str, Json]]:
    """Each request as a record, with the words that locate it."""
    if records and is_json and not layout.columns and _is_whole_request(records[0][1]):
        kept = ((line, record) for line, record in records if record.get("type") != "signal")
        return ((f"line {line}", _without_ignored(record, layout)) for line, record in kept)
    for line, record in records:
        for name, cell in _without_ignored(record, layout).items():
            if plain(name) in CONSTRAINTS and not is_blank(cell):
                raise InvalidInput(
                    f"line {line}: {name!r} may be a constraint, which is obeyed only in JSON Lines of requests. "
                    f"Save them so, or pass --ignore {name}"
                )
    rows = rows_from(iter(records), layout, warn)
    return ((f"row {n}", msgspec.to_builtins(row)) for n, row in enumerate(rows, 1))


def _without_ignored(record: Json, layout: Layout) -> Json:
    return {name: cell for name, cell in record.items() if not is_ignored(name, layout)} if layout.ignore else record


def _is_whole_request(record: Json) -> bool:
    """As against a row of a log, or of a spreadsheet, whose cells are text that may hold JSON."""
    if litellm.is_log(record) or promptfoo.is_result(record):
        return False
    has_text_cells = any(isinstance(record.get(name), str) for name in _NEVER_TEXT)
    return not has_text_cells and not record.keys().isdisjoint(_HOLD_A_REQUEST)


def _prompt(place: int, record: Json, unsent: set[str]) -> Prompt | str:
    """The prompt, or why it is left out. The names of fields that are not sent are added to `unsent`."""
    whole, fields = _body_in(record)
    if reason := why_not_twice(whole):
        return reason
    body = bodies.to_send(fields)
    if bodies.dialect_of(body) is None:
        return "no text, or not for the chat, Responses or Messages API"
    if "outcomes" not in record:
        unsent |= bodies.to_send(whole).keys() - body.keys()
    label = next((record[name] for name in ("id", "custom_id") if not is_blank(record.get(name))), place + 1)
    terms = {name: record[name] for name in CONSTRAINTS if record.get(name) is not None}
    row = {"id": str(label)} | ({"task": str(record["task"])} if record.get("task") else {})
    try:
        [request] = validate([row | terms | {"id": "prompt", "body": body}], Request)
        if body.keys() <= _OF_A_ROW:
            validate([body | {"id": "prompt"}], Request)
    except InvalidInput as error:
        raise InvalidInput(str(error).partition(": ")[2]) from None
    key = hashlib.sha256(json.dumps([body, terms], sort_keys=True).encode()).hexdigest()[:24]
    return Prompt(key=key, place=place, body=body, request=request, row=row | _content(record, body))


def _body_in(record: Json) -> tuple[Json, Json]:
    """All of the record that may belong to the body, and the part of that which surely does."""
    for name in "body", "params":  # The second is where Anthropic's batch files have it.
        if isinstance(inner := record.get(name), dict) and inner:
            return inner, inner
    whole = {name: value for name, value in record.items() if name not in _OF_THE_RECORD}
    if isinstance(prompt := record.get("prompt"), dict):  # a template that the provider keeps
        whole["prompt"] = prompt
    elif not whole.get("messages") and (said := text_or_messages(prompt)).get("prompt") != "":
        whole["messages"] = said.get("messages") or [{"role": "user", "content": said["prompt"]}]
    elif record.keys().isdisjoint(_HOLD_A_REQUEST):
        raise InvalidInput("there is no `messages`, `input`, `prompt` or `body`")
    is_graded = any(field_named(name, Layout()) in (*OUTCOME_FIELDS, "outcomes") for name in record)
    if "model" in record and not is_graded:
        return whole, whole
    return whole, {name: value for name, value in whole.items() if name in bodies.SETTINGS}


def _content(record: Json, body: Json) -> Json:
    """In the shape that it came in, where a history row has that shape."""
    if not body.keys() <= _OF_A_ROW:
        return {"body": body}
    if body["messages"] == [{"role": "user", "content": record.get("prompt")}]:
        return {"prompt": record["prompt"]} | {name: body[name] for name in body.keys() - {"messages"}}
    return body
