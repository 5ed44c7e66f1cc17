"""LiteLLM's logs: its standard logging payloads, and the rows of its table `LiteLLM_SpendLogs`.

They teach cost, latency and failures. They carry no quality, unless someone has joined a `quality` to them.
"""

import math
import re
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any

from signalbox.history.columns import Record, plain
from signalbox.history.layout import Layout, is_blank
from signalbox.history.names import LoggedRow
from signalbox.history.outcomes import status_of_code
from signalbox.history.rows import parsed, to_row
from signalbox_schemas.errors import InvalidInput
from signalbox_schemas.events import HistoryRow, Status
from signalbox_schemas.manifest import DAY_S

_CHAT_CALL = re.compile(r"a?(completion|text_completion|responses|anthropic_messages|generate_content(_stream)?)")
_REDACTED = "redacted-by-litellm"
_CUT_SHORT = ("litellm_truncated", "truncated by litellm", "base64_data truncated")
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
MAX_UNIX_SECONDS = 1e11
"""A later time is in milliseconds, as pandas and BigQuery write it."""
SPREADSHEET_DAYS = (44_000, 60_000)
"""A time in this range is in days since 1900, as a spreadsheet writes the years from 2020 to 2064."""


def is_log(columns: Collection[str]) -> bool:
    names = set(map(_key, columns))
    has_cost, has_call = names & {"response_cost", "spend"}, names & {"call_type", "starttime"}
    return bool(has_cost and has_call) and "prompt" not in names


@lru_cache(maxsize=1024)
def _key(column: str) -> str:
    """Databases and exports change the letter case of `startTime`, or split it into words."""
    return re.sub(r"^(start|end)_time$", r"\1time", plain(column))


def rows_of(records: Iterable[tuple[int, Record]], layout: Layout, warn: Callable[[str], None]) -> list[HistoryRow]:
    rows, others = [], 0
    for line, record in records:
        call = {_key(column): cell for column, cell in record.items() if cell is not None and cell != ""}
        try:
            if _is_a_chat_with_a_model(call):
                rows.append(_row(call, layout))
            else:
                others += 1
        except InvalidInput as error:
            raise InvalidInput(f"line {line}: {error}") from None
    if others:
        warn(f"left out {others:,} calls that no model answered as a chat, such as cache hits and embeddings")
    return rows


def _is_a_chat_with_a_model(call: Record) -> bool:
    is_cache_hit = str(call.get("cache_hit")).lower() in ("true", "t", "1")
    return bool(_CHAT_CALL.fullmatch(_call_type(call))) and not is_cache_hit and not is_blank(call.get("model"))


def _call_type(call: Record) -> str:
    return plain(str(call.get("call_type", "completion"))[:100])


def _row(call: Record, layout: Layout) -> HistoryRow:
    metadata = _mapping(call, "metadata")
    outcome: Record = _names(call) | {"status": _status(call, metadata)}
    if outcome["status"] == "ok":
        outcome |= _measures(call, metadata, layout)
    call_id = call.get("id", call.get("request_id"))
    row = {"id": None if call_id is None else str(call_id), "outcomes": {str(call["model"]).strip(): outcome}}
    counted = outcome.get("input_tokens")
    # Callers' malformed requests are logged too, and one of them must not spoil the file.
    with suppress(InvalidInput):
        if (request := _request(call)) and _REDACTED not in (text := repr(request)):
            checked = to_row(row | request, LoggedRow)
            # Only for a chat completion is the whole input logged. Set against an estimate from a part of the text,
            # the count would teach a wrong ratio, so it becomes the request's own size instead.
            is_whole = "body" in request or "completion" in _call_type(call)
            if not is_whole or any(mark in text for mark in _CUT_SHORT):
                checked.input_tokens = counted
                for each in checked.outcomes.values():
                    each.input_tokens = None
            return checked
    return to_row(row | {"prompt": "", "input_tokens": counted}, LoggedRow)


def _request(call: Record) -> Record | None:
    """A payload has its `messages`. The table has the request's body, if the proxy was told to store prompts."""
    sent = _mapping(call, "proxy_server_request")
    body = {key: sent[key] for key in _BODY_KEYS if sent.get(key)}
    if body.keys() & {"messages", "input", "contents"}:
        return body if body.keys() in ({"messages"}, {"messages", "tools"}) else {"body": body}
    messages = call.get("messages")
    if isinstance(messages, str) and not messages.startswith(("[", "{")):
        return None if is_blank(messages) else {"prompt": messages}
    if isinstance(messages := parsed("messages", messages), list) and messages:
        return {"messages": messages, "tools": _mapping(call, "model_parameters").get("tools") or None}
    return None


def _names(call: Record) -> Record:
    model, provider = str(call["model"]).strip(), call.get("custom_llm_provider")
    full = model if is_blank(provider) or model.startswith(f"{provider}/") else f"{provider}/{model}"
    # For a deployment with a name of its own, as on Azure, this is the model by which LiteLLM priced it.
    price_key = _mapping(call, "model_map_information").get("model_map_key")
    names = [full, *([] if is_blank(provider) else [full.partition("/")[2]]), price_key]
    group = call.get("model_group")
    return {
        "provider_names": list(dict.fromkeys(str(name) for name in names if name)),
        "group": None if is_blank(group) else str(group).strip(),
    }


def _status(call: Record, metadata: Record) -> Status:
    if str(call.get("status") or metadata.get("status")).strip().lower() != "failure":
        return "ok"
    error = _mapping(call, "error_information") or _mapping(metadata, "error_information")
    kind, code = str(error.get("error_class")), str(error.get("error_code"))
    if _NOT_THE_MODELS_FAULT.search(kind) or str(error.get("error_rate_limit_category")).startswith("litellm"):
        return "invalid"
    return _STATUS_OF_ERROR.get(kind) or (status_of_code(int(code)) if re.fullmatch(r"[45]\d\d", code) else "error")


def _measures(call: Record, metadata: Record, layout: Layout) -> Record:
    usage = _mapping(metadata, "additional_usage_values") | _mapping(metadata, "usage_object")
    details = _mapping(usage, "prompt_tokens_details")
    cells = {
        "cost_usd": call.get("response_cost", call.get("spend")),
        "input_tokens": call.get("prompt_tokens"),
        "cached_input_tokens": details.get("cached_tokens") or usage.get("cache_read_input_tokens"),
        "cache_write_tokens": details.get("cache_creation_tokens") or usage.get("cache_creation_input_tokens"),
    }
    # LiteLLM logs 0 for what it does not know, such as the cost of a model that it cannot price.
    measures = {field: layout.number(field, cell) or None for field, cell in cells.items()}
    if measures["input_tokens"] or call.get("completion_tokens") not in (0, "0"):
        measures["output_tokens"] = layout.number("output_tokens", call.get("completion_tokens"))
    if "quality" in call:
        measures["quality"] = layout.quality(call["quality"])
    # Its `response_time` stops at the first token of a stream, so it is not the latency.
    start, end = (_seconds(call.get(name)) for name in ("starttime", "endtime"))
    if start is not None and end is not None:
        measures["latency_s"] = max(end - start, 0.0)
    return measures


def _seconds(cell: Any) -> float | None:
    if type(cell) is float and not math.isnan(cell):
        if SPREADSHEET_DAYS[0] < cell < SPREADSHEET_DAYS[1]:
            return cell * DAY_S
        return cell / 1000 if cell > MAX_UNIX_SECONDS else cell
    if is_blank(cell):
        return None
    text = str(cell).strip().removesuffix(" UTC")
    try:
        if re.fullmatch(r"[\d.]+([eE]\+?\d+)?", text):
            return _seconds(float(text))
        moment = datetime.fromisoformat(text)
    except ValueError:
        raise InvalidInput(f"{text[:40]!r} is not a time in Unix seconds or such as 2026-01-31 09:30:00.250") from None
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()


def _mapping(record: Record, key: str) -> Record:
    value = parsed(key, record[key]) if key in record else None
    return value if isinstance(value, dict) else {}
