"""The room under each cap, kept in Redis while no worker answers, so that all replicas together spend it only once.

A replica brings its own idea of the room to each decision. Redis keeps the lower of that and what it holds, less the
cost of the call. Only a replica that has heard from the workers since the last such decision may raise it again.
"""

import json
import math
from collections.abc import Sequence

from redis import Redis

from signalbox.gateway.deciding.rooms import Room
from signalbox.gateway.redis_calls import RedisCalls

SETTLED_S = 120.0
"""What the workers say this long after a standby's decision is taken to include its bill. A shorter time could count
a slow call twice as room, and a longer one holds replicas to a room that is out of date."""

_TAKE = f"""
local rooms, costs, now = cjson.decode(ARGV[1]), cjson.decode(ARGV[2]), tonumber(ARGV[3])
local left, least, taken = {{}}, math.huge, 0
for place, key in ipairs(KEYS) do
    local held, used_at = unpack(redis.call('HMGET', key, 'usd', 'used_at'))
    left[place] = rooms[place].usd
    if held and rooms[place].heard_at < tonumber(used_at) + {SETTLED_S} then
        left[place] = math.min(left[place], tonumber(held))
    end
    least = math.min(least, left[place])
end
for _, cost in ipairs(costs) do
    if cost <= least then
        taken = cost
        break
    end
end
for place, key in ipairs(KEYS) do
    redis.call('HSET', key, 'usd', left[place] - taken, 'used_at', now)
    redis.call('EXPIREAT', key, ARGV[4])
    left[place] = string.format('%.17g', left[place])
end
return left
"""
_CORRECT = """
for _, key in ipairs(KEYS) do
    local held = redis.call('HGET', key, 'usd')
    if held then
        redis.call('HSET', key, 'usd', held - ARGV[1])
    end
end
"""


class SharedRooms:
    def __init__(self, redis: Redis, namespace: str) -> None:
        self._calls = RedisCalls(redis, warning="Redis is down, so this replica knows only its own spending")
        self._prefix = f"{namespace}:rooms:"
        self._take, self._correct = redis.register_script(_TAKE), redis.register_script(_CORRECT)

    async def take(self, rooms: Sequence[Room], costs_usd: Sequence[float], now: float) -> list[float]:
        """Take the first cost that fits in all the rooms, if any does, and return what each held before.

        It raises `Unavailable` if Redis does not answer.
        """
        own = [{"usd": room.usd, "heard_at": room.heard_at} for room in rooms]
        arguments = json.dumps(own), json.dumps(costs_usd), now, math.ceil(rooms[0].period_end)
        return list(map(float, await self._calls.ask(self._take, self._keys(rooms), arguments)))

    def correct(self, rooms: Sequence[Room], more_usd: float) -> None:
        """A call has cost this much more than was taken for it."""
        self._calls.tell(self._correct, self._keys(rooms), [more_usd])

    def close(self) -> None:
        self._calls.close()

    def _keys(self, rooms: Sequence[Room]) -> list[str]:
        """A cap that has been raised gets a key of its own, or the room under the old one would still bind."""
        return [f"{self._prefix}{room.period_end:.0f}:{room.cap_usd}:{room.owner or ''}" for room in rooms]
