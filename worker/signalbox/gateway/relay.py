"""Writes an upstream's answer to the caller, who may be slow or may have gone."""

import asyncio
import re
import time
from collections.abc import Mapping

from aiohttp import web

MIN_GZIP_BYTES = 1024
"""A smaller body fits in one packet as it is."""
SLICE_BYTES = 2**15
"""It is below the transport's high-water mark, so a write of this size to an empty buffer never waits."""

_ACCEPTS_GZIP = re.compile(r"\bgzip\b(?!\s*;\s*q=0(\.0*)?\s*(,|$))", re.IGNORECASE)
_STREAM_HEADERS = {
    "content-type": "text/event-stream; charset=utf-8",
    "cache-control": "no-cache",
    "x-accel-buffering": "no",  # nginx would otherwise hold the events back.
}


class HungUp(Exception):
    """The caller has gone, or has stopped reading."""


class Relay:
    def __init__(self, http: web.BaseRequest, timeout_s: float) -> None:
        self._http, self._timeout_s = http, timeout_s
        self.reply: web.StreamResponse | None = None
        """Once it is set, the caller has been given one model's answer, and can be given no other's."""
        self.waited_s = 0.0  # for the caller to read

    async def send_whole(self, status: int, headers: Mapping[str, str], body: bytes) -> web.StreamResponse:
        is_small = len(body) <= SLICE_BYTES
        if is_small:
            self.reply = web.Response(status=status, headers=headers, body=body)
        else:
            self.reply = web.StreamResponse(status=status, headers=headers)
        if len(body) >= MIN_GZIP_BYTES and _ACCEPTS_GZIP.search(self._http.headers.get("accept-encoding", "")):
            self.reply.enable_compression(web.ContentCoding.gzip)
        elif not is_small:
            self.reply.content_length = len(body)
        if not is_small:  # Left to aiohttp, it would wait for ever for a caller that has stopped reading.
            await self.write(body)
        return self.reply

    def begin_stream(self, headers: Mapping[str, str]) -> None:
        self.reply = web.StreamResponse(headers={**headers, **_STREAM_HEADERS})

    async def write(self, data: bytes) -> None:
        """It waits while the caller's buffer is full, so a slow reader slows the upstream and takes no more memory."""
        reply, transport = self.reply, self._http.transport
        assert reply is not None
        if transport is None:
            raise HungUp
        try:
            if not reply.prepared:
                await reply.prepare(self._http)
            if len(data) <= SLICE_BYTES and not transport.get_write_buffer_size():
                await reply.write(data)
            else:
                await self._write_slowly(reply, data)
        except (ConnectionError, TimeoutError):
            transport.abort()
            raise HungUp from None

    async def _write_slowly(self, reply: web.StreamResponse, data: bytes) -> None:
        started = time.monotonic()
        for start in range(0, len(data), SLICE_BYTES):
            async with asyncio.timeout(self._timeout_s):
                await reply.write(data[start : start + SLICE_BYTES])
        self.waited_s += time.monotonic() - started
