"""Tokens for SASL/OAUTHBEARER, from a file or from a token endpoint, in the form that each Kafka library asks for."""

import asyncio
import time
from urllib.parse import quote_plus

import aiokafka.abc
import kafka.net.sasl.oauth
import msgspec

from signalbox.kafka.errors import Unreachable
from signalbox.kafka.settings import Settings
from signalbox_schemas.errors import InvalidInput

RENEW_AT = 0.75
"""The share of a token's life after which it is renewed. The rest is time to ride out a failing endpoint."""
ENDPOINT_TIMEOUT_S = 2.0


class _Grant(msgspec.Struct):
    access_token: str
    expires_in: float = 60.0  # An endpoint need not say. A short guess costs only a few more requests.


class Tokens(kafka.net.sasl.oauth.AbstractTokenProvider):  # type: ignore[misc]
    """It has no lock, which a fork could leave held. Two threads that race each get a valid token."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._token, self._renew_at, self._expires_at = "", 0.0, 0.0

    def token(self) -> str:
        if path := self._settings.kafka_oauth_token_file:
            return path.read_text().strip()  # It is read for each connection, because its owner rotates it.
        if (now := time.time()) >= self._renew_at:
            try:
                grant = self._request_grant()
            except Unreachable:
                if now < self._expires_at:
                    return self._token
                raise
            self._token = grant.access_token
            self._renew_at, self._expires_at = now + RENEW_AT * grant.expires_in, now + grant.expires_in
        return self._token

    def extensions(self) -> dict[str, str]:
        pairs = (pair.strip().partition("=") for pair in self._settings.kafka_oauth_extensions.split(",") if pair)
        return {name: value for name, _, value in pairs}

    def _request_grant(self) -> _Grant:
        """The client credentials grant of RFC 6749, section 4.4."""
        import requests  # Most workers never need it, and it takes several megabytes.

        settings = self._settings
        assert settings.kafka_oauth_client_id
        assert settings.kafka_oauth_client_secret
        secret = settings.kafka_oauth_client_secret.get_secret_value()
        try:
            reply = requests.post(
                str(settings.kafka_oauth_token_url),
                data={"grant_type": "client_credentials", "scope": settings.kafka_oauth_scope},
                auth=(quote_plus(settings.kafka_oauth_client_id), quote_plus(secret)),
                timeout=ENDPOINT_TIMEOUT_S,
                allow_redirects=False,
            )
        except requests.RequestException as error:
            raise Unreachable(f"KAFKA_OAUTH_TOKEN_URL did not answer: {type(error).__name__}") from None
        if reply.status_code >= 500 or reply.status_code == 429:
            raise Unreachable(f"KAFKA_OAUTH_TOKEN_URL answered with status {reply.status_code}")
        try:
            return msgspec.json.decode(reply.content, type=_Grant, strict=False)
        except msgspec.DecodeError:
            raise InvalidInput(
                f"KAFKA_OAUTH_TOKEN_URL gave no token, with status {reply.status_code}: "
                "check it, and the client's id, secret and scope"
            ) from None


class AsyncTokens(aiokafka.abc.AbstractTokenProvider):  # type: ignore[misc]
    def __init__(self, tokens: Tokens) -> None:
        self._tokens = tokens

    async def token(self) -> str:
        try:
            return await asyncio.to_thread(self._tokens.token)
        except InvalidInput as error:
            # aiokafka tries again after an OSError. Any other error would end its background tasks for good.
            raise Unreachable(str(error)) from None

    def extensions(self) -> dict[str, str]:
        return self._tokens.extensions()
