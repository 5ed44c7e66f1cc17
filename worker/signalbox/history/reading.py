"""From a file to history rows. The name's ending gives the format, and the first record says what wrote it."""

import io
import json
from collections.abc import Callable, Iterable
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any, TypeVar

from signalbox import files
from signalbox.history import grids, litellm, litellm_columns, promptfoo
from signalbox.history.columns import fields_of
from signalbox.history.grids import Numbered
from signalbox.history.layout import CONTENTS, Layout
from signalbox.history.shapes import rows_of
from signalbox_schemas.codec import Encoding, decode
from signalbox_schemas.errors import InvalidInput
from signalbox_schemas.events import HistoryRow
from signalbox_schemas.limits import MAX_EVENT_BYTES
from signalbox_schemas.text import as_text

T = TypeVar("T")

WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
ENVELOPES = ("data", "results", "rows", "records")
"""Keys under which an API's reply or a tool's report keeps its list of records."""


def read_history(
    path: str | Path, layout: Layout | None = None, warn: Callable[[str], None] = lambda _: None
) -> list[HistoryRow]:
    """Read JSON, CSV, Parquet or a workbook: nested, long or wide, or as LiteLLM or promptfoo writes it.

    `warn` is told of what was passed over and may matter.
    """
    return read_records(Path(path), layout or Layout(), partial(rows_from, warn=warn), skims_logs=True)


def read_records(
    path: Path, layout: Layout, convert: Callable[[Numbered, Layout], list[T]], *, skims_logs: bool = False
) -> list[T]:
    """What `convert` makes of the file's numbered records. Every error names the file.

    With `skims_logs`, a record of LiteLLM's may lack the fields that no history needs, which is much faster.
    """
    try:
        rows = convert(*_records(path, layout, skims_logs))
    except InvalidInput as error:
        raise InvalidInput(f"{path}: {str(error).removeprefix(f'{path}: ')}") from None
    except RecursionError:
        raise InvalidInput(f"{path}: nests too deep") from None
    if not rows:
        raise InvalidInput(f"{path}: no rows")
    return rows


def _records(path: Path, layout: Layout, skims_logs: bool) -> tuple[Numbered, Layout]:
    kind = Path(path.name.lower().removesuffix(".gz")).suffix
    if kind in (".jsonl", ".ndjson", ".msgpack"):
        return _objects(_lines(path, layout, skims_logs), layout), layout
    if kind == ".parquet":
        return _parquet(path), layout
    with files.opened(path) as file:
        data = file.read()
    if kind in WORKBOOKS:
        return grids.from_workbook(io.BytesIO(data), layout), layout
    try:
        text = as_text(data, layout.encoding)
    except InvalidInput as error:
        raise InvalidInput(f"{error}, or name its encoding with --encoding") from None
    if kind == ".json" or text.startswith('{"'):  # Notepad adds `.txt` to a name.
        return _objects(enumerate(files.json_values(text), 1), layout), layout
    return grids.from_text(text, layout)


def rows_from(records: Numbered, layout: Layout, warn: Callable[[str], None]) -> list[HistoryRow]:
    if (first := next(records, None)) is None:
        return []
    records = chain([first], records)
    if litellm.is_log(first[1]):
        return litellm.rows_of(records, layout, warn)
    if promptfoo.is_result(first[1]):
        return promptfoo.rows_of(records, layout)
    return rows_of(records, layout, warn)


def _lines(path: Path, layout: Layout, skims_logs: bool) -> Iterable[tuple[int, Any]]:
    kind: Any = Any
    for place, (line, data, encoding) in enumerate(files.items(path, layout.encoding)):
        try:
            value = _value(data, kind, encoding)
        except ValueError as error:
            raise InvalidInput(f"line {line}: {error}; each line must be one JSON object, in UTF-8") from None
        if not place and skims_logs and _is_an_object(value) and litellm.is_log(value):
            kind = litellm_columns.record_type(value)
        yield line, value


def _value(data: bytes, kind: Any, encoding: Encoding) -> Any:
    try:
        return decode(data, kind, encoding)
    except InvalidInput:
        if kind is not Any:
            return _value(data, Any, encoding)
        # Python and pandas write NaN for a missing number. That is not JSON, and only Python's own parser reads it.
        if encoding == "json" and b"NaN" in data and len(data) <= MAX_EVENT_BYTES:
            return json.loads(data)
        raise


def _is_an_object(value: Any) -> bool:
    return isinstance(value, dict) and {str}.issuperset(map(type, value))


def _objects(values: Iterable[tuple[int, Any]], layout: Layout) -> Numbered:
    for line, value in values:
        if not _is_an_object(value):
            raise InvalidInput(f"line {line}: each record must be an object")
        inside = None
        if not value.keys().isdisjoint(ENVELOPES):
            inside = next((value[key] for key in ENVELOPES if isinstance(value.get(key), list | dict)), None)
        if inside is None or _is_a_request(value, layout):
            yield line, value
        else:
            yield from _objects(enumerate(inside, 1) if isinstance(inside, list) else [(line, inside)], layout)


def _is_a_request(value: dict[str, Any], layout: Layout) -> bool:
    """An envelope has no prompt or model of its own."""
    named = {column.partition(".")[0] for column in layout.columns.values()}
    return bool(named & value.keys() or fields_of(list(value), layout, (*CONTENTS, "model", "id")))


def _parquet(path: Path) -> Numbered:
    import pyarrow.parquet

    try:
        with files.opened(path) as file:
            batches = pyarrow.parquet.ParquetFile(file).iter_batches()
            yield from enumerate((row for batch in batches for row in batch.to_pylist(maps_as_pydicts="strict")), 1)
    except (pyarrow.ArrowException, OSError, ValueError, KeyError, OverflowError) as error:
        raise InvalidInput(str(error)) from None
