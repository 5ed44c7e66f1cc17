"""Getting a shard's state back, from its checkpoint in Redis and its journal in Kafka."""

import structlog
from redis import RedisError

from signalbox.kafka import reading
from signalbox.kafka.settings import Settings
from signalbox.kafka.stored import read_journal
from signalbox.kafka.topics import WAY_OVER
from signalbox_schemas.errors import InvalidInput
from signalbox_state.journal import Restored, Saved
from signalbox_state.redis_store import RedisStore

log = structlog.get_logger()


def recover(settings: Settings, store: RedisStore, shard: int, shards: int, barrier: int) -> Restored | None:
    """The state up to the barrier. None only if the shard has never run: one that has lost its state is refused."""
    try:
        with reading.reader(settings, "journal") as topic:
            restored = read_journal(topic, shard, barrier, _checkpoint(store, shard))
            trimmed = topic.beginnings()[shard] > 0
        if restored is None:
            with reading.reader(settings, "audit") as audit:
                if trimmed or audit.ends()[shard] > 0:
                    raise InvalidInput("it has run before, but its journal holds no snapshot")
    except InvalidInput as error:
        raise InvalidInput(
            f"shard {shard} has lost state, and will not start blank: {error}. "
            "Run `signalbox state export`, then `state import` in a new namespace"
        ) from None
    if restored is not None and restored.state.shards != shards:
        raise InvalidInput(
            f"the topics have {shards} partitions, but the state is for {restored.state.shards}. {WAY_OVER}"
        )
    return restored


def _checkpoint(store: RedisStore, shard: int) -> Saved | None:
    """The journal is enough without it."""
    try:
        try:
            return store.saved(shard)
        except InvalidInput as error:
            log.error("checkpoint is damaged; rebuilding it from the journal", shard=shard, reason=str(error))
            store.discard(shard)
    except (RedisError, OSError) as error:
        log.warning("Redis is not available; recovering from the journal", shard=shard, error=str(error))
    return None
