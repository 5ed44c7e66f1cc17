"""When one shard takes in the others' evidence, and when it shows them its own."""

import time

from signalbox.core.budget.shares import Want
from signalbox.core.budget.waiting import Waiting
from signalbox.core.shard import Shard
from signalbox.worker.exchange import Exchange
from signalbox_state.redis_store import Posting
from signalbox_state.scribe import Scribe

SETTLE_S = 1.0
"""How often a shard learns from what is waiting, and saves its checkpoint."""
GIFT_WAIT_S = 3.0
"""How long a request waits for more of a cap. A late decision is better than a refusal of a tenant that has money."""


class Sharing:
    def __init__(self, shard: Shard, exchange: Exchange) -> None:
        self._shard, self._state, self._exchange = shard, shard.state, exchange
        self._adopted: object = None
        self._shown, self._snapshot_offset = shard.state.part(), -1
        self._settle_at = 0.0
        self._settled_seq = self._saved_seq = -1  # where the chain stood when it last settled, and was last saved
        self._is_eager = False
        self._waiting = Waiting(shard.state, shard.shares, GIFT_WAIT_S)
        self._wanted: list[Want] = []  # as last told
        if shard.state.shards > 1:
            shard.waiting = self._waiting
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
        return pooled is not self._adopted and self._shard.shares.is_called_on(pooled.parts)

    def hurry(self) -> None:
        """Settle and save in the next turn."""
        self._settle_at = 0.0

    def adopt(self) -> None:
        if self._state.shards > 1 and self._exchange.pooled is not self._adopted:
            self._adopted = self._exchange.pooled
            self._shard.adopt(self._exchange.pooled)
        self._waiting.follow(self._exchange.pooled.parts, time.monotonic())

    def settle_if_due(self) -> None:
        # Early on, a fast stream would otherwise make thousands of blind choices before the next exchange.
        self._is_eager = self._shard.has_much_to_share
        if wanted := self._waiting.wanted:
            self._exchange.read_soon()
        if self._is_eager or wanted != self._wanted or time.monotonic() >= self._settle_at:
            self._shard.settle(wanted)
            self._wanted = wanted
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
