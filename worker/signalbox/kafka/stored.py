"""A live namespace's state, from outside: show it, export it, import it."""

from collections.abc import Iterator
from contextlib import contextmanager

from redis import RedisError

from signalbox.core.shard import blank_state
from signalbox.kafka import reading, topics, writing
from signalbox.kafka.errors import Unreachable
from signalbox.kafka.settings import Settings
from signalbox.resharding import seeded
from signalbox_schemas.errors import InvalidInput
from signalbox_schemas.manifest import Manifest
from signalbox_state import journal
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


def export(settings: Settings) -> Snapshot:
    """Each shard as of its last commit. It only reads, so workers go on undisturbed.

    Where the journal is lost, the checkpoints in Redis give all but the windows of recent ids.
    """
    try:
        with reading.reader(settings, "journal") as topic:
            found = [read_journal(topic, shard, topic.ends()[shard]) for shard in topic.partitions]
    except InvalidInput:
        found = []
    states = [restored.state for restored in found if restored]
    if not states or len(states) != states[0].shards:
        states = _from_redis(settings)
    if len({(state.manifest.digest, state.prior.digest) for state in states}) > 1:
        raise InvalidInput(
            "the shards are between two manifests: try again once the workers have taken in the last one"
        )
    return Snapshot.of(states)


def _from_redis(settings: Settings) -> list[ShardState]:
    saved = [each.checkpoint for each in checkpoints(settings)]
    if not saved or len(saved) != saved[0].shards:
        raise InvalidInput(f"namespace {settings.namespace} has no whole state, in its journal or in Redis")
    with _store(settings) as store:
        prior = store.prior()
    states = [blank_state(Manifest.parse(each.manifest_toml), prior, each.shard, each.shards) for each in saved]
    for state, checkpoint in zip(states, saved, strict=True):
        state.resume(checkpoint)
        state.forget_requests()
    return states


def import_(settings: Settings, snapshot: Snapshot) -> int:
    """Seed an unused namespace, in one transaction, and return its number of shards."""
    shards = topics.check(settings)["requests"]
    states = snapshot.states()
    seeds = seeded(states, states[0].manifest, shards)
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
