"""Where the whole records of a log file end, found from the back so that a huge log opens at once.

A process that is killed can leave part of a record, gzip member or zstd block, and a machine that loses power can leave
zeros. Only those are taken for a torn end. Anything else that cannot be read raises `InvalidInput`, so that a file
which is not a log, or which a later release wrote, is never cut.
"""

import mmap
import zlib
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import msgpack

from signalbox.audit import zstd_stream
from signalbox.audit.encoding import decode_record, hashed_bytes
from signalbox_schemas.codec import Encoding, record_hash
from signalbox_schemas.errors import InvalidInput
from signalbox_schemas.limits import MAX_EVENT_BYTES

GZIP = 31
"""The `wbits` with which zlib reads and writes gzip."""
LEVEL = 1
"""The quickest, because the caller of `route` waits for it. A higher one would give a smaller file."""

_MEMBER_HEADER = zlib.compress(b"", LEVEL, GZIP)[:10]
_REACH = 2 * MAX_EVENT_BYTES  # enough for a torn record and the whole one before it
_CHUNK = 2**16
_ZEROS = bytes(16)  # more than a whole member can end in
_JSON_START, _KIND = b'{"kind":"', b"\xa4kind"


class Link(NamedTuple):
    """Where a shard's chain ends: the `seq` and the `prev` of its next record."""

    shard: int
    seq: int
    head: str


class Ending(NamedTuple):
    size: int  # of the file without its torn end
    link: Link | None  # None if it has no whole record
    lacks: bytes = b""  # what must be added to end its last line or frame


def ending_of(path: Path, encoding: Encoding, compression: str) -> Ending:
    if not (size := path.stat().st_size):
        return Ending(size=0, link=None)
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        if compression == ".zst":
            tail, size, lacks = zstd_stream.last_frames(data, _before_zeros(data))
            tail = tail[-_REACH:]
        else:
            tail, size = _last_members(data) if compression else (data[-_REACH:], size)
            lacks = b""
    written = tail.rstrip(b"\0")  # No record ends in a zero.
    last, end = _last_line(written) if encoding == "json" else _last_object(written)
    torn = len(tail) - end
    if torn and compression:
        raise InvalidInput("it was compressed with a torn record at its end")
    if not last:
        if len(tail) == _REACH:
            raise InvalidInput("there is no record near its end")
        return Ending(size=size - torn, link=None)
    record = decode_record(last, encoding)
    head = record_hash(hashed_bytes(record) if encoding == "json" else last)
    if encoding == "json" and not tail.endswith(b"\n", 0, end):
        lacks = zlib.compress(b"\n", LEVEL, GZIP) if compression else b"\n"
    return Ending(size=size - torn, link=Link(shard=record.shard, seq=record.seq + 1, head=head), lacks=lacks)


def _before_zeros(data: mmap.mmap) -> int:
    """The size of the file without the zeros that a power cut left. A few zeros may be part of a whole block."""
    tail = data[-_REACH:]
    return len(data) - len(tail) + len(tail.rstrip(b"\0")) if tail.endswith(_ZEROS) else len(data)


def _last_line(tail: bytes) -> tuple[bytes, int]:
    """The last whole record, and where the torn end starts."""
    end = tail.rfind(b"\n") + 1
    rest = tail[end:]
    with suppress(InvalidInput):
        decode_record(rest, "json")
        return rest, len(tail)
    if not _JSON_START.startswith(rest[: len(_JSON_START)]):
        raise InvalidInput("its last line is not the start of a record")
    return tail[:end].rstrip().rpartition(b"\n")[2], end


def _last_object(tail: bytes) -> tuple[bytes, int]:
    """The last whole record, and where the torn end starts.

    Each record is a map whose first key is `kind`. No text or map inside a record can decode as a record.
    """
    last, end, key = b"", 0, len(tail)
    while (key := tail.rfind(_KIND, 0, key)) > 0:
        start = key - 3 if tail.endswith(b"\xde\x00", 0, key - 1) else key - 1  # A map of 16 keys has a longer header.
        with suppress(ValueError, msgpack.UnpackException):
            candidate = tail[start : start + _object_size(tail[start:])]
            decode_record(candidate, "msgpack")
            last, end = candidate, start + len(candidate)
            break
    if not _is_part_of_a_record(tail[end:]):
        raise InvalidInput("it ends in something that this release cannot read as a record")
    return last, end


def _is_part_of_a_record(rest: bytes) -> bool:
    try:
        _object_size(rest)
    except msgpack.OutOfData:
        after_header = rest[3:] if rest.startswith(b"\xde") else rest[1:]
        return _KIND.startswith(after_header[: len(_KIND)])
    except (ValueError, msgpack.UnpackException):
        pass
    return False


def _object_size(data: bytes) -> int:
    unpacker = msgpack.Unpacker(max_buffer_size=_REACH)
    unpacker.feed(data)
    unpacker.skip()
    size: int = unpacker.tell()
    return size


def _last_members(data: mmap.mmap) -> tuple[bytes, int]:
    """The end of what the whole gzip members hold, and where they end in the file.

    It starts at the last member but one. A file that another program compressed has to be read from its start.
    """
    last_start = max(data.rfind(_MEMBER_HEADER), 0)
    tail, end = b"", max(data.rfind(_MEMBER_HEADER, 0, last_start), 0)
    while data[end : end + _CHUNK].strip(b"\0"):
        try:
            member = _member(data, end)
        except zlib.error as error:
            if end < last_start or data[-len(_ZEROS) :] != _ZEROS:
                raise InvalidInput(f"its name ends in .gz, and it is damaged or not compressed ({error})") from None
            member = None
        if member is None:
            if not _MEMBER_HEADER.startswith(data[end : end + len(_MEMBER_HEADER)].rstrip(b"\0")):
                raise InvalidInput("another program compressed it, and it is cut short")
            break
        tail, end = (tail + member[0])[-_REACH:], member[1]
    return tail, end


def _member(data: mmap.mmap, start: int) -> tuple[bytes, int] | None:
    """The end of what a member holds, and where it ends in the file. None if the file ends first."""
    inflater, content = zlib.decompressobj(GZIP), bytearray()
    for at in range(start, len(data), _CHUNK):
        chunk = data[at : at + _CHUNK]
        content += inflater.decompress(chunk)
        del content[:-_REACH]
        if inflater.eof:
            return bytes(content), at + len(chunk) - len(inflater.unused_data)
    return None
