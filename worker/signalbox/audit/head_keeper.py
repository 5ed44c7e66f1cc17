"""Keeping the head beside a log up to date while the log is written."""

import logging
import os
import threading
from collections.abc import Iterable
from io import FileIO
from pathlib import Path

from signalbox.audit import heads
from signalbox_schemas.errors import InvalidInput
from signalbox_schemas.records import Seal

LAG_S = 1.0
"""How far the head may trail its log. A shorter lag would show a smaller cut, and wait for the disk more often."""

_logger = logging.getLogger(__name__)


class HeadKeeper:
    """The first head is written at once, and later ones from a thread, so that no caller waits for the disk."""

    def __init__(self, log_path: Path, log_file: FileIO) -> None:
        self._log_path, self._log_file = log_path, log_file
        self._latest: dict[int, Seal] = {}
        self._timer: threading.Timer | None = None
        self._noting, self._saving = threading.Lock(), threading.Lock()

    def note(self, seals: Iterable[Seal]) -> None:
        """Call it once the seals are in the log."""
        if not (by_shard := {seal.shard: seal for seal in seals}):
            return
        with self._noting:
            has_new_shard = not by_shard.keys() <= self._latest.keys()
            self._latest = self._latest | by_shard
            is_due_anyway = self._timer is not None and self._timer.is_alive()  # A fork leaves a dead one behind.
            if not has_new_shard and not is_due_anyway:
                self._timer = threading.Timer(LAG_S, self._save_or_warn)
                self._timer.start()
        if has_new_shard:
            self._save_or_warn()

    def close(self) -> None:
        """Save the head for the last time. The log must still be open."""
        if (timer := self._timer) is not None:
            timer.cancel()
        self._save(is_last=True)

    def _save_or_warn(self) -> None:
        try:
            self._save(is_last=False)
        except (OSError, InvalidInput) as error:  # The records are in the log, so their write must not seem to fail.
            _logger.warning("the head of %s could not be saved: %s", self._log_path, error)

    def _save(self, *, is_last: bool) -> None:
        with self._saving:
            with self._noting:
                latest, self._timer = self._latest, None
                self._latest = {} if is_last else latest
            if latest and not self._log_file.closed:
                os.fsync(self._log_file.fileno())  # After a power cut, a head ahead of its log would prove a false cut.
                heads.save(heads.beside(self._log_path), [*heads.of_log(self._log_path), *latest.values()])
