"""Admits requests and reads their bodies, within the limits on how many are open and how much they hold."""

import asyncio
import time
from typing import Self

from aiohttp import web
from aiohttp.http import HttpProcessingError

from signalbox.gateway.errors import GatewayError
from signalbox.gateway.limits import MAX_OPEN_BYTES, Limits

DRAIN_POLL_S = 0.05


class Intake:
    def __init__(self, limits: Limits) -> None:
        self.limits = limits
        self.open_requests = self.open_bytes = 0
        self.is_closed = False

    def place(self) -> "Place":
        if self.is_closed:
            raise GatewayError(503, "draining", "The gateway is shutting down.", retry_after_s=1)
        if self.open_requests >= self.limits.open_requests:
            raise _overloaded(f"{self.limits.open_requests} requests are open")
        return Place(self)

    async def drain(self) -> None:
        """Refuse new requests, and wait for the open ones for as long as the limit allows."""
        self.is_closed = True
        deadline = time.monotonic() + self.limits.drain_s
        while self.open_requests and time.monotonic() < deadline:
            await asyncio.sleep(DRAIN_POLL_S)


class Place:
    """One open request's share of the limits, which it gives back when its `with` block ends."""

    def __init__(self, intake: Intake) -> None:
        self._intake = intake
        self._chunks: list[bytes] = []
        self._bytes = 0

    def __enter__(self) -> Self:
        self._intake.open_requests += 1
        return self

    def __exit__(self, *_: object) -> None:
        self._intake.open_requests -= 1
        self._intake.open_bytes -= self._bytes

    async def read_body(self, http: web.BaseRequest, max_bytes: int) -> bytes:
        """The body, decompressed. The timeout is for all of it, so a caller cannot hold a place by trickling."""
        # A web page can post a form or plain text anywhere, but must ask before it posts JSON.
        if http.content_type != "application/json":
            raise GatewayError(415, "unsupported_media_type", "Send JSON, with `content-type: application/json`.")
        if (http.content_length or 0) > max_bytes:
            raise _too_large(max_bytes)
        timeout_s = self._intake.limits.client_timeout_s
        try:
            if http.content.is_eof():  # Most bodies come with their headers, and need no timer.
                await self._read(http, max_bytes)
            else:
                if http.headers.get("expect", "").lower() == "100-continue":  # curl waits a second for this.
                    await http.writer.write(b"HTTP/1.1 100 Continue\r\n\r\n")
                    http.writer.output_size = 0
                async with asyncio.timeout(timeout_s):
                    await self._read(http, max_bytes)
        except TimeoutError:
            raise GatewayError(408, "request_timeout", f"The body did not arrive within {timeout_s:g} s.") from None
        except (web.RequestPayloadError, HttpProcessingError):
            raise GatewayError(400, "invalid_body", "The body does not match its length or its encoding.") from None
        chunks, self._chunks = self._chunks, []
        return b"".join(chunks)

    async def _read(self, http: web.BaseRequest, max_bytes: int) -> None:
        while chunk := await http.content.readany():
            self._chunks.append(chunk)
            self._bytes += len(chunk)
            self._intake.open_bytes += len(chunk)
            if self._bytes > max_bytes:
                raise _too_large(max_bytes)
            if self._intake.open_bytes > MAX_OPEN_BYTES:
                raise _overloaded(f"The open requests hold {MAX_OPEN_BYTES} bytes")


def _too_large(max_bytes: int) -> GatewayError:
    return GatewayError(413, "request_too_large", f"The body is larger than {max_bytes} bytes.")


def _overloaded(why: str) -> GatewayError:
    return GatewayError(503, "overloaded", f"{why}, which is the gateway's limit.", retry_after_s=1)
