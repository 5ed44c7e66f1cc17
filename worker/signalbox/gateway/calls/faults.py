"""Tells whose fault a failed call was, from the upstream's status and its words.

That decides two things: whether another model is tried, and whether the failure counts against this model's health.
Only an upstream that is down, slow, rate limited or set up wrongly counts.
"""

import math
import re
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC
from email.utils import parsedate_to_datetime
from enum import Enum, auto

from msgspec import Struct

from signalbox.gateway.apis.answer import Json, at, error_in, objects
from signalbox.gateway.apis.dialect import parsed
from signalbox.gateway.apis.messages import ERROR_TYPES
from signalbox_schemas.events import Status

MAX_MESSAGE_CHARACTERS = 2000
MAX_RETRY_AFTER_S = 86400.0


class Cause(Enum):
    CALLER = auto()  # The request is wrong for every model, so the upstream's reply goes back as it is.
    HUNG_UP = auto()  # The caller left.
    WINDOW = auto()  # The request is too long for this model.
    UNFIT = auto()  # This model cannot take something in the request, and another may.
    RATE_LIMITED = auto()
    TIMEOUT = auto()
    BROKEN = auto()  # The upstream is down, or its answer is not whole.
    MISCONFIGURED = auto()  # The upstream refuses the gateway's key, does not know the model, or redirects.


_STATUSES: dict[Cause, Status] = {
    Cause.RATE_LIMITED: "rate_limited",
    Cause.TIMEOUT: "timeout",
    Cause.BROKEN: "error",
    Cause.MISCONFIGURED: "error",
}


class Fault(Struct, kw_only=True):
    cause: Cause
    message: str  # It may quote the prompt, so it is for the caller and never for a log.
    labels: str = ""  # the error's `code` and `param`, which some upstreams give in place of a clear message
    http_status: int | None = None
    retry_after_s: float | None = None
    is_unsent: bool = False  # No connection was made, so nothing can have been billed.

    @property
    def status(self) -> Status:
        return _STATUSES.get(self.cause, "invalid")


def _any_of(*phrases: str) -> re.Pattern[str]:
    return re.compile("|".join(phrases), re.IGNORECASE)


_WINDOW = _any_of(
    "context.?(length|window|size|limit)", "(prompt|input) is too long", "maximum (model|prompt) length",
    "input token count.{0,40}exceeds", "too many (input )?tokens", "reduce the length of the messages",
    "(input|prompt)( tokens)? exceeds?.{0,30}(limit|length)", "maximum context", "model token limit",
    "range of input length", "`inputs` tokens.{0,30}must be",
)  # fmt: skip
_UNFIT = _any_of(
    "(not supported|unsupported|only supported|not available|deprecated).{0,60}model", "does(n't| not) support",
    "model.{0,60}(not supported|supports at most)", "not a (chat|multimodal) model", "no endpoints found that",
    "max_(completion_|output_)?tokens.{0,80}(too large|maximum allowed|less than or equal)",
    "valid range of max_tokens", "(unknown parameter|unrecognized request argument).{0,20}(reasoning|verbosity)",
    # Another model made what the turn hands back, and the gateway did not know which.
    "invalid.{0,20}signature", "encrypted.content", "previous.response.{0,200}not.found",
)  # fmt: skip
# These three are matched at the start of the message, where no echo of the request can put them.
_ACCOUNT = _any_of("your credit balance is too low", "api key (not valid|expired)", "incorrect api key")
_UNKNOWN_MODEL = _any_of("model: ", r"(the )?model \S+ (not found|does not exist)")
_MALFORMED = _any_of("failed to parse (messages|tools)")  # llama.cpp gives these a 500.
_MODERATION = _any_of("flagged", "moderation", "content.?(policy|filter)", "guardrail")
_STATUS_OF_TYPE = {kind: status for status, kind in ERROR_TYPES.items()} | {
    "rate_limit_exceeded": 429,
    "insufficient_quota": 429,
    "context_length_exceeded": 400,
    "invalid_prompt": 400,
}


def of_reply(status: int, headers: Mapping[str, str], data: bytes, now: float, *, is_callers_key: bool) -> Fault:
    """The fault in a reply whose status is not 200. `headers` must find a name given in lower case."""
    body = parsed(data)
    body = next(iter(objects(body)), body)  # Gemini puts its error in a list.
    error = error_in(body) or {"message": at(body, "message") or at(body, "detail") or data.decode(errors="replace")}
    fault = _classified(status, error, is_callers_key=is_callers_key)
    if fault.cause is Cause.RATE_LIMITED or status in (503, 529):
        fault.retry_after_s = retry_after_s(headers, now)
    return fault


def of_error(error: Json) -> Fault:
    """The fault in an error object that came with a status of 200, in a body or in a stream."""
    code = error.get("code")
    named = _STATUS_OF_TYPE.get(str(code)) or _STATUS_OF_TYPE.get(str(error.get("type")))
    fault = _classified(code if isinstance(code, int) and 400 <= code < 600 else named or 502, error)
    if fault.cause is Cause.CALLER:  # The upstream took the request, so another model may yet answer it.
        fault.cause = Cause.UNFIT
    return fault


def retry_after_s(headers: Mapping[str, str], now: float) -> float | None:
    """
    >>> retry_after_s({"retry-after": "7"}, 0), retry_after_s({"retry-after": "Thu, 01 Jan 1970 00:01:00 GMT"}, 15)
    (7.0, 45.0)
    """
    for name, unit_s in ("retry-after-ms", 0.001), ("retry-after", 1.0):
        with suppress(ValueError):
            if math.isfinite(seconds := float(headers.get(name, "")) * unit_s):
                return min(max(seconds, 0.0), MAX_RETRY_AFTER_S)
    with suppress(ValueError, OverflowError):
        date = parsedate_to_datetime(headers.get("retry-after", ""))
        return min(max(date.replace(tzinfo=date.tzinfo or UTC).timestamp() - now, 0.0), MAX_RETRY_AFTER_S)
    return None


def _classified(status: int, error: Json, *, is_callers_key: bool = False) -> Fault:
    message = str(error.get("message") or "")[:MAX_MESSAGE_CHARACTERS]
    labels = f"{error.get('code') or ''!s:.100} {error.get('param') or ''!s:.100}"
    cause = _cause(status, f"{message} {labels}", is_callers_key)
    if status == 404 and error.get("code") == "model_not_found" and not is_callers_key:
        cause = Cause.MISCONFIGURED
    if cause is Cause.MISCONFIGURED and status != 404:
        message = ""  # A provider that refuses a key often quotes a part of it.
    return Fault(cause=cause, message=message, labels=labels, http_status=status)


def _cause(status: int, words: str, is_callers_key: bool) -> Cause:
    if status == 429:  # OpenAI also gives it to a request that is larger than a whole minute's allowance.
        return Cause.UNFIT if words.startswith("Request too large") else Cause.RATE_LIMITED
    if status in (408, 504):
        return Cause.TIMEOUT
    if _MALFORMED.match(words) or (status == 403 and _MODERATION.search(words)):
        return Cause.CALLER
    if status in (401, 402, 403) or _ACCOUNT.match(words):
        return Cause.CALLER if is_callers_key else Cause.MISCONFIGURED
    if _WINDOW.search(words):
        return Cause.WINDOW
    if 400 <= status < 500 and _UNFIT.search(words):
        return Cause.UNFIT
    if status in (404, 405, 501):
        # An upstream that lacks this API, or a file that the request names, still serves the model to others.
        return Cause.MISCONFIGURED if _UNKNOWN_MODEL.match(words) and not is_callers_key else Cause.UNFIT
    if 300 <= status < 400:
        return Cause.MISCONFIGURED
    return Cause.CALLER if 400 <= status < 500 else Cause.BROKEN
