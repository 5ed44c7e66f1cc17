"""A whole router as one value, and the state file that holds it."""

import os
from collections.abc import Sequence
from pathlib import Path

from msgspec import Struct

from signalbox_schemas.errors import InvalidInput
from signalbox_state.claims import ADVICE, Claim, InUse, claim_on
from signalbox_state.packing import pack, unpack
from signalbox_state.prior import Prior
from signalbox_state.replacing import is_stream, replace_file
from signalbox_state.shard import ShardSnapshot, ShardState

HEADER_BYTES = 16  # These hold the checksum, so they tell one saved state from another.
_saved_here: dict[tuple[int, Path], bytes] = {}  # By process and file: the header that was last written.


class Snapshot(Struct, frozen=True):
    prior: Prior
    shards: list[ShardSnapshot]

    @classmethod
    def of(cls, states: Sequence[ShardState]) -> "Snapshot":
        return cls(states[0].prior, [state.snapshot() for state in states])

    @classmethod
    def load(cls, path: str | Path) -> "Snapshot":
        return StateFile(path).load()

    def states(self) -> list[ShardState]:
        return [ShardState.restored(shard, self.prior) for shard in self.shards]

    def save(self, path: str | Path) -> None:
        """Write it whole or not at all. Raise `InUse` if a router in another process keeps its state there."""
        StateFile(path).save(self)


class StateFile:
    """A state file that one router loads from or saves to. It never writes over what another process has learned.

    Loading takes no claim, so anyone may read. The first save claims the file, until `release` or until this object
    is dropped.
    """

    def __init__(self, path: str | Path) -> None:
        self._path = Path(path).absolute()
        self._claim: Claim | None = None
        self._known: bytes | None = None  # The header of what this router last read or wrote.

    def load(self) -> Snapshot:
        data = self._path.read_bytes()
        try:
            snapshot: Snapshot = unpack(data, Snapshot)
        except InvalidInput as error:
            raise InvalidInput(f"{self._path}: {error}") from None
        self._known = data[:HEADER_BYTES]
        return snapshot

    def save(self, snapshot: Snapshot) -> None:
        data = pack(snapshot)
        if is_stream(self._path):
            self._path.write_bytes(data)
            return
        self._claim = claim_on(self._path)
        target = self._claim.path
        if self._is_changed_by_another(target):
            self.release()
            raise InUse(f"{target} was saved by another process since this router last read or wrote it. {ADVICE}")
        replace_file(target, data)
        self._known = _saved_here[os.getpid(), target] = data[:HEADER_BYTES]

    def release(self) -> None:
        self._claim = None

    def _is_changed_by_another(self, target: Path) -> bool:
        if self._known is None or not target.exists():
            return False
        with target.open("rb") as file:
            return file.read(HEADER_BYTES) not in (self._known, _saved_here.get((os.getpid(), target)))
