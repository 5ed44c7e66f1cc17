"""A live namespace's state, from outside: show it, export it, import it."""

from collections.abc import Iterator
from contextlib import contextmanager

from redis import RedisError

from signalbox.kafka import reading, topics, writing
from signalbox.kafka.errors import Unreachable
from signalbox.kafka.settings import Settings
from signalbox.resharding import seeded
from signalbox_schemas.errors import InvalidInput
from signalbox_state import journal
from signalbox_state.deltas import without_windows
from signalbox_state.journal import Entry, Position, Restored, Saved
from signalbox_state.redis_store import RedisStore
from signalbox_state.shard import ShardState
from signalbox_state.snapshot import Snapshot


@contextmanager
def _store(settings: Settings) -> Iterator[RedisStore]:
    try:
        with settings.redis() as redis:
            yield RedisStore(redis, settings.namespace)
    except RedisError as error:
        raise Unreachable(f"Redis: {error}") from None


def checkpoints(settings: Settings) -> list[Saved]:
    """Those in Redis, by shard. Each is at most about a second behind its shard."""
    with _store(settings) as store:
        return [saved for shard in sorted(store.numbers()) if (saved := store.saved(shard))]


def read_journal(topic: reading.Reader, shard: int, end: int, saved: Saved | None = None) -> Restored | None:
    start = max(topic.beginnings()[shard], saved.snapshot_offset if saved else 0)
    records = topic.records({shard: start}, {shard: end})
    return journal.restore(((record.offset, record.key, record.value) for record in records), saved)


def states(settings: Settings) -> list[ShardState]:
    """Each shard as of its last commit, or none if the journal does not have them all. Workers go on undisturbed."""
    try:
        with reading.reader(settings, "journal") as topic:
            found = [read_journal(topic, shard, topic.ends()[shard]) for shard in topic.partitions]
    except InvalidInput:
        return []
    whole = [restored.state for restored in found if restored]
    return whole if whole and len(whole) == whole[0].shards else []


def export(settings: Settings) -> Snapshot:
    """Where the journal is lost, the checkpoints in Redis give all but the windows of recent ids."""
    found = states(settings) or _from_redis(settings)
    if len({(state.manifest.digest, state.prior.digest) for state in found}) > 1:
        raise InvalidInput(
            "the shards are between two manifests: try again once the workers have taken in the last one"
        )
    return Snapshot.of(found)


def _from_redis(settings: Settings) -> list[ShardState]:
    saved = [each.checkpoint for each in checkpoints(settings)]
    if not saved or len(saved) != saved[0].shards:
        raise InvalidInput(f"namespace {settings.namespace} has no whole state, in its journal or in Redis")
    with _store(settings) as store:
        prior = store.prior()
    return [without_windows(checkpoint, prior) for checkpoint in saved]


def import_(settings: Settings, snapshot: Snapshot) -> int:
    """Seed an unused namespace, in one transaction, and return its number of shards."""
    shards = topics.check(settings)["requests"]
    saved = snapshot.states()
    seeds = seeded(saved, saved[0].manifest, shards)
    with reading.reader(settings, "journal") as topic:
        if any(topic.beginnings().values()) or next(topic.everything(), None) is not None:
            raise InvalidInput(
                f"namespace {settings.namespace} already has state. Import into a new namespace, "
                "or use `signalbox publish --state` to install what was learned into this one"
            )
    entries = [Entry(Position(), Snapshot.of([state])) for state in seeds]
    writing.write_whole(
        settings, "journal", [(shard, *frame) for shard, entry in enumerate(entries) for frame in journal.frames(entry)]
    )
    return shards
