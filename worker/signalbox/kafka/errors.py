"""Why a service could not be reached, in one line."""

from collections.abc import Iterator
from contextlib import contextmanager

from kafka.errors import AuthorizationError, KafkaError

from signalbox.kafka.settings import Settings
from signalbox_schemas.errors import InvalidInput


class Unreachable(ConnectionError):
    """Kafka or Redis did not answer."""


@contextmanager
def reaching_kafka(settings: Settings) -> Iterator[None]:
    try:
        yield
    except KafkaError as error:
        kind = InvalidInput if isinstance(error, AuthorizationError) else Unreachable
        raise kind(f"Kafka at {settings.kafka_bootstrap_servers}: {error}") from error
