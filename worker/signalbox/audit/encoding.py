"""One record to bytes and back, in the format version in which it was written."""

from typing import Any

from signalbox.audit.v1 import records as v1
from signalbox.audit.v1.upgrade import as_written
from signalbox_schemas.codec import Encoding, decode, encode
from signalbox_schemas.records import AuditRecord


def decode_record(data: bytes, encoding: Encoding) -> AuditRecord:
    """As today's type, whichever version wrote it."""
    record: AuditRecord = decode(data, AuditRecord, encoding)
    if record.schema_version == 1:
        # A later version's field is not part of this record's hash, so a forger could add one unnoticed.
        decode(data, v1.AuditRecord, encoding)
    return record


def in_own_version(record: AuditRecord) -> Any:
    """What to encode, so that the record has just the fields that its version has."""
    return as_written(record) if record.schema_version == 1 else record


def hashed_bytes(record: AuditRecord) -> bytes:
    return encode(in_own_version(record))
