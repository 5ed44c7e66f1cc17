"""Records as flat tables, one kind at a time."""

from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import pyarrow
import pyarrow.csv
import pyarrow.parquet
from msgspec.structs import asdict

from signalbox.core.decision.utility import COMPONENTS
from signalbox_schemas.codec import encode_json
from signalbox_schemas.errors import InvalidInput
from signalbox_schemas.records import AuditRecord, CascadeStep, Certificate, Contrast, Match, Observation, Update

# Each column is a path into the record and a type. Whatever is left nested becomes JSON text.
_COMMON = "ts:double shard:int64 seq:int64"
_CHARGE = "charge.tenant:string charge.billed_usd:double charge.reserved_usd:double"
_TABLES: dict[str, tuple[type, str]] = {
    "certificate": (
        Certificate,
        "request_id:string model:string rule:string propensity:double utility:double rsi:double band:string "
        "estimate.quality:double estimate.cost_usd:double estimate.cost_high_usd:double estimate.latency_s:double "
        "boundary.gap:double boundary.entropy:double boundary.uncertainty:double boundary.is_boundary:bool "
        "trust_region.radius:double input_tokens:int64 task:string manifest:string "
        "refusal:json shadow_prices:json constraints:json "
        + " ".join(f"components.{name}:double" for name in COMPONENTS)
        + " constraints.tenant:string",
    ),
    "signal": (
        Observation,
        "signal.id:string signal.request_id:string signal.model:string fate:string signal.status:string "
        "signal.quality:double signal.cost_usd:double signal.latency_s:double "
        "signal.input_tokens:int64 signal.output_tokens:int64 signal.cached_input_tokens:int64 "
        f"signal.cache_write_tokens:int64 signal.attempt:int64 signal.tenant:string signal.notice:string {_CHARGE}",
    ),
    "match": (Match, f"request_id:string signal_ids:json {_CHARGE}"),
    "contrast": (
        Contrast,
        "signal_id:string request_id:string model:string lens:string lens_digest:string weight:double "
        "e:double u:double rsi:double band:string terms:json",
    ),
    "step": (
        CascadeStep,
        "request_id:string signal_id:string model:string ask:string keep:string calls:int64 spent_usd:double "
        f"elapsed_s:double options:json excluded:json {_CHARGE}",
    ),
    "update": (
        Update,
        "state_version:int64 requests:int64 signals:int64 lambda_cost:double step.eta:double step.moved:double "
        "step.drift:double step.trust_region.radius:double",
    ),
}
ROWS = 8192


def write_table(records: Iterable[AuditRecord], kind: str, path: Path, *, as_csv: bool) -> int:
    """Return the number of rows."""
    record_type, spec = _TABLES[kind]
    columns = [column.split(":") for column in f"{_COMMON} {spec}".split()]
    schema = pyarrow.schema([(_heading(name), type.replace("json", "string")) for name, type in columns])
    cells = [_cell(name, type, as_csv=as_csv) for name, type in columns]
    wanted, count = _rows(record for record in records if isinstance(record, record_type)), 0
    with (pyarrow.csv.CSVWriter if as_csv else pyarrow.parquet.ParquetWriter)(str(path), schema) as writer:
        while rows := list(islice(wanted, ROWS)):
            try:
                table = pyarrow.table([[cell(row) for row in rows] for cell in cells], schema=schema)
            except (OverflowError, pyarrow.ArrowInvalid):
                raise InvalidInput(f"a {kind} record holds a number that does not fit its column") from None
            writer.write_table(table)
            count += len(rows)
    return count


def _heading(path: str) -> str:
    return path.removeprefix("signal.").removeprefix("constraints.")


def _rows(records: Iterable[AuditRecord]) -> Iterator[Any]:
    """A match has a row for each of its charges, so that those columns can be summed."""
    for record in records:
        if isinstance(record, Match):
            yield from (asdict(record) | {"charge": charge} for charge in record.charges)
        else:
            yield record


def _cell(path: str, type: str, *, as_csv: bool) -> Callable[[Any], Any]:
    steps = path.split(".")

    def read(value: Any) -> Any:
        for step in steps:
            value = value.get(step) if isinstance(value, dict) else getattr(value, step, None)
        if value is not None and type == "json":
            return encode_json(value).decode()
        # A spreadsheet would run such a cell as a formula.
        return f"'{value}" if as_csv and isinstance(value, str) and value.startswith(tuple("=+-@\t\r")) else value

    return read
