"""Hard caps on a period's spend, for the namespace and for each tenant, on any number of shards.

Each shard starts a period with an equal share of each cap, and never reserves past its share. A shard that has used
more than it has left says so in its statements. The others answer by giving it some of theirs, which they give up
before they tell it. So the shares never add up to more than the cap, however late or lost the news is, and one busy
shard can still use nearly all of it.
"""

from collections.abc import Mapping

from signalbox_state.books import Account, AccountKey, Statement
from signalbox_state.health import EVERYONE
from signalbox_state.shard import Part, ShardState

MAX_ACCOUNTS = 100_000
"""Past this many tenants in a period, one that the manifest does not list gets no account, and no room under a cap."""
KEPT_BACK = 0.25
"""The givers together presume that they will see this much of the asker's demand, so none gives all away."""
ENOUGH = 2.0
"""A shard that is short is given room for this many times its demand so far. More would take fewer rounds."""
SMALLEST_GIFT = 1e-6
"""As a share of the cap. Without it, shards would trade crumbs for ever once a cap is spent."""

_UNUSED = Account()


class Caps:
    def __init__(self, state: ShardState) -> None:
        self._state, self._accounts = state, state.books.accounts
        self._span = 0.0, 0.0

    def span(self, ts: float) -> tuple[float, float]:
        """The start and the end of the period that holds `ts`."""
        if not self._span[0] <= ts < self._span[1]:
            self._span = self._state.manifest.budget.span(ts)
        return self._span

    def room(self, tenant: str, ts: float) -> float | None:
        """What this shard may still reserve, or None with no cap. It is below 0 if bills came in above their bounds."""
        return self._room((self.span(ts)[0], tenant))

    def charge(self, tenant: str | None, ts: float, usd: float) -> None:
        """`ts` is the request's, so a late bill goes to the period in which its call was allowed."""
        start, end = self.span(ts)
        if end <= self._state.clock.now:
            return
        if (account := self._opened((start, EVERYONE))) is not None:
            account.used_usd += usd
        if tenant is not None and (account := self._opened((start, tenant))) is not None:
            account.used_usd += usd

    def note_refusal(self, tenant: str, ts: float, usd: float) -> None:
        if (account := self._opened((self.span(ts)[0], tenant))) is not None:
            account.refused_usd += usd

    def close_past_periods(self) -> None:
        present = self.span(self._state.clock.now)[0]
        if self._accounts.rows and min(self._accounts.rows)[0] < present:
            for key in [key for key in self._accounts.rows if key[0] < present]:
                self._accounts.remove(key)

    def follow_new_period(self, start: float) -> None:
        """The manifest has changed. What was spent in the period that began at `start` counts in the present one."""
        self._span = 0.0, 0.0
        if (new := self.span(max(self._state.clock.now, start))[0]) != start:
            for key, account in list(self._accounts.rows.items()):
                self._accounts.remove(key)
                if key[0] == start:
                    self._accounts.put((new, key[1]), account)

    def renew_statements(self) -> bool:
        """Returns whether they have changed."""
        books, statements = self._state.books, {}
        for key, account in self._accounts.rows.items() if self._state.shards > 1 else ():
            room, demand = self._room(key), account.used_usd + account.refused_usd
            if room is not None and (account.given or room < demand):
                statements[key] = Statement(
                    room_usd=room, demand_usd=demand, given=dict(account.given), received=dict(account.received)
                )
        if is_new := statements != books.statements:
            books.statements = statements
        return is_new

    def is_running_out(self) -> bool:
        """Whether its room under the namespace's cap has halved since it last told the others, and is short."""
        key, state = (self.span(self._state.clock.now)[0], EVERYONE), self._state
        if state.shards == 1 or (room := self._room(key)) is None:
            return False
        told, account = state.books.statements.get(key), self._accounts.rows.get(key, _UNUSED)
        return room < account.used_usd + account.refused_usd and (told is None or max(room, 0) < told.room_usd / 2)

    def is_called_on(self, parts: Mapping[int, Part]) -> bool:
        """Whether another shard's statements would make it give, or have given it something."""
        return any(
            self._gift(key, shard, theirs) or self._is_owed(key, shard, theirs)
            for shard, part in self._unanswered(parts).items()
            for key, theirs in part.statements.items()
            if self._is_live(key)
        )

    def others_hold(self, parts: Mapping[int, Part], usd: float, ts: float) -> bool:
        """Whether the others together may have this much of the namespace's cap. A silent one has half its share."""
        key, state = (self.span(ts)[0], EVERYONE), self._state
        told = (parts[n].statements.get(key) if n in parts else None for n in range(state.shards) if n != state.shard)
        silent = (self._cap(EVERYONE) or 0.0) / state.shards / 2
        return sum(silent if theirs is None else max(theirs.room_usd, 0.0) for theirs in told) > usd

    def answer(self, parts: Mapping[int, Part]) -> bool:
        """Take what the others have given, and give where they are short. Returns whether any share has moved."""
        state, has_moved, unanswered = self._state, False, self._unanswered(parts)
        for shard, part in unanswered.items():
            state.books.statements_heard[shard] = part.version
            for key, theirs in part.statements.items():
                if not self._is_live(key):
                    continue
                if self._is_owed(key, shard, theirs) and (account := self._opened(key)) is not None:
                    account.received[shard], has_moved = theirs.given[state.shard], True
                if (gift := self._gift(key, shard, theirs)) and (account := self._opened(key)) is not None:
                    account.given[shard], has_moved = account.given.get(shard, 0.0) + gift, True
        return has_moved

    def _unanswered(self, parts: Mapping[int, Part]) -> dict[int, Part]:
        heard, own = self._state.books.statements_heard, self._state.shard
        return {n: part for n, part in parts.items() if part.statements and n != own and part.version > heard.get(n, 0)}

    def _is_live(self, key: AccountKey) -> bool:
        start, end = self.span(key[0])
        return bool(self._cap(key[1])) and start == key[0] and end > self._state.clock.now

    def _is_owed(self, key: AccountKey, shard: int, theirs: Statement) -> bool:
        return theirs.given.get(self._state.shard, 0.0) > self._accounts.rows.get(key, _UNUSED).received.get(shard, 0.0)

    def _gift(self, key: AccountKey, shard: int, theirs: Statement) -> float:
        """As a share of the cap: enough that both would run out together, if every other shard gave alike."""
        if theirs.room_usd >= theirs.demand_usd or theirs.demand_usd <= 0 or (room := self._room(key) or 0.0) <= 0:
            return 0.0
        own = self._accounts.rows.get(key, _UNUSED)
        if own.given.get(shard, 0.0) > theirs.received.get(
            self._state.shard, 0.0
        ):  # The last gift is still on its way.
            return 0.0
        others = self._state.shards - 1
        demand = max(own.used_usd + own.refused_usd, 0.0) + KEPT_BACK * theirs.demand_usd / others
        # Only to one that would run out in under half the time. Otherwise shares would go to and fro.
        if 2 * theirs.room_usd * demand >= room * theirs.demand_usd:
            return 0.0
        usd = (room * theirs.demand_usd - theirs.room_usd * demand) / (theirs.demand_usd + others * demand)
        # A few requests say little about where the next will come, so no more is given than is soon needed.
        needed = (ENOUGH * theirs.demand_usd - theirs.room_usd) / others
        share = min(usd, needed, room) / (self._cap(key[1]) or 1.0)
        return share if share > SMALLEST_GIFT else 0.0

    def _cap(self, tenant: str) -> float | None:
        manifest = self._state.manifest
        terms = manifest.budget if tenant == EVERYONE else manifest.terms_of(tenant)
        return None if terms is None else terms.cap_usd

    def _room(self, key: AccountKey) -> float | None:
        if (cap := self._cap(key[1])) is None:
            return None
        if (account := self._accounts.rows.get(key)) is None:
            return cap / self._state.shards if self._may_open(key[1]) else 0.0
        share = 1 / self._state.shards + sum(account.received.values()) - sum(account.given.values())
        return cap * share - account.used_usd

    def _may_open(self, tenant: str) -> bool:
        return len(self._accounts.rows) < MAX_ACCOUNTS or tenant == EVERYONE or tenant in self._state.manifest.tenants

    def _opened(self, key: AccountKey) -> Account | None:
        """The account, to be changed in place."""
        if (account := self._accounts.rows.get(key)) is None:
            if not self._may_open(key[1]):
                return None
            account = Account()
        self._accounts.put(key, account)
        return account
