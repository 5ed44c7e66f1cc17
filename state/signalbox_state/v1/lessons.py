"""Version 1's journal: a snapshot now and then, and a lesson for each batch between."""

from collections.abc import Iterable

import numpy as np

from signalbox_schemas.manifest import Manifest
from signalbox_state.journal import Entry, Position, Saved
from signalbox_state.pools import Pools
from signalbox_state.shard import share
from signalbox_state.sums import folded
from signalbox_state.v1 import evidence, stored, upgrade


def condensed(run: Iterable[tuple[int, bytes]], saved: Saved | None) -> tuple[int, Entry | None]:
    """The offset of the run's last snapshot, and the state at the end of the run as one of today's entries.

    There is no entry if the run has a gap or no snapshot, or belongs to another history than the checkpoint.
    """
    snapshot: stored.Snapshot | None = None
    start, position, lessons, is_whole = 0, Position(), list[stored.Lesson](), False
    for offset, data in run:
        entry: stored.Entry = stored.read(data, stored.Entry)
        if entry.lesson is not None:
            is_whole &= entry.position.number == position.number + 1
            if saved is not None and (saved.snapshot_offset, saved.position.number) == (start, entry.position.number):
                is_whole &= entry.lesson.progress.head == saved.checkpoint.front.chain.head
            lessons.append(entry.lesson)
            position = entry.position
        elif snapshot is None or entry.position.number:  # A second seed is an import that raced with a worker.
            snapshot, start, position, lessons, is_whole = entry.snapshot, offset, entry.position, [], True
    if snapshot is None or not is_whole:
        return start, None
    _apply(lessons, snapshot.shards[0])
    return start, Entry(position, snapshot=upgrade.snapshot(snapshot))


def _apply(lessons: list[stored.Lesson], shard: stored.ShardSnapshot) -> None:
    saved, manifest = shard.checkpoint, Manifest.stored(shard.checkpoint.manifest_toml)
    pools, unfolded = Pools(saved.pools), [saved.examples]
    for lesson in lessons:
        saved.progress = lesson.progress
        saved.trends, saved.geometry = lesson.trends or saved.trends, lesson.geometry or saved.geometry
        pools.merge(lesson.pools)
        for examples in lesson.examples:
            if examples is None:
                due, memory = evidence.examples(np.concatenate(unfolded)), manifest.learning.memory / saved.shards
                saved.sums, unfolded = folded(saved.sums, due, saved.trends.roster, memory), [saved.examples[:0]]
            else:
                unfolded.append(examples)
    saved.pools, saved.examples = pools.stored(), np.concatenate(unfolded)

    requests, signals = [lesson.requests for lesson in lessons], [lesson.signals for lesson in lessons]
    shard.requests = _window([shard.requests, *requests], share(manifest.windows.requests, saved.shards))
    shard.signals = _window([shard.signals, *signals], share(manifest.windows.signals, saved.shards))
    for lesson in lessons:
        for serial, model in lesson.settled:
            if serial >= shard.requests.first:
                shard.requests.rows["settled_by"][serial - shard.requests.first] = model


def _window(runs: list[stored.Entries], size: int) -> stored.Entries:
    """The newest entries. A run skipped some only if it filled the window itself, so those kept have no gap."""
    kept = slice(-size - stored.GRACE, None)
    ids = [id for run in runs for id in run.ids][kept]
    return stored.Entries(
        first=runs[-1].next - len(ids),
        ids=ids,
        times=np.concatenate([run.times for run in runs])[kept],
        rows=np.concatenate([run.rows for run in runs])[kept],
    )
