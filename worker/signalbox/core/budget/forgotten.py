"""What is still reserved for requests that have left the window before their bills came.

To remember each by its id would take memory without bound, so an account keeps only their number and their sum. The
first bill for an unknown request then frees their mean. Once every bill has come, nothing is left reserved, and
however many never come, the ledger is not below the bills that did.
"""

from signalbox.core.budget.caps import Caps
from signalbox_state.health import EVERYONE
from signalbox_state.shard import ShardState


class Forgotten:
    def __init__(self, state: ShardState, caps: Caps) -> None:
        self._accounts, self._caps = state.books.accounts, caps

    def mean_usd(self, tenant: str | None, ts: float) -> float:
        """What one more bill would free. If it names no tenant, each tenant's account keeps its prediction."""
        start, rows = self._caps.span(ts)[0], self._accounts.rows
        whole, own = rows.get((start, EVERYONE)), rows.get((start, tenant or EVERYONE))
        if whole is None or own is None or min(whole.forgotten, own.forgotten) <= 0:
            return 0.0
        return max(min(own.forgotten_usd / own.forgotten, whole.forgotten_usd), 0.0)

    def count(self, tenant: str | None, ts: float, usd: float, requests: int) -> None:
        """Both amounts are negative for a request whose bill has come."""
        for account in self._caps.accounts_of(tenant, ts):
            account.forgotten_usd += usd
            account.forgotten += requests
