"""LiteLLM's standard logging payloads. They teach cost, latency and failures, and carry no quality."""

from typing import Any

import msgspec
from msgspec import Struct

from signalbox_schemas.errors import InvalidInput

_STATUS_OF_ERROR = {"RateLimitError": "rate_limited", "Timeout": "timeout", "ContentPolicyViolationError": "refused"}


class _Error(Struct):
    error_class: str | None = None


class _Payload(Struct):
    model: str
    id: str | None = None
    call_type: str = "completion"
    messages: str | list[Any] | dict[str, Any] | None = None
    status: str = "success"
    cache_hit: bool | None = None
    response_cost: float | None = None
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    start: float | None = msgspec.field(default=None, name="startTime")
    end: float | None = msgspec.field(default=None, name="endTime")
    error_information: _Error | None = None


def is_payload(record: dict[str, Any]) -> bool:
    return "call_type" in record and "response_cost" in record


def as_row(record: dict[str, Any], line: int) -> dict[str, Any] | None:
    """None for what no model answered as a chat: cache hits, embeddings and the like."""
    try:
        call = msgspec.convert(record, _Payload)
    except msgspec.ValidationError as error:
        raise InvalidInput(f"line {line}: {error}") from None
    if (
        call.cache_hit
        or not call.model
        or not any(word in call.call_type for word in ("completion", "responses", "messages"))
    ):
        return None
    outcome: dict[str, Any]
    if call.status == "success":
        outcome = {
            "status": "ok",
            "cost_usd": call.response_cost or None,  # 0 is what LiteLLM logs for a model that it cannot price.
            "input_tokens": call.prompt_tokens or None,
            "output_tokens": call.completion_tokens,
            # Its `response_time` stops at the first token of a stream.
            "latency_s": None if call.start is None or call.end is None else max(call.end - call.start, 0.0),
        }
    else:
        outcome = {"status": _STATUS_OF_ERROR.get((call.error_information or _Error()).error_class or "", "error")}
    is_chat = isinstance(call.messages, list) and call.messages and all(isinstance(m, dict) for m in call.messages)
    content = {"messages": call.messages} if is_chat else {"prompt": str(call.messages or "")}
    return {"id": call.id, **content, "outcomes": {call.model: outcome}}
