"""How saved state seeds a new run, on any number of shards."""

import copy
import heapq
from collections import Counter
from collections.abc import Sequence

import numpy as np
from msgspec.structs import replace

from signalbox.core import outages
from signalbox.core.blank import blank_state
from signalbox.core.budget import archive
from signalbox.core.learning import refits, trends
from signalbox.core.learning.pooling import Pooled
from signalbox.core.shard import Shard
from signalbox.placement import shard_of
from signalbox_schemas.manifest import Manifest
from signalbox_state import lessons
from signalbox_state.arrays import Flags
from signalbox_state.books import Account, AccountKey, Past, Rate
from signalbox_state.prior import Prior
from signalbox_state.shard import ChainEnd, ShardState
from signalbox_state.table import Table
from signalbox_state.window import Entries, Heard, SignalIds, Window, widened


def as_prior(states: Sequence[ShardState]) -> Prior:
    """All that the predictors know, fitted and live, as one prior. The states first learn from all that is waiting."""
    for state in states:
        if state.learning.waiting or state.windows.requests.next > state.learning.marks.stride_from:
            Shard(state).end_stride()
    return refits.known_to(states)


def resharded(states: Sequence[ShardState], shards: int) -> list[ShardState]:
    """The same knowledge on `shards` shards, with new audit chains.

    Pools and spend stay exact, and feedback still finds its request.
    """
    if len(states) == shards:
        return list(states)
    prior = as_prior(states)
    moved = [blank_state(states[0].manifest, prior, shard, shards) for shard in range(shards)]
    _move_learning(states, moved)
    _move_windows(states, moved)
    _move_books(states, moved)
    _move_archives(states, moved)
    for state in moved:
        state.progress.state_version = state.progress.part_version = 1
        state.clock.now, state.clock.last = max(old.clock.now for old in states), max(old.clock.last for old in states)
        state.health.outages = Table(outages.merged(old.health.outages.rows for old in states))
    for old in states:  # Shard 0 answers for the past, so that it counts once.
        moved[0].pools.merge(old.pools.stored())
    moved[0].progress.counts = dict(sum((Counter(old.progress.counts) for old in states), Counter[str]()))
    return moved


def seeded(states: Sequence[ShardState], manifest: Manifest, shards: int) -> list[ShardState]:
    """The shards of a new log: blank, or with what `states` knew, under `manifest`."""
    if not states:
        return [blank_state(manifest, shard=shard, shards=shards) for shard in range(shards)]
    moved = resharded(states, shards)
    for state in moved:
        shard = Shard(state)
        if state.manifest != manifest:
            shard.publish(manifest)
        shard.tick(None)
        state.chain = ChainEnd()
    return moved


def _move_learning(states: Sequence[ShardState], moved: Sequence[ShardState]) -> None:
    first = states[0].learning
    learned = trends.enrolled(first.trends, tuple(model for old in states for model in old.learning.trends.roster))
    totals = Pooled({old.shard: old.part() for old in states}, len(states)).totals(learned.roster)
    for state in moved:
        own = totals * (state.shard == 0)
        state.learning.trends = replace(trends.without_verdicts(learned), own=own, others=totals - own, versions=(1,))
        state.learning.geometry = first.geometry
    moved[0].learning.lessons = lessons.pooled(old.learning.lessons for old in states)


def _move_windows(states: Sequence[ShardState], moved: Sequence[ShardState]) -> None:
    requests, is_featured = _all_requests(states, moved[0].learning.trends.roster)
    places = np.array([shard_of(id, len(moved)) for id in requests.ids], int)
    # A signal's id does not say which shard it belongs to, so each remembers them all.
    signals = sorted((ts, id) for old in states for id, ts in old.windows.signals.times.items())
    heard = Heard([id for _, id in signals], np.array([ts for ts, _ in signals]), len(signals), len(signals))
    for state in moved:
        own = requests.at(np.flatnonzero(places == state.shard))
        own.rows["serial"] = np.arange(decided := len(own.ids))
        state.windows.requests, state.windows.signals = Window(own, decided), SignalIds(heard)
        marks, stale = state.learning.marks, np.flatnonzero(~is_featured[places == state.shard])
        marks.stride_from = marks.step_from = decided
        marks.step_at += decided
        marks.features_from = int(stale[-1]) + 1 if len(stale) else 0
    for old in states:
        for id, cascade in old.windows.cascades.rows.items():
            moved[shard_of(id, len(moved))].windows.cascades.put(id, cascade)
        for id, early in old.windows.early.rows.items():
            roster, new = old.learning.trends.roster, moved[shard_of(id, len(moved))]
            feedback = [
                replace(each, model=new.learning.trends.roster.index(roster[each.model])) for each in early.feedback
            ]
            new.windows.early.put(id, replace(early, feedback=feedback))


def _all_requests(states: Sequence[ShardState], roster: tuple[str, ...]) -> tuple[Entries, Flags]:
    """In order of time, and whether each has features from the present encoder."""
    runs = [old.windows.requests.since() for old in states]
    rows = [widened(run.rows, len(roster)) for run in runs]
    for old, own in zip(states, rows, strict=True):
        places = np.array([*map(roster.index, old.learning.trends.roster), -1])
        own["model"], own["ranking"] = places[own["model"]], places[own["ranking"]]
        own["challenger"] = places[own["challenger"]]
    every = Entries(
        ids=[id for run in runs for id in run.ids],
        tenants=[tenant for run in runs for tenant in run.tenants],
        times=np.concatenate([run.times for run in runs]),
        seqs=np.concatenate([run.seqs for run in runs]),
        rows=np.concatenate(rows),
    )
    is_featured = [own["serial"] >= old.learning.marks.features_from for old, own in zip(states, rows, strict=True)]
    recency = np.concatenate([np.arange(-len(run.ids), 0) for run in runs])  # It orders those of equal time.
    order = np.lexsort([recency, every.times])
    return every.at(order), np.concatenate(is_featured)[order]


def _move_books(states: Sequence[ShardState], moved: Sequence[ShardState]) -> None:
    """What has been spent and called is shared out evenly, as the caps and rates are."""
    used, groups = Counter[AccountKey](), dict[str, list[tuple[float, int, int]]]()
    for old in states:
        used.update({key: account.used_usd for key, account in old.books.accounts.rows.items()})
        for model, rate in old.books.rates.items():
            groups.setdefault(model, []).extend(rate.groups)
        for id, packed in old.books.attempts.rows.items():
            moved[shard_of(id, len(moved))].books.attempts.put(id, packed)
    rates = {}
    for model, own in groups.items():
        shared = [
            (expires, -(-calls // len(moved)), -(-tokens // len(moved))) for expires, calls, tokens in sorted(own)
        ]
        rates[model] = Rate(requests=sum(g[1] for g in shared), tokens=sum(g[2] for g in shared), groups=shared)
    for state in moved:
        state.books.accounts = Table({key: Account(used_usd=usd / len(moved)) for key, usd in used.items()})
        state.books.rates = copy.deepcopy(rates)


def _move_archives(states: Sequence[ShardState], moved: Sequence[ShardState]) -> None:
    """A page at a time, since the entries would take several times the memory if all were opened at once."""
    archives, pages = [archive.Archive(state) for state in moved], [dict[str, Past]() for _ in moved]
    for id, past in heapq.merge(*(archive.entries_of(old.books) for old in states), key=lambda entry: entry[1].ts):
        place = shard_of(id, len(moved))
        pages[place][id] = past
        if len(pages[place]) == archive.PAGE_ENTRIES:
            archives[place].extend(pages[place].items())
            pages[place].clear()
    for new, rest in zip(archives, pages, strict=True):
        new.extend(rest.items())
