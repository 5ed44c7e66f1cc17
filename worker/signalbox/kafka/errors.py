"""Why a service could not be reached, in one line."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from logging.handlers import BufferingHandler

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


@contextmanager
def connecting(settings: Settings) -> Iterator[None]:
    """kafka-python reports any failure to connect as a timeout, and only logs the cause, such as a wrong password."""
    logger, warnings = logging.getLogger("kafka.net.manager"), BufferingHandler(1000)
    logger.addHandler(warnings)
    try:
        with reaching_kafka(settings):
            yield
    except Unreachable as error:
        causes = [record.getMessage() for record in warnings.buffer if record.levelno >= logging.WARNING]
        if refusals := [
            cause for cause in causes if "SaslAuthenticationFailed" in cause or "CERTIFICATE_VERIFY" in cause
        ]:
            raise InvalidInput(f"Kafka at {settings.kafka_bootstrap_servers}: {refusals[0]}") from None
        raise Unreachable("; ".join([str(error), *causes[:1]])) from None
    finally:
        logger.removeHandler(warnings)
