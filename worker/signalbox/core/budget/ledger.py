"""The ledger, which is the only place where money is counted. Caps, pacing, metrics and reports all read it.

A decision reserves its predicted cost, so a burst cannot outrun its bills. The first signal about the request replaces
that reservation by its attempts, which add up. Each change is a `Charge`, which the audit log carries.
The attempts of a request in the window are at hand, and all others are in the archive.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from signalbox.core.budget import attempts
from signalbox.core.budget.archive import Archive
from signalbox.core.budget.caps import Caps
from signalbox.core.budget.prices import Prices
from signalbox.core.budget.rates import Rates
from signalbox_schemas.events import Signal
from signalbox_schemas.limits import MAX_ATTEMPTS
from signalbox_schemas.records import Certificate, Charge
from signalbox_state.books import Attempt, Past
from signalbox_state.health import EVERYONE
from signalbox_state.shard import ShardState
from signalbox_state.window import Decided, Gone

CAP, TENANT_CAP = "budget_cap", "tenant_cap"
LIMITS = frozenset({CAP, TENANT_CAP, "rpm", "tpm"})
"""The reasons for which the ledger may bar a model."""

_encode, _decode = msgspec.msgpack.Encoder().encode, msgspec.msgpack.Decoder(list[Attempt]).decode


class Demand(NamedTuple):
    """What a request may take, with an entry for each model."""

    usd: list[float]
    tokens: list[int]


class Room(NamedTuple):
    """What the limits make of one request."""

    cap_usd: float | None
    tenant_usd: float | None
    bars: list[tuple[str, str, float]]  # a model, the limit that it would break, and until when


class Posting(Struct, gc=False):
    """What a signal would change in the ledger."""

    before: Attempt
    after: Attempt
    is_new: bool  # whether it is the first word of this attempt
    is_extra: bool  # whether that is a call beyond the one that the decision allowed for
    packed: bytes | None  # all the request's attempts, if they are to be remembered
    ts: float  # which names the period
    past: Past | None  # the archive's entry as it was before, if the request is not in the window
    charge: Charge


def attempts_of(state: ShardState, request_id: str) -> list[Attempt]:
    return _decode(packed) if (packed := state.books.attempts.rows.get(request_id)) else []


class Ledger:
    def __init__(self, state: ShardState) -> None:
        self._state, self._attempts = state, state.books.attempts
        self.caps, self.archive = Caps(state), Archive(state)
        self.reconfigure()

    def reconfigure(self) -> None:
        """Follow the state's manifest."""
        manifest = self._state.manifest
        self.prices, self._rates = Prices(manifest), Rates(self._state)
        self.is_limited = manifest.is_capped or bool(self._rates.shares)

    def room_for(self, demand: Demand, tenant: str | None, now: float) -> Room:
        manifest, caps = self._state.manifest, self.caps
        room = Room(caps.room(EVERYONE, now), None if tenant is None else caps.room(tenant, now), [])
        for reason, left in (CAP, room.cap_usd), (TENANT_CAP, room.tenant_usd):
            if left is not None and max(demand.usd) > (left := max(left, 0.0)):  # A free model always fits.
                end = caps.span(now)[1]
                room.bars.extend(
                    (m, reason, end) for m, usd in zip(manifest.names, demand.usd, strict=True) if usd > left
                )
        for model in self._rates.shares:
            if wait := self._rates.wait(model, demand.tokens[manifest.places[model]], now):
                room.bars.append((model, *wait))
        return room

    def reserve(self, certificates: Sequence[Certificate], times: Sequence[float]) -> None:
        sums: defaultdict[tuple[str | None, float], float] = defaultdict(float)  # by tenant, and a time in the period
        is_one_period = len(times) > 1 and self.caps.span(min(times))[1] > max(times)
        for certificate, ts in zip(certificates, times, strict=True):
            if certificate.estimate is not None:
                sums[certificate.constraints.tenant, times[0] if is_one_period else ts] += certificate.estimate.cost_usd
        for (tenant, ts), usd in sums.items():
            self.caps.charge(tenant, ts, usd)

    def note_demand(self, certificate: Certificate, demand: Demand, now: float) -> None:
        """Count a call against its model's rates, or a refusal against the cap that alone stood in its way."""
        if certificate.model is not None:
            for model in certificate.model, *certificate.compare:
                self._rates.count(model, demand.tokens[self._state.manifest.places[model]], now)
            return
        rivals = certificate.candidates
        for reason, owner in (CAP, EVERYONE), (TENANT_CAP, certificate.constraints.tenant):
            barred = [usd for m, usd in zip(rivals.models, demand.usd, strict=True) if rivals.excluded[m] == [reason]]
            if barred and owner is not None:
                self.caps.note_refusal(owner, now, min(barred))

    def posting_for(self, signal: Signal, request: Decided | None, now: float) -> Posting:
        """It changes nothing. A signal that matches no request is still charged, to the tenant that it names."""
        request_id, past = signal.request_id, None
        if request is not None:
            packed, chosen = self._attempts.rows.get(request_id or ""), self._chosen(request.model)
            tenant, ts = request.tenant, request.ts
        else:
            past = self.archive.find(request_id) if request_id is not None else None
            past = past or Past(tenant=signal.tenant, ts=now, is_stray=True)
            packed, chosen, tenant, ts, request = past.attempts, past.model, past.tenant, past.ts, _decided(past)

        known = _decode(packed) if packed else []
        place = attempts.place_of(signal, known) if known else 0
        if is_new := place == len(known):
            known.append(Attempt(number=signal.attempt or place + 1, model=signal.model))
        before = known[place]
        after = known[place] = attempts.updated(before, signal)
        if not after.is_closed:
            after.billed_usd, after.reserved_usd = attempts.amounts(after, self.prices, request, chosen)
            if signal.role == "judge" and request is not None and after.reserved_usd and not after.billed_usd:
                tokens = attempts.judges_tokens(request.input_tokens, request.output_tokens)
                after.reserved_usd = attempts.listed_usd(after, self.prices, *tokens) or 0.0

        reserved = after.reserved_usd - before.reserved_usd
        if request is not None and not packed:
            reserved -= request.reserved_usd
        is_unplanned = past is None and signal.role != "comparison" and (place > 0 or signal.model != chosen)
        return Posting(
            before=before,
            after=after,
            is_new=is_new,
            is_extra=is_new and is_unplanned,
            packed=_encode(known) if request_id is not None and len(known) <= MAX_ATTEMPTS else None,
            ts=ts,
            past=past,
            charge=Charge(tenant=tenant, billed_usd=after.billed_usd - before.billed_usd, reserved_usd=reserved),
        )

    def post(self, posting: Posting, signal: Signal, request: Decided | None, now: float) -> None:
        self._charge(posting.charge, posting.ts)
        if posting.packed is not None and signal.request_id is not None:
            if posting.past is None:
                self._attempts.put(signal.request_id, posting.packed)
            else:
                self.archive.revise(signal.request_id, replace(posting.past, attempts=posting.packed))
        if posting.is_extra and request is not None:
            self._rates.count(signal.model, math.ceil(request.input_tokens + request.output_tokens), now)

    def transfer(self, request_id: str, request: Decided) -> list[Charge]:
        """Signals came before their request. Charge them as if they had come after it."""
        stray = self.archive.find(request_id)
        if stray is None or not stray.is_stray:  # They had no cost, or were about an earlier request with this id.
            return []
        known = _decode(stray.attempts)
        undone = Charge(tenant=stray.tenant, billed_usd=-sum(each.billed_usd for each in known), reserved_usd=0.0)
        chosen = self._chosen(request.model)
        for each in known:
            each.billed_usd, each.reserved_usd = attempts.amounts(each, self.prices, request, chosen)
        redone = Charge(
            tenant=request.tenant,
            billed_usd=sum(each.billed_usd for each in known),
            reserved_usd=sum(each.reserved_usd for each in known) - request.reserved_usd,
        )
        self._attempts.put(request_id, _encode(known))
        self.archive.revise(request_id, Past(tenant=request.tenant, ts=request.ts))  # They must not be moved twice.
        self._charge(undone, stray.ts)
        self._charge(redone, request.ts)
        return [undone, redone]

    def retire(self, gone: Gone) -> None:
        """Requests have left the window. Every request passes through here, so its entry is built by position."""
        remove, names = self._attempts.remove, (*self._state.learning.trends.roster, None)  # A refusal's model is -1.
        entries = [
            # Attempts hold what is reserved for them, so the entry is smaller without the first reservation.
            Past(tenant, ts, packed, False, input_tokens, round(output_tokens))
            if (packed := remove(id))
            else Past(tenant, ts, b"", False, input_tokens, round(output_tokens), names[model], reserved_usd)
            for id, tenant, ts, (_, model, input_tokens, output_tokens, reserved_usd) in zip(*gone, strict=True)
        ]
        self.archive.extend(zip(gone.ids, entries, strict=True))

    def forget(self, request_ids: Iterable[str]) -> None:
        """What they cost stays charged."""
        for request_id in self._attempts.rows.keys() & request_ids:
            self._attempts.remove(request_id)

    def _charge(self, charge: Charge, ts: float) -> None:
        if usd := charge.billed_usd + charge.reserved_usd:
            self.caps.charge(charge.tenant, ts, usd)

    def _chosen(self, model: int) -> str | None:
        return None if model < 0 else self._state.learning.trends.roster[model]


def _decided(past: Past) -> Decided | None:
    """As much of an archived request as its bills need. It has no place in the window or the roster."""
    if past.is_stray:
        return None
    return Decided(
        place=-1,
        tenant=past.tenant,
        ts=past.ts,
        serial=-1,
        model=-1,
        input_tokens=past.input_tokens,
        output_tokens=past.output_tokens,
        reserved_usd=past.reserved_usd,
    )
