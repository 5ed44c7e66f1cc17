"""Checking a log from its own contents: chains, seals, decisions, steps and pools. Memory does not grow with it."""

import math
from collections.abc import Collection
from dataclasses import dataclass, field

from msgspec import Struct

from signalbox.audit import derivation, keys
from signalbox.audit.log import Hashed
from signalbox.core.decision.feasibility import Rules
from signalbox.core.geometry import metric
from signalbox.core.learning import lenses
from signalbox_schemas.codec import encode, record_hash
from signalbox_schemas.errors import InvalidInput
from signalbox_schemas.manifest import Lens, Manifest, text_digest
from signalbox_schemas.records import (
    GENESIS,
    Anchor,
    AuditRecord,
    Certificate,
    Contrast,
    Observation,
    PolicyChange,
    Seal,
    Step,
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
    digest: str | None = None  # as logged, since a later release may fill in more defaults
    manifest: Manifest | None = None
    rules: Rules | None = None
    pools: Pools | None = None
    last: AuditRecord | None = None
    unchecked: list[Certificate] = field(default_factory=list)


def verify(log: Hashed, trusted_keys: Collection[str] = ()) -> Verdict:
    """With `trusted_keys`, every seal must be by one of them, and each shard must end in a seal."""
    verifier = _Verifier(trusted_keys)
    fault = None
    try:
        try:
            for record, data in log:
                verifier.take(record, data or encode(record))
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
    def __init__(self, trusted_keys: Collection[str]) -> None:
        self.chains: dict[int, _Chain] = {}
        self._trusted, self._shards = trusted_keys, 0

    def take(self, record: AuditRecord, data: bytes) -> None:
        chain = self._link(record, data)
        if (
            isinstance(chain.last, Observation)
            and chain.last.signal.lens is not None
            and not isinstance(record, Contrast)
        ):
            raise _bad(record, "the lens signal before it has no contrast")
        match record:
            case Certificate():
                self._certificate(chain, record)
            case Observation():
                chain.coverage.signals += 1
            case Contrast():
                _contrast(chain, record)
            case Update() if record.step is not None and not _is_bounded(record.step, chain.manifest):
                raise _bad(record, "its step is outside the trust region")
            case Anchor() | PolicyChange():
                self._policy(chain, record)
            case Seal():
                if not keys.is_genuine(record) or (self._trusted and record.public_key not in self._trusted):
                    raise _bad(record, "its signature is false, or is by a key that was not given")
                chain.coverage.sealed_to = record.seq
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

    def _link(self, record: AuditRecord, data: bytes) -> _Chain:
        if (chain := self.chains.get(record.shard)) is None:
            chain = self.chains[record.shard] = _Chain(Coverage(record.shard, record.seq, record.seq - 1, record.prev))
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
        if len(chain.unchecked) == BATCH or (
            chain.unchecked and record.candidates.models != chain.unchecked[0].candidates.models
        ):
            _derive(chain)
        chain.unchecked.append(record)
        chain.coverage.certificates += 1

    def _policy(self, chain: _Chain, record: Anchor | PolicyChange) -> None:
        if text_digest(record.manifest_toml) != record.manifest:
            raise _bad(record, "its manifest does not match its digest")
        if chain.digest != record.manifest:
            if chain.digest is not None and isinstance(record, Anchor):
                raise _bad(record, "the manifest changed with no record of the change")
            _derive(chain)
            try:
                chain.manifest = Manifest.parse(record.manifest_toml)
            except InvalidInput as error:
                raise _bad(record, f"its manifest is invalid: {error}") from None
            chain.digest, chain.rules = record.manifest, Rules(chain.manifest)
        if isinstance(record, Anchor):
            if not record.shard < record.shards <= 2**16 or self._shards not in (0, record.shards):
                raise _bad(record, "its count of shards is not that of the other anchors")
            self._shards = record.shards
            if chain.pools is None:
                chain.pools, chain.coverage.anchored_from = Pools.from_totals(record.pools), record.seq
            elif chain.pools.totals() != record.pools:
                raise _bad(record, "its pools are not the sum of the contrasts before it")


def _bad(record: AuditRecord, reason: str) -> _Bad:
    return _Bad(reason, record.shard, record.seq, record.request_id if isinstance(record, Certificate) else None)


def _derive(chain: _Chain) -> None:
    certificates, chain.unchecked = chain.unchecked, []
    if certificates and (fault := derivation.first_fault(certificates, chain.manifest, chain.rules)):
        raise _bad(certificates[fault[0]], fault[1])


def _contrast(chain: _Chain, record: Contrast) -> None:
    signal = chain.last.signal if isinstance(chain.last, Observation) else None
    claimed = record.signal_id, record.model, record.lens, record.terms, record.weight, record.ts
    if chain.last is not None and (
        signal is None or claimed != (signal.id, signal.model, signal.lens, signal.terms, signal.weight, signal.ts)
    ):
        raise _bad(record, "it is not the evidence of the signal before it")
    try:
        lens = Lens(record.support, record.penalty, record.unit, record.c)
        *numbers, band = lenses.evidence(lens, record.terms)
    except (ValueError, ArithmeticError):
        raise _bad(record, "its lens is invalid") from None
    if chain.manifest is not None:
        declared = chain.manifest.all_lenses.get(record.lens)
        if declared is None or declared != lens or declared.digest != record.lens_digest:
            raise _bad(record, "its lens is not the manifest's")
    logged = record.e_out, record.e_in, record.e, record.a_out, record.a_in, record.u, record.rsi
    if band != record.band or not all(math.isclose(a, b, abs_tol=1e-12) for a, b in zip(numbers, logged, strict=True)):
        raise _bad(record, "its evidence does not follow from its terms")
    if chain.pools is not None:
        chain.pools.count(record)


def _is_bounded(step: Step, manifest: Manifest | None) -> bool:
    radius, slack = step.trust_region.radius, 1 + 1e-9
    if manifest is not None and (step.kappa != manifest.geometry.kappa or radius < manifest.geometry.min_radius):
        return False
    return (
        0 < radius <= 1
        and step.gradient_norm >= 0
        and 0 <= step.eta <= slack * step.kappa * radius / (step.gradient_norm + metric.EPSILON)
        and step.moved <= slack * step.eta * step.gradient_norm + 1e-12
    )
