"""Deciding requests ahead of their turn, so that a shard can take events one at a time and still work in batches.

A draft is a pure decision for some of the coming requests, made as if nothing happened in between. When a request's
turn comes, its certificate is used only if what it assumed still holds: the same policy, the same place in the stream
and the same limits in the ledger. Otherwise the rest are drafted again. So no choice depends on the size of a draft.

If a draft raises, it is halved until only the request at fault is left.
"""

from bisect import bisect_right
from collections.abc import Sequence

import numpy as np

from signalbox.core.budget.ledger import Demand
from signalbox.core.decision import router
from signalbox.core.decision.certificates import Certified
from signalbox.core.decision.comparisons import is_affordable
from signalbox.core.decision.policy import Batch, Policy
from signalbox.core.features.reading import Reading, read_all
from signalbox.core.learning.learner import Learner
from signalbox_schemas.events import Event, Request
from signalbox_schemas.records import Certificate
from signalbox_state.arrays import WIDTH
from signalbox_state.shard import ShardState
from signalbox_state.window import decision_row

MAX_DRAFT = 1024
"""Larger drafts save no more time a request, and take more memory."""
_NO_DRAFT = Certified(certificates=[], rows=np.zeros(0, decision_row(0)), demands=[], rooms=[])


class Drafts:
    """A request's turn is its place among the requests of the events that were last given to `begin`."""

    def __init__(self, state: ShardState, learner: Learner) -> None:
        self._state, self._learner = state, learner
        self._size = MAX_DRAFT  # It follows how long drafts have lasted, so that little work is thrown away.
        self.begin((), ())

    def begin(self, events: Sequence[Event], offsets: Sequence[int | None]) -> None:
        places = [place for place, event in enumerate(events) if isinstance(event, Request)]
        self._requests: list[Request] = [events[place] for place in places]  # type: ignore[misc]
        self._offsets, self._places = [offsets[place] for place in places], places
        # Features hold under any policy, so they are kept when a draft is not.
        self._readings: list[Reading | None] = []
        self._features = np.empty((len(self._requests), WIDTH), np.int8)
        self._discard()
        self._first = 0  # the serial number of its first request

    def take(self, turn: int, most: int, policy: Policy, now: float) -> tuple[list[Certificate], Demand | None]:
        """The certificate of this turn, and of up to `most` in all that follow it with no repeat between.

        Their rows are the next that the window has staged. Under the ledger's limits there is only ever one, with its
        demand, since each changes the room for the next.
        """
        row = self._used()
        if policy is not self._policy or self._turns[row : row + 1] != [turn]:
            row = self._redraft(turn, policy)
        if policy.ledger is None:
            count = min(most, len(self._turns) - row)
            while self._turns[row + count - 1] != turn + count - 1:
                count //= 2
            return self._draft.certificates[row : row + count], None
        room = policy.ledger.room_for(self._draft.demands[row], self._requests[turn].tenant, now)
        if room.bars != self._draft.rooms[row].bars:
            row = self._redraft(turn, policy)
        certificate = self._draft.certificates[row]
        certificate.cap_room_usd, certificate.tenant_room_usd = room.cap_usd, room.tenant_usd
        demand = self._draft.demands[row]
        if certificate.compare and not is_affordable(certificate, policy.manifest, self._state.shards, demand.usd):
            certificate.compare.clear()
        return [certificate], demand

    def try_out(self, request: Request, policy: Policy) -> None:
        """Decide a request that is no part of the stream, only to see that it can be done."""
        trial = Drafts(self._state, self._learner)
        trial.begin([request], [None])
        trial._decide([0], policy)

    def _discard(self) -> None:
        """Its memory is freed at once, so that the next draft finds it still in the processor's cache."""
        self._policy: Policy | None = None
        self._turns: list[int] = []
        self._draft = _NO_DRAFT

    def _used(self) -> int:
        """How many of the draft's certificates the shard has committed."""
        return self._state.windows.requests.next - self._first

    def _redraft(self, turn: int, policy: Policy) -> int:
        """Returns the row of this turn in the new draft."""
        if self._turns:
            used = self._used()
            lasted = used + used // 4 + 1
            self._size = min(2 * self._size, MAX_DRAFT) if lasted >= len(self._turns) else lasted
        self._discard()
        count = max(min(self._size, self._learner.strides.requests_left, self._left_in_stride(turn)), 1)
        while True:
            try:
                turns = self._new_among(turn, count)
                self._draft = self._decide(turns, policy)
                break
            except Exception:
                if count == 1:
                    raise
                count = self._size = count // 2
        self._state.windows.requests.stage(self._draft.rows)
        self._policy, self._turns, self._first = policy, turns, self._state.windows.requests.next
        if self._size < MAX_DRAFT and turn + count == len(self._requests):
            self._size += count // 4 + 1  # The next events may be all requests.
        return 0

    def _left_in_stride(self, turn: int) -> int:
        """How many requests there are from this one until the signals between them are likely to end the stride."""
        places = self._places
        last = places[turn] - turn + self._learner.strides.signals_left
        return bisect_right(range(len(places)), last, turn, key=lambda later: places[later] - later) - turn

    def _new_among(self, first: int, count: int) -> list[int]:
        """The first turn, and those after it whose ids have not been seen."""
        ids = [request.id for request in self._requests[first : first + count]]
        known = self._state.windows.requests.serials
        if count == 1 or (len(set(ids)) == count and known.keys().isdisjoint(ids)):
            return list(range(first, first + count))
        turns: dict[str, int] = {}
        for turn, id in enumerate(ids, first):
            if turn == first or id not in known:
                turns.setdefault(id, turn)
        return list(turns.values())

    def _decide(self, turns: list[int], policy: Policy) -> Certified:
        if (first := max(len(self._readings), turns[0])) <= turns[-1]:
            unread = self._requests[first : turns[-1] + 1]
            readings = read_all(unread)
            self._features[first : turns[-1] + 1] = policy.encoder.encode(unread, readings)
            self._readings += [None] * (first - len(self._readings)) + readings
        clock, requests = self._state.clock, [self._requests[turn] for turn in turns]
        batch = Batch(
            requests=requests,
            readings=[self._readings[turn] for turn in turns],  # type: ignore[misc]
            features=self._features[turns],
            times=[request.ts for request in requests] if clock.tick is None else [clock.tick] * len(turns),  # type: ignore[misc]
            offsets=[self._offsets[turn] for turn in turns],
            clock=clock.now,
            first_serial=self._state.windows.requests.next,
            since_stride=self._learner.strides.requests,
        )
        return router.decide(policy, batch)
