"""All that one shard knows, and the forms in which it is stored.

Each part has one writer in the core, which its own module names. A `Delta` is the difference that one batch made.
Applying one runs no routing logic and reads no tuned number, so a journal gives the same state in any later release.
"""

from dataclasses import dataclass

from msgspec import Struct

from signalbox_schemas.manifest import Manifest
from signalbox_schemas.records import GENESIS, Seal
from signalbox_state.arrays import Floats, Integers, Rows
from signalbox_state.books import Account, AccountKey, Books, Page, Past, Rate, Statement
from signalbox_state.cascades import Cascade
from signalbox_state.health import Health, Outage, OutageKey, Streak
from signalbox_state.learning import Feedback, Learning, Marks, Trends
from signalbox_state.lessons import Examples, Lessons, Subject
from signalbox_state.pools import Pools, StoredPools
from signalbox_state.prior import Geometry, Prior
from signalbox_state.sums import Sums
from signalbox_state.table import Table
from signalbox_state.window import Early, Entries, Heard, SignalIds, Window, Windows


class ChainEnd(Struct):
    """Where the audit log stands. `signalbox.core.chain` is the only writer."""

    seq: int = 0
    head: str = GENESIS
    anchored_at: int = 0
    seal: Seal | None = None  # the latest


class Clock(Struct):
    """Event time. `signalbox.core.clock` is the only writer."""

    now: float = 0.0
    last: float = 0.0  # the last event's own time
    tick: float | None = None


class Progress(Struct):
    """`signalbox.core.workings` is the only writer."""

    state_version: int = 0
    part_version: int = 0  # the state_version at which what this shard tells the others last changed
    counts: dict[str, int] = {}


class Front(Struct, frozen=True):
    """The small values that any event may change. Every stored form carries them whole."""

    chain: ChainEnd
    clock: Clock
    progress: Progress
    marks: Marks
    waiting: list[Feedback]
    streaks: dict[str, Streak]
    rates: dict[str, Rate]
    statements_heard: dict[int, int]


class Checkpoint(Struct, frozen=True):
    """A shard without its prior and what it remembers of each event, which are large."""

    shard: int
    shards: int
    manifest_toml: str
    front: Front
    trends: Trends
    geometry: Geometry
    sums: Sums
    examples: Rows
    pools: StoredPools
    outages: dict[OutageKey, Outage]
    accounts: dict[AccountKey, Account]
    statements: dict[AccountKey, Statement]
    lessons: Lessons = {}


class ShardSnapshot(Struct, frozen=True):
    checkpoint: Checkpoint
    decided: int  # the next request's serial number
    requests: Entries
    signals: Heard
    early: dict[str, Early]
    attempts: dict[str, bytes]
    cascades: dict[str, Cascade] = {}
    pages: dict[int, Page] = {}
    revised: dict[str, Past] = {}


class Delta(Struct, frozen=True):
    """In a mapping, None marks a removal. In place of a whole value, it means that the value has not changed."""

    front: Front
    decided: int
    requests: Entries
    dropped: list[Integers]
    signals: Heard
    early: dict[str, Early | None]
    attempts: dict[str, bytes | None]
    examples: list[Rows | None]  # None marks a fold
    pools: StoredPools
    outages: dict[OutageKey, Outage | None]
    accounts: dict[AccountKey, Account | None]
    statements: dict[AccountKey, Statement] | None
    trends: Trends | None
    geometry: Geometry | None
    cascades: dict[str, Cascade | None] = {}
    lessons: list[dict[Subject, Examples]] = []
    pages: dict[int, Page | None] = {}
    revised: dict[str, Past | None] = {}


class Part(Struct, frozen=True):
    """A shard's own evidence, as the others see it. Sums merge only under the same prior, and so the same encoder."""

    version: int
    prior: str
    models: tuple[str, ...]
    totals: Floats  # (totals, models)
    sums: Sums
    outages: dict[OutageKey, Outage]
    statements: dict[AccountKey, Statement]
    lessons: Lessons = {}


def share(count: int, shards: int) -> int:
    return -(-count // shards)


@dataclass
class ShardState:
    """What its methods return shares objects with the live shard, so pack it before the next event."""

    shard: int
    shards: int
    manifest: Manifest
    chain: ChainEnd
    clock: Clock
    progress: Progress
    learning: Learning
    health: Health
    books: Books
    windows: Windows
    pools: Pools

    @classmethod
    def restored(cls, snapshot: ShardSnapshot, prior: Prior) -> "ShardState":
        saved, front = snapshot.checkpoint, snapshot.checkpoint.front
        return cls(
            shard=saved.shard,
            shards=saved.shards,
            manifest=Manifest.stored(saved.manifest_toml),
            chain=front.chain,
            clock=front.clock,
            progress=front.progress,
            learning=Learning(
                prior=prior,
                marks=front.marks,
                waiting=front.waiting,
                trends=saved.trends,
                geometry=saved.geometry,
                sums=saved.sums,
                examples=[saved.examples],
                lessons=saved.lessons,
            ),
            health=Health(Table(saved.outages), front.streaks),
            books=Books(
                accounts=Table(saved.accounts),
                attempts=Table(snapshot.attempts),
                pages=Table(snapshot.pages),
                revised=Table(snapshot.revised),
                rates=front.rates,
                statements=saved.statements,
                statements_heard=front.statements_heard,
            ),
            windows=Windows(
                Window(snapshot.requests, snapshot.decided),
                SignalIds(snapshot.signals),
                Table(snapshot.early),
                Table(snapshot.cascades),
            ),
            pools=Pools(saved.pools),
        )

    @property
    def prior(self) -> Prior:
        return self.learning.prior

    @property
    def memory(self) -> float:
        """This shard's share of the outcomes over which a model's evidence fades."""
        return self.manifest.learning.memory / self.shards

    def front(self) -> Front:
        return Front(
            chain=self.chain,
            clock=self.clock,
            progress=self.progress,
            marks=self.learning.marks,
            waiting=self.learning.waiting,
            streaks=self.health.streaks,
            rates=self.books.rates,
            statements_heard=self.books.statements_heard,
        )

    def checkpoint(self) -> Checkpoint:
        return Checkpoint(
            shard=self.shard,
            shards=self.shards,
            manifest_toml=self.manifest.text,
            front=self.front(),
            trends=self.learning.trends,
            geometry=self.learning.geometry,
            sums=self.learning.sums,
            examples=self.learning.unfolded(),
            pools=self.pools.stored(),
            outages=self.health.outages.rows,
            accounts=self.books.accounts.rows,
            statements=self.books.statements,
            lessons=self.learning.lessons,
        )

    def snapshot(self) -> ShardSnapshot:
        return ShardSnapshot(
            checkpoint=self.checkpoint(),
            decided=self.windows.requests.next,
            requests=self.windows.requests.since(),
            signals=self.windows.signals.since(),
            early=self.windows.early.rows,
            attempts=self.books.attempts.rows,
            cascades=self.windows.cascades.rows,
            pages=self.books.pages.rows,
            revised=self.books.revised.rows,
        )

    def part(self) -> Part:
        """Unlike the others, it may be kept."""
        return Part(
            version=self.progress.part_version,
            prior=self.prior.digest,
            models=self.learning.trends.roster,
            totals=self.learning.trends.own,
            sums=self.learning.sums,
            outages=dict(self.health.outages.rows),
            statements=self.books.statements,
            lessons=self.learning.lessons,
        )
