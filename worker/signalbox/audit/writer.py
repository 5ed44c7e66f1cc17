"""Writing an audit log to a file, so that a restart, a crash or a second process cannot spoil it."""

import threading
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Self
from weakref import WeakValueDictionary

import msgspec

from signalbox.audit import log
from signalbox.audit.encoding import hashed_bytes, in_own_version
from signalbox.audit.ending import Link
from signalbox.audit.log_file import LogFile
from signalbox_schemas.codec import record_hash
from signalbox_schemas.errors import InvalidInput
from signalbox_schemas.records import Anchor, AuditRecord, Seal
from signalbox_state.claims import claim_on
from signalbox_state.replacing import is_stream

_encode_lines = msgspec.json.Encoder().encode_lines
_open_writers = WeakValueDictionary[Path, "Writer"]()


class Batch(list[AuditRecord]):
    """Records as a router hands them to its listener, with the bytes that were hashed.

    A router's first batch is empty, and a Writer that gets it fills in `log_end`. The question travels as a batch so
    that it also reaches a Writer that is wrapped in another listener.
    """

    def __init__(self, records: Iterable[AuditRecord] = (), encoded: Iterable[bytes] = ()) -> None:
        super().__init__(records)
        self.encoded = list(encoded)
        self.log_end: Link | None = None


class Writer:
    """Adds records to a log: JSON Lines if the name ends in `.jsonl`, and msgpack if not.

    A further `.zst` or `.gz` compresses. The first is smaller and quicker, and suits a log that is written live.

    Each `write` reaches the operating system before it returns, so nothing is lost if the Writer is never closed.
    A torn end that a crash left is cut off. Only `append=False` empties a file. While one process has the log, another
    gets `InUse`. Within a process, a new Writer takes the log over from the old one.
    """

    def __init__(self, path: str | Path, *, append: bool = True) -> None:
        self._path = path = log.located(path).absolute()
        self._lock = threading.Lock()
        self._serves_a_router = False
        claim = None if is_stream(path) else claim_on(path)
        if claim and (earlier := _open_writers.get(claim.path)) is not None:
            earlier.close()
        try:
            self._file = LogFile(path, claim, keep=append)
        except BaseException:
            del claim  # A traceback that is kept must not keep the file claimed.
            raise
        if claim:
            _open_writers[claim.path] = self

    def end(self) -> Link | None:
        """Where a router must go on from, or None if the log is empty. See `Shard.continue_log`."""
        with self._lock:
            self._file.hold()
            if self._file.end is None:
                self._file.read_end()
            end = self._file.end
            if end and not is_stream(self._path) and (end.shard or _shards_of(self._path) > 1):
                raise InvalidInput(f"{self._path} is the log of several shards: give this router another file")
            self._serves_a_router = True
            return end

    def write(self, records: Sequence[AuditRecord], encoded: Iterable[bytes] | None = None) -> None:
        """Write all of the records or none. `encoded`, the bytes that were hashed, saves encoding them again."""
        if isinstance(records, Batch):
            encoded = records.encoded if len(records.encoded) == len(records) else None
            if not records:
                records.log_end = self.end()
        if not records:
            return
        known = list(encoded or ())
        with self._lock:
            self._file.hold()
            # Unless a router writes to it, a new file takes any records, as when a log is copied.
            if self._file.end is None and self._serves_a_router:
                self._file.end = Link(shard=records[0].shard, seq=records[0].seq, head=records[0].prev)
            end = self._file.end
            if end is not None and (own := [n for n, record in enumerate(records) if record.shard == end.shard]):
                last = records[own[-1]]
                head = record_hash(known[own[-1]] if known else hashed_bytes(last))
                end = Link(shard=last.shard, seq=last.seq + 1, head=head)
                first_new = self._first_new(records, own, end)
                records, known = records[first_new:], known[first_new:]
            if records:
                seals = [record for record in records if isinstance(record, Seal)]
                self._file.append(self._bytes_of(records, known), seals)
            self._file.end = end

    def close(self) -> None:
        """Put the log on disk, bring its head up to date if it was sealed, and let other processes have it."""
        with self._lock:
            self._file.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _first_new(self, records: Sequence[AuditRecord], own: list[int], after: Link) -> int:
        """The place of the first record that the log lacks. A listener that failed is given some a second time."""
        end = self._file.end
        if after == end:
            return len(records)
        for place in own:
            if (records[place].shard, records[place].seq, records[place].prev) == end:
                return 0 if place == own[0] else place
        raise InvalidInput(
            f"record {records[own[0]].seq} does not continue {self._path}. "
            "Give each router a log of its own, or pass append=False to start the file afresh"
        )

    def _bytes_of(self, records: Sequence[AuditRecord], encoded: list[bytes]) -> bytes:
        if self._file.encoding == "json":
            return _encode_lines(map(in_own_version, records))
        return b"".join(encoded or map(hashed_bytes, records))


def _shards_of(path: Path) -> int:
    first = next(log.read(path), None)
    return first.shards if isinstance(first, Anchor) else 1
