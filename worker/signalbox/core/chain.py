"""The hash chain over a shard's records."""

from collections.abc import Iterable

from signalbox_schemas.codec import encode, record_hash
from signalbox_schemas.records import AuditRecord
from signalbox_state.shard import Progress


def chained(records: Iterable[AuditRecord], shard: int, progress: Progress) -> list[bytes]:
    """Link the records on to the head, in order, and return the bytes that were hashed."""
    seq, head, encoded = progress.seq, progress.head, []
    for record in records:
        record.shard, record.seq, record.prev = shard, seq, head
        encoded.append(data := encode(record))
        seq, head = seq + 1, record_hash(data)
    progress.seq, progress.head = seq, head
    return encoded
