"""The replies that the gateway makes itself."""

import math

import msgspec
from aiohttp import web

from signalbox.gateway.apis import CHAT, MESSAGES
from signalbox.gateway.errors import GatewayError


def json_reply(value: object, status: int = 200) -> web.Response:
    return web.Response(body=msgspec.json.encode(value), status=status, content_type="application/json")


def error_reply(http: web.BaseRequest, error: GatewayError) -> web.Response:
    """In the form of the API that was called. Anthropic's SDK sends its version on every path."""
    dialect = MESSAGES if http.path.startswith("/v1/messages") or "anthropic-version" in http.headers else CHAT
    error.message = error.message.encode(errors="replace").decode()  # It may quote half of a surrogate pair.
    reply = json_reply(dialect.error_body(error), error.status)
    reply.headers.update(error_headers(error))
    if error.status == 401 and http.path == "/report":
        reply.headers["www-authenticate"] = 'Basic realm="Signalbox"'
    return reply


def error_headers(error: GatewayError) -> dict[str, str]:
    """What tells an SDK whether to retry, and when."""
    headers = {"x-should-retry": "false"} if error.is_final else {}
    if error.retry_after_s is not None:
        headers["retry-after"] = str(math.ceil(error.retry_after_s))
    return headers
