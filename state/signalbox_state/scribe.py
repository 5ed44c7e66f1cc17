"""Writing a journal: when an entry is a delta, and when it is a whole snapshot."""

from collections.abc import Callable

from signalbox_state import journal
from signalbox_state.journal import Entry, Position, Restored
from signalbox_state.shard import Delta
from signalbox_state.snapshot import Snapshot

MIN_DELTA_BYTES = 4 * 2**20
"""A snapshot is taken once the deltas since the last are twice its size, and at least this large."""


class Scribe:
    def __init__(self, restored: Restored) -> None:
        self.position, self.snapshot_offset = restored.position, restored.snapshot_offset
        self.state = restored.state
        self._snapshot_bytes, self._delta_bytes = restored.snapshot_bytes, restored.delta_bytes
        # No delta can carry a new manifest or prior, or follow a snapshot in an older format.
        self._snapshotted = (self.state.manifest, self.state.prior) if restored.snapshot_bytes else (None, None)

    def frames(self, position: Position, delta: Callable[[], Delta]) -> list[tuple[bytes, bytes]]:
        """The next entry. Call `note_written` once it is safe."""
        is_current = self._snapshotted[0] is self.state.manifest and self._snapshotted[1] is self.state.prior
        if is_current and self._delta_bytes <= max(2 * self._snapshot_bytes, MIN_DELTA_BYTES):
            self._entry = Entry(position, delta=delta())
        else:
            self._entry = Entry(position, snapshot=Snapshot.of([self.state]))
        frames = journal.frames(self._entry)
        self._entry_bytes = sum(len(value) for _, value in frames)
        return frames

    def note_written(self, offset: int) -> int | None:
        """If the entry was a snapshot, returns the offset before which the journal is no longer needed.

        The snapshot before it stays, for a reader such as `state export` that has just started on it.
        """
        entry, unneeded = self._entry, self.snapshot_offset
        self.position = entry.position
        del self._entry
        if entry.snapshot is None:
            self._delta_bytes += self._entry_bytes
            return None
        self.snapshot_offset, self._snapshot_bytes, self._delta_bytes = offset, self._entry_bytes, 0
        self._snapshotted = self.state.manifest, self.state.prior
        return unneeded
