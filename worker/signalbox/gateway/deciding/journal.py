"""A shard's journal in a folder: the entries that a worker writes to Kafka, in files.

`N.snapshot` is the state after entry N. `N.deltas` holds the entries that follow it, each behind its length. When the
deltas have grown long they go on in a new file, and another process folds the old ones into a snapshot. That process
is this module, run as a program. Packing a full state takes a tenth of a second, for which no request should wait.
"""

import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from io import FileIO
from pathlib import Path

import structlog

from signalbox_schemas.errors import InvalidInput
from signalbox_state import journal
from signalbox_state.packing import pack, unpack
from signalbox_state.replacing import replace_file
from signalbox_state.snapshot import Snapshot

MIN_DELTA_BYTES = 32 * 2**20
"""Deltas are folded once they are twice the snapshot's size, and at least this large. More would slow a restart."""
LENGTH_BYTES = 4
_DRAFTS = ".signalbox-"

log = structlog.get_logger()


class Journal:
    def __init__(self, folder: Path) -> None:
        folder.mkdir(exist_ok=True)
        for draft in folder.glob(f"{_DRAFTS}*"):  # A process was killed while it wrote this.
            shutil.rmtree(draft)
        self._folder = folder
        self._deltas: FileIO | None = None
        self._snapshot_bytes = self._delta_bytes = 0
        self._thread = ThreadPoolExecutor(1, "signalbox-snapshots")

    def add_delta(self, number: int, entry: bytes) -> None:
        """Write all of it or none."""
        if self._delta_bytes > max(2 * self._snapshot_bytes, MIN_DELTA_BYTES):
            self._begin_deltas(number - 1)
            self._thread.submit(self._fold, number - 1)
        assert self._deltas is not None
        data = len(entry).to_bytes(LENGTH_BYTES) + entry
        try:
            write_at(self._deltas, data, self._delta_bytes)
        except OSError:  # A full disk takes a part, which the next delta would bury.
            self._deltas.truncate(self._delta_bytes)
            raise
        self._delta_bytes += len(data)

    def add_snapshot(self, number: int, entry: bytes) -> None:
        """For a change that no delta can carry. It is on disk when this returns."""
        replace_file(self._folder / f"{number}.snapshot", entry)
        self._begin_deltas(number)
        self._snapshot_bytes = len(entry)
        self._thread.submit(self._delete_before, number)

    def close(self) -> None:
        self._thread.shutdown()
        if self._deltas is not None:
            with self._deltas:
                os.fsync(self._deltas.fileno())

    def _begin_deltas(self, number: int) -> None:
        earlier, self._deltas = self._deltas, FileIO(self._folder / f"{number}.deltas", "w")
        self._delta_bytes = 0
        if earlier is not None:
            earlier.close()

    def _fold(self, number: int) -> None:
        """The other process only reads the folder, so it does no harm if it outlives a gateway that was killed."""
        command = [sys.executable, "-P", "-m", __name__, str(self._folder), str(number)]
        try:
            with tempfile.TemporaryDirectory(dir=self._folder, prefix=_DRAFTS) as drafts:
                with (draft := Path(drafts, "draft")).open("wb") as file:
                    subprocess.run(command, stdout=file, stderr=subprocess.PIPE, check=True, start_new_session=True)
                    os.fsync(file.fileno())
                self._snapshot_bytes = draft.replace(self._folder / f"{number}.snapshot").stat().st_size
            self._delete_before(number)
        except (OSError, subprocess.CalledProcessError) as error:
            cause = getattr(error, "stderr", b"").decode(errors="replace")[-300:] or str(error)
            log.error("a snapshot was not written, so the journal keeps its deltas", error=cause)

    def _delete_before(self, number: int) -> None:
        for earlier, path in [*_numbered(self._folder, "snapshot"), *_numbered(self._folder, "deltas")]:
            if earlier < number:
                path.unlink()


def restore(folder: Path, until: int = sys.maxsize) -> journal.Restored | None:
    """The state after the last whole entry, or None in a new folder. Files from number `until` on are left out."""
    try:
        return journal.restore((0, journal.FIRST, entry) for entry in _entries(folder, until))
    except InvalidInput as error:
        raise InvalidInput(f"{folder} cannot be restored: {error}") from None


def write_at(file: FileIO, data: bytes, offset: int) -> None:
    written = 0
    while written < len(data):
        written += os.pwrite(file.fileno(), data[written:], offset + written)


def _numbered(folder: Path, kind: str, until: int = sys.maxsize) -> list[tuple[int, Path]]:
    paths = [(int(path.stem), path) for path in folder.glob(f"*.{kind}") if path.stem.isdigit()]
    return sorted((number, path) for number, path in paths if number < until)


def _entries(folder: Path, until: int) -> Iterator[bytes]:
    snapshots, deltas = _numbered(folder, "snapshot", until), _numbered(folder, "deltas", until)
    if not snapshots:
        if deltas:
            raise InvalidInput("it has deltas, but not the snapshot that they follow")
        return
    latest, path = snapshots[-1]
    yield path.read_bytes()
    for number, path in deltas:
        if number >= latest:
            yield from _whole_entries(path)


def _whole_entries(path: Path) -> Iterator[bytes]:
    """A kill can leave a part of the last entry, and a loss of power can leave zeros in its place."""
    size = path.stat().st_size

    with path.open("rb") as file:

        def next_entry() -> bytes:
            return file.read(min(int.from_bytes(file.read(LENGTH_BYTES)), size))

        entry = next_entry()
        while following := next_entry():
            yield entry
            entry = following
    try:
        unpack(entry, journal.Entry)
    except InvalidInput:
        return
    yield entry


def _print_snapshot(folder: Path, number: int) -> None:
    restored = restore(folder, until=number)
    if restored is None or restored.position.number != number:
        sys.exit(f"{folder} does not reach entry {number}")
    sys.stdout.buffer.write(pack(journal.Entry(restored.position, Snapshot.of([restored.state]))))


if __name__ == "__main__":
    _print_snapshot(Path(sys.argv[1]), int(sys.argv[2]))
