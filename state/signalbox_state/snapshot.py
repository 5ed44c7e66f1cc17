"""A whole router as one value, and the state file that holds it."""

import os
import tempfile
from collections.abc import Sequence
from pathlib import Path

from msgspec import Struct

from signalbox_schemas.errors import InvalidInput
from signalbox_state.packing import pack, unpack
from signalbox_state.prior import Prior
from signalbox_state.shard import ShardSnapshot, ShardState


class Snapshot(Struct, frozen=True):
    prior: Prior
    shards: list[ShardSnapshot]

    @classmethod
    def of(cls, states: Sequence[ShardState]) -> "Snapshot":
        return cls(states[0].prior, [state.snapshot() for state in states])

    @classmethod
    def load(cls, path: str | Path) -> "Snapshot":
        try:
            snapshot: Snapshot = unpack(Path(path).read_bytes(), cls)
        except InvalidInput as error:
            raise InvalidInput(f"{path}: {error}") from None
        return snapshot

    def states(self) -> list[ShardState]:
        return [ShardState.restored(shard, self.prior) for shard in self.shards]

    def save(self, path: str | Path) -> None:
        """The old file stays whole until the new one is on disk."""
        with tempfile.TemporaryDirectory(dir=Path(path).parent, prefix=".signalbox-") as folder:
            draft = Path(folder, "state")
            with draft.open("wb") as file:
                file.write(pack(self))
                file.flush()
                os.fsync(file.fileno())
            draft.replace(path)
