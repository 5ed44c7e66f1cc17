"""Requests that wait, undecided, for other shards to give up some of a cap.

A shard's share may be too small for a request that the cap as a whole can pay for. Such a request is postponed, and
whoever drives the shard feeds it again later. It leaves no record until it is decided, and it holds up no other.
"""

from collections import defaultdict
from typing import NamedTuple

from signalbox.core.budget.ledger import CAP, TENANT_CAP
from signalbox.core.budget.shares import Parts, Shares, Want
from signalbox_schemas.records import Certificate
from signalbox_state.books import AccountKey
from signalbox_state.health import EVERYONE
from signalbox_state.shard import ShardState

REST = 3.0
"""After a wait in vain, as while Redis is down, nothing waits for the same cap for this many times the patience."""
MIN_TRIES = 16
"""A request comes round at least this often before it gives up, since on slow workers each exchange takes long."""
ROUNDING_USD = 1e-12
"""Asked for on top, so that a sum which was rounded the other way does not leave a request just short."""


class _Wait(NamedTuple):
    rooms: dict[AccountKey, float]  # what this shard had left of each cap that the request is under
    cost_usd: float
    cost_high_usd: float
    since: float
    seen_at: float
    tries: int = 1

    @property
    def short_of(self) -> list[AccountKey]:
        return [key for key, room in self.rooms.items() if room < self.cost_high_usd]


class Waiting:
    """It is no part of the shard's state. `patience` is how long a request waits, by the clock given to `follow`."""

    def __init__(self, state: ShardState, shares: Shares, patience: float) -> None:
        self._state, self._shares, self._patience = state, shares, patience
        self._parts: Parts = {}
        self._clock = 0.0
        self._waits: dict[str, _Wait] = {}  # by request
        self._ahead = defaultdict[AccountKey, float](float)  # what the waiting requests will reserve
        self._rests: dict[AccountKey, float] = {}  # when each ends

    @property
    def wanted(self) -> list[Want]:
        """The room in which all would fit: each by its upper bound, after the others' reservations."""
        margins = defaultdict[AccountKey, float](float)
        for wait in self._waits.values():
            for key in wait.rooms:
                margins[key] = max(margins[key], wait.cost_high_usd - wait.cost_usd)
        return sorted((*key, round(self._ahead[key] + usd, 12) + ROUNDING_USD) for key, usd in margins.items())

    def follow(self, parts: Parts, clock: float) -> None:
        """Call it before each batch, with the other shards' latest parts."""
        self._parts, self._clock = parts, clock
        self._rests = {key: end for key, end in self._rests.items() if end > clock}
        for id, wait in list(self._waits.items()):
            # It is far back in a queue. With no rest, requests that wait in vain could keep that queue full for ever.
            if clock >= wait.seen_at + REST * self._patience:
                self._rest(self._waits.pop(id))
        self._ahead.clear()
        for wait in self._waits.values():
            self._count(wait, 1)

    def holds(self, draft: Certificate, ts: float) -> bool:
        """Whether the request is to wait, and not be decided as in this draft. `ts` names its period."""
        if (before := self._waits.pop(draft.request_id, None)) is not None:
            self._count(before, -1)
        if not draft.candidates.excluded or (wait := self._wait_for(draft, ts)) is None:
            return False
        if before is not None:
            if self._clock >= before.since + self._patience and before.tries >= MIN_TRIES:
                self._rest(wait)
                return False
            wait = wait._replace(since=before.since, tries=before.tries + 1)
        self._waits[draft.request_id] = wait
        self._count(wait, 1)
        return True

    def _wait_for(self, draft: Certificate, ts: float) -> _Wait | None:
        """For the best of the barred models that the caps as a whole can pay for."""
        if not (barred := self._better_but_barred(draft)):
            return None
        start, rivals = self._state.manifest.budget.span(ts)[0], draft.candidates
        caps = (EVERYONE, draft.cap_room_usd), (draft.constraints.tenant, draft.tenant_room_usd)
        rooms = {(start, tenant): room for tenant, room in caps if tenant is not None and room is not None}
        left = min(self._shares.left_in_all(self._parts, key) - self._ahead.get(key, 0.0) for key in rooms)
        for place in barred:
            cost, high = rivals.cost_usd[place], rivals.cost_high_usd[place]
            wait = _Wait(
                rooms=rooms, cost_usd=cost, cost_high_usd=max(cost, high), since=self._clock, seen_at=self._clock
            )
            if wait.cost_high_usd <= left and self._rests.keys().isdisjoint(wait.short_of):
                return wait
        return None

    def _better_but_barred(self, draft: Certificate) -> list[int]:
        """The places of the models that beat the draft's and that only a cap bars, best first. A baseline is best."""
        rivals, baseline = draft.candidates, self._state.manifest.baseline
        merits = {
            model: (baseline is not None and model == baseline.model, utility)
            for model, utility in zip(rivals.models, rivals.utility, strict=True)
        }
        barred = [model for model, reasons in rivals.excluded.items() if {CAP, TENANT_CAP}.issuperset(reasons)]
        better = [model for model in barred if draft.model is None or merits[model] > merits[draft.model]]
        return [rivals.models.index(model) for model in sorted(better, key=merits.__getitem__, reverse=True)]

    def _rest(self, wait: _Wait) -> None:
        self._rests |= dict.fromkeys(wait.short_of, self._clock + REST * self._patience)

    def _count(self, wait: _Wait, times: int) -> None:
        for key in wait.rooms:
            self._ahead[key] += times * wait.cost_usd
