"""Taking the difference that a batch made to a shard, and applying it to another copy."""

from msgspec.structs import replace

from signalbox_state.arrays import Rows
from signalbox_state.learning import Marks
from signalbox_state.lessons import Examples, Subject, taught
from signalbox_state.pools import Pools
from signalbox_state.prior import Prior
from signalbox_state.shard import Checkpoint, Delta, Front, ShardSnapshot, ShardState
from signalbox_state.table import Table
from signalbox_state.window import Entries, SignalIds


class Recorder:
    """Follows a state from now on. Whoever adds examples or counts a contrast also notes it here."""

    def __init__(self, state: ShardState) -> None:
        self._state = state
        self.restart()

    def restart(self) -> None:
        state, windows, books = self._state, self._state.windows, self._state.books
        self.examples: list[Rows | None] = []
        self.lessons: list[dict[Subject, Examples]] = []
        self.pools = Pools()
        self._decided, self._heard = windows.requests.next, windows.signals.count
        self._trends, self._geometry = state.learning.trends, state.learning.geometry
        self._statements = books.statements
        windows.requests.dropped = []
        windows.early.changes, windows.cascades.changes, state.health.outages.changes = {}, {}, {}
        books.attempts.changes, books.accounts.changes, books.pages.changes, books.revised.changes = {}, {}, {}, {}

    def delta(self) -> Delta:
        state, windows, learning, books = self._state, self._state.windows, self._state.learning, self._state.books
        return Delta(
            front=state.front(),
            decided=windows.requests.next,
            requests=windows.requests.since(self._decided),
            dropped=windows.requests.dropped,
            signals=windows.signals.since(self._heard),
            early=windows.early.changes,
            attempts=books.attempts.changes,
            examples=self.examples,
            pools=self.pools.stored(),
            outages=state.health.outages.changes,
            accounts=books.accounts.changes,
            statements=None if books.statements is self._statements else books.statements,
            trends=None if learning.trends is self._trends else learning.trends,
            geometry=None if learning.geometry is self._geometry else learning.geometry,
            cascades=windows.cascades.changes,
            lessons=self.lessons,
            pages=books.pages.changes,
            revised=books.revised.changes,
        )


def apply_to_windows(state: ShardState, delta: Delta) -> None:
    """The part of a delta that a checkpoint lacks."""
    windows = state.windows
    windows.requests.extend(delta.requests, delta.decided)
    for serials in delta.dropped:
        windows.requests.drop(serials)
    windows.signals.extend(delta.signals)
    windows.early.apply(delta.early)
    windows.cascades.apply(delta.cascades)
    state.books.attempts.apply(delta.attempts)
    state.books.pages.apply(delta.pages)
    state.books.revised.apply(delta.revised)


def apply_to_the_rest(state: ShardState, delta: Delta) -> None:
    learning, books = state.learning, state.books
    _set_front(state, delta.front)
    learning.trends = delta.trends or learning.trends
    learning.geometry = delta.geometry or learning.geometry
    books.statements = books.statements if delta.statements is None else delta.statements
    books.accounts.apply(delta.accounts)
    state.health.outages.apply(delta.outages)
    state.pools.merge(delta.pools)
    for answers in delta.lessons:
        learning.lessons = taught(learning.lessons, answers)
    for examples in delta.examples:
        if examples is None:
            learning.fold(state.memory)
        else:
            learning.examples.append(examples)


def jump_to(state: ShardState, saved: Checkpoint) -> None:
    """Set all but the windows from a later checkpoint, under the same manifest and prior."""
    learning = state.learning
    _set_front(state, saved.front)
    learning.trends, learning.geometry = saved.trends, saved.geometry
    learning.sums, learning.examples, learning.lessons = saved.sums, [saved.examples], saved.lessons
    state.books.accounts, state.books.statements = Table(saved.accounts), saved.statements
    state.health.outages, state.pools = Table(saved.outages), Pools(saved.pools)


def without_windows(saved: Checkpoint, prior: Prior) -> ShardState:
    """All that a checkpoint alone can give: no remembered ids, and nothing that pointed to them."""
    front, trends = saved.front, saved.trends
    saved = replace(
        saved,
        front=replace(front, marks=Marks(), waiting=[], streaks={}),
        trends=replace(trends, judged=trends.judged[:, :0], verdicts=trends.verdicts[:0]),
    )
    empty = ShardSnapshot(saved, 0, Entries.none(len(trends.roster)), SignalIds().since(), early={}, attempts={})
    return ShardState.restored(empty, prior)


def _set_front(state: ShardState, front: Front) -> None:
    state.chain, state.clock, state.progress = front.chain, front.clock, front.progress
    state.learning.marks, state.learning.waiting = front.marks, front.waiting
    state.health.streaks = front.streaks
    state.books.rates, state.books.statements_heard = front.rates, front.statements_heard
