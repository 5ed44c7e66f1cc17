"""Clients of the Redis that stands beside the topics."""

from collections.abc import Sequence
from typing import Any

from redis import ReadOnlyError, Redis, Sentinel
from redis.backoff import NoBackoff
from redis.connection import parse_url
from redis.retry import Retry

from signalbox_schemas.errors import InvalidInput

_FAIL_FAST: dict[str, Any] = {"socket_timeout": 3, "socket_connect_timeout": 2, "retry": Retry(NoBackoff(), 1)}


def direct(url: str, setting: str = "REDIS_URL") -> Redis:
    try:
        # A retry connects afresh, and so leaves a primary that was demoted for whichever node the address now leads to.
        return Redis.from_url(url.strip(), retry_on_error=[ReadOnlyError], **_FAIL_FAST)
    except ValueError:
        raise InvalidInput(f"{setting} is not a redis://, rediss:// or unix:// URL") from None


def through_sentinels(url: str, sentinel_urls: Sequence[str], service: str) -> Redis:
    """The sentinels give the primary's address. `url` gives the rest: credentials, database and TLS."""
    if not url.startswith(("redis://", "rediss://")):
        raise InvalidInput("with REDIS_SENTINELS, REDIS_URL must be a redis:// or rediss:// URL")
    options = parse_url(url)  # type: ignore[no-untyped-call]
    options.pop("connection_class", None)  # The sentinel pool has its own, for TLS too.
    sentinel = Sentinel([])
    sentinel.sentinels = [direct(each, "each of REDIS_SENTINELS") for each in sentinel_urls]
    primary: Redis = sentinel.master_for(service, ssl=url.startswith("rediss://"), **_FAIL_FAST | options)
    return primary
