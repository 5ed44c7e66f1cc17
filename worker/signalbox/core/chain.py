"""The hash chain over a shard's records."""

from collections.abc import Callable, Sequence
from typing import Any

from signalbox_schemas.codec import encode_into, record_hash
from signalbox_schemas.records import Anchor, AuditRecord, Certificate, Seal, sealed_message
from signalbox_state.shard import ChainEnd

ANCHOR_EVERY = 1000
"""In records. More anchors make a larger log, and fewer leave more of a cut log unchecked."""

Signer = Callable[[bytes], tuple[bytes, bytes]]
"""From a message to the public key and the signature."""


class Chain:
    def __init__(self, shard: int, end: ChainEnd) -> None:
        self._shard, self.end = shard, end
        self._records: list[AuditRecord] = []
        self._encoded: list[bytes] = []
        self._buffer = bytearray()  # Without it, each record's bytes would be moved ten times as they grew.

    @property
    def needs_anchor(self) -> bool:
        return self.end.seq - self.end.anchored_at >= ANCHOR_EVERY

    def append(self, record: AuditRecord) -> None:
        """Link it on. If it cannot be encoded, the chain is as it was."""
        end = self.end
        record.shard, record.seq, record.prev = self._shard, end.seq, end.head
        encode_into(record, self._buffer)
        data = bytes(self._buffer)
        end.seq += 1
        end.head = record_hash(data)
        self._records.append(record)
        self._encoded.append(data)

    def extend(self, certificates: Sequence[Certificate]) -> int:
        """Link on those before the first that cannot be encoded, and return how many. It raises if that is none."""
        first = self.end.seq
        for certificate in certificates:
            view: Any = certificate.candidates
            try:
                certificate.candidates = view.in_full(True)
                self.append(certificate)
            except Exception:
                if self.end.seq == first:
                    raise
                break
            finally:
                certificate.candidates = view
        return self.end.seq - first

    def anchor(self, anchor: Anchor) -> None:
        self.append(anchor)
        self.end.anchored_at = anchor.seq

    def seal(self, sign: Signer, ts: float) -> None:
        public_key, signature = sign(sealed_message(self._shard, self.end.seq, self.end.head))
        seal = Seal(public_key=public_key.hex(), signature=signature.hex(), ts=ts)
        self.append(seal)
        self.end.seal = seal

    def move_to(self, seq: int, head: str) -> None:
        """Go on from the end of a log that is not where this chain stopped."""
        self.end.seq, self.end.head, self.end.seal = seq, head, None

    def drain(self) -> tuple[list[AuditRecord], list[bytes]]:
        """The records since the last call, and the bytes that were hashed."""
        drained = self._records, self._encoded
        self._records, self._encoded = [], []
        return drained
