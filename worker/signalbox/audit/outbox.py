"""Handing a router's records to its listener, in order and with no gap, though the listener may fail."""

import logging
import os
from collections.abc import Callable, Iterable

from signalbox.audit.ending import Link
from signalbox.audit.writer import Batch
from signalbox_schemas.errors import InvalidInput
from signalbox_schemas.records import AuditRecord

MAX_HELD = 20_000
"""Records that may wait for a failing listener. More would ride out a longer fault, at about 5 KB of memory each."""

Listener = Callable[[list[AuditRecord]], None]

_logger = logging.getLogger(__name__)


class Outbox:
    """Records that the listener did not take are held, and offered again ahead of the next ones."""

    def __init__(self, listener: Listener) -> None:
        self._listener = listener
        self._records: list[AuditRecord] = []
        self._encoded: list[bytes] = []
        self._opened_in: int | None = None
        self._is_refused = False

    @property
    def is_open(self) -> bool:
        """False in a forked child, whose copy of the router does not know where the log has got to."""
        return self._opened_in == os.getpid()

    def open(self) -> Link | None:
        """Return where the listener's log ends, if it writes one that has records. Raise if it cannot be written."""
        self._listener(question := Batch())
        self._opened_in, self._records, self._encoded = os.getpid(), [], []
        return question.log_end

    def make_room(self) -> None:
        """Call it before deciding. It raises the listener's error if no more should be decided without a log."""
        if self._is_refused or len(self._records) >= MAX_HELD:
            self.flush()

    def send(self, records: Iterable[AuditRecord] = (), encoded: Iterable[bytes] = ()) -> None:
        """It does not raise, because the decisions have been made and the caller must get them."""
        was_failing = bool(self._records)
        self._records += records
        self._encoded += encoded
        try:
            self.flush()
        except Exception as error:
            self._is_refused = isinstance(error, InvalidInput)  # The log is another's now, and waiting will not help.
            if not was_failing:
                _logger.exception("the audit listener failed: its records are held, and will be offered again")

    def flush(self) -> None:
        if self._records and self.is_open:
            self._listener(Batch(self._records, self._encoded))
            self._records, self._encoded, self._is_refused = [], [], False
