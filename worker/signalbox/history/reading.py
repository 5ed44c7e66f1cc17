"""From a file to history rows. The name's ending gives the format."""

import codecs
import csv
import io
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path
from typing import Any

import msgspec

from signalbox import files
from signalbox.history import litellm
from signalbox.history.layout import Layout
from signalbox.history.shapes import rows_of, to_row
from signalbox_schemas.codec import decode
from signalbox_schemas.errors import InvalidInput
from signalbox_schemas.events import HistoryRow
from signalbox_schemas.limits import MAX_EVENT_BYTES

Numbered = Iterator[tuple[int, dict[str, Any]]]

SEPARATORS = ",\t;|"
MAX_TITLE_ROWS = 20
FOOTERS = ("total", "totals", "grand total")


def read_history(path: str | Path, layout: Layout | None = None) -> list[HistoryRow]:
    """Read JSON Lines, CSV, TSV or Parquet, gzipped or not, long or wide, or LiteLLM's standard logging payloads."""
    path, layout = Path(path), layout or Layout()
    kind = Path(path.name.lower().removesuffix(".gz")).suffix
    try:
        if kind == ".json":
            rows = _from_objects(_array_or_lines(path), layout)
        elif kind in (".jsonl", ".ndjson", ".msgpack"):
            rows = _from_objects(_objects(path), layout)
        elif kind == ".parquet":
            rows = _from_objects(_parquet(path), layout)
        else:
            rows = _from_text(path, layout)
    except InvalidInput as error:
        raise InvalidInput(f"{path}: {str(error).removeprefix(f'{path}: ')}") from None
    if not rows:
        raise InvalidInput(f"{path}: no rows")
    return rows


def _from_objects(objects: Numbered, layout: Layout) -> list[HistoryRow]:
    if (first := next(objects, None)) is None:
        return []
    objects = chain([first], objects)
    if litellm.is_payload(first[1]):
        return [to_row(line, row) for line, payload in objects if (row := litellm.as_row(payload, line))]
    return rows_of(objects, layout)


def _objects(path: Path) -> Numbered:
    for line, data, encoding in files.items(path):
        try:
            yield line, decode(data, dict[str, Any], encoding)
        except InvalidInput as error:
            raise InvalidInput(f"line {line}: {error}; each line must be one JSON object") from None


def _array_or_lines(path: Path) -> Numbered:
    with files.opened(path) as file:
        data = file.read().removeprefix(codecs.BOM_UTF8)
    if not data.lstrip().startswith(b"["):
        return _objects(path)
    try:
        return enumerate(msgspec.json.decode(data, type=list[dict[str, Any]]), 1)
    except (ValueError, RecursionError) as error:
        raise InvalidInput(str(error)) from None


def _parquet(path: Path) -> Numbered:
    import pyarrow.parquet

    try:
        with files.opened(path) as file:
            batches = pyarrow.parquet.ParquetFile(file).iter_batches()
            yield from enumerate((row for batch in batches for row in batch.to_pylist(maps_as_pydicts="strict")), 1)
    except pyarrow.ArrowException as error:
        raise InvalidInput(str(error)) from None


def _from_text(path: Path, layout: Layout) -> list[HistoryRow]:
    try:
        with files.opened(path) as file:
            text = io.TextIOWrapper(file, layout.encoding).read().removeprefix("\ufeff")
    except (UnicodeError, LookupError) as error:
        raise InvalidInput(
            f"not {layout.encoding} text ({getattr(error, 'reason', error)}): name its encoding with --encoding"
        ) from None
    csv.field_size_limit(MAX_EVENT_BYTES)
    separator, titles = _find_header(text, layout)
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True, strict=True)
    header = next(islice(reader, titles, None))
    if repeated := [name for name in header if name.strip() and header.count(name) > 1]:
        raise InvalidInput(f"two columns are named {repeated[0]!r}")

    def records() -> Numbered:
        for cells in reader:
            if any(cell.strip() for cell in cells[len(header) :]):
                raise InvalidInput(
                    f"line {reader.line_num} has more cells than the header: is a {separator!r} in text unquoted?"
                )
            filled = [cell.strip().lower() for cell in cells if cell.strip()]
            if filled and cells != header and filled[0] not in FOOTERS:
                yield reader.line_num, dict(zip(header, cells, strict=False))

    try:
        return rows_of(records(), msgspec.structs.replace(layout, decimal_comma=separator == ";"))
    except csv.Error as error:
        raise InvalidInput(f"line {reader.line_num}: {error}") from None


def _find_header(text: str, layout: Layout) -> tuple[str, int]:
    """The separator, and the rows above the header, which is the first row that names the prompt's column."""
    for place, line in enumerate(islice(io.StringIO(text), MAX_TITLE_ROWS)):
        for separator in SEPARATORS:
            if any(
                layout.field_of(cell) in ("prompt", "messages")
                for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
            ):
                return separator, place
    raise InvalidInput("no column is named `prompt`: say which is, with --column prompt=NAME")
