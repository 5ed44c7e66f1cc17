"""The replies that the gateway makes itself."""

import math
import string
from functools import lru_cache
from urllib.parse import quote

import msgspec
from aiohttp import web

from signalbox.gateway.apis import CHAT, MESSAGES
from signalbox.gateway.errors import GatewayError
from signalbox_schemas.limits import MAX_MODELS


def routing_headers(request_id: str, model: str | None) -> dict[str, str]:
    """
    >>> routing_headers("r1", "vendor/modèle 2")
    {'x-signalbox-request-id': 'r1', 'x-signalbox-model': 'vendor/mod%C3%A8le 2'}
    """
    headers = {"x-signalbox-request-id": request_id}
    if model is not None:
        headers["x-signalbox-model"] = _as_header(model)
    return headers


@lru_cache(maxsize=MAX_MODELS)
def _as_header(name: str) -> str:
    return quote(name, safe=f" {string.punctuation}")


def json_reply(value: object, status: int = 200) -> web.Response:
    return web.Response(body=msgspec.json.encode(value), status=status, content_type="application/json")


def error_reply(http: web.BaseRequest, error: GatewayError) -> web.Response:
    """In the form of the API that was called. Anthropic's SDK sends its version on every path."""
    dialect = MESSAGES if http.path.startswith("/v1/messages") or "anthropic-version" in http.headers else CHAT
    error.message = error.message.encode(errors="replace").decode()  # It may quote half of a surrogate pair.
    reply = json_reply(dialect.error_body(error), error.status)
    reply.headers.update(error_headers(error))
    if http.content.exception() is not None:  # aiohttp will hang up, and an SDK must not send its next request here.
        reply.force_close()
    if error.status == 401 and http.path == "/report":
        reply.headers["www-authenticate"] = 'Basic realm="Signalbox"'
    return reply


def error_headers(error: GatewayError) -> dict[str, str]:
    """What tells an SDK whether to retry, and when."""
    headers = {"x-should-retry": "false"} if error.is_final else {}
    if error.retry_after_s is not None:
        headers["retry-after"] = str(math.ceil(error.retry_after_s))
    return headers
