"""Hard caps on a period's spend, for the namespace and for each tenant.

A shard never reserves past its share of a cap. It starts each period with an equal share, and `shares` moves them.
"""

from signalbox_state.books import Account, AccountKey
from signalbox_state.health import EVERYONE
from signalbox_state.shard import ShardState

MAX_ACCOUNTS = 100_000
"""Past this many tenants in a period, one that the manifest does not list gets no account, and no room under a cap."""


class Caps:
    def __init__(self, state: ShardState) -> None:
        self._state, self._accounts = state, state.books.accounts
        self._span = 0.0, 0.0
        self._changed: set[AccountKey] = set()
        self._note_all_changed()

    def span(self, ts: float) -> tuple[float, float]:
        """The start and the end of the period that holds `ts`."""
        if not self._span[0] <= ts < self._span[1]:
            self._span = self._state.manifest.budget.span(ts)
        return self._span

    def room(self, tenant: str, ts: float) -> float | None:
        """What this shard may still reserve, or None with no cap. It is below 0 if bills came in above their bounds."""
        return self.room_in((self.span(ts)[0], tenant))

    def charge(self, tenant: str | None, ts: float, usd: float) -> None:
        for account in self.accounts_of(tenant, ts):
            account.used_usd += usd

    def accounts_of(self, tenant: str | None, ts: float) -> list[Account]:
        """The namespace's and the tenant's, to be changed in place. There are none once their period is over.

        `ts` is the request's, so a late bill goes to the period in which its call was allowed.
        """
        start, end = self.span(ts)
        if end <= self._state.clock.now or (whole := self.opened((start, EVERYONE))) is None:
            return []
        own = None if tenant is None else self.opened((start, tenant))
        return [whole] if own is None else [whole, own]

    def note_refusal(self, tenant: str, ts: float, usd: float) -> None:
        if (account := self.opened((self.span(ts)[0], tenant))) is not None:
            account.refused_usd += usd

    def close_past_periods(self) -> None:
        present = self.span(self._state.clock.now)[0]
        if self._accounts.rows and min(self._accounts.rows)[0] < present:
            for key in [key for key in self._accounts.rows if key[0] < present]:
                self._accounts.remove(key)
            self._note_all_changed()

    def follow_new_period(self, start: float) -> None:
        """The manifest has changed. What was spent in the period that began at `start` counts in the present one."""
        self._span = 0.0, 0.0
        if (new := self.span(max(self._state.clock.now, start))[0]) != start:
            for key, account in list(self._accounts.rows.items()):
                self._accounts.remove(key)
                if key[0] == start:
                    self._accounts.put((new, key[1]), account)
        self._note_all_changed()

    def take_changed(self) -> set[AccountKey]:
        """The accounts that may have changed since the last call."""
        changed, self._changed = self._changed, set()
        return changed

    def cap_of(self, tenant: str) -> float | None:
        manifest = self._state.manifest
        terms = manifest.budget if tenant == EVERYONE else manifest.terms_of(tenant)
        return None if terms is None else terms.cap_usd

    def room_in(self, key: AccountKey) -> float | None:
        if (cap := self.cap_of(key[1])) is None:
            return None
        if (account := self._accounts.rows.get(key)) is None:
            return cap / self._state.shards if self._may_open(key[1]) else 0.0
        share = 1 / self._state.shards + sum(account.received.values()) - sum(account.given.values())
        return cap * share - account.used_usd

    def opened(self, key: AccountKey) -> Account | None:
        """The account, to be changed in place."""
        if (account := self._accounts.rows.get(key)) is None:
            if not self._may_open(key[1]):
                return None
            account = Account()
        self._accounts.put(key, account)
        if self._state.shards > 1:
            self._changed.add(key)
        return account

    def _may_open(self, tenant: str) -> bool:
        return len(self._accounts.rows) < MAX_ACCOUNTS or tenant == EVERYONE or tenant in self._state.manifest.tenants

    def _note_all_changed(self) -> None:
        self._changed = {*self._accounts.rows, *self._state.books.statements}
