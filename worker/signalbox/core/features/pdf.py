"""How many pages a PDF has, found by a search and not by parsing it, so that no file takes long."""

import re
import zlib
from collections.abc import Iterator
from itertools import islice, pairwise

MAX_PACKED_STREAMS, MAX_UNPACKED_PER_BYTE = 256, 4
"""No more is unpacked than this many streams, and this many times the file's size. Pages past that are not counted."""

_PAGE = re.compile(rb"/Type\s{0,4}/Page(?![A-Za-z])")
_PACKED_OBJECTS, _STREAM = re.compile(rb"/ObjStm"), re.compile(rb"stream\r?\n")


def pages_in(data: bytes) -> int:
    """0 if it is no PDF, or hides its pages as an encrypted one may.

    >>> pages_in(b"%PDF-1.4 <</Type/Pages /Count 2>> <</Type /Page>> <</Type/Page/Rotate 0>>")
    2
    """
    if not data.startswith(b"%PDF-"):
        return 0
    return sum(len(_PAGE.findall(objects)) for objects in (data, *_unpacked(data)))


def _unpacked(data: bytes) -> Iterator[bytes]:
    """Since PDF 1.5, the objects that describe pages are usually compressed."""
    allowed, whole = MAX_UNPACKED_PER_BYTE * len(data), memoryview(data)
    marks = [found.end() for found in islice(_PACKED_OBJECTS.finditer(data), MAX_PACKED_STREAMS)]
    for mark, end in pairwise([*marks, len(data)]):
        if (stream := _STREAM.search(data, mark, end)) is None:
            continue
        try:
            objects = zlib.decompressobj().decompress(whole[stream.end() : end], allowed)
        except zlib.error:
            continue
        yield objects
        if (allowed := allowed - len(objects)) <= 0:
            return
