"""The data folder."""

from pathlib import Path

from signalbox.audit import Writer
from signalbox.core.shard import Output, Shard, blank_state
from signalbox.resharding import resharded
from signalbox_schemas.manifest import Manifest
from signalbox_state.snapshot import Snapshot


class Folder:
    def __init__(self, path: Path, manifest: Manifest, state: Path | None) -> None:
        path.mkdir(parents=True, exist_ok=True, mode=0o700)
        self.audit_path = path / "audit.msgpack"
        self.makers_path = path / "makers.table"
        self.shard = Shard(resharded(Snapshot.load(state).states(), 1)[0] if state else blank_state(manifest))
        self.shard.state.progress.tick = None
        self._log = Writer(self.audit_path)
        if (end := self._log.end()) is None:
            self.shard.anchor()
        else:
            self.shard.continue_log(end.seq, end.head)
        if state:
            self.shard.publish(manifest)

    def commit(self) -> Output:
        output = self.shard.drain()
        self._log.write(output.records, output.encoded)
        return output

    def close(self) -> None:
        self._log.close()
