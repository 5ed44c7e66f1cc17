"""What version 1 stored. Nothing here may change. Where today's struct still has the same form, that one is used."""

from typing import Any

from msgspec import Raw, Struct

from signalbox_schemas.records import PoolTotal
from signalbox_state.arrays import Floats, Integers, Rows
from signalbox_state.journal import Position
from signalbox_state.learning import Pace
from signalbox_state.packing import body_of, decoded
from signalbox_state.pools import StoredPools
from signalbox_state.prior import Geometry
from signalbox_state.sums import Sums

GRACE = 2048
"""A window held this many entries beyond its size, to which waiting signals and verdicts could still point."""
TOTALS = (
    "REQUESTS", "RESERVED_USD", "SETTLED_USD", "SPENT_USD", "SURPRISE_USD2", "SIGNALS", "QUALITIES", "LEVEL_FIT",
    "LEVEL_MASS", "TOKENS_WEIGHT", "LATENCY_WEIGHT", "TOKENS_RATIO", "LATENCY_RATIO", "INPUT_ESTIMATED",
    "INPUT_COUNTED", "ATTEMPTS", "FAILURES", "LENS_SIGNALS", "LENS_WEIGHT", "LENS_U", "LENS_U2",
)  # fmt: skip
"""The rows of a (totals, models) array."""


def read(data: bytes, kind: Any) -> Any:
    return decoded(body_of(data), kind)


class Signal(Struct):
    model: str
    status: str | None
    quality: float | None
    cost_usd: float | None
    latency_s: float | None
    input_tokens: float | None
    output_tokens: float | None
    weight: float


class Waiting(Struct, array_like=True):
    """A signal that was logged, and would be charged and learned from when the stride ended."""

    signal: Signal
    request: int  # its serial number; -1 when there was none to match
    u: float  # These two are NaN for none.
    failed: float


class Outage(Struct):
    until: float
    cleared: float
    cooldown_s: float


class Progress(Struct):
    seq: int
    head: str
    anchored_at: int
    clock: float
    tick: float | None
    state_version: int
    part_version: int
    stride_from: int
    step_from: int
    features_from: int
    prices_from: int
    cap_from: int  # the serial number of the first request in the cap's period
    step_at: int
    waiting: list[Waiting]
    waiting_since: float
    outages: dict[str, Outage]
    streaks: dict[str, tuple[int, float]]  # failures in a row, and the time of the last
    cap_period: int
    cap_used_usd: float
    counts: dict[str, int]


class Trends(Struct):
    roster: tuple[str, ...]
    own: Floats
    others: Floats
    recent: Floats
    levels: Floats
    joined_after: Floats
    unanswered: Floats
    versions: tuple[int, ...]
    pace: Pace
    judged: Integers  # (2, verdicts): the request's serial number, and the model
    verdicts: Floats


class Checkpoint(Struct):
    shard: int
    shards: int
    manifest_toml: str
    progress: Progress
    trends: Trends
    geometry: Geometry
    sums: Sums
    examples: Rows
    pools: StoredPools


class Entries(Struct):
    """A run of a window, numbered from `first`. A request's `settled_by` is the model whose cost had come, or -1."""

    first: int
    ids: list[str]
    times: Floats
    rows: Rows

    @property
    def next(self) -> int:
        return self.first + len(self.ids)


class ShardSnapshot(Struct):
    checkpoint: Checkpoint
    requests: Entries
    signals: Entries


class Snapshot(Struct):
    prior: Raw  # Its digest was that of its bytes.
    shards: list[ShardSnapshot]


class Lesson(Struct):
    """The difference that one batch made."""

    progress: Progress
    requests: Entries
    signals: Entries
    settled: list[tuple[int, int]]  # a request's serial number, and the model whose cost came
    examples: list[Rows | None]  # None marks a fold
    pools: StoredPools
    trends: Trends | None  # These two are None where unchanged.
    geometry: Geometry | None


class Entry(Struct):
    position: Position
    snapshot: Snapshot | None
    lesson: Lesson | None


class Saved(Struct):
    position: Position
    snapshot_offset: int
    checkpoint: Checkpoint


class News(Struct):
    models: tuple[str, ...]
    tally: Floats
    outages: dict[str, Outage]


class Part(Struct):
    version: int
    prior: str
    news: News
    sums: Sums


class Bulletin(Struct):
    part: Part
    pools: list[PoolTotal]


class Published(Struct):
    manifest_toml: str
    prior: Raw
