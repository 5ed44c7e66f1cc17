"""Writes to the caller, who may be slow or may have gone."""

import asyncio
import math
import re
from collections.abc import Mapping
from urllib.parse import quote

import msgspec
from aiohttp import web

from signalbox.gateway.apis import CHAT, MESSAGES, Dialect
from signalbox.gateway.errors import GatewayError

MIN_GZIP_BYTES = 1024
"""A smaller body fits in one packet as it is."""
SLICE_BYTES = 2**15
"""Below the transport's high-water mark, so a write of this size to an empty buffer never waits."""

_ACCEPTS_GZIP = re.compile(r"\bgzip\b(?!\s*;\s*q=0(\.0*)?\s*(,|$))", re.IGNORECASE)


class HungUp(Exception):
    """The caller has gone, or has stopped reading."""


def dialect_of(request: web.BaseRequest) -> Dialect:
    """The form in which the caller expects an error."""
    return MESSAGES if request.path.startswith("/v1/messages") or "anthropic-version" in request.headers else CHAT


def json_reply(value: object, status: int = 200, headers: Mapping[str, str] | None = None) -> web.Response:
    return web.Response(
        body=msgspec.json.encode(value), status=status, headers=headers, content_type="application/json"
    )


def error_reply(request: web.BaseRequest, error: GatewayError) -> web.Response:
    error.message = error.message.encode(errors="replace").decode()  # It may quote half a surrogate pair.
    reply = json_reply(dialect_of(request).error_body(error), error.status)
    if error.retry_after_s is not None:
        reply.headers["retry-after"] = str(math.ceil(error.retry_after_s))
    if error.is_final:
        reply.headers["x-should-retry"] = "false"
    if error.status == 401 and request.path == "/report":
        reply.headers["www-authenticate"] = 'Basic realm="Signalbox"'
    return reply


def header_text(name: str) -> str:
    """A model's name as a header can carry it: whatever is not printable ASCII is percent-encoded."""
    return name if name.isascii() and name.isprintable() else quote(name)


async def write(request: web.BaseRequest, reply: web.StreamResponse, data: bytes, timeout_s: float) -> None:
    """Wait while the caller's buffer is full, so that a slow reader slows the upstream and holds no more memory."""
    transport = request.transport
    if transport is None:
        raise HungUp
    try:
        if not reply.prepared:
            await reply.prepare(request)
        if len(data) <= SLICE_BYTES and not transport.get_write_buffer_size():
            return await reply.write(data)
        for start in range(0, len(data), SLICE_BYTES):
            async with asyncio.timeout(timeout_s):
                await reply.write(data[start : start + SLICE_BYTES])
    except (ConnectionError, TimeoutError):
        transport.abort()
        raise HungUp from None


async def whole_reply(
    request: web.BaseRequest, status: int, headers: Mapping[str, str], body: bytes, timeout_s: float
) -> web.StreamResponse:
    is_small = len(body) <= SLICE_BYTES
    reply = (
        web.Response(body=body, status=status, headers=headers)
        if is_small
        else web.StreamResponse(status=status, headers=headers)
    )
    if len(body) >= MIN_GZIP_BYTES and _ACCEPTS_GZIP.search(request.headers.get("accept-encoding", "")):
        reply.enable_compression(web.ContentCoding.gzip)
    elif not is_small:
        reply.content_length = len(body)
    if not is_small:  # aiohttp would wait for ever for a caller that stopped reading.
        await write(request, reply, body, timeout_s)
    return reply
