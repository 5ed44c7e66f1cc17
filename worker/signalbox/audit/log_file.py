"""The file under a Writer: cutting off a torn end, adding bytes to it, and following it when it is rotated."""

import logging
import os
import stat
import sys
import zlib
from collections.abc import Sequence
from contextlib import suppress
from io import FileIO
from pathlib import Path
from weakref import finalize

from signalbox.audit import heads, zstd_stream
from signalbox.audit.ending import GZIP, LEVEL, Ending, Link, ending_of
from signalbox.audit.head_keeper import HeadKeeper
from signalbox.audit.log import format_of
from signalbox_schemas.errors import InvalidInput
from signalbox_schemas.records import Seal
from signalbox_state.claims import ADVICE, Claim, InUse

_logger = logging.getLogger(__name__)


class LogFile:
    """`claim` is None for a pipe or a device, which has no end to go on from."""

    def __init__(self, path: Path, claim: Claim | None, *, keep: bool) -> None:
        self.path, self._claim = path, claim
        self.encoding, self._compression = format_of(path)
        self.end: Link | None = None  # None in a new file
        self.is_closed = False
        self._size = 0  # as this process left it
        self._stream = zstd_stream.Stream()
        self._unwritten = b""  # what must come before the next records, to end a line or a frame
        self._open()
        try:
            if claim:
                self._find_end(keep=keep)
        except BaseException:
            self._file.close()
            self._claim = claim = None  # A traceback that is kept must not keep the file claimed.
            raise

    def hold(self) -> None:
        """Call it before each write. It makes sure that the file is still the one at `path`, as it was left."""
        if self.is_closed:
            raise InvalidInput(f"this Writer was closed, or a newer one has taken over {self.path}")
        if self._claim is None:
            return
        was_free = self._claim.use()  # since a fork, so another process may have added to it
        try:
            found = self.path.stat()
            is_replaced, size = not os.path.samestat(found, self._opened), found.st_size
        except FileNotFoundError:
            is_replaced, size = True, 0
        if size > self._size and not (was_free or is_replaced):
            raise InUse(f"another process has written to {self.path}. {ADVICE}")
        if was_free or is_replaced or size < self._size:
            # Without this, a log that was rotated or deleted would take records that nobody can read.
            self._head.close()
            if is_replaced:
                self._end_frame()
                earlier = self._file
                self._open()
                earlier.close()
            self._size = sys.maxsize  # If its end cannot be found, the next write must not go ahead either.
            self._find_end(keep=True)

    def read_end(self) -> None:
        """Find where the records end that were copied into a new file."""
        if self._claim:
            self._end_frame()
            self._find_end(keep=True)

    def append(self, records: bytes, seals: Sequence[Seal] = ()) -> None:
        """Add all of it or none."""
        before, unwritten = self._size, self._unwritten
        ending = zstd_stream.END if self._stream.is_open else b""
        try:
            self._write(unwritten + self._compressed(records))
        except BaseException:
            self._stream, self._unwritten = zstd_stream.Stream(), unwritten + ending
            if self._claim:  # A full disk takes part of a record, and the next write would bury it in the log.
                self._size = self._file.truncate(before)
            raise
        self._unwritten = b""
        if self._claim:
            self._head.note(seals)

    def close(self) -> None:
        if self.is_closed:
            return
        claim, self._claim, self.is_closed = self._claim, None, True
        with self._file:
            if claim is None or claim.is_held:
                self._end_frame()
            if claim and claim.is_held:
                os.fsync(self._file.fileno())
                self._head.close()

    def _open(self) -> None:
        self._file = FileIO(self.path, "a")
        finalize(self, self._file.close).atexit = False  # Only a Writer's `write` may have been kept.
        self._opened, self._head = os.fstat(self._file.fileno()), HeadKeeper(self.path, self._file)
        self._size = self._opened.st_size

    def _find_end(self, *, keep: bool) -> None:
        try:
            ending = ending_of(self.path, self.encoding, self._compression) if keep else Ending(size=0, link=None)
        except InvalidInput as error:
            raise InvalidInput(f"{self.path} cannot be continued as an audit log: {error}") from None
        if (end := ending.link) is None:
            heads.set_aside(self.path, keep=keep)
        elif any(seal.shard == end.shard and seal.seq >= end.seq for seal in heads.of_log(self.path)):
            # Going on would replace the head, which is the only proof that records were taken.
            raise InvalidInput(f"{self.path} ends before its head, {heads.beside(self.path)}: it was cut short")
        if keep and (torn := os.fstat(self._file.fileno()).st_size - ending.size):
            _logger.warning("%s ended in %d bytes of a torn record, which were cut off", self.path, torn)
        self._size = self._file.truncate(ending.size)
        self.end, self._stream, self._unwritten = end, zstd_stream.Stream(), ending.lacks

    def _compressed(self, records: bytes) -> bytes:
        match self._compression:
            case ".gz":  # Each write is a whole gzip member, so that any reader can open the file at any time.
                return zlib.compress(records, LEVEL, GZIP)
            case ".zst":
                return self._stream.pack(records)
        return records

    def _end_frame(self) -> None:
        """Other programs' readers want it. Ours do not, so it does no harm if the disk is full."""
        now = os.fstat(self._file.fileno())
        if now.st_size == self._size or not stat.S_ISREG(now.st_mode):  # Otherwise another has changed the file.
            with suppress(OSError):
                self._write(self._unwritten + self._stream.end())
            self._unwritten = b""

    def _write(self, data: bytes) -> None:
        written = 0
        while written < len(data):
            written += self._file.write(data[written:])
        self._size += written
