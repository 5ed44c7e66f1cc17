"""The columns of LiteLLM's logs, and their cells, however an export has spelled them."""

import math
import re
from collections.abc import Collection, Iterable, Iterator
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any, TypedDict

from msgspec import Struct, convert, field

from signalbox.history.columns import Record, plain
from signalbox.history.layout import is_blank
from signalbox.history.rows import parsed
from signalbox_schemas.errors import InvalidInput
from signalbox_schemas.manifest import DAY_S

MAX_UNIX_SECONDS = 1e11
"""A later time is in milliseconds, as pandas and BigQuery write it."""
SPREADSHEET_DAYS = (44_000, 60_000)
"""A time in this range is in days since 1900, as a spreadsheet writes the years from 2020 to 2064."""


class Call(Struct, gc=False):
    """The columns that are read. Exports turn any of them into text, so none has a type yet."""

    id: Any = None
    request_id: Any = None
    call_type: Any = None
    model: Any = None
    model_group: Any = None
    custom_llm_provider: Any = None
    cache_hit: Any = None
    status: Any = None
    messages: Any = None
    response_cost: Any = None
    spend: Any = None
    prompt_tokens: Any = None
    completion_tokens: Any = None
    quality: Any = None
    start: Any = field(default=None, name="startTime")
    end: Any = field(default=None, name="endTime")
    metadata: Any = None
    proxy_server_request: Any = None
    model_parameters: Any = None
    model_map_information: Any = None
    error_information: Any = None


def is_log(columns: Collection[str]) -> bool:
    names = set(map(_key, columns))
    has_cost, has_call = names & {"response_cost", "spend"}, names & {"call_type", "startTime"}
    return bool(has_cost and has_call) and "prompt" not in names


class _Metadata(TypedDict, total=False):
    status: Any
    error_information: Any
    usage_object: Any
    additional_usage_values: Any


class _Pricing(TypedDict, total=False):
    model_map_key: Any


def record_type(first: Record) -> Any:
    """Given a log's first record, a type with only what is read. A payload has hundreds more fields to skip."""
    columns = [*Call.__struct_encode_fields__, *(name for name in first if _key(name) != name)]
    nested = {"metadata": _Metadata | str | None, "model_map_information": _Pricing | str | None}
    return TypedDict("Logged", dict.fromkeys(columns, Any) | nested, total=False)  # type: ignore[operator]


@lru_cache(maxsize=1024)
def _key(column: str) -> str:
    """Databases and exports change the letter case of `startTime`, or split it into words."""
    return re.sub(r"^(start|end)_?time$", r"\1Time", plain(column))


def calls_in(records: Iterable[tuple[int, Record]]) -> Iterator[tuple[int, Call]]:
    well_spelled: set[str] = set()
    for line, record in records:
        if well_spelled.issuperset(record):
            yield line, convert(record, Call)
        else:
            well_spelled.update(column for column in record if _key(column) == column)
            yield line, convert({_key(column): cell for column, cell in record.items()}, Call)


def seconds_in(cell: Any) -> float | None:
    if type(cell) is float and not math.isnan(cell):
        if SPREADSHEET_DAYS[0] < cell < SPREADSHEET_DAYS[1]:
            return cell * DAY_S
        return cell / 1000 if cell > MAX_UNIX_SECONDS else cell
    if is_blank(cell):
        return None
    text = str(cell).strip().removesuffix(" UTC")
    try:
        if re.fullmatch(r"[\d.]+([eE]\+?\d+)?", text):
            return seconds_in(float(text))
        moment = datetime.fromisoformat(text)
    except ValueError:
        raise InvalidInput(f"{text[:40]!r} is not a time in Unix seconds or such as 2026-01-31 09:30:00.250") from None
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()


def mapping_in(column: str, cell: Any) -> Record:
    value = parsed(column, cell)
    return value if isinstance(value, dict) else {}
