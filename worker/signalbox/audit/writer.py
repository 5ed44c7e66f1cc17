"""Writing an audit log to a file, so that a restart, a crash or a second process cannot spoil it."""

import logging
import os
import threading
import zlib
from collections.abc import Iterable, Sequence
from io import FileIO
from pathlib import Path
from typing import Self
from weakref import WeakValueDictionary, finalize

import msgspec

from signalbox.audit import heads, log
from signalbox.audit.encoding import hashed_bytes, in_own_version
from signalbox.audit.ending import GZIP, LEVEL, Link, ending_of
from signalbox.audit.head_keeper import HeadKeeper
from signalbox_schemas.codec import Encoding, record_hash
from signalbox_schemas.errors import InvalidInput
from signalbox_schemas.records import Anchor, AuditRecord, Seal
from signalbox_state.claims import Claim, claim_on
from signalbox_state.replacing import is_stream

_encode_lines = msgspec.json.Encoder().encode_lines
_open_writers = WeakValueDictionary[Path, "Writer"]()
_logger = logging.getLogger(__name__)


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
    """Adds records to a log: JSON Lines if the name ends in `.jsonl`, and msgpack if not. A further `.gz` compresses.

    Each `write` reaches the operating system before it returns, so nothing is lost if the Writer is never closed.
    A torn end that a crash left is cut off. Only `append=False` empties a file. While one process has the log, another
    gets `InUse`. Within a process, a new Writer takes the log over from the old one.
    """

    def __init__(self, path: str | Path, *, append: bool = True) -> None:
        self._path = path = log.located(path).absolute()
        name = path.name.lower()
        self._is_compressed = name.endswith(".gz")
        self._encoding: Encoding = "json" if name.removesuffix(".gz").endswith(".jsonl") else "msgpack"
        self._lock = threading.Lock()
        self._claim: Claim | None = None  # None for a pipe or a device, which has no end to go on from
        self._end: Link | None = None  # None in a new file, which takes any records, as when a log is copied
        self._serves_a_router = False
        if not is_stream(path):
            self._take_over()
        self._file = FileIO(path, "a")
        finalize(self, self._file.close).atexit = False  # Only its `write` may have been kept, so none could close it.
        self._head = HeadKeeper(path, self._file)
        try:
            if self._claim:
                self._find_end(keep=append)
        except BaseException:
            self._file.close()
            self._claim = None
            raise

    def end(self) -> Link | None:
        """Where a router must go on from, or None if the log is empty. See `Shard.continue_log`."""
        with self._lock:
            self._hold()
            if self._end is None and self._claim:
                self._find_end(keep=True)
            if self._claim and self._end and (self._end.shard or _shards_of(self._path) > 1):
                raise InvalidInput(f"{self._path} is the log of several shards: give this router another file")
            self._serves_a_router = True
            return self._end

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
            self._hold()
            if self._end is None and self._serves_a_router:
                self._end = Link(shard=records[0].shard, seq=records[0].seq, head=records[0].prev)
            end = self._end
            if end is not None and (own := [n for n, record in enumerate(records) if record.shard == end.shard]):
                last = records[own[-1]]
                head = record_hash(known[own[-1]] if known else hashed_bytes(last))
                end = Link(shard=last.shard, seq=last.seq + 1, head=head)
                first_new = self._first_new(records, own, end)
                records, known = records[first_new:], known[first_new:]
            if records:
                self._append(self._bytes_of(records, known))
            self._end = end
            if self._claim:
                self._head.note([record for record in records if isinstance(record, Seal)])

    def close(self) -> None:
        """Put the log on disk, bring its head up to date if it was sealed, and let other processes have it."""
        with self._lock:
            if self._file.closed:
                return
            claim, self._claim = self._claim, None
            with self._file:
                if claim and claim.is_held:
                    os.fsync(self._file.fileno())
                    self._head.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _take_over(self) -> None:
        self._claim = claim_on(self._path)
        if (earlier := _open_writers.get(self._claim.path)) is not None:
            earlier.close()
        _open_writers[self._claim.path] = self

    def _hold(self) -> None:
        if self._file.closed:
            raise InvalidInput(f"this Writer was closed, or a newer one has taken over {self._path}")
        if self._claim and self._claim.use():
            self._find_end(keep=True)  # The log was free since a fork, so another process may have added to it.

    def _find_end(self, *, keep: bool) -> None:
        size, self._end, lacks_newline = 0, None, False
        if keep:
            try:
                size, self._end, lacks_newline = ending_of(
                    self._path, self._encoding, is_compressed=self._is_compressed
                )
            except InvalidInput as error:
                raise InvalidInput(f"{self._path} cannot be continued as an audit log: {error}") from None
        if (end := self._end) is None:
            heads.set_aside(self._path, keep=keep)
        elif any(seal.shard == end.shard and seal.seq >= end.seq for seal in heads.of_log(self._path)):
            # Going on would replace the head, which is the only proof that records were taken.
            raise InvalidInput(f"{self._path} ends before its head, {heads.beside(self._path)}: it was cut short")
        if keep and (torn := os.fstat(self._file.fileno()).st_size - size):
            _logger.warning("%s ended in %d bytes of a torn record, which were cut off", self._path, torn)
        self._file.truncate(size)
        if lacks_newline:
            self._append(b"\n")

    def _first_new(self, records: Sequence[AuditRecord], own: list[int], after: Link) -> int:
        """The place of the first record that the log lacks. A listener that failed is given some a second time."""
        end = self._end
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
        if self._encoding == "json":
            return _encode_lines(map(in_own_version, records))
        return b"".join(encoded or map(hashed_bytes, records))

    def _append(self, data: bytes) -> None:
        # Each write is a whole gzip member, so that any reader can open the file at any time.
        data = zlib.compress(data, LEVEL, GZIP) if self._is_compressed else data
        start = self._file.seek(0, os.SEEK_END) if self._claim else None
        try:
            written = 0
            while written < len(data):
                written += self._file.write(data[written:])
        except BaseException:
            if start is not None:  # A full disk takes part of a record, and the next write would bury it in the log.
                self._file.truncate(start)
            raise


def _shards_of(path: Path) -> int:
    first = next(log.read(path), None)
    return first.shards if isinstance(first, Anchor) else 1
