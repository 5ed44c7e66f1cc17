"""Addresses and secrets, from the environment or from flags. None of them shapes a decision."""

import re
from typing import TYPE_CHECKING, Any, Literal, Self

from pydantic import Field, FilePath, HttpUrl, SecretStr, ValidationError, field_validator, model_validator
from pydantic_settings import BaseSettings, SettingsConfigDict

from signalbox_schemas.errors import InvalidInput

if TYPE_CHECKING:
    from redis import Redis

Topic = Literal["requests", "signals", "decisions", "replies", "audit", "dead-letters", "journal", "control"]

_ADDRESS = re.compile(r"(?:[\w.-]+|\[[\w:.%]+\])(?::(?P<port>\d{1,5}))?", re.ASCII)


def _addresses(text: str) -> list[str]:
    """Confluent's console, for one, writes a protocol before each address. It is ignored, as Java's client does."""
    return [address.rpartition("://")[2] for address in text.replace(",", " ").split()]


class Settings(BaseSettings):
    """Each field is read from the environment variable of its name, in capitals."""

    model_config = SettingsConfigDict(env_ignore_empty=True, frozen=True, hide_input_in_errors=True)

    kafka_bootstrap_servers: str = "localhost:9092"
    kafka_security_protocol: Literal["PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL"] = "PLAINTEXT"
    kafka_sasl_mechanism: Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "OAUTHBEARER"] = "PLAIN"
    kafka_sasl_username: str | None = None
    kafka_sasl_password: SecretStr | None = None
    kafka_oauth_token_url: HttpUrl | None = None
    kafka_oauth_client_id: str | None = None
    kafka_oauth_client_secret: SecretStr | None = None
    kafka_oauth_scope: str | None = None
    kafka_oauth_token_file: FilePath | None = None
    kafka_oauth_extensions: str = ""  # NAME=VALUE, with commas between
    kafka_ssl_cafile: FilePath | None = None
    kafka_ssl_certfile: FilePath | None = None
    kafka_ssl_keyfile: FilePath | None = None
    kafka_ssl_password: SecretStr | None = None
    redis_url: SecretStr = SecretStr("redis://localhost:6379")
    redis_sentinels: SecretStr | None = None  # URLs, with commas between
    redis_sentinel_service: str = "mymaster"
    signalbox_namespace: str = Field("signalbox", pattern=r"^[A-Za-z0-9][A-Za-z0-9._-]{0,199}$")
    signalbox_http_host: str = "127.0.0.1"
    signalbox_http_port: int = Field(0, ge=0, le=65535)

    @field_validator("kafka_bootstrap_servers")
    @classmethod
    def _refuse_bad_addresses(cls, text: str) -> str:
        for address in _addresses(text) or [text]:
            if not (match := _ADDRESS.fullmatch(address)) or int(match["port"] or 0) > 65535:
                raise ValueError(f"{address!r} is not HOST:PORT")
        return text

    @model_validator(mode="after")
    def _refuse_unused_security(self) -> Self:
        """Credentials or certificates that would be ignored mean traffic in the clear that someone thinks is not."""
        protocol = self.kafka_security_protocol
        if self.kafka_sasl_mechanism == "OAUTHBEARER":
            self._check_oauth()
        elif self.kafka_oauth_token_url or self.kafka_oauth_token_file or self.kafka_oauth_client_secret:
            raise ValueError("KAFKA_OAUTH_* needs KAFKA_SASL_MECHANISM to be OAUTHBEARER")
        elif ("SASL" in protocol) != bool(self.kafka_sasl_username and self.kafka_sasl_password):
            raise ValueError("KAFKA_SASL_USERNAME and KAFKA_SASL_PASSWORD go with a SASL_* KAFKA_SECURITY_PROTOCOL")
        if "SSL" not in protocol and (self.kafka_ssl_cafile or self.kafka_ssl_certfile):
            raise ValueError("KAFKA_SSL_* needs KAFKA_SECURITY_PROTOCOL to be SSL or SASL_SSL")
        return self

    def _check_oauth(self) -> None:
        if "SASL" not in self.kafka_security_protocol or self.kafka_sasl_password:
            raise ValueError("OAUTHBEARER needs a SASL_* KAFKA_SECURITY_PROTOCOL, and no KAFKA_SASL_PASSWORD")
        endpoint = self.kafka_oauth_token_url, self.kafka_oauth_client_id, self.kafka_oauth_client_secret
        if any(endpoint) if self.kafka_oauth_token_file else not all(endpoint):
            raise ValueError(
                "OAUTHBEARER needs either KAFKA_OAUTH_TOKEN_FILE, or KAFKA_OAUTH_TOKEN_URL with "
                "KAFKA_OAUTH_CLIENT_ID and KAFKA_OAUTH_CLIENT_SECRET"
            )

    @classmethod
    def read(cls, **overrides: Any) -> Self:
        try:
            return cls(**{name: value for name, value in overrides.items() if value is not None})
        except ValidationError as error:
            first = error.errors()[0]
            raise InvalidInput(": ".join([*(str(name).upper() for name in first["loc"]), first["msg"]])) from None

    @property
    def namespace(self) -> str:
        return self.signalbox_namespace

    def topic(self, name: Topic) -> str:
        return f"{self.namespace}.{name}"

    @property
    def kafka_addresses(self) -> list[str]:
        return _addresses(self.kafka_bootstrap_servers)

    @property
    def kafka(self) -> dict[str, Any]:
        """aiokafka's connection arguments. This blocks until a broker answers."""
        from signalbox.kafka import connection

        return connection.wait_for_aiokafka(self)

    def redis(self) -> "Redis":
        """A client that fails fast: the worker goes on without Redis, and tries again at the next exchange."""
        from signalbox.kafka import redis_clients

        url = self.redis_url.get_secret_value()
        if self.redis_sentinels is None:
            return redis_clients.direct(url)
        sentinels = self.redis_sentinels.get_secret_value().split(",")
        return redis_clients.through_sentinels(url, sentinels, self.redis_sentinel_service)
