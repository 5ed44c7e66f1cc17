"""A shard's journal in a folder: the entries that a worker writes to Kafka, in files.

`N.snapshot` is the state after entry N. `N.deltas` holds the entries that follow it, each behind its length. A new
snapshot is written in the background while deltas go on in a new file, and only then are the older files deleted.
"""

import os
import shutil
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from io import FileIO
from pathlib import Path

import structlog

from signalbox_schemas.errors import InvalidInput
from signalbox_state import journal
from signalbox_state.packing import unpack
from signalbox_state.replacing import replace_file

LENGTH_BYTES = 4

log = structlog.get_logger()


class Journal:
    def __init__(self, folder: Path) -> None:
        folder.mkdir(exist_ok=True)
        self._folder = folder
        self._deltas: FileIO | None = None
        self._thread = ThreadPoolExecutor(1, "signalbox-snapshots")

    def restore(self) -> journal.Restored | None:
        """The state after the last whole entry, or None in a new folder."""
        try:
            return journal.restore((0, journal.FIRST, entry) for entry in self._entries())
        except InvalidInput as error:
            raise InvalidInput(f"{self._folder} cannot be restored: {error}") from None

    def add_delta(self, entry: bytes) -> None:
        """Write all of it or none."""
        assert self._deltas is not None
        data, start = len(entry).to_bytes(LENGTH_BYTES) + entry, self._deltas.tell()
        try:
            write_at(self._deltas, data, start)
        except OSError:  # A full disk takes a part, which the next delta would bury.
            self._deltas.truncate(start)
            raise
        self._deltas.seek(start + len(data))

    def add_snapshot(self, number: int, entry: bytes) -> None:
        """For a change that no delta holds. It is on disk when this returns."""
        self._thread.submit(self._save, number, entry).result()
        self._begin_deltas(number)

    def compact(self, number: int, entry: bytes) -> None:
        """For a state that the deltas already give, so nothing is lost if it is never written."""
        self._begin_deltas(number)
        self._thread.submit(self._save, number, entry).add_done_callback(_log_failure)

    def close(self) -> None:
        self._thread.shutdown()
        if self._deltas is not None:
            with self._deltas:
                os.fsync(self._deltas.fileno())

    def _begin_deltas(self, number: int) -> None:
        earlier, self._deltas = self._deltas, FileIO(self._folder / f"{number}.deltas", "w")
        if earlier is not None:
            earlier.close()

    def _save(self, number: int, entry: bytes) -> None:
        replace_file(self._folder / f"{number}.snapshot", entry)
        for earlier, path in [*self._numbered("snapshot"), *self._numbered("deltas")]:
            if earlier < number:
                path.unlink()
        for draft in self._folder.glob(".signalbox-*"):  # A process was killed while it wrote this.
            shutil.rmtree(draft)

    def _numbered(self, kind: str) -> list[tuple[int, Path]]:
        return sorted((int(path.stem), path) for path in self._folder.glob(f"*.{kind}") if path.stem.isdigit())

    def _entries(self) -> Iterator[bytes]:
        snapshots, deltas = self._numbered("snapshot"), self._numbered("deltas")
        if not snapshots:
            if deltas:
                raise InvalidInput("it has deltas, but not the snapshot that they follow")
            return
        latest, path = snapshots[-1]
        yield path.read_bytes()
        for number, path in deltas:
            if number >= latest:
                yield from _whole_entries(path.read_bytes())


def write_at(file: FileIO, data: bytes, offset: int) -> None:
    written = 0
    while written < len(data):
        written += os.pwrite(file.fileno(), data[written:], offset + written)


def _whole_entries(data: bytes) -> Iterator[bytes]:
    """A kill can leave a part of the last entry, and a loss of power can leave zeros in its place."""
    place, last_byte = 0, len(data.rstrip(b"\0"))
    while place < last_byte:
        start = place + LENGTH_BYTES
        place = start + int.from_bytes(data[place:start])
        entry = data[start:place]
        if place >= last_byte:
            try:
                unpack(entry, journal.Entry)
            except InvalidInput:
                return
        yield entry


def _log_failure(saving: Future[None]) -> None:
    if error := saving.exception():
        log.error("a snapshot was not written, so the journal keeps its deltas", error=str(error))
