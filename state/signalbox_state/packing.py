"""The one format in which state is stored, in files, Redis and the journal.

    b"SBOX" | format version: 1 byte | XXH3-64 of the body: 8 bytes | body: msgpack

An array is msgpack extension 1, holding msgpack `[dtype, shape, bytes]`. Nothing in it can run as code.
"""

from functools import cache
from importlib import import_module
from types import ModuleType
from typing import Any

import msgspec
import numpy as np
from numpy.lib.format import descr_to_dtype, dtype_to_descr
from xxhash import xxh3_64_digest

from signalbox_schemas.errors import InvalidInput

MAGIC = b"SBOX"
FORMAT_VERSION = 2
MIGRATIONS = {1: "signalbox_state.v1"}
"""For each older version, the package that gives its values in today's form, with `unpack` and `condensed`.

One is imported only when its version is met, because it builds on the modules that build on this one.
"""
_HEADER = len(MAGIC) + 1 + 8


_describe = cache(dtype_to_descr)


def _encode_array(array: Any) -> msgspec.msgpack.Ext:
    fields = (_describe(array.dtype), array.shape, np.ravel(array).view(np.uint8).data)
    return msgspec.msgpack.Ext(1, msgspec.msgpack.encode(fields))


def _decode_array(_code: int, data: memoryview) -> Any:
    descr, shape, raw = msgspec.msgpack.decode(data, type=tuple[Any, list[int], bytes])
    return np.frombuffer(raw, descr_to_dtype(descr)).reshape(shape)


_encode = msgspec.msgpack.Encoder(enc_hook=_encode_array).encode


def pack(value: object) -> bytes:
    return wrapped(_encode(value), FORMAT_VERSION)


def unpack(data: bytes, kind: Any) -> Any:
    """The value that was packed, in today's form whichever release packed it. Its arrays are read-only."""
    migration = migration_for(data)
    return decoded(body_of(data), kind) if migration is None else migration.unpack(data, kind)


def migration_for(data: bytes) -> ModuleType | None:
    """The package that reads this data, or None if it is in today's format."""
    if len(data) < _HEADER or not data.startswith(MAGIC):
        raise InvalidInput("not Signalbox state")
    if (version := data[len(MAGIC)]) == FORMAT_VERSION:
        return None
    if version not in MIGRATIONS:
        raise InvalidInput(f"state has format version {version} and this release reads {FORMAT_VERSION}: upgrade")
    return import_module(MIGRATIONS[version])


def wrapped(body: bytes, version: int) -> bytes:
    return b"".join((MAGIC, bytes([version]), xxh3_64_digest(body), body))


def body_of(data: bytes) -> memoryview:
    body = memoryview(data)[_HEADER:]
    if xxh3_64_digest(body) != data[_HEADER - 8 : _HEADER]:
        raise InvalidInput("state is damaged: its checksum does not match")
    return body


def decoded(body: memoryview | msgspec.Raw, kind: Any) -> Any:
    try:
        return msgspec.msgpack.decode(body, type=kind, ext_hook=_decode_array)
    except (ValueError, TypeError) as error:
        raise InvalidInput(f"state is damaged: {error}") from None
