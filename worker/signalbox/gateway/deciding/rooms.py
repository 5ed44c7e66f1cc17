"""What a replica knows of the room under the caps: what the workers last told it, less what it has spent since.

Each shard tells only of its own share, so a room is the sum over the shards that have been heard from. Where none has
been in this period, it is the whole cap.
"""

from collections import OrderedDict, defaultdict

from msgspec import Struct

from signalbox.core.budget.ledger import CAP, TENANT_CAP
from signalbox.core.budget.prices import Prices
from signalbox_schemas.events import Decision, Request, Signal
from signalbox_schemas.manifest import Manifest

MAX_TENANTS = 16_384
"""With caps, in one period. Past it, a tenant who is not known yet has no room."""
MAX_REQUESTS = 2**16
"""The latest ones, whose bills are still taken off. It is well above how many can be open."""

Owner = str | None
"""A tenant, or None for the namespace's own cap."""


class Room(Struct, kw_only=True):
    owner: Owner
    cap_usd: float
    period_end: float
    usd: float  # what is left
    heard_at: float  # when the shard that has been silent the longest last told of it, or 0 if none has

    @property
    def name(self) -> str:
        """The ledger's name for its cap."""
        return CAP if self.owner is None else TENANT_CAP


class Overrun(Struct, kw_only=True):
    """What a call of the standby's own cost beyond its reservation. It is negative if the call cost less."""

    tenant: str | None
    usd: float


class _Payer(Struct, kw_only=True, gc=False):
    tenant: str | None
    shard: int | None  # None if the standby decided
    reserved_usd: float = 0.0


class _Account(Struct):
    by_shard: dict[int, float] = {}
    heard_at: dict[int, float] = {}  # by shard too
    unheard_usd: float = 0.0  # spent by the standby's own decisions


class Rooms:
    def __init__(self, manifest: Manifest) -> None:
        self._accounts = defaultdict[Owner, _Account](_Account)
        self._payers = OrderedDict[str, _Payer]()
        self.period_end = 0.0
        self.publish(manifest)

    def publish(self, manifest: Manifest) -> None:
        self._manifest, self.prices = manifest, Prices(manifest)

    def of(self, tenant: str | None, now: float) -> list[Room]:
        """One for each cap that binds the tenant."""
        self._follow_period(now)
        rooms = []
        for owner, cap_usd in self._caps(tenant).items():
            account = self._account(owner)
            told = sum(account.by_shard.values()) if account.by_shard else cap_usd
            usd, heard_at = min(told, cap_usd) - account.unheard_usd, min(account.heard_at.values(), default=0.0)
            rooms.append(Room(owner=owner, cap_usd=cap_usd, period_end=self.period_end, usd=usd, heard_at=heard_at))
        return rooms

    def left(self, tenant: str | None, now: float) -> dict[str, float]:
        """The dollars in each of those rooms, by its name."""
        return {room.name: room.usd for room in self.of(tenant, now)}

    def hear(self, request: Request, decision: Decision, now: float) -> None:
        """Take note of a worker's decision."""
        if decision.shard is None or not self._manifest.is_capped:
            return
        self._follow_period(now)
        for owner, usd in (None, decision.cap_room_usd), (request.tenant, decision.tenant_room_usd):
            if usd is not None:
                account = self._account(owner)
                account.by_shard[decision.shard], account.unheard_usd = usd, 0.0
                account.heard_at[decision.shard] = now
        self._add(request.id, _Payer(tenant=request.tenant, shard=decision.shard))

    def reserve(self, request: Request, usd: float) -> None:
        """For the standby's own decision. The request's first signal replaces it."""
        self._add(request.id, payer := _Payer(tenant=request.tenant, shard=None, reserved_usd=usd))
        self._charge(payer, usd)

    def bill(self, signal: Signal) -> Overrun | None:
        if signal.status is None or (payer := self._payers.get(signal.request_id or "")) is None:
            return None
        cached, written = signal.cached_input_tokens or 0, signal.cache_write_tokens or 0
        input_tokens = max(signal.input_tokens or 0, cached + written)
        price = self.prices.of(signal.model, input_tokens)
        usd = 0.0 if price is None else price.cost(input_tokens, signal.output_tokens or 0, cached, written)
        more_usd, payer.reserved_usd = usd - payer.reserved_usd, 0.0
        self._charge(payer, more_usd)
        return Overrun(tenant=payer.tenant, usd=more_usd) if payer.shard is None else None

    def _charge(self, payer: _Payer, usd: float) -> None:
        for owner in self._caps(payer.tenant):
            account = self._account(owner)
            if payer.shard in account.by_shard:
                account.by_shard[payer.shard] -= usd
            else:
                account.unheard_usd += usd

    def _caps(self, tenant: str | None) -> dict[Owner, float]:
        terms = self._manifest.terms_of(tenant)
        caps = (None, self._manifest.budget.cap_usd), (tenant, None if terms is None else terms.cap_usd)
        return {owner: usd for owner, usd in caps if usd is not None}

    def _account(self, owner: Owner) -> _Account:
        if owner is None or owner in self._accounts or len(self._accounts) < MAX_TENANTS:
            return self._accounts[owner]
        return _Account(by_shard={0: 0.0})

    def _add(self, request_id: str, payer: _Payer) -> None:
        self._payers[request_id] = payer
        if len(self._payers) > MAX_REQUESTS:
            self._payers.popitem(last=False)

    def _follow_period(self, now: float) -> None:
        if now >= self.period_end:
            self._accounts.clear()
            self._payers.clear()
        self.period_end = self._manifest.budget.span(now)[1]
