"""Checkpoints in Redis, which is also where shards find each other's evidence.

NS:shard:N    a hash: `number`, `checkpoint`, `bulletin`, and `sums` with its `tag`, written only when they change
NS:versions   a hash from shard to its entry number, so that one read shows what is new, and from `prior` to its digest
NS:prior      the fitted prior
"""

from collections.abc import Sequence
from typing import Any

from msgspec import Struct
from msgspec.structs import replace
from redis import Redis, ResponseError
from xxhash import xxh3_64_hexdigest

from signalbox_schemas.errors import InvalidInput
from signalbox_schemas.records import PoolTotal
from signalbox_state.journal import Position, Saved
from signalbox_state.packing import pack, unpack
from signalbox_state.prior import Prior
from signalbox_state.shard import Part, ShardState
from signalbox_state.sums import Sums, no_sums

# Safe to run twice, as redis-py retries. A zombie's checkpoint is older, and is refused.
_SAVE = """
for _, key in ipairs(KEYS) do
  if redis.call('TYPE', key).ok ~= 'hash' then redis.call('DEL', key) end
end
local shard, number, checkpoint, bulletin, tag, sums = unpack(ARGV)
if (tonumber(redis.call('HGET', KEYS[1], 'number')) or -1) > tonumber(number) then return 'older' end
if sums then
  redis.call('HSET', KEYS[1], 'tag', tag, 'sums', sums)
elseif redis.call('HGET', KEYS[1], 'tag') ~= tag then
  return 'send the sums'
end
redis.call('HSET', KEYS[1], 'number', number, 'checkpoint', checkpoint, 'bulletin', bulletin)
redis.call('HSET', KEYS[2], shard, number)
return 'saved'
"""


class Bulletin(Struct, frozen=True):
    """What other shards read. In Redis its part has no sums."""

    part: Part
    pools: list[PoolTotal]


class Posting(Struct, frozen=True):
    """A shard at one moment, frozen so that another thread can write it."""

    shard: int
    number: int
    checkpoint: bytes
    bulletin: Bulletin
    prior: Prior

    @classmethod
    def of(cls, state: ShardState, position: Position, snapshot_offset: int) -> "Posting":
        saved = Saved(position, snapshot_offset, replace(state.checkpoint(), sums=no_sums()))
        return cls(state.shard, position.number, pack(saved), Bulletin(state.part(), state.pools.totals()), state.prior)


class RedisStore:
    def __init__(self, redis: Redis, namespace: str) -> None:
        self._redis: Any = redis  # Its types allow for text replies, which it is not set to give.
        self._prefix = namespace
        self._versions_key, self._prior_key = f"{namespace}:versions", f"{namespace}:prior"
        self._save = redis.register_script(_SAVE)
        self._sums: dict[int, tuple[str, Sums]] = {}  # By shard: the last that were written or read, and their tag.

    def save(self, posting: Posting) -> None:
        part = posting.bulletin.part
        keys = [self._key(posting.shard), self._versions_key]
        bulletin = replace(posting.bulletin, part=replace(part, sums=no_sums()))
        fields: list[Any] = [posting.shard, posting.number, posting.checkpoint, pack(bulletin)]
        tag, known = self._sums.get(posting.shard, ("", None))
        reply = self._save(keys, [*fields, tag]) if known is part.sums else b"send the sums"
        if reply == b"send the sums":
            sums = pack(part.sums)
            tag = xxh3_64_hexdigest(sums)
            reply = self._save(keys, [*fields, tag, sums])
            self._sums[posting.shard] = tag, part.sums
        if posting.shard == 0 and reply == b"saved":
            self._save_prior(posting.prior, part.prior)

    def has_keys_of(self, shard: int) -> bool:
        """Whether all that the shard writes is there. Redis evicts each key on its own."""
        keys = [self._key(shard), self._prior_key] if shard == 0 else [self._key(shard)]
        return bool(self._redis.exists(*keys) == len(keys))

    def check_writable(self) -> None:
        """Raise if this node is a replica. It refuses even this write, which changes nothing on a primary."""
        self._redis.delete(f"{self._prefix}:never-set")

    def disconnect(self) -> None:
        """The next command connects afresh, and so reaches whichever node the address now leads to."""
        self._redis.connection_pool.disconnect(inuse_connections=False)

    def numbers(self) -> dict[int, int]:
        """The entry number of each shard's checkpoint."""
        listed = self._redis.hgetall(self._versions_key)
        return {int(shard): int(number) for shard, number in listed.items() if shard.isdigit() and number.isdigit()}

    def bulletin(self, shard: int) -> Bulletin:
        data, tag = self._fields(shard, ["bulletin", "tag"])
        if self._sums.get(shard, ("",))[0].encode() != tag:
            data, tag, sums = self._fields(shard, ["bulletin", "tag", "sums"])
            self._sums[shard] = tag.decode(errors="replace"), unpack(sums, Sums)
        bulletin: Bulletin = unpack(data, Bulletin)
        return replace(bulletin, part=replace(bulletin.part, sums=self._sums[shard][1]))

    def saved(self, shard: int) -> Saved | None:
        """None where there is none. A damaged one raises InvalidInput."""
        if not self._redis.exists(self._key(shard)):
            return None
        data, sums = self._fields(shard, ["checkpoint", "sums"])
        saved: Saved = unpack(data, Saved)
        return replace(saved, checkpoint=replace(saved.checkpoint, sums=unpack(sums, Sums)))

    def discard(self, shard: int) -> None:
        self._redis.delete(self._key(shard))

    def prior(self) -> Prior:
        prior: Prior = unpack(self._redis.get(self._prior_key) or b"", Prior)
        return prior

    def _save_prior(self, prior: Prior, digest: str) -> None:
        """It is large, so it is written only if Redis has none or another."""
        if not self._redis.exists(self._prior_key) or self._redis.hget(self._versions_key, "prior") != digest.encode():
            self._redis.set(self._prior_key, pack(prior))
            self._redis.hset(self._versions_key, "prior", digest)

    def _key(self, shard: int) -> str:
        return f"{self._prefix}:shard:{shard}"

    def _fields(self, shard: int, names: Sequence[str]) -> list[bytes]:
        try:
            return [value or b"" for value in self._redis.hmget(self._key(shard), names)]
        except ResponseError as error:
            raise InvalidInput(f"{self._key(shard)} cannot be read: {error}") from None
