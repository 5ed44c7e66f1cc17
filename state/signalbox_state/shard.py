"""All that one shard knows, and the lessons by which it changes.

A lesson is the difference that one batch made. Applying it runs no routing logic, so a journal of lessons gives the
same state on any machine and in any later release.
"""

from dataclasses import dataclass

import numpy as np
from msgspec import Struct, field
from msgspec.structs import replace

from signalbox_schemas.events import Signal
from signalbox_schemas.manifest import Manifest
from signalbox_schemas.records import GENESIS, Seal
from signalbox_state.arrays import Floats, Integers, Rows
from signalbox_state.news import News, Outage
from signalbox_state.pools import Pools, StoredPools
from signalbox_state.prior import Geometry, Prior
from signalbox_state.sums import EXAMPLE, Sums, folded
from signalbox_state.window import Entries, Window


class Waiting(Struct, frozen=True, array_like=True, gc=False):
    """A signal that was counted, and is learned from when the stride ends."""

    signal: Signal
    request: int  # its serial number; -1 when there is none to match
    u: float  # its lens evidence; NaN for none
    failed: float  # 1 or 0; NaN when it says nothing new about the model's failure rate


class Progress(Struct):
    """The small values that any event may change."""

    seq: int = 0
    head: str = GENESIS
    anchored_at: int = 0
    seal: Seal | None = None  # the latest
    clock: float = 0.0  # the latest time seen
    tick: float | None = None
    state_version: int = 0
    part_version: int = 0  # the state_version at which this shard's own evidence last changed
    # Serial numbers of the first request since: the last stride, the last step, this encoder, these
    # prices, this period.
    stride_from: int = 0
    step_from: int = 0
    features_from: int = 0
    prices_from: int = 0
    cap_from: int = 0
    step_at: int = 128  # the serial number at which the geometry next moves
    waiting: list[Waiting] = []
    waiting_since: float = 0.0
    outages: dict[str, Outage] = {}
    streaks: dict[str, tuple[int, float]] = {}  # failures in a row, and the time of the last
    cap_period: int = 0
    cap_used_usd: float = 0.0
    counts: dict[str, int] = {}


class Pace(Struct, frozen=True):
    """The budget controller."""

    spend_usd: float = 0.0
    debt: float = 0.0  # overspend, in requests' worth
    integral: float = 0.0
    horizon: float = 0.0


class Trends(Struct, frozen=True):
    """What is learned quickly, from all shards' news. It changes at each stride."""

    roster: tuple[str, ...]  # every model that was ever declared; only appended to
    own: Floats  # (totals, roster)
    others: Floats  # (totals, roster): as last adopted
    recent: Floats  # (totals, roster): of all shards, fading
    levels: Floats  # (levels, roster): the chance that a model's quality is at each level
    joined_after: Floats  # (roster,): the qualities that had been heard when each model was added
    unanswered: Floats  # (3,): requests since the last quality, lens evidence and signal of any kind
    versions: tuple[int, ...] = ()
    pace: Pace = Pace()
    # Outcomes since the last step of the metric: the request, the model that answered, and how far above expectation.
    judged: Integers = field(default_factory=lambda: np.zeros((2, 0), np.int64))
    verdicts: Floats = field(default_factory=lambda: np.zeros(0))


class Checkpoint(Struct, frozen=True):
    """A shard without its windows and its prior, which are large."""

    shard: int
    shards: int
    manifest_toml: str
    progress: Progress
    trends: Trends
    geometry: Geometry
    sums: Sums
    examples: Rows
    pools: StoredPools


class ShardSnapshot(Struct, frozen=True):
    checkpoint: Checkpoint
    requests: Entries
    signals: Entries


class Part(Struct, frozen=True):
    """A shard's own evidence, as the others see it. Sums merge only under the same prior, and so the same encoder."""

    version: int
    prior: str
    news: News
    sums: Sums


class Lesson(Struct, frozen=True):
    progress: Progress
    requests: Entries
    signals: Entries
    settled: list[tuple[int, int]]  # a request's serial number, and the model whose cost came
    examples: list[Rows | None]  # None marks a fold
    pools: StoredPools
    trends: Trends | None  # None where unchanged
    geometry: Geometry | None


def share(count: int, shards: int) -> int:
    return -(-count // shards)


@dataclass
class ShardState:
    shard: int
    shards: int
    manifest: Manifest
    prior: Prior
    progress: Progress
    trends: Trends
    geometry: Geometry
    sums: Sums  # this shard's own
    examples: list[Rows]  # not yet folded into the sums
    pools: Pools
    requests: Window
    signals: Window

    @classmethod
    def restored(cls, snapshot: ShardSnapshot, prior: Prior) -> "ShardState":
        saved = snapshot.checkpoint
        manifest = Manifest.parse(saved.manifest_toml)
        requests = Window.holding(snapshot.requests, share(manifest.windows.requests, saved.shards))
        signals = Window.holding(snapshot.signals, share(manifest.windows.signals, saved.shards))
        return cls(
            saved.shard, saved.shards, manifest, prior, saved.progress, saved.trends, saved.geometry,
            saved.sums, [saved.examples], Pools(saved.pools), requests, signals,
        )  # fmt: skip

    def checkpoint(self) -> Checkpoint:
        """It shares `progress` with the live shard, so pack it before the next event."""
        return Checkpoint(
            self.shard, self.shards, self.manifest.text, self.progress, self.trends, self.geometry,
            self.sums, self.unfolded(), self.pools.stored(),
        )  # fmt: skip

    def snapshot(self) -> ShardSnapshot:
        return ShardSnapshot(self.checkpoint(), self.requests.since(), self.signals.since())

    def part(self) -> Part:
        news = News(self.trends.roster, self.trends.own, dict(self.progress.outages))
        return Part(self.progress.part_version, self.prior.digest, news, self.sums)

    def unfolded(self) -> Rows:
        return np.concatenate(self.examples) if self.examples else np.zeros(0, EXAMPLE)

    def fold(self) -> None:
        self.sums = folded(self.sums, self.unfolded(), self.trends.roster, self.manifest.learning.memory / self.shards)
        self.examples = []

    def refill_windows(self, lesson: Lesson) -> None:
        self.requests.extend(lesson.requests)
        self.signals.extend(lesson.signals)
        self.settle(lesson.settled)

    def settle(self, settled: list[tuple[int, int]]) -> None:
        oldest = self.requests.next - len(self.requests.rows)
        if pairs := [pair for pair in settled if pair[0] >= oldest]:
            serials, models = zip(*pairs, strict=True)
            self.requests.rows["settled_by"][self.requests.slots(serials)] = models

    def resume(self, saved: Checkpoint) -> None:
        """Jump ahead to a later checkpoint, under the same manifest and prior."""
        self.progress, self.trends, self.geometry = saved.progress, saved.trends, saved.geometry
        self.sums, self.examples, self.pools = saved.sums, [saved.examples], Pools(saved.pools)

    def forget_requests(self) -> None:
        """Go on with an empty window of requests, and drop what pointed into the old one."""
        marks = dict.fromkeys(("stride_from", "step_from", "features_from", "prices_from", "cap_from"), 0)
        self.progress = replace(self.progress, waiting=[], step_at=1, **marks)
        self.trends = replace(self.trends, judged=self.trends.judged[:, :0], verdicts=self.trends.verdicts[:0])

    def relearn(self, lesson: Lesson) -> None:
        """Take in all of a lesson but its windows."""
        self.progress = lesson.progress
        self.trends = lesson.trends or self.trends
        self.geometry = lesson.geometry or self.geometry
        self.pools.merge(lesson.pools)
        for examples in lesson.examples:
            if examples is None:
                self.fold()
            else:
                self.examples.append(examples)
