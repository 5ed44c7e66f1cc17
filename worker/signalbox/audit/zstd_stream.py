"""A log as a zstd stream that can be read, or gone on with, after any write.

One record compresses poorly alone, so a frame stays open over many writes, and each write is a whole block of it.
A frame has no checksum, as the hash chain does that job, so three fixed bytes end it, even in another process.
Each frame follows a mark, which zstd skips, so that the last ones can be found from the back.
"""

import mmap
from collections.abc import Iterator

import zstandard

from signalbox_schemas.errors import InvalidInput

LEVEL = -1
"""A caller waits for each write. The usual level, 3, takes three times as long for a file that is 2% to 7% smaller."""
FRAME_BYTES = 2**20
"""Of records. A larger frame would compress a little better, and take longer to read at each start."""
BLOCK_BYTES = 2**16
"""The most that zstd is sure to put in one block. A larger write gets a frame of its own, and is torn as a whole."""
END = b"\x01\x00\x00"
"""An empty last block."""

_SIGNATURE = b"\xffSignalbox audit frame\xff"  # It is not UTF-8, so no text in a record can hold it.
MARK = b"\x50\x2a\x4d\x18" + len(_SIGNATURE).to_bytes(4, "little") + _SIGNATURE
_BLOCK_HEADER_BYTES, _RUN_LENGTH = 3, 1


class Stream:
    """Turns each write into the bytes to add to a file that ends between frames."""

    def __init__(self) -> None:
        self._compressor = zstandard.ZstdCompressor(level=LEVEL)
        self._frame = self._compressor.compressobj()
        self._filled = 0  # the bytes of records in the open frame

    @property
    def is_open(self) -> bool:
        return self._filled > 0

    def pack(self, data: bytes) -> bytes:
        if len(data) > BLOCK_BYTES:
            return self.end() + MARK + self._compressor.compress(data)
        start = self.end() if self._filled >= FRAME_BYTES else b""
        if not self.is_open:
            start, self._frame = start + MARK, self._compressor.compressobj()
        self._filled += len(data)
        return start + self._frame.compress(data) + self._frame.flush(zstandard.COMPRESSOBJ_FLUSH_BLOCK)

    def end(self) -> bytes:
        was_open, self._filled = self.is_open, 0
        return END if was_open else b""


def last_frames(data: mmap.mmap, size: int) -> tuple[bytes, int, bytes]:
    """What the last two frames hold in whole writes, where those end, and the bytes that must follow to end a frame."""
    if not MARK.startswith(data[: min(len(MARK), size)]):
        raise InvalidInput("its name ends in .zst, and another program wrote it: decompress it, or start a new log")
    last_mark = max(data.rfind(MARK, 0, size), 0)
    content, end = b"", max(data.rfind(MARK, 0, last_mark), 0)
    try:
        while data[end : min(end + len(MARK), size)] == MARK:
            frame = data[end + len(MARK) : size if end == last_mark else last_mark]
            blocks = list(_blocks(frame))
            whole, is_ended = blocks[-1] if blocks else (0, False)
            is_one_write = bool(blocks) and zstandard.frame_content_size(frame) >= 0
            if not blocks or (is_one_write and not is_ended):
                return content, end, b""
            content += zstandard.ZstdDecompressor().decompressobj().decompress(frame[:whole])
            end += len(MARK) + whole
            if not is_ended:
                return content, end, END
    except zstandard.ZstdError as error:
        raise InvalidInput(f"it is damaged ({error})") from None
    if not MARK.startswith(data[end:size]):
        raise InvalidInput("it ends in something that is not a frame of records")
    return content, end, b""


def _blocks(frame: bytes) -> Iterator[tuple[int, bool]]:
    """Where each whole block ends, and whether it ends the frame. RFC 8878 has the layout, in section 3.1.1.2."""
    if len(frame) < len(zstandard.FRAME_HEADER) + _BLOCK_HEADER_BYTES:
        return
    at, is_last = zstandard.frame_header_size(frame), False
    while not is_last and at + _BLOCK_HEADER_BYTES <= len(frame):
        header = int.from_bytes(frame[at : at + _BLOCK_HEADER_BYTES], "little")
        is_last, kind, length = bool(header & 1), header >> 1 & 3, header >> 3
        at += _BLOCK_HEADER_BYTES + (1 if kind == _RUN_LENGTH else length)
        if at <= len(frame):
            yield at, is_last
