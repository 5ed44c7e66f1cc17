"""Sends requests to upstreams, on one pool of connections."""

import time
from collections.abc import Mapping
from functools import lru_cache

import aiohttp
from yarl import URL

from signalbox.gateway.calls.faults import Cause, Fault
from signalbox.gateway.deadlines import Deadlines
from signalbox.gateway.limits import CALL_S, CONNECT_S, MAX_ANSWER_BYTES, Limits
from signalbox.gateway.upstreams import Upstream

IDLE_CONNECTION_S = 4.0
"""uvicorn, which serves vLLM and LiteLLM, closes a connection after 5 s. A call sent just then would fail."""

FAILURES = (aiohttp.ClientError, aiohttp.http.HttpProcessingError, TimeoutError)
"""All that a call, or the reading of its reply, may raise."""

_PASSED_ON = ("user-agent", "anthropic-version", "anthropic-beta", "openai-beta")
_OF_THE_CALLERS_ACCOUNT = ("openai-organization", "openai-project")
_ANTHROPIC_VERSION = "2023-06-01"


class TooLarge(aiohttp.ClientError):
    """An answer, or one event of it, is over the limit."""


class Sender:
    def __init__(self, limits: Limits) -> None:
        self._silence_s = limits.upstream_timeout_s
        self._deadlines = Deadlines(tick_s=min(self._silence_s / 20, 1.0))
        self._session = aiohttp.ClientSession(
            # The limit on open requests bounds the pool. With a limit of its own, slow streams would hold up the rest.
            connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=IDLE_CONNECTION_S),
            # The session's other timeouts would set four timers for each call, where most calls need one.
            timeout=aiohttp.ClientTimeout(connect=min(CONNECT_S, self._silence_s / 2)),
            cookie_jar=aiohttp.DummyCookieJar(),  # One tenant's cookie must not go out with another's request.
        )

    async def post(
        self, upstream: Upstream, path: str, query: Mapping[str, str], headers: Mapping[str, str], data: bytes
    ) -> aiohttp.ClientResponse:
        """The caller must release the reply. A redirect is not followed, since the key would go with it.

        Of the query, only Anthropic's `beta=true` is passed on. Some upstreams would take a model from it.
        """
        url = _url(upstream.base_url, path, is_beta=query.get("beta") == "true")
        body = aiohttp.BytesPayload(data)  # aiohttp would take longer to find out what kind of body it is.
        call = self._session.post(url, data=body, headers=headers, proxy=upstream.proxy, allow_redirects=False)
        return await self._deadlines.within(self._silence_s, call)

    async def read_some(self, reply: aiohttp.ClientResponse, started: float) -> bytes:
        """The next bytes of a reply, or none at its end. `started` is the call's start, on the monotonic clock."""
        if reply.content.is_eof():
            return reply.content.read_nowait()
        if (left_s := started + CALL_S - time.monotonic()) <= 0:
            raise TimeoutError
        return await self._deadlines.within(min(self._silence_s, left_s), reply.content.readany())

    async def read_whole(self, reply: aiohttp.ClientResponse, started: float) -> bytes:
        chunks, size = [], 0
        while chunk := await self.read_some(reply, started):
            chunks.append(chunk)
            if (size := size + len(chunk)) > MAX_ANSWER_BYTES:
                raise TooLarge
            if reply.content.at_eof():
                break
        return b"".join(chunks)

    async def close(self) -> None:
        await self._session.close()


def headers_for(received: Mapping[str, str], path: str, key: str | None, *, is_callers_key: bool) -> dict[str, str]:
    """Only listed headers are passed on, so no cookie or other credential of the caller's reaches an upstream."""
    names = _PASSED_ON + _OF_THE_CALLERS_ACCOUNT if is_callers_key else _PASSED_ON
    headers = {name: value for name in names if (value := received.get(name)) and value.isascii()}
    headers |= {"content-type": "application/json", "accept-encoding": "gzip"}
    if key is not None:
        headers["authorization"] = f"Bearer {key}"
    if path.startswith("/messages"):
        headers.setdefault("anthropic-version", _ANTHROPIC_VERSION)
        if key is not None:
            headers["x-api-key"] = key  # Anthropic reads this one, and most servers that imitate it read the other.
    return headers


def fault_of(error: BaseException) -> Fault:
    """The error's own text is left out, because it names the upstream's address and may quote what was sent."""
    if isinstance(error, TimeoutError):
        is_unsent = isinstance(error, aiohttp.ConnectionTimeoutError)
        return Fault(cause=Cause.TIMEOUT, message="It did not answer in time", is_unsent=is_unsent)
    if isinstance(error, TooLarge):  # A caller can ask for such an answer, so it is no outage.
        return Fault(cause=Cause.UNFIT, message=f"Its answer is larger than {MAX_ANSWER_BYTES} bytes")
    if isinstance(error, aiohttp.ClientConnectorError):
        return Fault(cause=Cause.BROKEN, message=f"It cannot be reached ({type(error).__name__})", is_unsent=True)
    return Fault(cause=Cause.BROKEN, message="Its answer broke off")


@lru_cache(maxsize=1024)
def _url(base_url: URL, path: str, *, is_beta: bool) -> URL:
    url = base_url.with_path(base_url.path.rstrip("/") + path).with_query(base_url.query)
    return url.update_query(beta="true") if is_beta else url
