"""Files of events or records, as JSON or msgpack, compressed or not, one item at a time."""

import gzip
import io
import json
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import IO, Any, cast

import msgpack
import zstandard

from signalbox_schemas.codec import Encoding
from signalbox_schemas.errors import InvalidInput
from signalbox_schemas.limits import MAX_EVENT_BYTES

_MSGPACK_MAPS = bytes([*range(0x80, 0x90), 0xDE, 0xDF])
_ZSTD_CHUNK_BYTES = 1024  # No file can make this much swell to more than 32 MiB.
_HEAD_BYTES = 256
_ARRAY_OR_INDENTED = re.compile(r"\ufeff?\s*(\[\s*[{\]]|\{[ \t]*[\r\n]+\s*\")")
_VALUE_START = re.compile(r"[^\s\ufeff]")


class _Unzstd(io.RawIOBase):
    """zstandard's own reader drops the end of a frame that is still open, as that of a live log is."""

    def __init__(self, file: IO[bytes]) -> None:
        self._decoder = zstandard.ZstdDecompressor().decompressobj(read_across_frames=True)
        self._decoded = memoryview(b"")
        self._file = file

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        while not self._decoded and (chunk := self._file.read(_ZSTD_CHUNK_BYTES)):
            self._decoded = memoryview(self._decoder.decompress(chunk))
        size = min(len(buffer), len(self._decoded))
        buffer[:size], self._decoded = self._decoded[:size], self._decoded[size:]
        return size


@contextmanager
def opened(path: Path) -> Iterator[IO[bytes]]:
    try:
        with path.open("rb") as file:
            match path.suffix.lower():
                case ".gz":
                    yield cast(IO[bytes], gzip.GzipFile(fileobj=file))
                case ".zst":
                    yield io.BufferedReader(_Unzstd(file))
                case _:
                    yield file
    except (gzip.BadGzipFile, EOFError, zlib.error, zstandard.ZstdError) as error:
        raise InvalidInput(f"{path}: {error}") from None


def items(path: Path, text_encoding: str | None = None) -> Iterator[tuple[int, bytes, Encoding]]:
    """Each item's number, from 1; its bytes; and their encoding.

    In JSON Lines the number is the line, and empty lines are skipped. In other files it is the item's place. JSON
    comes out as UTF-8, however it was saved.
    """
    with opened(path) as file:
        head = file.peek(_HEAD_BYTES)[:_HEAD_BYTES]  # type: ignore[attr-defined]
        if head and head[0] in _MSGPACK_MAPS:
            yield from _objects(file, path)
            return
        try:
            # A bad byte is kept, so that it spoils its own line and not the file.
            text = io.TextIOWrapper(file, text_encoding or json.detect_encoding(head), "surrogateescape")
            if _ARRAY_OR_INDENTED.match(head.decode(text.encoding, "ignore")):
                for number, value in enumerate(json_values(text.read()), 1):
                    yield number, json.dumps(value).encode(), "json"
            else:
                yield from _lines(text)
        except (InvalidInput, UnicodeError, LookupError) as error:
            raise InvalidInput(f"{path}: {error}") from None


def json_values(text: str) -> Iterator[Any]:
    """The JSON values that follow one another in a text, however they are laid out. An array gives its items.

    >>> list(json_values('[{"a": 1}, {"a": 2}] {"a": 3}'))
    [{'a': 1}, {'a': 2}, {'a': 3}]
    """
    decoder, end = json.JSONDecoder(), 0
    while start := _VALUE_START.search(text, end):
        try:
            value, end = decoder.raw_decode(text, start.start())
        except (ValueError, RecursionError) as error:
            raise InvalidInput(f"not valid JSON: {error}") from None
        yield from value if isinstance(value, list) else [value]


def _lines(file: IO[str]) -> Iterator[tuple[int, bytes, Encoding]]:
    read = partial(file.readline, MAX_EVENT_BYTES + 2)
    for number, line in enumerate(iter(read, ""), 1):
        rest = line
        while len(rest) > MAX_EVENT_BYTES and not rest.endswith("\n"):  # Too long: its start is enough to reject it.
            rest = read()
        # Files that were joined end to end have a byte order mark in the middle.
        if not (line := line.removeprefix("\ufeff")).isspace() and line:
            yield number, line.encode(errors="surrogateescape"), "json"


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
