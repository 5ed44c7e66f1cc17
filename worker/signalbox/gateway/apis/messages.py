"""Anthropic's messages."""

import re
from typing import Any

from signalbox.gateway.apis import marks
from signalbox.gateway.apis.answer import Answer, Json, at, count
from signalbox.gateway.apis.dialect import Dialect
from signalbox.gateway.errors import GatewayError

ERROR_TYPES = {
    400: "invalid_request_error",
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    504: "timeout_error",
    529: "overloaded_error",
}


class Messages(Dialect):
    name, path, turns_field = "messages", "/messages", "messages"
    notable = re.compile(rb'"(?:message_(?:start|delta|stop)|error|signature|redacted_thinking)"')

    def read_whole(self, body: Json, answer: Answer) -> None:
        _read_input(body.get("usage"), answer)
        _read_ending(body.get("stop_reason"), body.get("usage"), answer)
        answer.is_whole = isinstance(body.get("content"), list)

    def read_event(self, event: Json, answer: Answer) -> None:
        match event.get("type"):
            case "message_start":  # Its count of output is only of the first token or two.
                _read_input(at(event, "message", "usage"), answer)
            case "message_delta":
                _read_input(event.get("usage"), answer)
                _read_ending(at(event, "delta", "stop_reason"), event.get("usage"), answer)
            case "message_stop":
                answer.is_whole = True
            case _:
                answer.marks += marks.marks_in(event)

    def has_content(self, event: Json) -> bool:
        return event.get("type") == "content_block_delta"

    def error_body(self, error: GatewayError) -> Json:
        kind = ERROR_TYPES.get(error.status, "api_error" if error.status >= 500 else "invalid_request_error")
        return {"type": "error", "error": {"type": kind, "message": error.message, "code": error.code}}


def _read_input(reported: Any, answer: Answer) -> None:
    """Anthropic's `input_tokens` leaves out the cache. A later event repeats some of the counts, as running totals."""
    usage = answer.usage
    cached, written = usage.cached_input_tokens or 0, usage.cache_write_tokens or 0
    fresh = count(reported, "input_tokens") or (usage.input_tokens or 0) - cached - written
    usage.cached_input_tokens = count(reported, "cache_read_input_tokens") or cached or None
    usage.cache_write_tokens = count(reported, "cache_creation_input_tokens") or written or None
    usage.input_tokens = fresh + (usage.cached_input_tokens or 0) + (usage.cache_write_tokens or 0) or None


def _read_ending(reason: Any, reported: Any, answer: Answer) -> None:
    if (output_tokens := count(reported, "output_tokens")) or answer.usage.input_tokens:
        answer.usage.output_tokens = output_tokens
    if reason:
        answer.endings.append(str(reason))
        answer.is_refusal = reason == "refusal"
