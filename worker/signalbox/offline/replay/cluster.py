"""Several shards in one process, which pool their evidence at points that the events alone decide."""

from collections import defaultdict
from collections.abc import Sequence

from signalbox.core.budget.waiting import Waiting
from signalbox.core.learning.pooling import Pooled
from signalbox.core.shard import Output, Shard
from signalbox.placement import key_of, shard_of
from signalbox_schemas.events import FAILURES, Event, Signal
from signalbox_state.shard import ShardState

MIN_INTERVAL, MAX_INTERVAL = 64, 8192
"""The events between exchanges. Live shards pool once a second; here it is every 3% or so of the stream so far."""
MIN_CAPPED_INTERVAL = 8
"""Under a cap they pool more often at first, so that even a small one can move to the shard that needs it."""
PATIENCE = 8
"""The exchanges for which a request waits for other shards to give up some of a cap."""


class Cluster:
    def __init__(self, states: Sequence[ShardState]) -> None:
        self.states = states
        self._pooled = Pooled({state.shard: state.part() for state in states}, len(states))
        self.shards = [Shard(state, self._pooled) for state in states]
        self._postponed: list[tuple[Event, int | None]] = []  # with their offsets
        self._exchanges = 0
        for shard in self.shards if len(states) > 1 else ():
            shard.waiting = Waiting(shard.state, shard.shares, PATIENCE)
            shard.waiting.follow(self._pooled.parts, self._exchanges)

    def feed(self, events: Sequence[Event], offsets: Sequence[int] | None = None, *, is_last: bool = True) -> Output:
        """The output of all shards. `answers` is by shard, not in the requests' order.

        Unless these events are the last, a request that waits for more of a cap may be answered by a later call.
        """
        if len(self.shards) == 1:
            self.shards[0].feed(events, offsets)
            return self.drain()
        output, start = Output(), 0
        least = MIN_CAPPED_INTERVAL if self.states[0].manifest.is_capped else MIN_INTERVAL
        while start < len(events):
            taken, outages = self._taken(), self._outages()
            interval = min(max(1 << (taken // 32).bit_length() >> 1, least), MAX_INTERVAL)
            end = self._next_outage_news(events, start, start + interval - taken % interval)
            self._deal(events, offsets, range(start, end), output)
            if (self._taken() > taken and self._taken() % interval == 0) or outages != self._outages():
                self._exchange()
                self._retry(output)
            start = end
        if is_last and self._postponed:
            self._exchange()
            self._retry(output)
        return self.drain(output)

    def drain(self, output: Output | None = None) -> Output:
        output = output or Output()
        for shard in self.shards:
            _extend(output, shard.drain())
        return output

    def _taken(self) -> int:
        return sum(state.windows.requests.next + state.windows.signals.count for state in self.states)

    def _outages(self) -> list[object]:
        return [dict(state.health.outages.rows) for state in self.states]

    def _next_outage_news(self, events: Sequence[Event], start: int, end: int) -> int:
        """Just past the first signal that may open or close an outage, which all shards must hear of at once."""
        own_name = self.states[0].manifest.by_alias.get
        out = {model for (_, model), outage in self.states[0].health.outages.rows.items() if outage.is_open}
        for place, event in enumerate(events[start:end], start + 1):
            if isinstance(event, Signal) and (event.status in FAILURES or event.notice or own_name(event.model) in out):
                return place
        return min(end, len(events))

    def _deal(
        self, events: Sequence[Event], offsets: Sequence[int | None] | None, places: range, output: Output
    ) -> None:
        hands = defaultdict[int, list[int]](list)
        for place in places:
            hands[shard_of(key_of(events[place]), len(self.shards))].append(place)
        for number, hand in hands.items():
            self.shards[number].feed([events[place] for place in hand], offsets and [offsets[place] for place in hand])
            own = self.shards[number].drain()
            own.rejected = [(hand[place], reason) for place, reason in own.rejected]
            self._postponed += [(events[hand[at]], offsets[hand[at]] if offsets else None) for at in own.postponed]
            _extend(output, own)

    def _retry(self, output: Output) -> None:
        """Feed the postponed requests again, with an exchange between the rounds, until all are decided."""
        while self._postponed:
            (events, offsets), self._postponed, retried = zip(*self._postponed, strict=True), [], Output()
            self._deal(events, offsets, range(len(events)), retried)
            retried.rejected.clear()  # Their places are not among the caller's events. Each has its refusal.
            _extend(output, retried)
            if self._postponed:
                self._exchange()

    def _exchange(self) -> None:
        for shard in self.shards:
            shard.settle(shard.waiting.wanted if shard.waiting else ())
        statements = [state.books.statements for state in self.states]
        self._adopt()
        if statements != [state.books.statements for state in self.states]:  # One has given some of its cap.
            self._adopt()
        self._exchanges += 1
        for shard in self.shards:
            if shard.waiting is not None:
                shard.waiting.follow(self._pooled.parts, self._exchanges)

    def _adopt(self) -> None:
        self._pooled = Pooled({state.shard: state.part() for state in self.states}, len(self.states), self._pooled)
        for shard in self.shards:
            shard.adopt(self._pooled)


def _extend(output: Output, more: Output) -> None:
    output.records += more.records
    output.encoded += more.encoded
    output.answers += more.answers
    output.rejected += more.rejected
