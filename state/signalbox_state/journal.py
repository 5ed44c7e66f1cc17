"""A shard's journal: a snapshot now and then, and a delta for each batch between. No entry holds prompt text.

An entry is packed, then cut into frames that any broker will take. A frame's key says what it is.
"""

from collections.abc import Iterable, Iterator
from itertools import groupby

from msgspec import Struct

from signalbox_schemas.errors import InvalidInput
from signalbox_state import deltas
from signalbox_state.packing import migration_for, pack, unpack
from signalbox_state.prior import Prior
from signalbox_state.shard import Checkpoint, Delta, ShardState
from signalbox_state.snapshot import Snapshot

FRAME_BYTES = 768 * 2**10
FIRST, MORE, BARRIER = b"first", b"more", b"barrier"

Frame = tuple[int, bytes, bytes]
"""Offset, key and value."""


class Position(Struct, frozen=True):
    """How many entries came before, and the next offset to take from each input: -1 for the earliest."""

    number: int = 0
    requests: int = -1
    signals: int = -1
    control: int = 0


class Entry(Struct, frozen=True):
    position: Position
    snapshot: Snapshot | None = None
    delta: Delta | None = None


class Saved(Struct, frozen=True):
    """A checkpoint in Redis, and where the journal has the snapshot that precedes it."""

    position: Position
    snapshot_offset: int
    checkpoint: Checkpoint


class Published(Struct, frozen=True):
    """An entry of the control topic, which is framed as the journal is."""

    manifest_toml: str
    prior: Prior | None


def frames(value: object) -> list[tuple[bytes, bytes]]:
    """Keys and values, to be written in one transaction."""
    data = pack(value)
    return [(MORE if at else FIRST, data[at : at + FRAME_BYTES]) for at in range(0, len(data), FRAME_BYTES)]


def joined(read: Iterable[Frame]) -> Iterator[tuple[int, bytes]]:
    """The offset and bytes of each whole entry."""
    offset, parts = 0, list[bytes]()
    for at, key, value in read:
        if parts and key != MORE:
            yield offset, b"".join(parts)
            parts = []
        if key == FIRST:
            offset, parts = at, [value]
        elif parts:
            parts.append(value)
    if parts:
        yield offset, b"".join(parts)


class Restored(Struct):
    state: ShardState
    position: Position
    snapshot_offset: int
    snapshot_bytes: int  # 0 if the journal has no snapshot in today's format, and so the next entry must be one
    delta_bytes: int = 0


def restore(read: Iterable[Frame], saved: Saved | None = None) -> Restored | None:
    """The state at the end of the journal, or None if it has no snapshot.

    Up to the checkpoint, if there is one, deltas only refill the windows, which are too large to checkpoint.
    """
    restored: Restored | None = None
    broken = False
    for offset, size, entry in _entries(read, saved):
        if entry is None:
            broken = True
            continue
        number = entry.position.number
        if entry.snapshot is not None:
            if restored is None or number:  # A second seed is an import that raced with a worker. The first stands.
                restored, broken = Restored(entry.snapshot.states()[0], entry.position, offset, size), False
        elif restored is not None and entry.delta is not None:
            if broken := broken or number != restored.position.number + 1:
                continue
            deltas.apply_to_windows(restored.state, entry.delta)
            if saved is None or saved.snapshot_offset != restored.snapshot_offset or number > saved.position.number:
                deltas.apply_to_the_rest(restored.state, entry.delta)
            elif number == saved.position.number:
                broken = entry.delta.front.chain.head != saved.checkpoint.front.chain.head
                deltas.jump_to(restored.state, saved.checkpoint)
            restored.position = entry.position
            restored.delta_bytes += size
    if broken:
        raise InvalidInput("its journal has a gap, or belongs to another run than its checkpoint in Redis")
    if saved is not None and (restored is None or restored.position.number < saved.position.number):
        raise InvalidInput("its journal ends before its checkpoint in Redis")
    return restored


def _entries(read: Iterable[Frame], saved: Saved | None) -> Iterator[tuple[int, int, Entry | None]]:
    """Each with its offset and size. A run in an older format comes as one snapshot, or as None if it is broken."""
    for migration, run in groupby(joined(read), lambda whole: migration_for(whole[1])):
        if migration is None:
            yield from ((offset, len(data), unpack(data, Entry)) for offset, data in run)
        else:
            offset, entry = migration.condensed(run, saved)
            yield offset, 0, entry
