"""When one shard takes in the others' evidence, and when it shows them its own."""

import time

from signalbox.core.shard import Shard
from signalbox.worker.exchange import Exchange
from signalbox.worker.inbox import MAX_BATCH
from signalbox_state.health import EVERYONE
from signalbox_state.redis_store import Posting
from signalbox_state.scribe import Scribe

SETTLE_S = 1.0
"""How often a shard learns from what is waiting, and saves its checkpoint."""
GIFT_WAIT_S = 0.75
"""How long requests wait for other shards to give up some of their cap. It is within a client's default timeout."""
HEADROOM, RECENT = 4.0, 64
"""A request must fit by its upper bound, so it is taken to need this many times the mean cost of these last ones."""


class Sharing:
    def __init__(self, shard: Shard, exchange: Exchange) -> None:
        self._shard, self._state, self._exchange = shard, shard.state, exchange
        self._adopted: object = None
        self._shown, self._snapshot_offset = shard.state.part(), -1
        self._settle_at = 0.0
        self._settled_seq = self._saved_seq = -1  # where the chain stood when it last settled, and was last saved
        self._is_eager = False
        self._short_since: float | None = None
        exchange.offer(self._state.shard, self._shown)
        exchange.gather()

    @property
    def is_saved(self) -> bool:
        return self._saved_seq == self._state.chain.seq

    @property
    def is_due(self) -> bool:
        """Whether it has something to do even with no input."""
        if not self.is_saved and time.monotonic() >= self._settle_at:
            return True
        pooled = self._exchange.pooled
        return pooled is not self._adopted and self._shard.ledger.caps.is_called_on(pooled.parts)

    def hurry(self) -> None:
        """Settle and save in the next turn."""
        self._settle_at = 0.0

    def adopt(self) -> None:
        if self._state.shards > 1 and self._exchange.pooled is not self._adopted:
            self._adopted = self._exchange.pooled
            self._shard.adopt(self._exchange.pooled)

    def affordable(self) -> int:
        """How many requests to take now. A burst must not be refused while other shards hold most of the cap."""
        state = self._state
        if state.shards == 1 or (room := self._shard.ledger.caps.room(EVERYONE, time.time())) is None:
            return MAX_BATCH
        if not len(reserved := state.windows.requests.rows["reserved_usd"][-RECENT:]):
            return 1
        each = HEADROOM * float(reserved.mean())
        if room >= each:
            self._short_since = None
            return int(min(room / each, MAX_BATCH)) if each > 0 else MAX_BATCH
        self._short_since = self._short_since or time.monotonic()
        is_hopeful = self._shard.ledger.caps.others_hold(self._exchange.pooled.parts, HEADROOM * each, time.time())
        if not is_hopeful or time.monotonic() - self._short_since >= GIFT_WAIT_S:
            return MAX_BATCH
        self._exchange.read_soon()
        return 0

    def settle_if_due(self) -> None:
        # Early on, a fast stream would otherwise make thousands of blind choices before the next exchange.
        self._is_eager = self._shard.has_much_to_share
        if self._is_eager or time.monotonic() >= self._settle_at:
            self._shard.settle()
            self._settle_at, self._settled_seq = time.monotonic() + SETTLE_S, self._state.chain.seq

    def show(self, scribe: Scribe) -> None:
        """Call it only after the commit, so that nothing uncommitted is ever adopted."""
        before, part = self._shown, self._state.part()
        self._shown, has_settled = part, self._settled_seq > self._saved_seq
        self._exchange.offer(self._state.shard, part)
        is_urgent = self._is_eager or part.outages != before.outages or part.statements is not before.statements
        if is_urgent:
            self._exchange.gather()
        if is_urgent or has_settled or scribe.snapshot_offset != self._snapshot_offset:
            self._exchange.post(Posting.of(self._state, scribe.position, scribe.snapshot_offset), urgent=is_urgent)
            self._snapshot_offset = scribe.snapshot_offset
        if has_settled:
            self._saved_seq = self._state.chain.seq
