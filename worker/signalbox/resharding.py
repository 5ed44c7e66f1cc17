"""How saved state seeds a new run, on any number of shards."""

from collections.abc import Sequence

import numpy as np
from msgspec.structs import replace

from signalbox.core.learning import trends
from signalbox.core.shard import Shard, blank_state
from signalbox.placement import home
from signalbox_schemas.manifest import Manifest
from signalbox_schemas.records import GENESIS
from signalbox_state.arrays import Integers
from signalbox_state.news import aligned, merged
from signalbox_state.prior import Prior
from signalbox_state.shard import ShardState
from signalbox_state.sums import added, with_prior
from signalbox_state.window import Entries, Window


def as_prior(states: Sequence[ShardState]) -> Prior:
    """All that the predictors know, fitted and live, as one prior."""
    first = states[0]
    for state in states:
        _settle(state)
    if not any(by_model for state in states for by_model in state.sums):
        return first.prior
    sums = with_prior(first.prior.sums, added(state.sums for state in states), first.manifest.learning.memory)
    return replace(first.prior, sums=sums, geometry=first.geometry)


def resharded(states: Sequence[ShardState], shards: int) -> list[ShardState]:
    """The same knowledge on `shards` shards, with new audit chains.

    Pools stay exact and feedback still finds its request.
    """
    if len(states) == shards:
        return list(states)
    first, prior = states[0], as_prior(states)
    news = merged([state.part().news for state in states])
    learned = trends.enrolled(first.trends, news.models)
    tally = aligned(news.tally, news.models, learned.roster)
    requests, signals = _merged_requests(states, learned.roster), _merged([state.signals.since() for state in states])
    homes = np.array([home(id, shards) for id in requests.ids], int)

    moved = [blank_state(first.manifest, prior, shard, shards) for shard in range(shards)]
    for state in moved:
        # Shard 0 answers for the past, so that it counts once.
        own = tally * (state.shard == 0)
        state.trends = replace(
            learned,
            own=own,
            others=tally - own,
            versions=(1,),
            judged=learned.judged[:, :0],
            verdicts=learned.verdicts[:0],
        )
        state.geometry = first.geometry
        state.requests = Window.holding(_some(requests, np.flatnonzero(homes == state.shard)), state.requests.size)
        state.signals = Window.holding(signals, state.signals.size)  # A signal's id does not say where its home is.
        progress = state.progress
        progress.stride_from = progress.step_from = state.requests.next
        progress.step_at += state.requests.next
        progress.state_version = progress.part_version = 1
        progress.clock, progress.outages = max(old.progress.clock for old in states), dict(news.outages)
        progress.cap_period = max(old.progress.cap_period for old in states)
        progress.cap_used_usd = (
            sum(old.progress.cap_used_usd for old in states if old.progress.cap_period == progress.cap_period) / shards
        )
    for old in states:
        moved[0].pools.merge(old.pools.stored())
        for name, count in old.progress.counts.items():
            moved[0].progress.counts[name] = moved[0].progress.counts.get(name, 0) + count
    return moved


def seeded(states: Sequence[ShardState], manifest: Manifest, shards: int) -> list[ShardState]:
    """The shards of a new log: blank, or with what `states` knew, under `manifest`."""
    if not states:
        return [blank_state(manifest, shard=shard, shards=shards) for shard in range(shards)]
    moved = resharded(states, shards)
    for state in moved:
        if state.manifest != manifest:
            Shard(state).publish(manifest)
        progress = state.progress
        progress.seq, progress.head, progress.anchored_at, progress.tick = 0, GENESIS, 0, None
    return moved


def _settle(state: ShardState) -> None:
    if state.progress.waiting or state.requests.next > state.progress.stride_from:
        Shard(state).settle()
    if len(state.unfolded()):
        state.fold()


def _merged_requests(states: Sequence[ShardState], roster: tuple[str, ...]) -> Entries:
    runs = []
    for state in states:
        run = state.requests.since(state.progress.features_from)
        places = np.array([*map(roster.index, state.trends.roster), -1])
        run.rows["model"], run.rows["settled_by"] = places[run.rows["model"]], places[run.rows["settled_by"]]
        runs.append(run)
    return _merged(runs)


def _merged(runs: Sequence[Entries]) -> Entries:
    """In order of time, and among equal times by how recent each is in its own run."""
    times, rows = np.concatenate([run.times for run in runs]), np.concatenate([run.rows for run in runs])
    recency = np.concatenate([np.arange(-len(run.ids), 0) for run in runs])
    return _some(Entries(0, [id for run in runs for id in run.ids], times, rows), np.lexsort([recency, times]))


def _some(entries: Entries, places: Integers) -> Entries:
    return Entries(0, [entries.ids[i] for i in places.tolist()], entries.times[places], entries.rows[places])
