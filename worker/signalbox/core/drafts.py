"""Deciding requests ahead of their turn, so that a shard can take events one at a time and still work in batches.

A draft is a pure decision for some of the coming requests, made as if nothing happened in between. When a request's
turn comes, its certificate is used only if what it assumed still holds: the same policy, the same place in the stream
and the same limits in the ledger. Otherwise the rest are drafted again. So no choice depends on the size of a draft.

If a draft raises, it is halved until only the request at fault is left.
"""

from collections.abc import Sequence

import numpy as np

from signalbox.core.budget.ledger import Demand
from signalbox.core.decision import router
from signalbox.core.decision.certificates import Certified
from signalbox.core.decision.policy import Batch, Policy
from signalbox.core.features.reading import Reading, read_all
from signalbox.core.learning.learner import Learner
from signalbox.core.memory import Memory
from signalbox_schemas.events import Event, Request
from signalbox_schemas.records import Certificate
from signalbox_state.arrays import WIDTH
from signalbox_state.shard import ShardState

MAX_DRAFT = 1024
"""Larger drafts save no more time a request, and take more memory."""


class Drafts:
    """A request's turn is its place among the requests of the events that were last given to `begin`."""

    def __init__(self, state: ShardState, learner: Learner, memory: Memory) -> None:
        self._state, self._learner, self._memory = state, learner, memory
        self._size = MAX_DRAFT  # It follows how long drafts have lasted, so that little work is thrown away.
        self.begin((), ())

    def begin(self, events: Sequence[Event], offsets: Sequence[int | None]) -> None:
        self._requests = [event for event in events if type(event) is Request]
        self._offsets = [at for event, at in zip(events, offsets, strict=False) if type(event) is Request]
        self._readings: list[
            Reading | None
        ] = []  # Features hold under any policy, so they are kept when a draft is not.
        self._features = np.empty((len(self._requests), WIDTH), np.int8)
        self._policy: Policy | None = None
        self._turns: list[int] = []
        self._first = self._used = 0  # the serial number of its first request, and how many were taken

    def take(self, turn: int, policy: Policy, now: float) -> tuple[Certificate, Demand | None]:
        """Its certificate under `policy` and the ledger at `now`. Its row is the next that the window has staged."""
        row, serial = self._used, self._state.windows.requests.next
        if (
            policy is not self._policy
            or row == len(self._turns)
            or (self._turns[row], self._first + row) != (turn, serial)
        ):
            self._redraft(turn, policy, now)
        row, draft = self._used, self._draft
        if policy.ledger is None:
            self._used += 1
            return draft.certificates[row], None
        room = policy.ledger.room_for(draft.demands[row], self._requests[turn].tenant, now)
        if room.bars != draft.rooms[row].bars:
            self._redraft(turn, policy, now)
            row, draft = 0, self._draft
        self._used += 1
        certificate = draft.certificates[row]
        certificate.cap_room_usd, certificate.tenant_room_usd = room.cap_usd, room.tenant_usd
        return certificate, draft.demands[row]

    def try_out(self, request: Request, policy: Policy) -> None:
        """Decide a request that is no part of the stream, only to see that it can be done."""
        trial = Drafts(self._state, self._learner, self._memory)
        trial.begin([request], [None])
        trial._decide([0], policy)

    def _redraft(self, turn: int, policy: Policy, now: float) -> None:
        if self._turns:
            is_used_up = self._used == len(self._turns)
            self._size = min(2 * self._size, MAX_DRAFT) if is_used_up else self._used + self._used // 4 + 1
        self._policy, self._turns, self._used = None, [], 0
        count = max(min(self._size, self._learner.requests_left, len(self._requests) - turn), 1)
        while True:
            try:
                turns = self._new_among(turn, count, now)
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

    def _new_among(self, first: int, count: int, now: float) -> list[int]:
        """The turns that are not expected to be repeats. The first is known not to be."""
        ids = [request.id for request in self._requests[first : first + count]]
        known = self._state.windows.requests.places
        if count == 1 or (len(set(ids)) == count and known.keys().isdisjoint(ids)):
            return list(range(first, first + count))
        turns: dict[str, int] = {}
        for turn, id in enumerate(ids, first):
            if turn == first or self._memory.first_of(id, now) is None:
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
            since_stride=self._learner.since_stride,
        )
        return router.decide(policy, batch)
