"""Checking a log from its own contents: chains, seals, decisions, steps and pools. Memory does not grow with it."""

from collections.abc import Collection
from dataclasses import dataclass, field

from msgspec import Struct

from signalbox.audit import derivation, evidence, keys
from signalbox.audit.encoding import hashed_bytes
from signalbox.audit.log import Hashed
from signalbox.audit.steps import Steps
from signalbox.audit.v1 import derivation as derivation_v1
from signalbox.audit.v1.manifest import Manifest as ManifestV1
from signalbox.core.decision.constants import CONSTANTS
from signalbox.core.decision.feasibility import Rules
from signalbox_schemas.codec import record_hash
from signalbox_schemas.errors import InvalidInput
from signalbox_schemas.manifest import Manifest, text_digest
from signalbox_schemas.records import (
    GENESIS,
    Anchor,
    AuditRecord,
    CascadeStep,
    Certificate,
    Constants,
    Contrast,
    Observation,
    PolicyChange,
    Seal,
    Update,
)
from signalbox_state.pools import Pools

BATCH = 256


class Fault(Struct, frozen=True):
    reason: str
    shard: int | None = None
    seq: int | None = None
    request_id: str | None = None


class Coverage(Struct):
    """One shard's range. Before `anchored_from` the manifest and the pools are unknown, so less can be checked."""

    shard: int
    first_seq: int
    last_seq: int
    head: str
    certificates: int = 0
    signals: int = 0
    anchored_from: int | None = None
    sealed_to: int | None = None
    held_to: int | None = None  # the latest signed head that the log was found to reach
    restores: int = 0  # how often the log went on from a state that did not end where the log did


class Verdict(Struct):
    ok: bool
    fault: Fault | None
    shards: list[Coverage]


class _Bad(Exception):
    def __init__(
        self, reason: str, shard: int | None = None, seq: int | None = None, request_id: str | None = None
    ) -> None:
        self.fault = Fault(reason, shard, seq, request_id)


@dataclass
class _Chain:
    coverage: Coverage
    version: int
    digest: str | None = None
    manifest: Manifest | ManifestV1 | None = None
    constants: Constants | None = None  # of the latest anchor
    rules: Rules | None = None
    pools: Pools | None = None
    last: AuditRecord | None = None
    unchecked: list[Certificate] = field(default_factory=list)
    steps: Steps = field(default_factory=Steps)


def verify(log: Hashed, trusted_keys: Collection[str] = (), heads: Collection[Seal] = ()) -> Verdict:
    """With `trusted_keys`, every seal must be by one of them, and each shard must end in a seal.

    `heads` are seals that were kept apart from the log. It must reach each, unless retention has taken that part.
    """
    verifier = _Verifier(trusted_keys, heads)
    fault = None
    try:
        try:
            for record, data in log:
                verifier.take(record, data or hashed_bytes(record))
        finally:
            verifier.derive_all()  # A certificate still in hand came earlier than whatever has just failed.
        verifier.finish()
    except _Bad as bad:
        fault = bad.fault
    except InvalidInput as error:
        if not verifier.chains:
            raise
        fault = Fault(str(error))
    return Verdict(fault is None, fault, [chain.coverage for _, chain in sorted(verifier.chains.items())])


class _Verifier:
    def __init__(self, trusted_keys: Collection[str], heads: Collection[Seal]) -> None:
        self.chains: dict[int, _Chain] = {}
        self._trusted, self._heads, self._shards = trusted_keys, heads, 0
        self._unreached = {(head.shard, head.seq, head.prev) for head in heads}

    def take(self, record: AuditRecord, data: bytes) -> None:
        chain = self._link(record, data)
        if record.schema_version != chain.version:
            _change_version(chain, record)
        # A crash can tear a contrast from its signal, and the log then goes on with a restored anchor.
        awaits_contrast = isinstance(chain.last, Observation) and evidence.has_contrast(chain.last, chain.manifest)
        if awaits_contrast and not isinstance(record, Contrast) and not _is_restore(record):
            raise _bad(record, "the lens signal before it has no contrast")
        match record:
            case Certificate():
                self._certificate(chain, record)
            case Observation():
                chain.coverage.signals += 1
            case Contrast():
                if why := evidence.contrast_fault(record, chain.last, chain.manifest):
                    raise _bad(record, why)
                if chain.pools is not None:
                    chain.pools.count(record)
            case CascadeStep():
                if why := evidence.place_fault(record, chain.last) or chain.steps.fault(record):
                    raise _bad(record, why)
            case Update() if record.step is not None and not evidence.is_bounded(record.step, chain.manifest):
                raise _bad(record, "its step is outside the trust region")
            case PolicyChange():
                _take_manifest(chain, record)
            case Anchor():
                self._anchor(chain, record)
            case Seal():
                self._seal(chain, record)
        chain.last = record

    def derive_all(self) -> None:
        for chain in self.chains.values():
            _derive(chain)

    def finish(self) -> None:
        if not self.chains:
            raise _Bad("the log has no records")
        for shard in range(max(self._shards, *self.chains)):
            if shard not in self.chains:
                raise _Bad("the shard is missing from the log", shard)
        for covered in (chain.coverage for chain in self.chains.values()):
            if self._trusted and covered.sealed_to != covered.last_seq:
                unsealed = covered.first_seq if covered.sealed_to is None else covered.sealed_to + 1
                raise _Bad("no seal covers it, or the records after it", covered.shard, unsealed)
        for head in self._heads:
            self._check_reached(head)

    def _is_trusted(self, seal: Seal) -> bool:
        return keys.is_genuine(seal) and (not self._trusted or seal.public_key in self._trusted)

    def _seal(self, chain: _Chain, record: Seal) -> None:
        if not self._is_trusted(record):
            raise _bad(record, "its signature is false, or is by a key that was not given")
        chain.coverage.sealed_to = record.seq
        if (record.shard, record.seq, record.prev) in self._unreached:
            self._unreached.remove((record.shard, record.seq, record.prev))
            chain.coverage.held_to = record.seq

    def _check_reached(self, head: Seal) -> None:
        if not self._is_trusted(head):
            raise _bad(head, "the signature of its head is false, or is by a key that was not given")
        if head.shard not in self.chains:
            raise _Bad("the shard has a signed head, and is missing from the log", head.shard)
        covered = self.chains[head.shard].coverage
        if head.seq > covered.last_seq:
            reason = f"the log was cut short: it ends before this record, and its signed head is record {head.seq}"
            raise _Bad(reason, head.shard, covered.last_seq + 1)
        if head.seq >= covered.first_seq and (head.shard, head.seq, head.prev) in self._unreached:
            raise _bad(head, "it is not the signed head: the log was rewritten, or the head is another log's")

    def _link(self, record: AuditRecord, data: bytes) -> _Chain:
        if (chain := self.chains.get(record.shard)) is None:
            coverage = Coverage(shard=record.shard, first_seq=record.seq, last_seq=record.seq - 1, head=record.prev)
            chain = self.chains[record.shard] = _Chain(coverage, record.schema_version)
            if (
                record.seq < 0
                or not 0 <= record.shard < 2**16
                or (record.seq == 0 and (record.prev != GENESIS or not isinstance(record, Anchor)))
            ):
                raise _bad(record, "a chain starts with an anchor whose `prev` is all zeros")
        covered = chain.coverage
        if record.seq != covered.last_seq + 1:
            raise _Bad(
                f"it is missing or out of order: record {record.seq} stands in its place",
                record.shard,
                covered.last_seq + 1,
            )
        if record.prev != covered.head and chain.last is not None:
            raise _bad(chain.last, f"its hash is not the `prev` of record {record.seq}: one of the two was changed")
        covered.last_seq, covered.head = record.seq, record_hash(data)
        return chain

    def _certificate(self, chain: _Chain, record: Certificate) -> None:
        if chain.digest not in (None, record.manifest):
            raise _bad(record, "its manifest is not the active one")
        chain.coverage.certificates += 1
        if chain.version == 1:
            assert not isinstance(chain.manifest, Manifest)
            if why := derivation_v1.fault_of(record, chain.manifest):
                raise _bad(record, why)
            return
        if len(chain.unchecked) == BATCH or (
            chain.unchecked and record.candidates.models != chain.unchecked[0].candidates.models
        ):
            _derive(chain)
        chain.unchecked.append(record)
        chain.steps.note(record)

    def _anchor(self, chain: _Chain, record: Anchor) -> None:
        is_restore = _is_restore(record)
        _take_manifest(chain, record)
        if not record.shard < record.shards <= 2**16 or self._shards not in (0, record.shards):
            raise _bad(record, "its count of shards is not that of the other anchors")
        self._shards = record.shards
        if record.constants != chain.constants:
            _derive(chain)
            chain.constants = record.constants
            if isinstance(chain.manifest, Manifest):
                chain.rules = Rules(chain.manifest, chain.constants or CONSTANTS)
        if chain.pools is None:
            chain.coverage.anchored_from = record.seq
        if chain.pools is None or is_restore:
            chain.pools = Pools.from_totals(record.pools)
        elif chain.pools.totals() != record.pools:
            raise _bad(record, "its pools are not the sum of the contrasts before it")
        chain.coverage.restores += is_restore
        if is_restore:
            chain.steps.forget()


def _is_restore(record: AuditRecord) -> bool:
    return isinstance(record, Anchor) and record.restored_at is not None


def _change_version(chain: _Chain, record: AuditRecord) -> None:
    """Otherwise a forger could choose, record by record, the rules that suit it."""
    if not isinstance(record, Anchor):
        raise _bad(record, f"the format changes from version {chain.version} to {record.schema_version} with no anchor")
    _derive(chain)
    chain.version, chain.manifest, chain.rules = record.schema_version, None, None


def _take_manifest(chain: _Chain, record: Anchor | PolicyChange) -> None:
    if text_digest(record.manifest_toml) != record.manifest:
        raise _bad(record, "its manifest does not match its digest")
    if chain.digest == record.manifest and chain.manifest is not None:
        return
    if chain.digest not in (None, record.manifest) and isinstance(record, Anchor) and not _is_restore(record):
        raise _bad(record, "the manifest changed with no record of the change")
    _derive(chain)
    chain.digest = record.manifest
    try:
        if chain.version == 1:
            chain.manifest = ManifestV1.stored(record.manifest_toml)
        else:
            chain.manifest = Manifest.stored(record.manifest_toml)
            chain.rules = Rules(chain.manifest, chain.constants or CONSTANTS)
    except InvalidInput as error:
        raise _bad(record, f"its manifest is invalid: {error}") from None


def _bad(record: AuditRecord, reason: str) -> _Bad:
    request_id = record.request_id if isinstance(record, Certificate | CascadeStep) else None
    return _Bad(reason, record.shard, record.seq, request_id)


def _derive(chain: _Chain) -> None:
    certificates, chain.unchecked = chain.unchecked, []
    if not certificates:
        return
    assert not isinstance(chain.manifest, ManifestV1)
    if fault := derivation.first_fault(certificates, chain.manifest, chain.rules):
        raise _bad(certificates[fault[0]], fault[1])
