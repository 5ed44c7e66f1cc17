"""The namespace's topics: what they must be, creating them, and checking them."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any

from kafka import KafkaAdminClient, TopicPartition
from kafka.admin import ConfigResource, ConfigResourceType
from kafka.errors import (
    InvalidConfigurationError,
    InvalidReplicationFactorError,
    InvalidRequestError,
    PolicyViolationError,
)

from signalbox.kafka import connection
from signalbox.kafka.errors import reaching_kafka
from signalbox.kafka.settings import Settings, Topic
from signalbox.kafka.sizes import MESSAGE_BYTES, MIN_MESSAGE_BYTES
from signalbox_schemas.errors import InvalidInput

SHARDED: tuple[Topic, ...] = ("requests", "signals", "decisions", "audit", "dead-letters", "journal")
REPLY_LANES = 64
COPIES = 3
"""With two of three in sync, one broker may be lost without losing a record or stopping the writers."""

_LIMITS_TO_TRY = (MESSAGE_BYTES, 8 * 2**20, 4 * 2**20, 2 * 2**20, None)  # None leaves the service's own.
_REFUSALS = (PolicyViolationError, InvalidConfigurationError, InvalidRequestError, InvalidReplicationFactorError)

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
    with reaching_kafka(settings), closing(KafkaAdminClient(**connection.for_kafka_python(settings))) as client:
        yield client


def create(settings: Settings, shards: int, replication: int | None = None, lanes: int = REPLY_LANES) -> list[str]:
    """Create those that are missing, and return their names.

    Each gets the largest message limit that the service allows, and by default three copies if there are the brokers.
    """
    with admin(settings) as client:
        present = _partitions(client, settings)
        if other := [name for name in SHARDED if present.get(name, shards) != shards]:
            raise InvalidInput(
                f"{settings.topic(other[0])} has {present[other[0]]} partitions, not {shards}. {WAY_OVER}"
            )
        missing = {name: {"replies": lanes, "control": 1}.get(name, shards) for name in _CONFIGS if name not in present}
        if not missing:
            return []
        copies = replication or _default_copies(client, settings.topic(next(iter(missing))))
        for limit in _LIMITS_TO_TRY:
            wanted = {settings.topic(name): _plan(name, count, copies, limit) for name, count in missing.items()}
            if (refusal := _refusal(client, wanted)) is None:
                client.create_topics(wanted, wait_for_metadata=True)
                return list(wanted)
        raise InvalidInput(f"Kafka refuses to create {refusal}")


def _default_copies(client: Any, topic: str) -> int:
    """The broker's own default is often 1, so it counts only where it is higher."""
    trial = client.create_topics([topic], validate_only=True, raise_errors=False)["topics"][0]
    brokers = len(client.describe_cluster()["brokers"])
    return max(int(trial.get("replication_factor", 1)), min(COPIES, brokers))


def _plan(name: Topic, partitions: int, copies: int, limit: int | None) -> dict[str, Any]:
    in_sync = copies // 2 + 1 if copies >= COPIES else 1  # Two of two would stop at every restart of a broker.
    configs = _CONFIGS[name] | {"cleanup.policy": "delete", "min.insync.replicas": str(in_sync)}
    if limit is not None:
        configs["max.message.bytes"] = str(limit)
    return {"num_partitions": partitions, "replication_factor": copies, "configs": configs}


def _refusal(client: Any, wanted: dict[str, Any]) -> str | None:
    """Why the service would not create these topics, if it is for their settings."""
    refused = {error.errno for error in _REFUSALS}
    for topic in client.create_topics(wanted, validate_only=True, raise_errors=False)["topics"]:
        if topic["error_code"] in refused:
            return f"{topic['name']}: {topic['error_message']}"
    return None


WAY_OVER = (
    "A new partition count moves requests to other shards: run `signalbox state export`, "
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
        configs = _configs(client, settings)
    for name, actual in configs.items():
        needed = {"cleanup.policy": "delete"} | (_FOR_EVER if name in ("journal", "control") else {})
        for key, value in needed.items():
            if actual[key] != value:
                raise InvalidInput(f"{settings.topic(name)} has {key}={actual[key]}, and recovery needs {value}")
        if int(actual["max.message.bytes"]) < MIN_MESSAGE_BYTES:
            raise InvalidInput(f"{settings.topic(name)} needs max.message.bytes of at least {MIN_MESSAGE_BYTES}")
    return counts


def limits(settings: Settings) -> dict[Topic, int]:
    """Each topic's `max.message.bytes`, as it is now."""
    with admin(settings) as client:
        return {name: int(actual["max.message.bytes"]) for name, actual in _configs(client, settings).items()}


def trim(settings: Settings, name: Topic, partition: int, before: int) -> None:
    with admin(settings) as client:
        client.delete_records({TopicPartition(settings.topic(name), partition): before})


def _configs(client: Any, settings: Settings) -> dict[Topic, dict[str, str]]:
    resources = [ConfigResource(ConfigResourceType.TOPIC, settings.topic(name)) for name in _CONFIGS]
    described = client.describe_configs(resources, config_filter="all").get("topic", {})
    if hidden := [settings.topic(name) for name in _CONFIGS if not described.get(settings.topic(name))]:
        raise InvalidInput(f"the settings of {', '.join(hidden)} cannot be read: allow DescribeConfigs on them")
    return {name: {key: entry["value"] for key, entry in described[settings.topic(name)].items()} for name in _CONFIGS}


def _all_partitions(client: Any, settings: Settings) -> dict[Topic, int]:
    present = _partitions(client, settings)
    if missing := [settings.topic(name) for name in _CONFIGS if name not in present]:
        raise InvalidInput(f"missing topics, or no access to: {', '.join(missing)}. Run `signalbox topics create`")
    return present


def _partitions(client: Any, settings: Settings) -> dict[Topic, int]:
    listed = set(client.list_topics())
    names = {settings.topic(name): name for name in _CONFIGS if settings.topic(name) in listed}
    return (
        {names[topic["name"]]: len(topic["partitions"]) for topic in client.describe_topics(list(names))}
        if names
        else {}
    )
