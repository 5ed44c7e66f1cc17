"""The data folder: a shard whose state and audit log agree after a kill at any point.

A batch is committed in three writes, and only then does anyone hear of its decisions:

1. Its audit records go to `audit.pending`, over those of the batch before.
2. Its entry goes to the journal. This is the commit.
3. Its records are added to the audit log.

After a kill before 2, neither the state nor the log has the batch. After a kill between 2 and 3, the next start
adds the records from `audit.pending` to the log.
"""

import hashlib
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from io import FileIO
from pathlib import Path

import structlog

from signalbox.audit import Writer
from signalbox.audit.encoding import decode_record
from signalbox.core.blank import blank_state
from signalbox.core.chain import Signer
from signalbox.core.shard import Output, Shard
from signalbox.gateway.deciding.journal import Journal, restore, write_at
from signalbox.resharding import as_prior, resharded
from signalbox_schemas.codec import decoder, encode
from signalbox_schemas.errors import InvalidInput
from signalbox_schemas.manifest import Manifest
from signalbox_schemas.records import AuditRecord
from signalbox_state.journal import Entry, Position
from signalbox_state.packing import pack
from signalbox_state.replacing import replace_file
from signalbox_state.snapshot import Snapshot

LEAST_STRIDE_S = 0.1
"""No model answers much sooner, so to learn more often would only take time from the requests."""
_LENGTH_BYTES = 8

log = structlog.get_logger()


class Folder:
    def __init__(self, path: Path, manifest: Manifest, state: Path | None = None, sign: Signer | None = None) -> None:
        """`state` seeds a new folder. In an old one it replaces the fit, if it is not the file that was last given."""
        path.mkdir(parents=True, exist_ok=True, mode=0o700)
        self._log = Writer(path)
        self._journal, self._sign = Journal(path / "journal"), sign
        (path / "audit.pending").touch()
        self._pending = FileIO(path / "audit.pending", "r+")
        # What a full disk has not yet taken.
        self._records: list[AuditRecord] = []
        self._encoded: list[bytes] = []
        self._entries: deque[Callable[[], None]] = deque()
        self._number = 0
        self._open(path, manifest, state)

    def publish(self, manifest: Manifest) -> None:
        self.shard.publish(manifest)
        self.take(as_snapshot=True)

    def take(self, *, as_snapshot: bool = False) -> Output:
        """Take the shard's output since the last call. `commit` then writes it."""
        shard = self.shard
        if self._sign:
            shard.seal(self._sign)
        self._number += 1
        position = Position(self._number)
        if as_snapshot:
            write, entry = self._journal.add_snapshot, Entry(position, snapshot=Snapshot.of([shard.state]))
        else:
            write, entry = self._journal.add_delta, Entry(position, delta=shard.delta())
        self._entries.append(partial(write, self._number, pack(entry)))
        output = shard.drain()
        self._records += output.records
        self._encoded += output.encoded
        return output

    def commit(self) -> None:
        """If it raises OSError, nothing is lost, and it may be called again."""
        pending = encode(self._encoded)
        write_at(self._pending, len(pending).to_bytes(_LENGTH_BYTES) + pending, 0)
        while self._entries:
            self._entries[0]()
            self._entries.popleft()
        self._log.write(self._records, self._encoded)
        self._records, self._encoded = [], []

    def close(self) -> None:
        with self._log, self._pending:
            self._journal.close()

    def _open(self, path: Path, manifest: Manifest, state: Path | None) -> None:
        digest_path = path / "state.sha256"
        digest = hashlib.sha256(state.read_bytes()).hexdigest().encode() if state else b""
        restored, prior = restore(path / "journal"), None
        if restored is None:
            start = resharded(Snapshot.load(state).states(), 1)[0] if state else blank_state(manifest)
        else:
            start, self._number = restored.state, restored.position.number
            if state and not (digest_path.exists() and digest_path.read_bytes() == digest):
                prior = as_prior(Snapshot.load(state).states())
        self.shard = Shard(start, least_stride_s=LEAST_STRIDE_S)
        self.shard.tick(None)
        self._join_log()
        if prior is not None or manifest.digest != start.manifest.digest:
            self.shard.publish(manifest, prior and self.shard.with_known(prior))
        self.take(as_snapshot=True)
        self.commit()
        if state:
            replace_file(digest_path, digest)

    def _join_log(self) -> None:
        chain, end = self.shard.state.chain, self._log.end()
        if (0 if end is None else end.seq) < chain.seq:
            with suppress(InvalidInput, ValueError):  # It is another batch's, if the log was moved or power was lost.
                self._add_pending(before=chain.seq)
            end = self._log.end()
        if end is None or (end.seq, end.head) == (chain.seq, chain.head):
            self.shard.anchor()
        else:
            log.warning("the log does not end where the state does", log_records=end.seq, state_records=chain.seq)
            self.shard.continue_log(end.seq, end.head)

    def _add_pending(self, before: int) -> None:
        data = self._pending.readall()
        end = _LENGTH_BYTES + int.from_bytes(data[:_LENGTH_BYTES])
        encoded: list[bytes] = decoder(list[bytes]).decode(data[_LENGTH_BYTES:end])
        records = [record for each in encoded if (record := decode_record(each, "msgpack")).seq < before]
        if self._log.end() is not None or (records and records[0].seq == 0):
            self._log.write(records, encoded[: len(records)])
