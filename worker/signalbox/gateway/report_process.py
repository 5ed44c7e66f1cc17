"""The process that builds the live report: `python -m signalbox.gateway.report_process PAGE [LOG END]`.

With no LOG it reads the audit topic that the environment names.
"""

import os
import sys
from collections.abc import Iterator
from pathlib import Path

from signalbox import audit
from signalbox.report.live import live_report
from signalbox.report.page import write_page
from signalbox_schemas.errors import InvalidInput
from signalbox_schemas.records import AuditRecord

NICENESS = 10


def records_before(log: str, end: int) -> Iterator[AuditRecord]:
    """It stops there, because the gateway is still writing and the record after may be only partly in the file."""
    for record in audit.read(log):
        yield record
        if record.seq + 1 >= end:
            return


def main(page: str, log: str | None = None, end: str = "0") -> None:
    os.nice(NICENESS)
    try:
        write_page(live_report(audit.read_kafka() if log is None else records_before(log, int(end))), Path(page))
    except (InvalidInput, OSError) as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main(*sys.argv[1:])
