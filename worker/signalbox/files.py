"""Files of events or records, as JSON Lines or msgpack, gzipped or not, one item at a time."""

import codecs
import gzip
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import IO, cast

import msgpack

from signalbox_schemas.codec import Encoding
from signalbox_schemas.errors import InvalidInput
from signalbox_schemas.limits import MAX_EVENT_BYTES

_MSGPACK_MAPS = bytes([*range(0x80, 0x90), 0xDE, 0xDF])


@contextmanager
def opened(path: Path) -> Iterator[IO[bytes]]:
    try:
        with (gzip.open if path.suffix.lower() == ".gz" else open)(path, "rb") as file:
            yield cast(IO[bytes], file)
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InvalidInput(f"{path}: {error}") from None


def items(path: Path) -> Iterator[tuple[int, bytes, Encoding]]:
    """Each item's line, or its place in a msgpack file, from 1; its bytes; and their encoding.

    Empty lines are skipped.
    """
    with opened(path) as file:
        first = file.peek(2)[:2]  # type: ignore[attr-defined]
        if first in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE):
            raise InvalidInput(f"{path} is UTF-16: save it as UTF-8")
        yield from _objects(file, path) if first and first[0] in _MSGPACK_MAPS else _lines(file)


def _lines(file: IO[bytes]) -> Iterator[tuple[int, bytes, Encoding]]:
    read = partial(file.readline, MAX_EVENT_BYTES + 2)
    for number, line in enumerate(iter(read, b""), 1):
        rest = line
        while len(rest) > MAX_EVENT_BYTES and not rest.endswith(b"\n"):  # Too long: its start is enough to reject it.
            rest = read()
        if not (line := line.removeprefix(codecs.BOM_UTF8)).isspace() and line:
            yield number, line, "json"


def _objects(file: IO[bytes], path: Path) -> Iterator[tuple[int, bytes, Encoding]]:
    unpacker = msgpack.Unpacker(max_buffer_size=8 * MAX_EVENT_BYTES)
    buffer, base, start, number = b"", 0, 0, 0
    try:
        for chunk in iter(partial(file.read, 2**20), b""):
            buffer, base = buffer[start - base :] + chunk, start
            unpacker.feed(chunk)
            while True:
                try:
                    unpacker.skip()
                except msgpack.OutOfData:
                    break
                number, end = number + 1, unpacker.tell()
                yield number, buffer[start - base : end - base], "msgpack"
                start = end
    except (ValueError, msgpack.UnpackException):
        raise InvalidInput(f"{path}: item {number + 1} is not msgpack, so what follows cannot be found") from None
    if start < base + len(buffer):  # Cut short. Decoding it will say so.
        yield number + 1, buffer[start - base :], "msgpack"
