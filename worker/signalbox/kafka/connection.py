"""The arguments with which aiokafka and kafka-python connect.

Both libraries try one bootstrap address at a time, so one that is silent uses up their whole timeout. Both also report
a wrong password as a mere failure to connect. So every address is first tried here, all at once. The library is then
given the one that answered first, or the caller is told what went wrong.
"""

import asyncio
import logging
import ssl
import time
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache
from typing import Any

from aiokafka import errors
from aiokafka.conn import create_conn, get_ip_port_afi
from aiokafka.protocol.metadata import MetadataRequest

from signalbox.kafka.errors import Unreachable
from signalbox.kafka.oauth import AsyncTokens, Tokens
from signalbox.kafka.settings import Settings
from signalbox_schemas.errors import InvalidInput

ANSWER_S = 3.0
"""How long a broker has to answer. Longer would suit slower networks, and delay the return from an outage."""
PATIENCE_S = 5.0
"""How long a blocking caller goes on trying, so that a command outlasts a broker's quick restart."""
RETRY_S = 0.25

_REFUSALS = (errors.SaslAuthenticationFailed, errors.UnsupportedSaslMechanismError, ssl.SSLCertVerificationError)

# Like kafka-python, aiokafka should print nothing in a program that set up no logging. It logs every retry as an error.
logging.getLogger("aiokafka").addHandler(logging.NullHandler())


async def for_aiokafka(settings: Settings) -> dict[str, Any]:
    """Raises InvalidInput if credentials or certificates are refused, and Unreachable if no broker answers."""
    arguments = dict(await asyncio.to_thread(_security, settings))
    if tokens := arguments.get("sasl_oauth_token_provider"):
        await asyncio.to_thread(tokens.token)  # so that the endpoint's refusal is reported as its own
        arguments["sasl_oauth_token_provider"] = AsyncTokens(tokens)
    return arguments | {"bootstrap_servers": [await _first_to_answer(settings, arguments)]}


def wait_for_aiokafka(settings: Settings) -> dict[str, Any]:
    """`for_aiokafka`, for a caller that cannot await. It tries for PATIENCE_S."""
    deadline = time.monotonic() + PATIENCE_S
    with ThreadPoolExecutor(1) as thread:  # The caller's own thread may have a running loop.
        while True:
            try:
                return thread.submit(asyncio.run, for_aiokafka(settings)).result()
            except Unreachable:
                if time.monotonic() > deadline:
                    raise
                time.sleep(RETRY_S)


def for_kafka_python(settings: Settings) -> dict[str, Any]:
    return {
        **_security(settings),
        "bootstrap_servers": wait_for_aiokafka(settings)["bootstrap_servers"],
        "bootstrap_timeout_ms": int(1000 * PATIENCE_S),
        "reconnect_backoff_max_ms": 1000,  # At the stock 30 s, a reader returns long after its broker does.
    }


@lru_cache(maxsize=16)
def _security(settings: Settings) -> dict[str, Any]:
    """Cached, so that a process loads its certificates once and its connections share a token."""
    protocol = settings.kafka_security_protocol
    arguments: dict[str, Any] = {"security_protocol": protocol}
    if "SSL" in protocol:
        arguments["ssl_context"] = _tls_context(settings)
    if "SASL" in protocol:
        arguments["sasl_mechanism"] = settings.kafka_sasl_mechanism
    if settings.kafka_sasl_password:
        arguments["sasl_plain_username"] = settings.kafka_sasl_username
        arguments["sasl_plain_password"] = settings.kafka_sasl_password.get_secret_value()
    if settings.kafka_sasl_mechanism == "OAUTHBEARER":
        arguments["sasl_oauth_token_provider"] = Tokens(settings)
    return arguments


def _tls_context(settings: Settings) -> ssl.SSLContext:
    try:
        context = ssl.create_default_context(cafile=settings.kafka_ssl_cafile)
        if settings.kafka_ssl_certfile:
            password = settings.kafka_ssl_password.get_secret_value() if settings.kafka_ssl_password else ""
            context.load_cert_chain(settings.kafka_ssl_certfile, settings.kafka_ssl_keyfile, password)
    except ssl.SSLError as error:
        raise InvalidInput(f"the KAFKA_SSL_* files cannot be loaded: {error}") from None
    return context


async def _first_to_answer(settings: Settings, arguments: dict[str, Any]) -> str:
    attempts = [asyncio.create_task(_try(address, arguments)) for address in settings.kafka_addresses]
    failures: list[Exception] = []
    try:
        for attempt in asyncio.as_completed(attempts):
            try:
                return await attempt
            except (InvalidInput, Unreachable) as failure:
                failures.append(failure)
    finally:
        for task in attempts:
            task.cancel()
        await asyncio.gather(*attempts, return_exceptions=True)
    refusals = [failure for failure in failures if isinstance(failure, InvalidInput)]
    raise refusals[0] if refusals else Unreachable("; ".join(map(str, failures)))


async def _try(address: str, arguments: dict[str, Any]) -> str:
    host, port, _ = get_ip_port_afi(address)
    try:
        async with asyncio.timeout(ANSWER_S):
            connection = await create_conn(host, port, **arguments)
            try:
                metadata = await connection.send(MetadataRequest([]))
            finally:
                connection.close()
    except _REFUSALS as error:
        raise InvalidInput(f"Kafka at {address}: {error}") from None
    except (errors.KafkaError, OSError) as error:
        raise Unreachable(f"Kafka at {address}: {str(error) or f'no answer in {ANSWER_S:g} s'}") from None
    if not metadata.brokers:
        # aiokafka takes a refused token for an accepted one. The broker then answers with an empty error.
        if metadata.cluster_id is None and "sasl_oauth_token_provider" in arguments:
            raise InvalidInput(f"Kafka at {address} refused the OAuth token")
        raise Unreachable(f"Kafka at {address} has no broker ready yet")
    return address
