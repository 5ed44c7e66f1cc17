"""LiteLLM's exceptions, as the gateway's faults. What a caller sends must not put a model in an outage."""

import re
import time

from signalbox.gateway.apis.answer import Json
from signalbox.gateway.calls import faults
from signalbox.gateway.calls.faults import Cause, Fault
from signalbox.gateway.limits import Limits

HUNG_UP = Fault(cause=Cause.HUNG_UP, message="")

# LiteLLM puts its own words, such as "litellm.BadRequestError: OpenAIException - ", before the provider's.
_PREFACE = re.compile(r"(\w+\.)?\w+Error: |\w+Exception( \w+Error)? - ")
_TIMEOUT_FIELDS = ("timeout", "request_timeout", "stream_timeout")
_CLIENT_CLOSED = 499


class Blame:
    """Tells whose fault each failure of one request was."""

    def __init__(self, data: Json) -> None:
        self._is_callers_key = bool(data.get("api_key"))
        waits = [wait for name in _TIMEOUT_FIELDS if (wait := data.get(name)) is not None]
        self._is_impatient = any(type(wait) not in (int, float) or wait < Limits.upstream_timeout_s for wait in waits)

    def fault_of(self, error: BaseException, *, was_sent: bool = True) -> Fault:
        """`was_sent` is false if LiteLLM failed before it reached the provider."""
        error = getattr(error, "original_exception", None) or error  # A stream's error is wrapped once more.
        fault = self._as_told(error)
        if type(error).__name__ == "ContextWindowExceededError":  # LiteLLM knows more providers' words for it.
            fault.cause = Cause.WINDOW
        elif fault.http_status == _CLIENT_CLOSED or (fault.cause is Cause.TIMEOUT and self._is_impatient):
            fault.cause = Cause.HUNG_UP
        elif fault.cause is Cause.BROKEN and not was_sent:  # LiteLLM calls a body that it cannot translate a 500.
            fault.cause = Cause.UNFIT
        return fault

    def _as_told(self, error: BaseException) -> Fault:
        status = getattr(error, "status_code", None)
        if not isinstance(status, int):
            return Fault(cause=Cause.TIMEOUT if isinstance(error, TimeoutError) else Cause.BROKEN, message="")
        words = str(getattr(error, "message", error))
        while preface := _PREFACE.match(words):
            words = words[preface.end() :]
        reply = getattr(error, "response", None)
        headers = getattr(error, "litellm_response_headers", None) or getattr(reply, "headers", {})
        body = words.encode(errors="replace")
        return faults.of_reply(status, headers, body, time.time(), is_callers_key=self._is_callers_key)
