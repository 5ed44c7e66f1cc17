"""A table of fixed size that keeps the latest entries, in a file that survives kill -9 and needs no loading.

An entry is a key and a value of 8 bytes each. A key belongs to one bucket, which holds its newest entries first and
drops its oldest. So the table holds about the latest 4 million entries, and takes 64 MiB when it is full.
"""

import os
from collections.abc import Sequence
from contextlib import suppress
from typing import IO, Protocol

KEY_BYTES = 8
ENTRY_BYTES = 16
BUCKET_BYTES = 32 * ENTRY_BYTES
BUCKETS = 2**17


class Table(Protocol):
    async def put(self, entries: Sequence[bytes]) -> None: ...

    async def get(self, keys: Sequence[bytes]) -> list[bytes | None]:
        """The latest value of each key. It raises `Unavailable` if it cannot tell."""

    async def close(self) -> None: ...


def bucket_of(key: bytes) -> int:
    return int.from_bytes(key[:KEY_BYTES]) % BUCKETS


def value_in(bucket: bytes, key: bytes) -> bytes | None:
    place = bucket.find(key)
    return None if place < 0 else bucket[place + KEY_BYTES : place + ENTRY_BYTES]


class FileTable:
    def __init__(self, file: IO[bytes]) -> None:
        self._file, self._descriptor = file, file.fileno()

    async def put(self, entries: Sequence[bytes]) -> None:
        for entry in entries:
            offset = bucket_of(entry) * BUCKET_BYTES
            kept = os.pread(self._descriptor, BUCKET_BYTES - ENTRY_BYTES, offset)
            if not kept.startswith(entry):
                with suppress(OSError):  # On a full disk the answer is still given, though it is not remembered.
                    os.pwrite(self._descriptor, entry + kept, offset)

    async def get(self, keys: Sequence[bytes]) -> list[bytes | None]:
        return [value_in(os.pread(self._descriptor, BUCKET_BYTES, bucket_of(key) * BUCKET_BYTES), key) for key in keys]

    async def close(self) -> None:
        self._file.close()
