"""Pools, recomputed from a log."""

from collections import defaultdict
from collections.abc import Iterable

from msgspec import Struct

from signalbox.core.learning.lenses import band
from signalbox_schemas.records import Anchor, AuditRecord, Band, Contrast
from signalbox_state.pools import BUCKET_S, OLDER, ONE, Pools


class PoolRow(Struct, omit_defaults=True):
    lens: str
    lens_digest: str
    model: str
    count: int
    weight: float
    sum_wu: str
    sum_w: str
    rsi: float
    band: Band
    hour_ts: int | None = None


class PoolReader:
    """A shard's first anchor stands for all before it, so a log that retention has cut gives the same totals.

    So does an anchor at which the log went on from another state, so that the totals are always the router's own.
    """

    def __init__(self) -> None:
        self._by_shard = defaultdict[int, Pools](Pools)
        self._anchored: set[int] = set()

    def take(self, record: AuditRecord) -> None:
        if isinstance(record, Contrast):
            self._by_shard[record.shard].count(record)
        elif isinstance(record, Anchor) and (record.shard not in self._anchored or record.restored_at is not None):
            self._anchored.add(record.shard)
            if self._by_shard[record.shard].totals() != record.pools:  # If they agree, keep the hours that are known.
                self._by_shard[record.shard] = Pools.from_totals(record.pools)

    def pools(self) -> Pools:
        return Pools(row for pools in self._by_shard.values() for row in pools.stored())


def pools_in(records: Iterable[AuditRecord]) -> Pools:
    reader = PoolReader()
    for record in records:
        reader.take(record)
    return reader.pools()


def rows_of(pools: Pools, *, by_hour: bool = False) -> list[PoolRow]:
    return [
        PoolRow(
            *key[:3], pool.count, pool.sum_w / ONE, str(pool.sum_wu), str(pool.sum_w), pool.rsi, band(pool.rsi),
            None if key.bucket == OLDER else key.bucket * BUCKET_S,
        )
        for key, pool in sorted((pools if by_hour else pools.over_all_time()).by_key.items())
    ]  # fmt: skip
