"""The one format in which state is stored, in files, Redis and the journal.

    b"SBOX" | format version: 1 byte | XXH3-64 of the body: 8 bytes | body: msgpack

An array is msgpack extension 1, holding msgpack `[dtype, shape, bytes]`. Nothing in it can run as code.
"""

from functools import cache
from typing import Any

import msgspec
import numpy as np
from numpy.lib.format import descr_to_dtype, dtype_to_descr
from xxhash import xxh3_64_digest

from signalbox_schemas.errors import InvalidInput

MAGIC = b"SBOX"
FORMAT_VERSION = 2
_HEADER = len(MAGIC) + 1 + 8


_describe = cache(dtype_to_descr)


def _encode_array(array: Any) -> msgspec.msgpack.Ext:
    fields = (_describe(array.dtype), array.shape, array.tobytes())
    return msgspec.msgpack.Ext(1, msgspec.msgpack.encode(fields))


def _decode_array(_code: int, data: memoryview) -> Any:
    descr, shape, raw = msgspec.msgpack.decode(data, type=tuple[Any, list[int], bytes])
    return np.frombuffer(raw, descr_to_dtype(descr)).reshape(shape)


_encode = msgspec.msgpack.Encoder(enc_hook=_encode_array).encode


def pack(value: object) -> bytes:
    body = _encode(value)
    return b"".join((MAGIC, bytes([FORMAT_VERSION]), xxh3_64_digest(body), body))


def unpack(data: bytes, kind: Any) -> Any:
    """The value that was packed. Its arrays are read-only."""
    if len(data) < _HEADER or not data.startswith(MAGIC):
        raise InvalidInput("not Signalbox state")
    if (version := data[len(MAGIC)]) != FORMAT_VERSION:
        raise InvalidInput(f"state has format version {version} and this release reads {FORMAT_VERSION}: upgrade")
    body = memoryview(data)[_HEADER:]
    if xxh3_64_digest(body) != data[_HEADER - 8 : _HEADER]:
        raise InvalidInput("state is damaged: its checksum does not match")
    try:
        return msgspec.msgpack.decode(body, type=kind, ext_hook=_decode_array)
    except (ValueError, TypeError) as error:
        raise InvalidInput(f"state is damaged: {error}") from None
