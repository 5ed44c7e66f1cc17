"""The namespace's topics: what they must be, creating them, and checking them."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any

from kafka import KafkaAdminClient, TopicPartition
from kafka.admin import ConfigResource, ConfigResourceType

from signalbox.kafka.errors import connecting, reaching_kafka
from signalbox.kafka.settings import Settings, Topic
from signalbox_schemas.errors import InvalidInput
from signalbox_schemas.limits import MAX_EVENT_BYTES

SHARDED: tuple[Topic, ...] = ("requests", "signals", "decisions", "audit", "dead-letters", "journal")
REPLY_LANES = 64
MESSAGE_BYTES = MAX_EVENT_BYTES + 2 * 2**20
"""Over the limit on an event, so that one which is too large reaches the dead letters with a reason."""

_DAY_MS = 86_400_000
_FOR_EVER = {"retention.ms": "-1", "retention.bytes": "-1"}
# The worker trims the journal itself, behind its snapshots. Retention or compaction would take what recovery needs.
_CONFIGS: dict[Topic, dict[str, str]] = {
    "requests": {"retention.ms": str(7 * _DAY_MS)},
    "signals": {"retention.ms": str(7 * _DAY_MS)},
    "decisions": {"retention.ms": str(7 * _DAY_MS)},
    "replies": {"retention.ms": str(_DAY_MS // 24)},
    "audit": {"retention.ms": str(30 * _DAY_MS)},
    "dead-letters": {"retention.ms": str(7 * _DAY_MS)},
    "journal": _FOR_EVER | {"segment.bytes": str(64 * 2**20)},
    "control": _FOR_EVER,
}


@contextmanager
def admin(settings: Settings) -> Iterator[Any]:
    with connecting(settings):
        client = KafkaAdminClient(**settings.kafka, bootstrap_timeout_ms=5000)
    with reaching_kafka(settings), closing(client):
        yield client


def create(settings: Settings, shards: int, replication: int = -1, lanes: int = REPLY_LANES) -> list[str]:
    """Create those that are missing, and return their names. A replication of -1 is the broker's default."""
    with admin(settings) as client:
        present = _partitions(client, settings)
        if other := [name for name in SHARDED if present.get(name, shards) != shards]:
            raise InvalidInput(
                f"{settings.topic(other[0])} has {present[other[0]]} partitions, not {shards}. {WAY_OVER}"
            )
        wanted = {
            settings.topic(name): {
                "num_partitions": {"replies": lanes, "control": 1}.get(name, shards),
                "replication_factor": replication,
                "configs": config | {"cleanup.policy": "delete", "max.message.bytes": str(MESSAGE_BYTES)},
            }
            for name, config in _CONFIGS.items()
            if name not in present
        }
        if wanted:
            client.create_topics(wanted, wait_for_metadata=True)
        return list(wanted)


WAY_OVER = (
    "A new partition count moves every request's home: run `signalbox state export`, "
    "then `topics create` and `state import` in a new namespace"
)


def partitions(settings: Settings) -> dict[Topic, int]:
    with admin(settings) as client:
        return _all_partitions(client, settings)


def check(settings: Settings) -> dict[Topic, int]:
    """Each topic's partition count, if all are fit for a worker."""
    with admin(settings) as client:
        counts = _all_partitions(client, settings)
        if len({counts[name] for name in SHARDED}) > 1:
            listed = ", ".join(f"{settings.topic(name)} has {counts[name]}" for name in SHARDED)
            raise InvalidInput(f"partition counts must be equal, but {listed}. {WAY_OVER}")
        resources = [ConfigResource(ConfigResourceType.TOPIC, settings.topic(name)) for name in _CONFIGS]
        described = client.describe_configs(resources, config_filter="all")["topic"]
    for name in _CONFIGS:
        actual = {key: entry["value"] for key, entry in described[settings.topic(name)].items()}
        needed = {"cleanup.policy": "delete"} | (_FOR_EVER if name in ("journal", "control") else {})
        for key, value in needed.items():
            if actual[key] != value:
                raise InvalidInput(f"{settings.topic(name)} has {key}={actual[key]}, and recovery needs {value}")
        if int(actual["max.message.bytes"]) < MESSAGE_BYTES:
            raise InvalidInput(f"{settings.topic(name)} needs max.message.bytes of at least {MESSAGE_BYTES}")
    return counts


def trim(settings: Settings, name: Topic, partition: int, before: int) -> None:
    with admin(settings) as client:
        client.delete_records({TopicPartition(settings.topic(name), partition): before})


def _all_partitions(client: Any, settings: Settings) -> dict[Topic, int]:
    present = _partitions(client, settings)
    if missing := [settings.topic(name) for name in _CONFIGS if name not in present]:
        raise InvalidInput(f"missing topics: {', '.join(missing)}. Run `signalbox topics create`")
    return present


def _partitions(client: Any, settings: Settings) -> dict[Topic, int]:
    listed = set(client.list_topics())
    names = {settings.topic(name): name for name in _CONFIGS if settings.topic(name) in listed}
    return (
        {names[topic["name"]]: len(topic["partitions"]) for topic in client.describe_topics(list(names))}
        if names
        else {}
    )
