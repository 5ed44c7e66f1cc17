"""Addresses and secrets, from the environment or from flags. None of them shapes a decision."""

import ssl
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, Self

from pydantic import Field, FilePath, SecretStr, ValidationError, model_validator
from pydantic_settings import BaseSettings, SettingsConfigDict

from signalbox_schemas.errors import InvalidInput

if TYPE_CHECKING:
    from redis import Redis

Topic = Literal["requests", "signals", "decisions", "replies", "audit", "dead-letters", "journal", "control"]


class Settings(BaseSettings):
    """Each field is read from the environment variable of its name, in capitals."""

    model_config = SettingsConfigDict(env_ignore_empty=True, frozen=True, hide_input_in_errors=True)

    kafka_bootstrap_servers: str = "localhost:9092"
    kafka_security_protocol: Literal["PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL"] = "PLAINTEXT"
    kafka_sasl_mechanism: Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"] = "PLAIN"
    kafka_sasl_username: str | None = None
    kafka_sasl_password: SecretStr | None = None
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

    @model_validator(mode="after")
    def _refuse_unused_security(self) -> Self:
        """Credentials or certificates that would be ignored mean traffic in the clear that someone thinks is not."""
        protocol = self.kafka_security_protocol
        if ("SASL" in protocol) != bool(self.kafka_sasl_username and self.kafka_sasl_password):
            raise ValueError("KAFKA_SASL_USERNAME and KAFKA_SASL_PASSWORD go with a SASL_* KAFKA_SECURITY_PROTOCOL")
        if "SSL" not in protocol and (self.kafka_ssl_cafile or self.kafka_ssl_certfile):
            raise ValueError("KAFKA_SSL_* needs KAFKA_SECURITY_PROTOCOL to be SSL or SASL_SSL")
        return self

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

    @cached_property
    def kafka(self) -> dict[str, Any]:
        """Connection arguments, which aiokafka and kafka-python name alike."""
        servers = [server.strip() for server in self.kafka_bootstrap_servers.split(",")]
        arguments: dict[str, Any] = {"bootstrap_servers": servers, "security_protocol": self.kafka_security_protocol}
        if "SSL" in self.kafka_security_protocol:
            arguments["ssl_context"] = context = ssl.create_default_context(cafile=self.kafka_ssl_cafile)
            if self.kafka_ssl_certfile:
                password = self.kafka_ssl_password and self.kafka_ssl_password.get_secret_value()
                context.load_cert_chain(self.kafka_ssl_certfile, self.kafka_ssl_keyfile, password or None)
        if self.kafka_sasl_password:
            arguments["sasl_mechanism"] = self.kafka_sasl_mechanism
            arguments["sasl_plain_username"] = self.kafka_sasl_username
            arguments["sasl_plain_password"] = self.kafka_sasl_password.get_secret_value()
        return arguments

    def redis(self) -> "Redis":
        """A client that fails fast: the worker goes on without Redis, and tries again at the next exchange."""
        from signalbox.kafka import redis_clients

        url = self.redis_url.get_secret_value()
        if self.redis_sentinels is None:
            return redis_clients.direct(url)
        sentinels = self.redis_sentinels.get_secret_value().split(",")
        return redis_clients.through_sentinels(url, sentinels, self.redis_sentinel_service)
