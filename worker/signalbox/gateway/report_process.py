"""The process that builds the live report: `python -m signalbox.gateway.report_process PAGE [LOG END]`.

With no LOG it reads the audit topic that the environment names. A .json PAGE gets only the savings.
"""

import os
import sys
from collections.abc import Iterator
from pathlib import Path

from signalbox import audit
from signalbox.report.savings import savings_of
from signalbox.report.trace import NoCertificates, Trace
from signalbox_schemas.codec import encode_json
from signalbox_schemas.errors import InvalidInput
from signalbox_schemas.records import AuditRecord

NICENESS = 10


def records_before(log: str, end: int) -> Iterator[AuditRecord]:
    """It stops there, because the gateway is still writing and the record after may be only partly in the file."""
    for record in audit.read(log):
        yield record
        if record.seq + 1 >= end:
            return


def _write_savings(records: Iterator[AuditRecord], path: Path) -> None:
    try:
        trace = Trace(records)
    except NoCertificates:  # A gateway is scraped before its first request too.
        path.write_bytes(encode_json(None))
    else:
        path.write_bytes(encode_json(savings_of(trace.arms, trace.spending.spend().billed_usd)))


def _write_page(records: Iterator[AuditRecord], path: Path) -> None:
    from signalbox.report.live import live_report  # These two take seconds to import, and a scrape needs neither.
    from signalbox.report.page import write_page

    write_page(live_report(records), path)


def main(page: str, log: str | None = None, end: str = "0") -> None:
    os.nice(NICENESS)
    try:
        records = audit.read_kafka() if log is None else records_before(log, int(end))
        (_write_savings if page.endswith(".json") else _write_page)(records, Path(page))
    except (InvalidInput, OSError) as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main(*sys.argv[1:])
