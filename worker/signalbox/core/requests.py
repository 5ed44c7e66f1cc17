"""A request's turn: its certificate is taken from a draft and chained, and only then is the state told."""

from collections.abc import Sequence

from signalbox.core import clock
from signalbox.core.budget.waiting import Waiting
from signalbox.core.decision import uncertified
from signalbox.core.drafts import Drafts
from signalbox.core.learning import feedback
from signalbox.core.workings import Workings
from signalbox_schemas.errors import InvalidInput
from signalbox_schemas.events import Event, Request
from signalbox_schemas.records import Match


class Requests:
    def __init__(self, shard: Workings) -> None:
        self._shard, self._state, self._memory = shard, shard.state, shard.memory
        self._drafts, self._archive = Drafts(shard.state, shard.learner), shard.ledger.archive
        self._turn = 0

    def expect(self, events: Sequence[Event], offsets: Sequence[int | None]) -> None:
        """Be told of the events that are about to be taken, so as to decide their requests in batches."""
        self._drafts.begin(events, offsets)
        self._turn = 0

    def take(self, run: list[Request], place: int, waiting: Waiting | None) -> None:
        """Requests with no signal between them. `place` is that of the first among the events."""
        first = 0
        while first < len(run):
            taken = self._take_some(run, first, place + first, waiting)
            first, self._turn = first + taken, self._turn + taken

    def _take_some(self, run: list[Request], first: int, place: int, waiting: Waiting | None) -> int:
        """Take the request at `first`, and as many after it as nothing can come between. Returns how many it took."""
        shard, request, ts = self._shard, run[first], run[first].ts or 0.0
        now = max(ts, self._state.clock.now)
        if (earlier := self._memory.first_of(request.id, now)) is not None:
            self._answer_repeat(request, place, earlier)
            return 1
        if shard.learner.is_due(now):
            shard.end_stride()
        try:
            certificates, demand = self._drafts.take(self._turn, len(run) - first, shard.policy, now)
            if demand is not None and waiting is not None and waiting.holds(certificates[0], now):
                shard.output.postponed.append(place)
                return 1
            requests = self._undisturbed(run[first : first + len(certificates)])
            count = shard.chain.extend(certificates[: len(requests)])
        except Exception as error:
            self._refuse(request, place, error)
            return 1

        requests, certificates = requests[:count], certificates[:count]
        times = clock.advance(self._state.clock, [each.ts or 0.0 for each in requests])
        self._memory.add_requests(certificates, times)
        shard.ledger.reserve(certificates, times)
        if demand is not None:
            shard.ledger.note_demand(certificates[0], demand, now)
        if self._is_awaited(request.id):
            self._match(request.id, now)
        else:  # An id that has expired and come again is a new request, with no attempts.
            shard.ledger.forget([each.id for each in requests])
        if self._state.manifest.cascade is not None:
            shard.cascades.open(certificates)
        shard.output.answers += certificates
        shard.count("requests", count)
        shard.count("refusals", [certificate.model for certificate in certificates].count(None))
        return count

    def _undisturbed(self, requests: list[Request]) -> list[Request]:
        """The first, and the next ones up to any that signals wait for, or that comes late enough to end the stride."""
        state = self._state
        if len(requests) == 1 or not (state.learning.waiting or state.windows.early.rows or self._archive.stray_pages):
            return requests
        if self._is_awaited(requests[0].id):
            return requests[:1]
        due_at = self._shard.learner.strides.due_at
        for count, request in enumerate(requests):
            if count and ((request.ts or 0.0) >= due_at or self._is_awaited(request.id)):
                return requests[:count]
        return requests

    def _is_awaited(self, request_id: str) -> bool:
        """Whether signals have come before it. Their bills are kept for longer than what they would teach."""
        return self._memory.is_awaited(request_id) or self._archive.has_stray(request_id)

    def _answer_repeat(self, request: Request, place: int, first: int) -> None:
        if self._state.windows.requests.tenants[first] != request.tenant:
            return self._refuse(request, place, InvalidInput("its id has been used for another tenant"))
        self._shard.count("repeated_requests")
        return self._shard.output.answers.append(uncertified.repeated(self._state, first))

    def _match(self, request_id: str, now: float) -> None:
        """Signals came before this request. Now they can be charged to it, and teach."""
        shard, early, request = self._shard, self._memory.release(request_id), self._memory.decided(request_id)
        assert request is not None
        charges = shard.ledger.transfer(request_id, request)
        shard.chain.append(Match(request_id=request_id, signal_ids=early.signal_ids, charges=charges, ts=now))
        shard.learner.hear(feedback.once_matched(early.feedback, request.place, charges), now)
        shard.count("unmatched", -len(early.signal_ids))
        shard.count("matched", len(early.signal_ids))

    def _refuse(self, request: Request, place: int, error: Exception) -> None:
        good = Request(id="trial", prompt="Hello", ts=self._state.clock.now)
        reason = self._shard.set_aside(place, error, lambda: self._drafts.try_out(good, self._shard.policy))
        self._shard.output.answers.append(uncertified.refused(request.id, f"invalid: {reason}"))
