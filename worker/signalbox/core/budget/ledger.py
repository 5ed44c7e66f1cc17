"""The ledger, which is the only place where money is counted. Caps, pacing, metrics and reports all read it.

A decision reserves its predicted cost, so a burst cannot outrun its bills. The first signal about the request replaces
that reservation by its attempts, which add up. Each change is a `Charge`, which the audit log carries.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import msgspec
from msgspec import Struct

from signalbox.core.budget import attempts
from signalbox.core.budget.caps import Caps
from signalbox.core.budget.forgotten import Forgotten
from signalbox.core.budget.prices import Prices
from signalbox.core.budget.rates import Rates
from signalbox_schemas.events import Signal
from signalbox_schemas.limits import MAX_ATTEMPTS
from signalbox_schemas.records import Certificate, Charge
from signalbox_state.books import Attempt
from signalbox_state.health import EVERYONE
from signalbox_state.shard import ShardState
from signalbox_state.window import Decided, Early, Gone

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
    charge: Charge


def attempts_of(state: ShardState, request_id: str) -> list[Attempt]:
    return _decode(packed) if (packed := state.books.attempts.rows.get(request_id)) else []


class Ledger:
    def __init__(self, state: ShardState) -> None:
        self._state, self._attempts = state, state.books.attempts
        self.caps = Caps(state)
        self._forgotten = Forgotten(state, self.caps)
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
        sums = defaultdict[tuple[str | None, float], float](float)  # by tenant, and a time in the period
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
        request_id = signal.request_id
        known = _decode(packed) if (packed := self._attempts.rows.get(request_id or "")) else []
        place = attempts.place_of(signal, known) if known else 0
        if is_new := place == len(known):
            known.append(Attempt(number=signal.attempt or place + 1, model=signal.model))
        before, chosen = known[place], self._chosen(request)
        after = known[place] = attempts.updated(before, signal)
        if not after.is_closed:
            after.billed_usd, after.reserved_usd = attempts.amounts(after, self.prices, request, chosen)
            if signal.role == "judge" and request is not None and after.reserved_usd and not after.billed_usd:
                tokens = attempts.judges_tokens(request.input_tokens, request.output_tokens)
                after.reserved_usd = attempts.listed_usd(after, self.prices, *tokens) or 0.0

        if request is not None:
            tenant, ts = request.tenant, request.ts
            reserved = after.reserved_usd - before.reserved_usd - (0.0 if packed else request.reserved_usd)
        else:
            early = self._state.windows.early.rows.get(request_id or "")
            tenant, ts = (signal.tenant, now) if early is None else (early.tenant, early.ts)
            after.reserved_usd = before.reserved_usd
            if attempts.ends_reservation(signal, known):
                after.reserved_usd = -self._forgotten.mean_usd(tenant, ts)
            reserved = after.reserved_usd - before.reserved_usd
        is_unplanned = request is not None and signal.role != "comparison" and (place > 0 or signal.model != chosen)
        return Posting(
            before=before,
            after=after,
            is_new=is_new,
            is_extra=is_new and is_unplanned,
            packed=_encode(known) if request_id is not None and len(known) <= MAX_ATTEMPTS else None,
            ts=ts,
            charge=Charge(tenant=tenant, billed_usd=after.billed_usd - before.billed_usd, reserved_usd=reserved),
        )

    def post(self, posting: Posting, signal: Signal, request: Decided | None, now: float) -> None:
        self._charge(posting.charge, posting.ts)
        if request is None and posting.charge.reserved_usd:
            self._forgotten.count(posting.charge.tenant, posting.ts, posting.charge.reserved_usd, -1)
        if posting.packed is not None and signal.request_id is not None:
            self._attempts.put(signal.request_id, posting.packed)
        if posting.is_extra and request is not None:
            self._rates.count(signal.model, math.ceil(request.input_tokens + request.output_tokens), now)

    def transfer(self, request_id: str, early: Early, request: Decided) -> list[Charge]:
        """Signals came before their request. Charge them as if they had come after it."""
        known = attempts_of(self._state, request_id)
        if not known:
            return []
        undone = Charge(
            tenant=early.tenant,
            billed_usd=-sum(each.billed_usd for each in known),
            reserved_usd=0.0 - sum(each.reserved_usd for each in known),
        )
        if undone.reserved_usd:  # They were taken for a forgotten request's.
            self._forgotten.count(early.tenant, early.ts, undone.reserved_usd, 1)
        for each in known:
            each.billed_usd, each.reserved_usd = attempts.amounts(each, self.prices, request, self._chosen(request))
        redone = Charge(
            tenant=request.tenant,
            billed_usd=sum(each.billed_usd for each in known),
            reserved_usd=sum(each.reserved_usd for each in known) - request.reserved_usd,
        )
        self._attempts.put(request_id, _encode(known))
        self._charge(undone, early.ts)
        self._charge(redone, request.ts)
        return [undone, redone]

    def retire(self, gone: Gone) -> None:
        """Requests have left the window. What they have reserved can from now on be freed only on average."""
        owed = defaultdict[tuple[str | None, float], list[float]](list)  # by tenant and period
        for id, tenant, ts, usd in zip(*gone, strict=True):
            if packed := self._attempts.rows.get(id):
                self._attempts.remove(id)
                usd = sum([attempt.reserved_usd for attempt in _decode(packed)])
            if usd > 0:
                owed[tenant, self.caps.span(ts)[0]].append(usd)
        for (tenant, start), amounts in owed.items():
            self._forgotten.count(tenant, start, sum(amounts), len(amounts))

    def forget(self, request_ids: Iterable[str]) -> None:
        """What they cost stays charged, and can no longer be corrected."""
        for request_id in self._attempts.rows.keys() & request_ids:
            self._attempts.remove(request_id)

    def _charge(self, charge: Charge, ts: float) -> None:
        if usd := charge.billed_usd + charge.reserved_usd:
            self.caps.charge(charge.tenant, ts, usd)

    def _chosen(self, request: Decided | None) -> str | None:
        return None if request is None or request.model < 0 else self._state.learning.trends.roster[request.model]
