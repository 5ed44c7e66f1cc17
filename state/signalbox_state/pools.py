"""Lens evidence, pooled in u-space as fixed-point integers, so that any order or sharding gives the same bits.

    RSI = tanh(sum(w * u) / max(sum(w), 1e-12))

`w` and `u` are each rounded to a multiple of 2^-40. The sums are Python integers, which cannot overflow.
"""

import math
from collections.abc import Iterable
from typing import NamedTuple

from msgspec import Struct

from signalbox_schemas.records import Contrast, PoolTotal

ONE = 2**40
BUCKET_S = 3600
BUCKETS_KEPT = 48
OLDER = -1
"""The bucket into which all but the newest BUCKETS_KEPT hours are folded, so that totals stay exact."""


class PoolKey(NamedTuple):
    lens: str
    lens_digest: str
    model: str
    bucket: int


class Pool(Struct, frozen=True, gc=False):
    count: int = 0
    sum_wu: int = 0
    sum_w: int = 0

    @classmethod
    def of(cls, u: float, weight: float) -> "Pool":
        w = round(weight * ONE)
        return cls(1, w * round(u * ONE), w)

    def __add__(self, other: "Pool") -> "Pool":
        return Pool(self.count + other.count, self.sum_wu + other.sum_wu, self.sum_w + other.sum_w)

    @property
    def rsi(self) -> float:
        """
        >>> round((Pool.of(0.2, 1) + Pool.of(0.4, 1)).rsi, 6), Pool().rsi
        (0.291313, 0.0)
        """
        return math.tanh(self.sum_wu / (max(self.sum_w, 1) * ONE))


StoredPools = list[tuple[PoolKey, int, str, str]]


class Pools:
    """A pool for each lens definition, model and hour of event time."""

    def __init__(self, stored: Iterable[tuple[PoolKey, int, str, str]] = ()) -> None:
        self.by_key: dict[PoolKey, Pool] = {}
        self._newest = 0
        self.merge(stored)

    @classmethod
    def from_totals(cls, totals: Iterable[PoolTotal]) -> "Pools":
        return cls((PoolKey(t.lens, t.lens_digest, t.model, OLDER), t.count, t.sum_wu, t.sum_w) for t in totals)

    def count(self, contrast: Contrast) -> None:
        key = PoolKey(contrast.lens, contrast.lens_digest, contrast.model, int(contrast.ts // BUCKET_S))
        self._add(key, Pool.of(contrast.u, contrast.weight))

    def merge(self, stored: Iterable[tuple[PoolKey, int, str, str]]) -> None:
        for key, count, sum_wu, sum_w in stored:
            self._add(key, Pool(count, int(sum_wu), int(sum_w)))

    def stored(self) -> StoredPools:
        return [(key, pool.count, str(pool.sum_wu), str(pool.sum_w)) for key, pool in sorted(self.by_key.items())]

    def over_all_time(self) -> "Pools":
        return Pools((key._replace(bucket=OLDER), *sums) for key, *sums in self.stored())  # type: ignore[misc]

    def totals(self) -> list[PoolTotal]:
        return [PoolTotal(*key[:3], count, wu, w) for key, count, wu, w in self.over_all_time().stored()]

    def _add(self, key: PoolKey, pool: Pool) -> None:
        if key.bucket > self._newest:
            self._newest = key.bucket
            for old in [old for old in self.by_key if OLDER < old.bucket <= self._newest - BUCKETS_KEPT]:
                self._add(old, self.by_key.pop(old))
        elif key.bucket <= self._newest - BUCKETS_KEPT:
            key = key._replace(bucket=OLDER)
        self.by_key[key] = self.by_key[key] + pool if key in self.by_key else pool
