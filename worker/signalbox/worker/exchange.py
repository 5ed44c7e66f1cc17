"""The worker's one conversation with Redis: its shards' checkpoints go out, and the other shards' evidence comes in.

No decision waits for it. While Redis is away each worker's shards still learn from each other.
"""

import asyncio
from collections.abc import Callable, Collection
from contextlib import suppress

import structlog
from redis import RedisError, ResponseError

from signalbox.core.learning.pooling import Pooled
from signalbox_schemas.errors import InvalidInput
from signalbox_schemas.records import PoolTotal
from signalbox_state.redis_store import Bulletin, Posting, RedisStore
from signalbox_state.shard import Part

POLL_S, SOON_S = 0.25, 0.03
"""How often Redis is read: as a rule, and while a shard's requests wait for more of a cap."""

log = structlog.get_logger()


class Exchange:
    def __init__(self, store: RedisStore, shards: int) -> None:
        self.store = store
        self.pooled = Pooled({}, shards)
        self.pools: dict[int, list[PoolTotal]] = {}
        self.is_connected = False
        self._shards = shards
        self._parts: dict[int, Part] = {}
        self._postings: dict[int, Posting] = {}  # the latest of each shard that this worker owns
        self._read: dict[int, int] = {}
        self._urgent = asyncio.Event()
        self._soon: asyncio.TimerHandle | None = None

    def offer(self, shard: int, part: Part) -> None:
        if part.version > (self._parts[shard].version if shard in self._parts else 0):
            self._parts[shard] = part

    def post(self, posting: Posting, *, urgent: bool) -> None:
        self._postings[posting.shard], self.pools[posting.shard] = posting, posting.bulletin.pools
        if urgent:
            self._urgent.set()

    def read_soon(self) -> None:
        loop = asyncio.get_running_loop()
        if self._soon is None or self._soon.when() <= loop.time():
            self._soon = loop.call_later(SOON_S, self._urgent.set)

    def keep_only(self, shards: Collection[int]) -> None:
        """Leave the other shards' checkpoints to their next owners."""
        self._postings = {shard: posting for shard, posting in self._postings.items() if shard in shards}

    async def run(self, on_turn: Callable[[], None]) -> None:
        while True:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._urgent.wait(), POLL_S)
            self._urgent.clear()
            await self.turn()
            on_turn()

    async def turn(self) -> None:
        try:
            bulletins = await asyncio.to_thread(self._talk, dict(self._postings))
        except (RedisError, OSError) as error:
            log.warning("Redis is not available", error=str(error))
            self.store.disconnect()  # After a failover, the open connection would stay on the read-only node.
            self.is_connected, bulletins = False, {}
        else:
            self.is_connected = True
        for shard, bulletin in bulletins.items():
            self.offer(shard, bulletin.part)
            self.pools[shard] = bulletin.pools
        self.gather()

    def gather(self) -> None:
        if any(part.version != self.pooled.versions[shard] for shard, part in self._parts.items()):
            self.pooled = Pooled(self._parts, self._shards, self.pooled)

    def _talk(self, postings: dict[int, Posting]) -> dict[int, Bulletin]:
        """Whatever Redis lacks is written again, so one that was emptied or rolled back, or evicts, mends itself."""
        self.store.check_writable()  # An idle worker writes nothing else, and would never notice a failover.
        try:
            numbers = self.store.numbers()
        except ResponseError:
            numbers = {}
        for shard, posting in postings.items():
            if numbers.get(shard, -1) < posting.number or not self.store.has_keys_of(shard):
                self.store.save(posting)
        bulletins = {}
        for shard, number in numbers.items():
            if shard < self._shards and shard not in postings and number != self._read.get(shard):
                try:
                    bulletins[shard] = self.store.bulletin(shard)
                except InvalidInput as error:
                    log.warning("a shard's evidence cannot be read", shard=shard, reason=str(error))
        self._read |= {shard: numbers[shard] for shard in bulletins}
        return bulletins
