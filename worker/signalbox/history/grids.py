"""Tables as people keep them, in CSV or in a workbook: with titles above the header, empty rows, and totals."""

import csv
import io
import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from typing import IO, Any

from msgspec.structs import replace

from signalbox.history import litellm
from signalbox.history.columns import Record, fields_of
from signalbox.history.layout import CONTENTS, Layout
from signalbox_schemas.errors import InvalidInput
from signalbox_schemas.limits import MAX_EVENT_BYTES

Numbered = Iterator[tuple[int, Record]]
Cells = Sequence[Any]

SEPARATORS = ",\t;|"
MAX_TITLE_ROWS = 20
TOTALS = ("total", "totals", "grand total", "subtotal", "sum")
MEANS = ("average", "mean")

_NO_HEADER = "no column is named `prompt`: say which is, with --column prompt=NAME"


def from_text(text: str, layout: Layout) -> tuple[Numbered, Layout]:
    """The records, and the layout with what the separator says about decimal points."""
    csv.field_size_limit(MAX_EVENT_BYTES)
    lines = [line[:MAX_EVENT_BYTES] for line in islice(io.StringIO(text), MAX_TITLE_ROWS)]
    headers = []
    for separator in SEPARATORS:
        top = [next(csv.reader([line], delimiter=separator, skipinitialspace=True), []) for line in lines]
        if (place := _header_among(top, layout)) is not None:
            headers.append((place, -len(top[place]), SEPARATORS.index(separator)))
    if not text.strip():
        raise InvalidInput("no rows")
    if not headers:
        is_promptfoo = any("Grader Reason" in line for line in lines)
        raise InvalidInput("promptfoo's CSV has no prompts or costs: use its JSON" if is_promptfoo else _NO_HEADER)
    place, _, choice = min(headers)
    separator = SEPARATORS[choice]
    reader = csv.reader(islice(io.StringIO(text), place, None), delimiter=separator, skipinitialspace=True, strict=True)
    try:
        grid = [(place + reader.line_num, cells) for cells in reader]
    except csv.Error as error:
        raise InvalidInput(f"line {place + reader.line_num}: {error}") from None
    layout = replace(layout, decimal_comma=layout.decimal_comma or separator == ";")
    return _records(grid, layout), layout


def from_workbook(file: IO[bytes], layout: Layout) -> Numbered:
    """The records of the one sheet that has prompts, or of the sheet that the layout names."""
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        workbook = CalamineWorkbook.from_filelike(file)
        if layout.sheet is not None and layout.sheet not in workbook.sheet_names:
            raise InvalidInput(f"no sheet is named {layout.sheet!r}; there are {', '.join(workbook.sheet_names)}")
        names = workbook.sheet_names if layout.sheet is None else [layout.sheet]
        loaded = (workbook.get_sheet_by_name(name, load_merged_cells=False) for name in names)
        sheets = {sheet.name: sheet.to_python(skip_empty_area=False) for sheet in loaded}
    except CalamineError as error:
        raise InvalidInput(f"not a workbook that can be read: {error}") from None
    places = {name: _header_among(rows[:MAX_TITLE_ROWS], layout) for name, rows in sheets.items()}
    tables = {name: place for name, place in places.items() if place is not None}
    if not tables:
        raise InvalidInput(_NO_HEADER)
    if len(tables) > 1:
        raise InvalidInput(f"the sheets {', '.join(tables)} all have prompts: choose one with --sheet")
    [(name, place)] = tables.items()
    grid = [(line, list(map(_as_typed, cells))) for line, cells in enumerate(sheets[name], 1)]
    return _records(grid[place:], layout)


def _as_typed(cell: Any) -> Any:
    """A workbook stores 42 as 42.0, and a prompt such as 1/2 as a date."""
    if isinstance(cell, float):
        return int(cell) if cell.is_integer() else cell
    return cell if isinstance(cell, int) else str(cell)


def _header_among(rows: Sequence[Cells], layout: Layout) -> int | None:
    """The place of the header, which names the prompt's column.

    A note above it may start with that word too, as in `Prompt:,v2`, so one that is followed by a wider row is not it.
    """
    widths = [sum(cell != "" for cell in cells) for cells in rows]
    places = [place for place, cells in enumerate(rows) if _names_a_request([str(cell) for cell in cells], layout)]
    return max(places[:2], key=lambda place: widths[place] if widths[places[0]] <= 2 else 0, default=None)


def _names_a_request(names: list[str], layout: Layout) -> bool:
    return litellm.is_log(names) or any(fields_of([name], layout, CONTENTS) for name in names if len(name) < 100)


def _records(grid: list[tuple[int, Any]], layout: Layout) -> Numbered:
    header = [str(name) for name in grid[0][1]]
    if repeated := [name for name, count in Counter(header).items() if name.strip() and count > 1]:
        raise InvalidInput(f"two columns are named {repeated[0]!r}")
    labels = {line: _label(cells) for line, cells in grid[1:] if cells != header}
    data = [cells for line, cells in grid[1:] if labels.get(line, "") not in ("", *TOTALS, *MEANS)]
    columns = None
    for line, cells in grid[1:]:
        if not (label := labels.get(line)):
            continue
        if len(cells) > len(header) and _first_word(cells[len(header) :]):
            raise InvalidInput(f"line {line} has more cells than the header: is a separator in its text unquoted?")
        cells += [""] * (len(header) - len(cells))
        if label in TOTALS or label in MEANS:
            columns = columns or [_Column(data, place, layout) for place in range(len(header))]
            if _sums_up(cells, columns, is_mean=label in MEANS):
                continue
        yield line, dict(zip(header, cells, strict=False))


def _label(cells: Cells) -> str:
    """The word that may mark a row of totals, which need not stand left of its numbers. An empty row has none."""
    return _first_word(cell for cell in cells if any(map(str.isalpha, str(cell)))) or _first_word(cells)


def _first_word(cells: Iterable[Any]) -> str:
    for cell in cells:
        if text := str(cell).strip():
            return text[:20].lower().removesuffix(":") or text
    return ""


class _Column:
    """What a column's rows of data have in common."""

    def __init__(self, rows: Sequence[Cells], place: int, layout: Layout) -> None:
        self._layout = layout
        cells = [row[place] if place < len(row) else "" for row in rows]
        numbers = [number for cell in cells if (number := self.number(cell)) is not None]
        self.is_full = bool(cells) and "" not in cells
        self.highest, self.total = max(numbers, default=math.inf), sum(numbers)
        self.mean = self.total / max(len(numbers), 1)

    def number(self, cell: Any) -> float | None:
        with suppress(InvalidInput):
            return self._layout.number("quality", cell)
        return None


def _sums_up(cells: Cells, columns: Sequence[_Column], *, is_mean: bool) -> bool:
    """Whether a row whose label is such as "Total" sums up the others. If it could be data, that is its prompt."""
    if any(column.is_full and cell == "" for cell, column in zip(cells, columns, strict=False)):
        return True
    numbers = [(n, c) for cell, c in zip(cells, columns, strict=False) if (n := c.number(cell)) is not None]
    if is_mean:
        return all(math.isclose(number, column.mean, rel_tol=0.02) for number, column in numbers)
    return any(
        number > column.highest and (number > 2 * column.highest or math.isclose(number, column.total, rel_tol=0.01))
        for number, column in numbers
    )
