"""LiteLLM's logs: its standard logging payloads, and the rows of its table `LiteLLM_SpendLogs`.

They teach cost, latency and failures. They carry no quality, unless someone has joined a `quality` to them.
"""

import re
from collections.abc import Callable, Iterable
from functools import lru_cache
from itertools import filterfalse
from typing import NamedTuple

from msgspec import convert

from signalbox.history.columns import Record, plain
from signalbox.history.layout import Layout, is_blank
from signalbox.history.litellm_columns import Call, calls_in, mapping_in, seconds_in
from signalbox.history.litellm_columns import is_log as is_log
from signalbox.history.names import LoggedRow
from signalbox.history.outcomes import status_of_code
from signalbox.history.rows import parsed, to_row
from signalbox_schemas.codec import encode
from signalbox_schemas.errors import InvalidInput
from signalbox_schemas.events import HistoryRow, Status
from signalbox_schemas.limits import MAX_EVENT_BYTES

_CHAT_CALL = re.compile(r"a?(completion|text_completion|responses|anthropic_messages|generate_content(_stream)?)")
_REDACTED, _CUT_SHORT = b"redacted-by-litellm", b"truncated"
_MARKS_OF_A_CUT = re.compile(b"litellm_truncated|truncated by litellm|base64_data truncated")
_BODY_KEYS = ("messages", "input", "contents", "system", "instructions", "systemInstruction", "tools")
_STATUS_OF_ERROR: dict[str, Status] = {
    "Timeout": "timeout",
    "RateLimitError": "rate_limited",
    "ContentPolicyViolationError": "refused",
}
# The request was at fault, or the proxy turned it away before any model saw it.
_NOT_THE_MODELS_FAULT = re.compile(
    r"BadRequest|InvalidRequest|ContextWindowExceeded|UnprocessableEntity|UnsupportedParams|RejectedRequest|ImageFetch"
    r"|Authentication|PermissionDenied|NotFound|Budget|Guardrail|BlockedPii|RouterRateLimit|^Proxy|^HTTPException"
)


class _Names(NamedTuple):
    model: str
    provider_names: tuple[str, ...]
    group: str | None


def rows_of(records: Iterable[tuple[int, Record]], layout: Layout, warn: Callable[[str], None]) -> list[HistoryRow]:
    rows, others = [], 0
    for line, call in calls_in(records):
        try:
            kind = _kind_of_chat(str(call.call_type or "completion"), str(call.cache_hit))
            if kind and (names := _names_in(call)):
                rows.append(_row(call, kind, names, layout))
            else:
                others += 1
        except InvalidInput as error:
            raise InvalidInput(f"line {line}: {error}") from None
    if others:
        warn(f"left out {others:,} calls that no model answered as a chat, such as cache hits and embeddings")
    return rows


@lru_cache(maxsize=64)
def _kind_of_chat(call_type: str, cache_hit: str) -> str | None:
    """None for a call that is no chat, or that a cache answered."""
    kind = plain(call_type[:100])
    return kind if _CHAT_CALL.fullmatch(kind) and cache_hit.lower() not in ("true", "t", "1") else None


def _names_in(call: Call) -> _Names | None:
    # For a deployment with a name of its own, as on Azure, this is the model by which LiteLLM priced it.
    priced = call.model_map_information and mapping_in("model_map_information", call.model_map_information)
    price_key = str(priced and priced.get("model_map_key"))
    return _names(str(call.model), str(call.custom_llm_provider), price_key, str(call.model_group))


@lru_cache(maxsize=1024)
def _names(model: str, provider: str, price_key: str, group: str) -> _Names | None:
    if is_blank(model := model.strip()):
        return None
    full = model if is_blank(provider) or model.startswith(f"{provider}/") else f"{provider}/{model}"
    names = [full, "" if is_blank(provider) else full.partition("/")[2], price_key]
    known = tuple(dict.fromkeys(filterfalse(is_blank, names)))
    return _Names(model=model, provider_names=known, group=None if is_blank(group) else group.strip())


def _row(call: Call, kind: str, names: _Names, layout: Layout) -> HistoryRow:
    metadata = mapping_in("metadata", call.metadata) if call.metadata else {}
    status = _status(call, metadata)
    outcome = _measures(call, metadata, layout) if status == "ok" else {}
    outcome["status"], outcome["provider_names"], outcome["group"] = status, names.provider_names, names.group
    call_id = call.request_id if call.id in (None, "") else call.id
    row = {"id": None if call_id in (None, "") else str(call_id), "outcomes": {names.model: outcome}}
    counted = outcome.get("input_tokens")
    try:
        if request := _request(call):
            encoded = encode(whole := row | request)
            is_cut = _CUT_SHORT in encoded and bool(_MARKS_OF_A_CUT.search(encoded))
            if _REDACTED not in encoded and len(encoded) <= MAX_EVENT_BYTES:
                checked = convert(whole, LoggedRow)
                # Only for a chat completion is the whole input logged. Set against an estimate from a part of the
                # text, the count would teach a wrong ratio, so it becomes the request's own size instead.
                if is_cut or not ("body" in request or "completion" in kind):
                    checked.input_tokens, checked.outcomes[names.model].input_tokens = counted, None
                return checked
    except (ValueError, TypeError, OverflowError, RecursionError):
        pass  # Callers' malformed requests are logged too, and one of them must not spoil the file.
    return to_row(row | {"prompt": "", "input_tokens": counted}, LoggedRow)


def _request(call: Call) -> Record | None:
    """A payload has its `messages`. The table has the request's body, if the proxy was told to store prompts."""
    if call.proxy_server_request:
        sent = mapping_in("proxy_server_request", call.proxy_server_request)
        body = {key: sent[key] for key in _BODY_KEYS if sent.get(key)}
        if body.keys() & {"messages", "input", "contents"}:
            return body if body.keys() in ({"messages"}, {"messages", "tools"}) else {"body": body}
    if type(messages := call.messages) is not list:
        if isinstance(messages, str) and not messages.startswith(("[", "{")):
            return None if is_blank(messages) else {"prompt": messages}
        messages = parsed("messages", messages)
    if not messages or not isinstance(messages, list):
        return None
    tools = call.model_parameters and mapping_in("model_parameters", call.model_parameters).get("tools")
    return {"messages": messages, "tools": tools or None}


def _status(call: Call, metadata: Record) -> Status:
    if call.status == "success" or str(call.status or metadata.get("status")).strip().lower() != "failure":
        return "ok"
    name = "error_information"
    error = mapping_in(name, call.error_information) or mapping_in(name, metadata.get(name))
    kind, code = str(error.get("error_class")), str(error.get("error_code"))
    if _NOT_THE_MODELS_FAULT.search(kind) or str(error.get("error_rate_limit_category")).startswith("litellm"):
        return "invalid"
    return _STATUS_OF_ERROR.get(kind) or (status_of_code(int(code)) if re.fullmatch(r"[45]\d\d", code) else "error")


def _measures(call: Call, metadata: Record, layout: Layout) -> Record:
    # LiteLLM logs 0 for what it does not know, such as the cost of a model that it cannot price.
    cost = call.spend if call.response_cost in (None, "") else call.response_cost
    measures = {
        "cost_usd": layout.number("cost_usd", cost) or None,
        "input_tokens": layout.number("input_tokens", call.prompt_tokens) or None,
    }
    if measures["input_tokens"] or call.completion_tokens not in (0, "0"):
        measures["output_tokens"] = layout.number("output_tokens", call.completion_tokens)
    if metadata:
        measures |= {name: layout.number(name, cell) or None for name, cell in _cache_counts(metadata).items()}
    if call.quality is not None:
        measures["quality"] = layout.quality(call.quality)
    # Its `response_time` stops at the first token of a stream, so it is not the latency.
    start, end = seconds_in(call.start), seconds_in(call.end)
    if start is not None and end is not None:
        measures["latency_s"] = end - start if end > start else 0.0
    return measures


def _cache_counts(metadata: Record) -> Record:
    usage: Record = {}
    for name in "additional_usage_values", "usage_object":
        usage |= mapping_in(name, metadata.get(name))
    details = mapping_in("prompt_tokens_details", usage.get("prompt_tokens_details"))
    return {
        "cached_input_tokens": details.get("cached_tokens") or usage.get("cache_read_input_tokens"),
        "cache_write_tokens": details.get("cache_creation_tokens") or usage.get("cache_creation_input_tokens"),
    }
